//! Reduces generated programs against a stand-in compiler: `-O2`, a planted fault, then the VM.

use esper_gen::{Config, Program};
use esper_ir::{
    BinaryOp, CompareOp, ConvertOp, Function, Op, Terminator, Type, Unit, Value, verify,
};
use esper_reduce::{Test, reduce};
use esper_vm::{Limits, Outcome, Vm};

type Fault = fn(&mut Function);

fn each_inst(body: &mut Function, wrong: fn(&Function, Value) -> Option<Op>) {
    for inst in body.insts().collect::<Vec<_>>() {
        body[inst] = wrong(body, inst).unwrap_or(body[inst]);
    }
}

macro_rules! miscompile {
    ($body:ident $inst:ident, $op:pat $(if $guard:expr)? => $wrong:expr) => {
        |body| each_inst(body, |$body, $inst| match $body[$inst] {
            $op $(if $guard)? => Some($wrong),
            _ => None,
        })
    };
}

const FAULTS: [(&str, Fault); 10] = [
    (
        "logical for arithmetic shift",
        miscompile!(f i, Op::Binary(BinaryOp::ShrS, a, b) if f.ty(i) == Type::I16 => Op::Binary(BinaryOp::ShrU, a, b)),
    ),
    (
        "unsigned for signed order",
        miscompile!(f i, Op::Compare(CompareOp::LeS, a, b) => Op::Compare(CompareOp::LeU, a, b)),
    ),
    (
        "zext of a load",
        miscompile!(f i, Op::Convert(ConvertOp::Sext, a) if matches!(f[a], Op::Load(_)) => Op::Convert(ConvertOp::Zext, a)),
    ),
    (
        "float select",
        miscompile!(f i, Op::Select(c, a, b) if f.ty(i).is_float() => Op::Select(c, b, a)),
    ),
    (
        "sub of a product",
        miscompile!(f i, Op::Binary(BinaryOp::Sub, a, b) if matches!(f[b], Op::Binary(BinaryOp::Mul, ..)) => Op::Binary(BinaryOp::Sub, b, a)),
    ),
    (
        "lost narrow store",
        miscompile!(f i, Op::Store(_, value) if f.ty(value) == Type::I16 => Op::Nop),
    ),
    ("third field", miscompile!(f i, Op::Field(ty, base, 2) => Op::Field(ty, base, 1))),
    ("last case", |body| {
        for block in body.blocks.values_mut() {
            if let Terminator::Switch { edges, .. } = &mut block.terminator {
                *edges.last_mut().unwrap() = edges[0].clone();
            }
        }
    }),
    ("edge arguments", |body| {
        for block in body.blocks.keys() {
            if let Terminator::Jump(edge) = &body[block].terminator
                && let [.., a, b] = edge.args[..]
                && body.ty(a) == body.ty(b)
            {
                let args = &mut body[block].terminator.edges_mut()[0].args;
                *args.last_mut().unwrap() = a;
            }
        }
    }),
    ("seventh argument", |body| {
        for call in body.placed_calls().collect::<Vec<_>>() {
            if let [first, _, _, _, _, _, seventh, ..] = body[call].args[..]
                && body.ty(first) == body.ty(seventh)
            {
                body[call].args[6] = first;
            }
        }
    }),
];

fn outcomes(unit: &Unit, program: &Program) -> Vec<Outcome> {
    let mut vm = Vm::new(unit, Limits { steps: 200_000, memory: 16 << 20, ..Limits::default() });
    let runs = program.runs.iter().map(|run| {
        vm.reset();
        vm.run(run.entry, &run.args)
    });
    runs.collect()
}

fn miscompiles(program: &Program, fault: Fault) -> bool {
    let mut unit = program.unit.clone();
    esper_opt::optimize(&mut unit);
    unit.functions_mut().1.for_each(|(_, body)| fault(body));
    let pairs = outcomes(&program.unit, program).into_iter().zip(outcomes(&unit, program));
    pairs.zip(&program.runs).any(|((expected, actual), run)| {
        !expected.allows(&actual, &unit.decls.signature(run.entry).results)
    })
}

/// A [`Test`] that also checks what the reducer promises of candidates.
struct Checked<F> {
    fails: F,
    batch_size: usize,
    calls: usize,
    instructions: usize,
    most_calls: usize,
    best: Option<String>,
}

fn checked<F: Fn(&Program) -> bool>(batch_size: usize, fails: F) -> Checked<F> {
    Checked { fails, batch_size, calls: 0, instructions: 0, most_calls: usize::MAX, best: None }
}

