//! What one machine instruction does to the stack and to the flow of control.

use esper::ir::Features;
use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};

/// DWARF's number for a register.
pub type Column = u16;

#[derive(Clone, Copy)]
pub enum Effect {
    /// A register becomes another plus a number.
    Add(Column, Column, i64),
    /// A register is stored at another plus a number.
    Store(Column, Column, i64),
    /// A register becomes something else.
    Change(Column),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Next,
    Call,
    /// By this many bytes.
    Jump(i64),
    Branch(i64),
    Return,
    /// A trap, or a jump through a table.
    End,
}

#[derive(Default)]
pub struct Instruction {
    pub length: usize,
    pub effects: Vec<Effect>,
    pub flow: Flow,
    pub needs: Features,
}

pub const RSP: Column = 7;
pub const SP: Column = 31;

fn column(register: Register) -> Option<Column> {
    let number = (register as usize).checked_sub(Register::RAX as usize).filter(|&it| it < 16)?;
    Some([0, 2, 1, 3, 7, 6, 4, 5].get(number).copied().unwrap_or(number as Column))
}

pub fn x64(code: &[u8]) -> Option<Instruction> {
    use Mnemonic::*;
    let inst = Some(Decoder::new(64, code, DecoderOptions::NONE).decode());
    let inst = inst.filter(|inst| !inst.is_invalid())?;
    let (first, second) = (column(inst.op0_register()), column(inst.op1_register()));
    let immediate = inst.try_immediate(1).ok().map(|bits| bits as i64);
    let effects = match (inst.mnemonic(), first, second, immediate) {
        (Push, Some(from), ..) => vec![Effect::Add(RSP, RSP, -8), Effect::Store(from, RSP, 0)],
        (Pop, ..) => vec![Effect::Add(RSP, RSP, 8)],
        (Add, Some(RSP), _, Some(bytes)) => vec![Effect::Add(RSP, RSP, bytes)],
        (Sub, Some(RSP), _, Some(bytes)) => vec![Effect::Add(RSP, RSP, -bytes)],
        (Lea, Some(to), ..) if inst.memory_base() == Register::RSP => {
            vec![Effect::Add(to, RSP, inst.memory_displacement64() as i64)]
        }
        // The loop that probes the stack ends when the two are equal.
        (Cmp, Some(RSP), Some(end), _) => vec![Effect::Add(RSP, end, 0)],
        (_, Some(RSP), ..) => vec![Effect::Change(RSP)],
        _ => Vec::new(),
    };
    let distance = Some(inst.near_branch_target() as i64);
    let flow = match (inst.mnemonic(), distance.filter(|_| inst.op0_kind() == OpKind::NearBranch64))
    {
        (Call, _) => Flow::Call,
        (Ret, _) => Flow::Return,
        (Jmp, Some(distance)) => Flow::Jump(distance),
        (Jmp | Ud2, _) => Flow::End,
        (_, Some(distance)) => Flow::Branch(distance),
        _ => Flow::Next,
    };
    let needs = match inst.mnemonic() {
        Popcnt => Features::POPCNT,
        Lzcnt => Features::LZCNT,
        Tzcnt | Andn => Features::BMI1,
        Shlx | Shrx | Sarx | Rorx => Features::BMI2,
        Roundss | Roundsd => Features::SSE4_1,
        _ => Features::BASELINE,
    };
    Some(Instruction { length: inst.len(), effects, flow, needs })
}

pub fn arm64(code: &[u8]) -> Option<Instruction> {
    let word = u32::from_le_bytes(*code.first_chunk()?);
    let is = |mask: u32, bits: u32| word & mask == bits;
    let field = |low: u32, count: u32| i64::from(word >> low & ((1 << count) - 1));
    let signed =
        |low: u32, count: u32| i64::from((word << (32 - low - count)) as i32 >> (32 - count));
    let (to, base) = (field(0, 5) as Column, field(5, 5) as Column);
    // Floats are numbered from 64. In a store, integer register 31 is zero.
    let stored =
        |low| Some(field(low, 5) as Column + 64 * field(26, 1) as Column).filter(|&it| it != SP);

    let mut effects = Vec::new();
    if is(0xbf80_0000, 0x9100_0000) {
        let bytes = field(10, 12) << (12 * field(22, 1));
        effects.push(Effect::Add(to, base, if field(30, 1) == 1 { -bytes } else { bytes }));
    } else if is(0xffe0_ffff, 0xeb20_63ff) {
        // `cmp sp, x`, which ends the loop that probes the stack.
        effects.push(Effect::Add(SP, field(16, 5) as Column, 0));
    } else if is(0xbfe0_0000, 0x8b20_0000) {
        effects.push(Effect::Change(to));
    } else if is(0xfe00_0000, 0xa800_0000) || is(0xfe00_0000, 0x6c00_0000) {
        // A pair of 8 bytes each. The base may move, before or after the access.
        let (offset, is_after, moves) = (8 * signed(15, 7), field(24, 1) == 0, field(23, 1) == 1);
        let at = if is_after { 0 } else { offset };
        for (low, at) in [(0, at), (10, at + 8)].into_iter().filter(|_| field(22, 1) == 0) {
            effects.extend(stored(low).map(|from| Effect::Store(from, base, at)));
        }
        effects.extend(moves.then_some(Effect::Add(base, base, offset)));
    } else if is(0xfbc0_0000, 0xf900_0000) {
        effects.extend(stored(0).map(|from| Effect::Store(from, base, 8 * field(10, 12))));
    } else if is(0xfbe0_0c00, 0xf800_0000) {
        effects.extend(stored(0).map(|from| Effect::Store(from, base, signed(12, 9))));
    }
    let flow = match () {
        _ if is(0xfc00_0000, 0x9400_0000) || is(0xffff_fc1f, 0xd63f_0000) => Flow::Call,
        _ if is(0xffff_fc1f, 0xd65f_0000) => Flow::Return,
        _ if is(0xffff_fc1f, 0xd61f_0000) || is(0xffff_0000, 0) => Flow::End,
        _ if is(0xfc00_0000, 0x1400_0000) => Flow::Jump(4 * signed(0, 26)),
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Flow::Branch(4 * signed(5, 19))
        }
        _ if is(0x7e00_0000, 0x3600_0000) => Flow::Branch(4 * signed(5, 14)),
        _ => Flow::Next,
    };
    Some(Instruction { length: 4, effects, flow, needs: Features::BASELINE })
}
