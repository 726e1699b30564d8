//! A rehearsal cluster that tests can look into and make go wrong. It wraps the server and the driver, which know
//! nothing of it.

mod api;
mod driver;
mod nodes;

pub use super::sample::Sample;
pub use api::ApiState;
pub use driver::StepScript;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;

use super::Rehearsal;
use super::pods::crashlooping;
use super::sample::network_pod;
use super::shared::Shared;
use super::simulator::Simulator;
use crate::model::{Key, Kind, LogTail, Node, Pod, Snapshot, merge_patch};

#[derive(Clone)]
pub struct TestCluster {
    rehearsal: Rehearsal,
    pub(super) shared: Shared,
    faults: Arc<Mutex<api::Faults>>,
    stalls: watch::Sender<api::Stalls>,
    scripts: Arc<Mutex<driver::Scripts>>,
}

impl TestCluster {
    pub fn start(snapshot: Snapshot) -> Self {
        Self::of(Rehearsal::start(snapshot))
    }

    pub fn demo(name: &str) -> Self {
        Self::of(Rehearsal::demo(Some(name)).unwrap())
    }

    fn of(rehearsal: Rehearsal) -> Self {
        let shared = rehearsal.shared.clone();
        Self { rehearsal, shared, faults: Arc::default(), stalls: watch::Sender::default(), scripts: Arc::default() }
    }

    /// The cluster as the server has it.
    pub fn state(&self) -> Snapshot {
        self.shared.lock().state.clone()
    }

    /// Adds or replaces an object, given with its `kind`.
    pub fn apply(&self, object: Value) {
        let object = Kind::named(object["kind"].as_str().unwrap()).unwrap().decode_value(&object).unwrap();
        self.shared.act(|simulator| simulator.put(object));
    }

    pub fn remove(&self, kind: Kind, key: &Key) {
        self.shared.act(|simulator| simulator.delete(kind, key));
    }

    pub fn edit_node(&self, name: &str, edit: impl FnOnce(&mut Node)) {
        self.shared.act(|simulator| simulator.edit_node(name, edit));
    }

    pub fn edit_pod(&self, key: &Key, edit: impl FnOnce(&mut Pod)) {
        self.shared.act(|simulator| simulator.edit_pod(key, edit));
    }

    /// A node that is not ready does not renew its Lease either.
    pub fn set_ready(&self, node: &str, ready: bool) {
        self.shared.act(|simulator| simulator.set_ready(node, ready));
    }

    /// Breaks the network pod of a [`Sample`]'s node, and returns its name.
    pub fn crashloop(&self, node: &str) -> Key {
        self.shared.act(|simulator| simulator.crashloop(node))
    }

    pub fn crash(&self, key: &Key) {
        let now = self.state().now;
        self.edit_pod(key, |pod| pod.status = crashlooping(pod, now).unwrap());
    }

    pub fn heal(&self, pod: &Key) {
        self.shared.act(|simulator| simulator.heal(pod));
    }

    /// How long a replacement pod takes to become ready.
    pub fn set_pod_start(&self, delay: Duration) {
        self.shared.act(|simulator| simulator.pod_start = delay);
    }

    /// Makes every watch too old, as a restart of the API server does.
    pub fn forget_history(&self) {
        self.shared.act(Simulator::forget_history);
    }

    /// Calls `observer` after every change. It must not call the rehearsal.
    pub fn observe(&self, observer: impl FnMut(&Snapshot) + Send + 'static) {
        self.shared.lock().observers.push(Box::new(observer));
    }
}

impl Simulator {
    fn crashloop(&mut self, node: &str) -> Key {
        let (key, now) = (network_pod(&self.state, node).unwrap().metadata.key(), self.state.now);
        self.state.logs.insert(key.clone(), LogTail::Lines(vec!["error: no route to the pod network".into()].into()));
        self.edit_pod(&key, |pod| pod.status = crashlooping(pod, now).unwrap());
        key
    }
}

impl Sample {
    pub fn edit_all(mut self, edit: impl FnMut(&mut Value)) -> Self {
        self.objects.iter_mut().for_each(edit);
        self
    }

    /// Merges `patch` into every pod of the namespace.
    pub fn patch_pods(mut self, namespace: &str, patch: Value) -> Self {
        let pods = self.objects.iter_mut().filter(|it| it["kind"] == "Pod" && it["metadata"]["namespace"] == namespace);
        pods.for_each(|pod| merge_patch::apply(pod, &patch));
        self
    }
}
