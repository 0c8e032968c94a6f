//! Each instruction in LLVM's terms.

use super::function::{Writer, instruction};
use super::helpers::Intrinsic;
use super::syntax::type_name;
use crate::names::list;
use crate::program::orders_floats_on_arm64;
use crate::runtime::Service;
use esper_ir::{
    Arch, BinaryOp, CompareOp, ConvertOp, Features, Op, OverflowOp, Type, UnaryOp, Value, Values,
};
use std::fmt::Display;

impl Writer<'_> {
    pub fn write_instruction(&mut self, inst: Value) {
        let (code, function) = (self.code, self.code.body.function);
        let (name, types) = (code.value(inst), &code.module.program.decls.types);
        let ty = || type_name(function.ty(inst));
        match function[inst] {
            Op::Copy(a) => instruction!(self, "{name} = bitcast {} to {}", code.typed(a), ty()),
            Op::Unary(op, a) => self.write_unary(inst, op, a),
            Op::Binary(op, a, b) => self.write_binary(inst, op, a, b),
            Op::Compare(op, a, b) => self.write_compare(inst, op, [a, b]),
            Op::Overflow(op, a, b) => self.write_overflow(inst, op, a, b),
            Op::Convert(op, a) => self.write_conversion(inst, op, a),
            Op::Select(condition, a, b) => {
                let condition = self.truth(condition, code.names.value(inst));
                instruction!(
                    self,
                    "{name} = select i1 {condition}, {}, {}",
                    code.typed(a),
                    code.typed(b)
                );
            }
            Op::Load(address) => {
                instruction!(self, "{name} = load {}, {}, align 1", ty(), code.typed(address))
            }
            Op::Store(address, value) => {
                instruction!(self, "store {}, {}, align 1", code.typed(value), code.typed(address))
            }
            Op::Field(ty, base, field) => {
                let offset = types.offset_of(ty, field);
                instruction!(self, "{name} = getelementptr i8, {}, i32 {offset}", code.typed(base));
            }
            Op::Index(ty, base, index) => {
                let (size, base, index) = (types.size_of(ty), code.typed(base), code.typed(index));
                instruction!(self, "{name} = getelementptr [{size} x i8], {base}, {index}");
            }
            Op::MemMove(to, source, length) | Op::MemSet(to, source, length) => {
                let is_move = matches!(function[inst], Op::MemMove(..));
                let callee = self.intrinsic(
                    Type::I64,
                    if is_move { "llvm.memmove.p0.p0" } else { "llvm.memset.p0" },
                );
                let args = list([to, source, length].into_iter().map(|arg| code.typed(arg)));
                instruction!(self, "call void {callee}({args}, i1 false)");
            }
            Op::Halloc(size) => {
                self.write_call(inst, code.module.service(Service::HALLOC), &[size])
            }
            Op::Free(address) => {
                self.write_call(inst, code.module.service(Service::FREE), &[address])
            }
            Op::Catch(exception) => {
                self.write_call(inst, code.module.service(Service::CATCH), &[exception])
            }
            Op::Call(call) => {
                let (results, call): (Values, _) =
                    (function.results(inst).collect(), code.call(&function[call]));
                match results.len() {
                    1 => instruction!(self, "{name} = call {call}"),
                    _ => instruction!(self, "call {call}"),
                }
                self.write_received(&results, |position| code.value(results[position]));
            }
            Op::Param | Op::Extra(_) | Op::Nop => unreachable!("this is no statement"),
            Op::Const(_) | Op::Addr(_) | Op::SizeOf(_) | Op::Slot(_) => {
                unreachable!("each use spells out an immediate")
            }
        }
    }

    /// `condition` as an `i1`, under a name derived from its `user` if it needs one.
    pub fn truth(&mut self, condition: Value, user: impl Display) -> String {
        let code = self.code;
        if matches!(code.body.function[condition], Op::Compare(..)) {
            return format!("{}-bit", code.value(condition));
        }
        instruction!(self, "%{user}-if = icmp ne {}, 0", code.typed(condition));
        format!("%{user}-if")
    }

    pub fn intrinsic(&self, ty: Type, name: &'static str) -> Intrinsic {
        Intrinsic(self.code.module.helpers.get(ty, name))
    }

    fn ty(&self, value: Value) -> Type {
        self.code.body.function.ty(value)
    }

    fn write_call(&mut self, inst: Value, callee: impl Display, args: &[Value]) {
        let code = self.code;
        let args = list(args.iter().map(|&arg| code.typed(arg)));
        match code.body.function.result_type(inst).map(type_name) {
            Some(ty) => instruction!(self, "{} = call {ty} {callee}({args})", code.value(inst)),
            None => instruction!(self, "call void {callee}({args})"),
        }
    }

    fn write_intrinsic(&mut self, inst: Value, name: &'static str, args: &[Value]) {
        self.write_call(inst, self.intrinsic(self.ty(inst), name), args);
    }

    fn write_helper(&mut self, inst: Value, args: &[Value]) {
        let (module, function) = (self.code.module, self.code.body.function);
        let helper = module.helpers.get(self.ty(inst), function.op_name(inst));
        self.write_call(inst, format_args!("@{helper}"), args);
    }

    fn write_compare(&mut self, inst: Value, op: CompareOp, operands: [Value; 2]) {
        let (code, ty) = (self.code, self.ty(operands[0]));
        let name = code.value(inst);
        let is_fenced = orders_floats_on_arm64(op, code.module.program.options.target);
        let [a, b] = [0, 1].map(|side| {
            let operand = operands[side];
            if !is_fenced || code.body.function.constant(operand).is_some() {
                return code.value(operand).to_string();
            }
            let (fence, typed) = (self.intrinsic(ty, "llvm.arithmetic.fence"), code.typed(operand));
            instruction!(self, "{name}-side{side} = call {} {fence}({typed})", type_name(ty));
            format!("{name}-side{side}")
        });
        instruction!(self, "{name}-bit = {} {} {a}, {b}", comparison(op), type_name(ty));
        instruction!(self, "{name} = zext i1 {name}-bit to i8");
    }

    fn write_unary(&mut self, inst: Value, op: UnaryOp, a: Value) {
        use UnaryOp::*;
        let (code, ty, options) = (self.code, self.ty(a), self.code.module.program.options);
        let (name, operand) = (code.value(inst), code.typed(a));
        // Without the instruction LLVM calls `floor`, which may be missing, or the unit's own.
        let can_round =
            options.target.arch() != Arch::X86_64 || options.features.contains(Features::SSE4_1);
        let intrinsic = match op {
            Neg => return instruction!(self, "{name} = sub {ty} 0, {}", code.value(a)),
            Not => return instruction!(self, "{name} = xor {operand}, -1"),
            Fneg => return instruction!(self, "{name} = fneg {operand}"),
            Bswap if ty == Type::I8 => {
                return instruction!(self, "{name} = bitcast {operand} to i8");
            }
            Clz | Ctz => {
                let count = self.intrinsic(ty, if op == Clz { "llvm.ctlz" } else { "llvm.cttz" });
                return instruction!(self, "{name} = call {ty} {count}({operand}, i1 false)");
            }
            Ffloor | Fceil | Ftrunc | Fnearest if !can_round => {
                return self.write_helper(inst, &[a]);
            }
            Popcnt => "llvm.ctpop",
            Bswap => "llvm.bswap",
            Bitrev => "llvm.bitreverse",
            Fabs => "llvm.fabs",
            Fsqrt => "llvm.sqrt",
            Ffloor => "llvm.floor",
            Fceil => "llvm.ceil",
            Ftrunc => "llvm.trunc",
            Fnearest => "llvm.nearbyint",
        };
        self.write_intrinsic(inst, intrinsic, &[a]);
    }

    fn write_binary(&mut self, inst: Value, op: BinaryOp, a: Value, b: Value) {
        use BinaryOp::*;
        let (code, ty) = (self.code, self.ty(a));
        let (name, left) = (code.value(inst), code.typed(a));
        let opcode = match op {
            _ if op.can_trap() && !code.body.is_safe_divisor(b) => {
                return self.write_helper(inst, &[a, b]);
            }
            MulhS | MulhU | Fmin | Fmax => return self.write_helper(inst, &[a, b]),
            Rotl => return self.write_intrinsic(inst, "llvm.fshl", &[a, a, b]),
            Rotr => return self.write_intrinsic(inst, "llvm.fshr", &[a, a, b]),
            Fcopysign => return self.write_intrinsic(inst, "llvm.copysign", &[a, b]),
            DivS => "sdiv",
            DivU => "udiv",
            RemS => "srem",
            RemU => "urem",
            ShrS => "ashr",
            ShrU => "lshr",
            Add | Sub | Mul | And | Or | Xor | Shl | Fadd | Fsub | Fmul | Fdiv => op.name(),
        };
        let mask = u64::from(ty.bits() - 1);
        match (op, code.body.constant(b)) {
            (Shl | ShrS | ShrU, Some(count)) => {
                instruction!(self, "{name} = {opcode} {left}, {}", count & mask)
            }
            (Shl | ShrS | ShrU, None) => {
                instruction!(self, "{name}-count = and {}, {mask}", code.typed(b));
                instruction!(self, "{name} = {opcode} {left}, {name}-count");
            }
            _ => instruction!(self, "{name} = {opcode} {left}, {}", code.value(b)),
        }
    }

    fn write_overflow(&mut self, inst: Value, op: OverflowOp, a: Value, b: Value) {
        let (code, ty) = (self.code, self.ty(a));
        let intrinsic = match op {
            OverflowOp::AddS => "llvm.sadd.with.overflow",
            OverflowOp::AddU => "llvm.uadd.with.overflow",
            OverflowOp::SubS => "llvm.ssub.with.overflow",
            OverflowOp::SubU => "llvm.usub.with.overflow",
            OverflowOp::MulS => "llvm.smul.with.overflow",
            OverflowOp::MulU => "llvm.umul.with.overflow",
        };
        let (name, callee) = (code.value(inst), self.intrinsic(ty, intrinsic));
        instruction!(
            self,
            "{name}-pair = call {{ {ty}, i1 }} {callee}({}, {})",
            code.typed(a),
            code.typed(b)
        );
        instruction!(self, "{name} = extractvalue {{ {ty}, i1 }} {name}-pair, 0");
        for flag in code.body.function.results(inst).skip(1).map(|flag| code.value(flag)) {
            instruction!(self, "{flag}-bit = extractvalue {{ {ty}, i1 }} {name}-pair, 1");
            instruction!(self, "{flag} = zext i1 {flag}-bit to i8");
        }
    }

    fn write_conversion(&mut self, inst: Value, op: ConvertOp, a: Value) {
        use ConvertOp::*;
        let (code, from, to) = (self.code, self.ty(a), self.ty(inst));
        let opcode = match op {
            FtoiS | FtoiU => {
                let name = if op == FtoiS { "llvm.fptosi.sat" } else { "llvm.fptoui.sat" };
                let callee = self.intrinsic(to, name);
                return self.write_call(inst, format_args!("{callee}.{from}"), &[a]);
            }
            Sext | Zext | Trunc | Bitcast => op.name(),
            ItofS => "sitofp",
            ItofU => "uitofp",
            Fconv if to == Type::F64 => "fpext",
            Fconv => "fptrunc",
            Ptoi => "ptrtoint",
            Itop => "inttoptr",
        };
        instruction!(
            self,
            "{} = {opcode} {} to {}",
            code.value(inst),
            code.typed(a),
            type_name(to)
        );
    }
}

fn comparison(op: CompareOp) -> &'static str {
    use CompareOp::*;
    match op {
        Eq => "icmp eq",
        Ne => "icmp ne",
        LtS => "icmp slt",
        LtU => "icmp ult",
        LeS => "icmp sle",
        LeU => "icmp ule",
        GtS => "icmp sgt",
        GtU => "icmp ugt",
        GeS => "icmp sge",
        GeU => "icmp uge",
        Feq => "fcmp oeq",
        Fne => "fcmp une",
        Flt => "fcmp olt",
        Fle => "fcmp ole",
        Fgt => "fcmp ogt",
        Fge => "fcmp oge",
    }
}
