//! What the probe of real traffic says. It is judged by difference: only what passed before a node's step counts.

use std::collections::BTreeSet;
use std::time::Duration;

use super::inputs::patience;
use super::{GuardedAction, JudgeInputs, Troubles};
use crate::checks::disruptors;
use crate::model::text::some_of;
use crate::model::{Node, ObjectRef, ProbeOutcome, Role, Text, TrafficCheck};
use crate::run::engine::evidence::Probed;
use crate::run::engine::trouble::{Blame, HoldDraft, Waivable};
use crate::run::engine::{StepMode, StepProgress};
use crate::run::{HoldCause, ProbeMode};

/// How long a result from before the step speaks for the cluster.
const LASTS: Duration = Duration::from_secs(60);

pub struct Probe {
    pub node: Text,
    pub peer: Option<Text>,
}

fn can_probe(case: &JudgeInputs, node: &Node) -> bool {
    node.can_run_probe() && node.is_ready() && !case.is_silent(node.name())
}

fn is_on(case: &JudgeInputs) -> bool {
    case.world.policy.probe == ProbeMode::On && !case.record.traffic.is_given_up()
}

/// Other nodes to probe from or to, the most trusted first.
fn others<'a>(case: &JudgeInputs<'a>, except: &Text) -> Vec<&'a Text> {
    let is_fit = |node: &&Node| {
        node.name() != except && can_probe(case, node) && case.is_sound(node) && disruptors::taken_by(node).is_none()
    };
    let last = case.record.last.as_ref().and_then(StepProgress::subject);
    let mut nodes: Vec<&Node> = case.snapshot.nodes.iter().collect();
    nodes.sort_by_cached_key(|node| {
        let is_known = case.record.traffic.passed.get(node.name()).is_some_and(|it| it.contains(&TrafficCheck::Pod));
        (Some(node.name()) != last, !is_known, node.role() != Role::Worker, node.metadata.creation_timestamp)
    });
    nodes.into_iter().filter(is_fit).map(Node::name).take(3).collect()
}

fn awaited(node: &Text) -> HoldDraft {
    HoldDraft::new(HoldCause::Traffic, format!("the traffic probe on {node}"))
        .advice("See why its pods, named upkeel-probe-*, give no result. `--probe off` does without it.")
}

fn failed(probed: &Probed) -> BTreeSet<TrafficCheck> {
    if let ProbeOutcome::Ran(result) = &probed.outcome { result.failed.clone() } else { BTreeSet::new() }
}

/// One failure is no verdict, however long it took.
fn grace(case: &JudgeInputs, probed: &Probed) -> Option<Duration> {
    probed.setbacks.filter(|(count, _)| *count >= 2).map(|(_, since)| case.grace(patience::TRAFFIC, since))
}

