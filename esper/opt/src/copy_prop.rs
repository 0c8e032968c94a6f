//! Replaces each copy by its original, and each block parameter that can have only one value by
//! that value.

use crate::aliases::Aliases;
use crate::editor::Editor;
use esper_ir::{Block, Op, Value};

const COPY: &str = "copy";
const PARAMETER: &str = "single_valued_parameter";

/// Sweeps go forward and back in turn, since branches pass values down and inner loops pass them up.
const SWEEPS: usize = 4;

pub(crate) fn rules() -> Vec<&'static str> {
    vec![COPY, PARAMETER]
}

pub(crate) fn run(editor: &mut Editor) {
    let mut aliases = Aliases::default();
    let function = &mut *editor.function;
    for block in function.blocks.keys() {
        let mut insts = std::mem::take(&mut function[block].insts);
        insts.retain(|&inst| match function[inst] {
            Op::Copy(original) if editor.trace.allows(COPY) => {
                aliases.set(function, inst, original);
                false
            }
            _ => true,
        });
        function[block].insts = insts;
    }

    let has_params = |&block: &Block| !editor.function[block].params.is_empty();
    let mut blocks: Vec<Block> =
        editor.cfg.reverse_postorder()[1..].iter().copied().filter(has_params).collect();
    for _ in 0..SWEEPS {
        let before = editor.trace.rewrites();
        for &block in &blocks {
            for index in 0..editor.function[block].params.len() {
                let param = editor.function[block].params[index];
                if editor.function[param] == Op::Param
                    && let Some(value) = only_value(editor, &mut aliases, block, index)
                    && editor.trace.allows(PARAMETER)
                {
                    aliases.set(editor.function, param, value);
                    editor.function[param] = Op::Nop;
                }
            }
        }
        if editor.trace.rewrites() == before {
            break;
        }
        blocks.reverse();
    }
    editor.remove_redefined_params();
    aliases.apply(editor.function);
}

/// The one value, other than itself, that the edges give a parameter.
fn only_value(editor: &Editor, aliases: &mut Aliases, block: Block, index: usize) -> Option<Value> {
    let param = editor.function[block].params[index];
    let mut only = None;
    for argument in editor.arguments(block, index) {
        let value = aliases.resolve(argument?);
        if value != param && *only.get_or_insert(value) != value {
            return None;
        }
    }
    only
}
