//! The record of a run: lost, damaged, or another cluster's.

use serde_json::{Value, json};

use super::scene::{LEASE, forbid, steered_from, take_away, unattended, with_workers};
use super::transcript::{Expectations, finish_unless};
use crate::runs::{SlowStep, marks};
use crate::support::{Cluster, NEW, OLD, Tunnel};

/// The first of two workers has failed its step, and the Lease has been deleted since.
fn held_with_no_lease(cluster: &Cluster) {
    cluster.operator().run(&unattended("false", "1s", &[])).exits(1).says("HELD");
    // A hold lifts the steering taints, which a kill would have left.
    let run = cluster.api.get("/api/v1/nodes/worker-1")["metadata"]["annotations"]["upkeel.io/cordon"].clone();
    let taint = json!({"key": "upkeel.io/not-upgraded", "effect": "PreferNoSchedule"});
    let steering = json!({"metadata": {"annotations": {"upkeel.io/avoid": run}}, "spec": {"taints": [taint]}});
    cluster.api.patch("/api/v1/nodes/worker-2", &steering);
    assert_eq!([cluster.api.cordoned(), steered_from(cluster)], [["worker-1"], ["worker-2"]]);
    cluster.api.delete(LEASE);
}

#[test]
fn a_second_operator_can_abandon_a_run_from_its_marks_alone() {
    let cluster = with_workers(2);
    let before = marks(&cluster);
    held_with_no_lease(&cluster);

    let second = cluster.operator();
    let mut running = second.spawn(&["resume", "--abandon"]);
    running.send("test\n");
    running.finish().exits(0).never_says("Nothing to resume");
    assert_eq!(marks(&cluster), before);
}

#[test]
fn a_new_run_does_not_uncordon_the_dead_node_that_a_lost_run_left() {
    let cluster = with_workers(2);
    held_with_no_lease(&cluster);
    cluster.kubelets.upgrade("worker-1", NEW);
    cluster.kubelets.stop("worker-1");
    let (second, step) = (cluster.operator(), cluster.kubelets.upgrade_command());

    let running = second.spawn(&unattended(&step, "1s", &[]));
    let uncordoned = || (!cluster.api.cordoned().contains(&"worker-1".into())).then(|| "it was uncordoned".into());
    finish_unless(running, uncordoned).exits(1).says("worker-1");
}

#[test]
fn a_run_whose_lease_is_damaged_goes_on_from_its_journal() {
    let cluster = with_workers(2);
    let (before, operator, step) = (marks(&cluster), cluster.operator(), SlowStep::new(&cluster));
    let mut running = operator.spawn(&unattended(&step.line, "1s", &[]));
    running.wait_until("the first step", |_| !step.begun().is_empty());
    let damage = json!({"upkeel.io/run": "{\"format\":1,\"ru", "upkeel.io/record": "{\"id"});
    cluster.api.patch(LEASE, &json!({"metadata": {"annotations": damage}}));
    step.release();

    let first = running.finish();
    let mut expect = Expectations::default();
    expect.that(!first.output().contains("taken the run over"), "the holder is told of a takeover");
    let mut output = first.output();
    if first.code != Some(0) {
        crate::support::wait_until("the damaged Lease to be no obstacle", || {
            let resumed = operator.run(&["resume", "--yes"]);
            output = first.output() + &resumed.output();
            resumed.code == Some(0)
        });
    }
    expect.that(cluster.kubelets.stepped() == ["worker-1", "worker-2"], "the run was not finished");
    expect.that(marks(&cluster) == before, "marks are left");
    expect.are_met(&output);
}

#[test]
fn a_hold_does_not_call_a_node_cordoned_that_is_in_service_or_deleted() {
    let cluster = with_workers(1);
    let cordon = json!({"spec": {"unschedulable": true}});
    forbid(&cluster, "!has(object.spec.unschedulable)", "no cordons tonight", &cordon);
    let (operator, step) = (cluster.operator(), SlowStep::new(&cluster));
    let fails = format!("{}; false", step.line);
    let mut expect = Expectations::default();

    let refused = operator.run(&unattended(&fails, "1s", &["--verify-timeout", "20s"])).exits(1);
    let refused = refused.says("HELD").says("no cordons tonight").output();
    expect.that(!refused.contains("stays cordoned"), "a node whose cordon was refused stays cordoned");

    cluster.api.delete("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/nodes");
    let mut running = operator.spawn(&["resume", "--yes"]);
    running.wait_until("the step", |_| !step.begun().is_empty());
    take_away(&cluster, "worker-1");
    step.release();
    let deleted = running.finish().output();
    expect.that(!deleted.contains("stays cordoned"), "a node that was deleted stays cordoned");
    expect.are_met(&(refused + &deleted));
}

#[test]
fn two_clusters_behind_one_tunnel_address_each_have_their_own_runs() {
    let [east, west] = [(); 2].map(|()| Cluster::at(NEW).start());
    [&east, &west].iter().for_each(|cluster| cluster.add_nodes(0, 1, OLD));
    let (tunnel, operator) = (Tunnel::to(east.port()), east.operator());
    let [to_east, to_west] = [("east", &east), ("west", &west)].map(|(name, cluster)| {
        let mut config: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig()).unwrap()).unwrap();
        config["clusters"][0]["cluster"]["server"] = json!(format!("https://127.0.0.1:{}", tunnel.port));
        operator.write(name, config.to_string()).display().to_string()
    });
    let step = east.kubelets.upgrade_command();
    operator.run(&unattended(&step, "0", &["--kubeconfig", &to_east])).exits(0);

    tunnel.redirect(west.port());
    operator.run(&["report", "--kubeconfig", &to_west]).never_says("worker-1").exits(2);
    tunnel.redirect(east.port());
    operator.run(&["report", "--kubeconfig", &to_east]).exits(0).says("worker-1");
}
