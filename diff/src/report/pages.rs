//! The reports that come from templates: `index.html` and the Markdown texts.

use super::Summary;
use crate::findings::Finding;
use anyhow::Result;
use esper::ir::Type;
use indicatif::HumanCount;
use minijinja::value::Serde;
use minijinja::{Environment, Value, context};
use std::collections::BTreeMap;

const CHART_WIDTH: f64 = 480.0;
const CHART_HEIGHT: f64 = 100.0;

pub(super) fn render(name: &str, context: Value) -> Result<String> {
    let mut environment = Environment::new();
    // A name that ends in `.html` turns escaping on.
    environment.add_template("index.html", include_str!("index.html"))?;
    environment.add_template("finding.md", include_str!("finding.md"))?;
    environment.add_template("summary.md", include_str!("summary.md"))?;
    environment.add_template("style.css", include_str!("style.css"))?;
    environment.add_template("gate.html", include_str!("gate.html"))?;
    environment.add_template("gate.md", include_str!("gate.md"))?;
    environment.add_template("gate.txt", include_str!("gate.txt"))?;
    environment.add_filter("count", |number: f64| HumanCount(number as u64).to_string());
    environment.add_filter("fenced", fenced);
    environment.add_filter("code", inline_code);
    Ok(environment.get_template(name)?.render(context)? + "\n")
}

/// More backticks than any run of them in `text`, so that nothing in it can end the quotation.
fn backticks(text: &str, at_least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}

fn fenced(text: &str, language: &str) -> String {
    let fence = backticks(text, 3);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}

/// Safe in a table's cell too.
fn inline_code(text: &str) -> String {
    let (quote, text) =
        (backticks(text, 1), text.replace(char::is_control, " ").replace('|', "\\|"));
    if quote.len() == 1 { format!("`{text}`") } else { format!("{quote} {text} {quote}") }
}

/// The points of an SVG polyline through `(seconds, value)`, and the largest value.
fn chart(points: Vec<(f64, f64)>, seconds: f64) -> Value {
    let top = points.iter().map(|point| point.1).fold(0.0, f64::max);
    let place = |(x, y): &(f64, f64)| {
        format!(
            "{:.1},{:.1}",
            CHART_WIDTH * x / seconds.max(1e-9),
            CHART_HEIGHT * (1.0 - y / top.max(1.0))
        )
    };
    context! { points => points.iter().map(place).collect::<Vec<_>>().join(" "), top }
}

/// What `validate` printed, if that was the command.
fn verdict(summary: &Summary) -> Value {
    summary.validation.as_ref().map_or(Value::UNDEFINED, |report| {
        context! { is_valid => report.is_valid(), headline => report.headline(), text => report.to_string() }
    })
}

pub fn html(summary: &Summary, findings: &[Finding]) -> Result<String> {
    let (mut rate, mut found) = (Vec::new(), vec![(0.0, 0.0)]);
    for [from, to] in summary.timeline.array_windows() {
        let per_second = (to.units - from.units) as f64 / (to.seconds - from.seconds).max(0.5);
        rate.extend([(from.seconds, per_second), (to.seconds, per_second)]);
    }
    for (count, finding) in findings.iter().enumerate() {
        found.extend([
            (finding.found_after, count as f64),
            (finding.found_after, count as f64 + 1.0),
        ]);
    }
    found.push((summary.seconds, findings.len() as f64));

    // A column per type, and a last one for operations that have none.
    let mut operations: BTreeMap<&str, [u64; Type::ALL.len() + 1]> = BTreeMap::new();
    for (key, &count) in &summary.operations {
        let (name, ty) = key.split_once(' ').unwrap_or((key, ""));
        operations.entry(name).or_default()
            [Type::from_name(ty).map_or(Type::ALL.len(), |ty| ty as usize)] = count;
    }
    let page = context! {
        summary => Serde(summary),
        findings => Serde(findings),
        new_findings => summary.new_findings(),
        verdict => verdict(summary),
        rate => chart(rate, summary.seconds),
        found => chart(found, summary.seconds),
        types => Serde(Type::ALL.map(Type::name)),
        operations => Serde(operations),
    };
    render("index.html", page)
}

/// One finding, ready to paste into a bug report.
pub fn bug_report(finding: &Finding) -> Result<String> {
    render("finding.md", context! { finding => Serde(finding) })
}

pub fn markdown(summary: &Summary, findings: &[Finding]) -> Result<String> {
    render(
        "summary.md",
        context! { summary => Serde(summary), findings => Serde(findings), new_findings => summary.new_findings(), verdict => verdict(summary) },
    )
}
