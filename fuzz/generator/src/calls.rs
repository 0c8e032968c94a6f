//! Functions and calls. A function is written at its first call, so it knows its arguments.

use crate::{
    body::Body,
    buffers::Life,
    generator::{Generator, Types},
    observe::Promise,
    samples::{RunSet, Samples},
};
use esper_ir::{
    BinaryOp, Call, Callee, Global, Init, Linkage, Op, SigRef, Signature, Symbol, Terminator, Type,
    TypeDef, Value, Values,
};

/// What a caller must know of a function. Its pointer parameters and results are windows.
#[derive(Clone, Copy)]
pub(crate) struct Routine {
    pub symbol: Symbol,
    pub contract: Contract,
    /// At most how many steps a call takes.
    pub cost: usize,
    pub may_trap: bool,
    pub may_throw: bool,
    /// Whether it counts on being called under a handler, and so throws freely.
    pub is_protected: bool,
}

/// What functions have in common if one pointer may stand for any of them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Contract {
    signature: SigRef,
    has_exact_floats: bool,
    /// For a recursive function, the bound on its first argument, which counts the levels left.
    levels: Option<u64>,
}

/// What a new function does besides its statements.
#[derive(Clone, Copy)]
pub(crate) enum Duty {
    None,
    /// It has no statements either, and only turns its parameters into results.
    Idle,
    Throw,
    /// Calls this function with the levels that it was given, which closes a cycle.
    CallBack(Routine),
}

