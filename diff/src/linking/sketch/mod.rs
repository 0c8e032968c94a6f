//! Links of objects that no compiler made, whose results follow from `docs/linker.md` and the formats.
//!
//! A *sketch* drafts a few objects in memory, links them, and reads the output as a loader would.
//! That needs no tool and takes about a millisecond, so each problem brings sketches of all kinds.

mod apple;
mod damage;
mod debug;
mod draft;
mod image;
mod kinds;
mod limits;
mod linux;
mod names;
mod references;
mod rivals;
mod search;
mod shelves;
mod unwind;
mod uses;
mod windows;
mod write;

use super::wrong;
use crate::inspect;
use crate::lanes::Trouble;
use anyhow::{Result, anyhow, bail, ensure};
use draft::{Draft, ENTRY, Shelf};
use esper::ir::{Code, Diagnostics, Format, Target};
use esper::link::{self, Input, Kind, Linked, Options};
use fastrand::Rng;
use image::Image;
use std::path::Path;

type Sketch = fn(&mut Bench) -> Result<()>;

/// What each is about, the format that it is for unless it is for all, and how many a round has.
#[rustfmt::skip]
const SKETCHES: &[(&str, Option<Format>, usize, Sketch)] = &[
    ("names", None, 16, names::resolve),
    ("missing names", None, 1, rivals::missing),
    ("stand-ins", None, 1, rivals::stand_ins),
    ("esper's own objects", None, 1, rivals::own_objects),
    ("names that nothing need define", None, 1, rivals::last_resorts),
    ("references", None, 60, references::satisfy),
    ("ranges", None, 20, references::ranges),
    ("debug information", None, 2, debug::describe),
    ("sections", None, 3, shelves::place),
    ("refused sections", None, 1, shelves::refuse),
    ("unwind tables", None, 4, unwind::describe),
    ("damaged files", None, 1, damage::refuse),
    ("limits", None, 1, limits::reach),
    ("libraries to find", None, 1, search::find),
    ("scripts", Some(Format::Elf), 1, search::scripts),
    ("groups", Some(Format::Elf), 2, linux::groups),
    ("bounds", Some(Format::Elf), 2, linux::bounds),
    ("start-up", Some(Format::Elf), 6, linux::start_up),
    ("dynamic entries", Some(Format::Elf), 4, linux::entries),
    ("imports", Some(Format::Coff), 8, windows::imports),
    ("exports", Some(Format::Coff), 4, windows::exports),
    ("COMDATs", Some(Format::Coff), 4, windows::comdats),
    ("start-up", Some(Format::Coff), 6, windows::start_up),
    ("atoms", Some(Format::MachO), 4, apple::atoms),
    ("libraries", Some(Format::MachO), 6, apple::libraries),
    ("load commands", Some(Format::MachO), 3, apple::commands),
    ("thread-locals", Some(Format::MachO), 2, apple::thread_locals),
];

/// So the sketches of a problem take about as long as its C files.
const ROUNDS: usize = 3;

/// `folder` is for the libraries that have to be found. The host's lane takes each other target
/// too, since their own lanes need tools that may be missing.
pub fn check(target: Target, folder: &Path, rng: &mut Rng) -> Result<(), Trouble> {
    let others = link::TARGETS.into_iter().filter(|&it| target == Target::HOST && it != target);
    [target; ROUNDS].into_iter().chain(others).try_for_each(|target| round(target, folder, rng))
}

fn round(target: Target, folder: &Path, rng: &mut Rng) -> Result<(), Trouble> {
    let mut bench = Bench { target, format: target.format(), folder, rng };
    for &(about, format, count, sketch) in SKETCHES {
        for _ in (0..count).filter(|_| format.is_none_or(|it| it == target.format())) {
            sketch(&mut bench).map_err(|error| match error.is::<std::io::Error>() {
                true => Trouble::Broken(error),
                false => wrong(format!("in a sketch of {about} for {target}, {error:#}")),
            })?;
        }
    }
    Ok(())
}

