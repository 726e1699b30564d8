//! Other Plans that are at work on a node. The controller would run our Job on a second node beside theirs.

use super::manifest::{is_our_name, node_label};
use crate::checks::{Finding, Fix, Id};
use crate::drivers::blocker;
use crate::drivers::script::shown;
use crate::model::{ObjectRef, PLAN_LABEL, Snapshot, Workload};

pub fn at_work(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let has_ended = |job: &Workload| ["Complete", "Failed"].iter().any(|end| job.status.conditions.is_true(end));
    let jobs = snapshot.jobs.iter().filter(move |job| !has_ended(job) && job.metadata.deletion_timestamp.is_none());
    jobs.filter_map(|job| finding(snapshot, job))
}

/// Disabling the Plan on its node is no way to let a Job finish: the controller deletes it at its next change.
fn finding(snapshot: &Snapshot, job: &Workload) -> Option<Finding> {
    let (namespace, labels) = (job.metadata.namespace.as_str(), &job.metadata.labels);
    let name = labels.get(PLAN_LABEL).filter(|name| !is_our_name(name))?.as_str();
    let plan = snapshot.upgrade_plans.find(namespace, name)?;
    let node = snapshot.node(labels.get("upgrade.cattle.io/node")?)?;
    let kubectl = |words: &[&str]| Fix::action(shown(["kubectl"].iter().chain(words)));
    let pause = r#"{"spec":{"concurrency":0}}"#;
    let mut fix = Fix::advice("Pause the Plan, so that it takes no further node, and let this Job finish:")
        + kubectl(&["-n", namespace, "patch", "plans.upgrade.cattle.io", name, "--type=merge", "-p", pause])
        + Fix::advice("Only if the Job is stuck, end it too. That stops it wherever it is:")
        + kubectl(&["label", "node", "--overwrite", node.name(), &format!("{}=disabled", node_label(name))]).by_hand()
        + kubectl(&["-n", namespace, "delete", "job", "--ignore-not-found", &job.metadata.name]).by_hand();
    if node.is_cordoned() {
        fix += kubectl(&["uncordon", node.name()]).by_hand();
    }
    let title = format!("Plan {} is at work on {}", plan.metadata.key(), node.name());
    let evidence = format!("Job {} has not ended, so two nodes could be out at once", job.metadata.key());
    let objects = vec![ObjectRef::new("Plan", &plan.metadata)];
    Some(Finding { objects, ..blocker(Id::PlanActive, title, [evidence], fix) })
}
