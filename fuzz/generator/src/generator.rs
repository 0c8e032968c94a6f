//! The state of one generation, and the loop that adds statements.

use crate::{
    Config, Program, Run,
    body::Body,
    buffers::GlobalBuffer,
    calls::Routine,
    constants::{self, Palette},
    dice::Dice,
    mix::Mix,
    objects::Object,
    samples::{RunSet, Samples},
    sandbox::Sandbox,
};
use esper_ir::{Linkage, Loc, Signature, Symbol, Type, TypeRef, Unit};
use smallvec::SmallVec;

pub(crate) const RUNS: usize = 16;

/// How deep statements and functions nest in one another, together.
const MAX_DEPTH: u32 = 7;

pub(crate) type Types = SmallVec<[Type; 16]>;

pub(crate) struct Generator<'a> {
    pub dice: Dice<'a>,
    pub mix: Mix,
    pub palette: Palette,
    pub unit: Unit,
    /// The function being written. Those that wait for it to be finished are on the call stack.
    pub body: Body,
    /// Each run's arguments.
    pub inputs: Vec<Vec<u64>>,
    pub routines: Vec<Routine>,
    pub global_buffers: Vec<GlobalBuffer>,
    pub global_objects: Vec<Object>,
    pub aggregates: Vec<TypeRef>,
    /// For each float type, a table of its special values.
    pub float_tables: [Option<Symbol>; 2],
    /// For each number type, a function that returns its argument.
    pub echoes: [Option<Symbol>; 6],
    pub sandbox: Option<Sandbox>,
    pub trap_handler: Option<Symbol>,
    /// Instructions so far, and the number at which no further statement starts.
    pub emitted: usize,
    pub limit: usize,
    /// At most how many steps a run takes so far, and how often it passes the current place.
    pub steps: usize,
    pub frequency: usize,
    /// About how many times all runs together pass the current place.
    pub crowd: f32,
    pub stops_left: u8,
    pub depth: u32,
    pub loc: Loc,
    ends_with_bytes: bool,
}

/// The program, and how many of the bytes it took.
pub(crate) fn generate(bytes: &[u8], config: &Config) -> (Program, usize) {
    let mut dice = Dice::new(bytes);
    let mix = Mix::draw(&mut dice, config);
    let palette = Palette::draw(&mut dice);
    dice.next_gene();
    let size = if config.size == 0 { dice.between(180, 420) as usize } else { config.size };
    let mut generator = Generator {
        dice,
        palette,
        unit: Unit::new("generated"),
        body: Body::default(),
        inputs: Vec::new(),
        routines: Vec::new(),
        global_buffers: Vec::new(),
        global_objects: Vec::new(),
        aggregates: Vec::new(),
        float_tables: [None; 2],
        echoes: [None; 6],
        sandbox: None,
        trap_handler: None,
        emitted: 0,
        // What is still open at the limit takes some instructions to observe and close.
        limit: size - (size / 5).min(60 + size / 50),
        steps: 0,
        frequency: 1,
        crowd: RUNS as f32,
        stops_left: mix.habits.stops,
        depth: 0,
        loc: Loc::NONE,
        ends_with_bytes: config.size == 0,
        mix,
    };
    let entry = generator.entry_function();
    let runs = generator.inputs.into_iter().map(|args| Run { entry, args }).collect();
    (Program { unit: generator.unit, runs }, generator.dice.used())
}

