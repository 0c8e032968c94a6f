//! Writes drafts and archives. Nothing is checked, since some are meant to be wrong.

use super::draft::{Draft, FUNCTION, HIDDEN, Place, Relocation, Scope, Section, flags};
use esper::ir::Format;
use object::{elf, macho};

/// Appends numbers, each in so many bytes.
pub fn put(out: &mut Vec<u8>, fields: &[(usize, u64)]) {
    for (width, value) in fields {
        out.extend_from_slice(&value.to_le_bytes()[..*width]);
    }
}

fn put_name(out: &mut Vec<u8>, name: &str, width: usize) {
    let end = out.len() + width;
    out.extend_from_slice(name.as_bytes());
    out.resize(end, 0);
}

/// Appends `bytes`, and says where they are.
fn append(out: &mut Vec<u8>, bytes: &[u8]) -> u64 {
    out.resize(out.len().next_multiple_of(8), 0);
    out.extend_from_slice(bytes);
    (out.len() - bytes.len()) as u64
}

fn add_string(strings: &mut Vec<u8>, name: &str) -> u64 {
    strings.extend_from_slice(name.as_bytes());
    strings.push(0);
    (strings.len() - name.len() - 1) as u64
}

pub fn store(bytes: &mut [u8], offset: u64, width: usize, value: i64) {
    if let Some(field) = bytes.get_mut(offset as usize..offset as usize + width) {
        field.copy_from_slice(&value.to_le_bytes()[..width]);
    }
}

/// A member of an archive: its name, its bytes, and the names that the index lists for it.
pub type Member = (String, Vec<u8>, Vec<String>);

/// It has no index if no member has names.
pub fn archive(members: &[Member]) -> Vec<u8> {
    let member = |name: &str, bytes: &[u8]| {
        let header = format!("{name:16}{0:<12}{0:<6}{0:<6}{1:<8}{2:<10}`\n", 0, 644, bytes.len());
        [header.as_bytes(), bytes, &b"\n"[..bytes.len() % 2]].concat()
    };
    let names: Vec<&String> = members.iter().flat_map(|member| &member.2).collect();
    let strings: String = names.iter().map(|name| format!("{name}\0")).collect();
    let start = 8 + 60 + (4 + 4 * names.len() + strings.len()).next_multiple_of(2);
    let (mut index, mut rest) = ((names.len() as u32).to_be_bytes().to_vec(), Vec::new());
    for (name, bytes, names) in members {
        index.extend(((start + rest.len()) as u32).to_be_bytes().repeat(names.len()));
        rest.extend_from_slice(&member(&format!("{name}/"), bytes));
    }
    index.extend(strings.bytes());
    let index = if names.is_empty() { Vec::new() } else { member("/", &index) };
    [&b"!<arch>\n"[..], &index, &rest].concat()
}

impl Draft {
    pub fn bytes(&self) -> Vec<u8> {
        match self.target.format() {
            Format::Coff => self.coff(),
            Format::MachO => self.macho(),
            _ => self.elf(),
        }
    }

    pub fn member(&self, name: &str) -> Member {
        let defined = self.symbols.iter().filter(|it| it.place != Place::Undefined);
        let names = defined.filter(|it| it.scope != Scope::Local).map(|it| it.name.clone());
        (name.to_owned(), self.bytes(), names.collect())
    }

    fn addend(&self, relocation: &Relocation) -> i64 {
        match self.symbols.get(relocation.symbol).map(|symbol| symbol.place) {
            Some(Place::Unnamed(_, offset)) => relocation.addend + offset as i64,
            _ => relocation.addend,
        }
    }

