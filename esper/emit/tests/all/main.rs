mod operations;
mod running;
mod snapshots;
mod wasm;

use esper_ir::{CodegenOptions, Target, Unit};

const LIST: &str = include_str!("../../../../corpus/examples/list.esp");
const TRY_CATCH: &str = include_str!("../../../../corpus/examples/try_catch.esp");

fn parse(text: &str, target: Target) -> (Unit, CodegenOptions) {
    let mut unit = esper_ir::parse(text, "test.esp").unwrap_or_else(|errors| panic!("{errors}"));
    unit.layout_for(target);
    (unit, CodegenOptions::new(target))
}
