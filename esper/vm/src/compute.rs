//! How marks pass through computations. The bits themselves always come from [`eval`].
//!
//! A result that depends on something unspecified is only tainted. The run stops being comparable
//! when such a value decides what it shows.

use crate::Interrupt;
use crate::cell::{Cell, each, low_bytes, mark};
use crate::memory::{Kind, Memory, Object};
use esper_ir::{BinaryOp, CompareOp, ConvertOp, Type, UnaryOp, eval};

type Computed = Result<Cell, Interrupt>;

/// What `halloc` promises.
const HEAP_ALIGNMENT: u64 = 16;

/// The result of an operation that does not specify which NaN it gives. `step` tells NaNs apart.
#[inline]
fn float_result(bits: u64, ty: Type, taint: u8, step: u64) -> Cell {
    if taint == 0 && eval::is_nan(ty, bits) {
        Cell::any_nan(ty, step)
    } else {
        Cell::tainted(bits, ty, taint)
    }
}

pub(crate) fn unary(op: UnaryOp, ty: Type, a: &Cell, step: u64) -> Computed {
    let bits = eval::unary(op, ty, a.bits);
    let taint = a.taint_as_number(ty)?;
    Ok(if op.makes_unspecified_nan() || a.is_any_nan(ty) {
        float_result(bits, ty, taint, step)
    } else {
        Cell::tainted(bits, ty, taint)
    })
}

pub(crate) fn select(
    condition: &Cell,
    yes: &Cell,
    no: &Cell,
    ty: Type,
    memory: &mut Memory,
) -> Cell {
    let chosen = if condition.bits != 0 { *yes } else { *no };
    let taint = condition.any_mark();
    if taint == 0 {
        return chosen;
    }
    // The other choice may not be there to use.
    if yes.is_uninitialised() || no.is_uninitialised() {
        memory.depend_on(taint);
    }
    Cell { marks: chosen.marks | each(taint) & low_bytes(memory.width(ty)), ..chosen }
}

/// Where a pointer is in the object that it came from: at most one past its end.
struct Inside<'a> {
    object: &'a Object,
    offset: u64,
}

impl Inside<'_> {
    /// Whether this may be the same address as `other`, which is in another object.
    fn may_touch(&self, other: &Inside) -> bool {
        self.offset == self.object.size && self.offset != 0 && other.offset == 0
    }
}

impl Memory {
    /// The bytes in a value of type `ty`.
    #[inline]
    pub fn width(&self, ty: Type) -> u32 {
        if ty == Type::Ptr { self.pointer_size } else { ty.bytes() }
    }

    fn holds_addresses(&self, ty: Type) -> bool {
        !ty.is_float() && self.width(ty) >= self.pointer_size
    }

    fn is_exact_address(&self, cell: &Cell, ty: Type) -> bool {
        self.holds_addresses(ty) && cell.is_exact_address(self.width(ty))
    }

