//! What a campaign leaves for people and for programs to read.

mod annotations;
mod gate;
mod junit;
mod pages;
mod summary;
mod terminal;

pub use annotations::annotations;
pub use gate::gate_reports;
pub use junit::junit;
pub use pages::{bug_report, html, markdown};
pub use summary::{FileResult, Summary, Triaged};
pub use terminal::{announcement, closing_table, conclusion, counted, printable, table, totals};
