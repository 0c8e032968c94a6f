//! Compiles a `switch` to a binary search over single cases and jump tables.

use crate::assembler::{Assembler, Label};
use crate::isa::Isa;
use crate::machine::Reg;

/// The fewest cases that get a table, and the most entries that each case may pay for.
const TABLE_CASES: usize = 4;
const ENTRIES_PER_CASE: u64 = 6;
/// This many clusters are tried one after another.
const LINEAR: usize = 3;

#[derive(Clone, Copy)]
pub struct Case {
    pub bits: u64,
    /// Among the edges of the block.
    pub edge: u32,
}

#[derive(Clone, Copy)]
pub enum Comparison {
    Equal,
    /// Unsigned.
    AtLeast,
}

pub struct Switch<'a> {
    /// Zero-extended.
    pub value: Reg,
    pub temp: Reg,
    /// One for each edge, the default first.
    pub labels: &'a [Label],
}

impl Switch<'_> {
    /// `cases` is in ascending order.
    pub fn emit<I: Isa>(&self, asm: &mut Assembler, mut cases: &[Case]) {
        let mut clusters = Vec::new();
        while let Some(low) = cases.first() {
            let is_dense =
                |(case, count): &(&Case, u64)| case.bits - low.bits < count * ENTRIES_PER_CASE;
            let dense = cases.iter().zip(1..).take_while(is_dense).count();
            clusters.extend(cases.split_off(..if dense >= TABLE_CASES { dense } else { 1 }));
        }
        self.search::<I>(asm, &clusters);
    }

    /// Recurses as deep as the logarithm of the number of clusters.
    fn search<I: Isa>(&self, asm: &mut Assembler, clusters: &[&[Case]]) {
        if clusters.len() > LINEAR {
            let (lower, upper) = clusters.split_at(clusters.len() / 2);
            let label = asm.label();
            let kind = I::compare(asm, self.value, Comparison::AtLeast, upper[0][0].bits);
            asm.jump(kind, label);
            self.search::<I>(asm, lower);
            asm.bind(label);
            return self.search::<I>(asm, upper);
        }
        for (index, cluster) in clusters.iter().enumerate() {
            if let [case] = cluster {
                let kind = I::compare(asm, self.value, Comparison::Equal, case.bits);
                asm.jump(kind, self.labels[case.edge as usize]);
            } else if index + 1 == clusters.len() {
                return self.table::<I>(asm, cluster, self.labels[0]);
            } else {
                let outside = asm.label();
                self.table::<I>(asm, cluster, outside);
                asm.bind(outside);
            }
        }
        asm.jump(I::ALWAYS, self.labels[0]);
    }

    fn table<I: Isa>(&self, asm: &mut Assembler, cases: &[Case], outside: Label) {
        let low = cases[0].bits;
        I::rebase(asm, self.temp, self.value, low);
        let length = cases[cases.len() - 1].bits - low + 1;
        let kind = I::compare(asm, self.temp, Comparison::AtLeast, length);
        asm.jump(kind, outside);
        I::jump_through_table(asm, self.temp);
        let mut cases = cases.iter().peekable();
        asm.table((0..length).map(|entry| {
            let case = cases.next_if(|case| case.bits - low == entry);
            self.labels[case.map_or(0, |case| case.edge as usize)]
        }));
    }
}
