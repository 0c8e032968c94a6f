//! The builder's life, its blocks, and what its instructions share.

use crate::boundary::{CText, Checked, given, guard, items, misuse};
use crate::declare::{EsperTypeRef, handle, index, signature, value_types};
use crate::diag::listing;
use crate::unit::{EsperUnit, reporting};
use esper::ir::{Block, Decls, Linkage, Loc, Signature, Symbol, Value, Values, text};
use esper::{Builder, Code, Diagnostic, Diagnostics};

/// A value of one function; 0 for none, and after a failure.
pub type EsperValueRef = u32;
/// A block of one function; 0 after a failure.
pub type EsperBlockRef = u32;

/// Builds one function. A mistake is reported at the place last given to `esper_build_set_loc`,
/// either at once or by `esper_build_end`, which then fails: no other call needs checking.
pub struct EsperBuilder {
    unit: EsperUnit,
    /// None once the function has ended.
    builder: Option<Builder>,
    has_failed: bool,
}

/// A builder that has not ended.
pub(crate) struct Body<'a> {
    pub b: &'a mut Builder,
    unit: &'a EsperUnit,
    has_failed: bool,
}

/// Runs `work`. If it fails, so will the function, and the result is 0.
#[inline]
pub(crate) fn building<T: Default>(
    builder: Option<&mut EsperBuilder>,
    work: impl FnOnce(&mut Body) -> Checked<T>,
) -> T {
    let Some(builder) = builder else {
        listing(None, CText::NULL, || Ok(given(None::<()>, "the builder")?));
        return T::default();
    };
    let EsperBuilder { unit, has_failed, .. } = builder;
    let done = match &mut builder.builder {
        Some(b) => guard(|| work(&mut Body { b, unit, has_failed: *has_failed })),
        None => Err(misuse("this function has ended").into()),
    };
    done.unwrap_or_else(|errors| {
        builder.fail(errors);
        T::default()
    })
}

impl EsperBuilder {
    #[cold]
    fn fail(&mut self, mut errors: Diagnostics) {
        self.has_failed = true;
        let loc = self.builder.as_ref().map_or(Loc::NONE, Builder::loc);
        errors.0.iter_mut().for_each(|error| error.loc = loc);
        self.unit.report(&errors);
    }
}

impl Body<'_> {
    #[inline]
    pub fn value(&self, value: EsperValueRef) -> Checked<Value> {
        let found = index(value, self.b.function().value_count(), "a value of this function");
        found.map_err(|error| self.unless_consequence(value, error))
    }

    #[inline]
    pub fn block(&self, block: EsperBlockRef) -> Checked<Block> {
        let found = index(block, self.b.function().blocks.len(), "a block of this function");
        found.map_err(|error| self.unless_consequence(block, error))
    }

    /// The 0 that a failed call returned deserves no second diagnostic.
    #[cold]
    fn unless_consequence(&self, handle: u32, error: Diagnostic) -> Diagnostics {
        if handle == 0 && self.has_failed { Diagnostics::default() } else { error.into() }
    }

    /// # Safety
    /// As for [`items`].
    #[inline(always)]
    pub unsafe fn values(&self, values: *const EsperValueRef, count: u32) -> Checked<Values> {
        // SAFETY: the caller promises it.
        let handles = unsafe { items(values, count as usize, "the list of values") }?;
        let mut values = [Value::from_u32(0); 4];
        if handles.len() > values.len() {
            return handles.iter().map(|&handle| self.value(handle)).collect();
        }
        // The usual short list, made in place: `collect` is slow enough to show.
        for (value, &handle) in values.iter_mut().zip(handles) {
            *value = self.value(handle)?;
        }
        Ok(Values::from_buf_and_len(values, handles.len()))
    }

    #[inline]
    pub fn with_decls<T>(
        &mut self,
        work: impl FnOnce(&mut Builder, &Decls) -> Checked<T>,
    ) -> Checked<T> {
        self.unit.read(|unit| work(self.b, &unit.decls))
    }
}

/// Starts the body of the function `name`, in its entry block. Unless it has been declared, with
/// this signature, it is declared now and exported. NULL on error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_build_begin(
    unit: Option<&mut EsperUnit>,
    name: CText,
    params: *const EsperTypeRef,
    param_count: u32,
    results: *const EsperTypeRef,
    result_count: u32,
) -> Option<Box<EsperBuilder>> {
    reporting(unit.as_deref(), |unit| {
        // SAFETY: the caller gives that many types.
        let signature =
            unsafe { signature((params, param_count), (results, result_count), false) }?;
        let builder = unit.write(|unit| {
            let symbol = declared(&mut unit.decls, name.text("the name")?, signature)?;
            Ok(Builder::new(&unit.decls, symbol))
        })?;
        Ok(Box::new(EsperBuilder { unit: unit.clone(), builder: Some(builder), has_failed: false }))
    })
}