    fn elf(&self) -> Vec<u8> {
        let mut order: Vec<usize> = (0..self.symbols.len()).collect();
        order.sort_by_key(|&symbol| self.symbols[symbol].scope != Scope::Local);
        let locals = order.partition_point(|&symbol| self.symbols[symbol].scope == Scope::Local);
        let (mut strings, mut symbols, mut numbers) = (vec![0], vec![0; 24], vec![0; order.len()]);
        for (number, &index) in (1..).zip(&order) {
            let it = &self.symbols[index];
            let (kind, section, value) = match it.place {
                Place::In(section, offset) => (it.kind, section as u64 + 1, offset),
                Place::Unnamed(section, _) => (elf::STT_SECTION.0, section as u64 + 1, 0),
                Place::Absolute(value) => (it.kind, elf::SHN_ABS.0.into(), value),
                Place::Common(align) => (it.kind, elf::SHN_COMMON.0.into(), align),
                Place::Undefined | Place::Alias(_) => (it.kind, 0, 0),
            };
            let info = (it.scope as u64) << 4 | u64::from(kind) | u64::from(it.flags);
            let name = add_string(&mut strings, &it.name);
            put(&mut symbols, &[(4, name), (1, info), (1, it.visibility.into()), (2, section)]);
            put(&mut symbols, &[(8, value), (8, it.size)]);
            numbers[index] = number;
        }
        let past = |symbol: usize| (symbol as u64).wrapping_add(1);
        let number = |symbol: usize| numbers.get(symbol).copied().unwrap_or(past(symbol));

        let (mut out, mut headers, mut later) = (vec![0; 64], vec![0; 64], Vec::new());
        let header = |to: &mut Vec<u8>, fields: [u64; 10]| {
            let widths = [4, 4, 8, 8, 8, 8, 4, 4, 8, 8];
            put(to, &std::array::from_fn::<_, 10, _>(|at| (widths[at], fields[at])));
        };
        let table = self.sections.len() as u64 + 1;
        for (index, it) in (1..).zip(&self.sections) {
            let (name, at) = (add_string(&mut strings, &it.name), append(&mut out, &it.bytes));
            let (link, info) = match it.kind == elf::SHT_GROUP.0 {
                true => (table, number(it.info)),
                false => (it.leader.map_or(0, |it| it as u64 + 1), it.info as u64),
            };
            let kind = it.kind.into();
            header(&mut headers, [name, kind, it.flags, 0, at, it.size, link, info, it.align, 0]);
            let mut entries = Vec::new();
            for entry in &it.relocations {
                let (kind, addend) = (entry.kind.into(), self.addend(entry) as u64);
                let symbol = number(entry.symbol);
                put(&mut entries, &[(8, entry.offset), (4, kind), (4, symbol), (8, addend)]);
            }
            if !entries.is_empty() {
                let (at, size) = (append(&mut out, &entries), entries.len() as u64);
                header(&mut later, [0, 4, 0, 0, at, size, table, index, 8, 24]);
            }
        }
        let (at, size) = (append(&mut out, &symbols), symbols.len() as u64);
        header(&mut headers, [0, 2, 0, 0, at, size, table + 1, locals as u64 + 1, 8, 24]);
        let (at, size) = (append(&mut out, &strings), strings.len() as u64);
        header(&mut headers, [0, 3, 0, 0, at, size, 0, 0, 1, 0]);
        headers.extend(later);

        let (at, count) = (append(&mut out, &headers), headers.len() as u64 / 64);
        let machine = if self.is_arm() { elf::EM_AARCH64 } else { elf::EM_X86_64 };
        let mut start = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
        put(&mut start, &[(2, 1), (2, machine.0.into()), (4, 1), (8, 0), (8, 0), (8, at), (4, 0)]);
        put(&mut start, &[(2, 64), (4, 0), (2, 64), (2, count), (2, table + 1)]);
        out[..64].copy_from_slice(&start);
        out
    }

    /// What COFF's symbols cannot say.
    fn directives(&self) -> Option<Section> {
        let mut text = String::new();
        for it in &self.symbols {
            if let Place::Common(align @ 1..) = it.place {
                text += &format!(" -aligncomm:\"{}\",{}", it.name, align.ilog2());
            }
            if it.visibility == HIDDEN {
                text += &format!(" -exclude-symbols:{}", it.name);
            }
        }
        let mut other = Draft::new(self.target);
        other.section((".drectve", 0, flags::PE_READ), 1, text.as_bytes());
        other.sections.pop().filter(|_| !text.is_empty())
    }

