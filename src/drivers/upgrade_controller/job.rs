//! How far the controller has got with a Plan, from what the cluster shows.

use super::manifest::node_label;
use crate::drivers::TaskState;
use crate::model::PLAN_LABEL;
use crate::model::text::count;
use crate::model::{Pod, Snapshot, UpgradePlan, Workload};

/// The restart of k3s, or k3OS's reboot, can take one pod with it, and the Job then succeeds with the next. The
/// stock controller would try 100 times.
const FAILED_PODS_THAT_MEAN_FAILURE: usize = 3;

/// The state, and a sentence on it.
pub type JobState = (TaskState, String);

pub fn pods_of<'a>(snapshot: &'a Snapshot, plan: &UpgradePlan) -> Vec<&'a Pod> {
    let pods = snapshot.pods.in_namespace(&plan.metadata.namespace);
    let mut pods: Vec<&Pod> = pods.filter(|pod| pod.metadata.labels.is(PLAN_LABEL, &plan.metadata.name)).collect();
    pods.sort_by_key(|pod| pod.metadata.creation_timestamp);
    pods
}

fn job_of<'a>(snapshot: &'a Snapshot, plan: &UpgradePlan) -> Option<&'a Workload> {
    let mut jobs = snapshot.jobs.in_namespace(&plan.metadata.namespace);
    jobs.find(|job| job.metadata.labels.is(PLAN_LABEL, &plan.metadata.name))
}

/// The Plan's `Complete` condition is no evidence: old controllers lack it, and it is true when no node matches.
pub fn judge(snapshot: &Snapshot, plan: &UpgradePlan, node: &str) -> JobState {
    let (name, hash) = (&plan.metadata.name, &plan.status.latest_hash);
    let Some(node) = snapshot.node(node) else {
        return (TaskState::Exited(1), format!("node {node} is gone"));
    };
    if !hash.is_empty() && node.metadata.labels.is(&node_label(name), hash) {
        return (TaskState::Exited(0), format!("the controller has recorded Plan {name} as applied"));
    }
    let condition = |r#type| plan.status.conditions.of_type(r#type).filter(|found| found.status == "False");
    let failed = condition("Complete").filter(|found| found.reason == "JobFailed");
    if let Some(refusal) = condition("Validated").or(condition("LatestResolved")) {
        return (TaskState::Exited(1), format!("the controller refuses Plan {name}: {}", refusal.message));
    }
    let pods = pods_of(snapshot, plan);
    let job = job_of(snapshot, plan);
    let job_failure = job.and_then(|job| job.status.conditions.of_type("Failed")).filter(|it| it.status == "True");
    let exits: Vec<i32> = pods.iter().filter(|pod| pod.status.phase == "Failed").map(|pod| exit_code(pod)).collect();
    let exited = TaskState::Exited(exits.last().copied().unwrap_or(1));
    if let Some(failure) = job_failure.or(failed) {
        return (exited, format!("the Job has failed: {}: {}", failure.reason, failure.message));
    }
    if exits.len() >= FAILED_PODS_THAT_MEAN_FAILURE && !pods.iter().any(|pod| pod.status.phase == "Succeeded") {
        let tries = count(exits.len(), "time");
        return (
            exited,
            format!("the Job's pod has failed {tries}; it is tried again for as long as Plan {name} exists"),
        );
    }
    match (job, pods.iter().rfind(|pod| !pod.is_finished())) {
        (_, Some(pod)) => judge_pod(pod),
        (Some(job), None) => (TaskState::Running, format!("waiting for Job {}", job.metadata.key())),
        (None, None) => (TaskState::Running, format!("waiting for the controller to make a Job for Plan {name}")),
    }
}

fn exit_code(pod: &Pod) -> i32 {
    let exits = pod.container_statuses().filter_map(|status| status.state.terminated.as_deref());
    exits.map(|exit| exit.exit_code).find(|code| *code != 0).unwrap_or(1)
}

fn judge_pod(pod: &Pod) -> JobState {
    let name = pod.metadata.key();
    if let Some(unscheduled) = pod.status.conditions.of_type("PodScheduled") {
        return (TaskState::Running, format!("pod {name} cannot be scheduled: {}", unscheduled.message));
    }
    match pod.container_statuses().find_map(|status| status.state.waiting.as_deref()) {
        Some(waiting) if !waiting.message.is_empty() => {
            // The kubelet has one reason, ErrImagePull, for a missing image and for a slow registry.
            let hopeless = matches!(waiting.reason.as_str(), "InvalidImageName" | "ErrImageNeverPull")
                || ["not found", "manifest unknown"].iter().any(|sign| waiting.message.contains(sign));
            let state = if hopeless { TaskState::Exited(1) } else { TaskState::Running };
            (state, format!("pod {name}: {}: {}", waiting.reason, waiting.message))
        }
        _ => (TaskState::Running, format!("pod {name} is {}", pod.status.phase)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Object;
    use serde_json::{Value, from_value, json};

    fn state(node_labels: Value, plan_status: Value, pod_statuses: &[Value]) -> TaskState {
        let mut snapshot = Snapshot::default();
        snapshot.apply(Object::Node(from_value(json!({"metadata": {"name": "n", "labels": node_labels}})).unwrap()));
        for (n, status) in pod_statuses.iter().enumerate() {
            let metadata = json!({"namespace": "up", "name": format!("p{n}"), "labels": {PLAN_LABEL: "plan"}});
            snapshot.apply(Object::Pod(from_value(json!({"metadata": metadata, "status": status})).unwrap()));
        }
        let plan = json!({"metadata": {"namespace": "up", "name": "plan"}, "status": plan_status});
        judge(&snapshot, &from_value(plan).unwrap(), "n").0
    }

    #[test]
    fn only_the_nodes_label_proves_success() {
        let complete = json!({"latestHash": "h", "conditions": [{"type": "Complete", "status": "True"}]});
        assert_eq!(state(json!({}), complete.clone(), &[]), TaskState::Running);
        assert_eq!(state(json!({node_label("plan"): "older"}), complete.clone(), &[]), TaskState::Running);
        assert_eq!(state(json!({node_label("plan"): ""}), json!({}), &[]), TaskState::Running);
        assert_eq!(state(json!({node_label("plan"): "h"}), complete, &[]), TaskState::Exited(0));
    }

    #[test]
    fn a_pod_lost_to_the_reboot_is_no_failure_and_three_are() {
        let failed = json!({"phase": "Failed", "containerStatuses": [{"state": {"terminated": {"exitCode": 7}}}]});
        assert_eq!(state(json!({}), json!({}), std::slice::from_ref(&failed)), TaskState::Running);
        assert_eq!(state(json!({}), json!({}), &vec![failed; 3]), TaskState::Exited(7));
    }

    #[test]
    fn an_image_that_does_not_exist_fails_at_once_and_a_slow_registry_does_not() {
        let pulling = |message| {
            let waiting = json!({"reason": "ErrImagePull", "message": message});
            state(json!({}), json!({}), &[json!({"containerStatuses": [{"state": {"waiting": waiting}}]})])
        };
        assert_eq!(pulling("rancher/k3s-upgrade:v1.34.9-k3s1: not found"), TaskState::Exited(1));
        assert_eq!(pulling("i/o timeout"), TaskState::Running);
    }
}
