//! Reads an object's relocations into references.

use super::object::{Named, Object, is_in_section};
use super::rules::{Operand, Rule};
use crate::bytes::number;
use crate::program::{AtomId, Class, Reference};
use crate::resolve::{corrupt, unsupported};
use esper_ir::Diagnostic;
use esper_ir::entity::EntityRef;
use object::LittleEndian as LE;
use object::macho::{self, RelocationInfo};
use object::read::macho::{Nlist, Section};

/// A relocation, with what the entry before it adds.
#[derive(Clone, Copy)]
pub struct Relocation {
    pub offset: u32,
    pub rule: Rule,
    /// A symbol's index, or a section's number.
    target: u32,
    is_symbol: bool,
    /// For a section, it makes an address in the object.
    addend: i64,
    /// How far an x86-64 instruction goes on from the start of the field.
    rest: i64,
}

/// The rule for a type, and for x86-64 how far the instruction goes on.
fn rule(cpu: macho::CpuType, entry: RelocationInfo) -> Option<(Rule, i64)> {
    let RelocationInfo { r_type: kind, r_pcrel: is_relative, r_length: length, .. } = entry;
    let by_width = |short, long| {
        (!is_relative && length >= 2).then_some((if length == 2 { short } else { long }, 0))
    };
    if kind == macho::ARM64_RELOC_UNSIGNED {
        return by_width(Rule::Pointer32, Rule::Pointer);
    }
    let rule = match (cpu == macho::CPU_TYPE_ARM64, kind, is_relative) {
        (true, macho::ARM64_RELOC_SUBTRACTOR, _) | (false, macho::X86_64_RELOC_SUBTRACTOR, _) => {
            return by_width(Rule::Subtrahend32, Rule::Subtrahend64);
        }
        (true, macho::ARM64_RELOC_BRANCH26, true) => (Rule::Call26, 0),
        (true, macho::ARM64_RELOC_PAGE21, true) => (Rule::Page, 0),
        (true, macho::ARM64_RELOC_PAGEOFF12, false) => (Rule::InPage, 0),
        (true, macho::ARM64_RELOC_POINTER_TO_GOT, true) => (Rule::Slot32, 0),
        // The address of a thread-local's descriptor is loaded like any other.
        (true, macho::ARM64_RELOC_GOT_LOAD_PAGE21 | macho::ARM64_RELOC_TLVP_LOAD_PAGE21, true) => {
            (Rule::LoadPage, 0)
        }
        (
            true,
            macho::ARM64_RELOC_GOT_LOAD_PAGEOFF12 | macho::ARM64_RELOC_TLVP_LOAD_PAGEOFF12,
            false,
        ) => (Rule::LoadInPage, 0),
        (false, macho::X86_64_RELOC_GOT_LOAD | macho::X86_64_RELOC_TLV, true) => (Rule::Load32, 4),
        (false, macho::X86_64_RELOC_GOT, true) => (Rule::Slot32, 4),
        (false, macho::X86_64_RELOC_BRANCH, true) => (Rule::Call32, 4),
        (false, macho::X86_64_RELOC_SIGNED, true) => (Rule::Relative32, 4),
        (false, macho::X86_64_RELOC_SIGNED_1, true) => (Rule::Relative32, 5),
        (false, macho::X86_64_RELOC_SIGNED_2, true) => (Rule::Relative32, 6),
        (false, macho::X86_64_RELOC_SIGNED_4, true) => (Rule::Relative32, 8),
        _ => return None,
    };
    (length == 2).then_some(rule)
}

