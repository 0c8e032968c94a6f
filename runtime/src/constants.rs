//! Constants that the runtime's IR declares as extern globals, since IR has neither strings nor
//! conditions on the target: `$says.NAME` is a message, `$syscall.NAME` a system call's number,
//! `$text.WORD` a C string, and `$state.pthread_once` a fresh `pthread_once_t`.

use esper_ir::{
    Arch, Code, DeclKind, Diagnostic, Global, Init, Linkage, Os, Target, Type, TypeDef, Unit,
};

const UNCAUGHT: &str = "uncaught exception with code %d";

/// Name, code, and a template for format.esp.
const MESSAGES: &[(&str, Code, &str)] = &[
    ("says.out_of_memory", Code::RtOutOfMemory, "cannot allocate %u bytes"),
    ("says.halloc", Code::RtTrace, "halloc %u bytes -> 0x%x"),
    ("says.free", Code::RtTrace, "free 0x%x"),
    ("says.leaks", Code::RtTrace, "%d of %u allocations are live after %u ns of tracing"),
    ("says.uncaught", Code::RtUncaught, UNCAUGHT),
    ("says.abort", Code::RtAbort, "%s"),
];

/// Name, and Linux's number on x86-64 and on arm64.
const SYSCALLS: &[(&str, u64, u64)] = &[
    ("syscall.read", 0, 63),
    ("syscall.write", 1, 64),
    ("syscall.mmap", 9, 222),
    ("syscall.munmap", 11, 215),
    ("syscall.sched_yield", 24, 124),
    ("syscall.clock_gettime", 228, 113),
    ("syscall.exit_group", 231, 94),
    ("syscall.ppoll", 271, 73),
];

/// What `PTHREAD_ONCE_INIT` starts with on macOS.
const APPLE_ONCE_SIGNATURE: u64 = 0x30b1_bcba;

/// What a program reports when nothing catches `code`.
pub fn uncaught(code: i32) -> Diagnostic {
    Code::RtUncaught.says(UNCAUGHT.replace("%d", &code.to_string()))
}

/// What a program writes to standard error when nothing catches `code`, newline included.
pub fn uncaught_report(code: i32) -> String {
    format!("{}{}\n", line_start(Code::RtUncaught), uncaught(code).message)
}

fn line_start(code: Code) -> String {
    format!("[esper] {code}: ")
}

/// Turns each constant that `unit` declares into a private definition.
pub(crate) fn define(unit: &mut Unit, target: Target) -> Result<(), Diagnostic> {
    let decls = &mut unit.decls;
    let messages = MESSAGES
        .iter()
        .filter_map(|&(name, code, template)| Some((decls.find(name)?, message(code, template))));
    let texts = decls.symbols().iter().filter_map(|(symbol, decl)| {
        Some((symbol, decl.name().strip_prefix("text.")?.bytes().chain([0]).collect()))
    });
    let mut constants = Vec::new();
    for (symbol, bytes) in messages.chain(texts).collect::<Vec<_>>() {
        let ty = decls.types.intern(TypeDef::Array(Type::I8.into(), bytes.len() as u64))?;
        constants.push((symbol, ty, Init::Bytes(bytes)));
    }
    for &(name, x86_64, arm64) in SYSCALLS {
        if let Some(symbol) = decls.find(name) {
            let number = if target.arch() == Arch::Arm64 { arm64 } else { x86_64 };
            constants.push((symbol, Type::I64.into(), Init::Scalar(number)));
        }
    }
    let once = decls.find("state.pthread_once");
    if let Some(symbol) = once {
        let signature = if target.os() == Os::MacOs { APPLE_ONCE_SIGNATURE } else { 0 };
        let ty = decls.types.intern(TypeDef::Array(Type::I64.into(), 2))?;
        constants.push((symbol, ty, Init::List(vec![Init::Scalar(signature), Init::Zero])));
    }
    for (symbol, ty, init) in constants {
        let is_const = Some(symbol) != once;
        decls[symbol].linkage = Linkage::Private;
        decls[symbol].kind = DeclKind::Global(Global { ty, is_const, init });
    }
    Ok(())
}

/// The bytes of report.esp's `Message`.
fn message(code: Code, template: &str) -> Vec<u8> {
    let start = line_start(code);
    let header = [code.number(), code.severity() as u32, start.len() as u32];
    let text = start.bytes().chain(template.bytes()).chain([0]);
    header.into_iter().flat_map(u32::to_le_bytes).chain(text).collect()
}
