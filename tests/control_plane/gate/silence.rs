//! A kubelet or a watch that falls silent, while all that was last heard is good.

use std::net::TcpStream;

use serde_json::json;

use super::scene::{attended, deploy_on, evicted, let_pods_age, node, on_each_worker, unattended, with_workers};
use super::transcript::{Dialogue, Expectations, Hold, finish_unless, holds_after};
use crate::support::{Cluster, Fault, NEW, OLD, Running, Tunnel, free_port, objects};

#[test]
fn an_etcd_member_whose_kubelet_dies_in_the_default_soak_is_the_last_to_be_restarted() {
    let cluster = Cluster::at(NEW).controllers().start();
    let member = json!({"metadata": {"labels": {"node-role.kubernetes.io/etcd": "true"}}});
    for name in ["server-1", "server-2", "server-3"] {
        cluster.kubelets.join(objects::merged(objects::server(name, OLD), member.clone()));
    }
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());

    let mut running = operator.spawn(&["upgrade", "--to", NEW, "--yes", "--command", &step]);
    running.wait_for("server-1: soak");
    cluster.kubelets.stop("server-1");
    holds_after(&cluster, running, &["server-1"]).blames(&["kubelet", "server-1"]);
}

/// Both replicas are on the second worker, so that its drain can only send them to the first.
fn two_workers_and_a_guarded_application() -> Cluster {
    let cluster = with_workers(2);
    deploy_on(&cluster, "worker-2", &objects::deployment("shop", "web", 2));
    cluster.protect(&objects::pdb("shop", "web", json!({"maxUnavailable": 1})));
    cluster
}

#[test]
fn nothing_is_drained_onto_a_worker_whose_kubelet_died_in_its_soak() {
    let cluster = two_workers_and_a_guarded_application();
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());

    let mut running = operator.spawn(&unattended(&step, "10s", &[]));
    running.wait_for("worker-1: soak");
    cluster.kubelets.stop("worker-1");
    let held = finish_unless(running, || evicted(&cluster).pop().map(|pod| format!("{pod} was evicted")));
    Hold::of(&held.exits(1).never_says("worker-1: done").output()).blames(&["kubelet", "worker-1"]);
    assert_eq!(cluster.api.cordoned(), ["worker-1"]);
}

#[test]
fn a_drain_that_a_dead_node_starves_blames_that_node_and_does_not_offer_to_skip_the_drain() {
    let cluster = two_workers_and_a_guarded_application();
    let (observer, operator, step) = (cluster.observe(), cluster.operator(), cluster.kubelets.upgrade_command());

    let mut dialogue = Dialogue::arm(&operator, &attended(&step, "1s", &["--drain-timeout", "60s"]));
    dialogue.approve();
    dialogue.approval();
    cluster.kubelets.stop("worker-1");
    dialogue.answer("y");
    let question = dialogue.hold();

    let mut expect = Expectations::default();
    expect.that(Hold::of(&question.0).title.contains("kubelet on worker-1"), "the dead node is not blamed");
    expect.that(!question.offers("nodrain"), "the last sound worker may be upgraded with no drain");
    expect.that(cluster.kubelets.stepped() == ["worker-1"], "a second step ran");
    expect.that(observer.fewest_ready("web") >= 1, "the application was down");
    expect.are_met(&dialogue.running.output());
}

#[test]
fn a_node_is_not_called_done_from_a_watch_that_brings_no_more_pod_events() {
    let cluster = with_workers(2);
    cluster.deploy(&on_each_worker("kube-system", "flannel"));
    let (port, mut kubectl) = (free_port(), cluster.kubectl());
    kubectl.args(["proxy", &format!("--port={port}")]);
    let mut proxy = Running::start(kubectl);
    proxy.wait_until("the proxy", |_| TcpStream::connect(("127.0.0.1", port)).is_ok());
    let tunnel = Tunnel::to(port);
    let operator = cluster.operator();
    let kubeconfig = json!({"apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": format!("http://127.0.0.1:{}", tunnel.port)}}],
        "users": [{"name": "test", "user": {}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]});
    let kubeconfig = operator.write("kubeconfig", kubeconfig.to_string());
    let operator = operator.env("KUBECONFIG", kubeconfig);
    operator.configure("run.outage-timeout = '45s'");
    let_pods_age(&cluster, 10);
    let (observer, step) = (cluster.observe(), cluster.kubelets.upgrade_command());

    let mut running = operator.spawn(&unattended(&step, "10s", &["--verify-timeout", "60s"]));
    running.wait_for("worker-1: soak");
    tunnel.drop_pod_events();
    cluster.kubelets.fail("kube-system/flannel", Fault::CrashLoop, node("worker-1"));
    let next_drain = || observer.cordons().contains(&"worker-2".into()).then(|| "the next drain began".into());
    finish_unless(running, next_drain).exits(1).says("HELD").never_says("worker-1: done");
}
