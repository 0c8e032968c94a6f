//! Memories and tables.

use super::Translator;
use super::survey::Loop;
use crate::module::PAGE_BITS;
use crate::state::{ENTRY_REFERENCE, ENTRY_TYPE_ID, Segment};
use esper_ir::Type::{F32, F64, I8, I16, I32, I64, Ptr};
use esper_ir::{BinaryOp, CompareOp, ConvertOp, Op, Type, TypeRef, Value};
use wasmparser::{MemArg, MemArgTarget, Operator};

/// Where a memory is and how many bytes it has. It holds until the next call or `memory.grow`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct View {
    pub memory: u32,
    pub base: Value,
    pub length: Value,
}

pub enum Access {
    /// The type in memory, and how to widen it to the result's.
    Load(Type, Option<(ConvertOp, Type)>),
    Store(Type),
}

/// Something that bulk instructions copy to or from. Its length is an `i64`, in elements.
#[derive(Clone, Copy)]
struct Array {
    element: TypeRef,
    base: Value,
    length: Value,
}

pub fn access_of(operator: &Operator) -> Option<(Access, MemArg)> {
    use Access::{Load, Store};
    use ConvertOp::{Sext, Zext};
    Some(match *operator {
        Operator::I32Load { memarg } => (Load(I32, None), memarg),
        Operator::I64Load { memarg } => (Load(I64, None), memarg),
        Operator::F32Load { memarg } => (Load(F32, None), memarg),
        Operator::F64Load { memarg } => (Load(F64, None), memarg),
        Operator::I32Load8S { memarg } => (Load(I8, Some((Sext, I32))), memarg),
        Operator::I32Load8U { memarg } => (Load(I8, Some((Zext, I32))), memarg),
        Operator::I32Load16S { memarg } => (Load(I16, Some((Sext, I32))), memarg),
        Operator::I32Load16U { memarg } => (Load(I16, Some((Zext, I32))), memarg),
        Operator::I64Load8S { memarg } => (Load(I8, Some((Sext, I64))), memarg),
        Operator::I64Load8U { memarg } => (Load(I8, Some((Zext, I64))), memarg),
        Operator::I64Load16S { memarg } => (Load(I16, Some((Sext, I64))), memarg),
        Operator::I64Load16U { memarg } => (Load(I16, Some((Zext, I64))), memarg),
        Operator::I64Load32S { memarg } => (Load(I32, Some((Sext, I64))), memarg),
        Operator::I64Load32U { memarg } => (Load(I32, Some((Zext, I64))), memarg),
        Operator::I32Store8 { memarg } | Operator::I64Store8 { memarg } => (Store(I8), memarg),
        Operator::I32Store16 { memarg } | Operator::I64Store16 { memarg } => (Store(I16), memarg),
        Operator::I32Store { memarg } | Operator::I64Store32 { memarg } => (Store(I32), memarg),
        Operator::I64Store { memarg } => (Store(I64), memarg),
        Operator::F32Store { memarg } => (Store(F32), memarg),
        Operator::F64Store { memarg } => (Store(F64), memarg),
        _ => return None,
    })
}

