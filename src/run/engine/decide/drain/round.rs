//! One round of evictions: which pods go now, and what the rest are waiting for.

use std::collections::BTreeSet;
use std::time::Duration;

use super::evict;
use crate::cluster::Eviction;
use crate::model::text::{count, some_of};
use crate::model::time::{brief, elapsed};
use crate::model::{ObjectRef, Pod, PodDisruptionBudget};
use crate::plan::Loss;
use crate::run::HoldCause;
use crate::run::engine::flow::{Change, Decision, DecisionInputs, Flow};
use crate::run::engine::judge::{EvictionOrder, JudgeInputs, Safe, stuck_replacement};
use crate::run::engine::request::RequestKey;
use crate::run::engine::trouble::{HoldDraft, Waiting, Waivable};
use crate::run::engine::volatile::Refusal;
use crate::run::engine::{StepProgress, node_facts};

/// A PDB is asked again when its status changes. This is for the refusals that no watch explains.
const ASK_AGAIN: Duration = Duration::from_secs(5);

/// Why a pod is still on the node. The first kinds are the ones most worth naming.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Delay {
    Refused(String),
    Turn {
        workload: ObjectRef,
        what: String,
    },
    /// With what is left of a long grace period.
    Stopping(std::cmp::Reverse<Option<Duration>>, String),
    Evicting(String),
    /// It leaves after all the others.
    Last(String),
}

impl Delay {
    fn words(&self) -> &str {
        match self {
            Self::Refused(what)
            | Self::Turn { what, .. }
            | Self::Stopping(_, what)
            | Self::Evicting(what)
            | Self::Last(what) => what,
        }
    }
}

pub(super) struct Round<'a> {
    pub inputs: DecisionInputs<'a>,
    pub case: &'a JudgeInputs<'a>,
    pub current: &'a StepProgress,
    pub safe: Safe,
    /// One eviction at a time under each PDB, and for each workload that has none.
    pub busy: BTreeSet<ObjectRef>,
    pub changes: Vec<Change>,
}

