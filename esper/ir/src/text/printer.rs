//! Prints a verified unit so that parsing it gives the same program.

use super::{Literal, is_name, is_value_name};
use crate::{
    Block, CallRef, Callee, Decls, Edge, Function, Init, Linkage, Loc, Op, Signature, Symbol,
    Terminator, Type, TypeDef, TypeRef, Types, Unit, Value,
};
use cranelift_entity::EntityRef;
use rustc_hash::FxHashSet;
use std::fmt::{self, Display, Formatter, Result, Write, from_fn};

impl Display for Unit {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let decls = &self.decls;
        f.write_str("esper 1\n")?;
        let sources = decls.sources.iter().filter(|source| !source.is_ir_text);
        paragraph(f, sources.enumerate(), |f, (number, source)| {
            write!(f, "source {number} {}", quoted(&source.name))
        })?;
        let named = decls.types.iter().filter_map(|(ty, def)| Some((decls.types.name(ty)?, def)));
        paragraph(f, named, |f, (name, def)| {
            write!(f, "type {name} = ")?;
            write_type_def(f, &decls.types, def)
        })?;
        paragraph(f, decls.globals(), |f, (symbol, global)| {
            let decl = &decls[symbol];
            let constness = if global.is_const { "const " } else { "" };
            let ty = TypeText(&decls.types, global.ty);
            write!(f, "global {}{constness}${}: {ty}", keyword(decl.linkage), decl.name())?;
            if decl.linkage != Linkage::Extern {
                f.write_str(" = ")?;
                write_init(f, decls, global.ty, &global.init)?;
            }
            Ok(())
        })?;
        let functions = decls.symbols().iter().filter(|(_, decl)| decl.is_function());
        let bodiless = functions.filter(|&(symbol, _)| self.body(symbol).is_none());
        paragraph(f, bodiless, |f, (symbol, decl)| {
            write!(f, "func {}${}{}", keyword(decl.linkage), decl.name(), decls.signature(symbol))
        })?;
        let numbers = source_numbers(decls);
        self.functions().try_for_each(|(symbol, function)| {
            let names = Names::new(function);
            write!(
                f,
                "\n{}",
                FunctionText { decls, symbol, function, names, numbers: numbers.clone() }
            )
        })
    }
}

/// One item a line, after a blank line if there are any.
fn paragraph<T>(
    f: &mut Formatter,
    items: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut Formatter, T) -> Result,
) -> Result {
    for (index, item) in items.enumerate() {
        f.write_str(if index == 0 { "\n" } else { "" })?;
        write(f, item)?;
        f.write_char('\n')?;
    }
    Ok(())
}

fn separated<T: Display>(items: impl IntoIterator<Item = T> + Clone) -> impl Display {
    from_fn(move |f| {
        let mut items = items.clone().into_iter().enumerate();
        items
            .try_for_each(|(index, item)| write!(f, "{}{item}", if index == 0 { "" } else { ", " }))
    })
}

fn keyword(linkage: Linkage) -> &'static str {
    match linkage {
        Linkage::Export => "",
        Linkage::Private => "private ",
        Linkage::Weak => "weak ",
        Linkage::Extern => "extern ",
    }
}

fn quoted(text: &str) -> impl Display {
    from_fn(move |f| {
        f.write_char('"')?;
        for c in text.chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                _ if c.is_control() => write!(f, "{}", c.escape_unicode())?,
                _ => f.write_char(c)?,
            }
        }
        f.write_char('"')
    })
}

/// The number that each source is printed with, if it is printed.
fn source_numbers(decls: &Decls) -> std::rc::Rc<[Option<usize>]> {
    let mut numbers = 0..;
    decls
        .sources
        .iter()
        .map(|source| if source.is_ir_text { None } else { numbers.next() })
        .collect()
}

impl Display for Signature {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let params = self.params.iter().map(|ty| ty.name());
        write!(f, "({})", separated(params.chain(self.is_variadic.then_some("..."))))?;
        write_results(f, &self.results)
    }
}

fn write_results(f: &mut Formatter, results: &[Type]) -> Result {
    match results {
        [] => Ok(()),
        [result] => write!(f, " -> {result}"),
        _ => write!(f, " -> ({})", separated(results)),
    }
}

/// A memory type as text: its name if it has one.
pub struct TypeText<'a>(pub &'a Types, pub TypeRef);

impl Display for TypeText<'_> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self.0.name(self.1) {
            Some(name) => f.write_str(name),
            None => write_type_def(f, self.0, &self.0[self.1]),
        }
    }
}

fn write_type_def(f: &mut Formatter, types: &Types, def: &TypeDef) -> Result {
    match def {
        TypeDef::Scalar(ty) => ty.fmt(f),
        TypeDef::Struct(fields) => {
            write!(f, "{{ {} }}", separated(fields.iter().map(|&field| TypeText(types, field))))
        }
        TypeDef::Array(element, length) => write!(f, "[{length} x {}]", TypeText(types, *element)),
    }
}

