//! The symbols that the linker defines if no object does.

use crate::program::{Bound, Class, Definition, Place, Program, SymbolKind, Visibility};
use rustc_hash::FxHashMap;

/// Start-up code that refers to this applies the relocations of a static executable itself.
pub const OWN_RELOCATIONS: &[u8] = b"__rela_iplt_start";
/// Names the module to `__cxa_atexit`.
pub const MODULE_HANDLE: &[u8] = b"__dso_handle";

fn place(name: &[u8]) -> Option<Place<'_>> {
    use Place::{SectionEnd, SectionStart};
    Some(match name {
        b"__ehdr_start" | b"__executable_start" | MODULE_HANDLE => Place::ImageStart,
        b"_etext" | b"__etext" => Place::CodeEnd,
        b"_edata" | b"__bss_start" => Place::DataEnd,
        b"_end" => Place::ImageEnd,
        b"_TLS_MODULE_BASE_" => Place::ThreadStart,
        b"_GLOBAL_OFFSET_TABLE_" => SectionStart(b".got"),
        b"__GNU_EH_FRAME_HDR" => SectionStart(b".eh_frame_hdr"),
        b"__preinit_array_start" => SectionStart(b".preinit_array"),
        b"__preinit_array_end" => SectionEnd(b".preinit_array"),
        b"__init_array_start" => SectionStart(b".init_array"),
        b"__init_array_end" => SectionEnd(b".init_array"),
        b"__fini_array_start" => SectionStart(b".fini_array"),
        b"__fini_array_end" => SectionEnd(b".fini_array"),
        OWN_RELOCATIONS => SectionStart(b".rela.plt"),
        b"__rela_iplt_end" => SectionEnd(b".rela.plt"),
        _ => return None,
    })
}

/// `__start_NAME` and `__stop_NAME` enclose the sections called `NAME`.
fn enclosing(name: &[u8]) -> Option<(&[u8], Place<'_>)> {
    let start = name.strip_prefix(b"__start_").map(|of| (of, Place::SectionStart(of)));
    let stop = name.strip_prefix(b"__stop_").map(|of| (of, Place::SectionEnd(of)));
    start.or(stop)
}

pub fn provide(program: &mut Program) {
    let mut by_name: FxHashMap<&[u8], Vec<_>> = FxHashMap::default();
    for (id, atom) in &program.atoms {
        if !matches!(atom.name, [] | [b'.', ..]) && atom.class <= Class::Data {
            by_name.entry(atom.name).or_default().push(id);
        }
    }
    for symbol in program.symbols.values_mut() {
        if symbol.definition != Definition::None || symbol.file.is_none() {
            continue;
        }
        let of_sections = || {
            let (name, place) = enclosing(symbol.name)?;
            Some(Bound { place, keeps: by_name.get(name)?.clone() })
        };
        let fixed = place(symbol.name).map(|place| Bound { place, keeps: Vec::new() });
        if let Some(bound) = fixed.or_else(of_sections) {
            let is_thread_local = bound.place == Place::ThreadStart;
            symbol.kind =
                if is_thread_local { SymbolKind::ThreadLocal } else { SymbolKind::Unknown };
            symbol.definition = Definition::Bound(program.bounds.push(bound));
            symbol.visibility = Visibility::Hidden;
        }
    }
}
