//! Compiles a unit, one definition at a time.

use crate::convention::Convention;
use crate::emit::Emission;
use crate::isa::Isa;
use crate::lower::{Context, Lowered};
use crate::object::{Dwarf, Object, RelocKind, SectionKind, Target, Unwinding};
use crate::regalloc::{Allocator, Checker};
use esper_ir::{
    Code, CodegenOptions, Decls, Diagnostic, Format, Function, Linkage, Loc, Symbol, Unit, abi,
};

pub const FUNCTION_ALIGN: u64 = 16;
/// A generous guess, so that the code is not copied as it grows.
const BYTES_PER_INST: usize = 10;

struct Pipeline<'a, I: Isa> {
    context: Context<'a>,
    lowered: Lowered<I>,
    allocator: Allocator,
    checker: Checker,
    emission: Emission,
    object: Object,
    unwinding: Unwinding,
    dwarf: Option<Dwarf>,
}

pub fn compile<I: Isa>(
    unit: &Unit,
    options: &CodegenOptions,
    convention: &'static Convention,
) -> Result<Vec<u8>, Diagnostic> {
    unit.check_layout(options.target)?;
    let context = Context { decls: &unit.decls, options, convention };
    let mut pipeline = Pipeline::<I> {
        context,
        lowered: Lowered::default(),
        allocator: Allocator::default(),
        checker: Checker::default(),
        emission: Emission::default(),
        object: Object::default(),
        unwinding: Unwinding::new(options.target),
        dwarf: options.debug_info.then(|| Dwarf::new(unit)),
    };
    pipeline.object.bytes.reserve(unit.instruction_count() * BYTES_PER_INST);
    for decl in unit.decls.symbols().values() {
        match decl.linkage {
            Linkage::Extern => {
                pipeline.object.symbols.add_extern(decl.name(), &options.runtime_prefix)
            }
            linkage => pipeline.object.symbols.add(decl.name(), linkage),
        };
    }
    for (symbol, function) in unit.functions() {
        pipeline.compile_function(symbol, function)?;
    }
    // The braces free the other tables before the file is put together.
    let Pipeline { mut object, unwinding, dwarf, .. } = { pipeline };
    for (symbol, global) in unit.decls.globals() {
        if unit.decls[symbol].linkage != Linkage::Extern {
            object.define_global(context, symbol, global);
        }
    }
    object.define_pool();
    unwinding.finish(&mut object);
    dwarf.map_or(Ok(()), |dwarf| dwarf.finish(&mut object))?;
    object.write(options.target)
}

impl<I: Isa> Pipeline<'_, I> {
    fn compile_function(&mut self, symbol: Symbol, function: &Function) -> Result<(), Diagnostic> {
        let Pipeline { context, lowered, allocator, checker, emission, object, unwinding, dwarf } =
            self;
        let Context { decls, options, convention } = *context;
        let (name, loc) = (decls[symbol].name(), decls[symbol].loc);

        lowered.lower(*context, &mut object.symbols, decls.signature(symbol), function);
        allocator.run(&lowered.body, convention, options.opt);
        if options.check_allocation {
            checker.check(&lowered.body, convention, &allocator.allocation).map_err(|problem| {
                let message =
                    format!("the registers of '${name}' are wrongly allocated: {problem}");
                Code::CodegenInternal.at(loc, message)
            })?;
        }
        emission.emit(*context, lowered, &allocator.allocation);
        let asm = &mut emission.asm;
        let personality =
            (!asm.call_sites.is_empty()).then(|| object.symbols.helper(abi::PERSONALITY, *context));
        if options.target.format() != Format::Elf {
            // No relocation here changes nothing, so code that never runs holds on to the marker.
            if asm.symbols().chain(personality).any(|used| object.symbols[used].is_runtime) {
                let marker = object.symbols.helper(abi::MARKER, *context);
                I::address_from_table(asm, convention.scratch, marker);
            }
        } else if let Some(personality) = personality {
            // The unwinder calls it on this function's behalf, so the function uses the runtime.
            object.relocate(RelocKind::Keep, Target::Symbol(personality), 0);
        }
        let size = asm.finish::<I>(object).ok_or_else(|| {
            Code::CodegenLimit
                .at(loc, format!("'${name}' needs more than {} bytes of code", I::REACH))
        })?;
        let section = object.define(*context, symbol, SectionKind::Code, FUNCTION_ALIGN);
        unwinding.add(object, symbol, asm, section, size, personality);
        if let Some(dwarf) = dwarf {
            dwarf.add(&decls[symbol], starting_place(decls, loc, function), asm, section, size);
        }
        Ok(())
    }
}

/// Where a debugger says that a function starts: at its declaration, unless that is a line of IR
/// text and the body has places in a front end's source.
fn starting_place(decls: &Decls, declared: Loc, function: &Function) -> Loc {
    let body = function.blocks.values().flat_map(|block| {
        block.insts.iter().map(|&inst| function.loc(inst)).chain([block.terminator_loc])
    });
    let mut places = [declared].into_iter().chain(body).filter(|loc| loc.is_known());
    let is_front_end =
        |loc: &Loc| decls.sources.get(loc.source as usize).is_some_and(|source| !source.is_ir_text);
    places.clone().find(is_front_end).or_else(|| places.next()).unwrap_or(Loc::NONE)
}
