//! The table of reducers. Each lists the edits that it could make to a program.

mod blocks;
mod cleanup;
mod declarations;
mod focus;
mod functions;
mod values;

use crate::draft::{Draft, Edit};
use crate::view::View;
use Strategy::*;
pub(crate) use declarations::tidy_name;

#[derive(Clone, Copy)]
pub(crate) enum Strategy {
    /// All edits together, then by halves, quarters and so on.
    Pieces,
    /// Like `Pieces`; and while the failure survives all of them, they follow every other edit.
    Cleanup,
    /// Alternatives, of which a candidate has one.
    Singly,
    /// One step hides the failure and each edit may show it again: bisect for one that does.
    Narrow(Narrowing),
}

#[derive(Clone, Copy)]
pub(crate) struct Narrowing {
    pub hide: fn(&mut Draft),
    /// How many edits are tried first. Each further piece is four times as long.
    pub first: usize,
}

pub(crate) struct Reducer {
    pub strategy: Strategy,
    pub edits: fn(&View) -> Vec<Edit>,
}

const fn by(strategy: Strategy, edits: fn(&View) -> Vec<Edit>) -> Reducer {
    Reducer { strategy, edits }
}

/// In the order of a round: what gains most comes first.
pub(crate) static REDUCERS: &[Reducer] = &[
    by(Pieces, functions::drop_runs),
    by(Pieces, blocks::avoid_unexecuted),
    by(Narrow(focus::PRINTING), focus::print_values),
    by(Singly, focus::stop_after_output),
    by(Narrow(focus::EXTRACTING), focus::extract_expressions),
    by(Pieces, values::replace_steady_by_constants),
    by(Pieces, values::drop_effects),
    by(Singly, functions::enter_directly),
    by(Pieces, values::replace_by_parameters),
    by(Singly, focus::return_early),
    by(Pieces, blocks::take_first_edges),
    by(Pieces, blocks::take_last_edges),
    by(Pieces, blocks::end_blocks),
    by(Pieces, values::replace_others_by_constants),
    by(Pieces, values::forward_first_operands),
    by(Pieces, values::forward_last_operands),
    by(Pieces, values::forward_stores),
    by(Pieces, functions::drop_results),
    by(Pieces, functions::call_directly),
    by(Singly, functions::inline),
    by(Pieces, blocks::drop_cases),
    by(Pieces, blocks::skip_empty),
    by(Cleanup, cleanup::drop_unreachable_blocks),
    by(Cleanup, cleanup::drop_dead_values),
    by(Cleanup, cleanup::merge_blocks),
    by(Cleanup, cleanup::drop_unused_symbols),
    by(Cleanup, cleanup::drop_unused_parameters),
    by(Pieces, declarations::tidy),
    by(Pieces, declarations::simplify_globals),
    by(Pieces, declarations::shrink_objects),
    by(Singly, declarations::use_usual_types),
    by(Pieces, values::share_equal),
    by(Pieces, |view| values::simplify_numbers(view, |_, _| 0)),
    by(Pieces, |view| values::simplify_numbers(view, values::one)),
    by(Pieces, |view| values::simplify_numbers(view, values::shorter)),
];
