//! A made-up program of several C files, whose point is how they have to be linked.
//!
//! Its `main` calls *steps* in order. A step is a function in some module that checks one thing, such
//! as the value of a variable that another module defines. The exit status is the number of the
//! first step that fails, so the language's rules are the oracle.

use super::steps;
use esper::ir::{Arch, Os, Target};
use fastrand::Rng;

/// GNU ld refuses some code of this model that esper links.
pub const LARGE: &str = "-mcmodel=large";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// Nothing needs a C library, so on Linux the executable must be static.
    Bare,
    /// The C library's archives and its own start files.
    StaticLibc,
    Dynamic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Object,
    Member,
    Library,
}

pub struct Module {
    pub role: Role,
    pub flags: Vec<&'static str>,
    pub source: String,
}

/// What a symbol table has to say of a definition.
pub struct Defined {
    pub name: String,
    pub module: usize,
    /// Of a variable.
    pub size: Option<u64>,
    pub is_hidden: bool,
    pub is_weak: bool,
}

pub struct Problem {
    pub os: Os,
    pub start: Start,
    /// The first has `main`.
    pub modules: Vec<Module>,
    /// The module and the condition of each step, which are numbered from 1.
    pub steps: Vec<(usize, String)>,
    pub defined: Vec<Defined>,
}

impl Problem {
    pub fn new(rng: &mut Rng, target: Target, has_static_libc: bool) -> Problem {
        let start = match rng.u8(..8) {
            0 | 1 => Start::Bare,
            2 if has_static_libc => Start::StaticLibc,
            _ => Start::Dynamic,
        };
        let mut roles = vec![Role::Object, Role::Object, Role::Member];
        if start == Start::Dynamic {
            roles.extend(vec![Role::Library; rng.usize(..3)]);
        }
        let module =
            |role| Module { role, flags: flags(rng, target, role, start), source: String::new() };
        let modules = roles.into_iter().map(module).collect();
        let mut problem =
            Problem { os: target.os(), start, modules, steps: Vec::new(), defined: Vec::new() };
        steps::write(&mut problem, rng);
        problem
    }

    /// One whose only step fails.
    pub fn failing(os: Os) -> Problem {
        let source = "int dead1, step1 = 1; int main(void) { return step1; }".to_owned();
        let modules = vec![Module { role: Role::Object, flags: Vec::new(), source }];
        Problem {
            os,
            start: Start::Bare,
            modules,
            steps: vec![(0, "0".into())],
            defined: Vec::new(),
        }
    }

    /// Whether some module is compiled with `flag`.
    pub fn uses(&self, flag: &str) -> bool {
        self.modules.iter().any(|module| module.flags.contains(&flag))
    }

    /// The file that a module's definitions end up in: its own, or the executable's for 0.
    pub fn image_of(&self, module: usize) -> usize {
        if self.modules[module].role == Role::Library { module } else { 0 }
    }

    /// What a name of C is in a symbol table.
    pub fn symbol(&self, name: &str) -> String {
        format!("{}{name}", if self.os == Os::MacOs { "_" } else { "" })
    }
}

fn flags(rng: &mut Rng, target: Target, role: Role, start: Start) -> Vec<&'static str> {
    let mut flags = vec![["-O0", "-O1", "-O2"][rng.usize(..3)]];
    // Each with how rare it is.
    let mut choices = vec![(2, "-fdata-sections"), (3, "-g")];
    match target.os() {
        Os::Windows => choices.push((4, "-Wa,-mbig-obj")),
        Os::MacOs => choices.extend([
            (3, "-faddrsig"),
            (3, "-fomit-frame-pointer"),
            (4, "-fno-asynchronous-unwind-tables"),
        ]),
        _ => {
            let is_arm = target.arch() == Arch::Arm64;
            let positions: &[_] = match (role, start) {
                (Role::Library, _) => &["-fPIC", "-fpic"],
                // Position-independent access to a thread-local needs the loader.
                (_, Start::StaticLibc) => &["-fPIE", "-fno-pic"],
                _ => &["-fPIC", "-fpic", "-fPIE", "-fPIE", "-fno-pic"],
            };
            let position = positions[rng.usize(..positions.len())];
            flags.push(position);
            let dialect = if is_arm { "-mtls-dialect=trad" } else { "-mtls-dialect=gnu2" };
            choices.extend([(4, "-fno-plt"), (4, "-ftls-model=initial-exec"), (3, dialect)]);
            choices.extend((!is_arm || position == "-fno-pic").then_some((12, LARGE)));
        }
    }
    flags.extend(choices.into_iter().filter(|choice| rng.u8(..choice.0) == 0).map(|it| it.1));
    flags
}
