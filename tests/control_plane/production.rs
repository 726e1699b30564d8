//! Storage, other controllers, change windows, and how often a pod has to move.

use std::io::{BufRead, BufReader, Write};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::runs::{SlowStep, assert_each_upgraded_once, marks, upgrade};
use crate::support::{Cluster, NEW, Signal, is_ready, items, objects, path_of, wait_until};

const KURED_LOCK: &str = "weave.works/kured-node-lock";

/// A definition that takes any fields, or the operator's own from the directory that `UPKEEL_TEST_CRDS` names.
fn define(cluster: &Cluster, api_version: &str, kind: &str) {
    let mut definition = objects::definition(api_version, kind, true);
    if let Some(directory) = std::env::var_os("UPKEEL_TEST_CRDS") {
        let file = std::path::Path::new(&directory).join(format!("{}.json", crate::support::key_of(&definition)));
        definition = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    }
    cluster.api.create(&definition);
}

/// Whether or not its definition has a status subresource.
fn set_status(cluster: &Cluster, object: &Value, status: Value) {
    let patch = json!({"status": status});
    if !cluster.api.request("PATCH", &format!("{}/status", path_of(object)), Some(&patch)).is_ok() {
        cluster.api.patch(&path_of(object), &patch);
    }
}

#[test]
fn a_drain_waits_for_storage_and_for_an_operator_to_release_its_pdb() {
    let cluster = Cluster::upgradable(1, 2);
    define(&cluster, "longhorn.io/v1beta2", "Volume");
    define(&cluster, "postgresql.cnpg.io/v1", "Cluster");
    let volume = json!({"apiVersion": "longhorn.io/v1beta2", "kind": "Volume", "spec": {"numberOfReplicas": 2},
                        "metadata": {"namespace": "longhorn-system", "name": "pvc-orders"}});
    cluster.api.create(&volume);
    let set_volume = |robustness| set_status(&cluster, &volume, json!({"state": "attached", "robustness": robustness}));
    set_volume("healthy");

    let database = cluster.api.create(&json!({"apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster",
        "metadata": {"namespace": "shop", "name": "orders"}, "spec": {"instances": 2, "storage": {"size": "1Gi"}}}));
    set_status(&cluster, &database, json!({"instances": 2, "readyInstances": 2, "phase": "Cluster in healthy state"}));
    let owner = json!([{"apiVersion": database["apiVersion"], "kind": "Cluster", "name": "orders",
                        "uid": database["metadata"]["uid"], "controller": true}]);
    let primary = json!({"cnpg.io/cluster": "orders", "cnpg.io/instanceRole": "primary"});
    let instance = |name, node, role| {
        let labels = objects::merged(primary.clone(), json!({"cnpg.io/instanceRole": role}));
        objects::merged(
            objects::pod("shop", name, node),
            json!({"metadata": {"labels": labels, "ownerReferences": owner}}),
        )
    };
    let instances = [instance("orders-1", "worker-1", "primary"), instance("orders-2", "worker-2", "replica")];
    instances.iter().for_each(|instance| cluster.deploy(instance));
    cluster.protect(&json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget",
        "metadata": {"namespace": "shop", "name": "orders-primary", "ownerReferences": owner},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": primary}}}));

    let (operator, step) = (cluster.operator(), SlowStep::new(&cluster));
    let plan = operator.run(&["plan", "--to", NEW, "-o", "json"]).exits(0).json();
    let mut pods = items(&plan["hops"][0]["nodes"]).iter().flat_map(|node| items(&node["pods"]));
    assert_eq!(pods.find(|pod| pod["name"] == "orders-1").unwrap()["outcome"], "waits");

    // The volume degrades during the server's step, and never heals.
    operator.configure("run.storage-timeout = '4s'");
    let mut running = operator.spawn(&upgrade(&step.line, &["--skip", "worker-2"]));
    running.wait_until("the first step", |_| !step.begun().is_empty());
    set_volume("degraded");
    step.release();
    let held = running.finish().exits(1);
    assert!(held.stdout.split_once("HELD").unwrap().1.contains("pvc-orders"), "{}", held.stdout);
    assert!(cluster.api.cordoned().is_empty());

    // With a longer deadline, the next drain waits until it has.
    operator.configure("run.storage-timeout = '10m'");
    let mut running = operator.spawn(&["resume", "--yes"]);
    running
        .wait_until("the wait", |it| it.output().lines().any(|it| it.contains("waiting") && it.contains("pvc-orders")));
    sleep(Duration::from_secs(2));
    assert!(cluster.api.cordoned().is_empty());
    set_volume("healthy");

    // The database's operator answers the cordon with a switchover, and later brings the old primary back.
    running.wait_for("orders-primary to");
    assert_eq!(cluster.api.cordoned(), ["worker-1"]);
    for (instance, role) in instances.iter().zip(["replica", "primary"]) {
        cluster.api.patch(&path_of(instance), &json!({"metadata": {"labels": {"cnpg.io/instanceRole": role}}}));
    }
    running.wait_for("worker-1: recover");
    cluster.deploy(&instance("orders-1", "worker-1", "replica"));
    running.finish().exits(0);
    assert_eq!(cluster.kubelets.stepped(), ["server-1", "worker-1"]);
}

#[test]
fn a_run_split_over_three_nights_leaves_no_trace_in_between() {
    let cluster = Cluster::upgradable(1, 3);
    cluster.deploy(&objects::deployment("shop", "web", 3));
    let (before, operator) = (marks(&cluster), cluster.operator());
    let step = format!("sleep 2; {}", cluster.kubelets.upgrade_command());
    let assert_paused = || {
        assert_eq!(marks(&cluster), before);
        let leases = cluster.api.list("/apis/coordination.k8s.io/v1/leases");
        let mut ours = leases.iter().filter(|lease| crate::support::key_of(lease).contains("upkeel"));
        assert!(ours.all(|lease| crate::support::text(&lease["spec"]["holderIdentity"]).is_empty()));
        assert_eq!(operator.run(&["report", "-o", "json"]).json()["status"], "paused");
    };

    operator.run(&upgrade(&step, &["--skip", "wroker-1"])).exits(2).says("worker-1");
    operator.run(&upgrade(&step, &["--only", "control-plane"])).exits(0).says("paused");
    assert_eq!(cluster.kubelets.stepped(), ["server-1"]);
    assert_paused();

    // Too short for three nodes of over three seconds each.
    operator.run(&["resume", "--yes", "--until", "8s", "--skip", "worker-3"]).exits(0).says("before --until");
    assert!(cluster.kubelets.stepped().len() < 3);
    assert_paused();

    // A pause on time is no leave to take the node that was spared.
    operator.run(&["resume", "--yes", "--until", "1h"]).exits(0).says("Scope: skip worker-3, until ").says("paused");
    assert_eq!(cluster.kubelets.stepped(), ["server-1", "worker-1", "worker-2"]);
    assert_paused();

    operator.run(&["resume", "--yes"]).exits(0).says("finished");
    assert_each_upgraded_once(&cluster);
    assert_eq!(marks(&cluster), before);

    operator.run(&["roll", "--yes", "--soak", "0", "--command", &cluster.kubelets.reboot_command()]).exits(0);
    assert!(cluster.api.nodes().iter().all(|node| node["status"]["nodeInfo"]["bootID"] == "boot-2"));
}

#[test]
fn a_run_that_is_killed_and_abandoned_leaves_only_what_others_did() {
    let cluster = Cluster::upgradable(0, 3);
    let container = json!({"name": "kured", "image": "localhost/kubereboot/kured:1.17.1"});
    let kured =
        objects::with_pod(objects::daemon_set("kube-system", "kured"), json!({"spec": {"containers": [container]}}));
    cluster.deploy(&kured);
    cluster.deploy(&objects::deployment("kube-system", "cluster-autoscaler", 1));
    cluster.deploy(&objects::slow_to_start(objects::deployment("shop", "web", 6), 0.5));
    let operator = cluster.operator();
    operator.configure("run.load-balancer-wait = '1s'");
    let lock = || cluster.api.get(&path_of(&kured))["metadata"]["annotations"][KURED_LOCK].clone();
    let step = format!("sleep 0.3; {}", cluster.kubelets.reboot_command());
    let mut was_locked = false;

    let reads = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    let viewer = cluster.operator().env("KUBECONFIG", cluster.user("viewer", reads));
    let plan = ["plan", "--to", NEW, "--command", "true", "--preflight"];
    viewer.run(&plan).says("patch daemonsets");
    viewer.configure("run.hold-off-others = false");
    viewer.run(&plan).says("patch nodes").never_says("patch daemonsets");

    let moments = ["armed", ": prepare", ": cordon", "evicted", ": upgrade\n", ": uncordon", ": soak", ": done in"];
    for (round, moment) in moments.into_iter().enumerate() {
        wait_until("a steady cluster", || cluster.api.pods().iter().all(is_ready));
        let mut expected = marks(&cluster);
        let mut running = operator.spawn(&["roll", "--yes", "--soak", "1s", "--command", &step]);
        running.wait_for(moment);
        running.signal(Signal::KILL);
        running.finish();
        was_locked |= !lock().is_null();

        // Meanwhile someone else labels and taints a node.
        let (key, node) = (format!("theirs-{round}"), cluster.api.node("worker-1"));
        let taint = json!({"key": key, "effect": "PreferNoSchedule"});
        let taints = [items(&node["spec"]["taints"]), std::slice::from_ref(&taint)].concat();
        let change = json!({"metadata": {"labels": {&key: "yes"}}, "spec": {"taints": taints}});
        cluster.api.patch("/api/v1/nodes/worker-1", &change);
        expected["worker-1"]["labels"][&key] = json!("yes");
        expected["worker-1"]["taints"].as_array_mut().unwrap().push(taint);

        operator.run(&["resume", "--abandon", "--yes"]).exits(0);
        assert_eq!((marks(&cluster), lock()), (expected, Value::Null), "killed at {moment:?}");
    }
    assert!(was_locked);
}

/// Ten workers, and 200 pods of 20 applications that each have a PDB.
fn busy_cluster() -> Cluster {
    let cluster = Cluster::upgradable(0, 10);
    cluster.kubelets.renew_leases_every(Duration::from_secs(1));
    let requests = json!({"name": "main", "image": "localhost/app:1",
                          "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}});
    for app in (1..=20).map(|n| format!("app-{n}")) {
        let deployment = objects::deployment("shop", &app, 10);
        cluster.deploy(&objects::with_pod(deployment, json!({"spec": {"containers": [requests]}})));
        cluster.protect(&objects::pdb("shop", &app, json!({"maxUnavailable": "50%"})));
    }
    cluster
}

fn evictions_per_pod(cluster: &Cluster) -> f64 {
    cluster.writes().iter().filter(|write| write.resource == "pods/eviction" && write.status == 201).count() as f64
        / 200.0
}

#[test]
fn most_pods_move_once() {
    let cluster = busy_cluster();
    cluster.operator().run(&["roll", "--yes", "--soak", "0", "--command", &cluster.kubelets.reboot_command()]).exits(0);
    let figure = evictions_per_pod(&cluster);
    println!("upkeel roll: {figure:.2} evictions per pod");
    assert!((1.0..=1.3).contains(&figure), "{figure}");
}

#[test]
#[ignore = "tests/run-more long"]
fn a_plain_drain_loop_is_measured() {
    let cluster = busy_cluster();
    for node in (1..=10).map(|n| format!("worker-{n}")) {
        assert!(cluster.kubectl().args(["drain", &node]).output().unwrap().status.success());
        wait_until("the pods to be back", || cluster.api.pods().iter().filter(|pod| is_ready(pod)).count() == 200);
        cluster.api.set_cordon(&node, false);
    }
    let figure = evictions_per_pod(&cluster);
    println!("kubectl drain: {figure:.2} evictions per pod");
    assert!(figure >= 1.0, "every pod is evicted at least once: {figure}");
}

#[test]
fn a_ticket_takes_its_patch_from_the_channel_as_a_run_does() {
    let channel = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (cluster, address) = (Cluster::upgradable(1, 1), channel.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in channel.incoming().flatten() {
            BufReader::new(&stream).lines().take_while(|line| !line.as_ref().unwrap().is_empty()).for_each(drop);
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nv1.34.99").unwrap();
        }
    });
    let operator = cluster.operator();
    operator.configure(&format!("[drivers]\ndriver = 'kubeadm'\nkubeadm.channel = 'http://{address}'"));
    for command in ["check", "plan"] {
        assert_eq!(operator.run(&[command, "--to", "1.34", "-o", "json"]).json()["target"], "v1.34.99");
    }
}
