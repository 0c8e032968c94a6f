//! The headers and tables of a PE image, of which Wine checks much less than Windows does.

use anyhow::{Context, Result, ensure};
use object::read::pe::PeFile64;
use object::{LittleEndian as LE, Object, ObjectSymbol, pe};
use rustc_hash::FxHashSet;

pub fn check(bytes: &[u8]) -> Result<()> {
    let file = PeFile64::parse(bytes)?;
    headers(&file)?;
    functions(&file)?;
    imports(&file)?;
    exports(&file)?;
    base_relocations(&file)
}

fn headers(file: &PeFile64) -> Result<()> {
    let (header, optional) = (&file.nt_headers().file_header, &file.nt_headers().optional_header);
    let (page, sector) = (optional.section_alignment.get(LE), optional.file_alignment.get(LE));
    let mut stored = optional.size_of_headers.get(LE);
    let (mut address, mut code, mut data) = (stored.next_multiple_of(page), 0, 0);
    for section in file.section_table().iter() {
        let (name, flags) =
            (String::from_utf8_lossy(section.raw_name()), section.characteristics.get(LE));
        let (offset, size) =
            (section.pointer_to_raw_data.get(LE), section.size_of_raw_data.get(LE));
        ensure!(
            section.virtual_address.get(LE) == address,
            "'{name}' does not follow the one before"
        );
        ensure!(
            offset == if size == 0 { 0 } else { stored } && (offset | size).is_multiple_of(sector),
            "'{name}' is stored in a wrong place"
        );
        let (runs, is_written) =
            (flags.contains(pe::IMAGE_SCN_MEM_EXECUTE), flags.contains(pe::IMAGE_SCN_MEM_WRITE));
        ensure!(
            flags.contains(pe::IMAGE_SCN_MEM_READ)
                && runs == flags.contains(pe::IMAGE_SCN_CNT_CODE)
                && runs != flags.contains(pe::IMAGE_SCN_CNT_INITIALIZED_DATA)
                && flags.contains(pe::IMAGE_SCN_MEM_DISCARDABLE)
                    == (name == ".reloc" || name.starts_with('/'))
                && !(is_written && (runs || matches!(&*name, ".rdata" | ".pdata" | ".reloc"))),
            "'{name}' has wrong permissions"
        );
        address = (address + section.virtual_size.get(LE)).next_multiple_of(page);
        stored += size;
        code += if runs { size } else { 0 };
        data += if flags.contains(pe::IMAGE_SCN_CNT_INITIALIZED_DATA) { size } else { 0 };
    }
    let sizes = [optional.size_of_image, optional.size_of_code, optional.size_of_initialized_data];
    ensure!(sizes.map(|it| it.get(LE)) == [address, code, data], "the headers' sizes are wrong");
    let strings = header.pointer_to_symbol_table.get(LE) + 18 * header.number_of_symbols.get(LE);
    let rest = file.data().get(strings as usize..).unwrap_or_default();
    ensure!(
        header.pointer_to_symbol_table.get(LE) == stored
            && rest.starts_with(&(rest.len() as u32).to_le_bytes()),
        "the symbols and their names do not end the file"
    );
    let table = file.section_table().iter().as_slice().as_ptr_range();
    let used = (table.end.addr() - file.data().as_ptr().addr()) as u32;
    ensure!(
        optional.size_of_headers.get(LE) == used.next_multiple_of(sector),
        "the headers have another size"
    );

    let protections = pe::IMAGE_DLLCHARACTERISTICS_DYNAMIC_BASE
        | pe::IMAGE_DLLCHARACTERISTICS_HIGH_ENTROPY_VA
        | pe::IMAGE_DLLCHARACTERISTICS_NX_COMPAT;
    let kind = pe::IMAGE_FILE_EXECUTABLE_IMAGE | pe::IMAGE_FILE_LARGE_ADDRESS_AWARE;
    ensure!(
        optional.dll_characteristics.get(LE).contains(protections)
            && header.characteristics.get(LE).contains(kind),
        "the headers lack a flag"
    );
    ensure!(
        optional.size_of_stack_commit.get(LE) <= optional.size_of_stack_reserve.get(LE)
            && optional.size_of_heap_commit.get(LE) <= optional.size_of_heap_reserve.get(LE)
            && optional.image_base.get(LE).is_multiple_of(1 << 16),
        "the headers ask for memory that cannot be had"
    );
    Ok(())
}

