//! Divides a unit's functions between two units that work as before once linked or merged.

use esper::ir::entity::EntitySet;
use esper::ir::{Init, Linkage, Symbol, Unit};

/// The functions that `names` lists; every second one if there is no list.
pub fn chosen(unit: &Unit, names: Option<&[String]>) -> Vec<Symbol> {
    let functions = unit.functions().map(|(symbol, _)| symbol);
    match names {
        Some(names) => functions
            .filter(|&symbol| names.iter().any(|name| name == unit.decls[symbol].name()))
            .collect(),
        None => functions.step_by(2).collect(),
    }
}

/// A random half of the functions, by name.
pub fn random(unit: &Unit, rng: &mut fastrand::Rng) -> Vec<String> {
    let functions = unit.functions().filter(|_| rng.bool());
    functions.map(|(symbol, _)| unit.decls[symbol].name().to_owned()).collect()
}

/// Moves the definitions of `moved` into a second unit. Symbols keep their indices in both, and a
/// private one is exported if the other side needs it.
pub fn split(mut unit: Unit, moved: &[Symbol]) -> [Unit; 2] {
    let mut is_moved = EntitySet::new();
    is_moved.extend(moved.iter().copied());
    let mut crossing = Vec::new();
    for user in unit.decls.symbols().keys() {
        unit.each_reference(user, |used| {
            if is_moved.contains(user) != is_moved.contains(used) {
                crossing.push(used);
            }
        });
    }
    for symbol in crossing {
        if unit.decls[symbol].linkage == Linkage::Private {
            unit.decls[symbol].linkage = Linkage::Export;
        }
    }
    let mut second = Unit::new(&unit.name);
    second.decls = unit.decls.clone();
    for symbol in unit.decls.symbols().keys() {
        if is_moved.contains(symbol) {
            second.bodies[symbol] = unit.bodies[symbol].take();
        }
        let importer = if is_moved.contains(symbol) { &mut unit } else { &mut second };
        importer.decls[symbol].linkage = Linkage::Extern;
        if let Some(global) = importer.decls[symbol].global_mut() {
            global.init = Init::Zero;
        }
    }
    [unit, second]
}
