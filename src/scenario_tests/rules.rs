//! The safety rules that the run keeps. The console keeps the rest.

use std::sync::Arc;

use serde_json::json;

use super::operator::*;
use crate::model::{Key, Mark};
use crate::rehearsal::testing::{ApiState, Sample, StepScript};
use crate::run::*;

#[tokio::test(start_paused = true)]
async fn rule_1_nothing_is_written_before_arming_and_read_only_cannot_arm() {
    let cluster = start(workers_to_do(2));
    let home = Arc::new(tempfile::tempdir().unwrap());
    let mut operator = Operator::at(home.clone(), &cluster, brisk(), true).await;
    operator.propose(NEW).await;
    says(&operator.refused(Command::Arm { typed: "rehearsal".into() }).await, &["read-only"]);
    pass(30).await;
    assert!(cluster.writes().is_empty() && cluster.starts().is_empty());
    assert_eq!(home.path().read_dir().unwrap().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn rule_2_a_hop_needs_the_typed_name_and_each_node_its_own_answer() {
    let cluster = start(workers_to_do(3));
    let mut operator = Operator::new(&cluster, brisk()).await;
    operator.propose(NEW).await;
    for typed in ["", "y", "rehearsa"] {
        says(&operator.refused(Command::Arm { typed: typed.into() }).await, &["not the context's name"]);
    }
    operator.arm().await;
    operator.approval().await;
    pass(60).await;
    assert!(marked(&cluster.state()).is_empty());

    let question = operator.question().id;
    operator.answer(Answer::Approve).await;
    operator.approval().await;
    operator.send(Command::Answer { question, answer: Answer::Approve }).await;
    pass(60).await;
    assert_eq!(cluster.acts().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn rule_3_servers_go_first_even_when_deferred() {
    let cluster = start(Sample::kubeadm(3, 2, OLD));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    let deferred = operator.approval().await.step.node.unwrap().name;
    operator.answer(Answer::Defer).await;
    assert_eq!(operator.ending().await, Ending::Finished);
    let acts = cluster.acts();
    assert!(
        acts.len() == 5 && acts[..3].iter().all(|node| node.starts_with("cp-")) && deferred == *acts[2],
        "{acts:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn rule_3_a_server_does_not_go_when_that_would_cost_the_quorum() {
    let cluster = start(Sample::kubeadm(3, 1, OLD));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    let in_progress = operator.approval().await.step.node.unwrap().name;
    let other = ["cp-1", "cp-2"].into_iter().find(|name| in_progress != *name).unwrap();
    cluster
        .edit_pod(&Key::new("kube-system", format!("etcd-{other}")), |pod| pod.status.conditions = Default::default());
    let mut hold = operator.hold().await;
    while operator.question().choices.contains(&Choice::Waive) {
        operator.answer(Answer::Waive { reason: "in a hurry".into() }).await;
        hold = operator.hold().await;
    }
    says(&hold, &["etcd"]);
    assert!(cluster.acts().is_empty() && cordoned(&cluster.state()).is_empty());
}

#[tokio::test(start_paused = true)]
async fn rule_4_one_node_is_out_at_a_time_and_a_deferred_one_is_put_back() {
    let cluster = start(workers_to_do(3).app("shop", "web", &["worker-1", "worker-2", "worker-3"]));
    let most_out = extreme(&cluster, usize::max, |state| cordoned(state).len());
    let mut operator = Operator::armed(&cluster, brisk()).await;
    let first = operator.approval().await.step.node.unwrap().name;
    cluster.script(&first, StepScript::Fail(1));
    operator.hold().await;
    operator.answer(Answer::Defer).await;
    operator.approval().await;
    assert!(cordoned(&cluster.state()).is_empty());
    assert_eq!(operator.ending().await, Ending::Finished);
    assert_eq!((most_out(), cluster.acts().last().map(String::as_str)), (1, Some(first.as_str())));
}

#[tokio::test(start_paused = true)]
async fn rule_4_the_checks_run_again_at_approval() {
    let cluster = start(workers_to_do(2));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approval().await;
    cluster.crashloop("cp-1");
    pass(1).await;
    operator.answer(Answer::Approve).await;
    says(&operator.hold().await, &["kube-flannel"]);
    assert!(cluster.acts().is_empty() && cordoned(&cluster.state()).is_empty());
}

#[tokio::test(start_paused = true)]
async fn rule_5_replicas_leave_by_eviction_and_in_turn() {
    let cluster = start(workers_to_do(2).app("shop", "web", &["worker-1", "worker-1", "worker-1"]));
    cluster.set_pod_start(seconds(6));
    let fewest = extreme(&cluster, usize::min, |state| serving(state, "web"));
    assert_eq!(Operator::armed(&cluster, brisk()).await.ending().await, Ending::Finished);
    assert_eq!(fewest(), 2);
    let on_pods: Vec<_> = cluster.writes().into_iter().filter(|write| touches_a_pod(&write.path)).collect();
    assert!(on_pods.len() >= 3);
    for write in on_pods {
        assert!(
            write.method == "POST"
                && write.path.ends_with("/eviction")
                && write.body["deleteOptions"]["preconditions"]["uid"].is_string(),
            "{write:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn rule_5_data_is_lost_only_once_it_was_listed_and_agreed() {
    let scratch = json!({"volumes": [{"name": "tmp", "emptyDir": {}}]});
    let cluster = start(workers_to_do(2).app("shop", "web", &["worker-1", "worker-2"]).app_with(
        "shop",
        "cache",
        &["worker-1", "worker-2"],
        scratch,
    ));
    cluster.set_pod_start(seconds(6));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    assert_eq!(operator.approval().await.consents.len(), 1);
    let node = operator.approve().await;
    operator.waits_for("to stop").await;
    cluster.apply(json!({"kind": "Pod", "metadata": {"namespace": "shop", "name": "by-hand"}, "spec": {"nodeName": node}, "status": {"phase": "Running"}}));
    says(&operator.hold().await, &["shop/by-hand", "will not come back"]);
    assert!(cluster.state().pods.find("shop", "by-hand").is_some_and(|pod| !pod.is_terminating()));
    operator.answer(Answer::Waive { reason: "a debug pod".into() }).await;
    assert!(operator.approval().await.consents.is_empty(), "asked once per workload");
}

#[tokio::test(start_paused = true)]
async fn rule_6_exit_status_0_proves_nothing() {
    let cluster = start(workers_to_do(1));
    cluster.script("worker-1", StepScript::DoNothing);
    says(&Operator::armed(&cluster, brisk()).await.hold().await, &["still at v1.33.4"]);
    assert_eq!(cordoned(&cluster.state()), ["worker-1"]);
}

#[tokio::test(start_paused = true)]
async fn rule_6_a_ready_node_whose_lease_stands_still_is_not_done() {
    let cluster = start(workers_to_do(1));
    cluster.refuse("kube-node-lease", 404, usize::MAX);
    says(&Operator::armed(&cluster, brisk()).await.hold().await, &["renew its Lease"]);
    assert_eq!(cordoned(&cluster.state()), ["worker-1"]);
}

#[tokio::test(start_paused = true)]
async fn rule_6_the_workloads_must_be_back_and_a_lapse_starts_the_soak_over() {
    let cluster = start(workers_to_do(2).app("shop", "web", &["worker-1", "worker-2"]));
    cluster.set_pod_start(seconds(25));
    let mut settings = brisk();
    settings.policy.soak = seconds(20);
    let mut operator = Operator::armed(&cluster, settings).await;
    let node = operator.approve().await;
    operator.waits_for("to serve").await;
    operator.waits_for("soak").await;
    assert_eq!(serving(&cluster.state(), "web"), 2);
    pass(15).await;
    let pod = cluster.state().pods_on(&node).find(|pod| pod.is_daemon()).unwrap().metadata.key();
    cluster.edit_pod(&pod, |pod| pod.status.conditions = Default::default());
    pass(2).await;
    cluster.heal(&pod);
    let healed = tokio::time::Instant::now();
    operator.approval().await;
    assert!(healed.elapsed() >= seconds(20));
}

#[tokio::test(start_paused = true)]
async fn rule_7_only_what_is_worse_than_the_baseline_holds() {
    let cluster = start(workers_to_do(2).crashloop("cp-1", &["old trouble"]));
    let mut operator = Operator::new(&cluster, brisk()).await;
    let proposal = operator.propose(NEW).await;
    let old = proposal.findings.iter().find(|finding| finding.blocks()).unwrap();
    says(&operator.refused(Command::Arm { typed: "rehearsal".into() }).await, &[old.id.as_str()]);
    operator.send(Command::Amend(Amendment::Waive(old.id.as_str().parse().unwrap()))).await;
    operator.arm().await;
    operator.approve().await;

    // The waiver names this very id, and still does not cover what is new.
    let second = operator.approval().await.step.node.unwrap().name;
    cluster.script(&second, StepScript::Crashloop);
    says(&operator.hold().await, &["kube-flannel", "no route to the pod network"]);
    assert_eq!(cordoned(&cluster.state()), [second.as_str()]);
    let question = operator.question().id;
    says(
        &operator.refused(Command::Answer { question, answer: Answer::Waive { reason: " ".into() } }).await,
        &["reason"],
    );
    operator.answer(Answer::Waive { reason: "known".into() }).await;
    assert_eq!(operator.ending().await, Ending::Finished);
}

#[tokio::test(start_paused = true)]
async fn rule_8_a_node_that_someone_else_cordoned_stays_cordoned() {
    let pinned = json!({"nodeSelector": {"kubernetes.io/hostname": "worker-1"}});
    let cluster = start(workers_to_do(2).app_with("shop", "db", &["worker-1"], pinned));
    cluster.edit_node("worker-1", |node| node.spec.unschedulable = true);
    let mut operator = Operator::armed(&cluster, brisk()).await;
    assert_eq!(operator.ending().await, Ending::Finished);
    says(&operator.log(), &["shop/db is not awaited"]);
    let state = cluster.state();
    assert_eq!((cluster.acts().len(), cordoned(&state)), (2, vec!["worker-1".into()]));
    assert!(!Mark::Cordon.is_ours(state.node("worker-1").unwrap()));
}

#[tokio::test(start_paused = true)]
async fn rule_9_stale_data_approves_no_node() {
    let cluster = start(workers_to_do(2));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approval().await;
    cluster.set_api(ApiState::Refusing);
    operator.until("stale data", |view| (!view.link.is_live()).then_some(())).await;
    let question = operator.question().id;
    says(&operator.refused(Command::Answer { question, answer: Answer::Approve }).await, &["API server"]);
    cluster.set_api(ApiState::Up);
    pass(60).await;
    assert!(cluster.acts().is_empty() && marked(&cluster.state()).is_empty());
}

#[tokio::test(start_paused = true)]
async fn rule_10_every_wait_has_words_and_a_deadline_and_an_error_stays() {
    let cluster = start(Sample::kubeadm(1, 2, OLD).app("shop", "web", &["worker-1", "worker-2"]).pdb("shop", "web", 1));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.send(Command::Propose(None)).await;
    loop {
        let view = operator.view();
        let run = view.run.as_ref().unwrap();
        assert!(view.error.is_some());
        match &run.question {
            _ if run.ending.is_some() => break,
            Some(question) => {
                drop(operator.send(Command::Answer { question: question.id, answer: Answer::Approve }).await)
            }
            None => assert!(
                run.wait.as_ref().is_some_and(|wait| !wait.what.is_empty() && wait.left.is_some()),
                "{}",
                operator.log()
            ),
        }
        tokio::time::sleep(seconds(1) / 7).await;
    }
    assert_eq!((cluster.acts().len(), &operator.send(Command::Dismiss).await.error), (3, &None));
}

#[tokio::test(start_paused = true)]
async fn rule_11_a_record_from_the_cluster_stays_text() {
    let cluster = start(workers_to_do(1));
    let summary = json!({"run": "../../x", "operator": "eve\u{1b}]0;x\u{7}", "doing": "\u{1b}[2Jdrain"});
    let record = json!({"id": "../../x", "held": "the step failed"});
    let annotations = json!({"upkeel.io/run": summary.to_string(), "upkeel.io/record": record.to_string()});
    let renewed = json!({"holderIdentity": "eve ()", "leaseDurationSeconds": 30, "renewTime": cluster.state().now});
    cluster.apply(json!({"kind": "Lease", "metadata": {"namespace": "kube-system", "name": "upkeel", "annotations": annotations}, "spec": renewed}));
    let mut operator = Operator::new(&cluster, brisk()).await;
    let run = operator.until("the run", |view| view.unfinished.clone()).await;
    assert_eq!((run.operator.as_str(), run.doing.as_str()), ("eve\u{fffd}]0;x\u{fffd}", "drain"));
    let lapsed = |view: &View| view.unfinished.clone().filter(|run| run.ownership == Ownership::Lapsed);
    assert_eq!(operator.until("its record", lapsed).await.doing, "held: the step failed");
}
