//! What is lost when another system rolls the nodes: labels that were set by hand, and replicas that nothing guards.

use std::collections::{BTreeMap, BTreeSet};

use crate::checks::Severity::*;
use crate::checks::context::{CheckContext, MINUTE, is_evictable};
use crate::checks::observation::Observation;
use crate::checks::{Fix, Id, disruptors};
use crate::model::text::some_of;
use crate::model::time::elapsed;
use crate::model::{Node, ObjectRef, Origin, Pod, PodSpec, Text};

/// Kubelets, clouds and node agents set the labels under these, and set them again on a new machine.
const AUTOMATIC: [&str; 10] = [
    "kubernetes.io",
    "k8s.io",
    "k8s.aws",
    "amazonaws.com",
    "google.com",
    "gke.io",
    "azure.com",
    "nvidia.com",
    "karpenter.sh",
    "kubevirt.io",
];

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    let is_drained_by_others = cx.manager().is_some() || cx.traits().replaces_nodes;
    if cx.target.is_none() || !(cx.replaces_nodes || is_drained_by_others) {
        return;
    }
    let mut by_hand: BTreeMap<&Text, Vec<&Node>> = BTreeMap::new();
    let mut seen: BTreeSet<ObjectRef> = BTreeSet::new();
    for pods in cx.snapshot.pods_by_controller() {
        let Some(pod) = pods.clone().find(|pod| pod.is_serving() && !pod.is_static()) else { continue };
        let workload = cx.workload_of(pod);
        if !seen.insert(workload.clone()) {
            continue;
        }
        for key in needed_labels(&pod.spec).filter(|_| cx.replaces_nodes) {
            let nodes = by_hand.entry(key).or_insert_with(|| labelled_by_hand(cx, key));
            found.extend((!nodes.is_empty()).then(|| lost_label(&workload, key, nodes)));
        }
        found.extend(unguarded(cx, workload, pod, pods.count()).filter(|_| is_drained_by_others));
    }
}

/// The labels that every node for this pod must have.
fn needed_labels(spec: &PodSpec) -> impl Iterator<Item = &Text> {
    let required = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref()?.required.as_ref());
    let only_term = required.map(|required| &required.node_selector_terms).filter(|terms| terms.len() == 1);
    let rules = only_term.into_iter().flatten().flat_map(|term| &term.match_expressions);
    let by_affinity = rules.filter(|rule| matches!(rule.operator.as_str(), "In" | "Exists")).map(|rule| &rule.key);
    let is_automatic = |key: &Text| {
        let domain = key.split_once('/').map_or("", |(domain, _)| domain);
        domain != "node-role.kubernetes.io" && AUTOMATIC.iter().any(|known| domain.ends_with(known))
    };
    spec.node_selector.iter().map(|(key, _)| key).chain(by_affinity).filter(move |key| !is_automatic(key))
}

/// The nodes with this label, if no pool gives it to its machines. A pool's own label is on all of them, or the newest.
fn labelled_by_hand<'a>(cx: &CheckContext<'a>, key: &str) -> Vec<&'a Node> {
    let (having, lacking): (Vec<&Node>, Vec<&Node>) =
        cx.snapshot.nodes.iter().partition(|node| node.metadata.labels.has(key));
    let is_by_hand = |node: &&Node| {
        let is_much_older = |other: &Node| {
            (other.metadata.creation_timestamp.zip(node.metadata.creation_timestamp))
                .is_some_and(|(a, b)| elapsed(a, b) > 10 * MINUTE)
        };
        node.pool().is_some()
            && !disruptors::is_karpenter_node(node)
            && lacking.iter().any(|other| other.pool() == node.pool() && !is_much_older(other))
    };
    if having.iter().all(is_by_hand) { having } else { Vec::new() }
}

fn lost_label(workload: &ObjectRef, key: &Text, nodes: &[&Node]) -> Observation {
    let pools = BTreeSet::from_iter(nodes.iter().filter_map(|node| node.pool()));
    Observation::new(
        Id::LabelByHand,
        Warning,
        workload.clone(),
        format!("{workload} needs the node label {key}, which new machines will lack"),
    )
    .evidence(format!(
        "Only {} have it, and others of pool {} do not: it was set by hand",
        some_of(nodes.iter().map(|node| node.name()), 3),
        some_of(pools, 3)
    ))
    .shared(format!("{{n}} workloads need the node label {key}, which new machines will lack"))
    .expected_during_upgrade(true)
    .fix(Fix::advice(
        "Put the label in a pool's own settings first. Taints that were set by hand are lost in the same way.",
    ))
}

/// upkeel waits for a workload between two drains. Other systems wait only for a PDB.
fn unguarded(cx: &CheckContext, workload: ObjectRef, pod: &Pod, replicas: usize) -> Option<Observation> {
    let is_known = cx.pdbs.is_complete() || cx.origin == Origin::Dump;
    let is_replicated =
        replicas > 1 && matches!(workload.kind.as_str(), "Deployment" | "StatefulSet") && is_evictable(pod);
    (is_replicated && is_known && !cx.is_system(pod) && cx.pdbs_covering(pod).is_empty()).then(|| {
        Observation::new(
            Id::Unguarded,
            Info,
            workload.clone(),
            format!("{workload} has no PDB, so one drain after another can take every replica"),
        )
        .evidence(format!("{workload}: {replicas} replicas, and no PodDisruptionBudget among those that were read"))
        .fix(Fix::advice("What rolls these nodes waits for nothing but PDBs. Give it one with maxUnavailable: 1."))
        .together()
    })
}
