//! Follows `field` and `index` into an object by its types, so that the part reached is the same on
//! every target.

use esper_ir::{Init, Layout, Type, TypeDef, TypeRef, Types};

/// A part of an object. The offset is for 8-byte pointers, and only serves to tell parts apart.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    ty: TypeRef,
    pub offset: u64,
}

fn layout(types: &Types, ty: TypeRef) -> &Layout {
    types.layout_with(ty, 8)
}

impl Part {
    pub fn whole(ty: TypeRef) -> Part {
        Part { ty, offset: 0 }
    }

    /// The types of everything that starts where this part does, outermost first.
    fn starting_here(self, types: &Types) -> impl Iterator<Item = TypeRef> {
        std::iter::successors(Some(self.ty), |&ty| types[ty].parts().first().copied())
    }

    pub fn field(self, types: &Types, ty: TypeRef, field: u32) -> Option<Part> {
        self.starting_here(types).find(|&here| here == ty)?;
        let offset = self.offset + layout(types, ty).offsets[field as usize];
        Some(Part { ty: types[ty].parts()[field as usize], offset })
    }

    pub fn element(self, types: &Types, ty: TypeRef, index: i64) -> Option<Part> {
        let index = u64::try_from(index).ok()?;
        self.starting_here(types).find(|&here| match types[here] {
            TypeDef::Array(element, length) if element == ty => index < length,
            _ => here == ty && index == 0,
        })?;
        Some(Part { ty, offset: self.offset + index * layout(types, ty).size })
    }

    /// Whether an access of type `ty` here covers exactly one declared scalar.
    pub fn starts_with(self, types: &Types, ty: Type) -> bool {
        self.starting_here(types).last().is_some_and(|last| types[last] == TypeDef::Scalar(ty))
    }

    /// The bits that the scalar here gets from the initialiser of the whole object.
    pub fn initial(self, types: &Types, mut ty: TypeRef, mut init: &Init) -> Option<u64> {
        let mut offset = self.offset;
        loop {
            let items = match *init {
                Init::Zero => return Some(0),
                Init::Scalar(bits) => return Some(bits),
                Init::Bytes(ref bytes) => return Some(bytes[offset as usize].into()),
                Init::Address(..) => return None,
                Init::List(ref items) => items,
            };
            let index;
            (index, ty, offset) = match types[ty] {
                TypeDef::Array(element, _) => {
                    let size = layout(types, element).size;
                    ((offset / size) as usize, element, offset % size)
                }
                ref def => {
                    let offsets = &layout(types, ty).offsets;
                    let field = offsets.partition_point(|&start| start <= offset) - 1;
                    (field, def.parts()[field], offset - offsets[field])
                }
            };
            init = &items[index];
        }
    }
}
