//! Text that grows at its end. It follows, searches and wraps, and lays out only the lines in sight.

use std::cell::Cell;
use std::collections::VecDeque;

use ratatui::layout::Rect;

use super::page::wrapping;
use super::{Canvas, Line, width};
use crate::console::keys::Action;
use crate::console::theme::Tone;
use crate::model::Text;
use crate::model::text::count;

const LINES_KEPT: usize = 10_000;
const SIDEWAYS: usize = 20;

#[derive(Default)]
pub struct Tail {
    entries: VecDeque<Entry>,
    /// The first line in sight, or `None` while following the end.
    top: Option<usize>,
    /// The first line in sight when the end is, and the number of lines in sight, as last drawn.
    last_top: Cell<usize>,
    in_sight: Cell<usize>,
    /// The first column in sight, or `None` while long lines wrap.
    column: Option<usize>,
    sought: String,
}

struct Entry {
    margin: Text,
    tone: Tone,
    text: Text,
    is_found: bool,
}

// Only ASCII is folded, so that a match has the same place in the line as it is shown.
fn has(text: &str, sought: &str) -> bool {
    !sought.is_empty() && text.to_ascii_lowercase().contains(sought)
}

impl Tail {
    /// `margin` stands before the text, as its time does.
    pub fn push(&mut self, margin: Text, tone: Tone, text: Text) {
        if self.entries.len() == LINES_KEPT {
            self.entries.pop_front();
            self.top = self.top.map(|top| top.saturating_sub(1));
        }
        self.entries.push_back(Entry { margin, tone, is_found: has(&text, &self.sought), text });
    }

    pub fn clear(&mut self) {
        (self.entries, self.top) = (VecDeque::new(), None);
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn follows(&self) -> bool {
        self.top.is_none()
    }

    pub fn wraps(&self) -> bool {
        self.column.is_none()
    }

    pub fn is_searched(&self) -> bool {
        !self.sought.is_empty()
    }

    pub fn last_lines(&self, most: usize) -> Vec<String> {
        let entries = self.entries.iter().skip(self.entries.len().saturating_sub(most));
        entries.map(|entry| format!("{}{}", entry.margin, entry.text)).collect()
    }

    fn found(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.entries.iter().enumerate().filter(|(_, entry)| entry.is_found).map(|(index, _)| index)
    }

    /// Goes to the newest line that has the text.
    pub fn search(&mut self, text: &str) {
        self.sought = text.to_ascii_lowercase();
        self.entries.iter_mut().for_each(|entry| entry.is_found = has(&entry.text, &self.sought));
        let newest = self.found().next_back();
        self.top = newest.or(self.top);
    }

    pub fn act(&mut self, action: Action) {
        let (last_top, page) = (self.last_top.get(), self.in_sight.get().saturating_sub(1).max(1));
        let top = self.top.unwrap_or(last_top);
        let up = |by: usize| Some(top.min(last_top).saturating_sub(by));
        let down = |by: usize| Some(top + by).filter(|top| *top < last_top);
        match action {
            Action::Fold => self.column = self.column.map(|column| column.saturating_sub(SIDEWAYS)),
            Action::Unfold => self.column = self.column.map(|column| column + SIDEWAYS),
            Action::Wrap => self.column = self.column.xor(Some(0)),
            _ => {}
        }
        self.top = match action {
            Action::Up => up(1),
            Action::PageUp => up(page),
            Action::Down => down(1),
            Action::PageDown => down(page),
            Action::Top => Some(0),
            Action::Bottom => None,
            Action::Follow => self.top.xor(Some(last_top)),
            Action::NextMatch => self.found().find(|at| *at > top).or_else(|| self.found().next()).or(self.top),
            Action::PreviousMatch => {
                self.found().rfind(|at| *at < top).or_else(|| self.found().next_back()).or(self.top)
            }
            _ => self.top,
        };
    }

    fn rows(&self, entry: &Entry, room: usize) -> Vec<Line> {
        let margin = width(&entry.margin);
        let pieces: Vec<String> = match self.column {
            Some(column) => vec![entry.text.chars().skip(column).take(room + 1).collect()],
            None => {
                let options = wrapping(room.saturating_sub(margin)).subsequent_indent("  ");
                textwrap::wrap(&entry.text, options).into_iter().map(String::from).collect()
            }
        };
        let mut lead = Line::of(Tone::Muted, &entry.margin);
        pieces.iter().map(|piece| std::mem::take(&mut lead).pad(margin).join(self.marked(entry, piece))).collect()
    }

    fn marked(&self, entry: &Entry, row: &str) -> Line {
        let (mut line, mut done) = (Line::default(), 0);
        if entry.is_found {
            for (start, found) in row.to_ascii_lowercase().match_indices(&self.sought) {
                let part = |range| row.get(range).unwrap_or_default();
                line = line.then(entry.tone, part(done..start)).then(Tone::Found, part(start..start + found.len()));
                done = start + found.len();
            }
        }
        line.then(entry.tone, row.get(done..).unwrap_or_default())
    }

    /// Fills a box, with `closing` after the last line. `at_end` is its footnote while the end is in sight.
    pub fn draw(&self, canvas: &mut Canvas, area: Rect, closing: Vec<Line>, at_end: &str) {
        let inside = Canvas::inside(area);
        let (room, height, len) = (usize::from(inside.width), usize::from(inside.height), self.entries.len());
        let mut used = closing.len();
        let fitting = self.entries.iter().rev().take_while(|entry| {
            used += self.rows(entry, room).len();
            used <= height
        });
        let last_top = len.saturating_sub(fitting.count().max(1));
        let top = self.top.map_or(last_top, |top| top.min(last_top));
        let (mut rows, mut in_sight) = (Vec::new(), 0);
        for entry in self.entries.iter().skip(top) {
            if rows.len() >= height {
                break;
            }
            rows.extend(self.rows(entry, room));
            in_sight += 1;
        }
        self.last_top.set(last_top);
        self.in_sight.set(in_sight);
        canvas.lines(inside, rows.into_iter().chain(closing));

        let mut status = Line::default();
        if self.is_searched() {
            status = status.then(Tone::Found, format!("/{}", self.sought));
            status = status.muted(format!(" in {}  ", count(self.found().count(), "line")));
        }
        let place = self.top.map_or(at_end.into(), |_| format!("line {} of {len}", (top + 1).min(len)));
        canvas.footnote(area, status.muted(place));
    }
}
