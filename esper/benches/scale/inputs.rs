//! Programs that are large in one way each. All have a `$main` that runs through them once.

use esper_gen::shapes::{self, SHAPES};

pub struct Shape {
    pub name: &'static str,
    /// The text of `$f(i64) -> i64`, and of what it needs, with this many parts.
    unit: Box<dyn Fn(usize) -> String>,
    /// The parts of the smaller input.
    pub parts: usize,
}

/// Enough that starting the program is a small share of the time.
const PARTS: usize = 8000;

/// Just below what a WebAssembly function may have.
const MOST_LOCALS: usize = 49_000;

const MAIN: &str = "
func $main() -> i32 {
  %x = ldi i64 0
  call $f, %x
  %status = ldi i32 0
  ret %status
}";

impl Shape {
    pub fn text(&self, parts: usize) -> String {
        (self.unit)(parts) + MAIN
    }
}

pub fn all() -> Vec<Shape> {
    let of_body = |(name, body): shapes::Shape| Shape {
        name,
        unit: Box::new(move |parts| shapes::unit(&body(parts)).to_string()),
        parts: if name == "shifting_parameters" { MOST_LOCALS / 10 } else { PARTS },
    };
    let own = [("straight_line", straight_line as _), ("dense_switch", dense_switch as _)];
    let mut all: Vec<Shape> = own.into_iter().chain(SHAPES).map(of_body).collect();
    all.push(Shape { name: "many_functions", unit: Box::new(many_functions), parts: PARTS });
    all
}

/// One block, in which each value is used soon and again much later.
fn straight_line(parts: usize) -> String {
    let part = |i: usize| {
        format!(
            "%k{i} = ldi i64 {i}\n%a{i} = xor i64 %v{i}, %k{i}\n%b{i} = mul i64 %a{i}, %v{}\n\
             %c{i} = rotl i64 %b{i}, %seven\n%v{} = add i64 %c{i}, %x\n",
            i / 2,
            i + 1
        )
    };
    format!(
        "%v0 = not i64 %x\n{}store i64 %sum, %v{parts}\n",
        (0..parts).map(part).collect::<String>()
    )
}

/// Each case computes something, and all meet again.
fn dense_switch(parts: usize) -> String {
    let cases: Vec<String> = (0..parts).map(|i| format!("{i}: c{i}")).collect();
    let case =
        |i| format!("c{i}:\n%k{i} = ldi i64 {i}\n%v{i} = mul i64 %x, %k{i}\njmp end(%v{i})\n");
    let (cases, blocks) = (cases.join(", "), (0..parts).map(case).collect::<String>());
    format!("switch i64 %x end(%one) [{cases}]\n{blocks}end(%v: i64):\nstore i64 %sum, %v\n")
}

/// A chain of calls, in which each function has a global of its own.
fn many_functions(parts: usize) -> String {
    let function = |name: &str, callee: usize| {
        format!(
            "global $g{callee}: i64 = {callee}\nfunc ${name}(%x: i64) -> i64 {{\n%p = addr $g{callee}\n\
             %old = load i64 %p\n%y = call $f{callee}, %old\n%z = xor i64 %x, %y\nstore i64 %p, %z\nret %z\n}}\n"
        )
    };
    let chain: String = (1..parts).map(|i| function(&format!("f{i}"), i + 1)).collect();
    format!("{}{chain}func $f{parts}(%x: i64) -> i64 {{\nret %x\n}}\n", function("f", 1))
}
