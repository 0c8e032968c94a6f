//! Writes the definitions of a problem, and the steps that check them.

use super::problem::{Defined, Problem, Start};
use esper::ir::Os;
use fastrand::Rng;
use std::fmt::Write;

/// The exit status if all steps pass but the destructor does not run.
const NO_DESTRUCTOR: usize = 250;

/// These keep the compiler from answering a step by itself.
const PRELUDE: &str = "\
#define AT(x) ({ const void *volatile at = (x); (long long)at; })
#define READ(x) (*(__typeof__(x) volatile *)&(x))
#define OPAQUE __attribute__((noinline, noipa, optnone))";

struct Writer<'a> {
    rng: &'a mut Rng,
    problem: &'a mut Problem,
}

macro_rules! put {
    ($writer:expr, $module:expr, $($text:tt)*) => {
        _ = writeln!($writer.problem.modules[$module].source, $($text)*)
    };
}

pub fn write(problem: &mut Problem, rng: &mut Rng) {
    Writer { rng, problem }.fill();
}

impl Writer<'_> {
    fn fill(&mut self) {
        let (os, start, modules) =
            (self.problem.os, self.problem.start, self.problem.modules.len());
        for module in 0..modules {
            let hidden = self.visibility(module, true);
            put!(self, module, "{PRELUDE}\nint nowhere(void);");
            put!(self, module, "{hidden} int dead{module}(void) {{ return nowhere(); }}");
            self.function(module);
        }
        for _ in 0..self.rng.usize(4..20) {
            let home = self.rng.usize(..modules);
            match self.rng.u8(..12) {
                0 | 1 => self.function(home),
                2 => self.missing(home),
                3 => self.group(home),
                4 | 5 => self.literals(home),
                _ => self.variable(home),
            }
        }
        if os != Os::MacOs && self.rng.bool() {
            self.set();
        }
        if os == Os::Linux && self.rng.bool() {
            self.bounds();
        }
        let has_start_up = start != Start::Bare && self.rng.bool();
        let has_destructor = has_start_up && (os == Os::Linux || start == Start::StaticLibc);
        if has_start_up {
            self.constructors();
        }
        if start != Start::Bare && self.rng.bool() {
            self.c_library();
        }

        let mut body = String::new();
        for (number, (module, condition)) in (1..).zip(self.problem.steps.clone()) {
            let shown = self.visibility(module, false);
            put!(self, module, "{shown} OPAQUE int step{number}(void) {{ return {condition}; }}");
            put!(self, 0, "int step{number}(void);");
            _ = writeln!(body, "  if (!step{number}()) return {number};");
        }
        if has_destructor {
            put!(self, 0, "int has_passed; void _exit(int);");
            put!(
                self,
                0,
                "__attribute__((destructor)) static void last(void) {{ if (has_passed) _exit(0); }}"
            );
            _ = writeln!(body, "  has_passed = 1;\n  return {NO_DESTRUCTOR};");
        }
        put!(self, 0, "int main(void) {{\n{body}  return 0;\n}}");
    }

    fn name(&self, stem: &str) -> String {
        format!("{stem}{}", self.problem.steps.len())
    }

    fn step(&mut self, module: usize, condition: String) {
        self.problem.steps.push((module, condition));
    }

    /// Whether indirect functions work.
    fn has_glibc(&self) -> bool {
        self.problem.os == Os::Linux && self.problem.start != Start::Bare
    }

    fn modules(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<usize> {
        (0..self.problem.modules.len()).filter(|&module| is_wanted(module)).collect()
    }

    /// Those that are linked into one file with `module`.
    fn neighbours(&self, module: usize) -> Vec<usize> {
        self.modules(|other| self.problem.image_of(other) == self.problem.image_of(module))
    }

    /// `home`, and a few modules that can see its definition. Only on Linux can a library leave a
    /// symbol to its program.
    fn users(&mut self, home: usize, is_hidden: bool) -> Vec<usize> {
        let all = self.modules(|user| match self.problem.image_of(user) {
            image if image == self.problem.image_of(home) => true,
            image => !is_hidden && (image == 0 || self.problem.os == Os::Linux),
        });
        let mut users: Vec<_> = (0..2).filter_map(|_| self.rng.choice(&all).copied()).collect();
        users.push(home);
        users
    }

    /// A module whose weak or common definition loses to the one in `home`.
    fn rival(&mut self, home: usize, may_be_outside: bool) -> Option<usize> {
        let is_open =
            may_be_outside && self.problem.os == Os::Linux && self.problem.image_of(home) == 0;
        let all = if is_open { self.modules(|_| true) } else { self.neighbours(home) };
        self.rng.choice(all).filter(|&rival| rival != home && self.rng.bool())
    }

    fn visibility(&self, home: usize, is_hidden: bool) -> &'static str {
        match self.problem.os {
            // An object that names some exports has no others.
            Os::Windows if !is_hidden && self.problem.image_of(home) != 0 => {
                "__declspec(dllexport)"
            }
            Os::Linux | Os::MacOs if is_hidden => "__attribute__((visibility(\"hidden\")))",
            _ => "",
        }
    }

    /// Notes a definition. Gives what goes before it, and whether it is hidden.
    fn define(
        &mut self,
        name: &str,
        module: usize,
        size: Option<u64>,
        is_weak: bool,
    ) -> (String, bool) {
        let (name, is_hidden) = (name.to_owned(), self.rng.u8(..4) == 0);
        self.problem.defined.push(Defined { name, module, size, is_hidden, is_weak });
        let weak = if is_weak { " __attribute__((weak))" } else { "" };
        (format!("{}{weak}", self.visibility(module, is_hidden)), is_hidden)
    }

    /// What may go before a declaration.
    fn import(&mut self, user: usize, home: usize) -> &'static str {
        let is_foreign = self.problem.image_of(user) != self.problem.image_of(home);
        // All of a module's declarations have to agree.
        if self.problem.os == Os::Windows && is_foreign && user == 1 {
            "__declspec(dllimport)"
        } else {
            ""
        }
    }

    fn function(&mut self, home: usize) {
        let (name, value) = (self.name("function"), self.rng.u8(1..));
        let is_indirect = self.has_glibc() && self.rng.u8(..3) == 0;
        let is_weak = !is_indirect && self.rng.u8(..4) == 0;
        let (before, is_hidden) = self.define(&name, home, None, is_weak);
        if is_indirect {
            put!(self, home, "static int {name}_body(void) {{ return {value}; }}");
            put!(self, home, "static void *{name}_choose(void) {{ return {name}_body; }}");
            put!(
                self,
                home,
                "{before} int {name}(void) __attribute__((ifunc(\"{name}_choose\")));"
            );
        } else {
            put!(self, home, "{before} OPAQUE int {name}(void) {{ return {value}; }}");
            if let Some(rival) = self.rival(home, !is_hidden).filter(|_| !is_weak) {
                put!(self, rival, "__attribute__((weak)) int {name}(void) {{ return 0; }}");
            }
        }
        // Another file could call the chooser before its own file is relocated.
        for user in self.users(home, is_hidden || is_indirect) {
            let (held, import) = (self.name("held"), self.import(user, home));
            put!(self, user, "{import} int {name}(void); int (*const {held})(void) = {name};");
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
        let types = [("char", 1), ("short", 2), ("int", 4), ("long long", 8), ("double", 8)];
        let (name, (ty, width)) = (self.name("variable"), types[self.rng.usize(..types.len())]);
        let length = if self.rng.u8(..4) == 0 { self.rng.u64(1..3000) } else { self.rng.u64(1..4) };
        // GNU as gets the addends of weak variables wrong on Windows.
        let is_windows = self.problem.os == Os::Windows;
        let is_local = (self.has_glibc() || self.problem.os == Os::MacOs) && self.rng.u8(..3) == 0;
        let is_const = !is_local && self.rng.u8(..4) == 0;
        let is_zero = !is_const && self.rng.bool();
        let is_common = is_zero && !is_local && self.rng.bool();
        let is_weak = !is_const && !is_common && !is_windows && self.rng.u8(..6) == 0;
        let align = width
            << if self.rng.bool() { 0 } else { self.rng.u32(..if is_local { 4 } else { 10 }) };
        let (before, is_hidden) = self.define(&name, home, Some(width * length), is_weak);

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
        put!(self, home, "{before} _Alignas({align}) {storage}{ty} {name}[{length}]{end};");
        let rival = self.rival(home, false).filter(|_| !is_const && !is_local && !is_weak);
        match (rival, is_windows || self.rng.bool()) {
            (Some(rival), true) => put!(self, rival, "{ty} {name}[1] __attribute__((common));"),
            (Some(rival), _) => {
                put!(self, rival, "__attribute__((weak)) {ty} {name}[1] = {{ 111 }};")
            }
            (None, _) => {}
        }
        for user in self.users(home, is_hidden).into_iter().filter(|&user| Some(user) != rival) {
            let import = self.import(user, home);
            put!(self, user, "{import} extern {storage}{ty} {name}[];");
            let mut item = format!("{name}[{last}]");
            let is_in_dll =
                is_windows && self.problem.image_of(user) != self.problem.image_of(home);
            if !is_local && !is_in_dll && self.rng.u8(..3) == 0 {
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

    /// What has no name for the linker: strings, floats, a jump table and the stores of constants.
    fn literals(&mut self, home: usize) {
        let (name, value) = (self.name("literals"), self.rng.u8(2..100));
        let ty = ["char", "short", "int", "long long"][self.rng.usize(..4)];
        put!(
            self,
            home,
            "static const char *const {name}_words[] = {{ \"a{name}\", \"b\", \"{name}c\" + 1 }};"
        );
        put!(self, home, "static volatile {ty} {name}_own[3]; static volatile int {name}_at = 2;");
        let case = |it| format!("case {it}: {name}_own[{}] = {}; break;", it % 3, value + it);
        let cases: String = (0..6).map(case).collect();
        put!(
            self,
            home,
            "static int {name}(void) {{ switch ({name}_at) {{ {cases} }} return {name}_own[2]; }}"
        );
        let words = format!("{name}_words[{name}_at][0] == 'i' && READ({name}_words[1])[0] == 'b'");
        let floats = format!("(int)({name}_at * {value}.25 + {name}_at * 0.375f)");
        self.step(
            home,
            format!("{name}() == {} && {words} && {floats} == {}", value + 2, 2 * value + 1),
        );
        if self.rng.u8(..4) == 0 {
            let size = self.rng.u32(4000..300_000);
            self.step(
                home,
                format!("({{ volatile char frame[{size}]; frame[0] = 1; frame[0]; }})"),
            );
        }
    }

    fn missing(&mut self, user: usize) {
        let name = self.name("missing");
        put!(self, user, "__attribute__((weak)) extern int {name}, {name}_call(void);");
        put!(self, user, "int *{name}_held = &{name};");
        self.step(user, format!("AT({name}_call) ? {name}_call() : !AT(&{name}) && !{name}_held"));
    }

    /// Copies of a definition, of which one must stay. In ELF, only its signature tells a group.
    fn group(&mut self, home: usize) {
        let (name, value) = (self.name("group"), self.rng.u8(1..100));
        let section = format!(
            ".pushsection .data.groups, \"awG\", %progbits, {name}, comdat\n.balign 4\n\
             .globl {name}\n.type {name}, %object\n.size {name}, 4\n{name}: .long {value}\n.popsection"
        );
        let copy = match self.problem.os {
            Os::Windows => format!("__attribute__((selectany)) int {name} = {value};"),
            Os::MacOs => format!("__attribute__((weak)) int {name} = {value};"),
            _ => format!("__asm__({section:?}); extern int {name};"),
        };
        for (count, user) in (value..).zip(self.neighbours(home)) {
            put!(self, user, "{copy}");
            self.step(user, format!("{name}++ == {count}"));
        }
    }

    /// Items that only the bounds of their section refer to.
    fn set(&mut self) {
        let is_windows = self.problem.os == Os::Windows;
        let placed = |name: &str| format!("__attribute__((used, section(\"items{name}\")))");
        let mut sum = 0;
        for user in self.neighbours(0) {
            let value = self.rng.u32(1..1000);
            put!(
                self,
                user,
                "{} static int item = {value};",
                placed(if is_windows { "$m" } else { "" })
            );
            sum += value;
        }
        match is_windows {
            true => put!(
                self,
                0,
                "{} int __stop_items[1]; {} int __start_items[1];",
                placed("$z"),
                placed("$a")
            ),
            false => put!(self, 0, "extern int __start_items[], __stop_items[];"),
        }
        let each = "for (int *p = (int *)AT(__start_items); AT(p) < AT(__stop_items); p++)";
        self.step(0, format!("({{ int n = 0; {each} n += *p; n; }}) == {sum}"));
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

    fn constructors(&mut self) {
        let (mut order, mut expected) = (self.neighbours(0), 0);
        // On macOS a priority counts only within its object.
        if self.problem.os != Os::MacOs {
            self.rng.shuffle(&mut order);
        }
        put!(self, 0, "volatile int order;");
        if self.problem.os == Os::Linux {
            put!(self, 0, "static void early(void) {{ order = 7; }}");
            put!(
                self,
                0,
                "__attribute__((used, section(\".preinit_array\"))) static void *first = early;"
            );
            expected = 7;
        }
        for (rank, &module) in order.iter().enumerate() {
            // One without a priority comes last.
            let priority = if rank + 1 < order.len() {
                format!("({})", 200 + 900 * rank)
            } else {
                String::new()
            };
            put!(self, module, "extern volatile int order; __attribute__((constructor{priority}))");
            put!(self, module, "static void begin(void) {{ order = 8 * order + {module} + 1; }}");
            expected = 8 * expected + module + 1;
        }
        self.step(0, format!("order == {expected}"));
        for library in self.modules(|module| self.problem.image_of(module) != 0) {
            put!(self, library, "static volatile int starts;");
            put!(
                self,
                library,
                "__attribute__((constructor)) static void begin(void) {{ starts++; }}"
            );
            self.step(library, "starts == 1".into());
        }
    }

    fn c_library(&mut self) {
        let user = self.rng.usize(..self.problem.modules.len());
        put!(self, user, "__SIZE_TYPE__ strlen(const char *), (*measure)(const char *) = strlen;");
        put!(self, user, "void *memcpy(void *, const void *, __SIZE_TYPE__);");
        self.step(
            user,
            "({ char to[3]; memcpy(to, \"42\", 3); strlen(to) + measure(to); }) == 4".into(),
        );
        if self.problem.os == Os::Windows {
            // Only MinGW's import library knows these.
            put!(
                self,
                user,
                "__declspec(dllimport) unsigned _rotl(unsigned, int); unsigned _rotr(unsigned, int);"
            );
            self.step(user, "_rotl(3, 2) == 12 && _rotr(12, 1) == 6".into());
        }
        if self.problem.os != Os::Linux {
            return;
        }
        // Its variables have several names, and its functions have versions.
        put!(self, user, "extern char **environ; int clearenv(void); double exp(double), one = 1;");
        self.step(user, "READ(environ) && !clearenv() && !READ(environ)".into());
        if self.problem.start == Start::Dynamic && self.rng.bool() {
            let bind = |version| format!("__asm__(\".symver first_exp, exp@GLIBC_{version}\");");
            put!(
                self,
                user,
                "#ifdef __x86_64__\n{}\n#else\n{}\n#endif",
                bind("2.2.5"),
                bind("2.17")
            );
            put!(self, user, "double first_exp(double);");
            self.step(user, "(int)(100 * exp(one)) == 271 && (int)first_exp(one) == 2".into());
            self.step(user, "AT(exp) != AT(first_exp)".into());
        }
    }
}
