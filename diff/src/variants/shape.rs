//! Other shapes for the same flow of control and of values.

use super::Dice;
use esper::ir::entity::SecondaryMap;
use esper::ir::{
    Block, Callee, CompareOp, DeclKind, Edge, Function, Linkage, Op, Terminator, Type, Unit,
};
use fastrand::Rng;
use std::mem::take;

/// A longer chain of branches would make runs much longer.
const LONGEST_CHAIN: usize = 16;

pub fn invert_branch(function: &mut Function, block: Block, _: &mut Rng) {
    let Terminator::Branch(condition, [yes, no]) = function[block].terminator.clone() else {
        return;
    };
    let zero = function.append(block, Op::Const(0), &[function.ty(condition)]);
    let is_zero = function.append(block, Op::Compare(CompareOp::Eq, condition, zero), &[Type::I8]);
    function[block].terminator = Terminator::Branch(is_zero, [no, yes]);
}

pub fn branch_to_switch(function: &mut Function, block: Block, _: &mut Rng) {
    let Terminator::Branch(condition, [yes, no]) = function[block].terminator.clone() else {
        return;
    };
    let tested = match function[condition] {
        Op::Compare(CompareOp::Eq, a, b) if function.ty(a).is_int() => {
            Some(a).zip(function.constant(b))
        }
        _ => None,
    };
    function[block].terminator = match tested {
        Some((value, case)) => {
            Terminator::Switch { value, cases: vec![case], edges: vec![no, yes] }
        }
        None => Terminator::Switch { value: condition, cases: vec![0], edges: vec![yes, no] },
    };
}

/// Tests the last cases one by one. A switch remains for any others.
pub fn switch_to_branches(function: &mut Function, mut block: Block, _: &mut Rng) {
    let Terminator::Switch { value, mut cases, mut edges } = function[block].terminator.clone()
    else {
        return;
    };
    for _ in 0..LONGEST_CHAIN {
        let Some(case) = cases.pop() else { break };
        let case = function.append(block, Op::Const(case), &[function.ty(value)]);
        let is_case = function.append(block, Op::Compare(CompareOp::Eq, value, case), &[Type::I8]);
        let (taken, next) = (edges.pop().expect("each case has one"), function.add_block(&[]));
        function[block].terminator = Terminator::Branch(is_case, [taken, next.into()]);
        block = next;
    }
    function[block].terminator = match cases.is_empty() {
        true => Terminator::Jump(edges.remove(0)),
        false => Terminator::Switch { value, cases, edges },
    };
}

/// Where the block can first be split: slots must stay in the entry.
fn after_slots(function: &Function, block: Block) -> usize {
    let last =
        function[block].insts.iter().rposition(|&inst| matches!(function[inst], Op::Slot(_)));
    last.map_or(0, |last| last + 1)
}

/// Moves the instructions from `position` on, and the terminator, to a new block.
fn split_off(function: &mut Function, block: Block, position: usize) -> Block {
    let rest = function.add_block(&[]);
    function[rest].insts = function[block].insts.split_off(position);
    function[rest].terminator = take(&mut function[block].terminator);
    rest
}

pub fn split_block(function: &mut Function, block: Block, rng: &mut Rng) {
    let position = rng.usize(after_slots(function, block)..=function[block].insts.len());
    function[block].terminator = Terminator::Jump(split_off(function, block, position).into());
}

pub fn select_to_branch(function: &mut Function, block: Block, _: &mut Rng) {
    for position in (after_slots(function, block)..function[block].insts.len()).rev() {
        let select = function[block].insts[position];
        let Op::Select(condition, a, b) = function[select] else { continue };
        let join = split_off(function, block, position + 1);
        function[block].insts.pop();
        function[select] = Op::Param;
        function[join].params.push(select);
        function[block].terminator =
            Terminator::Branch(condition, [a, b].map(|arm| Edge::new(join, &[arm])));
    }
}

/// Passes the arguments of each edge through a block of its own.
pub fn split_edges(function: &mut Function, block: Block, _: &mut Rng) {
    let mut ending = function[block].terminator.clone();
    if matches!(ending, Terminator::Invoke(..)) {
        return;
    }
    for edge in ending.edges_mut().iter_mut().take(LONGEST_CHAIN) {
        let types: Vec<Type> = edge.args.iter().map(|&arg| function.ty(arg)).collect();
        let middle = function.add_block(&types);
        function[middle].terminator =
            Terminator::Jump(Edge::new(edge.block, &function[middle].params));
        edge.block = middle;
    }
    function[block].terminator = ending;
}

/// Lists of one length are permuted alike by one seed, and not at all by none.
fn permute<T>(items: &mut [T], seed: Option<u64>) {
    if let Some(seed) = seed {
        Rng::with_seed(seed).shuffle(items);
    }
}

pub fn permute_block_parameters(unit: &mut Unit, dice: &mut Dice) {
    for (_, function) in unit.functions_mut().1 {
        let mut seeds = SecondaryMap::new();
        for block in function.blocks.keys().skip(1) {
            seeds[block] = dice.takes().then(|| dice.rng.u64(..));
        }
        // What an invoke itself passes comes first.
        for data in function.blocks.values() {
            if let Terminator::Invoke(_, edges) = &data.terminator {
                edges.iter().for_each(|edge| seeds[edge.block] = None);
            }
        }
        for (block, data) in &mut function.blocks {
            permute(&mut data.params, seeds[block]);
            for edge in data.terminator.edges_mut() {
                permute(&mut edge.args, seeds[edge.block]);
            }
        }
    }
}

/// Of the functions whose callers are all known.
pub fn permute_function_parameters(unit: &mut Unit, dice: &mut Dice) {
    let (addressed, mut seeds) = (unit.addressed_symbols(), SecondaryMap::new());
    for symbol in unit.decls.symbols().keys() {
        let decl = &unit.decls[symbol];
        if decl.is_function() && decl.linkage == Linkage::Private && !addressed.contains(symbol) {
            seeds[symbol] = Some(dice.rng.u64(..));
            let mut signature = unit.decls.signature(symbol).clone();
            permute(&mut signature.params, seeds[symbol]);
            unit.decls[symbol].kind = DeclKind::Function(unit.decls.intern_signature(signature));
        }
    }
    for (symbol, function) in unit.functions_mut().1 {
        permute(&mut function[Block::ENTRY].params, seeds[symbol]);
        for call in function.calls.values_mut() {
            if let Callee::Direct(callee) = call.callee {
                permute(&mut call.args, seeds[callee]);
            }
        }
    }
}

pub fn shuffle_blocks(unit: &mut Unit, dice: &mut Dice) {
    for (_, function) in unit.functions_mut().1 {
        let mut order: Vec<Block> = function.blocks.keys().collect();
        dice.rng.shuffle(&mut order[1..]);
        function.reorder_blocks(&order);
    }
}
