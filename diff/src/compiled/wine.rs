//! Wine for one worker: an empty prefix in its scratch folder, and a server that ends with it.
//!
//! A usual prefix takes seconds and hundreds of megabytes to make. With `WINEBOOTSTRAPMODE`, Wine
//! takes its DLLs from where it is installed, and a console program needs nothing else.

use crate::worker::watch;
use anyhow::{Context, Result, bail};
use rustix::process::{Signal, set_parent_process_death_signal};
use std::cell::RefCell;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

pub const CLIENT: &str = "wine";
pub const SERVER: &str = "wineserver";

/// How often to look whether the server is ready, and how many times.
const POLL: (Duration, u32) = (Duration::from_millis(2), 30_000);

/// Without one that keeps running, each program would wait for its own to start and to end.
struct Server(Child);

thread_local! {
    static OWN_SERVER: RefCell<Option<Server>> = const { RefCell::new(None) };
}

/// Where the servers have their sockets. Some builds of Wine put them outside `TMPDIR`.
static SOCKET_FOLDERS: Mutex<Vec<(u32, PathBuf)>> = Mutex::new(Vec::new());

fn prefix() -> PathBuf {
    watch::scratch().join("wine")
}

fn in_prefix(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("WINEPREFIX", prefix()).env("TMPDIR", prefix()).env_remove("WINEARCH");
    command.env("WINEBOOTSTRAPMODE", "1").env("WINEDEBUG", "-all");
    command.env("WINEDLLOVERRIDES", "wineboot.exe=d;winedbg.exe=d");
    command
}

pub fn command(program: &Path) -> Result<Command> {
    OWN_SERVER.with_borrow_mut(|server| {
        if !server.as_mut().is_some_and(Server::is_running) {
            *server = Some(Server::start()?);
        }
        let mut command = in_prefix(CLIENT);
        // A Wine that has no preloader fails to start if the C heap, which Linux puts at a random
        // place, covers the address of Windows's shared page. With this setting there is no heap.
        command.arg(program).env("MALLOC_MMAP_THRESHOLD_", "0");
        Ok(command)
    })
}

impl Server {
    fn start() -> Result<Server> {
        let _ = fs::remove_dir_all(prefix());
        fs::create_dir(prefix()).context("cannot make a prefix for Wine")?;
        let mut command = in_prefix(SERVER);
        command.args(["--foreground", "--persistent"]).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let mut server = Server(command.spawn().context("cannot start wineserver")?);

        // A program that found no server would start another, which nothing here could end.
        let folder = PathBuf::from(format!("/proc/{}/cwd", server.0.id()));
        for _ in 0..POLL.1 {
            if let Ok(socket) = folder.join("socket").canonicalize()
                && socket.with_file_name("lock").exists()
            {
                let mut folders = SOCKET_FOLDERS.lock().expect("no holder panics");
                folders.push((server.0.id(), socket.with_file_name("")));
                return Ok(server);
            }
            if !server.is_running() {
                break;
            }
            std::thread::sleep(POLL.0);
        }
        bail!("wineserver does not start")
    }

    fn is_running(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
        remove_sockets_of(|server| server == self.0.id());
    }
}

fn remove_sockets_of(is_chosen: impl Fn(u32) -> bool) {
    let mut folders = SOCKET_FOLDERS.lock().expect("no holder panics");
    for (_, folder) in folders.extract_if(.., |(server, _)| is_chosen(*server)) {
        let _ = ["socket", "lock"].map(|name| fs::remove_file(folder.join(name)));
        let _ = fs::remove_dir(folder);
    }
}

/// For a process that is about to exit, which ends its servers.
pub fn remove_sockets() {
    remove_sockets_of(|_| true);
}
