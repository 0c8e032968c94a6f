//! Types, signatures, functions and globals.

use crate::boundary::{CText, Checked, given, is_not, items, misuse};
use crate::numbering::Numbered;
use crate::unit::{EsperUnit, changing, reading};
use esper::ir::entity::EntityRef;
use esper::ir::{Decls, Global, Init, Linkage, Loc, SigRef, Signature, Type, TypeDef, TypeRef};
use esper::{Code, Diagnostic};
use smallvec::SmallVec;
use std::ffi::c_void;

/// An `ESP_TYPE_*` value, or a type of one unit. `ESP_TYPE_VOID` also stands for a failure.
pub type EsperTypeRef = u32;
/// A signature of one unit; 0 after a failure.
pub type EsperSignatureRef = u32;
/// An `ESP_LINKAGE_*` value.
pub type EsperLinkage = u32;

/// One of the `ESP_INIT_*` values below.
pub type EsperInitKind = u32;
/// All zero, for any type.
pub const ESP_INIT_ZERO: EsperInitKind = 0;
/// A number with these `bits`, cut to the width of its type.
pub const ESP_INIT_BITS: EsperInitKind = 1;
/// The address of `symbol`, plus `offset`.
pub const ESP_INIT_ADDRESS: EsperInitKind = 2;
/// `count` `items`, one for each field or element.
pub const ESP_INIT_LIST: EsperInitKind = 3;
/// `count` `bytes`, for an array of i8.
pub const ESP_INIT_BYTES: EsperInitKind = 4;

/// A global's initial contents. The library copies them.
#[repr(C)]
#[derive(Default)]
pub struct EsperInit<'a> {
    pub kind: EsperInitKind,
    pub bits: u64,
    pub symbol: CText<'a>,
    pub offset: i64,
    pub items: *const EsperInit<'a>,
    pub bytes: *const c_void,
    pub count: usize,
}

/// C counts every kind of index from 1, so that 0 can mean none.
#[inline]
pub(crate) fn handle(index: impl EntityRef) -> u32 {
    index.index() as u32 + 1
}

/// The index behind `handle`, if it is one of the first `count`.
#[inline]
pub(crate) fn index<K: EntityRef>(handle: u32, count: usize, kind: &str) -> Result<K, Diagnostic> {
    let index = (handle as usize).checked_sub(1).filter(|&index| index < count);
    index.map(K::new).ok_or_else(|| is_not(handle, kind))
}

pub(crate) fn memory_type(decls: &Decls, ty: EsperTypeRef) -> Result<TypeRef, Diagnostic> {
    index(ty, decls.types.iter().len(), "a type of this unit")
}

#[inline]
pub(crate) fn value_type(ty: EsperTypeRef) -> Result<Type, Diagnostic> {
    index::<TypeRef>(ty, Type::ALL.len(), "the type of a value").map(|ty| Type::ALL[ty.index()])
}

pub(crate) fn signature_ref(decls: &Decls, sig: EsperSignatureRef) -> Result<SigRef, Diagnostic> {
    index(sig, decls.signatures().len(), "a signature of this unit")
}

/// # Safety
/// As for [`items`].
#[inline(always)]
pub(crate) unsafe fn value_types(
    types: *const EsperTypeRef,
    count: u32,
) -> Result<SmallVec<[Type; 16]>, Diagnostic> {
    // SAFETY: the caller promises it.
    let types = unsafe { items(types, count as usize, "the list of types") }?;
    let mut list = SmallVec::new();
    for &ty in types {
        list.push(value_type(ty)?);
    }
    Ok(list)
}

/// # Safety
/// As for [`items`], for both lists.
pub(crate) unsafe fn signature(
    (params, param_count): (*const EsperTypeRef, u32),
    (results, result_count): (*const EsperTypeRef, u32),
    is_variadic: bool,
) -> Result<Signature, Diagnostic> {
    // SAFETY: the caller promises it.
    let lists = unsafe { (value_types(params, param_count)?, value_types(results, result_count)?) };
    Ok(Signature { params: lists.0, results: lists.1, is_variadic })
}

