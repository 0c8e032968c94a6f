//! `.wast` scripts: each module becomes a case, and each assertion about it a run.

use super::steps::{Action, Form, Step, runs_of};
use super::witness::Witness;
use super::{Called, Fuel, Stop, text_of};
use crate::case::Case;
use crate::oracle::{Expected, Reference};
use crate::outcome::{Ending, Value};
use anyhow::{Context, Result, bail, ensure};
use esper::import::{Dialect, Imported, Item, Provided, translate};
use esper::ir::{Code, Type};
use esper_gen::Program;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use wast::core::{NanPattern, WastArgCore, WastRetCore};
use wast::parser::{ParseBuffer, parse};
use wast::token::Id;
use wast::{QuoteWat, Wast, WastArg, WastDirective, WastExecute, WastRet};

/// What became of a script's assertions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Assertions {
    /// Those about a result, a trap or an exhausted stack, which went to the lanes as runs.
    pub executed: u64,
    /// Those of the same kinds that did not, by reason.
    pub skipped: BTreeMap<String, u64>,
    /// The modules that had to be refused, and were.
    pub refused_modules: u64,
}

impl Assertions {
    pub fn total(&self) -> u64 {
        self.executed + self.skipped.values().sum::<u64>()
    }

    fn skip(&mut self, reason: impl Into<String>) {
        *self.skipped.entry(reason.into()).or_default() += 1;
    }
}

#[derive(Default)]
pub struct Script {
    /// The line of each module that has runs, and its case.
    pub cases: Vec<(u32, String)>,
    pub assertions: Assertions,
    /// What has gone wrong before any lane runs.
    pub failures: Vec<String>,
}

struct Instance {
    line: u32,
    imported: Imported,
    witness: Witness,
    steps: Vec<Step>,
    /// Whether something that was skipped may have changed it.
    is_in_doubt: bool,
}

/// Why an assertion is skipped.
type Skip = String;

#[derive(Default)]
struct Reader {
    script: Script,
    line: u32,
    instances: Vec<Result<Instance, Skip>>,
    /// The instance that an action without a name is about.
    current: Option<usize>,
    named: HashMap<String, usize>,
    /// By module and name. A memory is taken out by its first importer.
    offers: RefCell<HashMap<(String, String), Provided>>,
}

impl Script {
    /// A `wast::Error` means that the text is no script.
    pub fn read(text: &str, name: &str) -> Result<Script> {
        let placed = placed(text, name);
        let buffer = ParseBuffer::new(text).map_err(placed)?;
        let (mut reader, mut offset) = (Reader::default(), 0);
        reader.line = 1;
        for directive in parse::<Wast>(&buffer).map_err(placed)?.directives {
            let start = std::mem::replace(&mut offset, directive.span().offset());
            reader.line += text[start..offset].matches('\n').count() as u32;
            if let Err(error) = reader.directive(directive) {
                reader.script.failures.push(format!("line {}: {error:#}", reader.line));
            }
        }
        for instance in reader.instances.into_iter().flatten() {
            reader.script.add_case(instance)?;
        }
        Ok(reader.script)
    }

    /// The binary form of a `.wat` file.
    pub fn assemble(text: &str, name: &str) -> Result<Vec<u8>> {
        let assembled = ParseBuffer::new(text).and_then(|text| parse::<wast::Wat>(&text)?.encode());
        Ok(assembled.map_err(placed(text, name))?)
    }

    /// Leaves out the runs that the VM finds not comparable, so that they count as skipped.
    fn add_case(&mut self, instance: Instance) -> Result<()> {
        let (unit, mut runs) = runs_of(instance.imported, &instance.steps)?;
        let program = Program { unit, runs: runs.iter().map(|run| run.0.clone()).collect() };
        let case = Case::from(program);
        let mut verdicts = Reference::new(&case, 8, None).runs.into_iter();
        runs.retain(|_| match verdicts.next() {
            Some(Expected::Discarded(why)) => {
                self.assertions.skip(format!("it {why}"));
                false
            }
            _ => true,
        });
        self.assertions.executed += runs.len() as u64;
        if !runs.is_empty() {
            self.cases.push((instance.line, text_of(case.program.unit, runs)));
        }
        Ok(())
    }
}

fn placed(text: &str, name: &str) -> impl Fn(wast::Error) -> wast::Error + Copy {
    move |mut error| {
        error.set_path(name.as_ref());
        error.set_text(text);
        error
    }
}

