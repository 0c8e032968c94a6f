//! Where a campaign's units come from: the generator, or the files of `--from`.

use super::options::Options;
use crate::case::{Case, case_text, directive};
use crate::commands::files;
use crate::findings::Origin;
use crate::hash;
use crate::imported::{Generator, Original};
use crate::worker::protocol::{Batch, Series};
use anyhow::{Result, ensure};
use esper_gen::Program;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

pub enum Units {
    Generated(Series),
    /// In an order that the seed and their contents decide, so that every machine agrees on it and
    /// a campaign with too little time for all takes a fair sample.
    Stored(Vec<Input>),
}

pub struct Input {
    path: PathBuf,
    hash: u64,
    /// A case, as text.
    text: String,
    /// What it was imported from.
    module: Option<Vec<u8>>,
}

/// A `.esp` or WebAssembly file is itself, unless it is meant to be rejected. Any other is bytes for the generator,
/// even if it reads as a unit: a fuzzer's changes to text can make its expectations wrong.
fn read(path: &Path, seed: u64) -> Result<Vec<Input>> {
    let input = |text: String, module| {
        let hash = hash::stable(&[&seed.to_le_bytes(), text.as_bytes()]);
        Input { path: path.to_owned(), hash, text, module }
    };
    let bytes = files::read(path)?;
    if !files::is_esp(path) && !files::is_webassembly(path) {
        let case = Case::from_fuzzer_input(&bytes);
        return Ok(vec![input(case_text(&case.program, &case.settings[0], |_| None), None)]);
    }
    if files::is_esp(path) && directive(&String::from_utf8_lossy(&bytes), "error").next().is_some()
    {
        return Ok(Vec::new());
    }
    let cases = files::Contents::read(path, &bytes, &[])?.runnable()?;
    Ok(cases.into_iter().map(|file| input(file.text, file.module)).collect())
}

impl Units {
    /// Also gives the files that are no case, and why.
    pub fn new(options: &Options, seed: u64) -> Result<(Units, BTreeMap<String, String>)> {
        let (mut inputs, mut skipped) = (Vec::new(), BTreeMap::new());
        if options.from.is_empty() {
            return Ok((Units::Generated(options.shape.series(seed)), skipped));
        }
        for path in files::walk(&options.from, files::is_input)? {
            match read(&path, seed) {
                Ok(read) => inputs.extend(read),
                Err(error) => {
                    drop(skipped.insert(path.display().to_string(), format!("{error:#}")))
                }
            }
        }
        let why = skipped.iter().next().map(|(path, why)| format!("; {path}: {why}"));
        ensure!(!inputs.is_empty(), "--from has no input to run{}", why.unwrap_or_default());
        inputs.sort_by_key(|input| input.hash);
        inputs.dedup_by(|one, other| one.text == other.text);
        Ok((Units::Stored(inputs), skipped))
    }

    pub fn count(&self) -> u64 {
        match self {
            Units::Generated(_) => u64::MAX,
            Units::Stored(inputs) => inputs.len() as u64,
        }
    }

    /// About how many instructions a unit has, or 0 for the usual number.
    pub fn size(&self) -> u64 {
        match self {
            Units::Generated(Series { size: 0, generator, .. }) => generator.unit_size() as u64,
            Units::Generated(series) => series.size as u64,
            Units::Stored(_) => 0,
        }
    }

    /// Tells one set of stored inputs from another.
    pub fn digest(&self) -> Option<String> {
        let Units::Stored(inputs) = self else { return None };
        let hashes: Vec<u8> = inputs.iter().flat_map(|input| input.hash.to_le_bytes()).collect();
        Some(format!("{} inputs with hash {:08x}", inputs.len(), hash::stable(&[&hashes]) as u32))
    }

    pub fn batch(&self, indices: Range<u64>) -> Batch {
        match self {
            Units::Generated(series) => Batch::Generated(*series, indices),
            Units::Stored(inputs) => {
                Batch::Written(indices.map(|index| inputs[index as usize].text.clone()).collect())
            }
        }
    }

    /// Makes a unit again, for a finding.
    pub fn unit(&self, index: u64) -> Result<(Program, Origin)> {
        let (case, imported) = match self {
            Units::Generated(series) => series.case(index)?,
            Units::Stored(inputs) => {
                let Input { text, module, .. } = &inputs[index as usize];
                let original = module.clone().map(|module| Original { module, case: text.clone() });
                (Case::parse(text, "unit.esp")?, original)
            }
        };
        Ok((case.program, Origin { name: self.origin(index..index + 1), imported }))
    }

    /// How a finding names the units that showed it.
    pub fn origin(&self, indices: Range<u64>) -> String {
        let (first, last) = (indices.start, indices.end - 1);
        let seed = |series: &Series| match series.generator {
            Generator::Esper => format!("seed {}", series.seed),
            other => format!("seed {} of {}", series.seed, other.name()),
        };
        match (self, last - first) {
            (Units::Generated(series), 0) => format!("unit {first} of {}", seed(series)),
            (Units::Generated(series), _) => {
                format!("units {first} to {last} of {} together", seed(series))
            }
            (Units::Stored(inputs), 0) => inputs[first as usize].path.display().to_string(),
            (Units::Stored(inputs), more) => {
                format!("{} and {more} more inputs together", inputs[first as usize].path.display())
            }
        }
    }
}
