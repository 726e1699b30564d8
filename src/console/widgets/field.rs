//! A line of text being typed. It is the only user of `tui-textarea`.

use crossterm::event::{KeyEvent, KeyModifiers};
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::widgets::Widget;
use tui_textarea::TextArea;

use super::{Canvas, Line};
use crate::console::keys::Key;
use crate::console::theme::Tone;
use crate::model::text::MAX_TEXT;

pub struct Field(Box<TextArea<'static>>);

impl Default for Field {
    fn default() -> Self {
        let mut area = TextArea::default();
        area.set_cursor_line_style(Style::new());
        area.set_max_histories(0);
        Self(Box::new(area))
    }
}

impl Field {
    pub fn masked() -> Self {
        let mut field = Self::default();
        field.0.set_mask_char('*');
        field
    }

    pub fn holding(text: &str) -> Self {
        let mut field = Self::default();
        field.paste(text);
        field
    }

    pub fn text(&self) -> &str {
        self.0.lines().first().map_or("", String::as_str)
    }

    pub fn key(&mut self, key: Key) {
        if key == Key::control('u') {
            self.0.delete_line_by_head();
        } else if key.edits() {
            self.0.input(KeyEvent::new(key.code, if key.control { KeyModifiers::CONTROL } else { KeyModifiers::NONE }));
        }
    }

    /// A line break in a paste is dropped, so that a paste submits nothing.
    pub fn paste(&mut self, text: &str) {
        let room = MAX_TEXT.saturating_sub(self.text().len());
        self.0.insert_str(String::from_iter(text.chars().filter(|letter| !letter.is_control()).take(room)));
    }

    /// `hint` stands in the field while it is empty.
    pub fn draw(&self, canvas: &mut Canvas, area: Rect, hint: &str) {
        if area.width < 4 || area.height == 0 {
            return;
        }
        canvas.line(
            area,
            0,
            Line::of(Tone::Accent, "> ").plain("  ").muted(if self.text().is_empty() { hint } else { "" }),
        );
        self.0.render(Rect { x: area.x + 2, width: area.width - 2, height: 1, ..area }, canvas.buffer);
    }
}
