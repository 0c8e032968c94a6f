//! Programs that are large in one way each. All have a `$main` that runs through them once.

use esper_gen::shapes::{self, SHAPES};

pub struct Shape {
    pub name: &'static str,
    /// The text of `$f(i64) -> i64`, and of what it needs, with this many parts.
    unit: Box<dyn Fn(usize) -> String>,
}

/// Enough that starting the program is a small share of the time, and few enough that ten times as
/// many values fit the locals of a WebAssembly function.
pub const PARTS: usize = 4900;

const MAIN: &str = "
func $main() -> i32 {
  %x = ldi i64 0
  call $f, %x
  %status = ldi i32 0
  ret %status
}";

impl Shape {
    /// The importer takes no module with exceptions.
    pub fn suits(&self, command: &str) -> bool {
        (self.name, command) != ("cleanups", "import")
    }

    pub fn text(&self, parts: usize) -> String {
        (self.unit)(parts) + MAIN
    }
}

pub fn all() -> Vec<Shape> {
    let of_body = |(name, body): shapes::Shape| Shape {
        name,
        unit: Box::new(move |parts| shapes::unit(&body(parts)).to_string()),
    };
    let mut all: Vec<Shape> = SHAPES.into_iter().chain(MORE_BODIES).map(of_body).collect();
    all.push(Shape { name: "cleanups", unit: Box::new(cleanups) });
    all.push(Shape { name: "many_functions", unit: Box::new(many_functions) });
    all
}

const MORE_BODIES: [shapes::Shape; 4] = [
    ("straight_line", straight_line),
    ("dense_switch", dense_switch),
    ("long_lives", long_lives),
    ("two_switches", two_switches),
];

fn each(parts: usize, lines: impl Fn(usize) -> String) -> String {
    (0..parts).map(lines).collect()
}

fn switch(selector: &str, default: &str, parts: usize) -> String {
    let cases: Vec<String> = (0..parts).map(|i| format!("{i}: c{i}")).collect();
    format!("switch i64 {selector} {default} [{}]\n", cases.join(", "))
}

/// One block, in which each value is used soon and again much later.
fn straight_line(parts: usize) -> String {
    let steps = each(parts, |i| {
        let (old, next) = (i / 2, i + 1);
        format!(
            "%k{i} = ldi i64 {i}\n%a{i} = xor i64 %v{i}, %k{i}\n%b{i} = mul i64 %a{i}, %v{old}\n\
             %c{i} = rotl i64 %b{i}, %seven\n%v{next} = add i64 %c{i}, %x\n"
        )
    });
    format!("%v0 = not i64 %x\n{steps}store i64 %sum, %v{parts}\n")
}

/// Each case computes something, and all meet again.
fn dense_switch(parts: usize) -> String {
    let cases = each(parts, |i| {
        format!("c{i}:\n%k{i} = ldi i64 {i}\n%v{i} = mul i64 %x, %k{i}\njmp end(%v{i})\n")
    });
    format!("{}{cases}end(%v: i64):\nstore i64 %sum, %v\n", switch("%x", "end(%one)", parts))
}

/// Many values, each of which is live through many branches.
fn long_lives(parts: usize) -> String {
    let values = each(parts, |i| format!("%v{} = mul i64 %v{i}, %x\n", i + 1));
    let branches =
        each(parts, |i| format!("jmp.if %v{i} a{i} b{i}\na{i}:\nstore i64 %sum, %v{i}\nb{i}:\n"));
    let uses = each(parts, |i| format!("%t{} = xor i64 %t{i}, %v{i}\n", i + 1));
    format!(
        "%v0 = not i64 %x\n{values}{branches}%t0 = load i64 %sum\n{uses}store i64 %sum, %t{parts}\n"
    )
}

/// The same cases are reached from both ends of a long path.
fn two_switches(parts: usize) -> String {
    let path = each(parts, |i| {
        format!("p{i}:\n%v{} = mul i64 %v{i}, %x\njmp.if %v{i} p{} end\n", i + 1, i + 1)
    });
    let cases =
        each(parts, |i| format!("c{i}:\n%k{i} = ldi i64 {i}\nstore i64 %sum, %k{i}\njmp end\n"));
    let (early, late) = (switch("%x", "end", parts), switch(&format!("%v{parts}"), "end", parts));
    format!(
        "%v0 = not i64 %x\njmp.if %x early p0\nearly:\n{early}{path}p{parts}:\n{late}{cases}end:\n"
    )
}

/// Allocations that are freed in reverse order if one of the calls between them throws.
fn cleanups(parts: usize) -> String {
    // Each takes two locals in WebAssembly.
    let parts = parts / 2;
    let calls = each(parts, |i| {
        format!("%p{i} = halloc %x\ninvoke $use, %p{i} to n{i} unwind pad{i}\nn{i}:\n")
    });
    let pads = each(parts, |i| {
        let onward =
            i.checked_sub(1).map_or("resume %x0".into(), |last| format!("jmp free{last}(%x{i})"));
        format!(
            "pad{i}(%e{i}: ptr, %c{i}: i32, %d{i}: i64):\njmp free{i}(%e{i})\n\
             free{i}(%x{i}: ptr):\nfree %p{i}\n{onward}\n"
        )
    });
    format!(
        "func weak $use(%p: ptr) {{\nret\n}}\nfunc $f(%x: i64) -> i64 {{\n{calls}ret %x\n{pads}}}\n"
    )
}

/// A chain of calls, in which each function has a global of its own.
fn many_functions(parts: usize) -> String {
    let chain = each(parts, |i| {
        let (name, next) = (if i == 0 { "f".to_owned() } else { format!("f{i}") }, i + 1);
        format!(
            "global $g{i}: i64 = {i}\nfunc ${name}(%x: i64) -> i64 {{\n%p = addr $g{i}\n\
             %old = load i64 %p\n%y = call $f{next}, %old\n%z = xor i64 %x, %y\n\
             store i64 %p, %z\nret %z\n}}\n"
        )
    });
    format!("{chain}func $f{parts}(%x: i64) -> i64 {{\nret %x\n}}\n")
}
