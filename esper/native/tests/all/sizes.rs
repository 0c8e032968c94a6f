//! Functions that outgrow a jump's reach, an immediate or the allocator's patience.

use crate::machine::expect_output;
use std::fmt::Write;

/// A loop of about `words` instructions, with each kind of conditional jump across it.
fn long_loop(name: &str, words: usize) -> String {
    let mut text = format!(
        "func ${name}(%n: i64) -> i64 {{
         entry:
           %one = ldi i64 1
           %two = ldi i64 2
           jmp top(%n, %one)
         top(%i: i64, %v0: i64):
           %odd = and i64 %i, %one
           jmp.if %odd nonzero next(%v0)
         nonzero:
           %rest = sub i64 %i, %one
           jmp.if %rest small next(%v0)
         small:
           %is_small = lt.u i64 %rest, %n
           jmp.if %is_small body next(%v0)
         body:\n"
    );
    // An overflow is a single instruction that makes two words.
    for step in 0..words / 2 {
        writeln!(text, "%v{}, %o{step} = add.ov.s i64 %v{step}, %two", step + 1).unwrap();
    }
    text + &format!(
        "jmp next(%v{})
         next(%sum: i64):
           %j = sub i64 %i, %one
           jmp.if %j top(%j, %sum) done
         done:
           ret %sum
         }}\n",
        words / 2
    )
}

#[test]
fn jumps_reach_past_32_kib_and_1_mib() {
    // The body runs when the counter is 5 and 3.
    let sizes: Vec<usize> = [40, 8184, 8186, 8188, 8190, 8192, 8194, 263_000].into();
    let unit: String = sizes.iter().map(|words| long_loop(&format!("f{words}"), *words)).collect();
    let calls =
        sizes.iter().map(|words| format!("long f{words}(long); printf(\"%ld \", f{words}(6));"));
    let expected: String = sizes.iter().map(|words| format!("{} ", 1 + 2 * words)).collect();
    expect_output(&unit, &format!("int main() {{ {} }}", calls.collect::<String>()), &expected);
}

#[test]
fn thousands_of_values_live_through_thousands_of_blocks() {
    const COUNT: u64 = 5000;
    let mut unit = "func $many(%v0: i64) -> i64 {\nentry:\n%s0 = ldi i64 0\n".to_owned();
    for n in 1..=COUNT {
        writeln!(unit, "%v{n} = add i64 %v{}, %v0", n - 1).unwrap();
    }
    for n in 1..=COUNT {
        if n % 10 == 0 {
            writeln!(unit, "jmp.if %v{n} b{n} never\nb{n}:").unwrap();
        }
        writeln!(unit, "%s{n} = add i64 %s{}, %v{n}", n - 1).unwrap();
    }
    writeln!(unit, "ret %s{COUNT}\nnever:\ntrap\n}}").unwrap();
    let c = r#"long many(long); int main() { printf("%ld", many(1)); }"#;
    expect_output(&unit, c, &(2..=COUNT + 1).sum::<u64>().to_string());
}

#[test]
fn a_switch_mixes_tables_and_single_cases() {
    let cases: Vec<i64> =
        (0..3000).map(|n| if n % 100 < 90 { n * 2 - 900 } else { n << 30 }).collect();
    let listed: Vec<_> = cases.iter().zip(0..).map(|(case, n)| format!("{case}: b{n}")).collect();
    let mut unit = format!(
        "func $pick(%x: i64) -> i64 {{\nentry:\nswitch i64 %x other [{}]\n",
        listed.join(", ")
    );
    for n in 0..cases.len() {
        writeln!(unit, "b{n}:\n%r{n} = ldi i64 {n}\nret %r{n}").unwrap();
    }
    unit += "other:\n%none = ldi i64 -1\nret %none\n}";
    let c = r#"long pick(long);
        int main() {
            int right = 0;
            for (long n = 0; n < 3000; n++) {
                long x = n % 100 < 90 ? n * 2 - 900 : n << 30;
                right += pick(x) == n && pick(x + 1) == -1 && pick(x ^ 1L << 62) == -1;
            }
            printf("%d", right);
        }"#;
    expect_output(&unit, c, "3000");
}
