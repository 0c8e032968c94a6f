//! The builder's instructions.

use crate::boundary::{CText, Checked};
use crate::builder::{Body, EsperBuilder, EsperValueRef, building};
use crate::declare::{EsperSignatureRef, EsperTypeRef};
use crate::declare::{handle, memory_type, signature_ref, value_type};
use crate::numbering::Numbered;
use esper::Code;
use esper::ir::{Callee, Type, TypeRef, Value};

/// An `ESP_OP_*` value. Each hundred is the family of one function below.
pub type EsperOp = u32;

/// Appends an instruction that has a result.
#[inline]
fn computing(
    builder: Option<&mut EsperBuilder>,
    work: impl FnOnce(&mut Body) -> Checked<Value>,
) -> EsperValueRef {
    building(builder, |body| work(body).map(handle))
}

/// Appends an instruction that has only these operands, and no result.
#[inline]
pub(crate) fn acting<const N: usize>(
    builder: Option<&mut EsperBuilder>,
    operands: [EsperValueRef; N],
    append: impl FnOnce(&mut esper::Builder, [Value; N]),
) {
    building(builder, |body| {
        let mut values = [Value::from_u32(0); N];
        for (value, operand) in values.iter_mut().zip(operands) {
            *value = body.value(operand)?;
        }
        append(body.b, values);
        Ok(())
    });
}

impl Body<'_> {
    #[inline]
    fn memory_type(&mut self, ty: EsperTypeRef) -> Checked<TypeRef> {
        // A built-in type needs no look at the unit, which takes a lock.
        match (1..=Type::ALL.len() as u32).contains(&ty) {
            true => Ok(value_type(ty)?.into()),
            false => self.with_decls(|_, decls| Ok(memory_type(decls, ty)?)),
        }
    }

    pub(crate) fn indirect(
        &mut self,
        sig: EsperSignatureRef,
        address: EsperValueRef,
    ) -> Checked<Callee> {
        let address = self.value(address)?;
        self.with_decls(|_, decls| Ok(Callee::Indirect(signature_ref(decls, sig)?, address)))
    }
}

/// `ldi`: the low bits of `value`. With `ESP_TYPE_PTR`, only 0 is valid.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_int(
    builder: Option<&mut EsperBuilder>,
    r#type: EsperTypeRef,
    value: i64,
) -> EsperValueRef {
    computing(builder, |body| match value_type(r#type)? {
        ty if ty.is_float() => {
            Err(Code::BuildTypeMismatch.says(format!("'ldi' does not take {ty}")).into())
        }
        ty => Ok(body.b.int(ty, value)),
    })
}

/// `ldf`: `value`, rounded to the type.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_float(
    builder: Option<&mut EsperBuilder>,
    r#type: EsperTypeRef,
    value: f64,
) -> EsperValueRef {
    computing(builder, |body| match value_type(r#type)? {
        Type::F32 => Ok(body.b.f32(value as f32)),
        Type::F64 => Ok(body.b.f64(value)),
        ty => Err(Code::BuildTypeMismatch.says(format!("'ldf' does not take {ty}")).into()),
    })
}

/// A constant of any type from its low bits, such as a NaN with a payload.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_bits(
    builder: Option<&mut EsperBuilder>,
    r#type: EsperTypeRef,
    bits: u64,
) -> EsperValueRef {
    computing(builder, |body| Ok(body.b.constant(value_type(r#type)?, bits)))
}

/// `addr`: the address of a declared global or function.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_addr(
    builder: Option<&mut EsperBuilder>,
    name: CText,
) -> EsperValueRef {
    computing(builder, |body| {
        body.with_decls(|b, decls| {
            Ok(b.addr(decls.find_addressed(name.text("the name")?, b.loc())?))
        })
    })
}

/// `sizeof`
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_sizeof(
    builder: Option<&mut EsperBuilder>,
    r#type: EsperTypeRef,
) -> EsperValueRef {
    computing(builder, |body| body.memory_type(r#type).map(|ty| body.b.size_of(ty)))
}

/// `copy`
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_copy(
    builder: Option<&mut EsperBuilder>,
    a: EsperValueRef,
) -> EsperValueRef {
    computing(builder, |body| Ok(body.b.copy(body.value(a)?)))
}

/// `nop`
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_nop(builder: Option<&mut EsperBuilder>) {
    acting(builder, [], |b, []| b.nop());
}

/// `neg`, `not`, `fsqrt` and the other operations from 100.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_unary(
    builder: Option<&mut EsperBuilder>,
    op: EsperOp,
    a: EsperValueRef,
) -> EsperValueRef {
    computing(builder, |body| Ok(body.b.unary(Numbered::from_number(op)?, body.value(a)?)))
}

/// `add`, `shl`, `fmul` and the other operations from 200.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_binary(
    builder: Option<&mut EsperBuilder>,
    op: EsperOp,
    a: EsperValueRef,
    b: EsperValueRef,
) -> EsperValueRef {
    computing(builder, |body| {
        Ok(body.b.binary(Numbered::from_number(op)?, body.value(a)?, body.value(b)?))
    })
}

/// `eq`, `lt.s`, `fge` and the other operations from 300. The result is an i8.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_compare(
    builder: Option<&mut EsperBuilder>,
    op: EsperOp,
    a: EsperValueRef,
    b: EsperValueRef,
) -> EsperValueRef {
    computing(builder, |body| {
        Ok(body.b.compare(Numbered::from_number(op)?, body.value(a)?, body.value(b)?))
    })
}

/// `add.ov.s` and the other operations from 400. `esper_build_result` gives the flag.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_overflow(
    builder: Option<&mut EsperBuilder>,
    op: EsperOp,
    a: EsperValueRef,
    b: EsperValueRef,
) -> EsperValueRef {
    computing(builder, |body| {
        Ok(body.b.overflow(Numbered::from_number(op)?, body.value(a)?, body.value(b)?).0)
    })
}

/// `sext`, `bitcast`, `ptoi` and the other operations from 500.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_convert(
    builder: Option<&mut EsperBuilder>,
    op: EsperOp,
    to: EsperTypeRef,
    a: EsperValueRef,
) -> EsperValueRef {
    computing(builder, |body| {
        Ok(body.b.convert(Numbered::from_number(op)?, value_type(to)?, body.value(a)?))
    })
}

