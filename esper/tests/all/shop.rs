//! A folder to run shell commands in, with `esper` on the path and the test programs at hand.

use esper::Target;
use esper::ir::{Arch, Os};
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Shop {
    folder: tempfile::TempDir,
    target: Target,
}

impl Shop {
    pub fn new() -> Shop {
        Shop::for_target(Target::HOST)
    }

    fn for_target(target: Target) -> Shop {
        let shop = Shop { folder: tempfile::tempdir().unwrap(), target };
        let package = Path::new(env!("CARGO_MANIFEST_DIR"));
        let folders = ["tests/programs", "../corpus/examples"].map(|name| package.join(name));
        for file in folders.iter().flat_map(|folder| folder.read_dir().unwrap()).flatten() {
            std::fs::copy(file.path(), shop.folder.path().join(file.file_name())).unwrap();
        }
        shop
    }

    /// One for each Linux target whose `tools` are installed. Those may use the variables below.
    pub fn each_target(tools: &[&str]) -> impl Iterator<Item = Shop> {
        let shops = [Target::X86_64Linux, Target::Arm64Linux].map(Shop::for_target);
        shops.into_iter().filter(|shop| {
            shop.has("$CC") && shop.has("$RUN") && tools.iter().all(|tool| shop.has(tool))
        })
    }

    /// With MinGW's `$CC` and `$CXX`, and Wine for `$RUN`.
    pub fn for_windows() -> Option<Shop> {
        let shop = Shop::for_target(Target::X86_64Windows);
        let is_ready = shop.has("$CC") && shop.has("$RUN") && shop.has("wineserver");
        is_ready.then(|| shop.make("mkdir wine; wineserver -p >/dev/null 2>&1")).map(|()| shop)
    }

    /// With the harness's loader for `$RUN`. `$CC` is the compiler that builds that.
    pub fn for_macos() -> impl Iterator<Item = Shop> {
        let shops = [Target::X86_64MacOs, Target::Arm64MacOs].map(Shop::for_target);
        shops.into_iter().filter(|shop| shop.has("$CC") && shop.has("$RUN")).inspect(|shop| {
            let loader = r#""$PACKAGE/../diff/src/compiled/loader/loader.c""#;
            shop.make(&format!("$CC -Wall -Wextra -Werror {loader} -lm -o loader"));
        })
    }

    pub fn is_host(&self) -> bool {
        self.target == Target::HOST
    }

    pub fn has(&self, tool: &str) -> bool {
        let is_found = self.run(&format!("set -- {tool}; command -v \"$1\"")).ends_with("[0]");
        esper_testing::require(is_found, &format!("{tool} for {}", self.target))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// Standard output, then standard error after `[stderr]` if there is any, then `[STATUS]`.
    ///
    /// The script has `$T` for the target's name, `$CC` and `$CXX` for its compilers, `$RUN` to put
    /// before one of its programs, `$LLC`, and `$PACKAGE` for this package's folder.
    pub fn run(&self, script: &str) -> String {
        let [cc, cxx, runner] = tools_for(self.target);
        let programs = Path::new(env!("CARGO_BIN_EXE_esper")).parent().unwrap().display();
        let path = std::env::var("PATH").unwrap();
        let is_installed =
            |name: &String| std::env::split_paths(&path).any(|it| it.join(name).exists());
        let llc = (15..40).rev().map(|version| format!("llc-{version}")).find(is_installed);
        let output = Command::new("sh")
            .args(["-c", &format!("ulimit -c 0; {script}\nexit $?")])
            .current_dir(&self.folder)
            .env("PATH", format!("{programs}:{programs}/examples:{path}"))
            .envs([("T", self.target.name()), ("CC", &cc), ("CXX", &cxx), ("RUN", &runner)])
            .env("LLC", llc.as_deref().unwrap_or("llc-22"))
            .env("PACKAGE", env!("CARGO_MANIFEST_DIR"))
            .envs((self.target.os() == Os::Windows).then(|| self.for_wine()).into_iter().flatten())
            .env_remove("CLICOLOR_FORCE")
            .output()
            .unwrap();
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        let heading = if stderr.is_empty() { "" } else { "[stderr]\n" };
        format!("{stdout}{heading}{stderr}[{}]", output.status.code().unwrap())
    }

    fn for_wine(&self) -> impl Iterator<Item = (&'static str, PathBuf)> {
        let settings =
            esper_testing::WINE_SETTINGS.map(|(name, value)| (name, PathBuf::from(value)));
        [("WINEPREFIX", self.path("wine")), ("TMPDIR", self.path(""))].into_iter().chain(settings)
    }

    #[track_caller]
    pub fn expect(&self, script: &str, expected: &str) {
        assert_eq!(self.run(script), expected, "for {}: {script}", self.target);
    }

    /// Each line must succeed, and print nothing.
    #[track_caller]
    pub fn make(&self, script: &str) {
        self.expect(&format!("set -e; {script}"), "[0]");
    }

    #[track_caller]
    pub fn expect_parts(&self, script: &str, parts: &[&str]) {
        let shown = self.run(script);
        let is_complete = parts.iter().all(|part| shown.contains(part));
        assert!(
            is_complete,
            "for {}: {script}\nshould show {parts:?}, but shows\n{shown}",
            self.target
        );
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        if self.path("wine").exists() {
            self.run("wineserver -k9");
        }
    }
}

/// `$CC`, `$CXX` and `$RUN`.
fn tools_for(target: Target) -> [String; 3] {
    let arch = if target.arch() == Arch::Arm64 { "aarch64" } else { "x86_64" };
    let cross = |triple: &str, runner| [format!("{triple}-gcc"), format!("{triple}-g++"), runner];
    let [cc, cxx, runner] = match target.os() {
        Os::Windows => cross("x86_64-w64-mingw32", "wine".to_owned()),
        _ if target.arch() == Target::HOST.arch() => ["cc", "c++", "env"].map(str::to_owned),
        _ => cross(&format!("{arch}-linux-gnu"), format!("qemu-{arch} -L /usr/{arch}-linux-gnu")),
    };
    [cc, cxx, if target.os() == Os::MacOs { runner + " ./loader" } else { runner }]
}

/// What `list.esp` shows.
pub const LIST: &str = "9455\nok\n[3]";
