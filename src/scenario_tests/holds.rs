//! Every hold has a way on.

use serde_json::json;

use super::operator::*;
use crate::drivers::TaskKind;
use crate::model::{Key, Kind};
use crate::rehearsal::testing::{Sample, StepScript};
use crate::run::*;

fn typed(node: &str) -> String {
    node.into()
}

#[tokio::test(start_paused = true)]
async fn a_failed_step_holds_with_its_output_and_runs_again_only_when_asked() {
    let cluster = start(workers_to_do(1));
    cluster.script("worker-1", StepScript::Fail(3));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    says(&operator.hold().await, &["status 3", "the step failed"]);
    operator.answer(Answer::CheckAgain).await;
    says(&operator.hold().await, &["status 3"]);
    assert_eq!((cluster.acts().len(), cordoned(&cluster.state()).len()), (1, 1));
    operator.answer(Answer::Retry { typed: String::new() }).await;
    assert_eq!((operator.ending().await, cluster.acts().len()), (Ending::Finished, 2));
}

#[tokio::test(start_paused = true)]
async fn a_start_that_the_driver_postpones_is_no_failure_however_long_ago_that_was() {
    let cluster = start(workers_to_do(1));
    (0..15).for_each(|_| cluster.script("worker-1", StepScript::Postpone));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    assert_eq!(operator.ending().await, Ending::Finished);
    assert_eq!(cluster.starts().iter().filter(|task| task.stage == TaskKind::Act).count(), 16);
}

