//! The two programs with which dyld fills in addresses. All imports are bound at load time.

use super::output::Linker;
use super::plan::Spot;
use crate::bytes::Put;
use gimli::leb128::write::Leb128;
use object::macho;

impl Linker<'_, '_> {
    /// The number of the segment that holds an address, and the offset there.
    fn in_segment(&self, address: u64) -> (u8, u64) {
        let segments = &self.layout.segments;
        let index = segments.partition_point(|segment| segment.address <= address) - 1;
        (index as u8 + u8::from(self.plan.is_executable), address - segments[index].address)
    }

    pub fn put_rebases(&self, out: &mut Vec<u8>) {
        let place = |&spot: &Spot| self.in_segment(self.spot(spot));
        let mut places: Vec<(u8, u64)> = self.plan.rebases.iter().map(place).collect();
        if places.is_empty() {
            return;
        }
        places.sort_unstable();
        out.push(macho::REBASE_OPCODE_SET_TYPE_IMM.0 | macho::REBASE_TYPE_POINTER.0);
        for run in places.chunk_by(|a, b| (a.0, a.1 + 8) == *b) {
            let (segment, offset) = run[0];
            out.put(&[macho::REBASE_OPCODE_SET_SEGMENT_AND_OFFSET_ULEB.0 | segment]).uleb(offset);
            out.put(&[macho::REBASE_OPCODE_DO_REBASE_ULEB_TIMES.0]).uleb(run.len() as u64);
        }
        out.push(macho::REBASE_OPCODE_DONE.0);
    }

    pub fn put_binds(&self, out: &mut Vec<u8>) {
        let mut binds = self.plan.binds.clone();
        if binds.is_empty() {
            return;
        }
        binds.sort_by_key(|&(symbol, ..)| symbol);
        out.push(macho::BIND_OPCODE_SET_TYPE_IMM.0 | macho::BIND_TYPE_POINTER.0);
        let mut current = 0;
        for of_symbol in binds.chunk_by(|a, b| a.0 == b.0) {
            let symbol = of_symbol[0].0;
            let ordinal = self.plan.ordinal(self.program, symbol);
            out.put(&[macho::BIND_OPCODE_SET_DYLIB_ORDINAL_ULEB.0]).uleb(ordinal.into());
            let flags = if self.live.required.contains(symbol) {
                0
            } else {
                macho::BIND_SYMBOL_FLAGS_WEAK_IMPORT.0
            };
            out.push(macho::BIND_OPCODE_SET_SYMBOL_TRAILING_FLAGS_IMM.0 | flags);
            out.put(self.program.symbols[symbol].name).push(0);
            for &(_, addend, spot) in of_symbol {
                if std::mem::replace(&mut current, addend) != addend {
                    out.put(&[macho::BIND_OPCODE_SET_ADDEND_SLEB.0])
                        .put(Leb128::signed(addend).bytes());
                }
                let (segment, offset) = self.in_segment(self.spot(spot));
                out.put(&[macho::BIND_OPCODE_SET_SEGMENT_AND_OFFSET_ULEB.0 | segment]).uleb(offset);
                out.push(macho::BIND_OPCODE_DO_BIND.0);
            }
        }
        out.push(macho::BIND_OPCODE_DONE.0);
    }
}
