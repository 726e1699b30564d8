//! What a dump lacks though each of its files is whole. A check that has not seen everything must not read as a pass.

use std::collections::BTreeSet;

use super::cluster_info::ClusterInfo;
use super::layouts::Bundles;
use crate::model::text::{count, some_of};
use crate::model::{Gap, Key, Kind, ObjectRef, Snapshot, Text, Workload};

const PUBLIC: &str = "kube-public";
/// Every cluster has these, and nothing runs in them.
const EMPTY_NAMESPACES: [&str; 2] = [PUBLIC, "kube-node-lease"];

/// Every cluster has nodes and system pods, and a controller counts the pods that it has.
pub fn of_whole_dump(snapshot: &Snapshot, bundles: &Bundles, cluster_info: &ClusterInfo, place: &Text) -> Vec<Gap> {
    let gap = |kind, fault: String| Gap { place: place.clone(), fault: fault.into(), kind: Some(kind) };
    let nodes = snapshot.nodes.is_empty().then(|| "has no nodes".into()).or_else(|| missing_nodes(snapshot));
    let keys = snapshot.pods.keys().chain(snapshot.pods.status.undecodable.keys());
    let with_pods: BTreeSet<&str> = keys.map(|key| key.namespace.as_str()).collect();
    let pods = (with_pods.is_empty().then(|| "has no pods".into()))
        .or_else(|| missing_namespaces(snapshot, &with_pods))
        .or_else(|| left_out_of_bundles(snapshot, bundles, &with_pods))
        .or_else(|| cluster_info.fault(snapshot).filter(|_| bundles.namespaces.is_empty()))
        .or_else(|| thinned(snapshot));
    nodes.map(|fault| gap(Kind::Node, fault)).into_iter().chain(pods.map(|fault| gap(Kind::Pod, fault))).collect()
}

/// A pod may outlive its node. That a node's own agents do, or the pods of several nodes, is far less likely.
fn missing_nodes(snapshot: &Snapshot) -> Option<String> {
    let is_missing = |name: &&Text| {
        snapshot.node(name).is_none() && !snapshot.nodes.status.undecodable.contains_key(&Key::new("", (*name).clone()))
    };
    let serving = snapshot.pods.iter().filter(|pod| pod.is_serving());
    let orphans = Vec::from_iter(serving.filter_map(|pod| Some((pod, pod.node().filter(is_missing)?))));
    let nodes = BTreeSet::from_iter(orphans.iter().map(|(_, node)| *node));
    (nodes.len() > 1 || orphans.iter().any(|(pod, _)| pod.is_daemon() || pod.is_static()))
        .then(|| format!("has ready pods of {} and not the nodes, as when those are filtered", some_of(nodes, 3)))
}

fn missing_namespaces(snapshot: &Snapshot, with_pods: &BTreeSet<&str>) -> Option<String> {
    let workloads = [&snapshot.deployments, &snapshot.stateful_sets].into_iter().flat_map(|table| table.iter());
    let running = workloads.filter(|workload| workload.status.ready_replicas > 0);
    let guarding = snapshot.pdbs.iter().filter(|pdb| pdb.status.current_healthy > 0).map(|pdb| &pdb.metadata);
    let with_ready_pods = running.map(|workload| &workload.metadata).chain(guarding);
    let mut without: BTreeSet<&str> = with_ready_pods.map(|metadata| metadata.namespace.as_str()).collect();
    // OpenShift keeps its own pods elsewhere.
    if !with_pods.iter().any(|namespace| namespace.starts_with("openshift-")) {
        without.insert("kube-system");
    }
    without.retain(|namespace| !with_pods.contains(namespace));
    (!without.is_empty()).then(|| format!("has no pods of {}, as when they are saved without -A", some_of(without, 3)))
}

fn left_out_of_bundles(snapshot: &Snapshot, bundles: &Bundles, with_pods: &BTreeSet<&str>) -> Option<String> {
    let is_collected = |name: &&str| {
        bundles.namespaces.is_empty()
            || bundles.namespaces.contains(*name)
            || with_pods.contains(name)
            || EMPTY_NAMESPACES.contains(name)
    };
    let left_out =
        Vec::from_iter(snapshot.namespaces.keys().map(|key| key.name.as_str()).filter(|it| !is_collected(it)));
    if !left_out.is_empty() {
        return Some(format!("is a bundle without the pods of {}", some_of(left_out, 3)));
    }
    let is_platforms = |name: &&str| ["openshift", "kube-"].iter().any(|it| name.starts_with(it)) || *name == "default";
    if bundles.has_must_gather && with_pods.iter().all(is_platforms) {
        return Some("is a must-gather, which has the platform's pods and not the applications'".into());
    }
    // A collector that was given some namespaces may list only those, and nobody gives it this one.
    let knows_all = bundles.namespaces.contains(PUBLIC) || snapshot.namespaces.find("", PUBLIC).is_some();
    let collected = &bundles.namespaces;
    (!knows_all && !collected.is_empty()).then(|| format!("is a bundle of only {}", some_of(collected, 3)))
}

fn thinned(snapshot: &Snapshot) -> Option<String> {
    type Counted = fn(&Workload) -> u32;
    let replicas: Counted = |it| it.status.replicas.max(it.status.ready_replicas);
    let controllers: [(_, _, Counted); 5] = [
        ("Deployment", &snapshot.deployments, replicas),
        ("ReplicaSet", &snapshot.replica_sets, replicas),
        ("StatefulSet", &snapshot.stateful_sets, replicas),
        ("DaemonSet", &snapshot.daemon_sets, |it| it.status.current_number_scheduled.max(it.status.number_ready)),
        ("Job", &snapshot.jobs, |it| it.status.active),
    ];
    // Those are reported by themselves, and may be anyone's.
    let with_undecodable = BTreeSet::from_iter(snapshot.pods.status.undecodable.keys().map(|key| &key.namespace));
    let mut short = controllers.into_iter().flat_map(|(kind, table, counted)| {
        table.iter().filter(|it| !with_undecodable.contains(&it.metadata.namespace)).filter_map(move |it| {
            let (controller, counted) = (ObjectRef::new(kind, &it.metadata), counted(it) as usize);
            let found = if counted == 0 { 0 } else { snapshot.pods_of(&controller).len() };
            (found < counted).then_some((controller, found, counted))
        })
    });
    let (controller, found, counted) = short.next()?;
    Some(format!(
        "has {found} of the {} that {} {controller} counts, as when they are filtered or change while they are saved",
        count(counted, "pod"),
        controller.kind
    ))
}

/// A dump often has the pods of every namespace, and another kind of only one. The others' pods are then no orphans,
/// and their Services do not lack endpoints.
pub fn kinds_of_some_namespaces(snapshot: &Snapshot) -> Vec<Kind> {
    let daemons = snapshot.pods.iter().filter(|pod| pod.is_daemon()).map(|pod| &pod.metadata.namespace);
    let selecting = snapshot.services.iter().filter(|it| !it.spec.selector.is_empty()).map(|it| &it.metadata.namespace);
    let (daemons, selecting) = (BTreeSet::from_iter(daemons), BTreeSet::from_iter(selecting));
    let expected = [(Kind::DaemonSet, &daemons), (Kind::EndpointSlice, &selecting), (Kind::Endpoints, &selecting)];
    let lacking = expected.into_iter().filter(|(kind, namespaces)| {
        !namespaces.is_subset(&snapshot.metas(*kind).map(|metadata| &metadata.namespace).collect())
    });
    lacking.map(|(kind, _)| kind).collect()
}