#[tokio::test(start_paused = true)]
async fn a_start_that_is_postponed_again_and_again_holds_with_the_reason() {
    let cluster = start(workers_to_do(1));
    (0..35).for_each(|_| cluster.script("worker-1", StepScript::Postpone));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    says(&operator.hold().await, &["the step cannot be started: something is in the way"]);
    operator.answer(Answer::Retry { typed: String::new() }).await;
    assert_eq!(operator.ending().await, Ending::Finished);
    assert_eq!(cluster.starts().iter().filter(|task| task.stage == TaskKind::Act).count(), 36);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_vanished_holds_and_a_node_fixed_by_hand_goes_on() {
    let cluster = start(workers_to_do(1));
    cluster.script("worker-1", StepScript::Vanish);
    let mut operator = Operator::armed(&cluster, brisk()).await;
    says(&operator.hold().await, &["cannot be known"]);
    cluster.edit_node("worker-1", |node| node.status.node_info.kubelet_version = NEW.into());
    pass(1).await;
    operator.answer(Answer::CheckAgain).await;
    assert_eq!((operator.ending().await, cluster.acts().len()), (Ending::Finished, 1));
}

#[tokio::test(start_paused = true)]
async fn a_broken_worker_is_parked_on_its_name_and_the_rest_go_on() {
    let cluster = start(workers_to_do(3));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    let broken = operator.approval().await.step.node.unwrap().name.to_string();
    cluster.script(&broken, StepScript::StayDown(1));
    operator.hold().await;
    let question = operator.question().id;
    says(&operator.refused(Command::Answer { question, answer: Answer::Park { typed: typed("y") } }).await, &[&broken]);
    operator.answer(Answer::Park { typed: broken.clone() }).await;
    says(&operator.ending().await.to_string(), &["stopped", &broken, "parked"]);
    assert_eq!((cluster.acts().len(), cordoned(&cluster.state())), (3, vec![broken.clone()]));

    cluster.set_ready(&broken, true);
    let mut operator = operator.restart().await;
    operator.resume().await;
    assert_eq!(operator.ending().await, Ending::Finished);
    assert!(cordoned(&cluster.state()).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_fault_in_the_soak_cordons_the_node_again_until_it_is_fixed() {
    let cluster = start(workers_to_do(1));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approve().await;
    operator.waits_for("soak").await;
    let pod = cluster.crashloop("worker-1");
    says(&operator.hold().await, &["kube-flannel"]);
    assert_eq!(cordoned(&cluster.state()), ["worker-1"], "cordoned before the hold shows, since --yes exits on it");
    cluster.heal(&pod);
    pass(1).await;
    operator.answer(Answer::CheckAgain).await;
    assert_eq!(operator.ending().await, Ending::Finished);
    assert!(cordoned(&cluster.state()).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_passes_holds_nothing() {
    let cluster = start(workers_to_do(1));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approve().await;
    operator.waits_for("soak").await;
    let pod = cluster.crashloop("cp-1");
    pass(8).await;
    cluster.heal(&pod);
    assert_eq!(operator.ending().await, Ending::Finished);
}

#[tokio::test(start_paused = true)]
async fn the_only_server_is_rolled_back_from_the_journal_alone() {
    let cluster = start(Sample::kubeadm(1, 1, "v1.34.1"));
    cluster.script("cp-1", StepScript::StayDown(1));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    says(&operator.hold().await, &["status 1"]);
    let mut operator = operator.restart().await;
    assert!(!operator.view().link.is_live());
    operator.resume().await;
    says(&operator.hold().await, &["status 1"]);
    let question = operator.question().id;
    says(&operator.refused(Command::Answer { question, answer: Answer::Retry { typed: typed("") } }).await, &["cp-1"]);
    operator.answer(Answer::RollBack { typed: typed("cp-1") }).await;
    assert_eq!(operator.approval().await.step.node.unwrap().name, "cp-1");
    assert!(cordoned(&cluster.state()).is_empty());
    assert_eq!(operator.ending().await, Ending::Finished);
}

#[tokio::test(start_paused = true)]
async fn approving_ahead_covers_so_many_workers_and_ends_at_a_new_decision() {
    let cluster = start(workers_to_do(5));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approval().await;
    operator.answer(Answer::ApproveNext(2)).await;
    operator.approval().await;
    assert_eq!(cluster.acts().len(), 2);

    let last = operator.view().run.as_ref().unwrap().steps.last().unwrap().node.clone().unwrap();
    cluster.apply(json!({"kind": "Pod", "metadata": {"namespace": "shop", "name": "by-hand"}, "spec": {"nodeName": last}, "status": {"phase": "Running"}}));
    operator.answer(Answer::ApproveNext(9)).await;
    assert_eq!((operator.approval().await.consents.len(), cluster.acts().len()), (1, 4));
}

#[tokio::test(start_paused = true)]
async fn stopping_during_a_step_finishes_that_node_and_a_new_run_may_follow() {
    let cluster = start(workers_to_do(2));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approve().await;
    operator.waits_for("the step").await;
    operator.send(Command::Stop).await;
    assert!(matches!(operator.ending().await, Ending::Stopped(_)));
    assert!(cluster.acts().len() == 1 && marked(&cluster.state()).is_empty());
    let mut operator = operator.restart().await;
    operator.propose(NEW).await;
    operator.arm().await;
    assert_eq!((operator.ending().await, cluster.acts().len()), (Ending::Finished, 2));
}

#[tokio::test(start_paused = true)]
async fn each_hop_is_armed_by_itself() {
    let cluster = start(Sample::kubeadm(1, 1, "v1.32.3"));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    assert_eq!(operator.ending().await, Ending::HopDone);
    let mut operator = operator.restart().await;
    operator.resume().await;
    assert_eq!(operator.proposal().await.plan.hops.len(), 1);
    pass(60).await;
    assert_eq!(cluster.acts().len(), 2);
    operator.arm().await;
    assert_eq!((operator.ending().await, cluster.acts().len()), (Ending::Finished, 4));
    assert!(cluster.state().leases.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_answer_to_one_hops_approval_does_not_approve_the_next_hops() {
    let cluster = start(Sample::kubeadm(1, 0, "v1.32.3"));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approval().await;
    let question = operator.question().id;
    assert_eq!(operator.ending().await, Ending::HopDone);
    operator.proposal().await;
    operator.arm().await;
    operator.approval().await;
    operator.send(Command::Answer { question, answer: Answer::Approve }).await;
    pass(30).await;
    assert_eq!(cluster.acts().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_agent_ahead_of_its_servers_is_repaired_with_no_waiver() {
    let cluster =
        start(Sample::kubeadm(3, 2, OLD).kubelet("worker-2", NEW).crashloop("worker-2", &["iptables: invalid port"]));
    let mut operator = Operator::new(&cluster, brisk()).await;
    assert!(operator.propose(NEW).await.findings.iter().any(|finding| finding.resolved_by_upgrade));
    operator.arm().await;
    assert_eq!((operator.ending().await, cluster.acts().len()), (Ending::Finished, 4));
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_is_down_can_be_left_out_and_one_that_is_deleted_is_dropped() {
    let cluster = start(workers_to_do(3));
    cluster.set_ready("worker-3", false);
    pass(400).await;
    let mut operator = Operator::new(&cluster, brisk()).await;
    operator.propose(NEW).await;
    operator.send(Command::Amend(Amendment::LeaveOut(vec!["worker-3".into()], true))).await;
    operator.proposal().await;
    operator.arm().await;
    let gone = operator.approval().await.step.node.unwrap().name;
    let state = cluster.state();
    state.pods_on(&gone).for_each(|pod| cluster.remove(Kind::Pod, &pod.metadata.key()));
    cluster.remove(Kind::Node, &Key::new("", gone));
    pass(2).await;
    assert_eq!((operator.ending().await, cluster.acts().len()), (Ending::Finished, 1));
}

#[tokio::test(start_paused = true)]
async fn a_missing_right_is_named_before_arming() {
    let cluster = start(workers_to_do(1));
    cluster.deny("create", "pods/eviction");
    says(&lines(&Operator::new(&cluster, brisk()).await.propose(NEW).await.obstacles), &["create pods/eviction"]);
}
