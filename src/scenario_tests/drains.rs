//! Drains that do not simply finish.

use serde_json::json;

use super::operator::*;
use crate::plan::DrainMode;
use crate::rehearsal::testing::{Sample, TestCluster};
use crate::run::*;

fn never_yielding() -> Sample {
    workers_to_do(2).app("shop", "web", &["worker-1", "worker-2"]).pdb("shop", "web", 0)
}

#[tokio::test(start_paused = true)]
async fn a_pdb_that_never_yields_is_named_and_the_step_never_runs() {
    let cluster = start(never_yielding());
    let mut operator = Operator::armed(&cluster, brisk()).await;
    says(&operator.hold().await, &["can never let", "PDB shop/web", "shop/web-6c9f4-"]);
    assert!(cordoned(&cluster.state()).is_empty() && evictions(&cluster).is_empty());
    assert!(cluster.acts().is_empty() && !operator.question().choices.contains(&Choice::Waive));
    operator.answer(Answer::Keep("app=web".parse().unwrap())).await;
    assert_eq!(operator.ending().await, Ending::Finished);
    assert_eq!(serving(&cluster.state(), "web"), 2);
}

#[tokio::test(start_paused = true)]
async fn stopping_in_a_drain_puts_the_node_back() {
    let cluster = start(workers_to_do(2).app("shop", "web", &["worker-1"; 2]).app("shop", "db", &["worker-2"; 2]));
    cluster.set_pod_start(seconds(20));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approve().await;
    operator.waits_for("another replica").await;
    operator.send(Command::Stop).await;
    assert!(matches!(operator.ending().await, Ending::Stopped(_)));
    assert!(cluster.acts().is_empty() && marked(&cluster.state()).is_empty() && cordoned(&cluster.state()).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_pdb_is_asked_again_as_soon_as_it_has_room() {
    let cluster = start(workers_to_do(2).app("shop", "web", &["worker-1"; 4]).pdb("shop", "web", 1));
    let fewest = extreme(&cluster, usize::min, |state| serving(state, "web"));
    assert_eq!(Operator::armed(&cluster, brisk()).await.ending().await, Ending::Finished);
    let evicted: Vec<_> =
        cluster.writes().into_iter().filter(|w| w.path.contains("/web-") && w.code == 200).map(|w| w.at).collect();
    assert!(evicted[3] - evicted[0] < seconds(5), "three pod starts, and no five-second sleep");
    assert_eq!(fewest(), 3);
}

#[tokio::test(start_paused = true)]
async fn behind_a_service_a_replica_goes_only_when_the_proxies_know_of_the_last_replacement() {
    let service = json!({"kind": "Service", "metadata": {"namespace": "shop", "name": "web"}, "spec": {"selector": {"app": "web"}}});
    let cluster = start(workers_to_do(2).app("shop", "web", &["worker-1"; 3]).pdb("shop", "web", 1).with(service));
    cluster.set_pod_start(seconds(4));
    assert_eq!(Operator::armed(&cluster, brisk()).await.ending().await, Ending::Finished);
    let evicted: Vec<_> =
        cluster.writes().into_iter().filter(|w| w.path.contains("/web-") && w.code == 200).map(|w| w.at).collect();
    let gaps = [evicted[1] - evicted[0], evicted[2] - evicted[1]];
    assert!(gaps.iter().all(|gap| (seconds(5)..seconds(8)).contains(gap)), "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn two_pdbs_on_one_pod_hold_the_run_early() {
    let everything = json!({"kind": "PodDisruptionBudget", "metadata": {"namespace": "shop", "name": "all"}, "spec": {"selector": {}, "maxUnavailable": 1}});
    let cluster =
        start(workers_to_do(2).app("shop", "web", &["worker-1", "worker-2"]).pdb("shop", "web", 1).with(everything));
    says(
        &Operator::armed(&cluster, brisk()).await.hold().await,
        &["cannot be evicted", "PDB shop/all", "PDB shop/web"],
    );
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_comes_back_onto_the_cordoned_node_is_noticed_and_not_chased() {
    let spec = json!({"tolerations": [{"operator": "Exists"}], "nodeSelector": {"kubernetes.io/hostname": "worker-1"}});
    let cluster = start(workers_to_do(1).app_with("shop", "sticky", &["worker-1"], spec));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    assert_eq!(operator.ending().await, Ending::Finished);
    says(&operator.log(), &["came back onto the cordoned node"]);
    assert_eq!(cluster.writes().iter().filter(|write| write.path.contains("/sticky-")).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_single_node_is_upgraded_once_its_downtime_has_been_seen() {
    let anywhere = json!({"tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]});
    let cluster = start(Sample::kubeadm(1, 0, OLD).app_with("shop", "web", &["cp-1", "cp-1"], anywhere));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    let forecast = operator.approval().await.forecast.unwrap();
    assert!(forecast.outage.is_some() && forecast.downtime.iter().any(|down| down.workload.name == "web"));
    assert_eq!(operator.ending().await, Ending::Finished);
    assert_eq!(serving(&cluster.state(), "web"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_someone_uncordons_mid_drain_holds_the_run() {
    let cluster = start(workers_to_do(2).app("shop", "web", &["worker-1", "worker-1", "worker-2", "worker-2"]));
    cluster.set_pod_start(seconds(8));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    let node = operator.approve().await;
    operator.waits_for("another replica").await;
    cluster.edit_node(&node, |node| node.spec.unschedulable = false);
    says(&operator.hold().await, &["uncordoned"]);
    operator.answer(Answer::CheckAgain).await;
    assert_eq!(operator.ending().await, Ending::Finished);
}

#[tokio::test(start_paused = true)]
async fn an_eviction_whose_answer_is_lost_does_not_let_the_next_replica_go() {
    let cluster = start(workers_to_do(2).app("shop", "web", &["worker-1", "worker-1"]));
    cluster.set_pod_start(seconds(6));
    cluster.lose_answer("/web-");
    let fewest = extreme(&cluster, usize::min, |state| serving(state, "web"));
    assert_eq!(Operator::armed(&cluster, brisk()).await.ending().await, Ending::Finished);
    assert_eq!(fewest(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_lax_pdb_does_not_let_the_last_replica_go() {
    let cluster = start(workers_to_do(2).app("shop", "web", &["worker-1", "worker-1"]).pdb("shop", "web", 2));
    let fewest = extreme(&cluster, usize::min, |state| serving(state, "web"));
    assert_eq!(Operator::armed(&cluster, brisk()).await.ending().await, Ending::Finished);
    assert_eq!(fewest(), 1);
}

/// The same operator goes on with the stored settings, changed as by flags.
async fn resumed_with(mut operator: Operator, cluster: &TestCluster, flags: impl FnOnce(&mut RunPolicy)) -> Operator {
    operator.quit().await;
    let mut stored = stored_settings(operator.home.path(), &operator.view().identity).unwrap().unwrap();
    flags(&mut stored.settings.policy);
    let settings = SessionSettings::new(Settings::default(), Some(stored), DrainFlags::default());
    let mut operator = Operator::at(operator.home, cluster, settings, false).await;
    operator.resume().await;
    operator
}

#[tokio::test(start_paused = true)]
async fn a_resumed_run_keeps_the_pods_that_an_approval_spared_and_takes_a_new_mode() {
    let cluster = start(workers_to_do(1));
    for app in ["by-flag", "by-answer", "other"] {
        cluster.apply(json!({"kind": "Pod", "metadata": {"namespace": "own", "name": app, "labels": {"app": app}},
            "spec": {"nodeName": "worker-1"}, "status": {"phase": "Running"}}));
    }
    let mut settings = brisk();
    settings.policy.drain.keep.push("app=by-flag".parse().unwrap());
    let mut operator = Operator::armed(&cluster, settings).await;
    operator.approval().await;
    operator.answer(Answer::Keep("app=by-answer".parse().unwrap())).await;
    for (mode, to_lose) in [(DrainMode::Full, &["other"][..]), (DrainMode::None, &[]), (DrainMode::Full, &["other"])] {
        operator = resumed_with(operator, &cluster, |policy| policy.drain.mode = mode).await;
        let approval = operator.approval().await;
        assert_eq!(approval.consents.iter().map(|consent| consent.workload.name.as_str()).collect::<Vec<_>>(), to_lose);
    }
}

#[tokio::test(start_paused = true)]
async fn an_exemption_must_match_a_pod_is_on_the_approval_and_can_be_ended() {
    let cluster = start(workers_to_do(1));
    cluster.apply(json!({"kind": "Pod", "metadata": {"namespace": "own", "name": "a", "labels": {"app": "a"}},
        "spec": {"nodeName": "worker-1"}, "status": {"phase": "Running"}}));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approval().await;
    let nonsense = Command::Answer { question: operator.question().id, answer: Choice::Keep.answer("lm").unwrap() };
    assert!(operator.refused(nonsense).await.contains("no pod has the labels lm"));
    for (typed, exempt) in [("app=a", Some("app=a")), ("-", None)] {
        operator.approval().await;
        operator.answer(Choice::Keep.answer(typed).unwrap()).await;
        let approval = operator.approval().await;
        let shown = approval
            .warnings
            .iter()
            .find_map(|it| if let Warning::KeptPods(pods) = it { Some(pods.to_string()) } else { None });
        assert_eq!((shown.as_deref(), approval.consents.is_empty()), (exempt, exempt.is_some()), "{typed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_resumed_run_drains_again_when_told_to() {
    let cluster = start(workers_to_do(1));
    let mut operator = Operator::new(&cluster, brisk()).await;
    operator.propose(NEW).await;
    operator.send(Command::Amend(Amendment::Drain(DrainMode::None))).await;
    operator.arm().await;
    let mut operator = resumed_with(operator, &cluster, |_| {}).await;
    assert!(!operator.approval().await.phases.contains(&Phase::Drain));
    let mut operator = resumed_with(operator, &cluster, |policy| policy.drain.mode = DrainMode::Full).await;
    assert!(operator.approval().await.phases.contains(&Phase::Drain));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_its_stateful_set_would_not_make_again_is_not_evicted() {
    let owner = json!([{"kind": "StatefulSet", "name": "db", "controller": true}]);
    let pod = |name: &str, node: &str| {
        let spec = json!({"nodeName": node, "containers": [{"name": "db"}]});
        json!({"kind": "Pod", "metadata": {"namespace": "shop", "name": name, "ownerReferences": owner}, "spec": spec})
    };
    let set = json!({"kind": "StatefulSet", "metadata": {"namespace": "shop", "name": "db"}, "spec": {"replicas": 2}});
    let cluster = start(workers_to_do(1).with(set).with(pod("db-0", "cp-1")).with(pod("db-1", "worker-1")));
    cluster.crash(&crate::model::Key::new("shop", "db-0"));
    says(&Operator::armed(&cluster, brisk()).await.hold().await, &["shop/db-1 would not come back", "shop/db-0"]);
    assert!(evictions(&cluster).is_empty());
}
