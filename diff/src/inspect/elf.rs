//! An ELF image's segments, and the tables of loaders and unwinders, which forgive much.

use super::{Elf, Slice, container};
use anyhow::{Context, Result, ensure};
use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, VersionTable};
use object::{Architecture, LittleEndian as LE, Object, ObjectSection, elf};
use std::ops::Range;

type Segment = elf::ProgramHeader64<LE>;

/// What only the loader may write.
const PROTECTED: [&str; 7] =
    [".got", ".dynamic", ".data.rel.ro", ".init_array", ".fini_array", ".preinit_array", ".tdata"];

pub fn check(file: &Elf) -> Result<()> {
    container::check(file)?;
    segments(file)?;
    extents(file)?;
    frame_index(file)?;
    if find(file, elf::PT_DYNAMIC).is_some() {
        dynamic_entries(file)?;
        dynamic_symbols(file)?;
    }
    Ok(())
}

fn find<'a>(file: &Elf<'a>, kind: elf::ProgramType) -> Option<&'a Segment> {
    file.elf_program_headers().iter().find(|segment| segment.p_type(LE) == kind)
}

fn extent(segment: &Segment) -> Range<u64> {
    segment.p_vaddr(LE)..segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE))
}

fn segments(file: &Elf) -> Result<()> {
    let page = if file.architecture() == Architecture::Aarch64 { 64 << 10 } else { 4 << 10 };
    let all = file.elf_program_headers();
    let loads: Vec<_> = all.iter().filter(|it| it.p_type(LE) == elf::PT_LOAD).collect();
    for load in &loads {
        let (align, flags) = (load.p_align(LE), load.p_flags(LE));
        ensure!(
            align >= page && load.p_vaddr(LE) % align == load.p_offset(LE) % align,
            "a segment cannot be mapped with the largest pages"
        );
        ensure!(
            flags.contains(elf::PF_R) && !flags.contains(elf::PF_W.with(elf::PF_X)),
            "a segment is unreadable, or writable code"
        );
        let is_stored = load.data(LE, file.data()).is_ok();
        ensure!(is_stored && load.p_filesz(LE) <= load.p_memsz(LE), "a segment has a wrong size");
    }
    for [load, next] in loads.array_windows() {
        let end = extent(load).end.next_multiple_of(page);
        ensure!(end <= next.p_vaddr(LE), "two segments share a page");
    }
    let stack = find(file, elf::PT_GNU_STACK).map(|it| it.p_flags(LE));
    ensure!(stack == Some(elf::PF_R.with(elf::PF_W)), "the stack is not plain data");
    if let Some(table) = find(file, elf::PT_PHDR) {
        let expected = (file.elf_header().e_phoff(LE), size_of_val(all) as u64);
        ensure!(table.file_range(LE) == expected, "the segments' own entry is wrong");
    }

    let protected =
        find(file, elf::PT_GNU_RELRO).map(|it| extent(it).start..extent(it).end / page * page);
    for section in file.sections() {
        let (name, header) = (section.name()?, section.elf_section_header());
        let (flags, start) = (header.sh_flags(LE), section.address());
        let (is_zero, end) = (header.sh_type(LE) == elf::SHT_NOBITS, start + section.size());
        let holds = |range: Range<u64>| range.start <= start && end <= range.end;
        ensure!(flags.contains(elf::SHF_ALLOC) == (start != 0), "'{name}' has a wrong address");
        if flags.contains(elf::SHF_TLS) {
            let block = find(file, elf::PT_TLS);
            ensure!(
                block.is_some_and(|it| holds(extent(it)) && it.p_align(LE) >= section.align()),
                "'{name}' is not in the block of thread-locals"
            );
        }
        if start == 0 || start == end || is_zero && flags.contains(elf::SHF_TLS) {
            continue;
        }
        let load = loads.iter().find(|load| holds(extent(load)));
        let load = load.with_context(|| format!("'{name}' is not loaded"))?;
        ensure!(load.p_align(LE) >= section.align(), "'{name}' is not aligned when it moves");
        let (may, is_written) = (load.p_flags(LE), flags.contains(elf::SHF_WRITE));
        ensure!(
            may.contains(elf::PF_W) == is_written
                && may.contains(elf::PF_X) == flags.contains(elf::SHF_EXECINSTR),
            "'{name}' and its segment differ in their permissions"
        );
        let inside = start - load.p_vaddr(LE);
        let is_placed = match is_zero {
            true => inside >= load.p_filesz(LE),
            false => header.sh_offset(LE) == load.p_offset(LE) + inside,
        };
        ensure!(is_placed, "'{name}' is loaded from another part of the file");
        ensure!(
            !(is_written && PROTECTED.contains(&name)) || protected.clone().is_some_and(holds),
            "'{name}' stays writable"
        );
    }
    for (name, kind) in [
        (".interp", elf::PT_INTERP),
        (".dynamic", elf::PT_DYNAMIC),
        (".eh_frame_hdr", elf::PT_GNU_EH_FRAME),
    ] {
        let section = file.section_by_name(name).map(|it| it.address()..it.address() + it.size());
        ensure!(section == find(file, kind).map(extent), "'{name}' and its segment differ");
    }
    Ok(())
}

