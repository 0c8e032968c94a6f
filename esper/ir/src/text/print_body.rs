//! Prints functions. They are most of a unit, so their pieces go straight into a string, which is
//! several times quicker than `write!`.

use super::Literal;
use super::names::Names;
use super::printer::{TypeText, arrow_to, keyword};
use crate::{Block, Call, Callee, Decls, Edge, Function, Loc, Op, Symbol, Terminator, Type, Value};
use std::fmt::{self, Display, Formatter, Write};

/// Text is handed on once there are this many bytes of it.
const CHUNK: usize = 16 << 10;

pub(super) struct BodyPrinter<'a> {
    decls: &'a Decls,
    /// The number that each source is printed with, if it is printed.
    source_numbers: Vec<Option<u32>>,
    names: Names,
    out: String,
}

impl<'a> BodyPrinter<'a> {
    pub fn new(decls: &'a Decls) -> BodyPrinter<'a> {
        let mut numbers = 0..;
        let sources = decls.sources.iter();
        let source_numbers =
            sources.map(|source| if source.is_ir_text { None } else { numbers.next() }).collect();
        BodyPrinter { decls, source_numbers, names: Names::default(), out: String::new() }
    }

    /// A blank line, and the definition of `symbol`.
    pub fn print(&mut self, f: &mut Formatter, symbol: Symbol, function: &Function) -> fmt::Result {
        let decls = self.decls;
        self.names.choose_for(function);
        self.text("\nfunc ").text(keyword(decls[symbol].linkage)).symbol(symbol);
        self.params(function, Block::ENTRY);
        self.shown(arrow_to(&decls.signature(symbol).results)).text(" {\n");
        for (block, data) in &function.blocks {
            self.label(block);
            if block != Block::ENTRY && !data.params.is_empty() {
                self.params(function, block);
            }
            self.text(":\n");
            for &inst in &data.insts {
                self.text("  ").instruction(function, inst).end_line(function.loc(inst));
                self.flush_from(CHUNK, f)?;
            }
            self.text("  ").terminator(function, &data.terminator).end_line(data.terminator_loc);
            self.flush_from(CHUNK, f)?;
        }
        self.text("}\n").flush_from(0, f)
    }

    #[inline]
    fn flush_from(&mut self, length: usize, f: &mut Formatter) -> fmt::Result {
        if self.out.len() >= length {
            f.write_str(&self.out)?;
            self.out.clear();
        }
        Ok(())
    }

    fn instruction(&mut self, function: &Function, inst: Value) -> &mut Self {
        let types = &self.decls.types;
        if function.result_type(inst).is_some() {
            self.list(function.results(inst), Self::value).text(" = ");
        }
        if let Op::Call(call) = function[inst] {
            return self.text("call").call(&function[call]);
        }
        self.text(function.op_name(inst));
        match (function[inst], function.result_type(inst)) {
            (Op::Const(bits), Some(ty)) => self.ty(ty).text(" ").literal(ty, bits),
            (Op::Addr(symbol), _) => self.text(" ").symbol(symbol),
            (Op::SizeOf(ty) | Op::Slot(ty) | Op::Field(ty, ..) | Op::Index(ty, ..), _) => {
                self.text(" ").shown(TypeText(types, ty))
            }
            (Op::Compare(_, typed, _) | Op::Store(_, typed), _) => self.ty(function.ty(typed)),
            (Op::Halloc(_), _) | (_, None) => self,
            (_, Some(ty)) => self.ty(ty),
        };
        let mut is_first = true;
        function.each_operand(inst, |operand| {
            if !std::mem::take(&mut is_first) {
                self.text(",");
            }
            self.text(" ").value(operand);
        });
        match function[inst] {
            Op::Field(_, _, field) => self.text(", ").number(field),
            _ => self,
        }
    }

    fn terminator(&mut self, function: &Function, terminator: &Terminator) -> &mut Self {
        self.text(terminator.name());
        match *terminator {
            Terminator::Jump(ref edge) => self.edge(edge),
            Terminator::Branch(condition, [ref yes, ref no]) => {
                self.text(" ").value(condition).edge(yes).edge(no)
            }
            Terminator::Switch { value, ref cases, ref edges } => {
                let ty = function.ty(value);
                self.ty(ty).text(" ").value(value).edge(&edges[0]).text(" [");
                let arms = cases.iter().zip(&edges[1..]);
                self.list(arms, |it, (&case, edge)| it.literal(ty, case).text(":").edge(edge));
                self.text("]")
            }
            Terminator::Return(ref values) if !values.is_empty() => self.text(" ").values(values),
            Terminator::Return(_) | Terminator::Trap | Terminator::Unreachable => self,
            Terminator::Invoke(call, [ref next, ref pad]) => {
                self.call(&function[call]).text(" to").edge(next).text(" unwind").edge(pad)
            }
            Terminator::Throw(code, data) => self.text(" ").values(&[code, data]),
            Terminator::Resume(exception) => self.text(" ").value(exception),
        }
    }

    /// What follows `call` or `invoke`.
    fn call(&mut self, call: &Call) -> &mut Self {
        let decls = self.decls;
        match call.callee {
            Callee::Direct(symbol) => self.text(" ").symbol(symbol),
            Callee::Indirect(signature, address) => {
                self.text(".ind ").shown(&decls[signature]).text(" ").value(address)
            }
        };
        call.args.iter().fold(self, |it, &arg| it.text(", ").value(arg))
    }

    fn params(&mut self, function: &Function, block: Block) {
        let params = &function[block].params;
        self.text("(").list(params, |it, &param| it.value(param).text(":").ty(function.ty(param)));
        self.text(")");
    }

    /// After a blank.
    fn edge(&mut self, edge: &Edge) -> &mut Self {
        self.text(" ").label(edge.block);
        if edge.args.is_empty() { self } else { self.text("(").values(&edge.args).text(")") }
    }

    fn end_line(&mut self, loc: Loc) {
        if let Some(&Some(number)) = self.source_numbers.get(loc.source as usize)
            && loc.is_known()
        {
            self.text(" !").number(number).text(":").number(loc.line).text(":").number(loc.column);
        }
        self.text("\n");
    }

    fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut print: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        for (index, item) in items.into_iter().enumerate() {
            print(if index == 0 { self } else { self.text(", ") }, item);
        }
        self
    }

    fn values(&mut self, values: &[Value]) -> &mut Self {
        self.list(values.iter().copied(), Self::value)
    }

    #[inline]
    fn value(&mut self, value: Value) -> &mut Self {
        self.out.push('%');
        self.out.push_str(self.names.value(value));
        self
    }

    fn label(&mut self, block: Block) -> &mut Self {
        self.out.push_str(self.names.block(block));
        self
    }

    fn symbol(&mut self, symbol: Symbol) -> &mut Self {
        let decls = self.decls;
        self.text("$").text(decls[symbol].name())
    }

    /// After a blank.
    #[inline]
    fn ty(&mut self, ty: Type) -> &mut Self {
        self.text(" ").text(ty.name())
    }

    fn literal(&mut self, ty: Type, bits: u64) -> &mut Self {
        if ty.is_int() { self.number(ty.signed(bits)) } else { self.shown(Literal(ty, bits)) }
    }

    fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }

    fn shown(&mut self, item: impl Display) -> &mut Self {
        write!(self.out, "{item}").expect("a string takes any text");
        self
    }

    #[inline(always)]
    fn text(&mut self, text: &str) -> &mut Self {
        self.out.push_str(text);
        self
    }
}
