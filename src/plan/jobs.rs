//! How the Job controller counts an eviction: as a failure of the pod, unless the Job's `podFailurePolicy` says
//! otherwise.

use crate::model::{Pod, PodFailureRule, Snapshot, Workload};

const DEFAULT_BACKOFF_LIMIT: u32 = 6;
const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
/// By SIGTERM, or by SIGKILL when the grace period ends. Which it will be cannot be known.
const EXIT_CODES: [i32; 2] = [143, 137];

/// Whether draining the pod's node fails its Job, or its index, for good. A Job that was not read gives `false`.
pub fn is_on_last_try(snapshot: &Snapshot, pod: &Pod) -> bool {
    let Some(job) = job_of(snapshot, pod) else { return false };
    let rules = || job.spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
    let fails = |code| match rules().find(|rule| matches(rule, code)).map(|rule| rule.action.as_str()) {
        Some("Ignore") => false,
        Some("FailJob" | "FailIndex") => true,
        _ => passes_backoff_limit(snapshot, job, pod),
    };
    let has_ended = ["Complete", "Failed", "FailureTarget"].iter().any(|end| job.status.conditions.is_true(end));
    !has_ended && EXIT_CODES.into_iter().any(fails)
}

fn job_of<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Option<&'a Workload> {
    let owner = pod.metadata.controller().filter(|owner| owner.kind == "Job")?;
    // Other projects have kinds of this name, and a Job may have been made anew under it.
    let job = snapshot.jobs.find(&pod.metadata.namespace, &owner.name)?;
    (owner.uid.is_empty() || job.metadata.uid == owner.uid).then_some(job)
}

fn matches(rule: &PodFailureRule, exit_code: i32) -> bool {
    match &rule.on_exit_codes {
        Some(codes) => codes.values.contains(&exit_code) == (codes.operator == "In"),
        None => (rule.on_pod_conditions.iter())
            .any(|pattern| pattern.r#type == "DisruptionTarget" && matches!(pattern.status.as_str(), "" | "True")),
    }
}

fn passes_backoff_limit(snapshot: &Snapshot, job: &Workload, pod: &Pod) -> bool {
    let per_index = job.spec.backoff_limit_per_index;
    let index_failures = pod.metadata.annotations.get(INDEX_FAILURES).and_then(|count| count.parse().ok()).unwrap_or(0);
    // Each of the Job's pods on the node uses up a try.
    let evicted = snapshot.pods_on(&pod.spec.node_name).filter(|other| {
        other.metadata.namespace == pod.metadata.namespace
            && other.metadata.controller() == pod.metadata.controller()
            && !other.is_finished()
            && !other.is_terminating()
    });
    let failures = job.status.failed.saturating_add(evicted.count().try_into().unwrap_or(u32::MAX));
    let limit = job.spec.backoff_limit.or(per_index.is_none().then_some(DEFAULT_BACKOFF_LIMIT));
    limit.is_some_and(|limit| failures > limit) || per_index.is_some_and(|limit| index_failures >= limit)
}
