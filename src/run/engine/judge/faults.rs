//! The findings that are worse than the baseline, and that the run may have caused or would make worse.

use std::cmp::Reverse;
use std::time::Duration;

use super::inputs::{patience, unless_up};
use super::{JudgeInputs, Troubles};
use crate::checks::{Category, Fault, Severity};
use crate::model::time::elapsed;
use crate::model::{Pod, Role, Text};
use crate::run::HoldCause;
use crate::run::engine::trouble::{Blame, HoldDraft, Waivable};
use crate::run::engine::{is_on, node_facts};

/// A node that has just joined has its images to pull and its network to get.
const JOINING: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FaultScope {
    All,
    /// Without what a drain brings about for as long as it lasts, such as a webhook whose only pod is moving.
    MidDrain,
    OnOwnNode,
    OnOtherNodes,
}

/// Every fault that is new, more severe, or has spread to more of a workload's pods.
pub(super) fn worse<'a>(case: &JudgeInputs<'a>) -> impl Iterator<Item = &'a Fault> {
    let baseline = &case.record.baseline;
    let has_spread = move |fault: &Fault| {
        let workload = &fault.key.subject;
        let failing = || {
            let pods = node_facts::replicas(case.snapshot, workload).into_iter();
            pods.filter(|pod| pod.node().is_some() && pod.failure(case.snapshot.now).is_some()).count()
        };
        fault.key.id.category() == Category::SystemPod
            && fault.key.node.is_none()
            && !fault.expected_during_upgrade
            && failing() > baseline.excused_pods(workload, None)
    };
    case.world.diagnosis.faults.iter().filter(move |fault| baseline.is_worse(fault) || has_spread(fault))
}

/// A worker that the run has not touched.
fn bystander<'a>(case: &JudgeInputs, fault: &'a Fault) -> Option<&'a Text> {
    let is_worker = |name| case.snapshot.node(name).is_some_and(|node| node.role() == Role::Worker);
    fault.on_node.as_ref().filter(|name| is_worker(name) && !case.is_stepped(name))
}

fn concerning<'a>(case: &JudgeInputs<'a>) -> Vec<&'a Fault> {
    let has_just_joined = |name: &Text| {
        let created = case.snapshot.node(name).and_then(|node| node.metadata.creation_timestamp);
        created.is_some_and(|at| at > case.record.hop.armed_in_cluster && elapsed(at, case.snapshot.now) < JOINING)
    };
    let is_waived = |fault: &Fault| case.current().is_some_and(|it| it.before.excused.contains(&fault.key.subject));
    let mut faults: Vec<&Fault> = worse(case)
        .filter(|fault| fault.key.id.category() != Category::Workload && !is_waived(fault))
        .filter(|fault| !fault.on_node.as_ref().is_some_and(|node| case.is_written_off(node)))
        .filter(|fault| !bystander(case, fault).is_some_and(has_just_joined))
        .collect();
    // Machines fail by themselves. It is the run's business once it takes a real share of the room for evicted pods.
    let is_stray = |fault: &Fault| fault.key.id.category() == Category::Node && bystander(case, fault).is_some();
    let strays = faults.iter().filter(|fault| is_stray(fault)).count();
    if strays > 0 && strays * 4 < case.snapshot.nodes.iter().filter(|node| node.role() == Role::Worker).count() {
        faults.retain(|fault| !is_stray(fault));
    }
    faults
}

pub(super) fn check(case: &JudgeInputs, scope: FaultScope, found: &mut Troubles) {
    let mut faults = concerning(case);
    let is_own = |fault: &Fault| case.own_node().is_some_and(|node| is_on(fault, node));
    let is_on_stepped = |fault: &Fault| fault.on_node.as_ref().is_some_and(|node| case.is_stepped(node));
    faults.retain(|fault| match (scope, fault.key.id.category()) {
        (FaultScope::All, _) => true,
        (FaultScope::OnOwnNode, _) => is_own(fault),
        (FaultScope::OnOtherNodes, _) => fault.on_node.is_some() && !is_own(fault),
        (FaultScope::MidDrain, Category::SystemPod) => is_on_stepped(fault) || !case.has_downtime(),
        (FaultScope::MidDrain, category) => category != Category::Other,
    });
    // A node's trouble explains its pods'.
    faults.sort_by_key(|fault| (fault.key.id.category() != Category::Node, Reverse(fault.severity)));
    for fault in faults {
        let since = case.evidence.worse_since.get(&fault.key).copied().unwrap_or(case.evidence.now);
        let patience = if fault.severity == Severity::Blocker { patience::BLOCKER } else { patience::WARNING };
        // Much is expected to be wrong until the step's own pods are back.
        let is_expected = case.has_downtime() && !is_on_stepped(fault) && fault.key.id.category() == Category::Other;
        let blame = fault.on_node.as_ref().map_or(Blame::Elsewhere, |node| case.blame(node));
        let line = failing_pods(case, fault)
            .next()
            .and_then(|(_, line)| line)
            .filter(|line| !fault.summary.contains(line.as_str()));
        let held = HoldDraft::new(HoldCause::Worse, format!("worse than at arming: {}", fault.summary))
            .details([format!("{} {}", fault.severity, fault.key.id)].into_iter().chain(line.map(Text::to_string)))
            .advice("Fix it and check again, or waive it with a reason.")
            .blame(blame)
            .waivable(fault.key.id.is_waivable().then(|| Waivable::Fault(fault.clone())));
        let grace = unless_up(case.grace(patience, since), failing_pods(case, fault).map(|(pod, _)| pod));
        found.wrong(case, held, grace.filter(|_| !is_expected));
    }
    if scope == FaultScope::All {
        super::availability::await_storage_status(case, found);
    }
}

/// Each with the line that best tells why.
fn failing_pods<'a>(
    case: &JudgeInputs<'a>,
    fault: &'a Fault,
) -> impl Iterator<Item = (&'a Pod, Option<&'a Text>)> + use<'a> {
    let snapshot = case.snapshot;
    let failing = case.world.diagnosis.failing_pods.iter().filter(|failing| failing.node == fault.on_node);
    let pods = failing.filter_map(|failing| Some((snapshot.pods.get(&failing.pod)?, failing.error_line.as_ref())));
    pods.filter(|(pod, _)| snapshot.workload_of(pod) == fault.key.subject)
}
