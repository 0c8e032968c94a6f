//! Globals, as arrays of words: that can spell any bits, and leaves nothing to the compiler's layout.

use super::File;
use super::syntax::{string, word};
use esper_ir::entity::SecondaryMap;
use esper_ir::{Global, Image, Linkage, Symbol};

const WORDS_PER_LINE: usize = 8;
const BYTES_PER_LINE: usize = 64;

pub fn write(file: &File, mut out: &mut String) {
    let symbols = || file.program.symbols();
    let globals = || symbols().filter_map(|(symbol, decl)| Some((symbol, decl, decl.global()?)));
    let mut is_needed_early = SecondaryMap::<Symbol, bool>::new();
    for (symbol, _, global) in globals() {
        global.init.each_symbol(&mut |target| is_needed_early[target] |= target > symbol);
    }
    if globals().next().is_some() {
        out.push('\n');
    }
    for (symbol, decl, global) in globals() {
        let (storage, linkage) = (file.storage(symbol), file.linkage(symbol));
        if decl.linkage == Linkage::Extern {
            // Without a size, for x86-64 compilers take a long array to be 16-aligned.
            put!(out, "{storage}u8 {}[]{linkage};\n", file.identifiers[symbol]);
        } else if is_needed_early[symbol] {
            let storage = if storage.is_empty() { "extern " } else { storage };
            put!(out, "{storage}{}{linkage};\n", declarator(file, symbol, global));
        }
    }
    for (symbol, decl, global) in globals().filter(|(_, decl, _)| decl.linkage != Linkage::Extern) {
        let types = &file.program.decls.types;
        let (align, size) = (types.align_of(global.ty), word_size(file, global));
        put!(out, "{}{}", file.storage(symbol), declarator(file, symbol, global));
        if !is_needed_early[symbol] {
            put!(out, "{}", file.linkage(symbol));
        }
        // What replaces a weak array may be aligned no better than its type.
        if size != align || decl.linkage == Linkage::Weak {
            put!(out, " __attribute__((aligned({align})))");
        }
        let image = global.image(types);
        match size {
            1 if !image.bytes.is_empty() => write_bytes(&image, out),
            _ => write_words(file, &image, size as usize, out),
        }
        out.push_str(";\n");
    }
}

/// A word is as wide as the global is aligned, but holds no more than one pointer.
fn word_size(file: &File, global: &Global) -> u64 {
    let types = &file.program.decls.types;
    types.align_of(global.ty).min(types.pointer_size().into())
}

fn declarator(file: &File, symbol: Symbol, global: &Global) -> String {
    let decls = file.program.decls;
    let size = word_size(file, global);
    // gcc assumes the contents of a constant, even a weak one.
    let is_const = global.is_const && decls[symbol].linkage != Linkage::Weak;
    let (qualifier, name) = (if is_const { "const " } else { "" }, &file.identifiers[symbol]);
    format!("{qualifier}{} {name}[{}]", word(size), decls.types.size_of(global.ty) / size)
}

fn write_bytes(image: &Image, mut out: &mut String) {
    let gap = if image.bytes.len() > BYTES_PER_LINE { "\n  " } else { " " };
    out.push_str(" =");
    for line in image.bytes.chunks(BYTES_PER_LINE) {
        put!(out, "{gap}{}", string(line));
    }
}

fn write_words(file: &File, image: &Image, size: usize, mut out: &mut String) {
    let mut pointers = image.pointers.iter().peekable();
    let (mut written, mut next) = (0, 0);
    out.push_str(" = {");
    for (index, bytes) in image.bytes.chunks(size).enumerate() {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let pointer = pointers.next_if(|pointer| pointer.offset == (index * size) as u64);
        if bits == 0 && pointer.is_none() {
            continue;
        }
        out.push_str(match written {
            0 => "",
            _ if written % WORDS_PER_LINE == 0 => ",\n  ",
            _ => ", ",
        });
        if index != next {
            put!(out, "[{index}] = ");
        }
        (written, next) = (written + 1, index + 1);
        match pointer {
            Some(pointer) => {
                put!(out, "(ptr){}", file.identifiers[pointer.symbol]);
                if pointer.addend != 0 {
                    let sign = if pointer.addend < 0 { '-' } else { '+' };
                    put!(out, " {sign} (ptr){}u", pointer.addend.unsigned_abs());
                }
            }
            None if bits <= 0xffff => put!(out, "{bits}"),
            None => put!(out, "{bits:#x}"),
        }
    }
    out.push_str(if written == 0 { "0}" } else { "}" });
}
