//! Clusters in which an evicted pod has nowhere to go until its node is back. Each run must finish.

use serde_json::{Value, json};

use super::scene::{evicted, ready_on, unattended, with_workers};
use crate::runs::{marks, versions};
use crate::support::objects::{self, with_pod};
use crate::support::{Cluster, NEW, OLD, is_ready, path_of};

#[track_caller]
fn finishes(cluster: &Cluster, more: &[&str]) {
    let (before, observer, step) = (marks(cluster), cluster.observe(), cluster.kubelets.upgrade_command());
    let flags = [more, &["--verify-timeout", "90s", "--drain-timeout", "90s"]].concat();
    cluster.operator().run(&unattended(&step, "2s", &flags)).exits(0);
    assert!(versions(cluster).iter().all(|version| version == NEW));
    assert!(
        cluster.api.list("/api/v1/namespaces/shop/pods").iter().all(is_ready),
        "it ended before the pods were back"
    );
    assert!(observer.most_cordoned().len() <= 1);
    assert_eq!(marks(cluster), before);
}

fn web(replicas: usize) -> Value {
    objects::slow_to_start(objects::deployment("shop", "web", replicas), 1.0)
}

#[test]
fn one_node() {
    let cluster = Cluster::at(NEW).controllers().start();
    cluster.kubelets.join(objects::merged(objects::server("server-1", OLD), json!({"spec": {"taints": null}})));
    cluster.deploy(&web(2));
    cluster.deploy(&objects::daemon_set("edge", "ingress"));
    finishes(&cluster, &[]);
}

#[test]
fn one_worker() {
    let cluster = Cluster::upgradable(1, 1);
    cluster.deploy(&web(2));
    finishes(&cluster, &[]);
}

#[test]
fn a_full_cluster() {
    let cluster = with_workers(2);
    let half_a_node = json!({"name": "main", "image": "localhost/web:1", "resources": {"requests": {"cpu": "4"}}});
    cluster.deploy(&with_pod(web(4), json!({"spec": {"containers": [half_a_node]}})));
    let observer = cluster.observe();
    finishes(&cluster, &[]);
    assert_eq!(observer.fewest_ready("web"), 2);
}

#[test]
fn anti_affine_replicas_on_every_node() {
    let cluster = with_workers(3);
    let apart = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    cluster.deploy(&with_pod(web(3), json!({"spec": {"affinity": affinity}})));
    cluster.protect(&objects::pdb("shop", "web", json!({"maxUnavailable": 1})));
    let observer = cluster.observe();
    finishes(&cluster, &[]);
    assert_eq!(observer.fewest_ready("web"), 2);
}

#[test]
fn a_local_volume() {
    let cluster = with_workers(2);
    let here =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["worker-2"]}]});
    let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"},
        "spec": {"capacity": size, "accessModes": modes, "local": {"path": "/mnt/disk"},
                 "claimRef": {"namespace": "shop", "name": "data"},
                 "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}}});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"namespace": "shop", "name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": "disk", "accessModes": modes, "resources": {"requests": size}}});
    for object in [volume, claim] {
        cluster.api.create(&object);
        cluster.api.patch(&format!("{}/status", path_of(&object)), &json!({"status": {"phase": "Bound"}}));
    }
    let mounts = json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}});
    cluster.deploy(&with_pod(objects::stateful_set("shop", "db", 1), mounts));

    finishes(&cluster, &[]);
    assert_eq!([evicted(&cluster), ready_on(&cluster, "db")], [["shop/db-0"], ["worker-2"]]);
}

#[test]
fn no_drain() {
    let cluster = with_workers(2);
    cluster.deploy(&web(4));
    cluster.protect(&objects::pdb("shop", "web", json!({"maxUnavailable": 0})));
    finishes(&cluster, &["--drain", "none"]);
    assert_eq!(evicted(&cluster), [""; 0]);
}
