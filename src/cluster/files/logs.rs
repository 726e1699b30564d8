//! Pods' logs in a dump. They may come before their pods, and only those of the failing ones are wanted.

use std::collections::BTreeMap;

use super::layouts::LogSource;
use super::text::{LOG_LINES, RawTail};
use crate::cluster::logs::Redactor;
use crate::model::{FailureKind, Key, LogTail, Pod, Snapshot, Text};

/// What kubectl writes in the place of a log that it could not get.
const NO_LOG: [&str; 2] = ["Request log error: ", "Create log request error: "];

/// The end of a log, or why it could not be read.
type Held = Result<RawTail, Text>;

pub struct Logs {
    by_pod: BTreeMap<Key, BTreeMap<LogSource, Held>>,
    bytes: usize,
    limit: usize,
    /// Of each. It shrinks when the logs of pods that have yet to come would fill the memory.
    lines: usize,
}

pub fn may_be_wanted(snapshot: &Snapshot, pod: &Key, source: &LogSource) -> bool {
    *source == LogSource::Chosen || snapshot.pods.get(pod).is_none_or(Pod::is_doubtful)
}

/// Drops all but the last lines, and says how much memory those take.
fn shorten(held: &mut Held, lines: usize) -> usize {
    let Ok(tail) = held else { return 0 };
    tail.drain(..tail.len().saturating_sub(lines));
    tail.shrink_to_fit();
    tail.iter().map(|line| line.capacity() + 2 * size_of_val(line)).sum()
}

impl Logs {
    pub fn within(limit: usize) -> Self {
        Self { by_pod: BTreeMap::new(), bytes: 0, limit, lines: LOG_LINES }
    }

    pub fn add(&mut self, snapshot: &Snapshot, pod: Key, source: LogSource, mut held: Held) {
        if !may_be_wanted(snapshot, &pod, &source) {
            return;
        }
        self.bytes += shorten(&mut held, self.lines);
        let known = self.by_pod.entry(pod).or_default().entry(source).or_insert(Ok(RawTail::new()));
        // A must-gather leaves an empty file where its first try failed.
        if !known.as_ref().is_ok_and(|tail| !tail.is_empty()) {
            *known = held;
        }
        if self.bytes > self.limit {
            self.make_room(snapshot);
        }
    }

    fn make_room(&mut self, snapshot: &Snapshot) {
        for (pod, logs) in &mut self.by_pod {
            logs.retain(|source, _| may_be_wanted(snapshot, pod, source));
        }
        self.by_pod.retain(|_, logs| !logs.is_empty());
        loop {
            let all = self.by_pod.values_mut().flat_map(BTreeMap::values_mut);
            self.bytes = all.map(|held| shorten(held, self.lines)).sum();
            if self.bytes <= self.limit / 2 {
                return;
            }
            self.lines /= 2;
        }
    }

    pub fn put_into(self, snapshot: &mut Snapshot) {
        for (pod, mut logs) in self.by_pod {
            let Some(failure) = snapshot.pods.get(&pod).map(|pod| pod.failure(snapshot.now)) else { continue };
            let mut sources = vec![LogSource::Chosen];
            if let Some(failure) = failure {
                let mut runs = [LogSource::Previous(failure.container.clone()), LogSource::Current(failure.container)];
                // As on a live cluster: a container that has crashed said why in its last run.
                if failure.kind == FailureKind::Unready {
                    runs.reverse();
                }
                sources.extend(runs.into_iter().chain([LogSource::Pod]));
            }
            let tails = sources.iter().filter_map(|source| logs.remove(source)).map(harmless);
            let is_silent = |tail: &LogTail| !matches!(tail, LogTail::Lines(lines) if !lines.is_empty());
            snapshot.logs.extend(tails.min_by_key(is_silent).map(|tail| (pod, tail)));
        }
    }
}

fn harmless(held: Held) -> LogTail {
    let mut redactor = Redactor::default();
    let redact = |line: &Vec<u8>| redactor.line(String::from_utf8_lossy(line).trim_end_matches(['\r', '\n']));
    match held.map(|tail| Vec::from_iter(tail.iter().map(redact))) {
        Ok(lines) => match &lines[..] {
            [line] if NO_LOG.iter().any(|words| line.starts_with(words)) => LogTail::Unavailable(line.clone()),
            _ => LogTail::Lines(lines.into()),
        },
        Err(why) => LogTail::Unavailable(why),
    }
}
