//! Storage, load balancers, other controllers and change windows.

use serde_json::json;

use super::operator::*;
use crate::model::marks::{NO_LOAD_BALANCER, NO_SCALE_DOWN};
use crate::model::{Key, Kind, Mark, Role, Timestamp, kured};
use crate::plan::DrainMode;
use crate::rehearsal::testing::Sample;
use crate::run::*;

#[tokio::test(start_paused = true)]
async fn the_step_waits_for_the_evicted_pods_volume_to_detach() {
    let attachment = |name: &str| {
        json!({"kind": "VolumeAttachment", "metadata": {"name": name},
        "spec": {"nodeName": "worker-1", "source": {"persistentVolumeName": name}}, "status": {"attached": true}})
    };
    let sample = workers_to_do(1)
        .app_with("shop", "db", &["worker-1"], json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}))
        .with(json!({"kind": "PersistentVolumeClaim", "metadata": {"namespace": "shop", "name": "data"}, "spec": {"volumeName": "pv-1"}}))
        .with(json!({"kind": "PersistentVolume", "metadata": {"name": "pv-1"}}))
        .with(attachment("pv-1"))
        .with(attachment("a-daemon-sets"));
    let cluster = start(sample);
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approve().await;
    operator.waits_for("pv-1 to detach").await;
    pass(10).await;
    assert!(cluster.acts().is_empty());
    cluster.remove(Kind::VolumeAttachment, &Key::new("", "pv-1"));
    assert_eq!(operator.ending().await, Ending::Finished);
}

#[tokio::test(start_paused = true)]
async fn a_node_leaves_its_load_balancers_before_the_drain_and_is_back_for_the_soak() {
    let cluster = start(workers_to_do(1));
    let mut settings = brisk();
    settings.policy.load_balancer_wait = seconds(20);
    let mut operator = Operator::armed(&cluster, settings).await;
    let excluded = || cluster.state().node("worker-1").unwrap().metadata.labels.has(NO_LOAD_BALANCER);
    operator.approve().await;
    pass(18).await;
    assert!(excluded() && cordoned(&cluster.state()).is_empty());
    operator.waits_for("soak").await;
    assert!(!excluded());
}

#[tokio::test(start_paused = true)]
async fn pods_are_steered_to_nodes_that_are_done() {
    let cluster = start(workers_to_do(3));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    let done = operator.approve().await;
    let in_progress = operator.approve().await;
    operator.waits_for("the step").await;
    let state = cluster.state();
    let avoided: Vec<_> =
        state.nodes.iter().filter(|node| Mark::Avoid.is_on(node)).map(|node| node.name().to_string()).collect();
    assert!(avoided.len() == 1 && !avoided.contains(&done) && !avoided.contains(&in_progress), "{avoided:?}");
}

#[tokio::test(start_paused = true)]
async fn with_no_drain_the_pods_keep_running_and_the_approval_warns_of_a_new_minor() {
    let cluster = start(workers_to_do(2).app("shop", "web", &["worker-1", "worker-2"]));
    let mut settings = brisk();
    settings.policy.drain.mode = DrainMode::None;
    let mut operator = Operator::armed(&cluster, settings).await;
    says(&lines(&operator.approval().await.warnings), &["asks for a drain"]);
    assert_eq!(operator.ending().await, Ending::Finished);
    assert!(!cluster.writes().iter().any(|write| touches_a_pod(&write.path)));
}

#[tokio::test(start_paused = true)]
async fn an_exemption_warns_of_a_new_minor_only_where_it_keeps_a_pod() {
    let cluster = start(workers_to_do(2).app("shop", "wiki", &["worker-2"]));
    let mut settings = brisk();
    settings.policy.drain.keep = vec!["app=wiki".parse().unwrap()];
    let mut operator = Operator::armed(&cluster, settings).await;
    for _ in 0..2 {
        let approval = operator.approval().await;
        let keeps_one = approval.step.node.as_ref().unwrap().name == "worker-2";
        assert_eq!(approval.warnings.contains(&Warning::NewMinorWithoutDrain), keeps_one);
        operator.approve().await;
    }
}

