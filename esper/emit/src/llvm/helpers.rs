//! Declarations of intrinsics, and definitions of the operations that take several instructions.

use super::syntax::{constant, type_name};
use crate::helpers::{Helper, Helpers};
use esper_ir::{Type, UnaryOp};
use std::fmt;

/// A helper whose operation is the name of an intrinsic, and whose type overloads it.
pub struct Intrinsic(pub Helper);

impl fmt::Display for Intrinsic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Helper { operation: "llvm.trap", .. } => f.write_str("@llvm.trap"),
            Helper { ty, operation } => write!(f, "@{operation}.{ty}"),
        }
    }
}

pub fn define(helpers: &Helpers, helper: Helper) -> String {
    if let Some(name) = helper.operation.strip_prefix("llvm.") {
        return declare(Intrinsic(helper), name);
    }
    let t = type_name(helper.ty);
    let is_unary = UnaryOp::from_name(helper.operation).is_some();
    let params = if is_unary { format!("{t} %a") } else { format!("{t} %a, {t} %b") };
    let body = match helper.operation {
        "mulh.s" | "mulh.u" => high_product(helper),
        "fmin" | "fmax" => extreme(helper),
        _ if is_unary => rounding(helpers, helper),
        _ => division(helpers, helper),
    };
    let indent = |line: &str| if line.ends_with(':') { "" } else { "  " };
    let body: String = body.lines().map(|line| format!("{}{line}\n", indent(line))).collect();
    format!("\ndefine internal {t} @{helper}({params}) #0 {{\n{body}  ret {t} %result\n}}\n")
}

fn declare(intrinsic: Intrinsic, name: &str) -> String {
    let t = type_name(intrinsic.0.ty);
    let declaration = match name {
        "trap" => format!("void {intrinsic}()"),
        "memmove.p0.p0" => format!("void {intrinsic}(ptr, ptr, i64, i1)"),
        "memset.p0" => format!("void {intrinsic}(ptr, i8, i64, i1)"),
        "ctlz" | "cttz" => format!("{t} {intrinsic}({t}, i1)"),
        "fshl" | "fshr" => format!("{t} {intrinsic}({t}, {t}, {t})"),
        "copysign" => format!("{t} {intrinsic}({t}, {t})"),
        "fptosi.sat" | "fptoui.sat" => {
            format!("{t} {intrinsic}.f32(float)\ndeclare {t} {intrinsic}.f64(double)")
        }
        _ if name.ends_with("overflow") => format!("{{ {t}, i1 }} {intrinsic}({t}, {t})"),
        _ => format!("{t} {intrinsic}({t})"),
    };
    format!("\ndeclare {declaration}\n")
}

fn division(helpers: &Helpers, Helper { ty, operation }: Helper) -> String {
    let (trap, lowest) =
        (Intrinsic(helpers.get(Type::Ptr, "llvm.trap")), constant(ty, ty.sign_bit()));
    let check = match operation {
        "div.s" => format!(
            "%zero = icmp eq {ty} %b, 0\n\
             %lowest = icmp eq {ty} %a, {lowest}\n\
             %negates = icmp eq {ty} %b, -1\n\
             %overflows = and i1 %lowest, %negates\n\
             %bad = or i1 %zero, %overflows"
        ),
        _ => format!("%bad = icmp eq {ty} %b, 0"),
    };
    let divide = match operation {
        "div.s" => format!("%result = sdiv {ty} %a, %b"),
        "div.u" => format!("%result = udiv {ty} %a, %b"),
        "rem.u" => format!("%result = urem {ty} %a, %b"),
        _ => format!(
            "%negates = icmp eq {ty} %b, -1\n\
             %divisor = select i1 %negates, {ty} 1, {ty} %b\n\
             %result = srem {ty} %a, %divisor"
        ),
    };
    format!(
        "{check}\nbr i1 %bad, label %trap, label %divide\n\
         trap:\ncall void {trap}()\nunreachable\n\
         divide:\n{divide}"
    )
}

fn high_product(Helper { ty, operation }: Helper) -> String {
    let (extend, bits) = (if operation == "mulh.s" { "sext" } else { "zext" }, ty.bits());
    let wide = format!("i{}", bits * 2);
    format!(
        "%left = {extend} {ty} %a to {wide}\n\
         %right = {extend} {ty} %b to {wide}\n\
         %product = mul {wide} %left, %right\n\
         %high = lshr {wide} %product, {bits}\n\
         %result = trunc {wide} %high to {ty}"
    )
}

/// LLVM 15 cannot compile `llvm.minimum` for x86-64.
fn extreme(Helper { ty, operation }: Helper) -> String {
    let (t, int) = (type_name(ty), ty.as_int());
    let (order, merge) = if operation == "fmin" { ("olt", "or") } else { ("ogt", "and") };
    format!(
        "%wins = fcmp {order} {t} %a, %b\n\
         %winner = select i1 %wins, {t} %a, {t} %b\n\
         %left = bitcast {t} %a to {int}\n\
         %right = bitcast {t} %b to {int}\n\
         %signs = {merge} {int} %left, %right\n\
         %merged = bitcast {int} %signs to {t}\n\
         %equal = fcmp oeq {t} %a, %b\n\
         %number = select i1 %equal, {t} %merged, {t} %winner\n\
         %unordered = fcmp uno {t} %a, %b\n\
         %nan = fadd {t} %a, %b\n\
         %result = select i1 %unordered, {t} %nan, {t} %number"
    )
}

/// Adding the first power of two from which all floats are integers rounds to the nearest one. The
/// other directions correct that by one.
fn rounding(helpers: &Helpers, Helper { ty, operation }: Helper) -> String {
    let t = type_name(ty);
    let intrinsic = |name| Intrinsic(helpers.get(ty, name));
    let size = || format!("%size = call {t} {}({t} %a)", intrinsic("llvm.fabs"));
    let correct = |of: &str, order: &str, step: &str| {
        format!(
            "%near = call {t} @{}({t} {of})\n\
             %passed = fcmp {order} {t} %near, {of}\n\
             %back = fadd {t} %near, {step}\n\
             %whole = select i1 %passed, {t} %back, {t} %near",
            helpers.get(ty, "fnearest")
        )
    };
    let whole = match operation {
        "ffloor" => correct("%a", "ogt", "-1.0"),
        "fceil" => correct("%a", "olt", "1.0"),
        "ftrunc" => format!("{}\n{}", size(), correct("%size", "ogt", "-1.0")),
        _ => format!(
            "{}\n\
             %raised = fadd {t} %size, {1}.0\n\
             %near = fsub {t} %raised, {1}.0\n\
             %small = fcmp olt {t} %size, {1}.0\n\
             %whole = select i1 %small, {t} %near, {t} %a",
            size(),
            if ty == Type::F32 { 1u64 << 23 } else { 1 << 52 }
        ),
    };
    format!("{whole}\n%result = call {t} {}({t} %whole, {t} %a)", intrinsic("llvm.copysign"))
}
