//! Which definition a name gets, and what is then linked, exported and needed.

use super::draft::{Draft, ENTRY, HIDDEN, Place, Scope, Shelf, VARIABLE};
use super::image::{Image, outside};
use super::write::archive;
use super::{Bench, File, file, link, load, refuses, same};
use anyhow::{Context, Result, ensure};
use esper::ir::{Code, Format};
use esper::link::{Kind, Options};
use std::collections::{BTreeMap, BTreeSet};

/// Some start with others, and their lengths are around what fits a COFF symbol.
const NAMES: [&str; 7] = ["a", "ab", "abc", "abd", "exactly8", "ninechars", "b"];
const ROOTS: &str = "roots";

type Name = &'static str;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    Strong,
    Common,
    Weak,
}

#[derive(Debug)]
struct Definition {
    name: Name,
    /// As messages call it.
    file: String,
    strength: Strength,
    is_hidden: bool,
    is_member: bool,
    /// Of a common one.
    size: u64,
    align: u64,
    marker: Vec<u8>,
    /// What it points to, each with whether null will do.
    uses: Vec<(Name, bool)>,
}

/// An archive with a member for each name, or a shared library.
#[derive(Debug)]
struct Provider {
    file: String,
    offers: Vec<Name>,
    members: Vec<Definition>,
    /// What a shared library leaves to others.
    wants: Vec<(Name, bool)>,
    is_shared: bool,
}

/// What the documented rules make of the inputs.
#[derive(Default)]
struct Expected<'a> {
    loaded: Vec<&'a Definition>,
    live: BTreeSet<Name>,
    required: BTreeSet<Name>,
    exports: BTreeSet<Name>,
    needed: BTreeSet<usize>,
    providers: &'a [Provider],
}

impl<'a> Expected<'a> {
    fn new(own: &'a [Definition], providers: &'a [Provider], bench: &Bench, kind: Kind) -> Self {
        let mut it = Expected { loaded: own.iter().collect(), providers, ..Expected::default() };
        for _ in NAMES {
            let uses = it.loaded.iter().flat_map(|it| &it.uses);
            let wanted: Vec<_> = uses.chain(providers.iter().flat_map(|it| &it.wants)).collect();
            for &(name, _) in wanted.into_iter().filter(|wanted| !wanted.1) {
                let first = providers.iter().find(|it| it.offers.contains(&name));
                let member = first.and_then(|it| it.members.iter().find(|it| it.name == name));
                it.loaded.extend(member.filter(|_| it.winner(name).is_none()));
            }
        }
        it.live.insert(ROOTS);
        if kind == Kind::SharedLibrary {
            let is_own = |name: &Name| it.winner(name).is_some_and(|it| !it.is_member);
            it.exports =
                NAMES.into_iter().filter(is_own).filter(|name| it.is_shown(name)).collect();
        }
        for _ in 0..2 * NAMES.len() {
            it.live.extend(&it.exports);
            let live: Vec<_> = it.live.iter().filter_map(|name| it.winner(name)).collect();
            for &(name, is_weak) in live.iter().flat_map(|it| &it.uses) {
                it.live.insert(name);
                it.required.extend((!is_weak).then_some(name));
                it.needed.extend(it.source(name).filter(|_| !is_weak));
            }
            for library in it.needed.clone().into_iter().filter(|_| bench.format == Format::Elf) {
                let Provider { offers, wants, .. } = &providers[library];
                for name in wants.iter().map(|want| want.0) {
                    it.needed.extend(it.source(name));
                }
                for name in offers.iter().copied().chain(wants.iter().map(|want| want.0)) {
                    it.exports.extend(it.is_shown(name).then_some(name));
                }
            }
        }
        it
    }

    fn rivals(&self, name: &str) -> impl Iterator<Item = &'a Definition> {
        self.loaded.iter().copied().filter(move |it| it.name == name)
    }

    fn winner(&self, name: &str) -> Option<&'a Definition> {
        self.rivals(name).min_by_key(|it| it.strength)
    }

    fn is_shown(&self, name: &str) -> bool {
        self.winner(name).is_some() && self.rivals(name).all(|it| !it.is_hidden)
    }

    /// The library that an undefined name comes from.
    fn source(&self, name: Name) -> Option<usize> {
        let source = self.providers.iter().position(|it| it.is_shared && it.offers.contains(&name));
        source.filter(|_| self.winner(name).is_none())
    }

    fn needed_source(&self, name: Name) -> Option<&'a str> {
        let source = self.source(name).filter(|source| self.needed.contains(source))?;
        Some(&self.providers[source].file)
    }
}

