//! Choosing a theme or a context from a list.

use ratatui::layout::Rect;

use super::Overlay;
use crate::console::app::{App, Effect};
use crate::console::keys::Action;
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
    names: Vec<Text>,
    in_use: Text,
    at: usize,
    scroll: Scroll,
}

fn open(app: &mut App, choosing: Choosing, names: Vec<Text>, in_use: Text) {
    if let Some(Overlay::Picker(_)) = app.overlays.last() {
        app.close_overlay();
    }
    let at = names.iter().position(|name| *name == in_use).unwrap_or(0);
    app.overlays.push(Overlay::Picker(State { choosing, names, in_use, at, scroll: Scroll::default() }));
}

pub fn open_themes(app: &mut App) {
    open(app, Choosing::Theme, app.themes.names(), Text::new(&app.options.settings.theme));
}

pub fn open_contexts(app: &mut App) {
    if app.view.rehearsal {
        app.say("A rehearsal has no other context.");
    } else if app.live_run().is_some() {
        app.say("A run is on in this context. Stop it before you change to another.");
    } else if app.options.contexts.is_empty() {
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

pub fn act(app: &mut App, action: Action) {
    let Some(Overlay::Picker(state)) = app.overlays.last_mut() else { return };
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
    canvas.frame(area, Tone::Border, Line::of(Tone::Heading, title));
    canvas.list(area, &state.scroll, state.names.len(), Some(state.at), |index| match state.names.get(index) {
        Some(name) => Line::of(Tone::Plain, name).muted(if *name == state.in_use { "  in use" } else { "" }),
        None => Line::default(),
    });
}
