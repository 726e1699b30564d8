//! Text that grows at its end. It follows, searches and wraps, and lays out only the lines in sight.

use std::collections::VecDeque;

use ratatui::layout::Rect;

use super::page::wrapping;
use super::{Canvas, Line, width};
use crate::console::keys::KeyAction;
use crate::console::theme::Tone;
use crate::model::Text;
use crate::model::text::count;

const LINES_KEPT: usize = 10_000;
const SIDEWAYS: usize = 20;

#[derive(Default)]
pub struct Tail {
    entries: VecDeque<TailLine>,
    /// The first line in sight, or `None` while following the end.
    top: Option<usize>,
    fit: TailFit,
    /// The first column in sight, or `None` while long lines wrap.
    column: Option<usize>,
    sought: String,
}

/// How the lines fitted their box, which only drawing knows.
#[derive(Clone, Copy, Debug, Default)]
pub struct TailFit {
    /// The first line in sight when the end is.
    last_top: usize,
    in_sight: usize,
}

struct TailLine {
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
        self.entries.push_back(TailLine { margin, tone, is_found: has(&text, &self.sought), text });
    }

    /// Puts older text before its own, as far as there is room.
    pub fn prepend(&mut self, older: Self) {
        for entry in older.entries.into_iter().rev().take(LINES_KEPT - self.entries.len()) {
            self.entries.push_front(entry);
            self.top = self.top.map(|top| top + 1);
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.top = None;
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

    pub fn drawn(&mut self, fit: TailFit) {
        self.fit = fit;
    }

    pub fn act(&mut self, action: KeyAction) {
        let last_top = self.fit.last_top;
        let page = self.fit.in_sight.saturating_sub(1).max(1);
        let top = self.top.unwrap_or(last_top);
        let up = |by: usize| Some(top.min(last_top).saturating_sub(by));
        let down = |by: usize| Some(top + by).filter(|top| *top < last_top);
        match action {
            KeyAction::Fold => self.column = self.column.map(|column| column.saturating_sub(SIDEWAYS)),
            KeyAction::Unfold => self.column = self.column.map(|column| column + SIDEWAYS),
            KeyAction::Wrap => self.column = self.column.xor(Some(0)),
            _ => {}
        }
        self.top = match action {
            KeyAction::Up => up(1),
            KeyAction::PageUp => up(page),
            KeyAction::Down => down(1),
            KeyAction::PageDown => down(page),
            KeyAction::Top => Some(0),
            KeyAction::Bottom => None,
            KeyAction::Follow => self.top.xor(Some(last_top)),
            KeyAction::NextMatch => self.found().find(|at| *at > top).or_else(|| self.found().next()).or(self.top),
            KeyAction::PreviousMatch => {
                self.found().rfind(|at| *at < top).or_else(|| self.found().next_back()).or(self.top)
            }
            _ => self.top,
        };
    }

    fn rows(&self, entry: &TailLine, room: usize) -> Vec<Line> {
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

    fn marked(&self, entry: &TailLine, row: &str) -> Line {
        let mut line = Line::default();
        let mut done = 0;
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
    pub fn draw(&self, canvas: &mut Canvas, area: Rect, closing: Vec<Line>, at_end: &str) -> TailFit {
        let inside = Canvas::inside(area);
        let room = usize::from(inside.width);
        let height = usize::from(inside.height);
        let len = self.entries.len();
        let mut used = closing.len();
        let fitting = self.entries.iter().rev().take_while(|entry| {
            used += self.rows(entry, room).len();
            used <= height
        });
        let last_top = len.saturating_sub(fitting.count().max(1));
        let top = self.top.map_or(last_top, |top| top.min(last_top));
        let mut rows = Vec::new();
        let mut in_sight = 0;
        for entry in self.entries.iter().skip(top) {
            if rows.len() >= height {
                break;
            }
            rows.extend(self.rows(entry, room));
            in_sight += 1;
        }
        canvas.lines(inside, rows.into_iter().chain(closing));

        let mut status = Line::default();
        if self.is_searched() {
            status = status.then(Tone::Found, format!("/{}", self.sought));
            status = status.muted(format!(" in {}  ", count(self.found().count(), "line")));
        }
        let place = self.top.map_or(at_end.into(), |_| format!("line {} of {len}", (top + 1).min(len)));
        canvas.footnote(area, status.muted(place));
        TailFit { last_top, in_sight }
    }
}
