//! The objects of one kind, and how far they can be trusted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Key, Kind, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReadState {
    Loading,
    Live,
    /// Once complete, but its watch is broken.
    Stale,
    Forbidden,
    /// The server does not serve this kind, so it has no objects.
    NotServed,
    /// Never asked for, or not in the files: there may be objects that we do not see.
    #[default]
    NotCollected,
    /// The read failed, for this reason.
    Failed(Text),
}

impl ReadState {
    /// Whether an object's absence means that it does not exist.
    pub fn is_complete(&self) -> bool {
        matches!(self, Self::Live | Self::Stale | Self::NotServed)
    }
}

/// Something read from the cluster that is not a kind of object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading<T> {
    pub state: ReadState,
    pub value: T,
}

/// Where a snapshot came from, which says how much the lack of an object or a field proves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// Live, or saved whole.
    #[default]
    Cluster,
    /// Files that somebody chose, which may hold a kind for some namespaces only.
    Dump,
    /// Saved by a release that kept neither security contexts nor whether a certificate was issued.
    EarlySnapshot,
}

/// Something that files were meant to hold, and do not.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    /// The file, or the files that were read.
    pub place: Text,
    /// What is said of that place: `is empty`.
    pub fault: Text,
    /// `None` if it cannot be told.
    pub kind: Option<Kind>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableStatus {
    pub state: ReadState,
    /// Rises with every change of the objects.
    pub revision: u64,
    /// Objects that could not be decoded, each with the reason.
    pub undecodable: OrdMap<Key, Text>,
    /// How many more the API server counted than its last list had, as when a proxy filters it.
    pub hidden: usize,
    /// Of a kind that is read object by object, the names of those that were not read, where that is known.
    pub unread_names: Vec<&'static str>,
}

/// Sorted by namespace and name. A copy costs nothing, and shares its rows with the original.
#[derive(Debug)]
pub struct Table<T> {
    rows: OrdMap<Key, Arc<T>>,
    pub status: TableStatus,
    /// Of this copy alone, so that one reader can tell what it has looked at.
    was_read: AtomicBool,
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        Self { rows: self.rows.clone(), status: self.status.clone(), was_read: AtomicBool::new(false) }
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: OrdMap::new(), status: TableStatus::default(), was_read: AtomicBool::new(false) }
    }
}

impl<T> Table<T> {
    /// For a reader that goes by an index of the rows, and may so learn something without touching one.
    pub fn note_read(&self) {
        self.was_read.store(true, Relaxed);
    }

    /// Whether it has been read since this was last asked.
    pub(super) fn take_read(&self) -> bool {
        self.was_read.swap(false, Relaxed)
    }

    fn read(&self) -> &OrdMap<Key, Arc<T>> {
        self.note_read();
        &self.rows
    }

    pub fn get(&self, key: &Key) -> Option<&T> {
        self.read().get(key).map(Arc::as_ref)
    }

    /// For an index, which then needs no key of its own.
    pub(super) fn shared(&self, key: &Key) -> Option<Arc<T>> {
        self.rows.get(key).cloned()
    }

    pub fn find(&self, namespace: &str, name: &str) -> Option<&T> {
        self.get(&Key::new(namespace, name))
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.read().values().map(Arc::as_ref)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.read().keys()
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        self.with_prefix(namespace, "")
    }

    /// Those of a namespace whose names begin so.
    pub fn with_prefix(&self, namespace: &str, prefix: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        let first = Key::new(namespace, prefix);
        let rows = self.read().range(first.clone()..);
        rows.take_while(move |(key, _)| key.namespace == first.namespace && key.name.starts_with(&*first.name))
            .map(|(_, row)| row.as_ref())
    }

    pub fn len(&self) -> usize {
        self.read().len()
    }

    pub fn is_empty(&self) -> bool {
        self.read().is_empty()
    }

    pub fn is_complete(&self) -> bool {
        self.note_read();
        self.status.state.is_complete()
    }

    /// The row at or just before `key`, or else just after. Replicas sort next to each other.
    pub(super) fn neighbour(&self, key: &Key) -> Option<&T> {
        let before = self.rows.get_prev(key).filter(|(near, _)| near.namespace == key.namespace);
        before.or_else(|| self.rows.get_next(key)).map(|(_, row)| row.as_ref())
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.read().contains_key(key)
    }

    /// Pods go through [`super::Snapshot::apply`], which keeps their indexes.
    pub fn insert(&mut self, key: Key, row: T) -> Option<Arc<T>> {
        self.status.revision += 1;
        self.status.undecodable.remove(&key);
        self.rows.insert(key, Arc::new(row))
    }

    pub fn remove(&mut self, key: &Key) -> Option<Arc<T>> {
        self.status.revision += 1;
        self.status.undecodable.remove(key);
        self.rows.remove(key)
    }
}
