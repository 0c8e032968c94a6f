//! Combines units, as a linker would combine their objects.

use crate::{
    Callee, Code, Decl, DeclKind, Decls, Diagnostic, Diagnostics, Function, Global, Init, Linkage,
    Loc, Op, SigRef, Symbol, TypeDef, TypeRef, Unit, Value,
};
use cranelift_entity::{EntityRef, PrimaryMap};

/// Merges verified units into the first.
///
/// An extern resolves to the definition with its name, a weak definition yields to a non-weak or an
/// earlier one, and a private symbol whose name is taken gets another. Two non-weak definitions, or
/// declarations that differ in kind, signature or scalar type, are conflicts; the first unit's sink
/// hears of them too.
pub fn merge(units: impl IntoIterator<Item = Unit>) -> Result<Unit, Diagnostics> {
    let mut units = units.into_iter();
    let mut merged = units.next().unwrap_or_default();
    let mut errors = Diagnostics::default();
    for unit in units {
        errors.0.extend(merged.absorb(unit).err().unwrap_or_default().0);
    }
    errors.or(()).map_err(|errors| merged.report(errors)).map(|()| merged)
}

/// Where each index of the absorbed unit went.
struct Relocation {
    types: PrimaryMap<TypeRef, TypeRef>,
    signatures: PrimaryMap<SigRef, SigRef>,
    symbols: PrimaryMap<Symbol, Symbol>,
    first_source: u32,
}

impl Unit {
    /// One step of [`merge`]. Returns the new index of each symbol of `other`.
    pub fn absorb(&mut self, mut other: Unit) -> Result<PrimaryMap<Symbol, Symbol>, Diagnostics> {
        if self.decls.types.pointer_size() != other.decls.types.pointer_size() {
            let message = format!("'{}' is laid out for another pointer size", other.name);
            return Err(Code::BuildMergeConflict.says(message).into());
        }
        let signatures = other.decls.signatures().values();
        let mut moved = Relocation {
            types: absorb_types(&mut self.decls, &other.decls)?,
            signatures: signatures.map(|sig| self.decls.intern_signature(sig.clone())).collect(),
            symbols: PrimaryMap::new(),
            first_source: self.decls.sources.len() as u32,
        };
        self.decls.sources.append(&mut other.decls.sources);

        let mut errors = Diagnostics::default();
        let mut winners = Vec::new();
        for (symbol, decl) in other.decls.symbols() {
            let kind = match decl.kind {
                DeclKind::Function(signature) => DeclKind::Function(moved.signatures[signature]),
                DeclKind::Global(Global { ty, is_const, .. }) => {
                    DeclKind::Global(Global { ty: moved.types[ty], is_const, init: Init::Zero })
                }
            };
            let (target, wins) = self.resolve(decl, kind)?;
            moved.symbols.push(target);
            match wins {
                Ok(true) => winners.push(symbol),
                Ok(false) => {}
                Err(problem) => {
                    let message = format!("'${}' in '{}' {problem}", decl.name(), other.name);
                    errors.push(Code::BuildMergeConflict.at(moved.loc(decl.loc), message));
                }
            }
        }
        for symbol in winners {
            let (decl, target) = (&mut other.decls[symbol], moved.symbols[symbol]);
            self.decls[target].loc = moved.loc(decl.loc);
            if let (Some(from), Some(to)) = (decl.global_mut(), self.decls[target].global_mut()) {
                to.init = std::mem::replace(&mut from.init, Init::Zero);
                to.init.map_symbols(&mut |symbol| moved.symbols[symbol]);
            }
            if let Some(mut function) = other.bodies[symbol].take() {
                moved.function(&mut function);
                self.bodies[target] = Some(function);
            }
        }
        errors.or(moved.symbols)
    }

