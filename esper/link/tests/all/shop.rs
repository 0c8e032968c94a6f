//! Compilers, a folder to work in, and a way to run what was linked.

use esper_ir::{Code, Diagnostics, Os, Target};
use esper_link::{DeclaredLibrary, Input, Kind, Linked, Options};
use esper_testing::{has, require};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol};
use std::cell::Cell;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{OnceLock, RwLock};
use tempfile::TempDir;

/// `_start` runs `main` on the bare kernel, `_start_dynamic` through the C library.
const START: &str = r#"
#ifdef __x86_64__
.section .text._start, "ax"
.globl _start
_start: call main; mov %eax, %edi; mov $231, %eax; syscall
.size _start, . - _start
.section .text._start_dynamic, "ax"
.globl _start_dynamic
_start_dynamic: mov %rdx, %r9; pop %rsi; mov %rsp, %rdx; and $-16, %rsp; push %rax; push %rsp
  xor %r8d, %r8d; xor %ecx, %ecx; mov main@GOTPCREL(%rip), %rdi; call __libc_start_main
#else
.section .text._start, "ax"
.globl _start
_start: bl main; mov x8, 94; svc 0
.size _start, . - _start
.section .text._start_dynamic, "ax"
.globl _start_dynamic
_start_dynamic: mov x5, x0; ldr x1, [sp]; add x2, sp, 8; mov x6, sp; mov x3, 0; mov x4, 0
  adrp x0, :got:main; ldr x0, [x0, :got_lo12:main]; bl __libc_start_main
#endif
"#;

const WINDOWS_START: &str = "int main(); __declspec(dllimport) void ExitProcess(int);
    void mainCRTStartup() { ExitProcess(main()); }";

pub const MINGW: &str = "x86_64-w64-mingw32-gcc";

/// A child that starts while a program is being written would hold it open, and so unrunnable.
static WRITING: RwLock<()> = RwLock::new(());

/// The exit status, or -1 for a signal, and the standard output.
pub fn output(command: &mut Command) -> (i32, String) {
    let child = {
        let _no_writer = WRITING.read().unwrap();
        command.stdout(std::process::Stdio::piped()).spawn().unwrap()
    };
    let output = child.wait_with_output().unwrap();
    (output.status.code().unwrap_or(-1), String::from_utf8_lossy(&output.stdout).into_owned())
}

#[derive(Clone)]
pub struct File {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl File {
    pub fn input(&self) -> Input<'_> {
        Input { name: &self.name, bytes: &self.bytes }
    }
}

pub struct Shop {
    pub target: Target,
    compiler: &'static [&'static str],
    folder: TempDir,
    count: Cell<u32>,
}

