//! Whether the cluster shows a step's result. Its exit status proves nothing.

use super::JudgeInputs;
use crate::drivers::{HookPoint, Proof, TaskKind};
use crate::model::text::some_of;
use crate::model::{Node, Version, component_version};
use crate::run::engine::{ExitReason, StepProgress, StepState};

pub fn is_at(node: &Node, to: Option<&Version>) -> bool {
    to.is_none_or(|to| node.is_at(to))
}

pub fn find_successor<'a>(case: &JudgeInputs<'a>, current: &StepProgress) -> Option<&'a Node> {
    let may_be = |node: &Node| !current.step.has_ambiguous_proof || Some(node.name()) == current.successor.as_ref();
    find_successor_among(case, current, may_be)
}

pub fn find_successor_among<'a>(
    case: &JudgeInputs<'a>,
    current: &StepProgress,
    may_be: impl Fn(&Node) -> bool,
) -> Option<&'a Node> {
    let Proof::Replacement { label, value } = &current.step.proof else { return None };
    // The server's clock is known to about a second.
    let earliest = current.before.approved.saturating_sub(jiff::SignedDuration::from_secs(2)).ok();
    (case.snapshot.nodes.iter())
        .filter(|node| node.metadata.labels.is(label, value) && node.metadata.creation_timestamp >= earliest)
        .filter(|node| {
            let is_known = Some(node.name()) == current.successor.as_ref();
            may_be(node)
                && node.metadata.uid != current.before.uid
                && (is_known || !case.record.hop.successors.contains(&node.metadata.uid))
        })
        .max_by_key(|node| {
            (is_at(node, current.step.to.as_ref()), Some(node.name()) == current.successor.as_ref(), node.is_ready())
        })
}

pub fn nodes_in_run<'a>(case: &JudgeInputs<'a>) -> impl Iterator<Item = &'a Node> + use<'a> {
    let left_out = &case.record.request.leave_out;
    case.snapshot.nodes.iter().filter(|node| !left_out.contains(node.name()))
}

/// What the step's proof lacks, as something to wait for.
fn missing(case: &JudgeInputs, current: &StepProgress) -> Option<String> {
    let (snapshot, to) = (case.snapshot, current.step.to.as_ref());
    let node = current.node_name().and_then(|name| snapshot.node(name));
    let kubelet = |node: &Node| {
        let reported = &node.status.node_info.kubelet_version;
        let to = to.filter(|to| !node.is_at(to))?;
        Some(format!("{} to report version {to}: it is still at {reported}", node.name()))
    };
    let api_server = |node: &Node, required: bool| {
        let to = to?;
        let pod = snapshot.component_on(node.name(), "kube-apiserver");
        let found = pod.and_then(|pod| component_version(pod, "kube-apiserver"));
        let found = found.or_else(|| snapshot.server_version.clone().filter(|_| required))?;
        (!found.reaches(to)).then(|| format!("its API server to report version {to}: it is still at {found}"))
    };
    match (&current.step.proof, node) {
        (Proof::Itself, _) => None,
        (Proof::EveryNode, _) => {
            let behind: Vec<_> =
                nodes_in_run(case).filter(|node| !is_at(node, to) || !node.is_ready()).map(Node::name).collect();
            (!behind.is_empty()).then(|| format!("{} to be Ready at the target", some_of(behind, 3)))
        }
        (Proof::Replacement { label, value }, _) => match find_successor(case, current) {
            None if current.step.has_ambiguous_proof => Some("its replacement to register again".into()),
            None if value.is_empty() => Some(format!("a new node with the label {label}")),
            None => Some(format!("a new node in {value}")),
            Some(new) => {
                kubelet(new).or_else(|| current.own_node(snapshot).map(|old| format!("{} to be deleted", old.name())))
            }
        },
        (_, None) => Some("the node to register again".into()),
        (Proof::ApiServer, Some(node)) => api_server(node, true),
        (Proof::Kubelet, Some(node)) => {
            kubelet(node).or_else(|| api_server(node, false).filter(|_| current.step.touches.api_server))
        }
        (Proof::Restart, Some(node)) => {
            let restarted =
                node.metadata.uid != current.before.uid || node.status.node_info.boot_id != current.before.boot_id;
            (!restarted).then(|| "a new boot id: without a reboot, a roll needs a verify hook as its proof".into())
        }
    }
}

/// What has to show by this state. A node on its way out need only be sound, unless it was rolled back.
pub(super) fn still_lacking(case: &JudgeInputs, current: &StepProgress) -> Option<String> {
    let by_restart = current.step.proof == Proof::Restart;
    match current.leaving {
        Some(ExitReason::RollBack) => {
            let (planned, to) = (current.step.node.as_ref()?, current.step.to.as_ref()?);
            let node = case.snapshot.node(&planned.name).filter(|_| current.step.proof == Proof::Kubelet)?;
            let was_behind = planned.from.parse::<Version>().is_ok_and(|from| !from.reaches(to));
            (was_behind && node.is_at(to)).then(|| format!("{} to report version {} again", planned.name, planned.from))
        }
        Some(_) => None,
        // A hook is still to reboot it, or to vouch for it.
        None if by_restart && (current.at == StepState::Return || current.has(TaskKind::Hook(HookPoint::Verify))) => {
            None
        }
        None => missing(case, current),
    }
}

/// Whether the cluster shows that the step has been done, by whomever.
pub fn is_shown(case: &JudgeInputs, current: &StepProgress) -> bool {
    current.step.proof != Proof::Itself && missing(case, current).is_none()
}

pub fn is_shown_by_version(case: &JudgeInputs, current: &StepProgress) -> bool {
    current.step.proof == Proof::Kubelet && current.step.to.is_some() && is_shown(case, current)
}
