//! Reads one function body.
//!
//! Blocks come in any order, so a use can precede its definition. While reading, operands and edges
//! hold the number of a *name*; at the end they are rewritten to what the name stands for.

use super::cursor::{Cursor, Parsed, Stop, placed};
use super::outline::Item;
use super::parser::Parser;
use super::scope::Scope;
use crate::{
    BinaryOp, Block, Builder, Call, CallRef, Callee, Code, CompareOp, ConvertOp, Diagnostic, Edge,
    Function, Loc, Op, OverflowOp, Symbol, Terminator, Type, UnaryOp, Value, Values, limits,
    suggestion, unknown_name, verify_function,
};
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

type Results = SmallVec<[Type; 16]>;

struct BodyParser<'p, 'a> {
    parser: &'p mut Parser<'a>,
    builder: Builder,
    values: Scope<'a, Value>,
    labels: Scope<'a, Block>,
    /// Operands whose type is written out although the instruction does not store it.
    annotations: Vec<(Loc, Value, Type)>,
    /// The places that lines end in, by line. They replace the text's own once it is verified.
    places: FxHashMap<u32, Loc>,
}

pub(super) fn parse_body<'a>(
    parser: &mut Parser<'a>,
    symbol: Symbol,
    params: &[Cursor<'a>],
    item: &Item<'a>,
) -> Parsed {
    let length = item.lines().len();
    let mut body = BodyParser {
        builder: Builder::new(&parser.unit.decls, symbol),
        parser,
        values: Scope::new(None, length, length),
        labels: Scope::new(Some(b'b'), 0, length),
        annotations: Vec::new(),
        places: FxHashMap::default(),
    };
    body.builder.function_mut().reserve(length);
    body.builder.function_mut().reserve_names_and_places(length);
    body.builder.function_mut()[Block::ENTRY].terminator_loc = body.text_loc(&item.head);
    for (index, &(mut name)) in params.iter().enumerate() {
        let param = body.builder.params(Block::ENTRY)[index];
        body.define_value(name.loc(), name.value()?, param)?;
    }
    for (index, mut line) in item.lines().enumerate() {
        body.builder.set_loc(body.text_loc(&line));
        if !line.is_at(b'%') && line.ends_in_colon() {
            body.label(&mut line, index == 0)?;
        } else {
            body.instruction(&mut line)?;
        }
        line.expect_end()?;
    }
    item.expect_closed()?;
    body.finish(symbol)
}