/// The module that the official scripts import from.
fn spectest(name: &str) -> Option<Provided> {
    Some(match name {
        "global_i32" | "global_i64" => Provided::Global(666),
        "global_f32" => Provided::Global(666.6f32.to_bits().into()),
        "global_f64" => Provided::Global(666.6f64.to_bits()),
        "memory" => Provided::Memory(1, Some(2)),
        "table" => Provided::Table(10),
        _ if name.starts_with("print") => Provided::Function,
        _ => return None,
    })
}

impl Reader {
    fn directive(&mut self, directive: WastDirective) -> Result<()> {
        match directive {
            WastDirective::Module(mut module) => {
                self.add_instance(module.name(), Err("its module failed".into()));
                let instance = self.instantiate(&mut module, None)?;
                *self.instances.last_mut().expect("it was just added") = instance;
            }
            WastDirective::ModuleInstance { instance, .. } => {
                self.add_instance(instance, Err("it needs an instance of a definition".into()));
            }
            WastDirective::Register { name, module, .. } => self.register(name, module)?,
            WastDirective::Invoke(call) => self.act(WastExecute::Invoke(call), None, false)?,
            WastDirective::AssertReturn { exec, results, .. } => {
                self.act(exec, Some(returned(&results)), false)?;
            }
            WastDirective::AssertTrap { exec, .. } => {
                self.act(exec, Some(Ok((Ending::Trapped, Vec::new()))), false)?;
            }
            WastDirective::AssertExhaustion { call, .. } => {
                self.act(WastExecute::Invoke(call), Some(Ok((Ending::Trapped, Vec::new()))), true)?;
            }
            WastDirective::AssertMalformed { module, .. }
            | WastDirective::AssertInvalid { module, .. } => self.expect_refusal(module)?,
            WastDirective::AssertException { exec, .. } => {
                self.act(exec, Some(Err("it needs exceptions".into())), false)?;
            }
            WastDirective::AssertSuspension { exec, .. } => {
                self.act(exec, Some(Err("it needs stack switching".into())), false)?;
            }
            WastDirective::AssertUnlinkable { .. } => {
                self.script.assertions.skip("it is about linking modules");
            }
            WastDirective::Thread(_) => self.script.assertions.skip("it needs threads"),
            _ => {}
        }
        Ok(())
    }

    fn add_instance(&mut self, id: Option<Id>, instance: Result<Instance, Skip>) {
        self.named.extend(id.map(|id| (id.name().to_owned(), self.instances.len())));
        self.current = Some(self.instances.len());
        self.instances.push(instance);
    }

    fn find(&self, id: Option<Id>) -> Result<usize> {
        let index = id.map_or(self.current, |id| self.named.get(id.name()).copied());
        index.context("there is no such module")
    }

    fn offer(&self, module: &str, name: &str) -> Option<Provided> {
        let offered = self.offers.borrow().get(&(module.to_owned(), name.to_owned())).copied();
        offered.or_else(|| spectest(name).filter(|_| module == "spectest"))
    }

    /// `stop` is what instantiation must end in.
    fn instantiate(
        &mut self,
        module: &mut QuoteWat,
        stop: Option<Stop>,
    ) -> Result<Result<Instance, Skip>> {
        if matches!(module, QuoteWat::QuoteComponent(..) | QuoteWat::Wat(wast::Wat::Component(_))) {
            return Ok(Err("it needs the component model".into()));
        }
        let bytes = module.encode()?;
        let taken = RefCell::new(Vec::new());
        let provide = |module: &str, name: &str| {
            taken.borrow_mut().push((module.to_owned(), name.to_owned()));
            self.offer(module, name)
        };
        let imported = match translate(&bytes, "script", Dialect::Script(&provide)) {
            Ok(imported) => imported,
            Err(error) if error.code == Code::ImportInvalid => bail!(error),
            Err(error) => return Ok(Err(error.message)),
        };
        let mut witness = Witness::compile(&bytes)?;
        let ended = witness.instantiate(&provide, Fuel::FOR_FILES.0)?.err();
        ensure!(ended == stop, "in wasmtime, instantiation ends in {ended:?}, not {stop:?}");

        // Whoever else has the same memory or table may have changed it.
        let mut is_in_doubt = false;
        for key in taken.into_inner() {
            if let Some(Provided::Memory(..) | Provided::Table(_)) = self.offer(&key.0, &key.1) {
                is_in_doubt |= self.offers.get_mut().remove(&key).is_none();
            }
        }
        Ok(Ok(Instance { line: self.line, imported, witness, steps: Vec::new(), is_in_doubt }))
    }

