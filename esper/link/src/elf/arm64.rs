//! arm64, as "ELF for the Arm 64-bit Architecture" defines it.

use super::machine::{Base, LoaderKinds, Machine, Operand::*, Slot, relocations};
use crate::field::{ADRP, Field, Range, branch, in_page};
use esper_ir::Target;
use object::elf;

pub static MACHINE: Machine = Machine {
    target: Target::Arm64Linux,
    number: elf::EM_AARCH64,
    page: 64 << 10,
    interpreter: "/lib/ld-linux-aarch64.so.1",
    filler: 0,
    has_addend_in_slot: true,
    skips_missing_calls: true,
    // adrp x16, slot; ldr x17, [x16, slot]; br x17
    plt_entry: (
        &[0x10, 0, 0, 0x90, 0x11, 0x02, 0x40, 0xf9, 0x20, 0x02, 0x1f, 0xd6],
        &[(0, elf::R_AARCH64_ADR_PREL_PG_HI21, 0), (4, elf::R_AARCH64_LDST64_ABS_LO12_NC, 0)],
    ),
    // The thread's control block of two words comes first.
    block_from_thread_pointer: |_, align| align.max(16),
    relax: |_, _| None,
    rule,
    name,
    loader: LoaderKinds {
        absolute: elf::R_AARCH64_ABS64,
        relative: elf::R_AARCH64_RELATIVE,
        indirect: elf::R_AARCH64_IRELATIVE,
        address_slot: elf::R_AARCH64_GLOB_DAT,
        call_slot: elf::R_AARCH64_JUMP_SLOT,
        copy: elf::R_AARCH64_COPY,
        module: elf::R_AARCH64_TLS_DTPMOD,
        block_offset: elf::R_AARCH64_TLS_DTPREL,
        thread_offset: elf::R_AARCH64_TLS_TPREL,
        descriptor: elf::R_AARCH64_TLSDESC,
    },
};

const ADD_HIGH: Field = Field::Bits { low: 12, count: 12, at: 10, range: Range::Unsigned };
const ADD_LOW: Field = Field::Bits { low: 0, count: 12, at: 10, range: Range::Unsigned };

const fn move_wide(group: u8, range: Range) -> Field {
    Field::Bits { low: group * 16, count: 16, at: 5, range }
}

