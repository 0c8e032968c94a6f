//! Each kind of relocation, against each kind of symbol, in each kind of section and of output.

use super::draft::{Draft, PROTECTED, Place, Shelf, by_format};
use super::image::{self, Image, outside};
use super::kinds::{self, Base, Means};
use super::uses::Aim::{self, *};
use super::uses::{AIMS, COPY_ALIGN, FIELD, NUMBER, Output, SIZE, Use};
use super::{Bench, build, objects, refuses, same};
use anyhow::{Result, anyhow, ensure};
use esper::ir::{Code, Format};
use esper::link::Kind;

pub fn satisfy(bench: &mut Bench) -> Result<()> {
    let (format, mut draft) = (bench.format, Draft::program(bench.target));
    let outputs = [Output::Library, Output::Dynamic, Output::Static];
    let output = bench.pick(&outputs[..if format == Format::Elf { 3 } else { 2 }]);
    // One that is refused hides the others, so it comes alone.
    let (is_refused, mut uses) = (bench.one_in(3), Vec::new());
    let count = if is_refused { 1 } else { bench.rng.usize(1..12) };
    while uses.len() < count {
        let it = bench.any_use();
        let is_wanted = it.refusal(format, output).is_some() == is_refused;
        uses.extend((is_wanted && it.makes_sense(format, draft.is_arm(), output)).then_some(it));
    }
    let mut symbols = [None; AIMS.len()];
    for (index, it) in uses.iter().enumerate() {
        let symbol = *symbols[it.aim as usize].get_or_insert_with(|| match it.aim.is_import() {
            true => draft.named(&it.aim.name()),
            false => it.aim.define(&mut draft),
        });
        it.hold(&mut draft, &format!("holder{index}"), symbol);
    }
    draft.use_all(&[if output == Output::Static { "__rela_iplt_start" } else { "anchor" }]);
    let mut files = objects(&[&draft]);
    files.extend((output != Output::Static).then(|| bench.imported()).transpose()?);
    let options = bench.options(if output == Output::Library {
        Kind::SharedLibrary
    } else {
        Kind::Executable
    });
    let checked = match uses[0].refusal(format, output) {
        Some((code, words)) => {
            let (aim, holder) = (uses[0].aim, "' from 'holder0' in 0.o");
            let name = if aim == Unnamed { holder.to_owned() } else { format!("'{aim:?}{holder}") };
            let is_named = |it: &str| !it.starts_with("relocation type") && !it.contains("''");
            refuses(&files, &options, code, &[&name, words]).and_then(|errors| {
                ensure!(is_named(&errors[0].message), "an error lacks a name\n{errors}");
                Ok(())
            })
        }
        None => build(&files, &options).and_then(|image| {
            let (is_arm, uses) = (draft.is_arm(), &uses[..]);
            Loaded { image, format, is_arm, output, uses }.check()
        }),
    };
    checked.map_err(|error| anyhow!("{error:#}\n{output:?} with {uses:x?}"))
}

/// The two bytes before a field, and those from its start.
type Bytes = ([u8; 2], u64);

struct Loaded<'a> {
    image: Image,
    format: Format,
    is_arm: bool,
    output: Output,
    uses: &'a [Use],
}

