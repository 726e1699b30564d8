//! Workloads that fail for lack of one that the drain has taken down. Their node is not to blame.

use std::time::Duration;

use serde_json::json;

use super::scene::{deploy_on, let_pods_age, meanwhile, ready_on, unattended, wait_for_ready, with_workers};
use crate::support::objects::{self, with_pod};
use crate::support::{Cluster, Fault, On};

fn with_a_pinned_database() -> Cluster {
    let cluster = with_workers(2);
    let here = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "worker-2"}}});
    cluster.deploy(&with_pod(objects::stateful_set("shop", "db", 1), here));
    cluster
}

/// `web` needs the member of `db` that is on worker-2.
fn finishes_though_web_needs_the_database(cluster: &Cluster, replicas: usize) {
    deploy_on(cluster, "worker-2", &objects::slow_to_start(objects::deployment("shop", "web", replicas), 1.0));
    let_pods_age(cluster, 2);
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());

    let (mut was_down, mut outages) = (false, 0);
    let follow_the_database = || {
        let is_down = !ready_on(cluster, "db").contains(&"worker-2".to_owned());
        match (std::mem::replace(&mut was_down, is_down), is_down) {
            (false, true) => {
                outages += 1;
                cluster.kubelets.fail("shop/web", Fault::CrashLoop, On::EveryNode);
            }
            (true, false) => cluster.kubelets.heal_pods("shop/web"),
            _ => {}
        }
    };
    meanwhile(Duration::from_millis(200), follow_the_database, || {
        operator.spawn(&unattended(&step, "2s", &[])).finish_within(Duration::from_secs(480)).exits(0);
    });
    assert_eq!(outages, 1);
    wait_for_ready(cluster, "web", replicas);
}

#[test]
fn replicas_that_need_a_database_which_only_the_drained_node_can_run() {
    finishes_though_web_needs_the_database(&with_a_pinned_database(), 3);
}

#[test]
fn a_single_replica_that_needs_such_a_database() {
    finishes_though_web_needs_the_database(&with_a_pinned_database(), 1);
}

#[test]
fn replicas_that_need_one_member_of_a_database_with_one_on_each_node() {
    let cluster = with_workers(2);
    let apart = json!([{"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"}]);
    let apart =
        json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}}});
    cluster.deploy(&with_pod(objects::stateful_set("shop", "db", 2), apart));
    finishes_though_web_needs_the_database(&cluster, 2);
}
