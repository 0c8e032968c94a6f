//! Decides how each live reference is satisfied: directly, through the GOT or the PLT, by a copy
//! of imported data, or by the loader. It refuses the rest, so that writing cannot go wrong.

use super::machine::{Base, Machine, Operand, Rule, Slot};
use super::provided::OWN_RELOCATIONS;
use crate::field::Field;
use crate::live::Live;
use crate::program::{
    Atom, AtomId, Binding, Class, Definition, ImportId, Program, Reference, SymbolId, SymbolKind,
    Visibility,
};
use crate::resolve::ERROR_LIMIT;
use crate::{Kind, explain};
use esper_ir::entity::SecondaryMap;
use esper_ir::{Code, Diagnostic, Diagnostics};
use object::elf::RelocationType;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Image {
    /// No loader, and a fixed address.
    #[default]
    Static,
    /// A dynamic executable whose code needs a fixed address.
    Fixed,
    /// A dynamic executable that loads anywhere.
    Movable,
    Library,
}

impl Image {
    pub fn moves(self) -> bool {
        matches!(self, Image::Movable | Image::Library)
    }
}

/// When a symbol's address is known.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Reach {
    /// Now, as a number. A missing weak symbol is 0.
    Absolute,
    /// Now, as an offset in the image.
    #[default]
    Image,
    /// Once the loader has chosen its definition.
    Loader,
}

/// A number that the layout will determine.
#[derive(Clone, Copy)]
pub enum Value {
    Number(i64),
    Address(SymbolId, i64),
    /// The function that chooses the address of an indirect function.
    Chooser(SymbolId),
    BlockOffset(SymbolId, i64),
    ThreadOffset(SymbolId, i64),
}

#[derive(Clone, Copy)]
pub enum Spot {
    Atom(AtomId, u32),
    /// A word of the GOT.
    Got(u32),
    /// An offset among the copies.
    Copy(u64),
}

/// A relocation for the loader.
pub struct Fixup {
    pub spot: Spot,
    pub kind: RelocationType,
    pub symbol: Option<SymbolId>,
    pub addend: Value,
}

/// What takes the place of a symbol for code that needs its address at link time.
#[derive(Clone, Copy)]
pub enum StandIn {
    /// An entry of the PLT.
    Entry(u32),
    /// An offset among the copies.
    Copy(u64),
}

#[derive(Default)]
pub struct Plan {
    pub image: Image,
    /// Whether nothing relocates the image at run time, so that all constants can be read-only.
    pub is_final: bool,
    /// Whether a 32-bit offset is sure to span the image.
    is_small: bool,
    pub reach: SecondaryMap<SymbolId, Reach>,
    pub got: Vec<Value>,
    pub is_got_used: bool,
    pub slots: FxHashMap<(Slot, SymbolId, i64), u32>,
    /// For each entry, the word of the GOT that it jumps through.
    pub plt: Vec<u32>,
    pub entries: FxHashMap<SymbolId, u32>,
    pub stand_ins: FxHashMap<SymbolId, StandIn>,
    pub copies_size: u64,
    pub copies_align: u32,
    pub fixups: Vec<Fixup>,
}

impl Plan {
    pub fn new(
        program: &Program,
        live: &Live,
        kind: Kind,
        machine: &Machine,
    ) -> Result<Plan, Diagnostics> {
        let atoms = || live.atoms_of(program);
        let mut planner = Planner { program, machine, plan: Plan::default() };
        let extent = atoms().map(|(_, atom)| atom.size.min(1 << 32) + u64::from(atom.align));
        planner.plan.is_small = extent.sum::<u64>() < 1 << 30;
        planner.find_reach(live, kind);
        if kind == Kind::Executable && live.is_dynamic {
            atoms().for_each(|(_, atom)| planner.settle_missing(atom));
        }
        planner.plan.image = match kind {
            Kind::SharedLibrary => Image::Library,
            Kind::Executable if !live.is_dynamic => Image::Static,
            Kind::Executable if atoms().any(|(_, atom)| planner.is_pinned(atom)) => Image::Fixed,
            Kind::Executable => Image::Movable,
        };

        let mut errors = Diagnostics::default();
        for (id, atom) in atoms() {
            if atom.class == Class::EarlyConstructors && kind == Kind::SharedLibrary {
                let place = program.describe(id, 0);
                errors.push(Code::LinkUnsupported.says(format!("{place} is for executables only")));
            }
            for reference in program.references_of(atom) {
                if let Err((code, problem)) = planner.satisfy(id, atom, reference)
                    && errors.len() < ERROR_LIMIT
                {
                    errors.push(refusal(program, machine, id, reference, code, problem));
                }
            }
        }
        let mut plan = planner.plan;
        // A function that chooses an address may use any other relocation.
        plan.fixups.sort_by_key(|fixup| fixup.kind == machine.loader.indirect);
        let relocates_itself = program.find(OWN_RELOCATIONS).is_some_and(|id| live.reaches(id));
        plan.is_final = plan.image == Image::Static && !relocates_itself;
        if plan.is_final
            && let Some(&Fixup { addend: Value::Chooser(id), .. }) = plan.fixups.first()
        {
            let name = program.symbol_name(id);
            let message = format!("nothing resolves the indirect function '{name}' at start-up");
            errors.push(Code::LinkUnsupported.says(message));
        }
        errors.or(plan)
    }

