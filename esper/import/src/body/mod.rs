//! Translates function bodies.

mod bound;
mod checks;
mod control;
mod locals;
mod memory;
mod numeric;
mod survey;
mod tree;
mod writer;

use crate::Refusal;
use crate::features::unsupported;
use crate::module::{Body, Module};
use crate::state::State;
use checks::Checks;
use control::Frame;
use esper_ir::{Call, Callee, CompareOp, ConvertOp, Diagnostic, Function, Op, Signature};
use esper_ir::{Terminator, Type, Unit, Value, Values, limits::Allowance};
use locals::Locals;
use wasmparser::{FuncValidatorAllocations, Operator};
use writer::Writer;

/// What is on the operand stack. A truth value becomes an `i32` only if it is used as one.
#[derive(Clone, Copy)]
enum Operand {
    Number(Value),
    /// 1 if this integer is not zero. An `i8` is always the result of a comparison.
    NonZero(Value),
    IsZero(Value),
}

struct Translator<'m> {
    module: &'m Module<'m>,
    state: &'m State,
    out: Writer,
    locals: Locals,
    checks: Checks,
    stack: Vec<Operand>,
    frames: Vec<Frame<'m>>,
    /// How many constructs have been opened in dead code, and so have no frame.
    dead_depth: u32,
    loops_seen: u32,
    innermost_loop: u32,
    writes_tables: bool,
}

/// Defines the module's functions. Returns whether any of them writes to a table.
pub fn translate_all(
    module: &Module,
    state: &State,
    bodies: Vec<Body>,
    allowance: Allowance,
    unit: &mut Unit,
) -> Result<bool, Refusal> {
    let mut translator = Translator {
        module,
        state,
        out: Writer::new(allowance),
        locals: Locals::default(),
        checks: Checks::default(),
        stack: Vec::new(),
        frames: Vec::new(),
        dead_depth: 0,
        loops_seen: 0,
        innermost_loop: 0,
        writes_tables: false,
    };
    let mut allocations = FuncValidatorAllocations::default();
    let mut operators = Vec::new();
    for (function, body) in bodies {
        let index = function.index;
        let signature = &module.function_type(index).signature;
        let mut validator = function.into_validator(allocations);
        translator.locals.survey.read(&mut validator, &body, &signature.params, &mut operators)?;
        allocations = validator.into_allocations();
        unit.define(state.functions[index as usize], translator.function(signature, &operators)?);
    }
    Ok(translator.writes_tables)
}

impl<'m> Translator<'m> {
    fn function(
        &mut self,
        signature: &'m Signature,
        operators: &[Operator],
    ) -> Result<Function, Refusal> {
        self.out.start(&signature.params, operators.len());
        self.locals.start(self.out.function.params());
        self.out.allowance.spend(self.locals.survey.locals.len());
        self.checks.start();
        self.stack.clear();
        self.loops_seen = 0;
        self.open_function(&signature.results);
        for operator in operators {
            if self.out.is_reachable() {
                self.operator(operator)?;
            } else {
                self.skip(operator);
            }
            self.locals.position += 1;
            self.out.check_allowance()?;
        }
        self.locals.finish(&mut self.out)?;
        Ok(self.out.finish())
    }

