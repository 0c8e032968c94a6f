//! The table of forms: the runs of steps that have a handler of their own.
//!
//! The table decides speed and nothing else. A handler performs its steps one after another, and a
//! step that no form has goes to a handler that decodes it as it runs.
//!
//! A `Put` that nothing reads is harmless, and the assembler keeps one if that fits a form. So the
//! long forms come only with their `Put`s, which makes them a quarter as many.

use crate::pattern::Pattern::{self, All, Any, One};
use crate::pattern::{Expansion, Form, each};
use crate::step::Mode::*;
use crate::step::Source::*;
use crate::step::Step::*;
use crate::step::Stop::{Catch, Finish, Free, Halloc, Resume, Throw, Trap};
use esper_ir::Type::*;
use esper_ir::{BinaryOp::*, CompareOp::*, ConvertOp::*, OverflowOp::*, UnaryOp::*};

const NOTHING: Pattern = All(&[]);
const GET: Pattern = One(Get(I64, Slot));
const PUT: Pattern = One(Put(I64));
const MAY_GET: Pattern = Any(&[NOTHING, GET]);
const MAY_PUT: Pattern = Any(&[NOTHING, PUT]);

/// Steps that need no more than a handler of their own.
const ALONE: Pattern = Any(&[
    each!(Get [I64 F32] [Slot Word]),
    each!(Get[F64][Slot]),
    each!(Get [I64 F64] [Wide]),
    each!(Put [I64 F32 F64]),
    each!(Unary [Neg Not Clz Ctz Popcnt Bswap Bitrev] [I32 I64]),
    each!(Unary [Ffloor Fceil Ftrunc Fnearest] [F32 F64]),
    each!(Convert [ItofU] [I32 I64] [F32 F64]),
    each!(Convert [ItofS] [I64] [F32 F64]),
    each!(Convert [FtoiS FtoiU] [F32 F64] [I32 I64]),
    each!(Convert [Sext] [I8 I16] [I64]),
    each!(Binary [Add Sub Mul Shl ShrS] [I8 I16] [Slot Word]),
    each!(Binary [DivS DivU RemS RemU Rotr] [I32 I64] [Slot Word]),
    each!(Binary [MulhS MulhU] [I64] [Slot Wide]),
    each!(Binary [Fmin Fmax Fcopysign] [F32 F64] [Slot]),
    each!(Overflows [AddS AddU SubS SubU MulS MulU] [I32 I64] [Slot Word]),
    each!(MemMove[Slot][Slot]),
    each!(MemSet [Slot] [Slot Word]),
    each!(Stop [Trap Halloc Free Throw Resume Catch Finish]),
    All(&[One(FrameAddress), PUT]),
    One(Move(Wide)),
]);

const ADD: Pattern = each!(Binary [Add] [I32] [Slot Word]);
const LOAD: Pattern = each!(Load [I8 I16 I32] [Sandbox]);
const STORE_TO: Pattern = each!(StoreTo [I8 I16 I32 I64] [Sandbox] [Slot]);
const STORE: Pattern = each!(Store [I8 I16 I32 I64] [Sandbox] [Slot Word]);
const WITHIN: Pattern = One(BranchWithin(I32));
const MOVE: Pattern = each!(Move [Slot Word]);
const BRANCH: Pattern = Any(&[
    each!(BranchIf [Eq Ne LtU LeU GtU GeU] [I64] [Slot]),
    each!(BranchIf [LtS LeS GtS GeS] [I32] [Slot]),
]);
const COMPARE: Pattern = Any(&[
    each!(Within[I32]),
    each!(Compare [Eq Ne LtU LeU GtU GeU] [I64] [Slot]),
    each!(Compare [LtS LeS GtS GeS] [I32] [Slot]),
]);

// The steps from the integer accumulator to itself, by how often C programs run them.

