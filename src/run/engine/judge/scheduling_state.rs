//! Whether the node has come back able to take the pods that it took before. One that takes none fails no pod.

use super::workloads::recent_steps;
use super::{JudgeInputs, Troubles};
use crate::checks::disruptors;
use crate::model::{Node, Taint};
use crate::run::HoldCause;
use crate::run::engine::trouble::{Blame, HoldDraft, Waivable};
use crate::run::engine::{SchedulingState, StepProgress};

/// A new kubelet or image may reserve somewhat more for itself.
const LEAST_PERCENT: i128 = 75;

/// Without the cordon's own, and the role taints that kubeadm renames.
fn barriers(node: &Node) -> impl Iterator<Item = &Taint> {
    let is_expected =
        |taint: &Taint| taint.key == Taint::cordon().key || taint.key.starts_with("node-role.kubernetes.io/");
    node.spec.taints.iter().filter(move |taint| taint.keeps_pods_off() && !is_expected(taint))
}

pub fn of(node: &Node) -> SchedulingState {
    let devices =
        node.status.allocatable.iter().filter(|(name, amount)| name.contains('/') && **amount != Default::default());
    SchedulingState {
        labels: node.metadata.labels.clone(),
        taints: barriers(node).map(|taint| taint.key.clone()).collect(),
        devices: devices.map(|(name, _)| name.clone()).collect(),
        allocatable: (node.status.allocatable.iter())
            .filter(|(name, _)| matches!(name.as_str(), "cpu" | "memory" | "pods"))
            .map(|(name, amount)| (name.clone(), amount.0))
            .collect(),
    }
}

/// An agent that guards a device, or reapplies labels, may act only after the soak.
pub(super) fn check_last(case: &JudgeInputs, found: &mut Troubles) {
    let is_in_use = |name| Some(name) != case.own_node() && !case.is_written_off(name);
    for step in recent_steps(case).filter(|step| step.subject().is_some_and(is_in_use)) {
        check(case, step, found);
    }
}

pub(super) fn check(case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    let node =
        current.subject().and_then(|name| case.snapshot.node(name)).filter(|node| disruptors::taken_by(node).is_none());
    let Some((node, before)) = node.zip(current.before.shape.as_ref()) else { return };
    let (name, now) = (node.name(), of(node));
    let taints = now.taints.difference(&before.taints).map(|key| format!("with the taint {key}, which keeps pods off"));
    let devices = before.devices.difference(&now.devices).map(|device| format!("with no {device}"));
    // A replacement may be a machine of another size.
    let room = before.allocatable.iter().filter(|_| current.successor.is_none()).filter_map(|(resource, had)| {
        let percent = (i128::from(*now.allocatable.get(resource)?) * 100).checked_div(i128::from(*had))?;
        (percent < LEAST_PERCENT).then(|| format!("with {percent}% of its allocatable {resource}"))
    });
    let workloads = current.before.residents.iter().chain(current.before.workloads.iter().map(|it| &it.workload));
    let labels = before.labels.iter().filter(|(key, _)| !now.labels.has(key)).filter_map(|(key, value)| {
        let mut labelled = node.clone();
        labelled.metadata.labels = now.labels.with(key, Some(value.clone()));
        let needs_it = |workload: &&_| {
            let spec = case.snapshot.workload(workload).map(|known| &known.spec.template.spec);
            spec.is_some_and(|spec| !spec.selects(node) && (spec.selects(&labelled) || spec.node_selector.has(key)))
        };
        Some(format!("without the label {key}, which {} needs", workloads.clone().find(needs_it)?))
    });
    for change in taints.chain(devices).chain(room).chain(labels) {
        let held = HoldDraft::new(HoldCause::NodeChanged, format!("{name} has come back {change}"))
            .advice("Put it right and check again, or waive this if the change is meant.")
            .blame(Blame::Node(name.clone()))
            .waivable([Waivable::SchedulingState(name.clone())]);
        // An agent may yet take its taint off, or register its devices.
        found.wrong(case, held, None);
    }
}
