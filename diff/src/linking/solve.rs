//! Compiles a problem, links it, runs it, and reads what the linker wrote.

use super::problem::{LARGE, Problem, Role, Start};
use super::{Workshop, wrong};
use crate::inspect;
use crate::lanes::Trouble;
use esper::ir::{Arch, Os};
use esper::link::{Kind, Linked, Options};
use fastrand::Rng;
use object::{Object, ObjectSymbol, SymbolKind};
use std::time::Duration;

pub const PROGRAM: &str = "program.exe";
pub const ARCHIVE: &str = "libmembers.a";

const GLIBC: [&str; 6] = [":crt1.o", ":crti.o", ":libc.a", ":libgcc.a", ":libgcc_eh.a", ":crtn.o"];
const MINGW: [&str; 6] = [":crt2.o", "mingw32", "gcc", "mingwex", "msvcrt", "kernel32"];

/// The files and options of a link.
#[derive(Clone)]
pub struct Solution {
    pub inputs: Vec<String>,
    pub options: Options,
}

pub fn object_name(module: usize) -> String {
    format!("module{module}.o")
}

fn library_name(os: Os, module: usize) -> String {
    let extension = match os {
        Os::Windows => "dll",
        Os::MacOs => "dylib",
        _ => "so",
    };
    format!("libmodule{module}.{extension}")
}

/// Whether the system's linker makes one of the files. So ours meets its output, and a wrong step
/// cannot pass for a fault of ours for long.
fn uses_system(problem: &Problem, rng: &mut Rng) -> bool {
    problem.os == Os::Linux
        && problem.start == Start::Dynamic
        && !problem.uses(LARGE)
        && rng.u8(..4) == 0
}

