//! A JSON document, an item at a time, so that a list is never in memory whole.

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::cursor::Cursor;
use super::lists::{ListHead, OpenList, Output, Piece};
use crate::cluster::files::limits::{Unreadable, size};
use crate::cluster::yaml::{MAX_DEPTH, MAX_VALUES};

/// YAML may open with a bracket too, but not with a quoted key straight after it.
pub fn begins(ahead: &[u8]) -> bool {
    let is_bracket = |byte: &u8| matches!(byte, b'{' | b'[');
    let first_other = || ahead.iter().find(|byte| !is_bracket(byte) && !byte.is_ascii_whitespace());
    ahead.first().is_some_and(is_bracket) && !first_other().is_some_and(u8::is_ascii_alphabetic)
}

pub fn document(cursor: &mut Cursor, out: &mut Output) -> Result<(), Unreadable> {
    let mut reader = Reader { cursor, out, text: Vec::new() };
    if reader.next_byte()? == b'{' {
        return reader.object(None);
    }
    // `jq -s` makes an array of lists.
    let (head, mut items) = (ListHead::default(), 0);
    reader.members(b']', |reader| {
        items += 1;
        if reader.next_byte()? == b'{' {
            return reader.object(Some(&head));
        }
        let (line, item) = (reader.cursor.line, reader.whole(&mut Size::default())?);
        reader.out.value(item, Some(&head), line)
    })?;
    (reader.out.take)(Piece::List { head: &head, items })
}

struct Reader<'r, 'c, 'o> {
    cursor: &'r mut Cursor<'c>,
    out: &'r mut Output<'o>,
    /// Of the value at hand.
    text: Vec<u8>,
}

/// Of one object, so far.
#[derive(Default)]
struct Size {
    bytes: usize,
    values: usize,
}

fn invalid(line: u64, why: &str) -> Unreadable {
    Unreadable::Invalid(format!("line {line}: it is not valid JSON ({why})"))
}

fn failure(error: &serde_json::Error, first_line: u64) -> Unreadable {
    if error.is_eof() {
        return Unreadable::Cut;
    }
    let line = first_line + (error.line() as u64).saturating_sub(1);
    invalid(line, error.to_string().split(" at line").next().unwrap_or_default())
}

