//! gzip as its own program reads it: several streams one after another, and zeros after the last.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;

/// tar fills up its last block with zeros. macOS's does so after gzip, when it writes to standard output.
const MOST_PADDING: usize = 16 << 20;

/// `None` at its end.
pub struct Gzip<R>(Option<GzDecoder<BufReader<R>>>);

impl<R: Read> Gzip<R> {
    pub fn new(packed: R) -> Self {
        Self(Some(GzDecoder::new(BufReader::new(packed))))
    }
}

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(stream) = &mut self.0 {
            let length = stream.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let has_more = skip_padding(stream.get_mut())?;
            self.0 = self.0.take().filter(|_| has_more).map(|ended| GzDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}

/// Says whether anything follows it.
pub fn skip_padding(source: &mut impl BufRead) -> io::Result<bool> {
    let mut skipped = 0;
    while skipped <= MOST_PADDING {
        let ahead = source.fill_buf()?;
        let zeros = ahead.iter().take_while(|byte| **byte == 0).count();
        if zeros == 0 {
            return Ok(!ahead.is_empty());
        }
        source.consume(zeros);
        skipped += zeros;
    }
    Err(io::Error::other("more than 16 MiB of zeros follow its end"))
}
