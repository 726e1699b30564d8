//! Answers from standard input.

use std::io::{self, BufRead, IsTerminal, Read};
use std::time::Duration;

use rustix::termios::{self, LocalModes, OptionalActions, QueueSelector, Termios};
use tokio::task::JoinHandle;

/// How long a terminal's keys are thrown away before a prompt, so that a held or doubled key answers one question.
const QUIET: Duration = Duration::from_millis(500);
const MAX_LINE: u64 = 4096;

/// Reads only when asked, and so leaves the terminal to a credential plugin at other times.
#[derive(Default)]
pub struct Input {
    reading: Option<JoinHandle<Option<String>>>,
}

impl Input {
    pub fn is_terminal(&self) -> bool {
        io::stdin().is_terminal()
    }

    /// Drops what was typed before the question was on screen. Piped answers are written ahead by design.
    pub async fn drop_typeahead(&mut self) {
        if self.is_terminal() {
            tokio::time::sleep(QUIET).await;
            self.reading.take_if(|reading| reading.is_finished());
            let _ = termios::tcflush(io::stdin(), QueueSelector::IFlush);
        }
    }

    /// The next line, or `None` at the end of input. If this future is dropped, the line is kept for the next call.
    pub async fn line(&mut self) -> Option<String> {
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

/// A terminal shows no typing while this lives.
pub struct Hidden(Option<Termios>);

impl Hidden {
    pub fn begin() -> Self {
        let shown = termios::tcgetattr(io::stdin()).ok();
        if let Some(mut hidden) = shown.clone() {
            hidden.local_modes = (hidden.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &hidden);
        }
        Self(shown)
    }
}

impl Drop for Hidden {
    fn drop(&mut self) {
        if let Some(shown) = &self.0 {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, shown);
        }
    }
}
