//! The header and the load commands.

use super::layout::{Group, Part, Section, Segment};
use super::output::Linker;
use super::plan::Plan;
use crate::bytes::{Put, padded};
use crate::program::Program;
use object::macho::{self, LoadCommandType};
use std::ops::Range;

const HEADER_SIZE: usize = 32;
const SEGMENT_SIZE: usize = 72;
const SECTION_SIZE: usize = 80;
/// For the commands whose size does not vary, and some to spare for `install_name_tool`.
const FIXED_ROOM: usize = 512;
const LOADER: &[u8] = b"/usr/lib/dyld";

/// Where the tables of `__LINKEDIT` are in the file.
#[derive(Default)]
pub struct Tables {
    pub rebases: Range<usize>,
    pub binds: Range<usize>,
    pub exports: Range<usize>,
    pub symbols: Range<usize>,
    /// How many symbols are local, exported and imported.
    pub counts: [u32; 3],
    pub indirect: Range<usize>,
    pub strings: Range<usize>,
    pub signature: Range<usize>,
}

/// Enough bytes for the header and the commands.
pub fn room(program: &Program, plan: &Plan, sections: &[Section]) -> u64 {
    let libraries = plan.libraries.iter().map(|&id| program.libraries[id].soname.len());
    let own = plan.run_paths.iter().chain([&plan.install_name]).map(String::len);
    let paths: usize = libraries.chain(own).map(|length| 32 + length).sum();
    (HEADER_SIZE + 6 * SEGMENT_SIZE + sections.len() * SECTION_SIZE + paths + FIXED_ROOM) as u64
}

#[derive(Default)]
struct Commands {
    bytes: Vec<u8>,
    count: u32,
}

impl Commands {
    fn add(&mut self, kind: LoadCommandType, write: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) {
        let mut body = Vec::new();
        write(&mut body).pad(8);
        self.bytes.u32(kind.0).u32(8 + body.len() as u32).put(&body);
        self.count += 1;
    }

    fn add_words(&mut self, kind: LoadCommandType, words: &[u32]) {
        self.add(kind, |out| words.iter().fold(out, |out, &word| out.u32(word)));
    }

    /// A command that starts with the offset of a path, which follows its `words` zeroes. For a
    /// dylib those are a time and two versions, so any version will do.
    fn add_path(&mut self, kind: LoadCommandType, words: usize, path: &[u8]) {
        self.add(kind, |out| {
            out.u32(12 + 4 * words as u32).put(&vec![0; 4 * words]).put(path).put(&[0])
        });
    }

    /// `place` is the address, the size, the offset in the file and the size there.
    fn add_segment(
        &mut self,
        name: &str,
        place: [u64; 4],
        access: u32,
        flags: u32,
        sections: &[u8],
    ) {
        self.add(macho::LC_SEGMENT_64, |out| {
            place.iter().fold(out.put(&padded::<16>(name.as_bytes())), |out, &it| out.u64(it));
            out.u32(access)
                .u32(access)
                .u32((sections.len() / SECTION_SIZE) as u32)
                .u32(flags)
                .put(sections)
        });
    }
}

impl Linker<'_, '_> {
    /// The start of the file, and the offset in it of the UUID, which is still zero.
    pub fn headers(&self, tables: &Tables) -> (Vec<u8>, usize) {
        let Linker { program, plan, layout, machine, .. } = self;
        let mut commands = Commands::default();
        if plan.is_executable {
            commands.add_segment("__PAGEZERO", [0, layout.base, 0, 0], 0, 0, &[]);
        }
        layout.segments.iter().for_each(|segment| self.add_segment(&mut commands, segment));
        let size = tables.signature.end as u64 - layout.file_size;
        let place = [layout.end, size.next_multiple_of(machine.page), layout.file_size, size];
        commands.add_segment("__LINKEDIT", place, macho::VM_PROT_READ.0, 0, &[]);
        if !plan.is_executable {
            commands.add_path(macho::LC_ID_DYLIB, 3, plan.install_name.as_bytes());
        }
        add_tables(&mut commands, tables);
        if plan.is_executable {
            commands.add_path(macho::LC_LOAD_DYLINKER, 0, LOADER);
        }
        commands.add_words(macho::LC_UUID, &[0; 4]);
        let uuid = HEADER_SIZE + commands.bytes.len() - 16;
        let version = machine.oldest_system.0;
        commands
            .add_words(macho::LC_BUILD_VERSION, &[macho::PLATFORM_MACOS.0, version, version, 0]);
        if let Some(entry) = self.live.entry {
            let stack = self.options.stack_size.unwrap_or(0).checked_next_multiple_of(machine.page);
            let offset = self.address(entry) - layout.base;
            commands.add(macho::LC_MAIN, |out| out.u64(offset).u64(stack.unwrap_or(0)));
        }
        for &library in &plan.libraries {
            commands.add_path(macho::LC_LOAD_DYLIB, 3, program.libraries[library].soname);
        }
        plan.run_paths
            .iter()
            .for_each(|path| commands.add_path(macho::LC_RPATH, 0, path.as_bytes()));
        commands.add_words(macho::LC_CODE_SIGNATURE, &span(&tables.signature, 1));

        let (kind, mut flags) = match plan.is_executable {
            true => (macho::MH_EXECUTE, macho::MH_PIE),
            false => (macho::MH_DYLIB, macho::MH_NO_REEXPORTED_DYLIBS),
        };
        flags |= macho::MH_NOUNDEFS | macho::MH_DYLDLINK | macho::MH_TWOLEVEL;
        if layout.find(Part::ThreadVariables).is_some() {
            flags |= macho::MH_HAS_TLV_DESCRIPTORS;
        }
        let mut out = Vec::new();
        out.u32(macho::MH_MAGIC_64).u32(machine.cpu.0).u32(machine.subtype).u32(kind.0);
        out.u32(commands.count).u32(commands.bytes.len() as u32).u32(flags.0).u32(0);
        out.put(&commands.bytes);
        (out, uuid)
    }

