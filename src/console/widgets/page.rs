//! Text laid out for a width.

use std::fmt::Display;

use super::{Line, cells, flow};
use crate::console::theme::Tone;
use crate::model::Text;

const LABEL_WIDTH: usize = 11;

pub(super) fn wrapping(room: usize) -> textwrap::Options<'static> {
    // A name cut at one of its hyphens could be neither found nor copied.
    textwrap::Options::new(room.max(8)).word_splitter(textwrap::WordSplitter::NoHyphenation)
}

/// `L` is what a line can lead to.
pub struct Page<L = ()> {
    pub width: usize,
    pub lines: Vec<(Line, Option<L>)>,
}

impl<L: Clone> Page<L> {
    pub fn new(width: impl Into<usize>) -> Self {
        Self { width: width.into(), lines: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn height(&self) -> u16 {
        cells(self.len())
    }

    pub fn get(&self, index: usize) -> Line {
        self.lines.get(index).map(|(line, _)| line.clone()).unwrap_or_default()
    }

    pub fn into_lines(self) -> impl DoubleEndedIterator<Item = Line> {
        self.lines.into_iter().map(|(line, _)| line)
    }

    pub fn line(&mut self, line: Line) {
        self.lines.push((line, None));
    }

    pub fn extend(&mut self, lines: impl IntoIterator<Item = Line>) {
        lines.into_iter().for_each(|line| self.line(line));
    }

    /// Makes the first of the lines that `write` adds lead somewhere.
    pub fn linked(&mut self, link: L, write: impl FnOnce(&mut Self)) {
        let first = self.len();
        write(self);
        if let Some((_, slot)) = self.lines.get_mut(first) {
            *slot = Some(link);
        }
    }

    /// Drops what is beyond so many lines, and then ends in `…`.
    pub fn cut_to(&mut self, rows: usize) {
        if self.len() > rows {
            self.lines.truncate(rows);
            if let Some((last, _)) = self.lines.last_mut() {
                *last = std::mem::take(last).plain(" …").clip(self.width);
            }
        }
    }

    /// An empty line, unless the page is empty or ends in one.
    pub fn gap(&mut self) {
        if self.lines.last().is_some_and(|(line, _)| line.width() > 0) {
            self.line(Line::default());
        }
    }

    pub fn heading(&mut self, text: impl Display) {
        self.gap();
        self.text(Tone::Heading, text);
    }

    pub fn text(&mut self, tone: Tone, text: impl Display) {
        self.hanging(Line::default(), tone, text);
    }

    pub fn indented(&mut self, tone: Tone, text: impl Display) {
        self.hanging(Line::default().pad(2), tone, text);
    }

    /// A sentence behind a symbol.
    pub fn item(&mut self, (tone, symbol): (Tone, &str), text: impl Display) {
        self.hanging(Line::of(tone, symbol).plain(" "), Tone::Plain, text);
    }

    pub fn labelled(&mut self, label: &str, tone: Tone, text: impl Display) {
        let text = text.to_string();
        if !text.is_empty() {
            self.hanging(Line::of(Tone::Muted, label).pad(LABEL_WIDTH), tone, text);
        }
    }

    /// Pieces side by side behind a label, on as many lines as they need.
    pub fn labelled_pieces(&mut self, label: &str, pieces: impl IntoIterator<Item = Line>) {
        let mut lead = Line::of(Tone::Muted, label);
        for line in flow(pieces, self.width.saturating_sub(LABEL_WIDTH)) {
            self.line(std::mem::take(&mut lead).pad(LABEL_WIDTH).join(line));
        }
    }

    /// What `write` adds stands behind a label.
    pub fn labelled_page(&mut self, label: &str, write: impl FnOnce(&mut Self)) {
        let mut inner = Self::new(self.width.saturating_sub(LABEL_WIDTH));
        write(&mut inner);
        let mut lead = Line::of(Tone::Muted, label);
        for (line, link) in inner.lines {
            self.lines.push((std::mem::take(&mut lead).pad(LABEL_WIDTH).join(line), link));
        }
    }

    /// Wraps the text behind `lead`, and lines the rest up with it.
    pub fn hanging(&mut self, mut lead: Line, tone: Tone, text: impl Display) {
        let indent = lead.width();
        let options = wrapping(self.width.saturating_sub(indent));
        for paragraph in text.to_string().lines() {
            for piece in textwrap::wrap(&Text::new(paragraph), &options) {
                self.line(std::mem::take(&mut lead).pad(indent).then(tone, piece));
            }
        }
    }
}
