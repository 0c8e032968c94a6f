//! A program as reducers see it: its parts, and what the VM saw of them.

use esper_gen::Program;
use esper_ir::entity::SecondaryMap;
use esper_ir::{Block, Callee, Function, Op, Symbol, Type, Value};
use esper_vm::{Limits, Vm};
use std::cell::OnceCell;

/// How many definitions are kept in [`History::log`].
const LOG_LENGTH: usize = 1 << 18;

/// What the VM saw of one value.
#[derive(Clone, Copy, Default)]
pub(crate) struct Seen {
    /// When it was first defined; 0 for never.
    pub time: usize,
    /// Its first bits that were the same in every implementation.
    pub bits: Option<u64>,
    pub varies: bool,
    /// Whether it was ever an address, uninitialised or unspecified.
    pub is_ever_unknown: bool,
}

#[derive(Default)]
pub(crate) struct History {
    seen: SecondaryMap<Symbol, SecondaryMap<Value, Seen>>,
    executed: SecondaryMap<Symbol, SecondaryMap<Block, usize>>,
    /// Definitions in the order that they happened.
    pub log: Vec<(Symbol, Value, Option<u64>)>,
    /// Whether any run was comparable.
    pub has_good_run: bool,
}

pub(crate) struct View {
    pub program: Program,
    limits: Limits,
    history: OnceCell<History>,
}

impl View {
    pub fn new(program: Program, limits: Limits) -> View {
        View { program, limits, history: OnceCell::new() }
    }

    pub fn history(&self) -> &History {
        self.history.get_or_init(|| record(&self.program, self.limits))
    }

    pub fn seen(&self, function: Symbol, value: Value) -> Seen {
        self.history().seen[function][value]
    }

    /// How many of a block's instructions and terminator ran.
    pub fn executed(&self, function: Symbol, block: Block) -> usize {
        self.history().executed[function][block]
    }

    pub fn functions(&self) -> impl Iterator<Item = (Symbol, &Function)> {
        self.program.unit.functions()
    }

    pub fn blocks(&self) -> impl Iterator<Item = (Symbol, &Function, Block)> {
        self.functions().flat_map(|(f, body)| body.blocks.keys().map(move |block| (f, body, block)))
    }

    pub fn insts(&self) -> impl Iterator<Item = (Symbol, &Function, Value)> {
        self.functions().flat_map(|(f, body)| body.insts().map(move |inst| (f, body, inst)))
    }

    /// The parameters and results that are not constants, in the order that they were first
    /// defined; those that never were come first.
    pub fn computed(&self) -> Vec<(Symbol, &Function, Value)> {
        let values = self.blocks().flat_map(|(f, body, block)| {
            let results = body[block].insts.iter().flat_map(|&inst| body.results(inst));
            body[block].params.iter().copied().chain(results).map(move |value| (f, body, value))
        });
        let mut values: Vec<_> =
            values.filter(|&(_, body, v)| body.constant(v).is_none()).collect();
        values.sort_by_key(|&(f, _, value)| self.seen(f, value).time);
        values
    }

    pub fn is_entry(&self, function: Symbol) -> bool {
        self.program.runs.iter().any(|run| run.entry == function)
    }

    pub fn calls_extern(&self, body: &Function, inst: Value) -> bool {
        matches!(body[inst], Op::Call(call)
            if matches!(body[call].callee, Callee::Direct(f) if self.program.unit.body(f).is_none()))
    }

    /// The bits to put in the place of a value: what the VM saw first, or else 0.
    pub fn stand_in(&self, function: Symbol, body: &Function, value: Value) -> u64 {
        self.seen(function, value).bits.filter(|_| body.ty(value) != Type::Ptr).unwrap_or(0)
    }
}

fn record(program: &Program, limits: Limits) -> History {
    let mut history = History::default();
    let mut time = 0;
    let mut vm = Vm::new(&program.unit, limits);
    vm.watch(|function, value, bits| {
        time += 1;
        let seen = &mut history.seen[function][value];
        if seen.time == 0 {
            seen.time = time;
        }
        seen.bits = seen.bits.or(bits);
        seen.varies |= seen.bits != bits;
        seen.is_ever_unknown |= bits.is_none();
        if history.log.len() < LOG_LENGTH {
            history.log.push((function, value, bits));
        }
    });
    for run in &program.runs {
        vm.reset();
        history.has_good_run |= vm.run(run.entry, &run.args).is_comparable();
        vm.keep_coverage();
    }
    for (function, body) in program.unit.functions() {
        for block in body.blocks.keys() {
            history.executed[function][block] = vm.covered_in(function, block);
        }
    }
    drop(vm);
    history
}