impl Loaded<'_> {
    fn check(&self) -> Result<()> {
        if self.format == Format::Elf {
            let is_fixed = self.output == Output::Static || self.uses.iter().any(Use::pins);
            same("whether the image has a fixed address", self.image.slide == 0, is_fixed)?;
            self.check_stand_ins()?;
        }
        for (index, it) in self.uses.iter().enumerate() {
            let place = self.image.address(&format!("holder{index}"))? + FIELD;
            let width = if it.is_pointer() { 8 } else { it.field.width.max(4) };
            let found = (self.image.read(place - 2, 2)? as u16, self.image.read(place, width)?);
            let Some(allowed) = self.allowed(it, place)? else { continue };
            let cut = |(before, word): &Bytes| {
                (u16::from_le_bytes(*before), word & u64::MAX >> (64 - 8 * width))
            };
            ensure!(
                allowed.iter().any(|it| cut(it) == found),
                "a relocation gets a wrong value\nthat of holder{index} is {found:x?}, not one of {allowed:x?}"
            );
        }
        Ok(())
    }

    /// An executable has an address for an import exactly if code needs one.
    fn check_stand_ins(&self) -> Result<()> {
        let image = &self.image;
        let is_direct = |aim| self.uses.iter().any(|it| it.aim == aim && it.is_direct());
        let is_aligned = is_direct(ImportedAligned) || is_direct(ImportedAlias);
        let is_copied = [is_direct(ImportedVariable), is_aligned];
        let found = [ImportedVariable, ImportedAligned, ImportedAlias, ImportedFunction]
            .map(|aim| image.stand_ins.get(&aim.name()).copied());
        same(
            "what has a stand-in",
            found.map(|it| it.is_some()),
            [is_copied[0], is_aligned, is_aligned, is_direct(ImportedFunction)],
        )?;
        let [variable, aligned, alias, function] = found;
        same("the copy of an alias", alias, aligned)?;
        same("the number of copies", image.copies.len(), variable.iter().chain(&aligned).count())?;
        for it in self.uses.iter().filter(|it| matches!(it.aim, Protected | Thread | Function)) {
            let symbol = image.symbol(&it.aim.name())?;
            let visibility = if it.aim == Protected { PROTECTED } else { 0 };
            same(
                "a symbol",
                (symbol.size, symbol.flags, symbol.is_local),
                (SIZE, visibility, false),
            )?;
        }
        if is_copied[0] {
            let it = image.symbol(&ImportedVariable.name())?;
            let expected = (variable, SIZE, false, object::SymbolKind::Data);
            same("a copy's symbol", (Some(it.address), it.size, it.is_weak, it.kind), expected)?;
        }
        for (copy, align) in [(variable, 16), (aligned, COPY_ALIGN)] {
            let Some(copy) = copy else { continue };
            let (section, next) = (image.section_at(copy)?, image.copies.range(copy + 1..).next());
            ensure!(
                image.copies.contains_key(&copy)
                    && copy.is_multiple_of(align)
                    && copy + SIZE <= next.map_or(section.address + section.size, |next| *next.0),
                "a copy lacks its room or its alignment"
            );
            same(
                "the alignment of the copies",
                section.align,
                if is_aligned { COPY_ALIGN } else { 16 },
            )?;
        }
        let behind = function.map(|it| image.behind_stub(it));
        ensure!(
            behind.is_none_or(|it| it == Some(outside(&ImportedFunction.name()))),
            "a stub is wrong"
        );
        if let Ok(stub) = image.address(&Indirect.name()) {
            let chosen = image::chosen(image.address("chooser")?);
            let home = image.symbol(&Indirect.name())?.section.map(|it| &*image.sections[it].name);
            same("the section of an indirect function", home, Some(".plt"))?;
            same("an indirect function", image.behind_stub(stub), Some(chosen))?;
        }
        Ok(())
    }

    /// Whether the loader decides what it is.
    fn is_bound_late(&self, aim: Aim) -> bool {
        let is_settled = || self.uses.iter().any(|it| it.aim == Missing && it.is_direct());
        match (aim, self.format, self.output) {
            (Variable | WeakFunction | Thread | Missing, Format::Elf, Output::Library) => true,
            (Missing, Format::Elf, Output::Dynamic) => !is_settled(),
            _ => aim.is_import(),
        }
    }

    fn address(&self, aim: Aim) -> Result<u64> {
        Ok(match aim {
            ImportedFunction if self.format == Format::Coff => {
                self.stubs_to(outside(&aim.name())).last().unwrap_or_default()
            }
            _ if self.is_bound_late(aim) => self.image.look_up(&aim.name()),
            Missing => 0,
            Absolute => NUMBER,
            _ => self.image.address(&aim.name())?,
        })
    }

    fn stubs_to(&self, function: u64) -> impl Iterator<Item = u64> {
        let name = by_format(self.format, ".plt", ".text", "__stubs");
        let all = self.image.section(name).map_or(0..0, |it| it.address..it.address + it.size);
        all.step_by(2).filter(move |&it| self.image.behind_stub(it) == Some(function))
    }

    /// The slots of the GOT that hold these words.
    fn slots(&self, words: &[u64]) -> Vec<u64> {
        let table = self.image.section(by_format(self.format, ".got", "", "__got"));
        let holds = |&slot: &u64| {
            (slot..)
                .step_by(8)
                .zip(words)
                .all(|(at, &word)| self.image.read(at, 8).is_ok_and(|it| it == word))
        };
        table.map_or(0..0, |it| it.address..it.address + it.size).step_by(8).filter(holds).collect()
    }

    /// What the relocation may stand for, with the addend.
    fn operands(&self, it: &Use, place: u64) -> Result<Vec<u64>> {
        let (image, name) = (&self.image, it.aim.name());
        let (address, is_late) = (self.address(it.aim)?, self.is_bound_late(it.aim));
        let is_in_slot = self.is_arm && it.means.has_slot();
        let [inner, outer] = if is_in_slot { [it.addend, 0] } else { [0, it.addend] };
        let (start, from_thread) = image.thread_block;
        let own_offset = image.address(&name).unwrap_or_default().wrapping_sub(start);
        let [in_block, from_thread] = [own_offset, own_offset.wrapping_add(from_thread)];
        let late_or =
            |own: u64| if is_late { outside(&name) } else { own }.wrapping_add_signed(inner);
        let own_module = if self.output == Output::Library { image::OWN_MODULE } else { 1 };
        let operands = match it.means {
            Means::Nothing => vec![0],
            Means::Address => vec![address],
            Means::Difference => vec![address.wrapping_sub(place - FIELD)],
            Means::Call if is_late => self.stubs_to(outside(&name)).collect(),
            Means::Call => self.stubs_to(address).chain([address]).collect(),
            Means::Size => {
                vec![if it.aim.is_number() || it.aim == ImportedSizeless { 0 } else { SIZE }]
            }
            Means::SectionNumber => {
                image.symbol(&name)?.section.iter().map(|&it| it as u64 + 1).collect()
            }
            Means::Table => vec![image.section(".got")?.address],
            Means::Slot | Means::Load => self.slots(&[address.wrapping_add_signed(inner)]),
            Means::FromThread => vec![from_thread],
            Means::InBlock => vec![in_block],
            Means::Initial => self.slots(&[late_or(from_thread)]),
            Means::General => {
                self.slots(&[if is_late { !outside(&name) } else { own_module }, late_or(in_block)])
            }
            Means::Module => self.slots(&[own_module, 0]),
            Means::Descriptor => self.slots(&[image::DESCRIPTOR, late_or(from_thread)]),
        };
        Ok(operands.into_iter().map(|operand| operand.wrapping_add_signed(outer)).collect())
    }

    /// What may be before the field and in it, or `None` if anything may.
    fn allowed(&self, it: &Use, place: u64) -> Result<Option<Vec<Bytes>>> {
        let image = &self.image;
        if (it.means, it.aim) == (Means::Call, Missing) && !self.is_bound_late(Missing) {
            // Arm's ABI has it go on with the next instruction. Elsewhere it must never run.
            let next =
                it.field.fill(it.old, 4).filter(|_| self.is_arm && self.format == Format::Elf);
            return Ok(next.map(|word| vec![(it.before, word)]));
        }
        let from = match it.base {
            Base::Got => image.section(".got")?.address,
            Base::GotPage => image.section(".got")?.address & !0xfff,
            Base::Section => image.section_at(self.address(it.aim)?)?.address,
            Base::Header => image.base,
            _ => 0,
        };
        let value = |operand: u64| measure(it.base, operand, place).wrapping_sub(from);
        let filled = self
            .operands(it, place)?
            .into_iter()
            .map(|operand| it.field.fill(it.old, value(operand)));
        let mut allowed: Vec<_> = filled.flatten().map(|word| (it.before, word)).collect();

        let addend_is_plain = self.format == Format::MachO || it.addend == -4;
        if it.means == Means::Load && addend_is_plain && !self.is_bound_late(it.aim) {
            let direct = value(self.address(it.aim)?.wrapping_add_signed(it.addend));
            let (before, field, old) = match (it.before, it.base) {
                (_, Base::Pages) => (it.before, it.field, it.old),
                (_, Base::OwnPage) => {
                    (it.before, kinds::low12(0), u64::from(kinds::ADD) | it.old & 0x3ff)
                }
                ([0x8b, operands], _) => ([0x8d, operands], it.field, it.old),
                ([0xff, 0x15], _) if it.number == 41 => ([0x67, 0xe8], it.field, it.old),
                ([0xff, 0x25], _) if it.number == 41 => ([0x90, 0xe9], it.field, it.old),
                _ => return Ok(Some(allowed)),
            };
            allowed.extend(field.fill(old, direct).map(|word| (before, word)));
        }
        Ok(Some(allowed))
    }
}

