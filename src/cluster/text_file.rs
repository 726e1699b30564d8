//! Reads a text file whose size has a limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::model::encoding::decode;

pub fn read(path: &Path, limit: u64) -> io::Result<String> {
    let too_large = || io::Error::other(format!("it is larger than the limit of {} MiB", limit >> 20));
    let file = File::open(path)?;
    if file.metadata()?.len() > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    // A pipe has no size to go by.
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(too_large());
    }
    Ok(decode(bytes).text)
}
