//! Whether a key is deliberate: it stands alone, and what it answers had reached the terminal when it was pressed.
//!
//! A receipt is the terminal's reply to a request for the cursor's position. It proves that all before it was shown.

use std::time::{Duration, Instant};

use super::keys::Key;

const QUIET_BEFORE: Duration = Duration::from_millis(500);
/// Longer than the gap between two letters of a word, even if it is typed with one finger.
const QUIET_AFTER: Duration = Duration::from_millis(400);
/// A held key may first repeat as late as 660 ms after it went down, which is X11's default.
const QUIET_SINCE_APPROVAL: Duration = Duration::from_millis(750);

/// How much quiet a key needs around it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyIsolation {
    None,
    /// For one that opens a prompt that any text would answer, or that confirms a quit.
    After,
    Around,
}

/// A key's place in time.
#[derive(Clone, Copy, Debug)]
pub struct KeyPress {
    /// The question that was in sight.
    pub saw: Option<SeenQuestion>,
    pub after_quiet: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SeenQuestion {
    pub question: u64,
    /// Whether its last loss has been on the screen.
    pub all_losses_seen: bool,
    /// How many workers those are the losses of.
    pub workers: u32,
}

#[derive(Debug)]
pub enum KeyVerdict {
    Take(KeyPress),
    /// It counts unless another key comes soon.
    Wait,
    TooSoon,
    /// The key before it was waiting, and neither counts.
    Interrupts(Key),
    RestOfBurst,
}

#[derive(Debug, Default)]
pub struct KeyGuard {
    shown: Option<Shown>,
    receipts_asked: u64,
    receipts: u64,
    /// A terminal that has never given a receipt may not know how.
    gives_receipts: bool,
    last_key: Option<Instant>,
    last_approval: Option<Instant>,
    waiting: Option<(Key, KeyPress)>,
    drops_the_burst: bool,
}

#[derive(Debug)]
struct Shown {
    sight: SeenQuestion,
    written: Instant,
    /// The receipt that is asked for behind its frame.
    receipt: u64,
}

impl KeyGuard {
    /// Takes note of a frame that has been written, and says whether to ask the terminal for a receipt behind it.
    pub fn drawn(&mut self, sight: Option<SeenQuestion>, at: Instant) -> bool {
        let is_new = self.shown.as_ref().map(|shown| shown.sight) != sight;
        let asks = (is_new && sight.is_some()) || self.receipts_asked == 0;
        self.receipts_asked += u64::from(asks);
        if is_new {
            self.shown = sight.map(|sight| Shown { sight, written: at, receipt: self.receipts_asked });
        }
        asks
    }

    /// Receipts come among the keys, so a key ahead of one was pressed before that frame could be seen.
    pub fn received(&mut self) {
        self.receipts = (self.receipts + 1).min(self.receipts_asked);
        self.gives_receipts = true;
    }

    pub fn awaits_a_receipt(&self) -> bool {
        self.receipts < self.receipts_asked
    }

    /// Whether a frame has been written that the terminal has not shown yet.
    fn is_display_behind(&self) -> bool {
        self.gives_receipts && self.shown.as_ref().is_some_and(|shown| self.receipts < shown.receipt)
    }

    /// Whether to ask for one more receipt, in case one was lost.
    pub fn asks_again(&mut self) -> bool {
        let asks = self.is_display_behind();
        self.receipts_asked += u64::from(asks);
        asks
    }

    /// For when another program has had the terminal, and may have read a receipt.
    pub fn start_afresh(&mut self) {
        self.shown = None;
        self.waiting = None;
        self.receipts = self.receipts_asked;
    }

    /// `at` is when the key was read, which may be well before it is handled.
    pub fn judge(&mut self, key: Key, needs: KeyIsolation, at: Instant) -> KeyVerdict {
        let over = |then: Option<Instant>, wait| then.is_none_or(|then| at.saturating_duration_since(then) >= wait);
        let is_alone = over(self.last_key, QUIET_BEFORE);
        let after_quiet = is_alone && over(self.last_approval, QUIET_SINCE_APPROVAL);
        let shown = self.shown.as_ref().filter(|shown| shown.written <= at && !self.is_display_behind());
        let press = KeyPress { saw: shown.map(|shown| shown.sight), after_quiet };
        self.last_key = Some(at);
        let verdict = match (self.waiting.take(), needs) {
            (Some((earlier, _)), _) => KeyVerdict::Interrupts(earlier),
            _ if self.drops_the_burst && !is_alone => KeyVerdict::RestOfBurst,
            (None, KeyIsolation::None) => KeyVerdict::Take(press),
            (None, KeyIsolation::Around) if !after_quiet => KeyVerdict::TooSoon,
            (None, _) => KeyVerdict::Wait,
        };
        self.drops_the_burst = !matches!(verdict, KeyVerdict::Take(_) | KeyVerdict::Wait);
        self.waiting = matches!(verdict, KeyVerdict::Wait).then_some((key, press));
        verdict
    }

    pub fn pasted(&mut self, at: Instant) {
        self.last_key = Some(at);
        self.waiting = None;
    }

    /// When the key that waits will count.
    pub fn due(&self) -> Option<Instant> {
        self.waiting.and(self.last_key).map(|at| at + QUIET_AFTER)
    }

    pub fn take_if_due(&mut self, now: Instant) -> Option<(Key, KeyPress)> {
        let is_due = self.due().is_some_and(|due| due <= now);
        self.waiting.take_if(|_| is_due)
    }

    pub fn approved(&mut self) {
        self.last_approval = self.last_key;
    }
}
