//! What to do with a valid case to get a code that no file gives by itself.

use esper::ir::{Block, CodegenOptions, Function, limits, text::read_file};
use esper::link::{self, Input, Kind};
use esper::{
    Backend, Code, Diagnostics, Features, Interrupt, Limits, Options, Runner, Target, Unit,
};
use std::io::{self, Read};
use std::{path::Path, process::Command};

pub fn provoke(code: Code, mut unit: Unit) -> Result<(), Diagnostics> {
    let folder = tempfile::tempdir().unwrap();
    let nowhere = folder.path().join("missing/file");
    let (host, mut options) = (Target::HOST, Options::default());
    let compile =
        |unit: &Unit, backend, options: &Options| esper::compile(unit, backend, options).map(drop);
    let bytes = |unit: &Unit, backend| esper::compile(unit, backend, &Options::default()).unwrap();
    let runner = |unit| Runner::new(unit, Limits::default()).unwrap();
    match code {
        Code::ParseLimit => {
            let blanks = io::repeat(b' ').take(limits::FILE_SIZE as u64);
            Ok(read_file(Ok(unit.to_string().as_bytes().chain(blanks)), "long.esp").map(drop)?)
        }
        Code::ParseIo => esper::load(nowhere).map(drop),
        Code::BuildMisuse => {
            let insts = &mut body(&mut unit)[Block::ENTRY].insts;
            insts.push(insts[0]);
            esper::verify(&unit)
        }
        Code::BuildMergeConflict => esper::merge(vec![unit.clone(), unit]).map(drop),

        Code::ExecNoEntry => runner(&unit).call("main", &[]).map(drop),
        Code::ExecBadArguments => runner(&unit).call("f", &[1f64.into()]).map(drop),
        Code::ExecStopped => {
            let mut runner = runner(&unit);
            runner.bind("esp_print_i64", |_, _, _| Err(Interrupt::stop("enough")));
            runner.call("f", &[1i64.into()]).map(drop)
        }

        Code::CodegenNoBackend => compile(&unit, Backend::Glsl, &options),
        Code::CodegenLayout => {
            unit.layout_for(Target::Wasm32);
            compile(&unit, Backend::Obj, &Options::new(Target::X86_64Linux))
        }
        Code::CodegenUnsupported => compile(
            &unit,
            Backend::Obj,
            &Options { features: Features::BMI2, ..Options::new(Target::Arm64Linux) },
        ),
        Code::CodegenLimit => {
            unit.layout_for(Target::Wasm32);
            compile(&unit, Backend::Wasm, &options)
        }
        Code::CodegenIo => esper::compile_to_file(&unit, Backend::C, &options, nowhere),
        Code::CodegenInternal => {
            body(&mut unit)[Block::ENTRY].insts.clear();
            let options = CodegenOptions { check_allocation: true, ..CodegenOptions::new(host) };
            Ok(esper::native::compile(&unit, &options).map(drop)?)
        }

        Code::RtOutOfMemory | Code::RtTrace | Code::RtUncaught | Code::RtAbort => {
            run(&unit, folder.path())
        }

        Code::LinkUndefined | Code::LinkAbiMismatch => compile(&unit, Backend::Exe, &options),
        Code::LinkDuplicate => link_library(host, &[&bytes(&unit, Backend::Obj)[..]; 2]),
        Code::LinkBadInput => {
            let object = bytes(&unit, Backend::Obj);
            link_library(host, &[&object[..object.len() / 2]])
        }
        Code::LinkWrongTarget => {
            let object =
                esper::compile(&unit, Backend::Obj, &Options::new(Target::X86_64Linux)).unwrap();
            link_library(Target::Arm64Linux, &[&object])
        }
        Code::LinkUnsupported => link_library(Target::Wasm32, &[&bytes(&unit, Backend::Obj)]),
        Code::LinkOutOfRange => compile(&unit, Backend::Lib, &Options::new(Target::X86_64Linux)),
        Code::LinkIo => {
            options.link.inputs.push(nowhere);
            compile(&unit, Backend::Exe, &options)
        }
        Code::LinkNoLibrary => {
            options.link.libraries.push("esper_has_no_such_library".into());
            compile(&unit, Backend::Exe, &options)
        }

        Code::ArchiveCorrupt | Code::ArchiveVersion => {
            const TOP_OF_VERSION: usize = 7;
            let mut archive = bytes(&unit, Backend::Ir);
            let position =
                if code == Code::ArchiveVersion { TOP_OF_VERSION } else { archive.len() - 1 };
            archive[position] ^= 1;
            esper::from_bytes(&archive, "damaged").map(drop)
        }
        Code::ArchiveIo => esper::compile_to_file(&unit, Backend::Ir, &options, nowhere),

        Code::ImportInvalid => import(unit.to_string().as_bytes()),
        Code::ImportUnsupported => import(b"\0asm\x01\0\0\0\x05\x04\x01\x03\x01\x01"),
        Code::ImportUnresolved => {
            unit.layout_for(Target::Wasm32);
            import(&bytes(&unit, Backend::Wasm))
        }
        Code::ImportLimit => import(b"\0asm\x01\0\0\0\x05\x05\x01\x00\x80\x80\x04"),
        _ => panic!("nothing here provokes {code}"),
    }
}

fn import(module: &[u8]) -> Result<(), Diagnostics> {
    Ok(esper::import::import(module, "case.wasm").map(drop)?)
}

fn body(unit: &mut Unit) -> &mut Function {
    unit.body_mut(unit.decls.find("f").unwrap()).unwrap()
}

fn link_library(target: Target, objects: &[&[u8]]) -> Result<(), Diagnostics> {
    let inputs: Vec<_> = objects.iter().map(|bytes| Input { name: "case.o", bytes }).collect();
    link::link(&inputs, &link::Options::new(target, Kind::SharedLibrary)).map(drop)
}

/// The codes that the compiled program names on its standard error.
fn run(unit: &Unit, folder: &Path) -> Result<(), Diagnostics> {
    let program = folder.join("program");
    esper::compile_to_file(unit, Backend::Exe, &Options::default(), &program)?;
    let output = Command::new(program).current_dir(folder).output().unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    let named = Code::ALL.iter().filter(|code| report.contains(code.name()));
    Diagnostics(named.map(|code| code.says(&*report)).collect()).or(())
}
