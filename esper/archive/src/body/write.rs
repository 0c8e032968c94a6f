//! Writes a body.

use super::{ending, head, op, pack};
use crate::stream::Writer;
use esper_ir::entity::EntityRef;
use esper_ir::{BlockData, CallRef, Callee, Edge, Function, Loc, Op, Terminator, Type, Value};

struct Body<'a> {
    out: &'a mut Writer,
    function: &'a Function,
    /// The archive's number for each value.
    numbers: Vec<u32>,
    /// How many values are written.
    next: u32,
    loc: Loc,
}

/// `loc` is the function's own place, from which the first instruction's is measured.
pub fn write(out: &mut Writer, function: &Function, loc: Loc) {
    let mut numbers = vec![0; function.value_count()];
    let mut count = 0;
    for block in function.blocks.values() {
        for &value in block.params.iter().chain(&block.insts) {
            let results = function.results(value).len().max(1);
            for number in &mut numbers[value.index()..][..results] {
                *number = count;
                count += 1;
            }
        }
    }
    out.number(count.into());
    out.count(function.blocks.len());
    let mut body = Body { out, function, numbers, next: 0, loc };
    for (block, data) in &function.blocks {
        body.out.name(function.block_name(block).unwrap_or_default());
        body.block(data);
    }
}

impl Body<'_> {
    fn block(&mut self, block: &BlockData) {
        self.out.count(block.params.len());
        block.params.iter().for_each(|&param| self.nameable(param));
        self.next += block.params.len() as u32;
        self.out.count(block.insts.len());
        block.insts.iter().for_each(|&inst| self.instruction(inst));
        self.head(None, None, block.terminator_loc);
        self.terminator(&block.terminator);
    }

    /// A value that has no place of its own.
    fn nameable(&mut self, value: Value) {
        self.head(self.function.result_type(value), self.function.value_name(value), self.loc);
    }

    fn head(&mut self, ty: Option<Type>, name: Option<&str>, loc: Loc) {
        let lines = i64::from(loc.line) - i64::from(self.loc.line);
        let place = match lines {
            _ if loc == self.loc => head::SAME_PLACE,
            _ if loc.source != self.loc.source => head::OTHER_SOURCE,
            1 => head::NEXT_LINE,
            _ => head::OTHER_LINE,
        };
        let name = name.unwrap_or_default();
        let length = name.len().min(head::LONG_NAME.into()) as u8;
        self.out.byte(ty.map_or(head::NO_TYPE, |ty| ty as u8) | place | length << head::NAME_SHIFT);
        match place {
            head::SAME_PLACE => {}
            head::OTHER_SOURCE => self.out.loc(loc),
            head::NEXT_LINE => self.out.number(loc.column.into()),
            _ => {
                self.out.signed(lines);
                self.out.number(loc.column.into());
            }
        }
        self.loc = loc;
        if length == head::LONG_NAME { self.out.name(name) } else { self.out.text(name) }
    }

    fn instruction(&mut self, inst: Value) {
        let function = self.function;
        self.head(function.result_type(inst), function.value_name(inst), function.loc(inst));
        self.out.byte(opcode(function[inst]));
        match function[inst] {
            Op::Const(bits) => self.out.signed(pack(function.ty(inst), bits)),
            Op::Addr(symbol) => self.out.index(symbol),
            Op::SizeOf(ty) | Op::Slot(ty) | Op::Field(ty, ..) | Op::Index(ty, ..) => {
                self.out.index(ty);
            }
            _ => {}
        }
        match function[inst] {
            Op::Call(call) => self.call(call),
            _ => function.each_operand(inst, |operand| self.value(operand)),
        }
        let extras = function.results(inst).skip(1);
        match function[inst] {
            Op::Field(_, _, field) => self.out.number(field.into()),
            Op::Call(_) | Op::Overflow(..) => self.out.count(extras.len()),
            _ => {}
        }
        self.next += 1 + extras.len() as u32;
        extras.for_each(|extra| self.nameable(extra));
    }

    fn value(&mut self, value: Value) {
        self.out.signed(i64::from(self.next) - i64::from(self.numbers[value.index()]));
    }

    fn values(&mut self, values: &[Value]) {
        self.out.count(values.len());
        values.iter().for_each(|&value| self.value(value));
    }

    fn call(&mut self, call: CallRef) {
        let call = &self.function[call];
        self.out.byte(matches!(call.callee, Callee::Indirect(..)).into());
        match call.callee {
            Callee::Direct(symbol) => self.out.index(symbol),
            Callee::Indirect(signature, address) => {
                self.out.index(signature);
                self.value(address);
            }
        }
        self.values(&call.args);
    }

    fn edge(&mut self, edge: &Edge) {
        self.out.index(edge.block);
        self.values(&edge.args);
    }

    fn terminator(&mut self, terminator: &Terminator) {
        self.out.byte(match terminator {
            Terminator::Jump(_) => ending::JUMP,
            Terminator::Branch(..) => ending::BRANCH,
            Terminator::Switch { .. } => ending::SWITCH,
            Terminator::Return(_) => ending::RETURN,
            Terminator::Trap => ending::TRAP,
            Terminator::Unreachable => ending::UNREACHABLE,
            Terminator::Invoke(..) => ending::INVOKE,
            Terminator::Throw(..) => ending::THROW,
            Terminator::Resume(_) => ending::RESUME,
        });
        match *terminator {
            Terminator::Jump(_) | Terminator::Trap | Terminator::Unreachable => {}
            Terminator::Branch(value, _) | Terminator::Resume(value) => self.value(value),
            Terminator::Switch { value, ref cases, .. } => {
                self.value(value);
                self.out.list(cases.iter().copied(), Writer::number);
            }
            Terminator::Return(ref values) => self.values(values),
            Terminator::Invoke(call, _) => self.call(call),
            Terminator::Throw(code, data) => [code, data].into_iter().for_each(|it| self.value(it)),
        }
        terminator.edges().iter().for_each(|edge| self.edge(edge));
    }
}

fn opcode(op: Op) -> u8 {
    match op {
        Op::Param | Op::Extra(_) => unreachable!("a verified block lists only instructions"),
        Op::Nop => op::NOP,
        Op::Const(_) => op::CONST,
        Op::Addr(_) => op::ADDR,
        Op::SizeOf(_) => op::SIZE_OF,
        Op::Copy(_) => op::COPY,
        Op::Unary(op, _) => op::UNARY + op as u8,
        Op::Binary(op, ..) => op::BINARY + op as u8,
        Op::Compare(op, ..) => op::COMPARE + op as u8,
        Op::Overflow(op, ..) => op::OVERFLOW + op as u8,
        Op::Convert(op, _) => op::CONVERT + op as u8,
        Op::Select(..) => op::SELECT,
        Op::Slot(_) => op::SLOT,
        Op::Load(_) => op::LOAD,
        Op::Store(..) => op::STORE,
        Op::Field(..) => op::FIELD,
        Op::Index(..) => op::INDEX,
        Op::MemMove(..) => op::MEM_MOVE,
        Op::MemSet(..) => op::MEM_SET,
        Op::Halloc(_) => op::HALLOC,
        Op::Free(_) => op::FREE,
        Op::Call(_) => op::CALL,
        Op::Catch(_) => op::CATCH,
    }
}
