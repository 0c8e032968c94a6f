//! How many units a CPU second each built-in pass is validated at, and how soon wrong ones are rejected.
//!
//! An argument, if given, is the number of units for each pass. Times include starting, the lanes,
//! the huge shapes, the check of all operands, and reducing.

mod common;

use common::{children_cpu_seconds, esper_diff, succeeds};
use serde_json::Value;

/// The summary of a validation, and its CPU seconds.
fn validate(options: &str) -> (Value, f64) {
    let (out, start) = (tempfile::tempdir().unwrap(), children_cpu_seconds());
    succeeds(esper_diff(&format!("validate --jobs 1 {options}")).arg("--out").arg(out.path()));
    let summary = std::fs::read(out.path().join("summary.json")).expect("it could not run");
    (serde_json::from_slice(&summary).unwrap(), children_cpu_seconds() - start)
}

fn main() {
    let units = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(50_000);
    for pass in esper::opt::PASSES {
        let (summary, seconds) =
            validate(&format!("--pass {} --seed 1 --units {units}", pass.name));
        let (rate, verdict) = (f64::from(units) / seconds, &summary["validation"]["verdict"]);
        println!("{:24}{rate:>6.0} units a CPU second, {verdict}", pass.name);
    }
    for fault in esper_diff::FAULTS.iter().filter(|fault| esper::opt::find(fault.host).is_ok()) {
        let options =
            format!("--pass {} --plant {} --seed 1 --units {units}", fault.host, fault.name);
        let (summary, seconds) = validate(&options);
        let (tried, verdict) = (&summary["units"], &summary["validation"]["verdict"]);
        println!("{:24}{seconds:>6.1} CPU seconds, {tried} units, {verdict}", fault.name);
    }
}
