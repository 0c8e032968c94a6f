//! Random valid esper units.
//!
//! Any bytes give a unit that verifies, ends, and has no undefined behaviour on its runs, with
//! pointers of either size. That holds by construction: indices are masked, loops count, and
//! `unreachable` sits behind conditions that cannot hold. What the generator knows of run-time
//! values (`samples`) only guides its choice of constants and conditions.

mod addresses;
mod aliases;
mod body;
mod branches;
mod brinks;
mod buffers;
mod bulk;
mod calls;
mod compute;
mod conditions;
mod constants;
mod dice;
mod fans;
mod generator;
mod idioms;
mod interference;
mod invariants;
mod loops;
mod mix;
mod names;
mod objects;
mod observe;
mod operands;
mod patterns;
mod program;
mod relays;
mod samples;
mod sandbox;
pub mod shapes;
mod stops;
mod sweeps;
mod switches;
mod unwinding;

use arbitrary::Unstructured;
pub use program::{Program, Run};

#[derive(Clone, Debug)]
pub struct Config {
    /// About this many instructions. With 0, each unit draws its own size, and ends early if the
    /// bytes run out.
    pub size: usize,
    /// Whether a share of the units throw and catch.
    pub unwinding: bool,
    /// Makes that share all of them.
    pub always_unwind: bool,
}

impl Default for Config {
    fn default() -> Config {
        Config { size: 0, unwinding: true, always_unwind: false }
    }
}

/// The program that the bytes of `u` describe. Each statement takes four bytes, so that a small
/// change to them is a small change to the unit.
pub fn generate(u: &mut Unstructured, config: &Config) -> Program {
    let bytes = u.peek_bytes(u.len()).unwrap_or_default();
    let (program, used) = generator::generate(bytes, config);
    u.bytes(used).expect("the generator reads only bytes that exist");
    program
}

/// Unit number `index` of the campaign with this seed.
pub fn from_seed(seed: u64, index: u64, config: &Config) -> Program {
    generate(&mut Unstructured::new(&seed_bytes(seed, index, config)), config)
}

/// The bytes behind [`from_seed`], which also serve to seed a coverage-guided fuzzer.
pub fn seed_bytes(seed: u64, index: u64, config: &Config) -> Vec<u8> {
    let mut bytes = vec![0; 2048 + 2 * config.size];
    fastrand::Rng::with_seed(dice::scramble(dice::scramble(seed) ^ index)).fill(&mut bytes);
    bytes
}

impl<'a> arbitrary::Arbitrary<'a> for Program {
    fn arbitrary(u: &mut Unstructured<'a>) -> arbitrary::Result<Program> {
        Ok(generate(u, &Config::default()))
    }
}
