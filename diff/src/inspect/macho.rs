//! The tables of a Mach-O image that our loader reads in part or not at all.

use anyhow::{Context, Result, ensure};
use object::read::macho::{LoadCommandVariant, MachOFile64, Nlist, Section};
use object::{
    LittleEndian as LE, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol,
    SymbolIndex, macho,
};
use sha2::{Digest, Sha256};

type File<'a> = MachOFile64<'a, LE>;

pub fn check(bytes: &[u8]) -> Result<()> {
    let file = File::parse(bytes)?;
    let (mut commands, mut libraries, mut groups) = (file.macho_load_commands()?, 0, None);
    while let Some(command) = commands.next()? {
        match command.variant()? {
            LoadCommandVariant::Dylib(_) => libraries += 1,
            LoadCommandVariant::Dysymtab(command) => groups = Some(command),
            LoadCommandVariant::Uuid(it) => {
                ensure!(
                    it.uuid[6] >> 4 == 3 && it.uuid[8] >> 6 == 2,
                    "its UUID is of no known kind"
                );
            }
            LoadCommandVariant::LinkeditData(it) if command.cmd() == macho::LC_CODE_SIGNATURE => {
                signature(&file, it.dataoff.get(LE) as usize).context("its signature is wrong")?;
            }
            _ => {}
        }
    }
    segments(&file)?;
    tables(&file)?;
    let groups = groups.context("its symbols are not grouped")?;
    symbols(&file, groups, libraries)?;
    indirect_symbols(&file, groups)?;
    unwind_index(&file).context("its __unwind_info is wrong")
}

/// Segments adjoin in whole pages, and hold their sections, which have the usual attributes.
fn segments(file: &File) -> Result<()> {
    let is_arm = file.architecture() == object::Architecture::Aarch64;
    let (page, subtype) = if is_arm { (16 << 10, 0) } else { (4 << 10, 3) };
    ensure!(file.macho_header().cpusubtype.get(LE).0 == subtype, "it is for another processor");
    let (mut address, mut offset) = (0, 0);
    let mut free = 32 + u64::from(file.macho_header().sizeofcmds.get(LE));
    for segment in file.segments() {
        let (name, (start, stored)) = (segment.name()?.unwrap_or_default(), segment.file_range());
        ensure!(
            [segment.address(), start] == [address, offset] && segment.size().is_multiple_of(page),
            "'{name}' does not follow the one before"
        );
        let (mut size, mut file_size) = (0, 0);
        for section in file.sections().filter(|it| it.segment_name() == Ok(Some(name))) {
            let (own, inside) = (section.name()?, section.address().wrapping_sub(address));
            let (flags, align) = match own {
                "__text" => (0x8000_0400, 1),
                "__stubs" => (0x8000_0408, 2),
                "__unwind_info" => (0, 4),
                "__eh_frame" => (0x6800_000b, 8),
                "__got" => (6, 8),
                _ if name == "__DWARF" => (macho::S_ATTR_DEBUG.0, 1),
                _ => (section.macho_section().flags.get(LE).0, 1),
            };
            ensure!(
                section.macho_section().flags.get(LE).0 == flags && section.align() >= align,
                "'{own}' has wrong attributes"
            );
            ensure!(
                inside >= size && section.address().is_multiple_of(section.align()),
                "'{own}' is misplaced"
            );
            size = inside + section.size();
            if let Some((at, _)) = section.file_range() {
                ensure!(at == start + inside && at >= free, "'{own}' is stored in a wrong place");
                (file_size, free) = (size.max(1), at + section.size());
            }
        }
        let is_right = match name {
            "__PAGEZERO" => segment.size() == 1 << 32,
            "__LINKEDIT" => {
                segment.size() == stored.next_multiple_of(page)
                    && start + stored == file.data().len() as u64
            }
            "__TEXT" if size == 0 => true,
            _ => {
                [segment.size(), stored]
                    == [size.max(1), file_size].map(|it| it.next_multiple_of(page))
            }
        };
        ensure!(is_right, "'{name}' has another size than what it holds");
        (address, offset) = (address + segment.size(), start + stored);
    }
    Ok(())
}