impl Shop {
    fn new(target: Target, compiler: &'static [&'static str]) -> Option<Shop> {
        let tools: &[&str] = match target.os() {
            Os::Windows => &["wine", MINGW, "llvm-objdump-22"],
            Os::MacOs => &["ld64.lld-22", "llvm-objdump-22"],
            _ => &[],
        };
        let can_run = tools.iter().all(|tool| has(tool))
            && (target.arch() == Target::HOST.arch()
                || has("qemu-aarch64") && has("aarch64-linux-gnu-gcc"));
        let folder = TempDir::new().unwrap();
        (can_run && has(compiler[0])).then(|| Shop { target, compiler, folder, count: 0.into() })
    }

    pub fn host() -> Shop {
        Shop::new(Target::HOST, &["cc"]).unwrap()
    }

    pub fn arm64() -> Option<Shop> {
        match Target::HOST {
            Target::Arm64Linux => None,
            _ => Shop::new(Target::Arm64Linux, &["aarch64-linux-gnu-gcc"]),
        }
    }

    /// One compiler for each target.
    pub fn targets() -> impl Iterator<Item = Shop> {
        [Some(Shop::host()), Shop::arm64()].into_iter().flatten()
    }

    /// Both gcc and clang for each target.
    pub fn compilers() -> impl Iterator<Item = Shop> {
        let native = Shop::new(Target::HOST, &["clang-22"]);
        let cross = Shop::new(Target::Arm64Linux, &["clang-22", "--target=aarch64-linux-gnu"]);
        Shop::targets().chain(native).chain(cross)
    }

    pub fn mingw() -> Option<Shop> {
        Shop::new(Target::X86_64Windows, &[MINGW])
    }

    /// Both gcc and clang for Windows.
    pub fn windows() -> impl Iterator<Item = Shop> {
        let clang = Shop::new(Target::X86_64Windows, &["clang-22", "--target=x86_64-w64-mingw32"]);
        Shop::mingw().into_iter().chain(clang)
    }

    /// clang for both processors.
    pub fn macos() -> impl Iterator<Item = Shop> {
        let arm64 = Shop::new(Target::Arm64MacOs, &["clang-22", "--target=arm64-apple-macos11"]);
        let x86_64 =
            Shop::new(Target::X86_64MacOs, &["clang-22", "--target=x86_64-apple-macos10.15"]);
        [arm64, x86_64].into_iter().flatten()
    }

    /// The harness's stand-in for macOS, which runs the executable that it is given.
    fn loader(&self) -> Command {
        static BUILT: [OnceLock<File>; 2] = [OnceLock::new(), OnceLock::new()];
        let is_native = self.target.arch() == Target::HOST.arch();
        let built = BUILT[usize::from(is_native)].get_or_init(|| {
            let source = esper_testing::repository("diff/src/compiled/loader/loader.c");
            let compiler = if is_native { "cc" } else { "aarch64-linux-gnu-gcc" };
            self.tool(&[compiler, "-static", source.to_str().unwrap(), "-lm", "-o", "loader"]);
            self.load("loader")
        });
        let loader = self.save("loader", &built.bytes);
        let mut command = Command::new(if is_native { "env" } else { "qemu-aarch64" });
        command.arg(loader);
        command
    }

    /// What a tool of LLVM 22 says of a file, in which it must find nothing to warn of.
    pub fn inspect(&self, command: &str, bytes: &[u8]) -> String {
        self.save("inspected", bytes);
        let (tool, arguments) = command.split_once(' ').unwrap();
        let script = format!("{tool}-22 {arguments} inspected 2>warnings; echo $? >>warnings");
        let text = self.tool(&["sh", "-c", &script]);
        assert_eq!(String::from_utf8_lossy(&self.load("warnings").bytes), "0\n", "{command}");
        text
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn save(&self, name: &str, bytes: &[u8]) -> PathBuf {
        use std::os::unix::fs::PermissionsExt;
        let _no_child = WRITING.write().unwrap();
        fs::write(self.path(name), bytes).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        self.path(name)
    }

    pub fn load(&self, name: &str) -> File {
        File { name: name.to_owned(), bytes: fs::read(self.path(name)).unwrap() }
    }

    /// Runs a tool in the folder; it must succeed.
    pub fn tool(&self, command: &[&str]) -> String {
        let (status, text) =
            output(Command::new(command[0]).args(&command[1..]).current_dir(&self.folder));
        assert_eq!(status, 0, "{command:?}: {text}");
        text
    }

    pub fn cc(&self, arguments: &str) -> String {
        self.tool(&[self.compiler, &arguments.split_whitespace().collect::<Vec<_>>()].concat())
    }

    /// Compiles with a section per definition. `name` ends in `.c`, `.cc` or `.S`.
    pub fn compile(&self, name: &str, flags: &str, source: &str) -> File {
        self.save(name, source.as_bytes());
        let object = format!("{}.o", name.split('.').next().unwrap());
        self.cc(&format!("-c -w -ffunction-sections -fdata-sections {flags} {name} -o {object}"));
        self.load(&object)
    }

    /// Whether it compiles C++, and has that language's library unless it is for macOS.
    pub fn has_cpp(&self) -> bool {
        let mut command = Command::new(self.compiler[0]);
        command.args(&self.compiler[1..]).args(["-fsyntax-only", "-xc++", "/dev/null"]);
        let has_library = || self.cc("-print-file-name=libstdc++.a").starts_with('/');
        let has_all = output(command.stderr(std::process::Stdio::null())).0 == 0
            && (self.target.os() == Os::MacOs || has_library());
        require(has_all, &format!("C++ for {}", self.compiler.join(" ")))
    }

    /// Compiles C to `1.o`, `2.o` and so on.
    pub fn c(&self, source: &str) -> File {
        self.count.set(self.count.get() + 1);
        self.compile(&format!("{}.c", self.count.get()), "", source)
    }

    pub fn archive(&self, name: &str, members: &[&File]) -> File {
        let mut command =
            vec![if self.target.os() == Os::Linux { "ar" } else { "llvm-ar-22" }, "rcs", name];
        command.extend(members.iter().map(|member| member.name.as_str()));
        self.tool(&command);
        self.load(name)
    }

    pub fn start(&self) -> &'static File {
        static BUILT: [OnceLock<File>; Target::ALL.len()] = [const { OnceLock::new() }; _];
        BUILT[self.target as usize].get_or_init(|| match self.target.os() {
            Os::Windows => self.compile("start.c", "", WINDOWS_START),
            Os::MacOs => self.compile("start.c", "", ""),
            _ => self.compile("start.S", "", START),
        })
    }

    /// Options for an executable that starts in [`START`], with these `-l` names.
    pub fn options(&self, libraries: &[&str]) -> Options {
        let symbols = vec!["__libc_start_main".to_owned()];
        Options {
            libraries: libraries.iter().map(|&name| name.to_owned()).collect(),
            search_paths: vec![self.folder.path().to_owned()],
            run_paths: vec!["$ORIGIN".to_owned()],
            dynamic_entry: Some("_start_dynamic".to_owned()),
            declared: vec![DeclaredLibrary { soname: "libc.so.6".to_owned(), symbols }],
            ..Options::new(self.target, Kind::Executable)
        }
    }

    pub fn link_with(&self, files: &[&File], options: &Options) -> Result<Linked, Diagnostics> {
        link(&[files, &[self.start()]].concat(), options)
    }

    pub fn link(&self, files: &[&File], libraries: &[&str]) -> Result<Linked, Diagnostics> {
        self.link_with(files, &self.options(libraries))
    }

    /// Links a shared library, and saves it as `name`.
    pub fn library(&self, name: &str, files: &[&File], libraries: &[&str]) -> Linked {
        let soname = Some(name.to_owned());
        let options = Options { kind: Kind::SharedLibrary, soname, ..self.options(libraries) };
        let linked = link(files, &options).unwrap();
        self.save(name, &linked.bytes);
        linked
    }

    pub fn run(&self, linked: &Linked) -> (i32, String) {
        let name = if self.target.os() == Os::Windows { "program.exe" } else { "program" };
        self.save(name, &linked.bytes);
        self.run_saved(name)
    }

    pub fn run_saved(&self, name: &str) -> (i32, String) {
        let mut command = Command::new(self.path(name));
        if self.target.os() == Os::Windows {
            fs::create_dir_all(self.path("wine")).unwrap();
            command = Command::new("wine");
            command.arg(self.path(name)).env("WINEPREFIX", self.path("wine"));
            command
                .stderr(std::process::Stdio::null())
                .env("TMPDIR", self.folder.path())
                .envs(esper_testing::WINE_SETTINGS);
        } else if self.target.os() == Os::MacOs {
            command = self.loader();
            command.arg(self.path(name));
        } else if self.target != Target::HOST {
            command = Command::new("qemu-aarch64");
            command.args(["-L", "/usr/aarch64-linux-gnu"]).arg(self.path(name));
        }
        output(command.current_dir(&self.folder).env("GREETING", "hello"))
    }

    pub fn status(&self, files: &[&File], libraries: &[&str]) -> i32 {
        self.run(&self.link(files, libraries).unwrap()).0
    }
}

pub fn link(files: &[&File], options: &Options) -> Result<Linked, Diagnostics> {
    let inputs: Vec<_> = files.iter().map(|file| file.input()).collect();
    esper_link::link(&inputs, options)
}

pub fn parse(linked: &Linked) -> ElfFile64<'_, LittleEndian> {
    ElfFile64::parse(&*linked.bytes).unwrap()
}

pub fn defines(linked: &Linked, name: &str) -> bool {
    let file = object::File::parse(&*linked.bytes).unwrap();
    file.symbol_by_name(name).is_some_and(|symbol| !symbol.is_undefined())
}

/// The link fails with this code first, and the message holds each of the words.
#[track_caller]
pub fn assert_refused(result: Result<Linked, Diagnostics>, code: Code, words: &[&str]) {
    let errors = result.map(|_| "a link").unwrap_err();
    assert_eq!(errors[0].code, code, "{errors}");
    for word in words {
        assert!(errors[0].message.contains(word), "'{word}' is not in: {errors}");
    }
}
