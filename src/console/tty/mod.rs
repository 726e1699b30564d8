//! The terminal: taking it, writing to it, and giving it back whatever happens.

mod keyboard;
mod paint;

pub use keyboard::{ASK_FOR_RECEIPT, Keyboard, Typed, has_input};
pub use paint::{Charset, Painter};

use std::io::{self, IsTerminal, Write};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use crossterm::terminal;
use ratatui::layout::Size;
use rustix::termios::{OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr};

/// Keep the title, then the alternate screen, no cursor, no wrapping at the edge, and bracketed pastes.
const TAKE: &str = "\x1b[22;0t\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h";
/// It clears the frame first, since GNU screen by default has no alternate screen to leave.
const GIVE_BACK: &str = "\x1b[m\x1b[H\x1b[J\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l\x1b]2;\x07\x1b[23;0t";
pub const BELL: &str = "\x07";

static TAKEN: AtomicBool = AtomicBool::new(false);

/// Fails, with what to use in its place, where the console cannot run.
pub fn require() -> anyhow::Result<()> {
    let instead = "use `upkeel check`, `upkeel plan` or `upkeel upgrade` in a script or a pipe";
    anyhow::ensure!(io::stdout().is_terminal(), "the console needs a terminal, and the output is not one: {instead}");
    anyhow::ensure!(io::stdin().is_terminal(), "the console needs a terminal, and the input is not one: {instead}");
    let is_dumb = std::env::var("TERM").is_ok_and(|term| term == "dumb");
    anyhow::ensure!(!is_dumb, "the console needs a terminal that can move its cursor, and TERM is dumb: {instead}");
    Ok(())
}

/// The terminal is ours for as long as this lives, or until any thread panics.
pub struct Tty(());

impl Tty {
    pub fn take() -> io::Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                give_back();
                report(panic);
            }));
        });
        let tty = Self(());
        tty.take_again()?;
        Ok(tty)
    }

    pub fn take_again(&self) -> io::Result<()> {
        give_back();
        terminal::enable_raw_mode()?;
        TAKEN.store(true, Ordering::SeqCst);
        self.write(TAKE)
    }

    /// Whether a panic has given the terminal back.
    pub fn is_lost(&self) -> bool {
        !TAKEN.load(Ordering::SeqCst)
    }

    /// A terminal can hang up without a signal, as under `nohup`.
    pub fn has_hung_up() -> bool {
        !io::stdin().is_terminal()
    }

    /// A serial line or a bare pty reports no size.
    pub fn size() -> Size {
        let size = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
        size.map_or(Size::new(80, 24), |size| Size::new(size.ws_col.min(1000), size.ws_row.min(500)))
    }

    pub fn write(&self, bytes: &str) -> io::Result<()> {
        if bytes.is_empty() || self.is_lost() { Ok(()) } else { write(bytes) }
    }
}

impl Drop for Tty {
    fn drop(&mut self) {
        give_back();
    }
}

/// While this lives, Ctrl-Z does nothing. It would stop upkeel along with a program that has the terminal, and a run
/// would lose its Lease.
pub struct NoSuspending(Option<Termios>);

impl NoSuspending {
    pub fn begin() -> Self {
        const NO_KEY: u8 = if cfg!(target_os = "linux") { 0 } else { 0xff };
        let before = tcgetattr(io::stdin()).ok();
        if let Some(mut modes) = before.clone() {
            modes.special_codes[SpecialCodeIndex::VSUSP] = NO_KEY;
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, &modes);
        }
        Self(before)
    }
}

impl Drop for NoSuspending {
    fn drop(&mut self) {
        if let Some(before) = &self.0 {
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, before);
        }
    }
}

pub fn write(bytes: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes.as_bytes())?;
    out.flush()
}

pub fn give_back() {
    if TAKEN.swap(false, Ordering::SeqCst) {
        // Either fails if the terminal is gone, and then there is nothing to restore.
        let _ = terminal::disable_raw_mode();
        let _ = write(GIVE_BACK);
    }
}

pub fn title(text: &str, charset: Charset) -> String {
    format!("\x1b]2;{}\x07", charset.printable(text))
}

/// OSC 52, which reaches the clipboard of the machine that the operator sits at.
pub fn copy(text: &str) -> String {
    let sequence = format!("\x1b]52;c;{}\x07", base64::engine::general_purpose::STANDARD.encode(text));
    if std::env::var_os("STY").is_none() || std::env::var_os("TMUX").is_some() {
        return sequence;
    }
    // GNU screen drops it, unless it comes in short pieces that are marked to be passed on.
    sequence.as_bytes().chunks(76).map(|piece| format!("\x1bP{}\x1b\\", String::from_utf8_lossy(piece))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use portable_pty::{CommandBuilder, PtySize, native_pty_system};

    const IN_PTY: &str = "UPKEEL_TEST_IN_PTY";

    /// It runs itself again in a pty, and there takes the terminal and panics on another thread.
    #[test]
    fn a_panic_gives_the_terminal_back_before_it_speaks() {
        if std::env::var_os(IN_PTY).is_some() {
            std::mem::forget(Tty::take().unwrap());
            std::thread::spawn(|| panic!("the last words")).join().unwrap_err();
            std::process::exit(0);
        }
        let pty = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut command = CommandBuilder::new(std::env::current_exe().unwrap());
        command.args(["a_panic_gives_the_terminal_back", "--nocapture"]);
        command.env(IN_PTY, "1");
        command.env("RUST_BACKTRACE", "0");
        let mut child = pty.slave.spawn_command(command).unwrap();
        drop(pty.slave);
        let mut bytes = Vec::new();
        let _ = pty.master.try_clone_reader().unwrap().read_to_end(&mut bytes);
        child.wait().unwrap();

        let mut terminal = vt100::Parser::new(24, 80, 0);
        terminal.process(&bytes);
        let screen = terminal.screen();
        assert!(String::from_utf8_lossy(&bytes).contains(TAKE));
        assert!(!screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste());
        assert!(screen.contents().contains("the last words"), "{}", screen.contents());
        let modes = pty.master.get_termios().unwrap().local_flags.bits();
        assert_ne!(modes & rustix::termios::LocalModes::ECHO.bits(), 0);
    }
}
