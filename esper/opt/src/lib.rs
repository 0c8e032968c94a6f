//! Esper's optimisation passes.
//!
//! A pass takes a verified unit to a verified unit that is valid for both pointer sizes, and keeps
//! what every defined run shows. Passes work in any order. Each rewrite first asks a [`Trace`],
//! which counts rules and can stop after any number of them.
//!
//! Another crate makes a pass of its own with [`Pass::per_function`] or [`Pass::whole_unit`].

mod aliases;
mod analysis;
mod cf_opt;
mod const_fold;
mod copy_prop;
mod dce;
mod editor;
pub mod exhaustive;
mod gvn;
mod inline;
mod licm;
mod mem2reg;
mod peephole;
mod strength;
mod trace;

pub use aliases::Aliases;
pub use editor::{Editor, constant, source};
use esper_ir::{Unit, unknown_name};
pub use trace::Trace;

#[derive(Clone, Copy)]
pub struct Pass {
    pub name: &'static str,
    /// What it does, in one line.
    pub summary: &'static str,
    rules: fn() -> Vec<&'static str>,
    scope: Scope,
}

#[derive(Clone, Copy)]
enum Scope {
    Function(fn(&mut Editor)),
    Unit(fn(&mut Unit, &mut Trace)),
}

macro_rules! passes {
    ($($name:ident $scope:ident $summary:literal,)*) => {
        /// Every pass, in the order of `-O2`.
        pub static PASSES: &[Pass] =
            &[$(Pass::$scope(stringify!($name), $summary, $name::rules, $name::run),)*];
    };
}

passes! {
    inline whole_unit "puts the bodies of small functions in the place of their calls",
    mem2reg per_function "turns slots that are only loaded and stored into values",
    const_fold per_function "computes constants, through branches and block parameters",
    peephole per_function "simplifies small expressions",
    strength per_function "makes multiplication, division and remainder by constants cheaper",
    copy_prop per_function "removes copies, and block parameters that have one value",
    gvn per_function "reuses what was computed, loaded, stored or tested before",
    licm per_function "moves what does not change out of loops",
    cf_opt per_function "simplifies branches, and skips and merges blocks",
    dce per_function "removes instructions and block parameters that nothing needs",
}

impl Pass {
    /// A pass that works on one function at a time. `rules` lists the names that `run` gives to
    /// [`Trace::allows`], which it must ask before each change.
    ///
    /// ```
    /// use esper_ir::{BinaryOp, Op};
    /// use esper_opt::{Editor, Pass, Trace, constant};
    ///
    /// static DOUBLE: Pass = Pass::per_function("double", "adds to double", || vec!["twice"], run);
    ///
    /// fn run(editor: &mut Editor) {
    ///     editor.rewrite_each(|editor, inst| {
    ///         if let Op::Binary(BinaryOp::Mul, x, factor) = editor.function[inst]
    ///             && constant(editor.function, factor) == Some(2)
    ///             && editor.trace.allows("twice")
    ///         {
    ///             editor.redefine(inst, Op::Binary(BinaryOp::Add, x, x));
    ///         }
    ///     });
    /// }
    ///
    /// let text = "func $f(%x: i8) -> i8 {\nb:\n%c = ldi i8 2\n%y = mul i8 %x, %c\nret %y\n}";
    /// let mut unit = esper_ir::parse(text, "f.esp").unwrap();
    /// assert!(DOUBLE.run(&mut unit, &mut Trace::default()));
    /// ```
    pub const fn per_function(
        name: &'static str,
        summary: &'static str,
        rules: fn() -> Vec<&'static str>,
        run: fn(&mut Editor),
    ) -> Pass {
        Pass { name, summary, rules, scope: Scope::Function(run) }
    }

    /// A pass that sees all functions at once. They may have unreachable blocks, until it opens
    /// them with [`Editor::new`].
    pub const fn whole_unit(
        name: &'static str,
        summary: &'static str,
        rules: fn() -> Vec<&'static str>,
        run: fn(&mut Unit, &mut Trace),
    ) -> Pass {
        Pass { name, summary, rules, scope: Scope::Unit(run) }
    }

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

/// Gives the same unit as running each pass in turn, but sooner: between whole-unit passes, it
/// finishes one function at a time. Returns whether the unit changed.
pub fn run_passes<'p>(
    passes: impl IntoIterator<Item = &'p Pass>,
    unit: &mut Unit,
    trace: &mut Trace,
) -> bool {
    let before = trace.rewrites();
    let mut waiting = Vec::new();
    for pass in passes {
        match pass.scope {
            Scope::Function(run) => waiting.push((pass.name, run)),
            Scope::Unit(run) => {
                run_on_each_function(&std::mem::take(&mut waiting), unit, trace);
                trace.start(pass.name);
                run(unit, trace);
            }
        }
    }
    run_on_each_function(&waiting, unit, trace);
    trace.rewrites() != before
}

type FunctionPass = (&'static str, fn(&mut Editor));

fn run_on_each_function(passes: &[FunctionPass], unit: &mut Unit, trace: &mut Trace) {
    if passes.is_empty() {
        return;
    }
    let (decls, functions) = unit.functions_mut();
    for (_, function) in functions {
        let Some(mut editor) = Editor::new(decls, function, trace) else { break };
        for (name, run) in passes {
            editor.trace.start(name);
            run(&mut editor);
        }
        editor.function.shrink_to_fit();
    }
}
