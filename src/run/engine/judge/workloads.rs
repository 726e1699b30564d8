//! Whether workloads run on the new version, and those that a step moved are whole again.

use std::collections::BTreeMap;
use std::time::Duration;

use super::inputs::{patience, unless_up};
use super::{JudgeInputs, Troubles, failed_pods};
use crate::checks::error_line;
use crate::model::{LogTail, Mark, ObjectRef, Pod, Text};
use crate::run::HoldCause;
use crate::run::engine::trouble::{Blame, HoldDraft, Waivable};
use crate::run::engine::{MovedWorkload, StepProgress, node_facts, shortfall_key};

/// How long a controller gets to make a replacement, and the scheduler to place it, before the step goes ahead.
const CREATED_WITHIN: Duration = Duration::from_secs(5);
const PLACED_WITHIN: Duration = Duration::from_secs(30);

/// The pod's state, and the line that best tells why.
pub(super) fn explain(case: &JudgeInputs, pod: &Pod) -> Vec<String> {
    if let Some(node) = pod.node().filter(|node| case.snapshot.node(node).is_none()) {
        let fix =
            "  Once that machine is known to be off, delete the pod with --force, and its controller makes a new one";
        return vec![format!("{} is bound to {node}, which no longer exists", pod.metadata.key()), fix.into()];
    }
    let logged = match case.snapshot.logs.get(&pod.metadata.key()) {
        Some(LogTail::Lines(lines)) => error_line(lines).cloned(),
        _ => None,
    };
    let why = logged.or_else(|| pod.failure(case.snapshot.now).map(|failure| failure.message));
    let why = why.filter(|line| !line.is_empty()).map(|line| format!("  {line}"));
    [node_facts::describe(pod, case.snapshot.now)].into_iter().chain(why).collect()
}

/// The time left to an ailing pod. One that may just be slow to start has as long as the wait lasts.
pub(super) fn grace_of(case: &JudgeInputs, pod: &Pod) -> Option<Duration> {
    let is_broken = node_facts::is_broken(pod, case.snapshot.now);
    let patience = match is_broken {
        true if pod.is_system(case.world.system_namespaces) => patience::BLOCKER,
        true => patience::APPLICATION,
        false if case.pods.has_served(pod) => patience::WARNING,
        false => return None,
    };
    unless_up(case.grace_of_pods(patience, case.pods.ailing_since(pod)?), (is_broken || pod.is_ready()).then_some(pod))
}

/// Pods that ail on upgraded nodes, while the same revision serves on an old one or did so until it was moved.
pub(super) fn check_upgraded_nodes(case: &JudgeInputs, found: &mut Troubles) {
    let mut ailing: BTreeMap<(ObjectRef, Option<Text>), Vec<&Pod>> = BTreeMap::new();
    for pod in case.pods.doubtful(case.snapshot).filter(|pod| case.is_on_upgraded(pod) && !pod.is_static()) {
        let node = pod.node().and_then(|name| case.snapshot.node(name));
        // The current node's DaemonSets have a stricter test of their own.
        let is_own_daemon = pod.is_daemon() && pod.node() == case.own_node();
        if node.is_some_and(|node| case.is_sound(node)) && !is_own_daemon && case.pods.ailing_since(pod).is_some() {
            ailing.entry(shortfall_key(case.snapshot, pod)).or_default().push(pod);
        }
    }
    for ((workload, daemon_node), mut pods) in ailing {
        let replicas = node_facts::replicas(case.snapshot, &workload);
        let unsound = match daemon_node {
            Some(_) => pods.clone(),
            None => replicas.iter().copied().filter(|pod| pod.node().is_some() && case.pods.is_unsound(pod)).collect(),
        };
        if case.waivables(&workload, daemon_node.as_ref(), &unsound) || case.may_lack_a_dependency(&workload) {
            continue;
        }
        // Among many upgraded nodes some replica is always in trouble. Far from the step, it takes a pattern.
        let serving = replicas.iter().filter(|pod| case.is_on_upgraded(pod) && case.pods.serves(pod)).count();
        let is_pattern = daemon_node.is_some() || pods.len() >= serving;
        pods.retain(|pod| {
            let is_plain = is_pattern && pod.failure(case.snapshot.now).is_some();
            (is_plain || is_near(case, &workload, pod)) && served_on_old(case, &workload, pod, &replicas)
        });
        pods.sort_by_key(|pod| (pod.node() != case.own_node(), pod.node()));
        let Some(node) = pods.first().and_then(|pod| pod.node()) else { continue };
        let held = fails_on_upgraded_node(&workload, node, daemon_node.clone())
            .details(pods.iter().take(3).flat_map(|pod| explain(case, pod)));
        found.wrong(case, held, pods.iter().filter_map(|pod| grace_of(case, pod)).min());
    }
}

