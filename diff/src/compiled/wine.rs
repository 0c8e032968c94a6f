//! Wine for one worker: an empty prefix in its scratch folder, and a server that ends with it.
//!
//! A usual prefix takes seconds and hundreds of megabytes to make. With `WINEBOOTSTRAPMODE`, Wine
//! takes its DLLs from where it is installed, and a console program needs nothing else.

use crate::worker::watch;
use anyhow::{Context, Result, bail};
use rustix::process::{Signal, set_parent_process_death_signal};
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

pub const CLIENT: &str = "wine";
pub const SERVER: &str = "wineserver";

/// How often to look whether the server is ready, and how many times.
const POLL: (Duration, u32) = (Duration::from_millis(2), 30_000);

/// Without one that keeps running, each program would wait for its own to start and to end.
struct Server {
    process: Child,
    /// The folder of its socket. Some builds of Wine put that outside `TMPDIR`.
    sockets: Option<PathBuf>,
}

/// By their prefixes. A server starts with this locked, so that [`end_servers`] misses none.
static SERVERS: Mutex<BTreeMap<PathBuf, Server>> = Mutex::new(BTreeMap::new());

/// Ends a prefix's server with the thread that uses it.
struct Claim(PathBuf);

thread_local! {
    static CLAIM: Claim = Claim(prefix());
}

impl Drop for Claim {
    fn drop(&mut self) {
        servers().remove(&self.0);
    }
}

fn servers() -> MutexGuard<'static, BTreeMap<PathBuf, Server>> {
    SERVERS.lock().expect("no holder panics")
}

/// For a process that is about to exit: no server can start afterwards.
pub fn end_servers() {
    let mut servers = servers();
    servers.clear();
    std::mem::forget(servers);
}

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
    let (own, mut servers) = (CLAIM.with(|claim| claim.0.clone()), servers());
    let running = servers.remove(&own).and_then(|mut server| server.is_running().then_some(server));
    servers.insert(own, running.map_or_else(Server::start, Ok)?);

    let mut command = in_prefix(CLIENT);
    // A Wine that has no preloader fails to start if the C heap, which Linux puts at a random
    // place, covers the address of Windows's shared page. With this setting there is no heap.
    command.arg(program).env("MALLOC_MMAP_THRESHOLD_", "0");
    Ok(command)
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
        let process = command.spawn().context("cannot start wineserver")?;
        let mut server = Server { process, sockets: None };

        // A program that found no server would start another, which nothing here could end.
        let folder = PathBuf::from(format!("/proc/{}/cwd", server.process.id()));
        for _ in 0..POLL.1 {
            if let Ok(socket) = folder.join("socket").canonicalize()
                && socket.with_file_name("lock").exists()
            {
                server.sockets = Some(socket.with_file_name(""));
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
        matches!(self.process.try_wait(), Ok(None))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        if let Some(folder) = &self.sockets {
            let _ = ["socket", "lock"].map(|name| fs::remove_file(folder.join(name)));
            let _ = fs::remove_dir(folder);
        }
    }
}
