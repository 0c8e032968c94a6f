//! One function: its variables, then a label and statements for each block.

use super::File;
use super::expression::{Expressions, RECEIVED, RESULTS, memory};
use super::syntax::{integer, is_reserved, natural, result_type, string, word};
use crate::body::Body;
use crate::names::{Names, list};
use crate::program::{calls, results_size};
use crate::runtime::Service;
use esper_ir::entity::EntityRef;
use esper_ir::{Block, Call, Edge, Loc, Op, Signature, Symbol, Terminator, Type, Value};
use rustc_hash::FxHashSet;
use std::fmt::{self, Display};

/// The address of the thread's pending exception, fetched once per function.
const PENDING: &str = "esp_exception";

/// Passing an uninitialised value is undefined in C, so a slot must seem written. Up to this size
/// it is cleared, which lets the compiler keep it in registers.
const LARGEST_CLEARED_SLOT: u64 = 64;

const VARIABLES_PER_LINE: usize = 12;

/// Writes one line of the function's body.
macro_rules! statement {
    ($writer:expr, $($format:tt)*) => { $writer.line(format_args!($($format)*)) };
}

struct Writer<'a> {
    code: &'a Expressions<'a>,
    body: &'a Body<'a>,
    signature: &'a Signature,
    out: &'a mut String,
    loc: Loc,
    /// The source that the last `#line` named.
    source: Option<u32>,
}

pub fn write(file: &File, symbol: Symbol, body: &Body, out: &mut String) {
    let code = &Expressions { file, body, names: Names::new(body.function, is_reserved) };
    let (signature, loc) = (file.program.decls.signature(symbol), file.program.decls[symbol].loc);
    let mut writer = Writer { code, body, signature, out, loc, source: None };
    writer.write_header(symbol);
    writer.write_variables();
    let blocks: Vec<Block> = body.blocks().collect();
    for (position, &block) in blocks.iter().enumerate() {
        if needs_label(body, block, blocks[position.saturating_sub(1)]) {
            put!(writer.out, "{}:;\n", code.names.block(block));
        }
        for inst in body.statements(block) {
            writer.loc = body.function.loc(inst);
            writer.write_instruction(inst);
        }
        writer.loc = body.function[block].terminator_loc;
        writer.write_terminator(block, blocks.get(position + 1).copied());
    }
    writer.out.push_str("}\n");
}

/// Whether some edge is a `goto`, and does not just fall into `block` from `previous`.
fn needs_label(body: &Body, block: Block, previous: Block) -> bool {
    body.cfg.predecessors(block).iter().any(|from| {
        let terminator = &body.function[from.block].terminator;
        from.block != previous || from.edge as usize != last_edge(terminator, Some(block))
    })
}

/// The edge that is written last, outside any condition, when `next` is the following block.
fn last_edge(terminator: &Terminator, next: Option<Block>) -> usize {
    match terminator {
        Terminator::Branch(_, [yes, _]) if Some(yes.block) != next => 1,
        _ => 0,
    }
}

