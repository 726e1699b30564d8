//! Plain facts about pods and nodes, which every part of the engine reads alike.

use std::time::Duration;

use crate::checks::disruptors;
use crate::model::time::elapsed;
use crate::model::{FailureKind, Kind, Node, ObjectRef, Pod, Snapshot, Text, Timestamp};

/// A pod that has been Ready this long with no restart has healed.
pub const HEALED_AFTER: Duration = Duration::from_secs(60);

/// Whether the pod is meant to end. A restart policy alone does not tell: some operators run servers with `Never`.
pub fn is_batch(pod: &Pod) -> bool {
    let is_batch_kind = |kind: &str| {
        ["Job", "Run", "Runner", "Workflow"].iter().any(|ending| kind.ends_with(ending))
            || matches!(kind, "SparkApplication" | "Pod")
    };
    pod.is_controlled_by("Job") || (may_end(pod) && pod.metadata.controller().is_none_or(|it| is_batch_kind(&it.kind)))
}

pub fn may_end(pod: &Pod) -> bool {
    matches!(pod.spec.restart_policy.as_str(), "Never" | "OnFailure")
}

/// Whether the pod is expected to serve, now or soon.
pub fn should_serve(pod: &Pod) -> bool {
    !pod.is_finished() && !pod.is_terminating() && !is_batch(pod)
}

/// Those of a workload's pods that are expected to serve.
pub fn replicas<'a>(snapshot: &'a Snapshot, workload: &ObjectRef) -> Vec<&'a Pod> {
    let mut pods = snapshot.pods_of(workload);
    pods.retain(|pod| should_serve(pod));
    pods
}

/// A DaemonSet's or a static pod, which belongs to its node.
pub fn is_resident(pod: &Pod) -> bool {
    pod.is_daemon() || pod.is_static()
}

/// Whether it crashloops or cannot start, as opposed to being slow.
pub fn is_broken(pod: &Pod, now: Timestamp) -> bool {
    use FailureKind::{CannotStart, Crashloop, ImagePull};
    pod.failure(now).is_some_and(|failure| matches!(failure.kind, Crashloop | ImagePull | CannotStart))
}

/// Its pods have names or volumes of their own, so that one cannot stand in for another.
pub fn has_state(snapshot: &Snapshot, workload: &ObjectRef) -> bool {
    workload.kind == "StatefulSet" || snapshot.pods_of(workload).iter().any(|pod| pod.spec.claims().next().is_some())
}

pub fn is_unschedulable(pod: &Pod) -> bool {
    pod.node().is_none() && pod.status.conditions.of_type("PodScheduled").is_some()
}

/// The same for pods that were made from the same template.
pub fn revision(pod: &Pod) -> Text {
    let owner = || pod.metadata.controller().map(|owner| &owner.name);
    pod.metadata.labels.get("controller-revision-hash").or_else(owner).cloned().unwrap_or_default()
}

/// How many replicas the workload asks for now. `None` for a kind that we do not read.
pub fn desired(snapshot: &Snapshot, workload: &ObjectRef) -> Option<usize> {
    match snapshot.workload(workload) {
        Some(known) => Some(known.spec.replicas.unwrap_or(1) as usize),
        None => Kind::named(&workload.kind).filter(|kind| snapshot.status(*kind).state.is_complete()).map(|_| 0),
    }
}

/// How long the pod has been as ready or unready as it is, with no restart, by its own timestamps.
pub fn unchanged_for(pod: &Pod, now: Timestamp) -> Duration {
    let turned = pod.status.conditions.of_type("Ready").and_then(|ready| ready.last_transition_time);
    let started = pod.container_statuses().filter_map(|status| status.state.running.as_ref()?.started_at);
    let latest = started.chain(turned).chain(pod.metadata.creation_timestamp).max();
    latest.map_or(HEALED_AFTER, |then| elapsed(then, now))
}

/// Cordoned, or being taken away by an autoscaler or kured.
pub fn is_taken_out(node: &Node) -> bool {
    node.is_cordoned() || disruptors::taken_by(node).is_some()
}

/// As in `shop/web-1 on worker-2: CrashLoopBackOff`.
pub fn describe(pod: &Pod, now: Timestamp) -> String {
    let scheduler = pod.status.conditions.of_type("PodScheduled").map(|condition| condition.message.clone());
    let failure = pod.failure(now).map(|failure| failure.reason);
    let state = match pod.status.phase.as_str() {
        "Running" if pod.is_ready() => "Ready only for moments so far",
        "Running" => "not ready",
        phase => phase,
    };
    let place = pod.node().map(|node| format!(" on {node}")).unwrap_or_default();
    format!("{}{place}: {}", pod.metadata.key(), scheduler.or(failure).unwrap_or_else(|| state.into()))
}
