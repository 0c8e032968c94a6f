//! What a script does with one instance, as a case.
//!
//! Every run starts from a fresh instance. So its first argument is the line of its assertion, and
//! it begins by repeating each call above that line which can have changed something.

use super::instrument::{TRAPS_END_THE_RUN, TRAPS_RETURN, limit_depth, reaching, survive_traps};
use super::{add_entry, retire};
use crate::outcome::{Ending, Outcome};
use esper::import::{Imported, Item};
use esper::ir::{
    Block, Builder, CompareOp, ConvertOp, Diagnostics, Global, Init, Linkage, Signature, Symbol,
    Type, Unit, Values,
};
use esper_gen::Run;
use rustc_hash::FxHashMap;

/// How deep calls must go for an assertion that the stack is exhausted. Every lane has room for it.
const EXHAUSTING_DEPTH: i64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action {
    Instantiate,
    /// By its index among the exported functions.
    Call(usize),
    /// By its index among the other exports.
    Get(usize),
}

/// Steps that are alike in this share an entry.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Form {
    pub action: Action,
    /// The results of which only counts whether they are null.
    pub blurred: Vec<usize>,
    pub exhausts_stack: bool,
}

pub struct Step {
    /// Its line in the script, or the next number that is free.
    pub line: u32,
    pub form: Form,
    pub args: Vec<u64>,
    /// Nothing for a call that is made only for its effects.
    pub expected: Option<Ending>,
}

fn variable(unit: &mut Unit, name: &str) -> Result<Symbol, Diagnostics> {
    let global = Global { ty: Type::I32.into(), is_const: false, init: Init::Zero };
    Ok(unit.decls.declare_global(&unit.decls.unused_name(name), Linkage::Private, global)?)
}

fn set(b: &mut Builder, global: Option<Symbol>, number: i64) {
    if let Some(global) = global {
        let (address, value) = (b.addr(global), b.int(Type::I32, number));
        b.store(address, value);
    }
}

/// The unit, and a run for each step that expects something.
pub fn runs_of(
    mut imported: Imported,
    steps: &[Step],
) -> Result<(Unit, Vec<(Run, Outcome)>), Diagnostics> {
    let Imported { unit, exports, items, command, instantiate, release } = &mut imported;
    let names = exports.iter().map(|export| retire(unit, export.entry));
    let names: Vec<String> = names.collect::<Result<_, _>>()?;
    if let Some(main) = *command {
        retire(unit, main)?;
    }
    let writers = reaching(unit, |_, _| true);
    let earlier = &steps[..steps.len().saturating_sub(1)];
    let repeated: Vec<(&Step, Symbol)> = (earlier.iter())
        .filter_map(|step| match step.form {
            Form { action: Action::Call(index), exhausts_stack: false, .. } => {
                Some((step, exports[index].function)).filter(|call| writers.contains(call.1))
            }
            _ => None,
        })
        .collect();

    let (mut room, mut mode) = (None, None);
    if steps.iter().any(|step| step.form.exhausts_stack) {
        let symbol = *room.insert(variable(unit, "script.room")?);
        limit_depth(unit, symbol);
    }
    if repeated.iter().any(|(step, _)| step.expected == Some(Ending::Trapped)) {
        let symbol = *mode.insert(variable(unit, "script.mode")?);
        survive_traps(unit, symbol);
    }
    let prepare =
        add_entry(unit, "script.prepare", Signature::new(&[Type::I32], &[]), |b, decls| {
            let (line, done) = (b.params(Block::ENTRY)[0], b.new_block(&[]));
            b.call(decls, *instantiate, &[]);
            for &(step, function) in &repeated {
                let (own_line, next) = (b.constant(Type::I32, step.line.into()), b.new_block(&[]));
                let is_above = b.compare(CompareOp::LtU, own_line, line);
                b.branch(is_above, next, done);
                b.switch_to(next);
                set(b, mode, TRAPS_RETURN);
                let types = decls.signature(function).params.iter();
                let args: Values =
                    types.zip(&step.args).map(|(&ty, &bits)| b.constant(ty, bits)).collect();
                b.call(decls, function, &args);
            }
            b.jump(done, &[]);
            b.switch_to(done);
            set(b, mode, TRAPS_END_THE_RUN);
            b.ret(&[]);
        })?;
    unit.decls[prepare].linkage = Linkage::Private;

    let mut add = |form: &Form| {
        let (name, mut signature) = match form.action {
            Action::Instantiate => ("instantiate", Signature::default()),
            Action::Call(index) => {
                (&*names[index], unit.decls.signature(exports[index].entry).clone())
            }
            Action::Get(index) => ("get", Signature::new(&[], items[index].1.ty().as_slice())),
        };
        signature.params.insert(0, Type::I32);
        // An entry called `main` would be taken for a program's.
        let name = if name == "main" { "main.at" } else { name };
        add_entry(unit, name, signature, |b, decls| {
            let params = Values::from_slice(b.params(Block::ENTRY));
            b.call(decls, prepare, &params[..1]);
            set(b, room.filter(|_| form.exhausts_stack), EXHAUSTING_DEPTH);
            let mut results = match form.action {
                Action::Instantiate => Values::new(),
                Action::Call(index) => b.call(decls, exports[index].function, &params[1..]),
                Action::Get(index) => get(b, &items[index].1),
            };
            for &position in &form.blurred {
                let null = b.int(Type::I32, 0);
                let is_set = b.compare(CompareOp::Ne, results[position], null);
                results[position] = b.convert(ConvertOp::Zext, Type::I32, is_set);
            }
            b.call(decls, *release, &[]);
            b.ret(&results);
        })
    };
    let (mut entries, mut runs) = (FxHashMap::default(), Vec::new());
    for step in steps {
        let Some(ending) = &step.expected else { continue };
        if !entries.contains_key(&step.form) {
            entries.insert(&step.form, add(&step.form)?);
        }
        let args = [step.line.into()].into_iter().chain(step.args.iter().copied()).collect();
        runs.push((Run { entry: entries[&step.form], args }, Outcome::new(vec![], ending.clone())));
    }
    Ok((imported.unit, runs))
}

fn get(b: &mut Builder, item: &Item) -> Values {
    match *item {
        Item::Constant(ty, bits) => Values::from_slice(&[b.constant(ty, bits)]),
        Item::Variable(ty, global) => {
            let address = b.addr(global);
            Values::from_slice(&[b.load(ty, address)])
        }
        Item::Memory { .. } => Values::new(),
    }
}
