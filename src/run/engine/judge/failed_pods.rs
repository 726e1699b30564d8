//! Pods that end in failure on upgraded nodes. Their controller makes another each time, so none is ever seen to ail.

use std::collections::BTreeSet;
use std::time::Duration;

use super::inputs::patience;
use super::workloads::{explain, failing_on, recent_steps};
use super::{JudgeInputs, Troubles};
use crate::model::time::elapsed;
use crate::model::{ObjectRef, Pod, Timestamp, Workload};
use crate::run::HoldCause;
use crate::run::engine::trouble::HoldDraft;
use crate::run::engine::{StepProgress, node_facts};

/// One failure may be chance, so the next try is awaited.
pub(super) const FAILURES_FROM: usize = 2;
/// The Job controller's back-off, which doubles with each failure.
const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(360);
/// For the controller to act once its back-off is over.
const SLACK: Duration = Duration::from_secs(15);
/// A Job may spend long on its input before it is Ready, and is not awaited beyond this.
const STARTS_WITHIN: Duration = Duration::from_secs(60);

pub(super) fn check(case: &JudgeInputs, found: &mut Troubles) {
    let changed = recent_steps(case).filter(|step| step.acted).filter_map(StepProgress::subject);
    let failed = changed.flat_map(|node| case.snapshot.pods_on(node)).filter(|pod| has_failed_upgraded(case, pod));
    let mut workloads: BTreeSet<ObjectRef> = failed.map(|pod| case.snapshot.workload_of(pod)).collect();
    workloads.extend(case.record.hop.on_probation.iter().map(|it| it.workload.clone()));
    for workload in workloads.iter().filter(|workload| is_on_trial(case, workload)) {
        check_failures(case, workload, found);
    }
}

fn check_failures(case: &JudgeInputs, workload: &ObjectRef, found: &mut Troubles) {
    let (snapshot, all) = (case.snapshot, case.snapshot.pods_of(workload));
    let failed: Vec<&Pod> = all.iter().copied().filter(|pod| has_failed_upgraded(case, pod)).collect();
    let latest = failed.iter().max_by_key(|pod| pod.metadata.creation_timestamp);
    let Some((pod, node)) = latest.and_then(|pod| Some((*pod, pod.node()?))) else { return };
    let alike = || all.iter().copied().filter(|other| node_facts::revision(other) == node_facts::revision(pod));
    let was_moved = case.probation(workload).is_some()
        || case
            .record
            .hop
            .suspicions
            .iter()
            .any(|it| it.workload == *workload && it.revisions.contains(&node_facts::revision(pod)));
    // An evicted pod of a Job ends as Failed too.
    let fails_on_old = |other: &Pod| case.is_on_old(other) && other.status.phase == "Failed" && !other.is_terminating();
    let must_last = must_last(case, workload);
    if alike().any(|other| fails_on_old(other) || (case.was_born_upgraded(other) && works(case, other, must_last)))
        || !(was_moved || alike().any(|other| case.is_on_old(other) && works(case, other, Duration::ZERO)))
    {
        return;
    }
    let held = |title| failing_on(workload, node, None, title).details(explain(case, pod));
    let job = job(case, workload);
    let has_failed_often = failed.len() >= FAILURES_FROM || !pod.is_finished();
    let is_tried_again = |job: &Workload| {
        let failed_at = ended_at(pod).unwrap_or(snapshot.now);
        let is_due = elapsed(failed_at, snapshot.now) < back_off(job) + SLACK;
        let is_next = |other: &&Pod| {
            other.metadata.uid != pod.metadata.uid && other.metadata.creation_timestamp >= Some(failed_at)
        };
        !has_failed_for_good(job) && is_undecided(case, alike().filter(is_next).collect(), is_due, must_last)
    };
    if !has_failed_often && job.is_some_and(is_tried_again) {
        found.awaited(case, held(format!("the next try of {workload}, which failed on upgraded node {node}")));
    } else if has_failed_often || (was_moved && job.is_some()) {
        let first = failed.iter().map(|pod| node_facts::unchanged_for(pod, snapshot.now)).max().unwrap_or_default();
        let grace = case.grace_of_pods(patience::APPLICATION, case.evidence.now.saturating_sub(first));
        let fate = if has_failed_often { "keeps failing" } else { "ran until it was evicted, and has failed" };
        found.wrong(case, held(format!("{workload} {fate} on upgraded node {node}")), Some(grace));
    }
}

