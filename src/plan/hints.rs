//! What a node's approval prompt adds to the forecast.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};

use super::{Outcome, Plan};
use crate::model::{Distribution, Key, Snapshot, Text};

/// Up to this many nodes, a drain seldom has anywhere to put the pods.
const SMALL_CLUSTER: usize = 3;

/// The Services with `externalTrafficPolicy: Local` that have ready endpoints on this node and on no other.
/// Their load balancer has nowhere to send traffic until it finds a replacement's node.
pub fn last_node_behind(snapshot: &Snapshot, node: &Text) -> Vec<Key> {
    let namespaces: BTreeSet<&Text> = snapshot.pods_on(node).map(|pod| &pod.metadata.namespace).collect();
    let services = namespaces.into_iter().flat_map(|namespace| snapshot.services.in_namespace(namespace));
    let slices = LazyCell::new(|| snapshot.slices_by_service());
    (services.filter(|service| service.spec.external_traffic_policy == "Local"))
        .filter(|service| snapshot.pods_on(node).any(|pod| pod.metadata.labels.include(&service.spec.selector)))
        .filter(|service| {
            let selector = &service.spec.selector;
            let behind: BTreeSet<&Text> = match snapshot.ready_endpoints(&service.metadata.key(), &slices) {
                Some(endpoints) if !endpoints.is_empty() || selector.is_empty() => {
                    endpoints.iter().map(|endpoint| &endpoint.node_name).collect()
                }
                _ => (snapshot.pods.in_namespace(&service.metadata.namespace))
                    .filter(|pod| pod.is_serving() && !selector.is_empty())
                    .filter(|pod| pod.metadata.labels.include(selector))
                    .map(|pod| &pod.spec.node_name)
                    .collect(),
            };
            behind.len() == 1 && behind.contains(node)
        })
        .map(|service| service.metadata.key())
        .collect()
}

/// Why to offer `--drain none`, if the drain would be this plan's only outage. It needs the forecast.
pub fn proposes_no_drain(snapshot: &Snapshot, plan: &Plan) -> Option<&'static str> {
    let nodes = || plan.hops.iter().flat_map(|hop| hop.nodes.iter().map(move |node| (hop, node)));
    let minors: HashMap<_, _> = snapshot.nodes.iter().map(|node| (node.name(), node.version())).collect();
    let patch_only = nodes().all(|(hop, node)| {
        let from = minors.get(&node.name).and_then(Option::as_ref);
        hop.to.as_ref().zip(from).is_some_and(|(to, from)| to.minor == from.minor)
    });
    let costs = nodes()
        .any(|(_, node)| !node.downtime.is_empty() || node.pods.iter().any(|pod| pod.outcome >= Outcome::Stranded));
    (snapshot.nodes.len() <= SMALL_CLUSTER
        && Distribution::of(snapshot).traits().pods_outlive_a_patch
        && patch_only
        && costs)
        .then_some("pods keep running while k3s restarts for a patch, so the drain is their only outage")
}
