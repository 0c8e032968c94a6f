//! Writes the image, with the final value of each reference.

use super::headers::Names;
use super::layout::{Layout, Part};
use super::plan::Plan;
use super::rules::{self, Base};
use super::tables;
use crate::Options;
use crate::live::Live;
use crate::program::{Atom, AtomId, Class, Definition, Program, Reference, SymbolId};
use crate::resolve::ERROR_LIMIT;
use esper_ir::{Code, Diagnostics};

const TRAP: u8 = 0xcc;

/// All that the phases have found.
pub struct Linker<'p, 'a> {
    pub program: &'p Program<'a>,
    pub live: &'p Live,
    pub options: &'p Options,
    pub plan: Plan<'a>,
    pub layout: Layout<'a>,
}

impl Linker<'_, '_> {
    pub fn write(&self) -> Result<Vec<u8>, Diagnostics> {
        let Linker { program, plan, layout, .. } = self;
        // Room that stays unused costs nothing, and the symbols then need no second copy of it all.
        let mut out = Vec::with_capacity(layout.file_size as usize + 32 * program.symbols.len());
        out.resize(layout.file_size as usize, 0);
        let mut errors = Diagnostics::default();
        let slots = layout.span(Part::Slots).0;
        let (imports, lists) = tables::imports(program, plan, layout.span(Part::Imports).0, slots);
        for piece in layout.pieces.iter().filter(|piece| piece.part != Part::Zero) {
            let bytes = piece.bytes_in(&mut out);
            match piece.part {
                Part::Code | Part::NamedCode => bytes.fill(TRAP),
                Part::Thunks => bytes.copy_from_slice(&tables::thunks(plan, piece.address, slots)),
                Part::Exports => {
                    bytes.copy_from_slice(&tables::exports(program, plan, piece.address, |id| {
                        self.address(id)
                    }));
                }
                Part::Imports => bytes.copy_from_slice(&imports),
                Part::Slots => bytes.copy_from_slice(&lists),
                Part::BaseRelocations => bytes.copy_from_slice(&layout.base_relocations),
                _ => {}
            }
            piece.write_atoms(program, &layout.places, &mut out, |id, atom, bytes| {
                self.relocate(id, atom, bytes, &mut errors);
            });
            if piece.part == Part::Functions {
                tables::sort_functions(piece.bytes_in(&mut out));
            }
        }
        let mut names = Names::new();
        let sections = self.section_headers(&mut names);
        let symbols = self.put_symbols(&mut out, &mut names);
        names.write(&mut out);
        let headers = [self.file_headers(symbols), sections].concat();
        out[..headers.len()].copy_from_slice(&headers);
        errors.or(out)
    }

    /// From the start of the image. An imported function is where its thunk is.
    #[inline]
    pub fn address(&self, symbol: SymbolId) -> u64 {
        match self.program.symbols[symbol].definition {
            Definition::Atom(atom, offset) => self.layout.address(atom) + offset,
            Definition::Import(import) if let Some(&thunk) = self.plan.thunks.get(&import) => {
                self.layout.span(Part::Thunks).0 + u64::from(thunk) * tables::THUNK_SIZE as u64
            }
            Definition::Bound(_) => 0,
            Definition::Absolute(value) => value.wrapping_sub(self.layout.base),
            _ => self.layout.base.wrapping_neg(),
        }
    }

    fn relocate(&self, id: AtomId, atom: &Atom, out: &mut [u8], errors: &mut Diagnostics) {
        let start = self.layout.address(id);
        for reference in self.program.references_of(atom) {
            let (base, field) = rules::rule(reference.kind).expect("the reader knows each rule");
            let value = self.value(atom, reference, base, start + u64::from(reference.offset));
            if let Err(problem) = field.write(&mut out[reference.offset as usize..], value)
                && errors.len() < ERROR_LIMIT
            {
                let problem = format!("{problem}: {}", value as i64);
                errors.push(Code::LinkOutOfRange.says(rules::explain(
                    self.program,
                    id,
                    reference,
                    &problem,
                )));
            }
        }
    }

    #[inline]
    fn value(&self, atom: &Atom, reference: &Reference, base: Base, here: u64) -> u64 {
        let definition = self.program.symbols[reference.symbol].definition;
        let home = match definition {
            Definition::Atom(home, _) => Some(home).filter(|&home| self.live.has(home)),
            _ => None,
        };
        if atom.class == Class::Debug && home.is_none() {
            return atom.tombstone();
        }
        let address = self.address(reference.symbol).wrapping_add_signed(reference.addend);
        let section = || home.map(|home| self.layout.section_of(home));
        match base {
            Base::Zero => address.wrapping_add(self.layout.base),
            Base::Image => address,
            // A call to a missing weak function faults in the headers.
            Base::Here(_) if definition == Definition::None => here.wrapping_neg(),
            Base::Here(_) => address.wrapping_sub(here),
            Base::Section => {
                address.wrapping_sub(section().map_or(0, |it| self.layout.sections[it].address))
            }
            Base::SectionNumber => section().map_or(0, |it| it as u64 + 1),
        }
    }
}
