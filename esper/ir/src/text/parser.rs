//! Reads declarations: first types, then symbols, then initialisers and bodies.

use super::body::parse_body;
use super::cursor::{Cursor, Parsed, Stop, placed};
use super::line_ranges;
use super::literal::parse_hex;
use super::outline::{DECLARATION, Item, Keyword, outline};
use crate::verify::{misshapen_init, verify_data_size, verify_declaration};
use crate::{
    Code, Diagnostic, Diagnostics, Global, Init, Linkage, Loc, Source, Symbol, Type, TypeDef,
    TypeRef, Types, Unit, limits, suggestion,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// Parses and verifies `text`, which came from the file `name`.
///
/// An error costs only its own declaration or body, so several can be reported, in the order of
/// their lines. Their places are in `text`.
pub fn parse(text: &str, name: &str) -> Result<Unit, Diagnostics> {
    limits::check_file_size(text.len(), "this text")?;
    let (items, strays) = outline(text);
    let of = |keyword| items.iter().filter(move |item| item.keyword == keyword);
    let allowance = limits::Allowance::for_file_of(text.len());
    let mut parser = Parser { unit: Unit::new(name), allowance, ..Parser::default() };

    for item in of(Keyword::Esper) {
        parser.attempt(|_| version(item.head));
    }
    // Another version's syntax would only add noise.
    if parser.errors.codes().contains(&Code::ParseVersion) {
        return Err(parser.errors);
    }
    for stray in strays {
        parser.attempt(|_| stray.unexpected::<()>(DECLARATION));
    }
    parser.sources(of(Keyword::Source), name);
    parser.named_types(of(Keyword::Type));

    let declared: Vec<_> = items.iter().filter_map(|item| parser.declare(item)).collect();
    for (symbol, item, rest) in declared {
        parser.attempt(|parser| parser.define(symbol, item, rest));
        parser.unit.decls[symbol].loc.source = parser.text_source;
    }
    let errors = &mut parser.errors.0;
    errors.extend(verify_data_size(&parser.unit.decls).err());
    errors.sort_by_key(|error| (error.loc.line, error.loc.column));
    errors.iter_mut().for_each(|error| error.loc.source = 0);
    if errors.len() > limits::ERRORS {
        errors.truncate(limits::ERRORS);
        let message = format!("there are more errors, but only {} are listed", limits::ERRORS);
        errors.push(Code::ParseLimit.says(message));
    }
    parser.errors.or(parser.unit)
}

/// [`parse`] for bytes that should be UTF-8.
pub fn parse_bytes(bytes: &[u8], name: &str) -> Result<Unit, Diagnostics> {
    limits::check_file_size(bytes.len(), "this text")?;
    let text = str::from_utf8(bytes).map_err(|error| {
        let lines = line_ranges(&bytes[..=error.valid_up_to()]);
        let (line, last) = (1..).zip(lines).last().unwrap_or_default();
        let loc = Loc { source: 0, line, column: last.len() as u32 };
        Code::ParseEncoding.at(loc, "this file is not UTF-8 text")
    })?;
    parse(text, name)
}

fn version(mut cursor: Cursor) -> Parsed {
    let loc = cursor.loc();
    match cursor.number::<u64>()? {
        1 => cursor.expect_end(),
        other => {
            let message = format!("this file is version {other}, but this esper reads version 1");
            Err(Code::ParseVersion.at(loc, message).into())
        }
    }
}

#[derive(Clone, Copy)]
enum NamedType<'a> {
    /// The text after its name.
    Unread(Cursor<'a>, Loc),
    BeingRead,
    Broken,
}

#[derive(Default)]
pub(super) struct Parser<'a> {
    pub unit: Unit,
    pub errors: Diagnostics,
    /// The index of the file being read, in the unit's source table.
    pub text_source: u32,
    /// From the numbers in `source` lines to indices in that table.
    pub source_numbers: FxHashMap<u32, u32>,
    pub allowance: limits::Allowance,
    pending_types: FxHashMap<&'a str, NamedType<'a>>,
    broken_symbols: FxHashSet<&'a str>,
}

impl<'a> Parser<'a> {
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Option<T> {
        let is_past_a_limit = self.errors.last().is_some_and(|last| last.code == Code::ParseLimit);
        if is_past_a_limit || self.errors.len() > limits::ERRORS {
            return None;
        }
        match read(self) {
            Ok(value) => return Some(value),
            Err(Stop::Error(error)) => self.errors.push(*error),
            Err(Stop::Quietly) => {}
        }
        None
    }

