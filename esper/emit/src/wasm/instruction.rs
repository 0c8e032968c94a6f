//! Values and instructions on WebAssembly's stack.

use super::code::Code;
use super::frame::variadic_layout;
use super::function::Writer;
use super::index::Address;
use crate::runtime::Service;
use esper_ir::entity::EntityRef;
use esper_ir::{BinaryOp, Call, Callee, Op, Type, Value, Values};
use wasm_encoder::BlockType;
use wasm_encoder::Instruction::{self, *};

impl Writer<'_> {
    fn ty(&self, value: Value) -> Type {
        self.body.function.ty(value)
    }

    pub fn push(&mut self, value: Value) -> &mut Code {
        let ty = self.ty(value);
        match (self.body.constant(value), self.body.function[value]) {
            (Some(bits), _) => self.code.constant(ty, bits),
            (_, Op::Slot(_)) => self.frame_address(self.frame.slots[value].into()),
            (_, Op::Addr(symbol)) => match self.index.address(symbol) {
                Address::Known(address) => self.code.raw(ty, address.into()),
                Address::Imported(global) => self.code.put(GlobalGet(global)),
            },
            _ if self.body.is_folded(value) => self.compute(value),
            _ => self.code.get(self.locals[value.index()]),
        }
    }

    /// Pushes an `i32` that is not zero if the truth of `condition` is `wanted`.
    pub fn push_condition(&mut self, condition: Value, wanted: bool) {
        let ty = self.ty(condition);
        self.push(condition);
        if ty == Type::I64 || !wanted {
            self.code.is_zero(ty);
        }
        if ty == Type::I64 && wanted {
            self.code.put(I32Eqz);
        }
    }

    pub fn pop_into(&mut self, value: Value) {
        let local = self.locals[value.index()];
        self.code.put(if self.body.is_used(value) { LocalSet(local) } else { Instruction::Drop });
    }

    pub fn write_statement(&mut self, inst: Value) {
        let function = self.body.function;
        let results: Values = function.results(inst).collect();
        match function[inst] {
            Op::Call(call) => {
                self.write_call(&function[call]);
                self.receive_results(&function[call], &results);
            }
            Op::Overflow(op, a, b) => {
                let with_flag = self.body.is_used(results[1]);
                self.push(a);
                self.push(b).overflow(function.ty(a), op, with_flag);
                if with_flag {
                    self.pop_into(results[1]);
                }
                self.pop_into(inst);
            }
            _ => {
                self.compute(inst);
                results.iter().for_each(|&result| self.pop_into(result));
            }
        }
    }

    /// Pushes the result of `inst`, if it has one.
    fn compute(&mut self, inst: Value) -> &mut Code {
        let (function, types) = (self.body.function, &self.index.program.decls.types);
        let mut service = |service, argument| {
            self.push(argument);
            self.call_service(service);
        };
        match function[inst] {
            Op::Halloc(size) => service(Service::HALLOC, size),
            Op::Free(address) => service(Service::FREE, address),
            Op::Catch(exception) => service(Service::CATCH, exception),
            Op::Copy(a) => return self.push(a),
            Op::Unary(op, a) => return self.push(a).unary(function.ty(a), op),
            Op::Binary(op, a, b) => {
                self.push(a).left_operand(function.ty(a), op);
                self.push(b);
                if op.can_trap() && !self.body.is_safe_divisor(b) {
                    self.code.check_division(function.ty(a), op);
                }
                self.code.operate(function.ty(a), op);
            }
            Op::Compare(op, a, b) => {
                self.push(a);
                self.push(b).compare(function.ty(a), op);
            }
            Op::Convert(op, a) => {
                return self.push(a).convert(op, function.ty(a), function.ty(inst));
            }
            Op::Select(condition, a, b) => {
                self.push(a);
                self.push(b);
                self.push_condition(condition, true);
                self.code.put(Select);
            }
            Op::Load(address) => {
                let offset = self.push_base(address);
                self.code.load(function.ty(inst), offset);
            }
            Op::Store(address, value) => {
                let offset = self.push_base(address);
                self.push(value).store(function.ty(value), offset);
            }
            Op::Field(ty, base, field) => match types.offset_of(ty, field) {
                0 => return self.push(base),
                offset => return self.push(base).with(Type::Ptr, BinaryOp::Add, offset),
            },
            Op::Index(ty, base, index) => {
                self.push(base);
                self.push(index);
                if function.ty(index) == Type::I64 {
                    self.code.put(I32WrapI64);
                }
                self.code.with(Type::Ptr, BinaryOp::Mul, types.size_of(ty)).put(I32Add);
            }
            Op::MemMove(to, from, length) => {
                self.write_bulk(MemoryCopy { src_mem: 0, dst_mem: 0 }, [to, from, length])
            }
            Op::MemSet(to, byte, length) => self.write_bulk(MemoryFill(0), [to, byte, length]),
            Op::Call(_) | Op::Overflow(..) => unreachable!("this is a statement"),
            Op::Param | Op::Extra(_) | Op::Nop => unreachable!("this is not computed"),
            Op::Const(_) | Op::Addr(_) | Op::SizeOf(_) | Op::Slot(_) => return self.push(inst),
        }
        &mut self.code
    }

    /// Pushes part of an address, and returns the rest. An access's own offset does not wrap, so it
    /// is used only for the frame.
    fn push_base(&mut self, address: Value) -> u64 {
        if matches!(self.body.function[address], Op::Slot(_)) {
            self.frame_address(0);
            return self.frame.slots[address].into();
        }
        self.push(address);
        0
    }

    /// The instructions check their addresses even for a length of 0.
    fn write_bulk(&mut self, instruction: Instruction, [to, source, length]: [Value; 3]) {
        let saved = self.code.scratch(Type::I64, 0);
        let [first, second] = [0, 1].map(|number| self.code.scratch(Type::I32, number));
        self.push(to);
        self.push(source);
        if self.body.constant(length).is_some_and(|length| length != 0) {
            self.push(length).put(I32WrapI64).put(instruction);
        } else {
            self.push(length).set(saved).set(second).set(first);
            self.code.get(saved).put(I64Eqz).put(I32Eqz).put(If(BlockType::Empty));
            self.code.get(first).get(second).get(saved).put(I32WrapI64).put(instruction).put(End);
        }
    }

    pub fn call_service(&mut self, service: Service) {
        self.code.put(Instruction::Call(self.index.service(service)));
    }

    /// Leaves a single result on the stack, and several in the frame.
    pub fn write_call(&mut self, call: &Call) {
        let (decls, function) = (self.index.program.decls, self.body.function);
        let signature = decls.callee_signature(call.callee);
        let (fixed, variadic) = call.args.split_at(signature.params.len());
        for (&arg, offset) in variadic.iter().zip(variadic_layout(decls, function, call).offsets) {
            self.frame_address(self.frame.variadics);
            self.push(arg).store(function.ty(arg), offset);
        }
        if signature.results.len() > 1 {
            self.frame_address(0);
        }
        fixed.iter().for_each(|&arg| _ = self.push(arg));
        if signature.is_variadic {
            self.frame_address(self.frame.variadics);
        }
        match call.callee {
            Callee::Direct(symbol) => self.code.put(Instruction::Call(self.index.function(symbol))),
            Callee::Indirect(_, address) => {
                let type_index = self.types.of(signature);
                self.push(address).put(CallIndirect { type_index, table_index: 0 })
            }
        };
    }

    pub fn receive_results(&mut self, call: &Call, results: &[Value]) {
        let (program, body) = (self.index.program, self.body);
        if let [result] = *results {
            // A host may leave the upper bits of a narrow result as they come.
            if !matches!(call.callee, Callee::Direct(symbol) if program.unit.body(symbol).is_some())
            {
                self.code.sign_extend(body.function.ty(result));
            }
            return self.pop_into(result);
        }
        let types = &program.decls.callee_signature(call.callee).results;
        let offsets = program.decls.types.results_layout(types).offsets;
        for (&result, offset) in results.iter().zip(offsets).filter(|&(&r, _)| body.is_used(r)) {
            self.frame_address(0).load(body.function.ty(result), offset);
            self.pop_into(result);
        }
    }
}
