//! `scripts/bisect`, on a repository whose `cargo` plants a bug from one commit on.

use crate::{Folder, SMALL, finish, has};
use std::process::Command;

#[test]
fn bisect_names_the_commit_that_broke_a_file() {
    if !has("git") {
        return;
    }
    let folder = Folder::new();
    let program = r#"exec \"$REAL\" \"\$@\" $(cat options)"#;
    let built = r#""$CARGO_TARGET_DIR/release/esper-diff""#;
    folder.script("bin/cargo", &format!("mkdir -p \"$CARGO_TARGET_DIR/release\"\nprintf '#!/bin/sh\\n%s\\n' \"{program}\" >{built}\nchmod +x {built}"));
    folder.write("case.esp", format!("; lane: x64\n{SMALL}"));
    let run = |program: &str, arguments: &str| {
        let path = format!("{}:{}", folder.path("bin").display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).current_dir(folder.path(""));
        finish(command.env("PATH", path).env("REAL", env!("CARGO_BIN_EXE_esper-diff")))
    };
    let bisect = || run(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/bisect"), "case.esp");

    run("git", "init").expect_status(0);
    for number in 1..=9 {
        folder.write("options", if number < 4 { "" } else { "--plant narrow-shift" });
        run("git", "add options").expect_status(0);
        run("git", &format!("-c user.name=test -c user.email=test@localhost commit --allow-empty -m change-{number}")).expect_status(0);
        if number == 3 {
            bisect().expect_status(2).says("does not fail at HEAD");
        }
    }
    bisect().expect_status(0).says("change-4");
}