impl Reader<'_, '_, '_> {
    /// The next one that is no space, which is not taken.
    fn next_byte(&mut self) -> Result<u8, Unreadable> {
        let (began, line) = (self.cursor.taken, self.cursor.line);
        while self.cursor.taken - began <= self.out.budget.limits.object as u64 {
            let ahead = self.cursor.peek(1)?;
            let (length, rest) = (ahead.len(), ahead.trim_ascii_start());
            let (spaces, next) = (length - rest.len(), rest.first().copied());
            self.cursor.take(spaces);
            match next {
                Some(next) => return Ok(next),
                None if length == 0 => return Err(Unreadable::Cut),
                None => {}
            }
        }
        Err(self.too_large(line))
    }

    fn too_large(&self, line: u64) -> Unreadable {
        let limit = size(self.out.budget.limits.object as u64);
        Unreadable::TooLarge(format!("line {line}: an object is larger than the limit of {limit}"))
    }

    /// Goes from an opening bracket to the one that closes it.
    fn members(
        &mut self,
        close: u8,
        mut member: impl FnMut(&mut Self) -> Result<(), Unreadable>,
    ) -> Result<(), Unreadable> {
        self.cursor.take(1);
        let mut has_more = self.next_byte()? != close;
        while has_more {
            member(self)?;
            has_more = self.next_byte()? == b',';
            self.cursor.take(usize::from(has_more));
        }
        self.expect(close)
    }

    fn expect(&mut self, byte: u8) -> Result<(), Unreadable> {
        if self.next_byte()? != byte {
            let or_comma = if byte == b':' { "" } else { "`,` or " };
            return Err(invalid(self.cursor.line, &format!("expected {or_comma}`{}`", char::from(byte))));
        }
        self.cursor.take(1);
        Ok(())
    }

    /// It is a list if it turns out to have `items`.
    fn object(&mut self, within: Option<&ListHead>) -> Result<(), Unreadable> {
        let (line, mut fields, mut size, mut list) = (self.cursor.line, Map::new(), Size::default(), None);
        self.members(b'}', |reader| {
            let Value::String(key) = reader.whole(&mut size)? else {
                return Err(invalid(reader.cursor.line, "key must be a string"));
            };
            reader.expect(b':')?;
            if key != "items" || reader.next_byte()? != b'[' {
                fields.insert(key, reader.whole(&mut size)?);
                return Ok(());
            }
            let (head, list) = (ListHead::of(&fields), list.get_or_insert_with(OpenList::default));
            reader.members(b']', |reader| {
                reader.next_byte()?;
                let (line, item) = (reader.cursor.line, reader.whole(&mut Size::default())?);
                list.add(item, line, &head, reader.out)
            })
        })?;
        match list {
            Some(list) => self.out.budget.count_object().and_then(|()| list.end(&ListHead::of(&fields), self.out)),
            None => self.out.value(fields.into(), within, line),
        }
    }

    /// The next value, which adds to the size of the object that it is in.
    fn whole(&mut self, size: &mut Size) -> Result<Value, Unreadable> {
        self.next_byte()?;
        let (line, mut scan) = (self.cursor.line, Scan::default());
        self.text.clear();
        loop {
            let ahead = self.cursor.peek(1)?;
            if ahead.is_empty() {
                break;
            }
            let (end, length) = (scan.end_in(ahead), ahead.len());
            self.text.extend_from_slice(self.cursor.take(end.unwrap_or(length)));
            if let Some(past) = self.past_a_limit(size, &scan, line) {
                // A stray quote makes all that follows look like one value.
                let syntax = serde_json::from_slice::<IgnoredAny>(&self.text).err().filter(|error| error.is_syntax());
                return Err(syntax.map_or(past, |error| failure(&error, line)));
            }
            if end.is_some() {
                if self.text.is_empty() {
                    return Err(invalid(line, "expected value"));
                }
                size.bytes += self.text.len();
                size.values += scan.values + 1;
                // Whatever it lacks, more has followed it.
                return serde_json::from_slice(&self.text).map_err(|error| match failure(&error, line) {
                    Unreadable::Cut => invalid(self.cursor.line, "expected value"),
                    other => other,
                });
            }
        }
        Err(serde_json::from_slice::<IgnoredAny>(&self.text).map_or_else(|e| failure(&e, line), |_| Unreadable::Cut))
    }

    fn past_a_limit(&self, size: &Size, scan: &Scan, line: u64) -> Option<Unreadable> {
        let what = if scan.deepest > MAX_DEPTH {
            format!("it nests deeper than the limit of {MAX_DEPTH} levels")
        } else if size.values + scan.values > MAX_VALUES {
            format!("an object has more than the limit of {MAX_VALUES} values")
        } else {
            return (size.bytes + self.text.len() > self.out.budget.limits.object).then(|| self.too_large(line));
        };
        Some(Unreadable::TooLarge(format!("line {line}: {what}")))
    }
}

/// Finds where a value ends by its strings and brackets alone. Whether it is well formed is for its parser to say.
#[derive(Default)]
struct Scan {
    depth: usize,
    deepest: usize,
    /// Keys count too.
    values: usize,
    in_string: bool,
    escaped: bool,
}

impl Scan {
    fn end_in(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            at += 1;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' if self.in_string && self.depth == 0 => return Some(at),
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)?,
                b'{' | b'[' => {
                    self.depth += 1;
                    self.values += 1;
                    self.deepest = self.deepest.max(self.depth);
                }
                b'}' | b']' | b',' | b':' if self.depth == 0 => return Some(at - 1),
                b'}' | b']' if self.depth == 1 => return Some(at),
                b'}' | b']' => self.depth -= 1,
                b',' | b':' => self.values += 1,
                _ => {}
            }
        }
        None
    }
}
