//! Many units in one executable, so that compilers, linkers and emulators start only once.

use super::driver::{self, Member, Plan};
use super::{Link, Toolchain};
use crate::lanes::{Engine, Listing, Outcomes, Subject, Trouble};
use crate::settings::Settings;
use crate::split;
use esper::ir::{Diagnostics, Global, Init, Linkage, Symbol, Target, Type, TypeDef, Unit};
use esper_gen::{Program, Run};
use std::cell::OnceCell;

pub struct Batched {
    toolchain: Toolchain,
    driver: OnceCell<Vec<u8>>,
}

/// Gives a unit's symbols names that no other member of the batch has.
fn isolate(
    unit: &mut Unit,
    index: usize,
    keep: impl Fn(&str) -> Option<&'static str>,
) -> Result<(), Diagnostics> {
    // The prefix is lengthened until no old name can collide with a new one.
    let mut prefix = format!("u{index}_");
    while unit.decls.symbols().values().any(|decl| decl.name().starts_with(&prefix)) {
        prefix.push('_');
    }
    let mut shared = Vec::new();
    for symbol in unit.decls.symbols().keys() {
        let decl = &unit.decls[symbol];
        shared.extend(
            keep(decl.name())
                .filter(|_| decl.linkage == Linkage::Extern)
                .map(|name| (symbol, name)),
        );
        unit.decls.rename(symbol, &format!("{prefix}{}", decl.name()))?;
    }
    Ok(shared.into_iter().try_for_each(|(symbol, name)| unit.decls.rename(symbol, name))?)
}

/// Adds the table through which the driver resets a unit's globals; returns their size too.
fn add_globals_table(unit: &mut Unit, index: usize) -> Result<(Symbol, u64), Diagnostics> {
    let decls = &mut unit.decls;
    let variables = decls
        .globals()
        .filter(|(symbol, global)| !global.is_const && decls[*symbol].linkage != Linkage::Extern);
    let spans: Vec<_> =
        variables.map(|(symbol, global)| (symbol, decls.types.size_of(global.ty))).collect();
    let items = spans
        .iter()
        .map(|&(symbol, size)| Init::List(vec![Init::Address(symbol, 0), Init::Scalar(size)]));
    let span = decls.types.intern(TypeDef::Struct(vec![Type::Ptr.into(), Type::I64.into()]))?;
    let ty = decls.types.intern(TypeDef::Array(span, spans.len() as u64 + 1))?;
    let table =
        Global { ty, is_const: true, init: Init::List(items.chain([Init::Zero]).collect()) };
    let table = decls.declare_global(&format!("globals{index}"), Linkage::Export, table)?;
    Ok((table, spans.iter().map(|span| span.1).sum()))
}

/// All `programs` as one, for a failure that shows only when they are compiled together.
pub fn combine(programs: impl IntoIterator<Item = Program>) -> Result<Program, Diagnostics> {
    let mut combined = Program::default();
    for (index, Program { mut unit, runs }) in programs.into_iter().enumerate() {
        isolate(&mut unit, index, |name| {
            driver::PRINTERS.iter().map(|printer| printer.0).find(|&kept| kept == name)
        })?;
        let moved = combined.unit.absorb(unit)?;
        combined.runs.extend(runs.into_iter().map(|run| Run { entry: moved[run.entry], ..run }));
    }
    Ok(combined)
}

impl Batched {
    pub fn new(toolchain: Toolchain) -> Batched {
        Batched { toolchain, driver: OnceCell::new() }
    }

