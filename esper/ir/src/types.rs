//! Value types, memory types and their layout.

use crate::{Code, Diagnostic, limits};
use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use std::fmt;

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Type {
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
    Ptr,
}

impl Type {
    pub const ALL: [Type; 7] =
        [Type::I8, Type::I16, Type::I32, Type::I64, Type::F32, Type::F64, Type::Ptr];
    pub const INTS: [Type; 4] = [Type::I8, Type::I16, Type::I32, Type::I64];
    pub const FLOATS: [Type; 2] = [Type::F32, Type::F64];

    pub const fn name(self) -> &'static str {
        ["i8", "i16", "i32", "i64", "f32", "f64", "ptr"][self as usize]
    }

    #[inline]
    pub fn from_name(name: &str) -> Option<Type> {
        Type::ALL.into_iter().find(|ty| ty.name() == name)
    }

    #[inline]
    pub const fn is_int(self) -> bool {
        matches!(self, Type::I8 | Type::I16 | Type::I32 | Type::I64)
    }

    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Type::F32 | Type::F64)
    }

    /// The width, counting `ptr` at its widest. [`Types::size_of`] knows the target's.
    #[inline]
    pub const fn bits(self) -> u32 {
        [8, 16, 32, 64, 32, 64, 64][self as usize]
    }

    /// [`bits`](Self::bits) in bytes.
    #[inline]
    pub const fn bytes(self) -> u32 {
        self.bits() / 8
    }

    /// All bits of the type set. Constants are stored zero-extended, so within this mask.
    #[inline]
    pub const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    #[inline]
    pub const fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The low bits of `bits`, read as a signed integer of this width.
    #[inline]
    pub const fn signed(self, bits: u64) -> i64 {
        let unused = 64 - self.bits();
        (bits << unused) as i64 >> unused
    }

    /// The integer type with the same [`bits`](Self::bits).
    #[inline]
    pub const fn as_int(self) -> Type {
        match self {
            Type::F32 => Type::I32,
            Type::F64 | Type::Ptr => Type::I64,
            int => int,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A memory type in a unit's [`Types`]. Every [`Type`] converts into one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TypeRef(u32);
entity_impl!(TypeRef, "type");

impl From<Type> for TypeRef {
    fn from(ty: Type) -> TypeRef {
        TypeRef(ty as u32)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TypeDef {
    Scalar(Type),
    Struct(Vec<TypeRef>),
    /// The element type and the length.
    Array(TypeRef, u64),
}

impl TypeDef {
    /// The types that this one is made of.
    pub fn parts(&self) -> &[TypeRef] {
        match self {
            TypeDef::Scalar(_) => &[],
            TypeDef::Struct(fields) => fields,
            TypeDef::Array(element, _) => std::slice::from_ref(element),
        }
    }

    /// The same shape with each part replaced.
    pub fn map_parts(&self, mut map: impl FnMut(TypeRef) -> TypeRef) -> TypeDef {
        match self {
            TypeDef::Scalar(ty) => TypeDef::Scalar(*ty),
            TypeDef::Struct(fields) => TypeDef::Struct(fields.iter().copied().map(map).collect()),
            TypeDef::Array(element, length) => TypeDef::Array(map(*element), *length),
        }
    }
}

/// Where a type's bytes lie, as in C.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub size: u64,
    pub align: u64,
    /// One per field of a struct.
    pub offsets: Vec<u64>,
}

#[derive(Clone, Debug)]
struct Entry {
    def: TypeDef,
    name: Option<String>,
    depth: u32,
    /// How many parts its definition has in text, where those without names are written out.
    written_parts: u64,
    /// With 4-byte and with 8-byte pointers.
    layouts: [Layout; 2],
}

/// A unit's memory types. The parts of a type always have lower indices than the type itself.
#[derive(Clone, Debug)]
pub struct Types {
    entries: PrimaryMap<TypeRef, Entry>,
    unnamed: FxHashMap<TypeDef, TypeRef>,
    named: FxHashMap<String, TypeRef>,
    pointer_size: u32,
    written_parts: u64,
}

impl Default for Types {
    fn default() -> Types {
        let mut types = Types {
            entries: PrimaryMap::with_capacity(16),
            unnamed: FxHashMap::default(),
            named: FxHashMap::default(),
            pointer_size: 8,
            written_parts: 0,
        };
        for ty in Type::ALL {
            types.push(TypeDef::Scalar(ty), None).expect("scalars are valid types");
        }
        types
    }
}

impl Types {
    /// The unnamed type with this definition.
    pub fn intern(&mut self, def: TypeDef) -> Result<TypeRef, Diagnostic> {
        if let TypeDef::Scalar(ty) = def {
            return Ok(ty.into());
        }
        if let Some(&known) = self.unnamed.get(&def) {
            return Ok(known);
        }
        let ty = self.push(def.clone(), None)?;
        self.unnamed.insert(def, ty);
        Ok(ty)
    }

    /// Declares `type name = def`.
    pub fn define(&mut self, name: &str, def: TypeDef) -> Result<TypeRef, Diagnostic> {
        if !crate::text::is_name(name) || Type::from_name(name).is_some() {
            return Err(Code::BuildBadName.says(format!("'{name}' cannot name a type")));
        }
        if self.named.contains_key(name) {
            return Err(Code::BuildDuplicate.says(format!("type '{name}' is declared twice")));
        }
        let ty = self.push(def, Some(name.to_owned()))?;
        self.named.insert(name.to_owned(), ty);
        Ok(ty)
    }

    fn push(&mut self, def: TypeDef, name: Option<String>) -> Result<TypeRef, Diagnostic> {
        if !def.parts().iter().all(|&part| self.contains(part)) {
            return Err(Code::BuildMisuse.says("a part of this type belongs to another unit"));
        }
        let depth = def.parts().iter().map(|&part| self.entries[part].depth + 1).max().unwrap_or(0);
        let unnamed =
            def.parts().iter().map(|&part| &self.entries[part]).filter(|it| it.name.is_none());
        let written_parts =
            def.parts().len() as u64 + unnamed.map(|it| it.written_parts).sum::<u64>();
        let layouts = [self.lay_out(&def, 4), self.lay_out(&def, 8)];
        match layouts[1].size {
            0 => Err(Code::BuildEmptyType.says("a struct or array cannot be empty")),
            size if size > limits::TYPE_SIZE => Err(Code::BuildLimit
                .says(format!("this type is larger than {} bytes", limits::TYPE_SIZE))),
            _ if depth > limits::TYPE_DEPTH => Err(Self::too_deep()),
            _ if self.written_parts + written_parts > limits::TYPE_PARTS => Err(Code::BuildLimit
                .says(format!(
                    "written out, the types have more than {} parts",
                    limits::TYPE_PARTS
                ))),
            _ => {
                self.written_parts += written_parts;
                Ok(self.entries.push(Entry { def, name, depth, written_parts, layouts }))
            }
        }
    }

    pub(crate) fn too_deep() -> Diagnostic {
        Code::BuildLimit.says(format!("types nest more than {} deep", limits::TYPE_DEPTH))
    }

    fn lay_out(&self, def: &TypeDef, pointer_size: u32) -> Layout {
        let mut layout = Layout { size: 0, align: 1, offsets: Vec::new() };
        match *def {
            TypeDef::Scalar(ty) => {
                layout.size = if ty == Type::Ptr { pointer_size } else { ty.bytes() }.into();
                layout.align = layout.size;
            }
            TypeDef::Array(element, length) => {
                let element = self.layout_with(element, pointer_size);
                layout.size = element.size.saturating_mul(length);
                layout.align = element.align;
            }
            TypeDef::Struct(ref fields) => {
                for &field in fields {
                    let field = self.layout_with(field, pointer_size);
                    let offset = layout.size.next_multiple_of(field.align);
                    layout.offsets.push(offset);
                    layout.size = offset + field.size;
                    layout.align = layout.align.max(field.align);
                }
                layout.size = layout.size.next_multiple_of(layout.align);
            }
        }
        layout
    }

    /// The layout that `ty` has where pointers take 4 or 8 bytes.
    pub fn layout_with(&self, ty: TypeRef, pointer_size: u32) -> &Layout {
        &self.entries[ty].layouts[usize::from(pointer_size == 8)]
    }

    /// The layout of the struct through which a function returns several `results`.
    pub fn results_layout(&self, results: &[Type]) -> Layout {
        let fields = results.iter().map(|&ty| ty.into()).collect();
        self.lay_out(&TypeDef::Struct(fields), self.pointer_size)
    }

    pub fn layout(&self, ty: impl Into<TypeRef>) -> &Layout {
        self.layout_with(ty.into(), self.pointer_size)
    }

    pub fn size_of(&self, ty: impl Into<TypeRef>) -> u64 {
        self.layout(ty).size
    }

    pub fn align_of(&self, ty: impl Into<TypeRef>) -> u64 {
        self.layout(ty).align
    }

    /// The offset of a field that the struct `ty` has.
    pub fn offset_of(&self, ty: TypeRef, field: u32) -> u64 {
        self.layout(ty).offsets[field as usize]
    }

    /// The size, if it is the same on every target. Passes may rely on no other.
    pub fn portable_size(&self, ty: TypeRef) -> Option<u64> {
        let [narrow, wide] = &self.entries[ty].layouts;
        (narrow.size == wide.size).then_some(wide.size)
    }

    /// Bytes in a `ptr` under the current layout.
    pub fn pointer_size(&self) -> u32 {
        self.pointer_size
    }

    pub(crate) fn set_pointer_size(&mut self, size: u32) {
        self.pointer_size = size;
    }

    pub fn contains(&self, ty: TypeRef) -> bool {
        ty.index() < self.entries.len()
    }

    pub fn name(&self, ty: TypeRef) -> Option<&str> {
        self.entries[ty].name.as_deref()
    }

    /// The built-in or declared type with this name.
    pub fn find(&self, name: &str) -> Option<TypeRef> {
        Type::from_name(name).map(TypeRef::from).or_else(|| self.named.get(name).copied())
    }

    /// Every type, parts first, starting with the scalars.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (TypeRef, &TypeDef)> {
        self.entries.iter().map(|(ty, entry)| (ty, &entry.def))
    }
}

impl std::ops::Index<TypeRef> for Types {
    type Output = TypeDef;

    fn index(&self, ty: TypeRef) -> &TypeDef {
        &self.entries[ty].def
    }
}
