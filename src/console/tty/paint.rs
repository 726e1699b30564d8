//! From a frame to the bytes that change the last one into it.
//!
//! ratatui's backend writes on every frame, changed or not, and gives even the sixteen colours as 256-colour codes.

use std::fmt::Write;

use ratatui::buffer::{Buffer, Cell};
use ratatui::style::{Color, Modifier};

use crate::console::widgets::width;
use crate::model::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    Unicode,
    Ascii,
}

impl Charset {
    /// With no locale at all, as in a container or under a bare `ssh`, the terminal still almost always reads UTF-8,
    /// unless it calls itself one from before that.
    pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Self {
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().filter_map(&variable).find(|value| !value.is_empty());
        let is_utf8 = |locale: String| locale.to_lowercase().replace('-', "").contains("utf8");
        let is_old =
            |term: String| ["vt", "ansi", "sun", "wy", "cons25", "pcansi"].iter().any(|old| term.starts_with(old));
        let term = variable("TERM").filter(|term| !term.starts_with("vte"));
        if locale.map_or(!term.is_some_and(is_old), is_utf8) { Self::Unicode } else { Self::Ascii }
    }

    /// The last check on the way to the terminal: whatever drew this text, it is now harmless.
    pub fn printable(self, text: &str) -> String {
        let text = Text::new(text);
        if self == Self::Unicode { text.to_string() } else { text.chars().map(ascii).collect() }
    }
}

fn ascii(letter: char) -> char {
    match letter {
        _ if letter.is_ascii() => letter,
        '─' | '–' | '—' => '-',
        '│' => '|',
        '┌' | '┐' | '└' | '┘' | '✔' => '+',
        '✖' | '×' => 'x',
        '▲' => '!',
        '●' => '*',
        '○' | '▣' => 'o',
        '▾' | '↓' => 'v',
        '▸' | '›' | '→' => '>',
        '↑' => '^',
        '…' => '~',
        '█' | '■' => '#',
        '▓' => '%',
        '▒' => '=',
        '░' | '□' => '.',
        '·' => ':',
        _ => '?',
    }
}

pub struct Painter {
    charset: Charset,
    shown: Option<Buffer>,
}

impl Painter {
    pub fn new(charset: Charset) -> Self {
        Self { charset, shown: None }
    }

    /// For when something else may have written to the terminal.
    pub fn forget(&mut self) {
        self.shown = None;
    }

    /// Empty if nothing has changed.
    pub fn paint(&mut self, mut frame: Buffer) -> String {
        for cell in &mut frame.content {
            if !matches!(cell.symbol().as_bytes(), [b' '..=b'~']) {
                let safe = self.charset.printable(cell.symbol());
                let end = if self.charset == Charset::Ascii { 1 } else { safe.len() };
                cell.set_symbol(safe.get(..end).filter(|symbol| !symbol.is_empty()).unwrap_or(" "));
            }
        }
        let mut bytes = String::new();
        let shown = self.shown.take().filter(|shown| shown.area == frame.area).unwrap_or_else(|| {
            bytes.push_str("\x1b[m\x1b[2J");
            Buffer::empty(frame.area)
        });
        let mut cursor = None;
        let mut pen = look(&Cell::EMPTY);
        for (x, y, cell) in shown.diff(&frame) {
            if cursor != Some((x, y)) {
                let _ = write!(bytes, "\x1b[{};{}H", y + 1, x + 1);
            }
            if pen != look(cell) {
                pen = look(cell);
                set_pen(&mut bytes, cell);
            }
            bytes.push_str(cell.symbol());
            // Terminals disagree on the width of wide and joined characters, so the next cell is addressed afresh.
            cursor = (width(cell.symbol()) == 1 && cell.symbol().chars().count() == 1).then_some((x + 1, y));
        }
        if pen != look(&Cell::EMPTY) {
            bytes.push_str("\x1b[m");
        }
        self.shown = Some(frame);
        bytes
    }
}

fn look(cell: &Cell) -> (Color, Color, Modifier) {
    (cell.fg, cell.bg, cell.modifier)
}

fn set_pen(bytes: &mut String, cell: &Cell) {
    bytes.push_str("\x1b[0");
    let attributes = [
        (Modifier::BOLD, ";1"),
        (Modifier::DIM, ";2"),
        (Modifier::ITALIC, ";3"),
        (Modifier::UNDERLINED, ";4"),
        (Modifier::REVERSED, ";7"),
    ];
    bytes.extend(attributes.into_iter().filter(|(flag, _)| cell.modifier.contains(*flag)).map(|(_, code)| code));
    for (colour, base) in [(cell.fg, 30), (cell.bg, 40)] {
        let _ = match colour {
            Color::Indexed(index @ ..8) => write!(bytes, ";{}", base + index),
            Color::Indexed(index @ 8..16) => write!(bytes, ";{}", base + 52 + index),
            Color::Indexed(index) => write!(bytes, ";{};5;{index}", base + 8),
            Color::Rgb(r, g, b) => write!(bytes, ";{};2;{r};{g};{b}", base + 8),
            _ => Ok(()),
        };
    }
    bytes.push('m');
}

#[cfg(test)]
mod tests {
    use super::*;
    use ratatui::layout::Rect;
    use ratatui::style::Style;

    fn frame(text: &str) -> Buffer {
        let mut frame = Buffer::empty(Rect::new(0, 0, 20, 1));
        frame.set_string(0, 0, text, Style::new().fg(Color::Indexed(9)));
        frame
    }

    #[test]
    fn only_what_changed_is_written() {
        let mut painter = Painter::new(Charset::Unicode);
        painter.paint(frame("live 1s"));
        assert_eq!(painter.paint(frame("live 1s")), "");
        assert_eq!(painter.paint(frame("live 2s")), "\x1b[1;6H\x1b[0;91m2\x1b[m");
    }

    #[test]
    fn a_cell_cannot_carry_an_escape_sequence() {
        let mut frame = frame("");
        frame[(0, 0)].set_symbol("\x1b]0;x\x07");
        frame[(9, 0)].set_symbol("a\u{202e}");
        let bytes = Painter::new(Charset::Unicode).paint(frame);
        assert!(!bytes.contains("\x1b]") && !bytes.contains(['\x07', '\u{202e}']), "{bytes:?}");
    }

    #[test]
    fn a_locale_without_utf8_gets_ascii_in_the_same_columns() {
        let locale = |value: &'static str| Charset::detect(move |name| (name == "LANG").then(|| value.into()));
        assert_eq!([locale("en_GB.utf8"), locale("C")], [Charset::Unicode, Charset::Ascii]);
        let term = |value: &'static str| Charset::detect(move |name| (name == "TERM").then(|| value.into()));
        assert_eq!(["vt100", "vt220", "ansi"].map(term), [Charset::Ascii; 3]);
        assert_eq!(["xterm", "tmux-256color", "vte-256color"].map(term), [Charset::Unicode; 3]);
        let mut terminal = vt100::Parser::new(1, 20, 0);
        terminal.process(Painter::new(Charset::Ascii).paint(frame("✖ 節点 ▲ end")).as_bytes());
        assert_eq!(terminal.screen().contents(), "x ? ?  ! end");
    }
}
