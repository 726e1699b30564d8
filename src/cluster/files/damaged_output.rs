//! What becomes of kubectl's output on its way into a file: errors in its place, lists joined by `cat`, a lost end.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::model::Text;

/// What kubectl writes to standard error, which `2>&1` and a copy from the screen put among the objects.
static MESSAGES: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let errors = r"Error from server|error: |The connection to the server |Unable to connect to the server";
    let remarks = r"Warning: |No resources found|[EIW][0-9]{4} [0-9]{2}:";
    Regex::new(&format!(r"(?m)^(?:(?P<error>(?:{errors})[^\r\n]*)|(?:{remarks})[^\r\n]*)")).ok()
});

/// The text with those lines left blank, and the first that was an error.
pub fn without_messages(text: &str) -> (Cow<'_, str>, Option<Text>) {
    let Some(messages) = &*MESSAGES else { return (text.into(), None) };
    let mut error = None;
    let rest = messages.replace_all(text, |line: &Captures| {
        error = error.take().or(line.name("error").map(|error| Text::redacted(error.as_str())));
        ""
    });
    (rest, error)
}

/// YAML that is valid by itself.
pub struct Part<'a> {
    pub text: &'a str,
    pub lines_before: u64,
    /// Its list has lost its end, and the item that may be half there is left out.
    pub is_cut: bool,
}

/// Splits where a document's first key comes again with no `---` before it.
pub fn parts(text: &str) -> Vec<Part<'_>> {
    let (mut parts, mut start, mut lines_before, mut offset) = (Vec::new(), 0, 0, 0);
    let mut document = TopLevelKeys::default();
    for (number, line) in (0..).zip(text.split_inclusive('\n')) {
        let key = top_level_key(line.trim_start_matches('\u{feff}'));
        let is_next = key.is_some() && key == document.keys.first().copied();
        let is_separator = line.starts_with("---");
        if is_next || (is_separator && document.is_cut()) {
            parts.push(document.part(text, start..offset, lines_before));
            start = offset;
            lines_before = number;
        }
        if is_next || is_separator {
            document = TopLevelKeys::default();
        }
        document.keys.extend(key);
        if matches!(key, Some("apiVersion" | "items")) || line.starts_with("- ") {
            document.last_item = offset;
        }
        offset += line.len();
    }
    parts.push(document.part(text, start..offset, lines_before));
    parts
}

fn top_level_key(line: &str) -> Option<&str> {
    line.split_once(':').map(|(key, _)| key).filter(|key| !key.is_empty() && key.chars().all(char::is_alphanumeric))
}

#[derive(Default)]
struct TopLevelKeys<'a> {
    keys: Vec<&'a str>,
    /// Where it begins in the text.
    last_item: usize,
}

impl TopLevelKeys<'_> {
    /// kubectl sorts a list's keys, so `kind` comes after the items.
    fn is_cut(&self) -> bool {
        self.keys == ["apiVersion", "items"] || self.keys == ["apiVersion"]
    }

    fn part<'a>(&self, text: &'a str, place: std::ops::Range<usize>, lines_before: u64) -> Part<'a> {
        let end = if self.is_cut() { self.last_item } else { place.end };
        Part { text: text[place.start..end].trim_start_matches('\u{feff}'), lines_before, is_cut: self.is_cut() }
    }
}
