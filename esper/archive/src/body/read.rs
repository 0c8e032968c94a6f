//! Reads a body.

use super::{ending, head, op, unpack};
use crate::stream::{Corrupt, OUT_OF_RANGE, Read, Reader};
use esper_ir::entity::EntityRef;
use esper_ir::{
    BinaryOp, Call, CallRef, Callee, CompareOp, ConvertOp, Edge, Function, Loc, Op, OverflowOp,
    Terminator, Type, UnaryOp, Value, Values,
};

struct Body<'r, 'a> {
    input: &'r mut Reader<'a>,
    function: Function,
    /// How many values the function is to have.
    count: usize,
    loc: Loc,
}

/// The body is whole, but not yet verified.
pub fn read(input: &mut Reader, loc: Loc) -> Read<Function> {
    // A name, parameters, instructions, a place and a terminator.
    const LEAST_BYTES_IN_A_BLOCK: usize = 5;
    let (count, blocks) = (input.count()?, input.count_of(LEAST_BYTES_IN_A_BLOCK)?);
    let mut body = Body { input, function: Function::default(), count, loc };
    body.function.reserve(count);
    body.function.reserve_names_and_places(count);
    body.function.blocks.reserve(blocks);
    for _ in 0..blocks {
        body.block()?;
    }
    if body.function.value_count() != count {
        return Err(Corrupt(&"a function has the wrong number of values"));
    }
    Ok(body.function)
}