    fn sources<'i>(&mut self, items: impl Iterator<Item = &'i Item<'a>>, file_name: &str)
    where
        'a: 'i,
    {
        let mut names = BTreeMap::new();
        for item in items {
            self.attempt(|_| {
                let mut cursor = item.head;
                let number: u32 = cursor.number()?;
                let name = cursor.string();
                // Even a broken line claims its number, so that places need no second error.
                if names.insert(number, name.as_ref().ok().cloned().unwrap_or_default()).is_some() {
                    let message = format!("source {number} is declared twice");
                    return Err(Code::BuildDuplicate.at(item.head.loc(), message).into());
                }
                name.and_then(|_| cursor.expect_end())
            });
        }
        for (number, name) in names {
            self.source_numbers.insert(number, self.unit.decls.add_source(&name));
        }
        self.text_source = self.unit.decls.sources.len() as u32;
        self.unit.decls.sources.push(Source { name: file_name.to_owned(), is_ir_text: true });
    }

    fn named_types<'i>(&mut self, items: impl Iterator<Item = &'i Item<'a>>)
    where
        'a: 'i,
    {
        let mut names = Vec::new();
        for item in items {
            names.extend(self.attempt(|parser| {
                let (mut cursor, loc) = (item.head, item.head.loc());
                let name = cursor.name("a type's name")?;
                if parser.pending_types.contains_key(name) {
                    let message = format!("type '{name}' is declared twice");
                    return Err(Code::BuildDuplicate.at(loc, message).into());
                }
                parser.pending_types.insert(name, NamedType::Unread(cursor, loc));
                Ok(name)
            }));
        }
        for name in names {
            if let Some(&NamedType::Unread(cursor, loc)) = self.pending_types.get(name) {
                self.attempt(|parser| parser.define_type(name, cursor, loc, 0));
            }
        }
    }

    fn define_type(
        &mut self,
        name: &'a str,
        mut cursor: Cursor<'a>,
        loc: Loc,
        depth: u32,
    ) -> Parsed<TypeRef> {
        self.pending_types.insert(name, NamedType::BeingRead);
        let defined = cursor.expect("=").and_then(|()| self.type_def(&mut cursor, depth));
        let defined = defined.and_then(|def| {
            cursor.expect_end()?;
            placed(loc, self.unit.decls.types.define(name, def))
        });
        match defined {
            Ok(_) => self.pending_types.remove(name),
            Err(_) => self.pending_types.insert(name, NamedType::Broken),
        };
        defined
    }

    /// Any type, named or not.
    pub fn memory_type(&mut self, cursor: &mut Cursor<'a>, depth: u32) -> Parsed<TypeRef> {
        let loc = cursor.loc();
        if depth > limits::TYPE_DEPTH {
            return placed(loc, Err(Types::too_deep()));
        }
        if cursor.is_at(b'{') || cursor.is_at(b'[') {
            let def = self.type_def(cursor, depth)?;
            return placed(loc, self.unit.decls.types.intern(def));
        }
        let name = cursor.name("a type")?;
        if let Some(ty) = self.unit.decls.types.find(name) {
            return Ok(ty);
        }
        let problem = match self.pending_types.get(name) {
            Some(&NamedType::Unread(text, at)) => return self.define_type(name, text, at, depth),
            Some(NamedType::Broken) => return Err(Stop::Quietly),
            Some(NamedType::BeingRead) => "contains itself".to_owned(),
            None => {
                let types = &self.unit.decls.types;
                let mut known: Vec<&str> = self.pending_types.keys().copied().collect();
                known.extend(types.iter().filter_map(|(ty, _)| types.name(ty)));
                known.extend(Type::ALL.map(Type::name));
                format!("is not declared{}", suggestion("", name, known).unwrap_or_default())
            }
        };
        Err(Code::ParseBadType.at(loc, format!("type '{name}' {problem}")).into())
    }

    fn type_def(&mut self, cursor: &mut Cursor<'a>, depth: u32) -> Parsed<TypeDef> {
        if cursor.eat("{") {
            let mut fields = Vec::new();
            cursor.list("}", |cursor| {
                self.memory_type(cursor, depth + 1).map(|ty| fields.push(ty))
            })?;
            Ok(TypeDef::Struct(fields))
        } else if cursor.eat("[") {
            let length = cursor.number()?;
            cursor.expect_word("x")?;
            let element = self.memory_type(cursor, depth + 1)?;
            cursor.expect("]").map(|()| TypeDef::Array(element, length))
        } else {
            let aliased = self.memory_type(cursor, depth + 1)?;
            Ok(self.unit.decls.types[aliased].clone())
        }
    }

