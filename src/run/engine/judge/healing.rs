//! What has got better, and so is no longer excused, suspected or awaited; and what a node had wrong before its step.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{JudgeInputs, failed_pods, faults};
use crate::checks::{FaultKey, Severity};
use crate::model::{ObjectRef, Pod, Text};
use crate::run::engine::evidence::Liveness;
use crate::run::engine::node_facts::{self, HEALED_AFTER};
use crate::run::engine::{BeforeStep, MovedWorkload, Shortfall, StepProgress, SuspectWorkload, shortfall_key};

pub fn worse_faults(case: &JudgeInputs) -> Vec<FaultKey> {
    faults::worse(case).map(|fault| fault.key.clone()).collect()
}

/// The faults of the baseline that are milder now, or gone for `None`.
pub fn milder_faults(case: &JudgeInputs) -> Vec<(FaultKey, Option<Severity>)> {
    let (baseline, now) = (&case.record.baseline, &case.world.diagnosis.faults);
    let milder = baseline.faults().iter().filter_map(|(key, was)| {
        let is = now.binary_search_by(|fault| fault.key.cmp(key)).ok().map(|index| now[index].severity);
        (is < Some(*was)).then(|| (key.clone(), is))
    });
    milder.collect()
}

/// A failing pod that has been evicted shows no fault until its replacement has had time to fail.
pub fn may_relapse(case: &JudgeInputs, key: &FaultKey) -> bool {
    let node = key.node.as_ref().filter(|_| key.subject.kind == "DaemonSet");
    case.record.baseline.excused_pods(&key.subject, node) > 0
}

/// How many of the shortfall's pods have not healed.
pub fn still_short(case: &JudgeInputs, short: &Shortfall) -> usize {
    let snapshot = case.snapshot;
    let has_healed = |pod: &&Pod| match case.pods.steady_for(pod) {
        Some(steady) => steady >= HEALED_AFTER || (!short.had_failed && pod.restarts() == 0),
        None => node_facts::is_unschedulable(pod) && !short.had_failed,
    };
    if let Some(node) = &short.node {
        let mut pods = snapshot.pods_on(node).filter(|pod| snapshot.workload_of(pod) == short.workload);
        // A node that is replaced hands its excuses on.
        let is_current = case.current().is_some_and(|current| current.node_name() == Some(node));
        return usize::from(!pods.any(|pod| has_healed(&pod)) && (is_current || snapshot.node(node).is_some()));
    }
    let pods = node_facts::replicas(snapshot, &short.workload);
    // An evicted pod is missing for a moment, which is no recovery.
    let desired = node_facts::desired(snapshot, &short.workload).filter(|_| short.workload.kind != "Pod");
    desired.unwrap_or(1).max(pods.len()) - pods.iter().copied().filter(has_healed).count()
}

pub fn is_up_again(case: &JudgeInputs, name: &Text) -> bool {
    let is_watched = case.evidence.heartbeats.last_read(name).is_some();
    case.snapshot
        .node(name)
        .is_none_or(|node| node.is_ready() && (!is_watched || case.liveness(name) == Liveness::Alive))
}

pub fn is_cleared(case: &JudgeInputs, suspicion: &SuspectWorkload) -> bool {
    let pods = node_facts::replicas(case.snapshot, &suspicion.workload);
    let is_replaced =
        !pods.is_empty() && !pods.iter().any(|pod| suspicion.revisions.contains(&node_facts::revision(pod)));
    let is_gone = node_facts::desired(case.snapshot, &suspicion.workload) == Some(0);
    let must_last = Duration::from_secs(suspicion.must_last);
    let has_lasted = |pod: &&Pod| case.is_proof(pod) && case.pods.steady_for(pod) >= Some(must_last);
    is_replaced || is_gone || pods.iter().any(has_lasted) || failed_pods::has_passed(case, &suspicion.workload)
}