/// Takes the node's first result, and finds damage to the whole cluster: kubeadm rolls kube-proxy and CoreDNS before
/// it touches any worker.
pub(super) fn check_before(case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    let node = current.own_node(case.snapshot).filter(|node| is_on(case) && can_probe(case, node));
    // While the drain has a workload down, that may be CoreDNS.
    let Some(name) = node.map(Node::name).filter(|_| found.is_quiet() && !case.has_downtime()) else { return };
    let (traffic, probes, others) = (&case.record.traffic, &case.evidence.step.probes, others(case, name));
    let mut again =
        |node: &Text, peer: Option<&Text>| found.probes.push(Probe { node: node.clone(), peer: peer.cloned() });
    let is_fresh = |probed: &&Probed| {
        !matches!(probed.outcome, ProbeOutcome::Ran(_)) || case.evidence.age(probed.answered) < LASTS
    };
    let Some(own) = probes.get(name).filter(is_fresh) else {
        again(name, others.first().copied());
        if traffic.misses == 0 || traffic.passed.contains_key(name) {
            found.unseen(case, awaited(name));
        }
        return;
    };
    let mut lost = failed(own);
    lost.retain(|check| !traffic.waived.contains(check) && traffic.passed.values().any(|it| it.contains(check)));
    let second = others.iter().find(|other| Some(**other) != own.peer.as_ref()).or(others.first());
    let Some(second) = second.filter(|_| !lost.is_empty()) else { return };
    let Some(opinion) = probes.get(*second).filter(is_fresh) else {
        again(second, own.peer.as_ref().filter(|peer| peer != second).or(Some(name)));
        return found.unseen(case, awaited(second));
    };
    lost.retain(|check| failed(opinion).contains(check));
    if lost.is_empty() {
        return;
    }
    again(name, own.peer.as_ref());
    again(second, opinion.peer.as_ref());
    let target = own.peer.as_ref().filter(|peer| lost == BTreeSet::from([TrafficCheck::Pod]) && case.is_stepped(peer));
    let what = target.map_or_else(|| some_of(&lost, 3), |peer| format!("a pod on upgraded node {peer}"));
    let held = HoldDraft::new(HoldCause::Traffic, format!("pods on {name} and {second} cannot reach {what}"))
        .details(["It worked earlier in this run".to_owned()])
        .advice("Look at the network plugin, kube-proxy and CoreDNS, then check again.")
        .blame(target.map_or(Blame::Elsewhere, |peer| Blame::Node(peer.clone())))
        .waivable(lost.iter().copied().map(Waivable::Traffic));
    found.wrong(case, held, grace(case, own));
}

/// The last node done takes the next one's pods, and the word of its probe expires like any other.
pub(super) fn check_last(case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    let Some(last) = case.record.last.as_ref().filter(|_| is_on(case) && found.is_quiet() && !case.has_downtime())
    else {
        return;
    };
    let node = last.subject().and_then(|name| case.snapshot.node(name));
    let is_due = |node: &&Node| can_probe(case, node) && case.is_sound(node) && !current.is_about(node.name());
    let Some(name) = node.filter(is_due).map(Node::name) else { return };
    let Some(mut expected) = first_result(case, last).cloned() else { return };
    // What fails on the untouched node too is no fault of this one.
    let probes = &case.evidence.step.probes;
    let common = current.node_name().and_then(|own| probes.get(own)).map(failed).unwrap_or_default();
    expected.retain(|check| !common.contains(check));
    compare(case, name, expected, probes.get(name).filter(|it| case.evidence.age(it.answered) < LASTS), found);
}

pub(super) fn check_after(act: GuardedAction, case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    let node = current.subject().and_then(|name| case.snapshot.node(name));
    let Some(name) = node.filter(|node| is_on(case) && can_probe(case, node)).map(Node::name) else { return };
    if !found.is_quiet() {
        return;
    }
    let Some(mut expected) = expected(case, current, name, found) else { return };
    let may_be_dns = |workload: &ObjectRef| workload.namespace == "kube-system" || workload.name.contains("dns");
    if act == GuardedAction::Uncordon
        && current.before.workloads.iter().any(|it| may_be_dns(&it.workload) && case.is_down(it))
    {
        // CoreDNS may need this very node back. It is asked again before the node is done.
        expected.remove(&TrafficCheck::Dns);
    }
    let evidence = case.evidence;
    let is_enough = |probed: &Probed| {
        let is_just_before = act == GuardedAction::Done
            && case.world.policy.soak.is_zero()
            && probed.setbacks.is_none()
            && evidence.age(probed.answered) < LASTS / 4;
        is_just_before || (probed.asked >= evidence.point_began && evidence.age(probed.answered) < LASTS)
    };
    compare(case, name, expected, evidence.step.probes.get(name).filter(|probed| is_enough(probed)), found);
}

