//! All that the judge may read, and the questions that its parts have in common.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::time::Duration;

use super::EvictionOrder;
use crate::model::{Node, ObjectRef, Pod, Snapshot, Text, Timestamp};
use crate::run::engine::evidence::{Evidence, Liveness, Pods};
use crate::run::engine::trouble::Blame;
use crate::run::engine::{MovedWorkload, Record, StepProgress, Surroundings, node_facts};

/// How long a controller that we cannot read gets to replace a pod, before the lack is taken for its wish.
const UNREAD_CONTROLLER: Duration = Duration::from_secs(30);
/// The kubelet's, between two restarts of a container.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

pub struct JudgeInputs<'a> {
    pub record: &'a Record,
    pub evidence: &'a Evidence,
    pub world: &'a Surroundings<'a>,
    pub snapshot: &'a Snapshot,
    pub pods: &'a Pods,
    stepped: OnceCell<BTreeMap<&'a Text, Option<Timestamp>>>,
    has_downtime: OnceCell<bool>,
    pub(super) awaited_tier: OnceCell<Option<EvictionOrder>>,
}

impl<'a> JudgeInputs<'a> {
    pub fn new(record: &'a Record, evidence: &'a Evidence, world: &'a Surroundings<'a>) -> Self {
        Self {
            record,
            evidence,
            world,
            snapshot: world.snapshot,
            pods: &evidence.pods,
            stepped: OnceCell::new(),
            has_downtime: OnceCell::new(),
            awaited_tier: OnceCell::new(),
        }
    }

