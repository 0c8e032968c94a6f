//! Makes up a program of several C files, whose point is how they have to be linked.
//!
//! Its `main` calls *steps* in order. A step is a function in some module that checks one thing, such
//! as the value of a variable that another module defines. The exit status is the number of the
//! first step that fails, so the language's rules are the oracle.

use esper::ir::Arch;
use fastrand::Rng;
use std::fmt::Write;

/// The exit status if all steps pass but the destructor does not run.
const NO_DESTRUCTOR: usize = 250;

/// GNU ld refuses some code of this model that esper links.
pub const LARGE: &str = "-mcmodel=large";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// Nothing needs a C library, so the executable must be static.
    Bare,
    /// `libc.a` and its own start files.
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
    pub start: Start,
    /// The first has `main`.
    pub modules: Vec<Module>,
    /// The module and the condition of each step, which are numbered from 1.
    pub steps: Vec<(usize, String)>,
    pub defined: Vec<Defined>,
}

impl Problem {
    pub fn new(rng: &mut Rng, arch: Arch, has_static_libc: bool) -> Problem {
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
            |role| Module { role, flags: flags(rng, arch, role, start), source: String::new() };
        let modules = roles.into_iter().map(module).collect();
        let mut problem = Problem { start, modules, steps: Vec::new(), defined: Vec::new() };
        let mut writer = Writer { rng, problem: &mut problem };
        writer.fill();
        problem
    }

    /// One whose only step fails.
    pub fn failing() -> Problem {
        let source = "int main(void) { return 1; }".to_owned();
        let modules = vec![Module { role: Role::Object, flags: Vec::new(), source }];
        Problem { start: Start::Bare, modules, steps: vec![(0, "0".into())], defined: Vec::new() }
    }

    /// Whether some module is compiled with `flag`.
    pub fn uses(&self, flag: &str) -> bool {
        self.modules.iter().any(|module| module.flags.contains(&flag))
    }

    /// The file that a module's definitions end up in: its own, or the executable's for 0.
    pub fn image_of(&self, module: usize) -> usize {
        if self.modules[module].role == Role::Library { module } else { 0 }
    }
}

fn flags(rng: &mut Rng, arch: Arch, role: Role, start: Start) -> Vec<&'static str> {
    let is_arm = arch == Arch::Arm64;
    let positions: &[_] = match (role, start) {
        (Role::Library, _) => &["-fPIC", "-fpic"],
        // Position-independent access to a thread-local needs the loader.
        (_, Start::StaticLibc) => &["-fPIE", "-fno-pic"],
        _ => &["-fPIC", "-fpic", "-fPIE", "-fPIE", "-fno-pic"],
    };
    let position = positions[rng.usize(..positions.len())];
    let mut flags = vec![position, if rng.bool() { "-O0" } else { "-O1" }];
    let choices = [
        (2, "-fdata-sections"),
        (3, "-g"),
        (4, "-fno-plt"),
        (4, "-ftls-model=initial-exec"),
        (3, if is_arm { "-mtls-dialect=trad" } else { "-mtls-dialect=gnu2" }),
    ];
    flags.extend(choices.into_iter().filter(|choice| rng.u8(..choice.0) == 0).map(|it| it.1));
    if rng.u8(..12) == 0 && (!is_arm || position == "-fno-pic") {
        flags.push(LARGE);
    }
    flags
}

struct Writer<'a> {
    rng: &'a mut Rng,
    problem: &'a mut Problem,
}

macro_rules! put {
    ($writer:expr, $module:expr, $($text:tt)*) => {
        _ = writeln!($writer.problem.modules[$module].source, $($text)*)
    };
}

