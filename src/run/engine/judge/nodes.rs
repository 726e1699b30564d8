//! Whether our view is current, and the nodes that matter are alive.

use std::collections::BTreeMap;
use std::time::Duration;

use super::inputs::patience;
use super::{GuardedAction, JudgeInputs, Troubles, proof};
use crate::checks::disruptors;
use crate::drivers::Proof;
use crate::model::text::some_of;
use crate::model::time::brief;
use crate::model::{Node, Text};
use crate::run::FailureOutcome;
use crate::run::HoldCause;
use crate::run::engine::evidence::Liveness;
use crate::run::engine::trouble::{Blame, HoldDraft, Waivable};
use crate::run::engine::{ExitReason, StepMode, StepProgress, node_facts};

/// Four renewals missed.
const DEAD_FROM: Duration = Duration::from_secs(40);
const VIEW_LASTS: Duration = Duration::from_secs(4);
/// A wide workload is rolled across the fleet, and the fleet is not polled.
const MOST_HOSTS: usize = 40;

/// Why a node other than the current one must be alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchedNode {
    /// The last node done, one that is still to be verified, or one that was rolled back.
    Changed,
    EtcdMember,
    /// It has taken evicted pods.
    Host,
}

pub fn watched_nodes<'a>(case: &JudgeInputs<'a>) -> BTreeMap<&'a Text, WatchedNode> {
    let (record, snapshot) = (case.record, case.snapshot);
    let mut found = BTreeMap::new();
    for current in record.current.iter().filter(|current| current.is_approved()) {
        let pods =
            current.before.workloads.iter().flat_map(|carried| node_facts::replicas(snapshot, &carried.workload));
        for node in pods.filter(|pod| current.before.is_newer(pod)).filter_map(|pod| pod.node()) {
            if found.len() < MOST_HOSTS {
                found.insert(node, WatchedNode::Host);
            }
        }
    }
    let members = snapshot.etcd().members.into_iter().filter_map(|member| snapshot.node(&member.node));
    found.extend(members.map(|node| (node.name(), WatchedNode::EtcdMember)));
    let changed = record.last.iter().chain(&record.hop.unverified).filter_map(StepProgress::subject);
    let rolled_back = record.failed_nodes.iter().filter(|failed| failed.since == FailureOutcome::RolledBack);
    found.extend(changed.chain(rolled_back.map(|failed| &failed.node)).map(|name| (name, WatchedNode::Changed)));
    let is_staying = |name: &Text| snapshot.node(name).is_some_and(|node| disruptors::taken_by(node).is_none());
    found.retain(|name, _| Some(*name) != case.own_node() && is_staying(name));
    found
}

/// `afresh` asks for a look that was taken in this very state.
pub(super) fn check_view(case: &JudgeInputs, afresh: bool, found: &mut Troubles) {
    let evidence = case.evidence;
    let is_current = evidence.step.view.as_ref().is_some_and(|view| {
        view.agrees && evidence.age(view.answered) < VIEW_LASTS && (!afresh || view.asked >= evidence.point_began)
    });
    if !is_current {
        let held = HoldDraft::new(HoldCause::StaleView, "a fresh read to confirm what the watches show")
            .advice("Something between here and the API server holds back changes. Look at your proxy or tunnel.");
        found.unseen(case, held.blame(Blame::Elsewhere));
    }
}

/// The hold for a silent kubelet, and the time that it has left.
pub(super) fn silent(node: &Node, silence: Duration, consequence: &str) -> (HoldDraft, Option<Duration>) {
    let name = node.name();
    let still_ready = if node.is_ready() { ", though the node still shows Ready" } else { "" };
    let held = HoldDraft::new(HoldCause::KubeletSilent, format!("the kubelet on {name} is silent{consequence}"))
        .details([format!("{name} has not renewed its Lease for {}{still_ready}", brief(silence))])
        .advice(format!("See whether {name} is up and its kubelet runs, then check again."));
    (held, Some(DEAD_FROM.saturating_sub(silence)))
}

pub(super) fn renewal_of(node: &Text) -> HoldDraft {
    HoldDraft::new(HoldCause::KubeletSilent, format!("the kubelet on {node} to renew its Lease")).advice(
        "The node's status may be its kubelet's last word. See whether it runs, and that its Lease can be read.",
    )
}

pub(super) fn check_watched_nodes(case: &JudgeInputs, found: &mut Troubles) {
    for (name, witness) in watched_nodes(case).into_iter().filter(|(name, _)| !case.is_written_off(name)) {
        let Some(node) = case.snapshot.node(name) else { continue };
        let excuse = [Waivable::Down(name.clone())];
        match case.liveness(name) {
            Liveness::Silent(silence) => {
                let consequence = match witness {
                    WatchedNode::Changed => " after its step",
                    WatchedNode::EtcdMember => ", and it runs an etcd member",
                    WatchedNode::Host => ", and evicted pods have gone there",
                };
                let (held, grace) = silent(node, silence, consequence);
                found.wrong(case, held.blame(case.blame(name)).waivable(excuse), grace);
            }
            // A host shows that it lives by starting the pods.
            Liveness::Unknown if witness != WatchedNode::Host => {
                found.unseen(case, renewal_of(name).blame(Blame::Elsewhere).waivable(excuse));
            }
            Liveness::Unknown | Liveness::Alive | Liveness::NoLease => {}
        }
    }
}

