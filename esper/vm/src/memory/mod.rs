//! The program's memory: separate objects, each with a life, bytes and a mark per byte.
//!
//! A pointer reaches its object through the [`ObjectId`] that it carries, never through its number.

mod access;

pub(crate) use access::{Access, Place};

use crate::cell::{Cell, Origin, low_bytes, mark, reason_for};
use crate::{Interrupt, Reason};
use esper_ir::entity::EntityRef;
use esper_ir::{Decls, Image, Linkage, Symbol, Types, limits};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Unused addresses after each object. Also the alignment of every object.
const GAP: u64 = 16;
const FIRST_ADDRESS: u64 = 0x1_0000;
/// Extra bytes in each buffer, so that any access can move a whole word.
const PADDING: usize = 8;
/// A dead object keeps buffers up to this size for its successor.
const KEPT_BUFFER: u64 = 4096;
/// Larger ones, up to this size, are kept for the next large object, since fresh pages are slow.
const SPARE_BUFFER: u64 = 16 << 20;
/// What an allocation counts as beyond its size, for its entry in the table of objects.
const OVERHEAD: u64 = 64;
/// After taking this much more of the process's memory, the VM asks whether there is any left.
const TAKEN_ON_TRUST: u64 = 8 << 20;

/// A place in the table of objects, and which of that place's successive objects is meant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ObjectId {
    index: u32,
    generation: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Dead,
    Variable,
    Constant,
    Slot,
    Heap,
    Function,
    ExternGlobal,
    Exception,
}

#[derive(Default)]
pub(crate) struct Object {
    pub kind: Kind,
    pub base: u64,
    pub size: u64,
    generation: u32,
    is_written: bool,
    is_exposed: bool,
    bytes: Vec<u8>,
    marks: Vec<u8>,
}

pub(crate) struct Memory {
    pub pointer_size: u32,
    /// The first reason why the run in progress is not comparable.
    pub unspecified: Option<Reason>,
    /// The pointer arguments of the extern that is running.
    pub lent: Vec<Cell>,
    /// The unit's symbols, by index, then everything that was allocated.
    objects: Vec<Object>,
    /// The initial contents of each symbol.
    images: Vec<Image>,
    /// Dead objects, by the logarithm of the room at their address.
    reusable: Vec<Vec<u32>>,
    /// The bytes and marks of the large object that died last.
    spare: (Vec<u8>, Vec<u8>),
    /// The origin of bytes that are marked as parts, by the address of the part at position 0.
    origins: FxHashMap<u64, Origin>,
    /// The objects whose addresses the host has seen.
    exposed: BTreeMap<u64, ObjectId>,
    next_address: u64,
    used: u64,
    limit: u64,
    taken_on_trust: u64,
}

impl Memory {
    /// If there is no room for the globals, they get no contents and [`is_full`](Self::is_full) holds.
    pub fn new(decls: &Decls, types: &Types, limit: u64) -> Memory {
        let pointer_size = types.pointer_size();
        let mut memory = Memory {
            pointer_size,
            unspecified: None,
            lent: Vec::new(),
            objects: Vec::with_capacity(decls.symbols().len() + 8),
            images: Vec::with_capacity(decls.symbols().len()),
            reusable: Vec::new(),
            spare: Default::default(),
            origins: FxHashMap::default(),
            exposed: BTreeMap::new(),
            next_address: FIRST_ADDRESS,
            used: 0,
            limit: limit.min(low_bytes(pointer_size) >> 1),
            taken_on_trust: 0,
        };
        for decl in decls.symbols().values() {
            let kind = match decl.global() {
                None => Kind::Function,
                Some(_) if decl.linkage == Linkage::Extern => Kind::ExternGlobal,
                Some(global) if global.is_const => Kind::Constant,
                Some(_) => Kind::Variable,
            };
            let size = decl.global().map_or(0, |global| types.size_of(global.ty));
            memory.objects.push(Object {
                kind,
                base: memory.next_address,
                size,
                ..Object::default()
            });
            memory.next_address += size.next_multiple_of(GAP) + GAP;
            memory.used += size;
        }
        let images = memory.used.min(limits::DATA_SIZE);
        if memory.is_full() || !memory.can_take(2 * memory.used + images) {
            memory.limit = 0;
            return memory;
        }
        for (index, decl) in decls.symbols().values().enumerate() {
            memory.images.push(decl.global().map(|global| global.image(types)).unwrap_or_default());
            if matches!(memory.objects[index].kind, Kind::Variable | Kind::Constant) {
                memory.initialise(index);
            }
        }
        memory
    }

    /// Whether the process can have `bytes` more, and still grow its tables and report an error.
    /// Under a cap on its memory, the allocator would otherwise abort it.
    fn can_take(&mut self, bytes: u64) -> bool {
        self.taken_on_trust += bytes;
        if self.taken_on_trust < TAKEN_ON_TRUST {
            return true;
        }
        let table = self.objects.capacity() * size_of::<Object>();
        let mut trial = Vec::<u8>::new();
        let has_room =
            trial.try_reserve_exact((bytes + 4 * TAKEN_ON_TRUST) as usize + table).is_ok();
        std::hint::black_box(trial);
        if has_room {
            self.taken_on_trust = 0;
        }
        has_room
    }

    fn initialise(&mut self, index: usize) {
        let object = &mut self.objects[index];
        for buffer in [&mut object.bytes, &mut object.marks] {
            if buffer.is_empty() || object.size > KEPT_BUFFER {
                // Fresh zeroes cost nothing until they are touched.
                *buffer = vec![0; object.size as usize + PADDING];
            } else {
                buffer.fill(0);
            }
        }
        let image = std::mem::take(&mut self.images[index]);
        object.bytes[..image.bytes.len()].copy_from_slice(&image.bytes);
        object.is_written = false;
        for pointer in &image.pointers {
            let target = self.address_of(pointer.symbol);
            let bits = target.bits.wrapping_add_signed(pointer.addend) & self.pointer_mask();
            let place = Place { index, offset: pointer.offset as usize };
            self.store(place, self.pointer_size, &target.moved(bits, self.pointer_size, 0));
        }
        self.images[index] = image;
    }

