//! Output and timing for what a driver follows through the API, where there is no output file.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{Progress, TaskState, locked};
use crate::model::Text;

/// What has been said of each task in this process.
#[derive(Default)]
pub struct Narration(Mutex<HashMap<Text, Story>>);

#[derive(Default)]
struct Story {
    /// The offset of the first line. It is not 0 when an earlier process began the telling.
    base: Option<u64>,
    lines: Vec<Text>,
    said: HashSet<Text>,
    /// How many lines of each log are in `lines`.
    logs: HashMap<Text, usize>,
    looked: Option<Instant>,
    began: Option<Instant>,
    ended: bool,
}

impl Narration {
    fn with<T>(&self, task: &Text, change: impl FnOnce(&mut Story) -> T) -> T {
        change(locked(&self.0).entry(task.clone()).or_default())
    }

    /// Adds a line, unless it has been said before. True if it is new.
    pub fn say(&self, task: &Text, line: impl AsRef<str>) -> bool {
        let line = Text::redacted(line);
        self.with(task, |story| {
            let is_new = story.said.insert(line.clone());
            story.lines.extend(is_new.then_some(line));
            is_new
        })
    }

    /// Adds what is new in a log that only grows.
    pub fn relay(&self, task: &Text, source: &Text, log: &[Text]) {
        self.with(task, |story| {
            let seen = story.logs.entry(source.clone()).or_default();
            story.lines.extend(log.iter().skip(*seen).map(Text::redacted));
            *seen = log.len().max(*seen);
        });
    }

    /// True at most once in each `period`, for what is too costly to do at every poll.
    pub fn is_due(&self, task: &Text, period: Duration) -> bool {
        self.with(task, |story| {
            let due = story.looked.is_none_or(|looked| looked.elapsed() >= period);
            if due {
                story.looked = Some(Instant::now());
            }
            due
        })
    }

    /// The time since this was first asked of the task.
    pub fn age(&self, task: &Text) -> Duration {
        self.with(task, |story| story.began.get_or_insert_with(Instant::now).elapsed())
    }

    pub fn end(&self, task: &Text) {
        self.with(task, |story| story.ended = true);
    }

    pub fn has_ended(&self, task: &Text) -> bool {
        self.with(task, |story| story.ended)
    }

    pub fn progress(&self, task: &Text, state: TaskState, offset: u64) -> Progress {
        self.with(task, |story| {
            let base = *story.base.get_or_insert(offset);
            let told = usize::try_from(offset.saturating_sub(base)).unwrap_or(usize::MAX);
            let lines = story.lines.iter().skip(told).cloned().collect();
            Progress { state, lines, offset: base + story.lines.len() as u64 }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_handed_over_once_whatever_offset_a_resumed_run_brings() {
        let (narration, task, pod) = (Narration::default(), Text::new("t"), Text::new("pod"));
        narration.say(&task, "created");
        narration.relay(&task, &pod, &["a".into()]);
        let first = narration.progress(&task, TaskState::Running, 40);
        assert_eq!(first.lines, ["created", "a"]);
        narration.say(&task, "created");
        narration.relay(&task, &pod, &["a".into(), "a".into()]);
        assert_eq!(narration.progress(&task, TaskState::Running, first.offset).lines, ["a"]);
    }
}
