//! The operand chains that optimisers and instruction selectors look for, one a line.
//!
//! | Word | Means |
//! |---|---|
//! | `x` `y` `z` | operands; the same letter is the same value |
//! | `c`, `d` | a constant, and one related to it |
//! | `e` | 0, 1, -1 or a signed limit, drawn anew each time |
//! | `k`, `j` | a shift count, and one related to it; also `w-k`, `2^k`, `2^k-1`, `-2^k`, `2^j-1`. Now and then the `k` of `2^k` is not constant |
//! | `w` `w-1` `min` `max`, a number | the width, the signed limits, that number |
//! | `(let A B)` | `B`, in which `t` is `A` |
//! | `_` | another pattern |
//! | `a\|b` | either operation. Lists mostly choose the same position throughout a pattern |
//! | `a/b` | either, chosen by itself |
//! | `any`, `un`, `cmp`, `fcmp` | any binary, unary or comparing operation of the IR's table |
//!
//! A conversion's operand has any type that fits. A comparison is extended if a number is needed.

use esper_ir::{BinaryOp, CompareOp, ConvertOp, UnaryOp};
use std::sync::LazyLock;

const INTEGER: &str = "
    (any (any x c) d)
    (any (any x c) d)
    (any (any x y) x)
    (any (any x y) (any x y))
    (any (any x c) (any y d))
    (any (any x c) (any x d))
    (any c (any d x))
    (any (un x) c)
    (any (un x) (un y))
    (any x (un x))
    (any x (un y))
    (un (un x))
    (un (any x c))
    (un (any x y))
    (any _ _)
    (any _ c)
    (any _ x)
    (un _)
    (any x e|e|2)
    (any x e)
    (any e e)
    (any e e)
    (any (any x y) z)
    (any (any (any x y) z) c|x)
    (any (any (un x) y) z|c)
    (any e x)
    (any x x)
    (any c d)
    (un c)
    (any (any c d) k)
    (sext|zext (un c))
    (sext|zext (un e))
    (sext|zext (any c d))

    (and/or/xor/add/sub (and/or/xor x y) (and/or/xor x y))
    (and/or/xor/add/sub (and/or/xor x y) (and/or/xor x y/z))
    (and/or/xor/add/sub (and/or/xor x c) (and/or/xor x/y d))
    (and/or/xor (and/or/xor x y/c) x/y/c/d)
    (and/or/xor/add/sub (not/neg x) x/y/c/e)
    (and/or/xor/mul (not/neg x) (not/neg x/y))
    (add/sub (add/sub x/c y) (add/sub x/y z/d))
    (not/neg (add/sub/xor x y/e))
    (popcnt/clz/ctz (bswap/bitrev/not/neg x))
    (rotl/rotr (rotl/rotr x y) y)
    (shl/shr.u/shr.s/rotl/rotr (shl/shr.u/shr.s x y) y/z)
    (shr.u/shr.s (shr.u/shr.s x k) w-1/w-k/j)
    (shl/shr.u/shr.s/rotl/rotr e x)
    (and (shr.u/shl x k) (shr.u/shl -1 k/j))
    (let ? (select t (select t x/y y/z) y/z))
    (let ? (select t x/y (select t x/y y/z)))
    (select x 1/0/-1 1/0/-1)
    (trunc (and/or x 255/65535/4294967295/c))

    (add|mul|and|or|xor (add|mul|and|or|xor x c) d)
    (add|sub (add|sub x c) d)
    (add|sub (sub c x) d)
    (sub c (add|sub x d))
    (sub|add|xor (add|sub|xor x y) y)
    (sub x (add|sub x y))
    (sub (add|sub x y) x)
    (add|sub|mul x (neg y))
    (add|sub|mul (neg x) (neg y))
    (neg|not (neg|not x))
    (neg|not|bswap|bitrev (neg|not|bswap|bitrev x))
    (neg|not (sub|add|mul|xor x y))
    (neg|not (add|sub|xor|mul x c))
    (add (not x) 1)
    (add|sub x (mul y z))
    (add|sub (mul x c) (mul x d))
    (mul (add|shl x c) d)
    (add (add x (shl y 1|2|3|4)) c)
    (add (add x y) c)
    (add|sub (shl x k) x)
    (mul x 2^k|-2^k|2^k-1|3|5|9|c)
    (add|sub|and|or|xor x (shl|shr.u|shr.s|rotr y k))
    (add|sub x (sext|zext y))
    (add|sub x (shl (sext|zext y) 1|2|3|4|5))

    (and|or|xor x (not y))
    (and|or|xor (not x) (not y))
    (not (and|or|xor x y))
    (and|or (or|and x y) x)
    (and|or|xor (and|or|xor x c) d)
    (or|xor|add|sub (and|or x y) (xor|and x y))
    (or (and x c) (and y (not c)))
    (or (and x z) (and y (not z)))
    (xor (and (xor x y) z) y)
    (and|xor|or x (sub|add x 1|-1))
    (and x (neg x))
    (and x 255|65535|4294967295|2^k-1|-2^k)
    (and x (sub (shl 1 y) 1))
    (or|xor|and x (shl 1 y))
    (and x (not (shl 1 y)))
    (and (shr.u|shr.s x y) 1)

    (shl|shr.u|shr.s|rotl|rotr (shl|shr.u|shr.s|rotl|rotr x k) j)
    (shr.u|shr.s|shl (shl|shl|shr.u x k) k)
    (shr.u|shr.s (shl x k) j)
    (shr.u|shr.s (shl x 8|16|24|32|48|56) 8|16|24|32|48|56)
    (shl (shr.u|shr.s x k) j)
    (and (shr.u|shr.s|shl x k) 2^j-1|c)
    (shl|shr.u|shr.s (and|or|add|xor x c) k)
    (shl (and x 2^j-1) k)
    (and (shr.u|shr.s (add|or|xor (and (shl x k) c) d) k) x)
    (or|xor|add (shl x k) (shr.u x w-k))
    (or (shl x k) (shr.u|shr.s y w-k))
    (or (shl x y) (shr.u x (sub w|0 y)))
    (or (and x -2^k) (and y 2^k-1))
    (or/or/add/xor (and x c/2^k-1) (shl ?/y k))
    (or/or/add/xor (shl ?/x k) (shl/shr.u ?/y j))
    (shl|shr.u|shr.s|rotl|rotr x (and y w-1|w|31|63|2^j-1))
    (shl|shr.u|shr.s|rotl|rotr x (sub|add w|0|k y))
    (shl|shr.u|shr.s|rotl|rotr x (sext|zext|trunc y))
    (shl|shr.u|shr.s|rotl|rotr c y)
    (let (shr.s x w-1) (sub (xor x t) t))
    (shr.u|shr.s (clz|ctz|popcnt x) k)
    (sub|xor w-1 (clz x))
    (shr.u|shr.s (bswap|bitrev x) k)

    (div.s|div.u|rem.s|rem.u x c)
    (div.s|div.u|rem.s|rem.u x c)
    (div.s|div.u|rem.s|rem.u x 2^k|-2^k|2^k-1|min|1|-1|-2|3|7|10)
    (div.s|div.u|rem.s|rem.u (sext|zext x) c)
    (div.s|div.u|rem.s|rem.u (mul x c) c)
    (neg|not (div.s|div.u|rem.s|rem.u x c))
    (div.s|div.u|rem.s|rem.u (and|shr.u x c|y) d)
    (div.s|div.u|rem.s|rem.u (div.s|div.u|rem.s|rem.u|mul x c) d)
    (div.u|rem.u|div.s|rem.s|mul x (shl 1 y))
    (sub x (mul (div.s|div.u x c) c))
    (add|xor (div.s|div.u x y) (rem.s|rem.u x y))
    (let (rem.s x 2^k) (select (lt.s t|y 0) (add t 2^k) t))
    (mulh.s|mulh.u x c|2^k)
    (xor (mulh.s|mulh.u x y) (mul x y))

    (sext|zext (sext|zext x))
    (sext|zext (trunc x))
    (trunc (sext|zext x))
    (trunc (trunc x))
    (sext|zext (any x y))
    (sext|zext (any x c))
    (sext|zext (un x))
    (sext|zext _)
    (trunc _)
    (trunc (any x c))
    (trunc (any (sext|zext x) c))
    (trunc (add|sub|mul|mul (sext|zext x) c|2^k|y))
    (trunc (mul|shl|shr.u|shr.s (sext|zext x) c|2^k|k))
    (sext|zext (neg|not e))
    (trunc (any (sext|zext x) (sext|zext y)))
    (trunc (shr.u|shr.s (mul (zext|sext x) (zext|sext y)) k))
    (any (sext|zext x) c)
    (any (sext|zext x) (sext|zext y))
    (shl|shr.u|shr.s (sext|zext x) k)
    (and (sext|zext x) 255|65535|4294967295|2^k-1)
    (any (trunc x) (trunc y))
    (any (trunc x) c)
    (un (sext|zext|trunc x))

    (select (cmp x y) x y)
    (select (cmp x c) x d)
    (select (cmp x c) d x)
    (select (cmp x 0) (neg x) x)
    (select ? 1|0|-1|0|c 0|1|0|-1|d)
    (select ? c d)
    (select ? x x)
    (select ? x 0)
    (select ? (any x c) x)
    (select ? (un x) y)
    (select ? (any x y) (any x z))
    (select x (clz|ctz x) w|c)
    (select 0|1|c x y)
    (any (select ? c d) c)
    (any (select ? x 0) y)
    (any (select ? (any x c) y) x/y)
    (let (any x c) (select (cmp t/x/y 0/d) (any t c) t))
    (let ? (add|sub (select t x 0) t))
    (let ? (select t (select t x y) z))
    (sub y (select ? (neg x) x))
    (add|sub|and|or|xor|mul|shl x ?)
    (neg|not ?)
    ?
    ?
    ?
    ?
