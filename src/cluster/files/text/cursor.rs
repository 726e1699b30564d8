//! A place in a stream of text.

use std::io::{ErrorKind, Read};

use crate::cluster::files::limits::{Unreadable, size};

const CHUNK: usize = 32 << 10;

pub struct Cursor<'a> {
    /// UTF-8.
    source: &'a mut dyn Read,
    buffer: Vec<u8>,
    at: usize,
    /// A failure waits here until all that came before it has been taken.
    end: Option<Result<(), Unreadable>>,
    limit: u64,
    pub taken: u64,
    pub line: u64,
}

pub fn past_the_limit(limit: u64) -> Unreadable {
    Unreadable::Refused(format!("it is larger than the limit of {}. Save it in parts", size(limit)))
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a mut dyn Read, limit: u64) -> Self {
        Self { source, buffer: Vec::new(), at: 0, end: None, limit, taken: 0, line: 1 }
    }

    /// What lies ahead: at least `wanted` bytes, unless the stream ends first.
    pub fn peek(&mut self, wanted: usize) -> Result<&[u8], Unreadable> {
        if self.taken > self.limit {
            return Err(past_the_limit(self.limit));
        }
        while self.buffer.len() - self.at < wanted && self.end.is_none() {
            self.refill();
        }
        match (&self.end, self.buffer.get(self.at..).unwrap_or_default()) {
            (Some(Err(failure)), []) => Err(failure.clone()),
            (_, ahead) => Ok(ahead),
        }
    }

    fn refill(&mut self) {
        self.buffer.drain(..std::mem::take(&mut self.at));
        let kept = self.buffer.len();
        self.buffer.resize(kept + CHUNK, 0);
        let read = self.source.read(self.buffer.split_at_mut(kept).1);
        self.buffer.truncate(kept + read.as_ref().map_or(0, |length| *length));
        self.end = match read {
            Ok(0) => Some(Ok(())),
            Err(error) if error.kind() != ErrorKind::Interrupted => Some(Err(error.into())),
            _ => None,
        };
    }

    /// Passes bytes that [`Self::peek`] has shown, and returns them.
    pub fn take(&mut self, length: usize) -> &[u8] {
        let bytes = self.buffer.get(self.at..self.at + length).unwrap_or_default();
        self.at += bytes.len();
        self.taken += bytes.len() as u64;
        self.line += memchr::memchr_iter(b'\n', bytes).count() as u64;
        bytes
    }

    /// The next line with its end, or a little over `most` bytes of it. It is empty at the end of the stream.
    pub fn take_line(&mut self, line: &mut Vec<u8>, most: usize) -> Result<(), Unreadable> {
        line.clear();
        while line.len() <= most && !line.ends_with(b"\n") {
            let length = match self.peek(1)? {
                [] => break,
                ahead => memchr::memchr(b'\n', ahead).map_or(ahead.len(), |end| end + 1),
            };
            line.extend_from_slice(self.take(length));
        }
        Ok(())
    }
}
