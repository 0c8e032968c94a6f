//! Fetching the programs' sources and building them. A file is made again only if its command or
//! its driver has changed.

use crate::programs::{PROGRAMS, Program};
use crate::system::run;
use anyhow::{Context, Result};
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const CLANG: &str = "clang-22";
const DRIVERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs");

#[derive(Clone, Copy)]
pub enum Build {
    Wasm,
    X64,
    #[cfg(feature = "peers")]
    Arm64,
}

impl Build {
    fn extension_and_flags(self) -> (&'static str, &'static str) {
        match self {
            Build::Wasm => ("wasm", "--target=wasm32-wasi --no-wasm-opt -Wl,-z,stack-size=1048576"),
            Build::X64 => ("x64", "-msse4.1 -mpopcnt -mlzcnt -mbmi -mbmi2"),
            #[cfg(feature = "peers")]
            Build::Arm64 => ("arm64", "--target=aarch64-linux-gnu"),
        }
    }

    fn command(self) -> Command {
        let mut command = Command::new(CLANG);
        // WebAssembly has no fused operations, and every build must print the same.
        command.args(["-O2", "-DNDEBUG", "-ffp-contract=off", "-ffunction-sections"]);
        command.args(["-w", "-Qunused-arguments"]).args(self.extension_and_flags().1.split(' '));
        command
    }
}

pub struct Cache {
    folder: PathBuf,
    packages: Vec<Value>,
}

impl Cache {
    /// Has cargo download the crates, for a package that is never built.
    pub fn open(folder: &Path) -> Result<Cache> {
        fs::create_dir_all(folder)?;
        let mut manifest = "[package]\nname = 'sources'\nedition = '2024'\n".to_owned();
        manifest += "[workspace]\n[lib]\npath = 'none.rs'\n[dependencies]\n";
        for (name, version) in PROGRAMS.iter().map(|program| program.package) {
            manifest +=
                &format!("{name} = {{ version = '={version}', default-features = false }}\n");
        }
        fs::write(folder.join("Cargo.toml"), manifest)?;
        let mut cargo = Command::new(env!("CARGO"));
        let found = run(cargo.args(["metadata", "--format-version=1"]).current_dir(folder))?;
        let mut metadata: Value = serde_json::from_slice(&found.stdout)?;
        let packages = serde_json::from_value(metadata["packages"].take())?;
        Ok(Cache { folder: folder.canonicalize()?, packages })
    }

    /// The module or executable.
    pub fn program(&self, program: &Program, build: Build) -> Result<PathBuf> {
        let (root, extension) = (self.root(program)?, build.extension_and_flags().0);
        let folder = self.folder.join(format!("{}-{extension}", program.name));
        fs::create_dir_all(&folder)?;
        let command = || {
            let mut command = build.command();
            command.current_dir(&root).arg("-I.").args(program.flags.split_whitespace());
            command
        };

        let (mut link, mut recipe) = (command(), driver("driver.h")?);
        for source in sources(program, &root)? {
            let object = folder.join(source.file_name().unwrap_or_default()).with_extension("o");
            recipe += &make(&object, command().arg("-c").arg(source), "")?;
            link.arg(object);
        }
        let main = format!("{}.c", program.name);
        recipe += &driver(&main)?;
        for name in ["driver.h", &main] {
            fs::write(folder.join(name), driver(name)?)?;
        }
        link.arg(folder.join(main)).args(["-lm", "-Wl,--gc-sections,--strip-debug"]);
        let file = self.folder.join(program.name).with_extension(extension);
        make(&file, &mut link, &recipe)?;
        Ok(file)
    }

    /// The plugin that makes QEMU count instructions.
    pub fn counter(&self) -> Result<PathBuf> {
        let (file, mut command) = (self.folder.join("count.so"), Command::new(CLANG));
        command.args(["-O2", "-shared", "-fPIC", "count.c"]).current_dir(DRIVERS);
        make(&file, &mut command, &driver("count.c")?)?;
        Ok(file)
    }

    fn root(&self, program: &Program) -> Result<PathBuf> {
        let package = self.packages.iter().find(|package| package["name"] == program.package.0);
        let manifest = package.and_then(|package| package["manifest_path"].as_str());
        Ok(Path::new(manifest.context("cargo did not list a crate")?).with_file_name(program.root))
    }
}

fn driver(name: &str) -> Result<String> {
    Ok(fs::read_to_string(Path::new(DRIVERS).join(name))?)
}

fn sources(program: &Program, root: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in program.sources.split(' ').map(|name| root.join(name)) {
        match fs::read_dir(&path) {
            Ok(entries) => files.extend(entries.flatten().map(|entry| entry.path())),
            Err(_) => files.push(path),
        }
    }
    files.retain(|file| {
        file.extension() == Some("c".as_ref())
            && !program.without.split_whitespace().any(|name| file.ends_with(name))
    });
    files.sort();
    Ok(files)
}

/// Returns the recipe, which stands for the file in the recipes of others.
fn make(file: &Path, command: &mut Command, inputs: &str) -> Result<String> {
    let (recipe, stamp) = (format!("{command:?}\n{inputs}"), file.with_added_extension("recipe"));
    if !file.exists() || fs::read_to_string(&stamp).ok().as_ref() != Some(&recipe) {
        run(command.arg("-o").arg(file))?;
        fs::write(stamp, &recipe)?;
    }
    Ok(recipe)
}