impl<F: Fn(&Program) -> bool> Test for Checked<F> {
    fn batch_size(&self) -> usize {
        self.batch_size
    }

    fn first_failing(&mut self, candidates: &[Program]) -> Option<usize> {
        assert!((1..=self.batch_size).contains(&candidates.len()) && !self.should_stop());
        self.calls += 1;
        for candidate in candidates {
            self.instructions += candidate.unit.instruction_count();
            verify(&candidate.unit).unwrap();
            assert!(outcomes(&candidate.unit, candidate).iter().all(Outcome::is_comparable));
        }
        candidates.iter().position(&self.fails)
    }

    fn improved(&mut self, best: &Program) {
        assert!((self.fails)(best));
        self.best = Some(best.unit.to_string());
    }

    fn should_stop(&self) -> bool {
        self.calls >= self.most_calls
    }
}

fn failing_program(seed: u64, fails: impl Fn(&Program) -> bool) -> Program {
    let config = Config { size: 2000, ..Config::default() };
    (0..1000).map(|index| esper_gen::from_seed(seed, index, &config)).find(fails).unwrap()
}

#[test]
fn planted_faults_reduce_to_a_few_instructions_in_few_calls() {
    let (mut sizes, mut calls) = (Vec::new(), Vec::new());

    for (name, fault) in FAULTS {
        let fails = |program: &Program| miscompiles(program, fault);
        let mut test = checked(64, fails);

        let reduced = reduce(failing_program(1, fails), &mut test);
        let size = reduced.unit.instruction_count();
        println!("{name}: {size} instructions after {} calls on {}", test.calls, test.instructions);

        assert_eq!(test.best, Some(reduced.unit.to_string()));
        assert_eq!(reduced.runs.len(), 1);
        sizes.push(size);
        calls.push(test.calls);
    }
    sizes.sort_unstable();
    calls.sort_unstable();
    assert!(sizes[5] <= 10 && calls[5] <= 100, "{sizes:?} in {calls:?} calls");
}

/// Stands for a compiler that crashes on something, whether it runs or not.
#[test]
fn a_failure_that_needs_no_run_leaves_tidy_text() {
    let has_rotation = |program: &Program| program.unit.to_string().contains("rotr i16");
    let reduced = reduce(failing_program(2, has_rotation), &mut checked(1, has_rotation));
    let text = reduced.unit.to_string();
    assert!(reduced.unit.instruction_count() <= 3, "{text}");
    assert!(text.starts_with("esper 1\n\nfunc $f("), "{text}");
}

#[test]
fn a_name_that_matters_stays() {
    let text = "func $abs(%x: i32) -> i32 {\na:\n %y = neg i32 %x\n ret %y\n}\nfunc $other() {\na:\n ret\n}";
    let unit = esper_ir::parse(text, "name.esp").unwrap();
    let runs = vec![esper_gen::Run { entry: unit.decls.find("other").unwrap(), args: Vec::new() }];
    let has_abs = |program: &Program| program.unit.decls.find("abs").is_some();
    let reduced = reduce(Program { unit, runs }, &mut checked(4, has_abs));
    assert_eq!((reduced.unit.decls.symbols().len(), reduced.unit.instruction_count()), (1, 1));
}

#[test]
fn stopping_gives_the_best_so_far() {
    let fails = |program: &Program| miscompiles(program, FAULTS[1].1);
    let mut test = Checked { most_calls: 6, ..checked(1, fails) };
    let reduced = reduce(failing_program(3, fails), &mut test);
    assert_eq!((test.calls, test.best), (6, Some(reduced.unit.to_string())));
}

/// A test that answers at random leads the reducers into odd corners, and their candidates are odd
/// inputs for the passes and the VM: each must still run the same after `-O2`.
#[test]
fn mangled_candidates_are_fair() {
    let count = std::env::var("ESPER_REDUCE_UNITS").map_or(30, |count| count.parse().unwrap());
    for index in 0..count {
        let program = esper_gen::from_seed(4, index, &Config { size: 150, ..Config::default() });
        let least = program.unit.instruction_count() / 8;
        let fails = |candidate: &Program| {
            assert!(!miscompiles(candidate, |_| {}), "{candidate:?}");
            let sum: u64 = candidate.unit.to_string().bytes().map(u64::from).sum();
            candidate.unit.instruction_count() > least && sum.is_multiple_of(3 + index % 8)
        };
        reduce(program, &mut Checked { most_calls: 150, ..checked(1, fails) });
    }
}
