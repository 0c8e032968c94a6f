//! Esper's optimisation passes.
//!
//! A pass takes a verified unit to a verified unit that is valid for both pointer sizes, and keeps
//! what every defined run shows. Passes work in any order. Each rewrite first asks a [`Trace`],
//! which counts rules and can stop after any number of them.

mod aliases;
mod cf_opt;
mod const_fold;
mod copy_prop;
mod dce;
mod editor;
#[cfg(test)]
mod exhaustive;
mod frontiers;
mod mem2reg;
mod parts;
mod peephole;
mod strength;
mod trace;

use editor::Editor;
use esper_ir::{Unit, unknown_name};
pub use trace::Trace;

pub struct Pass {
    pub name: &'static str,
    /// What it does, in one line.
    pub summary: &'static str,
    rules: fn() -> Vec<&'static str>,
    run: fn(&mut Editor),
}

macro_rules! passes {
    ($($name:ident $summary:literal,)*) => {
        /// Every pass, in the order of `-O2`.
        pub static PASSES: &[Pass] = &[$(Pass {
            name: stringify!($name),
            summary: $summary,
            rules: $name::rules,
            run: $name::run,
        },)*];
    };
}

passes! {
    mem2reg "turns slots that are only loaded and stored into values",
    const_fold "computes constants, through branches and block parameters",
    peephole "simplifies small expressions",
    strength "makes multiplication, division and remainder by constants cheaper",
    copy_prop "removes copies, and block parameters that have one value",
    cf_opt "simplifies branches, and skips and merges blocks",
    dce "removes instructions and block parameters that nothing needs",
}

impl Pass {
    /// The name of every rule that this pass has.
    pub fn rules(&self) -> Vec<&'static str> {
        (self.rules)()
    }

    /// Returns whether the unit changed.
    pub fn run(&self, unit: &mut Unit, trace: &mut Trace) -> bool {
        run_passes([self], unit, trace)
    }
}

impl std::fmt::Debug for Pass {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

/// The pass with this name, or a message that says there is none.
pub fn find(name: &str) -> Result<&'static Pass, String> {
    let unknown = || unknown_name("pass", name, PASSES.iter().map(|pass| pass.name));
    PASSES.iter().find(|pass| pass.name == name).ok_or_else(unknown)
}

/// The passes of `-O2`, in order.
pub fn pipeline() -> Vec<&'static Pass> {
    PASSES.iter().collect()
}

/// Runs `-O2`.
pub fn optimize(unit: &mut Unit) {
    run_passes(PASSES, unit, &mut Trace::default());
}

/// Gives the same unit as running each pass in turn, but sooner: it finishes one function at a
/// time. Returns whether the unit changed.
pub fn run_passes<'p>(
    passes: impl IntoIterator<Item = &'p Pass> + Clone,
    unit: &mut Unit,
    trace: &mut Trace,
) -> bool {
    let before = trace.rewrites();
    let (decls, functions) = unit.functions_mut();
    for (_, function) in functions {
        let Some(mut editor) = Editor::new(decls, function, trace) else { break };
        for pass in passes.clone() {
            editor.trace.start(pass.name);
            (pass.run)(&mut editor);
        }
    }
    trace.rewrites() != before
}