";

const CONDITION: &str = "
    (cmp x c)
    (cmp c x)
    (cmp c d)
    (cmp x x)
    (cmp x e)
    (cmp (add|sub|and|or|xor x y) 0)
    (cmp (add|sub x y|c) 0)
    (cmp (any x c) 0)
    (cmp e e)
    (cmp (add|sub x 1) x)
    (cmp (any x y) 0)
    (cmp (any x c) d)
    (cmp (add|sub|xor x c) d)
    (cmp (add|sub x y|c) x)
    (cmp (add|sub|xor x z) (add|sub|xor y z))
    (cmp (un x) c|0)
    (cmp (neg|not x) (neg|not y))
    (cmp x (neg y))
    (eq/ne (neg/not/bswap x) c)
    (eq/ne (add/sub/xor/and/or x y/c) x/y/d)
    (eq/ne (cmp x y) 0/1)
    (cmp (sext/zext x) (sext/zext y))
    (cmp x (shl|shr.u|shr.s y k))
    (cmp _ c|0)
    (cmp _ x)
    (cmp (any x c/y) x)
    (cmp (select ? (add/sub x 1/c) x/y) x)
    (cmp (select ? x/c y/d) x/y/c)
    (eq|ne (and x c) 0|c)
    (eq|ne (and x 2^k) 0|2^k)
    (eq|ne (and x (shl 1 y)) 0)
    (eq|ne (rem.s|rem.u x c|2^k|3) 0)
    (cmp (sext|zext x) c)
    (cmp (sext|zext x) (sext|zext y))
    (cmp (shr.u|shr.s (sext|zext x) y) 1|c)
    (cmp (trunc x) (trunc y))
    (cmp (trunc x) c|0)
    (cmp (select ? c d) c)
    (eq|ne ? 0|1)
    (cmp ? 0|1|c)
    (xor ? 1)
    (and|or (cmp x c) (cmp x d))
    (and|or (gt.s|lt.u|ge.s|lt.s|ge.u|eq x c) (lt.s|gt.u|le.s|gt.s|lt.u|eq x d))
    (and|or|xor (cmp x y) (cmp x y))
    (and|or ? ?)
    (fcmp x y)
    (fcmp x x)
    (fcmp x c|0)
    (fcmp (un x) c)
    (fcmp (fconv|itof.s|itof.u x) c)
    (xor (fcmp x y) 1)
    (eq|ne (fcmp x y) 0)
    (and|or (fcmp x y) (fcmp x y))
    (cmp (ftoi.s|ftoi.u x) c)
    (cmp (bitcast x) 0|c)