impl Generator<'_> {
    fn entry_function(&mut self) -> Symbol {
        if self.mix.habits.places > 0 {
            self.add_sources();
        }
        self.dice.next_gene();
        let mut params = self.number_types(3, 6);
        params.push(Type::I64);
        self.dice.shuffle(&mut params);
        let results = self.types_with_sum(false);
        for _ in 0..RUNS {
            self.dice.next_gene();
            let args = self.draw_input(&params);
            self.inputs.push(args);
        }
        let samples = (0..params.len()).map(|param| Samples {
            bits: std::array::from_fn(|run| self.inputs[run][param]),
            known: RunSet::MAX,
            is_loose: false,
        });
        let samples: Vec<Samples> = samples.collect();

        self.dice.next_gene();
        let signature = Signature::new(&params, &results);
        let entry = self.declare_function("entry", Linkage::Export, signature);
        self.body = Body::new(&params, &results, self.limit * 3 / 2);
        self.body.is_entry = true;
        self.begin_body(&samples, RunSet::MAX);
        self.statements(2);
        if self.mix.habits.unwinding > 0 {
            self.try_region();
        }
        self.statements(usize::MAX);
        self.observe_globals();
        self.end_body(entry);
        entry
    }

    /// Now and then an argument repeats or nearly repeats the one before it of its type.
    fn draw_input(&self, params: &[Type]) -> Vec<u64> {
        let mut last = [None; Type::ALL.len()];
        let args = params.iter().map(|&ty| {
            let bits = match last[ty as usize] {
                Some(other) if self.dice.chance(20) => constants::related(&self.dice, ty, other),
                _ => self.palette.input(&self.dice, ty),
            };
            *last[ty as usize].insert(bits)
        });
        args.collect()
    }

    /// Adds up to `count` statements at the current place.
    pub fn statements(&mut self, count: usize) {
        for _ in 0..count {
            if self.emitted >= self.limit || self.ends_with_bytes && self.dice.is_exhausted() {
                break;
            }
            let outer = self.dice.next_gene();
            let statement = self.mix.statement(&self.dice);
            if self.mix.habits.places > 0 {
                self.move_place();
            }
            if !statement.nests {
                (statement.make)(self);
            } else if self.can_nest() {
                self.depth += 1;
                (statement.make)(self);
                self.depth -= 1;
            } else {
                self.idiom();
            }
            self.body.last_load = None;
            self.limit_backlog();
            self.dice.resume(outer);
        }
    }

    /// Adds up to `most` statements, and fewer where few runs come.
    pub fn some_statements(&mut self, most: usize) {
        // Large units get some large regions and functions, and with them long branches.
        if self.limit > 1000
            && self.frequency <= 4
            && self.crowd >= 6.0
            && self.dice.below(self.limit / 40) == 0
        {
            return self.statements(self.dice.below(self.limit / 40));
        }
        let count = self.dice.between(1, most as u64) as usize;
        self.statements(count.min(self.crowd as usize));
    }

    pub fn can_nest(&self) -> bool {
        self.depth < MAX_DEPTH && self.crowd >= 5.0 && self.emitted + 12 < self.limit
    }

    /// How many more steps a run may take. The allowance grows with the unit.
    pub fn spare_steps(&self) -> usize {
        (600 + 4 * self.emitted).saturating_sub(self.steps)
    }

    pub fn int_type(&self) -> Type {
        use Type::*;
        match self.dice.chance(self.mix.habits.one_type) {
            true => self.mix.favourite_type,
            false => self.dice.pick(&[I8, I8, I16, I16, I32, I32, I32, I64, I64, I64]),
        }
    }

    pub fn number_type(&self) -> Type {
        match self.dice.chance(self.mix.habits.floats) {
            true => self.dice.pick(&Type::FLOATS),
            false => self.int_type(),
        }
    }

    /// Between `least` and `most` types, or a long list that outnumbers the registers.
    pub fn number_types(&self, least: u64, most: u64) -> Types {
        let is_long =
            self.dice.chance(self.mix.habits.long_lists) && self.emitted + 60 < self.limit;
        if !is_long {
            return (0..self.dice.between(least, most)).map(|_| self.number_type()).collect();
        }
        let floats = if self.mix.habits.floats > 0 { self.dice.pick(&[20, 50, 85]) } else { 0 };
        let one = || match self.dice.chance(floats) {
            true => self.dice.pick(&Type::FLOATS),
            false => self.int_type(),
        };
        let most = self.dice.pick(&[10, 14, 20, 34]);
        (0..self.dice.between(7, most)).map(|_| one()).collect()
    }

    /// The types that a region hands on. One is an `i64`, which takes whatever fits no other.
    pub fn types_with_sum(&self, allow_pointer: bool) -> Types {
        let mut types = self.number_types(0, 2);
        if allow_pointer && !self.body.buffers.is_empty() && self.dice.chance(20) {
            types.push(Type::Ptr);
        }
        types.insert(self.dice.below(types.len() + 1), Type::I64);
        types
    }
}
