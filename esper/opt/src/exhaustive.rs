//! Checks a rewrite of straight-line code on every `i8` operand, or on boundary values of wider types.

use esper_ir::entity::SecondaryMap;
use esper_ir::{Block, Function, Op, Terminator, Type, Value, eval};

/// Every value of `i8`, and the boundaries of other types.
pub(crate) fn samples(ty: Type) -> Vec<u64> {
    if ty == Type::I8 { (0..256).collect() } else { boundaries(ty) }
}

/// The values at which operations change their behaviour.
pub(crate) fn boundaries(ty: Type) -> Vec<u64> {
    let mut samples: Vec<u64> = match ty {
        Type::Ptr => vec![0],
        Type::F32 | Type::F64 => {
            let numbers = [0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 1e30, f64::INFINITY, f64::NAN];
            let infinity = eval::from_f64(ty, f64::INFINITY);
            let lowest_normal = 1 << infinity.trailing_zeros();
            let edges = [1, lowest_normal, infinity - lowest_normal, infinity - 1, infinity + 1];
            let magnitudes =
                numbers.map(|number| eval::from_f64(ty, number)).into_iter().chain(edges);
            magnitudes.flat_map(|bits| [bits, bits | ty.sign_bit()]).collect()
        }
        _ => {
            let width = u64::from(ty.bits());
            let edges =
                [1, width, 1 << 7, 1 << 8, 1 << 15, 1 << 16, 1 << 31, 1 << 32, ty.sign_bit()];
            let near = edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]);
            let all = near.chain([width / 2, 0x1234_5678_9abc_def5]);
            all.flat_map(|bits| [bits & ty.mask(), bits.wrapping_neg() & ty.mask()]).collect()
        }
    };
    samples.sort_unstable();
    samples.dedup();
    samples
}

/// One list per position, which together hold every combination of `choices`.
pub(crate) fn combinations(choices: &[Vec<u64>]) -> Vec<Vec<u64>> {
    let total: usize = choices.iter().map(Vec::len).product();
    let mut stride = 1;
    let column = |choice: &Vec<u64>| {
        let repeated = choice.iter().flat_map(|&bits| std::iter::repeat_n(bits, stride));
        let column = repeated.cycle().take(total).collect();
        stride *= choice.len();
        column
    };
    choices.iter().map(column).collect()
}

/// The result of `function` for each row of `inputs`, and the rows at which it traps.
fn results(function: &Function, inputs: &[Vec<u64>]) -> (Vec<u64>, Vec<usize>) {
    let rows = inputs.first().map_or(1, Vec::len);
    let mut columns = SecondaryMap::<Value, Vec<u64>>::new();
    let mut traps = Vec::new();
    function.params().iter().zip(inputs).for_each(|(&param, input)| columns[param] = input.clone());
    for inst in function.insts() {
        let ty = |value| function.ty(value);
        let pairs = |a: Value, b: Value| columns[a].iter().zip(&columns[b]);
        columns[inst] = match function[inst] {
            Op::Const(bits) => vec![bits; rows],
            Op::Copy(a) => columns[a].clone(),
            Op::Unary(op, a) => columns[a].iter().map(|&x| eval::unary(op, ty(a), x)).collect(),
            Op::Binary(op, a, b) => {
                let ty = ty(a);
                let trap = |row| traps.push(row);
                binary_column(pairs(a, b).map(|(&x, &y)| eval::binary(op, ty, x, y)), trap)
            }
            Op::Compare(op, a, b) => {
                let ty = ty(a);
                pairs(a, b).map(|(&x, &y)| eval::compare(op, ty, x, y).into()).collect()
            }
            Op::Convert(op, a) => {
                let (from, to) = (ty(a), ty(inst));
                columns[a].iter().map(|&x| eval::convert(op, from, to, x)).collect()
            }
            Op::Select(condition, a, b) => {
                let rows = columns[condition].iter().zip(pairs(a, b));
                rows.map(|(&condition, (&x, &y))| if condition != 0 { x } else { y }).collect()
            }
            op => panic!("{op:?} is not a computation"),
        };
    }
    let Terminator::Return(returned) = &function[Block::ENTRY].terminator else { panic!() };
    (std::mem::take(&mut columns[returned[0]]), traps)
}

fn binary_column(rows: impl Iterator<Item = Option<u64>>, mut trap: impl FnMut(usize)) -> Vec<u64> {
    let or_trap = |(row, bits): (usize, Option<u64>)| {
        bits.unwrap_or_else(|| {
            trap(row);
            0
        })
    };
    rows.enumerate().map(or_trap).collect()
}

pub(crate) fn assert_same(rule: &str, before: &Function, after: &Function, inputs: &[Vec<u64>]) {
    let (expected, actual) = (results(before, inputs), results(after, inputs));
    if expected != actual {
        let row = expected.0.iter().zip(&actual.0).position(|(a, b)| a != b);
        let input = row.map(|row| inputs.iter().map(|column| column[row]).collect::<Vec<_>>());
        let ops: Vec<_> = before.insts().map(|inst| (before[inst], before.ty(inst))).collect();
        panic!("{rule} changes {ops:x?} on {input:x?}");
    }
}
