//! Independent disassemblers follow the control flow of generated code and accept all of it.

use crate::generated::program;
use esper_ir::{Arch, CodegenOptions, Features, Target};
use iced_x86::Mnemonic;
use object::{Object, ObjectSection, SectionKind};
use std::collections::{BTreeMap, BTreeSet};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64;

struct Decoded {
    name: String,
    length: usize,
    falls_through: bool,
    target: Option<usize>,
}

/// The names of all instructions that direct jumps reach. None may overlap another.
fn reached(options: &CodegenOptions, decode: fn(&[u8], usize) -> Decoded) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for index in 0..150 {
        let bytes = esper_native::compile(&program(index).unit, options).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        for section in file.sections().filter(|section| section.kind() == SectionKind::Text) {
            let (mut pending, mut ends) = (vec![0], BTreeMap::new());
            while let Some(at) = pending.pop() {
                let Decoded { name, length, falls_through, target } =
                    decode(section.data().unwrap(), at);
                if ends.insert(at, at + length).is_none() {
                    pending.extend(target.into_iter().chain(falls_through.then_some(at + length)));
                    names.insert(name);
                }
            }
            assert!(ends.values().zip(ends.keys().skip(1)).all(|(end, next)| end <= next));
        }
    }
    names
}

fn x64(code: &[u8], at: usize) -> Decoded {
    let inst = iced_x86::Decoder::with_ip(64, &code[at..], at as u64, 0).decode();
    assert!(!inst.is_invalid(), "{:02x?}", &code[at..]);
    let is_jump = inst.mnemonic() != Mnemonic::Call && inst.near_branch_target() != 0;
    Decoded {
        name: format!("{:?}", inst.mnemonic()),
        length: inst.len(),
        falls_through: !matches!(inst.mnemonic(), Mnemonic::Jmp | Mnemonic::Ret | Mnemonic::Ud2),
        target: is_jump.then(|| inst.near_branch_target() as usize),
    }
}

fn arm64(code: &[u8], at: usize) -> Decoded {
    use a64::Opcode::{ADR, ADRP, B, BL, BR, RET, UDF};
    let inst = a64::InstDecoder::default().decode(&mut U8Reader::new(&code[at..at + 4])).unwrap();
    let target = inst.operands.iter().find_map(|operand| match *operand {
        a64::Operand::PCOffset(distance) => at.checked_add_signed(distance as isize),
        _ => None,
    });
    Decoded {
        name: format!("{:?}", inst.opcode),
        length: 4,
        falls_through: !matches!(inst.opcode, B | BR | RET | UDF),
        target: target.filter(|_| !matches!(inst.opcode, ADR | ADRP | BL)),
    }
}

#[test]
fn each_x86_64_feature_adds_only_its_own_instructions() {
    let owned = [
        (Features::POPCNT, &["Popcnt"][..]),
        (Features::LZCNT, &["Lzcnt"]),
        (Features::BMI1, &["Tzcnt", "Andn"]),
        (Features::BMI2, &["Shlx", "Shrx", "Sarx", "Rorx"]),
        (Features::SSE4_1, &["Roundss", "Roundsd"]),
    ];
    assert_eq!(owned.iter().map(|row| row.0.0).sum::<u64>(), Features::all_of(Arch::X86_64).0);
    let baseline = CodegenOptions::new(Target::X86_64Linux);
    let known = reached(&baseline, x64);
    for (features, own) in owned {
        let names = reached(&CodegenOptions { features, ..baseline.clone() }, x64);
        assert!(own.iter().all(|&name| !known.contains(name)), "{features}");
        assert!(names.contains(own[0]), "{features}");
        assert!(names.difference(&known).all(|name| own.contains(&&**name)), "{features}");
    }
}

#[test]
fn arm64_code_uses_the_forms_that_selection_knows() {
    let names = reached(&CodegenOptions::new(Target::Arm64Linux), arm64);
    for name in ["MADD", "MSUB", "CSEL", "FCSEL", "CBZ", "TBZ", "EXTR", "STP", "BR"] {
        assert!(names.contains(name), "{name} is not among {names:?}");
    }
}
