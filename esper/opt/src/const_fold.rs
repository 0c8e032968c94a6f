//! Conditional constant propagation: a value is taken to be constant, and an edge to be dead, until
//! something shows otherwise.
//!
//! A block is visited once, after its dominators. Only a constant can change after that, and only
//! to varying, so just the readers of constants are remembered.

use crate::analysis::parts::Part;
use crate::editor::{Editor, chosen_edge, selector};
use esper_ir::entity::EntityRef;
use esper_ir::{Block, Decls, Edge, Function, Linkage, Op, Symbol, Terminator, Type, Value, eval};

const INSTRUCTION: &str = "constant_instruction";
const LOAD: &str = "constant_load";
const PARAMETER: &str = "constant_parameter";
const BRANCH: &str = "constant_branch";

pub(crate) fn rules() -> Vec<&'static str> {
    vec![INSTRUCTION, LOAD, PARAMETER, BRANCH]
}

pub(crate) fn run(editor: &mut Editor) {
    let facts = Solver::solve(editor.decls, editor.function);
    let known = |value: Value| facts[value.index()].bits();
    let (function, trace) = (&mut *editor.function, &mut *editor.trace);
    let mut has_new_jumps = false;
    let mut flags = Vec::new();
    for block in function.blocks.keys() {
        for position in 0..function[block].params.len() {
            let param = function[block].params[position];
            if let Some(bits) = known(param).filter(|_| trace.allows(PARAMETER)) {
                function[param] = Op::Const(bits);
            }
        }
        for position in 0..function[block].insts.len() {
            let inst = function[block].insts[position];
            let rule = match function[inst] {
                _ if known(inst).is_none() => continue,
                Op::Const(_) => continue,
                // `copy_prop` does better than a second constant.
                Op::Copy(original) if function.constant(original).is_some() => continue,
                Op::Load(_) => LOAD,
                _ => INSTRUCTION,
            };
            if trace.allows(rule) {
                for result in function.results(inst) {
                    function[result] =
                        Op::Const(known(result).expect("results are known together"));
                    function.set_loc(result, function.loc(inst));
                    flags.extend(Some(result).filter(|&result| result != inst));
                }
            }
        }
        if !flags.is_empty() {
            function[block].insts.splice(..0, flags.drain(..));
        }
    }
    editor.remove_redefined_params();
    for data in editor.function.blocks.values_mut() {
        let bits = selector(&data.terminator).and_then(known);
        if let Some(bits) = bits.filter(|_| editor.trace.allows(BRANCH)) {
            data.terminator = Terminator::Jump(chosen_edge(&data.terminator, bits).clone());
            has_new_jumps = true;
        }
    }
    if has_new_jumps {
        editor.update_cfg();
    }
}

