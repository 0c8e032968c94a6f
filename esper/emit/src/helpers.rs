//! The functions that emitted text calls but the unit does not have: the runtime's, and helpers
//! that are defined beside the unit's own. Only those that are asked for are written.

use crate::runtime::Service;
use esper_ir::Type;
use std::cell::RefCell;
use std::fmt;

/// One operation on one type, called `esp_i32_div_s` for `div.s`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Helper {
    pub ty: Type,
    pub operation: &'static str,
}

impl fmt::Display for Helper {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "esp_{}", self.ty)?;
        self.operation.split('.').try_for_each(|part| write!(f, "_{part}"))
    }
}

/// Writes a helper's definition, asking for those that it calls.
type Define = fn(&Helpers, Helper) -> String;

/// Asked for while text is being formatted, and so through a shared reference.
#[derive(Default)]
pub struct Helpers {
    wanted: RefCell<Vec<Helper>>,
    services: RefCell<Vec<Service>>,
}

impl Helpers {
    pub fn get(&self, ty: Type, operation: &'static str) -> Helper {
        add_once(&self.wanted, Helper { ty, operation })
    }

    pub fn service(&self, service: Service) -> &'static str {
        add_once(&self.services, service).name
    }

    pub fn services(&self) -> Vec<Service> {
        self.services.borrow().clone()
    }

    /// Every definition, each after those that it calls.
    pub fn definitions(&self, define: Define) -> String {
        let mut text = String::new();
        self.define_wanted(define, &mut Vec::new(), &mut text);
        text
    }

    fn define_wanted(&self, define: Define, done: &mut Vec<Helper>, text: &mut String) {
        for helper in self.wanted.take() {
            if !done.contains(&helper) {
                done.push(helper);
                let definition = define(self, helper);
                self.define_wanted(define, done, text);
                text.push_str(&definition);
            }
        }
    }
}

fn add_once<T: Copy + PartialEq>(list: &RefCell<Vec<T>>, item: T) -> T {
    if !list.borrow().contains(&item) {
        list.borrow_mut().push(item);
    }
    item
}