    fn operator(&mut self, operator: &Operator) -> Result<(), Refusal> {
        match *operator {
            Operator::LocalGet { local_index } => {
                let value = self.locals.get(local_index, &mut self.out);
                self.push(value);
            }
            Operator::LocalSet { local_index } => {
                let value = self.pop();
                self.locals.set(local_index, value);
            }
            Operator::LocalTee { local_index } => {
                let value = self.number(self.stack[self.stack.len() - 1]);
                self.locals.set(local_index, value);
            }
            Operator::GlobalGet { global_index } => {
                let global = &self.module.globals[global_index as usize];
                let value = match self.state.globals[global_index as usize] {
                    Some(symbol) => self.out.load_global(global.ty, symbol),
                    None => self.out.constant(global.ty, global.bits),
                };
                self.push(value);
            }
            Operator::GlobalSet { global_index } => {
                let symbol = self.state.globals[global_index as usize].expect("it is mutable");
                let value = self.pop();
                self.out.store_global(symbol, value);
                self.changed_state();
            }
            Operator::I32Const { value } => self.push_constant(Type::I32, value as u64),
            Operator::I64Const { value } => self.push_constant(Type::I64, value as u64),
            Operator::F32Const { value } => self.push_constant(Type::F32, value.bits().into()),
            Operator::F64Const { value } => self.push_constant(Type::F64, value.bits()),
            Operator::RefNull { .. } => self.push_constant(Type::I32, 0),
            Operator::RefFunc { function_index } => {
                self.push_constant(Type::I32, u64::from(function_index) + 1);
            }
            Operator::I32Eqz | Operator::I64Eqz | Operator::RefIsNull => {
                let (value, is_zero) = self.pop_condition();
                self.stack.push(if is_zero { Operand::NonZero } else { Operand::IsZero }(value));
            }
            Operator::Nop => {}
            Operator::Drop => drop(self.stack.pop()),
            Operator::Select | Operator::TypedSelect { .. } => {
                let ((condition, is_zero), b, a) = (self.pop_condition(), self.pop(), self.pop());
                let (a, b) = if is_zero { (b, a) } else { (a, b) };
                self.push_result(Op::Select(condition, a, b), self.out.ty(a));
            }

            Operator::Block { blockty } => self.open_block(blockty),
            Operator::Loop { blockty } => self.open_loop(blockty),
            Operator::If { blockty } => self.open_if(blockty),
            Operator::Else => self.open_else(),
            Operator::End => self.close(),
            Operator::Br { relative_depth } => self.branch(relative_depth),
            Operator::BrIf { relative_depth } => self.branch_if(relative_depth),
            Operator::BrTable { ref targets } => self.branch_table(targets)?,
            Operator::Return => self.branch(self.frames.len() as u32 - 1),
            Operator::Unreachable => self.out.end_block(Terminator::Trap),
            Operator::Call { function_index } => {
                let callee = Callee::Direct(self.state.functions[function_index as usize]);
                self.call(callee, &self.module.function_type(function_index).signature);
            }
            Operator::CallIndirect { type_index, table_index } => {
                let ty = &self.module.types[type_index as usize];
                let address = self.callee_in_table(table_index, ty.id);
                let signature = self.state.signatures[type_index as usize];
                self.call(Callee::Indirect(signature, address), &ty.signature);
            }
            _ if self.numeric(operator) || self.memory(operator) => {}
            _ => return Err(unsupported_instruction(operator).into()),
        }
        Ok(())
    }

    fn call(&mut self, callee: Callee, signature: &Signature) {
        let args = self.top(signature.params.len());
        self.stack.truncate(self.stack.len() - args.len());
        self.call_with(callee, args, &signature.results);
    }

    fn call_with(&mut self, callee: Callee, args: Values, results: &[Type]) {
        self.out.allowance.spend(results.len());
        let call = self.out.function.calls.push(Call { callee, args });
        let inst = self.out.push(Op::Call(call), results);
        self.stack.extend(self.out.function.results(inst).map(Operand::Number));
        self.checks.forget_memory();
    }

    fn push(&mut self, value: Value) {
        self.stack.push(Operand::Number(value));
    }

    fn push_result(&mut self, op: Op, ty: Type) {
        let result = self.out.push(op, &[ty]);
        self.push(result);
    }

    fn push_constant(&mut self, ty: Type, bits: u64) {
        let constant = self.out.constant(ty, bits);
        self.push(constant);
    }

    #[inline]
    fn pop(&mut self) -> Value {
        match self.stack.pop().expect("the body was validated") {
            Operand::Number(value) => value,
            truth => self.number(truth),
        }
    }

    /// An integer, and whether the condition holds when that is zero, rather than when it is not.
    fn pop_condition(&mut self) -> (Value, bool) {
        match self.stack.pop().expect("the body was validated") {
            Operand::Number(value) | Operand::NonZero(value) => (value, false),
            Operand::IsZero(value) => (value, true),
        }
    }

    /// The last `count` operands, which stay on the stack.
    fn top(&mut self, count: usize) -> Values {
        self.out.allowance.spend(count);
        (self.stack.len() - count..self.stack.len()).map(|at| self.number(self.stack[at])).collect()
    }

    fn number(&mut self, operand: Operand) -> Value {
        let flag = match operand {
            Operand::Number(value) => return value,
            Operand::NonZero(flag) if self.out.ty(flag) == Type::I8 => flag,
            Operand::NonZero(value) => self.out.compare_with(CompareOp::Ne, value, 0),
            Operand::IsZero(value) => self.out.compare_with(CompareOp::Eq, value, 0),
        };
        self.out.convert(ConvertOp::Zext, Type::I32, flag)
    }
}

fn unsupported_instruction(operator: &Operator) -> Diagnostic {
    let description = format!("{operator:?}");
    unsupported(&format!("the instruction {}", description.split(' ').next().unwrap_or_default()))
}
