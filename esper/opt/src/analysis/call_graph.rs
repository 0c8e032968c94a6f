//! The order in which functions call each other directly, by Tarjan's algorithm.

use esper_ir::entity::{EntityRef, SecondaryMap};
use esper_ir::{Callee, Symbol, Unit};

const UNSEEN: usize = usize::MAX;
const FINISHED: usize = usize::MAX - 1;

pub struct CallGraph {
    /// What each function calls, with repeats.
    pub callees: SecondaryMap<Symbol, Vec<Symbol>>,
    /// Each defined function, and whether it is recursive. Callees come first, except in a cycle.
    pub bottom_up: Vec<(Symbol, bool)>,
}

impl CallGraph {
    pub fn new(unit: &Unit) -> CallGraph {
        let mut callees = SecondaryMap::<Symbol, Vec<Symbol>>::new();
        for (symbol, function) in unit.functions().filter(|(_, body)| !body.calls.is_empty()) {
            let defined = function.placed_calls().filter_map(|call| match function[call].callee {
                Callee::Direct(callee) => unit.body(callee).map(|_| callee),
                Callee::Indirect(..) => None,
            });
            callees[symbol] = defined.collect();
        }
        let mut bottom_up = Vec::new();
        // For a function in `open`, the lowest place there that it is known to reach.
        let mut lowest = vec![UNSEEN; unit.decls.symbols().len()];
        let mut open: Vec<Symbol> = Vec::new();
        // The functions being searched, each with its place in `open` and its next callee.
        let mut path: Vec<(Symbol, usize, usize)> = Vec::new();
        for (root, _) in unit.functions() {
            path.extend((lowest[root.index()] == UNSEEN).then_some((root, 0, 0)));
            while let Some((symbol, place, next)) = path.pop() {
                if place == open.len() {
                    open.push(symbol);
                    lowest[symbol.index()] = place;
                }
                match callees[symbol].get(next) {
                    Some(&callee) if lowest[callee.index()] == UNSEEN => {
                        path.extend([(symbol, place, next), (callee, open.len(), 0)]);
                    }
                    Some(callee) => {
                        lowest[symbol.index()] = lowest[symbol.index()].min(lowest[callee.index()]);
                        path.push((symbol, place, next + 1));
                    }
                    None if lowest[symbol.index()] == place => {
                        let is_cycle = open.len() > place + 1 || callees[symbol].contains(&symbol);
                        for member in open.drain(place..) {
                            lowest[member.index()] = FINISHED;
                            bottom_up.push((member, is_cycle));
                        }
                    }
                    None => {}
                }
            }
        }
        CallGraph { callees, bottom_up }
    }
}