impl Bench<'_> {
    /// The definitions of one file, which must agree on what is weak.
    fn definitions(&mut self, file: &str, names: &[(Name, Strength)]) -> Vec<Definition> {
        let weak: Vec<Name> = NAMES.into_iter().filter(|_| self.one_in(3)).collect();
        let is_weak = |name| weak.contains(&name) && names.iter().all(|own| own.0 != name);
        let define = |&(name, strength): &(Name, Strength)| {
            let count = if strength == Strength::Common { 0 } else { self.rng.usize(..3) };
            let used = (0..count + usize::from(name == ROOTS)).map(|_| self.pick(&NAMES));
            Definition {
                uses: used.map(|name| (name, is_weak(name))).collect(),
                name,
                file: file.to_owned(),
                strength,
                is_hidden: self.one_in(6) || name == ROOTS,
                is_member: file.contains('('),
                size: self.rng.u64(1..100),
                align: self.pick(&[0, 0, 2, 64, 512]),
                marker: self.marker(16),
            }
        };
        names.iter().map(define).collect()
    }

    fn draft_of(&self, mut draft: Draft, definitions: &[Definition]) -> Draft {
        for it in definitions {
            let symbol = draft.named(it.name);
            draft.symbols[symbol].visibility = if it.is_hidden { HIDDEN } else { 0 };
            if it.strength == Strength::Common {
                let own = &mut draft.symbols[symbol];
                (own.place, own.size, own.kind) = (Place::Common(it.align), it.size, VARIABLE);
                continue;
            }
            draft.add(Shelf::Data, it.name, &[&it.marker[..], &[0; 32]].concat());
            if it.strength == Strength::Weak {
                draft.symbols[symbol].scope = Scope::Weak;
            }
            point(&mut draft, symbol, &it.uses);
        }
        draft
    }

    fn provider(&mut self, number: usize, has_all: bool) -> Result<(Provider, File)> {
        let offers: Vec<Name> = NAMES.into_iter().filter(|_| has_all || self.one_in(3)).collect();
        let (is_shared, mut members, mut wants) = (self.rng.bool(), Vec::new(), Vec::new());
        let name = format!("lib{number}.{}", if is_shared { "so" } else { "a" });
        let made = if is_shared {
            let mut draft = self.functions(&offers);
            if self.format == Format::Elf {
                let others = NAMES.into_iter().filter(|name| !offers.contains(name));
                for name in others {
                    wants.extend(self.one_in(4).then_some((name, self.rng.bool())));
                }
                let holder = draft.add(Shelf::Data, &format!("wants{number}"), &[0; 80]);
                point(&mut draft, holder, &wants);
            }
            self.library(&name, &draft)?
        } else {
            let mut listed = Vec::new();
            for &offer in &offers {
                let own =
                    self.definitions(&format!("{name}({offer}.o)"), &[(offer, Strength::Strong)]);
                listed.push(
                    self.draft_of(Draft::new(self.target), &own).member(&format!("{offer}.o")),
                );
                members.extend(own);
            }
            file(&name, archive(&listed))
        };
        Ok((Provider { file: name, offers, members, wants, is_shared }, made))
    }
}

/// The pointers follow the marker.
fn point(draft: &mut Draft, holder: usize, uses: &[(Name, bool)]) {
    for (at, &(name, is_weak)) in (16..).step_by(8).zip(uses) {
        let symbol = draft.named(name);
        if is_weak {
            draft.symbols[symbol].scope = Scope::Weak;
        }
        draft.refer(holder, at, draft.pointer(), symbol, 0);
    }
}