impl Round<'_> {
    pub fn run(mut self, mut pods: Vec<(&Pod, Vec<Loss>)>) -> Decision {
        // Until the pods that a PDB's operator has to release are out, the drain may never finish.
        let blocked = self.case.evidence.step.blocked.iter().flat_map(|blocked| &blocked.pods);
        let is_managed = |pod: &Pod| self.case.snapshot.pdbs_of(pod).any(|pdb| self.case.is_managed(pdb));
        let is_blocked = |(pod, _): &(&Pod, _)| {
            is_managed(pod)
                && blocked.clone().any(|it| it.namespace == pod.metadata.namespace && it.name == pod.metadata.name)
        };
        if pods.iter().any(is_blocked) {
            pods.retain(is_blocked);
        }
        pods.sort_by_key(|(pod, _)| (!self.is_under_way(pod), pod.is_serving(), self.eviction_order(pod)));
        let has_others =
            pods.iter().any(|(pod, _)| self.eviction_order(pod) < EvictionOrder::Pinned && !self.is_leaving(pod));
        let mut delays: Vec<Delay> = pods.iter().map(|(pod, losses)| self.move_out(pod, losses, has_others)).collect();
        delays.sort();
        let Some(first) = delays.first() else { return Flow::Next.into() };

        let what = match delays.len() {
            1 => first.words().to_owned(),
            left => format!("{} ({} left)", first.words(), count(left, "pod")),
        };
        let last_replicas = delays.iter().filter_map(|delay| match delay {
            Delay::Turn { workload, .. } => Some(Waivable::Pods(workload.clone(), None)),
            _ => None,
        });
        let refusals = pods.iter().filter_map(|(pod, _)| match &self.refusal(pod)?.answer {
            Eviction::RefusedByPdb(why) | Eviction::Never(why) => Some(format!("{}: {why}", pod.metadata.key())),
            _ => None,
        });
        let (countdown, advice) = match first {
            Delay::Stopping(std::cmp::Reverse(left @ Some(_)), _) => {
                (*left, "The step has not run. Check again to go on waiting, or give a longer --drain-timeout.")
            }
            _ => (None, "The step has not run. Give the PDB or the pod what it needs, then check again."),
        };
        let held = HoldDraft::new(HoldCause::Drain, what)
            .details(refusals.chain(delays.iter().skip(1).map(|delay| format!("also waiting for {}", delay.words()))))
            .advice(advice)
            .waivable(last_replicas);
        // A PDB or a turn that waits for a replacement is not the cause, and going on with no drain is no answer to it.
        let carried = pods.iter().filter(|(pod, _)| !self.is_leaving(pod) && !self.current.acted);
        let mut carried = carried.filter_map(|(pod, _)| {
            let awaited = self.test_to_await(pod).cloned();
            self.current.before.carried(&awaited.unwrap_or_else(|| self.case.snapshot.workload_of(pod)))
        });
        let stuck = carried.find_map(|carried| stuck_replacement(self.case, self.current, carried));
        let held = stuck.filter(|_| matches!(first, Delay::Refused(_) | Delay::Turn { .. })).unwrap_or(held);
        Flow::Wait(Waiting { countdown, ..held.within(self.inputs.world.policy.drain_timeout) }).with(self.changes)
    }

    pub fn is_under_way(&self, pod: &Pod) -> bool {
        self.inputs.memory.requests.is_under_way(&RequestKey::Removal(pod.metadata.uid.clone()))
    }

    fn refusal(&self, pod: &Pod) -> Option<&Refusal> {
        self.inputs.memory.state.refusals.get(&pod.metadata.uid)
    }

    pub fn is_leaving(&self, pod: &Pod) -> bool {
        pod.is_terminating() || self.case.evidence.step.evicted.contains_key(&pod.metadata.uid)
    }

    fn stopping(&self, pod: &Pod) -> Delay {
        let (key, limit) = (pod.metadata.key(), self.inputs.world.policy.drain_timeout);
        let due = pod.metadata.deletion_timestamp.filter(|_| pod.has_long_grace_period());
        let left = due.map(|due| elapsed(self.case.snapshot.now, due)).filter(|left| !left.is_zero());
        let what = match &*pod.metadata.finalizers {
            _ if left.is_some() && pod.grace_period() > limit => format!(
                "{key} to stop: its grace period is {}, and the drain may take {}",
                brief(pod.grace_period()),
                brief(limit)
            ),
            _ if left.is_some() => format!("{key} to stop: its grace period is {}", brief(pod.grace_period())),
            [] => format!("{key} to stop"),
            finalizers => format!("{key} to stop and lose its finalizer {}", some_of(finalizers, 2)),
        };
        Delay::Stopping(std::cmp::Reverse(left), what)
    }

    /// Evicts the pod if it may go now, and says why it is still here.
    fn move_out(&mut self, pod: &Pod, losses: &[Loss], has_others: bool) -> Delay {
        let (snapshot, key) = (self.case.snapshot, pod.metadata.key());
        if self.is_leaving(pod) {
            return self.stopping(pod);
        }
        let pdb = snapshot.pdbs_of(pod).next();
        let workload = snapshot.workload_of(pod);
        let is_replica = pod.is_serving() && !node_facts::is_batch(pod);
        let group = match pdb {
            Some(pdb) => Some(ObjectRef::new("PodDisruptionBudget", &pdb.metadata)),
            None => Some(workload.clone()).filter(|_| is_replica),
        };
        let by_pdb = |pdb: &PodDisruptionBudget| Delay::Refused(format!("PDB {} to let {key} go", pdb.metadata.key()));
        if is_replica && !self.is_under_way(pod) && self.awaits_turn(pod, &workload, pdb.is_some()) {
            let what = format!("another replica of {workload} to be ready before {} goes", key.name);
            let spent = pdb.filter(|pdb| pdb.status.disruptions_allowed <= 0);
            return spent.map_or(Delay::Turn { workload, what }, by_pdb);
        }
        if is_replica && !self.is_under_way(pod) && self.awaits_proxies(pod, &workload) {
            return Delay::Evicting(format!("the Service of {workload} to take in its new replica"));
        }
        if let Some(other) = self.test_to_await(pod) {
            let what = format!("{other} to serve on an upgraded node before {key} goes down");
            return Delay::Turn { workload: other.clone(), what };
        }
        if has_others && self.eviction_order(pod) == EvictionOrder::Pinned && !self.is_under_way(pod) {
            return Delay::Last(format!("the other pods to leave before {key} goes down"));
        }
        let refusal = self.refusal(pod);
        let delay = match (refusal.map(|refusal| &refusal.answer), pdb) {
            (Some(Eviction::RefusedByPdb(_)), Some(pdb)) => by_pdb(pdb),
            (Some(Eviction::RefusedByPdb(why) | Eviction::Never(why)), _) => {
                Delay::Refused(format!("{key} to be let go: {why}"))
            }
            (Some(Eviction::Failed(why)), _) => Delay::Refused(format!("the eviction of {key} to get through: {why}")),
            _ => Delay::Evicting(format!("{key} to be evicted")),
        };
        let due = refusal.is_none_or(|refusal| self.is_worth_asking_again(refusal, pod, pdb));
        // A pod with no PDB keeps its workload's turn while it waits: its last eviction may have gone through.
        let takes_the_turn = due || pdb.is_none() || self.is_under_way(pod);
        if takes_the_turn && group.is_none_or(|group| self.busy.insert(group)) && due {
            self.changes.push(Change::Ask(evict(self.case, pod, losses, self.safe)));
        }
        delay
    }

    fn is_worth_asking_again(&self, refusal: &Refusal, pod: &Pod, pdb: Option<&PodDisruptionBudget>) -> bool {
        let relented = pdb.is_some_and(|pdb| {
            pdb.metadata.resource_version != refusal.pdb_version
                && (pdb.status.disruptions_allowed > 0 || !pod.is_ready())
        });
        let is_overdue = self.inputs.memory.clocks.live >= refusal.last + ASK_AGAIN;
        relented || matches!(refusal.answer, Eviction::Failed(_)) || is_overdue
    }
}
