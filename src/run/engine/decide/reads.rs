//! The reads that keep the evidence fresh, and the probe's pods.

use std::time::Duration;

use crate::model::{ProbeSpec, Text};
use crate::run::engine::evidence::Liveness;
use crate::run::engine::flow::DecisionInputs;
use crate::run::engine::judge::{Probe, WatchedNode, watched_nodes};
use crate::run::engine::request::RequestKey;
use crate::run::engine::{Request, StepProgress, StepState, TaskStatus};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(2);
const VIEW_EVERY: Duration = Duration::from_millis(1500);
const MOST_IN_VIEW: usize = 5;
/// With the time to clear up, a probe that cannot run costs less than half a minute.
const FIRST_PROBE_WITHIN: Duration = Duration::from_secs(25);
/// A new machine has the image still to pull.
const NEW_MACHINE_WITHIN: Duration = Duration::from_secs(60);

pub fn due(inputs: DecisionInputs) -> Vec<Request> {
    let (case, evidence) = (inputs.for_judge(), &inputs.memory.evidence);
    let current = case.current();
    let own = case.own_node().filter(|name| case.snapshot.node(name).is_some());
    let mut others: Vec<(&Text, WatchedNode)> = watched_nodes(&case).into_iter().collect();
    others.sort_by_key(|(_, witness)| *witness);
    // The next node is watched ahead of its turn, so that it need not be waited for then.
    let next = inputs.memory.queue.iter().flatten().next().and_then(|step| Some(&step.node.as_ref()?.name));
    let awaits_renewal =
        current.is_some_and(|it| matches!(it.at, StepState::Return | StepState::Verify | StepState::FinalCheck));
    let is_due = |name: &&Text| {
        let is_urgent = (awaits_renewal && Some(*name) == own) || case.liveness(name) == Liveness::Unknown;
        let every = if is_urgent && inputs.memory.held.is_none() { HEARTBEAT_EVERY / 4 } else { HEARTBEAT_EVERY };
        evidence.heartbeats.last_read(name).is_none_or(|read| evidence.age(read) >= every)
    };
    let watched = own.into_iter().chain(others.iter().map(|(name, _)| *name));
    let heartbeats = watched.clone().chain(next).filter(is_due);
    let mut due: Vec<Request> = heartbeats.map(|node| Request::Heartbeat { node: node.clone() }).collect();

    let is_judged = |current: &StepProgress| current.is_approved() && current.task == TaskStatus::Due;
    let is_stale = (evidence.step.view.as_ref())
        .is_none_or(|view| view.asked < evidence.point_began || evidence.age(view.answered) >= VIEW_EVERY);
    if is_stale && inputs.memory.held.is_none() && inputs.record.closing.is_none() && current.is_none_or(is_judged) {
        due.push(Request::CheckView { nodes: watched.take(MOST_IN_VIEW).cloned().collect() });
    }
    due
}

pub fn probe(inputs: DecisionInputs, Probe { node, peer }: Probe, index: usize) -> Request {
    let is_new_machine =
        inputs.record.current.as_ref().is_some_and(|current| current.successor.as_ref() == Some(&node));
    Request::Probe(Box::new(ProbeSpec {
        id: format!("{:x}-{index}", inputs.world.wall.as_millisecond()).into(),
        node,
        peer,
        image: inputs.world.policy.probe_image.clone(),
        patience: if is_new_machine { NEW_MACHINE_WITHIN } else { FIRST_PROBE_WITHIN },
    }))
}

pub fn is_probing(inputs: DecisionInputs) -> bool {
    inputs.memory.requests.under_way().any(|topic| matches!(topic, RequestKey::Probe(_)))
}

/// The probe's pods that nothing is waiting for, such as those of a process that was killed.
pub fn leftovers(inputs: DecisionInputs) -> Vec<Request> {
    let is_wanted = is_probing(inputs) && inputs.memory.held.is_none() && inputs.record.closing.is_none();
    let pods = inputs.world.snapshot.probes.iter().filter(|pod| !is_wanted && !pod.is_terminating());
    pods.map(|pod| Request::RemoveProbe { pod: pod.metadata.key(), uid: pod.metadata.uid.clone() }).collect()
}
