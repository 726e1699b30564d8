//! Text that came from outside. It is made harmless once, on the way in.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;

use ecow::EcoString;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::credentials::redact;

/// The longest text kept, in bytes. Kubernetes cuts its own messages well before this.
pub const MAX_TEXT: usize = 4096;

/// One line that is safe to print: no escape sequences, control characters or bidirectional marks.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(EcoString);

impl Text {
    pub fn new(raw: impl AsRef<str>) -> Self {
        Self(EcoString::from(&*harmless(raw.as_ref())))
    }

    /// For free text that may quote a credential: log lines, messages and command output.
    pub fn redacted(raw: impl AsRef<str>) -> Self {
        let raw = raw.as_ref();
        if !raw.trim_end().contains('\n') {
            return Self::new(redact(&harmless(raw)));
        }
        // Some shapes are a line to themselves, and a private key is many.
        let mut joined = String::new();
        for line in raw.trim_end().lines() {
            if joined.len() > MAX_TEXT {
                break;
            }
            joined += &redact(&harmless(line));
            joined.push('\n');
        }
        Self::new(redact(&harmless(&joined)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_dangerous(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

fn harmless(raw: &str) -> Cow<'_, str> {
    if raw.len() <= MAX_TEXT && (raw.bytes().all(|b| (b' '..=b'~').contains(&b)) || !raw.contains(is_dangerous)) {
        return Cow::Borrowed(raw);
    }
    let mut kept = String::new();
    let mut chars = raw.trim_end_matches(['\n', '\r']).chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            // Colours are common in logs, and their parameters would be left behind as litter.
            '\u{1b}' if chars.next_if_eq(&'[').is_some() => {
                while chars.next_if(|c| (' '..='?').contains(c)).is_some() {}
                chars.next_if(|c| ('@'..='~').contains(c));
            }
            '\t' | '\n' | '\r' => kept.push(' '),
            c if is_dangerous(c) => kept.push('\u{fffd}'),
            c => kept.push(c),
        }
        if kept.len() > MAX_TEXT {
            kept.truncate(kept.floor_char_boundary(MAX_TEXT - '…'.len_utf8()));
            kept.push('…');
            break;
        }
    }
    Cow::Owned(kept)
}

/// A `deserialize_with` for fields that hold free text.
pub fn deserialize_redacted<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
    deserialize_with(deserializer, |raw| if raw.is_empty() { Text::default() } else { Text::redacted(raw) })
}

/// Any scalar, of which a string goes through `keep` before it is copied.
pub fn deserialize_with<'de, D: Deserializer<'de>>(deserializer: D, keep: fn(&str) -> Text) -> Result<Text, D::Error> {
    deserializer.deserialize_any(Scalar(keep))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `1 node`, `2 nodes`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// `a, b, c and 4 more`.
pub fn some_of<T: fmt::Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let named = items.by_ref().take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => named,
        rest => format!("{named} and {rest} more"),
    }
}

/// The start of something that was typed or pasted, for a message about it.
pub fn excerpt(typed: &str) -> Text {
    const MOST: usize = 60;
    match typed.char_indices().nth(MOST) {
        Some((end, _)) => format!("{}…", typed.get(..end).unwrap_or_default()).into(),
        None => typed.into(),
    }
}

/// The name that a typo most likely meant, if any is close.
pub fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = names.map(|name| (strsim::normalized_damerau_levenshtein(&typed, name), name));
    scored.filter(|(score, _)| *score >= 0.5).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

impl Deref for Text {
    type Target = str;
    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        self
    }
}

impl From<&str> for Text {
    fn from(raw: &str) -> Self {
        Self::new(raw)
    }
}

impl From<String> for Text {
    fn from(raw: String) -> Self {
        Self::new(raw)
    }
}

impl PartialEq<str> for Text {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for Text {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Scalar(|raw| Self::new(raw)))
    }
}

/// Takes any scalar, since YAML reads `1.20` and `true` as other things than text.
struct Scalar(fn(&str) -> Text);

impl de::Visitor<'_> for Scalar {
    type Value = Text;
    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text")
    }
    fn visit_str<E>(self, value: &str) -> Result<Text, E> {
        Ok(self.0(value))
    }
    fn visit_bool<E>(self, value: bool) -> Result<Text, E> {
        Ok(value.to_string().into())
    }
    fn visit_i64<E>(self, value: i64) -> Result<Text, E> {
        Ok(value.to_string().into())
    }
    fn visit_u64<E>(self, value: u64) -> Result<Text, E> {
        Ok(value.to_string().into())
    }
    fn visit_f64<E>(self, value: f64) -> Result<Text, E> {
        Ok(value.to_string().into())
    }
    fn visit_unit<E>(self) -> Result<Text, E> {
        Ok(Text::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn colours_go_and_other_sequences_are_defused() {
        assert_eq!(Text::new("\u{1b}[1;31merror\u{1b}[0m\tdone\n"), "error done");
        assert_eq!(Text::new("\u{1b}]0;title\u{7}\u{202e}x"), "\u{fffd}]0;title\u{fffd}\u{fffd}x");
    }

    #[test]
    fn a_megabyte_line_is_cut() {
        let text = Text::new("é".repeat(1 << 20));
        assert!(text.len() <= MAX_TEXT && text.ends_with('…'));
    }

    proptest! {
        #[test]
        fn nothing_dangerous_survives(chars in proptest::collection::vec(any::<char>(), 0..64)) {
            let text = Text::new(String::from_iter(chars));
            prop_assert!(!text.contains(is_dangerous));
            prop_assert_eq!(Text::new(&text), text);
        }
    }
}