impl Writer<'_> {
    fn fill(&mut self) {
        let (start, modules) = (self.problem.start, self.problem.modules.len());
        for module in 0..modules {
            // These keep the compiler from answering a step by itself.
            put!(self, module, "#define AT(x) ({{ const void *volatile at = (x); (long)at; }})");
            put!(self, module, "#define READ(x) (*(__typeof__(x) volatile *)&(x))");
            put!(self, module, "int nowhere(void);");
            put!(self, module, "__attribute__((visibility(\"hidden\")))");
            put!(self, module, "int dead{module}(void) {{ return nowhere(); }}");
            self.function(module);
        }
        for _ in 0..self.rng.usize(4..20) {
            let home = self.rng.usize(..modules);
            match self.rng.u8(..10) {
                0 | 1 => self.function(home),
                2 => self.missing(home),
                3 => self.group(home),
                _ => self.variable(home),
            }
        }
        if self.rng.bool() {
            self.set();
        }
        if self.rng.bool() {
            self.bounds();
        }
        let has_start_up = start != Start::Bare && self.rng.bool();
        if has_start_up {
            self.start_up();
        }
        if start != Start::Bare && self.rng.bool() {
            self.c_library();
        }

        let mut calls = String::new();
        for (number, (module, condition)) in (1..).zip(self.problem.steps.clone()) {
            put!(
                self,
                module,
                "__attribute__((noinline)) int step{number}(void) {{ return {condition}; }}"
            );
            put!(self, 0, "int step{number}(void);");
            _ = writeln!(calls, "  if (!step{number}()) return {number};");
        }
        let end = if has_start_up {
            format!("has_passed = 1; return {NO_DESTRUCTOR}")
        } else {
            "return 0".into()
        };
        put!(self, 0, "int main(void) {{\n{calls}  {end};\n}}");
    }

    fn name(&self, stem: &str) -> String {
        format!("{stem}{}", self.problem.steps.len())
    }

    fn step(&mut self, module: usize, condition: String) {
        self.problem.steps.push((module, condition));
    }

    fn modules(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<usize> {
        (0..self.problem.modules.len()).filter(|&module| is_wanted(module)).collect()
    }

    /// Those that are linked into one file with `module`.
    fn neighbours(&self, module: usize) -> Vec<usize> {
        self.modules(|other| self.problem.image_of(other) == self.problem.image_of(module))
    }

    /// `home`, and a few modules that can see its definition.
    fn users(&mut self, home: usize, is_hidden: bool) -> Vec<usize> {
        let all = if is_hidden { self.neighbours(home) } else { self.modules(|_| true) };
        let mut users: Vec<_> = (0..2).filter_map(|_| self.rng.choice(&all).copied()).collect();
        users.push(home);
        users
    }

    /// A module whose weak or common definition loses to the one in `home`.
    fn rival(&mut self, home: usize, is_hidden: bool) -> Option<usize> {
        let is_open = self.problem.image_of(home) == 0 && !is_hidden;
        let all = if is_open { self.modules(|_| true) } else { self.neighbours(home) };
        self.rng.choice(all).filter(|&rival| rival != home && self.rng.bool())
    }

    fn attributes(
        &mut self,
        name: &str,
        home: usize,
        size: Option<u64>,
        is_weak: bool,
    ) -> (String, bool) {
        let is_hidden = self.rng.u8(..4) == 0;
        let name = name.to_owned();
        self.problem.defined.push(Defined { name, module: home, size, is_hidden, is_weak });
        let visibility = if is_hidden { "hidden" } else { "default" };
        let weak = if is_weak { ", weak" } else { "" };
        (format!("__attribute__((visibility(\"{visibility}\"){weak}))"), is_hidden)
    }

    fn function(&mut self, home: usize) {
        let (name, value) = (self.name("function"), self.rng.u8(1..));
        let is_indirect = self.problem.start != Start::Bare && self.rng.u8(..3) == 0;
        let is_weak = !is_indirect && self.rng.u8(..4) == 0;
        let (attributes, is_hidden) = self.attributes(&name, home, None, is_weak);
        if is_indirect {
            put!(self, home, "static int {name}_body(void) {{ return {value}; }}");
            put!(self, home, "static void *{name}_choose(void) {{ return {name}_body; }}");
            put!(
                self,
                home,
                "{attributes} int {name}(void) __attribute__((ifunc(\"{name}_choose\")));"
            );
        } else {
            put!(
                self,
                home,
                "{attributes} __attribute__((noipa)) int {name}(void) {{ return {value}; }}"
            );
            if let Some(rival) = self.rival(home, is_hidden).filter(|_| !is_weak) {
                put!(self, rival, "__attribute__((weak)) int {name}(void) {{ return 0; }}");
            }
        }
        // Another file could call the chooser before its own file is relocated.
        for user in self.users(home, is_hidden || is_indirect) {
            let held = self.name("held");
            put!(self, user, "int {name}(void); int (*const {held})(void) = {name};");
            // A library takes the address of its own function directly, unlike its users.
            let is_unique = !is_indirect && self.problem.image_of(home) == 0;
            let condition = match self.rng.u8(..3) {
                0 => format!("READ({held})() == {value}"),
                1 if is_unique => format!("AT({name}) == AT(READ({held}))"),
                _ => format!("{name}() == {value}"),
            };
            self.step(user, condition);
        }
    }

    fn variable(&mut self, home: usize) {
        let types = [("char", 1), ("short", 2), ("int", 4), ("long", 8), ("double", 8)];
        let (name, (ty, width)) = (self.name("variable"), types[self.rng.usize(..types.len())]);
        let length = if self.rng.u8(..4) == 0 { self.rng.u64(1..3000) } else { self.rng.u64(1..4) };
        let is_local = self.problem.start != Start::Bare && self.rng.u8(..3) == 0;
        let is_const = !is_local && self.rng.u8(..4) == 0;
        let is_zero = !is_const && self.rng.bool();
        let is_common = is_zero && !is_local && self.rng.bool();
        let is_weak = !is_const && !is_common && self.rng.u8(..6) == 0;
        let align = width
            << if self.rng.bool() { 0 } else { self.rng.u32(..if is_local { 4 } else { 10 }) };
        let (attributes, is_hidden) = self.attributes(&name, home, Some(width * length), is_weak);

        let storage = if is_local {
            "__thread "
        } else if is_const {
            "const "
        } else {
            ""
        };
        let (last, mut value) = (length - 1, if is_zero { 0 } else { self.rng.u8(1..100) });
        let end = match (is_common, is_zero) {
            (true, _) => " __attribute__((common))".to_owned(),
            (_, true) => String::new(),
            _ => format!(" = {{ [{last}] = {value} }}"),
        };
        put!(self, home, "{attributes} _Alignas({align}) {storage}{ty} {name}[{length}]{end};");
        let rival = self.rival(home, is_hidden).filter(|_| !is_const && !is_local && !is_weak);
        let rival =
            rival.filter(|&rival| self.problem.image_of(rival) == self.problem.image_of(home));
        let is_rival_common = self.rng.bool();
        match rival {
            Some(rival) if is_rival_common => {
                put!(self, rival, "{ty} {name}[1] __attribute__((common));")
            }
            Some(rival) => put!(self, rival, "__attribute__((weak)) {ty} {name}[1] = {{ 111 }};"),
            None => {}
        }
        for user in self.users(home, is_hidden).into_iter().filter(|&user| Some(user) != rival) {
            put!(self, user, "extern {storage}{ty} {name}[];");
            let mut item = format!("{name}[{last}]");
            if !is_local && self.rng.u8(..3) == 0 {
                let (held, fixed) = (self.name("held"), if self.rng.bool() { "const" } else { "" });
                put!(self, user, "{storage}{ty} *{fixed} {held} = &{item};");
                item = format!("(*READ({held}))");
            }
            // Each change must show to the next user.
            let change = if is_const { "" } else { "++" };
            self.step(user, format!("AT({name}) % {align} == 0 && {item}{change} == {value}"));
            value += u8::from(!is_const);
        }
        if is_local {
            let own = self.name("own");
            put!(self, home, "static __thread int {own}[2] = {{ 1, {value} }}, {own}_zero;");
            self.step(home, format!("READ({own}[1]) == {value} && READ({own}_zero) == 0"));
        }
    }

    fn missing(&mut self, user: usize) {
        let name = self.name("missing");
        put!(self, user, "__attribute__((weak)) extern int {name}, {name}_call(void);");
        put!(self, user, "int *{name}_held = &{name};");
        self.step(user, format!("AT({name}_call) ? {name}_call() : !&{name} && !{name}_held"));
    }

    /// Strong definitions in copies of a group, of which one must stay.
    fn group(&mut self, home: usize) {
        let (name, value) = (self.name("group"), self.rng.u8(..100));
        for (count, user) in (value..).zip(self.neighbours(home)) {
            let text = format!(
                ".pushsection .data.{name}, \"awG\", %progbits, {name}, comdat\n.balign 4\n\
                 .globl {name}\n.type {name}, %object\n.size {name}, 4\n{name}: .long {value}\n.popsection"
            );
            put!(self, user, "__asm__({text:?}); extern int {name};");
            self.step(user, format!("{name}++ == {count}"));
        }
    }

    /// Items that only the bounds of their section refer to.
    fn set(&mut self) {
        let (users, mut sum) = (self.neighbours(0), 0);
        for &user in &users {
            let (value, kept) =
                (self.rng.u32(1..1000), "__attribute__((used, section(\"items\")))");
            put!(self, user, "{kept} static int item = {value};");
            sum += value;
        }
        put!(self, 0, "extern int __start_items[], __stop_items[];");
        let total = "({ int n = 0; for (int *p = __start_items; AT(p) < AT(__stop_items); p++) n += *p; n; })";
        self.step(0, format!("{total} == {sum}"));
    }

    fn bounds(&mut self) {
        put!(self, 0, "extern char __executable_start[], _etext[], _edata[], _end[];");
        put!(self, 0, "int main(void), some_data = 1, some_zero;");
        let order =
            ["__executable_start", "main", "_etext", "&some_data", "_edata", "&some_zero", "_end"];
        for [low, high] in order.array_windows() {
            self.step(0, format!("AT({low}) <= AT({high})"));
        }
        self.step(
            0,
            "AT(_etext) < AT(_edata) && AT(_edata) < AT(_end) && __executable_start[1] == 'E'"
                .into(),
        );
    }

    fn start_up(&mut self) {
        let mut order = self.neighbours(0);
        self.rng.shuffle(&mut order);
        put!(self, 0, "int order, has_passed; void _exit(int);");
        put!(self, 0, "static void early(void) {{ order = 7; }}");
        put!(
            self,
            0,
            "__attribute__((used, section(\".preinit_array\"))) static void *first = early;"
        );
        put!(
            self,
            0,
            "__attribute__((destructor)) static void last(void) {{ if (has_passed) _exit(0); }}"
        );
        let mut expected = 7;
        for (rank, &module) in order.iter().enumerate() {
            // One without a priority comes last.
            let priority = if rank + 1 < order.len() {
                format!("({})", 200 + 900 * rank)
            } else {
                String::new()
            };
            put!(self, module, "extern int order; __attribute__((constructor{priority}))");
            put!(self, module, "static void begin(void) {{ order = 8 * order + {module}; }}");
            expected = 8 * expected + module;
        }
        self.step(0, format!("order == {expected}"));
        for library in self.modules(|module| self.problem.image_of(module) != 0) {
            put!(self, library, "static int has_begun;");
            put!(
                self,
                library,
                "__attribute__((constructor)) static void begin(void) {{ has_begun = 1; }}"
            );
            self.step(library, "has_begun".into());
        }
    }

    /// Its variables have several names, and its functions have versions.
    fn c_library(&mut self) {
        let user = self.rng.usize(..self.problem.modules.len());
        put!(self, user, "extern char **environ; int clearenv(void), atoi(const char *);");
        put!(
            self,
            user,
            "double exp(double), one = 1; void *memcpy(void *, const void *, unsigned long);"
        );
        self.step(user, "READ(environ) && !clearenv() && !READ(environ)".into());
        self.step(user, "({ char to[3]; memcpy(to, \"42\", 3); atoi(to); }) == 42".into());
        if self.problem.start == Start::Dynamic && self.rng.bool() {
            self.step(user, "(int)(100 * exp(one)) == 271".into());
        }
    }
}