    /// Back to the initial globals and nothing else.
    pub fn reset(&mut self) {
        for index in 0..self.objects.len() {
            match self.objects[index] {
                Object { kind: Kind::Variable, is_written: true, .. } => self.initialise(index),
                Object { kind: Kind::Heap, generation, .. } => {
                    self.release(ObjectId { index: index as u32, generation });
                }
                _ => {}
            }
        }
    }

    pub fn pointer_mask(&self) -> u64 {
        low_bytes(self.pointer_size)
    }

    pub fn is_full(&self) -> bool {
        self.used > self.limit
    }

    pub fn has_room_for(&self, bytes: u64) -> bool {
        self.used.saturating_add(bytes) <= self.limit
    }

    pub fn not_comparable(&mut self, reason: Reason) {
        self.unspecified.get_or_insert(reason);
    }

    /// Notes that what the run shows now depends on something with this taint.
    pub fn depend_on(&mut self, taint: u8) {
        self.unspecified = self.unspecified.or(reason_for(taint));
    }

    /// The bits of a value that the run is about to depend on.
    #[inline]
    pub fn observe(&mut self, cell: &Cell) -> Result<u64, Interrupt> {
        if cell.marks != 0 {
            self.depend_on(cell.taint()?);
        }
        Ok(cell.bits)
    }

    #[inline]
    pub fn address_of(&self, symbol: Symbol) -> Cell {
        let id = ObjectId { index: symbol.as_u32(), generation: 0 };
        Cell::address(id, self.objects[symbol.index()].base, self.pointer_size)
    }

    /// The symbol whose object this is.
    pub fn symbol(id: ObjectId) -> Symbol {
        Symbol::from_u32(id.index)
    }

    #[inline]
    pub fn live(&self, id: ObjectId) -> Option<&Object> {
        Some(&self.objects[id.index as usize]).filter(|object| object.generation == id.generation)
    }

    /// A pointer to `size` new, uninitialised bytes, if there is room.
    pub fn allocate(&mut self, kind: Kind, size: u64) -> Option<Cell> {
        if !self.has_room_for(size.saturating_add(OVERHEAD)) {
            return None;
        }
        let class = size_class(size);
        let is_new = size > KEPT_BUFFER || self.reusable.get(class).is_none_or(Vec::is_empty);
        if is_new && !self.can_take(2 * (size + OVERHEAD)) {
            return None;
        }
        let index = match self.reusable.get_mut(class).and_then(Vec::pop) {
            Some(index) => index,
            None => {
                let base = self.next_address;
                let end = base.checked_add((1 << class) + GAP);
                self.next_address = end.filter(|&end| end <= self.pointer_mask())?;
                self.objects.push(Object { base, ..Object::default() });
                self.objects.len() as u32 - 1
            }
        };
        self.used += size + OVERHEAD;
        let object = &mut self.objects[index as usize];
        (object.kind, object.size) = (kind, size);
        let length = size as usize + PADDING;
        if size <= KEPT_BUFFER {
            object.bytes.resize(length, 0);
        } else if (length..2 * length).contains(&self.spare.0.len()) {
            (object.bytes, object.marks) = std::mem::take(&mut self.spare);
        } else {
            object.bytes = vec![0; length];
        }
        object.marks.clear();
        object.marks.resize(length, mark::UNINITIALISED);
        let id = ObjectId { index, generation: object.generation };
        Some(Cell::address(id, object.base, self.pointer_size))
    }

    /// Ends the life of an allocated object.
    pub fn release(&mut self, id: ObjectId) {
        let object = &mut self.objects[id.index as usize];
        object.kind = Kind::Dead;
        object.generation += 1;
        self.used -= object.size + OVERHEAD;
        if std::mem::take(&mut object.is_exposed) {
            self.exposed.remove(&object.base);
        }
        if object.size > KEPT_BUFFER {
            let buffers = (std::mem::take(&mut object.bytes), std::mem::take(&mut object.marks));
            if object.size <= SPARE_BUFFER {
                self.spare = buffers;
            }
        }
        if object.generation < u32::MAX {
            let class = size_class(object.size);
            self.reusable.resize_with(self.reusable.len().max(class + 1), Vec::new);
            self.reusable[class].push(id.index);
        }
    }

    /// Lets the host, which sees only numbers, find the object of `pointer` again.
    pub fn expose(&mut self, pointer: &Cell) -> Result<u64, Interrupt> {
        match self.provenance(pointer)? {
            Some(id) if self.live(id).is_some() => {
                let object = &mut self.objects[id.index as usize];
                if !std::mem::replace(&mut object.is_exposed, true) {
                    self.exposed.insert(object.base, id);
                }
                Ok(pointer.bits)
            }
            Some(_) => Ok(pointer.bits),
            None => self.observe(pointer),
        }
    }

    /// The pointer that the host means by `address`.
    pub fn recognise(&self, address: u64) -> Cell {
        match self.exposed.range(..=address).next_back() {
            Some((base, &id)) if address - base <= self.objects[id.index as usize].size => {
                Cell::address(id, address, self.pointer_size)
            }
            _ => Cell::known(address & self.pointer_mask()),
        }
    }
}

fn size_class(size: u64) -> usize {
    size.max(GAP).next_power_of_two().trailing_zeros() as usize
}