/// Apple's tools want those of `__LINKEDIT` in this order, aligned, and with no gap between.
fn tables(file: &File) -> Result<()> {
    let mut spans = [[0; 2]; 7];
    for command in file.macho_load_commands()? {
        let command = command?;
        let words = command.raw_data().as_chunks().0;
        let span = |at: usize, size| {
            [u32::from_le_bytes(words[at]), size * u32::from_le_bytes(words[at + 1])]
        };
        match command.cmd() {
            macho::LC_DYLD_INFO_ONLY => {
                spans[..3].copy_from_slice(&[2, 4, 10].map(|at| span(at, 1)))
            }
            macho::LC_SYMTAB => (spans[3], spans[5]) = (span(2, 16), span(4, 1)),
            macho::LC_DYSYMTAB => spans[4] = span(14, 4),
            macho::LC_CODE_SIGNATURE => spans[6] = span(2, 1),
            _ => {}
        }
    }
    let mut next = file.segments().last().map_or(0, |it| it.file_range().0) as u32;
    for (index, [start, size]) in spans.into_iter().enumerate().filter(|it| it.1 != [0; 2]) {
        let align = if index == 6 { 16 } else { 8 };
        ensure!(
            size > 0 && start == next.next_multiple_of(align),
            "a table of __LINKEDIT is misplaced"
        );
        next = start + size;
    }
    Ok(())
}

/// The pages follow each other to the end of the section, and each function starts a row.
fn unwind_index(file: &File) -> Result<()> {
    let Some(section) = file.section_by_name("__unwind_info") else { return Ok(()) };
    let words = section.data()?.as_chunks().0;
    let word = |at: usize| words.get(at / 4).map_or(0, |&word| u32::from_le_bytes(word) as usize);
    let (index, pages) = (word(20), word(24).saturating_sub(1));
    ensure!([0, 4, 12].map(word) == [1, 28, 28] && index == 28 + 4 * word(16), "in its header");
    let last = index + 12 * pages;
    let (mut starts, mut page, mut pads) = (Vec::new(), word(last + 8), last + 12);
    for entry in (index..last).step_by(12) {
        let count = word(page + 4) >> 16;
        ensure!(
            [entry, entry + 4, entry + 8, page].map(word) == [word(page + 8), page, pads, 2]
                && 8 + 8 * count <= 4096,
            "in its index"
        );
        for row in (page + 8..).step_by(8).take(count) {
            starts.push(word(row));
            if word(row + 4) >> 30 & 1 == 1 {
                ensure!(word(pads) == word(row), "in its landing pads");
                pads += 8;
            }
        }
        page += 8 + 8 * count;
    }
    ensure!(
        page as u64 == section.size() && pads == word(last + 8) && starts.is_sorted(),
        "in its pages"
    );
    let base =
        file.segments().find(|it| it.name() == Ok(Some("__TEXT"))).map_or(0, |it| it.address());
    let code = file.section_by_name("__text").context("there is no code")?;
    let is_code = |it: &macho::Section64<LE>| it.flags.get(LE).0 == 0x8000_0400;
    let sections = file.sections().filter(|it| is_code(it.macho_section()));
    let end = sections.map(|it| it.address() + it.size() - base).max();
    ensure!(end == Some(word(last) as u64) && starts.is_sorted_by(|a, b| a < b), "at its end");
    for symbol in file.symbols().filter(|it| it.section_index() == Some(code.index())) {
        let offset = (symbol.address() - base) as usize;
        ensure!(offset == 0 || starts.binary_search(&offset).is_ok(), "about '{}'", symbol.name()?);
    }
    Ok(())
}

fn symbols(file: &File, groups: &macho::DysymtabCommand<LE>, libraries: u16) -> Result<()> {
    let table = file.macho_symbol_table();
    let [exported, imported] = [groups.iextdefsym, groups.iundefsym].map(|it| it.get(LE) as usize);
    let counts =
        [groups.nlocalsym, groups.nextdefsym, groups.nundefsym].map(|it| it.get(LE) as usize);
    ensure!(
        [exported, imported, table.len()]
            == [counts[0], exported + counts[1], imported + counts[2]],
        "the groups of symbols do not adjoin"
    );
    let (mut exports, mut defined, mut mapped) = (Vec::new(), Vec::new(), Vec::new());
    for (index, symbol) in table.iter().enumerate() {
        let name = String::from_utf8_lossy(symbol.name(LE, table.strings())?).into_owned();
        let (address, is_external) = (symbol.n_value(LE), symbol.n_type().0 & macho::N_EXT.0 != 0);
        if symbol.is_stab() {
            let is_placed =
                matches!(symbol.stab(), Some(macho::N_FUN | macho::N_STSYM | macho::N_GSYM));
            mapped.extend((is_placed && !name.is_empty()).then_some((
                name,
                symbol.stab(),
                address,
            )));
            continue;
        }
        ensure!(
            !name.is_empty()
                && is_external == (index >= exported)
                && symbol.is_undefined() == (index >= imported),
            "'{name}' is in the wrong group of symbols"
        );
        if symbol.is_undefined() {
            let library = symbol.n_desc(LE).0 >> 8;
            ensure!((1..=libraries).contains(&library), "'{name}' comes from no library");
            continue;
        }
        let section = file.sections().nth(usize::from(symbol.n_sect()).wrapping_sub(1));
        ensure!(
            (symbol.n_type().typ() == macho::N_SECT) == section.is_some()
                && (symbol.n_desc(LE).0 == macho::REFERENCED_DYNAMICALLY.0)
                    == (name == "__mh_execute_header"),
            "'{name}' has a wrong type"
        );
        let is_code =
            section.as_ref().is_some_and(|it| it.macho_section().flags.get(LE).0 >> 31 == 1);
        if let Some(section) = section {
            let is_inside =
                (section.address()..=section.address() + section.size()).contains(&address);
            ensure!(
                is_inside || name.ends_with("_header") || name == "___dso_handle",
                "'{name}' lies outside its section"
            );
        }
        exports.extend(is_external.then(|| (name.clone(), address)));
        defined.push(match (is_code, is_external) {
            (true, _) => (name, Some(macho::N_FUN), address),
            (false, true) => (name, Some(macho::N_GSYM), 0),
            (false, false) => (name, Some(macho::N_STSYM), address),
        });
    }
    ensure!(mapped.iter().all(|entry| defined.contains(entry)), "the debug map misplaces a symbol");
    let mut tree = super::exports(&object::File::parse(file.data())?)?;
    tree.sort();
    ensure!(tree == exports, "the tree of exports and the symbols differ");
    Ok(())
}