fn write_init(f: &mut Formatter, decls: &Decls, ty: TypeRef, init: &Init) -> Result {
    let def = &decls.types[ty];
    match (init, def) {
        (&Init::Scalar(bits), &TypeDef::Scalar(ty)) => Literal(ty, bits).fmt(f),
        (Init::Zero | Init::Scalar(_), _) => f.write_str("zero"),
        (&Init::Address(symbol, 0), _) => write!(f, "${}", decls[symbol].name()),
        (&Init::Address(symbol, offset), _) => write!(f, "${} + {offset}", decls[symbol].name()),
        (Init::Bytes(bytes), _) => {
            f.write_str("x\"")?;
            bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
            f.write_char('"')
        }
        (Init::List(items), _) => {
            let parts = def.parts().iter().cycle().zip(items);
            let items = parts.map(|(&ty, item)| from_fn(move |f| write_init(f, decls, ty, item)));
            match def {
                TypeDef::Array(..) => write!(f, "[{}]", separated(items)),
                _ => write!(f, "{{ {} }}", separated(items)),
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Name<'a> {
    Given(&'a str),
    Numbered(&'static str, u32),
}

impl Display for Name<'_> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match *self {
            Name::Given(name) => f.write_str(name),
            Name::Numbered(prefix, number) => f.write_str(prefix).and_then(|()| number.fmt(f)),
        }
    }
}

/// Distinct, valid names for the values and blocks of a function: their own where they have them,
/// and otherwise numbers in order of appearance.
pub struct Names<'a> {
    values: Vec<Name<'a>>,
    blocks: Vec<Name<'a>>,
}

impl<'a> Names<'a> {
    pub fn new(function: &'a Function) -> Names<'a> {
        let definitions = function.blocks.values().flat_map(|block| {
            let results = block.insts.iter().flat_map(|&inst| function.results(inst));
            block.params.iter().copied().chain(results)
        });
        let values = definitions.map(|value| {
            (value.index(), function.value_name(value).filter(|name| is_value_name(name)))
        });
        let blocks = function.blocks.keys().map(|block| {
            let name = function.block_name(block).filter(|name| is_name(name));
            (block.index(), name.or((block == Block::ENTRY).then_some("entry")))
        });
        Names {
            values: distinct_names(function.value_count(), "", 0, values),
            blocks: distinct_names(function.blocks.len(), "b", 1, blocks),
        }
    }

    /// Without its `%`.
    pub fn value(&self, value: Value) -> impl Display + use<'a> {
        self.values[value.index()]
    }

    pub fn block(&self, block: Block) -> impl Display + use<'a> {
        self.blocks[block.index()]
    }
}

fn distinct_names<'a>(
    count: usize,
    prefix: &'static str,
    first_number: u32,
    wanted: impl Iterator<Item = (usize, Option<&'a str>)>,
) -> Vec<Name<'a>> {
    let mut names = vec![Name::Given("?"); count];
    let (mut taken, mut unnamed) = (FxHashSet::default(), Vec::new());
    for (index, name) in wanted {
        match name {
            Some(name) if taken.insert(name) => names[index] = Name::Given(name),
            _ => unnamed.push(index),
        }
    }
    let taken: FxHashSet<u32> =
        taken.iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect();
    let numbers = (first_number..).filter(|number| !taken.contains(number));
    for (index, number) in unnamed.into_iter().zip(numbers) {
        names[index] = Name::Numbered(prefix, number);
    }
    names
}

/// One function as text.
pub struct FunctionText<'a> {
    decls: &'a Decls,
    symbol: Symbol,
    function: &'a Function,
    names: Names<'a>,
    numbers: std::rc::Rc<[Option<usize>]>,
}

impl Display for FunctionText<'_> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let (decl, function) = (&self.decls[self.symbol], self.function);
        write!(f, "func {}${}({})", keyword(decl.linkage), decl.name(), self.params(Block::ENTRY))?;
        write_results(f, &self.decls.signature(self.symbol).results)?;
        f.write_str(" {\n")?;
        for (block, data) in &function.blocks {
            if block == Block::ENTRY || data.params.is_empty() {
                writeln!(f, "{}:", self.names.block(block))?;
            } else {
                writeln!(f, "{}({}):", self.names.block(block), self.params(block))?;
            }
            for &inst in &data.insts {
                f.write_str("  ")?;
                self.write_inst(f, inst)?;
                self.end_line(f, function.loc(inst))?;
            }
            f.write_str("  ")?;
            self.write_terminator(f, &data.terminator)?;
            self.end_line(f, data.terminator_loc)?;
        }
        f.write_str("}\n")
    }
}

