//! The incident that a demo replays, and its way out.

use ratatui::layout::Rect;

use super::{Offer, Overlay, Screen};
use crate::console::app::{App, Effect};
use crate::console::keys::Action;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll};

pub fn open(app: &mut App) {
    match (&app.options.story, app.overlays.last()) {
        (None, _) => app.say("Only a demo of an incident has a story. `upkeel --demo list` names them."),
        (Some(_), Some(Overlay::Story(_))) => app.close_overlay(),
        (Some(_), _) => app.overlays.push(Overlay::Story(Scroll::default())),
    }
}

pub fn offers(app: &App) -> Vec<Offer> {
    let fix = app.options.story.as_ref().and_then(|story| story.fix.as_ref());
    [Action::Up.hidden()].into_iter().chain(fix.map(|_| Action::Open.shown("make the fix"))).collect()
}

pub fn make_the_fix(app: &mut App) {
    if app.options.story.as_ref().is_none_or(|story| story.fix.is_none()) {
        return;
    }
    app.effects.push(Effect::MakeTheFix);
    app.close_overlay();
    if app.screen == Screen::Nodes {
        app.show(Screen::Findings);
    }
    app.say("The fix is made, in the rehearsal cluster.");
}

pub fn draw(app: &App, scroll: &Scroll, canvas: &mut Canvas, area: Rect) {
    let Some(story) = &app.options.story else { return };
    let mut page: Page = Page::new(canvas.frame(area, Tone::Border, Line::of(Tone::Heading, "This demo")).width);
    page.heading("What happened");
    page.indented(Tone::Plain, story.happened);
    page.heading("The way out");
    page.indented(Tone::Plain, story.way_out);
    if story.fix.is_some() {
        page.gap();
        page.text(Tone::Muted, "upkeel shows fixes and applies none. Here the demo can play your part.");
    }
    canvas.page(area, scroll, &page);
}
