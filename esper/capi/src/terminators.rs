//! The builder's terminators.

use crate::boundary::{CText, Checked, items};
use crate::builder::{Body, EsperBlockRef, EsperBuilder, EsperValueRef, building};
use crate::declare::EsperSignatureRef;
use crate::instructions::acting;
use esper::ir::{Edge, Terminator};

/// A transfer to `block`, with arguments for its last parameters.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct EsperEdge {
    pub block: EsperBlockRef,
    pub args: *const EsperValueRef,
    pub arg_count: u32,
}

/// One case of a switch. The value is cut to the width of the operand.
#[repr(C)]
pub struct EsperCase {
    pub value: i64,
    pub edge: EsperEdge,
}

impl Body<'_> {
    #[inline(always)]
    fn edge(&self, edge: EsperEdge) -> Checked<Edge> {
        // SAFETY: an edge has as many arguments as its count says.
        let args = unsafe { self.values(edge.args, edge.arg_count) }?;
        Ok(Edge { block: self.block(edge.block)?, args })
    }
}

/// `jmp`
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_build_jump(
    builder: Option<&mut EsperBuilder>,
    block: EsperBlockRef,
    args: *const EsperValueRef,
    arg_count: u32,
) {
    building(builder, |body| {
        body.b.terminate(Terminator::Jump(body.edge(EsperEdge { block, args, arg_count })?));
        Ok(())
    });
}

/// `jmp.if`: takes `yes` if the integer `condition` is not zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_build_branch(
    builder: Option<&mut EsperBuilder>,
    condition: EsperValueRef,
    yes: EsperEdge,
    no: EsperEdge,
) {
    building(builder, |body| {
        body.b.branch(body.value(condition)?, body.edge(yes)?, body.edge(no)?);
        Ok(())
    });
}

/// `switch`
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_build_switch(
    builder: Option<&mut EsperBuilder>,
    value: EsperValueRef,
    otherwise: EsperEdge,
    cases: *const EsperCase,
    case_count: u32,
) {
    building(builder, |body| {
        // SAFETY: the caller gives that many cases.
        let cases = unsafe { items(cases, case_count as usize, "the list of cases") }?;
        let cases = cases.iter().map(|case| Ok((case.value as u64, body.edge(case.edge)?)));
        let cases = cases.collect::<Checked<Vec<_>>>()?;
        body.b.switch(body.value(value)?, body.edge(otherwise)?, cases);
        Ok(())
    });
}

/// `ret`
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_build_ret(
    builder: Option<&mut EsperBuilder>,
    values: *const EsperValueRef,
    value_count: u32,
) {
    building(builder, |body| {
        // SAFETY: the caller gives that many values.
        let values = unsafe { body.values(values, value_count) }?;
        body.b.terminate(Terminator::Return(values));
        Ok(())
    });
}

/// `trap`: stops the program. No pass removes it.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_trap(builder: Option<&mut EsperBuilder>) {
    acting(builder, [], |b, []| b.trap());
}

/// `unreachable`: a promise that control never arrives.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_unreachable(builder: Option<&mut EsperBuilder>) {
    acting(builder, [], |b, []| b.unreachable());
}

/// `invoke`. `next` receives the results, and `pad` receives (ptr exception, i32 code, i64 data),
/// each before its edge's arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_build_invoke(
    builder: Option<&mut EsperBuilder>,
    name: CText,
    args: *const EsperValueRef,
    arg_count: u32,
    next: EsperEdge,
    pad: EsperEdge,
) {
    building(builder, |body| {
        // SAFETY: the caller gives that many values.
        let args = unsafe { body.values(args, arg_count) }?;
        let name = name.text("the name")?;
        let callee = body.with_decls(|b, decls| Ok(decls.find_callee(name, b.loc())?))?;
        body.b.invoke(callee, &args, body.edge(next)?, body.edge(pad)?);
        Ok(())
    });
}

/// `invoke.ind`
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_build_invoke_indirect(
    builder: Option<&mut EsperBuilder>,
    signature: EsperSignatureRef,
    callee: EsperValueRef,
    args: *const EsperValueRef,
    arg_count: u32,
    next: EsperEdge,
    pad: EsperEdge,
) {
    building(builder, |body| {
        // SAFETY: the caller gives that many values.
        let args = unsafe { body.values(args, arg_count) }?;
        let callee = body.indirect(signature, callee)?;
        body.b.invoke(callee, &args, body.edge(next)?, body.edge(pad)?);
        Ok(())
    });
}

/// `throw`: unwinds with an i32 code and i64 data.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_throw(
    builder: Option<&mut EsperBuilder>,
    code: EsperValueRef,
    data: EsperValueRef,
) {
    acting(builder, [code, data], |b, [code, data]| b.throw(code, data));
}

/// `resume`: goes on unwinding the same exception.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_resume(builder: Option<&mut EsperBuilder>, exception: EsperValueRef) {
    acting(builder, [exception], |b, [exception]| b.resume(exception));
}