    /// The table of symbols, in which those of the sections come first, and the number of each.
    fn coff_symbols(&self, sections: &[&Section], strings: &mut Vec<u8>) -> (Vec<u8>, Vec<u64>) {
        let mut out = Vec::new();
        let mut symbol =
            |out: &mut Vec<u8>, name: &str, [value, section, kind, class, more]: [u64; 5]| {
                match name.len() {
                    ..=8 => put_name(out, name, 8),
                    _ => put(out, &[(4, 0), (4, add_string(strings, name))]),
                }
                put(out, &[(4, value), (2, section), (2, kind), (1, class), (1, more)]);
            };
        let [external, local, weak, absolute] = [2, 3, 105, 0xffff];
        for (number, it) in (1..).zip(sections) {
            symbol(&mut out, &it.name, [0, number, 0, local, 1]);
            let leader = it.leader.map_or(0, |it| it as u64 + 1);
            put(&mut out, &[(4, it.size), (8, 0), (2, leader), (4, it.info as u64)]);
        }
        let mut numbers: Vec<u64> = Vec::new();
        for it in &self.symbols {
            let (next, kind) = (out.len() as u64 / 18, if it.kind == FUNCTION { 0x20 } else { 0 });
            let (value, section) = match it.place {
                Place::Unnamed(section, _) => {
                    numbers.push(2 * section as u64);
                    continue;
                }
                Place::In(section, offset) => (offset, section as u64 + 1),
                Place::Absolute(value) => (value, absolute),
                Place::Common(_) => (it.size, 0),
                _ => (0, if it.scope == Scope::Weak { absolute } else { 0 }),
            };
            if it.scope != Scope::Weak {
                let class = if it.scope == Scope::Local { local } else { external };
                symbol(&mut out, &it.name, [value, section, kind, class, 0]);
                numbers.push(next);
                continue;
            }
            let default = if let Place::Alias(other) = it.place { numbers[other] } else { next };
            symbol(&mut out, &format!(".weak.{}", it.name), [value, section, 0, external, 0]);
            symbol(&mut out, &it.name, [0, 0, kind, weak, 1]);
            put(&mut out, &[(4, default), (6, 1), (8, 0)]);
            numbers.push(next + 1);
        }
        (out, numbers)
    }

    fn coff(&self) -> Vec<u8> {
        let directives = self.directives();
        let sections: Vec<&Section> = self.sections.iter().chain(&directives).collect();
        let (mut strings, mut headers) = (vec![0; 4], Vec::new());
        let (symbols, numbers) = self.coff_symbols(&sections, &mut strings);
        let mut out = vec![0; 20 + 40 * sections.len()];
        for it in &sections {
            let (mut bytes, mut entries) = (it.bytes.clone(), Vec::new());
            for entry in &it.relocations {
                let width = [(0, 0), (1, 8), (10, 2)].into_iter().find(|it| it.0 == entry.kind);
                store(&mut bytes, entry.offset, width.map_or(4, |it| it.1), self.addend(entry));
                let symbol = numbers.get(entry.symbol).copied().unwrap_or(entry.symbol as u64);
                put(&mut entries, &[(4, entry.offset), (4, symbol), (2, entry.kind.into())]);
            }
            let name = match it.name.len() {
                ..=8 => it.name.clone(),
                _ => format!("/{}", add_string(&mut strings, &it.name)),
            };
            put_name(&mut headers, &name, 8);
            let at = if bytes.is_empty() { 0 } else { append(&mut out, &bytes) };
            let flags = it.flags | u64::from(it.align.ilog2() + 1) << 20;
            put(&mut headers, &[(8, 0), (4, it.size), (4, at), (8, append(&mut out, &entries))]);
            put(&mut headers, &[(4, it.relocations.len() as u64), (4, flags)]);
        }
        let (at, count) = (append(&mut out, &symbols), symbols.len() as u64 / 18);
        put(&mut out, &[(4, strings.len() as u64)]);
        out.extend_from_slice(&strings[4..]);
        let mut start = Vec::new();
        put(&mut start, &[(2, 0x8664), (6, sections.len() as u64), (4, at), (8, count)]);
        start.extend(headers);
        out[..start.len()].copy_from_slice(&start);
        out
    }

