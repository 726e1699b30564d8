//! Pods that end in failure on upgraded nodes. Their controller makes another each time, so none is ever seen to ail.

use std::collections::BTreeMap;

use super::case::patience;
use super::workloads::{explain, failing_on};
use super::{Case, Found};
use crate::model::{ObjectRef, Pod};
use crate::run::engine::{Current, work};

/// One failure may be chance. A Job's back-off may keep the third from coming before the next drain.
const FAILURES_FROM: usize = 2;

pub(super) fn check(case: &Case, found: &mut Found) {
    let recent = case.record.current.iter().chain(&case.record.last).filter(|step| step.acted);
    let nodes = recent.filter_map(Current::subject).filter(|node| !case.is_written_off(node));
    let mut failed: BTreeMap<ObjectRef, Vec<&Pod>> = BTreeMap::new();
    for pod in nodes.flat_map(|node| case.snapshot.pods_on(node)) {
        let has_failed =
            pod.status.phase == "Failed" || (work::is_batch(pod) && work::is_broken(pod, case.snapshot.now));
        if has_failed && !pod.is_terminating() && !work::is_resident(pod) && case.was_born_upgraded(pod) {
            failed.entry(case.snapshot.workload_of(pod)).or_default().push(pod);
        }
    }
    for (workload, pods) in failed {
        let Some((pod, node)) = pods.first().and_then(|pod| Some((*pod, pod.node()?))) else { continue };
        let failures: usize = pods.iter().map(|pod| 1 + pod.restarts() as usize).sum();
        let mut alike = case.snapshot.pods_of(&workload);
        alike.retain(|other| work::revision(other) == work::revision(pod));
        let works = |other: &&&Pod| other.status.phase == "Succeeded" || case.pods.has_stayed_up(other);
        let is_moved = case.current().is_some_and(|current| current.before.carried(&workload).is_some());
        let is_over = case.snapshot.workload(&workload).is_some_and(|it| it.status.conditions.is_true("Complete"));
        // An evicted pod of a Job ends as Failed too.
        let fails_on_old = alike
            .iter()
            .any(|other| case.is_on_old(other) && other.status.phase == "Failed" && !other.is_terminating());
        if failures >= FAILURES_FROM
            && !(is_over || fails_on_old || case.record.hop.waived_failures.contains(&workload))
            && !alike.iter().filter(works).any(|other| case.was_born_upgraded(other))
            && (is_moved || alike.iter().filter(works).any(|other| case.is_on_old(other)))
        {
            let title = format!("pods of {workload} keep failing on upgraded node {node}");
            let held = failing_on(&workload, node, None, title).details(explain(case, pod));
            let first = pods.iter().map(|pod| work::unchanged_for(pod, case.snapshot.now)).max().unwrap_or_default();
            found.wrong(case, held, Some(case.grace(patience::APPLICATION, case.evidence.now.saturating_sub(first))));
        }
    }
}
