//! Lanes that send a unit through some part of esper and then run it in the VM again.

use super::{Engine, Outcomes, Subject, Trouble};
use crate::outcome::{Ending, Failure, Kind, Outcome};
use crate::settings::Settings;
use crate::{oracle, pipeline, split};
use esper::ir::{self, Code, Diagnostics, Function, Linkage, Unit};
use esper::vm::Vm;
use esper_gen::Run;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interpreted {
    AsItIs,
    /// Printed and parsed.
    Text,
    Archive,
    /// Rebuilt through the functions of the C API.
    CBuilder,
    /// Split into three units, and merged.
    Merge,
}

impl Interpreted {
    fn rebuild(self, unit: &Unit, settings: &Settings) -> Result<Unit, Diagnostics> {
        match self {
            Interpreted::AsItIs => unreachable!("nothing to rebuild"),
            Interpreted::Text => ir::parse(&unit.to_string(), &unit.name),
            Interpreted::Archive => esper::archive::deserialize(&esper::archive::serialize(unit)),
            Interpreted::CBuilder => esper_capi::rebuild(unit),
            Interpreted::Merge => split_and_merge(unit, settings),
        }
    }

    fn run_one(self, subject: Subject) -> Result<Vec<Option<Outcome>>, Failure> {
        let (original, refused) = (&subject.program.unit, |why: String| {
            Failure::of_compiler(Kind::CompileError, format!("error: {why}"))
        });
        let rebuilt =
            (self != Interpreted::AsItIs).then(|| self.rebuild(original, subject.settings));
        let rebuilt = rebuilt.transpose().map_err(|errors| refused(errors.to_string()))?;
        let unit = rebuilt.as_ref().unwrap_or(original);
        if matches!(self, Interpreted::Text | Interpreted::Archive)
            && unit.to_string() != original.to_string()
        {
            return Err(refused("the unit prints differently afterwards".into()));
        }
        let limits = pipeline::limits_after_passes(subject.longest_run);
        let mut vm = Vm::new(unit, limits);
        let run = |run: &Run| {
            let name = original.decls[run.entry].name();
            let entry =
                unit.decls.find(name).ok_or_else(|| refused(format!("'${name}' is lost")))?;
            let mut outcome =
                pipeline::rerun(&mut vm, unit, &Run { entry, args: run.args.clone() });
            // Compiled code traps there. It is right only if the original gets there too.
            let unreachable = Ending::Failed(Code::ExecUnreachable);
            let original_ending =
                || oracle::interpret(&mut Vm::new(original, limits), original, run).0.ending;
            if outcome.ending == unreachable
                && rebuilt.is_some()
                && original_ending() == unreachable
            {
                outcome.ending = Ending::Trapped;
            }
            Ok(Some(outcome))
        };
        subject.program.runs.iter().map(run).collect()
    }
}

impl Engine for Interpreted {
    fn run(&self, batch: Vec<Subject>) -> Result<Outcomes, Trouble> {
        Ok(batch.into_iter().map(|subject| self.run_one(subject)).collect::<Result<_, _>>()?)
    }

    fn heeds(&self, settings: &Settings) -> bool {
        *self == Interpreted::Merge && settings.split.is_some()
    }

    fn draw(&self, unit: &Unit, rng: &mut fastrand::Rng, _era: u64) -> Settings {
        let split = (*self == Interpreted::Merge).then(|| split::random(unit, rng));
        Settings { split, ..Settings::default() }
    }
}

/// Besides the two halves there is a unit of weak functions that must all yield, and the private
/// symbols of both halves get the same names.
fn split_and_merge(unit: &Unit, settings: &Settings) -> Result<Unit, Diagnostics> {
    let mut halves = split::split(unit.clone(), &split::chosen(unit, settings.split.as_deref()));
    let mut decoys = Unit::new("decoys");
    for half in &mut halves {
        let mut privates = 0..;
        for symbol in half.decls.symbols().keys() {
            let decl = &half.decls[symbol];
            if decl.linkage == Linkage::Export && decl.is_function() {
                let signature = half.decls.signature(symbol);
                let decoy =
                    decoys.decls.declare_function(decl.name(), Linkage::Weak, signature.clone())?;
                decoys.define(decoy, Function::new(&signature.params));
            } else if decl.linkage == Linkage::Private {
                let name =
                    half.decls.unused_name(&format!("private{}", privates.next().unwrap_or(0)));
                half.decls.rename(symbol, &name)?;
            }
        }
    }
    let [first, second] = halves;
    let merged = ir::merge([first, decoys, second])?;
    ir::verify(&merged).map(|()| merged)
}