    /// The contents of a section, with the addends, and its table of relocations.
    fn macho_contents(&self, index: usize, numbers: &[u64]) -> (Vec<u8>, Vec<u8>) {
        let (mut bytes, mut entries) = (self.sections[index].bytes.clone(), Vec::new());
        for entry in &self.sections[index].relocations {
            let (kind, mut addend) = (u64::from(entry.kind), self.addend(entry));
            let target = match self.symbols.get(entry.symbol).map(|it| it.place) {
                Some(Place::Unnamed(section, _)) => {
                    let from =
                        if kind & 1 == 1 { self.address(index) + entry.offset + 4 } else { 0 };
                    addend += self.address(section).wrapping_sub(from) as i64;
                    section as u64 + 1
                }
                _ => numbers.get(entry.symbol).copied().unwrap_or(entry.symbol as u64) | 1 << 27,
            };
            let is_instruction = self.is_arm() && kind >= 0x20;
            if is_instruction && addend != 0 {
                put(&mut entries, &[(4, entry.offset), (3, addend as u64), (1, 0xa4)]);
            } else if !is_instruction {
                store(&mut bytes, entry.offset, 1 << (kind >> 1 & 3), addend);
            }
            put(&mut entries, &[(4, entry.offset), (4, kind << 24 | target)]);
        }
        (bytes, entries)
    }

    fn macho(&self) -> Vec<u8> {
        let (mut strings, mut symbols, mut numbers) = (vec![0], Vec::new(), Vec::new());
        for it in &self.symbols {
            numbers.push(symbols.len() as u64 / 16);
            let (kind, section, more, value) = match it.place {
                Place::Unnamed(..) => continue,
                Place::In(section, at) => {
                    (macho::N_SECT, section + 1, 0, self.address(section) + at)
                }
                Place::Absolute(value) => (macho::N_ABS, 0, 0, value),
                Place::Common(align) => (macho::N_UNDF, 0, align.max(1).ilog2() << 8, it.size),
                Place::Alias(_) => (macho::N_INDR, 0, 0, 0),
                Place::Undefined => (macho::N_UNDF, 0, 0, 0),
            };
            let weak =
                if it.place == Place::Undefined { macho::N_WEAK_REF } else { macho::N_WEAK_DEF };
            let flags = it.flags | more as u16 | if it.scope == Scope::Weak { weak.0 } else { 0 };
            let hidden = if it.visibility == HIDDEN { macho::N_PEXT.0 } else { 0 };
            let kind = kind.0 | hidden | u8::from(it.scope != Scope::Local);
            put(&mut symbols, &[(4, add_string(&mut strings, &it.name)), (1, kind.into())]);
            put(&mut symbols, &[(1, section as u64), (2, flags.into()), (8, value)]);
        }
        let count = self.sections.len() as u64;
        let (size, mut start) = (72 + 80 * count, Vec::new());
        let (cpu, subtype) = if self.is_arm() { (0x100_000c, 0) } else { (0x100_0007, 3) };
        let flags = if self.is_split { macho::MH_SUBSECTIONS_VIA_SYMBOLS.0 } else { 0 };
        put(&mut start, &[(4, macho::MH_MAGIC_64.into()), (4, cpu), (4, subtype), (4, 1), (4, 2)]);
        put(&mut start, &[(4, size + 24), (8, flags.into()), (4, 0x19), (4, size)]);
        start.resize(start.len() + 56, 0);
        put(&mut start, &[(8, count)]);

        let mut out = vec![0; 32 + size as usize + 24];
        for (index, it) in self.sections.iter().enumerate() {
            let (bytes, entries) = self.macho_contents(index, &numbers);
            let (segment, name) = it.name.split_once(',').expect("it is a name for Mach-O");
            put_name(&mut start, name, 16);
            put_name(&mut start, segment, 16);
            put(
                &mut start,
                &[(8, self.address(index)), (8, it.size), (4, append(&mut out, &bytes))],
            );
            put(&mut start, &[(4, it.align.ilog2().into()), (4, append(&mut out, &entries))]);
            put(
                &mut start,
                &[(4, entries.len() as u64 / 8), (8, it.flags | u64::from(it.kind)), (8, 0)],
            );
        }
        put(
            &mut start,
            &[(4, 2), (4, 24), (4, append(&mut out, &symbols)), (4, symbols.len() as u64 / 16)],
        );
        put(&mut start, &[(4, append(&mut out, &strings)), (4, strings.len() as u64)]);
        out[..start.len()].copy_from_slice(&start);
        out
    }
}
