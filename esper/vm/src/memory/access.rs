//! Checks each access, and moves bytes together with their marks and origins.

use super::{KEPT_BUFFER, Kind, Memory, Object, ObjectId};
use crate::Interrupt;
use crate::cell::{Cell, Origin, each, low_bytes, mark};
use crate::host::memory_limit;
use esper_ir::Code;
use std::ops::Range;

/// Bytes that an access was found to be allowed to touch.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(super) index: usize,
    pub(super) offset: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

impl Memory {
    /// The object that `pointer` came from, if it came from one.
    #[inline]
    pub(super) fn provenance(&mut self, pointer: &Cell) -> Result<Option<ObjectId>, Interrupt> {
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

    pub fn copy(&mut self, to: Place, from: Place, length: usize) -> Result<(), Interrupt> {
        let (_, marks) = self.contents(from, length);
        if marks.iter().fold(0, |all, mark| all | mark) & mark::PART != 0 {
            return self.copy_with_origins(to, from, length);
        }
        if let Ok([target, source]) = self.objects.get_disjoint_mut([to.index, from.index]) {
            target.bytes[to.range(length)].copy_from_slice(&source.bytes[from.range(length)]);
            target.marks[to.range(length)].copy_from_slice(&source.marks[from.range(length)]);
        } else {
            let object = &mut self.objects[to.index];
            object.bytes.copy_within(from.range(length), to.offset);
            object.marks.copy_within(from.range(length), to.offset);
        }
        Ok(())
    }

    fn copy_with_origins(
        &mut self,
        to: Place,
        from: Place,
        length: usize,
    ) -> Result<(), Interrupt> {
        if length as u64 > KEPT_BUFFER && !self.can_take(2 * length as u64) {
            return Err(memory_limit());
        }
        let (_, marks) = self.contents(from, length);
        let mut origins: Vec<(i64, Origin)> = Vec::new();
        for (index, &mark) in marks.iter().enumerate().filter(|&(_, mark)| mark & mark::PART != 0) {
            let shift = part_shift(index, mark);
            if origins.last().is_none_or(|&(last, _)| last != shift) {
                origins.try_reserve(1).map_err(|_| memory_limit())?;
                origins.push((shift, self.origins[&self.address(from).wrapping_add_signed(shift)]));
            }
        }
        self.reserve_origins(origins.len())?;
        // The source is read before any origin changes, since the two may overlap.
        let (bytes, marks) = self.contents(from, length);
        let moved = smallvec::SmallVec::<[u8; 256]>::from_slice;
        let (bytes, marks) = (moved(bytes), moved(marks));
        for (shift, origin) in origins {
            self.set_origin(to, shift, origin);
        }
        self.overwrite(to, length, 0).copy_from_slice(&bytes);
        self.objects[to.index].marks[to.range(length)].copy_from_slice(&marks);
        Ok(())
    }

    /// To be called before storing `count` addresses or NaNs.
    #[inline]
    pub fn reserve_origins(&mut self, count: usize) -> Result<(), Interrupt> {
        self.origins.try_reserve(count).map_err(|_| memory_limit())
    }
}

impl Place {
    fn range(self, length: usize) -> Range<usize> {
        self.offset..self.offset + length
    }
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
