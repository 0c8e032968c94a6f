//! Round trips, the archive that version 1 wrote, and damaged archives.

use esper_archive::{deserialize, is_archive, serialize};
use esper_gen::{Config, from_seed};
use esper_ir::{
    BinaryOp, Code, CompareOp, ConvertOp, Loc, OverflowOp, Target, UnaryOp, Unit, parse, verify,
};
use std::collections::BTreeSet;

const VERSION_1: &[u8] = include_bytes!("../../../../corpus/archives/version_1.espa");
const VERSION_1_TEXT: &str = include_str!("../../../../corpus/archives/version_1.esp");
const HEADER_SIZE: usize = 20;

/// The printer leaves out places in the `.esp` file, so they are compared apart.
fn places(unit: &Unit) -> Vec<Loc> {
    let mut places: Vec<Loc> = unit.decls.symbols().values().map(|decl| decl.loc).collect();
    for (_, function) in unit.functions() {
        places.extend(function.insts().map(|inst| function.loc(inst)));
        places.extend(function.blocks.values().map(|block| block.terminator_loc));
    }
    places
}

fn assert_round_trip(unit: &Unit) {
    let bytes = serialize(unit);
    let loaded = deserialize(&bytes).unwrap();
    assert_eq!(loaded.to_string(), unit.to_string());
    assert_eq!((&loaded.name, &loaded.decls.sources), (&unit.name, &unit.decls.sources));
    assert_eq!(loaded.decls.types.pointer_size(), unit.decls.types.pointer_size());
    assert_eq!(places(&loaded), places(unit));
    assert_eq!(serialize(&loaded), bytes);
}

/// An archive whose header vouches for whatever the payload is.
fn sealed(payload: &[u8]) -> Vec<u8> {
    let (checksum, length) = (crc32fast::hash(payload), payload.len() as u64);
    [&VERSION_1[..8], &checksum.to_le_bytes(), &length.to_le_bytes(), payload].concat()
}

fn refusal(bytes: &[u8]) -> (Code, String) {
    let errors = deserialize(bytes).unwrap_err();
    (errors[0].code, errors[0].message.clone())
}

#[test]
fn generated_and_parsed_units_come_back_whole() {
    for index in 0..300 {
        let mut unit = from_seed(5, index, &Config::default()).unit;
        assert_round_trip(&parse(&unit.to_string(), "ünit.esp").unwrap());
        unit.layout_for(if index % 2 == 0 { Target::Wasm32 } else { Target::Arm64Linux });
        assert_round_trip(&unit);
    }
    assert_round_trip(&Unit::new(""));
}

#[test]
fn version_1_still_loads_and_uses_every_instruction() {
    let unit = deserialize(VERSION_1).unwrap();
    let from_text = parse(VERSION_1_TEXT, "version_1.esp").unwrap();
    assert_eq!(unit.to_string(), from_text.to_string());
    assert_eq!(places(&unit), places(&from_text));
    assert_round_trip(&unit);

    let mut used = BTreeSet::new();
    for (_, function) in unit.functions() {
        used.extend(function.insts().map(|inst| function.op_name(inst)));
        used.extend(function.blocks.values().map(|block| block.terminator.name()));
    }
    let others = "nop ldi ldf addr sizeof copy select slot load store field index memmove memset \
        halloc free call call.ind catch jmp jmp.if switch ret trap unreachable invoke throw resume";
    let mut known: BTreeSet<_> = others.split(' ').collect();
    // Operations that are appended later are not in version 1.
    known.extend(UnaryOp::ALL[..14].iter().map(|op| op.name()));
    known.extend(BinaryOp::ALL[..24].iter().map(|op| op.name()));
    known.extend(CompareOp::ALL[..16].iter().map(|op| op.name()));
    known.extend(OverflowOp::ALL[..6].iter().map(|op| op.name()));
    known.extend(ConvertOp::ALL[..11].iter().map(|op| op.name()));
    assert_eq!(used, known);
}

#[test]
fn text_is_no_archive_but_a_damaged_archive_is_one() {
    assert!(is_archive(VERSION_1) && is_archive(&VERSION_1[..2]));
    assert!(!is_archive(b"") && !is_archive(VERSION_1_TEXT.as_bytes()));
    assert_eq!(refusal(b"esper 1").0, Code::ArchiveCorrupt);
}

#[test]
fn a_newer_archive_is_refused_as_such() {
    let (code, message) = refusal(b"\x89esp\x02\0\0\0 and a header that we do not know");
    assert_eq!(code, Code::ArchiveVersion);
    assert!(message.contains("version 2"), "{message}");
}

#[test]
fn every_truncation_and_every_changed_byte_is_refused() {
    for at in 1..VERSION_1.len() {
        let (code, message) = refusal(&VERSION_1[..at]);
        assert!(code == Code::ArchiveCorrupt && message.contains("cut short"), "{at}: {message}");
        let mut changed = VERSION_1.to_vec();
        changed[at] ^= 1 << (at % 8);
        assert!(refusal(&changed).0.name().starts_with("archive."));
    }
    assert_eq!(refusal(&[VERSION_1, b"\0"].concat()).0, Code::ArchiveCorrupt);
}

#[test]
fn damage_behind_a_good_checksum_is_refused_or_gives_a_valid_unit() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut loaded, mut unverified) = (0, 0);
    for _ in 0..30_000 {
        let mut payload = VERSION_1[HEADER_SIZE..].to_vec();
        let at = random.usize(..payload.len());
        match random.u8(..5) {
            0 => payload[at] = random.u8(..),
            1 => payload[at] = payload[at].wrapping_add(random.u8(1..4)),
            2 => _ = payload.remove(at),
            3 => _ = payload.splice(at..=at, [0xff, 0xff, 0xff, 0xff, random.u8(..16)]),
            _ => payload[at] = random.u8(..8),
        }
        match deserialize(&sealed(&payload)) {
            Ok(unit) => {
                verify(&unit).unwrap();
                loaded += 1;
                if loaded % 16 == 0 {
                    assert_round_trip(&unit);
                }
            }
            Err(errors) => {
                assert_eq!(errors.codes(), [Code::ArchiveCorrupt]);
                unverified += usize::from(errors[0].message.contains("build."));
            }
        }
    }
    assert!(loaded > 1000 && unverified > 1000, "{loaded} loaded, {unverified} failed to verify");
}

#[test]
fn counts_and_nesting_are_not_trusted() {
    // The text "g"; no name, 8-byte pointers, and no sources, types or signatures.
    let start = [1, b'g', 0, 8, 0, 0, 0];
    let with = |rest: &[u8]| refusal(&sealed(&[&start, rest].concat())).1;
    assert!(with(&[0xff, 0xff, 0xff, 0xff, 0x0f]).contains("cut short"));

    let global = [1, 1, 0, 0, 0, 0, 2, 0];
    assert!(with(&[&global[..], &[3, 1].repeat(1_000_000)].concat()).contains("nests"));
}