    /// Declares a global or a function, and returns where [`define`](Self::define) goes on.
    fn declare<'i>(&mut self, item: &'i Item<'a>) -> Option<(Symbol, &'i Item<'a>, Cursor<'a>)> {
        if !matches!(item.keyword, Keyword::Global | Keyword::Func) {
            return None;
        }
        let mut cursor = item.head;
        let (mut linkage, mut is_const) = (Linkage::Export, false);
        loop {
            let mut after = cursor;
            match after.word() {
                "const" if item.keyword == Keyword::Global && !is_const => is_const = true,
                "private" if linkage == Linkage::Export => linkage = Linkage::Private,
                "weak" if linkage == Linkage::Export => linkage = Linkage::Weak,
                "extern" if linkage == Linkage::Export => linkage = Linkage::Extern,
                _ => break,
            }
            cursor = after;
        }
        let declared = self.attempt(|parser| {
            let loc = cursor.loc();
            let name = cursor.symbol()?;
            let symbol = if item.keyword == Keyword::Global {
                cursor.expect(":")?;
                let ty = parser.memory_type(&mut cursor, 0)?;
                let global = Global { ty, is_const, init: Init::Zero };
                parser.unit.decls.declare_global(name, linkage, global)
            } else {
                let signature = { cursor }.signature(|_| {})?;
                parser.unit.decls.declare_function(name, linkage, signature)
            };
            let symbol = placed(loc, symbol)?;
            parser.unit.decls[symbol].loc = loc;
            Ok((symbol, item, cursor))
        });
        if declared.is_none() {
            let mut head = item.head;
            while !head.word().is_empty() {}
            self.broken_symbols.extend(head.symbol().ok());
        }
        declared
    }

    fn define(&mut self, symbol: Symbol, item: &Item<'a>, mut cursor: Cursor<'a>) -> Parsed {
        let decl = &self.unit.decls[symbol];
        let is_extern = decl.linkage == Linkage::Extern;
        let misplaced = |what| Err(Code::BuildBadLinkage.at(decl.loc, what).into());
        if let Some(&Global { ty, .. }) = decl.global() {
            if is_extern && cursor.is_at(b'=') {
                return misplaced("an extern global cannot have an initialiser");
            } else if !is_extern {
                cursor.expect("=")?;
                let init = self.init(&mut cursor, ty)?;
                self.unit.decls[symbol].global_mut().expect("it was a global").init = init;
            }
            cursor.expect_end()?;
            return Ok(verify_declaration(&self.unit.decls, symbol)?);
        }
        let mut params = Vec::new();
        cursor.signature(|name| params.push(name))?;
        verify_declaration(&self.unit.decls, symbol)?;
        match (is_extern, cursor.eat("{")) {
            (true, true) => misplaced("an extern function cannot have a body"),
            (true, false) => cursor.expect_end().and(item.expect_one_line()),
            (false, false) if cursor.is_at_end() && item.expect_one_line().is_ok() => {
                misplaced("a function that is not extern needs a body")
            }
            (false, false) => cursor.unexpected("'{'"),
            (false, true) => {
                cursor.expect_end().and_then(|()| parse_body(self, symbol, &params, item))
            }
        }
    }

    fn init(&mut self, cursor: &mut Cursor<'a>, ty: TypeRef) -> Parsed<Init> {
        let loc = cursor.loc();
        let def = &self.unit.decls.types[ty];
        let (is_array, is_struct) =
            (matches!(def, TypeDef::Array(..)), matches!(def, TypeDef::Struct(_)));
        if cursor.eat_word("zero") {
            Ok(Init::Zero)
        } else if cursor.is_at(b'$') {
            let symbol = self.addressed(cursor)?;
            let has_offset = cursor.eat("+") || cursor.is_at(b'-');
            let is_negative = has_offset && cursor.eat("-");
            let offset = if has_offset { cursor.number::<u64>()? as i64 } else { 0 };
            Ok(Init::Address(symbol, if is_negative { offset.wrapping_neg() } else { offset }))
        } else if cursor.eat_word("x") {
            parse_hex(&cursor.string()?).map(Init::Bytes).ok_or_else(|| {
                Code::ParseBadLiteral.at(loc, "expected two hex digits for each byte").into()
            })
        } else if (is_array && cursor.eat("[")) || (is_struct && cursor.eat("{")) {
            let mut items = Vec::new();
            cursor.list(if is_array { "]" } else { "}" }, |cursor| {
                let parts = self.unit.decls.types[ty].parts();
                let Some(&part) = parts.get(if is_array { 0 } else { items.len() }) else {
                    return placed(cursor.loc(), Err(misshapen_init()));
                };
                self.init(cursor, part).map(|item| items.push(item))
            })?;
            Ok(Init::List(items))
        } else if cursor.is_at_end() {
            cursor.unexpected("an initialiser")
        } else if let (&TypeDef::Scalar(ty), false) =
            (def, cursor.is_at(b'[') || cursor.is_at(b'{'))
        {
            cursor.literal(ty).map(Init::Scalar)
        } else {
            placed(loc, Err(misshapen_init()))
        }
    }

    pub fn addressed(&self, cursor: &mut Cursor) -> Parsed<Symbol> {
        let (loc, name) = (cursor.loc(), cursor.symbol()?);
        self.unless_broken(name, self.unit.decls.find_addressed(name, loc))
    }

    pub fn callee(&self, cursor: &mut Cursor) -> Parsed<Symbol> {
        let (loc, name) = (cursor.loc(), cursor.symbol()?);
        self.unless_broken(name, self.unit.decls.find_callee(name, loc))
    }

    fn unless_broken(&self, name: &str, found: Result<Symbol, Diagnostic>) -> Parsed<Symbol> {
        found.map_err(
            |error| if self.broken_symbols.contains(name) { Stop::Quietly } else { error.into() },
        )
    }
}
