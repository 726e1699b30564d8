//! Fixes that are applied through a session.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::operator::*;
use crate::checks::Severity;
use crate::model::{Key, Kind};
use crate::rehearsal::SCENARIOS;
use crate::rehearsal::testing::TestCluster;
use crate::run::*;

/// The ids of the warnings and blockers that the plan does not resolve.
async fn troubles(operator: &mut Operator, target: &str) -> String {
    let proposal = operator.propose(target).await;
    let grave = proposal.findings.iter().filter(|it| it.severity >= Severity::Warning && !it.resolved_by_upgrade);
    Vec::from_iter(BTreeSet::from_iter(grave.map(|it| it.id.to_string()))).join(" ")
}

#[tokio::test(start_paused = true)]
async fn each_demo_is_caught_and_its_way_out_works() {
    let mut seen = Vec::new();
    for scenario in SCENARIOS.iter().filter(|scenario| scenario.incident.is_some()) {
        let mut operator = Operator::new(&TestCluster::demo(scenario.name), brisk()).await;
        let before = troubles(&mut operator, scenario.target).await;
        let mut target = scenario.target.rsplit_once('.').unwrap().0;
        for _ in 0..2 {
            let Some(title) = operator.fixes().first().cloned() else { break };
            says(&operator.fix(&title).await, &["Worked", "is gone"]);
            target = scenario.target;
        }
        seen.push(format!("{}: {before} -> {}", scenario.name, troubles(&mut operator, target).await));
    }
    let expected = [
        "hold: daemonset-old-revision -> ",
        "k3os-agent-first: plan-agents-first -> ",
        "k3s-minor-jump: known-bad-release -> ",
        "k3s-two-members: etcd-tolerates-no-loss known-bad-release shared-external-address \
         -> etcd-tolerates-no-loss shared-external-address",
        "kops-two-flannels: duplicate-component -> ",
        "kops-old-controller: daemonset-old-revision -> ",
        "kops-tolerates-all: pod-tolerates-cordon -> ",
        "kops-orphaned-pod: pod-on-missing-node -> ",
        "rke1-legacy-crds: crd-preserves-unknown-fields -> ",
        "rke1-failed-job: crd-preserves-unknown-fields -> ",
    ];
    assert_eq!(seen, expected);
}

#[tokio::test(start_paused = true)]
async fn a_hold_is_repaired_where_it_stands_and_the_record_has_the_fix_in_its_place() {
    let mut operator = Operator::new(&TestCluster::demo("hold"), brisk()).await;
    operator.propose(NEW).await;
    operator.send(Command::Arm { typed: "demo".into() }).await;
    says(&operator.hold().await, &["disk-agent"]);
    assert!(operator.view().fix_offers()[0].is_for_the_hold);

    operator.preview("Replace the old pods").await;
    operator.send(Command::Fix(FixCommand::Apply { typed: "demo".into() })).await;
    let check_again = Command::Answer { question: operator.question().id, answer: Answer::CheckAgain };
    says(&operator.refused(check_again).await, &["a fix is under way"]);
    operator.until("the fix", |view| matches!(view.fix, Some(FixStage::Done(..))).then_some(())).await;
    operator.answer(Answer::CheckAgain).await;
    assert_eq!(operator.ending().await, Ending::Finished);

    let (_, events) = history(operator.home.path(), None, None).unwrap();
    let told = lines(&events);
    let places = ["HELD", "applied a fix", "chose to check again"].map(|words| told.find(words).unwrap());
    assert!(places.is_sorted(), "{told}");
}

fn stored_writes(cluster: &TestCluster) -> Vec<String> {
    let is_stored =
        |request: &String| !request.starts_with("GET") && !request.contains("dryRun") && !request.contains("reviews");
    cluster.requests().into_iter().filter(is_stored).collect()
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_without_the_name_when_read_only_or_to_an_object_that_has_changed() {
    let cluster = TestCluster::demo("k3os-agent-first");
    let mut viewer = Operator::at(Arc::new(tempfile::tempdir().unwrap()), &cluster, brisk(), true).await;
    says(&format!("{:?}", viewer.preview("Pause").await), &["Refused", "read-only"]);
    assert!(cluster.requests().iter().all(|request| request.starts_with("GET")));

    let mut operator = Operator::new(&cluster, brisk()).await;
    says(&operator.refused(Command::Fix(FixCommand::Apply { typed: "demo".into() })).await, &["no fix is ready"]);
    operator.preview("Pause").await;
    says(&operator.refused(Command::Fix(FixCommand::Apply { typed: "y".into() })).await, &["not the context's name"]);

    let mut plan = json!(cluster.state().object(Kind::Plan, &Key::new("k3os-system", "k3os-latest")));
    (plan["kind"], plan["spec"]["concurrency"]) = (json!("Plan"), json!(3));
    cluster.apply(plan);
    says(&operator.apply().await, &["Failed", "has changed since the diff was made", "Nothing was changed"]);
    assert_eq!(stored_writes(&cluster), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_fix_whose_answer_was_lost_is_undone_by_the_next_process_and_never_over_a_later_edit() {
    let cluster = TestCluster::demo("k3os-agent-first");
    let concurrency = || cluster.state().upgrade_plans.iter().next().unwrap().spec.concurrency.unwrap();
    let set = |concurrency: u32| {
        let mut plan = json!(cluster.state().upgrade_plans.iter().next());
        (plan["kind"], plan["spec"]["concurrency"]) = (json!("Plan"), json!(concurrency));
        cluster.apply(plan);
    };
    set(1);
    let mut operator = Operator::new(&cluster, brisk()).await;
    operator.preview("Pause").await;
    cluster.lose_answer("PATCH /apis/upgrade.cattle.io");
    says(&operator.apply().await, &["Failed"]);
    assert_eq!(concurrency(), 0);

    let mut operator = operator.restart().await;
    let undo = FixCommand::Preview(FixChoice::Undo(operator.view().applied_fixes[0].id.clone()));
    set(2);
    says(&format!("{:?}", operator.fix_stage(undo.clone()).await), &["Refused", "someone has changed"]);
    set(0);
    operator.fix_stage(undo.clone()).await;
    says(&operator.apply().await, &["Worked", "undone", "New warning"]);
    assert_eq!(concurrency(), 1);
    says(&format!("{:?}", operator.fix_stage(undo).await), &["no such fix"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_crashes_again_is_no_cure_and_the_next_pod_is_left_alone() {
    let cluster = start(workers_to_do(2));
    ["worker-1", "worker-2"].into_iter().for_each(|node| drop(cluster.crashloop(node)));
    let mut operator = Operator::new(&cluster, brisk()).await;
    let outcome = operator.fix("Restart the failing pods").await;
    says(&outcome, &["Failed", "CrashLoopBackOff", "1 of 2 were left", "is still there"]);
    assert_eq!(stored_writes(&cluster).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_not_forced_off_a_node_that_has_come_back() {
    let cluster = TestCluster::demo("kops-orphaned-pod");
    let mut operator = Operator::new(&cluster, brisk()).await;
    operator.preview("Delete the pods that are bound").await;
    cluster.apply(json!({"kind": "Node", "metadata": {"name": "cp-0"}}));
    pass(1).await;
    says(&operator.apply().await, &["Refused", "has changed"]);
    assert_eq!(stored_writes(&cluster), [""; 0]);
}