/// Configuration management may put the old package back.
pub(super) fn check_reverted(case: &JudgeInputs, found: &mut Troubles) {
    let Some(last) = case.record.last.as_ref().filter(|last| last.step.proof == Proof::Kubelet) else { return };
    let node = last.subject().and_then(|name| case.snapshot.node(name));
    let Some((node, _)) = node.zip(last.step.to.as_ref()).filter(|(node, to)| !node.is_at(to)) else { return };
    let title = format!("{} has gone back to {} since its step", node.name(), node.status.node_info.kubelet_version);
    let held = HoldDraft::new(HoldCause::Unproven, title).advice("Find out what put the old version back, then retry.");
    found.wrong(case, held.blame(Blame::Node(node.name().clone())), Some(Duration::ZERO));
}

/// A deleted node proves nothing: spot machines go at any time.
pub(super) fn check_lost(case: &JudgeInputs, found: &mut Troubles) {
    let lost = &case.record.hop.lost;
    if lost.len() >= 2 {
        let held = HoldDraft::new(HoldCause::NodesLost, format!("{} were deleted after their steps", some_of(lost, 3)))
            .advice("One may be chance. Find out what removes upgraded nodes, or waive this if it is chance again.");
        found.wrong(case, held.blame(Blame::Elsewhere).waivable([Waivable::LostNodes]), Some(Duration::ZERO));
    }
}

/// The current node after its step. Returns whether it is far enough back for its pods to be judged.
pub(super) fn check_own(act: GuardedAction, case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) -> bool {
    let unproven = |what: String| {
        HoldDraft::new(HoldCause::Unproven, what)
            .advice("The step ended without an error, which proves nothing. Look at the node, then retry.")
    };
    let own = current.subject().map_or(Blame::Step, |name| Blame::Node(name.clone()));
    let node = current.subject().and_then(|name| case.snapshot.node(name));
    if node.is_none() && current.subject().is_some() && current.leaving.is_some() {
        // There is nothing to put back.
        return false;
    }
    if let Some(what) = proof::still_lacking(case, current) {
        let may_be_dropped = node.is_none() && current.role() == Some(crate::model::Role::Worker);
        found.awaited(case, unproven(what).blame(own).waivable(may_be_dropped.then_some(Waivable::Gone)));
        return false;
    }
    let (Some(name), Some(node)) = (current.subject(), node) else {
        current
            .subject()
            .into_iter()
            .for_each(|name| found.awaited(case, unproven(format!("{name} to register again"))));
        return current.subject().is_none();
    };
    let has_renewed = case.evidence.heartbeats.renewed_since(name, case.evidence.point_began);
    // Until it has been heard from, it may be rebooting.
    let has_just_run = current.course == StepMode::Full && current.leaving != Some(ExitReason::Abandon);
    let is_back = has_renewed || current.verified.is_some() || !has_just_run;
    // With its kubelet untouched and nothing to uncordon, the renewal after the soak is the only one that it needs.
    let has_stayed_in_service = act == GuardedAction::Uncordon
        && current.step.proof == Proof::ApiServer
        && !current.step.drains
        && current.leaving.is_none();
    match case.liveness(name) {
        Liveness::Silent(silence) if is_back => {
            let (held, grace) = silent(node, silence, " after its step");
            found.wrong(case, held.blame(own), grace);
            return false;
        }
        _ if !node.is_ready() => {
            let ready = node.status.conditions.of_type("Ready");
            let why = ready.map(|ready| &ready.message).filter(|message| !message.is_empty());
            let why = why.map(|message| format!(": {message}")).unwrap_or_default();
            let held = HoldDraft::new(HoldCause::NodeNotReady, format!("{name} is not Ready after its step{why}"))
                .advice("Read the kubelet's and the runtime's logs on the node, then check again or retry.");
            // A new machine has its network plugin still to pull.
            let is_settled =
                current.verified.is_some() || !has_just_run || (has_renewed && current.successor.is_none());
            let since = case.evidence.step.unready_since.filter(|_| is_settled);
            found.wrong(case, held.blame(own), since.map(|since| case.grace(patience::WARNING, since)));
            return false;
        }
        Liveness::Alive if has_renewed || has_stayed_in_service || act == GuardedAction::Soak => {}
        _ => found.unseen(case, renewal_of(name).blame(own)),
    }
    true
}