    /// Where `address`, taken to come from the object of `cell`, lies in it.
    fn inside(&self, cell: &Cell, address: u64) -> Option<Inside<'_>> {
        let object = self.live(cell.origin.object)?;
        let offset = address.wrapping_sub(object.base);
        (offset <= object.size).then_some(Inside { object, offset })
    }

    #[inline(always)]
    pub fn binary(&mut self, op: BinaryOp, ty: Type, a: &Cell, b: &Cell, step: u64) -> Computed {
        if a.marks | b.marks != 0 {
            return self.marked_binary(op, ty, a, b, step);
        }
        let bits = eval::binary(op, ty, a.bits, b.bits).ok_or(Interrupt::Trap)?;
        Ok(if op.makes_unspecified_nan() {
            float_result(bits, ty, 0, step)
        } else {
            Cell::known(bits)
        })
    }

    fn marked_binary(&mut self, op: BinaryOp, ty: Type, a: &Cell, b: &Cell, step: u64) -> Computed {
        let (taint_a, taint_b) = (a.taint_as_number(ty)?, b.taint_as_number(ty)?);
        if op.can_trap() {
            let dividend_decides = op == BinaryOp::DivS && b.bits == ty.mask();
            self.depend_on(taint_b | if dividend_decides { taint_a } else { 0 });
        }
        let bits = eval::binary(op, ty, a.bits, b.bits).ok_or(Interrupt::Trap)?;
        let taint = taint_a | taint_b;
        let moves = |address: &Cell, distance_taint: u8| {
            self.holds_addresses(ty)
                && address.is_address(ty.bytes())
                && distance_taint & mark::FROM_ADDRESS == 0
        };
        Ok(match op {
            _ if op.makes_unspecified_nan() => float_result(bits, ty, taint, step),
            BinaryOp::Fcopysign if a.is_any_nan(ty) => Cell::any_nan(ty, step),
            BinaryOp::Fcopysign => Cell::tainted(bits, ty, taint_a | b.taint()?),
            BinaryOp::Add | BinaryOp::Sub if moves(a, taint_b) => {
                a.moved(bits, ty.bytes(), taint_b)
            }
            BinaryOp::Add if moves(b, taint_a) => b.moved(bits, ty.bytes(), taint_a),
            BinaryOp::Sub if self.share_object(a, b, ty) => Cell::known(bits),
            BinaryOp::And if self.tests_alignment(a, b, ty) || self.tests_alignment(b, a, ty) => {
                Cell::known(bits)
            }
            _ => Cell::tainted(bits, ty, taint),
        })
    }

    fn share_object(&self, a: &Cell, b: &Cell, ty: Type) -> bool {
        self.is_exact_address(a, ty)
            && self.is_exact_address(b, ty)
            && a.origin.object == b.origin.object
    }

    fn tests_alignment(&self, address: &Cell, mask: &Cell, ty: Type) -> bool {
        mask.marks == 0
            && mask.bits < HEAP_ALIGNMENT
            && self.is_exact_address(address, ty)
            && self.live(address.origin.object).is_some_and(|object| object.kind == Kind::Heap)
    }

    #[inline(always)]
    pub fn compare(&self, op: CompareOp, ty: Type, a: &Cell, b: &Cell) -> Computed {
        let bits = eval::compare(op, ty, a.bits, b.bits).into();
        if a.marks | b.marks == 0 {
            return Ok(Cell::known(bits));
        }
        let taint = a.taint_as_number(ty)? | b.taint_as_number(ty)?;
        let is_decided = taint == 0 || self.decides(op, ty, a, b);
        Ok(Cell::tainted(bits, Type::I8, if is_decided { 0 } else { taint }))
    }

    /// Whether a comparison of addresses has the same answer wherever the objects lie.
    fn decides(&self, op: CompareOp, ty: Type, a: &Cell, b: &Cell) -> bool {
        let is_equality = matches!(op, CompareOp::Eq | CompareOp::Ne);
        let (a, b) = if a.marks == 0 { (b, a) } else { (a, b) };
        if !self.is_exact_address(a, ty) || op.is_signed() {
            return false;
        }
        let in_a = self.inside(a, a.bits);
        if b.marks == 0 {
            // No object lies at address 0.
            return if is_equality && ty != Type::Ptr {
                self.inside(a, a.bits.wrapping_sub(b.bits) & ty.mask()).is_some()
            } else {
                b.bits == 0 && in_a.is_some()
            };
        }
        if !self.is_exact_address(b, ty) {
            return false;
        }
        let is_same_object = a.origin.object == b.origin.object;
        let (Some(in_a), Some(in_b)) = (in_a, self.inside(b, b.bits)) else {
            return is_same_object && is_equality && ty != Type::Ptr;
        };
        // WebAssembly numbers functions and exceptions apart from memory.
        let space = |inside: &Inside| match inside.object.kind {
            kind @ (Kind::Function | Kind::Exception) if self.pointer_size == 4 => Some(kind),
            _ => None,
        };
        is_same_object
            || is_equality
                && !in_a.may_touch(&in_b)
                && !in_b.may_touch(&in_a)
                && space(&in_a) == space(&in_b)
    }

    /// 1 if a condition is non-zero, else 0.
    #[inline(always)]
    pub fn truth(&self, condition: &Cell, ty: Type) -> Computed {
        self.compare(CompareOp::Ne, ty, condition, &Cell::known(0))
    }

    #[inline(always)]
    pub fn convert(&self, op: ConvertOp, from: Type, to: Type, a: &Cell, step: u64) -> Computed {
        if a.marks == 0 && !matches!(op, ConvertOp::Fconv | ConvertOp::Itop) {
            return Ok(Cell::known(eval::convert(op, from, to, a.bits)));
        }
        self.marked_convert(op, from, to, a, step)
    }

    fn marked_convert(&self, op: ConvertOp, from: Type, to: Type, a: &Cell, step: u64) -> Computed {
        let taint = a.taint_as_number(from)?;
        let (old_width, width) = (self.width(from), self.width(to));
        let bits = eval::convert(op, from, to, a.bits) & low_bytes(width);
        let low = Cell { marks: a.marks & low_bytes(width), ..*a };
        let keeps_address = self.holds_addresses(from)
            && self.holds_addresses(to)
            && low.is_address(width.min(old_width));
        Ok(match op {
            ConvertOp::Fconv => float_result(bits, to, taint, step),
            ConvertOp::Bitcast => *a,
            ConvertOp::Ptoi | ConvertOp::Itop | ConvertOp::Zext | ConvertOp::Trunc
                if keeps_address =>
            {
                let mut address = Cell::address(a.origin.object, bits, width);
                address.marks |= each(low.any_mark() & mark::TAINT) & low_bytes(width);
                if self.inside(a, a.bits).is_none() {
                    // Whether it has wrapped around the narrow address space is not known.
                    address.marks |=
                        each(mark::FROM_ADDRESS) & low_bytes(width) & !low_bytes(old_width);
                }
                address
            }
            _ => Cell { marks: each(taint) & low_bytes(width), ..Cell::known(bits) },
        })
    }

    /// `base + distance`, where the distance has this taint.
    #[inline]
    pub fn offset(&self, base: &Cell, distance: u64, taint: u8) -> Computed {
        let bits = base.bits.wrapping_add(distance) & self.pointer_mask();
        if base.is_address(self.pointer_size) {
            return Ok(base.moved(bits, self.pointer_size, taint));
        }
        Ok(Cell { marks: each(base.taint()? | taint) & self.pointer_mask(), ..Cell::known(bits) })
    }
}
