//! Builds one program on both sides, and says how the results differ.

use super::side::{self, Output, Refusal};
use super::timing::Sample;
use super::verdict::{Class, Problem, Row};
use super::{Gate, Pair};
use crate::process::{self, Finished};
use crate::scratch;
use anyhow::{Context, Result, bail, ensure};
use esper::ir::Target;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{fmt, fs};
use tempfile::TempDir;

/// The lines of a difference that a report shows.
const EXCERPT: usize = 30;

/// One thing that `esper` makes of a program.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Ir,
    C,
    Llvm,
    Object,
    /// An object or a module for another machine.
    Cross(Target),
    Executable,
    /// In place of an executable, for a unit with no `$main`.
    Library,
}

impl Stage {
    fn arguments(self) -> Vec<&'static str> {
        match self {
            Stage::Ir => vec!["opt", "-O2"],
            Stage::C => vec!["compile", "-O2", "--emit=c"],
            Stage::Llvm => vec!["compile", "-O2", "--emit=llvm"],
            Stage::Object => vec!["compile", "-O2", "--emit=obj"],
            Stage::Cross(Target::Wasm32) => vec!["compile", "-O2", "--emit=wasm"],
            Stage::Cross(target) => vec!["compile", "-O2", "--emit=obj", "--target", target.name()],
            Stage::Executable => vec!["compile", "-O2", "--emit=exe"],
            Stage::Library => vec!["compile", "-O2", "--emit=lib"],
        }
    }

    fn is_text(self) -> bool {
        matches!(self, Stage::Ir | Stage::C | Stage::Llvm)
    }

    fn is_linked(self) -> bool {
        matches!(self, Stage::Executable | Stage::Library)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Stage::Ir => "IR",
            Stage::C => "C",
            Stage::Llvm => "LLVM IR",
            Stage::Object => "object",
            Stage::Cross(target) => target.name(),
            Stage::Executable => "executable",
            Stage::Library => "library",
        })
    }
}

#[derive(Default)]
pub struct Built {
    stages: Vec<(Stage, Pair<Output>)>,
    /// Of the stages that both sides got through.
    time: Sample,
}

impl Built {
    pub fn time(&self) -> Option<Sample> {
        Some(self.time).filter(|time| time.cpu.iter().all(|&seconds| seconds > 0.0))
    }

    fn made(&self) -> impl DoubleEndedIterator<Item = (Stage, Pair<&[u8]>)> {
        self.stages.iter().filter_map(|(stage, outputs)| match outputs {
            [Ok(base), Ok(candidate)] => Some((*stage, [&base[..], candidate])),
            _ => None,
        })
    }

    pub fn executables(&self) -> Option<Pair<&[u8]>> {
        self.made().find(|made| made.0 == Stage::Executable).map(|made| made.1)
    }

    /// The first stage that fails on just the sides that `fails` marks, and how.
    fn failure(&self, fails: Pair<bool>) -> Option<String> {
        let mut stages = self.stages.iter();
        let (stage, [base, candidate]) =
            stages.find(|(_, outputs)| outputs.each_ref().map(Result::is_err) == fails)?;
        let refusal = candidate.as_ref().err().or(base.as_ref().err())?;
        Some(format!("{stage}: {}", refusal.message))
    }
}

/// The start of a unified diff.
pub fn excerpt(base: &str, candidate: &str) -> String {
    // Only the lines around the first difference are compared, so a huge text costs no more.
    let same = base.lines().zip(candidate.lines()).take_while(|(one, other)| one == other).count();
    let [base, candidate] = [base, candidate].map(|text| {
        text.split_inclusive('\n')
            .skip(same.saturating_sub(2))
            .take(4 * EXCERPT)
            .collect::<String>()
    });
    let text = crate::unified::diff(("base", &base), ("candidate", &candidate));
    let lines = text.lines().filter(|line| !line.starts_with("@@")).take(EXCERPT);
    lines.map(|line| &line[..line.floor_char_boundary(200)]).collect::<Vec<_>>().join("\n")
}

fn size_changes([base, candidate]: Pair<BTreeMap<String, u64>>) -> BTreeMap<String, i64> {
    let names: BTreeSet<&String> = base.keys().chain(candidate.keys()).collect();
    let change = |name: &String| {
        let [before, after] =
            [&base, &candidate].map(|sizes| *sizes.get(name).unwrap_or(&0) as i64);
        (before != after).then(|| (name.clone(), after - before))
    };
    names.into_iter().filter_map(change).collect()
}

/// Where one job works.
pub struct Bench<'a> {
    pub gate: &'a Gate<'a>,
    scratch: TempDir,
}

