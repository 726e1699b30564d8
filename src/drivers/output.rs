//! A task's output, from bytes to harmless lines.

use super::{Progress, TaskState};
use crate::model::Text;

/// The most output that one poll hands over.
pub const CHUNK: usize = 256 * 1024;

/// What `bytes`, which begin at `offset`, add to a task. `more` says that further output is already waiting.
///
/// A line that is still being written is left for the next poll, and the task's end is held back until all its
/// output has been handed over.
pub fn progress(state: TaskState, bytes: &[u8], offset: u64, more: bool) -> Progress {
    let ended = matches!(state, TaskState::Exited(_) | TaskState::Vanished(_));
    let length = match bytes.iter().rposition(|byte| *byte == b'\n') {
        _ if ended && !more => bytes.len(),
        Some(last) => last + 1,
        None if bytes.len() >= CHUNK => bytes.len(),
        None => 0,
    };
    let state = if ended && more { TaskState::Running } else { state };
    Progress::new(state, lines(bytes.get(..length).unwrap_or_default()), offset + length as u64)
}

pub fn lines(bytes: &[u8]) -> Vec<Text> {
    // A progress bar redraws itself with carriage returns, and only its last state is worth a line.
    let last_drawn = |line: &str| Text::redacted(line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or_default());
    String::from_utf8_lossy(bytes).lines().map(last_drawn).collect()
}

impl Progress {
    /// For a task whose whole output is known: it is handed over once, at offset 0.
    pub fn with_whole_output(state: TaskState, lines: impl IntoIterator<Item = String>, offset: u64) -> Self {
        let lines = if offset == 0 { lines.into_iter().map(Text::redacted).collect() } else { Vec::new() };
        Self::new(state, lines, offset.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn an_unfinished_line_waits_for_its_end_or_the_tasks() {
        let running = progress(TaskState::Running, b"one\ntw", 10, false);
        assert_eq!((running.lines, running.offset), (vec!["one".into()], 14));
        let ended = progress(TaskState::Exited(1), b"tw", 14, false);
        assert_eq!((ended.lines, ended.offset), (vec!["tw".into()], 16));
    }

    #[test]
    fn the_end_comes_after_the_last_line() {
        assert_eq!(progress(TaskState::Exited(0), b"one\n", 0, true).state, TaskState::Running);
    }

    #[test]
    fn output_is_made_harmless() {
        assert_eq!(lines(b"1%\r99%\r\n\x1b[31m--token abc \xff\n"), ["99%", "--token [redacted] \u{fffd}"]);
    }

    proptest! {
        #[test]
        fn any_split_gives_the_same_lines(bytes in proptest::collection::vec(any::<u8>(), 0..200), cut in 0..200usize) {
            let first = progress(TaskState::Running, &bytes[..cut.min(bytes.len())], 0, false);
            let rest = progress(TaskState::Exited(0), &bytes[first.offset as usize..], first.offset, false);
            prop_assert_eq!([first.lines, rest.lines].concat(), lines(&bytes));
        }
    }
}
