//! The end of a log, and the sections into which `kubectl cluster-info dump` puts each container's.

use std::collections::VecDeque;

use super::cursor::Cursor;
use crate::cluster::files::limits::Unreadable;
use crate::model::text::MAX_TEXT;
use crate::model::{Key, Text};

pub const LOG_LINES: usize = 500;
const LONGEST_LINE: usize = 64 << 20;

pub const START: &str = "==== START logs for container ";
const END: &str = "==== END logs for container ";

/// Not yet redacted, as most are never shown.
pub type RawTail = VecDeque<Vec<u8>>;

pub struct LogSection {
    pub pod: Key,
    pub container: Text,
    pub tail: RawTail,
}

/// The section that this line opens, if it opens one. Nothing in a log is taken for anything but its end.
pub fn section(opening: &str, cursor: &mut Cursor) -> Result<Option<LogSection>, Unreadable> {
    let Some(rest) = opening.trim_end().strip_prefix(START) else { return Ok(None) };
    let names = || {
        let (container, pod) = rest.strip_suffix(" ====")?.split_once(" of pod ")?;
        let (namespace, name) = pod.split_once('/')?;
        Some((Key::new(namespace, name), Text::new(container)))
    };
    let Some((pod, container)) = names() else { return Ok(None) };
    Ok(Some(LogSection { pod, container, tail: tail(cursor, Some(&format!("{END}{rest}")))? }))
}

/// Of a file that has nothing else.
pub fn each_log_section(cursor: &mut Cursor, mut take: impl FnMut(LogSection)) -> Result<(), Unreadable> {
    let mut line = Vec::new();
    while !cursor.peek(1)?.is_empty() {
        cursor.take_line(&mut line, LONGEST_LINE)?;
        section(&String::from_utf8_lossy(&line), cursor)?.into_iter().for_each(&mut take);
    }
    Ok(())
}

/// The last lines before `closing`, which follows the log on the same line if that has no end.
pub fn tail(cursor: &mut Cursor, closing: Option<&str>) -> Result<RawTail, Unreadable> {
    let (mut tail, mut line) = (RawTail::new(), Vec::new());
    loop {
        cursor.take_line(&mut line, LONGEST_LINE)?;
        if line.is_empty() {
            return if closing.is_some() { Err(Unreadable::Cut) } else { Ok(tail) };
        }
        let last = closing.and_then(|closing| line.trim_ascii_end().strip_suffix(closing.as_bytes()));
        if last != Some(&[]) {
            let mut kept = if tail.len() == LOG_LINES { tail.pop_front().unwrap_or_default() } else { Vec::new() };
            let text = last.unwrap_or(&line);
            kept.clear();
            kept.extend_from_slice(text.get(..2 * MAX_TEXT).unwrap_or(text));
            tail.push_back(kept);
        }
        if last.is_some() {
            return Ok(tail);
        }
    }
}
