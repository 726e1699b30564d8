//! Choosing a theme or a context from a list.

use ratatui::layout::Rect;

use crate::console::effect::UiEffect;
use crate::console::facts::Facts;
use crate::console::filter::{Filter, SearchText};
use crate::console::key_guard::KeyPress;
use crate::console::keys::{KeyAction, KeyGroup};
use crate::console::panes::wording;
use crate::console::prompt::PromptKind;
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::{Theme, Tone};
use crate::console::widgets::{Canvas, Line, Scroll, take_box};
use crate::model::Text;

#[derive(Clone, Copy, PartialEq)]
enum Choosing {
    Theme,
    Context,
}

pub struct Picker {
    choosing: Choosing,
    all: Vec<Text>,
    filter: Filter,
    /// Those that pass the filter.
    names: Vec<Text>,
    in_use: Text,
    at: usize,
    scroll: Scroll,
}

impl Picker {
    fn new(choosing: Choosing, names: Vec<Text>, in_use: Text) -> Self {
        let at = names.iter().position(|name| *name == in_use).unwrap_or(0);
        Self { choosing, all: names.clone(), filter: Filter::default(), names, in_use, at, scroll: Scroll::default() }
    }

    pub fn of_themes(facts: &Facts) -> Self {
        Self::new(Choosing::Theme, facts.themes.names(), Text::new(&facts.options.settings.theme))
    }

    pub fn of_contexts(facts: &Facts) -> Result<Self, &'static str> {
        let in_use = &facts.view.identity.context;
        if facts.view.rehearsal {
            Err("A rehearsal has no other context.")
        } else if facts.live_run().is_some() {
            Err("A run is on in this context. Stop it before you change to another.")
        } else if facts.options.contexts.iter().all(|context| context == in_use) {
            Err("The kubeconfig has no other context.")
        } else {
            Ok(Self::new(Choosing::Context, facts.options.contexts.clone(), in_use.clone()))
        }
    }
}

impl Screen for Picker {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        Some(KeyGroup::Picker)
    }

    fn offers(&self, _: &Facts) -> Vec<AvailableAction> {
        vec![KeyAction::Up.shown("move"), KeyAction::Open.shown("choose"), KeyAction::Filter.shown("filter")]
    }

    fn act(&mut self, _: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        if action == KeyAction::Filter {
            return vec![Intent::Prompt(PromptKind::Filter(self.filter.typed().into()))];
        }
        self.at = self.scroll.step(action, self.at, self.names.len().saturating_sub(1));
        let Some(name) = self.names.get(self.at).filter(|_| action == KeyAction::Open).cloned() else {
            return Vec::new();
        };
        match self.choosing {
            _ if name == self.in_use => vec![Intent::Close],
            Choosing::Context => vec![Intent::Perform(UiEffect::Quit { next_context: Some(name) }), Intent::Close],
            Choosing::Theme => vec![Intent::UseTheme(name), Intent::Close],
        }
    }

    fn draw(&self, _: &Facts, canvas: &mut Canvas, mut area: Rect) -> Drawn {
        let area = take_box(&mut area, self.names.len().max(1));
        let title = if self.choosing == Choosing::Theme { "Themes" } else { "Contexts" };
        let inside = canvas.frame(area, Tone::Border, wording::filtered(Line::of(Tone::Heading, title), &self.filter));
        if self.names.is_empty() {
            canvas.line(inside, 0, Line::of(Tone::Muted, "None matches the filter."));
            return self.scroll.into();
        }
        let line = |index: usize| match self.names.get(index) {
            Some(name) => Line::of(Tone::Plain, name).muted(if *name == self.in_use { "  in use" } else { "" }),
            None => Line::default(),
        };
        canvas.list(area, self.scroll, self.names.len(), Some(self.at), line).into()
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.scroll;
    }

    fn filter(&mut self, text: &str) {
        let under_cursor = self.names.get(self.at).cloned();
        self.filter = Filter::new(text);
        self.names =
            self.all.iter().filter(|name| self.filter.passes(&SearchText::of([name.as_str()]))).cloned().collect();
        self.at = self.names.iter().position(|name| Some(name) == under_cursor.as_ref()).unwrap_or(0);
    }

    /// The one under the cursor, as a preview.
    fn theme(&self, facts: &Facts) -> Option<Theme> {
        let name = self.names.get(self.at).filter(|_| self.choosing == Choosing::Theme)?;
        facts.themes.get(name).ok()
    }
}
