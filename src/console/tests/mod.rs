//! The console with no terminal: keys and views go in, frames and effects come out.

mod consent;
mod frames;
mod gallery;
mod keys;
mod looking;
mod scale;
mod site;
mod steering;
mod svg;
mod views;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossterm::event::KeyCode;
use ratatui::buffer::Buffer;
use ratatui::layout::Size;

use super::Options;
use super::app::App;
use super::derived::Derived;
use super::effect::{LogUpdate, UiEffect};
use super::facts::Facts;
use super::input::UiInput;
use super::keys::Key;
use super::lookups::{self, Lookup};
use super::theme::{Depth, Themes};
use super::tty::{Charset, Painter};
use crate::run::{Command, View};

/// Enter is `\r`, Tab `\t` and Esc `\x1b`.
fn key(letter: char) -> Key {
    Key::plain(match letter {
        '\r' => KeyCode::Enter,
        '\t' => KeyCode::Tab,
        '\x1b' => KeyCode::Esc,
        letter => KeyCode::Char(letter),
    })
}

struct Harness {
    app: App,
    clock: Instant,
    effects: Vec<UiEffect>,
    commands_sent: u64,
    /// Whether a forecast that is asked for comes at once.
    forecasts: bool,
}

impl Harness {
    fn new(view: View) -> Self {
        Self::with(view, Options::default())
    }

    fn with(view: View, options: Options) -> Self {
        let blank = Arc::new(View { run: None, ..view.clone() });
        let mut facts = Facts::new(options, Themes::load(None, Depth::True), blank, Size::new(80, 24));
        facts.history.zone = jiff::tz::TimeZone::UTC;
        let app = App::new(facts).unwrap();
        let mut console = Self { app, clock: Instant::now(), effects: Vec::new(), commands_sent: 0, forecasts: true };
        console.show(view);
        console
    }

    fn give(&mut self, input: UiInput) {
        let effects = self.app.update(input);
        self.commands_sent += effects.iter().filter(|effect| matches!(effect, UiEffect::Send(_))).count() as u64;
        for effect in effects {
            match effect {
                UiEffect::LookUp(lookup) if self.forecasts && !matches!(lookup, Lookup::Events(_)) => {
                    let found = lookups::forecast(&lookup, &self.app.facts().view);
                    self.give(UiInput::Found(lookup, found, Duration::ZERO));
                }
                effect => self.effects.push(effect),
            }
        }
    }

    /// A view that reflects every command so far, not yet drawn.
    fn receive(&mut self, view: View) {
        let view = View { commands_seen: self.commands_sent, ..view };
        let derived = Derived::of(&view, Some((&self.app.facts().view, &self.app.facts().derived)));
        self.give(UiInput::View(Arc::new(view), Arc::new(derived)));
    }

    fn show(&mut self, view: View) {
        self.receive(view);
        self.frame();
    }

    fn frame(&mut self) -> Buffer {
        let mut frame = Buffer::empty(self.app.facts().area());
        let drawn = self.app.draw(&mut frame);
        self.give(UiInput::Drawn(drawn, self.clock));
        frame
    }

    /// As a terminal would show it.
    fn screen(&mut self) -> String {
        self.let_a_key_count();
        let Size { width, height } = self.app.facts().size;
        let mut terminal = vt100::Parser::new(height, width, 0);
        terminal.process(Painter::new(Charset::Unicode).paint(self.frame()).as_bytes());
        Vec::from_iter(terminal.screen().rows(0, width).map(|row| row.trim_end().to_owned())).join("\n")
    }

    #[track_caller]
    fn sees(&mut self, text: &str) {
        let screen = self.screen();
        assert!(screen.contains(text), "no {text:?} on\n{screen}");
    }

    fn wait(&mut self, milliseconds: u64) {
        self.clock += Duration::from_millis(milliseconds);
        self.give(UiInput::KeyIsolation(self.clock));
    }

    fn let_a_key_count(&mut self) {
        self.clock = self.app.key_due().unwrap_or(self.clock).max(self.clock);
        self.wait(0);
    }

    fn press(&mut self, key: Key) {
        self.give(UiInput::Key(key, self.clock));
        self.frame();
    }

    /// In one burst.
    fn types(&mut self, keys: &str) {
        keys.chars().for_each(|letter| self.press(key(letter)));
    }

    /// With quiet before it and after it.
    fn strikes(&mut self, letter: char) {
        self.wait(1000);
        self.press(key(letter));
        self.wait(400);
    }

    /// Moves down until the cursor's row has this text.
    #[track_caller]
    fn go_to(&mut self, text: &str) {
        for _ in 0..60 {
            if self.screen().lines().any(|row| row.starts_with("│›") && row.contains(text)) {
                return;
            }
            self.types("j");
        }
        panic!("the cursor never reached {text:?} on\n{}", self.screen());
    }

    /// The commands since the last call.
    fn sent(&mut self) -> Vec<Command> {
        self.let_a_key_count();
        let commands = self.effects.extract_if(.., |effect| matches!(effect, UiEffect::Send(_)));
        commands.filter_map(|effect| if let UiEffect::Send(command) = effect { Some(command) } else { None }).collect()
    }

    fn has_quit(&mut self) -> bool {
        self.let_a_key_count();
        self.effects.iter().any(|effect| matches!(effect, UiEffect::Quit { .. }))
    }
}
