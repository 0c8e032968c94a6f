//! A `.esp` file as a test: its unit, and the runs and expectations in its comments.

use crate::outcome::{Ending, Outcome, Value};
use crate::settings::Settings;
use crate::{hash, pipeline};
use arbitrary::Unstructured;
use esper::ir::text::{Literal, is_name, parse_literal};
use esper::ir::{
    Arch, Code, Diagnostic, Diagnostics, Features, Linkage, Loc, Type, Unit, unknown_name,
};
use esper_gen::{Program, Run};
use std::fmt::Write;

/// What a `; run:` line and the lines below it say.
#[derive(Clone, Debug, Default)]
pub struct Expectation {
    pub ending: Option<Ending>,
    lines: Option<Vec<String>>,
    bytes: Option<Vec<u8>>,
}

impl Expectation {
    /// The stated outcome, if `actual` is not it. What is not stated is taken from `actual`.
    pub fn contradicted_by(&self, actual: &Outcome) -> Option<Outcome> {
        let printed = String::from_utf8_lossy(&actual.output);
        let output = match (&self.bytes, &self.lines) {
            (Some(bytes), _) => bytes.clone(),
            (None, Some(lines)) if !printed.lines().map(str::trim).eq(lines) => {
                lines.iter().flat_map(|line| [line.as_bytes(), b"\n"]).flatten().copied().collect()
            }
            _ => actual.output.clone(),
        };
        let ending = self.ending.clone().unwrap_or_else(|| actual.ending.clone());
        Some(Outcome::new(output, ending)).filter(|expected| !expected.admits(actual))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Case {
    pub program: Program,
    /// One per run, or none at all.
    pub expectations: Vec<Expectation>,
    /// One per `; with:` line.
    pub settings: Vec<Settings>,
}

impl From<Program> for Case {
    fn from(program: Program) -> Case {
        Case { program, ..Case::default() }
    }
}

/// Each whole-line comment, with its place.
fn comments(text: &str) -> impl Iterator<Item = (Loc, &str)> {
    esper::ir::text::lines(text).zip(1..).filter_map(|(line, number)| {
        Some((Loc { source: 0, line: number, column: 1 }, line.trim().strip_prefix(';')?))
    })
}

/// Each of those that has the form `; key: value`.
pub fn directives(text: &str) -> impl Iterator<Item = (Loc, &str, &str)> {
    comments(text).filter_map(|(loc, comment)| {
        comment.split_once(':').map(|(key, value)| (loc, key.trim(), value.trim()))
    })
}

/// The values of the `; key:` comments in `text`.
pub fn directive<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    directives(text).filter(move |directive| directive.1 == key).map(|directive| directive.2)
}

/// Any other comment is prose, but an expectation that is passed over could never fail.
fn is_slip_for_run(key: &str) -> bool {
    !key.contains(';') && strsim::osa_distance(&key.to_ascii_lowercase(), "run") <= 1
}

/// `run $name(`
fn lacks_its_colon(comment: &str) -> bool {
    let name = comment.split_once('$').filter(|(key, _)| key.trim().eq_ignore_ascii_case("run"));
    name.and_then(|(_, call)| call.split_once('(')).is_some_and(|(name, _)| is_name(name))
}

pub fn code_named(name: &str) -> Result<Code, String> {
    Code::from_name(name)
        .ok_or_else(|| unknown_name("code", name, Code::ALL.iter().map(|code| code.name())))
}

impl Case {
    /// What the input of a coverage-guided fuzzer stands for. Its last four bytes choose the settings.
    pub fn from_fuzzer_input(bytes: &[u8]) -> Case {
        let program = esper_gen::generate(&mut Unstructured::new(bytes), &Default::default());
        let gene = &bytes[bytes.len().saturating_sub(4)..];
        let mut rng = fastrand::Rng::with_seed(hash::stable(&[gene]));
        let passes = rng.bool().then(|| pipeline::random_order(&mut rng));
        let features = rng.bool().then(|| Features(rng.u64(..) & Features::all_of(Arch::X86_64).0));
        let settings = vec![Settings { passes, features, ..Settings::default() }];
        Case { program, settings, ..Case::default() }
    }

    pub fn parse(text: &str, name: &str) -> Result<Case, Diagnostics> {
        Case::annotate(esper::ir::parse(text, name)?, text)
    }

    /// Gives `unit` the runs in the comments of `text`.
    pub fn annotate(unit: Unit, text: &str) -> Result<Case, Diagnostics> {
        let mut case = Case::from(Program { unit, runs: Vec::new() });
        let mut errors = Diagnostics::default();
        let has_runs = directive(text, "run").next().is_some();
        if !has_runs && case.add_run("$main()").is_err() {
            case.program.runs.clear();
        }
        for (loc, key, value) in directives(text) {
            let read = match key {
                "run" => case.add_run(value),
                "out" | "out-hex" => case.add_output(key, value),
                "with" => value.parse().map(|settings| case.settings.push(settings)),
                _ if value.starts_with('$') && is_slip_for_run(key) => {
                    Err(format!("unknown key '{key}'; did you mean 'run'?"))
                }
                _ => Ok(()),
            };
            if let Err(message) = read {
                errors.push(Diagnostic { code: Code::ParseSyntax, loc, message });
            }
        }
        for (loc, _) in comments(text).filter(|(_, comment)| lacks_its_colon(comment)) {
            errors.push(Code::ParseSyntax.at(loc, "a colon is missing; did you mean 'run:'?"));
        }
        errors.or(case)
    }