/// `select`
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_select(
    builder: Option<&mut EsperBuilder>,
    condition: EsperValueRef,
    if_true: EsperValueRef,
    if_false: EsperValueRef,
) -> EsperValueRef {
    computing(builder, |body| {
        Ok(body.b.select(body.value(condition)?, body.value(if_true)?, body.value(if_false)?))
    })
}

/// `slot`. It goes into the entry block, wherever the builder is.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_slot(
    builder: Option<&mut EsperBuilder>,
    r#type: EsperTypeRef,
) -> EsperValueRef {
    computing(builder, |body| body.memory_type(r#type).map(|ty| body.b.slot(ty)))
}

/// `load`
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_load(
    builder: Option<&mut EsperBuilder>,
    r#type: EsperTypeRef,
    address: EsperValueRef,
) -> EsperValueRef {
    computing(builder, |body| Ok(body.b.load(value_type(r#type)?, body.value(address)?)))
}

/// `store`
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_store(
    builder: Option<&mut EsperBuilder>,
    address: EsperValueRef,
    value: EsperValueRef,
) {
    acting(builder, [address, value], |b, [address, value]| b.store(address, value));
}

/// `field`: the address of a field of the struct at `base`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_field(
    builder: Option<&mut EsperBuilder>,
    r#type: EsperTypeRef,
    base: EsperValueRef,
    field: u32,
) -> EsperValueRef {
    computing(builder, |body| {
        let ty = body.memory_type(r#type)?;
        Ok(body.b.field(ty, body.value(base)?, field))
    })
}

/// `index`: `base` plus `index` elements.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_index(
    builder: Option<&mut EsperBuilder>,
    element: EsperTypeRef,
    base: EsperValueRef,
    index: EsperValueRef,
) -> EsperValueRef {
    computing(builder, |body| {
        let element = body.memory_type(element)?;
        Ok(body.b.index(element, body.value(base)?, body.value(index)?))
    })
}

/// `memmove`
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_memmove(
    builder: Option<&mut EsperBuilder>,
    to: EsperValueRef,
    from: EsperValueRef,
    length: EsperValueRef,
) {
    acting(builder, [to, from, length], |b, [to, from, length]| b.memmove(to, from, length));
}

/// `memset`
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_memset(
    builder: Option<&mut EsperBuilder>,
    to: EsperValueRef,
    byte: EsperValueRef,
    length: EsperValueRef,
) {
    acting(builder, [to, byte, length], |b, [to, byte, length]| b.memset(to, byte, length));
}

/// `halloc`
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_halloc(
    builder: Option<&mut EsperBuilder>,
    size: EsperValueRef,
) -> EsperValueRef {
    computing(builder, |body| Ok(body.b.halloc(body.value(size)?)))
}

/// `free`. To free the builder, call `esper_builder_free`.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_free(builder: Option<&mut EsperBuilder>, address: EsperValueRef) {
    acting(builder, [address], |b, [address]| b.free(address));
}

/// `call` of a declared function. It returns the first result, whose type is `result`; with
/// `ESP_TYPE_VOID`, it returns 0 and drops any results.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_build_call(
    builder: Option<&mut EsperBuilder>,
    result: EsperTypeRef,
    name: CText,
    args: *const EsperValueRef,
    arg_count: u32,
) -> EsperValueRef {
    building(builder, |body| {
        // SAFETY: the caller gives that many values.
        let args = unsafe { body.values(args, arg_count) }?;
        body.with_decls(|b, decls| {
            let callee = decls.find_callee(name.text("the name")?, b.loc())?;
            if result == 0 {
                b.call(decls, callee, &args);
                return Ok(0);
            }
            let ty = value_type(result)?;
            if decls.signature(callee).results.first() != Some(&ty) {
                let message = format!("'${}' does not return {ty}", decls[callee].name());
                return Err(Code::BuildTypeMismatch.says(message).into());
            }
            Ok(handle(b.call(decls, callee, &args)[0]))
        })
    })
}

/// `call.ind`. It returns the first result, or 0 if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_build_call_indirect(
    builder: Option<&mut EsperBuilder>,
    signature: EsperSignatureRef,
    callee: EsperValueRef,
    args: *const EsperValueRef,
    arg_count: u32,
) -> EsperValueRef {
    building(builder, |body| {
        // SAFETY: the caller gives that many values.
        let args = unsafe { body.values(args, arg_count) }?;
        let callee = body.indirect(signature, callee)?;
        body.with_decls(|b, decls| {
            Ok(b.call(decls, callee, &args).first().copied().map_or(0, handle))
        })
    })
}

/// `catch`: ends an exception.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_catch(builder: Option<&mut EsperBuilder>, exception: EsperValueRef) {
    acting(builder, [exception], |b, [exception]| b.catch(exception));
}
