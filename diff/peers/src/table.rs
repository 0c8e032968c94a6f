//! The figures of one row, as a Markdown table.

use crate::programs::{Half, Program};
use std::fmt;

pub struct Table {
    title: &'static str,
    /// esper's comes first.
    columns: Vec<&'static str>,
    lines: Vec<(&'static Program, Vec<f64>)>,
}

impl Table {
    pub fn new(title: &'static str) -> Table {
        Table { title, columns: Vec::new(), lines: Vec::new() }
    }

    pub fn add(
        &mut self,
        program: &'static Program,
        columns: impl Iterator<Item = &'static str>,
        figures: Vec<f64>,
    ) {
        self.columns = columns.collect();
        self.lines.push((program, figures));
    }

    /// Adds the geometric means of a half, or of all programs, if there are several.
    fn means(&self, f: &mut fmt::Formatter, name: &str, half: Option<Half>) -> fmt::Result {
        let lines = self.lines.iter().filter(|line| half.is_none_or(|half| half == line.0.half));
        let count = lines.clone().count();
        let mean = |column: usize| {
            (lines.clone().map(|line| line.1[column].ln()).sum::<f64>() / count as f64).exp()
        };
        if count < 2 || half.is_some() && count == self.lines.len() {
            return Ok(());
        }
        line(f, name, &(0..self.columns.len()).map(mean).collect::<Vec<_>>())
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some((ours, peers)) = self.columns.split_first() else { return Ok(()) };
        write!(f, "### {}\n\n| Program | {ours} |", self.title)?;
        peers.iter().try_for_each(|peer| write!(f, " {peer} | ÷ {ours} |"))?;
        writeln!(f, "\n|---|--:|{}", "--:|--:|".repeat(peers.len()))?;
        self.lines.iter().try_for_each(|(program, figures)| line(f, program.name, figures))?;
        self.means(f, "**tuning half**", Some(Half::Tuning))?;
        self.means(f, "**held-out half**", Some(Half::HeldOut))?;
        self.means(f, "**all**", None)?;
        writeln!(f)
    }
}

fn line(f: &mut fmt::Formatter, name: &str, figures: &[f64]) -> fmt::Result {
    let decimals = |figure: f64| if figure < 10.0 { 2 } else { 1 };
    write!(f, "| {name} | {:.*} |", decimals(figures[0]), figures[0])?;
    for &figure in &figures[1..] {
        write!(f, " {figure:.*} | {:.2} |", decimals(figure), figure / figures[0])?;
    }
    writeln!(f)
}
