//! A unit: its sources, types, signatures and symbols.

use crate::body;
use crate::stream::{Corrupt, OUT_OF_RANGE, Read, Reader, Writer};
use esper_ir::entity::EntityRef;
use esper_ir::{
    Code, DeclKind, Global, Init, Linkage, Signature, Source, Target, Type, TypeDef, Types, Unit,
    limits,
};

const LINKAGES: [Linkage; 4] = [Linkage::Export, Linkage::Private, Linkage::Weak, Linkage::Extern];

mod symbol {
    pub const FUNCTION: u8 = 0;
    pub const DEFINED_FUNCTION: u8 = 1;
    pub const VARIABLE: u8 = 2;
    pub const CONSTANT: u8 = 3;
}

mod shape {
    pub const SCALAR: u8 = 0;
    pub const STRUCT: u8 = 1;
    pub const ARRAY: u8 = 2;
}

mod init {
    pub const ZERO: u8 = 0;
    pub const SCALAR: u8 = 1;
    pub const ADDRESS: u8 = 2;
    pub const LIST: u8 = 3;
    pub const BYTES: u8 = 4;
}

pub fn write(out: &mut Writer, unit: &Unit) {
    let decls = &unit.decls;
    out.name(&unit.name);
    out.byte(decls.types.pointer_size() as u8);
    out.list(&decls.sources, |out, source| {
        out.name(&source.name);
        out.byte(source.is_ir_text.into());
    });
    out.list(decls.types.iter().skip(Type::ALL.len()), |out, (ty, def)| {
        out.name(decls.types.name(ty).unwrap_or_default());
        write_type(out, def);
    });
    out.list(decls.signatures().values(), |out, signature| {
        out.list(signature.params.iter().copied(), Writer::ty);
        out.list(signature.results.iter().copied(), Writer::ty);
        out.byte(signature.is_variadic.into());
    });
    out.list(decls.symbols(), |out, (id, decl)| {
        out.name(decl.name());
        out.count(LINKAGES.iter().take_while(|&&linkage| linkage != decl.linkage).count());
        out.loc(decl.loc);
        match (&decl.kind, unit.body(id)) {
            (&DeclKind::Function(signature), None) => {
                out.byte(symbol::FUNCTION);
                out.index(signature);
            }
            (&DeclKind::Function(signature), Some(function)) => {
                out.byte(symbol::DEFINED_FUNCTION);
                out.index(signature);
                body::write(out, function, decl.loc);
            }
            (DeclKind::Global(global), _) => {
                out.byte(if global.is_const { symbol::CONSTANT } else { symbol::VARIABLE });
                out.index(global.ty);
                write_init(out, &global.init);
            }
        }
    });
}

pub fn read(input: &mut Reader) -> Read<Unit> {
    let mut unit = Unit::new(input.name()?);
    let pointer_size = input.byte()?.into();
    let target = Target::ALL.iter().find(|target| target.pointer_size() == pointer_size);
    unit.layout_for(*target.ok_or(OUT_OF_RANGE)?);
    unit.decls.sources = input
        .list(|input| Ok(Source { name: input.name()?.to_owned(), is_ir_text: input.flag()? }))?;
    for _ in 0..input.count()? {
        read_type(input, &mut unit.decls.types)?;
    }
    for index in 0..input.count()? {
        let mut signature = Signature::default();
        for types in [&mut signature.params, &mut signature.results] {
            for _ in 0..input.count()? {
                types.push(input.ty()?);
            }
        }
        signature.is_variadic = input.flag()?;
        if unit.decls.intern_signature(signature).index() != index {
            return Err(Corrupt(&"a signature is listed twice"));
        }
    }
    for _ in 0..input.count()? {
        read_symbol(input, &mut unit)?;
    }
    Ok(unit)
}

fn read_symbol(input: &mut Reader, unit: &mut Unit) -> Read<()> {
    let (name, linkage, loc) = (input.name()?, input.one_of(&LINKAGES)?, input.loc()?);
    if loc.is_known() && loc.source as usize >= unit.decls.sources.len() {
        return Err(Corrupt(&"a symbol's place is in no source"));
    }
    let tag = input.byte()?;
    let kind = match tag {
        symbol::FUNCTION | symbol::DEFINED_FUNCTION => DeclKind::Function(input.index()?),
        symbol::VARIABLE | symbol::CONSTANT => {
            let (ty, init) = (input.index()?, read_init(input, 0)?);
            DeclKind::Global(Global { ty, is_const: tag == symbol::CONSTANT, init })
        }
        _ => return Err(OUT_OF_RANGE),
    };
    let id = unit.decls.declare(name, linkage, kind);
    let id = id.map_err(|_| Corrupt(&"a symbol's name is not valid, or is taken"))?;
    unit.decls[id].loc = loc;
    if tag == symbol::DEFINED_FUNCTION {
        unit.define(id, body::read(input, loc)?);
    }
    Ok(())
}

fn write_type(out: &mut Writer, def: &TypeDef) {
    match *def {
        TypeDef::Scalar(ty) => {
            out.byte(shape::SCALAR);
            out.ty(ty);
        }
        TypeDef::Struct(ref fields) => {
            out.byte(shape::STRUCT);
            out.list(fields.iter().copied(), Writer::index);
        }
        TypeDef::Array(element, length) => {
            out.byte(shape::ARRAY);
            out.index(element);
            out.number(length);
        }
    }
}

fn read_type(input: &mut Reader, types: &mut Types) -> Read<()> {
    let name = input.name()?;
    let def = match input.byte()? {
        shape::SCALAR => TypeDef::Scalar(input.ty()?),
        shape::STRUCT => TypeDef::Struct(input.list(Reader::index)?),
        shape::ARRAY => TypeDef::Array(input.index()?, input.number()?),
        _ => return Err(OUT_OF_RANGE),
    };
    let next = types.iter().len();
    match if name.is_empty() { types.intern(def) } else { types.define(name, def) } {
        Ok(ty) if ty.index() == next => Ok(()),
        Err(error) if error.code == Code::BuildLimit => Err(Corrupt(&"a type is past a limit")),
        _ => Err(Corrupt(&"a type is not valid, or is listed twice")),
    }
}

fn write_init(out: &mut Writer, init: &Init) {
    match *init {
        Init::Zero => out.byte(init::ZERO),
        Init::Scalar(bits) => {
            out.byte(init::SCALAR);
            out.number(bits);
        }
        Init::Address(symbol, offset) => {
            out.byte(init::ADDRESS);
            out.index(symbol);
            out.signed(offset);
        }
        Init::List(ref items) => {
            out.byte(init::LIST);
            out.list(items, write_init);
        }
        Init::Bytes(ref bytes) => {
            out.byte(init::BYTES);
            out.bytes(bytes);
        }
    }
}

fn read_init(input: &mut Reader, depth: u32) -> Read<Init> {
    Ok(match input.byte()? {
        init::ZERO => Init::Zero,
        init::SCALAR => Init::Scalar(input.number()?),
        init::ADDRESS => Init::Address(input.index()?, input.signed()?),
        init::LIST if depth < limits::TYPE_DEPTH => {
            Init::List(input.list(|input| read_init(input, depth + 1))?)
        }
        init::LIST => return Err(Corrupt(&"an initialiser nests deeper than any type")),
        init::BYTES => Init::Bytes(input.bytes()?.to_vec()),
        _ => return Err(OUT_OF_RANGE),
    })
}
