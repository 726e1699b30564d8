//! The rehearsal cluster's state, and its record of changes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::kubelets::Kubelets;
use super::probes::Traffic;
use super::skew::SkewVictims;
use super::tasks::TaskRecord;
use crate::model::{
    Key, Kind, Labels, Meta, Node, Object, ObjectRef, Pod, ReadState, Snapshot, Text, Timestamp, Workload,
};

/// A watch that is further behind than this many changes must list again.
const HISTORY: usize = 4096;

pub struct WatchEvent {
    pub revision: u64,
    pub verb: &'static str,
    pub object: Object,
}

pub type Later = Box<dyn FnOnce(&mut Simulator) + Send>;
pub type Observer = Box<dyn FnMut(&Snapshot) + Send>;

pub struct Simulator {
    pub state: Snapshot,
    pub api_is_up: bool,
    pub revision: u64,
    pub history: VecDeque<WatchEvent>,
    /// The history reaches back to just after this revision.
    pub forgotten: u64,
    /// The model would cut the run's record short, so Leases are also kept as they were written.
    pub leases: BTreeMap<Key, Value>,
    pub tasks: BTreeMap<Text, TaskRecord>,
    pub victims: SkewVictims,
    pub kubelets: Kubelets,
    pub traffic: Traffic,
    /// Replacements that fit nowhere yet, each with the pod that it replaces.
    pub unplaced: BTreeMap<Key, Pod>,
    pub pod_start: Duration,
    /// Workloads whose pods have changed since their status was written, each with those pods' labels.
    pub(super) changed: BTreeMap<ObjectRef, Vec<Labels>>,
    pub(super) later: Vec<(Duration, Later)>,
    pub(super) began: (Timestamp, Instant),
    /// Each is called after every change, and must not call back.
    pub observers: Vec<Observer>,
}

/// A server lists all of a kind or none. Where the files have only some DaemonSets, the rest get a bare one.
fn complete_daemon_sets(state: &mut Snapshot) {
    if state.daemon_sets.is_complete() || state.daemon_sets.is_empty() {
        return;
    }
    let owners = state.pods.iter().filter(|pod| pod.is_daemon()).map(|pod| state.workload_of(pod).key());
    for Key { namespace, name } in owners.filter(|key| state.daemon_sets.get(key).is_none()).collect::<BTreeSet<_>>() {
        let metadata = Meta { namespace, name, ..Meta::default() };
        state.apply(Object::DaemonSet(Workload { metadata, ..Workload::default() }));
    }
    state.set_state(Kind::DaemonSet, ReadState::Live);
}

impl Simulator {
    pub fn new(mut state: Snapshot) -> Self {
        // A run cannot do without these.
        [Kind::Node, Kind::Pod, Kind::Lease].into_iter().for_each(|kind| state.set_state(kind, ReadState::Live));
        complete_daemon_sets(&mut state);
        // A run that was going on in the real cluster is not this rehearsal's.
        let leases: Vec<Key> = state.leases.keys().cloned().collect();
        leases.iter().for_each(|key| state.remove(Kind::Lease, key));
        let mut simulator = Self {
            began: (state.now, Instant::now()),
            victims: SkewVictims::of(&state),
            state,
            api_is_up: true,
            revision: 1,
            history: VecDeque::new(),
            forgotten: 0,
            leases: BTreeMap::new(),
            tasks: BTreeMap::new(),
            kubelets: Kubelets::default(),
            traffic: Traffic::default(),
            unplaced: BTreeMap::new(),
            pod_start: Duration::from_millis(1200),
            changed: BTreeMap::new(),
            later: Vec::new(),
            observers: Vec::new(),
        };
        simulator.complete_metadata();
        simulator
    }

    /// Files may lack the UIDs and resource versions that evictions and patches go by.
    fn complete_metadata(&mut self) {
        let state = self.state.clone();
        for kind in [Kind::Node, Kind::Pod] {
            let lacking = state.metas(kind).filter(|meta| meta.uid.is_empty() || meta.resource_version.is_empty());
            lacking.filter_map(|meta| state.object(kind, &meta.key())).for_each(|object| self.put(object));
        }
        self.changed.clear();
        self.forget_history();
    }

    pub fn after(&mut self, delay: Duration, action: impl FnOnce(&mut Simulator) + Send + 'static) {
        self.later.push((delay, Box::new(action)));
    }

    pub fn forget_history(&mut self) {
        self.revision += 1;
        self.forgotten = self.revision;
        self.history.clear();
    }

    pub fn put(&mut self, mut object: Object) {
        let known = self.state.meta(object.kind(), &object.meta().key()).is_some();
        // An object that the files gave no UID must not become another by being changed.
        if object.meta().uid.is_empty() && (!known || matches!(object.kind(), Kind::Node | Kind::Pod)) {
            object.meta_mut().uid = format!("uid-{}", self.revision).into();
        }
        let object = self.record(if known { "MODIFIED" } else { "ADDED" }, object);
        if self.state.status(object.kind()).state == ReadState::NotCollected {
            self.state.set_state(object.kind(), ReadState::Live);
        }
        self.state.apply(object);
    }

    pub fn delete(&mut self, kind: Kind, key: &Key) {
        if let Some(object) = self.state.object(kind, key) {
            self.record("DELETED", object);
            self.state.remove(kind, key);
        }
        if kind == Kind::Lease {
            self.leases.remove(key);
        }
    }

    fn record(&mut self, verb: &'static str, mut object: Object) -> Object {
        self.revision += 1;
        object.meta_mut().resource_version = self.revision.to_string().into();
        if let Object::Pod(pod) = &object {
            let before = self.state.pods.get(&pod.metadata.key());
            let labels = before.into_iter().chain([pod]).map(|pod| pod.metadata.labels.clone());
            self.changed.entry(self.state.workload_of(pod)).or_default().extend(labels);
        }
        self.history.push_back(WatchEvent { revision: self.revision, verb, object: object.clone() });
        if self.history.len() > HISTORY {
            self.forgotten = self.history.pop_front().map_or(0, |change| change.revision);
        }
        object
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        if let Some(mut node) = self.state.node(name).cloned() {
            edit(&mut node);
            if Some(&node) != self.state.node(name) {
                self.put(Object::Node(node));
            }
        }
    }

    pub fn edit_pod(&mut self, key: &Key, edit: impl FnOnce(&mut Pod)) {
        if let Some(mut pod) = self.state.pods.get(key).cloned() {
            edit(&mut pod);
            if Some(&pod) != self.state.pods.get(key) {
                self.put(Object::Pod(pod));
            }
        }
    }
}
