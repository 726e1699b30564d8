//! What is lost when another system rolls the nodes: labels that were set by hand, and replicas that nothing guards.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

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
    let labels = LazyCell::new(|| NodeLabels::of(cx));
    let mut by_hand: BTreeMap<&Text, Option<String>> = BTreeMap::new();
    let mut seen: BTreeSet<ObjectRef> = BTreeSet::new();
    for pods in cx.snapshot.pods_by_controller() {
        let Some(pod) = pods.clone().find(|pod| pod.is_serving() && !pod.is_static()) else { continue };
        let workload = cx.workload_of(pod);
        if !seen.insert(workload.clone()) {
            continue;
        }
        for key in needed_labels(&pod.spec).filter(|_| cx.replaces_nodes) {
            let evidence = by_hand.entry(key).or_insert_with(|| labels.set_by_hand(key));
            found.extend(evidence.as_deref().map(|evidence| lost_label(&workload, key, evidence)));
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

#[derive(Default)]
struct NodeLabels<'a> {
    by_key: HashMap<&'a Text, Vec<&'a Node>>,
    /// The newest first, after any of unknown age.
    by_pool: HashMap<&'a Text, Vec<&'a Node>>,
}

impl<'a> NodeLabels<'a> {
    fn of(cx: &CheckContext<'a>) -> Self {
        let mut all = Self::default();
        for node in cx.snapshot.nodes.iter() {
            node.metadata.labels.iter().for_each(|(key, _)| all.by_key.entry(key).or_default().push(node));
            node.pool().into_iter().for_each(|pool| all.by_pool.entry(pool).or_default().push(node));
        }
        all.by_pool.values_mut().for_each(|nodes| nodes.sort_by_key(|it| it.metadata.creation_timestamp.map(Reverse)));
        all
    }

    /// The evidence, if no pool gives the label to its machines. A pool's own label is on all of them, or the newest.
    fn set_by_hand(&self, key: &Text) -> Option<String> {
        let having = self.by_key.get(key)?;
        let mut newest_without = BTreeMap::new();
        for node in having {
            let pool = node.pool().filter(|_| !disruptors::is_karpenter_node(node))?;
            let without = || self.by_pool.get(pool)?.iter().find(|other| !other.metadata.labels.has(key));
            let other = (*newest_without.entry(pool).or_insert_with(without))?;
            let made = other.metadata.creation_timestamp.zip(node.metadata.creation_timestamp);
            if made.is_some_and(|(other, own)| elapsed(other, own) > 10 * MINUTE) {
                return None;
            }
        }
        Some(format!(
            "Only {} have it, and others of pool {} do not: it was set by hand",
            some_of(having.iter().map(|node| node.name()), 3),
            some_of(newest_without.keys(), 3)
        ))
    }
}

fn lost_label(workload: &ObjectRef, key: &Text, evidence: &str) -> Observation {
    Observation::new(
        Id::LabelByHand,
        Warning,
        workload.clone(),
        format!("{workload} needs the node label {key}, which new machines will lack"),
    )
    .evidence(evidence)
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
