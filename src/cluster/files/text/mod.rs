//! Takes a stream of text apart: JSON, YAML, logs and kubectl's messages, in whatever order `cat` or `2>&1` left them.

mod cursor;
mod json;
mod lists;
mod log_sections;
mod yaml;

pub use cursor::{Cursor, past_the_limit};
pub use lists::{Item, ListHead, Output, Piece};
pub use log_sections::{LOG_LINES, LogSection, RawTail, START as LOG_START, each_log_section, tail};

use std::mem::take;
use std::sync::LazyLock;

use regex::Regex;

use super::limits::{Unreadable, size};
use crate::model::Text;
use yaml::Document;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Enough to tell what comes next.
const AHEAD: usize = 256;
const PAST_REMARKS: usize = 16 << 10;
/// To Go's YAML these end a line too, and it indents what follows them.
const OTHER_LINE_ENDS: [char; 3] = ['\r', '\u{2028}', '\u{2029}'];

const ANY_ERROR: &str = "error: ";
const UNAUTHORIZED: &str = "error: You must be logged in";
const ERRORS: [&str; 4] =
    ["Error from server", ANY_ERROR, "The connection to the server ", "Unable to connect to the server"];
/// It goes in the place of an address without quotes, where YAML takes it for an alias.
const REDACTED_BY_TROUBLESHOOT: &str = " ***HIDDEN***";
const NO_RESOURCES: &str = "No resources found";
const REMARKS: [&str; 3] = ["Warning: ", "WARNING: ", "Cluster info dumped to "];

/// How a file begins whose extension does not say what it is.
pub enum Opening {
    /// As kubectl's output does, after any of its messages, or with an error that only it gives.
    Kubectls,
    /// With an error that may be any program's.
    Error,
    Nothing,
    Other,
}

pub fn opening(cursor: &mut Cursor) -> Opening {
    static OBJECTS: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r#"\A\s*(\{\s*"(apiVersion"|kind":\s*"(\w*List|Status)")|(---\s+(\{\s+)?)?apiVersion: )"#).ok()
    });
    let Ok(ahead) = cursor.peek(PAST_REMARKS).map(String::from_utf8_lossy) else { return Opening::Other };
    let is_error = |line: &&str| ERRORS.iter().any(|words| line.starts_with(words));
    let is_message = |line: &&str| is_remark(line) || is_error(line);
    let rest = String::from_iter(ahead.split_inclusive('\n').skip_while(is_message));
    if OBJECTS.as_ref().is_some_and(|objects| objects.is_match(&rest)) {
        return Opening::Kubectls;
    }
    match ahead.lines().take_while(is_message).find(is_error) {
        Some(error) if error.starts_with(ANY_ERROR) && !error.starts_with(UNAUTHORIZED) => Opening::Error,
        Some(_) => Opening::Kubectls,
        None if ahead.is_empty() => Opening::Nothing,
        None => Opening::Other,
    }
}

/// `length` is the stream's, where that is known before it is read.
pub fn take_apart(cursor: &mut Cursor, length: Option<u64>, out: &mut Output) -> Result<(), Unreadable> {
    let mut splitter = Splitter { cursor, out, length, document: Document::default(), yaml_bytes: 0, line: Vec::new() };
    loop {
        match splitter.step() {
            Ok(true) => {}
            Ok(false) => return splitter.document.end(splitter.out),
            Err(Unreadable::Cut) => return splitter.document.cut(splitter.out),
            Err(other) => return Err(other),
        }
    }
}

struct Splitter<'s, 'c, 'o> {
    cursor: &'s mut Cursor<'c>,
    out: &'s mut Output<'o>,
    /// Until the first document has shown whether the stream is YAML.
    length: Option<u64>,
    /// Blank lines between JSON documents gather here too.
    document: Document,
    yaml_bytes: u64,
    line: Vec<u8>,
}

fn is_remark(line: &str) -> bool {
    REMARKS.iter().any(|words| line.starts_with(words)) || is_klog(line)
}

