//! Debug information keeps nothing, describes its own object, and does not move with the image.

use super::draft::{Draft, PROGBITS, Place, Scope, Shelf, by_format, flags};
use super::image::Access;
use super::{Bench, build, objects, same};
use anyhow::{Result, ensure};
use esper::ir::Format;

pub fn describe(bench: &mut Bench) -> Result<()> {
    let (format, mut draft) = (bench.format, Draft::program(bench.target));
    let (name, dropped) = bench.pick(&[("debug_ranges", 1), ("debug_loc", 1), ("debug_addr", 0)]);
    let mut add = |draft: &mut Draft, name: &str| {
        let (dotted, apple) = (format!(".{name}"), format!("__DWARF,__{name}"));
        let header = by_format(
            format,
            (&*dotted, PROGBITS, 0),
            (&dotted, 0, flags::PE_READ),
            (&apple, 0, 0x200_0000),
        );
        let section = draft.section(header, 1, &bench.marker(64));
        draft.symbol("", Scope::Local, Place::Unnamed(section, 0))
    };
    let [table, lines] = [name, "debug_line"].map(|name| add(&mut draft, name));
    let [used, unused, replaced] =
        ["used", "unused", "replaced"].map(|it| draft.add(Shelf::Code, it, &[0x90; 16]));
    let (variable, unnamed) = (draft.add(Shelf::Data, "variable", &[1; 16]), draft.unnamed(used));
    draft.symbols[replaced].scope = Scope::Weak;
    draft.use_all(&["used", "replaced", "variable"]);
    // Code of no size needs no lines.
    draft.add_in(Shelf::Code.header(format), "empty", &[]);
    let lost = draft.named("lost");
    for (at, symbol) in (0..).step_by(8).zip([used, unnamed, variable, unused, replaced, lost]) {
        draft.refer(table, at, draft.pointer(), symbol, 4);
    }
    let offset = by_format(format, if draft.is_arm() { 258 } else { 10 }, 11, 0x04);
    draft.refer(table, 48, offset, lines, 24);
    // Mach-O keeps it only if each function starts a sequence of lines.
    let is_left_out = format == Format::MachO && bench.one_in(4);
    for (at, symbol) in (0..).step_by(8).zip([0, used, unused, replaced]).skip(is_left_out.into()) {
        draft.refer(lines, at, draft.pointer(), symbol, 0);
    }
    draft.symbol("inside", Scope::Local, Place::In(draft.place(table).0, 8));
    let mut dead = bench.functions(&["dead"]);
    let lost_table = bench.marker(64);
    let own = &draft.sections[draft.place(table).0];
    dead.section((&own.name, own.kind, own.flags), 1, &lost_table);

    let image =
        build(&objects(&[&draft, &bench.functions(&["replaced"]), &dead]), &bench.executable())?;
    ensure!(!image.contains(&lost_table), "the debug information of a dead object is linked");
    let table =
        image.section(&format!("{}{name}", if format == Format::MachO { "__" } else { "." }));
    same("whether it is in the image", table.is_ok(), !is_left_out)?;
    same("whether it has symbols", image.symbols.contains_key("inside"), format == Format::Elf)?;
    let Ok(table) = table else { return Ok(()) };
    let [used, variable] =
        [image.address("used")?, image.address("variable")?].map(|it| it - image.slide + 4);
    let found = [0, 8, 16, 24, 32, 40].map(|at| table.read(at, 8));
    same("an address in it", found, [used, used, variable, dropped, dropped, dropped])?;
    same("its section", (table.read(48, 4), table.size, table.access), (24, 64, Access::Unloaded))
}
