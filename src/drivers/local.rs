//! Tasks that run on this machine and outlive upkeel.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::process::Command;

use super::output::{self, CHUNK};
use super::{Progress, TaskState};

pub const SUPERVISE: &str = include_str!("../../assets/scripts/supervise.sh");

const CLAIM_DEADLINE: Duration = Duration::from_secs(30);

/// A program and its arguments. No shell reads them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LocalCommand {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// Where it runs, if not where upkeel was started.
    pub directory: Option<PathBuf>,
}

impl LocalCommand {
    /// `sh -c SCRIPT NAME ARGS...`: the arguments arrive as `$1` and so on.
    pub fn script(name: &str, script: &str, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let start = ["sh", "-c", script, name].map(String::from);
        Self { argv: start.into_iter().chain(args.into_iter().map(Into::into)).collect(), ..Self::default() }
    }
}

/// A directory with a directory for each task.
#[derive(Clone, Debug)]
pub struct LocalTasks {
    directory: PathBuf,
}

impl LocalTasks {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory: std::path::absolute(&directory).unwrap_or(directory) }
    }

    /// Returns once the id is claimed, by this call or an earlier one.
    pub async fn start(&self, id: &str, job: &LocalCommand) -> anyhow::Result<()> {
        let directory = self.directory.join(checked_id(id)?);
        let claim = directory.join("claim");
        if claim.exists() {
            return Ok(());
        }
        let alive = private_directory(&directory)
            .and_then(|()| File::options().create(true).append(true).read(true).open(directory.join("alive")))
            .and_then(|file| file.lock_shared().map(|()| file))
            .with_context(|| format!("cannot write to {}", directory.display()))?;
        let mut supervisor = {
            let mut command = detached("sh");
            command
                .args(["-c", SUPERVISE, "upkeel-task"])
                .arg(&directory)
                .args(&job.argv)
                .envs(job.env.iter().cloned());
            if let Some(directory) = &job.directory {
                command.current_dir(directory);
            }
            command.stdin(alive).stdout(Stdio::null()).stderr(Stdio::null()).spawn().context("cannot start sh")?
        };
        let deadline = tokio::time::Instant::now() + CLAIM_DEADLINE;
        loop {
            let ended = supervisor.try_wait()?.is_some();
            if claim.exists() {
                tokio::spawn(async move { supervisor.wait().await });
                return Ok(());
            }
            if ended || tokio::time::Instant::now() > deadline {
                bail!("the task could not be recorded in {}: is the disk full?", directory.display());
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub fn poll(&self, id: &str, offset: u64) -> anyhow::Result<Progress> {
        let directory = self.directory.join(checked_id(id)?);
        let read = || {
            // The state is read first, so that an ended task's output is complete.
            let state = state(&directory)?;
            let mut bytes = Vec::new();
            if let Some(mut file) = if_present(File::open(directory.join("output")))? {
                file.seek(SeekFrom::Start(offset))?;
                file.take(CHUNK as u64).read_to_end(&mut bytes)?;
            }
            io::Result::Ok(output::progress(state, &bytes, offset, bytes.len() == CHUNK))
        };
        read().with_context(|| format!("cannot read {}", directory.display()))
    }
}

fn state(directory: &Path) -> io::Result<TaskState> {
    if !directory.join("claim").try_exists()? {
        return Ok(TaskState::Unclaimed);
    }
    // The lock is tried before the status is read: a task writes its status and then lets go.
    let alive = match if_present(File::open(directory.join("alive")))?.map(|file| file.try_lock()) {
        Some(Err(TryLockError::WouldBlock)) => true,
        Some(Err(TryLockError::Error(error))) => return Err(error),
        Some(Ok(())) | None => false,
    };
    Ok(match if_present(fs::read_to_string(directory.join("exit")))?.and_then(|text| text.trim().parse().ok()) {
        Some(status) => TaskState::Exited(status),
        None if alive => TaskState::Running,
        None => TaskState::Vanished(
            "it began on this machine and left no exit status: it was killed, the machine restarted or the disk is full"
                .into(),
        ),
    })
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn private_directory(directory: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

/// An id names a directory, and may have come from the run's record in the cluster.
pub fn checked_id(id: &str) -> anyhow::Result<&str> {
    ensure!(!id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'), "`{id}` is not a task's id");
    Ok(id)
}

/// A command that the terminal's signals do not reach and, where `setsid` exists, that cannot prompt on it.
pub fn detached(program: impl AsRef<OsStr>) -> Command {
    static SETSID: LazyLock<Option<PathBuf>> = LazyLock::new(|| find_program("setsid"));
    match &*SETSID {
        Some(setsid) => {
            let mut command = Command::new(setsid);
            command.arg(program);
            command
        }
        None => {
            let mut command = Command::new(program);
            command.process_group(0);
            command
        }
    }
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|directory| directory.join(name)).find(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::process::{Pid, Signal, kill_process, kill_process_group};

    async fn until(tasks: &LocalTasks, id: &str, done: impl Fn(&Progress) -> bool) -> Progress {
        for _ in 0..3000 {
            let progress = tasks.poll(id, 0).unwrap();
            if done(&progress) {
                return progress;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        panic!("{:?}", tasks.poll(id, 0));
    }

    fn ended(progress: &Progress) -> bool {
        progress.state != TaskState::Running
    }

    /// Starts a task that runs until `go` exists, and gives its supervisor.
    async fn waiting(tasks: &LocalTasks, go: &Path) -> Pid {
        let script = r#"echo "$PPID"; until [ -e "$1" ] || [ ! -d "${1%/*}" ]; do sleep 0.05; done"#;
        tasks.start("a", &LocalCommand::script("t", script, [go.to_str().unwrap()])).await.unwrap();
        let progress = until(tasks, "a", |progress| !progress.lines.is_empty()).await;
        Pid::from_raw(progress.lines[0].parse().unwrap()).unwrap()
    }

    #[tokio::test]
    async fn of_many_starts_one_runs() {
        let directory = tempfile::tempdir().unwrap();
        let tasks = LocalTasks::new(directory.path().join("tasks"));
        assert_eq!(tasks.poll("a", 0).unwrap().state, TaskState::Unclaimed);
        let job = LocalCommand::script("t", r#"echo "$1"; echo err >&2; exit 3"#, ["$(id); '"]);
        futures::future::try_join_all((0..8).map(|_| tasks.start("a", &job))).await.unwrap();
        until(&tasks, "a", ended).await;
        tasks.start("a", &job).await.unwrap();
        let progress = until(&tasks, "a", ended).await;
        assert_eq!((progress.state, progress.lines), (TaskState::Exited(3), vec!["$(id); '".into(), "err".into()]));
    }

    #[tokio::test]
    async fn a_hang_up_does_not_end_it() {
        let directory = tempfile::tempdir().unwrap();
        let (tasks, go) = (LocalTasks::new(directory.path().into()), directory.path().join("go"));
        kill_process_group(waiting(&tasks, &go).await, Signal::HUP).unwrap();
        fs::write(go, "").unwrap();
        assert_eq!(until(&tasks, "a", ended).await.state, TaskState::Exited(0));
    }

    #[tokio::test]
    async fn it_has_vanished_only_once_its_command_is_gone_too() {
        let directory = tempfile::tempdir().unwrap();
        let (tasks, go) = (LocalTasks::new(directory.path().into()), directory.path().join("go"));
        kill_process(waiting(&tasks, &go).await, Signal::KILL).unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert_eq!(tasks.poll("a", 0).unwrap().state, TaskState::Running);
        fs::write(go, "").unwrap();
        assert!(matches!(until(&tasks, "a", ended).await.state, TaskState::Vanished(_)));
    }

    #[tokio::test]
    async fn a_start_that_died_before_its_process_began_claimed_nothing() {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("a")).unwrap();
        fs::write(directory.path().join("a/alive"), "").unwrap();
        let tasks = LocalTasks::new(directory.path().into());
        assert_eq!(tasks.poll("a", 0).unwrap().state, TaskState::Unclaimed);
        tasks.start("a", &LocalCommand::script("t", "true", [""])).await.unwrap();
        assert_eq!(until(&tasks, "a", ended).await.state, TaskState::Exited(0));
    }

    #[test]
    fn an_id_cannot_name_another_directory() {
        assert!(LocalTasks::new("/nowhere".into()).poll("../x", 0).is_err());
    }
}