";

const FLOAT: &str = "
    (any (any x c) d)
    (any x 0|1|-1|2|min|0.5)
    (fadd|fsub|fmul|fdiv x 0|min|0|1|-1)
    (any 0|1|-1|min x)
    (any x x)
    (any c d)
    (un c)
    (un (un x))
    (un (any x y))
    (any (un x) y)
    (any x (fneg|fabs y))
    (any (fneg|fabs x) (fneg|fabs y))
    (any _ _)
    (fneg|fabs (fneg|fabs x))
    (fneg/fabs (fcopysign/fmul/fsub x y))
    (fcopysign (fneg/fabs x) x/y)
    (fadd/fsub/fmul/fdiv x/y (fneg x/y))
    (fmul/fdiv (fneg x) (fneg y))
    (fmul/fdiv x 2/0.5/-2/4)
    (fadd|fsub (fmul x y) z)
    (fadd|fsub z (fmul x y))
    (fsub (fadd x y) y)
    (fdiv|fmul x c)
    (fmin|fmax (fmax|fmin x c) d)
    (fmin|fmax x (fneg x))
    (fcopysign c x)
    (ffloor|fceil|ftrunc|fnearest (fmul (itof.s x) 0.5))
    (fdiv 1 (ffloor|fceil|ftrunc|fnearest x))
    (select (fcmp x y) x y)
    (select (fcmp x 0) (fneg x) x)
    (select ? x|c y|d)
    (fconv (fconv x))
    (fconv (any (fconv x) (fconv y)))
    (fconv (un (fconv x)))
    (fconv|itof.s|itof.u|bitcast c)
    (itof.s|itof.u (ftoi.s|ftoi.u x|c))
    (itof.s|itof.u (sext|zext|trunc x))
    (itof.s|itof.u (ftoi.s|ftoi.u (itof.s|itof.u x)))
    (itof.s|itof.u _)
    (bitcast (xor|and|or (bitcast x) min|max|min))
    (bitcast (bitcast x))
