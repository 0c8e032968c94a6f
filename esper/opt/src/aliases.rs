//! Values that stand for others, to be replaced in one sweep.

use esper_ir::entity::EntityRef;
use esper_ir::{Function, Value};

/// Values that stand for others. There are no use lists, so a pass collects its replacements here.
#[derive(Default)]
pub struct Aliases {
    /// What each value stands for, which is itself unless set. Empty until one is.
    targets: Vec<Value>,
}

impl Aliases {
    pub fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }

    /// `target` must dominate `alias`.
    pub fn set(&mut self, function: &Function, alias: Value, target: Value) {
        self.targets.extend((self.targets.len()..function.value_count()).map(Value::new));
        self.targets[alias.index()] = target;
    }

    /// What `value` stands for in the end.
    #[inline]
    pub fn resolve(&mut self, mut value: Value) -> Value {
        while let Some(&next) = self.targets.get(value.index()).filter(|&&next| next != value) {
            // Halving the path keeps long chains cheap.
            self.targets[value.index()] = self.targets[next.index()];
            value = self.targets[next.index()];
        }
        value
    }

    /// Replaces every use of an alias. The instructions that define them stay.
    pub fn apply(mut self, function: &mut Function) {
        if !self.is_empty() {
            function.map_uses(|value| self.resolve(value));
        }
    }
}
