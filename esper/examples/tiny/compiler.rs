//! From text to IR in one pass. Every value is an i64, and every variable is a slot, which
//! `mem2reg` turns into SSA values.

use crate::PANIC_HANDLER;
use crate::errors::Try;
use crate::lexer::Lexer;
use esper::ir::{BinaryOp, CompareOp, ConvertOp, Linkage, PAD_PARAMS, Signature, Symbol};
use esper::ir::{Type, TypeDef, Value, abi};
use esper::{Builder, Code, Diagnostics, Unit};
use std::collections::HashMap;

pub type Compiled<T = ()> = Result<T, Diagnostics>;

/// Compiles one function.
pub struct Compiler<'a, 't> {
    pub unit: &'a mut Unit,
    pub lexer: &'a mut Lexer<'t>,
    pub b: Builder,
    /// Each with its address and length. A number is an array of one.
    variables: HashMap<&'t str, (Value, u64)>,
    /// The innermost is the last.
    pub tries: Vec<Try>,
}

/// A program is its functions, then its statements.
pub fn compile(file: &str, text: &str) -> Compiled<Unit> {
    let mut unit = Unit::new(file);
    let mut lexer = Lexer::new(text, unit.decls.add_source(file));
    let print = Signature::new(&[Type::I64], &[]);
    unit.decls.declare_function(abi::PRINT_I64, Linkage::Extern, print)?;

    while lexer.eat("fn") {
        let name = format!("tiny.{}", lexer.take());
        let params = list(&mut lexer, ["(", ")"], |lexer| lexer, |lexer| Ok(lexer.take()))?;
        Compiler::function(&mut unit, &mut lexer, &name, &params, Compiler::block)?;
    }
    let statements = |compiler: &mut Compiler| compiler.statements_until("");
    let program = Compiler::function(&mut unit, &mut lexer, "tiny", &[], statements)?;
    add_main(&mut unit, program)?;
    Ok(unit)
}

/// Runs the program, and hands a panic that gets this far to the language's handler.
fn add_main(unit: &mut Unit, program: Symbol) -> Compiled {
    let decls = &mut unit.decls;
    let handler = Signature::new(&[Type::I32, Type::I64], &[]);
    let handler = decls.declare_function(PANIC_HANDLER, Linkage::Extern, handler)?;
    let main =
        decls.declare_function("main", Linkage::Export, Signature::new(&[], &[Type::I32]))?;
    let mut b = Builder::new(decls, main);
    let (done, pad) = (b.new_block(&[Type::I64]), b.new_block(&PAD_PARAMS));
    b.invoke(program, &[], done, pad);
    b.switch_to(done);
    let success = b.int(Type::I32, 0);
    b.ret(&[success]);
    b.switch_to(pad);
    let received = b.params(pad).to_vec();
    b.catch(received[0]);
    b.call(decls, handler, &received[1..]);
    b.unreachable();
    b.finish(unit)
}

fn expect(lexer: &mut Lexer, token: &str) -> Compiled {
    let error = Code::ParseSyntax.at(lexer.loc(), format!("expected '{token}'"));
    if lexer.eat(token) { Ok(()) } else { Err(error.into()) }
}

/// Items with commas between them, in brackets.
fn list<'t, S, T>(
    state: &mut S,
    [open, close]: [&str; 2],
    lexer: impl Fn(&mut S) -> &mut Lexer<'t>,
    item: impl Fn(&mut S) -> Compiled<T>,
) -> Compiled<Vec<T>> {
    let mut items = Vec::new();
    expect(lexer(state), open)?;
    while !lexer(state).eat(close) {
        if !items.is_empty() {
            expect(lexer(state), ",")?;
        }
        items.push(item(state)?);
    }
    Ok(items)
}

