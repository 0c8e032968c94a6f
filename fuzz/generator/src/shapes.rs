//! Functions that are large in one way each. Every one is `$f(i64) -> i64`.

use esper_ir::Unit;

/// A name, and the lines of the body for a size.
pub type Shape = (&'static str, fn(usize) -> String);

fn each(items: impl Iterator<Item = usize>, lines: impl Fn(usize) -> String) -> String {
    items.map(lines).collect()
}

fn slots(n: usize) -> String {
    each(0..n, |i| format!("%s{i} = slot i64\n"))
}

fn bump(name: &str, slot: &str) -> String {
    format!(
        "%{name}a = load i64 {slot}\n%{name}b = add i64 %{name}a, %one\nstore i64 {slot}, %{name}b\n"
    )
}

pub const SHAPES: [Shape; 8] = [
    ("chain", |n| {
        let link = |i| {
            format!(
                "%c{i} = copy i64 %v{i}\n%d{i} = div.u i64 %c{i}, %seven\njmp b{i}(%d{i})\nb{i}(%v{}: i64):\n",
                i + 1
            )
        };
        format!("%v0 = copy i64 %x\n{}store i64 %sum, %v{n}\n", each(0..n, link))
    }),
    ("diamonds_in_a_loop", |n| {
        let diamond = |i| {
            format!(
                "jmp.if %x l{i} r{i}\nl{i}:\nstore i64 %s{i}, %one\njmp j{i}\nr{i}:\nstore i64 %s{i}, %x\n\
                 j{i}:\n%v{i} = load i64 %s{i}\nstore i64 %sum, %v{i}\n"
            )
        };
        format!("{}top:\n{}jmp.if %x top end\nend:\n", slots(n), each(0..n, diamond))
    }),
    ("loop_nest", |n| {
        let open = |i| format!("store i64 %s{i}, %x\nh{i}:\n");
        let close = |i| {
            let (own, sum) =
                (bump(&format!("i{i}"), &format!("%s{i}")), bump(&format!("t{i}"), "%sum"));
            format!("{own}{sum}jmp.if %i{i}a h{i} e{i}\ne{i}:\n")
        };
        slots(n) + &each(0..n, open) + &each((0..n).rev(), close)
    }),
    ("switch_in_a_loop", |n| {
        let case = |i| {
            format!(
                "c{i}:\nstore i64 %s{i}, %x\njmp d{i}\nd{i}:\n%v{i} = load i64 %s{i}\nstore i64 %sum, %v{i}\njmp top\n"
            )
        };
        let cases: Vec<String> = (0..n).map(|i| format!("{}: c{i}", i + 1)).collect();
        format!(
            "{}top:\nswitch i64 %x end [{}]\n{}end:\n",
            slots(n),
            cases.join(", "),
            each(0..n, case)
        )
    }),
    ("checked_loads", |n| {
        let check = |i| {
            format!(
                "%k{i} = ldi i64 {i}\n%v{i} = load i64 %heap\n%c{i} = le.u i64 %v{i}, %k{i}\n\
                 jmp.if %c{i} b{i} end\nb{i}:\n"
            )
        };
        let start = "%eight = add i64 %seven, %one\n%heap = halloc %eight\nstore i64 %heap, %x\n";
        format!("{start}{}end:\n", each(0..n, check))
    }),
    ("invariants_in_a_nest", |n| {
        let open = |i| format!("h{i}:\n%v{} = mul i64 %v{i}, %x\n", i + 1);
        let close = |i| format!("jmp.if %x h{i} e{i}\ne{i}:\n");
        let (opened, closed) = (each(0..n, open), each((0..n).rev(), close));
        format!("%v0 = not i64 %x\n{opened}{closed}store i64 %sum, %v{n}\n")
    }),
    ("empty_blocks", |n| each(0..n, |i| format!("jmp.if %x a{i} b{i}\na{i}:\njmp b{i}\nb{i}:\n"))),
    ("shifting_parameters", |n| {
        let list =
            |item: fn(usize) -> String, first| (first..n).map(item).collect::<Vec<_>>().join(", ");
        let (ones, params) = (list(|_| "%one".into(), 0), list(|i| format!("%p{i}: i64"), 0));
        let shifted = list(|i| format!("%p{i}"), 1);
        format!(
            "jmp top({ones})\ntop({params}):\njmp.if %x top({shifted}, %x) end\nend:\nstore i64 %sum, %p0\n"
        )
    }),
];

pub fn unit(body: &str) -> Unit {
    let text = format!(
        "func $f(%x: i64) -> i64 {{\nentry:\n%one = ldi i64 1\n%seven = ldi i64 7\n%sum = slot i64\n\
         store i64 %sum, %x\n{body}%result = load i64 %sum\nret %result\n}}"
    );
    esper_ir::parse(&text, "shape.esp").unwrap()
}
