//! The hunts as tables, for the terminal and as Markdown, and as JSON.

use super::statistics::{Figure, median};
use super::{Chase, Found, Hunt, Limits};
use crate::faults::Fault;
use crate::imported::Generator;
use serde::Serialize;

#[derive(Serialize)]
pub struct Strength {
    format: u32,
    command: String,
    lanes: Vec<String>,
    limits: Limits,
    generators: Vec<Generator>,
    faults: Vec<Row>,
    comparisons: Vec<Comparison>,
    hunts: Vec<Hunt>,
}

#[derive(Serialize)]
struct Row {
    name: &'static str,
    known_bug: &'static str,
    is_held_out: bool,
    /// One per generator.
    scores: Vec<Score>,
}

/// One generator on one fault: medians and sums over the seeds.
#[derive(Serialize)]
struct Score {
    generator: Generator,
    /// What the table of faults says.
    is_expressible: bool,
    cpu_seconds: Figure,
    cpu_seconds_with_batch: Figure,
    slowest_cpu_seconds: Figure,
    units: Figure,
    tried: u64,
    fired: u64,
    detected: u64,
}

/// The median times of a peer and of esper's generator on the same faults.
#[derive(Serialize)]
struct Comparison {
    peer: Generator,
    on: &'static str,
    faults: usize,
    peer_cpu_seconds: Figure,
    own_cpu_seconds: Figure,
    ratio: Option<Figure>,
}

type Filter = fn(&Score) -> bool;
type Time = fn(&Score) -> Figure;

/// Which faults are compared, and by which time.
#[rustfmt::skip]
const COMPARISONS: [(&str, Filter, Time); 3] = [
    ("those it can express", Score::counts, |score| score.cpu_seconds),
    ("the same, paying for whole batches", Score::counts, |score| score.cpu_seconds_with_batch),
    ("the same, if they ever fired", |score| score.counts() && score.fired > 0, |score| score.cpu_seconds),
];

enum Part {
    Table(&'static str, Vec<Vec<String>>),
    Remark(String),
}

impl Score {
    fn new(fault: &Fault, place: usize, hunts: &[&Hunt], limits: Limits) -> Score {
        let figures = |if_found: fn(Found) -> f64, if_not: &dyn Fn(&Hunt) -> f64| -> Vec<Figure> {
            let figure = |&hunt: &&Hunt| match hunt.faults[place].found {
                Some(found) => Figure { value: if_found(found), is_lower_bound: false },
                None => Figure { value: if_not(hunt), is_lower_bound: true },
            };
            hunts.iter().map(figure).collect()
        };
        let spent = |hunt: &Hunt| hunt.seconds().min(limits.cpu_seconds);
        let middle = |figures: Vec<Figure>| median(figures).expect("there is a seed");
        let sum =
            |count: fn(&Chase) -> u64| hunts.iter().map(|hunt| count(&hunt.faults[place])).sum();
        let (generator, seconds) =
            (hunts[0].series.generator, figures(|found| found.cpu_seconds, &spent));
        Score {
            generator,
            is_expressible: fault.is_expressible_by(generator),
            slowest_cpu_seconds: *slowest(&seconds, |&figure| figure).expect("there is a seed"),
            cpu_seconds: middle(seconds),
            cpu_seconds_with_batch: middle(figures(|found| found.cpu_seconds_with_batch, &spent)),
            units: middle(figures(|found| found.units as f64, &|hunt| hunt.units as f64)),
            tried: sum(|chase| chase.tried),
            fired: sum(|chase| chase.fired),
            detected: sum(|chase| chase.detected),
        }
    }

    /// A generator that finds a fault can express it, whatever the table says.
    fn counts(&self) -> bool {
        self.is_expressible || self.detected > 0
    }