    /// Offers what a later module can have a copy of: constants, and memories that nothing else uses.
    fn register(&mut self, name: &str, id: Option<Id>) -> Result<()> {
        let index = self.find(id)?;
        self.offers.get_mut().retain(|key, _| key.0 != name);
        let Ok(instance) = &mut self.instances[index] else { return Ok(()) };
        instance.is_in_doubt = true;
        for (export, item) in &instance.imported.items {
            let provided = match *item {
                Item::Constant(_, bits) => Provided::Global(bits),
                Item::Memory { limits: (initial, maximum), .. }
                    if instance.imported.exports.is_empty()
                        && instance.witness.memory(export)?.iter().all(|&byte| byte == 0) =>
                {
                    Provided::Memory(initial, maximum)
                }
                _ => continue,
            };
            self.offers.get_mut().insert((name.to_owned(), export.clone()), provided);
        }
        Ok(())
    }

    /// A module that is invalid in an older script may be valid with a later feature.
    fn expect_refusal(&mut self, mut module: QuoteWat) -> Result<()> {
        let provide = |module: &str, name: &str| self.offer(module, name);
        let is_refused = |bytes: Vec<u8>| {
            let code = |dialect| translate(&bytes, "script", dialect).err().map(|error| error.code);
            code(Dialect::Script(&provide)).is_some()
                || code(Dialect::Program) == Some(Code::ImportUnsupported)
        };
        // Text that has no binary form never reaches the importer.
        if let Ok(bytes) = module.encode() {
            ensure!(is_refused(bytes), "the importer accepts a module that is not valid");
            self.script.assertions.refused_modules += 1;
        }
        Ok(())
    }

    /// Makes a step, in wasmtime now and in the lanes later. Without `stated`, it asserts nothing.
    fn act(&mut self, exec: WastExecute, stated: Option<Stated>, exhausts: bool) -> Result<()> {
        let is_assertion = stated.is_some();
        let (index, name, args) = match exec {
            WastExecute::Invoke(call) => {
                (self.find(call.module)?, Some(call.name), call.args.iter().map(argument).collect())
            }
            WastExecute::Get { module, global, .. } => {
                (self.find(module)?, Some(global), Ok(vec![]))
            }
            WastExecute::Wat(module) => {
                let traps = matches!(stated, Some(Ok((Ending::Trapped, _))));
                let instance =
                    self.instantiate(&mut QuoteWat::Wat(module), traps.then_some(Stop::Trap))?;
                self.instances.push(instance);
                (self.instances.len() - 1, None, Ok(Vec::new()))
            }
        };
        let skip = match (&mut self.instances[index], args, stated.transpose()) {
            (Err(why), ..) => Some(why.clone()),
            (Ok(instance), Err(why), _) | (Ok(instance), _, Err(why)) => {
                instance.is_in_doubt = true;
                Some(why)
            }
            (Ok(instance), Ok(args), Ok(stated)) => {
                instance.step(self.line, name, args, stated, exhausts)?
            }
        };
        if let Some(why) = skip.filter(|_| is_assertion) {
            self.script.assertions.skip(why);
        }
        Ok(())
    }
}

/// An ending, and which of its results only say that a reference is not null.
type Stated = Result<(Ending, Vec<usize>), Skip>;

