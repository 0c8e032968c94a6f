use esper::ir::{Linkage, Signature};
use esper::link::{Input, Kind};
use esper::{
    Backend, Code, Diagnostic, Flavor, Limits, Linker, Options, Runner, Scalar, Target, Unit,
};
use std::sync::{Arc, Mutex};

fn list() -> Unit {
    esper::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../corpus/examples/list.esp")).unwrap()
}

#[test]
fn each_error_is_returned_and_reaches_the_sink_once() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let (mut unit, log) = (list(), heard.clone());
    unit.set_sink(Some(Arc::new(move |error: &Diagnostic| log.lock().unwrap().push(error.code))));
    let options = Options::default();
    let mut runner = Runner::new(&unit, Limits { steps: 5, ..Limits::default() }).unwrap();
    let mut errors = vec![
        runner.call("absent", &[]).err(),
        runner.call("squares", &[Scalar::I64(1)]).err(),
        runner.call("main", &[]).err(),
        esper::compile(&unit, Backend::Glsl, &options).err(),
        esper::compile(&unit, Backend::Wasm, &options).err(),
        esper::compile_to_file(&unit, Backend::C, &options, "/dev/null/file").err(),
    ];
    drop(runner);
    unit.decls.declare_function("bodiless", Linkage::Export, Signature::default()).unwrap();
    errors.extend([
        esper::optimize(&mut unit).err(),
        esper::compile(&unit, Backend::Exe, &options).err(),
    ]);

    use Code::*;
    let expected = [
        ExecNoEntry,
        ExecBadArguments,
        ExecStepLimit,
        CodegenNoBackend,
        CodegenLayout,
        CodegenIo,
        BuildBadLinkage,
        BuildBadLinkage,
    ];
    assert_eq!(errors.into_iter().flat_map(|it| it.unwrap().codes()).collect::<Vec<_>>(), expected);
    assert_eq!(*heard.lock().unwrap(), expected);
}

#[test]
fn a_runner_keeps_output_and_checks_what_a_binding_returns() {
    let unit = list();
    let mut runner = Runner::new(&unit, Limits::default()).unwrap();
    assert_eq!(runner.call("main", &[]).unwrap().status(), 3);
    assert_eq!(runner.take_output(), b"9455\nok\n");

    let text = "func extern $f() -> i8\nfunc $g() {\nentry:\n  call $f\n  ret\n}";
    let unit = esper::parse(text, "g.esp").unwrap();
    let mut runner = Runner::new(&unit, Limits::default()).unwrap();
    runner.bind("f", |_, _, results| {
        results[0] = Scalar::F64(1.0);
        Ok(())
    });
    assert_eq!(runner.call("g", &[]).unwrap_err().codes(), [Code::ExecBadArguments]);
}

#[test]
fn building_only_the_reached_members_of_the_runtime_changes_no_byte() {
    let uncaught = include_str!("../../../corpus/unwinding/uncaught.esp");
    for unit in [list(), esper::parse(uncaught, "uncaught.esp").unwrap()] {
        for target in [Target::X86_64Linux, Target::Arm64Linux] {
            for &flavor in Flavor::ALL.iter().filter(|&&flavor| flavor != Flavor::None) {
                let runtime_prefix = "game_".to_owned();
                let options =
                    Options { runtime: Some(flavor), runtime_prefix, ..Options::new(target) };
                let object = esper::compile(&unit, Backend::Obj, &options).unwrap();
                let inputs = [Input { name: &unit.name, bytes: &object }];
                let link = esper::link::Options::new(target, Kind::Executable);
                let whole = Linker::new(target, flavor, "game_").link(&inputs, &link).unwrap();
                assert!(whole.bytes == esper::compile(&unit, Backend::Exe, &options).unwrap());
            }
        }
    }
}