impl Writer<'_> {
    fn line(&mut self, text: fmt::Arguments) {
        self.write_place();
        put!(self.out, "  {text}\n");
    }

    fn write_place(&mut self) {
        let (program, Loc { source, line, .. }) = (&self.code.file.program, self.loc);
        let Some(file) = program.decls.sources.get(source as usize) else { return };
        if program.options.debug_info && self.loc.is_known() {
            put!(self.out, "#line {}", line.min(i32::MAX as u32));
            if self.source.replace(source) != Some(source) {
                put!(self.out, " {}", string(file.name.as_bytes()));
            }
            self.out.push('\n');
        }
    }

    fn write_header(&mut self, symbol: Symbol) {
        let (Expressions { file, names, .. }, function) = (self.code, self.body.function);
        let results = (self.signature.results.len() > 1).then(|| format!("ptr {RESULTS}"));
        let declare = |&param| format!("{} {}", natural(function.ty(param)), names.value(param));
        let params: Vec<_> =
            results.into_iter().chain(function.params().iter().map(declare)).collect();
        let params = if params.is_empty() { "void".to_owned() } else { params.join(", ") };
        let (storage, result) = (file.storage(symbol), result_type(self.signature));
        self.out.push('\n');
        self.write_place();
        if file.program.hides_callers(symbol) {
            self.out.push_str("ESP_RECURSIVE ");
        }
        put!(self.out, "ESP_DEFINE {storage}{result} {}({params}) {{\n", file.identifiers[symbol]);
    }

    fn write_variables(&mut self) {
        let Expressions { file, body, names } = self.code;
        let mut by_type: [Vec<Value>; Type::ALL.len()] = Default::default();
        body.variables().for_each(|value| by_type[body.function.ty(value) as usize].push(value));
        for (ty, variables) in Type::ALL.into_iter().zip(by_type) {
            for line in variables.chunks(VARIABLES_PER_LINE) {
                let line = list(line.iter().map(|&value| names.value(value)));
                put!(self.out, "  {} {line};\n", natural(ty));
            }
        }
        for (slot, size, align) in body.slots() {
            let (ty, name, length) = (word(align), names.value(slot), size / align);
            if size <= LARGEST_CLEARED_SLOT {
                statement!(self, "{ty} {name}[{length}] = {{0}};");
            } else {
                statement!(self, "{ty} {name}[{length}]; __asm__(\"\" : \"=m\"({name}));");
            }
        }
        let received = results_size(file.program.decls, body);
        if received != 0 {
            put!(self.out, "  u64 {RECEIVED}[{}];\n", received.div_ceil(8));
        }
        if calls(body).any(|(call, is_invoke)| is_invoke || file.unwinding.can_leave(call.callee)) {
            statement!(self, "ptr *{PENDING} = (ptr *){}();", self.service(Service::PENDING));
        }
    }

    fn service(&self, service: Service) -> &'static str {
        self.code.file.helpers.service(service)
    }

    fn write_instruction(&mut self, inst: Value) {
        let (code, function) = (self.code, self.body.function);
        match function[inst] {
            Op::Call(call) => {
                self.write_assignment(inst, function.results(inst).len() == 1);
                if code.file.unwinding.can_leave(function[call].callee) {
                    statement!(self, "if (*{PENDING}) {}", self.leave());
                }
                self.write_received(&function[call], function.results(inst));
            }
            Op::Overflow(..) => {
                for result in function.results(inst).filter(|&result| code.body.is_used(result)) {
                    self.write_assignment(result, true);
                }
            }
            _ => self.write_assignment(inst, true),
        }
    }

    fn write_assignment(&mut self, value: Value, yields_it: bool) {
        let code = self.code;
        if yields_it && self.body.is_used(value) {
            statement!(self, "{} = {};", code.names.value(value), code.computation(value));
        } else if matches!(self.body.function[value], Op::Binary(..)) {
            statement!(self, "(void)({});", code.computation(value));
        } else {
            statement!(self, "{};", code.computation(value));
        }
    }

    /// Unpacks the results of `call`, if it has several.
    fn write_received(&mut self, call: &Call, results: impl ExactSizeIterator<Item = Value>) {
        let (code, decls) = (self.code, self.code.file.program.decls);
        if results.len() < 2 {
            return;
        }
        let layout = decls.types.results_layout(&decls.callee_signature(call.callee).results);
        for (result, offset) in results.zip(layout.offsets).filter(|&(r, _)| code.body.is_used(r)) {
            let field =
                memory(code.body.function.ty(result), format!("((ptr){RECEIVED} + {offset})"));
            statement!(self, "{} = {field};", code.names.value(result));
        }
    }

    /// Returns with an exception pending, so the result does not matter.
    fn leave(&self) -> &'static str {
        if self.signature.results.len() == 1 { "return 0;" } else { "return;" }
    }

    fn write_terminator(&mut self, block: Block, next: Option<Block>) {
        let (code, function) = (self.code, self.body.function);
        let terminator = &function[block].terminator;
        match *terminator {
            Terminator::Jump(ref edge) => self.write_edge(edge, next),
            Terminator::Branch(condition, ref edges) => {
                let (last, condition) = (last_edge(terminator, next), code.condition(condition));
                let taken = self.jump(&edges[1 - last]);
                match last {
                    0 => statement!(self, "if (!({condition})) {taken}"),
                    _ => statement!(self, "if ({condition}) {taken}"),
                }
                self.write_edge(&edges[last], next);
            }
            Terminator::Switch { value, ref cases, ref edges } => {
                statement!(self, "switch ({}) {{", code.value(value));
                for (&case, edge) in cases.iter().zip(&edges[1..]) {
                    statement!(
                        self,
                        "case {}: {}",
                        integer(function.ty(value), case),
                        self.jump(edge)
                    );
                }
                statement!(self, "}}");
                self.write_edge(&edges[0], next);
            }
            Terminator::Return(ref values) => self.write_return(values),
            Terminator::Trap | Terminator::Unreachable => statement!(self, "ESP_TRAP();"),
            Terminator::Invoke(call, ref edges) => self.write_invoke(&function[call], edges, next),
            Terminator::Throw(kind, data) => {
                let (new, kind, data) =
                    (self.service(Service::NEW), code.value(kind), code.value(data));
                self.write_raise(format_args!("{new}({kind}, {data})"));
            }
            Terminator::Resume(exception) => self.write_raise(code.value(exception)),
        }
    }

    fn write_return(&mut self, values: &[Value]) {
        let code = self.code;
        if let [value] = *values {
            return statement!(self, "return {};", code.value(value));
        }
        let layout = code.file.program.decls.types.results_layout(&self.signature.results);
        for (&value, offset) in values.iter().zip(layout.offsets) {
            let field = memory(code.body.function.ty(value), format!("({RESULTS} + {offset})"));
            statement!(self, "{field} = {};", code.value(value));
        }
        statement!(self, "return;");
    }

    fn write_raise(&mut self, exception: impl Display) {
        statement!(self, "*(ptr *){}() = {exception};", self.service(Service::PENDING));
        statement!(self, "{}", self.leave());
    }

    /// What the call hands to a block is assigned last, for an argument may be its earlier value.
    fn write_invoke(&mut self, call: &Call, [normal, pad]: &[Edge; 2], next: Option<Block>) {
        let (code, body) = (self.code, self.body);
        let results = body.received(normal);
        let only_result = if let [result] = *results { Some(result) } else { None };
        let kept = only_result.filter(|&result| body.is_used(result));
        match kept {
            Some(result) => {
                statement!(
                    self,
                    "{{ {} esp_result = {};",
                    natural(body.function.ty(result)),
                    code.call(call)
                )
            }
            None => statement!(self, "{{ {};", code.call(call)),
        }

        statement!(self, "if (*{PENDING}) {{");
        self.write_moves(pad, "  ");
        let readers = [None, Some(Service::CODE), Some(Service::DATA)];
        for (&param, reader) in body.received(pad).iter().zip(readers) {
            if body.is_used(param) {
                let reader = reader.map_or("", |reader| self.service(reader));
                statement!(self, "  {} = {reader}(*{PENDING});", code.names.value(param));
            }
        }
        statement!(self, "  *{PENDING} = 0;");
        statement!(self, "  goto {};", code.names.block(pad.block));
        statement!(self, "}}");

        self.write_moves(normal, "");
        self.write_received(call, results.iter().copied());
        match kept {
            Some(result) => statement!(self, "{} = esp_result; }}", code.names.value(result)),
            None => statement!(self, "}}"),
        }
        self.write_goto(normal.block, next);
    }

    fn write_edge(&mut self, edge: &Edge, next: Option<Block>) {
        self.write_moves(edge, "");
        self.write_goto(edge.block, next);
    }

    fn write_goto(&mut self, target: Block, next: Option<Block>) {
        if Some(target) != next {
            statement!(self, "goto {};", self.code.names.block(target));
        }
    }

    fn write_moves(&mut self, edge: &Edge, indent: &str) {
        let moves = self.moves(edge);
        if !moves.is_empty() {
            statement!(self, "{indent}{}", moves.trim_end());
        }
    }

    /// An edge as one statement.
    fn jump(&self, edge: &Edge) -> String {
        let (moves, target) = (self.moves(edge), self.code.names.block(edge.block));
        if moves.is_empty() {
            format!("goto {target};")
        } else {
            format!("{{ {moves}goto {target}; }}")
        }
    }

    /// Assigns an edge's arguments as if all at once: one that reads a parameter that is assigned
    /// before it is computed first, into a temporary.
    fn moves(&self, edge: &Edge) -> String {
        let (mut early, mut assignments) = (String::new(), String::new());
        let mut assigned = FxHashSet::default();
        for (param, arg) in self.body.moves(edge) {
            let (name, value) = (self.code.names.value(param), self.code.value(arg));
            if self.reads(arg, &assigned) {
                let ty = natural(self.body.function.ty(param));
                put!(early, "{ty} esp_{} = {value}; ", param.index());
                put!(assignments, "{name} = esp_{}; ", param.index());
            } else {
                put!(assignments, "{name} = {value}; ");
            }
            assigned.insert(param);
        }
        if early.is_empty() { assignments } else { format!("{{ {early}{assignments}}} ") }
    }

    fn reads(&self, value: Value, variables: &FxHashSet<Value>) -> bool {
        let mut found = variables.contains(&value);
        if self.body.is_folded(value) {
            self.body
                .function
                .each_operand(value, |operand| found |= self.reads(operand, variables));
        }
        found
    }
}