fn new_type(
    unit: Option<&mut EsperUnit>,
    make: impl FnOnce(&mut Decls) -> Result<TypeRef, Diagnostic>,
) -> EsperTypeRef {
    changing(unit, |unit| Ok(handle(make(&mut unit.decls)?))).unwrap_or(0)
}

/// `{ fields }`, laid out as in C.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_type_struct(
    unit: Option<&mut EsperUnit>,
    fields: *const EsperTypeRef,
    field_count: u32,
) -> EsperTypeRef {
    new_type(unit, |decls| {
        // SAFETY: the caller gives that many fields.
        let fields = unsafe { items(fields, field_count as usize, "the list of fields") }?;
        let fields = fields.iter().map(|&ty| memory_type(decls, ty)).collect::<Result<_, _>>()?;
        decls.types.intern(TypeDef::Struct(fields))
    })
}

/// `[length x element]`
#[unsafe(no_mangle)]
pub extern "C" fn esper_type_array(
    unit: Option<&mut EsperUnit>,
    element: EsperTypeRef,
    length: u64,
) -> EsperTypeRef {
    new_type(unit, |decls| decls.types.intern(TypeDef::Array(memory_type(decls, element)?, length)))
}

/// `type name = definition`
#[unsafe(no_mangle)]
pub extern "C" fn esper_type_define(
    unit: Option<&mut EsperUnit>,
    name: CText,
    definition: EsperTypeRef,
) -> EsperTypeRef {
    new_type(unit, |decls| {
        let definition = decls.types[memory_type(decls, definition)?].clone();
        decls.types.define(name.text("the name")?, definition)
    })
}

/// The built-in or defined type with this name, or `ESP_TYPE_VOID`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_type_find(unit: Option<&EsperUnit>, name: CText) -> EsperTypeRef {
    let found = reading(unit, |unit| Ok(unit.decls.types.find(name.text("the name")?)));
    found.flatten().map_or(0, handle)
}

