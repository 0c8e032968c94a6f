//! The symbols of an object: those of the unit, under the same indices, and then those it calls for.

use crate::lower::Context;
use esper_ir::entity::PrimaryMap;
use esper_ir::{Linkage, Symbol, abi};
use rustc_hash::FxHashMap;
use std::ops::{Index, Range};

pub struct Entry {
    /// Its part of [`Symbols::names`].
    name: Range<usize>,
    pub linkage: Linkage,
    /// Whether it is an extern that the runtime defines.
    pub is_runtime: bool,
}

/// The float constants that code loads, each once, in 8 bytes.
pub(super) struct Pool {
    pub symbol: Symbol,
    pub bytes: Vec<u8>,
    offsets: FxHashMap<u64, u32>,
}

/// A weak symbol that gets no definition may be missing altogether.
#[derive(Default)]
pub struct Symbols {
    entries: PrimaryMap<Symbol, Entry>,
    names: String,
    helpers: Vec<(&'static str, Symbol)>,
    pub(super) pool: Option<Pool>,
}

impl Symbols {
    pub fn add(&mut self, name: &str, linkage: Linkage) -> Symbol {
        let start = self.names.len();
        self.names.push_str(name);
        self.entries.push(Entry { name: start..self.names.len(), linkage, is_runtime: false })
    }

    /// Adds an extern, under the runtime's prefix if it is one of the runtime's.
    pub fn add_extern(&mut self, name: &str, prefix: &str) -> Symbol {
        let symbol = self.add(&abi::with_prefix(name, prefix), Linkage::Extern);
        self.entries[symbol].is_runtime = name.starts_with(abi::PREFIX);
        symbol
    }

    /// The symbol of the runtime or the C library with this name, which a private one never hides.
    pub fn helper(&mut self, name: &'static str, context: Context) -> Symbol {
        if let Some(&(_, known)) = self.helpers.iter().find(|known| known.0 == name) {
            return known;
        }
        let prefix = &context.options.runtime_prefix;
        let linked = abi::with_prefix(name, prefix);
        let declared =
            [&linked, name].into_iter().filter_map(|name| context.decls.find(name)).find(
                |&symbol| self[symbol].linkage != Linkage::Private && self.name(symbol) == linked,
            );
        let symbol = declared.unwrap_or_else(|| self.add_extern(name, prefix));
        self.helpers.push((name, symbol));
        symbol
    }

    /// A private symbol and an offset from it, where these bits are to be found.
    pub fn pooled(&mut self, bits: u64) -> (Symbol, u32) {
        let pool = self.pool.take().unwrap_or_else(|| Pool {
            // No symbol of a unit starts with a dot.
            symbol: self.add(".floats", Linkage::Private),
            bytes: Vec::new(),
            offsets: FxHashMap::default(),
        });
        let Pool { symbol, bytes, offsets } = self.pool.insert(pool);
        let offset = offsets.entry(bits).or_insert_with(|| {
            bytes.extend_from_slice(&bits.to_le_bytes());
            bytes.len() as u32 - 8
        });
        (*symbol, *offset)
    }

    pub fn name(&self, symbol: Symbol) -> &str {
        &self.names[self[symbol].name.clone()]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Symbol, &Entry)> {
        self.entries.iter()
    }
}

impl Index<Symbol> for Symbols {
    type Output = Entry;

    fn index(&self, symbol: Symbol) -> &Entry {
        &self.entries[symbol]
    }
}
