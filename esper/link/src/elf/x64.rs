//! x86-64, as its System V ABI defines it.

use super::machine::{Base, LoaderKinds, Machine, Operand::*, Slot, relocations};
use crate::field::{Field, Range};
use esper_ir::Target;
use object::elf::{self, RelocationType};

pub static MACHINE: Machine = Machine {
    target: Target::X86_64Linux,
    number: elf::EM_X86_64,
    page: 4 << 10,
    interpreter: "/lib64/ld-linux-x86-64.so.2",
    filler: 0xcc,
    has_addend_in_slot: false,
    skips_missing_calls: false,
    // jmp [rip + slot]
    plt_entry: (&[0xff, 0x25, 0, 0, 0, 0, 0xcc, 0xcc], &[(2, elf::R_X86_64_PC32, -4)]),
    block_from_thread_pointer: |size, align| size.next_multiple_of(align).wrapping_neg(),
    relax,
    rule,
    name,
    loader: LoaderKinds {
        absolute: elf::R_X86_64_64,
        relative: elf::R_X86_64_RELATIVE,
        indirect: elf::R_X86_64_IRELATIVE,
        address_slot: elf::R_X86_64_GLOB_DAT,
        call_slot: elf::R_X86_64_JUMP_SLOT,
        copy: elf::R_X86_64_COPY,
        module: elf::R_X86_64_DTPMOD64,
        block_offset: elf::R_X86_64_DTPOFF64,
        thread_offset: elf::R_X86_64_TPOFF64,
        descriptor: elf::R_X86_64_TLSDESC,
    },
};

fn relax(kind: RelocationType, before: [u8; 2]) -> Option<[u8; 2]> {
    match (kind, before) {
        // mov becomes lea.
        (elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX, [0x8b, modrm]) => {
            Some([0x8d, modrm])
        }
        // An indirect call or jump becomes a direct one, behind a byte that does nothing.
        (elf::R_X86_64_GOTPCRELX, [0xff, 0x15]) => Some([0x67, 0xe8]),
        (elf::R_X86_64_GOTPCRELX, [0xff, 0x25]) => Some([0x90, 0xe9]),
        _ => None,
    }
}

relocations! {
    R_X86_64_NONE | R_X86_64_TLSDESC_CALL => Nothing, Base::Zero, Field::NONE;
    R_X86_64_64 => Address, Base::Zero, Field::WORD;
    R_X86_64_32 => Address, Base::Zero, Field::U32;
    R_X86_64_32S => Address, Base::Zero, Field::I32;
    R_X86_64_16 => Address, Base::Zero, Field::Bytes(2, Range::Either);
    R_X86_64_8 => Address, Base::Zero, Field::Bytes(1, Range::Either);
    R_X86_64_PC64 => Address, Base::Here, Field::WORD;
    R_X86_64_PC32 => Address, Base::Here, Field::I32;
    R_X86_64_PC16 => Address, Base::Here, Field::Bytes(2, Range::Signed);
    R_X86_64_PC8 => Address, Base::Here, Field::Bytes(1, Range::Signed);
    R_X86_64_PLT32 => Call, Base::Here, Field::I32;
    R_X86_64_PLTOFF64 => Call, Base::Got, Field::WORD;
    R_X86_64_SIZE32 => Size, Base::Zero, Field::U32;
    R_X86_64_SIZE64 => Size, Base::Zero, Field::WORD;

    R_X86_64_GOTPCREL | R_X86_64_GOTPCRELX | R_X86_64_REX_GOTPCRELX | R_X86_64_CODE_4_GOTPCRELX
        => Got(Slot::Address), Base::Here, Field::I32;
    R_X86_64_GOTPCREL64 => Got(Slot::Address), Base::Here, Field::WORD;
    R_X86_64_GOT32 => Got(Slot::Address), Base::Got, Field::I32;
    R_X86_64_GOT64 | R_X86_64_GOTPLT64 => Got(Slot::Address), Base::Got, Field::WORD;
    R_X86_64_GOTOFF64 => Address, Base::Got, Field::WORD;
    R_X86_64_GOTPC32 => GotStart, Base::Here, Field::I32;
    R_X86_64_GOTPC64 => GotStart, Base::Here, Field::WORD;

    R_X86_64_TPOFF32 => ThreadOffset, Base::Zero, Field::I32;
    R_X86_64_TPOFF64 => ThreadOffset, Base::Zero, Field::WORD;
    R_X86_64_DTPOFF32 => BlockOffset, Base::Zero, Field::I32;
    R_X86_64_DTPOFF64 => BlockOffset, Base::Zero, Field::WORD;
    R_X86_64_GOTTPOFF | R_X86_64_CODE_4_GOTTPOFF | R_X86_64_CODE_6_GOTTPOFF
        => Got(Slot::ThreadOffset), Base::Here, Field::I32;
    R_X86_64_TLSGD => Got(Slot::ModuleAndOffset), Base::Here, Field::I32;
    R_X86_64_TLSLD => Got(Slot::Module), Base::Here, Field::I32;
    R_X86_64_GOTPC32_TLSDESC | R_X86_64_CODE_4_GOTPC32_TLSDESC
        => Got(Slot::Descriptor), Base::Here, Field::I32;

    @refused R_X86_64_COPY R_X86_64_GLOB_DAT R_X86_64_JUMP_SLOT R_X86_64_RELATIVE R_X86_64_DTPMOD64
        R_X86_64_TLSDESC R_X86_64_IRELATIVE R_X86_64_RELATIVE64
}
