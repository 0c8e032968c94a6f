//! The types that each instruction and terminator takes and gives.

use super::{fits, known_symbol, known_type};
use crate::{
    Block, CallRef, Callee, Class, Code, Decls, Diagnostic, Edge, Function, Op, PAD_PARAMS,
    Signature, Terminator, Type, TypeDef, Value,
};
use rustc_hash::FxHashSet;

type Checked<T = ()> = Result<T, Diagnostic>;

/// Checks instructions whose operands are all known to exist and have types.
pub(super) struct Typing<'a> {
    pub decls: &'a Decls,
    pub function: &'a Function,
    pub signature: &'a Signature,
}

pub(super) fn describe(function: &Function, value: Value) -> String {
    match function.value_name(value) {
        Some(name) => format!("'%{name}'"),
        None => format!("value {}", value.as_u32()),
    }
}

fn mismatch<T>(message: String) -> Checked<T> {
    Err(Code::BuildTypeMismatch.says(message))
}

impl Typing<'_> {
    pub fn check_inst(&self, inst: Value) -> Checked {
        let function = self.function;
        // The type that the instruction is written with, for the forms that have one.
        let written = || match function.result_type(inst) {
            Some(ty) => Ok(ty),
            None => mismatch(format!("'{}' needs a result", function.op_name(inst))),
        };
        let computes = |class: Class, ty: Type, operands: &[Value]| {
            if !class.accepts(ty) {
                return mismatch(format!("'{}' does not take {ty}", function.op_name(inst)));
            }
            operands.iter().try_for_each(|&operand| self.expect(operand, ty))
        };
        let results: &[Type] = match function[inst] {
            Op::Param | Op::Extra(_) | Op::Nop => &[],
            Op::Const(bits) if fits(written()?, bits) => return Ok(()),
            Op::Const(bits) => return mismatch(format!("{bits:#x} is no {}", written()?)),
            Op::Addr(symbol) => known_symbol(self.decls, symbol).map(|()| &[Type::Ptr])?,
            Op::SizeOf(ty) => known_type(self.decls, ty).map(|_| &[Type::I64])?,
            Op::Slot(ty) => known_type(self.decls, ty).map(|_| &[Type::Ptr])?,
            Op::Copy(a) => return self.expect(a, written()?),
            Op::Unary(op, a) => return computes(op.operand_class(), written()?, &[a]),
            Op::Binary(op, a, b) => return computes(op.operand_class(), written()?, &[a, b]),
            Op::Compare(op, a, b) => {
                computes(op.operand_class(), function.ty(a), &[b]).map(|()| &[Type::I8])?
            }
            Op::Overflow(op, a, b) => {
                computes(op.operand_class(), written()?, &[a, b])?;
                &[written()?, Type::I8]
            }
            Op::Convert(op, a) if op.converts(function.ty(a), written()?) => return Ok(()),
            Op::Convert(op, a) => {
                let (name, from, to) = (op.name(), function.ty(a), written()?);
                return mismatch(format!("'{name}' does not convert {from} to {to}"));
            }
            Op::Select(condition, a, b) => {
                self.expect_int(condition)?;
                return self.expect_all(&[a, b], &[written()?; 2]);
            }
            Op::Load(address) => return written().and_then(|_| self.expect(address, Type::Ptr)),
            Op::Store(address, _) | Op::Free(address) | Op::Catch(address) => {
                self.expect(address, Type::Ptr).map(|()| &[])?
            }
            Op::Field(ty, base, field) => match known_type(self.decls, ty)? {
                TypeDef::Struct(fields) if (field as usize) < fields.len() => {
                    self.expect(base, Type::Ptr).map(|()| &[Type::Ptr])?
                }
                _ => {
                    return Err(Code::BuildBadField.says(format!("this type has no field {field}")));
                }
            },
            Op::Index(ty, base, index) => {
                known_type(self.decls, ty)?;
                self.expect(base, Type::Ptr).and(self.expect_int(index)).map(|()| &[Type::Ptr])?
            }
            Op::MemMove(to, from, length) => self
                .expect_all(&[to, from, length], &[Type::Ptr, Type::Ptr, Type::I64])
                .map(|()| &[])?,
            Op::MemSet(to, byte, length) => self
                .expect_all(&[to, byte, length], &[Type::Ptr, Type::I8, Type::I64])
                .map(|()| &[])?,
            Op::Halloc(size) => self.expect(size, Type::I64).map(|()| &[Type::Ptr])?,
            Op::Call(call) => &self.check_call(call)?.results,
        };
        let actual = function.results(inst).map(|result| function.result_type(result));
        if !actual.eq(results.iter().copied().map(Some)) {
            return mismatch(format!("'{}' has the wrong results", function.op_name(inst)));
        }
        Ok(())
    }

    pub fn check_terminator(&self, block: Block) -> Checked {
        let terminator = &self.function[block].terminator;
        match *terminator {
            Terminator::Jump(_) | Terminator::Trap | Terminator::Unreachable => {}
            Terminator::Branch(condition, _) => self.expect_int(condition)?,
            Terminator::Switch { value, ref cases, ref edges } => {
                self.expect_int(value)?;
                check_cases(self.function.ty(value), cases, edges)?;
            }
            Terminator::Return(ref values) => {
                expect_count("this function returns", self.signature.results.len(), values.len())?;
                self.expect_all(values, &self.signature.results)?;
            }
            Terminator::Invoke(call, [ref next, ref pad]) => {
                self.check_edge(next, &self.check_call(call)?.results)?;
                return self.check_edge(pad, &PAD_PARAMS).map_err(|error| {
                    let rule = "a landing pad takes (ptr, i32, i64), then its edge's arguments";
                    Code::BuildBadPad.says(format!("{rule}: {}", error.message))
                });
            }
            Terminator::Throw(code, data) => {
                self.expect_all(&[code, data], &[Type::I32, Type::I64])?
            }
            Terminator::Resume(exception) => self.expect(exception, Type::Ptr)?,
        }
        terminator.edges().iter().try_for_each(|edge| self.check_edge(edge, &[]))
    }

    fn check_call(&self, call: CallRef) -> Checked<&Signature> {
        let call = &self.function[call];
        let Some(signature) = self.decls.sig_ref(call.callee) else {
            return Err(Code::BuildUnknownCallee.says("the callee is not a declared function"));
        };
        let signature = &self.decls[signature];
        if let Callee::Indirect(_, address) = call.callee {
            self.expect(address, Type::Ptr)?;
        }
        let fixed = signature.params.len();
        if !signature.is_variadic || call.args.len() < fixed {
            expect_count("the callee takes", fixed, call.args.len())?;
        }
        self.expect_all(&call.args, &signature.params)?;
        for &extra in &call.args[fixed..] {
            let ty = self.function.ty(extra);
            if matches!(ty, Type::I8 | Type::I16 | Type::F32) {
                return mismatch(format!("a variadic argument is i32, i64, f64 or ptr, not {ty}"));
            }
        }
        Ok(signature)
    }

    /// `received` is what the target gets before the edge's arguments.
    fn check_edge(&self, edge: &Edge, received: &[Type]) -> Checked {
        let params = &self.function[edge.block].params;
        expect_count("the target block takes", params.len(), received.len() + edge.args.len())?;
        self.expect_all(params, received)?;
        let mut pairs = edge.args.iter().zip(&params[received.len()..]);
        pairs.try_for_each(|(&arg, &param)| self.expect(arg, self.function.ty(param)))
    }

    #[inline]
    fn expect(&self, value: Value, expected: Type) -> Checked {
        let actual = self.function.ty(value);
        if actual == expected { Ok(()) } else { self.unexpected(value, expected.name()) }
    }

    fn expect_all(&self, values: &[Value], types: &[Type]) -> Checked {
        values.iter().zip(types).try_for_each(|(&value, &ty)| self.expect(value, ty))
    }

    fn expect_int(&self, value: Value) -> Checked {
        if self.function.ty(value).is_int() { Ok(()) } else { self.unexpected(value, "an integer") }
    }

    #[cold]
    fn unexpected(&self, value: Value, expected: &str) -> Checked {
        let (name, actual) = (describe(self.function, value), self.function.ty(value));
        mismatch(format!("{name} is {actual}, but {expected} is needed here"))
    }
}

fn expect_count(subject: &str, expected: usize, actual: usize) -> Checked {
    if expected == actual {
        return Ok(());
    }
    let noun = if expected == 1 { "value" } else { "values" };
    Err(Code::BuildArity.says(format!("{subject} {expected} {noun}, not {actual}")))
}

fn check_cases(ty: Type, cases: &[u64], edges: &[Edge]) -> Checked {
    if edges.len() != cases.len() + 1 {
        return Err(Code::BuildMisuse.says("a switch needs an edge per case, and a default"));
    }
    let mut seen = FxHashSet::with_capacity_and_hasher(cases.len(), Default::default());
    for &case in cases {
        if !fits(ty, case) {
            return mismatch(format!("case {case:#x} is no {ty}"));
        }
        if !seen.insert(case) {
            let message = format!("case {} is listed twice", ty.signed(case));
            return Err(Code::BuildDuplicate.says(message));
        }
    }
    Ok(())
}
