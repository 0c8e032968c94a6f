//! A program that tries every operation on boundary values, against what `eval` says.

use esper_ir::text::Literal;
use esper_ir::{BinaryOp, CompareOp, ConvertOp, OverflowOp, Type, UnaryOp, eval};
use std::fmt::Write;

fn samples(ty: Type) -> Vec<u64> {
    if !ty.is_float() {
        let sign = ty.sign_bit();
        let bits = [0, 1, 2, 9, 65, u64::MAX, sign, sign - 1, sign + 1, 0xe84f_e625_8000_0401];
        return bits.map(|bits| bits & ty.mask()).to_vec();
    }
    let magnitudes =
        [0.0, 0.3, 0.5, 1.5, 2.0, 2.5, 200.7, 3e9, 4503599627370495.5, 1e19, f64::INFINITY];
    let numbers = magnitudes.into_iter().flat_map(|size| [size, -size]);
    numbers.map(|number| eval::from_f64(ty, number)).chain([5, eval::nan(ty)]).collect()
}

#[derive(Default)]
struct Checks {
    functions: String,
    calls: String,
}

impl Checks {
    /// Adds a function that prints its `name` for each pair of operands on which `code` does not
    /// leave the expected `%r`. Pairs without an expectation are left out.
    fn add(
        &mut self,
        name: &str,
        from: Type,
        to: Type,
        code: &str,
        expect: &dyn Fn(u64, u64) -> Option<u64>,
    ) {
        let (firsts, name) = (samples(from), format!("{name}.{from}.{to}"));
        let seconds = if code.contains("%b") { &firsts[..] } else { &[0] };
        let pairs = firsts.iter().flat_map(|&a| seconds.iter().map(move |&b| (a, b)));
        let row = |(a, b)| {
            let (r, a, b) = (Literal(to, expect(a, b)?), Literal(from, a), Literal(from, b));
            Some(format!("{{ {a}, {b}, {r} }}"))
        };
        let rows: Vec<String> = pairs.filter_map(row).collect();
        let (count, rows, int) = (rows.len(), rows.join(", "), to.as_int());
        let compare = match to.is_float() {
            true => format!(
                "%x = bitcast {int} %r\n%y = bitcast {int} %want\n%same = eq {int} %x, %y
                 %p = fne {to} %r, %r\n%q = fne {to} %want, %want\n%nans = and i8 %p, %q
                 %right = or i8 %same, %nans"
            ),
            false => format!("%right = eq {to} %r, %want"),
        };
        let (row, length) = (format!("{{ {from}, {from}, {to} }}"), name.len() + 1);
        let hex: String = name.bytes().map(|byte| format!("{byte:02x}")).collect();
        let text = format!(
            "global ${name}.rows: [{count} x {row}] = [{rows}]
             global const ${name}.name: [{length} x i8] = x\"{hex}0a\"
             func ${name}() {{
             entry:\n%rows = addr ${name}.rows\n%count = ldi i32 {count}\njmp try(%count)
             try(%left: i32):\n%one = ldi i32 1\n%i = sub i32 %left, %one
             %row = index {row} %rows, %i\n%at = field {row} %row, 1\n%end = field {row} %row, 2
             %a = load {from} %row\n%b = load {from} %at\n%want = load {to} %end
             {code}\n{compare}\njmp.if %right next wrong
             wrong:\n%name = addr ${name}.name\n%length = ldi i64 {length}
             call $esp_write, %name, %length
             next:\njmp.if %i try(%i) done
             done:\nret\n}}"
        );
        writeln!(self.functions, "{text}").unwrap();
        writeln!(self.calls, "call ${name}").unwrap();
    }
}

/// Its `$main` prints `0` and nothing else if all is right.
pub fn program() -> String {
    let mut checks = Checks::default();
    for ty in Type::INTS.into_iter().chain(Type::FLOATS) {
        for &op in UnaryOp::ALL.iter().filter(|op| op.operand_class().accepts(ty)) {
            let code = format!("%r = {} {ty} %a", op.name());
            checks.add(op.name(), ty, ty, &code, &|a, _| Some(eval::unary(op, ty, a)));
        }
        let binary = |results: &str, name: &str| format!("{results} = {name} {ty} %a, %b");
        for &op in BinaryOp::ALL.iter().filter(|op| op.operand_class().accepts(ty)) {
            checks.add(op.name(), ty, ty, &binary("%r", op.name()), &|a, b| {
                eval::binary(op, ty, a, b)
            });
        }
        for &op in CompareOp::ALL.iter().filter(|op| op.operand_class().accepts(ty)) {
            let expect = |a, b| Some(eval::compare(op, ty, a, b).into());
            checks.add(op.name(), ty, Type::I8, &binary("%r", op.name()), &expect);
        }
        for &op in OverflowOp::ALL.iter().filter(|op| op.operand_class().accepts(ty)) {
            let expect = |a, b| Some(eval::overflow(op, ty, a, b).1.into());
            checks.add(op.name(), ty, Type::I8, &binary("%wrapped, %r", op.name()), &expect);
        }
        for to in Type::INTS.into_iter().chain(Type::FLOATS) {
            for &op in ConvertOp::ALL.iter().filter(|op| op.converts(ty, to)) {
                let code = format!("%r = {} {to} %a", op.name());
                checks.add(op.name(), ty, to, &code, &|a, _| Some(eval::convert(op, ty, to, a)));
            }
        }
    }
    let Checks { functions, calls } = checks;
    format!(
        "func extern $esp_write(ptr, i64)\nfunc extern $esp_print_i64(i64)\n{functions}
         func $main() -> i32 {{\nentry:\n{calls}%done = ldi i64 0\ncall $esp_print_i64, %done
         %status = ldi i32 0\nret %status\n}}"
    )
}
