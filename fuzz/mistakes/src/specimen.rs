//! Puts mistakes into a generated unit.

use crate::{MISTAKES, Mistake, check::LIMITS, edits::Site, table::Form};
use esper::ir::{Block, Cfg, Code, Linkage, Op, Signature, Symbol, Type, Unit, Values};
use esper::vm::{Ending, Limits, Vm};
use esper_gen::Program;
use fastrand::Rng;

/// The function that holds a mistake of the kind that shows at run time.
const MISTAKE: &str = "planted.mistake";

/// A unit with known errors in it.
pub struct Specimen {
    pub mistakes: Vec<&'static Mistake>,
    /// The text of the unit, with all of them.
    pub text: Vec<u8>,
    /// The unit before any of them.
    pub(crate) original: Unit,
    /// The unit with those that are edits.
    pub(crate) edited: Unit,
    /// For a mistake that shows at run time, the function and arguments that reach it.
    pub(crate) run: (String, Vec<u64>),
}

/// One mistake that shows when the unit runs or is compiled, or up to four independent ones that
/// make it invalid.
pub fn plant(program: &Program, entropy: u64) -> Specimen {
    let mut planter = Planter {
        specimen: Specimen {
            mistakes: Vec::new(),
            text: Vec::new(),
            original: program.unit.clone(),
            edited: program.unit.clone(),
            run: (MISTAKE.to_owned(), Vec::new()),
        },
        rng: Rng::with_seed(entropy),
    };
    let first = planter.any_mistake();
    planter.specimen.mistakes.push(first);
    planter.specimen.text = match first.form {
        Form::Line(..) | Form::Declaration(..) | Form::Edit(_) => planter.invalid_text().into(),
        Form::Preamble(line) => [line, b"\n", program.unit.to_string().as_bytes()].concat(),
        Form::Run(declarations, body) => planter.undefined_text(program, declarations, body).into(),
        Form::Misuse(_) | Form::Layout => program.unit.to_string().into(),
    };
    planter.specimen
}

struct Planter {
    specimen: Specimen,
    rng: Rng,
}

impl Planter {
    fn any_mistake(&mut self) -> &'static Mistake {
        &MISTAKES[self.rng.usize(..MISTAKES.len())]
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn fill(&mut self, template: &str, number: usize) -> String {
        let (int, float) = (self.pick(&Type::INTS), self.pick(&Type::FLOATS));
        template
            .replace("{T}", int.name())
            .replace("{F}", float.name())
            .replace("{N}", &number.to_string())
    }

