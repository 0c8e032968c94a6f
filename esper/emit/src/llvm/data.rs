//! Globals, as packed runs of bytes and pointers, so that nothing is left to LLVM's layout.

use super::Module;
use super::syntax::string;
use crate::names::list;
use esper_ir::{Image, Linkage, Pointer};

pub fn write(module: &Module, mut out: &mut String) {
    let types = &module.program.decls.types;
    let mut gap = "\n";
    for (symbol, decl) in module.program.symbols() {
        let Some(global) = decl.global() else { continue };
        let kind = if global.is_const { "constant" } else { "global" };
        let (name, linkage) = (module.symbol(symbol), module.linkage(symbol));
        put!(out, "{}{name} = {linkage}{kind} ", std::mem::take(&mut gap));
        match &pieces(module, &global.image(types))[..] {
            [(ty, _)] if decl.linkage == Linkage::Extern => put!(out, "{ty}"),
            [(ty, contents)] => put!(out, "{ty} {contents}"),
            pieces => {
                let fields = list(pieces.iter().map(|(ty, contents)| format!("{ty} {contents}")));
                put!(out, "<{{ {} }}> <{{ {fields} }}>", list(pieces.iter().map(|(ty, _)| ty)));
            }
        }
        put!(out, ", align {}\n", types.align_of(global.ty));
    }
}

/// The type and contents of each run.
fn pieces(module: &Module, image: &Image) -> Vec<(String, String)> {
    let pointer_size = module.program.decls.types.pointer_size() as usize;
    let bytes = |run: &[u8]| {
        (!run.is_empty()).then(|| (format!("[{} x i8]", run.len()), format!("c{}", string(run))))
    };
    let (mut pieces, mut start) = (Vec::new(), 0);
    for &Pointer { offset, symbol, addend } in &image.pointers {
        pieces.extend(bytes(&image.bytes[start..offset as usize]));
        let address = match addend {
            0 => module.symbol(symbol).to_string(),
            _ => format!("getelementptr (i8, ptr {}, i64 {addend})", module.symbol(symbol)),
        };
        pieces.push(("ptr".to_owned(), address));
        start = offset as usize + pointer_size;
    }
    pieces.extend(bytes(&image.bytes[start..]));
    let zeros = image.size - image.bytes.len() as u64;
    if zeros != 0 {
        pieces.push((format!("[{zeros} x i8]"), "zeroinitializer".to_owned()));
    }
    pieces
}
