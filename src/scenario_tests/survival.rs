//! Killed processes, outages and second operators.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::operator::*;
use crate::rehearsal::testing::{ApiState, Sample, StepScript};
use crate::run::*;

fn journal(operator: &Operator) -> PathBuf {
    operator.home.path().join("runs").read_dir().unwrap().next().unwrap().unwrap().path().join("journal.jsonl")
}

#[tokio::test(start_paused = true)]
async fn a_killed_run_attaches_to_its_step_even_with_a_torn_journal() {
    let cluster = start(workers_to_do(2));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    cluster.script(&operator.approval().await.step.node.unwrap().name, StepScript::Slow(seconds(20)));
    operator.approve().await;
    operator.waits_for("the step").await;
    pass(2).await;
    operator.quit().await;
    let (path, bytes) = (journal(&operator), std::fs::read(journal(&operator)).unwrap());
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    std::fs::write(&path, &bytes[..bytes.len() - 9]).unwrap();

    let mut operator = Operator::at(operator.home.clone(), &cluster, Settings::default(), false).await;
    assert_eq!(operator.view().unfinished.as_ref().unwrap().ownership, Ownership::Ours);
    operator.resume().await;
    assert!(operator.waits_for("soak").await.left.unwrap() <= seconds(3), "with the first command's settings");
    assert_eq!((operator.ending().await, cluster.acts().len()), (Ending::Finished, 2));
    let (_, events) = history(operator.home.path(), None, None).unwrap();
    assert_eq!(events.iter().filter(|event| matches!(event.what, EventKind::StepDone { .. })).count(), 2);
    assert_eq!(operator.restart().await.view().unfinished, None);
}

#[tokio::test(start_paused = true)]
async fn a_resumed_run_sees_that_the_node_was_uncordoned_and_upgraded() {
    let cluster = start(workers_to_do(2).app("shop", "web", &["worker-1", "worker-1", "worker-2", "worker-2"]));
    cluster.set_pod_start(seconds(8));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    let node = operator.approve().await;
    operator.waits_for("another replica").await;
    operator.quit().await;
    cluster.edit_node(&node, |node| {
        node.spec.unschedulable = false;
        node.status.node_info.kubelet_version = NEW.into();
    });
    let mut operator = Operator::at(operator.home.clone(), &cluster, brisk(), false).await;
    says(&lines(&operator.view().unfinished.as_ref().unwrap().changes), &["uncordoned", "to v1.34.3"]);
    operator.resume().await;
    assert_eq!(operator.ending().await, Ending::Finished);
    assert!(!cluster.acts().contains(&node));
}