    fn site(&mut self, symbol: Symbol, block: Block, last_position: usize) -> Site<'_> {
        let Unit { decls, bodies, .. } = &mut self.specimen.edited;
        let function = bodies[symbol].as_deref_mut().expect("the function has a body");
        let position = self.rng.usize(..=last_position);
        Site { decls, symbol, function, block, position, rng: &mut self.rng }
    }

    /// Adds further mistakes to the first, and plants them all.
    fn invalid_text(&mut self) -> String {
        let mut free: Vec<Symbol> =
            self.specimen.edited.functions().map(|(symbol, _)| symbol).collect();
        self.rng.shuffle(&mut free);
        let mut candidates = std::mem::take(&mut self.specimen.mistakes);
        for _ in 0..self.pick(&[0, 0, 2, 3]) {
            candidates.push(self.any_mistake());
        }
        // Edits share functions. A bad line, or a callee that the parser cannot look up, ends the
        // reading of its function, so it gets one to itself.
        let (mut shared, mut insertions) = (Vec::new(), Vec::new());
        for (number, mistake) in candidates.into_iter().enumerate() {
            match mistake.form {
                Form::Declaration(text, _) => insertions.push((None, self.fill(text, number))),
                Form::Line(text, _) if !free.is_empty() => {
                    insertions.push((free.pop(), self.fill(text, number)))
                }
                Form::Edit(edit) if mistake.code == Code::BuildUnknownCallee => match free.pop() {
                    Some(symbol) => self.edit(symbol, edit),
                    None => continue,
                },
                Form::Edit(edit) if !(free.is_empty() && shared.is_empty()) => {
                    if shared.is_empty() || self.rng.bool() {
                        shared.extend(free.pop());
                    }
                    let symbol = self.pick(&shared);
                    self.edit(symbol, edit);
                }
                _ => continue,
            }
            self.specimen.mistakes.push(mistake);
        }

        let printed = self.specimen.edited.to_string();
        let mut lines: Vec<&str> = printed.lines().collect();
        // Bodies first, while every `func` line is still one of the unit's own.
        insertions.sort_by_key(|(function, _)| function.is_none());
        for (function, text) in &insertions {
            let places = match *function {
                Some(symbol) => {
                    instruction_lines(&lines, self.specimen.edited.decls[symbol].name())
                }
                None => (1..=lines.len())
                    .filter(|&index| lines.get(index).is_none_or(|line| line.is_empty()))
                    .collect(),
            };
            lines.insert(self.pick(&places), text);
        }
        lines.join("\n")
    }

    fn edit(&mut self, symbol: Symbol, edit: fn(&mut Site)) {
        let function = self.specimen.edited.body(symbol).expect("the function has a body");
        let cfg = Cfg::new(function);
        let blocks = function.blocks.iter().filter(|&(block, _)| cfg.is_reachable(block));
        let blocks: Vec<_> = blocks.map(|(block, data)| (block, data.insts.len())).collect();
        let (block, length) = self.pick(&blocks);
        edit(&mut self.site(symbol, block, length));
    }

    /// Calls a new function with the mistake from a place that one of the runs passes.
    fn undefined_text(&mut self, program: &Program, declarations: &str, body: &str) -> String {
        // The run must leave room for the mistake, with pointers of either size.
        let limits =
            Limits { steps: LIMITS.steps / 2, depth: LIMITS.depth / 2, memory: LIMITS.memory / 2 };
        let mut vms = [4, 8].map(|size| Vm::with_pointer_size(&program.unit, limits, size));
        // A leak shows only at the end, so the run must get there.
        let returning = program.runs.iter().find(|run| {
            vms.iter_mut().all(|vm| {
                vm.reset();
                let outcome = vm.run(run.entry, &run.args);
                outcome.is_comparable() && matches!(outcome.ending, Ending::Returned(_))
            })
        });
        let Some(run) = returning else {
            // Even its globals may be too much for the limits, so the mistake stands alone.
            return self.with_function(String::new(), declarations, body);
        };
        self.specimen.run = (program.unit.decls[run.entry].name().to_owned(), run.args.clone());
        vms.iter_mut().for_each(Vm::keep_coverage);
        let passed_in =
            |symbol, block| vms[0].covered_in(symbol, block).min(vms[1].covered_in(symbol, block));
        let blocks = program.unit.functions().flat_map(|(symbol, function)| {
            function.blocks.keys().map(move |block| (symbol, block))
        });
        let passed: Vec<_> =
            blocks.filter(|&(symbol, block)| passed_in(symbol, block) > 0).collect();
        let (symbol, block) = self.pick(&passed);
        let mut site = self.site(symbol, block, passed_in(symbol, block) - 1);
        let callee = site.decls.declare_function(MISTAKE, Linkage::Extern, Signature::default());
        let call = site.call(callee.expect("the name is free"), Values::new());
        site.insert(Op::Call(call), &[]);
        let text =
            self.specimen.edited.to_string().replace(&format!("func extern ${MISTAKE}()\n"), "");
        self.with_function(text, declarations, body)
    }

    fn with_function(&mut self, text: String, declarations: &str, body: &str) -> String {
        text + &self
            .fill(&format!("\n{declarations}\nfunc ${MISTAKE}() {{\nentry:\n{body}\nret\n}}\n"), 0)
    }
}

/// The indices of the lines that hold the instructions of the function `name`.
fn instruction_lines(lines: &[&str], name: &str) -> Vec<usize> {
    let head = format!("${name}(");
    let start = lines.iter().position(|line| line.starts_with("func ") && line.contains(&head));
    let body =
        (start.expect("the function was printed")..).take_while(|&index| lines[index] != "}");
    body.filter(|&index| lines[index].starts_with(' ')).collect()
}