/// How many of a workload's pods are not sound: what a waiver accepts.
pub fn unsound_pods(case: &JudgeInputs, workload: &ObjectRef, node: Option<&Text>) -> usize {
    let is_unsound = |pod: &&Pod| pod.node().is_some() && (case.pods.is_unsound(pod) || !case.pods.serves(pod));
    if node.is_some() {
        1
    } else {
        node_facts::replicas(case.snapshot, workload).into_iter().filter(is_unsound).count()
    }
}

/// Trouble that began on a node before the run touched it, and that must not be blamed on where the pods go next.
pub fn found_on_arrival(case: &JudgeInputs, current: &StepProgress) -> Vec<(ObjectRef, Option<Text>, usize)> {
    let untouched = |node: &&Text| !case.is_stepped(node) && !case.record.parked.contains_key(*node);
    let pods = current.node_name().filter(untouched).into_iter().flat_map(|node| case.snapshot.pods_on(node));
    let ailing = pods.filter(|pod| node_facts::should_serve(pod) && case.pods.ailing_since(pod).is_some());
    let keys: BTreeSet<_> = ailing.map(|pod| shortfall_key(case.snapshot, pod)).collect();
    let count = |(workload, node): (ObjectRef, Option<Text>)| {
        let is_counted = |pod: &&Pod| pod.node().filter(untouched).is_some() && case.pods.is_unsound(pod);
        let pods = match node {
            Some(_) => 1,
            None => node_facts::replicas(case.snapshot, &workload).into_iter().filter(is_counted).count(),
        };
        (workload, node, pods)
    };
    keys.into_iter().map(count).collect()
}

/// Adds to `before` what runs on the node, and must be back afterwards.
pub fn note_work(case: &JudgeInputs, current: &StepProgress, before: &mut BeforeStep) {
    let snapshot = case.snapshot;
    // A pod of a workload that is known to fail is Ready now and then, and counts only once it has healed.
    let is_dependable = |pod: &Pod, workload: &ObjectRef| {
        let excused = case.record.baseline.excused_pods(workload, None);
        // One that has only just healed still uses up its excuse, and so casts no doubt on the others.
        let unsound =
            || node_facts::replicas(snapshot, workload).into_iter().filter(|it| case.pods.is_unsound(it)).count();
        if excused > 0 && (case.pods.is_unsound(pod) || unsound() < excused) {
            return case.pods.steady_for(pod) >= Some(HEALED_AFTER);
        }
        case.pods.serves(pod) || (pod.is_ready() && case.pods.ailing_since(pod).is_none())
    };
    let pods = || current.subject().into_iter().flat_map(|node| snapshot.pods_on(node));
    let jobs =
        pods().filter(|pod| node_facts::is_batch(pod) && pod.is_serving() && pod.metadata.controller().is_some());
    before.jobs.extend(jobs.map(|pod| snapshot.workload_of(pod)));
    for pod in pods().filter(|pod| node_facts::should_serve(pod)) {
        let workload = snapshot.workload_of(pod);
        if node_facts::is_resident(pod) {
            before.residents.insert(workload);
        } else if workload.kind != "Pod" && before.carried(&workload).is_none() && is_dependable(pod, &workload) {
            let replicas = node_facts::replicas(snapshot, &workload);
            let serving: Vec<&&Pod> = replicas.iter().filter(|pod| is_dependable(pod, &workload)).collect();
            let number = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
            let unsound: Vec<&&Pod> =
                replicas.iter().filter(|pod| pod.node().is_some() && !is_dependable(pod, &workload)).collect();
            let is_standby =
                |pod: &Pod| !pod.is_ready() && pod.restarts() == 0 && !node_facts::is_broken(pod, snapshot.now);
            let here = unsound.iter().filter(|other| other.node() == pod.node()).count();
            before.workloads.push(MovedWorkload {
                crashing: (!unsound.iter().any(|pod| is_standby(pod))).then(|| number(here)),
                serving: number(serving.len()),
                unschedulable: number(replicas.iter().filter(|pod| node_facts::is_unschedulable(pod)).count()),
                revisions: serving.iter().map(|pod| node_facts::revision(pod)).collect(),
                may_end: node_facts::may_end(pod),
                workload,
            });
        }
    }
}
