//! What a run did not cause and would not deepen does not stop it.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use serde_json::json;

use super::operators::Pool;
use super::scene::{
    attended, collect_orphans, deploy_across, forbid, let_pods_age, meanwhile, node_updates, on_the_server, only_on,
    pods_of, scale, take_away, unattended, wait_for_ready, with_workers,
};
use super::transcript::Dialogue;
use crate::runs::{SlowStep, marks};
use crate::support::{Fault, On, key_of, objects, wait_until};

/// A needless hold comes this soon, and not after ten minutes.
const IMPATIENT: [&str; 2] = ["--verify-timeout", "45s"];

#[test]
fn a_deployment_that_scales_down_to_its_pdb_on_a_node_that_is_not_drained() {
    let cluster = with_workers(1);
    cluster.deploy(&on_the_server(objects::deployment("shop", "web", 3)));
    cluster.protect(&objects::pdb("shop", "web", json!({"minAvailable": 2})));
    let (operator, step) = (cluster.operator(), SlowStep::new(&cluster));

    let mut running = operator.spawn(&unattended(&step.line, "5s", &IMPATIENT));
    running.wait_until("the step", |_| !step.begun().is_empty());
    scale(&cluster, "web", 2);
    wait_for_ready(&cluster, "web", 2);
    step.release();
    running.finish().exits(0);
}

#[test]
fn a_spot_node_that_is_deleted_in_its_soak() {
    let cluster = with_workers(2);
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());

    let mut running = operator.spawn(&unattended(&step, "10s", &IMPATIENT));
    running.wait_for("worker-1: soak");
    take_away(&cluster, "worker-1");
    meanwhile(Duration::from_secs(20), || collect_orphans(&cluster), || running.finish()).exits(0);
    assert_eq!(cluster.kubelets.stepped(), ["worker-1", "worker-2"]);
}

#[test]
fn a_custom_resource_that_is_scaled_down() {
    let cluster = with_workers(2);
    Pool::define(&cluster);
    let pool = Pool::new(&cluster, "cache", json!({}));
    Pool::tend(&[&pool], || {
        only_on(&cluster, "worker-1", || {
            pool.scale(4);
            wait_for_ready(&cluster, "cache", 4);
        });
        let (operator, step) = (cluster.operator(), SlowStep::new(&cluster));

        let mut running = operator.spawn(&unattended(&step.line, "1s", &IMPATIENT));
        running.wait_until("the first step", |_| !step.begun().is_empty());
        pool.scale(3);
        wait_until("three pods", || pods_of(&cluster, "cache").len() == 3);
        step.release();
        running.finish().exits(0);
        assert_eq!(cluster.kubelets.stepped(), ["worker-1", "worker-2"]);
    });
}

#[test]
fn one_replica_of_twenty_at_a_time_that_is_unready_for_a_moment_on_another_node() {
    let cluster = with_workers(2);
    deploy_across(&cluster, &["worker-1"], &objects::deployment("shop", "web", 1));
    only_on(&cluster, "worker-2", || {
        scale(&cluster, "web", 20);
        wait_for_ready(&cluster, "web", 20);
    });
    let_pods_age(&cluster, 10);
    let pods = pods_of(&cluster, "web");
    let mut elsewhere = pods.iter().filter(|pod| pod["spec"]["nodeName"] == "worker-2").map(key_of).cycle();
    let flap = || {
        let pod = elsewhere.next().unwrap();
        cluster.kubelets.fail(&pod, Fault::NeverReady, On::EveryNode);
        std::thread::sleep(Duration::from_millis(700));
        cluster.kubelets.heal();
    };
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());

    let flags = [&IMPATIENT[..], &["--only", "kubernetes.io/hostname=worker-1"]].concat();
    let mut running = operator.spawn(&unattended(&step, "10s", &flags));
    running.wait_for("worker-1: drain");
    meanwhile(Duration::from_secs(2), flap, || running.finish()).exits(0);
    assert_eq!(cluster.kubelets.stepped(), ["worker-1"]);
}

#[test]
fn webhooks_on_nodes_that_fail_open_after_twenty_seconds() {
    let cluster = with_workers(1);
    let never_answers = TcpListener::bind("127.0.0.1:0").unwrap();
    // The API server gives a TLS handshake ten seconds, and calls mutating webhooks one after another.
    let webhooks = ["first.example.com", "second.example.com"].map(|name| {
        json!({"name": name, "rules": [node_updates()], "failurePolicy": "Ignore", "timeoutSeconds": 10,
               "clientConfig": {"url": format!("https://{}", never_answers.local_addr().unwrap())},
               "sideEffects": "None", "admissionReviewVersions": ["v1"]})
    });
    cluster
        .api
        .create(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
                               "metadata": {"name": "slow"}, "webhooks": webhooks}));
    wait_until("the webhooks to take effect", || {
        let start = Instant::now();
        cluster.api.patch("/api/v1/nodes/worker-1?dryRun=All", &json!({"spec": {"unschedulable": true}}));
        start.elapsed() > Duration::from_secs(19)
    });
    let (before, step) = (marks(&cluster), cluster.kubelets.upgrade_command());

    cluster.operator().run(&unattended(&step, "1s", &["--verify-timeout", "70s"])).exits(0);
    assert_eq!((cluster.kubelets.stepped().len(), marks(&cluster)), (1, before));
}

#[test]
fn a_policy_that_denies_the_steering_taint() {
    const DENIAL: &str = "taints are the platform team's";
    let cluster = with_workers(2);
    let allowed = "!has(object.spec.taints) || object.spec.taints.all(it, !it.key.startsWith('upkeel.io/'))";
    forbid(&cluster, allowed, DENIAL, &json!({"spec": {"taints": [{"key": "upkeel.io/any", "effect": "NoSchedule"}]}}));
    let (before, step) = (marks(&cluster), cluster.kubelets.upgrade_command());

    let output = cluster.operator().run(&unattended(&step, "1s", &IMPATIENT)).exits(0).output();
    assert_eq!(output.matches(DENIAL).count(), 1, "{output}");
    assert_eq!((cluster.kubelets.stepped().len(), marks(&cluster)), (2, before));
}

#[test]
fn a_pod_that_has_always_crashlooped_and_is_ready_for_a_moment_as_the_run_is_armed() {
    let cluster = with_workers(2);
    cluster.kubelets.fail("shop/crasher", Fault::ReadyBetweenCrashes, On::EveryNode);
    only_on(&cluster, "worker-1", || {
        cluster.api.create(&objects::deployment("shop", "crasher", 1));
        wait_until("its first crash", || json!(pods_of(&cluster, "crasher")).to_string().contains("CrashLoopBackOff"));
    });
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());
    let mut running = operator.spawn(&attended(&step, "10s", &IMPATIENT));
    running.wait_for("To arm the run");

    // Its second of being Ready is drawn out until it is evicted, so that the moment cannot be missed.
    let first = key_of(&pods_of(&cluster, "crasher")[0]);
    cluster.kubelets.heal();
    cluster.kubelets.fail("shop/crasher", Fault::ReadyBetweenCrashes, super::scene::node("worker-2"));
    wait_for_ready(&cluster, "crasher", 1);
    running.send("test\n");
    let mut dialogue = Dialogue::new(running);
    dialogue.approve();
    dialogue.running.wait_for(&format!("evicted {first}"));
    cluster.kubelets.fail("shop/crasher", Fault::ReadyBetweenCrashes, On::EveryNode);

    dialogue.approve();
    dialogue.running.finish().exits(0);
    assert_eq!(cluster.kubelets.stepped(), ["worker-1", "worker-2"]);
}