    fn cells(&self) -> [String; 3] {
        let rates = format!("{} / {} / {}", self.detected, self.fired, self.tried);
        match self.counts() {
            true => [self.cpu_seconds.to_string(), format!("{:.0}", self.units), rates],
            false => ["n/a".into(), "n/a".into(), rates],
        }
    }
}

/// One that was not found is slower than any that was.
fn slowest<T>(items: impl IntoIterator<Item = T>, time: impl Fn(T) -> Figure) -> Option<T>
where
    T: Copy,
{
    items.into_iter().max_by(|&a, &b| {
        let (a, b) = (time(a), time(b));
        a.is_lower_bound.cmp(&b.is_lower_bound).then(a.value.total_cmp(&b.value))
    })
}

fn cells<const N: usize>(texts: [&dyn std::fmt::Display; N]) -> Vec<String> {
    texts.map(ToString::to_string).to_vec()
}

impl Row {
    fn score(&self, generator: Generator) -> Option<&Score> {
        self.scores.iter().find(|score| score.generator == generator)
    }
}

impl Strength {
    /// Each hunt has tried `faults`, and those of one generator are together.
    pub fn new(
        command: String,
        lanes: Vec<String>,
        limits: Limits,
        faults: &[&'static Fault],
        hunts: Vec<Hunt>,
    ) -> Strength {
        let all: Vec<&Hunt> = hunts.iter().collect();
        let groups = all.chunk_by(|a, b| a.series.generator == b.series.generator);
        let row = |(place, fault): (usize, &&'static Fault)| Row {
            name: fault.name,
            known_bug: fault.model.map_or("", |model| model.case),
            is_held_out: fault.is_held_out(),
            scores: groups.clone().map(|hunts| Score::new(fault, place, hunts, limits)).collect(),
        };
        let faults: Vec<Row> = faults.iter().enumerate().map(row).collect();
        let generators: Vec<_> = groups.map(|hunts| hunts[0].series.generator).collect();
        let peers = generators.iter().filter(|&&peer| peer != Generator::Esper);
        let comparisons = peers.flat_map(|&peer| compare(&faults, peer)).collect();
        Strength { format: 1, command, lanes, limits, generators, faults, comparisons, hunts }
    }

    /// Whether esper's generator has missed a fault with some seed.
    pub fn has_missed(&self) -> bool {
        let mut scores = self.faults.iter().filter_map(|row| row.score(Generator::Esper));
        scores.any(|score| score.slowest_cpu_seconds.is_lower_bound)
    }

    fn by_fault(&self) -> Part {
        let mut rows = vec![cells([&"fault"])];
        for name in self.generators.iter().map(|generator| generator.name()) {
            rows[0].extend(cells([
                &format!("{name}: CPU s"),
                &"units",
                &"detected / fired / tried",
            ]));
        }
        for row in &self.faults {
            let name = format!("{}{}", row.name, if row.is_held_out { " (held out)" } else { "" });
            rows.push([name].into_iter().chain(row.scores.iter().flat_map(Score::cells)).collect());
        }
        Part::Table(
            "Each fault: the median seed to first detection, and the units of all seeds",
            rows,
        )
    }

    fn costs(&self) -> Part {
        let mut rows = vec![cells([&"generator", &"units", &"generator", &"oracle", &"lanes"])];
        for hunts in self.hunts.chunk_by(|a, b| a.series.generator == b.series.generator) {
            let units: u64 = hunts.iter().map(|hunt| hunt.units).sum();
            let each = |seconds: fn(&Hunt) -> f64| {
                format!("{:.2}", 1e3 * hunts.iter().map(seconds).sum::<f64>() / units.max(1) as f64)
            };
            rows.push(cells([
                &hunts[0].series.generator.name(),
                &units,
                &each(|hunt| hunt.generator_seconds),
                &each(|hunt| hunt.oracle_seconds),
                &each(|hunt| hunt.lane_seconds),
            ]));
        }
        Part::Table("CPU ms for one unit", rows)
    }

    fn own_summary(&self) -> Part {
        let mut rows = vec![cells([
            &"faults",
            &"count",
            &"always found",
            &"median",
            &"slowest",
            &"slowest seed",
        ])];
        for (name, is_held_out) in [("open", Some(false)), ("held out", Some(true)), ("all", None)]
        {
            let chosen =
                self.faults.iter().filter(|row| is_held_out.is_none_or(|is| is == row.is_held_out));
            let scores: Vec<_> =
                chosen.filter_map(|row| Some((row.name, row.score(Generator::Esper)?))).collect();
            let Some(middle) = median(scores.iter().map(|(_, score)| score.cpu_seconds)) else {
                continue;
            };
            let worst = |time: Time| {
                let (name, score) =
                    slowest(&scores, |(_, score)| time(score)).expect("there is a median");
                format!("{} ({name})", time(score))
            };
            let found = scores
                .iter()
                .filter(|(_, score)| !score.slowest_cpu_seconds.is_lower_bound)
                .count();
            let [typical, unlucky] =
                [worst(|score| score.cpu_seconds), worst(|score| score.slowest_cpu_seconds)];
            // With one group only, all of them are that group.
            if is_held_out.is_some() || rows.len() > 2 {
                rows.push(cells([&name, &scores.len(), &found, &middle, &typical, &unlucky]));
            }
        }
        Part::Table("Esper's generator, in CPU seconds", rows)
    }

    fn against_peers(&self) -> Part {
        let mut rows =
            vec![cells([&"peer", &"faults", &"count", &"its median", &"esper's", &"ratio"])];
        rows.extend(self.comparisons.iter().map(|it| {
            let ratio = it.ratio.map_or("unknown".into(), |ratio| format!("{ratio}x"));
            cells([
                &it.peer.name(),
                &it.on,
                &it.faults,
                &it.peer_cpu_seconds,
                &it.own_cpu_seconds,
                &ratio,
            ])
        }));
        Part::Table("Against the peers, in CPU seconds", rows)
    }

    fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        for row in &self.faults {
            for score in row.scores.iter().filter(|score| !score.is_expressible && score.fired > 0)
            {
                let (peer, name) = (score.generator.name(), row.name);
                remarks.push(format!(
                    "{name} fired with {peer}, which is listed as unable to express it."
                ));
            }
        }
        for hunt in &self.hunts {
            let series = format!("{}, seed {}", hunt.series.generator.name(), hunt.series.seed);
            if let count @ 1.. = hunt.failed_without_fault {
                remarks.push(format!(
                    "{series}: {count} failures with no fault planted; `fuzz` reports them."
                ));
            }
            for Chase { name, invalid, .. } in hunt.faults.iter().filter(|chase| chase.invalid > 0)
            {
                remarks.push(format!(
                    "{series}: {name} left {invalid} invalid units, which do not count."
                ));
            }
        }
        remarks
    }

