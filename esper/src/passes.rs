//! Running passes on a unit that may not be valid.

use esper_ir::{Diagnostics, Unit};
use esper_opt::{Pass, Trace};

/// Runs the passes of `-O2`.
pub fn optimize(unit: &mut Unit) -> Result<(), Diagnostics> {
    esper_ir::verify(unit)?;
    esper_opt::optimize(unit);
    Ok(())
}

/// Runs these passes in order, and tells whether any changed the unit.
///
/// ```
/// let text = "func $f() {\nentry:\n  %unused = ldi i32 1\n  ret\n}";
/// let mut unit = esper::parse(text, "f.esp")?;
/// assert!(esper::run_passes(&mut unit, &[esper::opt::find("dce")?])?);
/// assert!(!unit.to_string().contains("ldi"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn run_passes(unit: &mut Unit, passes: &[&Pass]) -> Result<bool, Diagnostics> {
    esper_ir::verify(unit)?;
    Ok(esper_opt::run_passes(passes.iter().copied(), unit, &mut Trace::default()))
}
