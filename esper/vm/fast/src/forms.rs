//! The table of forms: the runs of steps that have a handler of their own.
//!
//! The table decides speed and nothing else. A handler performs its steps one after another, and a
//! step that no form has goes to a handler that decodes it as it runs.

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

/// Steps that have a handler only by themselves.
const ALONE: Pattern = Any(&[
    each!(Get [I64 F32] [Slot Word]),
    each!(Get [I64 F64] [Wide]),
    each!(Get[F64][Slot]),
    each!(Put [I64 F32 F64]),
    each!(Unary [Neg Not Clz Ctz Popcnt Bswap Bitrev] [I32 I64]),
    each!(Unary [Fneg Fabs Fsqrt Ffloor Fceil Ftrunc Fnearest] [F32 F64]),
    each!(Convert [ItofS ItofU] [I32 I64] [F32 F64]),
    each!(Convert [FtoiS FtoiU] [F32 F64] [I32 I64]),
    each!(Convert[Fconv][F32][F64]),
    each!(Convert[Fconv][F64][F32]),
    each!(Convert [Sext] [I8 I16] [I64]),
    each!(Binary [Add Sub Mul Shl ShrS] [I8 I16] [Slot Word]),
    each!(Binary [MulhS MulhU DivS DivU RemS RemU Rotr] [I32 I64] [Slot Word]),
    each!(Binary [MulhS MulhU] [I64] [Wide]),
    each!(Overflows [AddS AddU SubS SubU MulS MulU] [I32 I64] [Slot Word]),
    each!(Index [I32 I64] [Slot Wide]),
    each!(Compare [Eq Ne LtU LeU GtU GeU] [I64] [Slot]),
    each!(Compare [LtS LeS GtS GeS] [I32 I64] [Slot]),
    each!(Within [I32 I64]),
    each!(Select [Slot Word Wide] [Slot Word Wide]),
    each!(MemMove[Slot][Slot]),
    each!(MemSet [Slot] [Slot Word]),
    each!(Stop [Trap Halloc Free Throw Resume Catch Finish]),
    One(FrameAddress),
    One(Charge),
]);

/// From the integer accumulator to itself.
const INTEGER: Pattern = Any(&[
    each!(Binary [Add Sub Mul Shl ShrS ShrU Rotl] [I32 I64] [Slot Word]),
    each!(Binary [And Or Xor] [I64] [Slot Word Wide]),
    each!(Binary [Add Mul] [I64] [Wide]),
    each!(Reversed [Sub Shl ShrU] [I32 I64] [Slot Word]),
    each!(Convert [Sext] [I8 I16] [I32]),
    each!(Convert[Sext][I32][I64]),
    each!(Load [I8 I16 I32 I64] [Pointer Based Guarded]),
]);

/// What reads the integer accumulator and has no result.
const EFFECT: Pattern = Any(&[
    each!(BranchWithin [I32 I64]),
    each!(BranchIf [Eq Ne LtU LeU GtU GeU] [I64] [Slot]),
    each!(BranchIf [LtS LeS GtS GeS] [I32 I64] [Slot]),
    each!(Store [I8 I16 I32 I64] [Pointer Based Guarded] [Slot Word]),
    One(Guard),
    One(Table),
    One(Return),
    One(CallIndirect),
]);

const MOVE: Pattern = each!(Move [Slot Word]);

const TABLE: Pattern = Any(&[
    ALONE,
    All(&[MAY_GET, INTEGER, MAY_PUT]),
    All(&[MAY_GET, EFFECT]),
    each!(StoreTo [I8 I16 I32 I64 F32 F64] [Pointer Based Guarded] [Slot Word]),
    All(&[MAY_GET, each!(Load [F32 F64] [Pointer Based Guarded])]),
    each!(Binary [Fadd Fsub Fmul Fdiv] [F32] [Slot Word]),
    each!(Binary [Fadd Fsub Fmul Fdiv] [F64] [Slot Wide]),
    All(&[Any(&[NOTHING, MOVE, All(&[MOVE, MOVE])]), Any(&[One(Jump), One(Call)])]),
    Any(&[MOVE, One(Move(Wide)), All(&[MOVE, MOVE])]),
]);

pub const FORMS: &[Form] = EXPANSION.forms();
const EXPANSION: &Expansion = &Expansion::of(TABLE);
