//! Retrying, rolling back, deferring and giving up: none goes round the judge, and the judge blocks none that is due.

use std::sync::{Arc, Mutex};

use super::operator::*;
use crate::model::{Key, TrafficCheck};
use crate::rehearsal::testing::{Sample, StepScript, TestCluster};
use crate::run::*;

/// The first worker is held on a fault in its soak, with an application's two replicas back on it.
async fn held_with_pods_back() -> (TestCluster, Operator, Key) {
    let cluster =
        start(workers_to_do(2).app("shop", "web", &["worker-1", "worker-1"]).app("shop", "db", &["worker-2"; 3]));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    assert_eq!(operator.approve().await, "worker-1");
    operator.waits_for("soak").await;
    for pod in cluster.state().pods.iter().filter(|pod| pod.metadata.labels.is("app", "web")) {
        cluster.edit_pod(&pod.metadata.key(), |pod| pod.spec.node_name = "worker-1".into());
    }
    let broken = cluster.crashloop("worker-1");
    operator.hold().await;
    (cluster, operator, broken)
}

/// The most replicas that are on the first worker at any moment at which it is down.
fn caught_by_a_restart(cluster: &TestCluster) -> impl Fn() -> Option<usize> {
    let most = Arc::new(Mutex::new(None));
    let seen = most.clone();
    cluster.observe(move |state| {
        if !state.node("worker-1").unwrap().is_ready() {
            let here = state.pods_on("worker-1").filter(|pod| pod.metadata.labels.is("app", "web")).count();
            let mut seen = seen.lock().unwrap();
            *seen = Some(here).max(*seen);
        }
    });
    move || *most.lock().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_retry_drains_the_pods_that_came_back() {
    let (cluster, mut operator, _) = held_with_pods_back().await;
    let caught = caught_by_a_restart(&cluster);
    operator.answer(Answer::Retry { typed: String::new() }).await;
    operator.hold().await;
    assert_eq!((cluster.acts().len(), caught()), (2, Some(0)));
}

#[tokio::test(start_paused = true)]
async fn a_rollback_drains_first_and_every_later_approval_says_that_the_canary_failed() {
    let (cluster, mut operator, broken) = held_with_pods_back().await;
    let caught = caught_by_a_restart(&cluster);
    operator.answer(Answer::RollBack { typed: "worker-1".into() }).await;
    operator.waits_for("the rollback").await;
    cluster.heal(&broken);
    for _ in 0..2 {
        says(
            &lines(&operator.approval().await.warnings),
            &["the canary, worker-1, failed", "rolled back, which worked"],
        );
        assert_eq!(caught(), Some(0));
        operator.answer(Answer::Approve).await;
    }
    assert_eq!(operator.ending().await, Ending::Finished);
}

#[tokio::test(start_paused = true)]
async fn after_a_failed_canary_no_worker_is_approved_ahead_until_one_has_passed() {
    let cluster = start(workers_to_do(4));
    cluster.script("worker-1", StepScript::Fail(1));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.hold().await;
    operator.answer(Answer::RollBack { typed: "worker-1".into() }).await;
    for offered in [false, true] {
        operator.approval().await;
        assert_eq!(operator.question().choices.contains(&Choice::ApproveNext), offered);
        operator.answer(Answer::Approve).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_kubelet_is_retried_with_no_drain() {
    let (cluster, mut operator, broken) = held_with_pods_back().await;
    cluster.heal(&broken);
    cluster.kill_kubelet("worker-1");
    pass(25).await;
    let before = evictions(&cluster).len();
    operator.answer(Answer::Retry { typed: String::new() }).await;
    operator.approval().await;
    assert_eq!((cluster.acts().len(), evictions(&cluster).len()), (2, before));
}

#[tokio::test(start_paused = true)]
async fn a_rollback_does_not_cost_the_quorum_while_a_dead_member_still_shows_ready() {
    let cluster = start(Sample::kubeadm(3, 1, "v1.34.1"));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    let node = operator.approval().await.step.node.unwrap().name.to_string();
    cluster.script(&node, StepScript::Fail(1));
    operator.hold().await;
    let other = if node == "cp-1" { "cp-2" } else { "cp-1" };
    cluster.kill_kubelet(other);
    pass(25).await;
    operator.answer(Answer::RollBack { typed: node }).await;
    says(&operator.hold().await, &[other, "quorum"]);
    assert!(cluster.starts().len() == 1 && !operator.question().choices.contains(&Choice::Waive));
}

#[tokio::test(start_paused = true)]
async fn a_parked_node_at_the_target_is_verified_before_it_is_uncordoned() {
    let cluster = start(workers_to_do(2));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    let node = operator.approve().await;
    operator.waits_for("the step").await;
    cluster.break_traffic(&node, &[TrafficCheck::Service]);
    operator.hold().await;
    operator.answer(Answer::Park { typed: node.clone() }).await;
    assert!(matches!(operator.ending().await, Ending::Stopped(_)));
    let mut operator = operator.restart().await;
    operator.resume().await;
    says(&operator.hold().await, &["cannot reach a Service"]);
    assert_eq!(cordoned(&cluster.state()), [node.as_str()]);
    cluster.break_traffic(&node, &[]);
    operator.answer(Answer::CheckAgain).await;
    assert_eq!((operator.ending().await, cluster.acts().len()), (Ending::Finished, 2));
}

#[tokio::test(start_paused = true)]
async fn abandoning_leaves_a_bad_node_cordoned_until_it_is_sound() {
    let (cluster, operator, broken) = held_with_pods_back().await;
    let mut operator = operator.restart().await;
    operator.send(Command::Abandon { typed: "rehearsal".into() }).await;
    assert_eq!(operator.ending().await, Ending::Abandoned);
    says(&operator.log(), &["worker-1 is not sound and stays cordoned"]);
    assert_eq!(cordoned(&cluster.state()), ["worker-1"]);

    cluster.heal(&broken);
    let mut operator = operator.restart().await;
    pass(10).await;
    assert_eq!(operator.send(Command::Abandon { typed: "rehearsal".into() }).await.error, None);
    assert_eq!(operator.ending().await, Ending::Abandoned);
    assert!(marked(&cluster.state()).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_hold_does_not_call_a_node_cordoned_that_is_not() {
    let cluster = start(workers_to_do(1));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    cluster.refuse("PATCH /api/v1/nodes", 403, usize::MAX);
    says(&operator.hold().await, &["the cordon", "refused by the test"]);
    says(operator.view().run.as_ref().unwrap().if_left.as_ref().unwrap(), &["worker-1 stays in service"]);
}
