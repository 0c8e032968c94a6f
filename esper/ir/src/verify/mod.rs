//! The verifier. In a unit that passes, all of this holds:
//!
//! - every index refers to something that exists;
//! - a function has a body unless it is extern, and only externs are variadic;
//! - each initialiser has the shape of its type;
//! - each instruction is in one block, and its operands and results have the types of its form;
//! - each edge fills its target's parameters; none leads to the entry, and only unwinding reaches
//!   a landing pad;
//! - in reachable blocks, a definition dominates its uses;
//! - slots are in the entry block;
//! - frames and initialised data are within their [`limits`].

mod body;
mod typing;

use crate::{
    Code, DeclKind, Decls, Diagnostic, Diagnostics, Function, Init, Linkage, Symbol, Type, TypeDef,
    TypeRef, Unit, limits,
};

/// Checks a whole unit. Its sink hears of the errors too.
pub fn verify(unit: &Unit) -> Result<(), Diagnostics> {
    let mut errors = Diagnostics::default();
    for (symbol, decl) in unit.decls.symbols() {
        if let Err(error) = verify_declaration(&unit.decls, symbol) {
            errors.push(error);
        } else if let Some(function) = unit.body(symbol) {
            errors
                .0
                .extend(verify_function(&unit.decls, symbol, function).err().unwrap_or_default().0);
        } else if decl.is_function() && decl.linkage != Linkage::Extern {
            let message = format!("'${}' has no body and is not extern", decl.name());
            errors.push(Code::BuildBadLinkage.at(decl.loc, message));
        }
    }
    errors.0.extend(verify_data_size(&unit.decls).err());
    errors.or(()).map_err(|errors| unit.report(errors))
}

/// `{ 1, zero }` is short, but a back end has to write out all of it.
pub(crate) fn verify_data_size(decls: &Decls) -> Result<(), Diagnostic> {
    let mut size = 0;
    for (symbol, global) in decls.globals() {
        if global.init != Init::Zero && decls.types.contains(global.ty) {
            size += decls.types.layout_with(global.ty, 8).size;
        }
        if size > limits::DATA_SIZE {
            let limit = limits::DATA_SIZE >> 20;
            let message = format!("the globals that are not 'zero' take more than {limit} MiB");
            return Err(Code::BuildLimit.at(decls[symbol].loc, message));
        }
    }
    Ok(())
}

/// Checks `function` as the body of `symbol`.
pub fn verify_function(
    decls: &Decls,
    symbol: Symbol,
    function: &Function,
) -> Result<(), Diagnostics> {
    let Some(signature) = decls.sig_ref(symbol.into()) else {
        return Err(Code::BuildMisuse.says("only a declared function can have a body").into());
    };
    let decl = &decls[symbol];
    if decl.linkage == Linkage::Extern {
        let message = format!("'${}' is extern, so it cannot have a body", decl.name());
        return Err(Code::BuildBadLinkage.at(decl.loc, message).into());
    }
    body::verify(decls, &decls[signature], function, decl.loc).or(())
}

/// Checks the declaration of `symbol`, and its initialiser if it is a global.
pub fn verify_declaration(decls: &Decls, symbol: Symbol) -> Result<(), Diagnostic> {
    let decl = &decls[symbol];
    let is_extern = decl.linkage == Linkage::Extern;
    let checked = match &decl.kind {
        DeclKind::Function(signature) => match decls.signatures().get(*signature) {
            None => Err(Code::BuildMisuse.says("this signature belongs to another unit")),
            Some(signature) if signature.is_variadic && !is_extern => {
                Err(Code::BuildBadLinkage.says("only an extern function can be variadic"))
            }
            Some(_) => Ok(()),
        },
        DeclKind::Global(global) if is_extern && global.init != Init::Zero => {
            Err(Code::BuildBadLinkage.says("an extern global cannot have an initialiser"))
        }
        DeclKind::Global(global) => {
            known_type(decls, global.ty).and_then(|_| verify_init(decls, global.ty, &global.init))
        }
    };
    checked.map_err(|error| Diagnostic { loc: decl.loc, ..error })
}

fn known_type(decls: &Decls, ty: TypeRef) -> Result<&TypeDef, Diagnostic> {
    let def = decls.types.contains(ty).then(|| &decls.types[ty]);
    def.ok_or_else(|| Code::BuildMisuse.says("this type belongs to another unit"))
}

fn known_symbol(decls: &Decls, symbol: Symbol) -> Result<(), Diagnostic> {
    let exists = decls.symbols().is_valid(symbol).then_some(());
    exists.ok_or_else(|| Code::BuildUnknownSymbol.says("this symbol is not declared"))
}

/// Whether `bits` is a constant of type `ty`.
fn fits(ty: Type, bits: u64) -> bool {
    bits <= if ty == Type::Ptr { 0 } else { ty.mask() }
}

fn verify_init(decls: &Decls, ty: TypeRef, init: &Init) -> Result<(), Diagnostic> {
    let expect_count = |have: usize, need: u64| {
        let message = || format!("this initialiser has {have} items, but its type has {need}");
        (have as u64 == need).then_some(()).ok_or_else(|| Code::BuildBadInit.says(message()))
    };
    match (&decls.types[ty], init) {
        (_, Init::Zero) => Ok(()),
        (&TypeDef::Scalar(ty), &Init::Scalar(bits)) if fits(ty, bits) => Ok(()),
        (TypeDef::Scalar(Type::Ptr), &Init::Address(symbol, _)) => known_symbol(decls, symbol),
        (&TypeDef::Array(element, length), Init::Bytes(bytes))
            if decls.types[element] == TypeDef::Scalar(Type::I8) =>
        {
            expect_count(bytes.len(), length)
        }
        (&TypeDef::Array(element, length), Init::List(items)) => {
            expect_count(items.len(), length)?;
            items.iter().try_for_each(|item| verify_init(decls, element, item))
        }
        (TypeDef::Struct(fields), Init::List(items)) => {
            expect_count(items.len(), fields.len() as u64)?;
            fields.iter().zip(items).try_for_each(|(&field, item)| verify_init(decls, field, item))
        }
        _ => Err(misshapen_init()),
    }
}

pub(crate) fn misshapen_init() -> Diagnostic {
    Code::BuildBadInit.says("this initialiser does not have the shape of its type")
}
