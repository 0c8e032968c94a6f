//! Which file `-l` and a script mean.

use super::draft::by_format;
use super::write::archive;
use super::{Bench, build, file, objects, refuses, same};
use anyhow::{Result, ensure};
use esper::ir::{Arch, Code, Format, Target};
use esper::link::{FileBytes, Options};
use std::fs;
use std::path::{Path, PathBuf};

impl Bench<'_> {
    /// Two new folders to search.
    fn searching(&self) -> Result<Options> {
        let folder = || tempfile::tempdir_in(self.folder).map(tempfile::TempDir::keep);
        Ok(Options { search_paths: vec![folder()?, folder()?], ..self.executable() })
    }

    /// Writes an archive that defines `f` and `name` together.
    fn offer(&self, path: &Path, name: &str) -> Result<()> {
        Ok(fs::write(path, archive(&[self.functions(&["f", name]).member("m.o")]))?)
    }
}

pub fn find(bench: &mut Bench) -> Result<()> {
    let (mut options, files) = (bench.searching()?, objects(&[&bench.user_of(&["f"])]));
    let names: &[&str] = by_format(
        bench.format,
        &["libx.so", "libx.a"],
        &["libx.dll.a", "libx.a", "x.lib", "libx.dll", "x.dll"],
        &["libx.tbd", "libx.dylib", "libx.a"],
    );
    options.libraries = vec!["x".into()];
    let words = format!(
        "cannot find {} for {}, wanted by -l x; looked in ",
        names.join(" or "),
        bench.target
    );
    let errors = refuses(&files, &options, Code::LinkNoLibrary, &[&words])?;
    let folders = [options.search_paths.clone(), system_folders(bench.target)].concat();
    let folders: Vec<_> = folders.iter().map(|folder| folder.to_string_lossy()).collect();
    same("the list of folders", &errors[0].message, &(words + &folders.join(", ")))?;

    let mut paths: Vec<PathBuf> = options
        .search_paths
        .iter()
        .flat_map(|folder| names.iter().map(|name| folder.join(name)))
        .collect();
    let last = paths.pop();
    paths.retain(|_| bench.rng.bool());
    paths.extend(last);
    for (index, path) in paths.iter().enumerate() {
        bench.offer(path, &format!("from{index}"))?;
    }
    let is_default = bench.rng.bool();
    let user = objects(&[&bench.user_of(&["f", "from0"])]);
    if is_default {
        (options.libraries, options.defaults) = (Vec::new(), vec!["absent".into(), "x".into()]);
    }
    build(&user, &options)?;
    refuses(&objects(&[&bench.user_of(&["g"])]), &options, Code::LinkUndefined, &["'g'"])?;

    // A default is not even read if nothing is missing.
    fs::write(options.search_paths[1].join("libbad.a"), "no archive")?;
    let mut options = Options { libraries: Vec::new(), defaults: vec!["bad".into()], ..options };
    build(&objects(&[&bench.user_of(&[])]), &options)?;
    refuses(&files, &options, Code::LinkBadInput, &["libbad.a"])?;

    // These need no file, but one that is there is read.
    let built_in: &[&str] = by_format(
        bench.format,
        &[],
        &["c", "m", "kernel32", "msvcrt"],
        &["c", "m", "System", "dl", "pthread"],
    );
    if let Some(&name) = bench.rng.choice(built_in) {
        options.libraries = vec![name.to_owned()];
        // MinGW may have the others, and those take long to read.
        if !matches!(name, "kernel32" | "msvcrt") {
            build(&objects(&[&bench.user_of(&[])]), &options)?;
        }
        bench.offer(&options.search_paths[0].join(format!("lib{name}.a")), "g")?;
        build(&files, &options)?;
    }
    let absent = bench.folder.join("absent");
    let error = FileBytes::read(&absent).err().map(|it| (it.code, it.message.contains("absent")));
    same("the error for a missing file", error, Some((Code::LinkIo, true)))
}