/// The result of a computation with one result, if `read` knows its operands and it does not trap.
#[inline]
pub(crate) fn evaluate(
    function: &Function,
    inst: Value,
    mut read: impl FnMut(Value) -> Option<u64>,
) -> Option<u64> {
    match function[inst] {
        Op::Unary(op, a) => Some(eval::unary(op, function.ty(a), read(a)?)),
        Op::Binary(op, a, b) => eval::binary(op, function.ty(a), read(a)?, read(b)?),
        Op::Compare(op, a, b) => Some(eval::compare(op, function.ty(a), read(a)?, read(b)?).into()),
        Op::Convert(op, a) => {
            let to = function.ty(inst);
            let bits = eval::convert(op, function.ty(a), to, read(a)?);
            // The only `ptr` constant is null.
            (to != Type::Ptr || bits == 0).then_some(bits)
        }
        _ => None,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fact {
    Unseen,
    Constant(u64),
    Varying,
}

impl Fact {
    fn bits(self) -> Option<u64> {
        if let Fact::Constant(bits) = self { Some(bits) } else { None }
    }
}

/// Something that relies on a value being constant.
#[derive(Clone, Copy)]
enum Reader {
    Value(Value),
    Terminator(Block),
}

struct Solver<'a> {
    decls: &'a Decls,
    function: &'a Function,
    facts: Vec<Fact>,
    /// The readers of each value, as a list through `readers`; 0 ends a list, and `n` is item `n - 1`.
    first_reader: Vec<u32>,
    readers: Vec<(Reader, u32)>,
    is_reached: Vec<bool>,
    unvisited: Vec<Block>,
    /// Readers whose constant turned out to vary.
    disappointed: Vec<Reader>,
}

impl Solver<'_> {
    fn solve(decls: &Decls, function: &Function) -> Vec<Fact> {
        let mut solver = Solver {
            decls,
            function,
            facts: vec![Fact::Unseen; function.value_count()],
            first_reader: vec![0; function.value_count()],
            readers: Vec::new(),
            is_reached: vec![false; function.blocks.len()],
            unvisited: vec![Block::ENTRY],
            disappointed: Vec::new(),
        };
        function.params().iter().for_each(|&param| solver.vary(param));
        loop {
            match solver.disappointed.pop() {
                Some(Reader::Value(value)) => solver.vary(value),
                Some(Reader::Terminator(block)) => solver.follow_all(block),
                None => match solver.unvisited.pop() {
                    Some(block) => solver.visit(block),
                    None => return solver.facts,
                },
            }
        }
    }

    #[inline]
    fn read(&mut self, value: Value, reader: Reader) -> Option<u64> {
        let bits = self.facts[value.index()].bits()?;
        if self.function.constant(value).is_none() {
            self.readers.push((reader, self.first_reader[value.index()]));
            self.first_reader[value.index()] = self.readers.len() as u32;
        }
        Some(bits)
    }

    fn vary(&mut self, value: Value) {
        self.facts[value.index()] = Fact::Varying;
        let mut next = std::mem::take(&mut self.first_reader[value.index()]);
        while next != 0 {
            let reader;
            (reader, next) = self.readers[next as usize - 1];
            self.disappointed.push(reader);
        }
    }

    fn visit(&mut self, block: Block) {
        let data = &self.function[block];
        for &inst in &data.insts {
            self.facts[inst.index()] = self.fold(inst).map_or(Fact::Varying, Fact::Constant);
        }
        let reader = Reader::Terminator(block);
        match selector(&data.terminator).and_then(|value| self.read(value, reader)) {
            Some(bits) => self.follow(chosen_edge(&data.terminator, bits)),
            None => self.follow_all(block),
        }
    }

    #[inline]
    fn fold(&mut self, inst: Value) -> Option<u64> {
        let (function, reader) = (self.function, Reader::Value(inst));
        match function[inst] {
            Op::Const(bits) => Some(bits),
            Op::SizeOf(ty) => self.decls.types.portable_size(ty),
            Op::Copy(a) => self.read(a, reader),
            Op::Select(condition, yes, no) => {
                let chosen = if self.read(condition, reader)? != 0 { yes } else { no };
                self.read(chosen, reader)
            }
            Op::Overflow(op, a, b) => {
                let (a, b) = (self.read(a, reader)?, self.read(b, reader)?);
                let (bits, overflowed) = eval::overflow(op, function.ty(inst), a, b);
                let flag = Value::new(inst.index() + 1);
                self.facts[flag.index()] = Fact::Constant(overflowed.into());
                self.readers.push((Reader::Value(flag), 0));
                self.first_reader[inst.index()] = self.readers.len() as u32;
                Some(bits)
            }
            Op::Load(address) => {
                let (symbol, part) = self.constant_part(address, reader, 8)?;
                let (types, global) = (&self.decls.types, self.decls[symbol].global()?);
                let fits = part.starts_with(types, function.ty(inst));
                fits.then(|| part.initial(types, global.ty, &global.init))?
            }
            _ => evaluate(function, inst, |operand| self.read(operand, reader)),
        }
    }

    /// The part of a `const` global that `address` is, at most `depth` steps from its start.
    fn constant_part(
        &mut self,
        address: Value,
        reader: Reader,
        depth: u32,
    ) -> Option<(Symbol, Part)> {
        let (types, depth) = (&self.decls.types, depth.checked_sub(1)?);
        match self.function[address] {
            Op::Addr(symbol) => {
                let decl = &self.decls[symbol];
                let is_final = matches!(decl.linkage, Linkage::Export | Linkage::Private);
                let global = decl.global().filter(|global| global.is_const && is_final)?;
                Some((symbol, Part::whole(global.ty)))
            }
            Op::Copy(base) => self.constant_part(base, reader, depth),
            Op::Field(ty, base, field) => {
                let (symbol, part) = self.constant_part(base, reader, depth)?;
                Some((symbol, part.field(types, ty, field)?))
            }
            Op::Index(ty, base, index) => {
                let (symbol, part) = self.constant_part(base, reader, depth)?;
                let index = self.function.ty(index).signed(self.read(index, reader)?);
                Some((symbol, part.element(types, ty, index)?))
            }
            _ => None,
        }
    }

    fn follow_all(&mut self, block: Block) {
        self.function[block].terminator.edges().iter().rev().for_each(|edge| self.follow(edge));
    }

    fn follow(&mut self, edge: &Edge) {
        let params = &self.function[edge.block].params;
        let (received, given) = params.split_at(params.len() - edge.args.len());
        received.iter().for_each(|&param| self.vary(param));
        for (&param, &arg) in given.iter().zip(&edge.args) {
            match (self.facts[param.index()], self.read(arg, Reader::Value(param))) {
                (Fact::Unseen, Some(bits)) => self.facts[param.index()] = Fact::Constant(bits),
                (Fact::Constant(before), Some(bits)) if before == bits => {}
                _ => self.vary(param),
            }
        }
        if !std::mem::replace(&mut self.is_reached[edge.block.index()], true) {
            self.unvisited.push(edge.block);
        }
    }
}
