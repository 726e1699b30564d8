//! What was wrong at arming is excused only for as long as it is as it was.

use serde_json::json;

use super::scene::{let_pods_age, node, on_each_worker, unattended, wait_for_ready, with_workers};
use super::transcript::holds_after;
use crate::runs::SlowStep;
use crate::support::{Fault, objects, path_of};

#[test]
fn a_fault_that_was_there_at_arming_and_healed_holds_the_run_when_it_comes_back() {
    let cluster = with_workers(2);
    cluster.deploy(&on_each_worker("kube-system", "agent"));
    let fail = || {
        cluster.kubelets.fail("kube-system/agent", Fault::CannotStart, node("worker-1"));
        wait_for_ready(&cluster, "agent", 1);
    };
    fail();
    let (operator, step) = (cluster.operator(), SlowStep::new(&cluster));

    let mut running = operator.spawn(&unattended(&step.line, "1s", &["--waive", "system-pod-failing"]));
    running.wait_until("the first step", |_| !step.begun().is_empty());
    cluster.kubelets.heal();
    wait_for_ready(&cluster, "agent", 2);
    let_pods_age(&cluster, 70);
    fail();
    step.release();
    holds_after(&cluster, running, &["worker-1"]).blames(&["kube-system/agent", "worker-1"]);
}

#[test]
fn a_standing_warning_of_ceph_does_not_excuse_an_error() {
    let cluster = with_workers(2);
    cluster.api.create(&objects::definition("ceph.rook.io/v1", "CephCluster", true));
    let ceph = cluster.api.create(&json!({"apiVersion": "ceph.rook.io/v1", "kind": "CephCluster",
        "metadata": {"namespace": "rook-ceph", "name": "blocks"}, "status": {"ceph": {"health": "HEALTH_WARN"}}}));
    let (observer, operator, step) = (cluster.observe(), cluster.operator(), SlowStep::new(&cluster));
    operator.configure("run.storage-timeout = '5s'");

    let mut running = operator.spawn(&unattended(&step.line, "1s", &[]));
    running.wait_until("the first step", |_| !step.begun().is_empty());
    cluster.api.patch(&path_of(&ceph), &json!({"status": {"ceph": {"health": "HEALTH_ERR"}}}));
    step.release();
    holds_after(&cluster, running, &["worker-1"]).blames(&["rook-ceph/blocks", "HEALTH_ERR"]);
    assert_eq!(observer.cordons(), ["worker-1"]);
}

#[test]
fn the_next_drain_waits_for_a_new_status_of_ceph_in_which_no_check_has_grown() {
    let cluster = with_workers(2);
    cluster.api.create(&objects::definition("ceph.rook.io/v1", "CephCluster", true));
    let status = |down: u32| {
        let details = json!({"OSD_DOWN": {"severity": "HEALTH_WARN", "message": format!("{down} osds down")}});
        let checked = jiff::Timestamp::now();
        json!({"status": {"ceph": {"health": "HEALTH_WARN", "details": details, "lastChecked": checked}}})
    };
    let ceph = json!({"apiVersion": "ceph.rook.io/v1", "kind": "CephCluster",
        "metadata": {"namespace": "rook-ceph", "name": "blocks"}});
    let ceph = cluster.api.create(&objects::merged(ceph, status(1)));
    let (observer, operator) = (cluster.observe(), cluster.operator());
    operator.configure("run.storage-timeout = '8s'");

    let mut running = operator.spawn(&unattended(&cluster.kubelets.upgrade_command(), "1s", &[]));
    running.wait_for("a status of Ceph cluster rook-ceph/blocks");
    cluster.api.patch(&path_of(&ceph), &status(2));
    holds_after(&cluster, running, &["worker-1"]).blames(&["rook-ceph/blocks", "OSD_DOWN: 2"]);
    assert_eq!(observer.cordons(), ["worker-1"]);
}