impl Translator<'_> {
    /// Translates `operator` if it is about a memory or a table.
    pub(super) fn memory(&mut self, operator: &Operator) -> bool {
        match access_of(operator) {
            Some((Access::Load(ty, widening), memarg)) => {
                let pointer = self.pop_pointer(memarg, ty);
                let loaded = self.out.load(ty, pointer);
                let value = widening.map_or(loaded, |(op, to)| self.out.convert(op, to, loaded));
                self.push(value);
            }
            Some((Access::Store(ty), memarg)) => {
                let (mut value, pointer) = (self.pop(), self.pop_pointer(memarg, ty));
                if self.out.ty(value) != ty {
                    value = self.out.convert(ConvertOp::Trunc, ty, value);
                }
                self.out.push(Op::Store(pointer, value), &[]);
                self.changed_state();
            }
            None => return self.whole_memory(operator),
        }
        true
    }

    fn whole_memory(&mut self, operator: &Operator) -> bool {
        let state = self.state;
        match *operator {
            Operator::MemorySize { mem } => {
                let (length, bits) = (self.view(mem).length, self.out.constant(I64, PAGE_BITS));
                let pages = self.out.binary(BinaryOp::ShrU, length, bits);
                self.push_result(Op::Convert(ConvertOp::Trunc, pages), I32);
            }
            Operator::MemoryGrow { mem } => self.grow(mem),
            Operator::MemoryFill { mem } => {
                let (count, value, memory) = (self.pop_wide(), self.pop(), self.bytes_of(mem));
                let to = self.pop_range(memory, count);
                let byte = self.out.convert(ConvertOp::Trunc, I8, value);
                self.out.push(Op::MemSet(to, byte, count), &[]);
                self.changed_state();
            }
            Operator::MemoryCopy { dst_mem, src_mem } => {
                let (to, from) = (self.bytes_of(dst_mem), self.bytes_of(src_mem));
                self.copy(to, from);
            }
            Operator::MemoryInit { data_index, mem } => {
                let from = self.segment(&state.data[data_index as usize], I8.into());
                let to = self.bytes_of(mem);
                self.copy(to, from);
            }
            Operator::TableCopy { dst_table, src_table } => {
                let (to, from) = (self.table(dst_table), self.table(src_table));
                self.copy(to, from);
            }
            Operator::TableInit { elem_index, table } => {
                let from = self.segment(&state.elements[elem_index as usize], state.entry);
                let to = self.table(table);
                self.copy(to, from);
            }
            Operator::DataDrop { data_index } => self.empty(&state.data[data_index as usize]),
            Operator::ElemDrop { elem_index } => self.empty(&state.elements[elem_index as usize]),
            Operator::TableSize { table } => {
                self.push_constant(I32, self.module.tables[table as usize].len() as u64);
            }
            Operator::TableGet { table } => {
                let entry = self.pop_entry(table);
                let reference = self.number_in(entry, ENTRY_REFERENCE);
                self.push(reference);
            }
            _ => return false,
        }
        true
    }

    fn grow(&mut self, memory: u32) {
        let (view, symbols) = (self.view(memory), &self.state.memories[memory as usize]);
        let capacity = self.out.load_global(I64, symbols.capacity);
        let limit = self.module.memories[memory as usize].limit();
        let args = [view.base, view.length, capacity, self.out.constant(I64, limit), self.pop()];
        let grow = self.state.grow.expect("the module has a memory");
        self.call_with(grow.into(), args[..].into(), &[Ptr, I64, I64, I32]);
        let result = self.pop();
        for global in symbols.globals().into_iter().rev() {
            let value = self.pop();
            self.out.store_global(global, value);
        }
        self.push(result);
    }

    /// Notes a change to the instance, which matters only if that can be seen after a trap.
    pub(super) fn changed_state(&mut self) {
        if self.module.outlives_traps {
            self.checks.note_effect();
        }
    }

    /// Leaves a view only if it will hold on every iteration, and gets one if the loop can use it.
    pub(super) fn prepare_for_loop(&mut self, survey: Loop) {
        if survey.may_move_memory {
            self.checks.view = None;
        } else if survey.accesses_memory {
            self.view(0);
        }
    }

    fn view(&mut self, memory: u32) -> View {
        if let Some(view) = self.checks.view.filter(|view| view.memory == memory) {
            return view;
        }
        let symbols = &self.state.memories[memory as usize];
        let base = self.out.load_global(Ptr, symbols.base);
        let length = self.out.load_global(I64, symbols.length);
        *self.checks.view.insert(View { memory, base, length })
    }

    /// Takes an address off the stack, and gives the pointer for an access of `ty` there.
    fn pop_pointer(&mut self, memarg: MemArg, ty: Type) -> Value {
        let MemArgTarget::Memory(memory) = memarg.target else {
            unreachable!("the validator refuses accesses to arrays");
        };
        let (address, view) = (self.pop(), self.view(memory));
        let extent = memarg.offset + u64::from(ty.bytes());
        let (start, distance) = self.checked_pointer(view, address, extent);
        let offset = memarg.offset.wrapping_add_signed(distance);
        if offset == 0 {
            return start;
        }
        let offset = self.out.constant(I64, offset);
        self.out.push(Op::Index(I8.into(), start, offset), &[Ptr])
    }

    /// Traps if `start + size` is more than `length`, and returns that sum.
    pub(super) fn trap_past(&mut self, length: Value, start: Value, size: Value) -> Value {
        let end = self.out.binary(BinaryOp::Add, start, size);
        let is_outside = self.out.compare(CompareOp::GtU, end, length);
        self.out.trap_if(is_outside);
        end
    }

    fn pop_wide(&mut self) -> Value {
        let narrow = self.pop();
        self.out.convert(ConvertOp::Zext, I64, narrow)
    }

    /// Takes an index off the stack, and gives the pointer to `count` elements from there.
    fn pop_range(&mut self, array: Array, count: Value) -> Value {
        let start = self.pop_wide();
        self.trap_past(array.length, start, count);
        self.out.push(Op::Index(array.element, array.base, start), &[Ptr])
    }

    fn copy(&mut self, to: Array, from: Array) {
        let mut size = self.pop_wide();
        let (source, destination) = (self.pop_range(from, size), self.pop_range(to, size));
        if to.element == self.state.entry {
            self.writes_tables = true;
            let entry_size = self.out.interned(Op::SizeOf(to.element), I64);
            size = self.out.binary(BinaryOp::Mul, size, entry_size);
        }
        self.out.push(Op::MemMove(destination, source, size), &[]);
        self.changed_state();
    }

    fn bytes_of(&mut self, memory: u32) -> Array {
        let View { base, length, .. } = self.view(memory);
        Array { element: I8.into(), base, length }
    }

    fn table(&mut self, table: u32) -> Array {
        let base = self.out.address(self.state.tables[table as usize]);
        let length = self.out.constant(I64, self.module.tables[table as usize].len() as u64);
        Array { element: self.state.entry, base, length }
    }

    fn segment(&mut self, segment: &Segment, element: TypeRef) -> Array {
        let length = match segment.length {
            Some(length) => self.out.load_global(I64, length),
            None => self.out.constant(I64, 0),
        };
        Array { element, base: self.out.address(segment.contents), length }
    }

    fn empty(&mut self, segment: &Segment) {
        if let Some(length) = segment.length {
            let zero = self.out.constant(I64, 0);
            self.out.store_global(length, zero);
            self.changed_state();
        }
    }

    fn pop_entry(&mut self, table: u32) -> Value {
        let (index, table) = (self.pop_wide(), self.table(table));
        let is_outside = self.out.compare(CompareOp::GeU, index, table.length);
        self.out.trap_if(is_outside);
        self.out.push(Op::Index(table.element, table.base, index), &[Ptr])
    }

    fn number_in(&mut self, entry: Value, field: u32) -> Value {
        let pointer = self.out.push(Op::Field(self.state.entry, entry, field), &[Ptr]);
        self.out.load(I32, pointer)
    }

    /// Takes an index off the stack, and gives the function there if it has the expected type.
    pub(super) fn callee_in_table(&mut self, table: u32, type_id: u32) -> Value {
        let entry = self.pop_entry(table);
        let actual = self.number_in(entry, ENTRY_TYPE_ID);
        let is_null_or_other = self.out.compare_with(CompareOp::Ne, actual, type_id.into());
        self.out.trap_if(is_null_or_other);
        self.out.load(Ptr, entry)
    }
}
