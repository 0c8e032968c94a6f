//! The readers of text and archives. What they accept goes on through the compiler, which so meets
//! valid units that the generator would never write.

use crate::{Check, Seeds};
use anyhow::{Result, ensure};
use esper::archive::{deserialize, serialize};
use esper::ir::{BinaryOp, CompareOp, ConvertOp, OverflowOp, Type, UnaryOp};
use esper::ir::{Code, CodegenOptions, Diagnostics, Linkage, OptLevel, Target, Unit};
use esper::vm::{Limits, Vm};
use esper_diff::{Case, InProcess};
use esper_gen::{Config, Program, Run};

/// Valid input may ask for a gigabyte or a long run. Past these it is only read and written.
const AFFORDABLE: Limits = Limits { steps: 2000, depth: 100, memory: 1 << 20 };
const LONGEST_SEED: usize = 4096;

const KEYWORDS: &str = "esper type global func private weak extern const source null zero nan inf \
    ldi ldf addr sizeof copy nop select slot load store field index memmove memset halloc free call \
    call.ind catch jmp jmp.if switch ret trap unreachable invoke invoke.ind to unwind throw resume \
    -> ... x\" !0:1:1 0x -0.0 1e-9 #7fc00001 4294967296 -9223372036854775808 \r\n \u{feff}";

pub fn text(plant: &[String]) -> Result<Check> {
    let lanes = InProcess::new(&["vm-opt"], plant)?;
    Ok(Box::new(move |bytes| match esper::ir::parse_bytes(bytes, "input.esp") {
        Ok(unit) => exercise(unit, &lanes),
        Err(errors) => refused_in(&["parse.", "build."], &errors),
    }))
}

pub fn archive(plant: &[String]) -> Result<Check> {
    let lanes = InProcess::new(&["vm-opt"], plant)?;
    Ok(Box::new(move |bytes| match deserialize(bytes).or_else(|_| deserialize(&resealed(bytes))) {
        Ok(unit) => exercise(unit, &lanes),
        Err(errors) => refused_in(&["archive."], &errors),
    }))
}

/// With the checksum and length of its header put right, as no mutation would get past them.
fn resealed(archive: &[u8]) -> Vec<u8> {
    let Some((header, payload)) = archive.split_at_checked(20) else { return archive.to_vec() };
    let (checksum, length) = (crc32fast::hash(payload), payload.len() as u64);
    [&header[..8], &checksum.to_le_bytes(), &length.to_le_bytes(), payload].concat()
}

/// Bad input must get at least one diagnostic, and only from these bands.
pub fn refused_in(bands: &[&str], errors: &Diagnostics) -> Result<()> {
    let is_expected = |code: &Code| bands.iter().any(|band| code.name().starts_with(band));
    let codes = errors.codes();
    ensure!(!codes.is_empty() && codes.iter().all(is_expected), "refused wrongly: {errors}");
    Ok(())
}

fn exercise(unit: Unit, lanes: &InProcess) -> Result<()> {
    let text = unit.to_string();
    ensure!(esper::parse(&text, "printed.esp")?.to_string() == text, "text changes it:\n{text}");
    ensure!(deserialize(&serialize(&unit))?.to_string() == text, "an archive changes it:\n{text}");
    let data: u64 =
        unit.decls.globals().map(|(_, global)| unit.decls.types.size_of(global.ty)).sum();
    if data > AFFORDABLE.memory {
        return Ok(());
    }
    let mut optimised = unit.clone();
    esper::opt::optimize(&mut optimised);
    esper::verify(&optimised)?;
    generate_code(unit.clone(), OptLevel::O0)?;
    generate_code(optimised, OptLevel::O2)?;
    let runs = affordable_runs(&unit);
    lanes.check(Case::from(Program { unit, runs }), "vm-opt")
}

/// A back end may refuse a valid unit, but not blame itself.
fn generate_code(mut unit: Unit, opt: OptLevel) -> Result<()> {
    let options =
        |target| CodegenOptions { opt, check_allocation: true, ..CodegenOptions::new(target) };
    let (x64, arm64) = (options(Target::X86_64Linux), options(Target::Arm64Linux));
    unit.layout_for(x64.target);
    let mut refusals = vec![
        esper::native::compile(&unit, &x64).err(),
        esper::native::compile(&unit, &arm64).err(),
        esper::emit::c(&unit, &x64).err(),
        esper::emit::llvm(&unit, &x64).err(),
    ];
    unit.layout_for(Target::Wasm32);
    refusals.push(esper::emit::wasm(&unit, &options(Target::Wasm32)).err());
    let internal = refusals.into_iter().flatten().find(|error| error.code == Code::CodegenInternal);
    internal.map_or(Ok(()), |error| Err(error.into()))
}

/// A few calls of each exported function, of those that end soon and are defined.
fn affordable_runs(unit: &Unit) -> Vec<Run> {
    let mut vm = Vm::with_pointer_size(unit, AFFORDABLE, 8);
    let mut runs = Vec::new();
    for (entry, _) in unit.functions() {
        let signature = unit.decls.signature(entry);
        let has_pointer =
            signature.params.iter().chain(&signature.results).any(|&ty| ty == Type::Ptr);
        if has_pointer || unit.decls[entry].linkage == Linkage::Private {
            continue;
        }
        for step in [0, 1, 21] {
            let args: Vec<u64> =
                (1..=signature.params.len() as u64).map(|n| n * step % 256).collect();
            vm.reset();
            if vm.run(entry, &args).is_comparable() {
                runs.push(Run { entry, args });
            }
        }
    }
    runs
}

/// Small generated units, and the short files of the corpus.
fn texts() -> Result<Vec<Vec<u8>>> {
    let small = Config { size: 40, ..Config::default() };
    let mut texts: Vec<Vec<u8>> = (0..32)
        .map(|index| esper_gen::from_seed(0, index, &small).unit.to_string().into())
        .collect();
    let corpus = concat!(env!("CARGO_MANIFEST_DIR"), "/../corpus");
    for entry in walkdir::WalkDir::new(corpus).sort_by_file_name() {
        let path = entry?.into_path();
        if path.extension().is_some_and(|extension| extension == "esp") {
            texts.push(std::fs::read(path)?);
        }
    }
    texts.retain(|text| text.len() <= LONGEST_SEED);
    Ok(texts)
}

pub fn text_seeds() -> Result<Seeds> {
    let words = (KEYWORDS.split(' '))
        .chain(Type::ALL.iter().map(|ty| ty.name()))
        .chain(UnaryOp::ALL.iter().map(|op| op.name()))
        .chain(BinaryOp::ALL.iter().map(|op| op.name()))
        .chain(CompareOp::ALL.iter().map(|op| op.name()))
        .chain(OverflowOp::ALL.iter().map(|op| op.name()))
        .chain(ConvertOp::ALL.iter().map(|op| op.name()));
    Ok(Seeds { inputs: texts()?, words: words.map(Vec::from).collect() })
}

pub fn archive_seeds() -> Result<Seeds> {
    let units = texts()?.into_iter().filter_map(|text| esper::ir::parse_bytes(&text, "seed").ok());
    // The largest number that takes each count of bytes.
    let words = (0..10).map(|more| [vec![0xff; more], vec![0x7f]].concat());
    Ok(Seeds { inputs: units.map(|unit| serialize(&unit)).collect(), words: words.collect() })
}
