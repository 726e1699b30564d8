//! Output and timing for what a driver follows through the API, where there is no output file.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{Progress, TaskState, locked};
use crate::model::Text;

/// What has been said of each task in this process.
#[derive(Default)]
pub struct ApiProgress(Mutex<HashMap<Text, TaskLog>>);

#[derive(Default)]
struct TaskLog {
    /// The offset of the first line. It is not 0 when an earlier process showed the earlier ones.
    base: Option<u64>,
    lines: Vec<Text>,
    said: HashSet<Text>,
    /// How many lines of each pod's log are in `lines`.
    relayed: HashMap<Text, usize>,
    looked: Option<Instant>,
    began: Option<Instant>,
    ended: bool,
}

impl ApiProgress {
    fn with<T>(&self, task: &Text, change: impl FnOnce(&mut TaskLog) -> T) -> T {
        change(locked(&self.0).entry(task.clone()).or_default())
    }

    /// Adds a line, unless it has been said before. True if it is new.
    pub fn say(&self, task: &Text, line: impl AsRef<str>) -> bool {
        let line = Text::redacted(line);
        self.with(task, |log| {
            let is_new = log.said.insert(line.clone());
            log.lines.extend(is_new.then_some(line));
            is_new
        })
    }

    /// Adds what is new in a log that only grows.
    pub fn relay(&self, task: &Text, source: &Text, lines: &[Text]) {
        self.with(task, |log| {
            let seen = log.relayed.entry(source.clone()).or_default();
            log.lines.extend(lines.iter().skip(*seen).map(Text::redacted));
            *seen = lines.len().max(*seen);
        });
    }

    /// True at most once in each `period`, for what is too costly to do at every poll.
    pub fn is_due(&self, task: &Text, period: Duration) -> bool {
        self.with(task, |log| {
            let due = log.looked.is_none_or(|looked| looked.elapsed() >= period);
            if due {
                log.looked = Some(Instant::now());
            }
            due
        })
    }

    /// The time since this was first asked of the task.
    pub fn age(&self, task: &Text) -> Duration {
        self.with(task, |log| log.began.get_or_insert_with(Instant::now).elapsed())
    }

    pub fn end(&self, task: &Text) {
        self.with(task, |log| log.ended = true);
    }

    pub fn has_ended(&self, task: &Text) -> bool {
        self.with(task, |log| log.ended)
    }

    pub fn progress(&self, task: &Text, state: TaskState, offset: u64) -> Progress {
        self.with(task, |log| {
            let base = *log.base.get_or_insert(offset);
            let shown = usize::try_from(offset.saturating_sub(base)).unwrap_or(usize::MAX);
            let lines = log.lines.iter().skip(shown).cloned().collect();
            Progress::new(state, lines, base + log.lines.len() as u64)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_handed_over_once_whatever_offset_a_resumed_run_brings() {
        let (api_progress, task, pod) = (ApiProgress::default(), Text::new("t"), Text::new("pod"));
        api_progress.say(&task, "created");
        api_progress.relay(&task, &pod, &["a".into()]);
        let first = api_progress.progress(&task, TaskState::Running, 40);
        assert_eq!(first.lines, ["created", "a"]);
        api_progress.say(&task, "created");
        api_progress.relay(&task, &pod, &["a".into(), "a".into()]);
        assert_eq!(api_progress.progress(&task, TaskState::Running, first.offset).lines, ["a"]);
    }
}
