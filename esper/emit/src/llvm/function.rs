//! One function: its blocks, phis and terminators.
//!
//! A name with a `-` in it is the emitter's own, for no name of a unit has one.

use super::Module;
use super::syntax::{constant, param_types, type_name};
use crate::body::Body;
use crate::names::{Names, list};
use crate::program::{calls, results_size};
use crate::runtime::Service;
use esper_ir::{
    Arch, Block, Call, Callee, Edge, Loc, Op, Predecessor, Symbol, Terminator, Type, Value,
};
use std::fmt::{self, Display, from_fn};

/// The memory in which a caller receives several results, and the callee's pointer to it.
const RECEIVED: &str = "%received-results";
const RESULTS: &str = "%own-results";

/// Writes one instruction.
macro_rules! instruction {
    ($writer:expr, $($format:tt)*) => { $writer.line(format_args!($($format)*)) };
}
pub(super) use instruction;

/// Spells the operands of one function.
pub struct Operands<'a> {
    pub module: &'a Module<'a>,
    pub body: &'a Body<'a>,
    pub names: Names<'a>,
}

impl Operands<'_> {
    pub fn value(&self, value: Value) -> impl Display {
        from_fn(move |f| match (self.body.constant(value), self.body.function[value]) {
            (Some(bits), _) => constant(self.body.function.ty(value), bits).fmt(f),
            (_, Op::Addr(symbol)) => self.module.symbol(symbol).fmt(f),
            _ => write!(f, "%{}", self.names.value(value)),
        })
    }

    pub fn typed(&self, value: Value) -> impl Display {
        let ty = type_name(self.body.function.ty(value));
        from_fn(move |f| write!(f, "{ty} {}", self.value(value)))
    }

    /// What follows `call` or `invoke`.
    pub fn call(&self, call: &Call) -> impl Display {
        from_fn(move |f| {
            let Module { convention, program, .. } = self.module;
            let signature = program.decls.callee_signature(call.callee);
            write!(f, "{} ", convention.result(signature))?;
            if signature.is_variadic {
                write!(f, "({}) ", list(param_types(signature).map(type_name).chain(["..."])))?;
            }
            match call.callee {
                Callee::Direct(symbol) => write!(f, "{}(", self.module.symbol(symbol))?,
                Callee::Indirect(_, address) => write!(f, "{}(", self.value(address))?,
            }
            if signature.results.len() > 1 {
                write!(f, "ptr {RECEIVED}{}", if call.args.is_empty() { "" } else { ", " })?;
            }
            let args = call.args.iter().map(|&arg| {
                let ty = convention.param(self.body.function.ty(arg));
                from_fn(move |f| write!(f, "{ty} {}", self.value(arg)))
            });
            write!(f, "{})", list(args))
        })
    }

    /// Whether an edge passes through a block of its own: to receive what an `invoke` gives, or
    /// because a phi cannot tell two edges from one block apart.
    fn is_split(&self, from: Predecessor) -> bool {
        let terminator = &self.body.function[from.block].terminator;
        match terminator {
            Terminator::Invoke(..) => true,
            Terminator::Jump(_) => false,
            Terminator::Branch(_, [yes, no]) if yes.block != no.block => false,
            _ => !terminator.edges()[from.edge as usize].args.is_empty(),
        }
    }

    /// The block that an edge arrives from.
    fn origin(&self, from: Predecessor) -> impl Display {
        from_fn(move |f| match self.is_split(from) {
            true => write!(f, "{}-edge{}", self.names.block(from.block), from.edge),
            false => self.names.block(from.block).fmt(f),
        })
    }

    fn target(&self, block: Block, edge: usize) -> impl Display {
        let from = Predecessor { block, edge: edge as u32 };
        from_fn(move |f| match self.is_split(from) {
            true => write!(f, "label %{}", self.origin(from)),
            false => write!(f, "label %{}", self.names.block(self.edge(from).block)),
        })
    }

    fn edge(&self, from: Predecessor) -> &Edge {
        &self.body.function[from.block].terminator.edges()[from.edge as usize]
    }

    /// What the parameter at `position` gets on an edge.
    fn incoming(&self, from: Predecessor, position: usize) -> impl Display {
        let edge = self.edge(from);
        from_fn(move |f| match position.checked_sub(self.body.received(edge).len()) {
            Some(listed) => self.value(edge.args[listed]).fmt(f),
            None => write!(f, "%{}-{position}", self.origin(from)),
        })
    }
}

