//! `esper-diff lanes` and `esper-diff faults`.

use crate::config::Config;
use crate::faults::{FAULTS, Fault, catalogue};
use crate::lanes::{table, tools};
use crate::report::table as aligned;
use anyhow::Result;
use std::collections::BTreeMap;
use std::path::Path;

pub fn lanes(config: Option<&Path>) -> Result<String> {
    let mut versions = BTreeMap::new();
    let built_in = format!("esper {}", env!("CARGO_PKG_VERSION"));
    let mut rows = vec![
        ["lane", "what it runs", "with"].map(str::to_owned).to_vec(),
        vec![
            table::REFERENCE.into(),
            "the checked VM: the reference, always on".into(),
            built_in.clone(),
        ],
    ];
    for lane in table::lanes(&Config::load(config)?, None)? {
        let mut version = |tool: &String| {
            versions.entry(tool.clone()).or_insert_with(|| tools::version(tool)).clone()
        };
        let state = match &lane.engine {
            Err(missing) => missing.to_string(),
            Ok(_) => lane.tools.first().map_or(built_in.clone(), &mut version),
        };
        rows.push(vec![lane.name, lane.about, state]);
    }
    Ok(aligned(&rows, 0..0) + "\n")
}

pub fn faults() -> String {
    let case = |fault: &Fault| fault.model.map_or("", |model| model.case);
    let rows = FAULTS.iter().map(|fault| [fault.name, fault.host, case(fault), fault.about]);
    let rows = [["fault", "host", "known bug", "what goes wrong"]].into_iter().chain(rows);
    let table = aligned(&rows.map(|row| row.map(str::to_owned).to_vec()).collect::<Vec<_>>(), 0..0);
    let held_out = catalogue().filter(|fault| fault.is_held_out()).count();
    format!("{table}\n{held_out} more are held out, for `esper-diff strength --held-out`\n")
}
