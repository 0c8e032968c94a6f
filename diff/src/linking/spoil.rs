//! Spoils a link that works, in ways that each have to give one diagnostic.

use super::problem::{Problem, Start};
use super::solve::{ARCHIVE, PROGRAM, Solution, object_name};
use super::{Workshop, wrong};
use crate::lanes::Trouble;
use esper::ir::{Code, Os};
use esper::link::{Input, Kind};
use fastrand::Rng;
use std::fmt::Write;

/// The most errors of one kind that a link reports, and the most users of a symbol that it names.
const MOST_ERRORS: usize = 20;
const MOST_USERS: usize = 3;

const CORRUPTIONS: usize = 100;

/// A wrong input, the code that it gets, and words of the message.
type Refused<T> = (T, Code, &'static str);

/// Assembly that is refused.
#[rustfmt::skip]
const ON_LINUX: &[Refused<&str>] = &[
    (".section .smc, \"awx\"\nnop", Code::LinkUnsupported, "writable code"),
    (".section .note.GNU-stack, \"x\"", Code::LinkUnsupported, "executable stack"),
    (".section .ctors, \"aw\"\n.quad 0", Code::LinkUnsupported, ".ctors"),
    (".section .dtors.5, \"aw\"\n.quad 0", Code::LinkUnsupported, ".dtors"),
    (".section .empty, \"ax\", %nobits\n.zero 4", Code::LinkUnsupported, "without contents"),
    (".section .zdebug_info\n.quad 0", Code::LinkUnsupported, "compression"),
    (".bss\n.balign 1 << 22\n.zero 1", Code::LinkUnsupported, "alignment"),
    (".globl f\nf: nop\n.symver f, f@V1", Code::LinkUnsupported, "version"),
    (".section .kept, \"aR\"\n.long far\n.weak far\n.set far, 1 << 32", Code::LinkOutOfRange, "'far'"),
    (".section .kept, \"axR\"\n#ifdef __aarch64__\nbl far\n#else\ncall far\n#endif\n.weak far\n.set far, 1 << 32", Code::LinkOutOfRange, "'far'"),
    (".section .kept, \"aR\"\n.short main", Code::LinkOutOfRange, "'main'"),
    (".section .kept, \"aR\"\n.quad t\n.section .tdata, \"awT\"\n.globl t\nt: .long 1", Code::LinkBadInput, "thread-local"),
];

#[rustfmt::skip]
const ON_WINDOWS: &[Refused<&str>] = &[
    (".section .smc, \"xw\"\nnop", Code::LinkUnsupported, "writable code"),
    (".section .rsrc\n.long 0", Code::LinkUnsupported, "resources"),
    (".section .edata\n.long 0", Code::LinkUnsupported, "the linker makes"),
    (".section .zdebug_info, \"dr\"\n.quad 0", Code::LinkUnsupported, "compression"),
    (".section .drectve\n.ascii \"-merge:a=b\"", Code::LinkUnsupported, "-merge:a=b"),
    (".section .drectve\n.ascii \"-export:a=b\"", Code::LinkUnsupported, "-export:a=b"),
    (".section .kept$a, \"dr\"\n.long main", Code::LinkUnsupported, "ADDR32 against 'main'"),
];

#[rustfmt::skip]
const ON_MACOS: &[Refused<&str>] = &[
    (".section __OWN,__own\n.long 0", Code::LinkUnsupported, "a segment of its own"),
    (".section __DATA,__objc_data\n.long 0", Code::LinkUnsupported, "Objective-C"),
    (".data\n.p2align 15\n.long 0", Code::LinkUnsupported, "alignment"),
    (".no_dead_strip _f\n.p2align 3\n_f: .quad _main", Code::LinkUnsupported, "cannot write"),
    (".build_version ios, 12, 0", Code::LinkWrongTarget, "Apple"),
];

impl Workshop<'_> {
    pub fn spoil(&self, problem: &Problem, good: &Solution, rng: &mut Rng) -> Result<(), Trouble> {
        let refuses = |solution: &Solution, code: Code, words: &[&str]| {
            let Err(errors) = self.link(problem, solution) else {
                return Err(wrong(format!("a link works that should give {code}")));
            };
            match errors[0].code == code && words.iter().all(|it| errors[0].message.contains(it)) {
                true => Ok(errors),
                false => Err(wrong(format!("a link should give {code}\nwith {words:?}: {errors}"))),
            }
        };
        let with = |file: &str| Solution {
            inputs: [&good.inputs[..], &[file.into()]].concat(),
            ..good.clone()
        };
        let alone =
            |file: &str, kind| Solution { inputs: vec![file.into()], options: self.options(kind) };

        let twice = object_name(rng.usize(..2));
        self.write("again.o", &self.read(&twice)?)?;
        refuses(&with("again.o"), Code::LinkDuplicate, &[&twice, "again.o"])?;

        // Esper has its own way to say that a definition is the only one.
        self.compile("rival.o", "func $main() -> i32 {\nentry:\ntrap\n}")?;
        refuses(&with("rival.o"), Code::LinkDuplicate, &["module0.o", "rival.o"])?;

        // A file may end in up to 8 bytes of padding.
        let cut = self.read(if rng.bool() { "module0.o" } else { ARCHIVE })?;
        self.write("cut", &cut[..rng.usize(9..cut.len() - 8)])?;
        refuses(&with("cut"), Code::LinkBadInput, &["cut"])?;
        refuses(&with(PROGRAM), Code::LinkBadInput, &[PROGRAM, "executable"])?;
        let mut absent = good.clone();
        absent.options.libraries.push("absent".to_owned());
        refuses(&absent, Code::LinkNoLibrary, &["libabsent.a", "-l absent"])?;

        // Only esper's runtime has an entry point for this object, and a marker for that one.
        if problem.start != Start::StaticLibc {
            let (names, users) = (rng.usize(1..2 * MOST_ERRORS), rng.usize(1..2 * MOST_USERS));
            self.compile("wanting.o", &wanting(names, users))?;
            let mut words = vec![format!("'{}' is not defined", problem.symbol("lost0"))];
            let user = |user| format!("'{}' in wanting.o", problem.symbol(&format!("user{user}")));
            words.extend((0..users.min(MOST_USERS)).map(user));
            words.extend((users > MOST_USERS).then(|| format!("{} more", users - MOST_USERS)));
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            let errors =
                refuses(&alone("wanting.o", Kind::Executable), Code::LinkUndefined, &words)?;
            if errors.len() != names.min(MOST_ERRORS + 1)
                || errors[0].message.contains("more") != (users > MOST_USERS)
            {
                return Err(wrong(format!(
                    "missing symbols are miscounted\n{names} give: {errors}"
                )));
            }
            let marker = format!("esp_rt_abi_v{}", rng.u32(100..1000));
            self.compile(
                "old.o",
                &format!("global extern ${marker}: i8\nglobal $old: ptr = ${marker}"),
            )?;
            refuses(&with("old.o"), Code::LinkAbiMismatch, &["old.o", &marker])?;
        }

        let table = match problem.os {
            Os::Windows => ON_WINDOWS,
            Os::MacOs => ON_MACOS,
            _ => ON_LINUX,
        };
        let (text, code, words) = table[rng.usize(..table.len())];
        self.write("odd.S", format!("{text}\n").as_bytes())?;
        self.cc(&["-c", "-w", "odd.S", "-o", "odd.o"])?;
        refuses(&with("odd.o"), code, &["odd.o", words])?;

        if problem.os == Os::Linux && rng.u8(..4) == 0 {
            let texts =
                ["int x; int *f(void) { return &x; }", "__thread int x; int f(void) { return x; }"];
            self.write("fixed.c", texts[rng.usize(..2)].as_bytes())?;
            self.cc(&["-c", "-fno-pic", "fixed.c", "-o", "fixed.o"])?;
            let words = ["R_", "'x' from 'f' in fixed.o", "-fPIC"];
            refuses(&alone("fixed.o", Kind::SharedLibrary), Code::LinkUnsupported, &words)?;
        }
        Ok(())
    }

    /// Links objects with a few wrong bytes. Any answer will do, but no panic.
    pub fn corrupt(&self, problem: &Problem, rng: &mut Rng) -> Result<(), Trouble> {
        let name = object_name(rng.usize(..problem.modules.len()));
        let (whole, options) = (self.read(&name)?, self.options(Kind::SharedLibrary));
        for _ in 0..CORRUPTIONS {
            let mut bytes = whole.clone();
            for _ in 0..rng.usize(1..4) {
                // Small numbers are the counts, indices and kinds that a reader has to check.
                let at = rng.usize(..bytes.len());
                match rng.bool() {
                    true => bytes[at] ^= 1 << rng.u8(..8),
                    false => bytes[at & !3] = rng.u8(..40),
                }
            }
            _ = esper::link::link(&[Input { name: &name, bytes: &bytes }], &options);
        }
        Ok(())
    }
}

/// A program in which each of `users` functions calls each of `names` undefined ones twice.
fn wanting(names: usize, users: usize) -> String {
    let calls =
        |stem: &str, count| (0..count).map(|it| format!("call ${stem}{it}\n")).collect::<String>();
    let mut text = format!("func $main() -> i32 {{\nentry:\n{}trap\n}}\n", calls("user", users));
    for name in 0..names {
        _ = writeln!(text, "func extern $lost{name}()");
    }
    for user in 0..users {
        _ = writeln!(text, "func $user{user}() {{\nentry:\n{0}{0}ret\n}}", calls("lost", names));
    }
    text
}
