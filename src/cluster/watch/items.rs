//! Splits a JSON list into its items as the bytes arrive, so that a list is never in memory whole.

use crate::cluster::ApiError;
use crate::cluster::api::MAX_OBJECT;
use crate::cluster::error::{not_kubernetes, too_large};

/// It follows only strings and brackets. Whether an item is well formed is for its decoder to say.
#[derive(Default)]
pub struct Items {
    /// All that is not an item: the list's own kind and metadata.
    envelope: Vec<u8>,
    /// The start of an item that the last chunk left open.
    partial: Vec<u8>,
    place: Position,
    scan: Scan,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Position {
    #[default]
    Envelope,
    BetweenItems,
    Item,
}

#[derive(Default)]
struct Scan {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

/// The depth inside `{"items": [`.
const IN_LIST: usize = 2;

impl Scan {
    /// Reads up to and including the first bracket that leaves the depth at most `floor`, and says where that is.
    fn past_bracket(&mut self, bytes: &[u8], floor: usize) -> Option<usize> {
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            if self.escaped {
                self.escaped = false;
            } else if self.in_string {
                at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)?;
                self.escaped = bytes.get(at) == Some(&b'\\');
                self.in_string = self.escaped;
            } else if byte == b'"' {
                self.in_string = true;
            } else if matches!(byte, b'{' | b'[' | b'}' | b']') {
                self.depth = if matches!(byte, b'{' | b'[') { self.depth + 1 } else { self.depth.saturating_sub(1) };
                if self.depth <= floor {
                    return Some(at + 1);
                }
            }
            at += 1;
        }
        None
    }
}

impl Items {
    /// Calls `item` for each item that `chunk` completes.
    pub fn push(&mut self, mut chunk: &[u8], mut item: impl FnMut(&str)) -> Result<(), ApiError> {
        while !chunk.is_empty() {
            let end = self.scan.past_bracket(chunk, if self.place == Position::Item { IN_LIST } else { usize::MAX });
            let (read, rest) = chunk.split_at(end.unwrap_or(chunk.len()));
            chunk = rest;
            match self.place {
                Position::Envelope => {
                    self.envelope.extend_from_slice(read);
                    if end.is_some() && self.scan.depth == IN_LIST && opens_items(&self.envelope) {
                        self.place = Position::BetweenItems;
                    }
                }
                Position::BetweenItems if end.is_none() => {}
                Position::BetweenItems if self.scan.depth > IN_LIST => {
                    self.partial.extend(read.last());
                    self.place = Position::Item;
                }
                Position::BetweenItems => {
                    self.envelope.push(b']');
                    self.place = Position::Envelope;
                }
                Position::Item => {
                    self.partial.extend_from_slice(read);
                    if end.is_some() {
                        match std::str::from_utf8(&self.partial) {
                            Ok(json) => item(json),
                            Err(_) => item(&String::from_utf8_lossy(&self.partial)),
                        }
                        self.partial.clear();
                        self.place = Position::BetweenItems;
                    }
                }
            }
        }
        if self.partial.len().max(self.envelope.len()) > MAX_OBJECT { Err(too_large(MAX_OBJECT)) } else { Ok(()) }
    }

    /// The list without its items. It fails for one that was cut short, which must not pass for complete.
    pub fn finish(self) -> Result<String, ApiError> {
        let envelope = String::from_utf8_lossy(&self.envelope).into_owned();
        match serde_json::from_str::<serde_json::Value>(&envelope) {
            Ok(list) if list.get("items").is_some() => Ok(envelope),
            _ if self.scan.depth > 0 => Err(ApiError::NoAnswer("the list was cut short".into())),
            _ => Err(not_kubernetes()),
        }
    }
}

fn opens_items(envelope: &[u8]) -> bool {
    let before = envelope.strip_suffix(b"[").and_then(|rest| rest.trim_ascii_end().strip_suffix(b":"));
    before.is_some_and(|rest| rest.trim_ascii_end().ends_with(b"\"items\""))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    fn split(bytes: &[u8], size: usize) -> Result<(Vec<String>, String), ApiError> {
        let (mut items, mut found) = (Items::default(), Vec::new());
        for chunk in bytes.chunks(size) {
            items.push(chunk, |item| found.push(item.to_owned()))?;
        }
        Ok((found, items.finish()?))
    }

    fn list(texts: &[String]) -> Value {
        let items: Vec<Value> = texts.iter().map(|text| json!({"a": text, "items": [{text: [[]]}]})).collect();
        json!({"columns": [{"items": [{}]}], "items": items, "metadata": {"continue": texts.first()}})
    }

    #[test]
    fn an_empty_list_may_be_null_and_a_web_page_is_no_list() {
        assert!(split(br#"{"metadata":{},"items":null}"#, 3).unwrap().0.is_empty());
        assert_eq!(split(b"<html>Sign in</html>", 3), Err(not_kubernetes()));
        assert_eq!(split(b"{}", 3), Err(not_kubernetes()));
    }

    proptest! {
        #[test]
        fn items_come_out_whole_wherever_chunks_end(
            texts in proptest::collection::vec(r#"[\\"\[\]{}é,a]{0,8}"#, 0..5), size in 1usize..40, pretty: bool,
        ) {
            let mut list = list(&texts);
            let text = if pretty { format!("{list:#}") } else { list.to_string() };
            let (items, envelope) = split(text.as_bytes(), size).unwrap();
            let items: Vec<Value> = items.iter().map(|item| serde_json::from_str(item).unwrap()).collect();
            prop_assert_eq!(json!(items), std::mem::replace(&mut list["items"], json!([])));
            prop_assert_eq!(serde_json::from_str::<Value>(&envelope).unwrap(), list);
        }

        #[test]
        fn a_list_cut_short_never_passes(texts in proptest::collection::vec(".{0,4}", 0..4), cut: prop::sample::Index) {
            let text = list(&texts).to_string();
            prop_assert!(split(&text.as_bytes()[..cut.index(text.len())], 7).is_err());
        }
    }
}
