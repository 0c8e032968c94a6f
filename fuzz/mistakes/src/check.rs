//! Sends a specimen through each entry point that can meet its errors.

use crate::{Mistake, Specimen, embedder, table::Form};
use esper::ir::{
    Builder, Code, Diagnostic, Diagnostics, Function, Symbol, Target, Unit, entity::SecondaryMap,
    parse_bytes, verify,
};
use esper::vm::{Limits, Vm};
use esper::{Backend, Options, Runner};
use std::sync::{Arc, Mutex};
use std::{error, fmt};

/// Far above what a generated run needs, and quick to reach.
pub(crate) const LIMITS: Limits = Limits { steps: 30_000, depth: 200, memory: 16 << 20 };

const BACK_ENDS: &[(Backend, Target)] = &[
    (Backend::C, Target::X86_64Linux),
    (Backend::Llvm, Target::Arm64Linux),
    (Backend::Wasm, Target::Wasm32),
    (Backend::Obj, Target::X86_64Linux),
    (Backend::Obj, Target::Arm64Linux),
    (Backend::Exe, Target::X86_64Linux),
    (Backend::Lib, Target::Arm64Linux),
    (Backend::Ir, Target::X86_64Linux),
];

/// An entry point gave other codes than the planted ones.
#[derive(Clone, Debug)]
pub struct Failure {
    /// What was planted, which entry point erred, and what it said.
    pub description: String,
    /// The unit with its errors.
    pub text: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}\n\n{}", self.description, self.text)
    }
}

impl error::Error for Failure {}

/// Proves that the check can fail: it must object when an error that it expects is not there.
pub fn self_test() -> Result<(), String> {
    let program = esper_gen::from_seed(0, 0, &esper_gen::Config { size: 30, ..Default::default() });
    for entropy in 0..8 {
        let mut specimen = crate::plant(&program, entropy);
        specimen.mistakes.push(&crate::MISTAKES[0]);
        if specimen.check().is_ok() {
            return Err(
                "the check of diagnostics passes a unit that lacks an expected error".into()
            );
        }
    }
    Ok(())
}

impl Specimen {
    pub fn check(&self) -> Result<(), Failure> {
        match self.mistakes.first().map(|mistake| mistake.form) {
            Some(Form::Run(..)) => self.check_run(),
            Some(Form::Misuse(call)) => {
                self.expect("the API", &self.mistakes, call(&mut self.parsed()?).err())
            }
            Some(Form::Layout) => {
                self.check_back_ends(&self.mistakes, &mut self.parsed()?, |target| {
                    if target == Target::Wasm32 { Target::X86_64Linux } else { Target::Wasm32 }
                })
            }
            _ => self.check_invalid(),
        }
    }

    /// `found` must have exactly the codes of `mistakes`, in any order.
    fn expect(
        &self,
        entry_point: &str,
        mistakes: &[&Mistake],
        found: Option<Diagnostics>,
    ) -> Result<(), Failure> {
        let found = found.unwrap_or_default();
        let mut expected: Vec<Code> = mistakes.iter().map(|mistake| mistake.code).collect();
        let mut actual = found.codes();
        expected.sort();
        actual.sort();
        if actual == expected {
            return Ok(());
        }
        let list = |items: Vec<String>| {
            if items.is_empty() { "no error".to_owned() } else { items.join(", ") }
        };
        let expected = list(
            mistakes.iter().map(|mistake| format!("{} ({})", mistake.code, mistake.name)).collect(),
        );
        let found = list(found.iter().map(Diagnostic::to_string).collect());
        Err(Failure {
            description: format!("{entry_point} should report {expected}, but reports {found}"),
            text: String::from_utf8_lossy(&self.text).into_owned(),
        })
    }

    /// The errors that `attempt` returns must be these, and the unit's sink must hear of them.
    fn expect_reported(
        &self,
        entry_point: &str,
        mistakes: &[&Mistake],
        unit: &mut Unit,
        attempt: impl FnOnce(&mut Unit) -> Option<Diagnostics>,
    ) -> Result<(), Failure> {
        let heard = Arc::new(Mutex::new(Diagnostics::default()));
        let sink = heard.clone();
        unit.set_sink(Some(Arc::new(move |diagnostic: &Diagnostic| {
            sink.lock().expect("the sink does not panic").push(diagnostic.clone());
        })));
        self.expect(entry_point, mistakes, attempt(unit))?;
        let heard = heard.lock().expect("the sink does not panic").clone();
        self.expect(&format!("the sink of {entry_point}"), mistakes, Some(heard))
    }