pub fn resolve(bench: &mut Bench) -> Result<()> {
    let (mut own, mut files, mut providers) = (Vec::<Definition>::new(), Vec::new(), Vec::new());
    for index in 0..3 {
        let mut names = Vec::from_iter((index == 0).then_some((ROOTS, Strength::Strong)));
        for name in NAMES {
            let strength =
                bench.pick(&[Strength::Strong, Strength::Common, Strength::Weak, Strength::Weak]);
            let is_twice = strength == Strength::Strong
                && own.iter().any(|it| it.name == name && it.strength == strength);
            names.extend(bench.one_in(if is_twice { 8 } else { 3 }).then_some((name, strength)));
        }
        let name = format!("{index}.o");
        let definitions = bench.definitions(&name, &names);
        let start = if index == 0 { Draft::program } else { Draft::new };
        let mut draft = bench.draft_of(start(bench.target), &definitions);
        if index == 0 {
            draft.refer(0, 4, draft.near(), 1, 0);
        }
        files.push((name, draft.bytes()));
        own.extend(definitions);
    }
    // These may come before their users.
    let at = bench.rng.usize(..=files.len());
    for number in 0..3 {
        let has_all = number == 2 && bench.rng.bool();
        let (provider, file) = bench.provider(number, has_all)?;
        files.insert(at + number, file);
        providers.push(provider);
    }
    let mut options = bench.any_kind();
    let expected = Expected::new(&own, &providers, bench, options.kind);
    let mentioned = |name: &Name| expected.winner(name).is_some() || expected.live.contains(name);
    options.why_live = NAMES.into_iter().filter(mentioned).map(str::to_owned).collect();
    let described =
        |error| anyhow::anyhow!("{error:#}\n{:?} of {own:?}\nand {providers:?}", options.kind);
    check(bench, &files, &options, &expected).map_err(described)
}

fn check(bench: &Bench, files: &[File], options: &Options, expected: &Expected) -> Result<()> {
    let strong = |name| expected.rivals(name).filter(|it| it.strength == Strength::Strong);
    let mut twice = Vec::new();
    for name in NAMES {
        let files: Vec<_> = strong(name).map(|it| &it.file).collect();
        let message = |other| format!("'{name}' is defined twice: in {} and in {other}", files[0]);
        twice.extend(files.iter().skip(1).map(message));
    }
    if !twice.is_empty() {
        let errors = refuses(files, options, Code::LinkDuplicate, &[])?;
        let found: BTreeSet<_> = errors.iter().map(|it| &it.message).collect();
        return same("the list of duplicates", found, twice.iter().collect());
    }
    let is_missing =
        |name: &&Name| expected.winner(name).is_none() && expected.source(name).is_none();
    let missing: BTreeSet<_> = expected.required.iter().filter(is_missing).copied().collect();
    let is_elf_library = bench.format == Format::Elf && options.kind == Kind::SharedLibrary;
    if !missing.is_empty() && !is_elf_library {
        let errors = refuses(files, options, Code::LinkUndefined, &["is not defined; wanted by"])?;
        let found = errors.iter().filter_map(|it| it.message.split('\'').nth(1));
        return same("the list of missing names", found.collect(), missing);
    }

    let linked = link(files, options);
    let answers = linked.as_ref().map(|it| it.why_live.clone()).unwrap_or_default();
    let is_dynamic = bench.format != Format::Elf || is_elf_library || !expected.needed.is_empty();
    ensure!(linked.iter().all(|it| it.is_dynamic == is_dynamic), "it is said to be static or not");
    let image = load(linked, bench.target)?;
    let needed = expected.needed.iter().map(|&it| &expected.providers[it].file);
    let found = image.libraries.iter().filter(|it| !it.contains("libSystem"));
    same("the list of libraries", found.collect::<Vec<_>>(), needed.collect())?;
    let found = image.exports.keys().map(String::as_str).filter(|it| !it.starts_with('_'));
    same("the list of exports", found.collect(), expected.exports.clone())?;

    for it in expected.providers.iter().flat_map(|it| &it.members).chain(expected.loaded.clone()) {
        let is_live = expected.live.contains(it.name)
            && expected.winner(it.name).is_some_and(|winner| std::ptr::eq(winner, it));
        let is_stored = is_live && it.strength != Strength::Common;
        ensure!(
            image.contains(&it.marker) == is_stored,
            "the wrong definition is linked\n{}",
            it.name
        );
        if !is_live {
            continue;
        }
        check_symbol(bench, &image, expected, it)?;
        for (at, &(name, _)) in (image.address(it.name)? + 16..).step_by(8).zip(&it.uses) {
            let (pointer, source) = (image.read(at, 8)?, expected.needed_source(name));
            let value = match expected.winner(name) {
                Some(_) if is_elf_library && expected.exports.contains(name) => outside(name),
                Some(_) => image.address(name)?,
                None if source.is_some() || bench.format == Format::Elf && is_dynamic => {
                    outside(name)
                }
                None => 0,
            };
            same("a pointer", image.behind_stub(pointer).unwrap_or(pointer), value)?;
            if expected.winner(name).is_none() && value != 0 {
                let library = source.filter(|_| bench.format != Format::Elf).unwrap_or_default();
                let is_weak = bench.format != Format::Coff && !expected.required.contains(name);
                same("an import", image.imports.get(name), Some(&(library.to_owned(), is_weak)))?;
            }
        }
    }
    for name in NAMES {
        let is_live = expected.live.contains(name);
        let is_imported =
            is_live && bench.format != Format::Coff && expected.needed_source(name).is_some();
        let found = (image.symbols.contains_key(name), image.undefined.iter().any(|it| it == name));
        same(
            "whether a name has a symbol",
            found,
            (is_live && expected.winner(name).is_some(), is_imported),
        )?;
    }
    let mut reasons = options.why_live.iter().zip(&answers);
    reasons.try_for_each(|(name, answer)| {
        let is_right = is_reason(expected, options.kind, name, answer);
        is_right.with_context(|| format!("a reason for keeping a symbol is wrong\n{answer}"))
    })
}