/// A name and the contents.
type File = (String, Vec<u8>);

fn file(name: &str, bytes: Vec<u8>) -> File {
    (name.to_owned(), bytes)
}

/// As `0.o`, `1.o` and so on.
fn objects(drafts: &[&Draft]) -> Vec<File> {
    drafts.iter().enumerate().map(|(index, it)| (format!("{index}.o"), it.bytes())).collect()
}

fn link(files: &[File], options: &Options) -> Result<Linked, Diagnostics> {
    let inputs: Vec<_> = files.iter().map(|(name, bytes)| Input { name, bytes }).collect();
    link::link(&inputs, options)
}

fn load(linked: Result<Linked, Diagnostics>, target: Target) -> Result<Image> {
    let bytes = linked.map_err(|errors| anyhow!("a good link is refused\n{errors}"))?.bytes;
    inspect::image(&bytes, target).map_err(|failure| anyhow!(failure.details("")))?;
    Image::load(bytes, target)
}

fn build(files: &[File], options: &Options) -> Result<Image> {
    load(link(files, options), options.target)
}

/// The first error must have the code, and each of the words.
fn refuses(files: &[File], options: &Options, code: Code, words: &[&str]) -> Result<Diagnostics> {
    let Err(errors) = link(files, options) else {
        bail!("a link works that should give {code}\nwith {words:?}");
    };
    ensure!(
        errors[0].code == code && words.iter().all(|it| errors[0].message.contains(it)),
        "a link should give {code}\nwith {words:?}: {errors}"
    );
    Ok(errors)
}

/// Like `assert_eq!`, for what `about` names.
fn same<T: PartialEq + std::fmt::Debug>(about: &str, found: T, expected: T) -> Result<()> {
    ensure!(found == expected, "{about} is wrong\nit is {found:x?}, not {expected:x?}");
    Ok(())
}

struct Bench<'a> {
    target: Target,
    format: Format,
    folder: &'a Path,
    rng: &'a mut Rng,
}

impl Bench<'_> {
    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.rng.usize(..all.len())]
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    /// Bytes, none of them zero, by which a definition is found in the output.
    fn marker(&mut self, size: usize) -> Vec<u8> {
        (0..size).map(|_| self.rng.u8(1..)).collect()
    }

    fn options(&self, kind: Kind) -> Options {
        let entry = ENTRY[usize::from(self.format == Format::MachO)..].to_owned();
        Options { entry, ..Options::new(self.target, kind) }
    }

    fn executable(&self) -> Options {
        self.options(Kind::Executable)
    }

    fn any_kind(&mut self) -> Options {
        let kind = self.pick(&[Kind::Executable, Kind::SharedLibrary]);
        self.options(kind)
    }

    /// A shared library, which programs ask for by the name of its file.
    fn library(&self, name: &str, draft: &Draft) -> Result<File> {
        let options = Options { soname: Some(name.into()), ..self.options(Kind::SharedLibrary) };
        let linked = link(&objects(&[draft]), &options);
        Ok(file(name, linked.map_err(|errors| anyhow!("a library is refused\n{errors}"))?.bytes))
    }

    fn functions(&self, names: &[&str]) -> Draft {
        let mut draft = Draft::new(self.target);
        names.iter().for_each(|name| _ = draft.add(Shelf::Code, name, &[0x90; 16]));
        draft
    }

    /// A program that holds the addresses of these names.
    fn user_of(&self, names: &[&str]) -> Draft {
        let mut draft = Draft::program(self.target);
        draft.use_all(names);
        draft
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_target_passes_each_kind_of_sketch() {
        for target in link::TARGETS {
            let folder = tempfile::tempdir().unwrap();
            if let Err(trouble) = round(target, folder.path(), &mut Rng::with_seed(1)) {
                panic!("{target}: {trouble:?}");
            }
        }
    }
}
