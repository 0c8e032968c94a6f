//! Evaluates straight-line code on many inputs at once, one instruction at a time.

use esper_ir::entity::EntityRef;
use esper_ir::{BinaryOp, Block, CompareOp, Function, Op, Terminator, Type, Value, eval};
use std::ops::Range;
use std::sync::OnceLock;

/// An operation's result for each pair of `i8` operands, which is far quicker than computing it.
type Table = OnceLock<Box<[u8; 1 << 16]>>;

static BINARY: [Table; BinaryOp::ALL.len()] = [const { Table::new() }; BinaryOp::ALL.len()];
static COMPARE: [Table; CompareOp::ALL.len()] = [const { Table::new() }; CompareOp::ALL.len()];

fn look_up(table: &Table, compute: impl Fn(u64, u64) -> u64) -> impl Fn(u64, u64) -> u64 {
    let table = table.get_or_init(|| {
        Box::new(std::array::from_fn(|at| compute(at as u64 >> 8, at as u64 & 0xff) as u8))
    });
    |x, y| table[usize::from((x << 8 | y) as u16)].into()
}

/// For each value of a function, its bits in each row.
#[derive(Default)]
pub(super) struct Columns {
    values: Vec<Vec<u64>>,
    /// The rows in which an instruction traps. Their results mean nothing.
    pub traps: Vec<usize>,
    returned: usize,
}

impl Columns {
    pub fn results(&self) -> &[u64] {
        &self.values[self.returned]
    }

    /// Runs `function` on some `rows` of `inputs`, which has a column for each parameter.
    pub fn evaluate(&mut self, function: &Function, inputs: &[Vec<u64>], rows: Range<usize>) {
        self.values.resize_with(function.value_count().max(self.values.len()), Vec::new);
        self.traps.clear();
        for (param, input) in function.params().iter().zip(inputs) {
            input[rows.clone()].clone_into(&mut self.values[param.index()]);
        }
        for inst in function.insts() {
            let mut column = std::mem::take(&mut self.values[inst.index()]);
            column.resize(rows.len(), 0);
            self.compute(function, inst, &mut column);
            self.values[inst.index()] = column;
        }
        let Terminator::Return(returned) = &function[Block::ENTRY].terminator else {
            unreachable!("a rule is tried in a function of one block")
        };
        self.returned = returned[0].index();
    }

    fn compute(&mut self, function: &Function, inst: Value, out: &mut [u64]) {
        let of = |value: Value| &self.values[value.index()][..];
        let operand_type = |value| function.ty(value);
        match function[inst] {
            Op::Const(bits) => out.fill(bits),
            Op::Copy(a) => out.copy_from_slice(of(a)),
            Op::Unary(op, a) => {
                let ty = operand_type(a);
                combine(out, of(a), of(a), |x, _| eval::unary(op, ty, x));
            }
            Op::Convert(op, a) => {
                let (from, to) = (operand_type(a), function.ty(inst));
                combine(out, of(a), of(a), |x, _| eval::convert(op, from, to, x));
            }
            Op::Binary(op, a, b) => {
                let ty = operand_type(a);
                let compute = |x, y| eval::binary(op, ty, x, y);
                if op.can_trap() {
                    let traps = |&row: &usize| compute(of(a)[row], of(b)[row]).is_none();
                    self.traps.extend((0..out.len()).filter(traps));
                }
                let table = &BINARY[op as usize];
                tabulate(out, of(a), of(b), ty, table, |x, y| compute(x, y).unwrap_or(0));
            }
            Op::Compare(op, a, b) => {
                let (ty, table) = (operand_type(a), &COMPARE[op as usize]);
                tabulate(out, of(a), of(b), ty, table, |x, y| eval::compare(op, ty, x, y).into());
            }
            Op::Select(condition, a, b) => {
                let rows = of(condition).iter().zip(of(a).iter().zip(of(b)));
                for (out, (&condition, (&x, &y))) in out.iter_mut().zip(rows) {
                    *out = if condition != 0 { x } else { y };
                }
            }
            op => unreachable!("{op:?} is not a computation"),
        }
    }
}

fn combine(out: &mut [u64], a: &[u64], b: &[u64], compute: impl Fn(u64, u64) -> u64) {
    out.iter_mut().zip(a.iter().zip(b)).for_each(|(out, (&x, &y))| *out = compute(x, y));
}

fn tabulate(
    out: &mut [u64],
    a: &[u64],
    b: &[u64],
    ty: Type,
    table: &Table,
    compute: impl Fn(u64, u64) -> u64,
) {
    match ty {
        Type::I8 => combine(out, a, b, look_up(table, compute)),
        _ => combine(out, a, b, compute),
    }
}
