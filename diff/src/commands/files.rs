//! Finds files, and reads the cases in them.

use crate::case::{self, Case};
use crate::findings::Origin;
use crate::imported::{self, Assertions, Fuel, Original, Script};
use crate::lanes::table::REFERENCE;
use crate::session::Session;
use anyhow::{Result, bail};
use esper::ir::{self, Diagnostics, Unit};
use esper::render::{self, Sources, Style};
use std::path::{Path, PathBuf};

/// The folders in which an AFL++ instance keeps inputs. All else there is its own state.
const AFL_INPUTS: [&str; 3] = ["queue", "crashes", "hangs"];

/// What people and programs leave beside their findings.
const DOCUMENTS: [&str; 10] = ["c", "html", "json", "ll", "log", "md", "sh", "toml", "txt", "xml"];

pub(super) const NO_RUNS: &str = "it has no '; run:' line and no $main()";

/// The error for a file that is no valid case; it holds the diagnostics as text.
#[derive(Debug, thiserror::Error)]
#[error("the input is rejected\n{0}")]
pub struct Rejected(pub String);

pub struct CaseFile {
    pub path: PathBuf,
    pub text: String,
    pub case: Case,
    /// For a case of a script, the line of its module.
    pub line: Option<u32>,
    /// The module of a `.wasm` or `.wat` file.
    pub module: Option<Vec<u8>>,
}

/// All that one file holds: one case, or one for each module of a script.
#[derive(Default)]
pub struct Contents {
    pub cases: Vec<CaseFile>,
    pub assertions: Option<Assertions>,
    /// Why each run that wasmtime could not finish is left out.
    pub left_out: Vec<&'static str>,
    /// What is wrong with a script, whatever the lanes show.
    pub failures: Vec<String>,
}

/// A front end's own units.
#[derive(clap::Args, Default)]
pub struct Support {
    /// A unit to merge into each file, which defines a front end's externs
    #[arg(long, value_name = "FILE")]
    pub with: Vec<PathBuf>,
}

impl Support {
    pub fn units(&self) -> Result<Vec<Unit>> {
        self.with.iter().map(|path| Ok(parse(path, &read(path)?)?)).collect()
    }

    /// Whether `path` is one of these files, however either is spelt.
    pub fn includes(&self, path: &Path) -> bool {
        let is_same = |own: &PathBuf| {
            own.canonicalize().is_ok_and(|own| path.canonicalize().is_ok_and(|path| path == own))
        };
        self.with.iter().any(is_same)
    }
}

/// The files at or below `paths`, in order. Within a folder, `is_wanted` chooses.
pub fn walk(paths: &[PathBuf], is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if path == Path::new("-") {
            files.push(path.clone());
            continue;
        }
        let is_visible = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        for entry in walkdir::WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_visible)
        {
            let (file, depth) = match entry {
                Ok(entry) if entry.file_type().is_dir() => continue,
                Ok(entry) => (entry.path().to_owned(), entry.depth()),
                Err(error) => {
                    let (file, depth) = (error.path().unwrap_or(path).to_owned(), error.depth());
                    // A link to nowhere matters only to whoever reads it.
                    if !file.is_symlink() || file.exists() {
                        let why = error.io_error().map_or(error.to_string(), ToString::to_string);
                        bail!("cannot read {}: {why}", file.display());
                    }
                    (file, depth)
                }
            };
            if depth == 0 || is_wanted(&file) {
                files.push(file);
            }
        }
    }
    Ok(files)
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

pub fn is_esp(path: &Path) -> bool {
    has_extension(path, "esp")
}

pub fn is_webassembly(path: &Path) -> bool {
    ["wasm", "wat", "wast"].iter().any(|extension| has_extension(path, extension))
}

/// Whether a file in a folder of findings or of a fuzzer is one of its inputs. Of a finding's folder
/// only the reduced unit is, and of an output folder only the findings.
pub fn is_input(path: &Path) -> bool {
    let folder = path.parent().unwrap_or(path);
    let is_afl = |folder: &Path| folder.join("fuzzer_setup").exists();
    if folder.parent().is_some_and(is_afl) {
        AFL_INPUTS.iter().any(|name| folder.ends_with(name)) && !path.ends_with("README.txt")
    } else if folder.join("finding.json").exists() {
        path.ends_with("reduced.esp")
    } else if folder.join("summary.json").exists() || folder.join("campaign.json").exists() {
        is_esp(path) || is_webassembly(path)
    } else {
        !is_afl(folder)
    }
}

/// Whether the name says that a file is not for the generator, whatever else it is.
pub fn is_document(path: &Path) -> bool {
    DOCUMENTS.iter().any(|extension| has_extension(path, extension))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let name = path.to_string_lossy();
    let bytes = match &*name {
        "-" => ir::text::read_file(Ok(std::io::stdin()), &name),
        _ => ir::text::read_path(path),
    };
    bytes.map_err(|error| anyhow::anyhow!(error.message))
}

