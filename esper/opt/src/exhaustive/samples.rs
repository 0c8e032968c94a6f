//! The operands and constants that rules are tried on.

use esper_ir::{Type, eval};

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
