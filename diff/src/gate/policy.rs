//! The `[gate]` table of the configuration: codes that may move, and symbols that may not appear.

use super::side::Refusal;
use super::verdict::Problem;
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    moved: Vec<Move>,
    forbid: Vec<Prohibition>,
}

/// A diagnostic that has another code in the candidate.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Move {
    from: String,
    to: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Prohibition {
    /// Matches a program's path.
    programs: Pattern,
    symbols: Pattern,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct Pattern(Regex);

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> String {
        pattern.0.to_string()
    }
}

impl TryFrom<String> for Pattern {
    type Error = regex_lite::Error;

    fn try_from(text: String) -> Result<Pattern, Self::Error> {
        Regex::new(&text).map(Pattern)
    }
}

impl Policy {
    /// By name, since either side may have codes that this build lacks.
    pub fn check(&self) -> anyhow::Result<()> {
        for Move { from, to } in &self.moved {
            let [one, other] = [from, to].map(|code| code.split_once('.').map(|parts| parts.0));
            anyhow::ensure!(
                one.is_some() && one == other,
                "a code can only move within its band, as from parse.syntax to parse.bad_type, \
                 and not from {from} to {to}"
            );
        }
        Ok(())
    }

    /// A base that crashed gave no code that anyone could rely on.
    pub(super) fn judge_codes(&self, base: &Refusal, candidate: &Refusal) -> Option<Problem> {
        let is_kept = |(from, to): (&String, &String)| {
            from == to || self.moved.iter().any(|moved| moved.from == *from && moved.to == *to)
        };
        let (before, after) = (&base.codes, &candidate.codes);
        if before.is_empty() || before.len() == after.len() && before.iter().zip(after).all(is_kept)
        {
            return None;
        }
        let after = if after.is_empty() { "no code".to_owned() } else { after.join(", ") };
        Some(Problem::Diagnostic(format!("{} became {after}", before.join(", "))))
    }

    pub(super) fn restricts(&self, program: &str) -> bool {
        self.forbid.iter().any(|rule| rule.programs.0.is_match(program))
    }

    pub(super) fn forbidden<'a>(
        &self,
        program: &str,
        symbols: impl Iterator<Item = &'a String>,
    ) -> Vec<&'a String> {
        let rules: Vec<_> =
            self.forbid.iter().filter(|rule| rule.programs.0.is_match(program)).collect();
        symbols.filter(|symbol| rules.iter().any(|rule| rule.symbols.0.is_match(symbol))).collect()
    }

    /// The patterns of prohibitions that apply to none of `programs`.
    pub(super) fn unused<'a>(&self, programs: impl Iterator<Item = &'a str> + Clone) -> Vec<&str> {
        let patterns = self.forbid.iter().map(|rule| &rule.programs.0);
        let unused =
            patterns.filter(|pattern| !programs.clone().any(|name| pattern.is_match(name)));
        unused.map(Regex::as_str).collect()
    }
}
