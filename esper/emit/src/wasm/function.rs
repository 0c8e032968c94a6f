//! One function: its frame, scopes and terminators.

use super::code::{Code, Kind, is_narrow};
use super::frame::Frame;
use super::index::{EXCEPTION_TAG, Index, TypeTable};
use super::locals;
use super::structure::{Node, Route, Structure};
use super::switch::Label;
use crate::body::Body;
use crate::program::{calls, is_visible};
use crate::runtime::Service;
use esper_ir::entity::EntityRef;
use esper_ir::{
    BinaryOp, Block, Call, CompareOp, Edge, PAD_PARAMS, Signature, Symbol, Terminator, Type, Value,
};
use wasm_encoder::Instruction::{
    self, Br, BrIf, End, GlobalGet, GlobalSet, If, LocalTee, Unreachable,
};
use wasm_encoder::{BlockType, Catch};

pub struct Writer<'a> {
    pub index: &'a Index<'a>,
    pub types: &'a mut TypeTable,
    pub body: &'a Body<'a>,
    pub frame: &'a Frame,
    pub code: Code,
    pub locals: Vec<u32>,
    /// The local with the frame's address, if the function needs that.
    frame_pointer: Option<u32>,
    /// The local that tells a dispatcher where to go.
    selector: Option<u32>,
    signature: &'a Signature,
    structure: &'a Structure,
    /// By node, the block that ends before it and the loop that starts with it.
    labels: Vec<[Label; 2]>,
    node: usize,
}

pub fn write(
    index: &Index,
    types: &mut TypeTable,
    symbol: Symbol,
    body: &Body,
    frame: &Frame,
) -> Code {
    let (decls, structure) = (index.program.decls, &Structure::new(body));
    let signature = decls.signature(symbol);
    let first_param = usize::from(signature.results.len() > 1);
    let mut code = Code::new(first_param + signature.params.len());
    let locals = locals::assign(body, structure, first_param as u32, &mut code);
    let needs_frame = frame.size != 0 || calls(body).any(|(_, is_invoke)| is_invoke);
    let mut writer = Writer {
        index,
        types,
        body,
        frame,
        frame_pointer: needs_frame.then(|| code.add_local(Kind::I32)),
        code,
        locals,
        selector: None,
        signature,
        structure,
        labels: vec![Default::default(); structure.nodes.len()],
        node: 0,
    };
    if is_visible(&decls[symbol]) {
        writer.extend_params();
    }
    writer.enter_frame();
    writer.write_nodes();
    writer.code
}

