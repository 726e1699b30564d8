//! PodDisruptionBudgets, as the eviction API and the disruption controller apply them.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::{PdbStatus, Pod, PodDisruptionBudget, Snapshot, Text};

/// The API server's answer to an eviction.
#[derive(Clone, Debug, PartialEq)]
pub enum EvictionAnswer {
    Allowed,
    /// A 429, for as long as this PDB has nothing to give.
    Refused {
        pdb: Text,
    },
    /// A 500, for as long as these PDBs overlap.
    Ambiguous {
        pdbs: Vec<Text>,
    },
}

/// How the API server would answer now.
pub fn eviction(snapshot: &Snapshot, pod: &Pod) -> EvictionAnswer {
    if bypasses_pdbs(pod) {
        return EvictionAnswer::Allowed;
    }
    match snapshot.pdbs_of(pod).collect::<Vec<_>>()[..] {
        [] => EvictionAnswer::Allowed,
        [pdb] => {
            let covered = || snapshot.pods.in_namespace(&pod.metadata.namespace).filter(|pod| pdb.covers(pod));
            match PdbCounts::of(snapshot, pdb, covered).lets_go(pod.is_ready()) {
                true => EvictionAnswer::Allowed,
                false => EvictionAnswer::Refused { pdb: pdb.metadata.name.clone() },
            }
        }
        ref pdbs => EvictionAnswer::Ambiguous { pdbs: pdbs.iter().map(|b| b.metadata.name.clone()).collect() },
    }
}

pub(super) fn bypasses_pdbs(pod: &Pod) -> bool {
    pod.status.phase == "Pending" || pod.is_finished() || pod.is_terminating()
}

/// A PDB's counts, which the forecast moves as pods go and come back.
#[derive(Clone, Debug)]
pub(super) struct PdbCounts {
    pub healthy: i32,
    pub desired: i32,
    /// The controller could not count the pods, and then allows nothing.
    pub stuck: bool,
    always_lets_unready_go: bool,
}

impl PdbCounts {
    /// From the PDB's status, which is what the API server goes by, unless the controller has yet to write one.
    pub fn of<'a, Pods: Iterator<Item = &'a Pod>>(
        snapshot: &Snapshot,
        pdb: &PodDisruptionBudget,
        covered: impl FnOnce() -> Pods,
    ) -> Self {
        let behind = (1..pdb.metadata.generation).contains(&pdb.status.observed_generation);
        let status = match behind || pdb.status == PdbStatus::default() {
            true => count(snapshot, pdb, covered()),
            false => pdb.status.clone(),
        };
        let failed = status.conditions.of_type("DisruptionAllowed").is_some_and(|state| state.reason == "SyncFailed");
        let spare = status.current_healthy.saturating_sub(status.desired_healthy);
        Self {
            healthy: status.current_healthy.max(match status.disruptions_allowed {
                ..=0 => 0,
                allowed => status.desired_healthy.saturating_add(allowed),
            }),
            desired: status.desired_healthy,
            stuck: status.disruptions_allowed <= 0 && (failed || spare > 0 || status.expected_pods <= 0),
            always_lets_unready_go: pdb.spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        }
    }

    /// How many ready pods may be away at once.
    pub fn allowed(&self) -> i32 {
        if self.stuck { 0 } else { self.healthy.saturating_sub(self.desired).max(0) }
    }

    pub fn lets_go(&self, ready: bool) -> bool {
        let costs_nothing = self.always_lets_unready_go || (self.healthy >= self.desired && self.desired > 0);
        (!ready && costs_nothing) || self.allowed() > 0
    }
}

/// The status that the disruption controller would write.
pub fn pdb_status(snapshot: &Snapshot, pdb: &PodDisruptionBudget) -> PdbStatus {
    count(snapshot, pdb, snapshot.pods.in_namespace(&pdb.metadata.namespace).filter(|pod| pdb.covers(pod)))
}

fn count<'a>(snapshot: &Snapshot, pdb: &PodDisruptionBudget, covered: impl Iterator<Item = &'a Pod>) -> PdbStatus {
    let pods: Vec<&Pod> = covered.collect();
    let number = |n: usize| i32::try_from(n).unwrap_or(i32::MAX);
    let scale = || {
        let managed = pods.iter().filter(|pod| pod.metadata.controller().is_some());
        let workloads: BTreeSet<_> = managed.map(|pod| snapshot.workload_of(pod)).collect();
        let replicas = |workload| match snapshot.workload(workload).and_then(|found| found.spec.replicas) {
            Some(replicas) => replicas as usize,
            None => snapshot.pods_of(workload).iter().filter(|pod| !pod.is_terminating() && !pod.is_finished()).count(),
        };
        number(workloads.iter().map(replicas).sum())
    };
    let (expected, desired) = match (&pdb.spec.max_unavailable, &pdb.spec.min_available) {
        (Some(most), _) => {
            let expected = scale();
            (expected, expected.saturating_sub(share(most, expected)).max(0))
        }
        (None, Some(least)) => {
            let expected = if least.is_string() { scale() } else { number(pods.len()) };
            (expected, share(least, expected))
        }
        (None, None) => (0, 0),
    };
    let healthy = number(pods.iter().filter(|pod| pod.is_serving()).count());
    PdbStatus {
        observed_generation: pdb.metadata.generation,
        current_healthy: healthy,
        desired_healthy: desired,
        disruptions_allowed: if expected > 0 { (healthy - desired).max(0) } else { 0 },
        expected_pods: expected,
        conditions: Default::default(),
    }
}

/// A count, or a percentage of `total` rounded up.
fn share(value: &Value, total: i32) -> i32 {
    let percent = || value.as_str()?.strip_suffix('%')?.parse::<u32>().ok();
    let of_total = || Some((u64::from(percent()?) * u64::from(total.unsigned_abs())).div_ceil(100));
    value.as_u64().or_else(of_total).map_or(0, |count| i32::try_from(count).unwrap_or(i32::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_percentage_is_the_fewest_pods_that_reach_it(percent in 0..=100i32, total in 0..5000i32) {
            let pods = share(&format!("{percent}%").into(), total);
            prop_assert!(pods * 100 >= percent * total && (pods - 1) * 100 < percent * total);
            prop_assert_eq!(share(&percent.into(), total), percent);
        }
    }
}
