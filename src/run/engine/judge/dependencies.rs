//! Workloads need one another. A pod that fails for lack of one that the drain has taken down says nothing of its node.

use super::Case;
use crate::model::{ObjectRef, Pod};
use crate::run::engine::{Carried, work};

/// The order in which workloads leave a node. Each may need those after it, and so is tested while they are still up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Replicated,
    Single,
    SingleWithState,
    /// Down until the node is back.
    Pinned,
}

impl Case<'_> {
    pub fn tier(&self, workload: &ObjectRef) -> Tier {
        let Some(before) = self.current().map(|current| &current.before) else { return Tier::Replicated };
        let has_claim = |pod: &&Pod| pod.spec.claims().next().is_some();
        let has_state = || workload.kind == "StatefulSet" || self.snapshot.pods_of(workload).iter().any(has_claim);
        match before.carried(workload) {
            Some(_) if before.pinned.contains(workload) => Tier::Pinned,
            Some(carried) if carried.serving == 1 && has_state() => Tier::SingleWithState,
            Some(carried) if carried.serving == 1 => Tier::Single,
            _ => Tier::Replicated,
        }
    }

    /// Down because it was evicted, and not for any fault of its replacements.
    pub fn is_in_transit(&self, carried: &Carried) -> bool {
        let Some(current) = self.current().filter(|current| current.has_evicted()) else { return false };
        let is_replacement =
            |pod: &Pod| !current.before.pods.contains(&pod.metadata.uid) && self.pods.ailing_since(pod).is_none();
        self.is_down(carried) && work::replicas(self.snapshot, &carried.workload).into_iter().all(is_replacement)
    }

    /// Whether the workload has had its test, and may now lack one that needs the current node back. To wait for it
    /// would be to wait for ever, so it is judged when that one is up again.
    pub(super) fn may_lack_a_dependency(&self, workload: &ObjectRef) -> bool {
        let needs_the_node = |carried: &Carried| {
            let tier = self.tier(&carried.workload);
            let fits_nowhere =
                || work::replicas(self.snapshot, &carried.workload).into_iter().any(work::is_unschedulable);
            tier > self.tier(workload) && (tier == Tier::Pinned || fits_nowhere())
        };
        let mut carried = self.current().into_iter().flat_map(|current| &current.before.workloads);
        self.has_downtime() && carried.any(|carried| self.is_in_transit(carried) && needs_the_node(carried))
    }
}