/// Disassemblers and debuggers name the slots and the stubs by these.
fn indirect_symbols(file: &File, groups: &macho::DysymtabCommand<LE>) -> Result<()> {
    let mut listed = 0;
    let mut sections: Vec<_> = file.sections().map(|it| it.macho_section()).collect();
    sections.sort_by_key(|section| section.reserved1.get(LE));
    for section in sections {
        let entry = match section.name() {
            b"__got" => 8,
            b"__stubs" => u64::from(section.reserved2.get(LE)),
            _ => continue,
        };
        ensure!(u64::from(section.reserved1.get(LE)) == listed, "indirect symbols are misplaced");
        listed += section.size(LE).checked_div(entry).context("a stub has no size")?;
    }
    let (start, count) = (groups.indirectsymoff.get(LE) as usize, groups.nindirectsyms.get(LE));
    ensure!(u64::from(count) == listed, "indirect symbols are miscounted");
    let words = file.data().get(start..).unwrap_or_default().as_chunks().0;
    for index in words.iter().take(count as usize).map(|&word| u32::from_le_bytes(word)) {
        let symbol = file.macho_symbol_table().symbol(SymbolIndex(index as usize));
        ensure!(
            index == macho::INDIRECT_SYMBOL_LOCAL.0 || symbol.is_ok_and(Nlist::is_undefined),
            "an indirect symbol is no import"
        );
    }
    Ok(())
}

/// An ad hoc one: a list whose one entry is a directory with the hash of each page before it.
fn signature(file: &File, start: usize) -> Result<()> {
    let (signed, list) = file.data().split_at_checked(start).context("it is past the end")?;
    let word = |of: &[u8], at: usize| {
        of.get(at..)
            .and_then(<[u8]>::first_chunk)
            .map_or(0, |&word| u32::from_be_bytes(word) as usize)
    };
    ensure!(
        start.is_multiple_of(16)
            && [0, 4, 8, 12].map(|at| word(list, at)) == [0xfade_0cc0, list.len(), 1, 0],
        "in its list"
    );
    let directory = list.get(word(list, 16)..).unwrap_or_default();
    let hashes: Vec<u8> = signed.chunks(4096).flat_map(Sha256::digest).collect();
    let text =
        file.segments().find(|it| it.name() == Ok(Some("__TEXT"))).map(|it| it.file_range().1);
    // By offset: the magic number, length, flags, pages, bytes, kind of hash, and the code.
    let expected = [
        (0, 0xfade_0c02),
        (4, directory.len()),
        (12, 0x2_0002),
        (28, hashes.len() / 32),
        (32, signed.len()),
        (36, 0x2002_000c),
        (76, text.unwrap_or(0) as usize),
        (84, usize::from(file.kind() == ObjectKind::Executable)),
    ];
    ensure!(expected.iter().all(|&(at, value)| word(directory, at) == value), "in its directory");
    let name = directory.get(word(directory, 20)..word(directory, 16)).unwrap_or_default();
    let padding = name.iter().rev().take_while(|&&byte| byte == 0).count();
    ensure!(
        word(directory, 20) == 88 && name.first() != Some(&0) && (1..=16).contains(&padding),
        "in its identifier"
    );
    ensure!(directory.get(word(directory, 16)..) == Some(&hashes), "in its hashes");
    Ok(())
}
