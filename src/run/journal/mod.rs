//! A run's journal: one JSON value a line, each synced before anything that it announces is done.
//!
//! A line holds a whole turn of the engine, so a torn last write loses a turn whose acts never began.

mod directory;
mod fixes;
mod unanswered;

pub use directory::{StateDirectory, StoredSettings, history, is_run_id, pace, stored_settings, tasks_directory};

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Event;
use super::engine::Record;
use crate::cluster::Identity;
use crate::model::{Text, merge_patch};

const FORMAT: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub journal: u32,
    pub run: Text,
    pub context: Text,
    pub server: Text,
    /// As in [`Identity`]. The first journals have neither.
    pub cluster: Text,
    pub authorities: Vec<Text>,
}

impl Header {
    fn new(run: &Text, identity: &Identity) -> Self {
        let Identity { context, server, cluster, authorities, .. } = identity.clone();
        Self { journal: FORMAT, run: run.clone(), context, server, cluster, authorities }
    }

    fn identity(&self) -> Identity {
        let Self { context, server, cluster, authorities, .. } = self.clone();
        Identity { context, server, cluster, authorities, ..Identity::default() }
    }

    /// One address may be a tunnel or a proxy to several clusters. They are told apart with no word from the server.
    fn is_on(&self, identity: &Identity) -> bool {
        let is_same_cluster = if self.authorities.is_empty() || identity.authorities.is_empty() {
            self.cluster.is_empty() || self.cluster == identity.cluster
        } else {
            // While an authority is rotated, a kubeconfig names the old and the new.
            self.authorities.iter().any(|authority| identity.authorities.contains(authority))
        };
        let is_a_neighbours = self.context != identity.context && identity.neighbours.contains(&self.context);
        self.server == identity.server && is_same_cluster && !is_a_neighbours
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JournalEntry {
    /// What has changed in the record, as a JSON merge patch, so that a long run stays a short file.
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseState>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub intents: Vec<Value>,
}

/// Whether the run is known to have held the cluster's Lease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LeaseState {
    #[default]
    Sought,
    Held,
    /// The cluster no longer knows this run.
    Over,
}

/// All that a journal says.
#[derive(Clone, Debug, Default)]
pub struct StoredRun {
    pub header: Header,
    /// `None` if not even the arming was written whole.
    pub record: Option<Record>,
    pub lease_state: LeaseState,
    pub events: Vec<Event>,
    unanswered: unanswered::Evictions,
    stored: Value,
    /// The length of the part that is whole.
    length: u64,
}

impl StoredRun {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&bytes).with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let mut contents = Self::default();
        let mut lines = bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")).enumerate();
        while let Some((index, line)) = lines.next() {
            if let Err(error) = contents.take(index, line) {
                if lines.next().is_some() {
                    bail!("line {} is damaged: {error}", index + 1);
                }
                break;
            }
            if contents.header.journal > FORMAT {
                bail!("it has format {}, from a newer upkeel: use that one", contents.header.journal);
            }
            contents.length += line.len() as u64;
        }
        if !contents.stored.is_null() {
            contents.record = Some(serde_json::from_value(contents.stored.clone()).context("its record is damaged")?);
        }
        Ok(contents)
    }

    fn take(&mut self, index: usize, line: &[u8]) -> serde_json::Result<()> {
        if index == 0 {
            self.header = serde_json::from_slice(line)?;
            return Ok(());
        }
        let entry: JournalEntry = serde_json::from_slice(line)?;
        if let Some(change) = &entry.record {
            merge_patch::apply(&mut self.stored, change);
        }
        self.lease_state = entry.lease.unwrap_or(self.lease_state);
        self.events.extend(entry.events.iter().cloned());
        self.unanswered.take(&entry, self.events.last());
        Ok(())
    }

    pub fn is_unfinished(&self) -> bool {
        self.lease_state != LeaseState::Over && self.record.as_ref().is_some_and(|record| !record.is_over())
    }
}

/// A record that is read is also taken up, and must read back as it is written.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    if let Ok(StoredRun { record: Some(record), .. }) = StoredRun::parse(bytes) {
        assert!(serde_json::to_value(&record).and_then(Record::deserialize).is_ok());
        super::engine::RunState::resume(record, true).record.status();
    }
}

