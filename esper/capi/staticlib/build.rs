//! Compiles the runtime with our own back end, so `libesper.a` and `libesper_rt.a` hold the same code.

use esper_ir::{Target, abi};
use esper_runtime::Flavor;
use std::env;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (arch, os) = (env::var("CARGO_CFG_TARGET_ARCH")?, env::var("CARGO_CFG_TARGET_OS")?);
    let target: Target = format!("{}-{os}", arch.replace("aarch64", "arm64")).parse()?;
    let folder = env::var("OUT_DIR")?;
    let archive = esper_runtime::archive(target, Flavor::Traced, abi::PREFIX)?;
    std::fs::write(format!("{folder}/libesper_rt.a"), archive)?;
    println!("cargo::rustc-link-search=native={folder}");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
