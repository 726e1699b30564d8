//! Choosing a theme or a context from a list.

use ratatui::layout::Rect;

use super::{Offer, Overlay, words};
use crate::console::app::{App, Effect};
use crate::console::keys::Action;
use crate::console::prompt::Prompt;
use crate::console::sieve::{Haystack, Sieve};
use crate::console::theme::{Theme, Tone};
use crate::console::widgets::{Canvas, Line, Scroll};
use crate::model::Text;

#[derive(Clone, Copy, PartialEq)]
enum Choosing {
    Theme,
    Context,
}

pub struct State {
    choosing: Choosing,
    all: Vec<Text>,
    filter: Sieve,
    /// Those that pass the filter.
    names: Vec<Text>,
    in_use: Text,
    at: usize,
    scroll: Scroll,
}

impl State {
    pub fn filter(&mut self, text: &str) {
        let under_cursor = self.names.get(self.at).cloned();
        self.filter = Sieve::new(text);
        self.names =
            self.all.iter().filter(|name| self.filter.passes(&Haystack::of([name.as_str()]))).cloned().collect();
        self.at = self.names.iter().position(|name| Some(name) == under_cursor.as_ref()).unwrap_or(0);
    }
}

fn open(app: &mut App, choosing: Choosing, names: Vec<Text>, in_use: Text) {
    if let Some(Overlay::Picker(_)) = app.overlays.last() {
        app.close_overlay();
    }
    let at = names.iter().position(|name| *name == in_use).unwrap_or(0);
    let (filter, scroll) = Default::default();
    app.overlays.push(Overlay::Picker(State { choosing, all: names.clone(), filter, names, in_use, at, scroll }));
}

pub fn open_themes(app: &mut App) {
    open(app, Choosing::Theme, app.themes.names(), Text::new(&app.options.settings.theme));
}

pub fn open_contexts(app: &mut App) {
    if app.view.rehearsal {
        app.say("A rehearsal has no other context.");
    } else if app.live_run().is_some() {
        app.say("A run is on in this context. Stop it before you change to another.");
    } else if app.options.contexts.iter().all(|context| *context == app.view.identity.context) {
        app.say("The kubeconfig has no other context.");
    } else {
        open(app, Choosing::Context, app.options.contexts.clone(), app.view.identity.context.clone());
    }
}

/// The theme under the cursor, which the whole screen wears until the list is closed.
pub fn preview(app: &App) -> Option<Theme> {
    match app.overlays.last()? {
        Overlay::Picker(state) if state.choosing == Choosing::Theme => app.themes.get(state.names.get(state.at)?).ok(),
        _ => None,
    }
}

pub fn offers() -> Vec<Offer> {
    vec![Action::Up.shown("move"), Action::Open.shown("choose"), Action::Filter.shown("filter")]
}

pub fn act(app: &mut App, action: Action) {
    let Some(Overlay::Picker(state)) = app.overlays.last_mut() else { return };
    if action == Action::Filter {
        return app.prompt = Some(Prompt::filter(state.filter.typed()));
    }
    state.at = state.scroll.step(action, state.at, state.names.len().saturating_sub(1));
    let Some(name) = state.names.get(state.at).filter(|_| action == Action::Open).cloned() else { return };
    match state.choosing {
        _ if name == state.in_use => {}
        Choosing::Context => app.effects.push(Effect::Quit { next_context: Some(name) }),
        Choosing::Theme => match app.themes.get(&name) {
            Ok(theme) => (app.theme, app.options.settings.theme) = (theme, name.to_string()),
            Err(error) => app.error = Some(error),
        },
    }
    app.close_overlay();
}

pub fn draw(state: &State, canvas: &mut Canvas, area: Rect) {
    let title = if state.choosing == Choosing::Theme { "Themes" } else { "Contexts" };
    let inside = canvas.frame(area, Tone::Border, words::filtered(Line::of(Tone::Heading, title), &state.filter));
    if state.names.is_empty() {
        return canvas.line(inside, 0, Line::of(Tone::Muted, "None matches the filter."));
    }
    canvas.list(area, &state.scroll, state.names.len(), Some(state.at), |index| match state.names.get(index) {
        Some(name) => Line::of(Tone::Plain, name).muted(if *name == state.in_use { "  in use" } else { "" }),
        None => Line::default(),
    });
}