    /// The batch as one unit, its members, and the functions that go to the partner.
    fn assemble(
        &self,
        subjects: Vec<Subject>,
    ) -> Result<(Unit, Vec<Member>, Vec<Symbol>), Diagnostics> {
        let mut batch = Unit::new("batch");
        batch.layout_for(self.toolchain.target);
        let (mut members, mut partners) = (Vec::new(), Vec::new());
        for (index, subject) in subjects.into_iter().enumerate() {
            let Program { mut unit, mut runs } = subject.program;
            let chosen = self
                .toolchain
                .partner
                .as_ref()
                .map(|_| split::chosen(&unit, subject.settings.split.as_deref()));
            let unwinds = unit.uses_unwinding();
            isolate(&mut unit, index, |name| {
                driver::PRINTERS.iter().find(|printer| printer.0 == name).map(|printer| printer.1)
            })?;
            let (table, size) = add_globals_table(&mut unit, index)?;
            let moved = batch.absorb(unit)?;
            runs.iter_mut().for_each(|run| run.entry = moved[run.entry]);
            partners.extend(chosen.into_iter().flatten().map(|symbol| moved[symbol]));
            let longest_output =
                subject.expected.iter().map(|outcome| outcome.output.len()).max().unwrap_or(0);
            members.push(Member {
                runs,
                globals: (moved[table], size),
                unwinds,
                patience: subject.patience,
                longest_output,
            });
        }
        if self.toolchain.hides_weak_functions() {
            partners.retain(|&symbol| batch.decls[symbol].linkage != Linkage::Weak);
        }
        Ok((batch, members, partners))
    }

    /// Runs subjects that all have the same features.
    fn run_together(&self, subjects: Vec<Subject>) -> Result<Outcomes, Trouble> {
        let toolchain = &self.toolchain;
        let features = toolchain.features(subjects[0].settings);
        let (batch, members, partners) = self.assemble(subjects).map_err(anyhow::Error::from)?;
        let plan = Plan::new(&batch, &members, toolchain).map_err(anyhow::Error::from)?;
        let mut objects = Vec::new();
        if let Some(partner) = &toolchain.partner {
            let [ours, theirs] = split::split(batch, &partners);
            objects.push(toolchain.compile(&toolchain.compiler, &ours, features)?);
            objects.push(toolchain.compile(partner, &theirs, features)?);
        } else {
            objects.push(toolchain.compile(&toolchain.compiler, &batch, features)?);
        }
        if let Some(relay) = &plan.relay {
            objects.push(driver::compile(relay, toolchain)?);
        }
        let thunks = driver::compile(&plan.unit, toolchain)?;
        if self.driver.get().is_none() {
            let _ = self.driver.set(driver::compile(&driver::unit(toolchain), toolchain)?);
        }
        let units: Vec<_> = objects.iter().map(Vec::as_slice).collect();
        let driver: Vec<_> =
            [&thunks].into_iter().chain(self.driver.get()).map(Vec::as_slice).collect();
        let mut outcomes = plan.execute(toolchain, &toolchain.link(&units, &driver)?)?;

        // A shared library has a runtime of its own, whose counts the driver cannot see.
        if !toolchain.flavor.keeps_stats() || matches!(toolchain.link, Link::SharedLibrary(_)) {
            outcomes.iter_mut().flatten().flatten().for_each(|outcome| outcome.heap_counts = None);
        }
        Ok(outcomes)
    }
}

impl Engine for Batched {
    fn run(&self, mut batch: Vec<Subject>) -> Result<Outcomes, Trouble> {
        let mut outcomes = Vec::new();
        while let Some(first) = batch.first() {
            let features = self.toolchain.features(first.settings);
            let alike = batch
                .iter()
                .take_while(|subject| self.toolchain.features(subject.settings) == features);
            let rest = batch.split_off(alike.count());
            outcomes.extend(self.run_together(std::mem::replace(&mut batch, rest))?);
        }
        Ok(outcomes)
    }

    fn target(&self) -> Target {
        self.toolchain.target
    }

    fn witness(&self) -> Option<&'static str> {
        self.toolchain.witness()
    }

    fn lacks(&self, unit: &Unit, settings: &Settings) -> Option<&'static str> {
        self.toolchain.lacks(unit, settings)
    }

    fn heeds(&self, settings: &Settings) -> bool {
        self.toolchain.heeds(settings)
    }

    fn draw(&self, unit: &Unit, rng: &mut fastrand::Rng, era: u64) -> Settings {
        let split = self.toolchain.partner.as_ref().map(|_| split::random(unit, rng));
        Settings { features: self.toolchain.draw_features(era), split, ..Settings::default() }
    }

    fn listing(&self, unit: &Unit, settings: &Settings) -> Option<Listing> {
        self.toolchain.listing(unit, settings)
    }
}
