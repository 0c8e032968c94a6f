//! DWARF: each function is where its entry says, and its lines are places of its instructions.

use super::{Function, Maker, Slice, container};
use anyhow::{Context, Result, ensure};
use esper::ir::{Linkage, Loc, Op, Unit};
use gimli::{AttributeValue, ColumnType, DwarfSections, LittleEndian, constants::*};
use object::{File, Object, ObjectSymbol, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// The last part of a file's name, a line and a column.
type Place = (String, u64, u64);

struct Subprogram {
    name: String,
    end: u64,
    is_external: bool,
}

#[derive(Default)]
struct Tables {
    /// By address.
    subprograms: FxHashMap<u64, Subprogram>,
    ranges: Vec<Range<u64>>,
    /// Each with its address, and whether a debugger stops there on entering the function.
    rows: Vec<(u64, Place, bool)>,
}

fn last_part(path: &str) -> String {
    path.rsplit('/').next().unwrap_or_default().replace('\0', "\u{fffd}")
}

fn read(file: &File) -> Result<Tables> {
    let sections = DwarfSections::load(|id| container::relocated(file, id.name()))?;
    let dwarf = sections.borrow(|bytes| Slice::new(bytes, LittleEndian));
    let (mut tables, mut headers) = (Tables::default(), dwarf.units());
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let text = |value| anyhow::Ok(dwarf.attr_string(&unit, value)?.to_string_lossy());
        let mut ranges = dwarf.unit_ranges(&unit)?;
        while let Some(range) = ranges.next()? {
            tables.ranges.push(range.begin..range.end);
        }
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            if entry.tag() == DW_TAG_subprogram
                && let Some(name) = entry.attr_value(DW_AT_name)
                && let Some(range) = dwarf.die_ranges(&unit, entry)?.next()?
            {
                let is_external =
                    entry.attr_value(DW_AT_external) == Some(AttributeValue::Flag(true));
                let (name, end) = (text(name)?.into_owned(), range.end);
                tables.subprograms.insert(range.begin, Subprogram { name, end, is_external });
            }
        }
        let Some(mut rows) = unit.line_program.clone().map(|it| it.rows()) else { continue };
        while let Some((header, row)) = rows.next_row()? {
            let Some(line) = row.line().filter(|_| !row.end_sequence()) else { continue };
            let source = text(row.file(header).context("a line is in no file")?.path_name())?;
            let column = match row.column() {
                ColumnType::Column(column) => column.get(),
                ColumnType::LeftEdge => 0,
            };
            let place = (last_part(&source), line.get(), column);
            tables.rows.push((row.address(), place, row.prologue_end()));
        }
    }
    tables.rows.sort_by_key(|row| row.0);
    Ok(tables)
}

pub fn describes(file: &File, unit: &Unit, functions: &[Function], maker: Maker) -> Result<()> {
    let tables = read(file)?;
    let place = |loc: Loc| {
        let source = unit.decls.sources.get(loc.source as usize).filter(|_| loc.is_known())?;
        Some((last_part(&source.name), u64::from(loc.line), u64::from(loc.column)))
    };
    for Function { symbol, name, addresses, .. } in functions {
        let (decl, body) = (&unit.decls[*symbol], unit.body(*symbol).expect("it is defined"));
        let entry = tables.subprograms.get(&addresses.start);
        let entry = entry.with_context(|| format!("no debug information describes '{name}'"))?;
        let is_covered = |it: &Range<u64>| it.start <= addresses.start && addresses.end <= it.end;
        ensure!(
            entry.end == addresses.end && tables.ranges.iter().any(is_covered),
            "the debug information has another extent for '{name}'"
        );
        ensure!(
            entry.is_external == (decl.linkage != Linkage::Private),
            "the debug information has another linkage for '{name}'"
        );
        let first = |address| tables.rows.partition_point(|row| row.0 < address);
        let rows = &tables.rows[first(addresses.start)..first(addresses.end)];

        // No compiler drops a call in the first block, unless an earlier one never returns.
        let insts = &body.blocks.values().next().expect("a function has a block").insts;
        let call = insts.iter().find(|&&inst| matches!(body[inst], Op::Call(_)));
        if let Some((source, line, _)) = call.and_then(|&call| place(body.loc(call))) {
            ensure!(
                rows.iter().any(|(_, place, _)| place.0 == source && place.1 == line),
                "the line of the first call in '{name}' is missing: {source}:{line}"
            );
        }
        if maker == Maker::Outside {
            continue;
        }
        ensure!(entry.name == *name, "the debug information has another name for '{name}'");
        let locs = body.blocks.values().flat_map(|block| {
            block.insts.iter().map(|&inst| body.loc(inst)).chain([block.terminator_loc])
        });
        let places: FxHashSet<Place> = locs.chain([decl.loc]).filter_map(place).collect();
        for (index, (_, place, ends_prologue)) in rows.iter().enumerate() {
            ensure!(places.contains(place), "'{name}' has nothing at {place:?}");
            ensure!(*ends_prologue == (index == 1), "the prologue of '{name}' ends elsewhere");
        }
    }
    Ok(())
}

/// After a link, each described function has a symbol, or the address of dropped code.
pub fn points_at_functions(file: &File) -> Result<()> {
    let functions = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
    let starts: FxHashSet<u64> = functions.map(|symbol| symbol.address()).collect();
    let mut described = read(file)?.subprograms;
    described.retain(|&start, _| start > 1);
    ensure!(
        described.is_empty() != file.has_debug_symbols(),
        "the debug information is of dropped code"
    );
    for (start, Subprogram { name, .. }) in described {
        ensure!(starts.contains(&start), "the debug information misplaces '{name}'");
    }
    Ok(())
}
