//! What the controllers, the scheduler and the kubelets do about pods.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use super::simulator::Simulator;
use crate::model::{
    Condition, ContainerState, ContainerStatus, Key, Kind, List, Object, ObjectRef, Pod, PodStatus, Running, Text,
    Timestamp, Workload,
};
use crate::plan;

const SHUTDOWN: Duration = Duration::from_millis(600);

pub fn condition(r#type: &str, holds: bool, now: Timestamp) -> Condition {
    let status = if holds { "True" } else { "False" }.into();
    Condition { r#type: r#type.into(), status, last_transition_time: Some(now), ..Condition::default() }
}

pub fn running(pod: &Pod, since: Timestamp) -> PodStatus {
    let state = ContainerState { running: Some(Running { started_at: Some(since) }), ..ContainerState::default() };
    let container_statuses = (pod.spec.containers.iter())
        .map(|c| ContainerStatus { name: c.name.clone(), ready: true, state: state.clone(), ..Default::default() })
        .collect();
    let conditions = vec![condition("Ready", true, since)].into();
    PodStatus { phase: "Running".into(), conditions, container_statuses, ..PodStatus::default() }
}

pub fn crashlooping(pod: &Pod, now: Timestamp) -> serde_json::Result<PodStatus> {
    let ago = |seconds| now.checked_sub(Duration::from_secs(seconds)).unwrap_or(now);
    serde_json::from_value(json!({
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": ago(117)}],
        "containerStatuses": [{
            "name": pod.spec.containers.first().map(|container| &container.name),
            "restartCount": 8,
            "state": {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 5m0s restarting failed container"}},
            "lastState": {"terminated": {"exitCode": 1, "reason": "Error", "startedAt": ago(118), "finishedAt": ago(117)}},
        }],
    }))
}

impl Simulator {
    /// Ends a pod gracefully. Its controller, if it has one, makes another.
    pub fn terminate(&mut self, pod: Pod) {
        if pod.is_terminating() {
            return;
        }
        let (key, now) = (pod.metadata.key(), self.state.now);
        self.edit_pod(&key, |pod| pod.metadata.deletion_timestamp = now.checked_add(Duration::from_secs(30)).ok());
        let returns = pod.metadata.controller().is_some() && !pod.is_finished() && !pod.is_static();
        let takes_its_place = pod.is_controlled_by("StatefulSet") || pod.is_daemon();
        if returns && !takes_its_place {
            self.replace(&pod);
        }
        self.kubelet_after(pod.spec.node_name.clone(), SHUTDOWN, move |simulator| {
            simulator.delete(Kind::Pod, &key);
            if returns && takes_its_place {
                simulator.replace(&pod);
            }
        });
    }

    pub(super) fn replace(&mut self, old: &Pod) {
        let old = &self.of_the_newest_revision(old);
        let mut new = old.clone();
        if !old.is_controlled_by("StatefulSet") {
            let owner = old.metadata.controller().map_or(&old.metadata.name, |owner| &owner.name);
            new.metadata.name = format!("{owner}-{}", name_suffix(self.revision)).into();
        }
        if !old.is_daemon() {
            new.spec.node_name = Text::default();
        }
        new.metadata.uid = Text::default();
        new.metadata.creation_timestamp = Some(self.state.now);
        new.status = PodStatus { phase: "Pending".into(), ..PodStatus::default() };
        self.unplaced.insert(new.metadata.key(), old.clone());
        self.put(Object::Pod(new));
    }

    /// Runs after every change.
    pub fn settle(&mut self) {
        for (key, old) in std::mem::take(&mut self.unplaced) {
            self.schedule(key, old);
        }
        let changed = std::mem::take(&mut self.changed);
        changed.keys().for_each(|workload| self.write_status(workload));
        let namespaces: BTreeSet<&Text> = changed.keys().map(|workload| &workload.namespace).collect();
        let is_affected = |pdb: &&crate::model::PodDisruptionBudget| {
            let covers = |labels| pdb.spec.selector.as_ref().is_some_and(|selector| selector.matches(labels));
            changed.values().flatten().any(covers)
        };
        let state = self.state.clone();
        for pdb in namespaces.into_iter().flat_map(|namespace| state.pdbs.in_namespace(namespace)).filter(is_affected) {
            let status = plan::pdb_status(&state, pdb);
            if status != pdb.status {
                self.put(Object::PodDisruptionBudget(crate::model::PodDisruptionBudget { status, ..pdb.clone() }));
            }
        }
    }

    fn schedule(&mut self, key: Key, old: Pod) {
        let Some(pod) = self.state.pods.get(&key).filter(|pod| !pod.is_terminating()) else { return };
        let (uid, created) = (pod.metadata.uid.clone(), pod.metadata.creation_timestamp.unwrap_or(self.state.now));
        let Some(node) = pod.node().cloned().or_else(|| plan::place(&self.state, pod)) else {
            let (reason, message) = ("Unschedulable".into(), "no node has room or allows it".into());
            let unscheduled = Condition { reason, message, ..condition("PodScheduled", false, created) };
            self.edit_pod(&key, |pod| pod.status.conditions = vec![unscheduled].into());
            self.unplaced.insert(key, old);
            return;
        };
        self.edit_pod(&key, |pod| {
            pod.spec.node_name = node.clone();
            pod.status.conditions = List::default();
        });
        let log = self.state.logs.get(&old.metadata.key()).cloned();
        self.kubelet_after(node, self.pod_start, move |simulator| {
            if simulator.state.pods.get(&key).is_some_and(|pod| pod.metadata.uid == uid && !pod.is_terminating()) {
                simulator.state.logs.extend(log.map(|log| (key.clone(), log)));
                simulator.start(&key, &old);
            }
        });
    }

    /// A pod that was failing fails again, unless its node was the cause.
    fn start(&mut self, key: &Key, old: &Pod) {
        let now = self.state.now;
        let node_was_cause =
            [&self.victims.pods, &self.kubelets.failing].iter().any(|pods| pods.contains(&old.metadata.key()));
        let fails = old.failure(now).is_some() && old.status.phase != "Pending" && !node_was_cause;
        if !self.fail_if_version_is_fatal(key) {
            self.edit_pod(key, |pod| pod.status = if fails { old.status.clone() } else { running(pod, now) });
        }

        let (state, was) = (self.state.clone(), Some(ObjectRef::new("Pod", &old.metadata)));
        let Some(new) = state.pods.get(key) else { return };
        for slice in state.endpoint_slices.in_namespace(&key.namespace) {
            let mut endpoints = slice.endpoints.to_vec();
            if let Some(endpoint) = endpoints.iter_mut().find(|endpoint| endpoint.target_ref.as_deref() == was.as_ref())
            {
                endpoint.target_ref = Some(Box::new(ObjectRef::new("Pod", &new.metadata)));
                endpoint.node_name = new.spec.node_name.clone();
                let slice = crate::model::EndpointSlice { endpoints: endpoints.into(), ..slice.clone() };
                self.put(Object::EndpointSlice(slice));
            }
        }
    }

    fn write_status(&mut self, workload: &ObjectRef) {
        let Some(known) = self.state.workload(workload) else { return };
        let mut new: Workload = known.clone();
        let pods = self.state.pods_of(workload);
        let count = |counts: fn(&Pod) -> bool| pods.iter().filter(|pod| counts(pod)).count() as u32;
        let (present, ready) = (count(|pod| !pod.is_terminating() && !pod.is_finished()), count(Pod::is_serving));
        let wrap = match workload.kind.as_str() {
            "Deployment" => Object::Deployment,
            "ReplicaSet" => Object::ReplicaSet,
            "StatefulSet" => Object::StatefulSet,
            "DaemonSet" => Object::DaemonSet,
            _ => return,
        };
        if workload.kind == "DaemonSet" {
            new.status.number_ready = ready;
        } else {
            new.status.replicas = present;
            new.status.ready_replicas = ready;
        }
        if new != *known {
            self.put(wrap(new));
        }
    }
}

/// Five characters such as Kubernetes would pick, and different for each `seed`.
pub fn name_suffix(seed: u64) -> String {
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let (base, mixed) = (LETTERS.len() as u64, seed.wrapping_mul(7_368_787));
    (0..5).filter_map(|place| LETTERS.get((mixed / base.pow(place) % base) as usize)).map(|&b| char::from(b)).collect()
}
