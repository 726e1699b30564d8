//! Workloads need one another. A pod that fails for lack of one that the drain has taken down says nothing of its node.

use super::JudgeInputs;
use crate::model::{ObjectRef, Pod};
use crate::run::engine::{MovedWorkload, node_facts};

/// The order in which workloads leave a node. Each may need those after it, and so is tested while they are still up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EvictionOrder {
    Replicated,
    Single,
    /// However many members it has, the one that leaves may be the primary or a shard.
    WithState,
    /// Down, or short of such a member, until the node is back.
    Pinned,
}

impl JudgeInputs<'_> {
    pub fn eviction_order(&self, workload: &ObjectRef) -> EvictionOrder {
        let Some(before) = self.current().map(|current| &current.before) else { return EvictionOrder::Replicated };
        match before.carried(workload) {
            Some(_) if before.pinned.contains(workload) => EvictionOrder::Pinned,
            Some(_) if node_facts::has_state(self.snapshot, workload) => EvictionOrder::WithState,
            Some(carried) if carried.serving == 1 => EvictionOrder::Single,
            _ => EvictionOrder::Replicated,
        }
    }

    /// Down or short of a member because it was evicted, and not for any fault of its replacements.
    pub fn is_in_transit(&self, carried: &MovedWorkload) -> bool {
        let Some(current) = self.current().filter(|current| current.has_evicted()) else { return false };
        let (ready, unready): (Vec<&Pod>, Vec<&Pod>) =
            node_facts::replicas(self.snapshot, &carried.workload).into_iter().partition(|pod| pod.is_ready());
        let lacks_a_member = || {
            ready.len() < self.wanted(carried)
                && self.eviction_order(&carried.workload) >= EvictionOrder::WithState
                && !current.before.excused.contains(&carried.workload)
        };
        let is_on_its_way = |pod: &Pod| {
            let awaits_the_node = pod.node().is_none() || pod.node() == self.own_node();
            let is_well = self.pods.ailing_since(pod).is_none()
                || (awaits_the_node && !node_facts::is_broken(pod, self.snapshot.now));
            is_well && !current.before.pods.contains(&pod.metadata.uid)
        };
        (self.is_down(carried) || lacks_a_member()) && unready.into_iter().all(is_on_its_way)
    }

    /// Whether the workload has had its test, and may now lack one that needs the current node back. To wait for it
    /// would be to wait for ever, so it is judged when that one is up again.
    pub(super) fn may_lack_a_dependency(&self, workload: &ObjectRef) -> bool {
        let awaited = self.awaited_tier.get_or_init(|| {
            let needs_the_node = |carried: &&MovedWorkload| {
                self.eviction_order(&carried.workload) == EvictionOrder::Pinned
                    || node_facts::replicas(self.snapshot, &carried.workload)
                        .into_iter()
                        .any(node_facts::is_unschedulable)
            };
            let carried = self.current().into_iter().flat_map(|current| &current.before.workloads);
            let away = carried.filter(|carried| self.is_in_transit(carried)).filter(needs_the_node);
            away.map(|carried| self.eviction_order(&carried.workload)).max()
        });
        awaited.is_some_and(|eviction_order| eviction_order > self.eviction_order(workload))
    }
}