fn directory<'a>(file: &PeFile64<'a>, index: usize) -> Result<&'a [u8]> {
    let data = file.data_directory(index).map(|it| it.data(file.data(), &file.section_table()));
    Ok(data.transpose()?.unwrap_or_default())
}

/// The unwinder searches this table by halves.
fn functions(file: &PeFile64) -> Result<()> {
    let base = file.relative_address_base();
    let starts: FxHashSet<u64> = file.symbols().map(|symbol| symbol.address()).collect();
    let (entries, rest) = directory(file, pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION)?.as_chunks::<12>();
    ensure!(rest.is_empty(), "the table of functions has a wrong size");
    let mut covered = 0;
    for entry in entries {
        let [start, end, codes] = [0, 1, 2].map(|at| u32::from_le_bytes(entry.as_chunks().0[at]));
        ensure!(covered <= start && start < end, "the table of functions is out of order");
        ensure!(starts.contains(&(base + u64::from(start))), "an unwind entry is for no symbol");
        let version = file.section_table().pe_data_at(file.data(), codes).and_then(<[u8]>::first);
        ensure!(
            codes.is_multiple_of(4) && version.is_some_and(|it| it & 7 == 1),
            "unwind codes are misplaced"
        );
        covered = end;
    }
    Ok(())
}

fn imports(file: &PeFile64) -> Result<()> {
    let Some(table) = file.import_table()? else { return Ok(()) };
    let slots = file.data_directory(pe::IMAGE_DIRECTORY_ENTRY_IAT).context("it lists no slots")?;
    let ((mut next, size), mut count) = (slots.address_range(), 1);
    let (end, mut descriptors) = (next + size, table.descriptors()?);
    while let Some(descriptor) = descriptors.next()? {
        ensure!(descriptor.first_thunk.get(LE) == next, "the slots of two DLLs do not adjoin");
        let mut thunks = table.thunks(descriptor.original_first_thunk.get(LE))?;
        let mut slots = table.thunks(next)?;
        ensure!(
            (next | descriptor.original_first_thunk.get(LE)).is_multiple_of(8),
            "a list of imports is not aligned"
        );
        while let Some(thunk) = thunks.next::<pe::ImageNtHeaders64>()? {
            let (entry, slot) = (thunk.0.get(LE), slots.next::<pe::ImageNtHeaders64>()?);
            ensure!(
                slot.map(|it| it.0.get(LE)) == Some(entry)
                    && (entry as i64 <= 0 || entry.is_multiple_of(2)),
                "an import's name is misplaced"
            );
            next += 8;
        }
        (next, count) = (next + 8, count + 1);
    }
    let listed = directory(file, pe::IMAGE_DIRECTORY_ENTRY_IMPORT)?.len();
    ensure!(
        next == end && listed == count * size_of::<pe::ImageImportDescriptor>(),
        "the tables of imports have wrong sizes"
    );
    Ok(())
}

/// The loader searches the names by halves.
fn exports(file: &PeFile64) -> Result<()> {
    let Some(table) = file.export_table()? else { return Ok(()) };
    let names = table.name_iter().map(|(pointer, _)| table.name_from_pointer(pointer));
    let names = names.collect::<object::Result<Vec<_>>>()?;
    ensure!(!names.is_empty() && names.is_sorted_by(|a, b| a < b), "the exports are out of order");
    Ok(())
}

/// Wine mostly loads an image where it asks to be, so that these go unused.
fn base_relocations(file: &PeFile64) -> Result<()> {
    let sections = file.section_table();
    let blocks = file.data_directories().relocation_blocks(file.data(), &sections)?;
    for block in blocks.into_iter().flatten() {
        let block = block?;
        ensure!(block.virtual_address().is_multiple_of(4096), "a block of relocations is no page");
        ensure!(block.size().is_multiple_of(4), "a block of relocations is not aligned");
        for relocation in block {
            let word = sections.pe_data_at(file.data(), relocation.virtual_address);
            let word =
                word.and_then(<[u8]>::first_chunk).context("a relocation is in no section")?;
            // It may have any addend, but is not null.
            ensure!(
                relocation.typ == pe::IMAGE_REL_BASED_DIR64 && u64::from_le_bytes(*word) != 0,
                "a relocation is not of an address"
            );
        }
    }
    Ok(())
}