/// In bytes, under the unit's current layout.
#[unsafe(no_mangle)]
pub extern "C" fn esper_type_size(unit: Option<&EsperUnit>, r#type: EsperTypeRef) -> u64 {
    reading(unit, |unit| Ok(unit.decls.types.size_of(memory_type(&unit.decls, r#type)?)))
        .unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn esper_type_align(unit: Option<&EsperUnit>, r#type: EsperTypeRef) -> u64 {
    reading(unit, |unit| Ok(unit.decls.types.align_of(memory_type(&unit.decls, r#type)?)))
        .unwrap_or(0)
}

/// The offset of a struct's field; UINT64_MAX on error.
#[unsafe(no_mangle)]
pub extern "C" fn esper_type_offset(
    unit: Option<&EsperUnit>,
    r#type: EsperTypeRef,
    field: u32,
) -> u64 {
    reading(unit, |unit| {
        let offsets = &unit.decls.types.layout(memory_type(&unit.decls, r#type)?).offsets;
        let missing = || Code::BuildBadField.says(format!("this type has no field {field}"));
        Ok(*offsets.get(field as usize).ok_or_else(missing)?)
    })
    .unwrap_or(u64::MAX)
}

/// A signature, for a declaration or an indirect call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_signature(
    unit: Option<&mut EsperUnit>,
    params: *const EsperTypeRef,
    param_count: u32,
    results: *const EsperTypeRef,
    result_count: u32,
    is_variadic: bool,
) -> EsperSignatureRef {
    changing(unit, |unit| {
        // SAFETY: the caller gives that many types.
        let new =
            unsafe { signature((params, param_count), (results, result_count), is_variadic) }?;
        Ok(handle(unit.decls.intern_signature(new)))
    })
    .unwrap_or(0)
}

/// Declares an extern, or a function whose body `esper_build_begin` will start later.
#[unsafe(no_mangle)]
pub extern "C" fn esper_declare_function(
    unit: Option<&mut EsperUnit>,
    name: CText,
    linkage: EsperLinkage,
    signature: EsperSignatureRef,
) -> bool {
    changing(unit, |unit| {
        let kind = esper::ir::DeclKind::Function(signature_ref(&unit.decls, signature)?);
        Ok(unit.decls.declare(name.text("the name")?, Linkage::from_number(linkage)?, kind)?)
    })
    .is_some()
}

/// Declares a global that is all zero, or an extern one.
#[unsafe(no_mangle)]
pub extern "C" fn esper_declare_global(
    unit: Option<&mut EsperUnit>,
    name: CText,
    linkage: EsperLinkage,
    r#type: EsperTypeRef,
    is_const: bool,
) -> bool {
    changing(unit, |unit| {
        let global = Global { ty: memory_type(&unit.decls, r#type)?, is_const, init: Init::Zero };
        let linkage = Linkage::from_number(linkage)?;
        Ok(unit.decls.declare_global(name.text("the name")?, linkage, global)?)
    })
    .is_some()
}

/// Gives a declared global other contents. They may hold the address of any declared symbol.
#[unsafe(no_mangle)]
pub extern "C" fn esper_set_initializer(
    unit: Option<&mut EsperUnit>,
    name: CText,
    init: Option<&EsperInit>,
) -> bool {
    changing(unit, |unit| {
        let (decls, name) = (&mut unit.decls, name.text("the name")?);
        let symbol = decls.find_addressed(name, Loc::NONE)?;
        let not_global = || misuse(format!("'${name}' is a function, not a global"));
        let ty = decls[symbol].global().ok_or_else(not_global)?.ty;
        let init = read_init(decls, ty, given(init, "the initialiser")?)?;
        let global = decls[symbol].global_mut().ok_or_else(not_global)?;
        let old = std::mem::replace(&mut global.init, init);
        esper::ir::verify_declaration(decls, symbol).or_else(|error| {
            decls[symbol].global_mut().ok_or_else(not_global)?.init = old;
            Err(error.into())
        })
    })
    .is_some()
}

/// It follows `ty`, whose depth is limited, so an initialiser that holds itself ends too.
fn read_init(decls: &Decls, ty: TypeRef, init: &EsperInit) -> Checked<Init> {
    let def = &decls.types[ty];
    Ok(match (init.kind, def) {
        (ESP_INIT_ZERO, _) => Init::Zero,
        (ESP_INIT_BITS, TypeDef::Scalar(ty)) => Init::Scalar(init.bits & ty.mask()),
        (ESP_INIT_ADDRESS, _) => {
            let symbol = decls.find_addressed(init.symbol.text("the symbol")?, Loc::NONE)?;
            Init::Address(symbol, init.offset)
        }
        (ESP_INIT_BYTES, _) => {
            // SAFETY: an initialiser of this kind has that many bytes.
            Init::Bytes(unsafe { items(init.bytes.cast(), init.count, "the bytes") }?.to_vec())
        }
        (ESP_INIT_LIST, TypeDef::Struct(_) | TypeDef::Array(..)) => {
            // SAFETY: an initialiser of this kind has that many items.
            let list = unsafe { items(init.items, init.count, "the list of items") }?;
            let parts = list.iter().zip(def.parts().iter().cycle());
            Init::List(parts.map(|(item, &ty)| read_init(decls, ty, item)).collect::<Checked<_>>()?)
        }
        (ESP_INIT_BITS | ESP_INIT_LIST, _) => {
            let message = "this initialiser does not have the shape of its type";
            return Err(Code::BuildBadInit.says(message).into());
        }
        (other, _) => return Err(is_not(other, "a kind of initialiser").into()),
    })
}
