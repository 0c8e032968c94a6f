//! What libFuzzer and AFL++ call. To both, a finding is a panic.

use crate::{Check, Seeds};
use anyhow::Result;
use std::cell::RefCell;
use std::path::Path;
use std::{env, fs, process};

thread_local! {
    static CHECK: RefCell<Option<Check>> = const { RefCell::new(None) };
}

/// Chooses the target, with the faults that `ESPER_PLANT` lists. If `ESPER_SEEDS` names a folder,
/// it writes the target's `seeds/` and `dictionary` there instead, and exits.
pub fn start(name: &str) {
    let start = || -> Result<()> {
        let target = crate::find(name)?;
        if let Some(folder) = env::var_os("ESPER_SEEDS") {
            write(&(target.seeds)()?, Path::new(&folder))?;
            process::exit(0);
        }
        let plant = env::var("ESPER_PLANT").unwrap_or_default();
        let plant: Vec<String> = plant.split_terminator(',').map(str::to_owned).collect();
        CHECK.set(Some((target.prepare)(&plant)?));
        Ok(())
    };
    if let Err(error) = start() {
        eprintln!("error: {error:#}");
        process::exit(2);
    }
}

pub fn run(bytes: &[u8]) {
    if let Err(error) =
        CHECK.with_borrow(|check| check.as_ref().expect("`start` comes first")(bytes))
    {
        panic!("{error:#}");
    }
}

fn write(seeds: &Seeds, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder.join("seeds"))?;
    for (index, input) in seeds.inputs.iter().enumerate() {
        fs::write(folder.join(format!("seeds/seed-{index}")), input)?;
    }
    let quoted = |word: &Vec<u8>| {
        let escaped: String = word.iter().map(|byte| format!("\\x{byte:02x}")).collect();
        format!("\"{escaped}\"\n")
    };
    Ok(fs::write(folder.join("dictionary"), seeds.words.iter().map(quoted).collect::<String>())?)
}
