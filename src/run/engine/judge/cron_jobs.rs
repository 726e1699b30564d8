//! CronJobs that worked on the old version and fail on the new. Each run is another Job, and by default only the latest
//! failure is kept, so the run counts them itself.

use std::collections::BTreeMap;
use std::time::Duration;

use super::failed_pods::{FAILURES_FROM, has_failed_for_good, has_failed_upgraded};
use super::inputs::patience;
use super::workloads::{explain, failing_on};
use super::{JudgeInputs, Troubles};
use crate::model::{Key, ObjectRef, Pod, Text, Workload};
use crate::run::engine::FailedRuns;
use crate::run::engine::trouble::Blame;

/// A run that began while the drain had a workload down may fail for that a little later.
const AFTER_DOWNTIME: Duration = Duration::from_secs(30);

/// The record's list, brought up to date.
pub fn failed_runs(case: &JudgeInputs) -> Vec<FailedRuns> {
    let mut by_cron_job: BTreeMap<ObjectRef, Vec<&Workload>> = BTreeMap::new();
    for job in case.snapshot.jobs.iter() {
        if let Some(owner) = job.metadata.controller().filter(|owner| owner.kind == "CronJob") {
            let (namespace, name) = (job.metadata.namespace.clone(), owner.name.clone());
            by_cron_job.entry(ObjectRef { kind: owner.kind.clone(), namespace, name }).or_default().push(job);
        }
    }
    by_cron_job.into_iter().filter_map(|(cron_job, jobs)| follow(case, cron_job, jobs)).collect()
}

fn images(job: &Workload) -> Vec<Text> {
    job.spec.template.spec.containers.iter().map(|container| container.image.clone()).collect()
}

fn follow(case: &JudgeInputs, cron_job: ObjectRef, mut jobs: Vec<&Workload>) -> Option<FailedRuns> {
    let pods_of = |job: &Workload| case.snapshot.pods_of(&ObjectRef::new("Job", &job.metadata));
    jobs.sort_by_key(|job| job.metadata.creation_timestamp);
    let latest = images(jobs.last()?);
    jobs.retain(|job| images(job) == latest);
    let has_passed = |pod: &&Pod| pod.status.phase == "Succeeded" && case.was_born_upgraded(pod);
    if jobs.iter().any(|job| pods_of(job).iter().any(has_passed)) {
        return None;
    }
    let last_success = jobs.iter().rposition(|job| job.status.conditions.is_true("Complete"));
    let known = case.record.hop.failed_runs.iter().find(|known| known.cron_job == cron_job && known.images == latest);
    let mut runs = known.cloned().unwrap_or_else(|| FailedRuns { cron_job, images: latest, ..FailedRuns::default() });

    let is_of_this_hop = |pod: &Pod| pod.metadata.creation_timestamp >= Some(case.record.hop.armed_in_cluster);
    let mut failed = Vec::new();
    for job in &jobs[last_success.map_or(0, |last| last + 1)..] {
        let mut pods = pods_of(job);
        pods.retain(|pod| has_failed_upgraded(case, pod) && is_of_this_hop(pod));
        runs.fails_anyway |= has_failed_for_good(job) && pods.is_empty() && runs.seen.is_empty();
        failed.extend(pods);
    }
    let downtime = case.evidence.step.downtime.as_ref();
    let is_excused = downtime.is_some_and(|downtime| case.evidence.age(downtime.end) < AFTER_DOWNTIME);
    for pod in failed.iter().filter(|pod| !runs.seen.contains(&pod.metadata.name) && !is_excused) {
        // One that is restarted in place has failed several times by now.
        let failures = if pod.is_finished() { 1 } else { FAILURES_FROM };
        runs.failures = (runs.failures + failures).min(FAILURES_FROM);
        runs.node = pod.spec.node_name.clone();
    }
    runs.fails_anyway |= !failed.is_empty() && runs.seen.is_empty() && last_success.is_none();
    if !failed.is_empty() && !runs.fails_anyway {
        runs.seen = failed.iter().map(|pod| pod.metadata.name.clone()).collect();
    }
    (runs.fails_anyway || !runs.seen.is_empty()).then_some(runs)
}

pub(super) fn check(case: &JudgeInputs, found: &mut Troubles) {
    let hop = &case.record.hop;
    let keeps_failing = |runs: &&FailedRuns| runs.failures >= FAILURES_FROM && !runs.fails_anyway;
    for FailedRuns { cron_job, node, seen, .. } in hop.failed_runs.iter().filter(keeps_failing) {
        if hop.waived_failures.contains(cron_job) || case.may_lack_a_dependency(cron_job) {
            continue;
        }
        let pods =
            seen.iter().filter_map(|name| case.snapshot.pods.get(&Key::new(cron_job.namespace.clone(), name.clone())));
        let is_in_use = case.snapshot.node(node).is_some() && !case.is_written_off(node);
        let held =
            failing_on(cron_job, node, None, format!("CronJob {cron_job} keeps failing on upgraded node {node}"))
                .details(pods.take(2).flat_map(|pod| explain(case, pod)))
                .advice(
                    "It worked on the old version. Get one of its runs to succeed on an upgraded node, or waive this.",
                )
                .blame(if is_in_use { case.blame(node) } else { Blame::Elsewhere });
        found.wrong(case, held, Some(case.grace_of_pods(patience::APPLICATION, case.evidence.cron_job_failed_at)));
    }
}