/// The drain is the test of a Job too, though its replacement comes only after a back-off.
pub(super) fn check_moved_jobs(case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    let waited = case.evidence.age(case.evidence.point_began);
    let is_tested = current.has_evicted() && case.is_drain_a_test() && waited < case.world.policy.verify_timeout / 2;
    for workload in current.before.jobs.iter().filter(|workload| is_tested && is_on_trial(case, workload)) {
        let Some(job) = job(case, workload).filter(|job| !has_failed_for_good(job)) else { continue };
        let mut pods = case.snapshot.pods_of(workload);
        let is_kept = pods.iter().any(|pod| pod.node() == current.node_name() && pod.is_serving());
        if is_kept || has_passed(case, workload) {
            continue;
        }
        pods.retain(|pod| current.before.is_newer(pod) && !current.before.pods.contains(&pod.metadata.uid));
        if is_undecided(case, pods, waited < (back_off(job) + SLACK).min(STARTS_WITHIN), Duration::ZERO) {
            found.awaited(
                case,
                HoldDraft::new(HoldCause::PodsNotBack, format!("{workload} to run again on another node")),
            );
        }
    }
}

/// Whether a Job's next try is still to be made, to be placed, or to show that it runs on an upgraded node.
fn is_undecided(case: &JudgeInputs, tries: Vec<&Pod>, is_due: bool, must_last: Duration) -> bool {
    let is_starting = |pod: &&Pod| {
        let age = pod.metadata.creation_timestamp.map(|created| elapsed(created, case.snapshot.now));
        let is_unplaced = pod.node().is_none() && !node_facts::is_unschedulable(pod);
        (is_unplaced || case.is_on_upgraded(pod)) && !pod.is_finished() && age < Some(STARTS_WITHIN + must_last)
    };
    if tries.is_empty() { is_due } else { tries.iter().any(is_starting) }
}

/// Whether a batch workload has worked on the new version, or has nothing left to do.
pub(super) fn has_passed(case: &JudgeInputs, workload: &ObjectRef) -> bool {
    let time = must_last(case, workload);
    let has_worked = |pod: &Pod| node_facts::is_batch(pod) && case.was_born_upgraded(pod) && works(case, pod, time);
    is_complete(case, workload) || case.snapshot.pods_of(workload).into_iter().any(has_worked)
}

/// A try shows nothing until it has outlasted those that failed.
fn must_last(case: &JudgeInputs, workload: &ObjectRef) -> Duration {
    let failed = case.snapshot.pods_of(workload).into_iter().filter(|pod| has_failed_upgraded(case, pod));
    let suspicions = case.record.hop.suspicions.iter().filter(|suspicion| suspicion.workload == *workload);
    let remembered = suspicions.map(|suspicion| Duration::from_secs(suspicion.must_last));
    failed.map(|pod| case.pods.must_last(pod)).chain(remembered).max().unwrap_or_default()
}

pub(super) fn tries_again(case: &JudgeInputs, workload: &ObjectRef) -> bool {
    job(case, workload).is_some_and(|job| !has_failed_for_good(job)) && !is_complete(case, workload)
}

fn is_complete(case: &JudgeInputs, workload: &ObjectRef) -> bool {
    job(case, workload).is_some_and(|job| job.status.conditions.is_true("Complete"))
}

fn is_on_trial(case: &JudgeInputs, workload: &ObjectRef) -> bool {
    !is_complete(case, workload)
        && !case.record.hop.waived_failures.contains(workload)
        && !case.may_lack_a_dependency(workload)
}

pub(super) fn has_failed_upgraded(case: &JudgeInputs, pod: &Pod) -> bool {
    (pod.status.phase == "Failed" || (node_facts::is_batch(pod) && node_facts::is_broken(pod, case.snapshot.now)))
        && !pod.is_terminating()
        && !node_facts::is_resident(pod)
        && case.was_born_upgraded(pod)
        && pod.node().is_some_and(|node| !case.is_written_off(node))
}

fn works(case: &JudgeInputs, pod: &Pod, must_last: Duration) -> bool {
    pod.status.phase == "Succeeded"
        || (case.pods.has_stayed_up(pod) && node_facts::unchanged_for(pod, case.snapshot.now) >= must_last)
}

fn job<'a>(case: &JudgeInputs<'a>, workload: &ObjectRef) -> Option<&'a Workload> {
    case.snapshot.workload(workload).filter(|_| workload.kind == "Job")
}

pub(super) fn has_failed_for_good(job: &Workload) -> bool {
    ["Failed", "FailureTarget"].iter().any(|end| job.status.conditions.is_true(end))
}

fn back_off(job: &Workload) -> Duration {
    (FIRST_BACK_OFF * 2u32.pow(job.status.failed.saturating_sub(1).min(6))).min(LONGEST_BACK_OFF)
}

/// A pod that its kubelet rejected has no container to tell.
fn ended_at(pod: &Pod) -> Option<Timestamp> {
    let ends = pod.container_statuses().filter_map(|status| status.state.terminated.as_ref()?.finished_at);
    ends.max().or(pod.metadata.creation_timestamp)
}
