//! Finding the installed programs, and keeping them from outliving a test.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Condvar, Mutex};

use rustix::process::{Pid, Signal, kill_process};

/// The version that most tests upgrade from.
pub const OLD: &str = "v1.33.4";
/// The version that most tests upgrade to.
pub const NEW: &str = "v1.34.3";

/// The path of `kubectl`, `kube-apiserver` and so on at a version, as `tests/install` left it.
pub fn program(version: &str, name: &str) -> PathBuf {
    let from_env = |name| std::env::var_os(name).map(PathBuf::from);
    let root = from_env("UPKEEL_TEST_PROGRAMS").unwrap_or_else(|| {
        from_env("XDG_CACHE_HOME").unwrap_or_else(|| from_env("HOME").unwrap().join(".cache")).join("upkeel-tests")
    });
    let version = version.trim_start_matches('v');
    let path = root.join(version).join("bin").join(name);
    assert!(path.exists(), "{} is missing: run tests/install {version}", path.display());
    path
}

/// A program that upkeel drives and that no package has, by the variable that holds its path. Without it, this says
/// what is done `instead`.
pub fn real_program(variable: &str, instead: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).map(|path| std::path::absolute(path).unwrap());
    if path.is_none() {
        // Past the test runner's capture, so that a passing run says it too.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let note = format!("{variable} is not set, so {test} {instead}\n");
        std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
    }
    path
}

/// A free loopback port below the ephemeral range, so that no client takes it while its server restarts.
pub fn free_port() -> u16 {
    loop {
        let port = fastrand::u16(15_000..32_000);
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// A control plane takes a whole core to start and little afterwards, so many may run and few start at once.
pub struct StartingTurn;

static STARTING: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

impl StartingTurn {
    pub fn wait() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        *STARTING.1.wait_while(STARTING.0.lock().unwrap(), |starting| *starting >= cores).unwrap() += 1;
        Self
    }
}

impl Drop for StartingTurn {
    fn drop(&mut self) {
        *STARTING.0.lock().unwrap() -= 1;
        STARTING.1.notify_one();
    }
}

/// A process group whose leader kills it once this process has gone, however it went.
pub struct Group {
    leader: Child,
}

impl Group {
    pub fn new() -> Self {
        let leader = Command::new("sh")
            .args(["-c", "trap '' HUP; read -r _; kill -KILL 0"])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { leader }
    }

    pub fn adopt(&self, command: &mut Command) {
        command.process_group(i32::try_from(self.leader.id()).unwrap());
    }

    /// Starts a server, with its output appended to `log`.
    pub fn start(&self, program: &Path, arguments: &[String], log: &Path) -> Process {
        let output = File::options().create(true).append(true).open(log).unwrap();
        let mut command = Command::new(program);
        command.args(arguments).env_clear().stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        // Memory is cheaper here than the collector's processor time.
        command.env("GOGC", "400").env("GOMEMLIMIT", "14GiB");
        command.envs(std::env::var_os("GOMAXPROCS").map(|threads| ("GOMAXPROCS", threads)));
        self.adopt(&mut command);
        Process(command.spawn().unwrap())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Waiting closes the leader's input, which is its cue.
        let _ = self.leader.wait();
    }
}

/// A child that is killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
