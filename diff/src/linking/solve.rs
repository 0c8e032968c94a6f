//! Compiles a problem, links it, runs it, and reads what the linker wrote.

use super::problem::{LARGE, Problem, Role, Start};
use super::{Workshop, wrong};
use crate::inspect;
use crate::lanes::Trouble;
use esper::link::{Kind, Linked, Options};
use fastrand::Rng;
use object::{Object, ObjectSymbol, SymbolKind};
use std::time::Duration;

const STATIC_LIBC: [&str; 6] =
    [":crt1.o", ":crti.o", ":libc.a", ":libgcc.a", ":libgcc_eh.a", ":crtn.o"];

/// The files and options of a link that works.
#[derive(Clone)]
pub struct Solution {
    pub inputs: Vec<String>,
    pub options: Options,
}

pub fn object_name(module: usize) -> String {
    format!("module{module}.o")
}

fn library_name(module: usize) -> String {
    format!("libmodule{module}.so")
}

impl Workshop<'_> {
    /// The system's linker makes some of the files. So ours meets its output, and a problem with a
    /// wrong step cannot go unnoticed.
    pub fn solve(&self, problem: &Problem, rng: &mut Rng) -> Result<Solution, Trouble> {
        let (mut objects, mut members, mut libraries) = (Vec::new(), Vec::new(), Vec::new());
        for (index, module) in problem.modules.iter().enumerate() {
            let (source, object) = (format!("module{index}.c"), object_name(index));
            self.write(&source, module.source.as_bytes())?;
            let usual = ["-c", "-w", "-fno-builtin", "-ffunction-sections", "-fno-stack-protector"];
            self.cc(&[&usual[..], &module.flags, &[&source, "-o", &object]].concat())?;
            match module.role {
                Role::Object => objects.push(object),
                Role::Member => members.push(object),
                Role::Library => libraries.push(self.library(problem, index, rng)?),
            }
        }
        let mut solution =
            Solution { inputs: objects.clone(), options: self.options(Kind::Executable) };
        if !members.is_empty() {
            self.archive("libmembers.a", &members)?;
            libraries.insert(0, "libmembers.a".to_owned());
        }
        for library in &libraries {
            self.offer(library, &mut solution, rng)?;
        }
        // The first to offer a name gives it, so this archive's definition must stay out.
        if let Some(step) = problem.steps.iter().rposition(|step| step.0 >= 2) {
            let text =
                format!("func $step{}() -> i32 {{\nentry:\n%no = ldi i32 0\nret %no\n}}", step + 1);
            self.compile("late.o", &text)?;
            self.archive("liblate.a", &["late.o".to_owned()])?;
            solution.options.libraries.push("late".to_owned());
        }
        match problem.start {
            Start::StaticLibc => solution.options.libraries.extend(STATIC_LIBC.map(str::to_owned)),
            // Otherwise they are read when a symbol turns out to be missing.
            _ if rng.bool() => solution.options.libraries.extend(["c", "m"].map(str::to_owned)),
            _ => {}
        }
        solution.options.why_live = vec![format!("step{}", problem.steps.len()), "dead1".into()];

        let linked = self.link(problem, &solution).map_err(|errors| wrong(errors.to_string()))?;
        self.write("program", &linked.bytes)?;
        self.run(problem, "esper")?;
        self.check_image(problem, 0, &linked)?;
        check_reasons(problem, &linked.why_live)?;
        if self.link(problem, &solution).is_ok_and(|again| again.bytes != linked.bytes) {
            return Err(wrong("the same link gives other bytes"));
        }
        if problem.start == Start::Dynamic && !problem.uses(LARGE) && rng.u8(..4) == 0 {
            let position = if problem.uses("-fno-pic") { "-no-pie" } else { "-pie" };
            let mut words = vec![position, "-Wl,--gc-sections,-rpath,$ORIGIN", "-o", "program"];
            words
                .extend(objects.iter().chain(&libraries).map(String::as_str).chain(["-L.", "-lm"]));
            self.cc(&words)?;
            self.run(problem, "the system")?;
        }
        Ok(solution)
    }

    fn library(&self, problem: &Problem, module: usize, rng: &mut Rng) -> Result<String, Trouble> {
        let (object, name) = (object_name(module), library_name(module));
        if !problem.uses(LARGE) && rng.u8(..3) == 0 {
            let flags = format!("-Wl,--gc-sections,-soname,{name}");
            self.cc(&["-shared", &flags, &object, "-lm", "-o", &name])?;
            return Ok(name);
        }
        let mut options = self.options(Kind::SharedLibrary);
        options.soname = rng.bool().then(|| name.clone());
        let solution = Solution { inputs: vec![object], options };
        let linked = self.link(problem, &solution).map_err(|errors| wrong(errors.to_string()))?;
        self.write(&name, &linked.bytes)?;
        self.check_image(problem, module, &linked)?;
        Ok(name)
    }

    /// Names an archive or a library in one of the ways that there are.
    fn offer(&self, file: &str, solution: &mut Solution, rng: &mut Rng) -> Result<(), Trouble> {
        let stem = file["lib".len()..].split('.').next().unwrap_or_default();
        let Solution { inputs, options } = solution;
        match rng.u8(..5) {
            0 => inputs.insert(rng.usize(..=inputs.len()), file.to_owned()),
            1 => options.libraries.push(stem.to_owned()),
            2 => options.libraries.push(format!(":{file}")),
            _ => {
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
        }
        Ok(())
    }

    fn run(&self, problem: &Problem, linker: &str) -> Result<(), Trouble> {
        let finished = self.toolchain.execute(&self.folder.join("program"), &[], Duration::ZERO)?;
        let step = |status| problem.steps.get(status as usize - 1);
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
        let file = object::File::parse(&*linked.bytes).map_err(anyhow::Error::from)?;
        let has = |name| file.section_by_name(name).is_some();
        let may_be_dynamic = problem.start == Start::Dynamic;
        if linked.is_dynamic != has(".dynamic") || linked.is_dynamic && !may_be_dynamic {
            return Err(wrong("the output needs a loader for nothing"));
        }
        let moves = file.kind() == object::ObjectKind::Dynamic;
        if linked.is_dynamic && !moves && !problem.uses("-fno-pic") {
            return Err(wrong("the output has a fixed address for nothing"));
        }
        let own = problem.modules.iter().enumerate().filter(|it| problem.image_of(it.0) == image);
        for (index, module) in own {
            if file.symbol_by_name(&format!("dead{index}")).is_some() {
                return Err(wrong("a function that nothing reaches is linked"));
            }
            if module.flags.contains(&"-g") && !has(".debug_info") {
                return Err(wrong("the debug information is lost"));
            }
        }
        for defined in problem.defined.iter().filter(|it| problem.image_of(it.module) == image) {
            let name = &defined.name;
            // A compiler may know the value of its own variable, and so not refer to it.
            let Some(symbol) = file.symbol_by_name(name) else {
                if defined.size.is_none() {
                    return Err(wrong(format!("the symbol table lacks '{name}'")));
                }
                continue;
            };
            let is_exported = file.dynamic_symbols().any(|it| it.name() == Ok(name));
            if symbol.is_local() != defined.is_hidden
                || symbol.is_weak() != (defined.is_weak && !defined.is_hidden)
                || (symbol.kind() == SymbolKind::Text) != defined.size.is_none()
                || defined.size.is_some_and(|size| size != symbol.size())
                || image != 0 && is_exported == defined.is_hidden
            {
                return Err(wrong(format!("the symbol tables misdescribe '{name}'")));
            }
        }
        Ok(())
    }
}

/// The answers to why the last step and a dead function are live.
fn check_reasons(problem: &Problem, answers: &[String]) -> Result<(), Trouble> {
    let (module, step) = (problem.steps[problem.steps.len() - 1].0, problem.steps.len());
    let file =
        if problem.image_of(module) == 0 { object_name(module) } else { library_name(module) };
    let is_right = |answer: &str| {
        let lines: Vec<_> = answer.lines().collect();
        matches!(lines[..], [first, "  kept by 'main' in module0.o", .., "  which is the entry point"]
            if first.starts_with(&format!("'step{step}' in ")) && first.contains(&file))
    };
    match answers {
        [live, dead] if is_right(live) && dead.starts_with("'dead1' in module1.o is not") => Ok(()),
        _ => Err(wrong(format!(
            "the reasons for keeping symbols are wrong:\n{}",
            answers.join("\n")
        ))),
    }
}
