//! Collects the code of one function, and gives each jump the shortest form that reaches.
//!
//! Jumps take no room until [`Assembler::finish`], so positions are [`Mark`]s until then.

use crate::object::{FrameRule, Object, Reloc, RelocKind, Target};
use esper_ir::{Loc, Symbol};

/// Growing one jump can put another out of reach. After this many rounds, all of them grow.
const ROUNDS: usize = 8;
/// In bytes, on any processor.
const LONGEST_JUMP: u64 = 8;

/// A processor's jumps. What a `kind` means is its own affair.
pub trait Jumps {
    const ALWAYS: u32;

    /// The conditional jump that is taken exactly when `kind` is not.
    fn opposite(kind: u32) -> u32;
    /// The bytes that it takes to jump `distance` from the start of the jump.
    fn jump_size(kind: u32, distance: i64) -> u32;
    fn write_jump(out: &mut Vec<u8>, kind: u32, size: u32, distance: i64);
    /// The most bytes that one function may take.
    const REACH: u64;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Label(pub u32);

#[derive(Clone, Copy, Default)]
pub struct Mark {
    /// The bytes before it, not counting jumps.
    offset: u32,
    jumps: u32,
}

struct Jump {
    offset: u32,
    kind: u32,
    target: Label,
    size: u32,
}

struct TableEntry {
    table: Mark,
    index: u32,
    target: Label,
}

/// A call that unwinds to a landing pad.
pub struct CallSite {
    pub start: Mark,
    pub end: Mark,
    pub pad: Label,
}

#[derive(Default)]
pub struct Assembler {
    pub code: Vec<u8>,
    labels: Vec<Mark>,
    jumps: Vec<Jump>,
    /// For each number of jumps, their total size.
    growth: Vec<u32>,
    entries: Vec<TableEntry>,
    relocs: Vec<(Mark, RelocKind, Symbol, i32)>,
    pub frame_rules: Vec<(Mark, FrameRule)>,
    pub call_sites: Vec<CallSite>,
    pub lines: Vec<(Mark, Loc)>,
}

impl Assembler {
    /// Starts a function whose first `labels` labels exist already.
    pub fn start(&mut self, labels: usize) {
        self.code.clear();
        crate::machine::refill(&mut self.labels, labels, Mark::default());
        self.jumps.clear();
        self.entries.clear();
        self.relocs.clear();
        self.frame_rules.clear();
        self.call_sites.clear();
        self.lines.clear();
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { offset: self.code.len() as u32, jumps: self.jumps.len() as u32 }
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(Mark::default());
        Label(self.labels.len() as u32 - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0 as usize] = self.mark();
    }

    pub fn jump(&mut self, kind: u32, target: Label) {
        self.jumps.push(Jump { offset: self.code.len() as u32, kind, target, size: 0 });
    }

    /// Adds the distance from here to each target, in 32 bits.
    pub fn table(&mut self, targets: impl Iterator<Item = Label>) {
        let table = self.mark();
        for (index, target) in (0..).zip(targets) {
            self.entries.push(TableEntry { table, index, target });
            self.code.extend_from_slice(&[0; 4]);
        }
    }

    /// Relocates the bytes that come next.
    pub fn relocate(&mut self, kind: RelocKind, symbol: Symbol, addend: i32) {
        self.relocs.push((self.mark(), kind, symbol, addend));
    }

    /// The symbols that the code refers to.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        self.relocs.iter().map(|&(_, _, symbol, _)| symbol)
    }

    /// Tells unwinders what the last instruction did.
    pub fn describe(&mut self, rule: FrameRule) {
        self.frame_rules.push((self.mark(), rule));
    }

    /// Once the function is finished, how far into it `mark` is.
    #[inline]
    pub fn offset(&self, mark: Mark) -> u32 {
        mark.offset + self.growth[mark.jumps as usize]
    }

    pub fn label_offset(&self, label: Label) -> u32 {
        self.offset(self.labels[label.0 as usize])
    }

    /// Appends the code and its relocations to the open section. Returns the size of the code, or
    /// nothing if it is too large.
    pub fn finish<J: Jumps>(&mut self, object: &mut Object) -> Option<u32> {
        if self.code.len() as u64 + self.jumps.len() as u64 * LONGEST_JUMP > J::REACH {
            return None;
        }
        self.size_jumps::<J>();
        let out = &mut object.bytes;
        let (start, mut copied) = (out.len(), 0);
        for jump in &self.jumps {
            out.extend_from_slice(&self.code[copied..jump.offset as usize]);
            copied = jump.offset as usize;
            let distance = i64::from(self.label_offset(jump.target)) - (out.len() - start) as i64;
            J::write_jump(out, jump.kind, jump.size, distance);
        }
        out.extend_from_slice(&self.code[copied..]);
        for entry in &self.entries {
            let table = self.offset(entry.table);
            let distance = self.label_offset(entry.target).wrapping_sub(table);
            out[start + (table + 4 * entry.index) as usize..][..4]
                .copy_from_slice(&distance.to_le_bytes());
        }
        object.relocs.extend(self.relocs.iter().map(|&(mark, kind, symbol, addend)| Reloc {
            offset: self.offset(mark),
            kind,
            target: Target::Symbol(symbol),
            addend: addend.into(),
        }));
        Some((out.len() - start) as u32)
    }

    fn size_jumps<J: Jumps>(&mut self) {
        self.jumps.iter_mut().for_each(|jump| jump.size = J::jump_size(jump.kind, 0));
        for round in 0.. {
            self.growth.clear();
            self.growth.push(0);
            self.growth.extend(self.jumps.iter().scan(0, |total, jump| {
                *total += jump.size;
                Some(*total)
            }));
            let mut has_grown = false;
            for index in 0..self.jumps.len() {
                let jump = &self.jumps[index];
                let from = jump.offset + self.growth[index];
                let distance = i64::from(self.label_offset(jump.target)) - i64::from(from);
                let size =
                    J::jump_size(jump.kind, if round < ROUNDS { distance } else { i64::MAX / 2 });
                if size > jump.size {
                    (self.jumps[index].size, has_grown) = (size, true);
                }
            }
            if !has_grown {
                break;
            }
        }
    }
}