impl<'a, 't> Compiler<'a, 't> {
    fn function(
        unit: &'a mut Unit,
        lexer: &'a mut Lexer<'t>,
        name: &str,
        params: &[&'t str],
        body: impl FnOnce(&mut Self) -> Compiled,
    ) -> Compiled<Symbol> {
        let signature = Signature::new(&vec![Type::I64; params.len()], &[Type::I64]);
        let symbol = unit.decls.declare_function(name, Linkage::Private, signature)?;
        let b = Builder::new(&unit.decls, symbol);
        let arguments = b.params(b.block()).to_vec();
        let mut compiler =
            Compiler { unit, lexer, b, variables: HashMap::new(), tries: Vec::new() };
        for (name, argument) in params.iter().zip(arguments) {
            compiler.define(name, &[argument])?;
        }
        body(&mut compiler)?;
        let zero = compiler.number(0);
        compiler.b.ret(&[zero]);
        compiler.b.finish(compiler.unit).map(|()| symbol)
    }

    pub fn number(&mut self, number: i64) -> Value {
        self.b.int(Type::I64, number)
    }

    pub fn define(&mut self, name: &'t str, values: &[Value]) -> Compiled {
        let length = values.len() as u64;
        let ty = match length {
            1 => TypeDef::Scalar(Type::I64),
            _ => TypeDef::Array(Type::I64.into(), length),
        };
        let slot = self.b.slot(self.unit.decls.types.intern(ty)?);
        self.b.store(slot, values[0]);
        for (position, &value) in (1..).zip(&values[1..]) {
            let position = self.number(position);
            let element = self.b.index(Type::I64, slot, position);
            self.b.store(element, value);
        }
        self.variables.insert(name, (slot, length));
        Ok(())
    }

    pub fn block(&mut self) -> Compiled {
        expect(self.lexer, "{")?;
        let outer = self.variables.clone();
        self.statements_until("}")?;
        self.variables = outer;
        expect(self.lexer, "}")
    }

    /// A block in which `name` is a variable too.
    pub fn block_with(&mut self, name: &'t str, value: Value) -> Compiled {
        let outer = self.variables.clone();
        self.define(name, &[value])?;
        self.block().map(|()| self.variables = outer)
    }

    fn statements_until(&mut self, end: &str) -> Compiled {
        while self.lexer.peek() != end && !self.lexer.peek().is_empty() {
            self.statement()?;
            if self.b.is_terminated() {
                let unreached = self.b.new_block(&[]);
                self.b.switch_to(unreached);
            }
        }
        Ok(())
    }

    fn statement(&mut self) -> Compiled {
        self.b.set_loc(self.lexer.loc());
        match self.lexer.take() {
            "try" => return self.try_statement(),
            "if" => return self.conditional(false),
            "while" => return self.conditional(true),
            "let" => {
                let name = self.lexer.take();
                expect(self.lexer, "=")?;
                let values = match self.lexer.peek() {
                    "[" => self.expressions(["[", "]"])?,
                    _ => vec![self.expression()?],
                };
                self.define(name, &values)?;
            }
            "print" => {
                let value = self.expression()?;
                let print = self.unit.decls.find_callee(abi::PRINT_I64, self.b.loc())?;
                self.b.call(&self.unit.decls, print, &[value]);
            }
            "return" => self.expression().map(|value| self.leave(value))?,
            "panic" => self.expression().map(|code| self.panic(code))?,
            name if self.lexer.peek() == "(" => self.call(name).map(drop)?,
            name => {
                let place = self.place(name)?;
                expect(self.lexer, "=")?;
                self.expression().map(|value| self.b.store(place, value))?;
            }
        }
        expect(self.lexer, ";")
    }

    fn conditional(&mut self, repeats: bool) -> Compiled {
        let [test, body, after] = [(); 3].map(|()| self.b.new_block(&[]));
        self.b.jump(test, &[]);
        self.b.switch_to(test);
        let condition = self.expression()?;
        self.b.branch(condition, body, after);
        self.b.switch_to(body);
        self.block()?;
        self.b.jump(if repeats { test } else { after }, &[]);
        self.b.switch_to(after);
        Ok(())
    }

    fn expressions(&mut self, brackets: [&str; 2]) -> Compiled<Vec<Value>> {
        list(self, brackets, |compiler| compiler.lexer, Self::expression)
    }

    fn expression(&mut self) -> Compiled<Value> {
        self.operation(&[&["<"], &["+", "-"], &["*", "/"]])
    }

    /// `levels` has the operators that bind loosest first.
    fn operation(&mut self, levels: &[&[&str]]) -> Compiled<Value> {
        let Some((signs, tighter)) = levels.split_first() else { return self.operand() };
        let mut left = self.operation(tighter)?;
        while signs.contains(&self.lexer.peek()) {
            let (sign, right) = (self.lexer.take(), self.operation(tighter)?);
            left = match sign {
                "+" => self.b.binary(BinaryOp::Add, left, right),
                "-" => self.b.binary(BinaryOp::Sub, left, right),
                "*" => self.b.binary(BinaryOp::Mul, left, right),
                "/" => self.divide(left, right),
                _ => {
                    let is_less = self.b.compare(CompareOp::LtS, left, right);
                    self.b.convert(ConvertOp::Zext, Type::I64, is_less)
                }
            };
        }
        Ok(left)
    }

    fn operand(&mut self) -> Compiled<Value> {
        let token = self.lexer.take();
        if let Ok(number) = token.parse() {
            Ok(self.number(number))
        } else if token == "(" {
            let value = self.expression()?;
            expect(self.lexer, ")").map(|()| value)
        } else if self.lexer.peek() == "(" {
            self.call(token)
        } else {
            self.place(token).map(|place| self.b.load(Type::I64, place))
        }
    }

    fn call(&mut self, name: &str) -> Compiled<Value> {
        let callee = self.unit.decls.find_callee(&format!("tiny.{name}"), self.b.loc())?;
        self.expressions(["(", ")"]).map(|args| self.call_that_may_panic(callee, &args))
    }

    /// The address of a variable, or of one of its elements.
    fn place(&mut self, name: &str) -> Compiled<Value> {
        let unknown = || Code::BuildScope.at(self.b.loc(), format!("unknown variable '{name}'"));
        let &(slot, length) = self.variables.get(name).ok_or_else(unknown)?;
        if !self.lexer.eat("[") {
            return Ok(slot);
        }
        let index = self.expression()?;
        self.check_index(index, length);
        expect(self.lexer, "]").map(|()| self.b.index(Type::I64, slot, index))
    }
}