impl<'a> Bench<'a> {
    pub fn new(gate: &'a Gate<'a>) -> Result<Bench<'a>> {
        Ok(Bench { gate, scratch: scratch::folder()? })
    }

    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        scratch::write(self.folder().join(name), text.as_bytes())
    }

    pub fn run(&self, command: &mut Command) -> Result<Finished> {
        let is_interrupted = || self.gate.clock.is_interrupted();
        let finished = process::run_until(command, self.gate.timeout, is_interrupted)?;
        ensure!(!is_interrupted(), "stopped before every program was compared");
        Ok(finished)
    }

    /// Where [`Bench::make`] leaves a side's last binary output.
    pub fn binary(&self, side: usize) -> PathBuf {
        self.folder().join(["base", "candidate"][side])
    }

    /// Also gives the seconds of CPU and on the clock that it took. A call that fails with no
    /// diagnostic may have been killed from outside, and is made once more.
    pub fn make(&self, side: usize, stage: Stage, inputs: &[&Path]) -> Result<(Output, f64, f64)> {
        match self.call(side, stage, inputs)? {
            (Err(refusal), ..) if refusal.codes.is_empty() => self.call(side, stage, inputs),
            made => Ok(made),
        }
    }

    fn call(&self, side: usize, stage: Stage, inputs: &[&Path]) -> Result<(Output, f64, f64)> {
        // Both sides write to the same name, in case that gets into the file.
        let file = scratch::vacant(self.folder().join("output"));
        let mut command = self.gate.sides[side].command();
        command.args(stage.arguments()).args(inputs);
        if !stage.is_text() {
            command.args([OsStr::new("-o"), file.as_os_str()]);
        }
        let start = Instant::now();
        let finished = self.run(&mut command)?;
        let (cpu, wall) = (finished.cpu_time.as_secs_f64(), start.elapsed().as_secs_f64());
        let take = || {
            let kept = scratch::vacant(self.binary(side));
            fs::rename(&file, &kept).and_then(|()| fs::read(kept))
        };
        let output = match finished.code() {
            Some(0) if stage.is_text() => Ok(finished.stdout),
            Some(0) => take().map_err(|_| Refusal::of(&finished)),
            _ => Err(Refusal::of(&finished)),
        };
        if let Err(refusal) = &output {
            ensure!(!refusal.blames_the_disk(), "the disk is full: {}", refusal.message);
        }
        Ok((output, cpu, wall))
    }

    /// Against a base that compiles nothing, every program would count as newly passing.
    pub fn check_base(&self) -> Result<()> {
        let unit = self.write("trivial.esp", "func $trivial() {\nentry:\n  ret\n}\n")?;
        if let Err(refusal) = self.make(0, Stage::Object, &[&unit])?.0 {
            let base = self.gate.sides[0].program.display();
            bail!("{base} makes no object of a trivial unit: {}", refusal.message);
        }
        Ok(())
    }

    /// The sides take turns to go first, starting by `turn`, so that caches and load favour neither.
    pub fn build(&self, path: &Path, turn: usize) -> Result<Built> {
        let crosses = self.gate.targets.iter().map(|&target| Stage::Cross(target));
        let own = [Stage::Ir, Stage::C, Stage::Llvm, Stage::Object].into_iter().chain(crosses);
        let (mut built, mut link) = (Built::default(), None);
        for (stage, turn) in own.map(Some).chain([None]).zip(turn..) {
            let Some(stage) = stage.or(link) else { break };
            let mut made =
                [self.make(turn % 2, stage, &[path])?, self.make(1 - turn % 2, stage, &[path])?];
            made.rotate_left(turn % 2);
            if made.iter().all(|made| made.0.is_ok()) {
                for (side, (_, cpu, wall)) in made.iter().enumerate() {
                    built.time.cpu[side] += cpu;
                    built.time.wall[side] += wall;
                }
            }
            let outputs = made.map(|made| made.0);
            if let (Stage::Object, Ok(object)) = (stage, &outputs[1]) {
                link = Some(if side::defines_main(object) {
                    Stage::Executable
                } else {
                    Stage::Library
                });
            }
            let is_rejected = stage == Stage::Ir && outputs[1].is_err();
            built.stages.push((stage, outputs));
            if is_rejected {
                break;
            }
        }
        Ok(built)
    }

    pub fn compare(&self, name: String, path: &Path, turn: usize) -> Result<Row> {
        let source = fs::read(path).with_context(|| format!("cannot read {name}"))?;
        let (source, rules) = (String::from_utf8_lossy(&source), &self.gate.rules);
        let built = self.build(path, turn)?;
        let differing: Vec<_> = built.made().filter(|(_, [one, other])| one != other).collect();
        let (class, detail) = if let Some(how) = built.failure([false, true]) {
            (Class::NewlyFailing, how)
        } else if let Some(how) = built.failure([true, false]) {
            (Class::NewlyPassing, how)
        } else if let Some(&(stage, outputs)) = differing.first() {
            let class = match &rules.allow {
                _ if stage.is_linked() => Class::RuntimeOnly,
                Some(allow) if allow.is_match(&source) => Class::Allowed,
                _ => Class::Changed,
            };
            let [base, candidate] = outputs.map(String::from_utf8_lossy);
            (class, if stage.is_text() { excerpt(&base, &candidate) } else { String::new() })
        } else if let Some(how) = built.failure([true, true]) {
            (Class::FailingOnBoth, how)
        } else {
            (Class::Identical, String::new())
        };

        let mut row = Row { name, class, detail, time: built.time(), ..Row::default() };
        row.differs_in = differing.iter().map(|(stage, _)| stage.to_string()).collect();
        let is_native = |stage: Stage| stage.is_linked() || stage == Stage::Object;
        if let Some((_, files)) = built.made().rfind(|made| is_native(made.0)) {
            row.size = Some(files.map(|file| file.len() as u64));
            if files[0] != files[1] {
                row.symbols = size_changes(files.map(side::symbols));
            }
        }
        for (stage, outputs) in &built.stages {
            match outputs {
                [Err(base), Err(candidate)] => row.note(rules.policy.judge_codes(base, candidate)),
                [_, Ok(file)] if is_native(*stage) && rules.policy.restricts(&row.name) => {
                    let symbols = side::symbols(file);
                    for symbol in rules.policy.forbidden(&row.name, symbols.keys()) {
                        row.note(Some(Problem::ForbiddenSymbol(symbol.clone())));
                    }
                }
                _ => {}
            }
        }
        if built.made().next().is_some() {
            if !differing.is_empty() && class != Class::NewlyFailing {
                self.compare_behaviour(path, &source, &built, &mut row)?;
            }
            self.compare_failing_runs(path, &source, &mut row)?;
        }
        Ok(row)
    }
}
