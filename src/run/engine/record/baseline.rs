//! How bad each thing was at arming. It is lowered as things heal, and raised only by a waiver, or for trouble that
//! began on a node before the run touched it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::checks::{Diagnosis, Fault, FaultKey, Severity, StorageState, UnhealthyStorage};
use crate::model::{Mark, Node, ObjectRef, Pod, Snapshot, Text};
use crate::run::engine::node_facts::{self, HEALED_AFTER};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Baseline {
    /// Sorted.
    faults: Vec<(FaultKey, Severity)>,
    /// Sorted.
    shortfalls: Vec<Shortfall>,
    pub out_of_service: BTreeSet<Text>,
    /// Nodes that were not Ready, or whose silence has been waived.
    pub down: BTreeSet<Text>,
    /// A state is `None` in a record of format 1, until it is next seen.
    storage_states: Vec<(ObjectRef, Option<StorageState>)>,
}

/// So many of a workload's pods were not sound.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shortfall {
    pub workload: ObjectRef,
    /// Set for a DaemonSet.
    pub node: Option<Text>,
    pub pods: u32,
    /// Pods that were only starting have healed as soon as they are Ready.
    pub had_failed: bool,
}

/// What a pod's shortfall is filed under.
pub fn shortfall_key(snapshot: &Snapshot, pod: &Pod) -> (ObjectRef, Option<Text>) {
    (snapshot.workload_of(pod), pod.node().filter(|_| pod.is_daemon()).cloned())
}

pub fn is_on(fault: &Fault, node: &Text) -> bool {
    fault.on_node.as_ref() == Some(node) || fault.key.subject == ObjectRef::node(node)
}

impl Baseline {
    pub fn take(snapshot: &Snapshot, diagnosis: &Diagnosis, storage: &[UnhealthyStorage]) -> Self {
        // What is wrong on a node that an earlier run left cordoned is why it was left so.
        let is_left = |name: &Text| snapshot.node(name).is_some_and(|node| Mark::Cordon.is_ours(node));
        let names = |test: fn(&Node) -> bool| snapshot.nodes.iter().filter(move |node| test(node)).map(Node::name);
        let mut unsound: BTreeMap<_, (u32, bool)> = BTreeMap::new();
        for pod in snapshot.pods.iter().filter(|pod| node_facts::should_serve(pod)) {
            let is_recovering = pod.restarts() > 0 && node_facts::unchanged_for(pod, snapshot.now) < HEALED_AFTER;
            let has_failed = is_recovering || pod.failure(snapshot.now).is_some();
            if (has_failed || !pod.is_ready()) && pod.node().is_some_and(|node| !is_left(node)) {
                let (pods, had_failed) = unsound.entry(shortfall_key(snapshot, pod)).or_default();
                *pods += 1;
                *had_failed |= has_failed || pod.restarts() > 0;
            }
        }
        let shortfall = |((workload, node), (pods, had_failed))| Shortfall { workload, node, pods, had_failed };
        let mut baseline = Self {
            faults: Vec::new(),
            shortfalls: unsound.into_iter().map(shortfall).collect(),
            out_of_service: names(node_facts::is_taken_out).cloned().collect(),
            down: names(|node| !node.is_ready()).filter(|name| !is_left(name)).cloned().collect(),
            storage_states: storage.iter().map(|sick| (sick.object.clone(), Some(sick.state.clone()))).collect(),
        };
        baseline.accept(diagnosis.faults.iter().filter(|fault| !fault.on_node.as_ref().is_some_and(is_left)));
        baseline
    }

    pub fn accept<'a>(&mut self, faults: impl IntoIterator<Item = &'a Fault>) {
        self.faults.extend(faults.into_iter().map(|fault| (fault.key.clone(), fault.severity)));
        self.faults.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        self.faults.dedup_by(|a, b| a.0 == b.0);
    }

    pub fn faults(&self) -> &[(FaultKey, Severity)] {
        &self.faults
    }

    /// Excuses the fault only up to this severity, or no longer at all.
    pub fn lower_fault(&mut self, key: &FaultKey, to: Option<Severity>) {
        let Ok(index) = self.faults.binary_search_by(|(known, _)| known.cmp(key)) else { return };
        match to {
            Some(severity) => self.faults[index].1 = severity,
            None => drop(self.faults.remove(index)),
        }
    }

    /// Whether the fault is new, or more severe than it was.
    pub fn is_worse(&self, fault: &Fault) -> bool {
        let known = self.faults.binary_search_by(|(key, _)| key.cmp(&fault.key)).ok();
        !fault.expected_during_upgrade && known.is_none_or(|index| fault.severity > self.faults[index].1)
    }

    pub fn shortfalls(&self) -> &[Shortfall] {
        &self.shortfalls
    }

    fn find(&self, workload: &ObjectRef, node: Option<&Text>) -> Result<usize, usize> {
        self.shortfalls.binary_search_by(|known| (&known.workload, known.node.as_ref()).cmp(&(workload, node)))
    }

    /// How many of the workload's pods may be unsound.
    pub fn excused_pods(&self, workload: &ObjectRef, node: Option<&Text>) -> usize {
        self.find(workload, node).map_or(0, |index| self.shortfalls[index].pods as usize)
    }

    pub fn excuse_pods(&mut self, workload: ObjectRef, node: Option<Text>, pods: usize) {
        let pods = u32::try_from(pods).unwrap_or(u32::MAX);
        match self.find(&workload, node.as_ref()) {
            _ if pods == 0 => {}
            Ok(index) => {
                let known = &mut self.shortfalls[index];
                known.pods = known.pods.max(pods);
                known.had_failed = true;
            }
            Err(index) => self.shortfalls.insert(index, Shortfall { workload, node, pods, had_failed: true }),
        }
    }

    /// Takes how short each workload is now, in the order of [`Self::shortfalls`].
    pub fn lower_shortfalls(&mut self, now: impl IntoIterator<Item = usize>) {
        for (known, now) in self.shortfalls.iter_mut().zip(now) {
            known.pods = known.pods.min(u32::try_from(now).unwrap_or(u32::MAX));
        }
        self.shortfalls.retain(|known| known.pods > 0);
    }

    /// Takes what is unhealthy now. An object stays excused for the best state that it has been in.
    pub fn lower_storage(&mut self, now: &[UnhealthyStorage]) {
        self.storage_states.retain_mut(|(object, state)| {
            let Some(sick) = now.iter().find(|sick| sick.object == *object) else { return false };
            if state.as_ref().is_none_or(|state| sick.state.is_within(state)) {
                *state = Some(sick.state.clone());
            }
            true
        });
    }

    pub fn excuse_storage(&mut self, object: ObjectRef, state: StorageState) {
        self.storage_states.retain(|(known, _)| *known != object);
        self.storage_states.push((object, Some(state)));
    }

    pub fn excuses_storage(&self, sick: &UnhealthyStorage) -> bool {
        let known = self.storage_states.iter().find(|(object, _)| *object == sick.object);
        known.is_some_and(|(_, state)| state.as_ref().is_none_or(|state| sick.state.is_within(state)))
    }
}
