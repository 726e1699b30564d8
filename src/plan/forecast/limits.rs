//! What the forecast cannot model in this cluster.

use std::collections::BTreeSet;

use crate::checks::disruptors;
use crate::model::Snapshot;
use crate::model::text::some_of;

pub fn of(snapshot: &Snapshot) -> Vec<String> {
    let (mut schedulers, mut has_claims) = (BTreeSet::new(), false);
    for pod in snapshot.pods.iter().filter(|pod| !pod.is_finished() && !pod.is_daemon() && !pod.is_static()) {
        has_claims |= !pod.spec.volumes.is_empty() && pod.spec.claims().next().is_some();
        if !matches!(pod.spec.scheduler_name.as_str(), "" | "default-scheduler") {
            schedulers.insert(&pod.spec.scheduler_name);
        }
    }
    let mut limits = Vec::new();
    for name in schedulers {
        limits
            .push(format!("Some pods are placed by the scheduler {name}. The forecast uses the default one's rules."));
    }
    for (autoscaler, _) in disruptors::autoscalers(snapshot) {
        limits.push(format!("Nodes that {} adds or removes. A stranded pod may get a new node.", autoscaler.name()));
    }
    if !snapshot.pods.is_complete() {
        limits.push("Pods were not read, so no drain is forecast.".into());
    }
    if !snapshot.pdbs.is_complete() {
        limits.push("PodDisruptionBudgets were not read, so a pod that moves here may be blocked.".into());
    }
    if has_claims && !(snapshot.claims.is_complete() && snapshot.volumes.is_complete()) {
        limits.push("Volumes or their claims were not read, so a pod that moves here may be tied to its node.".into());
    }
    let unsized_nodes = snapshot.nodes.iter().filter(|node| node.status.allocatable.is_empty());
    let names = some_of(unsized_nodes.map(|node| node.name()), 3);
    if !names.is_empty() {
        limits.push(format!("The size of {names} is not known, and is taken to be enough."));
    }
    limits
}
