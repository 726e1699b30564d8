//! Pods' logs in a dump.

use std::path::Path;

use crate::cluster::logs::Redactor;
use crate::cluster::text_file;
use crate::model::{LogTail, Text};

const MAX_LOG: u64 = 256 << 20;
const LOG_LINES: usize = 500;

/// `kubectl cluster-info dump` puts every container's log into one file, each between two lines like these.
const START: &str = "==== START logs for container ";
const END: &str = "==== END logs for container ";

/// The end of the log, or of this container's part of it.
pub fn read(path: &Path, container: &str) -> LogTail {
    let text = match text_file::read(path, MAX_LOG) {
        Ok(text) => text,
        Err(error) => {
            return LogTail::Unavailable(format!("cannot read {}: {error}", Text::new(path.to_string_lossy())).into());
        }
    };
    let own = text.split_once(&format!("{START}{container} ")).and_then(|(_, rest)| rest.split_once('\n'));
    let text = own.map_or(text.as_str(), |(_, rest)| rest.split(END).next().unwrap_or(rest));
    let last = text.lines().rev().filter(|line| !line.starts_with(START) && !line.starts_with(END)).take(LOG_LINES);
    let mut redactor = Redactor::default();
    LogTail::Lines(Vec::from_iter(last).iter().rev().map(|line| redactor.line(line)).collect())
}