pub struct Writer<'a> {
    pub code: &'a Operands<'a>,
    symbol: Symbol,
    start: Loc,
    loc: Loc,
    out: &'a mut String,
}

pub fn write(module: &Module, symbol: Symbol, body: &Body, out: &mut String) {
    let code = &Operands { module, body, names: Names::new(body.function, |_| false) };
    let start = module.debug.start(symbol);
    let mut writer = Writer { code, symbol, start, loc: Loc::NONE, out };
    writer.write_header();
    for block in body.blocks() {
        put!(writer.out, "{}:\n", code.names.block(block));
        if block == Block::ENTRY {
            writer.write_slots()
        } else {
            writer.write_phis(block)
        }
        for inst in body.statements(block) {
            writer.loc = body.function.loc(inst);
            writer.write_instruction(inst);
        }
        writer.loc = body.function[block].terminator_loc;
        writer.write_terminator(block);
        writer.write_split_edges(block);
    }
    writer.out.push_str("}\n");
}

impl Writer<'_> {
    pub fn line(&mut self, text: fmt::Arguments) {
        let place = self.code.module.debug.place(self.symbol, self.start, self.loc);
        put!(self.out, "  {text}{place}\n");
    }

    fn write_header(&mut self) {
        let (Operands { module, body, .. }, symbol) = (self.code, self.symbol);
        let signature = module.program.decls.signature(symbol);
        let results = (signature.results.len() > 1).then(|| RESULTS.to_owned());
        let params = body.function.params().iter().map(|&param| self.code.value(param).to_string());
        let params = module.convention.params(signature).zip(results.into_iter().chain(params));
        let params = list(params.map(|(ty, name)| format!("{ty} {name}")));
        let (linkage, result) = (module.linkage(symbol), module.convention.result(signature));
        put!(self.out, "\ndefine {linkage}{result} {}({params}) #0", module.symbol(symbol));
        if calls(body).any(|(_, is_invoke)| is_invoke) {
            put!(self.out, " personality ptr {}", module.service(Service::PERSONALITY));
        }
        put!(self.out, "{} {{\n", module.debug.subprogram(symbol));
    }

    fn write_slots(&mut self) {
        let Operands { module, body, names } = self.code;
        for (slot, size, align) in body.slots() {
            put!(self.out, "  %{} = alloca [{size} x i8], align {align}\n", names.value(slot));
        }
        let size = results_size(module.program.decls, body);
        if size != 0 {
            put!(self.out, "  {RECEIVED} = alloca [{size} x i8], align 8\n");
        }
    }

    fn write_phis(&mut self, block: Block) {
        let (code, body) = (self.code, self.code.body);
        let params = body.function[block].params.iter().enumerate();
        for (position, &param) in params.filter(|&(_, &param)| body.is_used(param)) {
            let sources = list(body.cfg.predecessors(block).iter().map(|&from| {
                from_fn(move |f| {
                    write!(f, "[{}, %{}]", code.incoming(from, position), code.origin(from))
                })
            }));
            let ty = type_name(body.function.ty(param));
            put!(self.out, "  {} = phi {ty} {sources}\n", code.value(param));
        }
    }

    fn write_terminator(&mut self, block: Block) {
        let (code, function) = (self.code, self.code.body.function);
        let to = |edge| code.target(block, edge);
        match function[block].terminator {
            Terminator::Jump(_) => instruction!(self, "br {}", to(0)),
            Terminator::Branch(condition, _) => {
                let condition = self.truth(condition, code.names.block(block));
                instruction!(self, "br i1 {condition}, {}, {}", to(0), to(1));
            }
            Terminator::Switch { value, ref cases, .. } => {
                let ty = function.ty(value);
                let cases = from_fn(|f| {
                    cases.iter().enumerate().try_for_each(|(index, &case)| {
                        write!(f, "\n    {ty} {}, {}", constant(ty, case), to(index + 1))
                    })
                });
                instruction!(self, "switch {}, {} [{cases}\n  ]", code.typed(value), to(0));
            }
            Terminator::Return(ref values) => self.write_return(block, values),
            Terminator::Trap | Terminator::Unreachable => {
                self.write_ending(format_args!("{}()", self.intrinsic(Type::Ptr, "llvm.trap")));
            }
            Terminator::Invoke(call, [ref normal, _]) => {
                let has_result = code.body.received(normal).len() == 1;
                let result = code.incoming(Predecessor { block, edge: 0 }, 0);
                let result = if has_result { format!("{result} = ") } else { String::new() };
                let call = code.call(&function[call]);
                let landing = self.landing_suffix();
                instruction!(self, "{result}invoke {call} to {} unwind {}{landing}", to(0), to(1));
            }
            Terminator::Throw(kind, data) => {
                let throw = code.module.service(Service::THROW);
                self.write_ending(format_args!(
                    "{throw}({}, {})",
                    code.typed(kind),
                    code.typed(data)
                ));
            }
            // LLVM's `resume` would go on with a search that has already chosen this pad.
            Terminator::Resume(exception) => {
                let resume = code.module.service(Service::RESUME);
                self.write_ending(format_args!("{resume}({})", code.typed(exception)));
            }
        }
    }

    fn write_ending(&mut self, call: fmt::Arguments) {
        instruction!(self, "call void {call} noreturn");
        instruction!(self, "unreachable");
    }

    fn write_return(&mut self, block: Block, values: &[Value]) {
        let (code, decls) = (self.code, self.code.module.program.decls);
        if let [value] = *values {
            return instruction!(self, "ret {}", code.typed(value));
        }
        let layout = decls.types.results_layout(&decls.signature(self.symbol).results);
        for (&value, offset) in values.iter().zip(layout.offsets) {
            let field = format!("%{}-field{offset}", code.names.block(block));
            instruction!(self, "{field} = getelementptr i8, ptr {RESULTS}, i32 {offset}");
            instruction!(self, "store {}, ptr {field}", code.typed(value));
        }
        instruction!(self, "ret void");
    }

    fn write_split_edges(&mut self, block: Block) {
        let (code, terminator) = (self.code, &self.code.body.function[block].terminator);
        for (index, edge) in terminator.edges().iter().enumerate() {
            let from = Predecessor { block, edge: index as u32 };
            if !code.is_split(from) {
                continue;
            }
            let received = code.body.received(edge);
            if index == 1 && matches!(terminator, Terminator::Invoke(..)) {
                self.write_landing(from, received);
            } else {
                put!(self.out, "{}:\n", code.origin(from));
                self.write_received(received, |position| code.incoming(from, position));
            }
            if index == 0 && matches!(terminator, Terminator::Invoke(..)) {
                // This keeps the edge's copies out of the invoking block. From there LLVM 22 can
                // sink a dead one into the pad, where it overwrites the exception.
                instruction!(self, "call void asm sideeffect \"\", \"\"() nounwind");
            }
            instruction!(self, "br label %{}", code.names.block(edge.block));
        }
    }

    /// For arm64 at -O0, LLVM can put what a phi needs before the label where unwinding enters. So
    /// there the `landingpad` has a block of its own, whose name ends in this.
    fn landing_suffix(&self) -> &'static str {
        if self.code.module.program.options.target.arch() == Arch::Arm64 { "-landing" } else { "" }
    }

    fn write_landing(&mut self, from: Predecessor, received: &[Value]) {
        let code = self.code;
        let (pad, exception) = (code.origin(from), code.incoming(from, 0));
        let suffix = self.landing_suffix();
        put!(self.out, "{pad}{suffix}:\n");
        instruction!(self, "%{pad}-pad = landingpad {{ ptr, i32 }} catch ptr null");
        if !suffix.is_empty() {
            instruction!(self, "br label %{pad}");
            put!(self.out, "{pad}:\n");
        }
        instruction!(self, "{exception} = extractvalue {{ ptr, i32 }} %{pad}-pad, 0");
        for (position, service) in [(1, Service::CODE), (2, Service::DATA)] {
            if code.body.is_used(received[position]) {
                let (name, reader) = (code.incoming(from, position), code.module.service(service));
                instruction!(
                    self,
                    "{name} = call {} {reader}(ptr {exception})",
                    service.results[0]
                );
            }
        }
    }

    /// Unpacks a call's `results`, if it has several.
    pub fn write_received<N: Display>(&mut self, results: &[Value], name: impl Fn(usize) -> N) {
        let Operands { module, body, .. } = self.code;
        if results.len() < 2 {
            return;
        }
        let types: Vec<Type> = results.iter().map(|&result| body.function.ty(result)).collect();
        let offsets = module.program.decls.types.results_layout(&types).offsets;
        for position in (0..results.len()).filter(|&position| body.is_used(results[position])) {
            let (name, ty) = (name(position), type_name(types[position]));
            let offset = offsets[position];
            instruction!(self, "{name}-field = getelementptr i8, ptr {RECEIVED}, i32 {offset}");
            instruction!(self, "{name} = load {ty}, ptr {name}-field");
        }
    }
}