    pub fn current(&self) -> Option<&'a StepProgress> {
        self.record.current.as_ref()
    }

    pub fn own_node(&self) -> Option<&'a Text> {
        self.current()?.subject()
    }

    /// The nodes on which a step of this run has acted, each with when it was last found sound.
    fn stepped(&self) -> &BTreeMap<&'a Text, Option<Timestamp>> {
        self.stepped.get_or_init(|| {
            let done = self.record.hop.done.values();
            let done = done.filter_map(|done| Some((done.successor.as_ref().or(done.node.as_ref())?, done.verified)));
            let others = self.record.hop.unverified.iter().chain(&self.record.last).chain(&self.record.current);
            let others = others.filter(|step| step.acted).filter_map(|step| Some((step.subject()?, step.changed_by())));
            let mut stepped = BTreeMap::new();
            for (node, verified) in done.chain(others) {
                let latest: &mut Option<Timestamp> = stepped.entry(node).or_default();
                *latest = verified.max(*latest);
            }
            stepped
        })
    }

    pub fn is_stepped(&self, node: &Text) -> bool {
        self.stepped().contains_key(node)
    }

    pub fn is_upgraded(&self, node: &Text) -> bool {
        match &self.record.hop.to {
            Some(to) => self.snapshot.node(node).is_some_and(|node| node.is_at(to)),
            None => self.is_stepped(node),
        }
    }

    pub fn is_on_upgraded(&self, pod: &Pod) -> bool {
        pod.node().is_some_and(|node| self.is_upgraded(node))
    }

    pub fn is_on_old(&self, pod: &Pod) -> bool {
        pod.node().is_some_and(|node| !self.is_upgraded(node))
    }

    /// Whether the pod began on the new version. One that outlived its node's step shows nothing of it.
    pub fn was_born_upgraded(&self, pod: &Pod) -> bool {
        let verified = pod.node().and_then(|node| *self.stepped().get(node)?);
        // The server's clock is known to about a second, and creation times are whole seconds.
        let earliest = verified.and_then(|at| at.saturating_sub(jiff::SignedDuration::from_secs(2)).ok());
        // A replacement that waited for this very node is older than its step.
        self.is_on_upgraded(pod) && pod.metadata.creation_timestamp.max(pod.status.start_time) >= earliest
    }

    /// Whether the workload has been seen to run on the new version.
    pub fn is_proven(&self, workload: &ObjectRef) -> bool {
        node_facts::replicas(self.snapshot, workload).into_iter().any(|pod| self.is_proof(pod))
    }

    pub fn is_proof(&self, pod: &Pod) -> bool {
        self.was_born_upgraded(pod) && self.pods.serves(pod) && !self.is_adrift(pod)
    }

    /// On a node that is silent or deleted, a pod's status is only its kubelet's last word.
    pub fn is_adrift(&self, pod: &Pod) -> bool {
        pod.node().is_some_and(|node| self.is_silent(node) || self.snapshot.node(node).is_none())
    }

    pub fn liveness(&self, node: &Text) -> Liveness {
        self.evidence.heartbeats.liveness(node, self.evidence.now)
    }

    pub fn is_silent(&self, node: &Text) -> bool {
        matches!(self.liveness(node), Liveness::Silent(_))
    }

    /// Whether the operator knows that the node is bad, and goes on all the same.
    pub fn is_written_off(&self, node: &Text) -> bool {
        let is_being_verified = self.current().is_some_and(|current| current.acted && current.subject() == Some(node));
        (self.record.parked.contains_key(node) || self.record.baseline.down.contains(node)) && !is_being_verified
    }

    pub fn is_sound(&self, node: &Node) -> bool {
        node.is_ready() && !self.is_silent(node.name()) && !self.is_written_off(node.name())
    }

    /// A node is blamed only if the run has changed it.
    pub fn blame(&self, node: &Text) -> Blame {
        if self.is_stepped(node) { Blame::Node(node.clone()) } else { Blame::Elsewhere }
    }

    /// As many as served before, capped by what is desired now.
    pub fn wanted(&self, carried: &MovedWorkload) -> usize {
        let before = carried.serving as usize;
        if let Some(desired) = node_facts::desired(self.snapshot, &carried.workload) {
            return before.min(desired);
        }
        let present = node_facts::replicas(self.snapshot, &carried.workload).len();
        let policy = self.world.policy;
        let patience = UNREAD_CONTROLLER.min(policy.verify_timeout / 2).min(policy.drain_timeout / 2);
        let has_settled = self.evidence.age(self.evidence.step.last_move) >= patience;
        if has_settled && (present > 0 || carried.may_end) { before.min(present) } else { before }
    }

    /// Whether the step has left a workload with no ready pod. Whatever depends on it may fail until it is back.
    pub fn has_downtime(&self) -> bool {
        *self.has_downtime.get_or_init(|| {
            let mut carried = self.current().into_iter().flat_map(|current| &current.before.workloads);
            carried.any(|carried| self.is_down(carried))
        })
    }

    pub fn is_down_already(&self, workload: &ObjectRef) -> bool {
        let pods = node_facts::replicas(self.snapshot, workload);
        self.record.baseline.excused_pods(workload, None) >= pods.len()
            && !pods.iter().any(|pod| self.pods.has_stayed_up(pod))
    }

    pub fn is_down(&self, carried: &MovedWorkload) -> bool {
        let is_waived = self.current().is_some_and(|current| current.before.excused.contains(&carried.workload));
        let pods = node_facts::replicas(self.snapshot, &carried.workload);
        !is_waived && !pods.iter().any(|pod| pod.is_ready()) && self.wanted(carried) > 0
    }

    /// What is left of `patience` for something that began then. Each state, and each answer to a hold, renews it.
    pub fn grace(&self, patience: Duration, since: Duration) -> Duration {
        // Controllers that lost what they depend on restart and back off for a while.
        let patience = if self.evidence.step.was_disrupted { patience.max(Duration::from_secs(180)) } else { patience };
        let lasted = self.evidence.age(since.max(self.evidence.point_began));
        patience.min(self.world.policy.verify_timeout).saturating_sub(lasted)
    }

    /// The same for pods, which may have crashed for lack of a workload that the drain had down. Their back-off is then
    /// about as long as that lasted.
    pub fn grace_of_pods(&self, patience: Duration, since: Duration) -> Duration {
        let Some(downtime) = &self.evidence.step.downtime else { return self.grace(patience, since) };
        let back_off = downtime.end.saturating_sub(downtime.start).min(LONGEST_BACK_OFF);
        self.grace(patience + back_off, since.max(downtime.end))
    }
}

/// A pod counts as failing for a while after it has recovered. So while these are up, the hold waits for a relapse.
pub fn unless_up<'a>(grace: Duration, pods: impl IntoIterator<Item = &'a Pod>) -> Option<Duration> {
    let is_up = |pod: &Pod| {
        let is_running =
            pod.status.phase == "Running" && pod.status.container_statuses.iter().all(|it| it.state.running.is_some());
        pod.is_ready() || (is_running && pod.restarts() > 0)
    };
    let mut pods = pods.into_iter().peekable();
    let are_up = pods.peek().is_some() && pods.all(is_up);
    Some(grace).filter(|grace| !(grace.is_zero() && are_up))
}

/// How long each kind of trouble must last to hold the run.
pub mod patience {
    use std::time::Duration;

    pub const BLOCKER: Duration = Duration::from_secs(20);
    pub const TRAFFIC: Duration = Duration::from_secs(30);
    /// An application may crash a few times while it waits for another.
    pub const APPLICATION: Duration = Duration::from_secs(60);
    pub const WARNING: Duration = Duration::from_secs(120);
}
