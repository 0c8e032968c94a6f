//! The order in which edits are tried.
//!
//! A round goes through the table once. Early rounds cut each reducer's edits into few pieces, so
//! that big steps come first; the pieces get finer whenever a round gains little. Candidates of
//! successive pieces and reducers share a batch, so one that does not fail costs no call of its own.

use crate::Test;
use crate::compact::compact;
use crate::draft::{Draft, Edit};
use crate::oracle::Oracle;
use crate::reducers::{Narrowing, REDUCERS, Strategy};
use crate::view::View;
use crate::weight::weight;
use esper_gen::Program;
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::hash::BuildHasher;

/// All that follows the first failing candidate of a batch is wasted. So after a success a batch holds
/// about as many instructions as an outside compiler takes in the time that it needs to start, and it
/// doubles with each batch that gains nothing.
const SMALLEST_BATCH: usize = 500;
const LARGEST_BATCH: usize = 4000;
/// What a candidate costs by being there at all, in instructions.
const CANDIDATE_COST: usize = 50;

/// Where a round is: at the edits `start..start + length` of one reducer.
#[derive(Clone, Copy)]
struct Cursor {
    reducer: usize,
    start: usize,
    length: usize,
}

impl Cursor {
    fn at(reducer: usize) -> Cursor {
        Cursor { reducer, start: 0, length: usize::MAX }
    }
}

pub(crate) struct Search<'t> {
    test: &'t mut dyn Test,
    oracle: Oracle,
    best: View,
    best_weight: usize,
    /// Hashes of candidates that were unfair or did not fail.
    refuted: FxHashSet<u64>,
    /// The clean-ups that are applied to every candidate, by their place in the table.
    habits: Vec<usize>,
    /// For each reducer that narrows, the weight at which it was last tried.
    narrowed_at: Vec<usize>,
    /// Into how many pieces a reducer's edits are cut at most.
    pieces: usize,
    /// Whether this round has passed over any edit for that reason.
    is_coarse: bool,
    /// How many instructions the next batch may hold.
    batch_budget: usize,
}

