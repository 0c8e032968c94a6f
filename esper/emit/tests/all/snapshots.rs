use crate::{LIST, TRY_CATCH, parse};
use esper_emit::{c, llvm};
use esper_ir::{Code, CodegenOptions, Target};

const PLACES: &str = r#"source 0 "a \"b\"??/.src"
source 1 "other.src"
func $twice(%x: i32) -> i32 {
entry:
  %0 = add i32 %x, %x !0:12:5
  ret %0 !1:3:1
}"#;

fn both(text: &str, adjust: fn(&mut CodegenOptions)) -> (String, String) {
    let (unit, mut options) = parse(text, Target::X86_64Linux);
    adjust(&mut options);
    (c(&unit, &options).unwrap(), llvm(&unit, &options).unwrap())
}

/// What follows the part that every C file starts with.
fn after_prelude(c: &str) -> &str {
    c.split_once("mem_ptr;\n").unwrap().1
}

#[test]
fn a_list_on_the_heap() {
    let (c, llvm) = both(LIST, |_| {});
    insta::assert_snapshot!("list_c", c);
    insta::assert_snapshot!("list_llvm", llvm);
}

#[test]
fn unwinding_with_another_runtime_prefix() {
    let (c, llvm) = both(TRY_CATCH, |options| options.runtime_prefix = "game_".to_owned());
    insta::assert_snapshot!("unwinding_c", after_prelude(&c));
    insta::assert_snapshot!("unwinding_llvm", llvm);
}

#[test]
fn places_in_two_sources() {
    let (c, llvm) = both(PLACES, |options| options.debug_info = true);
    insta::assert_snapshot!("places_c", after_prelude(&c));
    insta::assert_snapshot!("places_llvm", llvm);
}

#[test]
fn llvm_gets_no_file_name_that_its_debug_information_cannot_hold() {
    for (name, expected) in [("", "<unnamed>"), (r"a\u{0}b", r"a\EF\BF\BDb")] {
        let (_, llvm) =
            both(&PLACES.replace("other.src", name), |options| options.debug_info = true);
        assert!(llvm.contains(&format!("!DIFile(filename: \"{expected}\"")), "{llvm}");
    }
}

#[test]
fn what_cannot_be_right_is_refused() {
    let (unit, narrow) = parse(TRY_CATCH, Target::Wasm32);
    assert_eq!(llvm(&unit, &narrow).unwrap_err().code, Code::CodegenUnsupported);
    let (unit, _) = parse(TRY_CATCH, Target::X86_64Windows);
    assert_eq!(c(&unit, &narrow).unwrap_err().code, Code::CodegenLayout);
    assert_eq!(llvm(&unit, &narrow).unwrap_err().code, Code::CodegenLayout);
}
