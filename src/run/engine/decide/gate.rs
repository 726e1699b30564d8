//! The gate: is the cluster worse than it was at arming?

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::checks::{Diagnosis, Fault, FaultKey, Severity, UnhealthyStorage, actors};
use crate::model::{Node, ObjectRef, Pod, Snapshot, Text};
use crate::run::HoldCause;
use crate::run::engine::flow::{Excuse, Flow, Held, Scene};
use crate::run::engine::{Current, Point, World};

/// What was already wrong, and so does not hold the run. A waiver at a hold adds to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Baseline {
    /// Sorted.
    faults: Vec<(FaultKey, Severity)>,
    /// Workloads with a failing pod, each with its node for a DaemonSet. They are listed and not awaited.
    failing: BTreeSet<(ObjectRef, Option<Text>)>,
    pub out_of_service: BTreeSet<Text>,
    pub storage: BTreeSet<ObjectRef>,
}

/// Cordoned, or being taken away by an autoscaler or kured.
pub fn is_taken_out(node: &Node) -> bool {
    node.is_cordoned() || actors::taken_by(node).is_some()
}

fn failing_key(snapshot: &Snapshot, pod: &Pod) -> (ObjectRef, Option<Text>) {
    (snapshot.workload_of(pod), pod.node().filter(|_| pod.is_daemon()).cloned())
}

impl Baseline {
    pub fn take(snapshot: &Snapshot, diagnosis: &Diagnosis, storage: &[UnhealthyStorage]) -> Self {
        let failing = snapshot.pods.iter().filter(|pod| pod.failure(snapshot.now).is_some());
        let mut baseline = Self {
            faults: Vec::new(),
            failing: failing.map(|pod| failing_key(snapshot, pod)).collect(),
            out_of_service: snapshot
                .nodes
                .iter()
                .filter(|node| is_taken_out(node))
                .map(|node| node.name().clone())
                .collect(),
            storage: storage.iter().map(|storage| storage.object.clone()).collect(),
        };
        baseline.accept(&diagnosis.faults);
        baseline
    }

    /// What has been seen to heal is no longer excused if it breaks again.
    pub fn improve(&mut self, world: &World) {
        let snapshot = world.snapshot;
        self.out_of_service.retain(|name| snapshot.node(name).is_some_and(is_taken_out));
        if !snapshot.custom.is_empty() && snapshot.custom.values().all(|table| table.is_complete()) {
            self.storage.retain(|object| world.storage.iter().any(|sick| sick.object == *object));
        }
    }

    pub fn accept(&mut self, faults: &[Fault]) {
        self.faults.extend(faults.iter().map(|fault| (fault.key.clone(), fault.severity)));
        self.faults.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        self.faults.dedup_by(|a, b| a.0 == b.0);
    }

    pub fn excuse(&mut self, faults: &[Fault]) {
        self.accept(faults);
        let daemon_node = |fault: &Fault| fault.key.node.clone().filter(|_| fault.key.subject.kind == "DaemonSet");
        self.failing.extend(faults.iter().map(|fault| (fault.key.subject.clone(), daemon_node(fault))));
    }

    pub fn is_worse(&self, fault: &Fault) -> bool {
        let known =
            self.faults.binary_search_by(|(key, _)| key.cmp(&fault.key)).ok().and_then(|index| self.faults.get(index));
        !fault.comes_with_a_run
            && fault.severity >= Severity::Warning
            && known.is_none_or(|(_, was)| fault.severity > *was)
    }

    pub fn was_failing(&self, workload: &ObjectRef, node: &Text) -> bool {
        self.failing.contains(&(workload.clone(), Some(node.clone()).filter(|_| workload.kind == "DaemonSet")))
    }
}

pub fn is_on(fault: &Fault, node: &Text) -> bool {
    fault.on_node.as_ref() == Some(node) || fault.key.subject == ObjectRef::node(node)
}

impl<'s> Scene<'s> {
    pub fn worse(&self) -> impl Iterator<Item = &'s Fault> + use<'s> {
        let record = self.record;
        let written_off = move |fault: &Fault| record.parked.keys().any(|node| is_on(fault, node));
        self.world.diagnosis.faults.iter().filter(move |fault| record.baseline.is_worse(fault) && !written_off(fault))
    }

