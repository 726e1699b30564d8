//! A resumed run gives the nodes that are left their preflight.

use super::operator::*;
use crate::checks::{Finding, Id, Severity};
use crate::model::ObjectRef;
use crate::rehearsal::testing::{StepScript, TestCluster};
use crate::run::*;

fn edited(nodes: &[&str]) -> Vec<Finding> {
    let objects = nodes.iter().map(|node| ObjectRef::node(&(*node).into())).collect();
    vec![Finding { objects, ..Finding::new(Id::KubeletEdited, Severity::Blocker, "A setting would be dropped") }]
}

async fn resumed_at_the_first_approval(cluster: &TestCluster, settings: Settings, meanwhile: Vec<Finding>) -> Operator {
    let mut operator = Operator::armed(cluster, settings).await;
    operator.approval().await;
    let mut operator = operator.restart().await;
    cluster.set_preflight(meanwhile);
    operator.resume().await;
    operator
}

#[tokio::test(start_paused = true)]
async fn an_edit_made_while_the_run_was_stopped_holds_it_until_it_is_fixed() {
    let cluster = start(workers_to_do(2));
    let mut operator = resumed_at_the_first_approval(&cluster, brisk(), edited(&["worker-2"])).await;
    says(&operator.hold().await, &["the preflight fails", "blocker kubelet-edited"]);
    operator.answer(Answer::CheckAgain).await;
    operator.hold().await;
    assert_eq!((cluster.acts(), cordoned(&cluster.state())), (vec![], vec![]));

    cluster.set_preflight(Vec::new());
    operator.answer(Answer::CheckAgain).await;
    assert_eq!(operator.ending().await, Ending::Finished);
}

#[tokio::test(start_paused = true)]
async fn a_waiver_at_that_hold_outlasts_the_process_and_covers_no_other_node() {
    let cluster = start(workers_to_do(2));
    let mut operator = resumed_at_the_first_approval(&cluster, brisk(), edited(&["worker-2"])).await;
    operator.hold().await;
    operator.answer(Answer::Waive { reason: "it is meant to go".into() }).await;
    operator.approval().await;
    let mut operator = operator.restart().await;
    operator.resume().await;
    operator.approval().await;

    let mut operator = operator.restart().await;
    cluster.set_preflight(edited(&["worker-1", "worker-2"]));
    operator.resume().await;
    says(&operator.hold().await, &["the preflight fails"]);
}

#[tokio::test(start_paused = true)]
async fn the_configs_waivers_and_the_bound_count_as_at_arming() {
    let (mut waiving, mut skipping) = (brisk(), brisk());
    waiving.checks.waivers.push("kubelet-edited".parse().unwrap());
    skipping.policy.scope.skip = vec!["worker-2".into()];
    for settings in [waiving, skipping] {
        let cluster = start(workers_to_do(2));
        let mut operator = resumed_at_the_first_approval(&cluster, settings, edited(&["worker-2"])).await;
        assert_eq!(operator.approve().await, "worker-1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_drained_and_not_yet_changed_is_checked_before_its_step() {
    let cluster = start(workers_to_do(1));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approve().await;
    operator.until("the cordon", |view| (!cordoned(&view.snapshot).is_empty()).then_some(())).await;
    let mut operator = operator.restart().await;
    cluster.set_preflight(edited(&["worker-1"]));
    operator.resume().await;
    says(&operator.hold().await, &["the preflight fails"]);
    assert_eq!(cluster.acts(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn it_does_not_stand_in_the_way_of_a_failed_nodes_retry() {
    let cluster = start(workers_to_do(2));
    cluster.script("worker-1", StepScript::Fail(1));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.hold().await;
    let mut operator = operator.restart().await;
    cluster.set_preflight(edited(&["worker-1", "worker-2"]));
    operator.resume().await;
    says(&operator.hold().await, &["exited with status"]);
    operator.answer(Answer::Retry { typed: String::new() }).await;
    says(&operator.hold().await, &["the preflight fails"]);
    assert_eq!((cluster.acts(), cordoned(&cluster.state())), (vec!["worker-1".to_owned(); 2], vec![]));
}