impl<'t> Search<'t> {
    pub fn new(program: Program, test: &'t mut dyn Test) -> Search<'t> {
        let oracle = Oracle::new(&program);
        Search {
            test,
            best_weight: weight(&program),
            best: View::new(program, oracle.limits),
            oracle,
            refuted: FxHashSet::default(),
            habits: Vec::new(),
            narrowed_at: vec![usize::MAX; REDUCERS.len()],
            pieces: 4,
            is_coarse: false,
            batch_budget: SMALLEST_BATCH,
        }
    }

    pub fn run(mut self) -> Program {
        // A clean-up can spoil an edit that would keep the failure, so the last rounds do without.
        for with_habits in [true, false] {
            while !self.test.should_stop() {
                self.habits.clear();
                if with_habits {
                    self.choose_habits();
                }
                let before = self.best_weight;
                self.round();
                if self.best_weight == before && !self.is_coarse {
                    break;
                }
                if self.best_weight > before - before / 4 {
                    self.pieces = self.pieces.saturating_mul(4);
                }
            }
        }
        self.best.program
    }

    /// Takes up each clean-up that the failure survives.
    fn choose_habits(&mut self) {
        let is_cleanup = |&index: &usize| matches!(REDUCERS[index].strategy, Strategy::Cleanup);
        let cleanups: Vec<usize> = (0..REDUCERS.len()).filter(is_cleanup).collect();
        self.habits.clone_from(&cleanups);
        if !self.survives_habits() {
            self.habits.clear();
            for cleanup in cleanups {
                self.habits.push(cleanup);
                if !self.survives_habits() {
                    self.habits.pop();
                }
            }
        }
    }

    fn survives_habits(&mut self) -> bool {
        let cleaned = self.build(|_| {}, &[]);
        cleaned.is_some_and(|program| weight(&program) >= self.best_weight || self.offer(program))
    }

    fn round(&mut self) {
        self.is_coarse = false;
        let mut cursor = Cursor::at(0);
        while cursor.reducer < REDUCERS.len() && !self.test.should_stop() {
            let (mut candidates, origins) = self.gather(&mut cursor);
            if let Some(index) =
                self.first_failing(&candidates, origins.iter().map(|origin| origin.1))
            {
                self.accept(candidates.swap_remove(index));
                cursor = origins[index].0;
                continue;
            }
            self.batch_budget = LARGEST_BATCH.min(2 * self.batch_budget);
            if let Some(narrowing) = self.due_to_narrow(cursor.reducer) {
                self.narrow(cursor.reducer, narrowing);
                cursor = Cursor::at(cursor.reducer + 1);
            }
        }
    }

    /// Narrowing takes several calls, so it is repeated only after the program has halved.
    fn due_to_narrow(&self, reducer: usize) -> Option<Narrowing> {
        let Strategy::Narrow(narrowing) = REDUCERS.get(reducer)?.strategy else { return None };
        (self.best_weight < self.narrowed_at[reducer] / 2).then_some(narrowing)
    }

    /// The next batch from `cursor` on, with each candidate's cursor and hash.
    fn gather(&mut self, cursor: &mut Cursor) -> (Vec<Program>, Vec<(Cursor, u64)>) {
        let (mut candidates, mut origins) = (Vec::new(), Vec::<(Cursor, u64)>::new());
        let mut instructions = 0;
        while let Some(reducer) = REDUCERS.get(cursor.reducer) {
            let edits = match reducer.strategy {
                Strategy::Narrow(_) if self.due_to_narrow(cursor.reducer).is_some() => break,
                Strategy::Narrow(_) => Vec::new(),
                _ => (reducer.edits)(&self.best),
            };
            let is_single = matches!(reducer.strategy, Strategy::Singly);
            let finest = edits.len().div_ceil(self.pieces).max(1);
            self.is_coarse |= finest > 1;
            cursor.length = if is_single { finest } else { cursor.length.min(edits.len()) };
            while !edits.is_empty() && (cursor.start < edits.len() || cursor.length > finest) {
                if cursor.start >= edits.len() {
                    (cursor.start, cursor.length) = (0, cursor.length.div_ceil(2));
                }
                let is_full = candidates.len() >= self.test.batch_size().max(1);
                if is_full || instructions >= self.batch_budget || self.test.should_stop() {
                    return (candidates, origins);
                }
                let end = edits.len().min(cursor.start + if is_single { 1 } else { cursor.length });
                let lighter = self.build(|_| {}, &edits[cursor.start..end]);
                if let Some(program) = lighter.filter(|program| weight(program) < self.best_weight)
                    && let Some(hash) = self.admit(&program)
                    && origins.iter().all(|origin| origin.1 != hash)
                {
                    instructions += CANDIDATE_COST + program.unit.instruction_count();
                    candidates.push(program);
                    origins.push((*cursor, hash));
                }
                cursor.start += cursor.length;
            }
            *cursor = Cursor::at(cursor.reducer + 1);
        }
        (candidates, origins)
    }

    /// Bisects for the first edit that shows the hidden failure again, and keeps only that one.
    fn narrow(&mut self, reducer: usize, Narrowing { hide, first }: Narrowing) {
        self.narrowed_at[reducer] = self.best_weight;
        let edits = (REDUCERS[reducer].edits)(&self.best);
        let mut probe = |edits: &[Edit]| self.build(hide, edits).filter(|probe| self.fails(probe));
        let (mut suspects, mut untried) = edits.split_at(first.min(edits.len()));
        let mut last_failing = loop {
            match probe(suspects) {
                Some(failing) => break failing,
                None if untried.is_empty() => return,
                None => {
                    (suspects, untried) = untried.split_at(untried.len().min(4 * suspects.len()))
                }
            }
        };
        let mut is_tested = true;
        while suspects.len() > 1 {
            let (first, second) = suspects.split_at(suspects.len() / 2);
            let failing = probe(first);
            is_tested = failing.is_some();
            suspects = if is_tested { first } else { second };
            last_failing = failing.unwrap_or(last_failing);
        }
        let narrowest = if is_tested { None } else { probe(suspects) }.unwrap_or(last_failing);
        if weight(&narrowest) < self.best_weight {
            self.accept(narrowest);
        }
    }

    /// The best program after these edits and the habits.
    fn build(&self, prepare: fn(&mut Draft), edits: &[Edit]) -> Option<Program> {
        let apply = |draft: &mut Draft, edits: &[Edit]| {
            // Last first, so that removing an item leaves the positions of the others alone.
            edits.iter().rev().for_each(|edit| edit(draft));
            draft.settle();
        };
        let mut draft = Draft::new(self.best.program.clone());
        prepare(&mut draft);
        apply(&mut draft, edits);
        for &habit in &self.habits {
            let view = View::new(std::mem::take(&mut draft.program), self.oracle.limits);
            let edits = (REDUCERS[habit].edits)(&view);
            draft.program = view.program;
            apply(&mut draft, &edits);
        }
        compact(&draft)
    }

    /// The hash of a candidate that is fair and not yet refuted.
    fn admit(&mut self, program: &Program) -> Option<u64> {
        Oracle::is_valid(program).then_some(())?;
        let runs: Vec<_> = program.runs.iter().map(|run| (run.entry, &run.args)).collect();
        let hash = FxBuildHasher.hash_one((program.unit.to_string(), runs));
        if !self.refuted.contains(&hash) && self.oracle.is_comparable(program) {
            return Some(hash);
        }
        self.refuted.insert(hash);
        None
    }

    fn first_failing(
        &mut self,
        batch: &[Program],
        hashes: impl Iterator<Item = u64>,
    ) -> Option<usize> {
        if batch.is_empty() || self.test.should_stop() {
            return None;
        }
        let first = self.test.first_failing(batch);
        self.refuted.extend(hashes.take(first.unwrap_or(batch.len())));
        first
    }

    fn fails(&mut self, program: &Program) -> bool {
        let Some(hash) = self.admit(program) else { return false };
        self.first_failing(std::slice::from_ref(program), [hash].into_iter()).is_some()
    }

    fn offer(&mut self, program: Program) -> bool {
        self.fails(&program).then(|| self.accept(program)).is_some()
    }

    fn accept(&mut self, program: Program) {
        self.test.improved(&program);
        self.batch_budget = SMALLEST_BATCH;
        self.best_weight = weight(&program);
        self.best = View::new(program, self.oracle.limits);
    }
}
