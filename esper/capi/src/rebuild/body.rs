//! Copies one function through the C builder.

use super::{Copy, scalar, scalars};
use crate::boundary::{CText, c_string};
use crate::builder::*;
use crate::instructions::*;
use crate::numbering::Numbered;
use crate::terminators::*;
use esper::ir::entity::EntityRef;
use esper::ir::{
    Block, CallRef, Callee, Cfg, Edge, Function, Loc, Op, Symbol, Terminator, Type, Value,
};

struct BodyCopy<'a> {
    copy: &'a Copy<'a>,
    function: &'a Function,
    builder: Option<Box<EsperBuilder>>,
    /// By the indices of the original; 0 until it is built.
    values: Vec<EsperValueRef>,
    blocks: Vec<EsperBlockRef>,
}

pub(super) fn copy(copy: &mut Copy, symbol: Symbol, function: &Function) {
    let signature = copy.original.decls.signature(symbol);
    let (params, results) = (scalars(&signature.params), scalars(&signature.results));
    let (takes, gives) = (params.len() as u32, results.len() as u32);
    let (unit, name) = (copy.unit.as_deref_mut(), CText::new(&copy.names[symbol.index()]));
    // SAFETY: each count is its list's length.
    let builder =
        unsafe { esper_build_begin(unit, name, params.as_ptr(), takes, results.as_ptr(), gives) };
    let values = vec![0; function.value_count()];
    let mut body = BodyCopy { copy, function, builder, values, blocks: Vec::new() };

    function.blocks.keys().for_each(|block| body.add_block(block));
    // In this order, a definition comes before its reachable uses.
    let cfg = Cfg::new(function);
    let unreached = function.blocks.keys().filter(|&block| !cfg.is_reachable(block));
    cfg.reverse_postorder().iter().copied().chain(unreached).for_each(|block| body.fill(block));
    esper_build_end(body.b());
    esper_builder_free(body.builder);
}

