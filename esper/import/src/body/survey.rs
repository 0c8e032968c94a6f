//! Decodes and validates a body, and notes what translating a loop must know in advance.

use super::tree::Tree;
use crate::module::value_type;
use esper_ir::Type;
use wasmparser::{FuncValidator, FunctionBody, Operator, OperatorsReader, ValidatorResources};

/// An index into [`Survey::operators`].
pub type Position = u32;

#[derive(Clone, Copy, Default)]
pub struct Loop {
    pub end: Position,
    /// Whether it has a call or a `memory.grow`.
    pub may_move_memory: bool,
    pub accesses_memory: bool,
}

#[derive(Default)]
pub struct Survey {
    pub locals: Vec<Type>,
    /// In order of their starts, after one that stands for the whole function.
    pub loops: Vec<Loop>,
    pub nesting: Tree,
    /// For each local, where a loop sets it.
    sets: Vec<Vec<Position>>,
    /// For each open construct, the loop that it is in.
    open: Vec<u32>,
}

impl Survey {
    pub fn read<'a>(
        &mut self,
        validator: &mut FuncValidator<ValidatorResources>,
        body: &FunctionBody<'a>,
        params: &[Type],
        operators: &mut Vec<Operator<'a>>,
    ) -> wasmparser::Result<()> {
        self.sets.iter_mut().take(self.locals.len()).for_each(Vec::clear);
        self.locals.clear();
        self.locals.extend(params);
        let mut locals = body.get_locals_reader()?;
        for _ in 0..locals.get_count() {
            let offset = locals.original_position();
            let (count, ty) = locals.read()?;
            validator.define_locals(offset, count, ty)?;
            self.locals.resize(self.locals.len() + count as usize, value_type(ty));
        }
        self.sets.resize_with(self.sets.len().max(self.locals.len()), Vec::new);
        self.loops.clear();
        self.loops.push(Loop { end: Position::MAX, ..Loop::default() });
        self.nesting.reset();

        operators.clear();
        let mut reader = OperatorsReader::new(locals.get_binary_reader());
        let mut innermost = 0;
        while !reader.eof() {
            let (operator, offset) = reader.read_with_offset()?;
            validator.op(offset, &operator)?;
            if innermost != 0 || matches!(operator, Operator::Loop { .. }) {
                innermost = self.note(&operator, operators.len() as Position, innermost);
            }
            operators.push(operator);
        }
        reader.finish()
    }

    /// Returns the loop that the next operator is in.
    fn note(&mut self, operator: &Operator, position: Position, innermost: u32) -> u32 {
        let current = &mut self.loops[innermost as usize];
        match *operator {
            Operator::Loop { .. } => {
                self.open.push(innermost);
                self.loops.push(Loop::default());
                return self.nesting.add(innermost);
            }
            Operator::Block { .. } | Operator::If { .. } => self.open.push(innermost),
            Operator::End => {
                let outer = self.open.pop().expect("a loop is open");
                if outer != innermost {
                    current.end = position;
                    let inner = *current;
                    self.loops[outer as usize].may_move_memory |= inner.may_move_memory;
                    self.loops[outer as usize].accesses_memory |= inner.accesses_memory;
                }
                return outer;
            }
            Operator::LocalSet { local_index } | Operator::LocalTee { local_index } => {
                self.sets[local_index as usize].push(position);
            }
            Operator::Call { .. } | Operator::CallIndirect { .. } | Operator::MemoryGrow { .. } => {
                current.may_move_memory = true;
            }
            _ => current.accesses_memory |= super::memory::access_of(operator).is_some(),
        }
        innermost
    }

    /// The innermost loop, from `innermost` outwards, that sets `local` at or after `position`.
    pub fn loop_that_sets(&self, local: u32, position: Position, innermost: u32) -> Option<u32> {
        let sets = &self.sets[local as usize];
        let next = *sets.get(sets.partition_point(|&set| set < position))?;
        let ends_before = |index: u32| self.loops[index as usize].end < next;
        let found = match ends_before(innermost) {
            true => self.nesting.parent(self.nesting.highest(innermost, ends_before)),
            false => innermost,
        };
        (found != 0).then_some(found)
    }
}