/// `text` is what the errors' places refer to, or empty if that is not the file.
pub fn rejected(errors: &Diagnostics, path: &Path, text: &[u8]) -> Rejected {
    let (name, mut sources) = (path.to_string_lossy(), Sources::default());
    sources.add(&name, Some(text.to_vec()));
    let render = |error: &ir::Diagnostic| {
        let placed = match error.loc.is_known() && !text.is_empty() {
            true => ir::Diagnostic { loc: ir::Loc { source: 0, ..error.loc }, ..error.clone() },
            false => error.code.says(format!("{name}: {}", error.message)),
        };
        render::diagnostic(&placed, &mut sources, Style::Plain)
    };
    Rejected(errors.iter().map(render).collect::<Vec<_>>().join("\n"))
}

pub fn parse(path: &Path, bytes: &[u8]) -> Result<Unit, Rejected> {
    if esper::archive::is_archive(bytes) {
        return Err(Rejected(format!(
            "{}: an archive has no runs; `esper opt` prints it as text",
            path.display()
        )));
    }
    ir::parse_bytes(bytes, &path.to_string_lossy()).map_err(|errors| rejected(&errors, path, bytes))
}

impl Contents {
    /// `support` is for units in text. An error that is not [`Rejected`] is not the file's fault.
    pub fn read(path: &Path, bytes: &[u8], support: &[Unit]) -> Result<Contents> {
        let (name, mut contents) = (path.to_string_lossy(), Contents::default());
        let blame_file = |error: anyhow::Error| match error.downcast_ref() {
            Some(errors) => rejected(errors, path, b"").into(),
            None if error.is::<wast::Error>() => Rejected(error.to_string()).into(),
            None => error.context(format!("cannot run {name}")),
        };
        let text = || {
            let text = str::from_utf8(bytes).map(|text| text.trim_start_matches('\u{feff}'));
            text.map_err(|error| Rejected(format!("{name}: {error}")))
        };
        if has_extension(path, "wast") {
            let script = Script::read(text()?, &name).map_err(blame_file)?;
            for (line, text) in script.cases {
                let file = CaseFile::new(path, text.as_bytes(), &[])?;
                contents.cases.push(CaseFile { line: Some(line), ..file });
            }
            (contents.assertions, contents.failures) = (Some(script.assertions), script.failures);
        } else if is_webassembly(path) || esper::import::is_wasm(bytes) {
            let module = match has_extension(path, "wat") {
                true => Script::assemble(text()?, &name).map_err(blame_file)?,
                false => bytes.to_vec(),
            };
            let text;
            (text, contents.left_out) =
                imported::module_case(&module, &name, Fuel::FOR_FILES).map_err(blame_file)?;
            let file = CaseFile::new(path, text.as_bytes(), &[])?;
            contents.cases.push(CaseFile { module: Some(module), ..file });
        } else {
            contents.cases.push(CaseFile::new(path, bytes, support)?);
        }
        Ok(contents)
    }

    /// Why it has no run, if it has none.
    pub fn lack_of_runs(&self) -> Option<String> {
        let has_runs = self.cases.iter().any(|file| !file.case.program.runs.is_empty());
        (!has_runs).then(|| match (self.left_out.first(), self.cases.first()) {
            (Some(why), _) => format!("no run is comparable: one {why}"),
            (_, None) => "none of its assertions can be run".into(),
            (_, Some(CaseFile { module: Some(_), .. })) => "it exports no function".into(),
            _ => NO_RUNS.into(),
        })
    }

    /// Its cases, which must have runs and nothing else wrong with them.
    pub fn runnable(self) -> Result<Vec<CaseFile>> {
        match self.failures.first().cloned().or_else(|| self.lack_of_runs()) {
            Some(problem) => bail!(problem),
            None => Ok(self.cases),
        }
    }
}

impl CaseFile {
    /// `support` is merged in, to define the unit's externs.
    pub fn new(path: &Path, bytes: &[u8], support: &[Unit]) -> Result<CaseFile, Rejected> {
        let (unit, mut text) = (parse(path, bytes)?, String::from_utf8_lossy(bytes).into_owned());
        // A finding's unit has what it needs of them already, and would define that twice.
        let support =
            if case::directive(&text, "finding").next().is_some() { &[] } else { support };
        let merged = ir::merge([unit].into_iter().chain(support.iter().cloned()));
        let merged = merged.map_err(|errors| rejected(&errors, path, b""))?;
        let case =
            Case::annotate(merged, &text).map_err(|errors| rejected(&errors, path, bytes))?;
        if !support.is_empty() {
            let comments =
                case::directives(&text).map(|(_, key, value)| format!("; {key}: {value}\n"));
            text = case.program.unit.to_string() + &comments.collect::<String>();
        }
        Ok(CaseFile { path: path.to_owned(), text, case, line: None, module: None })
    }

    pub fn origin(&self) -> Origin {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let original = |module| Original { module, case: self.text.clone() };
        let name = format!("{}{line}", self.path.display());
        Origin { name, imported: self.module.clone().map(original) }
    }

    /// The lane that a finding's file says it was found in, if this session lacks it.
    pub fn missing_lane(&self, session: &Session) -> Option<&str> {
        case::directive(&self.text, "lane")
            .find(|&lane| lane != REFERENCE && session.lane(lane).is_none())
    }
}