    fn add_segment(&self, commands: &mut Commands, segment: &Segment) {
        let [read, write, execute] =
            [macho::VM_PROT_READ, macho::VM_PROT_WRITE, macho::VM_PROT_EXECUTE].map(|it| it.0);
        let (name, access, flags) = match segment.group {
            Group::Text => ("__TEXT", read | execute, 0),
            Group::Constant => ("__DATA_CONST", read | write, macho::SG_READ_ONLY.0),
            Group::Data => ("__DATA", read | write, 0),
            Group::Debug => ("__DWARF", read, 0),
        };
        let mut out = Vec::new();
        for section in self.layout.sections.iter().filter(|it| it.part.group() == segment.group) {
            let code = (macho::S_ATTR_PURE_INSTRUCTIONS | macho::S_ATTR_SOME_INSTRUCTIONS).0;
            let frames =
                macho::S_ATTR_NO_TOC | macho::S_ATTR_STRIP_STATIC_SYMS | macho::S_ATTR_LIVE_SUPPORT;
            // The GOT's slots come first among the indirect symbols, then the stubs.
            let (attributes, first_indirect, entry_size) = match section.part {
                Part::Code => (code, 0, 0),
                Part::Stubs => (code, self.plan.slots.symbols.len(), self.machine.stub.0.len()),
                Part::Frames => (frames.0, 0, 0),
                Part::Debug => (macho::S_ATTR_DEBUG.0, 0, 0),
                _ => (0, 0, 0),
            };
            out.put(&padded::<16>(section.name)).put(&padded::<16>(name.as_bytes()));
            out.u64(section.address).u64(section.size).u32(section.offset as u32);
            out.u32(section.align.ilog2())
                .u64(0)
                .u32(attributes | u32::from(section.part.kind().0));
            out.u32(first_indirect as u32).u32(entry_size as u32).u32(0);
        }
        let Segment { address, size, offset, file_size, .. } = *segment;
        commands.add_segment(name, [address, size, offset, file_size], access, flags, &out);
    }
}

/// A table's offset and its number of entries. An empty one is nowhere.
fn span(range: &Range<usize>, entry_size: usize) -> [u32; 2] {
    if range.is_empty() { [0; 2] } else { [range.start as u32, (range.len() / entry_size) as u32] }
}

fn add_tables(commands: &mut Commands, tables: &Tables) {
    const NONE: [u32; 2] = [0; 2];
    let [rebases, binds, exports, strings] =
        [&tables.rebases, &tables.binds, &tables.exports, &tables.strings].map(|it| span(it, 1));
    commands
        .add_words(macho::LC_DYLD_INFO_ONLY, [rebases, binds, NONE, NONE, exports].as_flattened());
    commands.add_words(macho::LC_SYMTAB, [span(&tables.symbols, 16), strings].as_flattened());
    let [local, exported, imported] = tables.counts;
    let groups = [[0, local], [local, exported], [local + exported, imported]];
    let rest = [NONE, NONE, NONE, span(&tables.indirect, 4), NONE, NONE];
    commands.add_words(macho::LC_DYSYMTAB, &[groups.as_flattened(), rest.as_flattened()].concat());
}
