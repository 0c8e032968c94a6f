use esper::ir::{BinaryOp, Op, Unit};
use esper::opt::Trace;
use esper_diff::validate::{Pass, Validation};

/// Rewrites `x - x` and `x ^ x` as 0.
struct SelfCancel;

impl Pass for SelfCancel {
    fn rules(&self) -> Vec<&'static str> {
        vec!["sub", "xor"]
    }

    fn run(&self, unit: &mut Unit, trace: &mut Trace) {
        for (_, function) in unit.functions_mut().1 {
            for inst in function.insts().collect::<Vec<_>>() {
                if let Op::Binary(op @ (BinaryOp::Sub | BinaryOp::Xor), a, b) = function[inst]
                    && a == b
                    && trace.allows(op.name())
                {
                    function[inst] = Op::Const(0);
                }
            }
        }
    }
}

#[test]
fn self_cancel_is_valid() {
    let report = Validation::new(SelfCancel).units(500).run().unwrap();
    report.assert_valid();
    assert!(report.never_fired.is_empty(), "{report}");
}
