use crate::{machine, returned, run_f, unit};
use esper_ir::{CompareOp, Type, eval};
use esper_vm::Limits;

/// The translator turns these into ranges, whose ends are easy to get wrong.
#[test]
fn each_comparison_with_a_constant_is_right_at_the_boundaries() {
    for ty in Type::INTS {
        let around =
            |middle: u64| [-2, -1, 0, 1].map(|by| middle.wrapping_add_signed(by) & ty.mask());
        let boundaries = [around(0), around(ty.sign_bit())].concat();
        let ops = CompareOp::ALL.iter().filter(|op| op.operand_class().accepts(ty));
        for (&op, &bound) in ops.flat_map(|op| boundaries.iter().map(move |bound| (op, bound))) {
            let name = op.name();
            let unit = unit(&format!(
                "func $f(%x: {ty}) -> (i8, i8, i8) {{ | entry: | %no = ldi i8 0 | %yes = ldi i8 1
                 %bound = ldi {ty} {bound} | %a = {name} {ty} %x, %bound | %b = {name} {ty} %bound, %x
                 jmp.if %a holds fails | holds: | ret %yes, %a, %b | fails: | ret %no, %a, %b | }}"
            ));
            let mut vm = machine(&unit, Limits::default());
            for &x in &boundaries {
                let [a, b] =
                    [(x, bound), (bound, x)].map(|(a, b)| eval::compare(op, ty, a, b).into());
                assert_eq!(
                    run_f(&mut vm, &unit, &[x]).ending,
                    returned(&[a, a, b]),
                    "{x} {name} {ty} {bound}"
                );
            }
        }
    }
}
