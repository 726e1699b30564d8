//! The operator's state directory: an id, and for each run a journal and its settings. All of it is private to the
//! user.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::{FORMAT, Header, Journal, StoredRun};
use crate::cluster::Identity;
use crate::model::Text;
use crate::model::text::some_of;
use crate::run::estimate::Pace;
use crate::run::{Event, Settings};

#[derive(Clone)]
pub struct StateDirectory(pub(super) PathBuf);

#[derive(Serialize, Deserialize)]
struct SettingsFile {
    format: u32,
    settings: Settings,
}

/// A crash leaves the old file or the new.
pub(super) fn write_whole(path: &Path, value: &impl Serialize) -> Result<()> {
    let (draft, json) = (path.with_extension("new"), serde_json::to_vec_pretty(value)?);
    let write = || {
        let mut file = OpenOptions::new().create(true).write(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&json)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn make_private(directory: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(directory);
    made.with_context(|| format!("cannot make the state directory {}", directory.display()))
}

pub fn is_run_id(id: &str) -> bool {
    !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

impl StateDirectory {
    pub fn new(path: &Path) -> Self {
        Self(path.into())
    }

    pub fn tasks(&self) -> PathBuf {
        self.0.join("tasks")
    }

    /// An id may come from the cluster, so it is never trusted as a path.
    fn run(&self, id: &str) -> Result<PathBuf> {
        if !is_run_id(id) {
            bail!("`{}` is not a run's id", Text::new(id));
        }
        Ok(self.0.join("runs").join(id))
    }

    fn journal_path(&self, id: &str) -> Result<PathBuf> {
        Ok(self.run(id)?.join("journal.jsonl"))
    }

    /// This operator's id, if a run has ever been armed from here.
    pub fn known_operator(&self) -> Option<Text> {
        fs::read_to_string(self.0.join("operator")).ok().map(|id| Text::new(id.trim())).filter(|id| !id.is_empty())
    }

    pub fn operator(&self) -> Result<Text> {
        make_private(&self.0)?;
        let path = self.0.join("operator");
        let read_or_make = || -> std::io::Result<Text> {
            let mut file = OpenOptions::new().create(true).read(true).append(true).mode(0o600).open(&path)?;
            file.lock()?;
            let mut id = String::new();
            file.read_to_string(&mut id)?;
            if id.trim().is_empty() {
                id = format!("{:016x}\n", fastrand::u64(..));
                file.write_all(id.as_bytes())?;
                file.sync_all()?;
            }
            Ok(id.trim().into())
        };
        read_or_make().with_context(|| format!("cannot write {}", path.display()))
    }

    /// The newest first, since an id begins with its time.
    fn ids(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.join("runs")).into_iter().flatten().flatten();
        let mut ids: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        ids.sort_by(|a, b| b.cmp(a));
        ids
    }

    fn is_on(&self, id: &str, identity: &Identity) -> bool {
        let header = || -> Option<Header> {
            let line = BufReader::new(File::open(self.journal_path(id).ok()?).ok()?).lines().next()?.ok()?;
            serde_json::from_str(&line).ok()
        };
        header().is_some_and(|header| header.is_on(identity))
    }

    pub fn read(&self, id: &str) -> Result<Option<StoredRun>> {
        let path = self.journal_path(id)?;
        path.exists().then(|| StoredRun::read(&path)).transpose()
    }

    /// The latest run that was armed, on this cluster if one is given.
    pub fn latest(&self, identity: Option<&Identity>) -> Result<Option<StoredRun>> {
        for id in self.ids().iter().filter(|id| identity.is_none_or(|identity| self.is_on(id, identity))) {
            if let Some(contents) = self.read(id)?.filter(|contents| contents.record.is_some()) {
                return Ok(Some(contents));
            }
        }
        Ok(None)
    }

    /// Whether another process is driving the run.
    pub fn is_driven(&self, id: &str) -> bool {
        self.journal_path(id)
            .ok()
            .and_then(|path| File::open(path).ok())
            .is_some_and(|file| file.try_lock_shared().is_err())
    }

    pub async fn open(&self, id: &Text, identity: &Identity) -> Result<Journal> {
        let directory = self.run(id)?;
        make_private(&directory)?;
        let header = Header::new(id, identity);
        // A console that only looks takes the lock for an instant, to see whether it is free.
        for _ in 0..10 {
            if let Some(journal) = Journal::open(&self.journal_path(id)?, &header)? {
                for directory in directory.ancestors().take(2) {
                    File::open(directory).and_then(|directory| directory.sync_all())?;
                }
                return Ok(journal);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        bail!("another upkeel of yours is driving run {id}")
    }

    /// Removes a run that never got the Lease, and so never did anything.
    pub fn discard(&self, id: &str) {
        if let Ok(directory) = self.run(id) {
            let _ = fs::remove_dir_all(directory);
        }
    }

    pub fn store_settings(&self, id: &str, settings: &Settings) -> Result<()> {
        write_whole(&self.run(id)?.join("settings.json"), &SettingsFile { format: FORMAT, settings: settings.clone() })
    }

    /// All that happened in a run and around it, in order.
    pub fn events(&self, run: StoredRun) -> Vec<Event> {
        let fixes = self.fixes_around(&run);
        let mut events = run.events;
        for event in run.unanswered.into_events().chain(fixes) {
            events.insert(events.iter().rposition(|other| other.at <= event.at).map_or(0, |index| index + 1), event);
        }
        events
    }

    pub fn settings(&self, run: &StoredRun) -> Result<Settings> {
        let path = self.run(&run.header.run)?.join("settings.json");
        let read = || -> Result<SettingsFile> { Ok(serde_json::from_slice(&fs::read(&path)?)?) };
        let SettingsFile { format, mut settings } =
            read().with_context(|| format!("cannot read {}", path.display()))?;
        if format > FORMAT {
            bail!("{} has format {format}, from a newer upkeel: use that one", path.display());
        }
        if let Some(record) = &run.record
            && let Some(ending) = &record.ending
        {
            settings.policy.scope.lift_at(ending, record.is_out_of_time);
        }
        Ok(settings)
    }
}

#[derive(Clone, Debug)]
pub struct StoredSettings {
    pub run: Text,
    pub settings: Settings,
}

/// The settings of this operator's unfinished run on the cluster, if there is one. It needs no API server.
pub fn stored_settings(state: &Path, identity: &Identity) -> Result<Option<StoredSettings>> {
    let directory = StateDirectory::new(state);
    let Some(run) = directory.latest(Some(identity))?.filter(StoredRun::is_unfinished) else { return Ok(None) };
    Ok(Some(StoredSettings { settings: directory.settings(&run)?, run: run.header.run }))
}

pub fn tasks_directory(state: &Path) -> PathBuf {
    StateDirectory::new(state).tasks()
}

/// What this driver's steps took when they were last timed on this cluster.
pub fn pace(state: &Path, identity: &Identity, driver: &Text) -> Pace {
    const MOST_READ: usize = 5;
    let directory = StateDirectory::new(state);
    let ids = directory.ids().into_iter().filter(|id| directory.is_on(id, identity)).take(MOST_READ);
    let records = ids.filter_map(|id| directory.read(&id).ok()??.record);
    let mut upgrades = records.filter(|record| record.driver == *driver && record.request.target.is_some());
    upgrades.find_map(|record| Pace::of(&record)).unwrap_or_default()
}

/// The id and events of a stored run. Without an id it is the latest, on this cluster if one is given.
pub fn history(state: &Path, identity: Option<&Identity>, run: Option<&str>) -> Result<(Text, Vec<Event>)> {
    let directory = StateDirectory::new(state);
    let found = match run {
        Some(id) => directory.read(id)?,
        None => directory.latest(identity)?,
    };
    let ids = directory.ids();
    match found {
        Some(contents) => Ok((contents.header.run.clone(), directory.events(contents))),
        None if ids.is_empty() => bail!("no run has been armed from here: {} holds none", state.display()),
        None => bail!(
            "there is no such run{}. The stored ones are {}",
            if run.is_none() { " on this cluster" } else { "" },
            some_of(ids, 8)
        ),
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde_json::json;

    use super::*;
    use crate::cluster::{Login, identify};
    use crate::run::engine::Record;
    use crate::run::journal::JournalEntry;

    /// Of the first of these contexts, all at one address. Each is a name, a cluster entry, a user and an authority.
    fn identity(contexts: &[(&str, &str, &str, &str)]) -> Identity {
        let pem =
            |der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
        let clusters = contexts.iter().map(|(_, name, _, authorities)| {
            let data = BASE64_STANDARD.encode(String::from_iter(authorities.split_whitespace().map(pem)));
            json!({"name": name, "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority-data": data}})
        });
        let entries = contexts
            .iter()
            .map(|(name, cluster, user, _)| json!({"name": name, "context": {"cluster": cluster, "user": user}}));
        let file = tempfile::NamedTempFile::new().unwrap();
        let config = json!({"clusters": Vec::from_iter(clusters), "contexts": Vec::from_iter(entries)});
        fs::write(&file, config.to_string()).unwrap();
        identify(&Login { kubeconfig: Some(file.path().into()), context: Some(contexts[0].0.into()) }).unwrap()
    }

    #[tokio::test]
    async fn clusters_at_one_address_each_find_only_their_own_journal() {
        let (prod, insecure) = (("prod", "k8s", "admin", "old"), ("prod", "k8s", "admin", ""));
        for (armed, asking, is_found) in [
            (prod, &[prod][..], true),
            (prod, &[("renamed", "renamed", "renamed", "old")], true),
            (prod, &[("alias", "k8s", "admin", "old"), prod], true),
            (prod, &[("prod", "k8s", "admin", "new old")], true),
            (prod, &[("prod", "k8s", "admin", "other")], false),
            (prod, &[("staging", "k8s", "staging", "old"), prod], false),
            (insecure, &[("renamed", "k8s", "admin", "")], true),
            (insecure, &[("staging", "staging", "admin", "")], false),
        ] {
            let home = tempfile::tempdir().unwrap();
            let (directory, id) = (StateDirectory::new(home.path()), Text::new("run"));
            let mut journal = directory.open(&id, &identity(&[armed])).await.unwrap();
            journal.append(Some(&Record { id: id.clone(), ..Record::default() }), &JournalEntry::default()).unwrap();
            directory.store_settings(&id, &Settings::default()).unwrap();
            let identity = identity(asking);
            assert_eq!(history(home.path(), Some(&identity), None).is_ok(), is_found, "{asking:?}");
            assert_eq!(stored_settings(home.path(), &identity).unwrap().is_some(), is_found, "{asking:?}");
        }
    }

    #[test]
    fn a_journal_that_names_no_authority_is_found_unless_its_context_is_a_neighbour() {
        let header = json!({"journal": 1, "run": "run", "context": "prod", "server": "https://127.0.0.1:6443"});
        let (header, prod) = (Header::deserialize(header).unwrap(), ("prod", "k8s", "admin", "ca"));
        assert!(header.is_on(&identity(&[prod])) && header.is_on(&identity(&[("renamed", "k8s", "admin", "ca")])));
        assert!(!header.is_on(&identity(&[("staging", "staging", "admin", "other"), prod])));
    }
}
