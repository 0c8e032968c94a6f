//! What the linker defines if no object does, so that compiled C needs none of MinGW's libraries.

use super::{POINTER_PREFIX, rules};
use crate::Kind;
use crate::program::{
    Atom, AtomId, Class, Definition, File, FileId, Place, Program, Reference, SymbolId,
};

/// The directory of thread-locals, which MinGW's library has.
pub const THREAD_DIRECTORY: &[u8] = b"_tls_used";
pub const DESTRUCTORS: &[u8] = b"__DTOR_LIST__";
const CONSTRUCTORS: &[u8] = b"__CTOR_LIST__";

/// Touches each page of the `rax` bytes below the stack pointer, and keeps all registers.
const PROBE: &[u8] = &[
    0x51, 0x50, // push rcx; push rax
    0x48, 0x8d, 0x4c, 0x24, 0x18, // lea rcx, [rsp + 24]
    0xeb, 0x09, // jmp next
    0x48, 0x81, 0xe9, 0, 0x10, 0, 0, // page: sub rcx, 4096
    0x84, 0x09, // test [rcx], cl
    0x48, 0x2d, 0, 0x10, 0, 0, // next: sub rax, 4096
    0x73, 0xef, // jae page
    0x48, 0x29, 0xc1, // sub rcx, rax
    0x84, 0x89, 0, 0xf0, 0xff, 0xff, // test [rcx - 4096], cl
    0x58, 0x59, 0xc3, // pop rax; pop rcx; ret
];

/// An entry point that runs the constructors from the last to the first, and goes on to the real
/// one. `edx` holds why a DLL is called; an executable starts at the second instruction.
const CONSTRUCT: &[u8] = &[
    0xeb, 0x05, // jmp save
    0xba, 1, 0, 0, 0, // mov edx, DLL_PROCESS_ATTACH
    0x53, 0x51, 0x52, 0x41, 0x50, // save: push rbx; push rcx; push rdx; push r8
    0x48, 0x83, 0xec, 0x28, // sub rsp, 40
    0x48, 0x8d, 0x1d, 0, 0, 0, 0, // lea rbx, [the end of the list]
    0x83, 0xfa, 0x01, 0x75, 0x0e, // cmp edx, DLL_PROCESS_ATTACH; jne done
    0x48, 0x83, 0xeb, 0x08, // next: sub rbx, 8
    0x48, 0x83, 0x3b, 0xff, 0x74, 0x04, // cmp qword [rbx], -1; je done
    0xff, 0x13, 0xeb, 0xf2, // call [rbx]; jmp next
    0x48, 0x83, 0xc4, 0x28, // done: add rsp, 40
    0x41, 0x58, 0x5a, 0x59, 0x5b, // pop r8; pop rdx; pop rcx; pop rbx
    0xe9, 0, 0, 0, 0, // jmp entry
];
const LIST_FIELD: u32 = 19;
const ENTRY_FIELD: u32 = CONSTRUCT.len() as u32 - 4;

/// `mov eax, 1; ret`
const SUCCEED: &[u8] = &[0xb8, 1, 0, 0, 0, 0xc3];

const DEFINITIONS: [(&[u8], Class, &[u8]); 4] = [
    (b"___chkstk_ms", Class::Code, PROBE),
    (b"__chkstk", Class::Code, PROBE),
    // MinGW's `main` calls this for its constructors, which have run by then.
    (b"__main", Class::Code, SUCCEED),
    (b"_fltused", Class::ReadOnly, &[0; 4]),
];

/// The list of relocations that MinGW's start-up code applies is empty.
const AT_IMAGE_START: [&[u8]; 4] = [
    b"__ImageBase",
    b"__image_base__",
    b"__RUNTIME_PSEUDO_RELOC_LIST__",
    b"__RUNTIME_PSEUDO_RELOC_LIST_END__",
];