    /// The opcode that makes a load from the GOT take the address itself, where that is the same.
    #[inline]
    pub fn relaxed(
        &self,
        machine: &Machine,
        atom: &Atom,
        reference: &Reference,
    ) -> Option<[u8; 2]> {
        let before = atom.bytes[..reference.offset as usize].last_chunk()?;
        let is_plain = reference.addend == -4 && self.reach[reference.symbol] == Reach::Image;
        (machine.relax)(RelocationType(reference.kind), *before)
            .filter(|_| is_plain && self.is_small)
    }
}

/// The part of a reference's addend that goes into its GOT slot.
pub fn slot_addend(machine: &Machine, reference: &Reference) -> i64 {
    if machine.has_addend_in_slot { reference.addend } else { 0 }
}

pub fn refusal(
    program: &Program,
    machine: &Machine,
    atom: AtomId,
    reference: &Reference,
    code: Code,
    problem: &str,
) -> Diagnostic {
    code.says(explain::reference(
        program,
        atom,
        reference,
        &machine.name_of(reference.kind),
        problem,
    ))
}

type Refused = (Code, &'static str);

const NOT_FOR_LIBRARIES: Refused =
    (Code::LinkUnsupported, "cannot be used in a shared library; compile with -fPIC");

struct Planner<'p, 'a> {
    program: &'p Program<'a>,
    machine: &'p Machine,
    plan: Plan,
}

impl Planner<'_, '_> {
    fn find_reach(&mut self, live: &Live, kind: Kind) {
        let program = self.program;
        for (id, symbol) in program.symbols.iter().filter(|&(id, _)| live.reaches(id)) {
            let is_open = live.is_dynamic && symbol.visibility == Visibility::Default;
            match symbol.definition {
                Definition::Import(_) => self.plan.reach[id] = Reach::Loader,
                Definition::None if is_open => self.plan.reach[id] = Reach::Loader,
                Definition::Atom(..) if symbol.kind == SymbolKind::Indirect => {
                    let entry = self.entry(id);
                    self.plan.stand_ins.insert(id, StandIn::Entry(entry));
                }
                // A library calls its own functions, but an executable may hold the one copy of
                // its data, and a weak definition may yield.
                Definition::Atom(atom, _)
                    if is_open && kind == Kind::SharedLibrary && live.exports.contains(id) =>
                {
                    if program.atoms[atom].class != Class::Code || symbol.binding == Binding::Weak {
                        self.plan.reach[id] = Reach::Loader;
                    }
                }
                Definition::Atom(..) | Definition::Bound(_) => {}
                _ => self.plan.reach[id] = Reach::Absolute,
            }
        }
    }

    /// A missing weak symbol is left to the loader, unless code holds its address directly.
    fn settle_missing(&mut self, atom: &Atom) {
        for &Reference { symbol, kind, .. } in self.program.references_of(atom) {
            if self.program.symbols[symbol].definition == Definition::None
                && let Some(rule) = self.machine.rule_of(kind)
                && rule.operand == Operand::Address
                && atom.class != Class::Debug
                && !loader_can_write(atom, rule)
            {
                self.plan.reach[symbol] = Reach::Absolute;
            }
        }
    }

    /// Whether the atom works only in an image whose address is known now.
    fn is_pinned(&self, atom: &Atom) -> bool {
        atom.class != Class::Debug
            && self.program.references_of(atom).iter().any(|reference| {
                let rule = self.machine.rule_of(reference.kind);
                rule.is_some_and(|rule| self.pins(atom, reference, rule))
            })
    }

    fn pins(&self, atom: &Atom, reference: &Reference, rule: Rule) -> bool {
        let is_absolute = self.plan.reach[reference.symbol] == Reach::Absolute;
        match (rule.operand, rule.base) {
            (Operand::Address, Base::Zero) => !is_absolute && !loader_can_write(atom, rule),
            (Operand::Address, Base::OwnPage) => false,
            (Operand::Address, _) => is_absolute,
            // A call to a missing weak function never runs.
            (Operand::Call, _) => {
                is_absolute && self.program.symbols[reference.symbol].definition != Definition::None
            }
            _ => false,
        }
    }

    #[inline]
    fn satisfy(&mut self, id: AtomId, atom: &Atom, reference: &Reference) -> Result<(), Refused> {
        let rule = self.machine.rule_of(reference.kind);
        let rule = rule.ok_or((Code::LinkUnsupported, "is not supported"))?;
        if reference.offset as usize + rule.field.width() > atom.bytes.len() {
            return Err((Code::LinkBadInput, "lies outside its section"));
        }
        if atom.class == Class::Debug {
            let is_plain = !matches!(rule.operand, Operand::Got(_));
            return is_plain.then_some(()).ok_or((Code::LinkUnsupported, "is not supported there"));
        }
        let symbol = &self.program.symbols[reference.symbol];
        if symbol.definition != Definition::None
            && rule.operand.wants_thread_local() == Some(!self.program.is_thread_local(symbol))
        {
            return Err((
                Code::LinkBadInput,
                "disagrees with the definition on being thread-local",
            ));
        }
        self.plan.is_got_used |=
            rule.operand == Operand::GotStart || matches!(rule.base, Base::Got | Base::GotPage);

        let (image, reach) = (self.plan.image, self.plan.reach[reference.symbol]);
        if image == Image::Library && self.pins(atom, reference, rule) {
            return Err(NOT_FOR_LIBRARIES);
        }
        match rule.operand {
            Operand::Address => return self.address(id, atom, reference, rule),
            Operand::Call if reach == Reach::Loader => _ = self.entry(reference.symbol),
            Operand::Got(Slot::Descriptor) if image == Image::Static => {
                return Err((Code::LinkUnsupported, "needs the dynamic loader"));
            }
            Operand::Got(slot) if self.plan.relaxed(self.machine, atom, reference).is_none() => {
                self.slot(slot, reference.symbol, slot_addend(self.machine, reference));
            }
            Operand::ThreadOffset if image == Image::Library => return Err(NOT_FOR_LIBRARIES),
            Operand::ThreadOffset | Operand::BlockOffset
                if reach == Reach::Loader && !matches!(symbol.definition, Definition::Atom(..)) =>
            {
                return Err((Code::LinkUnsupported, "cannot reach another module's thread-local"));
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn address(
        &mut self,
        id: AtomId,
        atom: &Atom,
        reference: &Reference,
        rule: Rule,
    ) -> Result<(), Refused> {
        let Reference { symbol, addend, offset, .. } = *reference;
        if loader_can_write(atom, rule) {
            self.hold_address(Spot::Atom(id, offset), self.machine.loader.absolute, symbol, addend);
            return Ok(());
        }
        if self.plan.image == Image::Library && self.plan.reach[symbol] == Reach::Loader {
            return Err(NOT_FOR_LIBRARIES);
        }
        match self.program.symbols[symbol].definition {
            Definition::Import(import) if !self.plan.stand_ins.contains_key(&symbol) => {
                self.stand_in(symbol, import)
            }
            _ => Ok(()),
        }
    }

    /// Has the loader write an address at `spot`, unless it is known now.
    fn hold_address(&mut self, spot: Spot, kind: RelocationType, symbol: SymbolId, addend: i64) {
        match self.plan.reach[symbol] {
            Reach::Loader => self.fix(spot, kind, Some(symbol), Value::Number(addend)),
            Reach::Image if self.plan.image.moves() => {
                self.fix(spot, self.machine.loader.relative, None, Value::Address(symbol, addend));
            }
            _ => {}
        }
    }

    fn fix(&mut self, spot: Spot, kind: RelocationType, symbol: Option<SymbolId>, addend: Value) {
        self.plan.fixups.push(Fixup { spot, kind, symbol, addend });
    }

    /// Moves an import's address into the executable. The library then uses that address too.
    fn stand_in(&mut self, symbol: SymbolId, import: ImportId) -> Result<(), Refused> {
        let program = self.program;
        let import = &program.imports[import];
        let is_copyable = import.kind == SymbolKind::Data && (1..1 << 32).contains(&import.size);
        if import.is_protected || !(is_copyable || import.kind == SymbolKind::Function) {
            return Err((Code::LinkUnsupported, "cannot reach this import; compile with -fPIC"));
        }
        if import.kind == SymbolKind::Function {
            let entry = self.entry(symbol);
            self.plan.stand_ins.insert(symbol, StandIn::Entry(entry));
            return Ok(());
        }
        let offset = self.plan.copies_size.next_multiple_of(import.align.into());
        self.plan.copies_size = offset + import.size;
        self.plan.copies_align = self.plan.copies_align.max(import.align);
        self.fix(Spot::Copy(offset), self.machine.loader.copy, Some(symbol), Value::Number(0));
        // `environ` is also `__environ`: every name of the variable must move with it.
        for &name in program.libraries[import.library].offers.iter().chain([&symbol]) {
            if let Definition::Import(other) = program.symbols[name].definition
                && let other = &program.imports[other]
                && (other.library, other.address, other.kind)
                    == (import.library, import.address, import.kind)
            {
                self.plan.stand_ins.insert(name, StandIn::Copy(offset));
            }
        }
        Ok(())
    }

    fn entry(&mut self, symbol: SymbolId) -> u32 {
        if let Some(&entry) = self.plan.entries.get(&symbol) {
            return entry;
        }
        let (entry, word) = (self.plan.plt.len() as u32, self.slot(Slot::Call, symbol, 0));
        self.plan.plt.push(word);
        self.plan.entries.insert(symbol, entry);
        entry
    }

    /// The first word of a slot.
    fn slot(&mut self, slot: Slot, symbol: SymbolId, addend: i64) -> u32 {
        let word = self.plan.got.len() as u32;
        let known = *self.plan.slots.entry((slot, symbol, addend)).or_insert(word);
        if known != word {
            return known;
        }
        let (kinds, spot) = (&self.machine.loader, Spot::Got(word));
        let is_library = self.plan.image == Image::Library;
        let open = (self.plan.reach[symbol] == Reach::Loader).then_some(symbol);
        let (zero, in_block) = (Value::Number(0), Value::BlockOffset(symbol, addend));
        // The loader adds a symbol's own offset; with no symbol, the addend holds it.
        let offset = if open.is_some() { Value::Number(addend) } else { in_block };
        let words: &[Value] = match slot {
            Slot::Address => {
                self.hold_address(spot, kinds.address_slot, symbol, addend);
                &[Value::Address(symbol, addend)]
            }
            Slot::Call if open.is_some() => {
                self.fix(spot, kinds.call_slot, open, zero);
                &[zero]
            }
            Slot::Call => {
                self.fix(spot, kinds.indirect, None, Value::Chooser(symbol));
                &[zero]
            }
            Slot::ThreadOffset if open.is_some() || is_library => {
                self.fix(spot, kinds.thread_offset, open, offset);
                &[zero]
            }
            Slot::ThreadOffset => &[Value::ThreadOffset(symbol, addend)],
            Slot::ModuleAndOffset if open.is_some() => {
                self.fix(spot, kinds.module, open, zero);
                self.fix(Spot::Got(word + 1), kinds.block_offset, open, offset);
                &[zero, zero]
            }
            Slot::ModuleAndOffset | Slot::Module => {
                if is_library {
                    self.fix(spot, kinds.module, None, zero);
                }
                // An executable is always module 1.
                &[Value::Number(1), if slot == Slot::Module { zero } else { in_block }]
            }
            Slot::Descriptor => {
                self.fix(spot, kinds.descriptor, open, offset);
                &[zero, zero]
            }
        };
        self.plan.got.extend_from_slice(words);
        word
    }
}

fn loader_can_write(atom: &Atom, rule: Rule) -> bool {
    let is_writable = matches!(atom.class, Class::Data | Class::Relocated | Class::ThreadData)
        || atom.class.is_run_by_start_up();
    is_writable && rule.base == Base::Zero && rule.field == Field::WORD
}
