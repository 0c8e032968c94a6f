//! Compiles a unit, one definition at a time.

use crate::convention::Convention;
use crate::emit::Emission;
use crate::isa::Isa;
use crate::lower::{Context, Lowered};
use crate::object::{EhFrame, Object, SectionKind, elf};
use crate::regalloc::{Allocator, Checker};
use esper_ir::{Code, CodegenOptions, Diagnostic, Function, Linkage, Symbol, Unit};

pub const FUNCTION_ALIGN: u64 = 16;

struct Pipeline<'a, I: Isa> {
    context: Context<'a>,
    lowered: Lowered<I>,
    allocator: Allocator,
    checker: Checker,
    emission: Emission,
    object: Object,
    eh_frame: EhFrame,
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
        eh_frame: EhFrame::new(options.target.arch()),
    };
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
    let Pipeline { mut object, eh_frame, .. } = pipeline;
    for (symbol, global) in unit.decls.globals() {
        if unit.decls[symbol].linkage != Linkage::Extern {
            object.define_global(context, symbol, global);
        }
    }
    eh_frame.finish(&mut object);
    Ok(elf::write(&object, options.target.arch()))
}

impl<I: Isa> Pipeline<'_, I> {
    fn compile_function(&mut self, symbol: Symbol, function: &Function) -> Result<(), Diagnostic> {
        let Pipeline { context, lowered, allocator, checker, emission, object, eh_frame } = self;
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
        emission.emit(*context, lowered, &allocator.allocation, loc);
        let size = emission.asm.finish::<I>(object).ok_or_else(|| {
            Code::CodegenLimit
                .at(loc, format!("'${name}' needs more than {} bytes of code", I::REACH))
        })?;
        let section = object.define(*context, symbol, SectionKind::Code, FUNCTION_ALIGN);
        eh_frame.add(&emission.asm, section, size);
        Ok(())
    }
}
