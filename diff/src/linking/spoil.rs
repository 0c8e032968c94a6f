//! Spoils a link that works, in ways that each have to give one diagnostic.

use super::problem::{Problem, Start};
use super::solve::{Solution, object_name};
use super::{Workshop, wrong};
use crate::lanes::Trouble;
use esper::ir::{Arch, Code, Target};
use esper::link::Kind;
use fastrand::Rng;
use std::fmt::Write;

/// The most errors of one kind that a link reports, and the most users of a symbol that it names.
const MOST_ERRORS: usize = 20;
const MOST_USERS: usize = 3;

/// The starts of files that are not for this linker.
const FOREIGN: [(&[u8], Code, &str); 6] = [
    (b"\0asm\x01\0\0\0", Code::LinkWrongTarget, "WebAssembly"),
    (b"\x7fELF\x01\x01\x01\0", Code::LinkWrongTarget, "32-bit"),
    (b"\x7fELF\x02\x02\x01\0", Code::LinkWrongTarget, "big-endian"),
    (b"BC\xc0\xde\x35\x14\0\0", Code::LinkUnsupported, "-flto"),
    (b"int main() {}", Code::LinkBadInput, "no object"),
    (b"INPUT(module1.o) ENTRY(main)", Code::LinkUnsupported, "ENTRY"),
];

/// Assembly that is refused. `kept` is a section that is always linked.
const REFUSED: [(&str, Code, &str); 11] = [
    (".section .smc, \"awx\"\nnop", Code::LinkUnsupported, "writable code"),
    (".section .note.GNU-stack, \"x\"", Code::LinkUnsupported, "executable stack"),
    (".section .ctors, \"aw\"\n.quad 0", Code::LinkUnsupported, ".ctors"),
    (".section .dtors.5, \"aw\"\n.quad 0", Code::LinkUnsupported, ".dtors"),
    (".section .empty, \"ax\", %nobits\n.zero 4", Code::LinkUnsupported, "without contents"),
    (".section .zdebug_info\n.quad 0", Code::LinkUnsupported, "compression"),
    (".bss\n.balign 1 << 22\n.zero 1", Code::LinkUnsupported, "alignment"),
    (".globl f\nf: nop\n.symver f, f@V1", Code::LinkUnsupported, "version"),
    ("kept\n.long far\n.globl far\n.weak far\n.set far, 1 << 32", Code::LinkOutOfRange, "'far'"),
    ("kept\n.short main", Code::LinkOutOfRange, "'main'"),
    (
        "kept\n.quad t\n.section .tdata, \"awT\"\n.globl t\nt: .long 1",
        Code::LinkBadInput,
        "thread-local",
    ),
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

        let twice = object_name(rng.usize(..2));
        self.write("again.o", &self.read(&twice)?)?;
        refuses(&with("again.o"), Code::LinkDuplicate, &[&twice, "again.o"])?;

        let cut = self.read(if rng.bool() { "module0.o" } else { "libmembers.a" })?;
        self.write("cut", &cut[..rng.usize(9..cut.len() - 1)])?;
        refuses(&with("cut"), Code::LinkBadInput, &["cut"])?;
        refuses(&with("program"), Code::LinkBadInput, &["program", "executable"])?;
        for (bytes, code, words) in FOREIGN {
            self.write("foreign", bytes)?;
            refuses(&with("foreign"), code, &["foreign", words])?;
        }
        let is_arm = self.toolchain.target.arch() == Arch::Arm64;
        let other = if is_arm { Target::X86_64Linux } else { Target::Arm64Linux };
        self.compile_for(other, "other.o", "global $other: i8 = 0")?;
        self.archive("other.a", &["other.o".to_owned()])?;
        for file in ["other.o", "other.a"] {
            refuses(&with(file), Code::LinkWrongTarget, &[file, other.name()])?;
        }

        let mut absent = good.clone();
        absent.options.libraries.push("absent".to_owned());
        refuses(&absent, Code::LinkNoLibrary, &["libabsent.so", "libabsent.a"])?;

        // Without the object that has `main`, and with one whose functions call what nothing defines.
        let (names, users) = (rng.usize(1..2 * MOST_ERRORS), rng.usize(1..2 * MOST_USERS));
        self.compile("wanting.o", &wanting(names, users))?;
        let wanting = Solution {
            inputs: vec!["wanting.o".to_owned()],
            options: self.options(Kind::Executable),
        };
        let mut words = vec!["'lost0' is not defined".to_owned()];
        words.extend((0..users.min(MOST_USERS)).map(|user| format!("'user{user}' in wanting.o")));
        words.extend((users > MOST_USERS).then(|| format!("{} more", users - MOST_USERS)));
        if problem.start != Start::StaticLibc {
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            let errors = refuses(&wanting, Code::LinkUndefined, &words)?;
            if errors.len() != names.min(MOST_ERRORS + 1)
                || errors[0].message.contains("more") != (users > MOST_USERS)
            {
                return Err(wrong(format!(
                    "missing symbols are miscounted\n{names} give: {errors}"
                )));
            }
            let version = rng.u32(100..1000);
            let marker = format!("esp_rt_abi_v{version}");
            self.compile(
                "old.o",
                &format!("global extern ${marker}: i8\nglobal $old: ptr = ${marker}"),
            )?;
            refuses(&with("old.o"), Code::LinkAbiMismatch, &["old.o", &marker])?;
        }

        let (text, code, words) = REFUSED[rng.usize(..REFUSED.len())];
        self.write("odd.s", (text.replace("kept", ".section .kept, \"aR\"") + "\n").as_bytes())?;
        self.cc(&["-c", "odd.s", "-o", "odd.o"])?;
        refuses(&with("odd.o"), code, &["odd.o", words])?;

        if rng.u8(..4) == 0 {
            let texts =
                ["int x; int *f(void) { return &x; }", "__thread int x; int f(void) { return x; }"];
            self.write("fixed.c", texts[rng.usize(..2)].as_bytes())?;
            self.cc(&["-c", "-fno-pic", "fixed.c", "-o", "fixed.o"])?;
            let library = Solution {
                inputs: vec!["fixed.o".to_owned()],
                options: self.options(Kind::SharedLibrary),
            };
            refuses(&library, Code::LinkUnsupported, &["R_", "'x' from 'f' in fixed.o", "-fPIC"])?;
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
