//! A file for each screen. Each says which actions it `offers` now, can `act` on them, and can `draw` itself.

pub mod approval;
mod chrome;
pub mod details;
pub mod findings;
pub mod help;
pub mod logs;
mod node_page;
pub mod nodes;
pub mod picker;
pub mod plan;
mod progress;
pub mod record;
pub mod run;
pub mod story;
pub mod unfinished;
mod words;

use ratatui::buffer::Buffer;
use ratatui::layout::Size;

use super::app::App;
use super::consent::Stroke;
use super::keys::Action;
use super::prompt;
use super::sieve::Sieve;
use super::theme::Tone;
use super::widgets::{Canvas, Page, Scroll, Tail};

const SMALLEST: Size = Size::new(40, 12);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Screen {
    Nodes,
    Findings,
    Plan,
    Run,
}

/// What opens on top of a screen, and closes back to it.
pub enum Overlay {
    Details(details::State),
    Logs(logs::State),
    Record,
    Picker(picker::State),
    Help(help::State),
    Story(Scroll),
}

/// An action that applies now. The footer shows those that have a label.
#[derive(Clone, Debug)]
pub struct Offer {
    pub action: Action,
    pub label: Option<String>,
}

impl Action {
    fn shown(self, label: impl Into<String>) -> Offer {
        Offer { action: self, label: Some(label.into()) }
    }

    fn hidden(self) -> Offer {
        Offer { action: self, label: None }
    }
}

pub fn offers(app: &App) -> Vec<Offer> {
    let mut offers = match (app.overlays.last(), app.screen) {
        (Some(Overlay::Details(state)), _) => details::offers(app, state),
        (Some(Overlay::Logs(state)), _) => logs::offers(state),
        (Some(Overlay::Record), _) => logs::reading_offers(&app.record.tail, app.record.tail.follows()),
        (Some(Overlay::Picker(_)), _) => picker::offers(),
        (Some(Overlay::Help(_)), _) => vec![Action::Up.shown("scroll")],
        (Some(Overlay::Story(_)), _) => story::offers(app),
        (None, Screen::Nodes) => nodes::offers(app),
        (None, Screen::Findings) => findings::offers(app),
        (None, Screen::Plan) => plan::offers(app),
        (None, Screen::Run) => run::answers::offers(app),
    };
    if app.overlays.is_empty() {
        offers.extend(app.options.story.as_ref().map(|_| Action::Story.shown("story")));
        offers.extend([Action::Help.shown("help"), Action::Quit.shown("quit")]);
    } else {
        offers.extend([Action::Back.shown("back"), Action::Help.shown("help")]);
    }
    let everywhere = super::keys::TABLE.iter().filter(|entry| entry.places.contains(&super::keys::Place::Everywhere));
    offers.extend(everywhere.map(|entry| entry.action.hidden()));
    offers
}

pub fn act(app: &mut App, action: Action, stroke: Stroke) {
    match (app.overlays.last_mut(), app.screen) {
        (Some(Overlay::Details(_)), _) => details::act(app, action),
        (Some(Overlay::Logs(_)), _) => logs::act(app, action),
        (Some(Overlay::Record), _) => logs::read(app, action),
        (Some(Overlay::Picker(_)), _) => picker::act(app, action),
        (Some(Overlay::Help(state)), _) => state.scroll.slide(action),
        (Some(Overlay::Story(_)), _) if action == Action::Open => story::make_the_fix(app),
        (Some(Overlay::Story(scroll)), _) => scroll.slide(action),
        (None, Screen::Nodes) => nodes::act(app, action),
        (None, Screen::Findings) => findings::act(app, action),
        (None, Screen::Plan) => plan::act(app, action),
        (None, Screen::Run) => run::answers::act(app, action, stroke),
    }
}

/// The text that is being read, if it is a log or the record.
fn tail(app: &mut App) -> Option<&mut Tail> {
    match app.overlays.last_mut()? {
        Overlay::Logs(state) => Some(&mut state.tail),
        Overlay::Record => Some(&mut app.record.tail),
        _ => None,
    }
}

/// Applies what is being typed at the filter's prompt.
pub fn filter(app: &mut App, text: &str) {
    if let Some(tail) = tail(app) {
        return tail.search(text);
    }
    match (app.overlays.last_mut(), app.screen) {
        (Some(Overlay::Picker(state)), _) => state.filter(text),
        (_, Screen::Findings) => app.findings.filter = Sieve::new(text),
        _ => app.nodes.filter = Sieve::new(text),
    }
}

/// Brings up to date the pages that are too long to make for each key and frame.
pub fn lay_out(app: &mut App) {
    plan::lay_out(app);
    details::lay_out(app);
}

/// It returns the id of the run's question, if the frame shows it.
pub fn draw(app: &App, buffer: &mut Buffer) -> Option<u64> {
    let mut area = buffer.area;
    let preview = picker::preview(app);
    let canvas = &mut Canvas { buffer, theme: preview.as_ref().unwrap_or(&app.theme), is_current: app.link.is_live() };
    canvas.fill(area, Tone::Plain);
    if area.width < SMALLEST.width || area.height < SMALLEST.height {
        let mut page: Page = Page::new(area.width);
        page.text(Tone::Plain, format!("upkeel needs a window of at least {SMALLEST}. It goes on meanwhile."));
        canvas.lines(area, page.into_lines());
        return None;
    }
    chrome::draw(app, canvas, &mut area);
    if let Some(prompt) = &app.prompt {
        prompt::draw(app, prompt, canvas, &mut area);
    }
    match (app.overlays.last(), app.screen) {
        (Some(Overlay::Details(state)), _) => details::draw(state, canvas, area),
        (Some(Overlay::Logs(state)), _) => logs::draw(state, canvas, area),
        (Some(Overlay::Record), _) => record::draw(app, canvas, area),
        (Some(Overlay::Picker(state)), _) => picker::draw(state, canvas, area),
        (Some(Overlay::Help(state)), _) => help::draw(app, state, canvas, area),
        (Some(Overlay::Story(scroll)), _) => story::draw(app, scroll, canvas, area),
        (None, Screen::Nodes) => nodes::draw(app, canvas, area),
        (None, Screen::Findings) => findings::draw(app, canvas, area),
        (None, Screen::Plan) => plan::draw(app, canvas, area),
        (None, Screen::Run) => return run::draw(app, canvas, area),
    }
    None
}
