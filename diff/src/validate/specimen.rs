//! What a pass is tried on: a unit, and a place in a pipeline.

use crate::case::Case;
use crate::pipeline;
use anyhow::Result;
use arbitrary::Unstructured;
use esper::opt;
use esper_gen::shapes::{self, SHAPES};
use esper_gen::{Config, Program, Run};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// Stands for the pass itself in a `; place:` line.
const ITSELF: &str = "*";

/// In `-O2`, a pass from outside the table goes before this one, which begins the tidying up.
const FIRST_TO_TIDY: &str = "copy_prop";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// Bytes for the generator.
    Genes(#[serde(with = "as_hex")] Vec<u8>),
    /// The text of a case.
    Text(String),
    /// A shape with this many parts.
    Large(Shape, usize),
}

/// JSON takes many times as long over a list of numbers.
mod as_hex {
    use esper::ir::text;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&text::hex(bytes))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<u8>, D::Error> {
        text::parse_hex(&String::deserialize(from)?).ok_or_else(|| Error::custom("this is not hex"))
    }
}

/// A way in which a unit can be large.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    /// By its seed.
    Generated(u64),
    /// By its row in [`SHAPES`].
    Regular(usize),
}

impl Shape {
    pub fn all(seed: u64) -> impl Iterator<Item = Shape> {
        [Shape::Generated(seed)].into_iter().chain((0..SHAPES.len()).map(Shape::Regular))
    }

    pub fn name(self) -> &'static str {
        match self {
            Shape::Generated(_) => "generated",
            Shape::Regular(row) => SHAPES[row].0,
        }
    }

    fn program(self, parts: usize) -> Program {
        match self {
            Shape::Generated(seed) => {
                esper_gen::from_seed(seed, 0, &Config { size: 8 * parts, ..Config::default() })
            }
            Shape::Regular(row) => {
                let unit = shapes::unit(&SHAPES[row].1(parts));
                let entry = unit.decls.find("f").expect("each shape has it");
                Program { unit, runs: vec![Run { entry, args: vec![0] }] }
            }
        }
    }
}

impl Source {
    /// The case, and how many bytes the generator read for it.
    pub fn case(&self) -> Result<(Case, usize)> {
        Ok(match self {
            Source::Genes(genes) => {
                let mut unread = Unstructured::new(genes);
                let program = esper_gen::generate(&mut unread, &Config::default());
                (program.into(), genes.len() - unread.len())
            }
            Source::Text(text) => (Case::parse(text, "unit.esp")?, 0),
            Source::Large(shape, parts) => (shape.program(*parts).into(), 0),
        })
    }
}

/// The passes that run before and after the one that is validated.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub before: Vec<String>,
    pub after: Vec<String>,
}

impl Place {
    pub fn is_alone(&self) -> bool {
        *self == Place::default()
    }

    /// Where the pass called `name` stands in `-O2`, or would.
    pub fn standard(name: &str) -> Place {
        let order: Vec<String> = opt::pipeline().iter().map(|pass| pass.name.to_owned()).collect();
        let position = |wanted| order.iter().position(|pass| pass == wanted);
        let position = position(name).or(position(FIRST_TO_TIDY)).unwrap_or(order.len());
        Place::within(order, position, name)
    }

    pub fn random(name: &str, rng: &mut fastrand::Rng) -> Place {
        let order = pipeline::random_order(rng);
        let position = rng.usize(..=order.len());
        Place::within(order, position, name)
    }

    fn within(mut before: Vec<String>, position: usize, name: &str) -> Place {
        let mut after = before.split_off(position);
        before.retain(|pass| pass != name);
        after.retain(|pass| pass != name);
        Place { before, after }
    }

    pub fn len(&self) -> usize {
        self.before.len() + self.after.len()
    }

    /// The same with one pass fewer.
    pub fn without(&self, position: usize) -> Place {
        let mut place = self.clone();
        match position.checked_sub(self.before.len()) {
            Some(position) => place.after.remove(position),
            None => place.before.remove(position),
        };
        place
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&[&self.before[..], &[ITSELF.to_owned()], &self.after].concat().join(","))
    }
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Place, String> {
        let names = |list: &str| {
            let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
            names.map(|name| opt::find(name).map(|_| name.to_owned())).collect::<Result<_, _>>()
        };
        let (before, after) = text.split_once(ITSELF).ok_or("a place needs a '*' for the pass")?;
        Ok(Place { before: names(before)?, after: names(after)? })
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Specimen {
    pub source: Source,
    pub place: Place,
    /// Whether the passes see the unit laid out for 4-byte pointers.
    pub is_narrow: bool,
}

impl From<Source> for Specimen {
    fn from(source: Source) -> Specimen {
        Specimen { source, place: Place::default(), is_narrow: false }
    }
}
