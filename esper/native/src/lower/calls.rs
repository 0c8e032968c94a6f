//! Both sides of the calling convention.

use super::{Address, Base, Lowering};
use crate::convention::{Arguments, Passed, Variadics};
use crate::isa::{Action, Isa};
use crate::machine::{Bank, Constant, Reg, Role, VReg};
use esper_ir::{CallRef, Callee, Linkage, Symbol, Type, Value};
use smallvec::SmallVec;

impl<I: Isa> Lowering<'_, I> {
    /// Defines the parameters of the function.
    pub(super) fn receive_params(&mut self) {
        let mut arguments = Arguments::new(self.context.convention);
        let hidden = self.results_pointer.map(|pointer| (Type::Ptr, Some(pointer)));
        let params = self.function.params();
        let arrivals: SmallVec<[_; 16]> =
            params.iter().map(|&param| (self.ty(param), self.arrival(param))).collect();
        for &(ty, vreg) in hidden.iter().chain(&arrivals) {
            match (arguments.place(ty), vreg) {
                (Passed::InReg(reg), Some(vreg)) => self.out.body.fixed(vreg, Role::Write, reg),
                (Passed::OnStack(offset, _), Some(vreg)) => {
                    self.out.body.vregs[vreg].constant = Some(Constant::Incoming(offset));
                }
                (_, None) => {}
            }
        }
        self.finish(Action::Receive);
        params.iter().zip(arrivals).for_each(|(&param, (_, vreg))| self.settle(param, vreg));
    }

    pub(super) fn lower_return(&mut self, values: &[Value]) {
        if let Some(pointer) = self.results_pointer {
            let layout = self.context.decls.types.results_layout(&self.signature.results);
            for (&value, offset) in values.iter().zip(layout.offsets) {
                let (address, src) =
                    (Address::at(Base::Reg(pointer), offset as u32), self.reg(value));
                I::store_reg(self, self.ty(value), address, src);
            }
        } else if let [value] = *values {
            let (vreg, ty) = (self.promoted(value, true), self.ty(value));
            self.out.body.fixed(vreg, Role::Read, self.context.convention.result(ty));
        }
        self.finish(Action::Return);
    }

    pub(super) fn lower_call(&mut self, inst: Value, call: CallRef) {
        let callee = self.pass_arguments(call);
        let results = self.function.results(inst).map(|result| self.arrival(result));
        let results: SmallVec<[_; 4]> = results.collect();
        self.receive_results(call, &results, Action::Call(callee));
        self.settle(inst, results.first().copied().flatten());
    }

    /// Adds all that comes before a call, and then the call's own reads and clobbers.
    pub(super) fn pass_arguments(&mut self, call: CallRef) -> Option<Symbol> {
        let (call, convention) = (&self.function[call], self.context.convention);
        let decls = self.context.decls;
        let signature = decls.callee_signature(call.callee);
        let mut arguments = Arguments::new(convention);
        let mut in_regs = SmallVec::<[(VReg, Reg); 16]>::new();
        if signature.results.len() > 1 {
            let room = self.results_offset + 8 * signature.results.len() as u32;
            self.out.slots_size = self.out.slots_size.max(room);
            let pointer = self.constant_reg(Bank::Int, Constant::Slot(self.results_offset));
            if let Passed::InReg(reg) = arguments.place(Type::Ptr) {
                in_regs.push((pointer, reg));
            }
        }
        // Our own functions never rely on the bits above a narrow argument, but C's may.
        let is_ours =
            matches!(call.callee, Callee::Direct(f) if decls[f].linkage == Linkage::Private);
        let variadics = if signature.is_variadic { convention.variadics } else { Variadics::Plain };
        for (index, &arg) in call.args.iter().enumerate() {
            let ty = self.ty(arg);
            let vreg = if is_ours { self.reg(arg) } else { self.promoted(arg, true) };
            let is_fixed = index < signature.params.len();
            match if is_fixed { arguments.place(ty) } else { arguments.place_variadic(ty) } {
                Passed::InReg(reg) if variadics == Variadics::Doubled && ty.is_float() => {
                    let twin = convention.arguments[Bank::Int as usize][usize::from(reg.number())];
                    in_regs.extend([(vreg, reg), (I::bits_of_float(self, vreg), twin)]);
                }
                Passed::InReg(reg) => in_regs.push((vreg, reg)),
                Passed::OnStack(offset, stored) => {
                    I::store_reg(self, stored, Address::at(Base::Outgoing, offset), vreg);
                }
            }
        }
        self.out.outgoing_size = self.out.outgoing_size.max(arguments.stack_size());
        if let Variadics::Counted(reg) = variadics {
            let count = arguments.regs_taken[Bank::Float as usize];
            in_regs.push((self.int_constant(count as u64), reg));
        }
        let callee = match call.callee {
            Callee::Direct(symbol) => Some(symbol),
            Callee::Indirect(_, address) => {
                in_regs.push((self.reg(address), convention.callee));
                None
            }
        };
        self.add_call_operands(in_regs);
        callee
    }

    fn add_call_operands(&mut self, in_regs: impl IntoIterator<Item = (VReg, Reg)>) {
        in_regs.into_iter().for_each(|(vreg, reg)| self.out.body.fixed(vreg, Role::Read, reg));
        self.out.body.clobber(self.context.convention.caller_saved());
        self.out.outgoing_size = self.out.outgoing_size.max(self.context.convention.shadow_size);
        self.out.makes_calls = true;
    }

    /// Finishes `action`, which is the call or comes right after it, and defines its results.
    pub(super) fn receive_results(
        &mut self,
        call: CallRef,
        results: &[Option<VReg>],
        action: Action<I>,
    ) {
        let decls = self.context.decls;
        let types = &decls.callee_signature(self.function[call].callee).results;
        if let [Some(vreg)] = *results {
            self.out.body.fixed(vreg, Role::Write, self.context.convention.result(types[0]));
        }
        self.finish(action);
        if results.len() > 1 {
            let offsets = decls.types.results_layout(types).offsets;
            for ((&ty, offset), &vreg) in types.iter().zip(offsets).zip(results) {
                let address = Address::at(Base::Slots, self.results_offset).plus(offset);
                vreg.into_iter().for_each(|vreg| I::load(self, ty, vreg, address));
            }
        }
    }

    /// Calls a function of the runtime or the C library, on a few integers of at least 32 bits.
    pub(super) fn call_helper(&mut self, name: &'static str, args: &[VReg], result: Option<VReg>) {
        let convention = self.context.convention;
        let regs = convention.arguments[Bank::Int as usize];
        self.add_call_operands(args.iter().copied().zip(regs.iter().copied()));
        if let Some(result) = result {
            self.out.body.fixed(result, Role::Write, convention.result(Type::Ptr));
        }
        let callee = self.symbols.helper(name, self.context);
        self.finish(Action::Call(Some(callee)));
    }

    pub(super) fn call_runtime(&mut self, name: &'static str, args: &[Value]) {
        let args: SmallVec<[VReg; 4]> = args.iter().map(|&arg| self.reg(arg)).collect();
        self.call_helper(name, &args, None);
    }
}
