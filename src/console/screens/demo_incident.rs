//! The incident that a demo replays, and its way out.

use ratatui::layout::Rect;

use crate::console::facts::Facts;
use crate::console::key_guard::KeyPress;
use crate::console::keys::{KeyAction, KeyGroup};
use crate::console::options::DemoIncident;
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, take_box};

pub struct IncidentPage {
    incident: DemoIncident,
    scroll: Scroll,
}

impl IncidentPage {
    pub fn new(facts: &Facts) -> Result<Self, &'static str> {
        match facts.options.incident.clone() {
            Some(incident) => Ok(Self { incident, scroll: Scroll::default() }),
            None => Err("Only a demo of an incident has a story. `upkeel --demo list` names them."),
        }
    }
}

impl Screen for IncidentPage {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        None
    }

    fn offers(&self, _: &Facts) -> Vec<AvailableAction> {
        vec![KeyAction::Up.hidden(), KeyAction::Fix.shown("the fixes")]
    }

    fn act(&mut self, _: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        self.scroll.slide(action);
        Vec::new()
    }

    fn draw(&self, _: &Facts, canvas: &mut Canvas, mut area: Rect) -> Drawn {
        let mut page: Page = Page::new(Canvas::inside(area).width);
        page.heading("What happened");
        page.indented(Tone::Plain, self.incident.happened);
        page.heading("The way out");
        page.indented(Tone::Plain, self.incident.way_out);
        let place = take_box(&mut area, page.len());
        canvas.frame(place, Tone::Border, Line::of(Tone::Heading, "This demo"));
        canvas.page(place, self.scroll, &page).into()
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.scroll;
    }
}
