//! The final value of each symbol and reference.

use super::dynamic::Dynamic;
use super::layout::{Layout, Part};
use super::machine::{Base, Machine, Operand, Rule};
use super::plan::{Plan, Reach, Spot, StandIn, Value, refusal, slot_addend};
use crate::field::page;
use crate::live::Live;
use crate::program::{Atom, AtomId, Class, Definition, Program, Reference, SymbolId};
use crate::resolve::ERROR_LIMIT;
use esper_ir::{Code, Diagnostics};

/// All that the phases have found.
pub struct Linker<'p, 'a> {
    pub program: &'p Program<'a>,
    pub live: &'p Live,
    pub machine: &'p Machine,
    pub plan: Plan,
    pub dynamic: Dynamic,
    pub layout: Layout<'a>,
}

impl Linker<'_, '_> {
    /// Where a symbol is defined; 0 if that is not in this image.
    #[inline]
    fn defined_at(&self, symbol: SymbolId) -> u64 {
        match self.program.symbols[symbol].definition {
            Definition::Atom(atom, offset) => self.layout.address(atom).wrapping_add(offset),
            Definition::Absolute(value) => value,
            Definition::Bound(bound) => self.layout.address_of(self.program.bounds[bound].place),
            _ => 0,
        }
    }

    /// The address that the program sees for a symbol.
    #[inline]
    pub fn address(&self, symbol: SymbolId) -> u64 {
        match self.plan.stand_ins.get(&symbol) {
            None => self.defined_at(symbol),
            Some(&StandIn::Entry(entry)) => self.entry_address(entry),
            Some(&StandIn::Copy(offset)) => self.spot(Spot::Copy(offset)),
        }
    }

    pub fn entry_address(&self, entry: u32) -> u64 {
        self.layout.start(Part::Plt) + u64::from(entry) * self.machine.plt_entry.0.len() as u64
    }

    pub fn spot(&self, spot: Spot) -> u64 {
        match spot {
            Spot::Atom(atom, offset) => self.layout.address(atom) + u64::from(offset),
            Spot::Got(word) => self.layout.start(Part::Got) + u64::from(word) * 8,
            Spot::Copy(offset) => self.layout.start(Part::Copies) + offset,
        }
    }

    #[inline]
    pub fn value(&self, value: Value) -> u64 {
        match value {
            Value::Number(number) => number as u64,
            Value::Address(symbol, addend) => self.address(symbol).wrapping_add_signed(addend),
            Value::Chooser(symbol) => self.defined_at(symbol),
            Value::BlockOffset(symbol, addend) | Value::ThreadOffset(symbol, addend) => {
                let address = Some(self.defined_at(symbol)).filter(|&address| address != 0);
                let (Some(address), Some(block)) = (address, self.layout.thread_block()) else {
                    return 0;
                };
                let start = match value {
                    Value::BlockOffset(..) => 0,
                    _ => (self.machine.block_from_thread_pointer)(block.size, block.align),
                };
                address.wrapping_sub(block.address).wrapping_add(start).wrapping_add_signed(addend)
            }
        }
    }

    /// Fills in the references of an atom whose bytes are in `out`.
    pub fn relocate(&self, id: AtomId, atom: &Atom, out: &mut [u8], errors: &mut Diagnostics) {
        let start = self.layout.address(id);
        for reference in self.program.references_of(atom) {
            let mut rule = self.machine.rule_of(reference.kind).expect("the plan knows each rule");
            let offset = reference.offset as usize;
            if matches!(rule.operand, Operand::Got(_))
                && let Some(opcode) = self.plan.relaxed(self.machine, atom, reference)
            {
                out[offset - 2..offset].copy_from_slice(&opcode);
                rule.operand = Operand::Address;
            }
            let here = start + offset as u64;
            let value = match atom.class {
                Class::Debug if !self.is_in_image(reference.symbol) => atom.tombstone(),
                _ => self.measure(rule, self.operand(rule, atom, reference, here), here),
            };
            if let Err(problem) = rule.field.write(&mut out[offset..], value)
                && errors.len() < ERROR_LIMIT
            {
                let problem = format!("{problem}: {}", value as i64);
                let code = Code::LinkOutOfRange;
                errors.push(refusal(self.program, self.machine, id, reference, code, &problem));
            }
        }
    }

    pub fn is_in_image(&self, symbol: SymbolId) -> bool {
        match self.program.symbols[symbol].definition {
            Definition::Atom(atom, _) => self.live.has(atom),
            Definition::Absolute(_) => true,
            Definition::Bound(_) => self.live.reaches(symbol),
            _ => false,
        }
    }

    #[inline]
    fn operand(&self, rule: Rule, atom: &Atom, reference: &Reference, here: u64) -> u64 {
        let Reference { symbol, addend, .. } = *reference;
        let plain = match rule.operand {
            Operand::Nothing => 0,
            // These tables describe the code itself, not what stands in for it.
            Operand::Address if atom.class >= Class::Unwind => self.defined_at(symbol),
            Operand::Address => self.address(symbol),
            Operand::Call => match self.plan.reach[symbol] {
                Reach::Loader if atom.class != Class::Debug => {
                    self.entry_address(self.plan.entries[&symbol])
                }
                // Address 0 may be out of a branch's reach; the Arm ABI has it do nothing instead.
                Reach::Absolute
                    if self.machine.skips_missing_calls && !self.is_in_image(symbol) =>
                {
                    return here + 4;
                }
                _ => self.address(symbol),
            },
            Operand::Got(slot) => {
                let inside = slot_addend(self.machine, reference);
                let word = self.plan.slots[&(slot, symbol, inside)];
                self.spot(Spot::Got(word)).wrapping_sub(inside as u64)
            }
            Operand::GotStart => self.layout.start(Part::Got),
            Operand::ThreadOffset => self.value(Value::ThreadOffset(symbol, 0)),
            Operand::BlockOffset => self.value(Value::BlockOffset(symbol, 0)),
            Operand::Size => self.program.symbols[symbol].size,
        };
        plain.wrapping_add_signed(addend)
    }

    #[inline]
    pub fn measure(&self, rule: Rule, operand: u64, here: u64) -> u64 {
        match rule.base {
            Base::Zero => operand,
            Base::Here => operand.wrapping_sub(here),
            Base::Back => here.wrapping_sub(operand),
            Base::Pages => page(operand).wrapping_sub(page(here)),
            Base::OwnPage => operand - page(operand),
            Base::Got => operand.wrapping_sub(self.layout.start(Part::Got)),
            Base::GotPage => operand.wrapping_sub(page(self.layout.start(Part::Got))),
        }
    }

    /// The address of the function that an unwind record describes.
    pub fn described_by(&self, record: &Atom) -> u64 {
        let function = &self.program.references_of(record)[0];
        self.defined_at(function.symbol).wrapping_add_signed(function.addend)
    }
}
