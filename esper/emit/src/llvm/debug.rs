//! Debug metadata: a compile unit, its files, a subprogram per function, and places.

use super::syntax::string;
use crate::program::Program;
use esper_ir::{CodegenOptions, Linkage, Loc, Symbol, Unit};
use std::fmt::{self, Display};

/// Node 0 is the compile unit, 1 and 2 are flags. Then come the subprograms, by symbol.
const FIRST_SUBPROGRAM: u32 = 3;

pub struct Debug<'a> {
    unit: &'a Unit,
    is_on: bool,
}

impl<'a> Debug<'a> {
    pub fn new(unit: &'a Unit, options: &CodegenOptions) -> Debug<'a> {
        Debug { unit, is_on: options.debug_info }
    }

    /// Where a function starts: in the file of its first instruction, which for a front end's code
    /// is not the file that declares it.
    pub fn start(&self, symbol: Symbol) -> Loc {
        let declared = self.unit.decls[symbol].loc;
        let Some(function) = self.unit.body(symbol).filter(|_| self.is_on) else { return declared };
        let mut places = function.blocks.values().flat_map(|block| {
            block.insts.iter().map(|&inst| function.loc(inst)).chain([block.terminator_loc])
        });
        let first = places.find(|loc| loc.is_known());
        first
            .filter(|first| !declared.is_known() || first.source != declared.source)
            .unwrap_or(declared)
    }

    /// What follows the header of a function.
    pub fn subprogram(&self, function: Symbol) -> String {
        if self.is_on { format!(" !dbg !{}", node(function)) } else { String::new() }
    }

    /// What follows an instruction at `loc`, in a function that starts at `start`.
    pub fn place(&self, function: Symbol, start: Loc, loc: Loc) -> impl Display {
        fmt::from_fn(move |f| {
            if !self.is_on {
                return Ok(());
            }
            let column = u16::try_from(loc.column).unwrap_or(0);
            write!(f, ", !dbg !DILocation(line: {}, column: {column}, scope: ", loc.line)?;
            if loc.is_known() && loc.source != start.source {
                let (scope, file) = (node(function), self.file(loc));
                write!(f, "!DILexicalBlockFile(scope: !{scope}, file: {file}, discriminator: 0))")
            } else {
                write!(f, "!{})", node(function))
            }
        })
    }

    fn file(&self, loc: Loc) -> String {
        let source = self.unit.decls.sources.get(loc.source as usize);
        let name = source.map_or(&self.unit.name, |source| &source.name);
        // LLVM drops all debug information for an empty name, and a NUL breaks its line table.
        let name =
            if name.is_empty() { "<unnamed>".into() } else { name.replace('\0', "\u{fffd}") };
        format!("!DIFile(filename: {}, directory: \"\")", string(name.as_bytes()))
    }

    pub fn write(&self, program: &Program, mut out: &mut String) {
        if !self.is_on {
            return;
        }
        let first = program.bodies().next().map_or(Loc::NONE, |(symbol, _)| self.start(symbol));
        put!(
            out,
            "
!llvm.dbg.cu = !{{!0}}
!llvm.module.flags = !{{!1, !2}}
!0 = distinct !DICompileUnit(language: DW_LANG_C99, file: {}, producer: \"esper\", \
emissionKind: FullDebug)
!1 = !{{i32 7, !\"Dwarf Version\", i32 4}}
!2 = !{{i32 2, !\"Debug Info Version\", i32 3}}
",
            self.file(first)
        );
        for (symbol, _) in program.bodies() {
            let (decl, start) = (&self.unit.decls[symbol], self.start(symbol));
            let local =
                if decl.linkage == Linkage::Private { " | DISPFlagLocalToUnit" } else { "" };
            put!(
                out,
                "!{0} = distinct !DISubprogram(name: \"{1}\", file: {2}, line: {3}, scopeLine: {3}, \
                 type: !DISubroutineType(types: !{{}}), spFlags: DISPFlagDefinition{local}, unit: !0)\n",
                node(symbol),
                decl.name(),
                self.file(start),
                start.line
            );
        }
    }
}

fn node(function: Symbol) -> u32 {
    FIRST_SUBPROGRAM + function.as_u32()
}
