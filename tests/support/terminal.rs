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
    keyboard: Box<dyn Write + Send>,
    display: Arc<Mutex<Display>>,
}

struct Display {
    parser: vt100::Parser,
    bytes: Vec<u8>,
    closed: bool,
}

impl Terminal {
    pub fn open(command: &Command, columns: u16, rows: u16) -> Self {
        let pty = native_pty_system().openpty(PtySize { rows, cols: columns, ..PtySize::default() }).unwrap();
        let mut builder = CommandBuilder::new(command.get_program());
        builder.args(command.get_args());
        builder.env_clear();
        command.get_envs().for_each(|(name, value)| builder.env(name, value.unwrap_or_default()));
        command.get_current_dir().into_iter().for_each(|folder| builder.cwd(folder));
        let child = pty.slave.spawn_command(builder).unwrap();

        let parser = vt100::Parser::new(rows, columns, 0);
        let display = Arc::new(Mutex::new(Display { parser, bytes: Vec::new(), closed: false }));
        let (mut reader, shared) = (pty.master.try_clone_reader().unwrap(), display.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                let mut display = shared.lock().unwrap();
                display.parser.process(&buffer[..count]);
                display.bytes.extend(&buffer[..count]);
            }
            shared.lock().unwrap().closed = true;
        });
        Self { child, keyboard: pty.master.take_writer().unwrap(), master: pty.master, display }
    }

    /// Types these bytes in one burst. Enter is `\r`.
    pub fn send(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Pastes as a terminal does: in brackets, if the program has asked for them.
    pub fn paste(&mut self, text: &str) {
        let bracketed = self.display.lock().unwrap().parser.screen().bracketed_paste();
        self.send(&if bracketed { format!("\x1b[200~{text}\x1b[201~") } else { text.to_owned() });
    }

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