impl Generator<'_> {
    pub fn begin_body(&mut self, params: &[Samples], runs: RunSet) {
        self.enter_first_block(params, runs);
        let params = self.params_of(self.block());
        self.receive(&params, Life::Caller);
        if self.dice.chance(self.mix.habits.variables) {
            for &param in params.iter().take(4) {
                self.new_variable(param);
            }
        }
    }

    /// Returns, and gives the function to the unit.
    pub fn end_body(&mut self, symbol: Symbol) {
        self.retire_from(0, 0);
        self.return_now();
        if self.dice.chance(self.mix.habits.shuffling) {
            self.dice.shuffle(&mut self.body.order[1..]);
        }
        if self.body.order.len() > 2 && self.dice.chance(80) {
            self.body.function.reorder_blocks(&self.body.order);
        }
        if self.mix.habits.awkward_names > 0 {
            self.name_locals();
        }
        self.unit.define(symbol, std::mem::take(&mut self.body.function));
    }

    /// A small function, which `write` fills and ends.
    pub fn helper_function(
        &mut self,
        stem: &str,
        signature: Signature,
        write: impl FnOnce(&mut Self, &[Value]) -> Terminator,
    ) -> Symbol {
        let caller = std::mem::replace(&mut self.body, Body::new(&signature.params, &[], 4));
        self.enter_first_block(&vec![Samples::default(); signature.params.len()], 0);
        let symbol = self.declare_function(stem, self.linkage(), signature);
        let terminator = write(self, &self.params_of(self.block()));
        self.terminate(terminator);
        self.unit.define(symbol, std::mem::replace(&mut self.body, caller).function);
        symbol
    }

    /// A value that has just passed through a function.
    pub fn returned(&mut self, ty: Type) -> Value {
        let echo = self.echoes[ty as usize].unwrap_or_else(|| {
            let signature = Signature::new(&[ty], &[ty]);
            self.helper_function("echo", signature, |_, params| Terminator::Return(params.into()))
        });
        self.echoes[ty as usize] = Some(echo);
        let arg = self.existing(ty);
        let call = Call { callee: echo.into(), args: Values::from_slice(&[arg]) };
        let call = self.body.function.calls.push(call);
        self.put(Op::Call(call), ty, *self.samples(arg))
    }

    pub fn return_now(&mut self) {
        let results = self.body.results.clone();
        let mut start = 0;
        if !results.contains(&Type::I64) {
            // What the results have no room for leaves another way.
            let sum = self.sum_of_all();
            if self.dice.chance(70) {
                self.add_to_global(sum)
            } else {
                self.print_value(sum)
            }
            start = self.body.pending.len();
        }
        let promise = Promise { life: Life::Caller, exact_floats: self.body.has_exact_floats };
        let values = self.gather(start, &results, promise);
        self.terminate(Terminator::Return(values));
    }

    /// The parameters of the function being written, pointers aside, in a random order.
    fn own_numbers(&self) -> Values {
        let params = self.body.function.params().iter().copied();
        let mut numbers: Values = params.filter(|&param| self.ty(param) != Type::Ptr).collect();
        self.dice.shuffle(&mut numbers);
        numbers
    }

    pub fn new_contract(&mut self) -> Contract {
        let mut params = match self.dice.chance(self.mix.habits.forwarding) {
            true => self.types_of(&self.own_numbers()),
            false => self.number_types(0, 4),
        };
        for _ in 0..self.dice.pick(&[0, 0, 0, 1, 1, 2]) {
            params.push(Type::Ptr);
        }
        if self.dice.chance(90) {
            params.push(self.int_type());
        }
        self.dice.shuffle(&mut params);
        let levels = self.dice.chance(15).then(|| self.trips().min(4)).filter(|&levels| levels > 1);
        if levels.is_some() {
            params.insert(0, self.int_type());
        }
        let results = match self.dice.below(10) {
            0 => Default::default(),
            1..4 => [self.number_type()][..].into(),
            4..6 => [Type::I64][..].into(),
            6 if self.dice.chance(40) => [Type::Ptr][..].into(),
            _ => self.types_with_sum(true),
        };
        let signature = self.unit.decls.intern_signature(Signature::new(&params, &results));
        Contract { signature, has_exact_floats: self.dice.chance(40), levels }
    }

    /// Arguments for a call. `levels` is the first of a recursive call that is already under way.
    pub fn arguments(&mut self, contract: Contract, levels: Option<Value>) -> Values {
        let params = self.unit.decls[contract.signature].params.clone();
        // Passing parameters on in another order makes cycles among the argument registers.
        let forwards = self.dice.chance(self.mix.habits.forwarding);
        let mut own = if forwards { self.own_numbers() } else { Values::new() };
        let args = params.iter().enumerate().map(|(index, &ty)| match contract.levels {
            Some(bound) if index == 0 => levels.unwrap_or_else(|| self.bounded(ty, bound)),
            _ => {
                let arg = match own.iter().position(|&param| self.ty(param) == ty) {
                    Some(position) => own.swap_remove(position),
                    None if ty == Type::Ptr || self.dice.chance(70) => self.filler(ty, Life::Scope),
                    None => self.operand(ty),
                };
                self.spend(arg);
                if contract.has_exact_floats { self.exact(arg) } else { arg }
            }
        });
        args.collect()
    }

    /// Writes a function that will be called with `args`.
    pub fn new_routine(&mut self, contract: Contract, args: &[Value], duty: Duty) -> Routine {
        let signature = self.unit.decls[contract.signature].clone();
        let mut body = Body::new(&signature.params, &signature.results, 96);
        body.has_exact_floats = contract.has_exact_floats;
        body.is_protected = self.is_protected();
        let symbol = self.declare_function("f", self.linkage(), signature);
        let mut routine = Routine {
            symbol,
            contract,
            cost: 0,
            may_trap: false,
            may_throw: false,
            is_protected: body.is_protected,
        };
        let param = |&arg| {
            self.samples(arg).loose_if(self.ty(arg).is_float() && !contract.has_exact_floats)
        };
        let (params, runs): (Vec<Samples>, _) =
            (args.iter().map(param).collect(), self.body.present);
        let caller = std::mem::replace(&mut self.body, body);
        let steps = self.steps;

        let recurses = contract.levels.filter(|_| !matches!(duty, Duty::CallBack(_)));
        self.repeated(recurses.unwrap_or(1), |g| {
            g.begin_body(&params, runs);
            if matches!(duty, Duty::Idle) {
                return g.end_body(symbol);
            }
            let most = if g.dice.chance(10) { 14 } else { 6 };
            g.some_statements(most);
            match duty {
                Duty::None | Duty::Idle => {}
                Duty::Throw => g.throw_or_pass_on(),
                Duty::CallBack(callee) => g.call_again(callee, g.body.function.params()[0]),
            }
            if recurses.is_some() {
                g.recurse(routine);
            }
            g.statements(g.dice.below(4));
            g.end_body(symbol);
        });
        let body = std::mem::replace(&mut self.body, caller);
        routine.cost = (self.steps - steps).div_ceil(self.frequency);
        (routine.may_trap, routine.may_throw) = (body.may_trap, body.may_throw);
        // The call itself will count them.
        self.steps = steps;
        if !matches!(duty, Duty::CallBack(_)) {
            self.routines.push(routine);
        }
        routine
    }

    /// Calls the function being written, directly or through another, while levels are left.
    fn recurse(&mut self, own: Routine) {
        let levels = self.body.function.params()[0];
        let join = self.start_join();
        let (deeper, bottom) = (self.new_block(&[]), self.direct_edge_to(join));
        self.branch(levels, deeper, bottom);
        let scope = self.open(0.6);
        self.enter(deeper);
        let fewer = self.binary_with(BinaryOp::Sub, levels, 1);
        if self.can_nest() && self.dice.chance(30) {
            let args = self.arguments(own.contract, Some(fewer));
            self.depth += 1;
            let partner = self.new_routine(own.contract, &args, Duty::CallBack(own));
            self.depth -= 1;
            self.call_routine(partner, partner.symbol.into(), args);
        } else {
            self.call_again(own, fewer);
        }
        let edge = self.edge_to(join);
        self.terminate(Terminator::Jump(edge));
        self.close(scope);
        self.finish_join(join);
    }

    fn call_again(&mut self, routine: Routine, levels: Value) {
        let args = self.arguments(routine.contract, Some(levels));
        let callee = self.direct_or_not(routine);
        self.call_routine(routine, callee, args);
    }

    pub fn direct_or_not(&mut self, routine: Routine) -> Callee {
        match self.dice.chance(15) {
            true => {
                Callee::Indirect(routine.contract.signature, self.pointer(Op::Addr(routine.symbol)))
            }
            false => Callee::Direct(routine.symbol),
        }
    }

    pub fn new_function(&mut self) {
        self.call_new(Duty::None);
    }

    /// Calls of idle functions, each of which gets the last one's results among its arguments.
    pub fn handover(&mut self) {
        let (usual, mut previous) = (self.number_type(), Values::new());
        for _ in 0..self.dice.between(2, 3) {
            let ty = |_| if self.dice.chance(70) { usual } else { self.number_type() };
            let results: Types = (0..self.dice.pick(&[1, 1, 2, 2, 2, 3, 4])).map(ty).collect();
            let types = self.number_types(0, 2);
            let mut args: Values = types.iter().map(|&ty| self.filler(ty, Life::Scope)).collect();
            if self.dice.chance(30) {
                self.dice.shuffle(&mut previous);
            }
            previous.iter().for_each(|&result| self.spend(result));
            args.insert_from_slice(self.dice.below(args.len() + 1), &previous);
            let signature = Signature::new(&self.types_of(&args), &results);
            let signature = self.unit.decls.intern_signature(signature);
            let contract = Contract { signature, has_exact_floats: false, levels: None };
            let routine = self.new_routine(contract, &args, Duty::Idle);
            let callee = self.direct_or_not(routine);
            previous = self.call_routine(routine, callee, args);
        }
        let result = self.any_use(previous[0], previous[0]);
        self.define(result);
    }

    pub fn call_new(&mut self, duty: Duty) {
        let contract = self.new_contract();
        let args = self.arguments(contract, None);
        let routine = self.new_routine(contract, &args, duty);
        let callee = self.direct_or_not(routine);
        self.call_routine(routine, callee, args);
    }

    /// A finished function that can be called from here within the allowance of steps.
    pub fn callable(&self, test: impl Fn(&Routine) -> bool) -> Option<Routine> {
        let affordable = self.spare_steps().min(400 + self.limit / 4) / self.frequency;
        let is_tame =
            |routine: &Routine| !(routine.may_throw && routine.is_protected) || self.is_protected();
        self.dice.find(&self.routines, |r| r.cost <= affordable && is_tame(r) && test(r)).copied()
    }

    pub fn reuse_function(&mut self) {
        match self.callable(|_| true) {
            Some(routine) => self.call_existing(routine),
            None => self.operation(),
        }
    }

    pub fn call_existing(&mut self, routine: Routine) {
        let args = self.arguments(routine.contract, None);
        let callee = self.direct_or_not(routine);
        self.call_routine(routine, callee, args);
    }

    /// A call to one of two functions, chosen by a `select` or from a table.
    pub fn indirect_call(&mut self) {
        let known = self.callable(|_| true);
        let contract = known.map_or_else(|| self.new_contract(), |routine| routine.contract);
        let args = self.arguments(contract, None);
        let crowd = self.crowd;
        self.crowd /= 2.0;
        let first = known.unwrap_or_else(|| self.new_routine(contract, &args, Duty::None));
        let duty = if self.is_protected() { Duty::Throw } else { Duty::None };
        let second = self.new_routine(contract, &args, duty);
        self.crowd = crowd;

        let address = if self.dice.chance(50) {
            let condition = self.condition();
            let [a, b] = [first, second].map(|routine| self.pointer(Op::Addr(routine.symbol)));
            self.select(condition, a, b)
        } else {
            let ty = self.intern(TypeDef::Array(Type::Ptr.into(), 2));
            let init =
                Init::List([first, second].map(|routine| Init::Address(routine.symbol, 0)).into());
            let table =
                self.declare_global("table", Global { ty, is_const: self.dice.chance(70), init });
            let (table, index) = (self.pointer(Op::Addr(table)), self.bounded(self.int_type(), 2));
            let entry = self.pointer(Op::Index(Type::Ptr.into(), table, index));
            self.load(Type::Ptr, entry)
        };
        let either = Routine {
            cost: first.cost.max(second.cost),
            may_trap: first.may_trap || second.may_trap,
            may_throw: first.may_throw || second.may_throw,
            ..second
        };
        self.call_routine(either, Callee::Indirect(contract.signature, address), args);
    }

    fn call_routine(&mut self, routine: Routine, callee: Callee, args: Values) -> Values {
        self.steps += routine.cost * self.frequency;
        self.body.may_trap |= routine.may_trap;
        let invokes = self.needs_invoke(routine.may_throw);
        if routine.may_trap || routine.may_throw && !invokes {
            self.report();
        }
        let types = self.unit.decls[routine.contract.signature].results.clone();
        let call = self.body.function.calls.push(Call { callee, args });
        let results = if invokes {
            self.invoke(call, &types)
        } else if types.is_empty() {
            self.effect(Op::Call(call));
            Values::new()
        } else {
            self.guess_samples(&types);
            let inst = self.append(self.block(), Op::Call(call), &types);
            self.body.function.results(inst).collect()
        };
        self.body.may_throw |= routine.may_throw && !invokes;
        for (&result, ty) in results.iter().zip(types) {
            self.samples_mut(result).is_loose = ty.is_float() && !routine.contract.has_exact_floats;
        }
        // Results may be left unused.
        if self.dice.chance(98) {
            self.receive(&results, Life::Scope);
        }
        results
    }

    pub fn linkage(&self) -> Linkage {
        use Linkage::*;
        self.dice.pick(&[Private, Private, Private, Private, Export, Export, Export, Weak])
    }
}
