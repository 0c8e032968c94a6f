//! Collects steps, covers them with forms, and writes the code: for each form the address of its
//! handler, and then the operands of its steps.

use super::cover::{self, Choice, Piece};
use crate::dispatch::{self, Handler, LONGEST_RUN};
use crate::step::Step;
use esper_ir::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Label(pub u32);

struct Line {
    step: Step,
    /// Its operands in [`Assembler::words`]. Those from `targets` on are labels.
    start: u32,
    targets: u32,
    end: u32,
    /// The value that it puts in a slot, if it does nothing else.
    keeps: Option<Value>,
    starts_form: bool,
}

#[derive(Default)]
pub struct Assembler {
    lines: Vec<Line>,
    words: Vec<u32>,
    /// By label: its line, and whether anything leads there.
    labels: Vec<(u32, bool)>,
}

pub struct Code {
    pub words: Vec<u32>,
    /// By label, for those in use.
    pub labels: Vec<u32>,
}

impl Assembler {
    /// With labels that are numbered from 0.
    pub fn with_labels(count: usize) -> Assembler {
        Assembler { labels: vec![(0, false); count], ..Assembler::default() }
    }

    pub fn label(&mut self) -> Label {
        self.labels.push((0, false));
        Label(self.labels.len() as u32 - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0 as usize].0 = self.lines.len() as u32;
    }

    /// Makes a handler start at `label`.
    pub fn lead_to(&mut self, label: Label) {
        self.labels[label.0 as usize].1 = true;
    }

    pub fn step(&mut self, step: Step) {
        let start = self.words.len() as u32;
        let starts_form = self.lines.last().is_some_and(|line| line.step.is_resumed());
        self.lines.push(Line { step, start, targets: start, end: start, keeps: None, starts_form });
    }

    /// Makes the last step optional unless `value` turns out to be read from its slot.
    pub fn only_for(&mut self, value: Value) {
        self.last_line().keeps = Some(value);
    }

    pub fn words<const COUNT: usize>(&mut self, words: [u32; COUNT]) {
        self.words.extend(words);
        let line = self.last_line();
        line.end += COUNT as u32;
        line.targets = line.end;
    }

    pub fn wide(&mut self, bits: u64) {
        self.words(halves(bits));
    }

    pub fn target(&mut self, label: Label) {
        self.lead_to(label);
        self.words.push(label.0);
        self.last_line().end += 1;
    }

    fn last_line(&mut self) -> &mut Line {
        self.lines.last_mut().expect("operands follow a step")
    }

    pub fn finish(mut self, is_read: impl Fn(Value) -> bool, rare_steps: &mut Vec<Step>) -> Code {
        for &(line, _) in self.labels.iter().filter(|&&(_, is_used)| is_used) {
            self.lines[line as usize].starts_form = true;
        }
        let piece = |line: &Line| {
            let is_optional = line.keeps.is_some_and(|value| !is_read(value));
            Piece::new(line.step, is_optional, line.starts_form)
        };
        let choices = cover::choose(&self.lines.iter().map(piece).collect::<Vec<_>>());

        let mut words = Vec::with_capacity(self.words.len() + self.lines.len());
        let (mut offsets, mut targets) = (vec![0; self.lines.len()], Vec::new());
        let (mut next, mut run) = (0, 0);
        while next < self.lines.len() {
            let Choice { form, length, performed, .. } = choices[next];
            if run == LONGEST_RUN {
                push_handler(
                    &mut words,
                    cover::choose(&[Piece::new(Step::Jump, false, true)])[0].form,
                );
                words.push(0);
                run = 0;
            }
            offsets[next] = words.len() as u32;
            if performed != 0 {
                push_handler(&mut words, form);
                run += 1;
            }
            for index in (0..usize::from(length)).filter(|index| performed >> index & 1 != 0) {
                let line = &self.lines[next + index];
                if form.is_none() {
                    words.push(rare_steps.len() as u32);
                    rare_steps.push(line.step);
                }
                words.extend(&self.words[line.start as usize..line.end as usize]);
                targets.extend(words.len() - (line.end - line.targets) as usize..words.len());
                if line.step.never_falls_through() {
                    run = 0;
                }
            }
            next += usize::from(length);
        }

        let offset_of = |&(line, _): &(u32, bool)| offsets.get(line as usize).copied().unwrap_or(0);
        let labels: Vec<u32> = self.labels.iter().map(offset_of).collect();
        for target in targets {
            words[target] = labels[words[target] as usize].wrapping_sub(target as u32 + 1) << 2;
        }
        Code { words, labels }
    }
}

/// The words that read as `bits` on this host.
fn halves(bits: u64) -> [u32; 2] {
    let [a, b, c, d, rest @ ..] = bits.to_ne_bytes();
    [u32::from_ne_bytes([a, b, c, d]), u32::from_ne_bytes(rest)]
}

fn push_handler(words: &mut Vec<u32>, form: Option<u16>) {
    let handler: Handler = form.map_or(dispatch::rare, |form| dispatch::handler_of(form.into()));
    let address = (handler as *const ()).expose_provenance().to_ne_bytes();
    words.extend(address.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)));
}