/// As the manual lists them.
fn system_folders(target: Target) -> Vec<PathBuf> {
    let cpu = if target.arch() == Arch::Arm64 { "aarch64" } else { "x86_64" };
    let (system, triple) = match target.format() {
        Format::MachO => return Vec::new(),
        Format::Coff => ("mingw32", format!("{cpu}-w64-mingw32")),
        _ => ("linux", format!("{cpu}-linux-gnu")),
    };
    let mut compilers = Vec::new();
    for root in ["/usr/lib/gcc", "/usr/lib/gcc-cross"] {
        let entries = walkdir::WalkDir::new(root).follow_links(true).min_depth(2).max_depth(2);
        for path in entries.into_iter().flatten().map(walkdir::DirEntry::into_path) {
            let mut parts = path.iter().rev().map(|part| part.to_string_lossy().into_owned());
            let [version, machine] = [(); 2].map(|()| parts.next().unwrap_or_default());
            let version = version.split(['.', '-']).next().and_then(|it| it.parse::<u32>().ok());
            let is_ours = machine.starts_with(cpu) && machine.contains(system);
            compilers.extend(version.filter(|_| is_ours).map(|version| (version, path.clone())));
        }
    }
    compilers.sort();
    let host =
        if target == Target::HOST { "/usr/local/lib /usr/lib64 /lib64 /usr/lib" } else { "" };
    let others =
        format!("/usr/local/lib/{triple} /usr/lib/{triple} /lib/{triple} {host} /usr/{triple}/lib");
    compilers
        .into_iter()
        .rev()
        .map(|it| it.1)
        .chain(others.split_whitespace().map(PathBuf::from))
        .collect()
}

pub fn scripts(bench: &mut Bench) -> Result<()> {
    let options = bench.searching()?;
    let [first, second] = [0, 1].map(|index| options.search_paths[index].clone());
    // A script's own folder comes before the others.
    bench.offer(&first.join("both.a"), "wrong")?;
    bench.offer(&second.join("both.a"), "g")?;
    bench.offer(&first.join("libfar.a"), "g")?;
    fs::write(second.join("own"), "INPUT(own both.a)")?;
    let user = file("0.o", bench.user_of(&["f", "g"]).bytes());
    let name = second.join("script").display().to_string();
    let with = |text: &str| [user.clone(), file(&name, text.into())];
    for text in [
        "INPUT(both.a)",
        "GROUP ( libfar.a )",
        "INPUT(own)",
        "/* INPUT(absent) */ OUTPUT_FORMAT(a, b); OUTPUT_ARCH(c)\nGROUP(AS_NEEDED(\"both.a\"),-lfar;)",
        "INPUT(-l:libfar.a) OUTPUT_FORMAT(INPUT absent)",
    ] {
        build(&with(text), &options).map_err(|error| anyhow::anyhow!("{error:#}\n{text}"))?;
    }
    for (text, code, words) in [
        ("INPUT(absent)", Code::LinkNoLibrary, "cannot find absent"),
        ("INPUT(AS_NEEDED(both.a) GROUP)", Code::LinkNoLibrary, "cannot find GROUP"),
        ("INPUT(both.a) ENTRY(f)", Code::LinkUnsupported, "the script command 'ENTRY'"),
        ("INPUT(both.a)) more", Code::LinkUnsupported, "the script command 'more'"),
        ("INPUT(both.a", Code::LinkBadInput, "the brackets do not match"),
        ("INPUT(both.a) /* open", Code::LinkBadInput, "no object"),
        ("INPUT(both.a)\0", Code::LinkBadInput, "no object"),
        ("!< INPUT(both.a)", Code::LinkBadInput, "corrupt"),
        ("INPUT both.a", Code::LinkBadInput, "no object"),
    ] {
        let errors = refuses(&with(text), &options, code, &[words])?;
        ensure!(errors[0].message.contains(&name), "an error does not name its script\n{errors}");
    }
    Ok(())
}
