//! All that has happened in the runs of this console, and before that in one that it resumed.

use ratatui::layout::Rect;

use super::reading;
use crate::console::facts::Facts;
use crate::console::history;
use crate::console::key_guard::KeyPress;
use crate::console::keys::{KeyAction, KeyGroup};
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Tail};
use crate::model::Text;
use crate::run::{Event, EventKind};

#[derive(Default)]
pub struct EventLog {
    tail: Tail,
}

impl EventLog {
    pub fn receive(&mut self, facts: &Facts, event: &Event) {
        if matches!(event.what, EventKind::Waiting { .. }) {
            return;
        }
        let time = facts.history.time(event);
        let blank = Text::new(" ".repeat(time.len()));
        for (margin, line) in std::iter::once(time).chain(std::iter::repeat(blank)).zip(event.to_string().lines()) {
            self.tail.push(margin, history::tone(event), line.into());
        }
    }

    /// For events from before all that it has.
    pub fn recall(&mut self, facts: &Facts, events: &[Event]) {
        let mut earlier = Self::default();
        events.iter().for_each(|event| earlier.receive(facts, event));
        self.tail.prepend(earlier.tail);
    }

    pub fn follow_the_end(&mut self) {
        self.tail.search("");
        self.tail.act(KeyAction::Bottom);
    }
}

impl Screen for EventLog {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        Some(KeyGroup::Logs)
    }

    fn offers(&self, _: &Facts) -> Vec<AvailableAction> {
        reading::offers(&self.tail, self.tail.follows())
    }

    fn act(&mut self, _: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        reading::act(&mut self.tail, action)
    }

    fn draw(&self, facts: &Facts, canvas: &mut Canvas, area: Rect) -> Drawn {
        canvas.frame(area, Tone::Border, Line::of(Tone::Heading, "The run so far"));
        let at_end = if facts.live_run().is_some() { "following" } else { "the end" };
        self.tail.draw(canvas, area, Vec::new(), at_end).into()
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.tail.drawn(drawn.tail);
    }

    fn filter(&mut self, text: &str) {
        self.tail.search(text);
    }
}
