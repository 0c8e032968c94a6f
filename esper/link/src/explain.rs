//! Says who wanted a missing symbol, and what keeps a live one.

use crate::live::{Cause, Live};
use crate::program::{AtomId, Binding, Definition, Program, Reference, SymbolId, Visibility, text};
use crate::resolve::ERROR_LIMIT;
use crate::{Kind, Options};
use esper_ir::entity::SecondaryMap;
use esper_ir::{Code, Diagnostic, Diagnostics, Os, abi, unknown_name};
use rustc_hash::FxHashSet;

/// How many of those who want a missing symbol are named.
const WANTERS_NAMED: usize = 3;

/// What is wrong with a reference of this `kind`.
pub fn reference(
    program: &Program,
    atom: AtomId,
    reference: &Reference,
    kind: &str,
    problem: &str,
) -> String {
    let name = program.symbol_name(reference.symbol);
    let place = program.describe(atom, reference.offset.into());
    format!("{kind} against '{name}' from {place} {problem}")
}

/// Only a shared library for Linux may leave a name to whoever loads it.
pub fn check_missing(program: &Program, live: &Live, options: &Options) -> Result<(), Diagnostics> {
    check_markers(program)?;
    let left_to_loader = |id: SymbolId| {
        let symbol = &program.symbols[id];
        options.kind == Kind::SharedLibrary
            && options.target.os() == Os::Linux
            && symbol.definition == Definition::None
            && symbol.visibility == Visibility::Default
            && !symbol.name.contains(&b'@')
    };
    let mut seen = FxHashSet::default();
    let mut missing = live.missing.iter().map(|&(symbol, _)| symbol);
    let mut missing = missing.by_ref().filter(|&id| !left_to_loader(id) && seen.insert(id));
    let first = missing.by_ref().take(ERROR_LIMIT);
    let mut errors = Diagnostics(first.map(|symbol| undefined(program, live, symbol)).collect());
    if let more @ 1.. = missing.count() {
        errors.push(Code::LinkUndefined.says(format!("{more} more symbols are not defined")));
    }
    errors.or(())
}

fn undefined(program: &Program, live: &Live, symbol: SymbolId) -> Diagnostic {
    let mut causes: Vec<Cause> =
        live.missing.iter().filter(|it| it.0 == symbol).map(|it| it.1).collect();
    causes.dedup_by(|a, b| matches!((a, b), (Cause::Atom(a, _), Cause::Atom(b, _)) if a == b));
    let mut wanters: Vec<String> = (causes.iter().take(WANTERS_NAMED))
        .map(|&cause| match cause {
            Cause::Atom(atom, offset) => program.describe(atom, offset.into()),
            Cause::Export => "an object that exports it".to_owned(),
            _ => "the executable, as its entry point".to_owned(),
        })
        .collect();
    if causes.len() > WANTERS_NAMED {
        wanters.push(format!("{} more", causes.len() - WANTERS_NAMED));
    }
    let problem = match program.symbols[symbol].definition {
        Definition::Discarded => "is in a section that is left out of the link",
        _ => "is not defined",
    };
    let (name, wanters) = (program.symbol_name(symbol), wanters.join(", "));
    Code::LinkUndefined.says(format!("'{name}' {problem}; wanted by {wanters}"))
}

/// For an ABI marker under any prefix, its name without the version.
fn marker_stem(name: &[u8]) -> Option<&[u8]> {
    let common = abi::MARKER[abi::PREFIX.len()..].trim_end_matches(|c: char| c.is_ascii_digit());
    let stem = &name[..name.iter().rposition(|byte| !byte.is_ascii_digit())? + 1];
    (stem.len() < name.len() && stem.ends_with(common.as_bytes())).then_some(stem)
}

/// A marker speaks for its whole object, so it counts even if no live code refers to it.
fn check_markers(program: &Program) -> Result<(), Diagnostic> {
    let is_wanted = |id: SymbolId| {
        program.symbols[id].definition == Definition::None && program.symbols[id].file.is_some()
    };
    let globals = || program.symbols.iter().filter(|(_, it)| it.binding != Binding::Local);
    for (_, wanted) in globals().filter(|&(id, _)| is_wanted(id)) {
        let Some(stem) = marker_stem(wanted.name) else { continue };
        let mut offers = globals().filter(|&(id, _)| !is_wanted(id));
        if let Some((_, offered)) = offers.find(|(_, it)| marker_stem(it.name) == Some(stem)) {
            return Err(Code::LinkAbiMismatch.says(format!(
                "{} was built for the runtime '{}', but this runtime is '{}'; build it again",
                program.files[wanted.file.unwrap()].name,
                text(wanted.name),
                text(offered.name),
            )));
        }
    }
    Ok(())
}

/// For each name, as C or as the object format spells it, the chain from it to a root.
pub fn why_live(
    program: &Program,
    live: &Live,
    names: &[String],
) -> Result<Vec<String>, Diagnostic> {
    let in_c = |id: SymbolId| {
        let name = program.symbols[id].name;
        name.strip_prefix(program.prefix.as_bytes()).unwrap_or(name)
    };
    let explain = |name: &String| {
        let is_named =
            |&id: &SymbolId| [in_c(id), program.symbols[id].name].contains(&name.as_bytes());
        let named = program.symbols.keys().filter(is_named);
        let answers: Vec<String> = named.map(|symbol| chain(program, live, symbol)).collect();
        if !answers.is_empty() {
            return Ok(answers.join("\n"));
        }
        let known = program.symbols.keys().filter_map(|id| str::from_utf8(in_c(id)).ok());
        let known = known.filter(|name| !name.is_empty());
        Err(Code::LinkUndefined.says(unknown_name("symbol", name, known)))
    };
    names.iter().map(explain).collect()
}

fn chain(program: &Program, live: &Live, id: SymbolId) -> String {
    let symbol = &program.symbols[id];
    let name = text(symbol.name);
    let (subject, mut cause) = match symbol.definition {
        Definition::Atom(atom, _) => {
            let file = &program.files[program.atoms[atom].file].name;
            (format!("'{name}' in {file}"), live.atoms[atom])
        }
        Definition::Import(import) => {
            let soname = program.libraries[program.imports[import].library].soname;
            (format!("'{name}' in {}", text(soname)), live.symbols[id])
        }
        _ => (format!("'{name}'"), live.symbols[id]),
    };
    if cause == Cause::Dead {
        return format!("{subject} is not linked: nothing live refers to it");
    }

    let mut holders: SecondaryMap<_, Vec<SymbolId>> = SecondaryMap::new();
    for (id, symbol) in &program.symbols {
        if let Definition::Atom(atom, _) = symbol.definition {
            holders[atom].push(id);
        }
    }
    let mut lines = vec![format!("{subject} is live")];
    while let Cause::Atom(atom, offset) = cause {
        let candidates = holders[atom].iter().map(|&id| &program.symbols[id]);
        lines
            .push(format!("  kept by {}", program.describe_among(candidates, atom, offset.into())));
        cause = live.atoms[atom];
    }
    lines.push(match cause {
        Cause::Entry => "  which is the entry point".to_owned(),
        Cause::Export => "  which is exported".to_owned(),
        Cause::Library(id) => format!("  which {} can use", text(program.libraries[id].soname)),
        _ => "  which is always kept".to_owned(),
    });
    lines.join("\n")
}