pub fn fails_on_upgraded_node(workload: &ObjectRef, node: &Text, daemon_node: Option<Text>) -> HoldDraft {
    failing_on(workload, node, daemon_node, format!("{workload} fails on upgraded node {node}"))
}

pub(super) fn failing_on(workload: &ObjectRef, node: &Text, daemon_node: Option<Text>, title: String) -> HoldDraft {
    HoldDraft::new(HoldCause::PodsFailing, title)
        .advice("The same revision served on the old version. Find out what changed for it before more nodes move.")
        .blame(Blame::Node(node.clone()))
        .waivable([Waivable::Pods(workload.clone(), daemon_node)])
}

pub(super) fn recent_steps<'a>(case: &JudgeInputs<'a>) -> impl Iterator<Item = &'a StepProgress> + use<'a> {
    case.record.current.iter().chain(&case.record.last).chain(&case.record.hop.unverified)
}

/// On a node that the run has just changed, or of a workload that it has moved of late.
fn is_near(case: &JudgeInputs, workload: &ObjectRef, pod: &Pod) -> bool {
    recent_steps(case).any(|step| step.acted && step.subject() == pod.node())
        || case.current().is_some_and(|current| current.before.carried(workload).is_some())
        || (case.probation(workload).is_some() && case.was_born_upgraded(pod))
}

fn served_on_old(case: &JudgeInputs, workload: &ObjectRef, pod: &Pod, replicas: &[&Pod]) -> bool {
    let revision = node_facts::revision(pod);
    let on_old = || replicas.iter().filter(|other| case.is_on_old(other) && node_facts::revision(other) == revision);
    if on_old().any(|other| case.pods.serves(other)) {
        return true;
    }
    let was_carried = |carried: &MovedWorkload| carried.workload == *workload && carried.has_revision(&revision);
    let served_here = |step: &StepProgress| {
        let is_the_same_pod = step.subject() == pod.node() && pod.metadata.creation_timestamp <= step.verified;
        step.before.workloads.iter().any(was_carried) || (is_the_same_pod && step.before.residents.contains(workload))
    };
    let is_suspect =
        |it: &crate::run::engine::SuspectWorkload| it.workload == *workload && it.revisions.contains(&revision);
    let did_so = recent_steps(case).any(served_here)
        || case.record.moved.iter().any(was_carried)
        || case.probation(workload).is_some_and(|it| it.revisions.contains(&revision))
        || case.record.hop.suspicions.iter().any(is_suspect);
    did_so && !on_old().any(|other| case.pods.ailing_since(other).is_some())
}

