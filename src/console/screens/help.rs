//! Every key, from the table, with those of the present screen first.

use ratatui::layout::Rect;

use super::words::{DANGER, GOOD, INFO, UNKNOWN, WARNING, signed};
use super::{Overlay, Screen};
use crate::console::app::App;
use crate::console::keys::{Key, Place, TABLE};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, beside, flow};
use crate::run::Asked;

const KEYS_WIDTH: usize = 25;

pub struct State {
    first: Place,
    pub scroll: Scroll,
}

pub fn open(app: &mut App) {
    let first = match (app.overlays.last(), app.screen) {
        (Some(Overlay::Logs(_) | Overlay::Record), _) => Place::Logs,
        (Some(Overlay::Picker(_)), _) => Place::Picker,
        (Some(Overlay::Details(_)), _) => Place::Details,
        (_, Screen::Nodes) => Place::Nodes,
        (_, Screen::Findings) => Place::Findings,
        (_, Screen::Plan) => Place::Plan,
        (_, Screen::Run) if app.question().is_some_and(|open| matches!(open.about, Asked::Hold(_))) => Place::Hold,
        (_, Screen::Run) => Place::Approval,
    };
    app.overlays.push(Overlay::Help(State { first, scroll: Scroll::default() }));
}

fn section(app: &App, place: Place, page: &mut Page) {
    page.heading(place.title());
    for entry in TABLE.iter().filter(|entry| entry.places.contains(&place)) {
        let keys = Vec::from_iter(app.options.settings.keys.keys(entry.action).iter().map(Key::to_string)).join(" ");
        page.hanging(Line::of(Tone::Accent, format!("  {keys} ")).pad(KEYS_WIDTH), Tone::Plain, entry.help);
    }
}

fn signs(page: &mut Page) {
    page.heading("Signs");
    let signs = [(DANGER, "blocker"), (WARNING, "warning"), (UNKNOWN, "unknown"), (INFO, "info"), (GOOD, "well")];
    let signs = signs.map(|(sign, word)| signed(sign, word)).into_iter().chain([Line::of(Tone::Plain, "×8 restarts")]);
    page.extend(flow(signs, page.width.saturating_sub(2)).into_iter().map(|line| Line::default().pad(2).join(line)));
}

pub fn draw(app: &App, state: &State, canvas: &mut Canvas, mut area: Rect) {
    let others = Place::ALL.into_iter().filter(|place| ![state.first, Place::Everywhere].contains(place));
    let side = beside(&mut area).filter(|side| side.height >= 50);
    if side.is_none() {
        area.width = canvas.buffer.area.width;
    }
    let mut page = Page::new(canvas.frame(area, Tone::Border, Line::of(Tone::Heading, "Help: keys")).width);
    section(app, state.first, &mut page);
    section(app, Place::Everywhere, &mut page);
    signs(&mut page);
    match side {
        Some(side) => {
            let mut rest = Page::new(canvas.frame(side, Tone::Border, Line::of(Tone::Heading, "Elsewhere")).width);
            for place in others {
                section(app, place, if rest.len() + 14 < usize::from(side.height) { &mut rest } else { &mut page });
            }
            canvas.excerpt(side, &rest);
        }
        None => others.for_each(|place| section(app, place, &mut page)),
    }
    canvas.page(area, &state.scroll, &page);
}
