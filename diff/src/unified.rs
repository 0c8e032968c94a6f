//! The differences between two texts, for people to read.

use std::time::Duration;

/// Long texts with little in common take quadratic time. After this, the diff is right but longer.
const PATIENCE: Duration = Duration::from_secs(1);

/// Each side is a name and a text.
pub fn diff((old_name, old): (&str, &str), (new_name, new): (&str, &str)) -> String {
    let diff = similar::TextDiff::configure().timeout(PATIENCE).diff_lines(old, new);
    diff.unified_diff().header(old_name, new_name).to_string()
}