fn check_symbol(bench: &Bench, image: &Image, expected: &Expected, it: &Definition) -> Result<()> {
    let (symbol, is_exported) = (image.symbol(it.name)?, expected.exports.contains(it.name));
    if is_exported {
        same("an export", image.exports[it.name] + image.slide, symbol.address)?;
    }
    let mut size = 48;
    if it.strength == Strength::Common {
        let commons = || expected.rivals(it.name).filter(|it| it.strength == Strength::Common);
        let align = |it: &Definition| match it.align {
            0 if bench.format != Format::Elf => it.size.next_power_of_two().min(32),
            align => align.max(1),
        };
        size = commons().map(|it| it.size).max().unwrap_or_default();
        let inside = symbol.address + 1..symbol.address + size;
        ensure!(
            commons().all(|it| symbol.address.is_multiple_of(align(it)))
                && image.read(symbol.address + size - 1, 1)? == 0
                && image.symbols.values().all(|other| !inside.contains(&other.address)),
            "a common symbol lacks its room or its alignment\n{}",
            it.name
        );
    }
    let is_shown = expected.is_shown(it.name);
    match bench.format {
        Format::Elf => same(
            "a symbol",
            (symbol.size, symbol.is_local, symbol.is_weak, symbol.flags == HIDDEN, symbol.kind),
            (
                size,
                !is_shown,
                is_shown && it.strength == Strength::Weak,
                !is_shown,
                object::SymbolKind::Data,
            ),
        ),
        Format::MachO => {
            same("a symbol's type", symbol.flags, if is_exported { 0x0f } else { 0x1e })
        }
        _ => same("a symbol", (symbol.is_local, symbol.kind), (false, object::SymbolKind::Data)),
    }
}

/// Each line must name a holder of the one before, and the last a root.
fn is_reason(expected: &Expected, kind: Kind, name: &str, answer: &str) -> Option<()> {
    let name = NAMES.into_iter().find(|it| *it == name)?;
    let home = expected.winner(name).map(|it| &*it.file).or(expected.needed_source(name));
    let subject = home.map_or(format!("'{name}'"), |file| format!("'{name}' in {file}"));
    if !expected.live.contains(name) {
        return (answer == format!("{subject} is not linked: nothing live refers to it"))
            .then_some(());
    }
    let lines: Vec<&str> = answer.lines().collect();
    let [first, holders @ .., last] = &lines[..] else { return None };
    let mut by_line =
        BTreeMap::from([(format!("  kept by '{ENTRY}' in 0.o"), (ENTRY, vec![ROOTS]))]);
    for it in expected.live.iter().filter_map(|name| expected.winner(name)) {
        let uses = it.uses.iter().map(|used| used.0).collect();
        by_line.insert(format!("  kept by '{}' in {}", it.name, it.file), (it.name, uses));
    }
    let root = holders.iter().try_fold(name, |held, line| {
        by_line.get(*line).filter(|holder| holder.1.contains(&held)).map(|holder| holder.0)
    })?;
    let can_use = |&library: &usize| {
        let Provider { file, offers, wants, .. } = &expected.providers[library];
        *last == format!("  which {file} can use")
            && (offers.contains(&root) || wants.iter().any(|want| want.0 == root))
    };
    let is_root = match *last {
        "  which is the entry point" => kind == Kind::Executable && root == ENTRY,
        "  which is exported" => {
            kind == Kind::SharedLibrary && (root == ENTRY || expected.exports.contains(root))
        }
        _ => expected.needed.iter().any(can_use),
    };
    (is_root && *first == format!("{subject} is live")).then_some(())
}
