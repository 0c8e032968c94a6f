//! The program's memory: separate objects, each with a life, bytes and a mark per byte.
//!
//! A pointer reaches its object through the [`ObjectId`] that it carries, never through its number.

use crate::cell::{Cell, Origin, each, low_bytes, mark, reason_for};
use crate::{Interrupt, Reason};
use esper_ir::entity::EntityRef;
use esper_ir::{Code, Decls, Image, Linkage, Symbol, Types};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// Unused addresses after each object. Also the alignment of every object.
const GAP: u64 = 16;
const FIRST_ADDRESS: u64 = 0x1_0000;
/// Extra bytes in each buffer, so that any access can move a whole word.
const PADDING: usize = 8;
/// A dead object keeps buffers up to this size for its successor.
const KEPT_BUFFER: u64 = 4096;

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

/// Bytes that an access was found to be allowed to touch.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    index: usize,
    offset: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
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
    /// The origin of bytes that are marked as parts, by the address of the part at position 0.
    origins: FxHashMap<u64, Origin>,
    /// The objects whose addresses the host has seen.
    exposed: BTreeMap<u64, ObjectId>,
    next_address: u64,
    used: u64,
    limit: u64,
}

impl Memory {
    /// If the globals alone pass `limit`, they get no contents and [`is_full`](Self::is_full) holds.
    pub fn new(decls: &Decls, types: &Types, limit: u64) -> Memory {
        let pointer_size = types.pointer_size();
        let mut memory = Memory {
            pointer_size,
            unspecified: None,
            lent: Vec::new(),
            objects: Vec::with_capacity(decls.symbols().len() + 8),
            images: Vec::with_capacity(decls.symbols().len()),
            reusable: Vec::new(),
            origins: FxHashMap::default(),
            exposed: BTreeMap::new(),
            next_address: FIRST_ADDRESS,
            used: 0,
            limit: limit.min(low_bytes(pointer_size) >> 1),
        };
        for decl in decls.symbols().values() {
            let (kind, image) = match decl.global() {
                None => (Kind::Function, Image::default()),
                Some(global) if decl.linkage == Linkage::Extern => {
                    let size = types.size_of(global.ty);
                    (Kind::ExternGlobal, Image { size, ..Image::default() })
                }
                Some(global) if global.is_const => (Kind::Constant, global.image(types)),
                Some(global) => (Kind::Variable, global.image(types)),
            };
            let (base, size) = (memory.next_address, image.size);
            memory.next_address += size.next_multiple_of(GAP) + GAP;
            memory.used += size;
            memory.objects.push(Object { kind, base, size, ..Object::default() });
            memory.images.push(image);
        }
        for index in 0..memory.images.len() {
            if matches!(memory.objects[index].kind, Kind::Variable | Kind::Constant)
                && !memory.is_full()
            {
                memory.initialise(index);
            }
        }
        memory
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
        if !self.has_room_for(size.saturating_add(GAP)) {
            return None;
        }
        let class = size_class(size);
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
        self.used += size + GAP;
        let object = &mut self.objects[index as usize];
        (object.kind, object.size) = (kind, size);
        if size > KEPT_BUFFER {
            object.bytes = vec![0; size as usize + PADDING];
        } else {
            object.bytes.resize(size as usize + PADDING, 0);
        }
        object.marks.clear();
        object.marks.resize(size as usize + PADDING, mark::UNINITIALISED);
        let id = ObjectId { index, generation: object.generation };
        Some(Cell::address(id, object.base, self.pointer_size))
    }

    /// Ends the life of an allocated object.
    pub fn release(&mut self, id: ObjectId) {
        let object = &mut self.objects[id.index as usize];
        object.kind = Kind::Dead;
        object.generation += 1;
        self.used -= object.size + GAP;
        if std::mem::take(&mut object.is_exposed) {
            self.exposed.remove(&object.base);
        }
        if object.size > KEPT_BUFFER {
            (object.bytes, object.marks) = Default::default();
        }
        if object.generation < u32::MAX {
            let class = size_class(object.size);
            self.reusable.resize_with(self.reusable.len().max(class + 1), Vec::new);
            self.reusable[class].push(id.index);
        }
    }

    /// The object that `pointer` came from, if it came from one.
    #[inline]
    fn provenance(&mut self, pointer: &Cell) -> Result<Option<ObjectId>, Interrupt> {
        if !pointer.is_exact_address(self.pointer_size) {
            pointer.taint()?;
            if !pointer.is_address(self.pointer_size) {
                return Ok(None);
            }
            self.depend_on(pointer.any_mark());
        }
        Ok(Some(pointer.origin.object))
    }

    /// The live object of this kind whose start `pointer` points to.
    pub fn start_of(&mut self, pointer: &Cell, kind: Kind) -> Result<Option<ObjectId>, Interrupt> {
        Ok(self.provenance(pointer)?.filter(|&id| {
            self.live(id).is_some_and(|object| object.kind == kind && object.base == pointer.bits)
        }))
    }

    /// Checks an access of `length` bytes, which is at least 1.
    #[inline]
    pub fn locate(
        &mut self,
        pointer: &Cell,
        length: u64,
        access: Access,
    ) -> Result<Place, Interrupt> {
        let Some(id) = self.provenance(pointer)? else {
            return Err(no_object(pointer));
        };
        let object = &mut self.objects[id.index as usize];
        let offset = pointer.bits.wrapping_sub(object.base);
        let is_allowed = match object.kind {
            Kind::Variable | Kind::Slot | Kind::Heap => true,
            Kind::Constant => access == Access::Read,
            _ => false,
        };
        let is_inside = length <= object.size && offset <= object.size - length;
        if !is_allowed || !is_inside || object.generation != id.generation {
            return Err(self.refusal(id, offset, length, is_inside));
        }
        object.is_written |= access == Access::Write;
        Ok(Place { index: id.index as usize, offset: offset as usize })
    }

