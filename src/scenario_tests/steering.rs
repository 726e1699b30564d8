//! Changing a run's course while it goes on, and what it tells of its plan and its time.

use serde_json::json;

use super::operator::*;
use crate::drivers::TaskKind;
use crate::model::{Key, Selector};
use crate::rehearsal::testing::TestCluster;
use crate::run::*;

fn run(operator: &Operator) -> RunView {
    operator.view().run.clone().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_withdrawn_advance_approval_lets_the_node_finish_and_asks_at_the_next() {
    let cluster = start(workers_to_do(4));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approval().await;
    operator.answer(Answer::ApproveNext(4)).await;
    operator.waits_for("soak").await;
    operator.send(Command::Steer(Steering::WithdrawAdvanceApproval)).await;
    operator.approval().await;
    assert_eq!((run(&operator).nodes_done, cluster.acts().len()), (1, 1));
    says(&operator.log(), &["withdraw the advance approval of 3 workers"]);
}

#[tokio::test(start_paused = true)]
async fn only_the_next_node_in_scope_downloads_ahead_and_its_failure_stops_nothing() {
    let cluster = start(workers_to_do(3));
    cluster.edit_steps(|step| step.stages.push(TaskKind::FetchAhead));
    let downloads = || {
        let tasks = cluster.starts().into_iter().filter(|task| task.stage == TaskKind::FetchAhead);
        Vec::from_iter(tasks.map(|task| task.step.node.unwrap().name.to_string()))
    };
    let mut settings = brisk();
    settings.policy.scope.skip = vec!["worker-2".into()];
    let mut operator = Operator::armed(&cluster, settings).await;
    operator.approval().await;
    assert_eq!(downloads(), [""; 0], "nothing is approved yet");
    operator.ending().await;
    let acts = cluster.acts();
    assert_eq!((acts.len(), downloads()), (2, acts[1..].to_vec()));
}

/// Each of three workers has a pod that would be lost, and a flag keeps them.
async fn keeping() -> (TestCluster, Operator, Command) {
    let cluster = start(workers_to_do(3));
    for node in ["worker-1", "worker-2", "worker-3"] {
        cluster.apply(json!({"kind": "Pod", "metadata": {"namespace": "own", "name": node, "labels": {"app": "a"}},
            "spec": {"nodeName": node}, "status": {"phase": "Running"}}));
    }
    let (mut settings, selector): (_, Selector) = (brisk(), "app=a".parse().unwrap());
    settings.policy.drain.keep.push(selector.clone());
    let operator = Operator::armed(&cluster, settings).await;
    (cluster, operator, Command::Steer(Steering::StopKeeping(selector)))
}

#[tokio::test(start_paused = true)]
async fn an_ended_exemption_still_covers_the_approved_node_through_a_resume_and_no_later_one() {
    let (cluster, mut operator, end_it) = keeping().await;
    let first = operator.approval().await.step.node.unwrap().name;
    operator.answer(Answer::ApproveNext(3)).await;
    assert_eq!(operator.send(end_it.clone()).await.error, None);
    assert_eq!(run(&operator).approved_ahead, 0);
    let mut operator = operator.restart().await;
    operator.resume().await;
    let next = operator.approval().await;
    assert_eq!((run(&operator).nodes_done, next.consents.len(), run(&operator).drain.keep), (1, 1, Vec::new()));
    assert!(cluster.state().pods.get(&Key::new("own", first)).is_some() && evictions(&cluster).is_empty());
    assert!(operator.refused(end_it).await.contains("no pods are being kept by app=a"));
}

#[tokio::test(start_paused = true)]
async fn ending_an_exemption_at_an_approval_prompt_asks_again_with_the_new_loss() {
    let (cluster, mut operator, end_it) = keeping().await;
    assert_eq!(operator.approval().await.consents, []);
    let question = operator.question().id;
    operator.send(end_it).await;
    operator.send(Command::Answer { question, answer: Answer::Approve }).await;
    assert_eq!((operator.approval().await.consents.len(), cordoned(&cluster.state())), (1, Vec::new()));
}

#[tokio::test(start_paused = true)]
async fn waits_for_the_operator_are_kept_apart_from_the_work_and_out_of_the_estimate() {
    let cluster = start(workers_to_do(2));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approval().await;
    pass(120).await;
    let node = operator.approve().await;
    assert!(!operator.waits_for("soak").await.is_timeout);
    let broken = cluster.crashloop(&node);
    assert!(operator.waits_for("this to clear").await.is_timeout);
    operator.hold().await;
    let Asked::Hold(hold) = operator.question().about else { panic!() };
    assert_eq!(Vec::from_iter(hold.workloads.iter().map(ToString::to_string)), ["kube-system/kube-flannel"]);
    pass(900).await;
    cluster.heal(&broken);
    operator.answer(Answer::CheckAgain).await;
    operator.approval().await;

    let mut operator = operator.restart().await;
    operator.resume().await;
    operator.approval().await;
    let run = run(&operator);
    let [(0, approval), (1.., held)] = run.steps[0].waits[..] else { panic!("{:?}", run.steps[0]) };
    assert!((120..125).contains(&approval.as_secs()) && (900..905).contains(&held.as_secs()));
    assert!(run.time_left.is_some_and(|left| !left.is_zero() && left < seconds(200)), "{:?}", run.time_left);
}

#[tokio::test(start_paused = true)]
async fn the_plan_stays_after_arming_and_a_resumed_run_has_the_rest_of_it_and_its_history() {
    let cluster = start(workers_to_do(3).app("shop", "wiki", &["worker-2"]).app("shop", "mail", &["worker-3"]));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    let planned = |operator: &Operator| match &operator.view().armed {
        Some(Proposing::Ready(proposal)) => proposal.plan.hops[0].nodes.len(),
        other => panic!("{other:?}"),
    };
    operator.approve().await;
    operator.approval().await;
    assert_eq!(planned(&operator), 3);
    let rest = planner::forecast_rest(&operator.view().snapshot, &run(&operator));
    for node in &rest {
        let state = cluster.state();
        let own = state.pods_on(&node.name).filter(|pod| pod.metadata.namespace == "shop");
        assert!(own.map(|pod| state.workload_of(pod)).all(|workload| node.has_downtime_of(&workload)));
    }
    assert!(rest.len() == 2 && rest.iter().any(|node| !node.downtime.is_empty()), "{rest:?}");

    let mut operator = operator.restart().await;
    operator.resume().await;
    operator.approval().await;
    assert_eq!(planned(&operator), 2);
    assert!(operator.view().earlier_events.iter().any(|event| matches!(event.what, EventKind::StepDone { .. })));
}
