//! The checker accepts what the allocator makes, and refuses it once it is damaged.

use super::{Allocation, Allocator, Checker, Place};
use crate::lower::{Context, Lowered};
use crate::machine::{Body, Reg};
use crate::object::Symbols;
use crate::x64::{SYSTEM_V, X64};
use esper_ir::{CodegenOptions, OptLevel, Target};

/// Two parameters change places on each trip, and a float has to be spilled around a call.
const UNIT: &str = "
    func extern $step(i64) -> i64
    func $f(%a: i64, %b: i64, %x: f64) -> f64 {
    entry:
      jmp loop(%a, %b)
    loop(%p: i64, %q: i64):
      %more = call $step, %p
      jmp.if %more loop(%q, %p) done
    done:
      %d = sub i64 %p, %q
      %y = itof.s f64 %d
      %r = fsub f64 %y, %x
      ret %r
    }";

fn with_allocation(test: impl FnOnce(&Body, &Allocation)) {
    let unit = esper_ir::parse(UNIT, "test.esp").unwrap();
    let options = CodegenOptions { opt: OptLevel::O2, ..CodegenOptions::new(Target::X86_64Linux) };
    let context = Context { decls: &unit.decls, options: &options, convention: &SYSTEM_V };
    let (symbol, function) = unit.functions().next().unwrap();
    let (mut lowered, mut allocator) = (Lowered::<X64>::default(), Allocator::default());
    lowered.lower(context, &mut Symbols::default(), unit.decls.signature(symbol), function);
    allocator.run(&lowered.body, &SYSTEM_V, options.opt);
    assert_eq!(Checker::default().check(&lowered.body, &SYSTEM_V, &allocator.allocation), Ok(()));
    test(&lowered.body, &allocator.allocation);
}

fn is_refused(body: &Body, right: &Allocation, damage: impl FnOnce(&mut Allocation)) -> bool {
    let mut wrong = right.clone();
    damage(&mut wrong);
    Checker::default().check(body, &SYSTEM_V, &wrong).is_err()
}

#[test]
fn no_move_can_be_left_out() {
    with_allocation(|body, right| {
        assert!(right.slot_count > 0 && right.moves.len() > 1 && right.edge_moves.len() >= 3);
        for index in 0..right.moves.len() {
            assert!(is_refused(body, right, |wrong| _ = wrong.moves.remove(index)));
        }
        for (index, step) in right.edge_moves.iter().enumerate() {
            assert!(is_refused(body, right, |wrong| wrong.edge_moves[index].from = step.to));
        }
    });
}

#[test]
fn stale_parameters_are_noticed() {
    // Without the exchange, each register still holds a parameter of the same name, but an old one.
    with_allocation(|body, right| {
        let back = body.edges.iter().position(|edge| edge.to <= edge.from).unwrap();
        assert!(is_refused(body, right, |wrong| wrong.edges[back].end = wrong.edges[back].start));
    });
}

#[test]
fn no_operand_can_move_to_a_register_that_holds_nothing() {
    with_allocation(|body, right| {
        let idle = Reg(9);
        assert!(!right.used.has(idle));
        for operand in body.insts.iter().flat_map(|inst| inst.operands.range()) {
            assert!(is_refused(body, right, |wrong| wrong.places[operand] = Place::Reg(idle)));
        }
    });
}

#[test]
fn a_value_does_not_survive_a_call_in_a_register_that_it_clobbers() {
    with_allocation(|body, right| {
        let kept = Place::Reg((right.used & SYSTEM_V.callee_saved).first().unwrap());
        assert!(is_refused(body, right, |wrong| {
            let steps = wrong.moves.iter_mut().map(|(_, step)| step).chain(&mut wrong.edge_moves);
            let places = steps.flat_map(|step| [&mut step.from, &mut step.to]);
            let places = places.chain(&mut wrong.places).filter(|place| **place == kept);
            places.for_each(|place| *place = Place::Reg(Reg(9)));
        }));
    });
}