impl JudgeInputs<'_> {
    /// Whether so many pods may be unsound. One replica's crash is no excuse for the replacement of another.
    fn waivables(&self, workload: &ObjectRef, daemon_node: Option<&Text>, unsound: &[&Pod]) -> bool {
        let before = self.current().map(|current| &current.before);
        let is_passed_on = before.is_some_and(|before| {
            let new = unsound.iter().filter(|pod| before.is_newer(pod)).count();
            before
                .carried(workload)
                .and_then(|carried| carried.crashing)
                .is_some_and(|crashing| new > crashing as usize)
        });
        before.is_some_and(|before| before.excused.contains(workload))
            || (unsound.len() <= self.record.baseline.excused_pods(workload, daemon_node) && !is_passed_on)
    }

    pub fn is_drain_a_test(&self) -> bool {
        self.snapshot.nodes.iter().any(|node| self.is_upgraded(node.name()) && !node.is_cordoned())
    }

    /// A replacement on an upgraded node that is the workload's first test there, and has not passed it yet.
    pub fn on_trial(&self, carried: &MovedWorkload) -> Option<&Pod> {
        let mut waiting = node_facts::replicas(self.snapshot, &carried.workload);
        waiting.retain(|pod| pod.node().is_some() && !self.pods.serves(pod) && is_ours_to_await(carried, pod));
        if self.waivables(&carried.workload, None, &waiting) || self.may_lack_a_dependency(&carried.workload) {
            return None;
        }
        let pod = waiting.into_iter().find(|pod| self.is_on_upgraded(pod) && pod.node() != self.own_node())?;
        (!self.is_proven(&carried.workload)).then_some(pod)
    }

    /// Whether a replacement is yet to be made or placed, and so may yet be on trial.
    pub fn is_being_replaced(&self, carried: &MovedWorkload, waited: Duration) -> bool {
        let step = &self.evidence.step;
        let mut pods = node_facts::replicas(self.snapshot, &carried.workload);
        pods.retain(|pod| !step.evicted.contains_key(&pod.metadata.uid));
        // A pod that is rejected there is made again, and the gap between two is no proof.
        let is_tried = step.tried.contains(&carried.workload);
        let is_unmade = pods.len() < self.wanted(carried) && (is_tried || waited < CREATED_WITHIN);
        let is_unplaced = pods.iter().any(|pod| pod.node().is_none() && !node_facts::is_unschedulable(pod));
        is_unmade || (is_unplaced && (is_tried || waited < PLACED_WITHIN))
    }

    /// How many of the workload's pods count as back, and how many should be.
    pub fn headcount(&self, carried: &MovedWorkload) -> (usize, usize) {
        let counts = |pod: &&Pod| !is_ours_to_await(carried, pod) || (self.pods.serves(pod) && !self.is_adrift(pod));
        (
            node_facts::replicas(self.snapshot, &carried.workload).into_iter().filter(counts).count(),
            self.wanted(carried),
        )
    }
}

/// A Deployment's pods of another revision are its rollout's. A StatefulSet's come of our eviction all the same.
fn is_ours_to_await(carried: &MovedWorkload, pod: &Pod) -> bool {
    carried.workload.kind != "Deployment" || carried.has_revision(&node_facts::revision(pod))
}

/// The hold for a replacement that does not get as far as serving on an upgraded node. It is the cause of whatever
/// waits for that workload meanwhile.
pub fn stuck_replacement(case: &JudgeInputs, current: &StepProgress, carried: &MovedWorkload) -> Option<HoldDraft> {
    let mut waiting = node_facts::replicas(case.snapshot, &carried.workload);
    waiting.retain(|pod| pod.node().is_some() && !case.pods.serves(pod) && is_ours_to_await(carried, pod));
    let pod = waiting.iter().find(|pod| current.before.is_newer(pod) && case.was_born_upgraded(pod))?;
    let (workload, node) = (&carried.workload, pod.node()?);
    let held = failing_on(workload, node, None, format!("{workload} to serve on upgraded node {node}"));
    (!case.waivables(workload, None, &waiting)).then(|| held.details(explain(case, pod)))
}

/// The drain is the last thing that can be undone, so it is the test of the nodes that are upgraded already.
pub(super) fn check_replacements(case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    let is_a_test = case.is_drain_a_test();
    let waited = case.evidence.age(case.evidence.point_began);
    for carried in current.before.workloads.iter().filter(|_| current.has_evicted()) {
        let workload = &carried.workload;
        if let Some((pod, node)) = case.on_trial(carried).and_then(|pod| Some((pod, pod.node()?))) {
            let title = format!("{workload} to serve on upgraded node {node}");
            found.awaited(case, failing_on(workload, node, None, title).details(explain(case, pod)));
        } else if is_a_test && !case.is_proven(workload) && !case.may_lack_a_dependency(workload) {
            let pods = node_facts::replicas(case.snapshot, workload);
            if case.is_being_replaced(carried, waited) {
                found.unseen(
                    case,
                    HoldDraft::new(HoldCause::PodsNotBack, format!("the replacements of {workload} to be placed")),
                );
            } else if pods.iter().filter(|pod| node_facts::is_unschedulable(pod)).count()
                > carried.unschedulable as usize
            {
                found.remarks.push(format!("{workload} is unproven on the new version: it needs this node back"));
            }
        }
    }
}

