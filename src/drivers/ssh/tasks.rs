//! Tasks on nodes. One command streams each task's output, so polling costs no login and no sudo.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::Ssh;
use super::login::Connection;
use crate::drivers::artifacts::Artifact;
use crate::drivers::local::{SUPERVISE, checked_id};
use crate::drivers::output::{self, CHUNK};
use crate::drivers::script::Script;
use crate::drivers::{Progress, StepNode, TaskState, locked};
use crate::model::Text;

const TASK: Script = Script::new("task.sh", &[include_str!("../../../assets/scripts/task.sh")]);

/// The node sends a frame each second, so this much silence is a dead connection.
const SILENCE: Duration = Duration::from_secs(30);
/// The least time between two logins for one task.
const RECONNECT_AFTER: Duration = Duration::from_secs(2);
const START_DEADLINE: Duration = Duration::from_secs(60);
const COPY_DEADLINE: Duration = Duration::from_secs(2 * 3600);

/// A task as its node last told of it.
#[derive(Clone, Debug, PartialEq)]
struct RemoteStatus {
    state: TaskState,
    /// The node has started again since the task began.
    rebooted: bool,
    more_output: bool,
}

type Frame = (RemoteStatus, Vec<u8>);

#[derive(Default)]
pub struct TaskStream {
    frames: Option<mpsc::Receiver<anyhow::Result<Frame>>>,
    /// When the last connection ended, and with what.
    ended: Option<(Instant, Result<RemoteStatus, String>)>,
    status: Option<RemoteStatus>,
    /// Output not yet handed over, and the offset of its first byte.
    unread: Vec<u8>,
    offset: u64,
}

/// A task whose files are still on their way. It is claimed only once they have arrived, so a copy that was cut
/// short is simply made again.
pub struct Copying {
    state: TaskState,
    lines: Vec<Text>,
}

impl Ssh {
    /// Copies the artifacts to `$ARTIFACTS` on the node, then starts the script unless the id is claimed.
    pub async fn start(&self, id: &Text, node: &StepNode, script: &Script, files: Vec<Artifact>) -> anyhow::Result<()> {
        let start = TASK.args(["start", checked_id(id)?, SUPERVISE, &script.text()]);
        if files.is_empty() {
            return self.claim(id, node, &start).await;
        }
        let mut copies = locked(&self.copies);
        if !copies.contains_key(id) {
            copies.insert(id.clone(), Copying { state: TaskState::Running, lines: Vec::new() });
            tokio::spawn(self.clone().copy_then_claim(id.clone(), node.clone(), files, start));
        }
        Ok(())
    }

    async fn claim(&self, id: &Text, node: &StepNode, start: &Script) -> anyhow::Result<()> {
        let answer = self.run(node, start, START_DEADLINE).await;
        // Whatever the answer, what was known before it no longer holds.
        locked(&self.watches).remove(id);
        answer.and_then(super::ScriptOutput::succeeded).with_context(|| format!("on {}", node.name))
    }

    async fn copy_then_claim(self, id: Text, node: StepNode, files: Vec<Artifact>, start: Script) {
        let tell = |line: String, state: TaskState| {
            if let Some(copying) = locked(&self.copies).get_mut(&id) {
                copying.lines.push(Text::redacted(line));
                copying.state = state;
            }
        };
        let work = async {
            let _turn = self.copy_turn.lock().await;
            for file in &files {
                tell(format!("copying {} to {}", file.name, node.name), TaskState::Running);
                self.copy(&node, file).await.with_context(|| format!("cannot copy {}", file.name))?;
            }
            self.claim(&id, &node, &start).await
        };
        match work.await {
            Ok(()) => drop(locked(&self.copies).remove(&id)),
            Err(error) => tell(format!("error: {error:#}"), TaskState::Exited(1)),
        }
    }

