//! The console's whole state, what changes it, and what it asks to have done.

use std::sync::Arc;
use std::time::Instant;

use ratatui::layout::{Position, Rect, Size};

use super::Options;
use super::attention::Call;
use super::consent::Gate;
use super::digest::Digest;
use super::keys::{Action, Key};
use super::prompt::Prompt;
use super::screens::{self, Overlay, Screen};
use super::theme::{Theme, Themes};
use crate::cluster::{Link, LogRequest};
use crate::model::{Text, Timestamp};
use crate::run::{Answer, Command, Event, Proposal, Proposing, Question, RunView, View};

pub enum Input {
    /// With the time at which it was read.
    Key(Key, Instant),
    Paste(String, Instant),
    /// No key has come up to this moment.
    Quiet(Instant),
    /// The terminal has answered an [`Effect::AskForReceipt`].
    Receipt,
    Resize(Size),
    View(Arc<View>, Arc<Digest>),
    Event(Event),
    /// Once a second: the link, and the API server's clock.
    Tick(Link, Timestamp),
    /// A frame with this question on it has been written to the terminal.
    Drawn(Option<u64>, Instant),
    Log(LogNews),
    /// A credential plugin is about to be given the terminal.
    LoginExpired,
    /// Something that the console itself tried has failed.
    Failed(String),
}

#[derive(Debug)]
pub enum LogNews {
    Lines(Vec<Text>),
    Ended,
    Failed(String),
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Send(Command),
    /// In place of any that is being followed.
    FollowLog(Option<LogRequest>),
    Copy(String),
    Title(String),
    Bell,
    AskForReceipt,
    Notify(Call),
    MakeTheFix,
    Redraw,
    Suspend,
    Quit {
        next_context: Option<Text>,
    },
}

pub struct App {
    pub options: Options,
    pub themes: Themes,
    pub theme: Theme,
    pub size: Size,

    pub view: Arc<View>,
    pub digest: Arc<Digest>,
    pub link: Link,
    pub now: Timestamp,
    pub record: screens::record::Record,

    pub screen: Screen,
    pub nodes: screens::nodes::State,
    pub findings: screens::findings::State,
    pub plan: screens::plan::State,
    pub run: screens::run::State,
    /// The command to resume or abandon a run, until the session has taken it in.
    pub taking_up: Option<Command>,
    /// The last is on top.
    pub overlays: Vec<Overlay>,
    pub prompt: Option<Prompt>,
    /// A remark on the last key. The next key clears it.
    pub notice: Option<String>,
    /// The console's own. The session's is in the view.
    pub error: Option<String>,

    pub gate: Gate,
    pub attention: super::attention::State,
    commands_sent: u64,
    answered: Option<u64>,
    pub effects: Vec<Effect>,
}

impl App {
    pub fn new(options: Options, themes: Themes, view: Arc<View>, size: Size) -> Result<Self, String> {
        Ok(Self {
            theme: themes.get(&options.settings.theme)?,
            error: options.error.clone(),
            options,
            themes,
            size,
            digest: Arc::new(Digest::of(&view, None)),
            link: view.link.clone(),
            now: view.snapshot.now,
            commands_sent: view.commands_seen,
            view,
            record: Default::default(),
            screen: Screen::Nodes,
            nodes: Default::default(),
            findings: Default::default(),
            plan: Default::default(),
            run: Default::default(),
            taking_up: None,
            overlays: Vec::new(),
            prompt: None,
            notice: None,
            gate: Gate::default(),
            attention: Default::default(),
            answered: None,
            effects: Vec::new(),
        })
    }

    pub fn area(&self) -> Rect {
        Rect::from((Position::ORIGIN, self.size))
    }

    pub fn send(&mut self, command: Command) {
        self.commands_sent += 1;
        self.effects.push(Effect::Send(command));
    }

    /// Whether the view reflects every command that was sent.
    pub fn is_settled(&self) -> bool {
        self.view.commands_seen >= self.commands_sent
    }

    pub fn answer(&mut self, question: u64, answer: Answer) {
        if self.question().is_some_and(|open| open.id == question) {
            self.answered = Some(question);
            self.send(Command::Answer { question, answer });
        } else {
            self.say("The run has moved on meanwhile, so that answer was not sent.");
        }
    }

    /// The run, while it is being driven from here.
    pub fn live_run(&self) -> Option<&RunView> {
        self.view.run.as_ref().filter(|run| run.ending.is_none())
    }

    /// The open question, unless an answer to it is on its way.
    pub fn question(&self) -> Option<&Question> {
        self.live_run()?.question.as_ref().filter(|question| self.is_settled() || self.answered != Some(question.id))
    }

    pub fn proposal(&self) -> Option<&Arc<Proposal>> {
        match &self.view.proposal {
            Some(Proposing::Ready(proposal)) => Some(proposal),
            _ => None,
        }
    }

    pub fn shown_error(&self) -> Option<&str> {
        self.error.as_deref().or(self.view.error.as_deref())
    }

    pub fn say(&mut self, notice: impl Into<String>) {
        self.notice = Some(notice.into());
    }

    pub fn copy(&mut self, what: &str, text: &str) {
        let lines: Vec<String> = text.lines().map(|line| Text::new(line).to_string()).collect();
        self.effects.push(Effect::Copy(lines.join("\n")));
        self.say(format!("Sent {what} to the terminal's clipboard."));
    }

    /// The name of an action's key, for a sentence.
    pub fn key(&self, action: Action) -> String {
        self.options.settings.keys.label(action)
    }

    pub fn close_overlay(&mut self) {
        if let Some(Overlay::Logs(_)) = self.overlays.pop() {
            self.effects.push(Effect::FollowLog(None));
        }
    }

    pub fn show(&mut self, screen: Screen) {
        while !self.overlays.is_empty() {
            self.close_overlay();
        }
        self.screen = screen;
    }
}
