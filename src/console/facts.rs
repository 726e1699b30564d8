//! What the screens show. They can only read it.

use std::sync::Arc;

use ratatui::layout::{Position, Rect, Size};

use super::derived::Derived;
use super::history::History;
use super::keys::{Key, KeyAction};
use super::lookups::Lookups;
use super::options::Options;
use super::theme::Themes;
use crate::cluster::ConnectionState;
use crate::model::Timestamp;
use crate::run::{Asked, Command, Hold, Proposal, Proposing, Question, RunView, View};

pub struct Facts {
    pub options: Options,
    pub themes: Themes,
    pub size: Size,
    pub view: Arc<View>,
    pub derived: Arc<Derived>,
    /// This and `now` go on ticking between views.
    pub link: ConnectionState,
    pub now: Timestamp,
    pub history: History,
    pub lookups: Lookups,
    commands_sent: u64,
    last_answered: Option<u64>,
}

impl Facts {
    pub fn new(options: Options, themes: Themes, view: Arc<View>, size: Size) -> Self {
        Self {
            options,
            themes,
            size,
            derived: Arc::new(Derived::of(&view, None)),
            link: view.link.clone(),
            now: view.snapshot.now,
            history: History::default(),
            lookups: Lookups::default(),
            commands_sent: view.commands_seen,
            last_answered: None,
            view,
        }
    }

    /// It returns the view before.
    pub fn replace_view(&mut self, view: Arc<View>, derived: Arc<Derived>) -> Arc<View> {
        self.link = view.link.clone();
        self.now = view.snapshot.now;
        self.derived = derived;
        std::mem::replace(&mut self.view, view)
    }

    pub fn count_sent(&mut self, command: &Command) {
        self.commands_sent += 1;
        if let Command::Answer { question, .. } = command {
            self.last_answered = Some(*question);
        }
    }

    pub fn area(&self) -> Rect {
        Rect::from((Position::ORIGIN, self.size))
    }

    /// Whether the view reflects every command that was sent.
    pub fn is_settled(&self) -> bool {
        self.view.commands_seen >= self.commands_sent
    }

    /// The run, while it is being driven from here.
    pub fn live_run(&self) -> Option<&RunView> {
        self.view.live_run()
    }

    /// The open question, unless an answer to it is on its way.
    pub fn question(&self) -> Option<&Question> {
        self.live_run()?
            .question
            .as_ref()
            .filter(|question| self.is_settled() || self.last_answered != Some(question.id))
    }

    /// Whether leaving now would leave a node out of service or changing.
    pub fn is_mid_node(&self) -> bool {
        // An approval that the session has not taken in yet may be about to cordon a node.
        self.live_run()
            .is_some_and(|run| run.if_left.is_some() || (run.question.is_some() && self.question().is_none()))
    }

    pub fn proposal(&self) -> Option<&Arc<Proposal>> {
        match &self.view.proposal {
            Some(Proposing::Ready(proposal)) => Some(proposal),
            _ => None,
        }
    }

    pub fn hold(&self) -> Option<&Hold> {
        if let Asked::Hold(hold) = &self.question()?.about { Some(hold) } else { None }
    }

    /// Whether the Plan screen has the run's plan, which can be read and no longer changed.
    pub fn shows_armed_plan(&self) -> bool {
        self.view.proposal.is_none() && self.view.armed.is_some()
    }

    /// A node's name, cut so that it still tells the node from the others.
    pub fn node_name(&self, name: &str, room: usize) -> String {
        self.derived.names.cut(name, room)
    }

    /// The name of an action's key, for a sentence.
    pub fn key(&self, action: KeyAction) -> String {
        self.options.settings.keys.label(action)
    }

    pub fn is_bound(&self, key: Key, action: KeyAction) -> bool {
        self.options.settings.keys.keys(action).contains(&key)
    }
}
