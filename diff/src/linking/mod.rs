//! The lanes that give the linker what no unit can: objects of another compiler with thread-locals,
//! constructors, groups and rival definitions, in archives and shared libraries, and wrong inputs.
//! Each problem also brings [`sketch`]es, which need no compiler.

mod problem;
mod sketch;
mod solve;
mod spoil;
mod steps;

use crate::compiled::Toolchain;
use crate::lanes::tools::Words;
use crate::lanes::{Engine, Listing, Outcomes, Subject, Trouble};
use crate::outcome::{Failure, Kind};
use crate::settings::Settings;
use crate::worker::watch;
use crate::{process, scratch};
use anyhow::{Context, Result, anyhow};
use ar_archive_writer::{ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember};
use esper::ir::{CodegenOptions, Diagnostics, Os, Unit, abi};
use esper::link::{self, Input, Linked};
use fastrand::Rng;
use problem::{Problem, Start};
use solve::Solution;
use std::cell::OnceCell;
use std::time::Duration;
use tempfile::TempDir;

/// One unit in this many brings a problem, which takes as long as a batch of them.
const PROBLEM_RATE: u8 = 8;

/// The CPU time after which the linker has hung: some twenty times what a problem takes.
const PROBLEM_BUDGET: Duration = Duration::from_secs(8);

const TOOL_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Linking {
    /// It runs the programs.
    toolchain: Toolchain,
    cc: Words,
    linker: esper::Linker,
    has_static_libc: OnceCell<bool>,
}

impl Linking {
    pub fn new(toolchain: Toolchain, cc: Words) -> Linking {
        let linker = esper::Linker::new(toolchain.target, toolchain.flavor, abi::PREFIX);
        Linking { toolchain, cc, linker, has_static_libc: OnceCell::new() }
    }

    fn problem(&self, rng: &mut Rng) -> Problem {
        let target = self.toolchain.target;
        let has_static_libc = self.has_static_libc.get_or_init(|| {
            let mut ask = process::command(&self.cc);
            let answer = process::run(ask.arg("-print-file-name=libc.a"), TOOL_TIMEOUT);
            match target.os() {
                Os::Linux => answer.is_ok_and(|answer| answer.stdout.starts_with(b"/")),
                os => os == Os::Windows,
            }
        });
        Problem::new(rng, target, *has_static_libc)
    }

    fn workshop(&self) -> Result<Workshop<'_>> {
        let Linking { toolchain, cc, linker, .. } = self;
        Ok(Workshop { toolchain, cc, linker, folder: scratch::folder()? })
    }
}

impl Engine for Linking {
    fn run(&self, batch: Vec<Subject>) -> Result<Outcomes, Trouble> {
        let seeds = batch.iter().filter_map(|subject| subject.settings.link);
        for (count, seed) in (1..).zip(seeds) {
            watch::set_budget(PROBLEM_BUDGET * (count + 1));
            let rng = &mut Rng::with_seed(seed.into());
            let (problem, workshop) = (self.problem(rng), self.workshop()?);
            sketch::check(self.toolchain.target, workshop.folder.path(), &mut rng.clone())?;
            workshop.spoil(&problem, &workshop.solve(&problem, rng)?, rng)?;
            workshop.corrupt(&problem, rng)?;
        }
        // A unit only carries its problem through the campaign, so none of its runs is compared.
        Ok(batch.iter().map(|subject| vec![None; subject.program.runs.len()]).collect())
    }

    fn self_test(&self) -> Option<Result<(), String>> {
        let solved = self.workshop().map_err(Trouble::from).and_then(|workshop| {
            workshop.solve(&Problem::failing(self.toolchain.target.os()), &mut Rng::with_seed(0))
        });
        Some(match solved {
            Err(Trouble::Failed(failure)) if failure.gist().contains("a step fails") => Ok(()),
            Err(Trouble::Failed(failure)) => Err(failure.details("")),
            Err(Trouble::Broken(error)) => Err(format!("{error:#}")),
            Ok(_) => Err("it did not notice a step that fails".into()),
        })
    }

    fn heeds(&self, settings: &Settings) -> bool {
        settings.link.is_some()
    }

    fn draw(&self, _unit: &Unit, rng: &mut Rng, _era: u64) -> Settings {
        Settings { link: (rng.u8(..PROBLEM_RATE) == 0).then(|| rng.u32(..)), ..Settings::default() }
    }

