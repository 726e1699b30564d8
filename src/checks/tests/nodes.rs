//! Nodes, etcd and the other systems that act on them.

use super::builder::*;
use crate::model::Text;

#[test]
fn a_worker_that_is_down_warns_and_takes_its_pods_with_it() {
    let unready = json!({"status": {"conditions": [condition("Ready", "False", HOUR)]}});
    let cluster = ClusterBuilder::new()
        .daemon("kube-system/agent", &["w1", "w2"])
        .down("w1")
        .pods("kube-system/agent-w1", unready);
    cluster.has("node-not-ready", Warning).names("w1").names("kube-system/agent-w1");
    ClusterBuilder::new().down("s1").has("node-not-ready", Blocker);
    ClusterBuilder::new().down("s1").in_progress("s1").has("node-not-ready", Warning);
    ClusterBuilder::new().set("Node", "w1", merged(created(30), json!({"status": {"conditions": []}}))).is_quiet();
}

#[test]
fn disk_pressure_is_a_fault_and_its_leftovers_are_not() {
    let pressure =
        json!({"status": {"conditions": [condition("Ready", "True", HOUR), condition("DiskPressure", "True", 60)]}});
    ClusterBuilder::new().set("Node", "w2", pressure).has("node-pressure", Warning).says("disk").names("w2");
    let failed = |message, age| ClusterBuilder::new().event("Node", "w2", "ImageGCFailed", message, age);
    failed("wanted to free 9 bytes, but freed 0", 60).has("node-disk-filling", Warning).names("w2");
    failed("wanted to free 9 bytes, but freed 0", HOUR).is_quiet();
    failed("failed to get imageFs info: unable to find data in memory cache", 5).is_quiet();
    ClusterBuilder::new()
        .pod("kube-system/old", "w2")
        .pods("kube-system/old", json!({"status": {"phase": "Failed", "reason": "Evicted"}}))
        .is_quiet();
}

#[test]
fn a_startup_taint_is_normal_on_a_young_node() {
    let taint = json!({"spec": {"taints": [{"key": "node.cilium.io/agent-not-ready", "effect": "NoSchedule"}]}});
    let cluster = ClusterBuilder::new().set("Node", "w1", taint);
    cluster.has("startup-taint", Warning).says("agent-not-ready");
    cluster.set("Node", "w1", created(90)).is_quiet();
}

#[test]
fn etcd_s_margin_decides_the_severity() {
    let sick = |cluster: ClusterBuilder, node: &str| {
        cluster.set("Node", node, json!({"status": {"conditions": [condition("Ready", "True", HOUR), condition("EtcdIsVoter", "False", 60)]}}))
    };
    let three = || ClusterBuilder::k3s("v1.33.4+k3s1");
    sick(three(), "s2").has("etcd-quorum", Blocker).names("s2").says("2 of 3");
    sick(three(), "s2").in_progress("s2").has("etcd-member-unhealthy", Warning);
    let five = three().node("s4", "v1.33.4+k3s1").node("s5", "v1.33.4+k3s1");
    let five = five.set("Node", "s*", labels(json!({CONTROL_PLANE: "", "node-role.kubernetes.io/etcd": "true"})));
    sick(five, "s2").has("etcd-member-unhealthy", Warning);
    let learner = json!({"type": "EtcdIsVoter", "status": "False", "reason": "MemberIsLearner"});
    let learning = json!({"status": {"conditions": [condition("Ready", "True", HOUR), learner]}});
    three().set("Node", "s2", learning).has("etcd-quorum", Blocker).says("has no vote yet");
    three().without("Node", "s3").has("etcd-tolerates-no-loss", Warning).says("quorum");
    three().without("Node", "s3").without("Node", "s2").is_quiet();
    // Two servers on an external database have no quorum to lose.
    ClusterBuilder::at("v1.33.4+k3s1").without("Node", "s3").is_quiet();
}

