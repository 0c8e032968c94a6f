//! The helpers that are written in IR text. A unit gets only those that it reaches.

use crate::internal;
use esper_ir::{Decls, Diagnostic, Linkage, Signature, Symbol, Unit, abi, text};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

const FILES: [&str; 2] = [include_str!("../ir/memory.esp"), include_str!("../ir/wasi.esp")];

/// Each paragraph that declares a symbol, by that symbol's name.
static PARAGRAPHS: LazyLock<FxHashMap<&str, &str>> = LazyLock::new(|| {
    let paragraphs = FILES.iter().flat_map(|file| file.split("\n\n"));
    paragraphs.filter_map(|paragraph| Some((symbols(paragraph).next()?, paragraph))).collect()
});

/// The symbols in the lines of `text` that are not comments.
fn symbols(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(';'));
    let ends_name = |c: char| !text::is_value_name(c.encode_utf8(&mut [0; 4]));
    lines
        .flat_map(|line| line.split('$').skip(1))
        .filter_map(move |rest| rest.split(ends_name).next())
}

/// A helper, as an extern until [`link`] defines it.
pub fn function(decls: &mut Decls, name: &str, signature: Signature) -> Result<Symbol, Diagnostic> {
    match decls.find(name) {
        Some(symbol) => Ok(symbol),
        None => decls.declare_function(name, Linkage::Extern, signature),
    }
}

/// Defines the externs of `unit` as private symbols, which leaves only those of the runtime.
pub fn link(unit: &mut Unit) -> Result<(), Diagnostic> {
    let externs = unit.decls.symbols().values().filter(|decl| decl.linkage == Linkage::Extern);
    let mut names: Vec<&str> =
        externs.filter_map(|decl| Some(*PARAGRAPHS.get_key_value(decl.name())?.0)).collect();
    let mut text = String::new();
    let mut done = 0;
    while let Some(name) = names.get(done) {
        let paragraph = PARAGRAPHS[name];
        text.extend([paragraph, "\n"]);
        for used in symbols(paragraph) {
            if !names.contains(&used) {
                names.push(used);
            }
        }
        done += 1;
    }
    // An extern of the library finds the unit's symbol only while that is not private.
    for name in &names {
        if let Some(symbol) = unit.decls.find(name)
            && unit.decls[symbol].linkage == Linkage::Private
        {
            unit.decls[symbol].linkage = Linkage::Export;
        }
    }
    let helpers = esper_ir::parse(&text, "<import>").map_err(internal)?;
    for symbol in unit.absorb(helpers).map_err(internal)?.values() {
        if !unit.decls[*symbol].name().starts_with(abi::PREFIX) {
            unit.decls[*symbol].linkage = Linkage::Private;
        }
    }
    Ok(())
}
