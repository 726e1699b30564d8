//! Whole lines out of a stream of chunks.

/// Keeps at most `limit` bytes of a line, so that a stream with no line ends cannot fill the memory.
pub struct Lines {
    partial: Vec<u8>,
    limit: usize,
}

impl Lines {
    pub fn cut_at(limit: usize) -> Self {
        Self { partial: Vec::new(), limit }
    }

    /// Calls `line` for each line that `chunk` completes.
    pub fn push(&mut self, mut chunk: &[u8], mut line: impl FnMut(&str)) {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            let (head, rest) = chunk.split_at(end);
            self.keep(head);
            line(&String::from_utf8_lossy(&self.partial));
            self.partial.clear();
            chunk = rest.get(1..).unwrap_or_default();
        }
        self.keep(chunk);
    }

    /// The last line, if the stream did not end it.
    pub fn rest(&mut self) -> Option<String> {
        let rest = std::mem::take(&mut self.partial);
        (!rest.is_empty()).then(|| String::from_utf8_lossy(&rest).into_owned())
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.partial.extend_from_slice(bytes.get(..self.limit - self.partial.len()).unwrap_or(bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn lines_do_not_depend_on_where_chunks_end(text in "[ab\n]{0,60}", size in 1usize..9) {
            let (mut lines, mut found) = (Lines::cut_at(4), Vec::new());
            text.as_bytes().chunks(size).for_each(|chunk| lines.push(chunk, |line| found.push(line.to_owned())));
            found.extend(lines.rest());
            prop_assert_eq!(found, text.lines().map(|line| &line[..line.len().min(4)]).collect::<Vec<_>>());
        }
    }
}