    fn check_invalid(&self) -> Result<(), Failure> {
        self.expect("the parser", &self.mistakes, parse_bytes(&self.text, "mistakes.esp").err())?;
        let mut edits = Vec::new();
        for &mistake in &self.mistakes {
            match mistake.form {
                Form::Edit(_) => edits.push(mistake),
                Form::Line(_, Some(call)) | Form::Declaration(_, Some(call)) => {
                    self.expect("the API", &[mistake], call(&mut self.original.clone()).err())?;
                }
                _ => {}
            }
        }
        if edits.is_empty() {
            return Ok(());
        }
        let mut unit = self.edited.clone();
        self.expect_reported("the verifier", &edits, &mut unit, |unit| verify(unit).err())?;
        self.expect_reported("the optimiser", &edits, &mut unit, |unit| {
            esper::optimize(unit).err()
        })?;
        self.expect_reported("the VM", &edits, &mut unit, |unit| Runner::new(unit, LIMITS).err())?;
        self.check_back_ends(&edits, &mut unit, |target| target)?;
        self.expect_reported("the builder", &edits, &mut unit, |unit| rebuild(unit).err())
    }

    /// `layout` gives the target to lay the unit out for, from the one to compile it for.
    fn check_back_ends(
        &self,
        mistakes: &[&Mistake],
        unit: &mut Unit,
        layout: fn(Target) -> Target,
    ) -> Result<(), Failure> {
        BACK_ENDS.iter().try_for_each(|&(backend, target)| {
            unit.layout_for(layout(target));
            let compile =
                |unit: &mut Unit| esper::compile(unit, backend, &Options::new(target)).err();
            self.expect_reported(
                &format!("the {backend} back end for {target}"),
                mistakes,
                unit,
                compile,
            )
        })
    }

    /// The text, for a specimen whose unit is valid.
    fn parsed(&self) -> Result<Unit, Failure> {
        let parsed = parse_bytes(&self.text, "mistakes.esp");
        self.expect("the parser", &[], parsed.as_ref().err().cloned())?;
        Ok(parsed.unwrap_or_default())
    }

    fn check_run(&self) -> Result<(), Failure> {
        let parsed = self.parsed()?;
        let mut built = parsed.clone();
        self.expect("the builder", &[], rebuild(&mut built).err())?;
        for (origin, unit, pointer_size) in [("parsed", &parsed, 8), ("built", &built, 4)] {
            let entry = unit.decls.find(&self.run.0).expect("the text defines the entry");
            let mut vm = Vm::with_pointer_size(unit, LIMITS, pointer_size);
            embedder::bind(&mut vm);
            let failure = embedder::failure(vm.run(entry, &self.run.1).ending).err();
            let (name, args) = &self.run;
            let entry_point = format!(
                "the VM, on ${name}{args:?} of the {origin} unit with {pointer_size}-byte pointers,"
            );
            self.expect(&entry_point, &self.mistakes, failure)?;
        }
        Ok(())
    }
}

/// Makes every body anew through the builder, as a front end would.
fn rebuild(unit: &mut Unit) -> Result<(), Diagnostics> {
    let mut errors = Diagnostics::default();
    for (symbol, body) in std::mem::take(&mut unit.bodies).iter() {
        if let Some(Err(found)) = body.as_deref().map(|body| replay(unit, symbol, body)) {
            errors.0.extend(found.0);
        }
    }
    errors.or(())
}

fn replay(unit: &mut Unit, symbol: Symbol, body: &Function) -> Result<(), Diagnostics> {
    let mut builder = Builder::new(&unit.decls, symbol);
    builder.function_mut().calls = body.calls.clone();
    for data in body.blocks.values().skip(1) {
        builder.new_block(&data.params.iter().map(|&param| body.ty(param)).collect::<Vec<_>>());
    }
    let mut renumbered = SecondaryMap::new();
    for (block, data) in &body.blocks {
        builder.switch_to(block);
        data.params
            .iter()
            .zip(builder.params(block))
            .for_each(|(&old, &new)| renumbered[old] = Some(new));
        for &inst in &data.insts {
            let types: Vec<_> = body.results(inst).map(|result| body.ty(result)).collect();
            let new = builder.push(body[inst], &types);
            let results = body.results(inst).zip(builder.function().results(new));
            results.for_each(|(old, new)| renumbered[old] = Some(new));
        }
        builder.terminate(data.terminator.clone());
    }
    builder.function_mut().map_uses(|old| renumbered[old].expect("some block defines each value"));
    builder.finish(unit)
}
