//! Runs the blocks of the README and of `docs/`, a page at a time in a folder of its own.
//!
//! | Block | What is done with it |
//! |---|---|
//! | `sh` | each line must exit with 0, or as a comment `exits with N` says |
//! | `console` | the same for the line after `$`; the other lines must be printed, numbers aside |
//! | `toml` | it becomes the page's `esper-diff.toml`, and must load |
//! | `esp` | it must verify |
//! | `text`, `diff`, or no language | nothing |
//!
//! A comment on the line above changes that: `<!-- not run: WHY -->`, `<!-- needs: TOOL-OR-FILE... -->`, or
//! `<!-- file: NAME -->` for a file that the page's commands use.

use crate::{ESPER, Folder, SMALL, has, repository};
use regex_lite::{Captures, Regex};

/// What the pages take for granted.
const FIXTURES: &str = r#"
mkdir -p corpus crashes reports/campaigns old new target known
cp -r "$TOP/corpus/examples" corpus && cp corpus/examples/list.esp . && cp -r corpus tests
ln -s "$TOP/esper" "$TOP/.github" . && ln -s "$PROGRAMS" target/release
ln -s "$PROGRAMS/esper" old && ln -s "$PROGRAMS/esper" new
cp big.esp known/3fa1c2.esp && echo bytes >crashes/crash-1 && cp -r crashes afl-out
mkdir -p fuzz/corpus fuzz/artifacts
cp -r crashes fuzz/corpus/differential && cp -r crashes fuzz/artifacts/passes
echo 'global $mine: i8 = 0' | tee library.esp >my_runtime.esp && cp list.esp main.esp
echo 'int main() { return 0; }' >hello.c && echo 'int util;' >util.c
[ -z "$OBJECTS" ] || { cc -c hello.c -o main.o && cc -fPIC -c util.c && cp util.o plugin.o && ar rc libextra.a; }
echo '(module (func (export "f"))) (assert_return (invoke "f"))' >tests.wast
"#;

/// Options that keep a command short and the same every time, for the lines that do not have them.
const ABRIDGED: [(&str, &[&str]); 7] = [
    ("strength", &["--units 64"]),
    ("fuzz", &["--lanes x64-opt", "--units 8", "--seed 1"]),
    ("validate", &["--lanes x64", "--units 200", "--seed 1"]),
    ("run", &["--lanes x64-opt"]),
    ("triage", &["--lanes x64-opt"]),
    ("reduce", &["--lanes x64", "--plant narrow-shift"]),
    ("gate", &["--units 2", "--seed 1", "--tolerance 100000"]),
];

struct Block<'a> {
    place: String,
    mark: &'a str,
    language: &'a str,
    text: &'a str,
}

fn blocks<'a>(name: &str, page: &'a str) -> Vec<Block<'a>> {
    let fenced = Regex::new(r"(?ms)^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$").unwrap();
    let block = |found: Captures<'a>| {
        let [mark, language, text] = [1, 2, 3].map(|at| found.get(at).map_or("", |it| it.as_str()));
        let line = page[..found.get(2).unwrap().start()].lines().count();
        Block { place: format!("{name}:{line}"), mark, language, text }
    };
    fenced.captures_iter(page).map(block).collect()
}

fn abridged(line: &str) -> String {
    // A campaign that is resumed has its options already.
    if line.contains("--resume") {
        return line.to_owned();
    }
    let long = Regex::new(r" --(time \S+|units \d{4,})").unwrap();
    let mut line = long.replace_all(line, "").into_owned();
    for (command, options) in ABRIDGED {
        let start = format!("esper-diff {command}");
        for option in options {
            if !line.contains(option.split(' ').next().unwrap()) {
                line = line.replace(&start, &format!("{start} {option}"));
            }
        }
    }
    line
}

/// Hands back what it printed.
fn run_line(folder: &Folder, line: &str) -> Result<String, String> {
    let stated = Regex::new(r"#.*exits with (\d+)").unwrap();
    let status = stated.captures(line).map_or(0, |found| found[1].parse().unwrap());
    let ran = folder.shell(&abridged(line));
    let printed = ran.stdout + &ran.stderr;
    if ran.status != status {
        return Err(format!("`{line}` exits with {}\n{printed}", ran.status));
    }
    Ok(printed)
}