";

pub(crate) struct Patterns {
    pub integer: Vec<Node>,
    /// What `?` stands for.
    pub condition: Vec<Node>,
    pub float: Vec<Node>,
}

pub(crate) static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| Patterns {
    integer: parse_table(INTEGER),
    condition: parse_table(CONDITION),
    float: parse_table(FLOAT),
});

/// Alternative words, and the operands that all of them take.
pub(crate) struct Node {
    pub words: Vec<Word>,
    /// Whether its choice among the words has nothing to do with the others in the pattern.
    pub is_free: bool,
    pub operands: Vec<Node>,
}

#[derive(Clone, Copy)]
pub(crate) enum Word {
    Variable(usize),
    Constant(Constant),
    /// `None` stands for any operation that takes the type.
    Unary(Option<UnaryOp>),
    Binary(Option<BinaryOp>),
    Compare(CompareOp),
    AnyCompare {
        of_floats: bool,
    },
    Convert(ConvertOp),
    Select,
    Let,
    Bound,
    AnyPattern,
    AnyCondition,
}

#[derive(Clone, Copy)]
pub(crate) enum Constant {
    Number(f64),
    First,
    Second,
    Count,
    SecondCount,
    RestOfWidth,
    Power,
    NegatedPower,
    Mask,
    SecondMask,
    Extreme,
    Width,
    TopBit,
    Min,
    Max,
}

fn parse_table(table: &str) -> Vec<Node> {
    let spaced = table.replace('(', " ( ").replace(')', " ) ");
    let mut tokens = spaced.split_whitespace();
    std::iter::from_fn(|| parse_node(&mut tokens)).collect()
}

/// `None` at a closing parenthesis or the end.
fn parse_node(tokens: &mut std::str::SplitWhitespace) -> Option<Node> {
    let (token, operands) = match tokens.next()? {
        ")" => return None,
        "(" => (tokens.next()?, std::iter::from_fn(|| parse_node(tokens)).collect()),
        token => (token, Vec::new()),
    };
    let words = token.split(['|', '/']).map(parse_word).collect();
    Some(Node { words, is_free: token.contains('/'), operands })
}

fn parse_word(word: &str) -> Word {
    match word {
        "x" => Word::Variable(0),
        "y" => Word::Variable(1),
        "z" => Word::Variable(2),
        "c" => Word::Constant(Constant::First),
        "d" => Word::Constant(Constant::Second),
        "k" => Word::Constant(Constant::Count),
        "j" => Word::Constant(Constant::SecondCount),
        "w-k" => Word::Constant(Constant::RestOfWidth),
        "2^k" => Word::Constant(Constant::Power),
        "-2^k" => Word::Constant(Constant::NegatedPower),
        "2^k-1" => Word::Constant(Constant::Mask),
        "2^j-1" => Word::Constant(Constant::SecondMask),
        "e" => Word::Constant(Constant::Extreme),
        "w" => Word::Constant(Constant::Width),
        "w-1" => Word::Constant(Constant::TopBit),
        "min" => Word::Constant(Constant::Min),
        "max" => Word::Constant(Constant::Max),
        "un" => Word::Unary(None),
        "any" => Word::Binary(None),
        "cmp" => Word::AnyCompare { of_floats: false },
        "fcmp" => Word::AnyCompare { of_floats: true },
        "select" => Word::Select,
        "let" => Word::Let,
        "t" => Word::Bound,
        "_" => Word::AnyPattern,
        "?" => Word::AnyCondition,
        _ => (UnaryOp::from_name(word).map(|op| Word::Unary(Some(op))))
            .or(BinaryOp::from_name(word).map(|op| Word::Binary(Some(op))))
            .or(CompareOp::from_name(word).map(Word::Compare))
            .or(ConvertOp::from_name(word).map(Word::Convert))
            .or(word.parse().ok().map(|number| Word::Constant(Constant::Number(number))))
            .unwrap_or_else(|| panic!("'{word}' is not a word of the pattern table")),
    }
}
