//! Compares two builds of `esper` over many programs, through their command lines alone.

mod behaviour;
mod compare;
mod policy;
mod side;
mod timing;
mod verdict;

pub use policy::Policy;
pub use side::Side;
pub use verdict::{Class, Judgement, Rules};

use crate::clock::Clock;
use crate::jobs;
use anyhow::{Context, Result, ensure};
use compare::Bench;
use esper::ir::Target;
use indicatif::ProgressBar;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use timing::Timing;
use verdict::Row;

/// One thing for each side: the base's, then the candidate's.
pub type Pair<T> = [T; 2];

pub struct Gate<'a> {
    pub sides: Pair<Side>,
    pub rules: Rules,
    pub files: Vec<PathBuf>,
    /// How many generated units follow the files, and the text of each.
    pub units: usize,
    pub generate: &'a (dyn Fn(u64) -> Result<String> + Sync),
    /// Where generated units that fail the gate are kept.
    pub out: &'a Path,
    /// Besides the host.
    pub targets: &'a [Target],
    pub timeout: Duration,
    pub jobs: usize,
    pub clock: Clock,
    pub progress: ProgressBar,
}

impl Gate<'_> {
    pub fn judge(&self) -> Result<Judgement> {
        let bench = Bench::new(self)?;
        bench.check_base()?;
        let all: Vec<usize> = (0..self.files.len() + self.units).collect();
        let rows =
            self.for_each("comparing", &all, |bench, _, index| self.compare(bench, index))?;

        let timed: Vec<usize> = all.into_iter().filter(|&at| rows[at].time.is_some()).collect();
        let mut samples: Vec<_> = rows.iter().filter_map(|row| row.time).collect();
        let is_in_doubt = |samples: &[_]| {
            Timing::of(samples, self.rules.tolerance).is_some_and(|timing| timing.is_in_doubt)
        };
        while self.rules.judges_time && is_in_doubt(&samples) {
            // Whole rounds, so that every program weighs the same.
            let again = timed.repeat(timing::FEWEST_SAMPLES.div_ceil(timed.len()));
            let more = self.for_each("timing", &again, |bench, turn, index| {
                let (_, path) = self.program(bench, index)?;
                Ok(bench.build(&path, samples.len() + turn)?.time())
            })?;
            ensure!(more.iter().any(Option::is_some), "programs that compiled no longer do");
            samples.extend(more.into_iter().flatten());
        }
        Ok(Judgement::new(
            &self.sides,
            &self.rules,
            rows,
            Timing::of(&samples, self.rules.tolerance),
        ))
    }

    /// A program's name and file.
    fn program(&self, bench: &Bench, index: usize) -> Result<(String, PathBuf)> {
        let Some(number) = index.checked_sub(self.files.len()) else {
            // So that no name looks like an option.
            let path = &self.files[index];
            return Ok((path.display().to_string(), Path::new(".").join(path)));
        };
        let path = bench.write("unit.esp", &(self.generate)(number as u64)?)?;
        Ok((format!("generated/{number}.esp"), path))
    }

    fn compare(&self, bench: &Bench, index: usize) -> Result<Row> {
        let (name, path) = self.program(bench, index)?;
        let row = bench.compare(name, &path, index)?;
        if index >= self.files.len() && self.rules.objects_to(&row) {
            std::fs::create_dir_all(self.out.join("generated"))
                .and_then(|()| keep(&self.out.join(&row.name), &std::fs::read(&path)?))
                .with_context(|| format!("cannot write to {}", self.out.display()))?;
        }
        Ok(row)
    }

    /// Shares programs out among the jobs. `work` gets a program's position and its index.
    fn for_each<T: Send>(
        &self,
        activity: &'static str,
        programs: &[usize],
        work: impl Fn(&Bench, usize, usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.progress.set_message(activity);
        self.progress.inc_length(programs.len() as u64);
        let next = AtomicUsize::new(0);
        let job = || -> Result<Vec<(usize, T)>> {
            let bench = Bench::new(self)?;
            let positions = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            let run = |position: usize| {
                self.progress.inc(1);
                let done = work(&bench, position, programs[position]);
                // The first error stops every job.
                Ok((position, done.inspect_err(|_| next.store(programs.len(), Relaxed))?))
            };
            positions.take_while(|&position| position < programs.len()).map(run).collect()
        };
        let mut results: Vec<_> = jobs::run(self.jobs, job)?.into_iter().flatten().collect();
        results.sort_by_key(|result| result.0);
        Ok(results.into_iter().map(|result| result.1).collect())
    }
}

/// Another unit that an earlier gate left at `path` is kept too, under a numbered name.
fn keep(path: &Path, unit: &[u8]) -> std::io::Result<()> {
    if std::fs::read(path).is_ok_and(|earlier| earlier != unit) {
        let mut numbered = (1..).map(|number| path.with_extension(format!("{number}.esp")));
        std::fs::rename(
            path,
            numbered.find(|free| !free.exists()).expect("numbers do not run out"),
        )?;
    }
    std::fs::write(path, unit)
}