const HOTTEST: Pattern = Any(&[ADD, each!(Load [I8 I32] [Sandbox])]);
const HOT: Pattern = Any(&[
    ADD,
    LOAD,
    each!(Binary [Sub Mul] [I32] [Slot]),
    each!(Binary [And Or Xor] [I64] [Slot]),
    each!(Binary [And ShrU] [I64] [Word]),
    each!(Binary [Shl ShrS Rotl] [I32] [Word]),
]);
const WARM: Pattern = Any(&[
    each!(Binary[Mul][I32][Word]),
    each!(Binary [Or Xor Add Shl] [I64] [Word]),
    each!(Binary [Shl ShrU] [I32 I64] [Slot]),
    each!(Binary [Add Mul] [I64] [Slot]),
    each!(Reversed [Sub Shl] [I32] [Slot]),
    each!(Reversed[Sub][I32][Word]),
    each!(Convert [Sext] [I8 I16] [I32]),
    each!(Load[I64][Sandbox]),
]);
const COOL: Pattern = Any(&[
    each!(Binary [ShrS Rotl] [I32 I64] [Slot]),
    each!(Binary[Sub][I64][Slot]),
    each!(Binary [Mul ShrS Rotl] [I64] [Word]),
    each!(Binary [Add Mul And Or Xor] [I64] [Wide]),
    each!(Binary [MulhS MulhU] [I32] [Word]),
    each!(Reversed [Sub Shl ShrU] [I64] [Slot Word]),
    each!(Reversed [Shl ShrU] [I32] [Word]),
    each!(Reversed[ShrU][I32][Slot]),
    each!(Convert[Sext][I32][I64]),
    each!(Load [I8 I16 I32 I64] [Pointer]),
    each!(Index [I32 I64] [Slot Wide]),
    each!(Select [Slot Word] [Slot Word]),
    each!(Compare [LtS LeS GtS GeS] [I64] [Slot]),
    One(Within(I64)),
    COMPARE,
]);

/// One instruction of the IR.
const SINGLES: Pattern = Any(&[
    All(&[MAY_GET, Any(&[HOT, WARM]), MAY_PUT]),
    All(&[MAY_GET, COOL, PUT]),
    All(&[MAY_GET, Any(&[WITHIN, BRANCH, STORE, One(BranchWithin(I64))])]),
    All(&[MAY_GET, each!(BranchIf [LtS LeS GtS GeS] [I64] [Slot])]),
    All(&[MAY_GET, each!(Store [I8 I16 I32 I64] [Pointer] [Slot Word])]),
    All(&[MAY_GET, Any(&[One(Guard), One(Table), One(Return), One(CallIndirect)])]),
    All(&[One(Get(I64, Word)), Any(&[One(Return), STORE])]),
    each!(Store [I64] [Pointer Sandbox] [Wide]),
    each!(StoreTo [I8 I16 I32 I64 F32 F64] [Pointer Sandbox] [Slot Word]),
    each!(Select [Slot Word Wide] [Wide]),
    each!(Select [Wide] [Slot Word]),
]);

const A_HOT: Pattern = All(&[MAY_GET, HOT, PUT]);
const A_HOTTEST: Pattern = All(&[MAY_GET, HOTTEST, PUT]);
const A_WARM: Pattern = All(&[MAY_GET, WARM, PUT]);
const AN_ADD: Pattern = All(&[MAY_GET, ADD, PUT]);
const A_TEST: Pattern = All(&[MAY_GET, WITHIN]);
const A_STORE: Pattern = Any(&[STORE_TO, All(&[MAY_GET, One(Store(I32, Sandbox, Slot))])]);

const PAIRS: Pattern = Any(&[
    All(&[A_HOT, Any(&[A_HOT, A_TEST, STORE_TO, One(Jump)])]),
    All(&[A_HOTTEST, Any(&[BRANCH, One(Call), One(Return), One(Table)])]),
    All(&[A_HOTTEST, WARM, PUT]),
    All(&[A_WARM, Any(&[HOTTEST, One(Binary(Or, I64, Slot))]), PUT]),
    All(&[A_WARM, STORE_TO]),
    All(&[Any(&[A_TEST, A_STORE]), Any(&[A_HOTTEST, A_TEST])]),
    All(&[A_STORE, GET, STORE]),
    All(&[MAY_GET, BRANCH, GET, HOTTEST, PUT]),
    All(&[MAY_GET, COMPARE, each!(Select [Slot Word] [Slot Word]), PUT]),
]);

const TRIPLES: Pattern = Any(&[
    All(&[MAY_GET, One(Binary(Shl, I32, Word)), ADD, PUT, LOAD, PUT]),
    All(&[AN_ADD, LOAD, PUT, Any(&[BRANCH, STORE_TO, All(&[HOTTEST, PUT])])]),
    All(&[GET, HOTTEST, PUT, GET, HOTTEST, PUT, Any(&[BRANCH, All(&[GET, HOTTEST, PUT])])]),
    All(&[A_HOTTEST, A_HOTTEST, A_TEST]),
]);

const MOVES: Pattern = Any(&[MOVE, All(&[MOVE, MOVE]), All(&[MOVE, MOVE, MOVE])]);
const GLOBAL: Pattern = All(&[One(Get(I64, Word)), each!(Load [I32 I64] [Pointer Sandbox]), PUT]);
/// What a function does to a stack pointer that is in a global.
const BUMP: Pattern = All(&[One(Binary(Add, I32, Word)), PUT, One(StoreTo(I32, Pointer, Word))]);