/// The definition of `__imp_NAME`, given `NAME`.
pub fn pointer(program: &mut Program, file: FileId, pointee: SymbolId) -> Definition {
    let atom = Atom { align: 8, ..Atom::new(file, b".rdata", Class::ReadOnly, &[0; 8]) };
    Definition::Atom(
        program.add_atom(atom, [Reference::new(0, rules::IMPORT_POINTER, pointee, 0)]),
        0,
    )
}

pub fn provide(program: &mut Program, kind: Kind) {
    for id in program.symbols.keys() {
        let symbol = program.symbols[id];
        if symbol.definition == Definition::None
            && let Some(file) = symbol.file.expand()
            && let Some(name) = symbol.name.strip_prefix(POINTER_PREFIX)
        {
            let pointee = program.intern(name);
            let definition = pointer(program, file, pointee);
            program.provide(id, definition);
            program.symbols[id].size = 8;
        }
    }
    let file = program.files.push(File { name: "the linker".to_owned(), loaded_for: None });
    for (name, class, bytes) in DEFINITIONS {
        if let Some(id) = program.find_undefined(name) {
            let atom = program.atoms.push(Atom::new(file, b"", class, bytes));
            program.provide(id, Definition::Atom(atom, 0));
        }
    }
    for name in AT_IMAGE_START {
        if let Some(id) = program.find_undefined(name) {
            program.provide_place(id, Place::ImageStart);
        }
    }
    let defined = |program: &Program, name: &[u8]| {
        let id = program.find(name)?;
        let Definition::Atom(atom, _) = program.symbols[id].definition else { return None };
        Some((id, atom))
    };
    if let Some((_, directory)) = defined(program, THREAD_DIRECTORY) {
        program.atoms[directory].is_root = true;
    }
    if kind == Kind::SharedLibrary {
        let entry = defined(program, b"DllMainCRTStartup").or(defined(program, b"DllMain"));
        program.entry = entry.map(|(id, _)| id);
    }
    if offer_list(program, file, CONSTRUCTORS, Class::Constructors).is_none()
        && program.atoms.values().any(|atom| atom.class == Class::Constructors)
    {
        run_constructors(program, file, kind);
    }
    offer_list(program, file, DESTRUCTORS, Class::Destructors);
}

/// The ends of a list of functions: -1 before it and 0 after. Their names sort them there.
fn list(program: &mut Program, file: FileId, class: Class) -> [AtomId; 2] {
    [(&b""[..], &[0xff; 8]), (b"~", &[0; 8])].map(|(name, bytes)| {
        program.atoms.push(Atom { align: 8, is_root: true, ..Atom::new(file, name, class, bytes) })
    })
}

/// Makes the list if start-up code refers to it. libgcc has an empty one, which must yield.
fn offer_list(program: &mut Program, file: FileId, name: &[u8], class: Class) -> Option<()> {
    let id = program.find(name).filter(|&id| program.symbols[id].file.is_some())?;
    let [start, _] = list(program, file, class);
    program.provide(id, Definition::Atom(start, 0));
    Some(())
}

fn run_constructors(program: &mut Program, file: FileId, kind: Kind) {
    let code = |bytes| Atom::new(file, b".text", Class::Code, bytes);
    let [_, end] = list(program, file, Class::Constructors);
    let end = program.anchor(Definition::Atom(end, 0));
    let entry = program.entry.unwrap_or_else(|| {
        let atom = program.atoms.push(code(SUCCEED));
        program.anchor(Definition::Atom(atom, 0))
    });
    let references = [(LIST_FIELD, end), (ENTRY_FIELD, entry)]
        .map(|(offset, symbol)| Reference::new(offset, rules::RELATIVE, symbol, -4));
    let atom = program.add_atom(code(CONSTRUCT), references);
    let start = if kind == Kind::Executable { 2 } else { 0 };
    program.entry = Some(program.anchor(Definition::Atom(atom, start)));
}