impl<'a> FunctionText<'a> {
    pub fn new(decls: &'a Decls, symbol: Symbol, function: &'a Function) -> FunctionText<'a> {
        let (names, numbers) = (Names::new(function), source_numbers(decls));
        FunctionText { decls, symbol, function, names, numbers }
    }

    /// One instruction, without its place.
    pub fn inst(&self, inst: Value) -> impl Display {
        from_fn(move |f| self.write_inst(f, inst))
    }

    fn end_line(&self, f: &mut Formatter, loc: Loc) -> Result {
        match self.numbers.get(loc.source as usize) {
            Some(Some(number)) if loc.is_known() => {
                writeln!(f, " !{number}:{}:{}", loc.line, loc.column)
            }
            _ => f.write_char('\n'),
        }
    }

    fn value(&self, value: Value) -> impl Display {
        from_fn(move |f| f.write_char('%').and_then(|()| self.names.value(value).fmt(f)))
    }

    fn values(&self, values: &[Value]) -> impl Display {
        separated(values.iter().map(|&value| self.value(value)))
    }

    fn params(&self, block: Block) -> impl Display {
        separated(self.function[block].params.iter().map(move |&param| {
            from_fn(move |f| write!(f, "{}: {}", self.value(param), self.function.ty(param)))
        }))
    }

    fn edge(&self, edge: &Edge) -> impl Display {
        from_fn(move |f| match &edge.args[..] {
            [] => self.names.block(edge.block).fmt(f),
            args => write!(f, "{}({})", self.names.block(edge.block), self.values(args)),
        })
    }

    /// What follows `call` or `invoke`.
    fn call(&self, call: CallRef) -> impl Display {
        from_fn(move |f| {
            let call = &self.function[call];
            match call.callee {
                Callee::Direct(symbol) => write!(f, " ${}", self.decls[symbol].name())?,
                Callee::Indirect(signature, address) => {
                    write!(f, ".ind {} {}", self.decls[signature], self.value(address))?
                }
            }
            call.args.iter().try_for_each(|&arg| write!(f, ", {}", self.value(arg)))
        })
    }

    fn write_inst(&self, f: &mut Formatter, inst: Value) -> Result {
        let function = self.function;
        if function.result_type(inst).is_some() {
            write!(f, "{} = ", separated(function.results(inst).map(|result| self.value(result))))?;
        }
        if let Op::Call(call) = function[inst] {
            return write!(f, "call{}", self.call(call));
        }
        f.write_str(function.op_name(inst))?;
        match function[inst] {
            Op::Const(bits) => {
                write!(f, " {} {}", function.ty(inst), Literal(function.ty(inst), bits))?
            }
            Op::Addr(symbol) => write!(f, " ${}", self.decls[symbol].name())?,
            Op::SizeOf(ty) | Op::Slot(ty) | Op::Field(ty, ..) | Op::Index(ty, ..) => {
                write!(f, " {}", TypeText(&self.decls.types, ty))?
            }
            Op::Compare(_, typed, _) | Op::Store(_, typed) => write!(f, " {}", function.ty(typed))?,
            Op::Halloc(_) => {}
            _ => function.result_type(inst).map_or(Ok(()), |ty| write!(f, " {ty}"))?,
        }
        let (mut separator, mut written) = (" ", Ok(()));
        function.each_operand(inst, |operand| {
            written = written.and_then(|()| write!(f, "{separator}{}", self.value(operand)));
            separator = ", ";
        });
        match function[inst] {
            Op::Field(_, _, field) => written.and_then(|()| write!(f, ", {field}")),
            _ => written,
        }
    }

    fn write_terminator(&self, f: &mut Formatter, terminator: &Terminator) -> fmt::Result {
        f.write_str(terminator.name())?;
        match *terminator {
            Terminator::Jump(ref edge) => write!(f, " {}", self.edge(edge)),
            Terminator::Branch(condition, [ref yes, ref no]) => {
                write!(f, " {} {} {}", self.value(condition), self.edge(yes), self.edge(no))
            }
            Terminator::Switch { value, ref cases, ref edges } => {
                let ty = self.function.ty(value);
                let arms = cases.iter().zip(&edges[1..]).map(|(&case, edge)| {
                    from_fn(move |f| write!(f, "{}: {}", Literal(ty, case), self.edge(edge)))
                });
                write!(
                    f,
                    " {ty} {} {} [{}]",
                    self.value(value),
                    self.edge(&edges[0]),
                    separated(arms)
                )
            }
            Terminator::Return(ref values) if !values.is_empty() => {
                write!(f, " {}", self.values(values))
            }
            Terminator::Return(_) | Terminator::Trap | Terminator::Unreachable => Ok(()),
            Terminator::Invoke(call, [ref next, ref pad]) => {
                write!(f, "{} to {} unwind {}", self.call(call), self.edge(next), self.edge(pad))
            }
            Terminator::Throw(code, data) => write!(f, " {}", self.values(&[code, data])),
            Terminator::Resume(exception) => write!(f, " {}", self.value(exception)),
        }
    }
}