relocations! {
    R_AARCH64_NONE | R_AARCH64_TLSDESC_CALL => Nothing, Base::Zero, Field::NONE;
    R_AARCH64_ABS64 => Address, Base::Zero, Field::WORD;
    R_AARCH64_ABS32 => Address, Base::Zero, Field::Bytes(4, Range::Either);
    R_AARCH64_ABS16 => Address, Base::Zero, Field::Bytes(2, Range::Either);
    R_AARCH64_PREL64 => Address, Base::Here, Field::WORD;
    R_AARCH64_PREL32 => Address, Base::Here, Field::I32;
    R_AARCH64_PREL16 => Address, Base::Here, Field::Bytes(2, Range::Signed);
    R_AARCH64_MOVW_UABS_G0 => Address, Base::Zero, move_wide(0, Range::Unsigned);
    R_AARCH64_MOVW_UABS_G0_NC => Address, Base::Zero, move_wide(0, Range::Any);
    R_AARCH64_MOVW_UABS_G1 => Address, Base::Zero, move_wide(1, Range::Unsigned);
    R_AARCH64_MOVW_UABS_G1_NC => Address, Base::Zero, move_wide(1, Range::Any);
    R_AARCH64_MOVW_UABS_G2 => Address, Base::Zero, move_wide(2, Range::Unsigned);
    R_AARCH64_MOVW_UABS_G2_NC => Address, Base::Zero, move_wide(2, Range::Any);
    R_AARCH64_MOVW_UABS_G3 => Address, Base::Zero, move_wide(3, Range::Any);
    R_AARCH64_LD_PREL_LO19 => Address, Base::Here, branch(19, 5);
    R_AARCH64_ADR_PREL_LO21 => Address, Base::Here, Field::Adr { low: 0, range: Range::Signed };
    R_AARCH64_ADR_PREL_PG_HI21 => Address, Base::Pages, ADRP;
    R_AARCH64_ADR_PREL_PG_HI21_NC => Address, Base::Pages, Field::Adr { low: 12, range: Range::Any };
    R_AARCH64_ADD_ABS_LO12_NC | R_AARCH64_LDST8_ABS_LO12_NC => Address, Base::OwnPage, in_page(0);
    R_AARCH64_LDST16_ABS_LO12_NC => Address, Base::OwnPage, in_page(1);
    R_AARCH64_LDST32_ABS_LO12_NC => Address, Base::OwnPage, in_page(2);
    R_AARCH64_LDST64_ABS_LO12_NC => Address, Base::OwnPage, in_page(3);
    R_AARCH64_LDST128_ABS_LO12_NC => Address, Base::OwnPage, in_page(4);

    R_AARCH64_CALL26 | R_AARCH64_JUMP26 => Call, Base::Here, branch(26, 0);
    R_AARCH64_CONDBR19 => Call, Base::Here, branch(19, 5);
    R_AARCH64_TSTBR14 => Call, Base::Here, branch(14, 5);
    R_AARCH64_PLT32 => Call, Base::Here, Field::I32;

    R_AARCH64_ADR_GOT_PAGE => Got(Slot::Address), Base::Pages, ADRP;
    R_AARCH64_LD64_GOT_LO12_NC => Got(Slot::Address), Base::OwnPage, in_page(3);
    R_AARCH64_GOT_LD_PREL19 => Got(Slot::Address), Base::Here, branch(19, 5);
    R_AARCH64_LD64_GOTPAGE_LO15 => Got(Slot::Address), Base::GotPage,
        Field::Scaled { low: 3, count: 12, at: 10, range: Range::Unsigned };

    R_AARCH64_TLSLE_ADD_TPREL_HI12 => ThreadOffset, Base::Zero, ADD_HIGH;
    R_AARCH64_TLSLE_ADD_TPREL_LO12 => ThreadOffset, Base::Zero, ADD_LOW;
    R_AARCH64_TLSLE_ADD_TPREL_LO12_NC | R_AARCH64_TLSLE_LDST8_TPREL_LO12_NC
        => ThreadOffset, Base::Zero, in_page(0);
    R_AARCH64_TLSLE_LDST16_TPREL_LO12_NC => ThreadOffset, Base::Zero, in_page(1);
    R_AARCH64_TLSLE_LDST32_TPREL_LO12_NC => ThreadOffset, Base::Zero, in_page(2);
    R_AARCH64_TLSLE_LDST64_TPREL_LO12_NC => ThreadOffset, Base::Zero, in_page(3);
    R_AARCH64_TLSLE_LDST128_TPREL_LO12_NC => ThreadOffset, Base::Zero, in_page(4);
    R_AARCH64_TLSLD_ADD_DTPREL_HI12 => BlockOffset, Base::Zero, ADD_HIGH;
    R_AARCH64_TLSLD_ADD_DTPREL_LO12 => BlockOffset, Base::Zero, ADD_LOW;
    R_AARCH64_TLSLD_ADD_DTPREL_LO12_NC => BlockOffset, Base::Zero, in_page(0);
    R_AARCH64_TLS_DTPREL => BlockOffset, Base::Zero, Field::WORD;
    R_AARCH64_TLSIE_ADR_GOTTPREL_PAGE21 => Got(Slot::ThreadOffset), Base::Pages, ADRP;
    R_AARCH64_TLSIE_LD64_GOTTPREL_LO12_NC => Got(Slot::ThreadOffset), Base::OwnPage, in_page(3);
    R_AARCH64_TLSIE_LD_GOTTPREL_PREL19 => Got(Slot::ThreadOffset), Base::Here, branch(19, 5);
    R_AARCH64_TLSGD_ADR_PAGE21 => Got(Slot::ModuleAndOffset), Base::Pages, ADRP;
    R_AARCH64_TLSGD_ADD_LO12_NC => Got(Slot::ModuleAndOffset), Base::OwnPage, in_page(0);
    R_AARCH64_TLSDESC_ADR_PAGE21 => Got(Slot::Descriptor), Base::Pages, ADRP;
    R_AARCH64_TLSDESC_LD64_LO12 => Got(Slot::Descriptor), Base::OwnPage, in_page(3);
    R_AARCH64_TLSDESC_ADD_LO12 => Got(Slot::Descriptor), Base::OwnPage, in_page(0);

    @refused R_AARCH64_MOVW_SABS_G0 R_AARCH64_MOVW_SABS_G1 R_AARCH64_MOVW_SABS_G2
        R_AARCH64_GOTREL64 R_AARCH64_GOTREL32 R_AARCH64_LD64_GOTOFF_LO15 R_AARCH64_GOTPCREL32
        R_AARCH64_TLSGD_ADR_PREL21 R_AARCH64_TLSGD_MOVW_G1 R_AARCH64_TLSGD_MOVW_G0_NC
        R_AARCH64_TLSLD_ADR_PREL21 R_AARCH64_TLSLD_ADR_PAGE21 R_AARCH64_TLSLD_ADD_LO12_NC
        R_AARCH64_TLSIE_MOVW_GOTTPREL_G1 R_AARCH64_TLSIE_MOVW_GOTTPREL_G0_NC
        R_AARCH64_TLSLE_MOVW_TPREL_G2 R_AARCH64_TLSLE_MOVW_TPREL_G1 R_AARCH64_TLSLE_MOVW_TPREL_G1_NC
        R_AARCH64_TLSLE_MOVW_TPREL_G0 R_AARCH64_TLSLE_MOVW_TPREL_G0_NC
        R_AARCH64_TLSDESC_LD_PREL19 R_AARCH64_TLSDESC_ADR_PREL21 R_AARCH64_TLSDESC_OFF_G1
        R_AARCH64_TLSDESC_OFF_G0_NC R_AARCH64_TLSDESC_LDR R_AARCH64_TLSDESC_ADD
}
