//! Finds and reads the files that `-l` and linker scripts name.

use crate::{Input, Options, system};
use esper_ir::{Arch, Code, Diagnostic, Os, Target, limits};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// The contents of a file, for an [`Input`].
pub struct FileBytes(Box<dyn AsRef<[u8]> + Send + Sync>);

impl FileBytes {
    /// Below this size, copying a file is quicker than mapping it.
    const MAPPED_SIZE: u64 = 16 << 10;

    /// A large file is mapped, so it must not be rewritten in place while this exists.
    pub fn read(path: &Path) -> Result<FileBytes, Diagnostic> {
        let read = || -> io::Result<FileBytes> {
            let file = fs::File::open(path)?;
            if file.metadata()?.len() >= Self::MAPPED_SIZE {
                // SAFETY: like every linker, we count on inputs staying as they are during a link.
                return Ok(FileBytes(Box::new(unsafe { memmap2::Mmap::map(&file) }?)));
            }
            let mut bytes = Vec::new();
            // A device may never end.
            file.take(limits::FILE_SIZE as u64).read_to_end(&mut bytes)?;
            Ok(FileBytes(Box::new(bytes)))
        };
        read().map_err(|error| {
            Code::LinkIo.says(format!("cannot read '{}': {error}", path.display()))
        })
    }
}

impl std::ops::Deref for FileBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

enum File<'a> {
    Given(Input<'a>),
    Found(String, FileBytes),
}

impl File<'_> {
    fn input(&self) -> Input<'_> {
        match self {
            File::Given(input) => *input,
            File::Found(name, bytes) => Input { name, bytes },
        }
    }
}

/// Every file of a link, in order, with each script replaced by the files that it lists.
pub struct Files<'a> {
    options: &'a Options,
    files: Vec<File<'a>>,
    /// Empty until the first search, so that a link without libraries touches no folder.
    folders: Vec<PathBuf>,
    seen: Vec<PathBuf>,
}

impl<'a> Files<'a> {
    pub fn new(inputs: &[Input<'a>], options: &'a Options) -> Result<Files<'a>, Diagnostic> {
        let mut files = Files { options, files: Vec::new(), folders: Vec::new(), seen: Vec::new() };
        for input in inputs {
            files.add(File::Given(*input))?;
        }
        for name in &options.libraries {
            files.add_library(name)?;
        }
        Ok(files)
    }

    pub fn add_defaults(&mut self) -> Result<(), Diagnostic> {
        for name in &self.options.defaults {
            if let Some(path) = self.find(&file_names(name, self.options.target)) {
                self.read(&path)?;
            }
        }
        Ok(())
    }

    pub fn inputs(&self) -> impl Iterator<Item = Input<'_>> + Clone {
        self.files.iter().map(File::input)
    }

    fn add_library(&mut self, name: &str) -> Result<(), Diagnostic> {
        let names = file_names(name, self.options.target);
        if system::is_built_in(self.options.target, name) && self.find(&names).is_none() {
            return Ok(());
        }
        self.add_first_of(&names, &format!("-l {name}"))
    }

    fn add_first_of(&mut self, names: &[String], wanted_by: &str) -> Result<(), Diagnostic> {
        let Some(path) = self.find(names) else {
            let folders: Vec<_> = self.folders.iter().map(|path| path.to_string_lossy()).collect();
            return Err(Code::LinkNoLibrary.says(format!(
                "cannot find {} for {}, wanted by {wanted_by}; looked in {}",
                names.join(" or "),
                self.options.target,
                folders.join(", "),
            )));
        };
        self.read(&path)
    }

    fn find(&mut self, names: &[String]) -> Option<PathBuf> {
        if self.folders.is_empty() {
            self.folders = self.options.search_paths.clone();
            self.folders.extend(system_folders(self.options.target));
        }
        let in_folder = |folder: &PathBuf| {
            names.iter().map(|name| folder.join(name)).find(|path| path.is_file())
        };
        self.folders.iter().find_map(in_folder)
    }

    fn read(&mut self, path: &Path) -> Result<(), Diagnostic> {
        // Reading each file once also ends a script that lists itself.
        let identity = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if self.seen.contains(&identity) {
            return Ok(());
        }
        self.seen.push(identity);
        self.add(File::Found(path.display().to_string(), FileBytes::read(path)?))
    }

    fn add(&mut self, file: File<'a>) -> Result<(), Diagnostic> {
        let Input { name, bytes } = file.input();
        let Some(words) = script_words(bytes) else {
            self.files.push(file);
            return Ok(());
        };
        for listed in listed_files(name, &words)? {
            let beside = Path::new(name).with_file_name(listed);
            match listed.strip_prefix("-l") {
                Some(library) => self.add_library(library)?,
                None if beside.is_file() => self.read(&beside)?,
                None => self.add_first_of(&[listed.to_owned()], name)?,
            }
        }
        Ok(())
    }
}