    async fn copy(&self, node: &StepNode, file: &Artifact) -> anyhow::Result<()> {
        if self.run(node, &TASK.args(["has", &file.name, &file.sha256]), COPY_DEADLINE).await?.status == 0 {
            return Ok(());
        }
        let receive = TASK.args(["receive", &file.name, &file.sha256]).text();
        let contents = tokio::fs::File::open(&file.path).await?;
        self.ask(node, &receive, contents, Connection::Shared, COPY_DEADLINE).await?.succeeded()
    }

    pub async fn poll(&self, id: &Text, node: &StepNode, offset: u64) -> anyhow::Result<Progress> {
        Ok(self.poll_across_reboot(id, node, offset).await?.0)
    }

    /// Also tells whether the node has started again since the task began.
    pub async fn poll_across_reboot(
        &self,
        id: &Text,
        node: &StepNode,
        offset: u64,
    ) -> anyhow::Result<(Progress, bool)> {
        if let Some(Copying { state, lines }) = locked(&self.copies).get_mut(id) {
            return Ok((Progress::new(state.clone(), std::mem::take(lines), offset), false));
        }
        let watch = Arc::clone(locked(&self.watches).entry(checked_id(id)?.into()).or_default());
        let mut watch = watch.lock().await;
        if watch.offset != offset {
            *watch = TaskStream { offset, ..TaskStream::default() };
        }
        if watch.frames.is_none() && watch.ended.as_ref().is_none_or(|(at, _)| at.elapsed() >= RECONNECT_AFTER) {
            *watch = TaskStream { frames: Some(self.follow(id, node, offset)), offset, ..TaskStream::default() };
        }
        let status = watch.catch_up().await.with_context(|| format!("on {}", node.name))?;
        let progress = output::progress(status.state, &watch.unread, offset, status.more_output);
        watch.unread.drain(..(progress.offset - offset) as usize);
        watch.offset = progress.offset;
        Ok((progress, status.rebooted))
    }

    fn follow(&self, id: &Text, node: &StepNode, offset: u64) -> mpsc::Receiver<anyhow::Result<Frame>> {
        let (sender, frames) = mpsc::channel(8);
        let (login, node) = (Arc::clone(&self.login), node.clone());
        let script = TASK.arg("watch").arg(id).arg(offset).text();
        tokio::spawn(async move {
            let stream = async {
                let mut shell = login.shell(&node, &script, Connection::Shared).await?;
                shell.input = None;
                loop {
                    let frame =
                        match timeout(SILENCE, read_frame(&mut shell.output)).await.context("the node fell silent")? {
                            Ok(frame) => frame,
                            Err(error) => return Err(shell.end().await.1.last().map_or(error, |why| anyhow!("{why}"))),
                        };
                    let last = frame.0.is_last();
                    // Nobody has polled for minutes: the next poll will connect again.
                    if sender.send_timeout(Ok(frame), Duration::from_secs(120)).await.is_err() || last {
                        return Ok(());
                    }
                }
            };
            if let Err(error) = stream.await {
                let _ = sender.send(Err(error)).await;
            }
        });
        frames
    }
}

impl TaskStream {
    /// Takes in the frames that have come, waiting only for a connection's first.
    async fn catch_up(&mut self) -> anyhow::Result<RemoteStatus> {
        while let Some(frames) = &mut self.frames
            && self.unread.len() < CHUNK
        {
            let next = match frames.try_recv() {
                Err(mpsc::error::TryRecvError::Empty) if self.status.is_some() => break,
                Err(mpsc::error::TryRecvError::Empty) => frames.recv().await,
                other => other.ok(),
            };
            let end = match next.unwrap_or_else(|| Err(anyhow!("the connection closed"))) {
                Ok((status, bytes)) => {
                    self.unread.extend(bytes);
                    self.status = Some(status.clone());
                    status.is_last().then_some(Ok(status))
                }
                Err(error) => Some(Err(format!("{error:#}"))),
            };
            if let Some(end) = end {
                self.frames = None;
                self.ended = Some((Instant::now(), end));
            }
        }
        match &self.ended {
            Some((_, end)) => end.clone().map_err(anyhow::Error::msg),
            None => self.status.clone().context("no word from the node yet"),
        }
    }
}

