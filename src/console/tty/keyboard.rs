//! Reads the terminal on a thread of its own, so that each key has the time at which it came.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use termina::escape::csi::{Csi, Cursor};
use termina::event::Modifiers;
use termina::{Event, Parser};
use tokio::sync::mpsc;

const POLL: Duration = Duration::from_millis(100);
/// Esc and then `P` begin a sequence that has no end, and would swallow every later key.
const LONGEST_SEQUENCE: Duration = Duration::from_secs(2);

/// Asks where the cursor is. A terminal answers once it has taken in all that was written before.
pub const ASK_FOR_RECEIPT: &str = "\x1b[6n";

#[derive(Debug, PartialEq)]
pub enum Typed {
    Key(KeyEvent),
    Paste(String),
    Receipt,
}

pub struct Keyboard {
    events: mpsc::UnboundedReceiver<(Typed, Instant)>,
    stop: Arc<AtomicBool>,
    reader: JoinHandle<()>,
}

impl Keyboard {
    pub fn listen() -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let reader = std::thread::spawn(move || {
            let mut parser = Parser::default();
            let mut last_read = Instant::now();
            let mut bytes = [0; 4096];
            while !stopped.load(Ordering::Relaxed) && !sender.is_closed() {
                if !has_input(POLL) {
                    continue;
                }
                let length = match rustix::io::read(io::stdin(), &mut bytes) {
                    Err(Errno::INTR | Errno::AGAIN) => continue,
                    Ok(0) | Err(_) => return,
                    Ok(length) => length,
                };
                if std::mem::replace(&mut last_read, Instant::now()).elapsed() > LONGEST_SEQUENCE {
                    parser = Parser::default();
                }
                for typed in parse(&mut parser, &bytes[..length], length == bytes.len()) {
                    let _ = sender.send((typed, last_read));
                }
            }
        });
        Self { events, stop, reader }
    }

    /// `None` at the end of input.
    pub async fn next(&mut self) -> Option<(Typed, Instant)> {
        self.events.recv().await
    }

    pub fn ready(&mut self) -> Option<(Typed, Instant)> {
        self.events.try_recv().ok()
    }

    /// Leaves the keys to another program. The wait is bounded, since a read may block if that one reads already.
    pub async fn stop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let deadline = Instant::now() + 5 * POLL;
        while !self.reader.is_finished() && Instant::now() < deadline {
            tokio::time::sleep(POLL / 10).await;
        }
    }
}

/// Whether a read of standard input would return, now or within this time.
pub fn has_input(within: Duration) -> bool {
    let input = io::stdin();
    let within = Timespec::try_from(within).unwrap_or_default();
    poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&within)).is_ok_and(|ready| ready > 0)
}

fn parse(parser: &mut Parser, bytes: &[u8], more_may_come: bool) -> Vec<Typed> {
    parser.parse(bytes, more_may_come);
    let typed = std::iter::from_fn(|| parser.pop()).filter_map(|event| match event {
        Event::Key(key) => Some(Typed::Key(translate(key))),
        Event::Paste(text) => Some(Typed::Paste(text)),
        Event::Csi(Csi::Cursor(Cursor::ActivePositionReport { .. })) => Some(Typed::Receipt),
        _ => None,
    });
    typed.collect()
}

fn translate(key: termina::event::KeyEvent) -> KeyEvent {
    use termina::event::KeyCode as Read;
    let code = match key.code {
        Read::Char(letter) => KeyCode::Char(letter),
        Read::Function(number) => KeyCode::F(number),
        Read::Enter => KeyCode::Enter,
        Read::Backspace => KeyCode::Backspace,
        Read::Delete => KeyCode::Delete,
        Read::Tab | Read::BackTab => KeyCode::Tab,
        Read::Escape => KeyCode::Esc,
        Read::Left => KeyCode::Left,
        Read::Right => KeyCode::Right,
        Read::Up => KeyCode::Up,
        Read::Down => KeyCode::Down,
        Read::Home => KeyCode::Home,
        Read::End => KeyCode::End,
        Read::PageUp => KeyCode::PageUp,
        Read::PageDown => KeyCode::PageDown,
        _ => KeyCode::Null,
    };
    let mut modifiers = KeyModifiers::NONE;
    modifiers.set(KeyModifiers::CONTROL, key.modifiers.contains(Modifiers::CONTROL));
    modifiers.set(KeyModifiers::ALT, key.modifiers.contains(Modifiers::ALT));
    KeyEvent::new(code, modifiers)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_receipt_keeps_its_place_among_the_keys() {
        let key = |code| Typed::Key(KeyEvent::new(code, KeyModifiers::NONE));
        let typed = parse(&mut Parser::default(), b"y\x1b[24;80R\x1b[A\x1b[200~y\r\x1b[201~\x1b", false);
        let paste = Typed::Paste("y\r".into());
        assert_eq!(typed, [key(KeyCode::Char('y')), Typed::Receipt, key(KeyCode::Up), paste, key(KeyCode::Esc)]);
    }

    proptest! {
        #[test]
        fn line_noise_gives_no_more_keys_than_it_has_bytes(noise in "(\x1b[\\[\\]PO]?[0-9;?<>$ ]{0,6}[ -~\x07]{0,3}|.){0,20}") {
            prop_assert!(parse(&mut Parser::default(), noise.as_bytes(), false).len() <= noise.len());
        }
    }
}