impl Writer<'_> {
    /// A host may pass 200 for an `i8`.
    fn extend_params(&mut self) {
        let function = self.body.function;
        for &param in function.params().iter().filter(|&&param| is_narrow(function.ty(param))) {
            let local = self.locals[param.index()];
            self.code.get(local).sign_extend(function.ty(param)).set(local);
        }
    }

    fn enter_frame(&mut self) {
        let Some(frame_pointer) = self.frame_pointer else { return };
        let (stack_pointer, size) = (self.index.stack_pointer(), self.frame.size);
        self.code.put(GlobalGet(stack_pointer));
        self.code.raw(Type::Ptr, self.index.memory.stack.start + size);
        self.code.compare(Type::Ptr, CompareOp::LtU).trap_if();
        self.code.put(GlobalGet(stack_pointer)).with(Type::Ptr, BinaryOp::Sub, size);
        self.code.put(LocalTee(frame_pointer)).put(GlobalSet(stack_pointer));
    }

    /// Pushes the address of a place in the frame.
    pub fn frame_address(&mut self, offset: u64) -> &mut Code {
        match self.frame_pointer {
            // Only an empty list of variadic arguments has no frame to lie in.
            None => self.code.raw(Type::Ptr, 0),
            Some(local) if offset == 0 => self.code.get(local),
            Some(local) => self.code.get(local).with(Type::Ptr, BinaryOp::Add, offset),
        }
    }

    fn set_stack_pointer(&mut self, offset: u64) {
        let stack_pointer = self.index.stack_pointer();
        self.frame_address(offset).put(GlobalSet(stack_pointer));
    }

    fn write_nodes(&mut self) {
        let mut scopes = self.structure.scopes.iter().peekable();
        let mut ends = Vec::new();
        for (node, kind) in self.structure.nodes.iter().enumerate() {
            self.node = node;
            while let Some(scope) = scopes.next_if(|scope| scope.start == node) {
                let target = if scope.is_loop { scope.start } else { scope.end };
                self.labels[target][usize::from(scope.is_loop)] = self.code.next_label();
                let open = if scope.is_loop { Instruction::Loop } else { Instruction::Block };
                self.code.put(open(BlockType::Empty));
                ends.push(scope.end);
            }
            match kind {
                Node::Block(block) => self.write_block(*block),
                Node::Dispatcher(targets) => {
                    let cases: Vec<_> =
                        (0..).zip(targets.iter().map(|&to| self.label(to))).collect();
                    let (selector, (last, others)) =
                        (self.selector(), cases.split_last().expect("it has entries"));
                    self.code.switch(Type::I32, selector, others, last.1);
                }
            }
            while ends.pop_if(|end| *end == node + 1).is_some() {
                self.code.put(End);
            }
        }
        self.code.put(Unreachable);
    }

    fn label(&self, node: usize) -> Label {
        self.labels[node][usize::from(node <= self.node)]
    }

    fn selector(&mut self) -> u32 {
        *self.selector.get_or_insert_with(|| self.code.add_local(Kind::I32))
    }

    fn write_block(&mut self, block: Block) {
        let (body, terminator) = (self.body, &self.body.function[block].terminator);
        body.statements(block).for_each(|inst| self.write_statement(inst));
        let falling = self.structure.falls_through(self.node, terminator);
        match *terminator {
            Terminator::Jump(ref edge) => self.write_edge(edge, falling.is_some()),
            Terminator::Branch(condition, ref edges) => {
                let last = falling.unwrap_or(1);
                self.push_condition(condition, last == 1);
                self.write_edge_if(&edges[1 - last]);
                self.write_edge(&edges[last], falling.is_some());
            }
            Terminator::Switch { value, ref cases, ref edges } => {
                self.write_switch(value, cases, edges)
            }
            Terminator::Return(ref values) => self.write_return(values),
            Terminator::Trap | Terminator::Unreachable => _ = self.code.put(Unreachable),
            Terminator::Invoke(call, ref edges) => self.write_invoke(&body.function[call], edges),
            Terminator::Throw(code, data) => {
                self.push(code);
                self.push(data);
                self.call_service(Service::NEW);
                self.write_throw();
            }
            Terminator::Resume(exception) => {
                self.push(exception);
                self.write_throw();
            }
        }
    }

    /// Throws the exception on the stack. Whoever catches it restores the stack pointer.
    fn write_throw(&mut self) {
        let exception = self.code.scratch(Type::Ptr, 0);
        self.code.put(LocalTee(exception));
        for reader in [Service::CODE, Service::DATA] {
            self.code.get(exception);
            self.call_service(reader);
        }
        self.code.put(Instruction::Throw(EXCEPTION_TAG));
    }

    fn write_return(&mut self, values: &[Value]) {
        if let [value] = *values {
            self.push(value);
        } else {
            let layout = self.index.program.decls.types.results_layout(&self.signature.results);
            for (&value, offset) in values.iter().zip(layout.offsets) {
                self.code.get(0);
                let ty = self.body.function.ty(value);
                self.push(value).store(ty, offset);
            }
        }
        if self.frame.size != 0 {
            self.set_stack_pointer(self.frame.size);
        }
        self.code.put(Instruction::Return);
    }

    fn write_invoke(&mut self, call: &Call, [normal, pad]: &[Edge; 2]) {
        let caught = BlockType::FunctionType(self.types.intern(&[], &PAD_PARAMS));
        let catch = vec![Catch::One { tag: EXCEPTION_TAG, label: 0 }];
        self.code.put(Instruction::Block(caught));
        self.code.put(Instruction::TryTable(BlockType::Empty, catch.into()));
        self.write_call(call);
        self.write_moves(normal);
        self.receive_results(call, self.body.received(normal));
        self.write_branch(normal, false);
        self.code.put(End).put(Unreachable).put(End);

        self.set_stack_pointer(0);
        self.write_moves(pad);
        self.body.received(pad).iter().rev().for_each(|&param| self.pop_into(param));
        self.write_branch(pad, false);
    }

    /// An edge that has more to do than branch gets a block to leave first.
    fn write_switch(&mut self, value: Value, cases: &[u64], edges: &[Edge]) {
        let (mut labels, mut indirect) = (Vec::with_capacity(edges.len()), Vec::new());
        for edge in edges {
            labels.push(self.direct_label(edge).unwrap_or_else(|| {
                let label = self.code.next_label();
                self.code.put(Instruction::Block(BlockType::Empty));
                indirect.push(edge);
                label
            }));
        }
        let ty = self.body.function.ty(value);
        let cases = cases.iter().map(|&case| ty.signed(case));
        let mut cases: Vec<(i64, Label)> = cases.zip(labels[1..].iter().copied()).collect();
        cases.sort_by_key(|&(case, _)| case);
        let local = self.code.scratch(ty, 0);
        self.push(value).set(local).switch(ty, local, &cases, labels[0]);
        for edge in indirect.into_iter().rev() {
            self.code.put(End);
            self.write_edge(edge, false);
        }
    }

    /// The label of an edge that is a branch and nothing else.
    fn direct_label(&self, edge: &Edge) -> Option<Label> {
        let Route { node, selector } = self.structure.route(self.node, edge.block);
        (selector.is_none() && self.body.moves(edge).next().is_none()).then(|| self.label(node))
    }

    fn write_edge_if(&mut self, edge: &Edge) {
        if let Some(label) = self.direct_label(edge) {
            self.code.put(BrIf(self.code.distance(label)));
        } else {
            self.code.put(If(BlockType::Empty));
            self.write_edge(edge, false);
            self.code.put(End);
        }
    }

    fn write_edge(&mut self, edge: &Edge, falls_through: bool) {
        self.write_moves(edge);
        self.write_branch(edge, falls_through);
    }

    /// All arguments are on the stack before the first is assigned.
    fn write_moves(&mut self, edge: &Edge) {
        let body = self.body;
        body.moves(edge).for_each(|(_, arg)| _ = self.push(arg));
        body.moves(edge).rev().for_each(|(param, _)| self.pop_into(param));
    }

    fn write_branch(&mut self, edge: &Edge, falls_through: bool) {
        let route = self.structure.route(self.node, edge.block);
        if let Some(number) = route.selector {
            let selector = self.selector();
            self.code.raw(Type::I32, number.into()).set(selector);
        }
        if !falls_through {
            self.code.put(Br(self.code.distance(self.label(route.node))));
        }
    }
}