impl Object<'_, '_> {
    /// Those of the section at `index`, in order. A subtrahend follows its minuend.
    pub fn relocations(&self, index: usize) -> Result<Vec<Relocation>, Diagnostic> {
        let (section, cpu) = (&self.sections[index], self.machine.cpu);
        let entries = section.header.relocations(LE, self.bytes).map_err(corrupt)?;
        let mut all: Vec<Relocation> = Vec::with_capacity(entries.len());
        // Backwards, an assembler's are in order, and each comes before the entry that adds to it.
        for entry in entries.iter().rev().map(|entry| entry.info(LE)) {
            let RelocationInfo {
                r_address: offset, r_symbolnum: target, r_extern: is_symbol, ..
            } = entry;
            let last = all.last_mut().filter(|last| last.offset == offset);
            if cpu == macho::CPU_TYPE_ARM64 && entry.r_type == macho::ARM64_RELOC_ADDEND {
                last.ok_or_else(|| corrupt("an addend is for nothing"))?.addend =
                    ((target << 8) as i32 >> 8).into();
                continue;
            }
            let unknown =
                || unsupported(format!("relocation type {} in this form", entry.r_type.0));
            let (rule, rest) = rule(cpu, entry).ok_or_else(unknown)?;
            let stored = number(section.bytes, offset as usize, rule.width());
            let stored = stored.ok_or_else(|| corrupt("a relocation lies outside its section"))?;
            let addend = match (rule, last) {
                (Rule::Pointer32, _) if !is_symbol => stored as u32 as i64,
                (Rule::Pointer | Rule::Pointer32, _) => stored,
                (Rule::Subtrahend32 | Rule::Subtrahend64, last) => {
                    let minuend = last.filter(|it| is_symbol && it.rule.width() == rule.width());
                    let minuend = minuend.ok_or_else(|| corrupt("a difference has no minuend"))?;
                    minuend.rule =
                        if rule == Rule::Subtrahend32 { Rule::Minuend32 } else { Rule::Minuend64 };
                    0
                }
                _ if !is_symbol
                    && (rest == 0 || matches!(rule.operand(), Operand::Slot | Operand::Load)) =>
                {
                    return Err(unknown());
                }
                _ if rest == 0 => 0,
                // What is stored beside a symbol already allows for an immediate after the field.
                _ if is_symbol => stored + rest - 4,
                _ => (section.address as i64).wrapping_add(i64::from(offset) + rest + stored),
            };
            all.push(Relocation { offset, rule, target, is_symbol, addend, rest });
        }
        all.sort_by_key(|relocation| relocation.offset);
        Ok(all)
    }

    /// Where a relocation leads among the object's own addresses, whoever's definition wins.
    pub fn own_address(&self, relocation: &Relocation) -> Option<u64> {
        let symbol = || {
            self.table
                .iter()
                .as_slice()
                .get(relocation.target as usize)
                .filter(|it| is_in_section(it))
        };
        let start = if relocation.is_symbol { symbol()?.n_value(LE) } else { 0 };
        Some(start.wrapping_add_signed(relocation.addend))
    }

    /// The reference of an atom that starts at offset `start` of its section.
    #[inline]
    pub fn reference(
        &mut self,
        relocation: &Relocation,
        start: u32,
    ) -> Result<Reference, Diagnostic> {
        let Relocation { offset, rule, target, is_symbol, addend, rest } = *relocation;
        let (symbol, addend, is_weak) = if is_symbol {
            let named = self.symbols.get(target as usize).copied().flatten();
            let Named { id, is_weak } = named.ok_or_else(|| corrupt("a symbol does not exist"))?;
            (id, addend, is_weak)
        } else {
            let (symbol, addend) =
                self.at(addend as u64, Some((target as usize).wrapping_sub(1)))?;
            (symbol, addend, false)
        };
        Ok(Reference {
            offset: offset - start,
            symbol,
            addend: addend.wrapping_sub(rest),
            kind: rule as u32,
            is_weak,
        })
    }

    /// Gives each atom its references.
    pub fn read_references(&mut self) -> Result<(), Diagnostic> {
        for index in 0..self.sections.len() {
            let Some(class) = self.sections[index].class.filter(|&it| it != Class::Unwind) else {
                continue;
            };
            let mut place = 0;
            for mut relocation in self.relocations(index)? {
                let section = &self.sections[index];
                while section
                    .starts
                    .get(place + 1)
                    .is_some_and(|&next| next <= relocation.offset.into())
                {
                    place += 1;
                }
                let (atom, start) =
                    (AtomId::new(section.first + place), section.starts[place] as u32);
                // Debug information describes the object's own code.
                if class == Class::Debug
                    && relocation.is_symbol
                    && let Some(address) = self.own_address(&relocation)
                {
                    let section = self.table.iter().as_slice()[relocation.target as usize].n_sect();
                    relocation = Relocation {
                        is_symbol: false,
                        target: section.into(),
                        addend: address as i64,
                        ..relocation
                    };
                }
                let reference = self.reference(&relocation, start)?;
                let program = &mut self.resolver.program;
                let (atom, next) = (&mut program.atoms[atom], program.references.len() as u32);
                if reference.offset as usize + relocation.rule.width() > atom.bytes.len() {
                    return Err(corrupt("a symbol splits a relocation"));
                }
                atom.references =
                    if atom.references.is_empty() { next } else { atom.references.start }..next + 1;
                program.references.push(reference);
            }
        }
        Ok(())
    }
}