/// Each segment ends with its last section, in the file and in memory. One that the loader protects
/// goes on to the end of its page.
fn extents(file: &Elf) -> Result<()> {
    let header = file.elf_header();
    let table = size_of_val(file.elf_section_table().iter().as_slice()) as u64;
    ensure!(
        header.e_shoff(LE).is_multiple_of(8)
            && header.e_shoff(LE) + table == file.data().len() as u64,
        "the table of sections does not end the file"
    );
    let protected = find(file, elf::PT_GNU_RELRO).map(|it| it.p_vaddr(LE));
    for segment in file.elf_program_headers() {
        let (kind, start) = (segment.p_type(LE), segment.p_vaddr(LE));
        let inside = file.elf_section_table().iter().filter(|it| {
            let is_local = it.sh_flags(LE).contains(elf::SHF_TLS);
            let has_room = !is_local || it.sh_type(LE) != elf::SHT_NOBITS;
            it.sh_flags(LE).contains(elf::SHF_ALLOC)
                && it.sh_size(LE) > 0
                && if kind == elf::PT_TLS {
                    is_local
                } else {
                    has_room && extent(segment).contains(&it.sh_addr(LE))
                }
        });
        let end =
            |it: &elf::SectionHeader64<LE>| (it.sh_addr(LE) + it.sh_size(LE)).wrapping_sub(start);
        let stored = inside.clone().filter(|it| it.sh_type(LE) != elf::SHT_NOBITS).map(end).max();
        let [size, file_size] = [inside.map(end).max(), stored].map(Option::unwrap_or_default);
        let is_right = match kind {
            _ if kind == elf::PT_TLS && !start.is_multiple_of(segment.p_align(LE)) => false,
            elf::PT_GNU_STACK => [start, segment.p_memsz(LE)] == [0; 2],
            elf::PT_PHDR => find(file, elf::PT_LOAD)
                .is_some_and(|it| start == it.p_vaddr(LE) + segment.p_offset(LE)),
            // That of the headers may have no section.
            elf::PT_LOAD if segment.p_offset(LE) == 0 && size == 0 => true,
            elf::PT_LOAD | elf::PT_GNU_RELRO if protected == Some(start) => {
                segment.p_filesz(LE) == file_size && segment.p_memsz(LE) - size < 64 << 10
            }
            _ => {
                [segment.p_memsz(LE), segment.p_filesz(LE)] == [size, file_size]
                    && (size > 0 || kind != elf::PT_LOAD)
            }
        };
        ensure!(is_right, "a segment of type {:#x} has another extent than its sections", kind.0);
        let flags = match kind {
            elf::PT_LOAD => continue,
            elf::PT_DYNAMIC | elf::PT_GNU_STACK => elf::PF_R.with(elf::PF_W),
            _ => elf::PF_R,
        };
        ensure!(segment.p_flags(LE) == flags, "a segment of type {:#x} has wrong flags", kind.0);
    }
    Ok(())
}

/// The index lists each unwind record, in the order of their functions.
fn frame_index(file: &Elf) -> Result<()> {
    let Some(records) = file.section_by_name(".eh_frame") else { return Ok(()) };
    let index = file.section_by_name(".eh_frame_hdr").context("the unwind table has no index")?;
    let bases =
        BaseAddresses::default().set_eh_frame(records.address()).set_eh_frame_hdr(index.address());
    ensure!(records.data()?.ends_with(&[0; 4]), "the unwind table has no end");
    let frames = EhFrame::from(Slice::new(records.data()?, LittleEndian));
    let (mut expected, mut entries) = (Vec::new(), frames.entries(&bases));
    while let Some(entry) = entries.next()? {
        if let CieOrFde::Fde(entry) = entry {
            let entry = entry.parse(EhFrame::cie_from_offset)?;
            expected.push((entry.initial_address(), records.address() + entry.offset() as u64));
        }
    }
    expected.sort();

    let index = EhFrameHdr::new(index.data()?, LittleEndian).parse(&bases, 8)?;
    let mut listed = Vec::new();
    if let Some(table) = index.table() {
        let mut pairs = table.iter(&bases);
        while let Some((function, record)) = pairs.next()? {
            listed.push((function.direct()?, record.direct()?));
        }
    }
    ensure!(
        index.eh_frame_ptr().direct()? == records.address() && listed == expected,
        "the index of the unwind table does not match it"
    );
    Ok(())
}

