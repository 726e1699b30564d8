//! The workloads that drains have moved. One that fails only after a minute or two does so when the run has gone on.

use std::time::Duration;

use super::workloads::recent_steps;
use super::{JudgeInputs, failed_pods};
use crate::model::{ObjectRef, Pod};
use crate::run::engine::evidence::LONGEST_TEST;
use crate::run::engine::{RecentlyMoved, node_facts};

/// A stalled watch shows a pod as running after it has failed, so the record outlasts the probation.
const KEPT_FOR: Duration = Duration::from_secs(600);

/// The record's list, brought up to date.
pub fn workloads(case: &JudgeInputs) -> Vec<RecentlyMoved> {
    let mut all = case.record.hop.on_probation.clone();
    if let Some(before) = case.current().filter(|current| current.has_evicted()).map(|current| &current.before) {
        let served = before.workloads.iter().map(|it| (it.workload.clone(), it.revisions.clone()));
        for (workload, revisions) in served.chain(before.jobs.iter().map(|job| (job.clone(), Default::default()))) {
            if !all.iter().any(|known| known.workload == workload) {
                all.push(RecentlyMoved { workload, revisions });
            }
        }
    }
    all.retain(|it| !has_lasted(case, &it.workload, KEPT_FOR) && may_be_tested(case, &it.workload));
    all
}

fn has_lasted(case: &JudgeInputs, workload: &ObjectRef, time: Duration) -> bool {
    let has_worked = |pod: &Pod| {
        (node_facts::is_batch(pod) && pod.status.phase == "Succeeded")
            || (pod.is_serving() && node_facts::unchanged_for(pod, case.snapshot.now) >= time)
    };
    case.snapshot.pods_of(workload).into_iter().any(|pod| has_worked(pod) && case.was_born_upgraded(pod))
}

fn may_be_tested(case: &JudgeInputs, workload: &ObjectRef) -> bool {
    let pods = case.snapshot.pods_of(workload);
    recent_steps(case).any(|step| step.before.carried(workload).is_some() || step.before.jobs.contains(workload))
        || pods.iter().any(|pod| case.was_born_upgraded(pod))
        // A Job's back-off may outlast several steps.
        || (failed_pods::tries_again(case, workload) && pods.iter().all(|pod| pod.is_finished()))
}

impl<'a> JudgeInputs<'a> {
    pub(super) fn probation(&self, workload: &ObjectRef) -> Option<&'a RecentlyMoved> {
        let known = self.record.hop.on_probation.iter().find(|it| it.workload == *workload);
        known.filter(|_| !has_lasted(self, workload, LONGEST_TEST))
    }
}