/// A drain that is still to come may be the very test that clears one.
pub(super) fn check_suspicions(case: &JudgeInputs, to_drain: Option<&StepProgress>, found: &mut Troubles) {
    let drained = to_drain.filter(|current| current.drains()).and_then(StepProgress::node_name);
    for suspicion in &case.record.hop.suspicions {
        let (workload, node) = (&suspicion.workload, &suspicion.node);
        let mut pods = case.snapshot.pods_of(workload);
        pods.retain(|pod| !pod.is_finished() && !pod.is_terminating());
        if drained.is_some() && pods.iter().any(|pod| pod.node() == drained) {
            continue;
        }
        let title = format!("{workload} failed on {node}, and has not served on an upgraded node since");
        let held = HoldDraft::new(HoldCause::PodsFailing, title)
            .advice("Get one of its pods to serve on an upgraded node and check again, or waive this with a reason.")
            .blame(Blame::Elsewhere)
            .waivable([Waivable::Pods(workload.clone(), None)]);
        let is_between_tries = pods.iter().all(|pod| pod.node().is_none()) && failed_pods::tries_again(case, workload);
        if is_between_tries || pods.iter().any(|pod| case.is_on_upgraded(pod)) {
            found.awaited(case, HoldDraft { title: format!("{workload} to serve on an upgraded node"), ..held });
        } else {
            found.wrong(case, held, Some(Duration::ZERO));
        }
    }
}

/// The workloads that the current step has moved.
pub(super) fn check_back(case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    let node = current.subject().and_then(|name| case.snapshot.node(name));
    let stays_cordoned = node.is_some_and(|node| node.is_cordoned() && !Mark::Cordon.is_ours(node));
    let is_awaited = |carried: &&MovedWorkload| {
        !case.evidence.step.back.contains(&carried.workload) && !current.before.excused.contains(&carried.workload)
    };
    for carried in current.before.workloads.iter().filter(is_awaited) {
        await_workload(
            case,
            carried,
            stays_cordoned.then_some("it fits only on this node, which stays cordoned"),
            found,
        );
    }
}

/// The workloads that an earlier step moved and did not see back.
pub(super) fn check_moved(case: &JudgeInputs, found: &mut Troubles) {
    for carried in &case.record.moved {
        await_workload(case, carried, Some("no node in service has room for it"), found);
    }
}

/// With a reason to do without them, pods that fit nowhere are not awaited.
fn await_workload(case: &JudgeInputs, carried: &MovedWorkload, if_stranded: Option<&str>, found: &mut Troubles) {
    let (workload, (back, wanted)) = (&carried.workload, case.headcount(carried));
    if back >= wanted {
        return;
    }
    let pods = node_facts::replicas(case.snapshot, workload);
    let is_stranded =
        |pod: &&&Pod| node_facts::is_unschedulable(pod) || pod.node().is_some_and(|node| case.is_written_off(node));
    if let Some(why) = if_stranded.filter(|_| back + pods.iter().filter(is_stranded).count() >= wanted) {
        return found.remarks.push(format!("{workload} is not awaited: {why}"));
    }
    if let Some(held) = case.current().and_then(|current| stuck_replacement(case, current, carried)) {
        return found.awaited(case, held);
    }
    let lacking = pods.iter().filter(|pod| !case.pods.serves(pod) || case.is_adrift(pod)).take(3);
    let held = HoldDraft::new(HoldCause::PodsNotBack, format!("{workload} to be back: {back} of {wanted} serving"))
        .details(lacking.flat_map(|pod| explain(case, pod)))
        .advice("See why its pods are not ready, then check again.")
        .waivable([Waivable::Pods(workload.clone(), None)]);
    found.awaited(case, held);
}
