//! Answers from standard input.

use std::io::{self, BufRead, IsTerminal, Read};
use std::time::Duration;

use rustix::termios::{self, LocalModes, OptionalActions, QueueSelector, Termios};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::console::{ASK_FOR_RECEIPT, Keyboard, Typed, has_input};

/// How long a terminal's keys are thrown away before a prompt, so that a held or doubled key answers one question.
const QUIET: Duration = Duration::from_millis(500);
/// A terminal that does not answer its first query within this time is taken to answer none.
const FIRST_RECEIPT: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(50);
const MAX_LINE: u64 = 4096;

#[derive(Clone, Copy, Default)]
enum TerminalReplies {
    #[default]
    Unknown,
    Given,
    NotGiven,
}

/// Reads only when asked, and so leaves the terminal to a credential plugin at other times.
#[derive(Default)]
pub struct StandardInput {
    reading: Option<JoinHandle<Option<String>>>,
    receipts: TerminalReplies,
}

impl StandardInput {
    pub fn is_terminal(&self) -> bool {
        io::stdin().is_terminal()
    }

    /// Drops what was typed before the question was on screen. Piped answers are written ahead by design.
    pub async fn drop_typeahead(&mut self) {
        if !self.is_terminal() {
            return;
        }
        tokio::time::sleep(QUIET).await;
        self.reading.take_if(|reading| reading.is_finished());
        self.receipts = match self.receipts {
            TerminalReplies::Unknown if receipt(FIRST_RECEIPT).await => TerminalReplies::Given,
            TerminalReplies::Given if receipt(Duration::MAX).await => TerminalReplies::Given,
            _ => TerminalReplies::NotGiven,
        };
        let _ = termios::tcflush(io::stdin(), QueueSelector::IFlush);
    }

    /// Whether more comes hard behind the last line, as in a paste.
    pub async fn is_in_a_burst(&self) -> bool {
        self.is_terminal() && {
            tokio::time::sleep(2 * LOOK_EVERY).await;
            // Otherwise the terminal keeps back a line that has no end yet.
            let _unbuffered = Modes::without(LocalModes::ICANON);
            has_input(Duration::ZERO)
        }
    }

    /// The next line, or `None` at the end of input. If this future is dropped, the line is kept for the next call.
    pub async fn line(&mut self) -> Option<String> {
        // A read that outlived its question would take the next receipt.
        while self.is_terminal() && self.reading.is_none() && !has_input(Duration::ZERO) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        let line = self.reading.get_or_insert_with(|| tokio::task::spawn_blocking(read_line)).await;
        self.reading = None;
        line.ok().flatten()
    }
}

fn read_line() -> Option<String> {
    let mut line = Vec::new();
    let length = io::stdin().lock().take(MAX_LINE).read_until(b'\n', &mut line).ok()?;
    // No answer is this long, and its tail must not pass for the next one.
    (length > 0 && (length as u64) < MAX_LINE)
        .then(|| String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).into())
}

/// Waits until the terminal has shown all that was printed, which a frozen display has not, and says whether it has.
async fn receipt(within: Duration) -> bool {
    let _unbuffered = Modes::without(LocalModes::ECHO | LocalModes::ECHONL | LocalModes::ICANON);
    if rustix::io::write(io::stdin(), ASK_FOR_RECEIPT.as_bytes()).is_err() {
        return false;
    }
    let mut keyboard = Keyboard::listen();
    let comes = async {
        while keyboard.next().await?.0 != Typed::Receipt {}
        Some(())
    };
    let has_come = timeout(within, comes).await == Ok(Some(()));
    keyboard.stop().await;
    has_come
}

/// The terminal's modes are changed while this lives.
pub struct Modes(Option<Termios>);

/// From a terminal, outside a session. The question goes to standard error, since the output may be a ticket.
pub fn read_password(question: &str) -> io::Result<String> {
    let _hidden = Modes::hide_typing();
    crate::cli::print::remark(question);
    let mut typed = String::new();
    io::stdin().read_line(&mut typed)?;
    Ok(typed.trim_end_matches(['\r', '\n']).to_owned())
}

impl Modes {
    pub fn hide_typing() -> Self {
        Self::without(LocalModes::ECHO)
    }

    fn without(modes: LocalModes) -> Self {
        let before = termios::tcgetattr(io::stdin()).ok();
        if let Some(mut changed) = before.clone() {
            changed.local_modes = (changed.local_modes | LocalModes::ECHONL) - modes;
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &changed);
        }
        Self(before)
    }
}

impl Drop for Modes {
    fn drop(&mut self) {
        if let Some(before) = &self.0 {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, before);
        }
    }
}
