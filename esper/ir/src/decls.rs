//! Everything in a unit but its function bodies: types, signatures, symbols and sources.

use crate::{Callee, Code, Diagnostic, Global, Loc, Type, Types, suggestion, text};
use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

/// A function or global of one unit.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol(u32);
entity_impl!(Symbol, "symbol");

/// A [`Signature`] of one unit. Equal signatures have the same index.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SigRef(u32);
entity_impl!(SigRef, "signature");

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Signature {
    pub params: SmallVec<[Type; 16]>,
    pub results: SmallVec<[Type; 16]>,
    pub is_variadic: bool,
}

impl Signature {
    pub fn new(params: &[Type], results: &[Type]) -> Signature {
        Signature { params: params.into(), results: results.into(), is_variadic: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Linkage {
    Export,
    Private,
    /// Yields to another definition, so nothing may be assumed of its body or contents.
    Weak,
    Extern,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeclKind {
    Function(SigRef),
    Global(Global),
}

#[derive(Clone, Debug)]
pub struct Decl {
    name: Arc<str>,
    pub linkage: Linkage,
    pub kind: DeclKind,
    pub loc: Loc,
}

impl Decl {
    /// The name without its `$`.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_function(&self) -> bool {
        matches!(self.kind, DeclKind::Function(_))
    }

    pub fn global(&self) -> Option<&Global> {
        match &self.kind {
            DeclKind::Global(global) => Some(global),
            DeclKind::Function(_) => None,
        }
    }

    pub fn global_mut(&mut self) -> Option<&mut Global> {
        match &mut self.kind {
            DeclKind::Global(global) => Some(global),
            DeclKind::Function(_) => None,
        }
    }
}

/// A file that places refer to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    /// The `.esp` file that the unit was read from. The printer leaves out places in it.
    pub is_ir_text: bool,
}

/// A unit's declarations. Index it with a [`Symbol`] or a [`SigRef`].
#[derive(Clone, Debug, Default)]
pub struct Decls {
    pub types: Types,
    pub sources: Vec<Source>,
    symbols: PrimaryMap<Symbol, Decl>,
    by_name: FxHashMap<Arc<str>, Symbol>,
    signatures: PrimaryMap<SigRef, Signature>,
    by_signature: FxHashMap<Signature, SigRef>,
}

impl Decls {
    pub fn declare(
        &mut self,
        name: &str,
        linkage: Linkage,
        kind: DeclKind,
    ) -> Result<Symbol, Diagnostic> {
        let name = self.claim(name, self.symbols.next_key())?;
        Ok(self.symbols.push(Decl { name, linkage, kind, loc: Loc::NONE }))
    }

    pub fn declare_function(
        &mut self,
        name: &str,
        linkage: Linkage,
        signature: Signature,
    ) -> Result<Symbol, Diagnostic> {
        let signature = self.intern_signature(signature);
        self.declare(name, linkage, DeclKind::Function(signature))
    }

    pub fn declare_global(
        &mut self,
        name: &str,
        linkage: Linkage,
        global: Global,
    ) -> Result<Symbol, Diagnostic> {
        self.declare(name, linkage, DeclKind::Global(global))
    }

    pub fn rename(&mut self, symbol: Symbol, name: &str) -> Result<(), Diagnostic> {
        if self[symbol].name() != name {
            let name = self.claim(name, symbol)?;
            let old = std::mem::replace(&mut self.symbols[symbol].name, name);
            self.by_name.remove(&old);
        }
        Ok(())
    }

    fn claim(&mut self, name: &str, symbol: Symbol) -> Result<Arc<str>, Diagnostic> {
        if !text::is_name(name) || name.starts_with("llvm.") {
            return Err(Code::BuildBadName.says(format!("'{name}' cannot name a symbol")));
        }
        if self.by_name.contains_key(name) {
            return Err(Code::BuildDuplicate.says(format!("'${name}' is declared twice")));
        }
        let name: Arc<str> = name.into();
        self.by_name.insert(name.clone(), symbol);
        Ok(name)
    }

    /// `name` if no symbol has it, else `name.N`; or `llvm_N`, since `llvm.N` is reserved.
    pub fn unused_name(&self, name: &str) -> String {
        let joint = if name == "llvm" { '_' } else { '.' };
        let numbered = (self.symbols.len()..).map(|number| format!("{name}{joint}{number}"));
        let mut candidates = std::iter::once(name.to_owned()).chain(numbered);
        candidates.find(|candidate| self.find(candidate).is_none()).expect("numbers do not run out")
    }

    /// The symbol with this name, given without its `$`.
    pub fn find(&self, name: &str) -> Option<Symbol> {
        self.by_name.get(name).copied()
    }

    /// The function with this name, for a call at `loc`.
    pub fn find_callee(&self, name: &str, loc: Loc) -> Result<Symbol, Diagnostic> {
        self.find(name).filter(|&symbol| self[symbol].is_function()).ok_or_else(|| {
            let functions = self.symbols.values().filter(|decl| decl.is_function());
            let advice = suggestion("$", name, functions.map(Decl::name));
            let advice = advice.as_deref().unwrap_or("; declare it first");
            Code::BuildUnknownCallee
                .at(loc, format!("call to undeclared function '{name}'{advice}"))
        })
    }

    /// The symbol with this name, for an address taken at `loc`.
    pub fn find_addressed(&self, name: &str, loc: Loc) -> Result<Symbol, Diagnostic> {
        self.find(name).ok_or_else(|| {
            let advice = suggestion("$", name, self.symbols.values().map(Decl::name));
            let message = format!("'${name}' is not declared{}", advice.unwrap_or_default());
            Code::BuildUnknownSymbol.at(loc, message)
        })
    }

    pub fn symbols(&self) -> &PrimaryMap<Symbol, Decl> {
        &self.symbols
    }

    /// Every global, externs included.
    pub fn globals(&self) -> impl Iterator<Item = (Symbol, &Global)> {
        self.symbols.iter().filter_map(|(symbol, decl)| Some((symbol, decl.global()?)))
    }

    pub fn intern_signature(&mut self, signature: Signature) -> SigRef {
        let signatures = &mut self.signatures;
        *self.by_signature.entry(signature).or_insert_with_key(|key| signatures.push(key.clone()))
    }

    pub fn signatures(&self) -> &PrimaryMap<SigRef, Signature> {
        &self.signatures
    }

    /// The signature that a call uses, if the callee is a function of this unit.
    pub fn sig_ref(&self, callee: Callee) -> Option<SigRef> {
        match callee {
            Callee::Indirect(signature, _) => Some(signature),
            Callee::Direct(symbol) => match self.symbols.get(symbol)?.kind {
                DeclKind::Function(signature) => Some(signature),
                DeclKind::Global(_) => None,
            },
        }
        .filter(|&signature| self.signatures.is_valid(signature))
    }

    /// The signature that a verified call uses.
    pub fn callee_signature(&self, callee: Callee) -> &Signature {
        &self[self.sig_ref(callee).expect("the callee is not a function")]
    }

    /// The signature of a symbol that is a function.
    pub fn signature(&self, function: Symbol) -> &Signature {
        self.callee_signature(Callee::Direct(function))
    }

    /// Adds a front end's file to the source table, and returns its index for [`Loc::source`].
    pub fn add_source(&mut self, name: &str) -> u32 {
        self.sources.push(Source { name: name.to_owned(), is_ir_text: false });
        self.sources.len() as u32 - 1
    }
}

impl Index<Symbol> for Decls {
    type Output = Decl;

    #[inline]
    fn index(&self, symbol: Symbol) -> &Decl {
        &self.symbols[symbol]
    }
}

impl IndexMut<Symbol> for Decls {
    fn index_mut(&mut self, symbol: Symbol) -> &mut Decl {
        &mut self.symbols[symbol]
    }
}

impl Index<SigRef> for Decls {
    type Output = Signature;

    #[inline]
    fn index(&self, signature: SigRef) -> &Signature {
        &self.signatures[signature]
    }
}
