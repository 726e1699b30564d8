//! Following an upgrade that a cloud provider does.

use serde_json::json;

use super::upgrade;
use crate::support::objects::{self, merged};
use crate::support::{Cluster, NEW, OLD};

#[test]
fn a_providers_upgrade_is_followed_to_its_end_and_no_node_is_touched() {
    let cluster = Cluster::at(OLD).start();
    let pooled = json!({"metadata": {"labels": {"eks.amazonaws.com/nodegroup": "main"}}});
    let node = |name, version| merged(objects::worker(name, version), pooled.clone());
    cluster.kubelets.join(node("old-1", "v1.33.4-eks-a1bebd3"));
    cluster.kubelets.join(node("old-2", "v1.33.4-eks-a1bebd3"));

    let mut run = cluster.operator().spawn(&upgrade("1.34", &[]));
    run.wait_for("EKS to take the control plane");
    cluster.start_api(NEW);
    run.wait_for("EKS to take 2 nodes");
    cluster.kubelets.join(node("new-1", "v1.34.1-eks-b2cfce4"));
    cluster.api.delete("/api/v1/nodes/old-1");
    run.wait_for("new-1 is Ready at v1.34.1");
    assert!(!run.has_ended());
    cluster.kubelets.upgrade("old-2", "v1.34.1-eks-b2cfce4");
    run.finish().exits(0).says("In EKS, update the cluster to 1.34").says("only against stand-ins");
    let writes = cluster.writes();
    assert!(
        !writes.iter().any(|write| write.resource.starts_with("nodes") || write.resource.starts_with("pods")),
        "{writes:?}"
    );
}
