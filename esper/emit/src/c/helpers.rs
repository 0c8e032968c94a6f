//! The operations that C has no safe operator for. None calls a library, not even the compiler's
//! own: a unit may define a `sqrt`, and any linker must do.

use super::syntax::{natural, unsigned};
use crate::helpers::{Helper, Helpers};
use esper_ir::Type;

pub fn define(helpers: &Helpers, helper: Helper) -> String {
    let Helper { ty, operation } = helper;
    let t = natural(ty);
    let function = |result: &str, params: &str, body: String| {
        let indent = |line: &str| if line.starts_with('#') { "" } else { "  " };
        let body: String = body.lines().map(|line| format!("{}{line}\n", indent(line))).collect();
        format!("\nstatic inline {result} {helper}({params}) {{\n{body}}}\n")
    };
    match operation {
        "memmove" | "memset" => {
            let (ours, theirs, source) = match operation {
                "memmove" => ("ptr from", "const void *", "(void *)from"),
                _ => ("i8 byte", "int", "byte"),
            };
            let body = format!("if (length) {operation}((void *)to, {source}, length);");
            format!("\nvoid *{operation}(void *, {theirs}, __SIZE_TYPE__);")
                + &function("void", &format!("ptr to, {ours}, u64 length"), body)
        }
        "bitcast" => {
            let from = match ty {
                Type::I32 => "f32",
                Type::I64 => "f64",
                _ => unsigned(ty),
            };
            let body =
                format!("union {{ {from} from; {t} to; }} both;\nboth.from = a;\nreturn both.to;");
            function(t, &format!("{from} a"), body)
        }
        // Halving keeps the lowest bit, so that the result is still rounded once.
        "itof.u" => {
            let body =
                format!("return (i64)a >= 0 ? ({t})(i64)a : ({t})(i64)(a >> 1 | (a & 1)) * 2;");
            function(t, "u64 a", body)
        }
        "ftoi.s" | "ftoi.u" => function(t, "f64 a", saturation(ty, operation == "ftoi.s")),
        _ => {
            let body = match ty {
                Type::F32 | Type::F64 => float_operation(helpers, helper),
                Type::I64 => wide_operation(helpers, operation),
                _ => narrow_operation(helpers, helper),
            };
            let body = body.unwrap_or_else(|| integer_operation(helpers, helper));
            let is_unary = esper_ir::UnaryOp::from_name(operation).is_some();
            let params = if is_unary { format!("{t} a") } else { format!("{t} a, {t} b") };
            function(if operation.contains(".ov.") { "i8" } else { t }, &params, body)
        }
    }
}

fn saturation(ty: Type, is_signed: bool) -> String {
    let (u, sign, bits) = (unsigned(ty), ty.sign_bit(), ty.bits());
    if is_signed {
        format!(
            "if (a != a) return 0;\n\
             if (a <= -0x1p{0}) return ({ty}){sign:#x};\n\
             if (a >= 0x1p{0}) return {1:#x};\n\
             return (i64)a;",
            bits - 1,
            sign - 1
        )
    } else {
        let upper_half = match ty {
            Type::I64 => format!("if (a >= 0x1p63) return (u64)(i64)(a - 0x1p63) + {sign:#x};\n"),
            _ => String::new(),
        };
        format!(
            "if (a != a || a <= 0) return 0;\n\
             if (a >= 0x1p{bits}) return -1;\n\
             {upper_half}return ({u})(i64)a;"
        )
    }
}

