//! Which installer made the cluster, and who else owns its upgrades.

mod traits;

use std::fmt;

use serde::{Deserialize, Serialize};
pub use traits::{DistributionInfo, Installer, ReleaseList, RuntimeSource};

use super::{Node, Snapshot, VersionSuffix};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    Kubeadm,
    K3s,
    K3os,
    Rke2,
    Rke1,
    Kops,
    Talos,
    K0s,
    OpenShift,
    Eks,
    Gke,
    Aks,
    Unknown,
}

/// A system that rolls the nodes itself. upkeel checks and follows, and does not compete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpgradeOwner {
    Rancher,
    ClusterApi,
    Provider(Distribution),
}

impl Distribution {
    pub fn of(snapshot: &Snapshot) -> Self {
        let nodes = || snapshot.servers().chain(snapshot.nodes.iter().take(8));
        if let Some(found) = nodes().find_map(Self::by_software) {
            return found;
        }
        let by_kubeadm = |annotations: &super::Labels| annotations.iter().any(|(key, _)| key.starts_with("kubeadm."));
        let annotated_pods = ["etcd", "kube-apiserver"].map(|name| snapshot.pods.with_prefix("kube-system", name));
        // Anyone may label a node, so what kubeadm wrote of the control plane counts for more.
        if snapshot.config_maps.find("kube-system", "kubeadm-config").is_some()
            || snapshot.servers().any(|node| by_kubeadm(&node.metadata.annotations))
            || annotated_pods.into_iter().flatten().any(|pod| by_kubeadm(&pod.metadata.annotations))
        {
            return Self::Kubeadm;
        }
        if let Some(found) = nodes().find_map(Self::by_label) {
            return found;
        }
        if snapshot.daemon_sets.find("kube-system", "kops-controller").is_some() {
            return Self::Kops;
        }
        if nodes().any(|node| node.has_role_label("controlplane")) {
            return Self::Rke1;
        }
        let has_joined = snapshot.nodes.iter().any(|node| by_kubeadm(&node.metadata.annotations));
        if has_joined { Self::Kubeadm } else { Self::Unknown }
    }

    /// By what a node's own programs report.
    fn by_software(node: &Node) -> Option<Self> {
        let (labels, annotations, info) = (&node.metadata.labels, &node.metadata.annotations, &node.status.node_info);
        let flavor = node.version().and_then(|version| version.flavor());
        let version_has = |mark| info.kubelet_version.contains(mark);
        let is_k3s = flavor == Some(VersionSuffix::K3s) || annotations.has("k3s.io/node-args");
        let has_k3os_label = labels.has("k3os.io/mode") || labels.has("k3os.io/version");
        let signs = [
            (Self::K3os, (is_k3s && has_k3os_label) || info.os_image.starts_with("k3OS")),
            (Self::K3s, is_k3s),
            (Self::Rke2, flavor == Some(VersionSuffix::Rke2) || annotations.has("rke2.io/node-args")),
            (Self::Rke1, annotations.has("rke.cattle.io/internal-ip")),
            (Self::Talos, info.os_image.starts_with("Talos")),
            (Self::K0s, version_has("+k0s")),
            (Self::Eks, version_has("-eks-")),
            (Self::Gke, version_has("-gke.")),
        ];
        signs.into_iter().find_map(|(distribution, seen)| seen.then_some(distribution))
    }

    fn by_label(node: &Node) -> Option<Self> {
        let labels = &node.metadata.labels;
        let label_under = |prefix| labels.iter().any(|(key, _)| key.starts_with(prefix));
        let signs = [
            (Self::Kops, label_under("kops.k8s.io/")),
            (Self::OpenShift, labels.has("node.openshift.io/os_id")),
            (Self::Eks, label_under("eks.amazonaws.com/")),
            (Self::Gke, labels.has("cloud.google.com/gke-nodepool")),
            (Self::Aks, label_under("kubernetes.azure.com/")),
        ];
        signs.into_iter().find_map(|(distribution, seen)| seen.then_some(distribution))
    }
}

impl UpgradeOwner {
    pub fn of(snapshot: &Snapshot) -> Option<Self> {
        let distribution = Distribution::of(snapshot);
        let any_node = |sign: fn(&Node) -> bool| snapshot.nodes.iter().any(sign);
        if distribution.traits().provider_managed {
            Some(Self::Provider(distribution))
        } else if any_node(|node| node.metadata.labels.has("rke.cattle.io/machine"))
            || snapshot
                .upgrade_plans
                .in_namespace("cattle-system")
                .any(|plan| plan.metadata.name.ends_with("-master-plan"))
        {
            Some(Self::Rancher)
        } else {
            any_node(|node| node.metadata.annotations.has("cluster.x-k8s.io/machine")).then_some(Self::ClusterApi)
        }
    }
}

impl Snapshot {
    /// Whether the cluster's own installer or manager upgrades it by making new machines.
    pub fn is_upgraded_by_replacement(&self) -> bool {
        Distribution::of(self).traits().replaces_nodes
            || UpgradeOwner::of(self).is_some_and(|manager| manager.traits().replaces_nodes)
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.traits().name)
    }
}

impl fmt::Display for UpgradeOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.traits().name)
    }
}
