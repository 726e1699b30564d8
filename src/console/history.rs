//! The latest events of this console's runs, for the Run screen.

use std::collections::VecDeque;

use jiff::tz::TimeZone;

use super::theme::Tone;
use super::widgets::{Line, Page};
use crate::model::{Text, Timestamp};
use crate::run::{Ending, Event, EventKind};

/// More than the tallest screen shows.
const RECENT: usize = 500;

pub struct History {
    /// The bastion's.
    pub zone: TimeZone,
    /// Without the steps' output, which would crowd the rest out.
    recent: VecDeque<Event>,
    /// What the last run's ending repeats, however long ago it was: where a snapshot lies, and what was waived.
    pub closing_notes: Vec<Event>,
    is_over: bool,
    /// When the first event that it has heard of happened.
    first: Option<Timestamp>,
}

impl Default for History {
    fn default() -> Self {
        Self {
            zone: TimeZone::system(),
            recent: VecDeque::new(),
            closing_notes: Vec::new(),
            is_over: false,
            first: None,
        }
    }
}

pub fn tone(event: &Event) -> Tone {
    match event.what {
        EventKind::Held { .. } => Tone::Danger,
        EventKind::StepDone { .. } => Tone::Good,
        EventKind::Waived { .. } | EventKind::Unchecked { .. } | EventKind::Temporary { .. } => Tone::Warning,
        EventKind::Entered { .. } => Tone::Muted,
        _ => Tone::Plain,
    }
}

impl History {
    pub fn time(&self, event: &Event) -> Text {
        event.at.to_zoned(self.zone.clone()).strftime("%H:%M:%S ").to_string().into()
    }

    /// The time of day, with the day if that is not within a night of `now`.
    pub fn clock(&self, time: Timestamp, now: Timestamp) -> String {
        let format = if now.duration_until(time).as_hours().abs() < 18 { "%H:%M" } else { "%a %H:%M" };
        time.to_zoned(self.zone.clone()).strftime(format).to_string()
    }

    /// Puts a resumed run's journal before what it has, and returns the events that were new to it.
    pub fn recall(&mut self, journal: &[Event]) -> Vec<Event> {
        let is_unheard = |event: &&Event| self.first.is_none_or(|first| event.at < first);
        let unheard: Vec<Event> = journal.iter().filter(is_unheard).cloned().collect();
        let mut earlier = Self::default();
        unheard.iter().for_each(|event| earlier.receive(event.clone()));
        earlier.recent.into_iter().rev().for_each(|event| self.recent.push_front(event));
        self.closing_notes.splice(..0, earlier.closing_notes);
        self.first = earlier.first.or(self.first);
        unheard
    }

    pub fn receive(&mut self, event: Event) {
        self.first.get_or_insert(event.at);
        match &event.what {
            EventKind::Waiting { .. } => return,
            EventKind::Armed { .. } if self.is_over => self.closing_notes.clear(),
            EventKind::Ended { ending, left_cordoned, .. } => {
                self.is_over = *ending != Ending::HopDone;
                if *ending == Ending::Abandoned && !left_cordoned.is_empty() {
                    self.closing_notes.push(event.clone());
                }
            }
            EventKind::Result { .. } | EventKind::Waived { .. } => self.closing_notes.push(event.clone()),
            _ => {}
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
            // A hold's details are in its own box, and in the event log.
            let text = match &event.what {
                EventKind::Held { hold } => format!("HELD: {}", hold.title),
                _ => event.to_string(),
            };
            let mut page: Page = Page::new(width);
            page.hanging(Line::of(Tone::Muted, self.time(event)), tone(event), text);
            lines.extend(page.into_lines().rev());
        }
        lines.into_iter().take(rows).rev().collect()
    }
}