fn file_names(library: &str, target: Target) -> Vec<String> {
    if let Some(exact) = library.strip_prefix(':') {
        return vec![exact.to_owned()];
    }
    let patterns: &[&str] = match target.os() {
        Os::Windows => &["lib*.dll.a", "lib*.a", "*.lib", "lib*.dll", "*.dll"],
        Os::MacOs => &["lib*.tbd", "lib*.dylib", "lib*.a"],
        _ => &["lib*.so", "lib*.a"],
    };
    patterns.iter().map(|pattern| pattern.replace('*', library)).collect()
}

/// Where distributions keep the target's libraries, and GCC its own, newest GCC first.
fn system_folders(target: Target) -> Vec<PathBuf> {
    if target.os() == Os::MacOs {
        let folders =
            ["/usr/local/lib", "/Library/Developer/CommandLineTools/SDKs/MacOSX.sdk/usr/lib"];
        return folders
            .into_iter()
            .filter(|_| cfg!(target_os = "macos"))
            .map(PathBuf::from)
            .collect();
    }
    let cpu = if target.arch() == Arch::Arm64 { "aarch64" } else { "x86_64" };
    let (system, triple) = match target.os() {
        Os::Windows => ("mingw32", format!("{cpu}-w64-mingw32")),
        _ => ("linux", format!("{cpu}-linux-gnu")),
    };
    let subfolders = |folder: &Path| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
    };
    let mut compilers: Vec<(u32, PathBuf)> = ["/usr/lib/gcc", "/usr/lib/gcc-cross"]
        .into_iter()
        .flat_map(|root| subfolders(Path::new(root)))
        .filter(|(name, _)| name.starts_with(cpu) && name.contains(system))
        .flat_map(|(_, path)| subfolders(&path))
        .filter_map(|(version, path)| Some((version.split(['.', '-']).next()?.parse().ok()?, path)))
        .collect();
    compilers.sort();

    let mut folders: Vec<PathBuf> = compilers.into_iter().rev().map(|(_, path)| path).collect();
    folders.extend(["/usr/local/lib", "/usr/lib", "/lib"].map(|at| Path::new(at).join(&triple)));
    if target == Target::HOST {
        folders.extend(["/usr/local/lib", "/usr/lib64", "/lib64", "/usr/lib"].map(PathBuf::from));
    }
    folders.push(format!("/usr/{triple}/lib").into());
    folders
}

/// The words and brackets of `bytes`, if it is a script that lists files.
fn script_words(bytes: &[u8]) -> Option<Vec<&str>> {
    if bytes.starts_with(b"!<") || bytes.contains(&0) {
        return None;
    }
    let mut rest = str::from_utf8(bytes).ok()?;
    let mut words = Vec::new();
    let separates = |c: char| c.is_whitespace() || matches!(c, ',' | ';' | '"');
    loop {
        rest = rest.trim_start_matches(separates);
        if rest.is_empty() {
            let lists_files = |pair: &[&str]| matches!(pair, ["GROUP" | "INPUT", "("]);
            return words.windows(2).any(lists_files).then_some(words);
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/")?.1;
        } else {
            let end = rest.find(|c| separates(c) || c == '(' || c == ')').unwrap_or(rest.len());
            let (word, after) = rest.split_at(end.max(1));
            words.push(word);
            rest = after;
        }
    }
}

fn listed_files<'w>(script: &str, words: &[&'w str]) -> Result<Vec<&'w str>, Diagnostic> {
    let mut files = Vec::new();
    let (mut command, mut depth) = ("", 0);
    for &word in words {
        match word {
            "(" => depth += 1,
            ")" => depth -= 1,
            "GROUP" | "INPUT" | "OUTPUT_FORMAT" | "OUTPUT_ARCH" if depth == 0 => command = word,
            _ if depth <= 0 => {
                let message = format!("{script}: the script command '{word}' is not supported");
                return Err(Code::LinkUnsupported.says(message));
            }
            "AS_NEEDED" => {}
            _ if matches!(command, "GROUP" | "INPUT") => files.push(word),
            _ => {}
        }
    }
    if depth != 0 {
        return Err(Code::LinkBadInput.says(format!("{script}: the brackets do not match")));
    }
    Ok(files)
}
