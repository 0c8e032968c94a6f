//! Writes the file, with the final value of each reference.

use super::commands::Tables;
use super::layout::{Layout, Part};
use super::plan::{Plan, Spot, is_in_image};
use super::rules::{self, Operand, Rule};
use super::{Machine, signature, unwind};
use crate::Options;
use crate::bytes::Put;
use crate::live::Live;
use crate::program::{Atom, AtomId, Class, Definition, Program, Reference, SymbolId};
use crate::resolve::ERROR_LIMIT;
use crate::sections::check_file_size;
use esper_ir::{Code, Diagnostic, Diagnostics};
use std::ops::Range;

/// All that the phases have found.
pub struct Linker<'p, 'a> {
    pub program: &'p Program<'a>,
    pub live: &'p Live,
    pub options: &'p Options,
    pub machine: &'p Machine,
    pub plan: Plan,
    pub unwind: unwind::Table,
    pub layout: Layout<'a>,
}

/// Appends a table of `__LINKEDIT`. Apple's tools want them aligned, and with no gap between.
pub fn table(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> Range<usize> {
    let start = out.len();
    write(out);
    start..out.pad(8).len()
}

impl Linker<'_, '_> {
    pub fn write(&self) -> Result<Vec<u8>, Diagnostics> {
        let Linker { program, plan, layout, .. } = self;
        // Room that stays unused costs nothing, and the symbols then need no second copy of it all.
        let size = layout.file_size as usize;
        let mut out = Vec::with_capacity(size + size / 64 + 64 * program.symbols.len());
        out.resize(size, 0);
        let mut errors = Diagnostics::default();
        for section in layout.sections.iter().filter(|section| section.part.is_stored()) {
            let bytes = section.bytes_in(&mut out);
            match section.part {
                Part::Code => bytes.fill(self.machine.filler),
                Part::Stubs => self.write_stubs(bytes, section.address)?,
                Part::UnwindIndex => bytes.copy_from_slice(&self.unwind_info()),
                Part::Got => {
                    for (slot, &symbol) in
                        bytes.as_chunks_mut().0.iter_mut().zip(&plan.slots.symbols)
                    {
                        *slot = self.address(symbol).to_le_bytes();
                    }
                }
                _ => {}
            }
            section.write_atoms(program, &layout.places, &mut out, |id, atom, bytes| {
                self.relocate(id, atom, bytes, &mut errors);
            });
        }

        let mut tables = Tables {
            rebases: table(&mut out, |out| self.put_rebases(out)),
            binds: table(&mut out, |out| self.put_binds(out)),
            ..Tables::default()
        };
        self.put_symbols(&mut out, &mut tables);
        let signed = out.pad(signature::ALIGN).len();
        tables.signature = signed..signed + self.signature_size(signed);
        check_file_size(tables.signature.end as u64)?;
        let (headers, uuid) = self.headers(&tables);
        out[..headers.len()].copy_from_slice(&headers);
        self.sign(&mut out, uuid);
        errors.or(out)
    }

    /// 0 for what is imported or missing.
    #[inline]
    pub fn address(&self, symbol: SymbolId) -> u64 {
        match self.program.symbols[symbol].definition {
            Definition::Atom(atom, offset) => self.layout.address(atom) + offset,
            Definition::Absolute(value) => value,
            Definition::Bound(_) => self.layout.base,
            _ => 0,
        }
    }

    pub fn spot(&self, spot: Spot) -> u64 {
        match spot {
            Spot::Atom(atom, offset) => self.layout.address(atom) + u64::from(offset),
            Spot::Slot(slot) => self.layout.start(Part::Got) + u64::from(slot) * 8,
        }
    }

    fn slot(&self, symbol: SymbolId) -> u64 {
        self.spot(Spot::Slot(self.plan.slots.numbers[&symbol]))
    }

    fn write_stubs(&self, out: &mut [u8], start: u64) -> Result<(), Diagnostic> {
        let (code, fields) = self.machine.stub;
        for (index, &symbol) in self.plan.stubs.symbols.iter().enumerate() {
            let stub = index * code.len();
            out[stub..][..code.len()].copy_from_slice(code);
            for &(offset, rule, addend) in fields {
                let (slot, offset) = (self.slot(symbol).wrapping_add_signed(addend), stub + offset);
                let written = rule.apply(&mut out[offset..], slot, start + offset as u64);
                written.map_err(|_| Code::LinkOutOfRange.says("the stubs cannot reach the GOT"))?;
            }
        }
        Ok(())
    }

    fn relocate(&self, id: AtomId, atom: &Atom, out: &mut [u8], errors: &mut Diagnostics) {
        let start = self.layout.address(id);
        for reference in self.program.references_of(atom) {
            let (rule, offset) = (Rule::of(reference), reference.offset as usize);
            let result = match atom.class {
                Class::Debug => Ok(self.described(atom, reference)),
                _ => {
                    self.operand(reference, out).map_err(|problem| (Code::LinkUnsupported, problem))
                }
            };
            let result = result.and_then(|operand| {
                let written = rule.apply(&mut out[offset..], operand, start + offset as u64);
                written.map_err(|problem| (Code::LinkOutOfRange, problem))
            });
            if let Err((code, problem)) = result
                && errors.len() < ERROR_LIMIT
            {
                errors.push(code.says(rules::explain(self.program, id, reference, problem)));
            }
        }
    }

    /// What a reference leads to. A load from the GOT in `out` may change to suit it.
    #[inline]
    fn operand(&self, reference: &Reference, out: &mut [u8]) -> Result<u64, &'static str> {
        let (rule, symbol) = (Rule::of(reference), reference.symbol);
        let target = &self.program.symbols[symbol];
        let address = match (rule.operand(), is_in_image(target.definition)) {
            (Operand::Slot, _) | (Operand::Load, false) => self.slot(symbol),
            (Operand::Load, true) if !rule.relax(out, reference.offset as usize) => {
                return Err("is no load");
            }
            (Operand::Call, false) => {
                let stub = self.plan.stubs.numbers[&symbol] as usize * self.machine.stub.0.len();
                self.layout.start(Part::Stubs) + stub as u64
            }
            // A descriptor holds an offset in each thread's block.
            _ if rule == Rule::Pointer && self.program.is_thread_local(target) => {
                let first =
                    self.layout.find(Part::ThreadData).or(self.layout.find(Part::ThreadZero));
                self.address(symbol) - first.map_or(0, |section| section.address)
            }
            _ => self.address(symbol),
        };
        Ok(address.wrapping_add_signed(reference.addend))
    }

    /// What debug information says: an address, or an offset in another of its sections.
    fn described(&self, atom: &Atom, reference: &Reference) -> u64 {
        match self.program.symbols[reference.symbol].definition {
            Definition::Atom(home, offset) if self.live.has(home) => {
                let is_loaded = self.program.atoms[home].class != Class::Debug;
                let start = if is_loaded { self.layout.address(home) } else { 0 };
                (start + offset).wrapping_add_signed(reference.addend)
            }
            _ => atom.tombstone(),
        }
    }
}
