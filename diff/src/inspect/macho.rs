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
    let groups = groups.context("its symbols are not grouped")?;
    symbols(&file, groups, libraries)?;
    indirect_symbols(&file, groups)?;
    unwind_index(&file).context("its __unwind_info is wrong")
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
    ensure!(word(last) as u64 >= code.address() + code.size() - base, "at its end");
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
            let is_placed = matches!(symbol.stab(), Some(macho::N_FUN | macho::N_STSYM));
            mapped.extend((is_placed && !name.is_empty()).then_some((name, address)));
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
        if let Some(section) = file.sections().nth(usize::from(symbol.n_sect()).wrapping_sub(1)) {
            let is_inside =
                (section.address()..=section.address() + section.size()).contains(&address);
            ensure!(
                is_inside || name.ends_with("_header") || name == "___dso_handle",
                "'{name}' lies outside its section"
            );
        }
        exports.extend(is_external.then(|| (name.clone(), address)));
        defined.push((name, address));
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
    ensure!(word(directory, 20) >= 88 && matches!(name, [1..=255, .., 0]), "in its identifier");
    ensure!(directory.get(word(directory, 16)..) == Some(&hashes), "in its hashes");
    Ok(())
}