impl<'a> Body<'_, 'a> {
    fn block(&mut self) -> Read<()> {
        let block = self.function.add_block(&[]);
        self.function.set_block_name(block, self.input.name()?);
        for _ in 0..self.input.count()? {
            let param = self.nameable(Op::Param)?;
            self.function[block].params.push(param);
        }
        let count = self.input.count()?;
        let mut insts = Vec::with_capacity(count);
        for _ in 0..count {
            insts.push(self.instruction()?);
        }
        self.head()?;
        let terminator = self.terminator()?;
        let data = &mut self.function[block];
        (data.insts, data.terminator, data.terminator_loc) = (insts, terminator, self.loc);
        Ok(())
    }

    /// A value that has no place of its own.
    fn nameable(&mut self, op: Op) -> Read<Value> {
        let (ty, name) = self.head()?;
        Ok(self.create(op, Some(ty.ok_or(OUT_OF_RANGE)?), name))
    }

    #[inline(always)]
    fn create(&mut self, op: Op, ty: Option<Type>, name: &str) -> Value {
        let value = self.function.create(op, ty.as_slice());
        if !name.is_empty() {
            self.function.set_value_name(value, name);
        }
        value
    }

    /// The type and the name. The place becomes `self.loc`.
    #[inline(always)]
    fn head(&mut self) -> Read<(Option<Type>, &'a str)> {
        let byte = self.input.byte()?;
        match byte & head::PLACE_MASK {
            head::SAME_PLACE => {}
            head::OTHER_SOURCE => self.loc = self.input.loc()?,
            place => {
                let lines = if place == head::NEXT_LINE { 1 } else { self.input.signed()? };
                self.loc.line = self.loc.line.wrapping_add(lines as u32);
                self.loc.column = self.input.u32()?;
            }
        }
        let name = match byte >> head::NAME_SHIFT {
            head::LONG_NAME => self.input.name()?,
            length => self.input.text(length.into())?,
        };
        Ok((Type::ALL.get(usize::from(byte & head::TYPE_MASK)).copied(), name))
    }

    #[inline(always)]
    fn instruction(&mut self) -> Read<Value> {
        let (ty, name) = self.head()?;
        let op = self.op(ty)?;
        let inst = self.create(op, ty, name);
        self.function.set_loc(inst, self.loc);
        if matches!(op, Op::Call(_) | Op::Overflow(..)) {
            for _ in 0..self.input.count()? {
                self.nameable(Op::Extra(inst))?;
            }
        }
        Ok(inst)
    }

    #[inline(always)]
    fn op(&mut self, ty: Option<Type>) -> Read<Op> {
        const UNKNOWN: Corrupt = Corrupt(&"an operation is not known");
        fn member<T: Copy>(family: &[T], position: u8) -> Read<T> {
            family.get(usize::from(position)).copied().ok_or(UNKNOWN)
        }
        let code = self.input.byte()?;
        Ok(match code {
            op::NOP => Op::Nop,
            op::CONST => Op::Const(unpack(ty.ok_or(OUT_OF_RANGE)?, self.input.signed()?)),
            op::ADDR => Op::Addr(self.input.index()?),
            op::SIZE_OF => Op::SizeOf(self.input.index()?),
            op::COPY => Op::Copy(self.value()?),
            op::SELECT => Op::Select(self.value()?, self.value()?, self.value()?),
            op::SLOT => Op::Slot(self.input.index()?),
            op::LOAD => Op::Load(self.value()?),
            op::STORE => Op::Store(self.value()?, self.value()?),
            op::FIELD => Op::Field(self.input.index()?, self.value()?, self.input.u32()?),
            op::INDEX => Op::Index(self.input.index()?, self.value()?, self.value()?),
            op::MEM_MOVE => Op::MemMove(self.value()?, self.value()?, self.value()?),
            op::MEM_SET => Op::MemSet(self.value()?, self.value()?, self.value()?),
            op::HALLOC => Op::Halloc(self.value()?),
            op::FREE => Op::Free(self.value()?),
            op::CALL => Op::Call(self.call()?),
            op::CATCH => Op::Catch(self.value()?),
            op::UNARY..op::BINARY => {
                Op::Unary(member(UnaryOp::ALL, code - op::UNARY)?, self.value()?)
            }
            op::BINARY..op::COMPARE => {
                Op::Binary(member(BinaryOp::ALL, code - op::BINARY)?, self.value()?, self.value()?)
            }
            op::COMPARE..op::OVERFLOW => Op::Compare(
                member(CompareOp::ALL, code - op::COMPARE)?,
                self.value()?,
                self.value()?,
            ),
            op::OVERFLOW..op::CONVERT => {
                let op = member(OverflowOp::ALL, code - op::OVERFLOW)?;
                Op::Overflow(op, self.value()?, self.value()?)
            }
            op::CONVERT..op::END => {
                Op::Convert(member(ConvertOp::ALL, code - op::CONVERT)?, self.value()?)
            }
            _ => return Err(UNKNOWN),
        })
    }

    #[inline(always)]
    fn value(&mut self) -> Read<Value> {
        let index = (self.function.value_count() as u64).wrapping_sub(self.input.signed()? as u64);
        if index < self.count as u64 { Ok(Value::new(index as usize)) } else { Err(OUT_OF_RANGE) }
    }

    #[inline(always)]
    fn values(&mut self) -> Read<Values> {
        let count = self.input.count()?;
        let mut values = Values::with_capacity(count);
        for _ in 0..count {
            values.push(self.value()?);
        }
        Ok(values)
    }

    fn call(&mut self) -> Read<CallRef> {
        let callee = match self.input.flag()? {
            false => Callee::Direct(self.input.index()?),
            true => Callee::Indirect(self.input.index()?, self.value()?),
        };
        let args = self.values()?;
        Ok(self.function.calls.push(Call { callee, args }))
    }

    #[inline(always)]
    fn edge(&mut self) -> Read<Edge> {
        Ok(Edge { block: self.input.index()?, args: self.values()? })
    }

    fn terminator(&mut self) -> Read<Terminator> {
        Ok(match self.input.byte()? {
            ending::JUMP => Terminator::Jump(self.edge()?),
            ending::BRANCH => Terminator::Branch(self.value()?, [self.edge()?, self.edge()?]),
            ending::SWITCH => {
                let (value, cases) = (self.value()?, self.input.list(Reader::number)?);
                let edges = (0..=cases.len()).map(|_| self.edge()).collect::<Read<_>>()?;
                Terminator::Switch { value, cases, edges }
            }
            ending::RETURN => Terminator::Return(self.values()?),
            ending::TRAP => Terminator::Trap,
            ending::UNREACHABLE => Terminator::Unreachable,
            ending::INVOKE => Terminator::Invoke(self.call()?, [self.edge()?, self.edge()?]),
            ending::THROW => Terminator::Throw(self.value()?, self.value()?),
            ending::RESUME => Terminator::Resume(self.value()?),
            _ => return Err(Corrupt(&"a terminator is not known")),
        })
    }
}
