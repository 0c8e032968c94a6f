//! The jobs of the GitHub workflows, in a repository that has only `.github` and the installed program.

use crate::{Folder, Ran, SMALL, finish, has};
use std::process::Command;

const PLANTED: &str = "--lanes x64 --plant narrow-shift";

fn repository() -> Folder {
    let folder = Folder::new();
    folder.write(".github/esper.just", include_str!("../../../.github/esper.just"));
    folder.write("corpus/small.esp", SMALL);
    folder.write("bin/.keep", "");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_esper-diff"), folder.path("bin/esper-diff"))
        .unwrap();
    folder
}

#[track_caller]
fn job(folder: &Folder, recipe: &str, status: i32) -> Ran {
    let mut just = Command::new("just");
    just.args(["-f", ".github/esper.just"]).args(recipe.split(' ')).current_dir(folder.path(""));
    just.env(
        "PATH",
        format!("{}:{}", folder.path("bin").display(), std::env::var("PATH").unwrap()),
    );
    just.env("GITHUB_STEP_SUMMARY", folder.path("summary.md"));
    just.envs([("ESPER_UNITS", "100"), ("ESPER_SHARDS", "2"), ("ESPER_TIME", "0s")]);
    finish(&mut just).expect_status(status)
}

fn list_as_known(folder: &Folder, report: &str) {
    let summary = folder.json(&format!("reports/campaigns/ci/{report}/summary.json"));
    let id = &summary["findings"][0]["id"];
    folder.write("esper-diff.toml", format!("[[known]]\nid = {id}\nreason = \"being fixed\"\n"));
}

#[test]
fn a_pull_request_fails_for_a_bug_until_it_is_known() {
    if !has("just") {
        return;
    }
    let folder = repository();
    job(&folder, "pull-request --lanes x64", 0);
    job(&folder, &format!("pull-request {PLANTED}"), 1)
        .says("\n::error file=corpus/small.esp,title=");
    assert!(folder.read("summary.md").contains("# campaign: 1 new finding in 100 units"));

    list_as_known(&folder, "campaign");
    let ran = job(&folder, &format!("pull-request {PLANTED}"), 0).says("::being fixed\n");
    assert!(!ran.stdout.contains("::error"));

    folder.write("corpus/wrong.esp", "; error: parse.syntax\n");
    job(&folder, "pull-request --lanes x64", 1).says("::error file=corpus/wrong.esp,");
}

#[test]
fn a_night_merges_its_shards_and_keeps_what_they_found() {
    if !has("just") {
        return;
    }
    let folder = repository();
    job(&folder, "plan", 0).says("\nshards=[1,2]\ntargets=[]\n");
    job(&folder, "shard 1 1 --lanes x64", 0);
    job(&folder, "merge --lanes x64", 2).says("Incomplete campaign::shard 2/2 is missing");

    for shard in 1..=2 {
        let out = format!("reports/campaigns/ci/shards/{shard}");
        folder
            .command(&format!("fuzz --seed 1 --units 100 --shard {shard}/2 {PLANTED} --out {out}"))
            .output()
            .unwrap();
    }
    job(&folder, "merge --lanes x64", 1).says("::error title=");

    // The next night's shards find nothing, but the bug is still there.
    job(&folder, "shard 1 2 --lanes x64", 0);
    job(&folder, "shard 2 2 --lanes x64", 0);
    job(&folder, "merge --lanes x64", 0);
    job(&folder, &format!("merge {PLANTED}"), 1).says("reports/campaigns/ci/kept/");
    list_as_known(&folder, "earlier");
    job(&folder, &format!("merge {PLANTED}"), 0);
}