fn declared(decls: &mut Decls, name: &str, signature: Signature) -> Result<Symbol, Diagnostic> {
    match decls.find(name) {
        None => decls.declare_function(name, Linkage::Export, signature),
        Some(symbol) if decls[symbol].is_function() && *decls.signature(symbol) == signature => {
            Ok(symbol)
        }
        Some(_) => {
            Err(Code::BuildDuplicate.says(format!("'${name}' is declared with another type")))
        }
    }
}

/// Verifies the body and gives it to the unit. After a failure the function has no body, and may
/// be begun again.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_end(mut builder: Option<&mut EsperBuilder>) -> bool {
    let is_open = building(builder.as_deref_mut(), |_| Ok(true));
    let Some(builder) = builder.filter(|_| is_open) else { return false };
    let body = builder.builder.take().filter(|_| !builder.has_failed);
    let finish =
        |body: Builder| reporting(Some(&builder.unit), |unit| unit.write(|it| body.finish(it)));
    body.and_then(finish).is_some()
}

/// Accepts NULL. A function that has not ended is abandoned.
#[unsafe(no_mangle)]
pub extern "C" fn esper_builder_free(builder: Option<Box<EsperBuilder>>) {
    drop(builder);
}

/// Sets the place of what follows. `source` comes from `esper_unit_add_source`; line 0 is no place.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_set_loc(
    builder: Option<&mut EsperBuilder>,
    source: u32,
    line: u32,
    column: u32,
) {
    building(builder, |body| {
        body.b.set_loc(if line == 0 { Loc::NONE } else { Loc { source, line, column } });
        Ok(())
    });
}

/// Adds a block after all others. One that is left without a terminator falls through to the next.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn esper_build_block(
    builder: Option<&mut EsperBuilder>,
    params: *const EsperTypeRef,
    param_count: u32,
) -> EsperBlockRef {
    building(builder, |body| {
        // SAFETY: the caller gives that many types.
        let params = unsafe { value_types(params, param_count) }?;
        Ok(handle(body.b.new_block(&params)))
    })
}

/// Adds a landing pad that takes no arguments: its parameters are the exception, code and data.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_pad(builder: Option<&mut EsperBuilder>) -> EsperBlockRef {
    building(builder, |body| Ok(handle(body.b.new_block(&esper::ir::PAD_PARAMS))))
}

/// Makes `block` the one that receives instructions.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_set_block(builder: Option<&mut EsperBuilder>, block: EsperBlockRef) {
    building(builder, |body| body.block(block).map(|block| body.b.switch_to(block)));
}

/// The block that receives instructions.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_current_block(builder: Option<&mut EsperBuilder>) -> EsperBlockRef {
    building(builder, |body| Ok(handle(body.b.block())))
}

/// Whether the current block has its terminator.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_is_terminated(builder: Option<&mut EsperBuilder>) -> bool {
    building(builder, |body| Ok(body.b.is_terminated()))
}

/// A parameter of the function, from 0.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_param(
    builder: Option<&mut EsperBuilder>,
    index: u32,
) -> EsperValueRef {
    esper_build_block_param(builder, handle(Block::ENTRY), index)
}

/// A parameter of a block, from 0.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_block_param(
    builder: Option<&mut EsperBuilder>,
    block: EsperBlockRef,
    index: u32,
) -> EsperValueRef {
    building(builder, |body| {
        let param = body.b.params(body.block(block)?).get(index as usize).copied().map(handle);
        Ok(param.ok_or_else(|| misuse(format!("there is no parameter {index}")))?)
    })
}

/// A result, from 0, of the instruction that returned `first`: a call's further results, or at 1
/// an overflow flag.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_result(
    builder: Option<&mut EsperBuilder>,
    first: EsperValueRef,
    index: u32,
) -> EsperValueRef {
    building(builder, |body| {
        let result = body.b.function().results(body.value(first)?).nth(index as usize).map(handle);
        Ok(result.ok_or_else(|| misuse(format!("there is no result {index}")))?)
    })
}

fn checked_name<'a>(name: CText<'a>, is_valid: fn(&str) -> bool) -> Result<&'a str, Diagnostic> {
    let name = name.text("the name")?;
    let invalid = || Code::BuildBadName.says(format!("'{name}' is not a name"));
    is_valid(name).then_some(name).ok_or_else(invalid)
}

/// Names a value in printed IR and in diagnostics. Names have no meaning, and may repeat.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_name_value(
    builder: Option<&mut EsperBuilder>,
    value: EsperValueRef,
    name: CText,
) {
    building(builder, |body| {
        let (value, name) = (body.value(value)?, checked_name(name, text::is_value_name)?);
        body.b.function_mut().set_value_name(value, name);
        Ok(())
    });
}

/// The same for a block.
#[unsafe(no_mangle)]
pub extern "C" fn esper_build_name_block(
    builder: Option<&mut EsperBuilder>,
    block: EsperBlockRef,
    name: CText,
) {
    building(builder, |body| {
        let (block, name) = (body.block(block)?, checked_name(name, text::is_name)?);
        body.b.function_mut().set_block_name(block, name);
        Ok(())
    });
}
