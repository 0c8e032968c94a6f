//! `annotations.txt`: workflow commands, which GitHub Actions shows when a step prints them.

use super::Summary;
use crate::findings::Finding;

fn annotation(level: &str, file: Option<&str>, title: &str, message: &str) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let file = file.map(|file| format!("file={},", property(file))).unwrap_or_default();
    format!("::{level} {file}title={}::{}\n", property(title), data(message.trim_end()))
}

pub fn annotations(summary: &Summary, findings: &[Finding]) -> String {
    let of_findings = findings.iter().map(|finding| match &finding.entry.known {
        Some(reason) => {
            annotation("notice", None, &format!("Known: {}", finding.headline()), reason)
        }
        None => {
            let (origin, diff, command) = (&finding.origin, &finding.diff, &finding.command);
            let file = origin.ends_with(".esp").then_some(origin.as_str());
            let message = format!("From {origin}:\n{diff}\nTo repeat it: {command}");
            annotation("error", file, &finding.headline(), &message)
        }
    });
    let failed = summary.files.iter().filter(|file| !file.failures.is_empty());
    let of_files = failed.map(|file| {
        annotation("error", Some(&file.path), "This file fails", &file.failures.join("\n"))
    });
    let of_fixed = summary.fixed.iter().map(|id| {
        annotation("notice", None, &format!("{id} is fixed"), "Take it out of the known findings.")
    });
    let of_problems =
        summary.problems.iter().map(|text| annotation("error", None, "Incomplete campaign", text));
    of_findings.chain(of_files).chain(of_fixed).chain(of_problems).collect()
}
