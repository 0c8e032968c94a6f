//! Optimisation.

use crate::EsperConfig;
use crate::boundary::{given, misuse};
use crate::unit::{EsperUnit, changing};
use esper::OptLevel;

fn run_pass(unit: Option<&mut EsperUnit>, name: &str) -> bool {
    changing(unit, |unit| esper::run_passes(unit, &[esper::opt::find(name).map_err(misuse)?]))
        .is_some()
}

/// Runs the passes that `config` turns on, in the order of `-O2`, so `mem2reg` first.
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
    run_pass(unit, "mem2reg")
}

/// Computes what is constant, through branches and block parameters.
#[unsafe(no_mangle)]
pub extern "C" fn esper_const_fold(unit: Option<&mut EsperUnit>) -> bool {
    run_pass(unit, "const_fold")
}

/// Applies algebraic identities.
#[unsafe(no_mangle)]
pub extern "C" fn esper_peephole(unit: Option<&mut EsperUnit>) -> bool {
    run_pass(unit, "peephole")
}

/// Replaces multiplication and division by constants. The result suits every target, so `config`
/// may be NULL and changes nothing.
#[unsafe(no_mangle)]
pub extern "C" fn esper_strength(
    unit: Option<&mut EsperUnit>,
    config: Option<&EsperConfig>,
) -> bool {
    let _ = config;
    run_pass(unit, "strength")
}

/// Replaces copies by their sources.
#[unsafe(no_mangle)]
pub extern "C" fn esper_copy_prop(unit: Option<&mut EsperUnit>) -> bool {
    run_pass(unit, "copy_prop")
}

/// Simplifies control flow, and folds a branch to a block that holds only `unreachable`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_cf_opt(unit: Option<&mut EsperUnit>) -> bool {
    run_pass(unit, "cf_opt")
}

/// Removes what has no use and no effect.
#[unsafe(no_mangle)]
pub extern "C" fn esper_dce(unit: Option<&mut EsperUnit>) -> bool {
    run_pass(unit, "dce")
}