#[tokio::test(start_paused = true)]
async fn time_with_the_api_unreachable_counts_against_no_deadline() {
    for outage in [ApiState::Refusing, ApiState::Hanging] {
        let cluster = start(workers_to_do(2).app("shop", "web", &["worker-1", "worker-1", "worker-2", "worker-2"]));
        cluster.set_pod_start(seconds(8));
        let mut operator = Operator::armed(&cluster, brisk()).await;
        operator.approve().await;
        operator.waits_for("another replica").await;
        cluster.set_api(outage);
        operator.waits_for("API server").await;
        pass(100).await;
        cluster.set_api(ApiState::Up);
        assert_eq!(operator.ending().await, Ending::Finished);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_holds_the_run_at_its_own_limit() {
    let cluster = start(Sample::kubeadm(1, 0, OLD));
    cluster.script("cp-1", StepScript::StayDown(0));
    let mut settings = brisk();
    settings.policy.outage_timeout = seconds(90);
    let mut operator = Operator::armed(&cluster, settings).await;
    says(&operator.hold().await, &["API server has been unreachable for 1m3"]);
    operator.answer(Answer::Retry { typed: "cp-1".into() }).await;
    assert_eq!(operator.ending().await, Ending::Finished);
}

#[tokio::test(start_paused = true)]
async fn lost_answers_and_passing_refusals_are_ridden_out() {
    let cluster = start(workers_to_do(2));
    for write in
        ["POST /apis/coordination", "PUT /apis/coordination", "PATCH /api/v1/nodes", "DELETE /apis/coordination"]
    {
        cluster.lose_answer(write);
    }
    let mut operator = Operator::armed(&cluster, brisk()).await;
    [403, 429, 500].into_iter().for_each(|code| cluster.refuse("PATCH /api/v1/nodes", code, 1));
    assert_eq!((operator.ending().await, cluster.acts().len()), (Ending::Finished, 2));
    assert!(marked(&cluster.state()).is_empty() && cluster.state().leases.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_second_operator_watches_and_takes_over_only_once_the_lease_has_expired() {
    let cluster = start(workers_to_do(2));
    let (mut first, mut second) = (Operator::new(&cluster, brisk()).await, Operator::new(&cluster, brisk()).await);
    first.propose(NEW).await;
    second.propose(NEW).await;
    first.arm().await;
    says(&second.refused(Command::Arm { typed: "rehearsal".into() }).await, &["@"]);
    let node = first.approve().await;
    let watched =
        second.until("the current node", |view| view.unfinished.clone().filter(|run| run.doing == "upgrade")).await;
    assert_eq!((watched.ownership, watched.node.as_deref()), (Ownership::Held, Some(node.as_str())));

    first.quit().await;
    says(&second.refused(Command::Resume { typed: "rehearsal".into() }).await, &["not expired"]);
    pass(35).await;
    says(&second.refused(Command::Resume { typed: "y".into() }).await, &["context's name"]);
    second.resume().await;
    assert_eq!((second.ending().await, cluster.acts().len()), (Ending::Finished, 2));
    assert_eq!(Operator::at(first.home.clone(), &cluster, brisk(), false).await.view().unfinished, None);
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_was_taken_over_unawares_starts_no_write() {
    let cluster = start(workers_to_do(2));
    let mut first = Operator::armed(&cluster, brisk()).await;
    first.approval().await;
    // Its renewals fail until the Lease has lapsed and the other has it.
    cluster.refuse("PUT /apis/coordination", 500, 33);
    let mut second = Operator::new(&cluster, brisk()).await;
    second
        .until("a lapsed Lease", |view| view.unfinished.clone().filter(|run| run.ownership == Ownership::Lapsed))
        .await;
    while second.send(Command::Resume { typed: "rehearsal".into() }).await.run.is_none() {}
    first.answer(Answer::Approve).await;
    assert!(matches!(first.ending().await, Ending::TakenOver(_)));
    assert!(cluster.starts().is_empty() && marked(&cluster.state()).is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_same_operator_cannot_drive_a_run_twice() {
    let cluster = start(workers_to_do(1));
    let first = Operator::armed(&cluster, brisk()).await;
    let mut twin = Operator::at(first.home.clone(), &cluster, brisk(), false).await;
    says(&twin.refused(Command::Resume { typed: "rehearsal".into() }).await, &["holds this cluster"]);
}

#[tokio::test(start_paused = true)]
async fn abandoning_waits_for_a_running_step_and_undoes_only_ours() {
    let cluster = start(workers_to_do(3));
    cluster.edit_node("cp-1", |node| node.spec.unschedulable = true);
    let mut operator = Operator::armed(&cluster, brisk()).await;
    let node = operator.approval().await.step.node.unwrap().name;
    cluster.script(&node, StepScript::Slow(seconds(30)));
    operator.approve().await;
    operator.waits_for("the step").await;
    pass(1).await;
    let mut operator = operator.restart().await;
    operator.send(Command::Abandon { typed: "rehearsal".into() }).await;
    pass(10).await;
    assert_eq!(cordoned(&cluster.state()), ["cp-1", node.as_str()]);
    assert_eq!(operator.ending().await, Ending::Abandoned);
    let state = cluster.state();
    assert!(cordoned(&state) == ["cp-1"] && marked(&state).is_empty() && state.leases.is_empty());
}

/// What a release has stored must open in every later one. The file is never rewritten.
#[test]
fn a_journal_of_format_1_opens() {
    let home = tempfile::tempdir().unwrap();
    let directory = home.path().join("runs/20261225-105923-b0f5");
    std::fs::create_dir_all(&directory).unwrap();
    std::fs::write(directory.join("journal.jsonl"), include_str!("../../tests/stored/journal-1.jsonl")).unwrap();
    std::fs::write(directory.join("settings.json"), include_str!("../../tests/stored/settings-1.json")).unwrap();
    let (_, events) = history(home.path(), None, None).unwrap();
    assert!(matches!(events.last().unwrap().what, EventKind::Held { .. }));
    let identity = crate::cluster::Identity { server: "rehearsal".into(), ..Default::default() };
    assert_eq!(stored_settings(home.path(), &identity).unwrap().unwrap().settings.policy.soak, seconds(3));
}

#[tokio::test(start_paused = true)]
async fn a_new_run_inherits_no_consent_from_the_one_that_was_abandoned() {
    let scratch = serde_json::json!({"volumes": [{"name": "tmp", "emptyDir": {}}]});
    let cluster = start(workers_to_do(2).app_with("shop", "cache", &["worker-1", "worker-2"], scratch));
    let mut settings = brisk();
    settings.policy.delete_emptydir_data = true;
    let mut operator = Operator::armed(&cluster, settings).await;
    assert!(operator.approval().await.consents.is_empty());
    operator.quit().await;

    let mut operator = Operator::at(operator.home.clone(), &cluster, brisk(), false).await;
    operator.send(Command::Abandon { typed: "rehearsal".into() }).await;
    assert_eq!(operator.ending().await, Ending::Abandoned);
    assert_eq!(operator.propose(NEW).await.consents.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_run_stopped_at_an_approval_still_counts_that_node() {
    let cluster = start(workers_to_do(3));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approval().await;
    operator.answer(Answer::Stop).await;
    assert!(matches!(operator.ending().await, Ending::Stopped(_)));
    assert_eq!(operator.view().run.as_ref().map(|run| run.nodes_total), Some(3));
}

#[tokio::test(start_paused = true)]
async fn whoever_takes_over_gets_the_drain_that_they_ask_for_and_else_the_runs_own() {
    use crate::plan::DrainMode;
    for drain_flag in [None, Some(DrainMode::Full)] {
        let (cluster, mut undrained) = (start(workers_to_do(1)), brisk());
        undrained.policy.drain.mode = DrainMode::None;
        let mut first = Operator::armed(&cluster, undrained).await;
        first.approval().await;
        first.quit().await;
        let mut second = Operator::new(
            &cluster,
            SessionSettings::new(brisk(), None, DrainFlags { mode: drain_flag, keep: Vec::new() }),
        )
        .await;
        pass(35).await;
        second.resume().await;
        assert_eq!(second.approval().await.phases.contains(&Phase::Drain), drain_flag.is_some());
    }
}