/// A peer that could not be reached, while another could, is asked itself if the run has changed it.
pub(super) fn check_unreached(case: &JudgeInputs, found: &mut Troubles) {
    for (name, since) in case.evidence.unreached.iter().filter(|(name, _)| Some(*name) != case.own_node()) {
        let node = case.snapshot.node(name).filter(|node| is_on(case) && can_probe(case, node) && case.is_sound(node));
        let had_passed = case.record.traffic.passed.get(name).is_some_and(|it| it.contains(&TrafficCheck::Pod));
        if node.is_some() && had_passed && case.is_stepped(name) && found.is_quiet() {
            let probed = case.evidence.step.probes.get(name).filter(|probed| probed.asked >= *since);
            compare(case, name, BTreeSet::from([TrafficCheck::Pod]), probed, found);
        }
    }
}

/// Holds a result from after the node's step against what is expected of it, and asks for one if there is none.
fn compare(
    case: &JudgeInputs,
    name: &Text,
    mut expected: BTreeSet<TrafficCheck>,
    probed: Option<&Probed>,
    found: &mut Troubles,
) {
    expected.retain(|check| !case.record.traffic.waived.contains(check));
    if expected.is_empty() {
        return;
    }
    // Each try has another peer, in case the fault is the peer's.
    let others = others(case, name);
    let tries = probed.and_then(|probed| probed.setbacks).map_or(0, |(count, _)| count);
    let again = Probe { node: name.clone(), peer: others.iter().cycle().nth(tries).copied().cloned() };
    let waivables = |checks: &BTreeSet<TrafficCheck>| checks.iter().copied().map(Waivable::Traffic).collect::<Vec<_>>();
    let (probed, title, lost) = match probed.map(|probed| (probed, &probed.outcome)) {
        None | Some((_, ProbeOutcome::Interrupted(_))) => {
            found.probes.push(again);
            return found.unseen(case, awaited(name).waivable(waivables(&expected)));
        }
        Some((_, ProbeOutcome::Refused(why))) => {
            return found.remarks.push(format!("the traffic probe was not run after the step: {why}"));
        }
        Some((probed, ProbeOutcome::NotStarted(why))) => {
            (probed, format!("pods cannot start on {name} after its step: {why}"), expected)
        }
        Some((probed, ProbeOutcome::Ran(result))) => {
            let lost: BTreeSet<_> = expected.intersection(&result.failed).copied().collect();
            if lost.is_empty() {
                let untried = expected.difference(&result.passed);
                return found.remarks.extend(untried.map(|check| format!("the traffic probe could not try {check}")));
            }
            (probed, format!("pods on {name} cannot reach {} after its step", some_of(&lost, 3)), lost)
        }
    };
    found.probes.push(again);
    let held = HoldDraft::new(HoldCause::Traffic, title)
        .details(["The same probe passed before the step".to_owned()])
        .advice("Look at the node's firewall, network plugin, kube-proxy and container runtime, then check again.")
        .blame(Blame::Node(name.clone()))
        .waivable(waivables(&lost));
    found.wrong(case, held, grace(case, probed));
}

/// A replacement machine inherits its predecessor's.
fn first_result<'a>(case: &JudgeInputs<'a>, step: &StepProgress) -> Option<&'a BTreeSet<TrafficCheck>> {
    step.node_name().into_iter().chain(step.subject()).find_map(|node| case.record.traffic.passed.get(node))
}

/// What must pass on the node.
fn expected(
    case: &JudgeInputs,
    current: &StepProgress,
    name: &Text,
    found: &mut Troubles,
) -> Option<BTreeSet<TrafficCheck>> {
    if let Some(first) = first_result(case, current) {
        return Some(first.clone());
    }
    if current.course != StepMode::Inspect || case.record.traffic.misses > 0 {
        found.remarks.push("the traffic probe was not run: the node has no result from before its step".into());
        return None;
    }
    // Nothing is known of a node that another run left, so it must do as well as one in service.
    let others = others(case, name);
    let (reference, peer) = (*others.first()?, others.get(1).copied().cloned());
    match case.evidence.step.probes.get(reference).map(|probed| &probed.outcome) {
        Some(ProbeOutcome::Ran(result)) => Some(result.passed.clone()),
        Some(_) => None,
        None => {
            found.probes.push(Probe { node: reference.clone(), peer });
            found.unseen(case, awaited(reference));
            None
        }
    }
}
