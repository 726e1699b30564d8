//! Whether a key is deliberate enough to approve something.

use std::time::{Duration, Instant};

const QUIET: Duration = Duration::from_millis(500);
/// A held key may first repeat as late as 660 ms after it went down, which is X11's default.
const QUIET_AFTER_APPROVAL: Duration = Duration::from_millis(750);

#[derive(Debug, Default)]
pub struct Gate {
    /// The question on the screen, and since when it has been there.
    shown: Option<(u64, Instant)>,
    last_key: Option<Instant>,
    last_approval: Option<Instant>,
}

/// A key's place in time.
#[derive(Clone, Copy, Debug)]
pub struct Stroke {
    at: Instant,
    pub after_quiet: bool,
}

impl Gate {
    /// Takes note of a frame that has reached the terminal.
    pub fn drawn(&mut self, question: Option<u64>, at: Instant) {
        if self.shown.map(|(id, _)| id) != question {
            self.shown = question.map(|id| (id, at));
        }
    }

    /// Takes note of any key or paste. `at` is when it was read, which may be well before it is handled.
    pub fn strike(&mut self, at: Instant) -> Stroke {
        let over = |then: Option<Instant>, wait| then.is_none_or(|then| at.saturating_duration_since(then) >= wait);
        let after_quiet = over(self.last_key, QUIET) && over(self.last_approval, QUIET_AFTER_APPROVAL);
        self.last_key = Some(at);
        Stroke { at, after_quiet }
    }

    /// Whether the question was on the screen when the key was pressed.
    pub fn saw(&self, question: u64, stroke: Stroke) -> bool {
        self.shown.is_some_and(|(id, since)| id == question && since <= stroke.at)
    }

    pub fn admits(&self, question: u64, stroke: Stroke) -> bool {
        stroke.after_quiet && self.saw(question, stroke)
    }

    pub fn approved(&mut self) {
        self.last_approval = self.last_key;
    }
}
