//! One row of text in several tones. Whatever is put into it is made harmless.

use std::fmt::Display;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::console::theme::Tone;
use crate::model::Text;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line {
    parts: Vec<(Tone, Text)>,
}

pub fn width(text: &str) -> usize {
    text.width()
}

fn fitting(letters: impl Iterator<Item = char>, room: usize) -> impl Iterator<Item = char> {
    letters.scan(0, move |used, letter| {
        *used += letter.width().unwrap_or(0);
        (*used <= room).then_some(letter)
    })
}

/// Cuts a name in the middle, since pods and contexts differ at either end.
pub fn shorten(name: &str, room: usize) -> String {
    if width(name) <= room {
        return name.into();
    }
    let room = room.saturating_sub(1);
    let tail: Vec<char> = fitting(name.chars().rev(), room / 2).collect();
    fitting(name.chars(), room - room / 2).chain(['…']).chain(tail.into_iter().rev()).collect()
}

/// Sets pieces side by side, and starts a new line where the next does not fit.
pub fn flow(pieces: impl IntoIterator<Item = Line>, room: usize) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    for piece in pieces.into_iter().filter(|piece| piece.width() > 0) {
        match lines.last_mut().filter(|line| line.width() + 2 + piece.width() <= room) {
            Some(line) => *line = std::mem::take(line).plain("  ").join(piece),
            None => lines.push(piece),
        }
    }
    lines
}

/// The first of these ways to say something that fits, or else the last, cut.
pub fn fullest(forms: impl IntoIterator<Item = Line>, room: usize) -> Line {
    let mut last = Line::default();
    for form in forms {
        if form.width() <= room {
            return form;
        }
        last = form;
    }
    last.clip(room)
}

/// So many cells of `width` are filled. Any part at all shows as one.
pub fn gauge(tone: Tone, part: u128, whole: u128, width: usize) -> Line {
    let filled = (part * width as u128).checked_div(whole).unwrap_or(0).max(u128::from(part > 0));
    let filled = usize::try_from(filled).unwrap_or(width).min(width);
    Line::of(tone, "█".repeat(filled)).then(Tone::Border, "░".repeat(width - filled))
}

/// Sets pieces side by side on one line.
pub fn spaced(pieces: impl IntoIterator<Item = Line>) -> Line {
    pieces.into_iter().filter(|piece| piece.width() > 0).reduce(|a, b| a.plain("  ").join(b)).unwrap_or_default()
}

impl Line {
    pub fn of(tone: Tone, text: impl Display) -> Self {
        Self::default().then(tone, text)
    }

    pub fn then(mut self, tone: Tone, text: impl Display) -> Self {
        self.parts.push((tone, text.to_string().into()));
        self
    }

    pub fn plain(self, text: impl Display) -> Self {
        self.then(Tone::Plain, text)
    }

    pub fn muted(self, text: impl Display) -> Self {
        self.then(Tone::Muted, text)
    }

    pub fn join(mut self, other: Self) -> Self {
        self.parts.extend(other.parts);
        self
    }

    /// Fills with spaces up to a column.
    pub fn pad(self, column: usize) -> Self {
        let missing = column.saturating_sub(self.width());
        self.plain(" ".repeat(missing))
    }

    pub fn width(&self) -> usize {
        self.parts.iter().map(|(_, text)| width(text)).sum()
    }

    pub fn parts(&self) -> &[(Tone, Text)] {
        &self.parts
    }

    pub fn text(&self) -> String {
        self.parts.iter().map(|(_, text)| text.as_str()).collect()
    }

    /// Ends in `…` if it is too long.
    pub fn clip(self, room: usize) -> Self {
        if self.width() <= room {
            return self;
        }
        let mut clipped = Self::default();
        for (tone, text) in self.parts {
            let left = room.saturating_sub(clipped.width() + 1);
            if width(&text) > left {
                return clipped.then(tone, String::from_iter(fitting(text.chars(), left).chain(['…'])));
            }
            clipped.parts.push((tone, text));
        }
        clipped
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_long_name_keeps_both_ends() {
        assert_eq!(shorten("gke-prod-default-pool-4f2a91c7-x2kq", 17), "gke-prod…1c7-x2kq");
    }

    proptest! {
        #[test]
        fn wide_characters_never_overflow(a in "[a-z節点 ]{0,12}", b in "[a-z節点 ]{0,12}", room in 1usize..30) {
            prop_assert!(Line::of(Tone::Plain, &a).muted(&b).clip(room).width() <= room);
            prop_assert!(width(&shorten(&a, room)) <= room);
        }
    }
}