/// An open journal. Its file lock says that this process drives the run, and dies with the process.
pub struct Journal {
    file: File,
    path: PathBuf,
    stored: Value,
    length: u64,
}

impl Journal {
    /// Opens the journal, or begins it. `None` if another process has it.
    fn open(path: &Path, header: &Header) -> Result<Option<Self>> {
        let opened = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
        let file = opened.with_context(|| format!("cannot write {}", path.display()))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => {
                return Err(error).with_context(|| format!("cannot lock {}", path.display()));
            }
        }
        let StoredRun { stored, length, .. } = StoredRun::read(path)?;
        let mut journal = Self { file, path: path.into(), stored, length };
        if length == 0 {
            journal.write_line(&Header { journal: FORMAT, ..header.clone() })?;
        }
        Ok(Some(journal))
    }

    /// Writes the entry with what has changed in the record, unless there is nothing to say.
    pub fn append(&mut self, record: Option<&Record>, entry: &JournalEntry) -> Result<()> {
        let now = record.map(serde_json::to_value).transpose()?;
        let entry = JournalEntry {
            record: now.as_ref().and_then(|now| merge_patch::between(&self.stored, now)),
            ..entry.clone()
        };
        if entry != JournalEntry::default() {
            self.write_line(&entry)?;
        }
        if let Some(now) = now {
            self.stored = now;
        }
        Ok(())
    }

    fn write_line(&mut self, value: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        self.write(&line).with_context(|| format!("cannot write {}", self.path.display()))?;
        self.length += line.len() as u64;
        Ok(())
    }

    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        // What a crash or a full disk left of a line would spoil this one.
        if self.file.metadata()?.len() != self.length {
            self.file.set_len(self.length)?;
        }
        self.file.write_all(line)?;
        self.file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn record(attempts: u32) -> Record {
        Record {
            id: "run".into(),
            attempts,
            held: (attempts % 2 == 1).then_some(crate::run::HoldCause::Drain),
            ..Record::default()
        }
    }

    fn three_turns(path: &Path) -> Vec<u8> {
        let mut journal = Journal::open(path, &Header::default()).unwrap().unwrap();
        for attempts in 1..=3 {
            journal.append(Some(&record(attempts)), &JournalEntry::default()).unwrap();
        }
        std::fs::read(path).unwrap()
    }

    #[test]
    fn cut_at_any_byte_it_reads_as_its_last_whole_turn_and_can_be_written_on() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal");
        let bytes = three_turns(&path);
        for cut in 0..=bytes.len() {
            let turns = bytes[..cut].iter().filter(|byte| **byte == b'\n').count().saturating_sub(1) as u32;
            assert_eq!(
                StoredRun::parse(&bytes[..cut]).unwrap().record,
                (turns > 0).then(|| record(turns)),
                "cut at {cut}"
            );
        }
        std::fs::write(&path, &bytes[..bytes.len() - 5]).unwrap();
        Journal::open(&path, &Header::default())
            .unwrap()
            .unwrap()
            .append(Some(&record(8)), &JournalEntry::default())
            .unwrap();
        assert_eq!(StoredRun::read(&path).unwrap().record, Some(record(8)));
    }

    #[test]
    fn only_one_process_has_it() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal");
        let _first = Journal::open(&path, &Header::default()).unwrap().unwrap();
        assert!(Journal::open(&path, &Header::default()).unwrap().is_none());
    }

    #[test]
    fn damage_before_the_end_and_a_newer_format_are_named() {
        let error = |text: &str| StoredRun::parse(text.as_bytes()).unwrap_err().to_string();
        assert!(error("{\"journal\":1}\nnonsense\n{}\n").contains("line 2"));
        assert!(error("{\"journal\":3}\n{}\n").contains("newer upkeel"));
    }

    proptest! {
        #[test]
        fn whatever_follows_the_last_whole_line_changes_nothing(tail in proptest::collection::vec(11u8.., 0..40)) {
            let whole = b"{\"journal\":1}\n{\"record\":{\"id\":\"run\",\"attempts\":2}}\n";
            prop_assert_eq!(StoredRun::parse(&[whole, &tail[..]].concat()).unwrap().record, Some(record(2)));
        }
    }
}
