//! Other systems that guard pods or take nodes out of service.

use serde::Deserialize;

use super::add_ons::{Program, Role};
use super::storage::BUILT_IN;
use crate::model::{
    CustomKind, Labels, Mark, Node, ObjectRef, Pod, PodDisruptionBudget, Snapshot, Text, Timestamp, Workload, kured,
};

/// An operator that holds PDBs at zero by design, and lets go once the node is cordoned.
#[derive(Debug, Deserialize)]
pub struct PdbOperator {
    pub name: String,
    group: String,
    #[serde(default)]
    labels: Vec<String>,
    namespace: Option<String>,
    #[serde(default)]
    names: Vec<String>,
    needs_replica: Option<String>,
    /// What it waits for.
    pub advice: String,
}

pub fn pdb_operator(pdb: &PodDisruptionBudget) -> Option<&'static PdbOperator> {
    BUILT_IN.operator.iter().find(|operator| operator.owns(pdb))
}

impl PdbOperator {
    fn owns(&self, pdb: &PodDisruptionBudget) -> bool {
        let meta = &pdb.metadata;
        let marked =
            |labels: &Labels| labels.iter().any(|(key, _)| self.labels.iter().any(|prefix| key.starts_with(prefix)));
        meta.owner_references.iter().any(|owner| owner.api_version.split('/').next() == Some(&self.group))
            || marked(&meta.labels)
            || pdb.spec.selector.as_ref().is_some_and(|selector| marked(&selector.match_labels))
            || (self.namespace.as_ref().is_none_or(|namespace| meta.namespace == **namespace)
                && self.names.iter().any(|prefix| meta.name.starts_with(prefix)))
    }

    /// Whether it can be expected to let this pod go. A database's primary needs a replica to hand over to.
    pub fn will_release(&self, snapshot: &Snapshot, pod: &Pod) -> bool {
        let Some(label) = &self.needs_replica else { return true };
        let is_replica = |other: &Pod| other.is_serving() && other.node() != pod.node();
        match (pod.metadata.labels.get(label), pod.metadata.controller()) {
            // Most operators have one controller for each database, and a namespace may have thousands of those.
            (Some(cluster), Some(owner)) if owner.name == *cluster => snapshot.siblings(pod).any(is_replica),
            (Some(cluster), _) => (snapshot.pods.in_namespace(&pod.metadata.namespace))
                .filter(|other| {
                    other.metadata.labels.is(label, cluster) && !other.metadata.labels.has("cnpg.io/poolerName")
                })
                .any(is_replica),
            (None, Some(_)) => {
                snapshot.siblings(pod).any(is_replica)
                    || snapshot.pods_of(&snapshot.workload_of(pod)).into_iter().any(is_replica)
            }
            (None, None) => false,
        }
    }
}

/// kured's DaemonSets, each of which also holds its lock.
pub fn kured(snapshot: &Snapshot) -> Vec<&Workload> {
    (snapshot.daemon_sets.iter())
        .filter(|set| {
            set.metadata.annotations.has(kured::LOCK) || Program::of_workload("DaemonSet", set).has_role(Role::Kured)
        })
        .collect()
}

/// The nodes that hold kured's lock. Any other holder took it by hand or for a run, to keep kured still.
pub fn rebooted_by(snapshot: &Snapshot, kured: &Workload, now: Timestamp) -> Vec<Text> {
    let holders = kured::holders(kured, now);
    holders.into_iter().filter(|holder| snapshot.node(holder).is_some()).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Autoscaler {
    ClusterAutoscaler,
    Karpenter,
}

impl Autoscaler {
    pub fn name(self) -> &'static str {
        match self {
            Self::ClusterAutoscaler => "the cluster autoscaler",
            Self::Karpenter => "Karpenter",
        }
    }
}

pub fn is_karpenter_node(node: &Node) -> bool {
    node.metadata.labels.has("karpenter.sh/nodepool") || node.metadata.labels.has("karpenter.sh/provisioner-name")
}

fn deployment_of(snapshot: &Snapshot, role: Role) -> Option<ObjectRef> {
    let running = snapshot.deployments.iter().filter(|set| set.spec.replicas != Some(0));
    running.map(|set| Program::of_workload("Deployment", set)).find(|it| it.has_role(role)).map(|it| it.object)
}

pub fn has_cluster_autoscaler(snapshot: &Snapshot) -> bool {
    deployment_of(snapshot, Role::ClusterAutoscaler).is_some()
}

/// Each with the object that gives it away. A provider's own autoscaler shows only once it has marked a node.
pub fn autoscalers(snapshot: &Snapshot) -> Vec<(Autoscaler, ObjectRef)> {
    let node =
        |sign: fn(&Node) -> bool| snapshot.nodes.iter().find(|node| sign(node)).map(|n| ObjectRef::node(n.name()));
    let marked = |node: &Node| node.spec.taints.iter().any(|taint| taint.key.ends_with("ClusterAutoscaler"));
    [
        (Autoscaler::ClusterAutoscaler, deployment_of(snapshot, Role::ClusterAutoscaler).or_else(|| node(marked))),
        (Autoscaler::Karpenter, deployment_of(snapshot, Role::Karpenter).or_else(|| node(is_karpenter_node))),
    ]
    .into_iter()
    .filter_map(|(autoscaler, sign)| Some((autoscaler, sign?)))
    .collect()
}

/// Who, other than upkeel, is taking the node out of service now, with the taint or annotation that says so.
pub fn taken_by(node: &Node) -> Option<(&'static str, &'static str)> {
    const SIGNS: [(&str, &str); 3] = [
        ("the cluster autoscaler", "ToBeDeletedByClusterAutoscaler"),
        ("Karpenter", "karpenter.sh/disrupted"),
        ("Karpenter", "karpenter.sh/disruption"),
    ];
    const KURED: (&str, &str) = ("kured", "weave.works/kured-reboot-in-progress");
    let has = |key: &str| node.metadata.annotations.has(key) || node.spec.taints.iter().any(|taint| taint.key == key);
    // kured marks every node that wants a reboot, long before it has the lock for it.
    let has_begun = node.is_cordoned() && !Mark::Cordon.is_ours(node);
    SIGNS.into_iter().chain(has_begun.then_some(KURED)).find(|(_, key)| has(key))
}

pub(super) const NODE_CLAIMS: &str = "nodeclaims.karpenter.sh";
pub(super) const CLAIM_NODE: &str = "status.nodeName";
pub(super) const CLAIM_DRIFTED: &str = "status.conditions[Drifted].status";
pub(super) const CLAIM_DRIFTED_AT: &str = "status.conditions[Drifted].lastTransitionTime";

pub(super) fn node_claims() -> CustomKind {
    CustomKind::new(NODE_CLAIMS, [CLAIM_NODE, CLAIM_DRIFTED, CLAIM_DRIFTED_AT])
}
