//! A canary that fails and is rolled back, by the k3s driver through a stand-in for ssh.

use std::os::unix::fs::PermissionsExt;

use super::scene::{let_pods_age, on_each_worker, present_at_step, ready_on};
use super::transcript::{Dialogue, Expectations};
use crate::support::{Cluster, Fault, NEW, On, objects, text};

/// A node is taken back only within a minor.
const FROM: &str = "v1.34.1+k3s1";
const TO: &str = "v1.34.3+k3s1";

#[test]
fn a_rollback_drains_the_node_first_and_later_cards_tell_of_the_failed_canary() {
    let cluster = Cluster::at(NEW).controllers().start();
    cluster.add_nodes(1, 0, TO);
    cluster.add_nodes(0, 3, FROM);
    cluster.deploy(&on_each_worker("kube-system", "agent"));
    let_pods_age(&cluster, 10);
    let operator = cluster.operator().env("STEPS", cluster.kubelets.steps_file());
    let ssh = operator.write("bin/ssh", include_str!("ssh.sh"));
    std::fs::set_permissions(&ssh, std::fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", ssh.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let operator = operator.env("PATH", path);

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
    let question = dialogue.card();
    let card = question.0.split_once("worker-2 (worker)").unwrap_or_else(|| panic!("{}", question.0)).1;
    expect.that(card.contains("worker-1") && card.contains("rolled back"), "the next card does not tell of the canary");
    expect.that(!question.offers("ahead"), "the next workers may be approved in advance");
    expect.that(cluster.api.cordoned().is_empty(), "the node was not put back in service");
    expect.are_met(&dialogue.running.output());
}
