//! A client of the C API that copies a unit, so that tests can compare the copy with the original.

mod body;

use crate::archive::{esper_buffer_free, esper_serialize};
use crate::boundary::{CText, c_string};
use crate::declare::*;
use crate::diag::{EsperDiag, EsperDiagSink};
use crate::numbering::Numbered;
use crate::unit::*;
use esper::ir::entity::EntityRef;
use esper::ir::{DeclKind, Init, Loc, Signature, Symbol, Type, TypeDef, TypeRef};
use esper::{Code, Diagnostics, Target, Unit};
use std::ffi::{CStr, CString, c_void};
use std::ptr;

/// Makes a copy of a verified unit solely through the `extern "C"` functions.
///
/// It differs only where a builder must: the `.esp` file becomes an ordinary source,
/// and in a block that nothing reaches, a constant stands for an operand
/// that is not defined yet.
pub fn rebuild(original: &Unit) -> Result<Unit, Diagnostics> {
    let mut errors = Diagnostics::default();
    let mut copy = Copy::new(original, &mut errors);
    copy.build();
    let mut archive = esper_serialize(copy.unit.as_deref());
    esper_unit_free(copy.unit);
    let rebuilt = errors.or(()).and_then(|()| {
        // SAFETY: without an error, the buffer holds that many bytes.
        esper::archive::deserialize(unsafe {
            std::slice::from_raw_parts(archive.data, archive.size)
        })
    });
    esper_buffer_free(Some(&mut archive));
    rebuilt
}

extern "C" fn collect(diag: *const EsperDiag, errors: *mut c_void) {
    // SAFETY: the library gives a diagnostic with a message, and the context of `Copy::new`.
    let (diag, message, errors) =
        unsafe { (*diag, CStr::from_ptr((*diag).message), &mut *errors.cast::<Diagnostics>()) };
    let loc = Loc { source: diag.source, line: diag.line, column: diag.column };
    let code = Code::from_number(diag.code).unwrap_or(Code::CodegenInternal);
    errors.push(code.at(loc, message.to_string_lossy()));
}

struct Copy<'a> {
    original: &'a Unit,
    unit: Option<Box<EsperUnit>>,
    /// By the indices of the original.
    names: Vec<CString>,
    types: Vec<EsperTypeRef>,
    signatures: Vec<EsperSignatureRef>,
}

fn scalar(ty: Type) -> EsperTypeRef {
    handle(TypeRef::from(ty))
}

fn scalars(types: &[Type]) -> Vec<EsperTypeRef> {
    types.iter().copied().map(scalar).collect()
}

impl<'a> Copy<'a> {
    fn new(original: &'a Unit, errors: &mut Diagnostics) -> Copy<'a> {
        let mut unit = esper_unit_new(CText::new(&c_string(&original.name)));
        let sink = EsperDiagSink { r#fn: Some(collect), ctx: ptr::from_mut(errors).cast() };
        esper_unit_set_diags(unit.as_deref_mut(), Some(&sink));
        let names = original.decls.symbols().values().map(|decl| c_string(decl.name())).collect();
        Copy { original, unit, names, types: Vec::new(), signatures: Vec::new() }
    }

    fn name(&self, symbol: Symbol) -> CText<'_> {
        CText::new(&self.names[symbol.index()])
    }

    fn build(&mut self) {
        let decls = &self.original.decls;
        if self.original.layout_matches(Target::Wasm32) {
            esper_unit_layout_for(self.unit.as_deref_mut(), Target::Wasm32.number());
        }
        for source in &decls.sources {
            esper_unit_add_source(self.unit.as_deref_mut(), CText::new(&c_string(&source.name)));
        }
        decls.types.iter().for_each(|(ty, def)| self.add_type(def, decls.types.name(ty)));
        decls.signatures().values().for_each(|signature| self.add_signature(signature));
        for (decl, name) in decls.symbols().values().zip(&self.names) {
            let (unit, name, linkage) =
                (self.unit.as_deref_mut(), CText::new(name), decl.linkage.number());
            match &decl.kind {
                DeclKind::Function(signature) => {
                    esper_declare_function(unit, name, linkage, self.signatures[signature.index()])
                }
                DeclKind::Global(global) => {
                    let ty = self.types[global.ty.index()];
                    esper_declare_global(unit, name, linkage, ty, global.is_const)
                }
            };
        }
        for (symbol, global) in decls.globals() {
            let mut lists = Vec::new();
            let init = describe(&global.init, &self.names, &mut lists);
            let name = CText::new(&self.names[symbol.index()]);
            esper_set_initializer(self.unit.as_deref_mut(), name, Some(&init));
        }
        self.original.functions().for_each(|(symbol, function)| body::copy(self, symbol, function));
    }

    fn add_type(&mut self, def: &TypeDef, name: Option<&str>) {
        let unit = self.unit.as_deref_mut();
        let parts: Vec<_> = def.parts().iter().map(|part| self.types[part.index()]).collect();
        let mut ty = match *def {
            TypeDef::Scalar(ty) => scalar(ty),
            TypeDef::Array(_, length) => esper_type_array(unit, parts[0], length),
            // SAFETY: the count is the list's length.
            TypeDef::Struct(_) => unsafe {
                esper_type_struct(unit, parts.as_ptr(), parts.len() as u32)
            },
        };
        if let Some(name) = name {
            ty = esper_type_define(self.unit.as_deref_mut(), CText::new(&c_string(name)), ty);
        }
        self.types.push(ty);
    }

    fn add_signature(&mut self, signature: &Signature) {
        let (params, results) = (scalars(&signature.params), scalars(&signature.results));
        let (takes, gives) = (params.len() as u32, results.len() as u32);
        let (unit, is_variadic) = (self.unit.as_deref_mut(), signature.is_variadic);
        // SAFETY: each count is its list's length.
        let new = unsafe {
            esper_signature(unit, params.as_ptr(), takes, results.as_ptr(), gives, is_variadic)
        };
        self.signatures.push(new);
    }
}

/// `lists` keeps alive the arrays that the result points to.
fn describe<'a>(
    init: &Init,
    names: &'a [CString],
    lists: &mut Vec<Vec<EsperInit<'a>>>,
) -> EsperInit<'a> {
    let of = |kind| EsperInit { kind, ..EsperInit::default() };
    match init {
        Init::Zero => of(ESP_INIT_ZERO),
        &Init::Scalar(bits) => EsperInit { bits, ..of(ESP_INIT_BITS) },
        &Init::Address(symbol, offset) => {
            EsperInit { symbol: CText::new(&names[symbol.index()]), offset, ..of(ESP_INIT_ADDRESS) }
        }
        Init::Bytes(bytes) => {
            EsperInit { bytes: bytes.as_ptr().cast(), count: bytes.len(), ..of(ESP_INIT_BYTES) }
        }
        Init::List(items) => {
            let list: Vec<_> = items.iter().map(|item| describe(item, names, lists)).collect();
            let init = EsperInit { items: list.as_ptr(), count: list.len(), ..of(ESP_INIT_LIST) };
            lists.push(list);
            init
        }
    }
}