#[test]
fn a_failing_readyz_is_named() {
    let failing = |check: &str| {
        ClusterBuilder::new().with(|snapshot| snapshot.failing_readyz.value = vec![Text::new(check)].into())
    };
    failing("etcd").has("api-not-ready", Blocker);
    failing("shutdown").is_quiet();
}

#[test]
fn servers_must_not_share_an_external_address() {
    let address = || json!({"status": {"addresses": [{"type": "ExternalIP", "address": "127.1.1.1"}]}});
    ClusterBuilder::new()
        .set("Node", "s*", address())
        .has("shared-external-address", Warning)
        .says("127.1.1.1")
        .names("s3");
    ClusterBuilder::new().set("Node", "w*", address()).set("Node", "s1", address()).is_quiet();
}

#[test]
fn only_an_old_request_that_nothing_superseded_is_pending() {
    let request = |cluster: ClusterBuilder, name: &str, age, conditions: Value| {
        let spec = json!({"signerName": "kubernetes.io/kubelet-serving", "username": "system:node:w1"});
        cluster.set(
            "CertificateSigningRequest",
            name,
            merged(created(age), json!({"spec": spec, "status": {"conditions": conditions}})),
        )
    };
    let pending = request(ClusterBuilder::new(), "old", HOUR, json!([]));
    pending.has("kubelet-csr-pending", Warning).names("w1").says("approve old");
    let approved = request(pending, "new", 60, json!([{"type": "Approved"}]));
    approved.has("kubelet-csr-pending", Warning).says("approved and not signed");
    approved.set("CertificateSigningRequest", "new", json!({"status": {"certificate": "LS0t"}})).is_quiet();
    request(ClusterBuilder::new(), "new", 60, json!([])).is_quiet();
}

#[test]
fn other_actors_are_worth_knowing_until_they_act() {
    let kured = |holder: &str| {
        let lock = json!({"maxOwners": 1, "locks": [{"nodeID": holder}]}).to_string();
        ClusterBuilder::new().set(
            "DaemonSet",
            "ops/kured",
            json!({"metadata": {"annotations": {"weave.works/kured-node-lock": lock}}}),
        )
    };
    kured("manual").has("other-actor", Info).names("ops/kured");
    kured("w2").has("node-taken", Warning).names("w2");
    let marked = |is_cordoned: bool| {
        let annotations = json!({"weave.works/kured-reboot-in-progress": "2026-06-01T02:00:00Z"});
        let node = json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": is_cordoned}});
        ClusterBuilder::new().set("Node", "w1", node)
    };
    marked(true).has("node-taken", Warning).names("w1");
    marked(false).lacks("node-taken");
    ClusterBuilder::new().set("Deployment", "kube-system/cluster-autoscaler", json!({})).has("other-actor", Info);
    let tainted = |key| {
        ClusterBuilder::new().set("Node", "w1", json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}))
    };
    tainted("ToBeDeletedByClusterAutoscaler").has("node-taken", Warning).names("w1");
    tainted("DeletionCandidateOfClusterAutoscaler").is_quiet();
    ClusterBuilder::new()
        .set("Deployment", "cattle-system/cattle-cluster-agent", json!({}))
        .has("managed-elsewhere", Info)
        .says("Rancher");
}

#[test]
fn a_drifted_node_that_something_holds_is_stalled() {
    let drifted = ClusterBuilder::new().set("Node", "w1", labels(json!({"karpenter.sh/nodepool": "default"}))).set(
        "nodeclaims.karpenter.sh",
        "claim",
        json!({"status": {"nodeName": "w1", "conditions": [condition("Drifted", "True", 5 * HOUR)]}}),
    );
    let blocked = |why| drifted.clone().event("NodeClaim", "claim", "DisruptionBlocked", why, 60);
    blocked("pdb shop/web prevents pod evictions").has("replacement-stalled", Warning).names("w1").says("shop/web");
    blocked("pod has karpenter.sh/do-not-disrupt annotation").is_quiet();
    drifted.clone().event("Node", "w1", "Unconsolidatable", "cannot replace with a cheaper node", 60).is_quiet();
    drifted.kubelet("w1", "v1.32.3").has("replacement-stalled", Warning);
}
