use esper_ir::{Code, Type, parse, parse_bytes, text};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const EXAMPLES: [&str; 3] = [
    include_str!("../../../corpus/examples/list.esp"),
    include_str!("../../../corpus/examples/three_endings.esp"),
    include_str!("../../../corpus/examples/try_catch.esp"),
];

const EVERY_FORM: &str = r#"
func weak $a.b(%x: i32, %p: ptr) -> (i32, f64) {
func:
  %s = slot [3 x Pair] !7:12:5
  %r, %o = add.ov.s i32 %x, %x
  %f = ldf f64 -1e-9
  %n = ldf f32 #7fc00001
  %q = field Pair %s, 1
  %e = index { i8, i16 } %p, %x
  store ptr %q, %e
  %size = sizeof Pair
  memmove %s, %p, %size
  memset %s, %o, %size
  %c = call $printf, %p, %x, %f
  %u, %v = call.ind (i32, ptr) -> (i32, f64) %p, %x, %p
  nop
ret:
  switch i32 %x type(%c) [1: done, -5: type(%r)]
type(%y: i32):
  invoke.ind () %p to done unwind pad(%y)
pad(%exception: ptr, %code: i32, %data: i64, %kept: i32):
  catch %exception
  throw %kept, %data
done:
  ret %r, %f
dead:
  %w = select i32 %o, %w, %x
  unreachable
}
source 7 "C:\src\caf\u{e9}; \"1\".src"
global private const $table: { ptr, [2 x f32], [2 x i8], Pair } = { $table + 8, [1.5, nan], x"00ff", zero }
global extern $environ: ptr
func extern $printf(ptr, ...) -> i32
type Pair = { Word, ptr }
type Word = i32
"#;

fn printed(text: &str) -> String {
    parse(text, "test.esp").unwrap().to_string()
}

fn errors(text: &str) -> Vec<(u32, Code)> {
    let errors = parse(text, "test.esp").unwrap_err();
    errors.iter().map(|error| (error.loc.line, error.code)).collect()
}

#[test]
fn every_form_prints_and_reads_back() {
    let once = printed(EVERY_FORM);
    insta::assert_snapshot!(once);
    assert_eq!(printed(&once), once);
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    for example in EXAMPLES {
        let untidy = example.replace("  ", "\t").replace('\n', " ; é \r\n\r\n");
        assert_eq!(printed(&format!("\u{feff}{}", untidy.trim_end())), printed(example));
    }
}

#[test]
fn every_line_ending_counts_as_one_line() {
    let text =
        "\u{feff}; a comment\rglobal $a: i8 = 0\r\n\r\n\rglobal $b: i8 = 0\nglobal $a: i8 = 0\r";
    assert_eq!(errors(text), [(6, Code::BuildDuplicate)]);
}

#[test]
fn a_misspelt_name_comes_with_the_nearest_valid_one() {
    for (line, nearest) in [
        ("call $pritn", "$print"),
        ("addr $Count", "$count"),
        ("slot Pari", "Pair"),
        ("sizeof prt", "ptr"),
        ("jmp dnoe", "done"),
        ("NOP", "nop"),
        ("memmvoe", "memmove"),
    ] {
        let text = format!(
            "type Pair = {{ i8, i8 }}\nglobal $count: i8 = 0\nfunc extern $print()\n\
             func $f() {{\nentry:\n{line}\ndone:\nret\n}}"
        );
        let message = &parse(&text, "typo.esp").unwrap_err()[0].message;
        assert!(message.ends_with(&format!("; did you mean '{nearest}'?")), "{message}");
    }
}

#[test]
fn one_parse_reports_each_broken_declaration_and_body() {
    let text = "\
global $g: Missing = 0
func $uses_broken() {
  %p = addr $g
  ret
}
nonsense here
  and here
func $typo() {
  %a = lid i32 1
  ret
}
func $unclosed() {
  ret
func $ill_typed(%a: i32, %b: i64) -> i32 {
  %c = add i32 %a, %b
  %d = lt.s i64 %a, %a
  ret %b
}
func $scope(%c: i8) -> i8 {
entry:
  jmp.if %c define use
define:
  %x = copy i8 %c
use:
  ret %x
}
";
    let expected = [
        (1, Code::ParseBadType),
        (6, Code::ParseSyntax),
        (9, Code::ParseUnknownOp),
        (13, Code::ParseSyntax),
        (15, Code::BuildTypeMismatch),
        (16, Code::BuildTypeMismatch),
        (17, Code::BuildTypeMismatch),
        (25, Code::BuildScope),
    ];
    assert_eq!(errors(text), expected);
    insta::assert_snapshot!(parse(text, "test.esp").unwrap_err());
}

#[test]
fn deep_types_are_refused() {
    let nested = format!("type T = {}i8{}", "{ ".repeat(100_000), " }".repeat(100_000));
    assert_eq!(errors(&nested), [(1, Code::BuildLimit)]);
    assert_eq!(errors("type A = { B }\ntype B = [2 x A]"), [(2, Code::ParseBadType)]);
}

#[test]
fn bytes_that_are_not_text_have_a_place() {
    let error = &parse_bytes(b"esper 1\n; caf\xe9", "test.esp").unwrap_err()[0];
    assert_eq!((error.code, error.loc.line, error.loc.column), (Code::ParseEncoding, 2, 6));
}

#[test]
fn integers_fit_as_signed_or_as_unsigned() {
    let read = |text| text::parse_literal(Type::I8, text).ok();
    assert_eq!([read("255"), read("-128"), read("-0x1")], [Some(255), Some(128), Some(255)]);
    assert_eq!([read("256"), read("-129"), read("+1"), read("1.0")], [None; 4]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn literals_read_back(ty in prop::sample::select(&Type::ALL[..6]), bits: u64) {
        let literal = text::Literal(ty, bits & ty.mask());
        prop_assert_eq!(text::parse_literal(ty, &literal.to_string()), Ok(literal.1));
    }

    #[test]
    fn a_damaged_file_is_rejected_with_a_place_or_reads_back(
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<prop::sample::Index>(), 0..6usize), 1..4),
    ) {
        let mut bytes = EVERY_FORM.as_bytes().to_vec();
        for (to, from, length) in edits {
            let (to, from) = (to.index(bytes.len() - 6), from.index(bytes.len() - 6));
            bytes.copy_within(from..from + length, to);
        }
        match parse_bytes(&bytes, "test.esp") {
            Ok(unit) => prop_assert_eq!(printed(&unit.to_string()), unit.to_string()),
            Err(errors) => prop_assert!(!errors.is_empty() && errors.iter().all(|error| error.loc.is_known())),
        }
    }
}