/// What is written in the same way at every width. An `.ov` helper gives the flag alone.
fn integer_operation(helpers: &Helpers, Helper { ty, operation }: Helper) -> String {
    let (t, s, u, top) = (natural(ty), ty.name(), unsigned(ty), ty.bits() - 1);
    let check = "if (b == 0) ESP_TRAP();";
    match operation {
        "div.s" => format!(
            "if (b == 0 || (({s})b == -1 && ({u})a == {:#x})) ESP_TRAP();\nreturn ({s})a / ({s})b;",
            ty.sign_bit()
        ),
        "div.u" => format!("{check}\nreturn ({u})a / ({u})b;"),
        "rem.s" => format!("{check}\nreturn ({s})b == -1 ? 0 : ({s})a % ({s})b;"),
        "rem.u" => format!("{check}\nreturn ({u})a % ({u})b;"),
        "rotl" => format!("return ({u})a << (b & {top}) | ({u})a >> (-b & {top});"),
        "rotr" => format!("return ({u})a >> (b & {top}) | ({u})a << (-b & {top});"),
        "add.ov.s" => format!("{t} sum = a + b;\nreturn ({s})((a ^ sum) & (b ^ sum)) < 0;"),
        "sub.ov.s" => format!("{t} rest = a - b;\nreturn ({s})((a ^ b) & (a ^ rest)) < 0;"),
        "add.ov.u" => format!("return ({u})(a + b) < ({u})a;"),
        "sub.ov.u" => format!("return ({u})a < ({u})b;"),
        "mul.ov.s" => {
            format!("return ({s}){}(a, b) != ({s})(a * b) >> {top};", helpers.get(ty, "mulh.s"))
        }
        "mul.ov.u" => format!("return {}(a, b) != 0;", helpers.get(ty, "mulh.u")),
        _ => unreachable!("'{operation}' has no helper"),
    }
}

/// What is derived from 64-bit arithmetic.
fn narrow_operation(helpers: &Helpers, Helper { ty, operation }: Helper) -> Option<String> {
    let (u, bits, rest) = (unsigned(ty), ty.bits(), 64 - ty.bits());
    let wide = || helpers.get(Type::I64, operation);
    Some(match operation {
        "mulh.s" => format!("return (i64)({ty})a * ({ty})b >> {bits};"),
        "mulh.u" => format!("return (u64)({u})a * ({u})b >> {bits};"),
        "clz" => format!("return {}(({u})a) - {rest};", wide()),
        "ctz" => format!("return {}(({u})a | 1ull << {bits});", wide()),
        "popcnt" => format!("return {}(({u})a);", wide()),
        "bswap" | "bitrev" => format!("return {}(({u})a) >> {rest};", wide()),
        _ => return None,
    })
}

fn wide_operation(helpers: &Helpers, operation: &str) -> Option<String> {
    let either = |builtin: &str, portable: &str| {
        format!("#ifdef __TINYC__\n{portable}\n#else\nreturn {builtin};\n#endif")
    };
    let exchange = |distance: u32, mask: u64| {
        format!("a = (a & {mask:#x}) << {distance} | (a >> {distance} & {mask:#x});\n")
    };
    Some(match operation {
        "mulh.u" => "#ifdef __SIZEOF_INT128__\n\
                     return (__uint128_t)a * b >> 64;\n\
                     #else\n\
                     u64 a0 = (u32)a, a1 = a >> 32, b0 = (u32)b, b1 = b >> 32;\n\
                     u64 middle = a1 * b0 + (a0 * b0 >> 32);\n\
                     return a1 * b1 + (middle >> 32) + ((a0 * b1 + (u32)middle) >> 32);\n\
                     #endif"
            .to_owned(),
        "mulh.s" => format!(
            "return {}(a, b) - ((i64)a >> 63 & b) - ((i64)b >> 63 & a);",
            helpers.get(Type::I64, "mulh.u")
        ),
        "clz" => {
            either("a ? __builtin_clzll(a) : 64", "u64 n = 64;\nfor (; a; a >>= 1) n--;\nreturn n;")
        }
        "ctz" => {
            either("a ? __builtin_ctzll(a) : 64", "u64 n = 64;\nfor (; a; a <<= 1) n--;\nreturn n;")
        }
        "popcnt" => "a -= a >> 1 & 0x5555555555555555;\n\
                     a = (a & 0x3333333333333333) + (a >> 2 & 0x3333333333333333);\n\
                     return ((a + (a >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;"
            .to_owned(),
        "bswap" => {
            let steps = exchange(8, 0x00ff_00ff_00ff_00ff) + &exchange(16, 0x0000_ffff_0000_ffff);
            either("__builtin_bswap64(a)", &(steps + "return a << 32 | a >> 32;"))
        }
        "bitrev" => format!(
            "{}{}{}return {}(a);",
            exchange(1, 0x5555_5555_5555_5555),
            exchange(2, 0x3333_3333_3333_3333),
            exchange(4, 0x0f0f_0f0f_0f0f_0f0f),
            helpers.get(Type::I64, "bswap")
        ),
        _ => return None,
    })
}