impl Instance {
    /// `name` is an export's. Without one the step is instantiation, which wasmtime has done.
    fn step(
        &mut self,
        line: u32,
        name: Option<&str>,
        args: Vec<(Type, u64)>,
        stated: Option<(Ending, Vec<usize>)>,
        exhausts_stack: bool,
    ) -> Result<Option<Skip>> {
        let (types, args): (Vec<Type>, Vec<u64>) = args.into_iter().unzip();
        let (expected, blurred) = stated.unzip();
        let blurred = blurred.unwrap_or_default();
        let (action, seen) = match name {
            None => (Action::Instantiate, None),
            Some(name) => {
                self.perform(name, &types, &args).map(|(action, seen)| (action, Some(seen)))?
            }
        };
        let seen = seen.map(|seen| match seen {
            Ok(mut results) => {
                for (_, (_, bits)) in (0..).zip(&mut results).filter(|(at, _)| blurred.contains(at))
                {
                    *bits = (*bits != 0).into();
                }
                Some(Ending::Returned(
                    results.into_iter().map(|(ty, bits)| Value::Bits(ty, bits)).collect(),
                ))
            }
            Err(Stop::Trap) if !exhausts_stack => Some(Ending::Trapped),
            Err(Stop::StackOverflow) if exhausts_stack => Some(Ending::Trapped),
            Err(Stop::Trap) => Some(Ending::Crashed("it traps with stack to spare".into())),
            Err(_) => None,
        });
        match (seen, &expected) {
            // Wasmtime gave up, so the script's word has to do.
            (Some(None), _) => self.is_in_doubt = true,
            (Some(Some(seen)), Some(expected)) if !expected.admits(&seen) => {
                ensure!(
                    self.is_in_doubt,
                    "the script says that it {}, but in wasmtime it {}",
                    verb(expected),
                    verb(&seen)
                );
                return Ok(Some("it depends on what was skipped, or on another module".into()));
            }
            (Some(Some(Ending::Trapped)), None) => bail!("this call traps in wasmtime"),
            _ => {}
        }
        let line = self.steps.last().map_or(line, |last| line.max(last.line + 1));
        self.steps.push(Step {
            line,
            form: Form { action, blurred, exhausts_stack },
            args,
            expected,
        });
        Ok(None)
    }

    fn perform(&mut self, name: &str, types: &[Type], args: &[u64]) -> Result<(Action, Called)> {
        let Imported { unit, exports, items, .. } = &self.imported;
        if let Some(index) = exports.iter().position(|export| export.name == name) {
            let signature = unit.decls.signature(exports[index].function);
            ensure!(signature.params[..] == *types, "'{name}' is {signature}");
            return Ok((Action::Call(index), self.witness.call(name, args)?));
        }
        let index = items.iter().position(|item| item.0 == name);
        let index = index.with_context(|| format!("the module does not export '{name}'"))?;
        Ok((Action::Get(index), Ok(vec![self.witness.global(name)?])))
    }
}

fn verb(ending: &Ending) -> String {
    ending.to_string().replacen("==", "gives", 1)
}

fn argument(argument: &WastArg) -> Result<(Type, u64), Skip> {
    Ok(match argument {
        &WastArg::Core(WastArgCore::I32(number)) => (Type::I32, (number as u32).into()),
        &WastArg::Core(WastArgCore::I64(number)) => (Type::I64, number as u64),
        WastArg::Core(WastArgCore::F32(number)) => (Type::F32, number.bits.into()),
        WastArg::Core(WastArgCore::F64(number)) => (Type::F64, number.bits),
        WastArg::Core(WastArgCore::RefNull(_)) => (Type::I32, 0),
        &WastArg::Core(WastArgCore::RefExtern(number)) if number < u32::MAX => {
            (Type::I32, u64::from(number) + 1)
        }
        _ => return Err("it has an argument of a type that esper lacks".into()),
    })
}

/// Esper leaves a computed NaN's bits open, so both patterns for one admit any.
fn returned(results: &[WastRet]) -> Stated {
    let (mut values, mut blurred) = (Vec::new(), Vec::new());
    for result in results {
        let result = match result {
            WastRet::Core(result) => Some(result),
            _ => None,
        };
        values.push(match result {
            Some(&WastRetCore::I32(number)) => Value::Bits(Type::I32, (number as u32).into()),
            Some(&WastRetCore::I64(number)) => Value::Bits(Type::I64, number as u64),
            Some(WastRetCore::F32(NanPattern::Value(x))) => Value::Bits(Type::F32, x.bits.into()),
            Some(WastRetCore::F64(NanPattern::Value(x))) => Value::Bits(Type::F64, x.bits),
            Some(WastRetCore::F32(_) | WastRetCore::F64(_)) => Value::AnyNan,
            Some(WastRetCore::RefNull(_)) => Value::Bits(Type::I32, 0),
            Some(&WastRetCore::RefExtern(Some(number))) => {
                Value::Bits(Type::I32, u64::from(number) + 1)
            }
            Some(WastRetCore::RefFunc(None) | WastRetCore::RefExtern(None)) => {
                blurred.push(values.len());
                Value::Bits(Type::I32, 1)
            }
            _ => return Err("it has a result of a kind that esper lacks".into()),
        });
    }
    Ok((Ending::Returned(values), blurred))
}
