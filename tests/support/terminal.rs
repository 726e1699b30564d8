//! A program in a real pseudo-terminal, and the screen that it draws.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Arc, Mutex};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use rustix::process::{Pid, Signal, kill_process};

use super::{PATIENCE, poll};

pub struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    display: Arc<Mutex<Display>>,
}

struct Display {
    parser: vt100::Parser,
    bytes: Vec<u8>,
    closed: bool,
    keyboard: Box<dyn Write + Send>,
    /// What the program has written and a frozen display has not shown.
    held_back: Option<Vec<u8>>,
    answers_queries: bool,
}

impl Display {
    fn show(&mut self, bytes: &[u8]) {
        if let Some(held_back) = &mut self.held_back {
            return held_back.extend(bytes);
        }
        self.parser.process(bytes);
        for byte in bytes {
            self.bytes.push(*byte);
            if self.answers_queries && self.bytes.ends_with(b"\x1b[6n") {
                let (row, column) = self.parser.screen().cursor_position();
                let _ = self.keyboard.write_all(format!("\x1b[{};{}R", row + 1, column + 1).as_bytes());
            }
        }
    }
}

impl Terminal {
    pub fn open(command: &Command, columns: u16, rows: u16) -> Self {
        Self::start(command, columns, rows, true)
    }

    /// One that never says where its cursor is, as a serial console or a bare pty may not.
    #[allow(dead_code, reason = "for tests/cli")]
    pub fn mute(command: &Command) -> Self {
        Self::start(command, 80, 24, false)
    }

    fn start(command: &Command, columns: u16, rows: u16, answers_queries: bool) -> Self {
        let pty = native_pty_system().openpty(PtySize { rows, cols: columns, ..PtySize::default() }).unwrap();
        let mut builder = CommandBuilder::new(command.get_program());
        builder.args(command.get_args());
        builder.env_clear();
        command.get_envs().for_each(|(name, value)| builder.env(name, value.unwrap_or_default()));
        command.get_current_dir().into_iter().for_each(|directory| builder.cwd(directory));
        let child = pty.slave.spawn_command(builder).unwrap();

        let parser = vt100::Parser::new(rows, columns, 0);
        let keyboard = pty.master.take_writer().unwrap();
        let display = Display { parser, bytes: Vec::new(), closed: false, keyboard, held_back: None, answers_queries };
        let display = Arc::new(Mutex::new(display));
        let (mut reader, shared) = (pty.master.try_clone_reader().unwrap(), display.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                shared.lock().unwrap().show(&buffer[..count]);
            }
            shared.lock().unwrap().closed = true;
        });
        Self { child, master: pty.master, display }
    }

    /// Types these bytes in one burst. Enter is `\r`.
    pub fn send(&mut self, keys: &str) {
        self.display.lock().unwrap().keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// As on a link that stalls in one direction: keys still arrive, and nothing is shown.
    #[allow(dead_code, reason = "for tests/cli")]
    pub fn freeze(&self) {
        self.display.lock().unwrap().held_back = Some(Vec::new());
    }

    #[allow(dead_code, reason = "for tests/cli")]
    pub fn thaw(&self) {
        let mut display = self.display.lock().unwrap();
        let held_back = display.held_back.take().unwrap();
        display.show(&held_back);
    }

    /// Waits until the program has written this text to a frozen display.
    #[track_caller]
    #[allow(dead_code, reason = "for tests/cli")]
    pub fn wait_behind_the_freeze_for(&self, text: &str) {
        self.wait_until(text, |_| {
            let display = self.display.lock().unwrap();
            let (rows, columns) = display.parser.screen().size();
            let mut unseen = vt100::Parser::new(rows, columns, 0);
            unseen.process(&[&display.bytes[..], display.held_back.as_ref().unwrap()].concat());
            unseen.screen().contents().contains(text)
        });
    }

    /// Pastes as a terminal does: in brackets, if the program has asked for them.
    pub fn paste(&mut self, text: &str) {
        let bracketed = self.display.lock().unwrap().parser.screen().bracketed_paste();
        self.send(&if bracketed { format!("\x1b[200~{text}\x1b[201~") } else { text.to_owned() });
    }

    #[allow(dead_code, reason = "for tests/cli")]
    pub fn resize(&mut self, columns: u16, rows: u16) {
        self.display.lock().unwrap().parser.set_size(rows, columns);
        self.master.resize(PtySize { rows, cols: columns, ..PtySize::default() }).unwrap();
    }

    pub fn id(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(i32::try_from(self.id()).unwrap()).unwrap(), signal).unwrap();
    }

    pub fn screen(&self) -> String {
        let display = self.display.lock().unwrap();
        let screen = display.parser.screen();
        screen.rows(0, screen.size().1).collect::<Vec<_>>().join("\n")
    }

    pub fn title(&self) -> String {
        self.display.lock().unwrap().parser.screen().title().to_owned()
    }

    pub fn bells(&self) -> usize {
        self.display.lock().unwrap().parser.screen().audible_bell_count()
    }

    /// All that the program has written, escape sequences included.
    pub fn bytes(&self) -> Vec<u8> {
        self.display.lock().unwrap().bytes.clone()
    }

    /// Whether a shell could carry on here: main screen, cursor shown, echo on, plain pastes.
    pub fn is_restored(&self) -> bool {
        let echoes = self
            .master
            .get_termios()
            .is_some_and(|termios| termios.local_flags.bits() & rustix::termios::LocalModes::ECHO.bits() != 0);
        let display = self.display.lock().unwrap();
        let screen = display.parser.screen();
        echoes && !screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait_until(text, |screen| screen.contains(text));
    }

    /// Waits for a screen, and fails at once if the program ends first.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut holds: impl FnMut(&str) -> bool) {
        let seen = poll(PATIENCE, || {
            let closed = self.is_closed();
            let seen = holds(&self.screen());
            (seen || closed).then_some(seen)
        });
        assert!(seen == Some(true), "gave up waiting for {what:?}. The screen:\n{}", self.screen());
    }

    /// Waits for the program to end, and gives its exit status.
    #[track_caller]
    pub fn exit_code(&mut self) -> u32 {
        let Some(status) = poll(PATIENCE, || self.child.try_wait().unwrap()) else {
            panic!("still running. The screen:\n{}", self.screen());
        };
        poll(PATIENCE, || self.is_closed().then_some(()));
        status.exit_code()
    }

    fn is_closed(&self) -> bool {
        self.display.lock().unwrap().closed
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            self.signal(Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
