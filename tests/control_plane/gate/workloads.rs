//! Nodes that look sound, and cannot carry their work.

use serde_json::json;

use super::scene::{
    deploy_across, deploy_on, let_pods_age, on_each_worker, only_on, pods_of, ready_on, scale, steered_from,
    unattended, wait_for_ready, with_workers,
};
use super::transcript::{holds_after, stops_after};
use crate::runs::SlowStep;
use crate::support::{Fault, On, key_of, objects};

fn an_ingress_that_fails_on_upgraded_nodes_holds_the_first(workers: usize, fault: Fault) {
    let cluster = with_workers(workers);
    cluster.deploy(&on_each_worker("edge", "ingress"));
    cluster.kubelets.fail("edge/ingress", fault, On::Upgraded);
    let_pods_age(&cluster, 1);
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());

    let running = operator.spawn(&unattended(&step, "1s", &["--verify-timeout", "30s"]));
    holds_after(&cluster, running, &["worker-1"]).blames(&["edge/ingress", "worker-1"]);
    assert_eq!(cluster.api.cordoned(), ["worker-1"]);
    assert_eq!(ready_on(&cluster, "ingress").len(), workers - 1);
}

#[test]
fn a_daemon_set_outside_kube_system_that_cannot_start_holds_the_first_node() {
    an_ingress_that_fails_on_upgraded_nodes_holds_the_first(3, Fault::CannotStart);
}

#[test]
fn a_daemon_set_outside_kube_system_that_stays_unready_holds_the_first_node() {
    an_ingress_that_fails_on_upgraded_nodes_holds_the_first(3, Fault::NeverReady);
}

#[test]
fn a_crashloop_holds_the_run_with_no_healthy_pod_left_on_the_old_version() {
    an_ingress_that_fails_on_upgraded_nodes_holds_the_first(1, Fault::CrashLoop);
}

#[test]
fn one_replica_that_was_crashing_at_arming_does_not_excuse_the_others() {
    let cluster = with_workers(3);
    deploy_across(&cluster, &["worker-1", "worker-2", "worker-3"], &objects::deployment("shop", "web", 3));
    let pods = pods_of(&cluster, "web");
    let sick = key_of(pods.iter().find(|pod| pod["spec"]["nodeName"] == "worker-3").unwrap());
    cluster.kubelets.fail(&sick, Fault::CrashLoop, On::EveryNode);
    cluster.kubelets.fail("shop/web", Fault::CannotStart, On::Upgraded);
    wait_for_ready(&cluster, "web", 2);
    let (operator, step) = (cluster.operator(), SlowStep::new(&cluster));

    let mut running = operator.spawn(&unattended(&step.line, "1s", &[]));
    running.wait_for("armed");
    cluster.kubelets.heal_pods(&sick);
    running.wait_until("the first step", |_| !step.begun().is_empty());
    wait_for_ready(&cluster, "web", 3);
    step.release();
    holds_after(&cluster, running, &["worker-1"]).blames(&["shop/web", "worker-1"]);
    wait_for_ready(&cluster, "web", 3);
}

#[test]
fn what_broke_on_the_canary_during_a_pause_is_not_taken_for_the_baseline() {
    let cluster = with_workers(3);
    deploy_across(&cluster, &["worker-2", "worker-3"], &objects::deployment("shop", "web", 2));
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());
    operator.run(&unattended(&step, "1s", &["--only", "kubernetes.io/hostname=worker-1"])).exits(0).says("paused");

    only_on(&cluster, "worker-1", || {
        scale(&cluster, "web", 4);
        wait_for_ready(&cluster, "web", 4);
    });
    cluster.kubelets.fail("shop/web", Fault::CrashLoop, On::Upgraded);
    wait_for_ready(&cluster, "web", 2);

    stops_after(&cluster, operator.spawn(&["resume", "--yes"]), &["worker-1"]).says("shop/web");
    let ready = ready_on(&cluster, "web");
    assert!(ready.contains(&"worker-2".into()) && ready.contains(&"worker-3".into()), "{ready:?}");
}

#[test]
fn pods_that_crash_on_the_first_worker_stop_the_second_before_its_step_and_go_back_to_sound_nodes() {
    let cluster = with_workers(3);
    deploy_across(&cluster, &["worker-2", "worker-3"], &objects::deployment("shop", "web", 2));
    cluster.kubelets.fail("shop/web", Fault::CrashLoop, On::Upgraded);
    let (observer, operator, step) = (cluster.observe(), cluster.operator(), cluster.kubelets.upgrade_command());

    let running = operator.spawn(&unattended(&step, "1s", &[]));
    holds_after(&cluster, running, &["worker-1"]).blames(&["shop/web", "worker-1"]);
    assert_eq!(cluster.api.cordoned(), ["worker-1"]);
    assert_eq!(steered_from(&cluster), [""; 0]);
    wait_for_ready(&cluster, "web", 2);
    assert_eq!((observer.most_cordoned().len(), observer.fewest_ready("web")), (1, 1));
}

fn a_job_that_is_moved_to_the_upgraded_node_stops_the_run(fault: Fault, back_off_limit: u32) {
    let cluster = with_workers(2);
    let pod = objects::deployment("shop", "etl", 1)["spec"]["template"].clone();
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"namespace": "shop", "name": "etl"},
                     "spec": {"backoffLimit": back_off_limit, "template": pod}});
    only_on(&cluster, "worker-2", || {
        cluster.api.create(&objects::with_pod(job, json!({"spec": {"restartPolicy": "Never"}})));
        wait_for_ready(&cluster, "etl", 1);
    });
    cluster.kubelets.fail("shop/etl", fault, On::Upgraded);
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());

    let running = operator.spawn(&unattended(&step, "1s", &["--verify-timeout", "60s"]));
    holds_after(&cluster, running, &["worker-1"]).blames(&["shop/etl", "worker-1"]);
    assert_eq!(cluster.api.cordoned(), ["worker-1"]);
}

#[test]
fn a_job_whose_next_try_waits_out_a_back_off_is_awaited() {
    a_job_that_is_moved_to_the_upgraded_node_stops_the_run(Fault::Exit(1), 6);
}

#[test]
fn a_job_that_fails_for_good_at_its_first_try_on_the_new_version_holds_the_run() {
    a_job_that_is_moved_to_the_upgraded_node_stops_the_run(Fault::Exit(1), 1);
}

#[test]
fn a_replica_that_has_lapsed_on_the_new_version_must_outlast_its_good_spell() {
    let cluster = with_workers(3);
    deploy_on(&cluster, "worker-2", &objects::deployment("shop", "web", 1));
    let_pods_age(&cluster, 10);
    cluster.api.set_cordon("worker-3", true);
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());

    let mut running = operator.spawn(&unattended(&step, "15s", &["--verify-timeout", "100s"]));
    running.wait_for("worker-2: soak");
    cluster.kubelets.fail("shop/web", Fault::NeverReady, On::Upgraded);
    running.wait_for("shop/web fails on upgraded node worker-1");
    cluster.kubelets.heal();
    std::thread::sleep(std::time::Duration::from_secs(40));
    cluster.kubelets.fail("shop/web", Fault::NeverReady, On::Upgraded);
    holds_after(&cluster, running, &["worker-1", "worker-2"]).blames(&["shop/web", "worker-1"]);
}

#[test]
fn a_job_that_cannot_start_on_the_new_version_holds_the_run() {
    a_job_that_is_moved_to_the_upgraded_node_stops_the_run(Fault::CannotStart, 6);
}
