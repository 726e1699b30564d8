//! A buffer with a theme: boxes, lines and lists.

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::{Modifier, Style};
use ratatui::widgets::{Block, Widget};

use super::{Line, Page, Scroll, cells, flow, take_box};
use crate::console::theme::{Theme, Tone};

pub struct Canvas<'a> {
    pub buffer: &'a mut Buffer,
    pub theme: &'a Theme,
    /// Old data is never green.
    pub is_current: bool,
    /// A prompt takes the keys, so a screen shows no field of its own.
    pub has_prompt: bool,
}

impl Canvas<'_> {
    pub fn fill(&mut self, area: Rect, tone: Tone) {
        self.buffer.set_style(area, self.theme.style(tone));
    }

    pub fn line(&mut self, area: Rect, row: usize, line: Line) {
        let area = area.intersection(self.buffer.area);
        let Some(row) = u16::try_from(row).ok().filter(|row| *row < area.height && area.width > 0) else { return };
        let mut x = area.x;
        for (tone, text) in line.clip(area.width.into()).parts() {
            let style = match tone {
                Tone::Plain => Style::new(),
                Tone::Good if !self.is_current => self.theme.style(Tone::Muted),
                tone => self.theme.style(*tone),
            };
            (x, _) = self.buffer.set_stringn(x, area.y + row, text, area.right().saturating_sub(x).into(), style);
        }
    }

    pub fn lines(&mut self, area: Rect, lines: impl IntoIterator<Item = Line>) {
        lines.into_iter().take(area.height.into()).enumerate().for_each(|(row, line)| self.line(area, row, line));
    }

    pub fn right(&mut self, area: Rect, row: usize, line: Line) {
        let width = cells(line.width()).min(area.width);
        self.line(Rect { x: area.right() - width, width, ..area }, row, line);
    }

    /// The part of a box that holds its text.
    pub fn inside(area: Rect) -> Rect {
        area.inner(Margin::new(2, 1))
    }

    pub fn frame(&mut self, area: Rect, tone: Tone, title: Line) -> Rect {
        let border = Style { fg: self.theme.style(tone).fg, ..Style::new() };
        Block::bordered().border_style(border).render(area, self.buffer);
        self.caption(area, 0, title, false);
        Self::inside(area)
    }

    /// Writes on a box's lower edge.
    pub fn footnote(&mut self, area: Rect, line: Line) {
        self.caption(area, area.height.saturating_sub(1), line, true);
    }

    /// Writes as many of the hints as fit on a box's lower edge, and leaves room for a footnote.
    pub fn edge_hints(&mut self, area: Rect, hints: impl IntoIterator<Item = Line>) {
        let line = flow(hints, usize::from(area.width).saturating_sub(16)).into_iter().next();
        self.caption(area, area.height.saturating_sub(1), line.unwrap_or_default(), false);
    }

    /// A box around a page, as high as that needs, taken from the top of `area`. Where no line fits, there is none.
    pub fn panel<L: Clone>(&mut self, area: &mut Rect, title: Line, page: &Page<L>) {
        if area.height > 2 && page.len() > 0 {
            let place = take_box(area, page.len());
            self.frame(place, Tone::Border, title);
            self.excerpt(place, page);
        }
    }

    fn caption(&mut self, area: Rect, row: u16, line: Line, at_right: bool) {
        if line.width() == 0 || area.width < 8 || area.height == 0 {
            return;
        }
        let line = Line::default().plain(" ").join(line.clip(usize::from(area.width) - 4)).plain(" ");
        let width = cells(line.width());
        let place = Rect::new(if at_right { area.right() - 1 - width } else { area.x + 1 }, area.y + row, width, 1);
        self.fill(place, Tone::Plain);
        self.line(place, 0, line);
    }

    /// Marks a row of a box as the cursor's, with a sign as well as a colour.
    pub fn select(&mut self, area: Rect, row: usize) {
        let inside = Self::inside(area);
        let Some(row) = u16::try_from(row).ok().filter(|row| *row < inside.height && inside.width > 0) else { return };
        let bar = Rect::new(area.x + 1, inside.y + row, area.width - 2, 1);
        self.line(bar, 0, Line::of(Tone::Accent, "›"));
        if self.theme.style(Tone::Selection).add_modifier.contains(Modifier::REVERSED) {
            self.fill(bar, Tone::Plain);
        }
        self.fill(bar, Tone::Selection);
    }

    /// Fills a box with the rows that are in sight, and makes no others. It returns where the list then stands.
    #[must_use]
    pub fn list(
        &mut self,
        area: Rect,
        scroll: Scroll,
        len: usize,
        selected: Option<usize>,
        row: impl Fn(usize) -> Line,
    ) -> Scroll {
        let inside = Self::inside(area);
        let scroll = scroll.fitted(len, inside.height.into(), selected);
        let window = scroll.rows();
        self.lines(inside, window.clone().map(row));
        if let Some(selected) = selected.filter(|selected| window.contains(selected)) {
            self.select(area, selected - window.start);
        }
        self.overflow(area, window.start, len - window.end);
        scroll
    }

    pub fn overflow(&mut self, area: Rect, above: usize, below: usize) {
        let note = match (above, below) {
            (0, 0) => return,
            (0, _) => format!("↓ {below} more"),
            (_, 0) => format!("↑ {above} more"),
            _ => format!("↑ {above}  ↓ {below} more"),
        };
        self.footnote(area, Line::of(Tone::Accent, note));
    }

    #[must_use]
    pub fn page<L: Clone>(&mut self, area: Rect, scroll: Scroll, page: &Page<L>) -> Scroll {
        self.list(area, scroll, page.len(), None, |index| page.get(index))
    }

    /// Fills a box with as much of a page as fits.
    pub fn excerpt<L: Clone>(&mut self, area: Rect, page: &Page<L>) {
        let _ = self.page(area, Scroll::default(), page);
    }
}
