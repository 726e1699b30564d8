//! Reads a text file whose size has a limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::model::encoding::decode;

/// A `.gz` is unpacked.
pub fn read(path: &Path, limit: u64) -> io::Result<String> {
    let too_large = || io::Error::other(format!("it is larger than the limit of {} MiB", limit >> 20));
    let file = File::open(path)?;
    if file.metadata()?.len() > limit {
        return Err(too_large());
    }
    let is_packed = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let source: Box<dyn Read> = if is_packed { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut bytes = Vec::new();
    // A pipe has no size to go by.
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(too_large());
    }
    Ok(decode(bytes).text)
}
