//! All that has happened in the runs of this console.

use std::collections::VecDeque;

use jiff::tz::TimeZone;
use ratatui::layout::Rect;

use super::Overlay;
use crate::console::app::App;
use crate::console::keys::Action;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Tail};
use crate::model::Text;
use crate::run::{Ending, Event, EventKind};

/// More than the tallest screen shows.
const RECENT: usize = 500;

pub struct Record {
    /// The bastion's.
    pub zone: TimeZone,
    pub tail: Tail,
    /// Without the steps' output, which would crowd the rest out.
    recent: VecDeque<Event>,
    /// What the last run's ending repeats, however long ago it was: where a snapshot lies, and what was waived.
    pub to_remember: Vec<Event>,
    is_over: bool,
}

impl Default for Record {
    fn default() -> Self {
        let (tail, recent, to_remember) = Default::default();
        Self { zone: TimeZone::system(), tail, recent, to_remember, is_over: false }
    }
}

fn tone(event: &Event) -> Tone {
    match event.what {
        EventKind::Held { .. } => Tone::Danger,
        EventKind::StepDone { .. } => Tone::Good,
        EventKind::Waived { .. } | EventKind::Unchecked { .. } => Tone::Warning,
        EventKind::Entered { .. } => Tone::Muted,
        _ => Tone::Plain,
    }
}

impl Record {
    fn time(&self, event: &Event) -> Text {
        event.at.to_zoned(self.zone.clone()).strftime("%H:%M:%S ").to_string().into()
    }

    pub fn take_in(&mut self, event: Event) {
        match &event.what {
            EventKind::Waiting { .. } => return,
            EventKind::Armed { .. } if self.is_over => self.to_remember.clear(),
            EventKind::Ended { ending, left_cordoned, .. } => {
                self.is_over = *ending != Ending::HopDone;
                if *ending == Ending::Abandoned && !left_cordoned.is_empty() {
                    self.to_remember.push(event.clone());
                }
            }
            EventKind::Result { .. } | EventKind::Waived { .. } => self.to_remember.push(event.clone()),
            _ => {}
        }
        let time = self.time(&event);
        let blank = Text::new(" ".repeat(time.len()));
        for (margin, line) in std::iter::once(time).chain(std::iter::repeat(blank)).zip(event.to_string().lines()) {
            self.tail.push(margin, tone(&event), line.into());
        }
        if !matches!(event.what, EventKind::Output { .. }) {
            self.recent.drain(..self.recent.len().saturating_sub(RECENT));
            self.recent.push_back(event);
        }
    }

    /// The last rows that the wanted events make.
    pub fn latest(&self, width: usize, rows: usize, wanted: impl Fn(&Event) -> bool) -> Vec<Line> {
        let mut lines = Vec::new();
        for event in self.recent.iter().rev().filter(|event| wanted(event)) {
            if lines.len() >= rows {
                break;
            }
            // A hold's details are in its own box, and in the whole record.
            let text = event.to_string();
            let text = if let EventKind::Held { .. } = event.what { text.lines().next().unwrap_or("") } else { &text };
            let mut page: Page = Page::new(width);
            page.hanging(Line::of(Tone::Muted, self.time(event)), tone(event), text);
            lines.extend(page.into_lines().rev());
        }
        lines.into_iter().take(rows).rev().collect()
    }
}

pub fn open(app: &mut App) {
    app.record.tail.search("");
    app.record.tail.act(Action::Bottom);
    app.overlays.push(Overlay::Record);
}

pub fn draw(app: &App, canvas: &mut Canvas, area: Rect) {
    canvas.frame(area, Tone::Border, Line::of(Tone::Heading, "The run so far"));
    app.record.tail.draw(canvas, area, Vec::new(), if app.live_run().is_some() { "following" } else { "the end" });
}

/// Its end, beside or below the run.
pub fn draw_latest(app: &App, canvas: &mut Canvas, area: Rect) {
    let inside = canvas.frame(area, Tone::Border, Line::of(Tone::Heading, "What has happened"));
    canvas.lines(inside, app.record.latest(inside.width.into(), inside.height.into(), |_| true));
}
