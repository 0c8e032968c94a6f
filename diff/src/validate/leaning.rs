//! Chooses generated units, leaning toward those on which the pass fires.
//!
//! Units come in chains. Each chain learns only from its own units, so it depends on the seed and its
//! first index alone, whichever job takes it.

use super::messages::Answer;
use super::specimen::{Place, Source, Specimen};
use crate::hash;
use std::collections::BTreeMap;

/// The bytes of one gene, which decide one statement or one part of the feature mix.
const GENE: usize = 4;

/// The first units are short, since a failure on one of them needs little reducing. Unit 0 has about
/// enough genes for its feature mix and inputs, and each later one has some more.
const FIRST_GENES: usize = 80;
const MORE_GENES: usize = 4;

/// The latest unit on which a rule fired.
struct Lead {
    parent: Specimen,
    genes_read: usize,
    /// On how many units of the chain it has fired.
    hits: u32,
}

pub struct Leaning<'a> {
    pass: &'a str,
    seed: u64,
    rng: fastrand::Rng,
    /// By rule. The empty name is for any change at all, which is all that a command shows.
    leads: BTreeMap<String, Lead>,
    tried: u32,
}

impl<'a> Leaning<'a> {
    pub fn new(pass: &'a str, seed: u64, first: u64) -> Leaning<'a> {
        let rng =
            fastrand::Rng::with_seed(hash::stable(&[&seed.to_le_bytes(), &first.to_le_bytes()]));
        Leaning { pass, seed, rng, leads: BTreeMap::new(), tried: 0 }
    }

    /// Unit number `index`, and whether it is a relative of an earlier one.
    pub fn next(&mut self, index: u64) -> (Specimen, bool) {
        let mut genes = esper_gen::seed_bytes(self.seed, index, &esper_gen::Config::default());
        let place = match self.rng.u8(..8) {
            0..4 => Place::default(),
            4 => Place::standard(self.pass),
            _ => Place::random(self.pass, &mut self.rng),
        };
        let is_narrow = self.rng.u8(..4) == 0;
        let Some(Lead { parent, genes_read, .. }) =
            rare_lead(&self.leads, self.tried, &mut self.rng)
        else {
            genes.truncate(GENE * (FIRST_GENES + MORE_GENES * index.min(1 << 16) as usize));
            return (Specimen { source: Source::Genes(genes), place, is_narrow }, false);
        };
        if let Source::Genes(inherited) = &parent.source {
            inherit(&mut genes, &inherited[..*genes_read], &mut self.rng);
        }
        // Some rules fire only on what certain other passes leave.
        let place = if self.rng.bool() { parent.place.clone() } else { place };
        (Specimen { source: Source::Genes(genes), place, is_narrow }, true)
    }

    pub fn learn(&mut self, specimen: &Specimen, answer: &Answer) {
        self.tried += 1;
        if !answer.has_changed || answer.genes_read < GENE {
            return;
        }
        for rule in answer.rules.iter().map(|(rule, _)| rule.as_str()).chain([""]) {
            let hits = self.leads.get(rule).map_or(0, |lead| lead.hits) + 1;
            let lead = Lead { parent: specimen.clone(), genes_read: answer.genes_read, hits };
            self.leads.insert(rule.to_owned(), lead);
        }
    }
}

/// Half of the time, one of the rules that fire on a minority of units: the rarer, the likelier.
fn rare_lead<'a>(
    leads: &'a BTreeMap<String, Lead>,
    tried: u32,
    rng: &mut fastrand::Rng,
) -> Option<&'a Lead> {
    let mut rare = leads.values().filter(|lead| 2 * lead.hits < tried);
    let weight = |lead: &Lead| 1.0 / f64::from(lead.hits);
    let mut point = 2.0 * rng.f64() * rare.clone().map(weight).sum::<f64>();
    rare.find(|lead| {
        point -= weight(lead);
        point < 0.0
    })
}

/// Overwrites fresh `genes` with most of a parent's: those up to some point, or all but a few.
fn inherit(genes: &mut [u8], parent: &[u8], rng: &mut fastrand::Rng) {
    let count = parent.len() / GENE;
    let (kept, changes) =
        if rng.bool() { (rng.usize(count / 2..=count), 1) } else { (count, rng.usize(1..=6)) };
    genes[..GENE * kept].copy_from_slice(&parent[..GENE * kept]);
    for _ in 0..changes {
        let gene = GENE * rng.usize(..count);
        rng.fill(&mut genes[gene..gene + GENE]);
    }
}
