//! The structure of a body: placement, edges and dominance.

use super::typing::Typing;
use crate::{
    Block, Cfg, Code, Decls, Diagnostic, Diagnostics, Dominators, Function, Loc, Op, Signature,
    Terminator, Value, limits,
};
use cranelift_entity::EntityRef;

/// Where a value is defined. Parameters are at position 0, instructions from 1.
#[derive(Clone, Copy)]
struct Place {
    block: Block,
    position: u32,
}

struct Body<'a> {
    decls: &'a Decls,
    function: &'a Function,
    places: Vec<Option<Place>>,
    cfg: Cfg,
    dominators: Dominators,
}

/// Reports at most one error per instruction.
pub(super) fn verify(
    decls: &Decls,
    signature: &Signature,
    function: &Function,
    loc: Loc,
) -> Diagnostics {
    let places = match place_values(function, signature) {
        Ok(places) => places,
        Err(error) if error.loc.is_known() => return error.into(),
        Err(error) => return Diagnostic { loc, ..error }.into(),
    };
    let cfg = Cfg::new(function);
    let body = Body { decls, function, places, dominators: Dominators::new(&cfg), cfg };
    let typing = Typing { decls, function, signature };
    let pads = landing_pads(function);

    let mut errors = Diagnostics::default();
    let mut record = |loc: Loc, checked: Result<(), Diagnostic>| {
        if let Err(error) = checked.and_then(|()| body.check_loc(loc)) {
            errors.push(Diagnostic { loc, ..error });
        }
    };
    let mut frame_size = 0;
    for (block, data) in &function.blocks {
        for (index, &inst) in data.insts.iter().enumerate() {
            let place = Place { block, position: index as u32 + 1 };
            let mut checked = Ok(());
            function.each_operand(inst, |operand| body.check_use(operand, place, &mut checked));
            checked = checked.and_then(|()| typing.check_inst(inst));
            if let (Op::Slot(ty), Ok(())) = (function[inst], &checked) {
                checked = check_slot(block, decls.types.layout_with(ty, 8).size, &mut frame_size);
            }
            record(function.loc(inst), checked);
        }
        let place = Place { block, position: u32::MAX };
        let mut checked = check_targets(&data.terminator, &pads);
        function.each_terminator_use(block, |operand| body.check_use(operand, place, &mut checked));
        record(data.terminator_loc, checked.and_then(|()| typing.check_terminator(block)));
    }
    errors
}

/// Finds each definition, and refuses a body so broken that it cannot be walked.
fn place_values(
    function: &Function,
    signature: &Signature,
) -> Result<Vec<Option<Place>>, Diagnostic> {
    let misuse = |what: &str| Err(Code::BuildMisuse.says(what));
    let exists = |value: Value| value.index() < function.value_count();
    let mut places = vec![None; function.value_count()];
    let mut calls_seen = vec![false; function.calls.len()];
    let mut is_placed_once = true;

    for (block, data) in &function.blocks {
        for &param in &data.params {
            if !exists(param)
                || function[param] != Op::Param
                || function.result_type(param).is_none()
            {
                return misuse("a block's parameter is not a parameter");
            }
            is_placed_once &= places[param.index()].replace(Place { block, position: 0 }).is_none();
        }
        for (index, &inst) in data.insts.iter().enumerate() {
            if !exists(inst) || matches!(function[inst], Op::Param | Op::Extra(_)) {
                return misuse("a block lists a value that is not an instruction");
            }
            let place = Place { block, position: index as u32 + 1 };
            is_placed_once &= places[inst.index()].replace(place).is_none();
            for extra in function.results(inst).skip(1) {
                places[extra.index()] = Some(place);
            }
        }
        if !data.terminator.edges().iter().all(|edge| function.blocks.is_valid(edge.block)) {
            let message = "this function has no such block";
            return Err(Code::BuildUnknownLabel.at(data.terminator_loc, message));
        }
    }
    for call in function.placed_calls() {
        let seen = calls_seen.get_mut(call.index());
        is_placed_once &= seen.is_some_and(|seen| !std::mem::replace(seen, true));
    }
    if !is_placed_once {
        return misuse("a value or a call is listed twice");
    }
    let Some(entry) = function.blocks.get(Block::ENTRY) else {
        return misuse("this function has no blocks");
    };
    if !entry.params.iter().map(|&param| function.ty(param)).eq(signature.params.iter().copied()) {
        return misuse("the parameters differ from the signature's");
    }
    Ok(places)
}

fn landing_pads(function: &Function) -> Vec<bool> {
    let mut pads = vec![false; function.blocks.len()];
    for block in function.blocks.values() {
        if let Terminator::Invoke(_, [_, pad]) = &block.terminator {
            pads[pad.block.index()] = true;
        }
    }
    pads
}

fn check_targets(terminator: &Terminator, pads: &[bool]) -> Result<(), Diagnostic> {
    for (index, edge) in terminator.edges().iter().enumerate() {
        let unwinds = index == 1 && matches!(terminator, Terminator::Invoke(..));
        if edge.block == Block::ENTRY {
            return Err(Code::BuildControlFlow.says("the first block cannot have predecessors"));
        }
        if pads[edge.block.index()] && !unwinds {
            return Err(Code::BuildBadPad.says("a landing pad is reached by unwinding only"));
        }
    }
    Ok(())
}

fn check_slot(block: Block, size: u64, frame_size: &mut u64) -> Result<(), Diagnostic> {
    let before = *frame_size;
    *frame_size += size.next_multiple_of(8);
    if block != Block::ENTRY {
        Err(Code::BuildMisplacedSlot.says("a slot belongs in the first block"))
    } else if before <= limits::FRAME_SIZE && *frame_size > limits::FRAME_SIZE {
        let message = format!("this function's slots take more than {} bytes", limits::FRAME_SIZE);
        Err(Code::BuildLimit.says(message))
    } else {
        Ok(())
    }
}

impl Body<'_> {
    #[inline]
    fn check_use(&self, value: Value, user: Place, checked: &mut Result<(), Diagnostic>) {
        let defined = self.places.get(value.index()).copied().flatten();
        let problem = match defined.filter(|_| self.function.result_type(value).is_some()) {
            None => "is not defined in this function",
            Some(def) if def.block == user.block && def.position < user.position => return,
            Some(def)
                if def.block != user.block && self.dominators.dominates(def.block, user.block) =>
            {
                return;
            }
            Some(_) if !self.cfg.is_reachable(user.block) => return,
            Some(_) => "is used where its definition may not have run",
        };
        let name = super::typing::describe(self.function, value);
        *checked = Err(Code::BuildScope.says(format!("{name} {problem}")));
    }

    fn check_loc(&self, loc: Loc) -> Result<(), Diagnostic> {
        if loc.is_known() && loc.source as usize >= self.decls.sources.len() {
            return Err(Code::BuildBadPlace.says(format!("there is no source {}", loc.source)));
        }
        Ok(())
    }
}
