//! Names and source places. Now and then they are ones that mean something to another tool.

use crate::generator::Generator;
use esper_ir::{Global, Linkage, Loc, Signature, Symbol, TypeDef, TypeRef, entity::EntityRef};

/// Words of C, LLVM, assemblers and the text form, and pairs that differ only in punctuation.
const AWKWARD: &[&str] = &[
    "abs", "labs", "int", "a.b", "a_b", "a..b", "ret", "if", "goto", "static", "struct", "asm",
    "double", "linux", "unix", "_", "__x", "NULL", "uint8_t", "entry", "define", "label", "null",
    "zero", "inf", "rax", "x0", "sp", "to", "unwind", "func", "type", "v1", "b1", "x.", "L0",
];

/// Names that a program could not export without replacing the C library's or the runtime's.
const PRIVATE: &[&str] = &[
    "sqrt",
    "floor",
    "fabs",
    "fmin",
    "memcpy",
    "memmove",
    "memset",
    "malloc",
    "free",
    "exit",
    "abort",
    "printf",
    "strlen",
    "errno",
    "esp_halloc",
    "esp_free",
    "esp_throw",
    "_start",
];

const SOURCES: [&str; 3] = ["main.src", "lib/a b.src", "odd \"*/ ??/ \\ %s \u{e9}.src"];

impl Generator<'_> {
    fn is_awkward(&self) -> bool {
        self.dice.chance(self.mix.habits.awkward_names)
    }

    fn symbol_name(&self, stem: &str, linkage: Linkage) -> String {
        let is_private = linkage == Linkage::Private && self.dice.chance(50);
        let awkward = self.dice.pick(if is_private { PRIVATE } else { AWKWARD });
        if self.is_awkward() && self.unit.decls.find(awkward).is_none() {
            return awkward.to_owned();
        }
        match self.unit.decls.symbols().len() {
            0 => stem.to_owned(),
            number => format!("{stem}{number}"),
        }
    }

    pub fn declare_function(
        &mut self,
        stem: &str,
        linkage: Linkage,
        signature: Signature,
    ) -> Symbol {
        let name = self.symbol_name(stem, linkage);
        self.unit.decls.declare_function(&name, linkage, signature).expect("the name is free")
    }

    pub fn declare_global(&mut self, stem: &str, global: Global) -> Symbol {
        let linkage = self.linkage();
        let name = self.symbol_name(stem, linkage);
        self.unit.decls.declare_global(&name, linkage, global).expect("the name is free")
    }

    pub fn define_type(&mut self, def: TypeDef) -> TypeRef {
        let awkward = self.dice.pick(AWKWARD);
        let name = match self.is_awkward() && self.unit.decls.types.find(awkward).is_none() {
            true => awkward.to_owned(),
            false => format!("T{}", self.unit.decls.types.iter().len()),
        };
        self.unit.decls.types.define(&name, def).expect("the name is free")
    }

    /// Names some blocks and values of the finished function. Such names may repeat.
    pub fn name_locals(&mut self) {
        for block in self.body.function.blocks.keys() {
            if self.is_awkward() {
                self.body.function.set_block_name(block, self.dice.pick(AWKWARD));
            }
        }
        let values = self.body.function.value_count();
        for _ in 0..values / 8 {
            let name =
                self.dice.pick(if self.dice.chance(80) { AWKWARD } else { &["0", "7", ".", "1a"] });
            self.body.function.set_value_name(EntityRef::new(self.dice.below(values)), name);
        }
    }

    pub fn add_sources(&mut self) {
        for name in SOURCES {
            self.unit.decls.add_source(name);
        }
    }

    /// Mostly the next line; sometimes a leap, or no place at all.
    pub fn move_place(&mut self) {
        let column = self.dice.between(1, 200) as u32;
        self.loc = match self.dice.below(8) {
            _ if !self.dice.chance(self.mix.habits.places) => Loc::NONE,
            0 => {
                let source = self.dice.below(SOURCES.len()) as u32;
                Loc { source, line: self.dice.between(1, 100_000) as u32, column }
            }
            _ => Loc { line: self.loc.line + 1, column, ..self.loc },
        };
    }
}
