//! Whether the current node carries its own work again: every DaemonSet and static pod that it had, in any namespace.

use super::workloads::{explain, grace_of};
use super::{GuardedAction, JudgeInputs, Troubles};
use crate::model::{Node, ObjectRef, Pod};
use crate::run::HoldCause;
use crate::run::engine::trouble::{Blame, HoldDraft, Waivable};
use crate::run::engine::{StepProgress, node_facts};

pub(super) fn check(act: GuardedAction, case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    let Some(node) = current.subject().and_then(|name| case.snapshot.node(name)) else { return };
    let (snapshot, name) = (case.snapshot, node.name());
    let daemon_node = |workload: &ObjectRef| (workload.kind == "DaemonSet").then_some(name);
    let is_awaited = |workload: &ObjectRef| {
        !current.before.excused.contains(workload)
            && case.record.baseline.excused_pods(workload, daemon_node(workload).and(current.node_name())) == 0
    };
    let held = |workload: &ObjectRef, title: String| {
        HoldDraft::new(HoldCause::PodsFailing, title)
            .advice("Look at the pod's log and events, then check again.")
            .blame(Blame::Node(name.clone()))
            .waivable([Waivable::Pods(workload.clone(), daemon_node(workload).cloned())])
    };
    // What an application's DaemonSet depends on may need this very node back.
    let systems_only = act == GuardedAction::Uncordon && case.has_downtime();
    let pods = snapshot.pods_on(name).filter(|pod| node_facts::is_resident(pod) && node_facts::should_serve(pod));
    let present: Vec<(ObjectRef, &Pod)> = pods.map(|pod| (snapshot.workload_of(pod), pod)).collect();

    for (workload, pod) in present.iter().filter(|(workload, _)| is_awaited(workload)) {
        let is_system = pod.is_system(case.world.system_namespaces);
        if !is_system
            && (systems_only || !current.before.residents.contains(workload) || is_bad_deploy(case, current, pod))
        {
            continue;
        }
        if case.pods.ailing_since(pod).is_some() {
            let held = held(workload, format!("{workload} fails on {name} after its step")).details(explain(case, pod));
            found.wrong(case, held, grace_of(case, pod));
        } else if case.pods.steady_for(pod) < Some(case.pods.serves_after) {
            found.awaited(case, held(workload, format!("{workload} to serve on {name}")).details(explain(case, pod)));
        }
    }
    let missing = (current.before.residents.iter())
        .filter(|workload| is_awaited(workload) && !present.iter().any(|(other, _)| other == *workload))
        .filter(|workload| is_still_due(case, current, node, workload, systems_only));
    for workload in missing {
        found.awaited(case, held(workload, format!("{workload} to have a pod on {name}")));
    }
    // A status from before the step is not yet known to be the new kubelet's.
    let watched = case.evidence.age(case.evidence.point_began);
    if act == GuardedAction::Uncordon && !present.is_empty() && watched < case.pods.serves_after {
        found.unseen(case, HoldDraft::new(HoldCause::PodsFailing, format!("the pods of {name} to stay ready")));
    }
}

fn is_still_due(
    case: &JudgeInputs,
    current: &StepProgress,
    node: &Node,
    workload: &ObjectRef,
    systems_only: bool,
) -> bool {
    match case.snapshot.workload(workload) {
        Some(daemon_set) => {
            daemon_set.spec.template.spec.selects(node) && (!systems_only || workload.namespace == "kube-system")
        }
        None => workload.kind == "Pod" && current.successor.is_none(),
    }
}

/// The pod is new, and its revision fails on untouched nodes too and serves nowhere.
fn is_bad_deploy(case: &JudgeInputs, current: &StepProgress, pod: &Pod) -> bool {
    if case.pods.serves(pod) || !current.before.is_newer(pod) {
        return false;
    }
    let mut alike = node_facts::replicas(case.snapshot, &case.snapshot.workload_of(pod));
    alike.retain(|other| node_facts::revision(other) == node_facts::revision(pod));
    let fails_untouched = |other: &&Pod| {
        other.node().is_some_and(|node| !case.is_stepped(node)) && case.pods.ailing_since(other).is_some()
    };
    alike.iter().any(fails_untouched) && !alike.iter().any(|other| case.pods.serves(other))
}
