//! The real binary, run by someone with a home directory of their own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::programs::{Group, Process};
use super::{PATIENCE, Terminal, poll, wait_for};

/// This package's binary, or the one that `UPKEEL_TEST_BINARY` names.
fn binary() -> PathBuf {
    let other = std::env::var_os("UPKEEL_TEST_BINARY").map(|path| std::path::absolute(path).unwrap());
    other.unwrap_or_else(|| env!("CARGO_BIN_EXE_upkeel").into())
}

pub struct Operator {
    home: TempDir,
    environment: BTreeMap<OsString, OsString>,
}

impl Operator {
    /// Has no kubeconfig, and of this process's environment only `PATH`.
    pub fn new() -> Self {
        let home = tempfile::Builder::new().prefix("upkeel-home-").tempdir().unwrap();
        let path = home.path().to_owned();
        Self { home, environment: BTreeMap::new() }
            .env("HOME", &path)
            .env("XDG_CONFIG_HOME", path.join("config"))
            .env("XDG_STATE_HOME", path.join("state"))
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("USER", "operator")
            .env("LANG", "C.UTF-8")
            .env("TERM", "xterm-256color")
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.insert(name.into(), value.as_ref().to_owned());
        self
    }

    /// Also the directory that the binary runs in.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn state_directory(&self) -> PathBuf {
        self.home().join("state/upkeel")
    }

    /// Writes a file under the home directory.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        path
    }

    /// Writes upkeel's config file in its usual place.
    pub fn configure(&self, toml: &str) -> PathBuf {
        self.write("config/upkeel/config.toml", toml)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.other_command(binary(), arguments)
    }

    /// Another program in the same environment, where `$UPKEEL` is the binary's path.
    pub fn other_command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&self.environment).env("UPKEEL", binary()).current_dir(self.home());
        command
    }

    /// Runs to the end, with empty input.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.spawn(arguments).finish()
    }

    /// Starts in the background, with its input open.
    pub fn spawn(&self, arguments: &[&str]) -> Running {
        Running::start(self.command(arguments))
    }

    /// Starts in an 80x24 terminal.
    pub fn terminal(&self, arguments: &[&str]) -> Terminal {
        Terminal::open(&self.command(arguments), 80, 24)
    }

    /// Waits for another operator's Lease to lapse, and types the context's name when `resume` asks for it.
    pub fn take_over(&self, resume: &[&str]) -> Running {
        wait_for("the Lease to lapse", || {
            std::thread::sleep(Duration::from_secs(2));
            self.run(resume).exits(1).stdout.contains("take the run over").then_some(())
        });
        let mut running = self.spawn(resume);
        running.send("test\n");
        running
    }
}

pub struct Running {
    process: Process,
    _group: Group,
    output: TempDir,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        // Files, not pipes: a step that outlives upkeel must not keep a reader waiting.
        let output = tempfile::tempdir().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        command.stdin(Stdio::piped()).stdout(file("stdout")).stderr(file("stderr"));
        let group = Group::new();
        group.adopt(&mut command);
        Self { process: Process(command.spawn().unwrap()), _group: group, output }
    }

    #[allow(dead_code, reason = "for the benchmark")]
    pub fn id(&self) -> u32 {
        self.process.0.id()
    }

    /// Writes to its input. It may have ended already.
    pub fn send(&mut self, input: &str) {
        let _ = self.process.0.stdin.as_mut().unwrap().write_all(input.as_bytes());
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    pub fn has_ended(&mut self) -> bool {
        self.process.has_ended()
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    /// Standard output so far, then standard error.
    pub fn output(&self) -> String {
        self.read("stdout") + &self.read("stderr")
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        self.wait_until(text, |running| running.output().contains(text));
    }

    /// Waits for something that the program should bring about, and fails at once if it ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        poll(PATIENCE, || (self.has_ended() || holds(self)).then_some(()));
        assert!(holds(self), "gave up waiting for {what:?}. The output:\n{}", self.output());
    }

    /// Ends its input, and waits for it to end.
    #[track_caller]
    pub fn finish(self) -> Finished {
        self.finish_within(PATIENCE * 3)
    }

    #[track_caller]
    pub fn finish_within(mut self, limit: Duration) -> Finished {
        drop(self.process.0.stdin.take());
        let Some(status) = poll(limit, || self.process.0.try_wait().unwrap()) else {
            panic!("still running after {limit:?}. The output:\n{}", self.output());
        };
        Finished { code: status.code(), stdout: self.read("stdout"), stderr: self.read("stderr") }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path().join(name)).unwrap()).into_owned()
    }
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Standard output, then standard error.
    pub fn output(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "wrong exit status. The output:\n{}", self.output());
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.output().contains(text), "{text:?} is not in the output:\n{}", self.output());
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.output().contains(text), "{text:?} is in the output:\n{}", self.output());
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("not JSON ({error}):\n{}", self.output()))
    }
}