impl BodyCopy<'_> {
    fn b(&mut self) -> Option<&mut EsperBuilder> {
        self.builder.as_deref_mut()
    }

    fn add_block(&mut self, block: Block) {
        let function = self.function;
        let params = &function[block].params;
        let types: Vec<_> = params.iter().map(|&param| scalar(function.ty(param))).collect();
        let new = match block {
            Block::ENTRY => esper_build_current_block(self.b()),
            // SAFETY: the count is the list's length.
            _ => unsafe { esper_build_block(self.b(), types.as_ptr(), types.len() as u32) },
        };
        self.blocks.push(new);
        if let Some(name) = function.block_name(block) {
            esper_build_name_block(self.b(), new, CText::new(&c_string(name)));
        }
        for (position, &param) in (0..).zip(params) {
            let value = esper_build_block_param(self.b(), new, position);
            self.define(param, value);
        }
    }

    fn define(&mut self, old: Value, new: EsperValueRef) {
        self.values[old.index()] = new;
        if let Some(name) = self.function.value_name(old) {
            esper_build_name_value(self.b(), new, CText::new(&c_string(name)));
        }
    }

    fn require(&mut self, operand: Value) {
        if self.values[operand.index()] == 0 {
            let ty = scalar(self.function.ty(operand));
            self.values[operand.index()] = esper_build_bits(self.b(), ty, 0);
        }
    }

    fn set_loc(&mut self, loc: Loc) {
        esper_build_set_loc(self.b(), loc.source, loc.line, loc.column);
    }

    fn fill(&mut self, block: Block) {
        let (function, new) = (self.function, self.blocks[block.index()]);
        esper_build_set_block(self.b(), new);
        for &inst in &function[block].insts {
            self.set_loc(function.loc(inst));
            function.each_operand(inst, |operand| self.require(operand));
            let first = self.instruction(inst);
            for (position, result) in (0..).zip(function.results(inst)) {
                let new = if position == 0 {
                    first
                } else {
                    esper_build_result(self.b(), first, position)
                };
                self.define(result, new);
            }
        }
        self.set_loc(function[block].terminator_loc);
        function.each_terminator_use(block, |operand| self.require(operand));
        self.terminator(&function[block].terminator);
    }

    /// Returns its first result, or 0.
    fn instruction(&mut self, inst: Value) -> EsperValueRef {
        let v = |value: Value| self.values[value.index()];
        let t = |ty: esper::ir::TypeRef| self.copy.types[ty.index()];
        let result = self.function.result_type(inst);
        let ty = result.map_or(0, scalar);
        let b = self.builder.as_deref_mut();
        let mut first = 0;
        match self.function[inst] {
            Op::Param | Op::Extra(_) | Op::Nop => esper_build_nop(b),
            Op::Const(bits) if result.is_some_and(Type::is_float) => {
                first = esper_build_bits(b, ty, bits)
            }
            Op::Const(bits) => first = esper_build_int(b, ty, bits as i64),
            Op::Addr(symbol) => first = esper_build_addr(b, self.copy.name(symbol)),
            Op::SizeOf(of) => first = esper_build_sizeof(b, t(of)),
            Op::Copy(x) => first = esper_build_copy(b, v(x)),
            Op::Unary(op, x) => first = esper_build_unary(b, op.number(), v(x)),
            Op::Binary(op, x, y) => first = esper_build_binary(b, op.number(), v(x), v(y)),
            Op::Compare(op, x, y) => first = esper_build_compare(b, op.number(), v(x), v(y)),
            Op::Overflow(op, x, y) => first = esper_build_overflow(b, op.number(), v(x), v(y)),
            Op::Convert(op, x) => first = esper_build_convert(b, op.number(), ty, v(x)),
            Op::Select(x, y, z) => first = esper_build_select(b, v(x), v(y), v(z)),
            Op::Slot(of) => first = esper_build_slot(b, t(of)),
            Op::Load(x) => first = esper_build_load(b, ty, v(x)),
            Op::Store(x, y) => esper_build_store(b, v(x), v(y)),
            Op::Field(of, x, field) => first = esper_build_field(b, t(of), v(x), field),
            Op::Index(of, x, y) => first = esper_build_index(b, t(of), v(x), v(y)),
            Op::MemMove(x, y, z) => esper_build_memmove(b, v(x), v(y), v(z)),
            Op::MemSet(x, y, z) => esper_build_memset(b, v(x), v(y), v(z)),
            Op::Halloc(x) => first = esper_build_halloc(b, v(x)),
            Op::Free(x) => esper_build_free(b, v(x)),
            Op::Catch(x) => esper_build_catch(b, v(x)),
            Op::Call(call) => first = self.call(call, ty),
        }
        first
    }

    fn list(&self, values: &[Value]) -> Vec<EsperValueRef> {
        values.iter().map(|value| self.values[value.index()]).collect()
    }

    fn call(&mut self, call: CallRef, result: u32) -> EsperValueRef {
        let list = self.list(&self.function[call].args);
        let (b, args, count) = (self.builder.as_deref_mut(), list.as_ptr(), list.len() as u32);
        // SAFETY: the count is the list's length.
        unsafe {
            match self.function[call].callee {
                Callee::Direct(symbol) => {
                    esper_build_call(b, result, self.copy.name(symbol), args, count)
                }
                Callee::Indirect(signature, address) => {
                    let signature = self.copy.signatures[signature.index()];
                    esper_build_call_indirect(
                        b,
                        signature,
                        self.values[address.index()],
                        args,
                        count,
                    )
                }
            }
        }
    }

    fn terminator(&mut self, terminator: &Terminator) {
        let lists: Vec<_> = terminator.edges().iter().map(|edge| self.list(&edge.args)).collect();
        let describe = |(edge, args): (&Edge, &Vec<EsperValueRef>)| EsperEdge {
            block: self.blocks[edge.block.index()],
            args: args.as_ptr(),
            arg_count: args.len() as u32,
        };
        let edges: Vec<_> = terminator.edges().iter().zip(&lists).map(describe).collect();
        let list = match terminator {
            Terminator::Return(values) => self.list(values),
            &Terminator::Invoke(call, _) => self.list(&self.function[call].args),
            _ => Vec::new(),
        };
        let (args, count) = (list.as_ptr(), list.len() as u32);
        let v = |value: Value| self.values[value.index()];
        let b = self.builder.as_deref_mut();
        // SAFETY: each count is its list's length, and the lists outlive the call.
        unsafe {
            match *terminator {
                Terminator::Jump(_) => {
                    esper_build_jump(b, edges[0].block, edges[0].args, edges[0].arg_count)
                }
                Terminator::Branch(x, _) => esper_build_branch(b, v(x), edges[0], edges[1]),
                Terminator::Switch { value, ref cases, .. } => {
                    let case = |(&value, &edge): (&u64, _)| EsperCase { value: value as i64, edge };
                    let cases: Vec<_> = cases.iter().zip(&edges[1..]).map(case).collect();
                    esper_build_switch(b, v(value), edges[0], cases.as_ptr(), cases.len() as u32);
                }
                Terminator::Return(_) => esper_build_ret(b, args, count),
                Terminator::Trap => esper_build_trap(b),
                Terminator::Unreachable => esper_build_unreachable(b),
                Terminator::Invoke(call, _) => match self.function[call].callee {
                    Callee::Direct(symbol) => {
                        esper_build_invoke(
                            b,
                            self.copy.name(symbol),
                            args,
                            count,
                            edges[0],
                            edges[1],
                        );
                    }
                    Callee::Indirect(signature, address) => {
                        let signature = self.copy.signatures[signature.index()];
                        esper_build_invoke_indirect(
                            b,
                            signature,
                            v(address),
                            args,
                            count,
                            edges[0],
                            edges[1],
                        );
                    }
                },
                Terminator::Throw(code, data) => esper_build_throw(b, v(code), v(data)),
                Terminator::Resume(exception) => esper_build_resume(b, v(exception)),
            }
        }
    }
}
