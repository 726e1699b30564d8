//! A canary that fails and is rolled back, by the k3s driver through a stand-in for ssh.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::scene::{let_pods_age, on_each_worker, present_at_step, ready_on};
use super::transcript::{Dialogue, Expectations};
use crate::support::{Cluster, Fault, NEW, On, Operator, objects, text};

/// A node is taken back only within a minor.
const FROM: &str = "v1.34.1+k3s1";
const TO: &str = "v1.34.3+k3s1";

fn operator_with_ssh(cluster: &Cluster) -> Operator {
    let operator = cluster.operator().env("STEPS", cluster.kubelets.steps_file());
    let ssh = operator.write("bin/ssh", include_str!("ssh.sh"));
    std::fs::set_permissions(&ssh, std::fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", ssh.parent().unwrap().display(), std::env::var("PATH").unwrap());
    operator.env("PATH", path)
}

#[test]
fn a_rollback_does_not_restart_an_etcd_member_that_the_quorum_needs() {
    let cluster = Cluster::at(NEW).controllers().start();
    let member = json!({"metadata": {"labels": {"node-role.kubernetes.io/etcd": "true"}}});
    for name in ["server-1", "server-2", "server-3"] {
        cluster.kubelets.join(objects::merged(objects::server(name, FROM), member.clone()));
    }
    cluster.deploy(&objects::daemon_set("kube-system", "agent"));
    let_pods_age(&cluster, 10);
    let operator = operator_with_ssh(&cluster);

    let mut dialogue = Dialogue::arm(&operator, &["upgrade", "--to", TO, "--driver", "k3s", "--soak", "60s"]);
    // The first approval prompt is the snapshot's.
    dialogue.approve();
    dialogue.approve();
    dialogue.running.wait_for("server-1: soak");
    cluster.kubelets.take_down("server-2");
    dialogue.hold();
    dialogue.answer("rollback server-1");
    let answer = dialogue.hold();
    assert_eq!(cluster.kubelets.stepped(), ["server-1"], "{}", dialogue.running.output());
    assert!(answer.0.contains("quorum") && !answer.offers("waive"), "{}", answer.0);
}

#[test]
fn a_rollback_drains_the_node_first_and_later_approvals_tell_of_the_failed_canary() {
    let cluster = Cluster::at(NEW).controllers().start();
    cluster.add_nodes(1, 0, TO);
    cluster.add_nodes(0, 3, FROM);
    cluster.deploy(&on_each_worker("kube-system", "agent"));
    let_pods_age(&cluster, 10);
    let operator = operator_with_ssh(&cluster);

    let mut dialogue = Dialogue::arm(&operator, &["upgrade", "--to", TO, "--driver", "k3s", "--soak", "60s"]);
    dialogue.approve();
    dialogue.running.wait_for("worker-1: soak");
    cluster.deploy(&objects::deployment("shop", "web", 2));
    assert_eq!(ready_on(&cluster, "web"), ["worker-1"; 2]);
    cluster.kubelets.fail("kube-system/agent", Fault::CannotStart, On::Upgraded);
    dialogue.hold();
    dialogue.answer("rollback worker-1");
    let version = || text(&cluster.api.node("worker-1")["status"]["nodeInfo"]["kubeletVersion"]).to_owned();
    dialogue.running.wait_until("the rollback", |_| version() == FROM);

    let mut expect = Expectations::default();
    expect.that(present_at_step(&cluster, 1, "shop/web") == 0, "the rollback ran with replicas aboard");
    expect.that(cluster.api.cordoned() == ["worker-1"], "the node was in service during its rollback");
    cluster.kubelets.heal();
    let question = dialogue.approval();
    let approval = question.0.split_once("worker-2 (worker)").unwrap_or_else(|| panic!("{}", question.0)).1;
    expect.that(
        approval.contains("worker-1") && approval.contains("rolled back"),
        "the next approval prompt does not tell of the canary",
    );
    expect.that(!question.offers("ahead"), "the next workers may be approved in advance");
    expect.that(cluster.api.cordoned().is_empty(), "the node was not put back in service");
    expect.are_met(&dialogue.running.output());
}
