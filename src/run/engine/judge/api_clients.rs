//! Whether workloads that the run has not touched have survived the control plane's step. A new API server can break
//! its clients on every node at once, so there is no old node to compare with.

use std::collections::BTreeMap;

use super::inputs::{patience, unless_up};
use super::workloads::{explain, recent_steps};
use super::{JudgeInputs, Troubles};
use crate::model::{FailureKind, Pod};
use crate::run::HoldCause;
use crate::run::engine::trouble::{Blame, HoldDraft, Waivable};
use crate::run::engine::{StepProgress, node_facts, shortfall_key};

pub(super) fn check(case: &JudgeInputs, found: &mut Troubles) {
    let is_control_plane = |step: &StepProgress| step.acted && step.step.touches.api_server;
    if !recent_steps(case).any(is_control_plane) || case.has_downtime() {
        return;
    }
    let crashes = |pod: &&Pod| {
        let is_old = pod.metadata.creation_timestamp < Some(case.record.hop.armed_in_cluster);
        let is_crashing = pod.failure(case.snapshot.now).is_some_and(|failure| failure.kind == FailureKind::Crashloop);
        is_old && is_crashing && !pod.is_system(case.world.system_namespaces)
    };
    let mut crashing = BTreeMap::new();
    for pod in case.pods.doubtful(case.snapshot).filter(crashes) {
        let (workload, daemon_node) = shortfall_key(case.snapshot, pod);
        if case.record.baseline.excused_pods(&workload, daemon_node.as_ref()) == 0 {
            crashing.entry(workload).or_insert(pod);
        }
    }
    for (workload, pod) in crashing {
        let replicas = node_facts::replicas(case.snapshot, &workload);
        if replicas.iter().any(|pod| case.pods.has_stayed_up(pod)) || case.may_lack_a_dependency(&workload) {
            continue;
        }
        let waivables = replicas.iter().map(|pod| shortfall_key(case.snapshot, pod));
        let held =
            HoldDraft::new(HoldCause::Worse, format!("{workload} crashes everywhere since the control plane's step"))
                .details(explain(case, pod))
                .advice("See whether the new API server is why. Fix it and check again, or waive it with a reason.")
                .blame(Blame::Elsewhere)
                .waivable(waivables.map(|(workload, daemon_node)| Waivable::Pods(workload, daemon_node)));
        let grace = case.pods.ailing_since(pod).map(|since| case.grace_of_pods(patience::WARNING, since));
        found.wrong(case, held, grace.and_then(|grace| unless_up(grace, [pod])));
    }
}