    /// The symbol that `incoming` becomes, and whether its definition is the one to keep.
    fn resolve(
        &mut self,
        incoming: &Decl,
        kind: DeclKind,
    ) -> Result<(Symbol, Result<bool, &'static str>), Diagnostic> {
        let (decls, name) = (&mut self.decls, incoming.name());
        let Some(existing) = decls.find(name) else {
            return Ok((decls.declare(name, incoming.linkage, kind)?, Ok(true)));
        };
        if incoming.linkage == Linkage::Private {
            return Ok((
                decls.declare(&decls.unused_name(name), Linkage::Private, kind)?,
                Ok(true),
            ));
        }
        if decls[existing].linkage == Linkage::Private {
            decls.rename(existing, &decls.unused_name(name))?;
            return Ok((decls.declare(name, incoming.linkage, kind)?, Ok(true)));
        }
        let agrees = match (&decls[existing].kind, &kind) {
            // A table's user, or its weak default, need not know its length.
            (DeclKind::Global(a), DeclKind::Global(b)) => {
                match (&decls.types[a.ty], &decls.types[b.ty]) {
                    (TypeDef::Scalar(a), TypeDef::Scalar(b)) => a == b,
                    _ => true,
                }
            }
            (a, b) => a == b,
        };
        let wins = match (decls[existing].linkage, incoming.linkage) {
            _ if !agrees => Err("has another type in an earlier unit"),
            (Linkage::Export, Linkage::Export) => Err("is defined in an earlier unit too"),
            (_, Linkage::Export) | (Linkage::Extern, Linkage::Weak) => Ok(true),
            _ => Ok(false),
        };
        let is_const = [&decls[existing], incoming]
            .iter()
            .all(|decl| decl.global().is_some_and(|global| global.is_const));
        if wins == Ok(true) {
            decls[existing].linkage = incoming.linkage;
            decls[existing].kind = kind;
        }
        // The linker may yet bring a writable definition, which either unit may count on.
        if decls[existing].linkage != Linkage::Export
            && let Some(global) = decls[existing].global_mut()
        {
            global.is_const = is_const;
        }
        Ok((existing, wins))
    }
}

fn absorb_types(
    into: &mut Decls,
    from: &Decls,
) -> Result<PrimaryMap<TypeRef, TypeRef>, Diagnostic> {
    let mut moved = PrimaryMap::with_capacity(from.types.iter().len());
    for (ty, def) in from.types.iter() {
        let def = def.map_parts(|part| moved[part]);
        let types = &mut into.types;
        moved.push(match from.types.name(ty).map(|name| (name, types.find(name))) {
            None => types.intern(def)?,
            Some((name, None)) => types.define(name, def)?,
            Some((_, Some(existing))) if types[existing] == def => existing,
            Some((name, Some(_))) => {
                let mut names = (types.iter().len()..).map(|number| format!("{name}.{number}"));
                let name = names.find(|name| types.find(name).is_none());
                types.define(&name.expect("numbers do not run out"), def)?
            }
        });
    }
    Ok(moved)
}

impl Relocation {
    fn loc(&self, loc: Loc) -> Loc {
        if loc.is_known() { Loc { source: loc.source + self.first_source, ..loc } } else { loc }
    }

    fn function(&self, function: &mut Function) {
        for block in function.blocks.keys() {
            function[block].terminator_loc = self.loc(function[block].terminator_loc);
        }
        // Values in no block may refer to anything, so an unknown index is left as it is.
        fn relocate<K: EntityRef>(map: &PrimaryMap<K, K>, index: &mut K) {
            *index = map.get(*index).copied().unwrap_or(*index);
        }
        for value in (0..function.value_count()).map(Value::new) {
            function.set_loc(value, self.loc(function.loc(value)));
            match &mut function[value] {
                Op::Addr(symbol) => relocate(&self.symbols, symbol),
                Op::SizeOf(ty) | Op::Slot(ty) | Op::Field(ty, ..) | Op::Index(ty, ..) => {
                    relocate(&self.types, ty)
                }
                _ => {}
            }
        }
        for call in function.calls.values_mut() {
            match &mut call.callee {
                Callee::Direct(symbol) => relocate(&self.symbols, symbol),
                Callee::Indirect(signature, _) => relocate(&self.signatures, signature),
            }
        }
    }
}