fn run_session(folder: &Folder, session: &str) -> Result<(), String> {
    let numbers = Regex::new(r" *-?\d[\d,.]*").unwrap();
    let mut lines = session.lines();
    let printed = run_line(folder, lines.next().unwrap_or_default())?;
    let blurred = numbers.replace_all(&printed, "N");
    let mut actual = blurred.lines();
    match lines
        .find(|line| *line != "..." && !actual.any(|it| it == numbers.replace_all(line, "N")))
    {
        Some(missing) => Err(format!("`{missing}` is not printed there\n{printed}")),
        None => Ok(()),
    }
}

fn run_block(folder: &Folder, Block { mark, language, text, .. }: &Block) -> Result<(), String> {
    let is_there = |name: &str| folder.path(name).exists() || has(name);
    match mark.split_once(": ") {
        Some(("not run", _) | ("file", _)) => return Ok(()),
        Some(("needs", names)) if !names.split(' ').all(is_there) => return Ok(()),
        Some(("needs", _)) => {}
        _ if mark.is_empty() => {}
        _ => return Err(format!("'{mark}' is no mark")),
    }
    let load = |name, command: &str| {
        folder.write(name, text);
        run_line(folder, command).map(drop)
    };
    match *language {
        "sh" => {
            (text.replace("\\\n", "").lines()).try_for_each(|line| run_line(folder, line).map(drop))
        }
        "console" => format!("\n{text}")
            .split("\n$ ")
            .skip(1)
            .try_for_each(|session| run_session(folder, session)),
        "toml" => load("esper-diff.toml", "esper-diff lanes"),
        "esp" => load("example.esp", "esper check example.esp"),
        "" | "text" | "diff" => Ok(()),
        _ => Err("this block is neither run nor marked with why not".into()),
    }
}

fn problems_of(name: &str, page: &str) -> Vec<String> {
    let (folder, blocks) = (Folder::new(), blocks(name, page));
    folder.write("big.esp", SMALL);
    folder.script("still-fails.sh", "grep -q shr.s \"$1\"");
    folder.script("my-pass", "exec esper opt - --passes peephole");
    let objects = if page.contains("util.o") { "yes" } else { "" };
    let [top, programs] = [&repository(""), ESPER.parent().unwrap()]
        .map(|path| shlex::try_quote(path.to_str().unwrap()).unwrap().into_owned());
    folder
        .shell(&format!("set -e; TOP={top} PROGRAMS={programs} OBJECTS={objects}{FIXTURES}"))
        .expect_status(0);
    for block in &blocks {
        block.mark.strip_prefix("file: ").inspect(|file| folder.write(file, block.text));
    }
    let run = |block: &Block| {
        run_block(&folder, block).err().map(|why| format!("{}: {why}", block.place))
    };
    blocks.iter().filter_map(run).collect()
}

fn pages() -> Vec<(String, String)> {
    let docs = std::fs::read_dir(repository("docs")).unwrap();
    let names = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let names = names.filter(|name| name.ends_with(".md")).chain(["README.md".to_owned()]);
    names.map(|name| (name.clone(), std::fs::read_to_string(repository(&name)).unwrap())).collect()
}

#[test]
fn every_block_runs_or_says_why_not() {
    let problems: Vec<_> =
        pages().iter().flat_map(|(name, page)| problems_of(name, page)).collect();
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn a_wrong_block_of_each_kind_is_noticed() {
    let wrong = [
        "sh\nesper-diff fuzz --unit 5",
        "sh\ntrue # exits with 1",
        "console\n$ echo one\ntwo",
        "toml\n[lane.mine]",
        "esp\nfunc",
        "c\nint x;",
    ];
    let page = wrong.map(|block| format!("```{block}\n```\n")).concat();
    assert_eq!(problems_of("page", &page).len(), wrong.len());
}

/// As GitHub makes them of headings.
fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let (link, pages) = (Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap(), pages());
    let (readme, mut problems) = (&pages.last().unwrap().1, Vec::new());
    for (name, page) in &pages {
        if name != "README.md" && !readme.contains(&format!("({name})")) {
            problems.push(format!("the README does not list {name}"));
        }
        for found in link.captures_iter(page) {
            let here = repository(name);
            let target = if found[1].is_empty() { here } else { here.with_file_name(&found[1]) };
            let has_anchor = |anchor: &str| {
                anchors(&std::fs::read_to_string(&target).unwrap()).iter().any(|it| it == anchor)
            };
            if !target.exists() || found.get(2).is_some_and(|anchor| !has_anchor(anchor.as_str())) {
                problems.push(format!("{name}: {} leads nowhere", &found[0]));
            }
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}
