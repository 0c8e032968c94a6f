//! Optimisation.

use crate::EsperConfig;
use crate::boundary::{CText, given, misuse, static_text};
use crate::unit::{EsperUnit, changing};
use esper::OptLevel;

/// The name of the pass at this index of `-O2`, or NULL past the last. The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn esper_pass_name(index: u32) -> CText<'static> {
    let pass = esper::opt::PASSES.get(index as usize);
    pass.map(|pass| static_text(pass.name)).unwrap_or_default()
}

/// Runs any one pass, such as "gvn", "licm" or "inline".
#[unsafe(no_mangle)]
pub extern "C" fn esper_run_pass(unit: Option<&mut EsperUnit>, name: CText) -> bool {
    changing(unit, |unit| {
        let pass = esper::opt::find(name.text("the name of the pass")?).map_err(misuse)?;
        esper::run_passes(unit, &[pass])
    })
    .is_some()
}

/// Runs every pass at level 2, or else those that `config` turns on, in the order of `-O2`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_optimize(
    unit: Option<&mut EsperUnit>,
    config: Option<&EsperConfig>,
) -> bool {
    changing(unit, |unit| {
        let config = given(config, "the configuration")?;
        let flags = [
            ("mem2reg", config.opt_mem2reg),
            ("const_fold", config.opt_const_fold),
            ("peephole", config.opt_peephole),
            ("strength", config.opt_strength),
            ("copy_prop", config.opt_copy_prop),
            ("cf_opt", config.opt_cf_opt),
            ("dce", config.opt_dce),
        ];
        if config.level()? == OptLevel::O2 {
            return esper::optimize(unit);
        }
        let mut passes = esper::opt::pipeline();
        passes.retain(|pass| flags.contains(&(pass.name, true)));
        esper::run_passes(unit, &passes).map(drop)
    })
    .is_some()
}

/// Promotes stack slots to SSA values. The other passes work on what it leaves.
#[unsafe(no_mangle)]
pub extern "C" fn esper_mem2reg(unit: Option<&mut EsperUnit>) -> bool {
    esper_run_pass(unit, CText::new(c"mem2reg"))
}

/// Computes what is constant, through branches and block parameters.
#[unsafe(no_mangle)]
pub extern "C" fn esper_const_fold(unit: Option<&mut EsperUnit>) -> bool {
    esper_run_pass(unit, CText::new(c"const_fold"))
}

/// Applies algebraic identities.
#[unsafe(no_mangle)]
pub extern "C" fn esper_peephole(unit: Option<&mut EsperUnit>) -> bool {
    esper_run_pass(unit, CText::new(c"peephole"))
}

/// Replaces multiplication and division by constants. The result suits every target, so `config`
/// may be NULL and changes nothing.
#[unsafe(no_mangle)]
pub extern "C" fn esper_strength(
    unit: Option<&mut EsperUnit>,
    config: Option<&EsperConfig>,
) -> bool {
    let _ = config;
    esper_run_pass(unit, CText::new(c"strength"))
}

/// Replaces copies by their sources.
#[unsafe(no_mangle)]
pub extern "C" fn esper_copy_prop(unit: Option<&mut EsperUnit>) -> bool {
    esper_run_pass(unit, CText::new(c"copy_prop"))
}

/// Simplifies control flow, and folds a branch to a block that holds only `unreachable`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_cf_opt(unit: Option<&mut EsperUnit>) -> bool {
    esper_run_pass(unit, CText::new(c"cf_opt"))
}

/// Removes what has no use and no effect.
#[unsafe(no_mangle)]
pub extern "C" fn esper_dce(unit: Option<&mut EsperUnit>) -> bool {
    esper_run_pass(unit, CText::new(c"dce"))
}