fn float_operation(helpers: &Helpers, Helper { ty, operation }: Helper) -> Option<String> {
    let get = |operation| helpers.get(ty, operation);
    let bits = |operand: &str| format!("{}({operand})", helpers.get(ty.as_int(), "bitcast"));
    let from_bits = |bits: String| format!("return {}({bits});", get("bitcast"));
    let (sign, magnitude) = (ty.sign_bit(), ty.sign_bit() - 1);
    // From here on every float is an integer.
    let whole = if ty == Type::F32 { "0x1p23f" } else { "0x1p52" };
    let round = |rounded: &str| {
        let (fabs, copysign) = (get("fabs"), get("fcopysign"));
        format!("{ty} size = {fabs}(a);\nreturn size < {whole} ? {copysign}({rounded}, a) : a;")
    };
    let extreme = |zeros: &str, order: &str| {
        let zeros = from_bits(format!("{} {zeros} {}", bits("a"), bits("b")));
        format!(
            "if (a != a || b != b) return a + b;\nif (a == b) {zeros}\nreturn a {order} b ? a : b;"
        )
    };
    Some(match operation {
        "fneg" => from_bits(format!("{} ^ {sign:#x}", bits("a"))),
        "fabs" => from_bits(format!("{} & {magnitude:#x}", bits("a"))),
        "fcopysign" => {
            from_bits(format!("({} & {magnitude:#x}) | ({} & {sign:#x})", bits("a"), bits("b")))
        }
        "fmin" => extreme("|", "<"),
        "fmax" => extreme("&", ">"),
        "fnearest" => round(&format!("size + {whole} - {whole}")),
        "ftrunc" => round(&format!("({ty})(i64)size")),
        "ffloor" => format!("{ty} cut = {}(a);\nreturn cut > a ? cut - 1 : cut;", get("ftrunc")),
        "fceil" => format!("{ty} cut = {}(a);\nreturn cut < a ? cut + 1 : cut;", get("ftrunc")),
        // A double has enough digits that rounding its root again is harmless.
        "fsqrt" if ty == Type::F32 => format!("return {}(a);", helpers.get(Type::F64, "fsqrt")),
        "fsqrt" => SQUARE_ROOT.to_owned(),
        _ => return None,
    })
}

/// The instruction where it can be named; else digit by digit, with one more digit to round by.
const SQUARE_ROOT: &str = r#"#if defined __x86_64__ && !defined __TINYC__
__asm__("sqrtsd %0, %0" : "+x"(a));
return a;
#elif defined __aarch64__ && !defined __TINYC__
__asm__("fsqrt %d0, %d0" : "+w"(a));
return a;
#else
union { f64 number; u64 bits; } x;
u64 digits, root = 0, rest = 0;
int exponent, step;
if (a != a || a == 0 || a > 0x1.fffffffffffffp1023) return a;
if (a < 0) return (a - a) / (a - a);
x.number = a < 1 ? a * 0x1p108 : a;
exponent = (int)(x.bits >> 52) + 1023 - (a < 1 ? 108 : 0);
digits = (x.bits << 11 | 1ull << 63) >> (~exponent & 1);
for (step = 0; step < 54; step++, digits <<= 2) {
  rest = rest << 2 | digits >> 62;
  root <<= 1;
  if (rest > root * 2) rest -= root++ * 2 + 1;
}
x.bits = ((u64)(exponent / 2 - 1) << 52) + ((root + 1) >> 1);
return x.number;
#endif"#;