    fn parts(&self) -> impl Iterator<Item = Part> {
        let tables = [self.by_fault(), self.costs(), self.own_summary(), self.against_peers()];
        let filled = tables
            .into_iter()
            .filter(|part| matches!(part, Part::Table(_, rows) if rows.len() > 1));
        filled.chain(self.remarks().into_iter().map(Part::Remark))
    }

    pub fn terminal(&self) -> String {
        let text = |part| match part {
            Part::Table(title, rows) => {
                format!("{title}\n{}\n", crate::report::table(&rows, 1..usize::MAX))
            }
            Part::Remark(remark) => remark,
        };
        self.parts().map(text).collect::<Vec<_>>().join("\n")
    }

    pub fn markdown(&self) -> String {
        let text = |part| match part {
            Part::Table(title, mut rows) => {
                rows.insert(1, vec!["---".to_owned(); rows[0].len()]);
                let lines: Vec<_> =
                    rows.iter().map(|row| format!("| {} |", row.join(" | "))).collect();
                format!("## {title}\n\n{}", lines.join("\n"))
            }
            Part::Remark(remark) => remark,
        };
        let head = format!(
            "# Strength\n\n```\n{}\n```\n\nSeeds: {}. Lanes: {}. A campaign ends after {} CPU seconds. `>` marks a \
             lower bound, where\na fault was not found, and `n/a` a fault that the generator cannot express.",
            self.command,
            self.hunts.len() / self.generators.len(),
            self.lanes.join(", "),
            self.limits.cpu_seconds,
        );
        [head].into_iter().chain(self.parts().map(text)).collect::<Vec<_>>().join("\n\n") + "\n"
    }
}

fn compare(faults: &[Row], peer: Generator) -> impl Iterator<Item = Comparison> {
    COMPARISONS.into_iter().filter_map(move |(on, is_compared, time)| {
        let pairs =
            faults.iter().filter_map(|row| row.score(peer).zip(row.score(Generator::Esper)));
        let (theirs, ours): (Vec<_>, Vec<_>) = pairs
            .filter(|(theirs, _)| is_compared(theirs))
            .map(|(a, b)| (time(a), time(b)))
            .unzip();
        let (faults, peer_cpu_seconds, own_cpu_seconds) =
            (ours.len(), median(theirs)?, median(ours)?);
        let ratio = peer_cpu_seconds.over(own_cpu_seconds);
        Some(Comparison { peer, on, faults, peer_cpu_seconds, own_cpu_seconds, ratio })
    })
}