    #[cold]
    fn refusal(&self, id: ObjectId, offset: u64, length: u64, is_inside: bool) -> Interrupt {
        Interrupt::from(match self.live(id) {
            None => Code::ExecDangling.says("this memory was freed, or its function has returned"),
            Some(Object { kind: Kind::ExternGlobal, .. }) => {
                Code::ExecUnboundExtern.says("the VM has no contents for an extern global")
            }
            Some(_) if is_inside => Code::ExecConstStore.says("this writes to a const global"),
            Some(Object { size, .. }) => Code::ExecOutOfBounds.says(format!(
                "an access of {length} bytes at offset {} is outside its object of {size} bytes",
                offset as i64
            )),
        })
    }

    #[inline]
    pub fn load(&self, place: Place, width: u32) -> Cell {
        let object = &self.objects[place.index];
        let read = |buffer: &[u8]| word(&buffer[place.offset..]) & low_bytes(width);
        let mut cell = Cell { marks: read(&object.marks), ..Cell::known(read(&object.bytes)) };
        if let Some(shift) = first_part_shift(cell.marks) {
            cell.origin = self.origins[&self.address(place).wrapping_add_signed(shift)];
            let mut marks = cell.marks.to_le_bytes();
            for (index, mark) in marks.iter_mut().enumerate() {
                if *mark & mark::PART != 0 && part_shift(index, *mark) != shift {
                    *mark = mark::parted(*mark);
                }
            }
            cell.marks = u64::from_le_bytes(marks);
        }
        cell
    }

    #[inline]
    pub fn store(&mut self, place: Place, width: u32, cell: &Cell) {
        if let Some(shift) = first_part_shift(cell.marks) {
            self.set_origin(place, shift, cell.origin);
        }
        let object = &mut self.objects[place.index];
        for (buffer, new) in [(&mut object.bytes, cell.bits), (&mut object.marks, cell.marks)] {
            let target = &mut buffer[place.offset..place.offset + 8];
            let merged = word(target) & !low_bytes(width) | new;
            target.copy_from_slice(&merged.to_le_bytes());
        }
    }

    /// Claims the bytes from `shift` past `place` for `origin`, and parts what is left of another.
    fn set_origin(&mut self, place: Place, shift: i64, origin: Origin) {
        let start = self.address(place).wrapping_add_signed(shift);
        if self.origins.insert(start, origin) == Some(origin) {
            return;
        }
        let marks = &mut self.objects[place.index].marks;
        for position in 0..8 {
            let offset = place.offset.wrapping_add_signed(shift as isize + position as isize);
            if let Some(mark) = marks.get_mut(offset)
                && *mark & mark::PART != 0
                && *mark & mark::POSITION == position
            {
                *mark = mark::parted(*mark);
            }
        }
    }

    fn address(&self, place: Place) -> u64 {
        self.objects[place.index].base + place.offset as u64
    }

    /// The bytes at `place`, and their marks.
    pub fn contents(&self, place: Place, length: usize) -> (&[u8], &[u8]) {
        let object = &self.objects[place.index];
        (&object.bytes[place.range(length)], &object.marks[place.range(length)])
    }

    /// The bytes at `place`, to be overwritten by bytes that are all marked with `taint`.
    pub fn overwrite(&mut self, place: Place, length: usize, taint: u8) -> &mut [u8] {
        let object = &mut self.objects[place.index];
        object.marks[place.range(length)].fill(taint);
        &mut object.bytes[place.range(length)]
    }

    pub fn copy(&mut self, to: Place, from: Place, length: usize) {
        let (_, marks) = self.contents(from, length);
        let mut origins: Vec<(i64, Origin)> = Vec::new();
        for (index, &mark) in marks.iter().enumerate().filter(|&(_, mark)| mark & mark::PART != 0) {
            let shift = part_shift(index, mark);
            if origins.last().is_none_or(|&(last, _)| last != shift) {
                origins.push((shift, self.origins[&self.address(from).wrapping_add_signed(shift)]));
            }
        }
        // The source is read before any origin changes, since the two may overlap.
        let (bytes, marks) = self.contents(from, length);
        let moved = smallvec::SmallVec::<[u8; 256]>::from_slice;
        let (bytes, marks) = (moved(bytes), moved(marks));
        for (shift, origin) in origins {
            self.set_origin(to, shift, origin);
        }
        self.overwrite(to, length, 0).copy_from_slice(&bytes);
        self.objects[to.index].marks[to.range(length)].copy_from_slice(&marks);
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

impl Place {
    fn range(self, length: usize) -> Range<usize> {
        self.offset..self.offset + length
    }
}

fn size_class(size: u64) -> usize {
    size.max(GAP).next_power_of_two().trailing_zeros() as usize
}

#[inline]
fn word(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().expect("buffers are padded"))
}

/// Where the whole starts, if byte `index` is a part with this mark.
fn part_shift(index: usize, mark: u8) -> i64 {
    index as i64 - i64::from(mark & mark::POSITION)
}

#[inline]
fn first_part_shift(marks: u64) -> Option<i64> {
    let parts = marks & each(mark::PART);
    let index = parts.trailing_zeros() as usize / 8;
    (parts != 0).then(|| part_shift(index, marks.to_le_bytes()[index]))
}

#[cold]
fn no_object(pointer: &Cell) -> Interrupt {
    let message = match pointer {
        Cell { bits: 0, marks: 0, .. } => "this is an access through a null pointer",
        _ => "this is an access through a pointer that came from no object",
    };
    Code::ExecOutOfBounds.says(message).into()
}