    pub fn news_of_faults(&self) -> impl Iterator<Item = String> {
        self.worse().take(3).map(|fault| format!("new since arming: {}", fault.summary))
    }

    /// How long a blocker must last to hold the run. Controllers that lost the API server restart and back off for a
    /// while, so an outage earns more.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(if self.memory.step.saw_outage { 180 } else { 20 }).min(self.world.policy.verify_timeout)
    }

    fn patience_for(&self, fault: &Fault) -> Duration {
        let for_a_warning = Duration::from_secs(120).min(self.world.policy.verify_timeout);
        if fault.severity == Severity::Blocker { self.patience() } else { self.patience().max(for_a_warning) }
    }

    /// The time left to a fault. What the step's own outage caused gets its time from when the node is back.
    fn grace_left(&self, current: &Current, fault: &Fault) -> Duration {
        let seen = self.memory.worse_since.get(&fault.key).copied().unwrap_or(self.memory.clocks.live);
        let seen = if current.at == Point::Card { seen } else { seen.max(self.memory.point.since) };
        self.patience_for(fault).saturating_sub(self.memory.clocks.live.saturating_sub(seen))
    }

    fn counted<'a>(&'a self, current: &'a Current, only_on: Option<&'a Text>) -> impl Iterator<Item = &'a Fault> {
        self.worse().filter(move |fault| {
            only_on.is_none_or(|node| is_on(fault, node)) && !current.before.excused.contains(&fault.key.subject)
        })
    }

    /// The hold for faults that have lasted, if any has. `only_on` narrows the look to one node.
    pub fn lasting_faults(&self, current: &Current, only_on: Option<&Text>) -> Option<Held> {
        let first = self
            .counted(current, only_on)
            .filter(|fault| self.grace_left(current, fault).is_zero())
            .max_by_key(|f| f.severity)?;
        let title = format!("worse than at arming: {}", first.summary);
        let faults: Vec<Fault> = self.counted(current, only_on).cloned().collect();
        let mut details: Vec<String> = Vec::new();
        for fault in &faults {
            details.push(format!("{} {}: {}", fault.severity, fault.key.id, fault.summary));
            details.extend(
                self.telling_line(fault)
                    .filter(|line| !fault.summary.contains(line.as_str()))
                    .map(|line| format!("  {line}")),
            );
        }

        let advice = "Mend it and check again, or waive it with a reason.";
        Some(
            Held::new(HoldCause::Worse, title)
                .details(details)
                .advice(advice)
                .waivable(faults.into_iter().map(Excuse::Fault)),
        )
    }

    fn telling_line(&self, fault: &Fault) -> Option<&Text> {
        let snapshot = self.world.snapshot;
        let mut failing = self.world.diagnosis.failing_pods.iter().filter(|failing| failing.node == fault.on_node);
        let of_fault = |key| snapshot.pods.get(key).is_some_and(|pod| snapshot.workload_of(pod) == fault.key.subject);
        failing.find(|failing| of_fault(&failing.pod))?.telling_line.as_ref()
    }

    /// Nothing goes on while the cluster is worse, and the run holds once that has lasted.
    pub fn await_baseline(&self, current: &Current, only_on: Option<&Text>) -> Option<Flow> {
        if let Some(held) = self.lasting_faults(current, only_on) {
            return Some(Flow::Hold(held));
        }
        let fault = self.counted(current, only_on).min_by_key(|fault| self.grace_left(current, fault))?;
        // A fault that comes and goes never lasts, so the wait as a whole has a deadline too.
        let limit = (self.memory.waited() + self.grace_left(current, fault))
            .min(self.world.policy.verify_timeout + self.world.policy.soak);
        let excuses = self.counted(current, only_on).cloned().map(Excuse::Fault);
        Some(Flow::Wait(
            Held::new(HoldCause::Worse, format!("this to clear: {}", fault.summary)).waivable(excuses).within(limit),
        ))
    }
}