impl RemoteStatus {
    fn is_last(&self) -> bool {
        self.state != TaskState::Running && !self.more_output
    }
}

async fn read_frame(stream: &mut (impl AsyncBufRead + Unpin)) -> anyhow::Result<Frame> {
    let mut header = String::new();
    (&mut *stream).take(200).read_line(&mut header).await?;
    if !header.ends_with('\n') {
        bail!("the connection closed");
    }
    let (length, status) =
        parse_header(&header).with_context(|| format!("unexpected answer `{}`", Text::new(&header)))?;
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).await?;
    Ok((status, bytes))
}

fn parse_header(header: &str) -> Option<(usize, RemoteStatus)> {
    let mut words = header.split_whitespace();
    let length = words.next()?.parse().ok().filter(|length| *length <= CHUNK)?;
    let (more_output, state, rebooted) = (words.next()? == "more", words.next()?, words.next() == Some("rebooted"));
    let state = match state {
        "unclaimed" => TaskState::Unclaimed,
        "running" => TaskState::Running,
        "vanished" if rebooted => TaskState::Vanished("the node restarted while it ran".into()),
        "vanished" => {
            TaskState::Vanished("it left no exit status on the node: it was killed or the disk is full".into())
        }
        status => TaskState::Exited(status.parse().ok()?),
    };
    Some((length, RemoteStatus { state, rebooted, more_output }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::script::quote;
    use proptest::prelude::*;

    #[test]
    fn a_header_tells_the_state_and_a_reboot() {
        let status = RemoteStatus { state: TaskState::Exited(3), rebooted: true, more_output: false };
        assert_eq!(parse_header("12 last 3 rebooted\n"), Some((12, status)));
        assert_eq!(parse_header("0 last unclaimed\n").unwrap().1.state, TaskState::Unclaimed);
        assert_eq!(parse_header("99999999999 last running same-boot\n"), None);
    }

    proptest! {
        #[test]
        fn no_header_asks_for_more_than_a_chunk(header in r"[0-9]{0,25} (more|last|.*) (running|-?[0-9]{1,12}|.*)") {
            prop_assert!(parse_header(&header).is_none_or(|(length, _)| length <= CHUNK));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(16))]

        /// The output looks like headers, and may take several frames.
        #[test]
        fn the_frames_of_the_real_script_add_up_to_the_output_and_its_status(
            (piece, times) in ("(0 last 0\n|[ -~\n]){1,9}", 0..20_000usize),
            (offset, status) in (0..99usize, 0..256),
        ) {
            let (state, output) = (tempfile::tempdir().unwrap(), piece.repeat(times));
            let task = state.path().join("tasks/id");
            std::fs::create_dir_all(task.join("claim")).unwrap();
            for (file, contents) in [("alive", ""), ("output", &output), ("exit", &format!("{status}\n"))] {
                std::fs::write(task.join(file), contents).unwrap();
            }
            let elsewhere = format!("STATE={}", quote(state.path().to_str().unwrap()));
            let script = TASK.args(["watch", "id"]).arg(offset).text_with(&elsewhere);
            let sent = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;

            let (mut stream, mut received) = (sent.as_slice(), Vec::new());
            let last = loop {
                let (status, bytes) = futures::executor::block_on(read_frame(&mut stream)).unwrap();
                received.extend(bytes);
                if status.is_last() {
                    break status;
                }
            };
            prop_assert_eq!((last.state, stream.len()), (TaskState::Exited(status), 0));
            prop_assert!(received == output.get(offset..).unwrap_or_default().as_bytes());
        }
    }
}