#[tokio::test(start_paused = true)]
async fn kured_and_the_autoscaler_are_held_off_and_let_go() {
    let program = |kind: &str, name: &str| {
        json!({"kind": kind, "metadata": {"namespace": "kube-system", "name": name},
        "spec": { "template": {"spec": {"containers": [{"name": name, "image": format!("example.test/{name}:1")}]}}}})
    };
    let cluster =
        start(workers_to_do(2).with(program("DaemonSet", "kured")).with(program("Deployment", "cluster-autoscaler")));
    let mut rebooting = program("DaemonSet", "kured");
    rebooting["metadata"]["annotations"] = json!({kured::LOCK: r#"{"nodeID":"worker-2"}"#});
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approval().await;
    cluster.apply(rebooting);
    pass(1).await;
    let node = operator.approve().await;
    operator.waits_for("kured's lock, which worker-2 holds").await;
    cluster.apply(program("DaemonSet", "kured"));
    operator.waits_for("the step").await;
    let lock = || cluster.state().daemon_sets.find("kube-system", "kured").unwrap().metadata.annotations.clone();
    assert!(lock().has(kured::LOCK) && cluster.state().node(&node).unwrap().metadata.annotations.has(NO_SCALE_DOWN));
    assert_eq!(operator.ending().await, Ending::Finished);
    assert!(lock().is_empty() && cluster.state().nodes.iter().all(|node| node.metadata.annotations.is_empty()));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_allows_its_scale_down_is_protected_while_in_progress_and_allows_it_again() {
    let autoscaler = json!({"kind": "Deployment", "metadata": {"namespace": "kube-system", "name": "cluster-autoscaler"},
        "spec": {"template": {"spec": {"containers": [{"name": "main", "image": "example.test/cluster-autoscaler:1"}]}}}});
    let cluster = start(workers_to_do(1).with(autoscaler));
    let allowed = crate::model::Labels::default().with(NO_SCALE_DOWN, Some("false".into()));
    cluster.edit_node("worker-1", |node| node.metadata.annotations = allowed.clone());
    let annotations = || cluster.state().node("worker-1").unwrap().metadata.annotations.clone();
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approve().await;
    operator.waits_for("the step").await;
    assert!(annotations().is(NO_SCALE_DOWN, "true"));
    assert_eq!((operator.ending().await, annotations()), (Ending::Finished, allowed));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_someone_else_takes_out_holds_our_next_cordon() {
    let cluster = start(workers_to_do(2));
    let mut operator = Operator::armed(&cluster, brisk()).await;
    operator.approval().await;
    cluster.edit_node("cp-1", |node| node.spec.unschedulable = true);
    pass(1).await;
    says(&operator.hold().await, &["cp-1 to be back in service"]);
    assert_eq!(cordoned(&cluster.state()), ["cp-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_bound_pauses_the_run_with_no_trace_and_resume_takes_the_rest() {
    let cluster = start(Sample::kubeadm(1, 2, OLD));
    let mut settings = brisk();
    settings.policy.scope.only = vec![Only::Role(Role::ControlPlane)];
    let mut operator = Operator::armed(&cluster, settings).await;
    assert!(matches!(operator.ending().await, Ending::Paused(_)));
    let state = cluster.state();
    assert!(cluster.acts() == ["cp-1"] && marked(&state).is_empty());
    assert!(state.leases.iter().all(|lease| lease.spec.holder_identity.is_empty()));

    let pod = cluster.crashloop("cp-1");
    let mut operator = Operator::at(operator.home.clone(), &cluster, Settings::default(), false).await;
    says(&lines(&operator.view().unfinished.as_ref().unwrap().changes), &["kube-flannel"]);
    operator.resume().await;
    says(&operator.hold().await, &["kube-flannel"]);
    cluster.heal(&pod);
    pass(1).await;
    operator.answer(Answer::CheckAgain).await;
    assert_eq!((operator.ending().await, cluster.acts().len()), (Ending::Finished, 3));
}

#[tokio::test(start_paused = true)]
async fn no_node_starts_that_would_not_finish_in_time() {
    let cluster = start(workers_to_do(4));
    let mut settings = brisk();
    settings.policy.soak = seconds(30);
    settings.policy.scope.until = Some(Timestamp::now() + seconds(100));
    let began = tokio::time::Instant::now();
    let mut operator = Operator::armed(&cluster, settings).await;
    operator.approve().await;
    operator.approval().await;
    let run = operator.view().run.clone().unwrap();
    assert!(run.out_of_time_in.is_some() && run.out_of_time_in == run.steps[2].starts_in, "it is foreseen");
    assert!(matches!(operator.ending().await, Ending::Paused(_)));
    assert!(began.elapsed() < seconds(100) && cluster.acts().len() == 2 && marked(&cluster.state()).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_roll_restarts_every_node_once() {
    let cluster = start(Sample::kubeadm(1, 2, OLD));
    let mut operator = Operator::new(&cluster, brisk()).await;
    operator.send(Command::Propose(None)).await;
    operator.proposal().await;
    operator.arm().await;
    assert_eq!((operator.ending().await, cluster.acts().len()), (Ending::Finished, 3));
}

#[tokio::test(start_paused = true)]
async fn a_cluster_with_none_of_these_systems_meets_none_of_this() {
    let cluster = start(workers_to_do(2).app("shop", "web", &["worker-1", "worker-2"]));
    let mut operator = Operator::new(&cluster, brisk()).await;
    let proposal = operator.propose(NEW).await;
    assert_eq!((&proposal.offers, proposal.consents.len(), proposal.asks.as_ref()), (&Offers::default(), 0, None));
    operator.arm().await;
    assert!(operator.approval().await.warnings.is_empty());
    assert_eq!(operator.ending().await, Ending::Finished);
    let log = operator.log();
    assert_eq!(log.matches("approved").count(), 2);
    for words in ["storage", "kured", "load balancer", "detach", "hook"] {
        assert!(!log.contains(words), "{words} in {log}");
    }
}
