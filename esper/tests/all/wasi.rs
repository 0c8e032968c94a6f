//! The runtime's WASI side, in the VM with a small WASI of its own.

use esper::{Exit, Flavor, Host, Interrupt, Limits, Runner, Scalar, Target};
use std::cell::{Cell, RefCell};

const ARGUMENTS: &[u8] = b"echo\0one\0two\0";

fn put(host: &mut Host, address: Scalar, number: u32) -> Result<(), Interrupt> {
    host.write(address.bits(), &number.to_le_bytes())
}

/// Standard output, standard error and the exit status.
fn start(text: &str) -> ([String; 2], Option<Scalar>) {
    let mut unit = esper::parse(text, "command.esp").unwrap();
    unit.layout_for(Target::Wasm32);
    esper::runtime::merge_wasm_flavor(&mut unit, Flavor::None, "esp_").unwrap();
    let (streams, status) = (RefCell::new([String::new(), String::new()]), Cell::new(None));
    let mut runner = Runner::new(&unit, Limits::default()).unwrap();
    runner.bind("esp_rt_alloc", |host, args, results| {
        host.allocate(args[0].bits()).map(|block| results[0] = Scalar::Ptr(block))
    });
    // One byte at a time, to make every write a short one.
    runner.bind("wasi.fd_write", |host, args, _| {
        let bytes = host.read_pointer(args[1].bits())?;
        streams.borrow_mut()[args[0].bits() as usize - 1].push(host.read(bytes, 1)?[0].into());
        put(host, args[3], 1)
    });
    runner.bind("wasi.args_sizes_get", |host, args, _| {
        put(host, args[0], 3).and(put(host, args[1], ARGUMENTS.len() as u32))
    });
    runner.bind("wasi.args_get", |host, args, _| {
        let (list, text) = (args[0].bits(), args[1].bits());
        host.write(text, ARGUMENTS)?;
        (0..).zip([0, 5, 9]).try_for_each(|(n, at)| host.write_pointer(list + 4 * n, text + at))
    });
    runner.bind("wasi.proc_exit", |_, args, _| {
        status.set(Some(args[0]));
        Err(Interrupt::Trap)
    });
    assert_eq!(runner.call("_start", &[]).unwrap(), Exit::Trapped);
    (streams.take(), status.get())
}

#[test]
fn main_gets_its_arguments_and_gives_the_exit_status() {
    let shown = start(include_str!("../programs/echo.esp"));
    assert_eq!(shown, (["onetwo".into(), "".into()], Some(Scalar::I32(3))));
}

#[test]
fn an_uncaught_code_is_reported() {
    let shown = start(include_str!("../../../corpus/unwinding/uncaught.esp"));
    let streams = ["1\n2\n".into(), esper::runtime::uncaught_report(42)];
    assert_eq!(shown, (streams, Some(Scalar::I32(42))));
}
