use crate::{Folder, finish, has};
use std::process::Command;

const MARKUP: &str = "<img src=x onerror=alert(1)></pre>```|&";

/// A report on a unit whose file name and output are markup.
fn report() -> Folder {
    let folder = Folder::new();
    let bytes: String = format!("{MARKUP}\n").bytes().map(|byte| format!("{byte:02x}")).collect();
    let length = MARKUP.len() + 1;
    let unit = format!(
        "global const $text: [{length} x i8] = x\"{bytes}\"\nfunc extern $esp_write(ptr, i64)\n\
         func $f(%a: i16, %b: i16) -> i16 {{\n%p = addr $text\n%n = ldi i64 {length}\ncall $esp_write, %p, %n\n\
         %s = shr.s i16 %a, %b\nret %s\n}}\n; run: $f(-8, 1)\n"
    );
    folder.write("in/<b>unit & 'more'.esp", unit);
    folder.script(
        "cc.sh",
        &format!("grep -q '>>' \"$2\" && echo 'error: {MARKUP}' >&2 && exit 1\nexec cc \"$@\""),
    );
    folder.write("esper-diff.toml", "[lanes.'<i>mine']\nemit = \"c\"\ncommand = [\"./cc.sh\"]\n");
    folder.run("run in --lanes x64 --plant narrow-shift --out files", 1);
    folder.run("triage in --lanes 'x64-opt,<i>mine' --plant narrow-shift@dce --out out", 1);
    folder
}

#[test]
fn names_and_output_stay_text_in_every_format() {
    let folder = report();
    for page in ["out/index.html", "files/index.html", "files/junit.xml"] {
        let page = folder.read(page);
        assert!(page.contains("&lt;img src=x") && page.contains("&lt;b&gt;unit"));
        assert!(!page.contains("<img") && !page.contains("<b>unit") && !page.contains("<i>"));
    }
    let markdown = folder.read("out/summary.md");
    let row = markdown.lines().find(|line| line.contains("<img")).unwrap();
    assert!(row.starts_with("| `<i>mine` | ```` ") && row.contains("```\\|&"), "{row}");

    let finding = folder.details(&folder.json("out/summary.json")["findings"][0]);
    folder.run(finding["command"].as_str().unwrap().strip_prefix("esper-diff ").unwrap(), 1);
}

#[test]
fn a_browser_shows_the_page() {
    if !has("chromium") {
        return;
    }
    let folder = report();
    let mut chromium = Command::new("chromium");
    chromium.args("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --dump-dom".split(' '));
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium
        .arg(format!("--user-data-dir={}", folder.path("profile").display()))
        .arg(folder.path("out/index.html"));
    let page = finish(&mut chromium).expect_status(0).stdout;
    for part in [
        "2 new findings",
        "<polyline",
        "Reduced unit",
        "Outcomes by lane",
        "class=\"guilty\"",
        "The code of x64-opt",
        "shr.s",
        "&lt;img src=x",
    ] {
        assert!(page.contains(part), "no '{part}' in the page");
    }
    assert!(!page.contains("<img") && !page.contains("<i>"));
}
