//! A node that goes bad is the last one that the run touches, and one that is merely in a busy cluster is not.

use serde_json::json;

use super::operator::*;
use crate::model::{Key, Kind, Mark, Node, Taint, TrafficCheck};
use crate::rehearsal::testing::{Sample, StepScript, TestCluster};
use crate::run::*;

/// With the defaults, and Leases at the real pace.
async fn armed(sample: Sample) -> (TestCluster, Operator) {
    let cluster = start(sample);
    cluster.set_lease_pace(seconds(10));
    let operator = Operator::armed(&cluster, Settings::default()).await;
    (cluster, operator)
}

fn with_web(workers: usize) -> Sample {
    workers_to_do(workers).app("shop", "web", &["worker-2", "worker-2", "worker-3"])
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_dies_in_the_last_second_of_its_soak_is_not_done() {
    let (cluster, mut operator) = armed(workers_to_do(2)).await;
    let node = operator.approve().await;
    operator.waits_for("soak").await;
    pass(29).await;
    cluster.kill_kubelet(&node);
    says(&operator.hold().await, &[&format!("the kubelet on {node} is silent")]);
    assert_eq!((cluster.acts().len(), cordoned(&cluster.state())), (1, vec![node]));
    assert!(
        !operator.question().choices.iter().any(|it| matches!(it, Choice::Defer | Choice::Waive | Choice::SkipDrain))
    );
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_dies_in_a_step_of_the_api_server_alone_is_not_done_even_with_no_soak() {
    let cluster = start(workers_to_do(2));
    cluster.set_lease_pace(seconds(10));
    cluster.edit_steps(|step| (step.proof, step.drains) = (crate::drivers::Proof::ApiServer, false));
    cluster.script("worker-1", StepScript::DoNothing);
    // The probe would stop it first, and the Lease alone has to.
    let mut settings = Settings::default();
    (settings.policy.soak, settings.policy.probe) = (seconds(0), ProbeMode::Off);
    let mut operator = Operator::armed(&cluster, settings).await;
    let node = operator.approve().await;
    while cluster.acts().is_empty() {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    cluster.kill_kubelet(&node);
    says(&operator.hold().await, &["the kubelet on worker-1 is silent"]);
    assert_eq!((cluster.acts().len(), operator.view().run.as_ref().unwrap().nodes_done), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_dies_once_it_is_done_takes_the_hold_and_the_next_one_is_left_alone() {
    let (cluster, mut operator) = armed(with_web(3)).await;
    let first = operator.approve().await;
    operator.approval().await;
    cluster.kill_kubelet(&first);
    pass(25).await;
    says(&operator.hold().await, &[&format!("the kubelet on {first} is silent")]);
    assert_eq!((cluster.acts().len(), cordoned(&cluster.state())), (1, vec![first.clone()]));
    assert_eq!(serving(&cluster.state(), "web"), 3);
    cluster.revive_kubelet(&first);
    pass(12).await;
    operator.answer(Answer::CheckAgain).await;
    assert_eq!((operator.ending().await, cluster.acts().len()), (Ending::Finished, 3));
}

#[tokio::test(start_paused = true)]
async fn replacements_that_fail_on_the_upgraded_node_go_back_to_sound_ones() {
    let (cluster, mut operator) = armed(with_web(3)).await;
    cluster.fail_on_version("web", NEW);
    let fewest = extreme(&cluster, usize::min, |state| serving(state, "web"));
    let first = operator.approve().await;
    says(&operator.hold().await, &[&format!("shop/web fails on upgraded node {first}")]);
    pass(5).await;
    let state = cluster.state();
    assert_eq!((cluster.acts(), cordoned(&state)), (vec![first.clone()], vec![first]));
    assert!(!state.nodes.iter().any(|node| Mark::Avoid.is_on(node)));
    assert_eq!((fewest(), serving(&state, "web")), (2, 3));

    operator.answer(Answer::CheckAgain).await;
    says(&operator.hold().await, &["shop/web"]);
    assert_eq!(cluster.acts().len(), 1, "evicting the failing pod has proved nothing");
    cluster.stop_failing("web");
    operator.answer(Answer::CheckAgain).await;
    assert_eq!(operator.ending().await, Ending::Finished);
}

#[tokio::test(start_paused = true)]
async fn a_daemon_set_of_any_namespace_must_serve_again() {
    let nodes = ["worker-1".to_owned(), "worker-2".to_owned()];
    let plain = json!({"hostNetwork": false, "priorityClassName": null});
    let sample =
        workers_to_do(2).daemon_set("edge", "ingress", "ingress:1", &nodes).patch_pods("edge", json!({"spec": plain}));
    let (cluster, mut operator) = armed(sample).await;
    cluster.fail_on_version("ingress", NEW);
    says(&operator.hold().await, &["edge/ingress fails on worker-1"]);
    assert_eq!(cluster.acts(), ["worker-1"]);
}

#[tokio::test(start_paused = true)]
async fn traffic_counts_only_where_it_passed_before_the_step() {
    let (cluster, mut operator) = armed(workers_to_do(3)).await;
    ["cp-1", "worker-1", "worker-2", "worker-3"]
        .iter()
        .for_each(|node| cluster.break_traffic(node, &[TrafficCheck::Dns]));
    operator.approve().await;
    let second = operator.approve().await;
    operator.waits_for("the step").await;
    cluster.break_traffic(&second, &[TrafficCheck::Dns, TrafficCheck::Service]);
    says(&operator.hold().await, &[&format!("pods on {second} cannot reach a Service after")]);
    assert_eq!((cluster.acts().len(), cordoned(&cluster.state())), (2, vec![second]));
    assert!(cluster.state().probes.is_empty());
}

#[tokio::test(start_paused = true)]
async fn dns_that_breaks_everywhere_between_two_nodes_is_no_first_result() {
    let (cluster, mut operator) = armed(workers_to_do(3)).await;
    operator.approve().await;
    operator.approval().await;
    ["cp-1", "worker-1", "worker-2", "worker-3"]
        .iter()
        .for_each(|node| cluster.break_traffic(node, &[TrafficCheck::Dns]));
    says(&operator.hold().await, &["cannot reach cluster DNS"]);
    assert!(cluster.acts().len() == 1 && cordoned(&cluster.state()).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_never_answers_costs_the_run_once() {
    let took = async |silenced: bool| {
        let cluster = start(workers_to_do(5));
        let mut settings = brisk();
        if silenced {
            cluster.silence_probes()
        } else {
            settings.policy.probe = ProbeMode::Off
        }
        let began = tokio::time::Instant::now();
        let mut operator = Operator::armed(&cluster, settings).await;
        assert_eq!(operator.ending().await, Ending::Finished);
        assert_eq!(operator.log().contains("the traffic probe was not run"), silenced);
        assert!(cluster.state().probes.is_empty());
        began.elapsed()
    };
    let cost = took(true).await - took(false).await;
    assert!(seconds(10) < cost && cost <= seconds(30), "{cost:?}");
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_passes_nothing_on_hides_nothing() {
    let (cluster, mut operator) = armed(workers_to_do(2)).await;
    let node = operator.approve().await;
    operator.waits_for("soak").await;
    cluster.stall_pod_watches(true);
    cluster.crashloop(&node);
    says(&operator.hold().await, &["kube-flannel"]);
    assert_eq!(cluster.acts().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_has_healed_is_not_excused_when_it_comes_back() {
    let cluster = start(workers_to_do(2).crashloop("cp-1", &["old trouble"]));
    let mut settings = brisk();
    settings.policy.waivers = vec!["system-pod-failing".parse().unwrap()];
    let mut operator = Operator::armed(&cluster, settings).await;
    operator.approve().await;
    operator.approval().await;
    cluster.heal(&cluster.crashloop("cp-1"));
    pass(65).await;
    cluster.crashloop("cp-1");
    pass(1).await;
    says(&operator.hold().await, &["kube-flannel"]);
    assert_eq!(cluster.acts().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_application_that_the_new_api_server_breaks_holds_the_run_before_any_worker() {
    let (cluster, mut operator) = armed(Sample::kubeadm(1, 2, OLD).app("shop", "operator", &["worker-1"])).await;
    operator.approve().await;
    operator.waits_for("soak").await;
    cluster.crash(&pod_of(&cluster.state(), "operator"));
    says(&operator.hold().await, &["shop/operator crashes everywhere"]);
    assert_eq!(cluster.acts(), ["cp-1"]);
    operator.answer(Answer::Waive { reason: "it is being replaced".into() }).await;
    assert_eq!(operator.ending().await, Ending::Finished);
}

fn delete_node(cluster: &TestCluster, name: &str) {
    cluster.state().pods_on(name).for_each(|pod| cluster.remove(Kind::Pod, &pod.metadata.key()));
    cluster.remove(Kind::Node, &Key::new("", name));
}

#[tokio::test(start_paused = true)]
async fn one_upgraded_node_may_be_deleted_and_two_in_a_row_may_not() {
    for (deleted, holds) in [(&[1, 3][..], false), (&[1, 2], true)] {
        let (cluster, mut operator) = armed(workers_to_do(5)).await;
        for turn in 0..=deleted[1] {
            let node = operator.approve().await;
            operator.waits_for("soak").await;
            if deleted.contains(&turn) {
                delete_node(&cluster, &node);
                pass(1).await;
            }
        }
        if holds {
            says(&operator.hold().await, &["were deleted after their steps"]);
            assert_eq!(cluster.acts().len(), 3);
        } else {
            assert_eq!(operator.ending().await, Ending::Finished);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_steering_taint_is_said_once_and_holds_nothing() {
    let (cluster, mut operator) = armed(workers_to_do(2)).await;
    operator.approval().await;
    cluster.refuse("PATCH /api/v1/nodes/worker-2", 403, 1);
    assert_eq!(operator.ending().await, Ending::Finished);
    assert_eq!(operator.log().matches("goes on without steering").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_comes_back_unable_to_take_its_pods_is_not_done() {
    type Damage = fn(&mut Node);
    let damages: [(Damage, &str); 4] = [
        (
            |node| node.status.allocatable = node.status.allocatable.with("memory", "160Mi".parse().ok()),
            "1% of its allocatable memory",
        ),
        (
            |node| node.spec.taints = vec![Taint::new("cloud/uninitialized", "NoSchedule")].into(),
            "taint cloud/uninitialized",
        ),
        (|node| node.metadata.labels = node.metadata.labels.with("edge", None), "label edge, which shop/gate needs"),
        (
            |node| node.status.allocatable = node.status.allocatable.with("example.test/gpu", None),
            "no example.test/gpu",
        ),
    ];
    for ((damage, words), is_late) in damages.into_iter().flat_map(|damage| [(damage, false), (damage, true)]) {
        let allocatable = json!({"example.test/gpu": "1", "memory": "16000Mi"});
        let equipped = json!({"metadata": {"labels": {"edge": "yes"}}, "status": {"allocatable": allocatable}});
        let sample = workers_to_do(2).patch("Node", "worker-1", equipped.clone()).patch("Node", "worker-2", equipped);
        let selector = json!({"nodeSelector": {"edge": "yes"}});
        let cluster = start(sample.app_with("shop", "gate", &["worker-1", "worker-2"], selector));
        let mut operator = Operator::armed(&cluster, brisk()).await;
        let node = operator.approve().await;
        if is_late {
            operator.approval().await;
        } else {
            operator.waits_for("the step").await;
        }
        cluster.edit_node(&node, damage);
        pass(1).await;
        says(&operator.hold().await, &[&format!("{node} has come back"), words]);
        assert_eq!((cluster.acts().len(), cordoned(&cluster.state())), (1, vec![node]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_replacement_that_never_starts_is_the_cause_and_not_the_pdb_that_it_starves() {
    let sample = workers_to_do(2).app("shop", "web", &["worker-1", "worker-2", "worker-2", "worker-2"]);
    let (cluster, mut operator) = armed(sample.pdb("shop", "web", 1)).await;
    let first = operator.approve().await;
    operator.approval().await;
    cluster.set_pod_start(seconds(100_000));
    says(operator.hold().await.lines().next().unwrap(), &["shop/web", &format!("upgraded node {first}")]);
    assert!(cluster.acts().len() == 1 && !operator.question().choices.contains(&Choice::SkipDrain));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_works_on_an_old_node_and_keeps_failing_on_the_upgraded_one_holds_the_run() {
    let (cluster, mut operator) = armed(workers_to_do(2)).await;
    let first = operator.approve().await;
    let second = operator.approval().await.step.node.unwrap().name;
    let pod = |name: &str, node: &str, status| {
        let owner = json!([{"kind": "Job", "name": "etl", "controller": true}]);
        let metadata = json!({"namespace": "shop", "name": name, "ownerReferences": owner, "creationTimestamp": cluster.state().now});
        cluster.apply(json!({"kind": "Pod", "metadata": metadata, "spec": {"nodeName": node}, "status": status}));
    };
    pod("etl-a", &second, json!({"phase": "Succeeded"}));
    ["etl-b", "etl-c"].into_iter().for_each(|name| pod(name, &first, json!({"phase": "Failed"})));
    pass(1).await;
    says(&operator.hold().await, &[&format!("shop/etl keeps failing on upgraded node {first}")]);
    assert_eq!(cluster.acts().len(), 1);
    operator.answer(Answer::Waive { reason: "it is retired".into() }).await;
    assert_eq!(operator.ending().await, Ending::Finished);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_the_next_ones_probe_cannot_reach_is_probed_again() {
    let (cluster, mut operator) = armed(workers_to_do(3)).await;
    let first = operator.approve().await;
    operator.approve().await;
    operator.waits_for("the step").await;
    cluster.break_traffic(&first, &[TrafficCheck::Pod]);
    says(&operator.hold().await, &[&format!("pods on {first} cannot reach a pod")]);
    assert_eq!((cluster.acts().len(), cordoned(&cluster.state())), (2, vec![first]));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_goes_back_to_its_old_version_holds_the_run_at_once() {
    let (cluster, mut operator) = armed(workers_to_do(2)).await;
    let first = operator.approve().await;
    operator.approval().await;
    cluster.edit_node(&first, |node| node.status.node_info.kubelet_version = OLD.into());
    pass(1).await;
    says(&operator.hold().await, &[&format!("{first} has gone back to {OLD}")]);
    operator.answer(Answer::Retry { typed: String::new() }).await;
    assert_eq!((operator.ending().await, cluster.acts().len()), (Ending::Finished, 3));
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_a_killed_process_never_showed_is_shown_by_the_next() {
    let (cluster, mut operator) = armed(with_web(3)).await;
    cluster.fail_on_version("web", NEW);
    let first = operator.approve().await;
    operator.approve().await;
    operator.waits_for("shop/web fails on upgraded node").await;
    cluster.refuse(&format!("PATCH /api/v1/nodes/{first}"), 503, 3);
    operator.waits_for("the cordon").await;
    let mut operator = operator.restart().await;
    operator.resume().await;
    says(&operator.hold().await, &[&format!("shop/web fails on upgraded node {first}")]);
    assert!(!operator.log().contains("uncordon"), "{}", operator.log());
    assert_eq!(cordoned(&cluster.state()), [first]);
}

#[tokio::test(start_paused = true)]
async fn a_single_replica_stays_until_the_others_have_passed_their_test() {
    let sample = workers_to_do(2).app("shop", "web", &["worker-2", "worker-2"]).app("shop", "db", &["worker-2"]);
    let (cluster, mut operator) = armed(sample).await;
    let fewest = extreme(&cluster, usize::min, |state| serving(state, "db"));
    operator.approve().await;
    operator.approval().await;
    cluster.set_pod_start(seconds(40));
    assert_eq!(operator.approve().await, "worker-2");
    pass(35).await;
    let evicted = |app| evictions(&cluster).iter().filter(|pod| pod.starts_with(app)).count();
    assert_eq!((evicted("web"), evicted("db"), fewest()), (1, 0, 1), "{}", operator.log());
    cluster.set_pod_start(seconds(1));
    assert_eq!(operator.ending().await, Ending::Finished);
}

#[tokio::test(start_paused = true)]
async fn the_last_nodes_traffic_is_probed_again_once_its_result_is_old() {
    let (cluster, mut operator) = armed(with_web(3)).await;
    let first = operator.approve().await;
    operator.approval().await;
    let evicted = evictions(&cluster).len();
    cluster.break_traffic(&first, &[TrafficCheck::Dns]);
    pass(60).await;
    says(&operator.hold().await, &[&format!("pods on {first} cannot reach cluster DNS")]);
    assert_eq!((cluster.acts().len(), evictions(&cluster).len()), (1, evicted));
    assert_eq!(cordoned(&cluster.state()), [first]);
}

/// A run of the CronJob `backup` that has ended, in place of its last run with that result.
fn run_backup(cluster: &TestCluster, node: &str, succeeds: bool) {
    let state = cluster.state();
    let (end, phase) = if succeeds { ("Complete", "Succeeded") } else { ("Failed", "Failed") };
    for job in state.jobs.iter().filter(|job| job.status.conditions.is_true(end)) {
        cluster.remove(Kind::Job, &job.metadata.key());
        cluster.remove(Kind::Pod, &job.metadata.key());
    }
    let name = format!("backup-{}", state.now.as_second());
    let owned_by = |kind: &str, owner: &str| {
        json!({"namespace": "shop", "name": name, "creationTimestamp": state.now,
               "ownerReferences": [{"kind": kind, "name": owner, "controller": true}]})
    };
    let (pod, job) = (owned_by("Job", &name), owned_by("CronJob", "backup"));
    cluster.apply(json!({"kind": "Pod", "metadata": pod, "spec": {"nodeName": node}, "status": {"phase": phase}}));
    cluster.apply(json!({"kind": "Job", "metadata": job, "status": {"conditions": [{"type": end, "status": "True"}]}}));
}

/// Each run is on the upgraded node or on the old one, and succeeds or not.
async fn after_backups(runs: &[(bool, bool)]) -> (TestCluster, Operator) {
    let (cluster, mut operator) = armed(workers_to_do(2)).await;
    let upgraded = operator.approve().await;
    let old = operator.approval().await.step.node.unwrap().name;
    for (is_on_upgraded, succeeds) in runs {
        run_backup(&cluster, if *is_on_upgraded { &upgraded } else { &old }, *succeeds);
        pass(5).await;
    }
    (cluster, operator)
}

#[tokio::test(start_paused = true)]
async fn a_cron_job_that_fails_twice_on_the_new_version_holds_the_run_until_it_has_worked_there() {
    let (cluster, mut operator) = after_backups(&[(false, true), (true, false), (true, false), (false, true)]).await;
    says(&operator.hold().await, &["CronJob shop/backup keeps failing on upgraded node"]);
    operator.answer(Answer::CheckAgain).await;
    says(&operator.hold().await, &["CronJob shop/backup"]);
    assert_eq!(cluster.acts().len(), 1);
    run_backup(&cluster, &cordoned(&cluster.state())[0], true);
    pass(2).await;
    operator.answer(Answer::CheckAgain).await;
    assert_eq!(operator.ending().await, Ending::Finished);
}

#[tokio::test(start_paused = true)]
async fn a_cron_job_that_fails_by_chance_or_always_does_not_hold_the_run() {
    let (works, fails) = (true, false);
    for runs in [
        &[(false, works), (true, fails)][..],
        &[(false, works), (true, works), (true, fails), (true, fails)],
        &[(false, works), (false, fails), (true, fails), (true, fails)],
        &[(true, fails), (true, fails)],
    ] {
        let (_cluster, mut operator) = after_backups(runs).await;
        assert_eq!(operator.ending().await, Ending::Finished, "{runs:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiver_is_not_told_as_a_pass() {
    let (cluster, mut operator) = armed(with_web(3)).await;
    cluster.fail_on_version("web", NEW);
    let first = operator.approve().await;
    operator.hold().await;
    operator.answer(Answer::CheckAgain).await;
    says(&lines(&operator.approval().await.warnings), &[&first, "shop/web has not served on it since"]);
    assert!(!operator.question().choices.contains(&Choice::ApproveNext));
    operator.hold().await;
    operator.answer(Answer::Waive { reason: "it is being replaced".into() }).await;
    says(&lines(&operator.approval().await.warnings), &[&first, "that was waived"]);
    assert!(!operator.question().choices.contains(&Choice::ApproveNext));
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_drain_would_not_test_a_suspect_workload_is_not_cordoned() {
    let sample = workers_to_do(5).app("shop", "web", &["worker-2"]);
    let (cluster, mut operator) = armed(sample).await;
    cluster.fail_on_version("web", NEW);
    operator.hold().await;
    operator.answer(Answer::CheckAgain).await;
    let next = operator.approval().await.step.node.unwrap().name;
    let host = cluster.state().pods.get(&pod_of(&cluster.state(), "web")).unwrap().spec.node_name.clone();
    if next == host {
        operator.answer(Answer::Defer).await;
    }
    let most_out = extreme(&cluster, usize::max, |state| cordoned(state).len());
    says(&operator.hold().await, &["shop/web failed on", "has not served on an upgraded node since"]);
    assert_eq!(most_out(), 0);
}