impl Workshop<'_> {
    pub fn solve(&self, problem: &Problem, rng: &mut Rng) -> Result<Solution, Trouble> {
        let (mut objects, mut libraries) = (Vec::new(), Vec::new());
        for (index, module) in problem.modules.iter().enumerate() {
            let (source, object) = (format!("module{index}.c"), object_name(index));
            self.write(&source, module.source.as_bytes())?;
            let usual = ["-c", "-w", "-fno-builtin", "-ffunction-sections", "-fno-stack-protector"];
            self.cc(&[&usual[..], &module.flags, &[&source, "-o", &object]].concat())?;
            match module.role {
                Role::Object => objects.push(object),
                Role::Member => {
                    self.archive(ARCHIVE, &object)?;
                    libraries.push(ARCHIVE.to_owned());
                }
                Role::Library => libraries.push(self.library(problem, index, rng)?),
            }
        }
        let mut solution =
            Solution { inputs: objects.clone(), options: self.options(Kind::Executable) };
        for library in &libraries {
            self.offer(library, &mut solution, rng)?;
        }
        // The first to offer a name gives it, so this archive's definition must stay out.
        if let Some(step) = problem.steps.iter().rposition(|step| step.0 >= 2) {
            let text =
                format!("func $step{}() -> i32 {{\nentry:\n%no = ldi i32 0\nret %no\n}}", step + 1);
            self.compile("late.o", &text)?;
            self.archive("liblate.a", "late.o")?;
            solution.options.libraries.push("late".to_owned());
        }
        let system: &[&str] = match (problem.start, problem.os) {
            (Start::StaticLibc, Os::Windows) => &MINGW,
            (Start::StaticLibc, _) => &GLIBC,
            // Otherwise they are read when a symbol turns out to be missing.
            (_, Os::Linux | Os::MacOs) if rng.bool() => &["c", "m"],
            _ => &[],
        };
        solution.options.libraries.extend(system.iter().map(|&name| name.to_owned()));
        solution.options.why_live = vec![format!("step{}", problem.steps.len()), "dead1".into()];

        let linked = self.link(problem, &solution).map_err(wrong)?;
        self.write(PROGRAM, &linked.bytes)?;
        self.run(problem, "esper")?;
        self.check_image(problem, 0, &linked)?;
        check_reasons(problem, &linked.why_live)?;
        if self.link(problem, &solution).is_ok_and(|again| again.bytes != linked.bytes) {
            return Err(wrong("the same link gives other bytes"));
        }
        if uses_system(problem, rng) {
            let position = if problem.uses("-fno-pic") { "-no-pie" } else { "-pie" };
            let mut words = vec![position, "-Wl,--gc-sections,-rpath,$ORIGIN", "-o", PROGRAM];
            words.extend(objects.iter().chain(&libraries).map(String::as_str).chain(["-lm"]));
            self.cc(&words)?;
            self.run(problem, "the system")?;
        }
        Ok(solution)
    }

    fn library(&self, problem: &Problem, module: usize, rng: &mut Rng) -> Result<String, Trouble> {
        let (object, name) = (object_name(module), library_name(problem.os, module));
        if uses_system(problem, rng) {
            let flags = format!("-Wl,--gc-sections,-soname,{name}");
            self.cc(&["-shared", &flags, &object, "-lm", "-o", &name])?;
            return Ok(name);
        }
        let mut options = self.options(Kind::SharedLibrary);
        options.soname = match problem.os {
            Os::MacOs => Some(format!("@rpath/{name}")),
            _ => rng.bool().then(|| name.clone()),
        };
        let linked =
            self.link(problem, &Solution { inputs: vec![object], options }).map_err(wrong)?;
        self.write(&name, &linked.bytes)?;
        self.check_image(problem, module, &linked)?;
        Ok(name)
    }

    /// Names an archive or a library in one of the ways that there are.
    fn offer(&self, file: &str, solution: &mut Solution, rng: &mut Rng) -> Result<(), Trouble> {
        let stem = file["lib".len()..].split('.').next().unwrap_or_default();
        let Solution { inputs, options } = solution;
        match (rng.u8(..5), options.target.os()) {
            (0, _) => inputs.insert(rng.usize(..=inputs.len()), file.to_owned()),
            (1, _) => options.libraries.push(format!(":{file}")),
            (2 | 3, Os::Linux) => {
                let listed = if rng.bool() { format!("-l{stem}") } else { format!("\"{file}\"") };
                let text = match rng.bool() {
                    true => format!(
                        "/* INPUT(absent) */ OUTPUT_FORMAT(elf);\nGROUP ( AS_NEEDED({listed}) )"
                    ),
                    false => format!("INPUT({listed}, -l{stem}_script)"),
                };
                self.write(&format!("lib{stem}_script.so"), text.as_bytes())?;
                options.libraries.push(format!("{stem}_script"));
            }
            (2 | 3, Os::MacOs) if file != ARCHIVE => {
                self.write(&format!("lib{stem}_stub.tbd"), self.text_stub(file)?.as_bytes())?;
                options.libraries.push(format!("{stem}_stub"));
            }
            _ => options.libraries.push(stem.to_owned()),
        }
        Ok(())
    }

    /// How an SDK would describe a dylib that passes on another's symbols.
    fn text_stub(&self, file: &str) -> anyhow::Result<String> {
        let names = exports(&object::File::parse(&*self.read(file)?)?)?.join(", ");
        let arch = if self.toolchain.target.arch() == Arch::Arm64 { "arm64" } else { "x86_64" };
        let (start, targets) =
            ("--- !tapi-tbd\ntbd-version: 4", format!("targets: [ {arch}-macos ]"));
        Ok(format!(
            "{start}\n{targets}\ninstall-name: '@rpath/{file}'\nreexported-libraries:\n  - {targets}\n    \
             libraries: [ inner ]\n{start}\n{targets}\ninstall-name: inner\nexports:\n  - {targets}\n    \
             symbols: [ {names} ]\n...\n"
        ))
    }

    fn run(&self, problem: &Problem, linker: &str) -> Result<(), Trouble> {
        let finished =
            self.toolchain.execute(&self.folder.path().join(PROGRAM), &[], Duration::ZERO)?;
        let is_quiet = finished.stderr.is_empty();
        let step = |status| problem.steps.get(status as usize - 1).filter(|_| is_quiet);
        match finished.code().map(|status| (status != 0).then(|| step(status))) {
            Some(None) => Ok(()),
            Some(Some(Some((module, condition)))) => Err(wrong(format!(
                "a step fails when {linker} links:\nmodule{module}.c: {condition}"
            ))),
            _ => {
                Err(wrong(format!("a program fails when {linker} links:\n{}", finished.describe())))
            }
        }
    }

    /// `image` is as [`Problem::image_of`] gives it.
    fn check_image(&self, problem: &Problem, image: usize, linked: &Linked) -> Result<(), Trouble> {
        inspect::image(&linked.bytes, self.toolchain.target)?;
        let file = object::File::parse(&*linked.bytes).map_err(wrong)?;
        let is_elf = problem.os == Os::Linux;
        let has_loader = file.section_by_name(".dynamic").is_some();
        if is_elf
            && (linked.is_dynamic != has_loader || has_loader && problem.start != Start::Dynamic)
        {
            return Err(wrong("the output needs a loader for nothing"));
        }
        if has_loader && file.kind() != object::ObjectKind::Dynamic && !problem.uses("-fno-pic") {
            return Err(wrong("the output has a fixed address for nothing"));
        }
        let map = file.object_map();
        let own = problem.modules.iter().enumerate().filter(|it| problem.image_of(it.0) == image);
        for (index, module) in own {
            if file.symbol_by_name(&problem.symbol(&format!("dead{index}"))).is_some() {
                return Err(wrong("a function that nothing reaches is linked"));
            }
            // On macOS, it may stay in the object, which a map then names.
            let is_mapped = || {
                let has =
                    |name: String| linked.bytes.windows(name.len()).any(|it| it == name.as_bytes());
                let is_own = |it: &object::read::ObjectMapEntry| {
                    let object = it.object(&map);
                    object
                        .member()
                        .unwrap_or(object.path())
                        .ends_with(object_name(index).as_bytes())
                };
                has(format!("/module{index}.c\0"))
                    && map.symbols().iter().any(|it| is_own(it) && it.size() > 0)
            };
            let is_described = file.has_debug_symbols() || problem.os == Os::MacOs && is_mapped();
            if module.flags.contains(&"-g") && !is_described {
                return Err(wrong("the debug information is lost"));
            }
        }
        let exports = exports(&file).map_err(wrong)?;
        for defined in problem.defined.iter().filter(|it| problem.image_of(it.module) == image) {
            let name = problem.symbol(&defined.name);
            if image != 0 && exports.contains(&name) == defined.is_hidden {
                return Err(wrong(format!("the exports are wrong about '{name}'")));
            }
            let symbol = file.symbol_by_name(&name);
            let symbol = symbol.ok_or_else(|| wrong(format!("the symbol table lacks '{name}'")))?;
            let is_misdescribed = symbol.is_local() != defined.is_hidden
                || symbol.is_weak() != (defined.is_weak && !defined.is_hidden)
                || defined.size.is_some_and(|size| size != symbol.size());
            if is_elf && is_misdescribed
                || (symbol.kind() == SymbolKind::Text) != defined.size.is_none()
            {
                return Err(wrong(format!("the symbol table misdescribes '{name}'")));
            }
        }
        Ok(())
    }
}

fn exports(file: &object::File) -> anyhow::Result<Vec<String>> {
    Ok(inspect::exports(file)?.into_iter().map(|export| export.0).collect())
}

/// The answers to why the last step and a dead function are live.
fn check_reasons(problem: &Problem, answers: &[String]) -> Result<(), Trouble> {
    let (module, step) = (problem.steps[problem.steps.len() - 1].0, problem.steps.len());
    let file = if problem.image_of(module) == 0 {
        object_name(module)
    } else {
        library_name(problem.os, module)
    };
    let [step, main, dead] = [&format!("step{step}"), "main", "dead1"].map(|it| problem.symbol(it));
    let is_right = |answer: &str| {
        let lines: Vec<_> = answer.lines().collect();
        matches!(lines[..], [first, second, .., "  which is the entry point"]
            if first.starts_with(&format!("'{step}' in "))
                && first.contains(&file)
                && second == format!("  kept by '{main}' in module0.o"))
    };
    match answers {
        [one, other]
            if is_right(one) && other.starts_with(&format!("'{dead}' in module1.o is not")) =>
        {
            Ok(())
        }
        _ => Err(wrong(format!(
            "the reasons for keeping symbols are wrong:\n{}",
            answers.join("\n")
        ))),
    }
}