/// As in `E0102 15:04:05`.
fn is_klog(line: &str) -> bool {
    let is_digit = |at: usize| line.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    matches!(line.as_bytes(), [b'E' | b'I' | b'W', _, _, _, _, b' ', _, _, b':', ..])
        && [1, 2, 3, 4, 6, 7].into_iter().all(is_digit)
}

impl Splitter<'_, '_, '_> {
    /// Takes a JSON document, a log or a line, and says whether there was one.
    fn step(&mut self) -> Result<bool, Unreadable> {
        // Each of the files that were joined may have had one.
        if self.cursor.peek(AHEAD)?.starts_with(BYTE_ORDER_MARK) {
            self.cursor.take(BYTE_ORDER_MARK.len());
        }
        let ahead = self.cursor.peek(AHEAD)?;
        if ahead.is_empty() {
            return Ok(false);
        }
        let is_between = self.document.is_empty();
        let indent = ahead.iter().take_while(|byte| is_between && matches!(byte, b' ' | b'\t' | b'\r')).count();
        if json::begins(ahead.split_at(indent).1) && !self.document.is_in_flow_style() {
            self.length = None;
            take(&mut self.document).end(self.out)?;
            return json::document(self.cursor, self.out).map(|()| true);
        }
        let (number, mut line) = (self.cursor.line, take(&mut self.line));
        self.cursor.take_line(&mut line, self.out.budget.limits.object)?;
        self.take_line(&String::from_utf8_lossy(&line), number)?;
        self.line = line;
        Ok(true)
    }

    fn take_line(&mut self, line: &str, number: u64) -> Result<(), Unreadable> {
        let begins_with = |words: &[&str]| words.iter().any(|word| line.starts_with(word));
        if begins_with(&[LOG_START]) {
            take(&mut self.document).end(self.out)?;
            if let Some(section) = log_sections::section(line, self.cursor)? {
                self.out.budget.count_file(line.len())?;
                return (self.out.take)(Piece::Log(section));
            }
        }
        if begins_with(&ERRORS) {
            (self.out.take)(Piece::ServerError(Text::redacted(line)))?;
        } else if begins_with(&[NO_RESOURCES]) {
            (self.out.take)(Piece::NoResources)?;
        } else if yaml::opens_with(line, "...") {
            return take(&mut self.document).end(self.out);
        } else if !is_remark(line) {
            let ends = if line.ends_with('\n') { OTHER_LINE_ENDS.split_at(1).1 } else { &OTHER_LINE_ENDS };
            return line.split_inclusive(ends).try_for_each(|part| match part.strip_suffix(ends) {
                Some(part) => self.take_yaml(&format!("{part}\n"), number),
                None => self.take_yaml(part, number),
            });
        }
        // The lines after it keep their numbers.
        self.document.push("\n", number, self.out)
    }

    fn take_yaml(&mut self, line: &str, number: u64) -> Result<(), Unreadable> {
        self.yaml_bytes += line.len() as u64;
        let (length, limit) = (self.length.take_if(|_| !line.trim().is_empty()), self.out.budget.limits.yaml);
        if length.unwrap_or(self.yaml_bytes) > limit {
            let limit = size(limit);
            return Err(Unreadable::Refused(format!(
                "it is larger than the limit of {limit} for YAML. Save it with `-o json`"
            )));
        }
        if self.document.ends_before(line) {
            let may_be_second = !line.starts_with("---") && !line.starts_with("apiVersion");
            let first = may_be_second.then(|| self.document.give_back_first_line_of_next()).flatten();
            take(&mut self.document).end(self.out)?;
            first.map_or(Ok(()), |first| self.document.push(&first, number - 1, self.out))?;
        }
        match line.contains(REDACTED_BY_TROUBLESHOOT) {
            true => self.document.push(&line.replace(REDACTED_BY_TROUBLESHOOT, " HIDDEN"), number, self.out)?,
            false => self.document.push(line, number, self.out)?,
        }
        if self.document.ends_with(line) { take(&mut self.document).end(self.out) } else { Ok(()) }
    }
}