fn dynamic_entries(file: &Elf) -> Result<()> {
    let sections = file.elf_section_table();
    let (entries, _) = sections.dynamic(LE, file.data())?.context("it has no .dynamic")?;
    let value = |tag| entries.iter().find(|it| it.d_tag.get(LE) == tag).map(|it| it.d_val.get(LE));
    for (name, start, size) in [
        (".dynstr", elf::DT_STRTAB, elf::DT_STRSZ),
        (".rela.dyn", elf::DT_RELA, elf::DT_RELASZ),
        (".init_array", elf::DT_INIT_ARRAY, elf::DT_INIT_ARRAYSZ),
        (".fini_array", elf::DT_FINI_ARRAY, elf::DT_FINI_ARRAYSZ),
        (".preinit_array", elf::DT_PREINIT_ARRAY, elf::DT_PREINIT_ARRAYSZ),
    ] {
        let section = file.section_by_name(name).map(|it| (it.address(), it.size()));
        ensure!(section == value(start).zip(value(size)), "the loader is misled about '{name}'");
    }
    for (name, start) in [
        (".hash", elf::DT_HASH),
        (".dynsym", elf::DT_SYMTAB),
        (".gnu.version", elf::DT_VERSYM),
        (".gnu.version_r", elf::DT_VERNEED),
    ] {
        let section = file.section_by_name(name).map(|it| it.address());
        ensure!(section == value(start), "the loader is misled about '{name}'");
    }
    let mut libraries = None;
    if let Some((mut needs, _)) = sections.gnu_verneed(LE, file.data())? {
        let header = sections.iter().find(|it| it.sh_type(LE) == elf::SHT_GNU_VERNEED);
        let count = libraries.insert(0);
        while let Some((need, mut versions)) = needs.next()? {
            let mut left = need.vn_cnt.get(LE);
            while let Some(version) = versions.next()? {
                left -= 1;
                ensure!(
                    (version.vna_next.get(LE) == 0) == (left == 0),
                    "a list of versions has no end"
                );
            }
            *count += 1;
            let is_last = Some(*count) == header.map(|it| u64::from(it.sh_info(LE)));
            ensure!((need.vn_next.get(LE) == 0) == is_last, "the needed versions are miscounted");
        }
    }
    ensure!(value(elf::DT_VERNEEDNUM) == libraries, "the needed versions are miscounted");

    let has = |tag, flag| value(tag).is_some_and(|flags| flags & flag != 0);
    ensure!(
        has(elf::DT_FLAGS, elf::DF_BIND_NOW.0) && has(elf::DT_FLAGS_1, elf::DF_1_NOW.0),
        "imports are not bound at load time"
    );
    let is_program = find(file, elf::PT_INTERP).is_some();
    let moves = file.elf_header().e_type(LE) == elf::ET_DYN;
    ensure!(
        has(elf::DT_FLAGS_1, elf::DF_1_PIE.0) == (is_program && moves)
            && value(elf::DT_DEBUG).is_some() == is_program
            && (file.entry() != 0) == is_program,
        "it is marked both as a program and as a library"
    );
    Ok(())
}

fn dynamic_symbols(file: &Elf) -> Result<()> {
    let (sections, symbols) = (file.elf_section_table(), file.elf_dynamic_symbol_table());
    let (hashes, _) = sections.hash(LE, file.data())?.context("it has no hash table")?;
    ensure!(hashes.symbol_table_length() as usize == symbols.len(), "its hash table is too short");
    let versions = sections.versions(LE, file.data())?.unwrap_or_default();
    for (index, symbol) in symbols.enumerate().skip(1) {
        let name = symbols.symbol_name(LE, symbol)?;
        let found = hashes.find(LE, name, elf::hash(name), None, symbols, &VersionTable::default());
        let name = String::from_utf8_lossy(name);
        ensure!(found.is_some(), "the loader cannot find '{name}'");
        ensure!(symbol.st_visibility() != elf::STV_HIDDEN, "the hidden '{name}' is exported");
        let version = versions.version(versions.version_index(LE, index).index())?;
        ensure!(
            version.is_none_or(|version| version.hash() == elf::hash(version.name())),
            "the version of '{name}' has a wrong hash"
        );
    }
    Ok(())
}
