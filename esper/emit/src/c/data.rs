//! Globals, as arrays of words: that can spell any bits, and leaves nothing to the compiler's layout.

use super::File;
use super::syntax::{string, word};
use esper_ir::entity::SecondaryMap;
use esper_ir::{Global, Image, Init, Linkage, Symbol};

const WORDS_PER_LINE: usize = 8;
const BYTES_PER_LINE: usize = 64;

/// tcc takes no offset beyond 32 bits in an initialiser, so there a constructor adds it.
const FAR_OFFSETS: &str = "#ifdef __TINYC__
#define ESP_FAR(offset) 0
#else
#define ESP_FAR(offset) offset
#endif
";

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
    if globals().any(|(_, _, global)| has_far_offset(&global.init)) {
        out.push_str(FAR_OFFSETS);
    }
    let mut constructor = String::new();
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
        for pointer in image.pointers.iter().filter(|pointer| is_far(pointer.addend)) {
            let (name, index) = (&file.identifiers[symbol], pointer.offset / size);
            put!(constructor, "  {name}[{index}] += {:#x};\n", pointer.addend);
        }
    }
    if !constructor.is_empty() {
        let header = "__attribute__((constructor)) static void esp_add_far_offsets(void)";
        put!(out, "#ifdef __TINYC__\n{header} {{\n{constructor}}}\n#endif\n");
    }
}

fn is_far(offset: i64) -> bool {
    i32::try_from(offset).is_err()
}

fn has_far_offset(init: &Init) -> bool {
    match init {
        Init::Address(_, offset) => is_far(*offset),
        Init::List(items) => items.iter().any(has_far_offset),
        _ => false,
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
    let is_const =
        global.is_const && decls[symbol].linkage != Linkage::Weak && !has_far_offset(&global.init);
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
                if is_far(pointer.addend) {
                    put!(out, " + ESP_FAR((ptr){:#x})", pointer.addend);
                } else if pointer.addend != 0 {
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
