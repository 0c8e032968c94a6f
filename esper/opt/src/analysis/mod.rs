//! What passes need to know about a function or a unit. Nothing here changes one.

pub mod call_graph;
pub mod conditions;
pub mod cost;
pub mod frontiers;
pub mod locations;
pub mod loops;
pub mod parts;
pub mod scoped;
