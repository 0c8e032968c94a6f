//! The SSA intermediate representation of the esper compiler back end.
//!
//! A [`Unit`] holds declarations ([`Decls`]) and one [`Function`] per defined function. Units come
//! from [`parse`] or a [`Builder`]; everything downstream assumes that they pass [`verify`].
//! [`eval`] is the one definition of what each operation computes.

pub mod abi;
mod builder;
mod cfg;
mod decls;
mod diag;
mod dominators;
pub mod eval;
mod function;
mod global;
mod inst;
pub mod limits;
mod merge;
mod ops;
mod target;
pub mod text;
mod types;
mod unit;
mod verify;

pub use builder::Builder;
pub use cfg::{Cfg, Predecessor};
/// Dense maps and sets keyed by [`Value`], [`Block`], [`Symbol`] and the other indices.
pub use cranelift_entity as entity;
pub use decls::{Decl, DeclKind, Decls, Linkage, SigRef, Signature, Source, Symbol};
pub use diag::{Code, Diagnostic, Diagnostics, Loc, Severity, Sink, suggestion, unknown_name};
pub use dominators::Dominators;
pub use function::{Block, BlockData, Function};
pub use global::{Global, Image, Init, Pointer};
pub use inst::{Call, CallRef, Callee, Edge, Op, PAD_PARAMS, Terminator, Value, Values};
pub use merge::merge;
pub use ops::{BinaryOp, Class, CompareOp, ConvertOp, OverflowOp, UnaryOp};
pub use target::{Arch, CodegenOptions, Features, Format, OptLevel, Os, Target};
pub use text::{parse, parse_bytes};
pub use types::{Layout, Type, TypeDef, TypeRef, Types};
pub use unit::Unit;
pub use verify::{verify, verify_declaration, verify_function};