    fn listing(&self, _unit: &Unit, settings: &Settings) -> Option<Listing> {
        let modules = self.problem(&mut Rng::with_seed(settings.link?.into())).modules;
        let file = |(index, module): (usize, problem::Module)| {
            format!(
                "/* module{index}.c: {:?}, {} */\n{}\n",
                module.role,
                module.flags.join(" "),
                module.source
            )
        };
        Some(Listing {
            file_name: "modules.c".into(),
            text: modules.into_iter().enumerate().map(file).collect(),
        })
    }
}

fn wrong(what: impl std::fmt::Display) -> Trouble {
    Failure::of_compiler(Kind::Mismatch, format!("error: {what}")).into()
}

/// The folder of one problem, and the tools that work in it.
struct Workshop<'a> {
    toolchain: &'a Toolchain,
    cc: &'a Words,
    linker: &'a esper::Linker,
    folder: TempDir,
}

impl Workshop<'_> {
    fn read(&self, name: &str) -> Result<Vec<u8>> {
        std::fs::read(self.folder.path().join(name)).with_context(|| format!("cannot read {name}"))
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        scratch::write(self.folder.path().join(name), bytes).map(drop)
    }

    /// It may refuse a library that esper linked, which is a finding.
    fn cc(&self, arguments: &[&str]) -> Result<(), Trouble> {
        let mut command = process::command(self.cc);
        command.args(arguments).current_dir(&self.folder).env("TMPDIR", self.folder.path());
        let finished = process::run(command.env("LC_ALL", "C"), TOOL_TIMEOUT)?;
        match finished.code() {
            Some(0) => Ok(()),
            _ => Err(wrong(format!("cc fails\n{}: {}", arguments.join(" "), finished.describe()))),
        }
    }

    fn archive(&self, name: &str, member: &str) -> Result<()> {
        let member =
            NewArchiveMember::new(self.read(member)?, &DEFAULT_OBJECT_READER, member.into());
        let is_darwin = self.toolchain.target.os() == Os::MacOs;
        let kind = if is_darwin { ArchiveKind::Darwin } else { ArchiveKind::Gnu };
        let mut out = std::io::Cursor::new(Vec::new());
        ar_archive_writer::write_archive_to_stream(&mut out, &[member], kind, false, None)?;
        self.write(name, out.get_ref())
    }

    /// An object from the text of a unit.
    fn compile(&self, name: &str, text: &str) -> Result<()> {
        let target = self.toolchain.target;
        let mut unit = esper::ir::parse(text, name)?;
        unit.layout_for(target);
        let object = esper::native::compile(&unit, &CodegenOptions::new(target));
        self.write(name, &object.map_err(|error| anyhow!(error))?)
    }

    fn options(&self, kind: link::Kind) -> link::Options {
        link::Options {
            search_paths: vec![self.folder.path().to_owned()],
            run_paths: vec!["$ORIGIN".to_owned()],
            ..link::Options::new(self.toolchain.target, kind)
        }
    }

    fn link(&self, problem: &Problem, solution: &Solution) -> Result<Linked, Diagnostics> {
        let read = |name: &String| link::FileBytes::read(&self.folder.path().join(name));
        let files = solution.inputs.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        let inputs: Vec<_> =
            solution.inputs.iter().zip(&files).map(|(name, bytes)| Input { name, bytes }).collect();
        match problem.start {
            Start::StaticLibc => link::link(&inputs, &solution.options),
            _ => self.linker.link(&inputs, &solution.options),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lanes::table;
    use esper::ir::Target;

    #[test]
    fn problems_of_each_kind_are_solved() {
        let folder = tempfile::tempdir().unwrap();
        watch::set_scratch(folder.path());
        let lanes = table::lanes(&Default::default(), Some(&["linking".to_owned()])).unwrap();
        let engine = lanes[0].engine();
        assert_eq!(engine.self_test(), Some(Ok(())));
        for start in [Start::Bare, Start::StaticLibc, Start::Dynamic] {
            let starts = |&seed: &u32| {
                Problem::new(&mut Rng::with_seed(seed.into()), Target::HOST, true).start == start
            };
            let settings = &Settings { link: (0..).find(starts), ..Settings::default() };
            let (program, expected, patience) = Default::default();
            let subject = Subject { program, expected, settings, longest_run: 0, patience };
            engine.run(vec![subject]).unwrap();
        }
    }
}
