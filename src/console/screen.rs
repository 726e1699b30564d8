//! What a screen is: it reads the facts, keeps only its own cursor and the like, and returns what should happen.

use ratatui::layout::Rect;

use super::effect::{LogUpdate, UiEffect};
use super::facts::Facts;
use super::key_guard::{KeyPress, SeenQuestion};
use super::keys::{KeyAction, KeyGroup, Tab};
use super::lookups::Lookup;
use super::prompt::PromptKind;
use super::theme::Theme;
use super::widgets::{Canvas, Line, Scroll, TailFit};
use crate::checks::Finding;
use crate::model::{Target, Text};
use crate::run::{Answer, Command};

/// A tab's screen, or one that opens on top of it.
pub trait Screen {
    /// The section that the help starts with. With `None` it is that of the tab below.
    fn key_group(&self, facts: &Facts) -> Option<KeyGroup>;

    /// The actions that apply now, besides those that apply everywhere.
    fn offers(&self, facts: &Facts) -> Vec<AvailableAction>;

    /// Takes one of its offers, or a movement, `Open` or `Back`.
    fn act(&mut self, facts: &Facts, action: KeyAction, press: KeyPress) -> Vec<Intent>;

    fn draw(&self, facts: &Facts, canvas: &mut Canvas, area: Rect) -> Drawn;

    /// Takes back what [`Self::draw`] returned, once the frame has been written.
    fn drawn(&mut self, drawn: Drawn);

    /// Brings up to date a page that is too long to make for each frame.
    fn lay_out(&mut self, _facts: &Facts) {}

    /// What it would show, if it were looked up.
    fn wants(&self, _facts: &Facts) -> Vec<Lookup> {
        Vec::new()
    }

    /// Applies what is being typed at the prompt that it opened to filter or search.
    fn filter(&mut self, _text: &str) {}

    /// The one under the cursor, whose fixes come first.
    fn finding<'a>(&'a self, _facts: &'a Facts) -> Option<&'a Finding> {
        None
    }

    /// What follows its name in the header.
    fn badge(&self, _facts: &Facts, _is_shown: bool) -> Line {
        Line::default()
    }

    /// A theme for the whole frame while it is on top.
    fn theme(&self, _facts: &Facts) -> Option<Theme> {
        None
    }

    fn receive_log(&mut self, _update: &LogUpdate) {}

    /// What ends with it, when it is closed.
    fn on_close(&self) -> Option<UiEffect> {
        None
    }
}

/// What a screen or a prompt wants to happen.
pub enum Intent {
    Show(Tab),
    /// On top of what is shown.
    Open(Box<dyn Screen>),
    OpenEventLog,
    /// Closes what was opened last.
    Close,
    Prompt(PromptKind),
    /// Passes text to [`Screen::filter`].
    Filter(String),
    /// A remark that stays until the next key.
    Say(String),
    Copy {
        what: String,
        text: String,
    },
    UseTheme(Text),
    /// Opens a new plan: for an upgrade, or with `None` for a roll.
    Propose(Option<Target>),
    /// An answer that is dropped if its question is no longer open.
    Answer(u64, Answer),
    /// An answer that lets something happen to a node. [`super::consent::give`] makes it.
    Consent(u64, Answer),
    /// Pages on in an approval prompt.
    ShowMoreLosses,
    /// Asks the terminal once more, in case its reply was lost.
    AskForReceiptAgain,
    /// Resumes or abandons the unfinished run, which may turn out to need a password first.
    ResumeOrAbandon(Command),
    Perform(UiEffect),
}

impl Intent {
    pub fn say(notice: impl Into<String>) -> Self {
        Self::Say(notice.into())
    }

    pub fn send(command: Command) -> Self {
        Self::Perform(UiEffect::Send(command))
    }

    pub fn open(screen: impl Screen + 'static) -> Self {
        Self::Open(Box::new(screen))
    }
}

/// What only drawing finds out. A screen fills in the parts that it has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Drawn {
    pub scroll: Scroll,
    pub second_scroll: Scroll,
    pub prompt_scroll: Scroll,
    pub tail: TailFit,
    /// The run's question, if the frame shows it.
    pub question: Option<SeenQuestion>,
}

impl From<Scroll> for Drawn {
    fn from(scroll: Scroll) -> Self {
        Self { scroll, ..Self::default() }
    }
}

impl From<TailFit> for Drawn {
    fn from(tail: TailFit) -> Self {
        Self { tail, ..Self::default() }
    }
}

/// An action that applies now. The footer shows those that have a label.
#[derive(Clone, Debug)]
pub struct AvailableAction {
    pub action: KeyAction,
    pub label: Option<String>,
}

impl KeyAction {
    pub fn shown(self, label: impl Into<String>) -> AvailableAction {
        AvailableAction { action: self, label: Some(label.into()) }
    }

    pub fn hidden(self) -> AvailableAction {
        AvailableAction { action: self, label: None }
    }
}