    fn add_run(&mut self, line: &str) -> Result<(), String> {
        let malformed = || format!("expected '$name(arguments)', found '{line}'");
        let (name, rest) =
            line.strip_prefix('$').and_then(|rest| rest.split_once('(')).ok_or_else(malformed)?;
        let (args, rest) = rest.split_once(')').ok_or_else(malformed)?;
        let unit = &self.program.unit;
        let entry = unit.decls.find(name.trim()).filter(|&symbol| unit.body(symbol).is_some());
        let entry = entry.filter(|&symbol| unit.decls[symbol].linkage != Linkage::Private);
        let entry = entry.ok_or_else(|| format!("this unit exports no function '${name}'"))?;
        let signature = unit.decls.signature(entry);
        if signature.params.iter().chain(&signature.results).any(|&ty| ty == Type::Ptr) {
            return Err(format!("'${name}' takes or returns a ptr, so it cannot be run"));
        }
        let args = literals(args, &signature.params, "arguments")?;
        let args = args.into_iter().map(|(_, _, bits)| bits).collect();
        let ending = ending(rest.split(';').next().unwrap_or("").trim(), &signature.results)?;
        self.program.runs.push(Run { entry, args });
        self.expectations.push(Expectation { ending, ..Expectation::default() });
        Ok(())
    }

    fn add_output(&mut self, key: &str, value: &str) -> Result<(), String> {
        let expectation = self.expectations.last_mut().ok_or("this output belongs to no run")?;
        if key == "out" {
            expectation.lines.get_or_insert_default().push(value.to_owned());
            return Ok(());
        }
        let bytes =
            esper::ir::text::parse_hex(value).ok_or("expected two hex digits for each byte")?;
        expectation.bytes.get_or_insert_default().extend(bytes);
        Ok(())
    }
}

fn literals<'a>(
    list: &'a str,
    types: &[Type],
    what: &str,
) -> Result<Vec<(&'a str, Type, u64)>, String> {
    let items: Vec<&str> = list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
    if items.len() != types.len() {
        return Err(format!("the function has {} {what}, not {}", types.len(), items.len()));
    }
    let parse = |(item, &ty)| parse_literal(ty, item).map(|bits| (item, ty, bits));
    items.into_iter().zip(types).map(parse).collect::<Result<_, _>>().map_err(|error| error.message)
}

fn ending(text: &str, results: &[Type]) -> Result<Option<Ending>, String> {
    let (verb, rest) = match text.strip_prefix("==") {
        Some(rest) => ("returns", rest),
        None => text.split_once(char::is_whitespace).unwrap_or((text, "")),
    };
    let value =
        |(text, ty, bits)| if text == "nan" { Value::AnyNan } else { Value::Bits(ty, bits) };
    Ok(Some(match (verb, rest.trim()) {
        ("", _) => return Ok(None),
        ("returns", list) => {
            Ending::Returned(literals(list, results, "results")?.into_iter().map(value).collect())
        }
        ("traps", "") => Ending::Trapped,
        ("throws", code) => {
            Ending::Threw(parse_literal(Type::I32, code).map_err(|error| error.message)? as i32)
        }
        ("fails", name) => Ending::Failed(code_named(name)?),
        _ => return Err(format!("expected '==', 'traps', 'throws' or 'fails', found '{text}'")),
    }))
}

/// `$name(arguments)`
pub fn call_text(unit: &Unit, run: &Run) -> String {
    let types = &unit.decls.signature(run.entry).params;
    let args: Vec<_> =
        types.iter().zip(&run.args).map(|(&ty, &bits)| Literal(ty, bits).to_string()).collect();
    format!("${}({})", unit.decls[run.entry].name(), args.join(", "))
}

/// A file that [`Case::parse`] reads back. `expected` gives the outcome of a run in text form.
pub fn case_text(
    program: &Program,
    settings: &Settings,
    expected: impl Fn(usize) -> Option<String>,
) -> String {
    let mut text = format!("{}\n", program.unit);
    if !settings.is_default() {
        let _ = writeln!(text, "; with: {settings}");
    }
    for (index, run) in program.runs.iter().enumerate() {
        let expected = expected(index).map(|outcome| format!(" {outcome}")).unwrap_or_default();
        let _ = writeln!(text, "; run: {}{expected}", call_text(&program.unit, run));
    }
    text
}