/// Edges, calls, and the starts and ends of functions.
const LINKS: Pattern = Any(&[
    MOVES,
    All(&[Any(&[NOTHING, MOVES]), Any(&[One(Jump), One(Call)])]),
    All(&[MOVE, MOVE, MOVE, MOVE, One(Call)]),
    All(&[MAY_GET, Any(&[WITHIN, BRANCH]), Any(&[NOTHING, MOVE]), One(Jump)]),
    All(&[GLOBAL, Any(&[NOTHING, BUMP])]),
    All(&[GET, BUMP, Any(&[NOTHING, All(&[MAY_GET, One(Return)])])]),
]);

/// With a limit on steps, a charge comes before each of these.
const CHARGED: Pattern = All(&[
    One(Charge),
    Any(&[
        NOTHING,
        All(&[MAY_GET, Any(&[WITHIN, BRANCH, One(Return), One(Table)])]),
        All(&[Any(&[NOTHING, MOVES]), Any(&[One(Jump), One(Call)])]),
    ]),
]);

/// The forms for one float type, whose constants are in `$constant`.
macro_rules! floats {
    ($ty:ident, $other:ident, $constant:ident) => {{
        const MAY_FETCH: Pattern = Any(&[NOTHING, One(Get($ty, Slot))]);
        const KEEP: Pattern = One(Put($ty));
        const SUM: Pattern = One(Binary(Fadd, $ty, Slot));
        const PRODUCT: Pattern = each!(Binary [Fmul] [$ty] [Slot $constant]);
        const COMMON: Pattern = Any(&[
            each!(Binary [Fadd Fmul] [$ty] [Slot $constant]),
            each!(Binary [Fsub] [$ty] [Slot]),
            each!(Reversed [Fsub] [$ty] [Slot]),
        ]);
        const OTHER: Pattern = Any(&[
            each!(Binary [Fsub Fdiv] [$ty] [$constant]),
            each!(Binary [Fdiv] [$ty] [Slot]),
            each!(Reversed [Fsub Fdiv] [$ty] [$constant]),
            each!(Reversed [Fdiv] [$ty] [Slot]),
            each!(Unary [Fneg Fabs Fsqrt] [$ty]),
        ]);
        const A_COMMON: Pattern = All(&[MAY_FETCH, COMMON, KEEP]);
        const A_LOAD: Pattern = All(&[MAY_GET, Any(&[NOTHING, All(&[ADD, PUT])]), One(Load($ty, Sandbox)), KEEP]);
        const SAVE: Pattern = One(StoreTo($ty, Sandbox, Slot));
        const MULTIPLY_ADD: Pattern = All(&[One(Binary(Fmul, $ty, Slot)), SUM, KEEP]);
        Any(&[
            All(&[MAY_FETCH, OTHER, KEEP]),
            All(&[MAY_FETCH, One(Convert(Fconv, $ty, $other)), One(Put($other))]),
            All(&[MAY_GET, Any(&[One(Load($ty, Pointer)), One(Convert(ItofS, I32, $ty))]), KEEP]),
            All(&[MAY_FETCH, each!(BranchIf [Feq Fne Flt Fle Fgt Fge] [$ty] [Slot $constant])]),
            All(&[MAY_FETCH, each!(BranchUnless [Flt Fle Fgt Fge] [$ty] [Slot $constant])]),
            each!(Compare [Feq Fne Flt Fle Fgt Fge] [$ty] [Slot $constant]),
            All(&[A_COMMON, Any(&[NOTHING, A_COMMON, SAVE])]),
            All(&[A_LOAD, Any(&[NOTHING, All(&[COMMON, KEEP]), MULTIPLY_ADD])]),
            All(&[MAY_FETCH, PRODUCT, SUM, KEEP, Any(&[SAVE, All(&[MAY_FETCH, MULTIPLY_ADD])])]),
            All(&[SAVE, AN_ADD]),
        ])
    }};
}

const TABLE: Pattern = Any(&[
    ALONE,
    SINGLES,
    PAIRS,
    TRIPLES,
    LINKS,
    CHARGED,
    floats!(F32, F64, Word),
    floats!(F64, F32, Wide),
]);

#[allow(long_running_const_eval, reason = "the table is large, and finite")]
const EXPANSION: &Expansion = &Expansion::of(TABLE);
pub const FORMS: &[Form] = EXPANSION.forms();