/// For the bases that depend only on the place.
fn measure(base: Base, operand: u64, place: u64) -> u64 {
    match base {
        Base::Here(rest) => operand.wrapping_sub(place + rest),
        Base::Pages => (operand & !0xfff).wrapping_sub(place & !0xfff),
        Base::OwnPage => operand & 0xfff,
        _ => operand,
    }
}

/// Values at the edges of a field. The symbol is absolute, or on the page of the field.
pub fn ranges(bench: &mut Bench) -> Result<()> {
    let is_elf = bench.format == Format::Elf;
    let mut draft = Draft::program(bench.target);
    let mut it = loop {
        let it = bench.any_use();
        let is_known = matches!(it.base, Base::Here(_) | Base::Pages | Base::OwnPage)
            || it.base == Base::Zero && is_elf;
        if matches!(it.means, Means::Address | Means::Call) && is_known {
            break Use { shelf: Shelf::Constant, ..it };
        }
    };
    let (low, high) = it.field.range().unwrap_or((-1 << 22, 1 << 22));
    let step = 1 << it.field.low.min(20);
    let (inside, small) = (bench.rng.i64(low..=high), bench.rng.i64(-1 << 22..1 << 22));
    let value = bench.pick(&[
        low,
        low - step,
        high + 1,
        high + 1 - step,
        inside,
        inside & -step,
        small & -step,
    ]);
    let offset = bench.pick(&[0, 2048]);
    let start = if it.base == Base::Zero { NUMBER } else { offset };
    it.addend = value - measure(it.base, start, FIELD) as i64;
    let room = if is_elf {
        62
    } else if draft.is_arm() {
        23
    } else {
        31
    };
    if !(-1 << room..1 << room).contains(&it.addend) {
        return Ok(());
    }
    let symbol = draft.named("aim");
    let holder = it.hold(&mut draft, "holder", symbol);
    let (number, section) = (draft.place(holder).0, draft.section_of(holder));
    section.bytes.resize(4096, 0);
    (section.align, section.size, draft.is_split) = (4096, 4096, false);
    draft.symbols[symbol].place =
        if it.base == Base::Zero { Place::Absolute(NUMBER) } else { Place::In(number, offset) };

    let (files, options) = (objects(&[&draft]), bench.executable());
    let value = measure(it.base, start.wrapping_add_signed(it.addend), FIELD);
    let checked = match it.field.fill(it.old, value) {
        None => refuses(&files, &options, Code::LinkOutOfRange, &["against 'aim' from"]).and_then(
            |errors| {
                let tells = bench.format == Format::MachO
                    || errors[0].message.ends_with(&format!(": {}", value as i64));
                ensure!(tells, "an error has the wrong value\n{errors}");
                Ok(())
            },
        ),
        Some(word) => build(&files, &options).and_then(|image| {
            same("a field", image.read(image.address("holder")? + FIELD, 8)?, word)
        }),
    };
    checked.map_err(|error| anyhow!("{error:#}\n{it:x?}"))
}
