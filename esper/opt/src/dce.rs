//! Keeps effects, control flow and whatever they need; removes all else, dead cycles included.

use crate::editor::Editor;
use esper_ir::entity::EntityRef;
use esper_ir::{Block, Op, Terminator, Value};

/// One rewrite for a whole function: a dead cycle cannot be removed piece by piece.
const DEAD_CODE: &str = "dead_code";
const UNUSED_FLAG: &str = "unused_overflow_flag";

pub(crate) fn rules() -> Vec<&'static str> {
    vec![DEAD_CODE, UNUSED_FLAG]
}

pub(crate) fn run(editor: &mut Editor) {
    let is_needed = find_needed(editor);
    let is_dead = |value: &Value| !is_needed[value.index()];
    let function = &mut *editor.function;
    let mut blocks = function.blocks.values();
    if blocks.any(|block| block.insts.iter().chain(&block.params).any(is_dead))
        && !editor.trace.allows(DEAD_CODE)
    {
        return;
    }
    for block in function.blocks.keys() {
        for index in 0..function[block].params.len() {
            let param = function[block].params[index];
            if is_dead(&param) {
                function[param] = Op::Nop;
            }
        }
        let mut insts = std::mem::take(&mut function[block].insts);
        insts.retain(|inst| !is_dead(inst));
        for &inst in &insts {
            if let Op::Overflow(op, a, b) = function[inst]
                && is_dead(&Value::new(inst.index() + 1))
                && editor.trace.allows(UNUSED_FLAG)
            {
                function[inst] = Op::Binary(op.wrapping(), a, b);
            }
        }
        function[block].insts = insts;
    }
    editor.remove_redefined_params();
}

fn find_needed(editor: &Editor) -> Vec<bool> {
    let function = &*editor.function;
    let mut is_needed = vec![false; function.value_count()];
    let mut homes = vec![(Block::ENTRY, 0); function.value_count()];
    let mut work: Vec<Value> = Vec::with_capacity(function.value_count());
    let mut need = |work: &mut Vec<Value>, value: Value| {
        if !std::mem::replace(&mut is_needed[value.index()], true) {
            work.push(value);
        }
    };
    // Parameters that a caller or an `invoke` fills have to stay.
    function.params().iter().for_each(|&param| need(&mut work, param));
    for (block, data) in &function.blocks {
        for (index, param) in data.params.iter().enumerate() {
            homes[param.index()] = (block, index as u32);
        }
        for &inst in data.insts.iter().filter(|&&inst| function.has_effect(inst)) {
            need(&mut work, inst);
        }
        function.each_terminator_operand(block, |operand| need(&mut work, operand));
        if let Terminator::Invoke(_, edges) = &data.terminator {
            for edge in edges {
                let params = &function[edge.block].params;
                let received = &params[..params.len() - edge.args.len()];
                received.iter().for_each(|&param| need(&mut work, param));
            }
        }
    }
    while let Some(value) = work.pop() {
        match function[value] {
            Op::Param => {
                let (block, index) = homes[value.index()];
                let arguments = editor.arguments(block, index as usize).flatten();
                arguments.for_each(|argument| need(&mut work, argument));
            }
            Op::Extra(inst) => need(&mut work, inst),
            _ => function.each_operand(value, |operand| need(&mut work, operand)),
        }
    }
    is_needed
}