impl<'a> BodyParser<'_, 'a> {
    fn text_loc(&self, cursor: &Cursor) -> Loc {
        Loc { source: self.parser.text_source, ..cursor.loc() }
    }

    fn finish(self, symbol: Symbol) -> Parsed {
        let BodyParser { parser, builder, values, labels, annotations, places } = self;
        let errors = &mut parser.errors.0;
        let known_errors = errors.len();
        errors.extend(values.undefined().take(limits::ERRORS + 1).map(|(name, loc)| {
            Code::BuildScope.at(loc, format!("'%{name}' is not defined in this function"))
        }));
        errors.extend(labels.undefined().take(limits::ERRORS + 1).map(|(name, loc)| {
            let advice = suggestion("", name, labels.defined()).unwrap_or_default();
            Code::BuildUnknownLabel.at(loc, format!("this function has no block '{name}'{advice}"))
        }));
        if errors.len() > known_errors {
            return Err(Stop::Quietly);
        }

        let mut builder = builder;
        let function = builder.function_mut();
        function.map_uses(|value| values.resolve(value));
        for edge in function.blocks.values_mut().flat_map(|block| block.terminator.edges_mut()) {
            edge.block = labels.resolve(edge.block);
        }
        let mut function = builder.into_unverified().map_err(|found| {
            errors.extend(found.0);
            Stop::Quietly
        })?;

        let mut found: Vec<Diagnostic> = Vec::new();
        for (loc, mentioned, written) in annotations {
            let actual = function.ty(values.resolve(mentioned));
            if actual != written {
                let name = values.name(mentioned);
                let message = format!("'%{name}' is {actual}, but {written} is needed here");
                found.push(Code::BuildTypeMismatch.at(loc, message));
            }
        }
        found.extend(
            verify_function(&parser.unit.decls, symbol, &function).err().unwrap_or_default().0,
        );
        found.sort_by_key(|error| error.loc.line);
        found.dedup_by_key(|error| error.loc.line);
        errors.extend(found);

        if !places.is_empty() {
            apply_places(&mut function, &places);
        }
        parser.unit.define(symbol, function);
        Ok(())
    }

    fn define_value(&mut self, loc: Loc, name: &'a str, value: Value) -> Parsed {
        self.builder.function_mut().set_value_name(value, name);
        self.values.define(name, loc, value)
    }

    fn label(&mut self, line: &mut Cursor<'a>, is_first: bool) -> Parsed {
        let (loc, name) = (line.loc(), line.name("a label")?);
        let block = if is_first { Block::ENTRY } else { self.builder.new_block(&[]) };
        self.builder.switch_to(block);
        self.builder.function_mut().set_block_name(block, name);
        self.labels.define(name, loc, block)?;
        if line.eat("(") {
            line.list(")", |line| {
                let (loc, name) = (line.loc(), line.value()?);
                if is_first {
                    let message = "the first block cannot have parameters";
                    return Err(Code::BuildControlFlow.at(loc, message).into());
                }
                line.expect(":")?;
                let param = self.builder.function_mut().add_param(block, line.value_type()?);
                self.define_value(loc, name, param)
            })?;
        }
        line.expect(":")
    }

    fn instruction(&mut self, line: &mut Cursor<'a>) -> Parsed {
        let mut names: SmallVec<[(Loc, &str); 2]> = SmallVec::new();
        if line.is_at(b'%') {
            line.list("=", |line| {
                names.push((line.loc(), line.value()?));
                Ok(())
            })?;
        }
        let (loc, name) = (line.loc(), line.name("an operation")?);
        let mut results = 0..0;
        if let Some((op, types)) = self.operation(name, line)? {
            let first = self.builder.push(op, &types).index();
            results = first..first + types.len();
        } else if let Some(terminator) = self.terminator(name, line)? {
            self.builder.terminate(terminator);
        } else {
            let message = unknown_name("operation", name, operation_names());
            return Err(Code::ParseUnknownOp.at(loc, message).into());
        }
        if line.eat("!") {
            self.place(line)?;
        }
        line.expect_end()?;
        if !names.is_empty() && names.len() != results.len() {
            let message =
                format!("'{name}' has {} results here, not {}", results.len(), names.len());
            return Err(Code::BuildArity.at(names[0].0, message).into());
        }
        let mut named = names.iter().zip(results.map(Value::new));
        named.try_for_each(|(&(loc, name), result)| self.define_value(loc, name, result))
    }

    fn place(&mut self, cursor: &mut Cursor) -> Parsed {
        let (at, number) = (cursor.loc(), cursor.number()?);
        let line = cursor.expect(":").and_then(|()| cursor.number())?;
        let column = cursor.expect(":").and_then(|()| cursor.number())?;
        let Some(&source) = self.parser.source_numbers.get(&number) else {
            return Err(Code::BuildBadPlace.at(at, format!("there is no source {number}")).into());
        };
        self.places
            .insert(at.line, if line == 0 { Loc::NONE } else { Loc { source, line, column } });
        Ok(())
    }

    #[inline]
    fn operand(&mut self, line: &mut Cursor<'a>) -> Parsed<Value> {
        let loc = line.loc();
        Ok(self.values.mention(line.value()?, loc))
    }

    /// `, %value`
    #[inline]
    fn next(&mut self, line: &mut Cursor<'a>) -> Parsed<Value> {
        line.expect(",")?;
        self.operand(line)
    }

    fn annotated(&mut self, line: &mut Cursor<'a>, ty: Type) -> Parsed<Value> {
        let (loc, value) = (line.loc(), self.operand(line)?);
        self.annotations.push((loc, value, ty));
        Ok(value)
    }

    /// The rest of an instruction called `name`, or `None` if there is no such instruction.
    fn operation(&mut self, name: &str, line: &mut Cursor<'a>) -> Parsed<Option<(Op, Results)>> {
        let loc = line.loc();
        let typed = |ty: Type, op: Op| (op, smallvec![ty]);
        let untyped = |op: Op| (op, Results::new());
        Ok(Some(match name {
            "ldi" | "ldf" => match line.value_type()? {
                ty if ty.is_float() == (name == "ldf") => typed(ty, Op::Const(line.literal(ty)?)),
                ty => {
                    let message = format!("'{name}' does not take {ty}");
                    return Err(Code::ParseBadType.at(loc, message).into());
                }
            },
            "load" => typed(line.value_type()?, Op::Load(self.operand(line)?)),
            "store" => {
                let (ty, address) = (line.value_type()?, self.operand(line)?);
                line.expect(",")?;
                untyped(Op::Store(address, self.annotated(line, ty)?))
            }
            "addr" => typed(Type::Ptr, Op::Addr(self.parser.addressed(line)?)),
            "sizeof" => typed(Type::I64, Op::SizeOf(self.parser.memory_type(line, 0)?)),
            "slot" => typed(Type::Ptr, Op::Slot(self.parser.memory_type(line, 0)?)),
            "nop" => untyped(Op::Nop),
            "copy" => typed(line.value_type()?, Op::Copy(self.operand(line)?)),
            "select" => typed(
                line.value_type()?,
                Op::Select(self.operand(line)?, self.next(line)?, self.next(line)?),
            ),
            "field" => {
                let (ty, base) = (self.parser.memory_type(line, 0)?, self.operand(line)?);
                line.expect(",")?;
                typed(Type::Ptr, Op::Field(ty, base, line.number()?))
            }
            "index" => {
                let ty = self.parser.memory_type(line, 0)?;
                typed(Type::Ptr, Op::Index(ty, self.operand(line)?, self.next(line)?))
            }
            "memmove" => {
                untyped(Op::MemMove(self.operand(line)?, self.next(line)?, self.next(line)?))
            }
            "memset" => {
                untyped(Op::MemSet(self.operand(line)?, self.next(line)?, self.next(line)?))
            }
            "halloc" => typed(Type::Ptr, Op::Halloc(self.operand(line)?)),
            "free" => untyped(Op::Free(self.operand(line)?)),
            "catch" => untyped(Op::Catch(self.operand(line)?)),
            "call" | "call.ind" => {
                let call = self.call(line, name == "call")?;
                let callee = self.builder.function()[call].callee;
                (Op::Call(call), self.parser.unit.decls.callee_signature(callee).results.clone())
            }
            _ => {
                if let Some(op) = BinaryOp::from_name(name) {
                    typed(line.value_type()?, Op::Binary(op, self.operand(line)?, self.next(line)?))
                } else if let Some(op) = CompareOp::from_name(name) {
                    let ty = line.value_type()?;
                    typed(Type::I8, Op::Compare(op, self.annotated(line, ty)?, self.next(line)?))
                } else if let Some(op) = ConvertOp::from_name(name) {
                    typed(line.value_type()?, Op::Convert(op, self.operand(line)?))
                } else if let Some(op) = UnaryOp::from_name(name) {
                    typed(line.value_type()?, Op::Unary(op, self.operand(line)?))
                } else if let Some(op) = OverflowOp::from_name(name) {
                    let results = smallvec![line.value_type()?, Type::I8];
                    (Op::Overflow(op, self.operand(line)?, self.next(line)?), results)
                } else {
                    return Ok(None);
                }
            }
        }))
    }

    fn call(&mut self, line: &mut Cursor<'a>, is_direct: bool) -> Parsed<CallRef> {
        let callee = if is_direct {
            Callee::Direct(self.parser.callee(line)?)
        } else {
            let signature = self.parser.unit.decls.intern_signature(line.signature(|_| {})?);
            Callee::Indirect(signature, self.operand(line)?)
        };
        let Parser { allowance, unit, .. } = &mut *self.parser;
        allowance.spend(unit.decls.callee_signature(callee).results.len());
        placed(self.builder.loc(), allowance.check(Code::ParseLimit))?;
        let mut args = Values::new();
        while line.is_at(b',') {
            args.push(self.next(line)?);
        }
        Ok(self.builder.function_mut().calls.push(Call { callee, args }))
    }

    fn terminator(&mut self, name: &str, line: &mut Cursor<'a>) -> Parsed<Option<Terminator>> {
        Ok(Some(match name {
            "jmp" => Terminator::Jump(self.edge(line)?),
            "jmp.if" => {
                Terminator::Branch(self.operand(line)?, [self.edge(line)?, self.edge(line)?])
            }
            "switch" => {
                let ty = line.value_type()?;
                if !ty.is_int() {
                    let message = format!("'switch' does not take {ty}");
                    return Err(Code::BuildTypeMismatch.at(self.builder.loc(), message).into());
                }
                let value = self.annotated(line, ty)?;
                let (mut cases, mut edges) = (Vec::new(), vec![self.edge(line)?]);
                line.expect("[")?;
                line.list("]", |line| {
                    cases.push(line.literal(ty)?);
                    line.expect(":")?;
                    self.edge(line).map(|edge| edges.push(edge))
                })?;
                Terminator::Switch { value, cases, edges }
            }
            "ret" => {
                let mut values = Values::new();
                if line.is_at(b'%') {
                    values.push(self.operand(line)?);
                    while line.is_at(b',') {
                        values.push(self.next(line)?);
                    }
                }
                Terminator::Return(values)
            }
            "trap" => Terminator::Trap,
            "unreachable" => Terminator::Unreachable,
            "invoke" | "invoke.ind" => {
                let call = self.call(line, name == "invoke")?;
                let next = line.expect_word("to").and_then(|()| self.edge(line))?;
                let pad = line.expect_word("unwind").and_then(|()| self.edge(line))?;
                Terminator::Invoke(call, [next, pad])
            }
            "throw" => Terminator::Throw(self.operand(line)?, self.next(line)?),
            "resume" => Terminator::Resume(self.operand(line)?),
            _ => return Ok(None),
        }))
    }

    fn edge(&mut self, line: &mut Cursor<'a>) -> Parsed<Edge> {
        let loc = line.loc();
        let mut edge = Edge::from(self.labels.mention(line.name("a label")?, loc));
        if line.eat("(") {
            line.list(")", |line| self.operand(line).map(|arg| edge.args.push(arg)))?;
        }
        Ok(edge)
    }
}

fn apply_places(function: &mut Function, places: &FxHashMap<u32, Loc>) {
    let place_of = |loc: Loc| places.get(&loc.line).copied().unwrap_or(loc);
    for inst in (0..function.value_count()).map(Value::new) {
        function.set_loc(inst, place_of(function.loc(inst)));
    }
    for block in function.blocks.values_mut() {
        block.terminator_loc = place_of(block.terminator_loc);
    }
}

/// For suggesting what a misspelt operation may have meant.
fn operation_names() -> impl Iterator<Item = &'static str> {
    let others = "ldi ldf load store addr sizeof slot nop copy select field index memmove memset \
        halloc free catch call call.ind jmp jmp.if switch ret trap unreachable invoke invoke.ind \
        throw resume";
    (others.split(' '))
        .chain(UnaryOp::ALL.iter().map(|op| op.name()))
        .chain(BinaryOp::ALL.iter().map(|op| op.name()))
        .chain(CompareOp::ALL.iter().map(|op| op.name()))
        .chain(OverflowOp::ALL.iter().map(|op| op.name()))
        .chain(ConvertOp::ALL.iter().map(|op| op.name()))
}
