//! The linker's readers: objects, archives, shared libraries and scripts.

use crate::readers::refused_in;
use crate::{Check, Seeds};
use anyhow::{Result, ensure};
use esper::ir::{CodegenOptions, Target};
use esper::link::{self, Input, Kind, Options, TARGETS};
use std::fs;
use std::process::Command;

/// It is linked before the input, so that an archive or a library has something to offer.
const START: &str = "func extern $main() -> i32\nfunc $_start() {\ncall $main\ntrap\n}";
const OWN_SEED: &str = include_str!("../seeds/main.esp");
const C_SEED: &str = include_str!("../seeds/main.c");
const TEXT_STUB: &str = "--- !tapi-tbd\ntargets: [ arm64-macos ]\ninstall-name: a\n\
    exports:\n  - targets: [ arm64-macos ]\n    symbols: [ _main ]\n...\n";
/// A member of an import library: the function `main`, by name, of `a.dll`.
const SHORT_IMPORT: &[u8] = b"\0\0\xff\xff\0\0\x64\x86\0\0\0\0\x0b\0\0\0\0\0\x04\0main\0a.dll\0";

const WORDS: &str = "\x7fELF !<arch>\n `\n .text .data .bss .rodata .tdata .tbss .eh_frame .dynsym \
    .init_array .fini_array .init_array.5 .debug_info .gcc_except_table .note.GNU-stack .group zPLR \
    main _start __start_ __stop_ _GLOBAL_OFFSET_TABLE_ __dso_handle GROUP( INPUT( AS_NEEDED( /* */ \
    .pdata .xdata .drectve .idata$7 .ctors .CRT$XCU .tls$ .refptr. __imp_ -export: -aligncomm: DllMain \
    __TEXT __DATA __DWARF __LD __text __cstring __compact_unwind __eh_frame __thread_vars _main";

fn object(text: &str, target: Target) -> Result<Vec<u8>> {
    let options = CodegenOptions { debug_info: text == OWN_SEED, ..CodegenOptions::new(target) };
    Ok(esper::native::compile(&esper::parse(text, "seed.esp")?, &options)?)
}

pub fn link(_plant: &[String]) -> Result<Check> {
    let starts =
        TARGETS.into_iter().map(|target| object(START, target)).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |bytes| {
        for (target, start) in TARGETS.into_iter().zip(&starts) {
            let inputs = [Input { name: "start.o", bytes: start }, Input { name: "input", bytes }];
            for kind in [Kind::Executable, Kind::SharedLibrary] {
                let (entry, why_live) = ("_start".to_owned(), vec!["main".to_owned()]);
                match link::link(
                    &inputs,
                    &Options { entry, why_live, ..Options::new(target, kind) },
                ) {
                    Ok(linked) => drop(object::File::parse(&*linked.bytes)?),
                    Err(errors) => refused_in(&["link."], &errors)?,
                }
            }
        }
        Ok(())
    }))
}

pub fn seeds() -> Result<Seeds> {
    let mut inputs = vec![b"/* a script */ OUTPUT_FORMAT(elf) GROUP(AS_NEEDED())".to_vec()];
    inputs.extend([TEXT_STUB.into(), SHORT_IMPORT.into()]);
    for target in TARGETS {
        let object = object(OWN_SEED, target)?;
        let options = Options::new(target, Kind::SharedLibrary);
        let linker = esper::Linker::new(target, esper::Flavor::Traced, esper::ir::abi::PREFIX);
        inputs.push(linker.link(&[Input { name: "seed.o", bytes: &object }], &options)?.bytes);
        inputs.push(object);
    }
    // Other compilers write sections and relocations that esper does not.
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("main.c"), C_SEED)?;
    for (command, output) in [
        ("cc -c main.c -o pic.o -fPIC -ftls-model=initial-exec -fcommon -O2", "pic.o"),
        ("cc -c main.c -o plain.o -fno-pic -g -ffunction-sections", "plain.o"),
        ("cc -shared -nostdlib pic.o -o lib.so -Wl,--default-symver,-z,noseparate-code", "lib.so"),
        ("ar rcs lib.a pic.o", "lib.a"),
    ] {
        let words: Vec<&str> = command.split(' ').collect();
        let status = Command::new(words[0]).args(&words[1..]).current_dir(&folder).status()?;
        ensure!(status.success(), "`{command}` failed");
        inputs.push(fs::read(folder.path().join(output))?);
    }
    Ok(Seeds { inputs, words: WORDS.split(' ').map(Vec::from).collect() })
}
