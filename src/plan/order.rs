//! The order of nodes within a hop.
//!
//! It is worked out over all nodes, done or not, and from what a run does not change. So the order that the operator
//! saw is still the order when the run asks again.

use std::collections::HashMap;
use std::net::IpAddr;

use super::Request;
use super::node_versions::{ClusterVersions, NodeVersions};
use crate::model::{Etcd, Mark, Node, Pod, Role, Snapshot};

pub(super) struct OrderedNode {
    /// Its place in [`ClusterVersions::nodes`].
    pub node: usize,
    pub note: Option<&'static str>,
}

/// Within a role, from first to last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    /// Restarting it costs nothing, and the others are safer once it is back.
    ControlPlaneDown,
    Canary,
    Ordinary,
    /// Its step is the likeliest to hold the run.
    WorkerDown,
    EndpointNode,
}

pub(super) fn in_order(snapshot: &Snapshot, now: &ClusterVersions, etcd: &Etcd, request: &Request) -> Vec<OrderedNode> {
    let asked: HashMap<_, _> = request.order.iter().enumerate().rev().map(|(place, name)| (name, place)).collect();
    let endpoint_node = request.endpoint_host.as_ref().and_then(|host| endpoint_node(now, host));
    let canary = canary(snapshot, now, endpoint_node);
    let members: HashMap<_, _> = etcd.members.iter().map(|member| (&member.node, member.healthy)).collect();
    let place = |at: usize| match &now.nodes[at] {
        server if server.role != Role::Worker && !server.node.is_ready() => Precedence::ControlPlaneDown,
        _ if endpoint_node == Some(at) => Precedence::EndpointNode,
        _ if canary == Some(at) => Precedence::Canary,
        worker if !worker.node.is_ready() => Precedence::WorkerDown,
        _ => Precedence::Ordinary,
    };
    let unhealthy_member = |at: usize| members.get(now.nodes[at].node.name()) == Some(&false);

    let mut order: Vec<usize> = (0..now.nodes.len()).collect();
    order.sort_by_cached_key(|at| {
        let NodeVersions { node, role, .. } = now.nodes[*at];
        let by_rule = (!unhealthy_member(*at), role);
        let by_operator = asked.get(node.name()).copied().unwrap_or(usize::MAX);
        (by_rule, by_operator, !members.contains_key(node.name()), place(*at), node.zone(), natural(node.name()))
    });
    let note = |at: usize| match place(at) {
        _ if unhealthy_member(at) => Some("first: its etcd member is not healthy"),
        Precedence::ControlPlaneDown => Some("first: it is not Ready"),
        Precedence::Canary if asked.is_empty() => Some("canary"),
        Precedence::WorkerDown => Some("not Ready"),
        Precedence::EndpointNode => Some("the API endpoint's node"),
        Precedence::Canary | Precedence::Ordinary => None,
    };
    order.into_iter().map(|node| OrderedNode { node, note: note(node) }).collect()
}

/// The one node that has the API server's address. A load balancer's, or one that nodes share, tells nothing.
fn endpoint_node(now: &ClusterVersions, host: &str) -> Option<usize> {
    let host = host.trim_matches(['[', ']']);
    let short = host.split('.').next().filter(|_| host.parse::<IpAddr>().is_err());
    let has_it = |node: &Node| {
        let names = node.status.addresses.iter().map(|entry| &entry.address).chain([node.name()]);
        { names }
            .any(|name| name.eq_ignore_ascii_case(host) || short.is_some_and(|short| name.eq_ignore_ascii_case(short)))
    };
    let mut found = (0..now.nodes.len()).filter(|at| has_it(now.nodes[*at].node));
    found.next().filter(|_| found.next().is_none())
}

/// The worker of the first zone that has least to lose. One that takes no pods would prove nothing.
fn canary(snapshot: &Snapshot, now: &ClusterVersions, endpoint_node: Option<usize>) -> Option<usize> {
    let in_service = |node: &Node| node.is_ready() && (!node.is_cordoned() || Mark::Cordon.is_ours(node));
    let mut workers: Vec<usize> = (0..now.nodes.len())
        .filter(|at| {
            now.nodes[*at].role == Role::Worker && in_service(now.nodes[*at].node) && endpoint_node != Some(*at)
        })
        .collect();
    if workers.len() < 2 {
        return None;
    }
    let first_zone = workers.iter().map(|at| now.nodes[*at].node.zone()).min()?;
    workers.retain(|at| now.nodes[*at].node.zone() == first_zone);
    workers.sort_by_cached_key(|at| natural(now.nodes[*at].node.name()));
    let has_volumes = |pod: &Pod| !pod.is_daemon() && !pod.is_finished() && pod.spec.claims().next().is_some();
    let stateless = |at: &usize| !snapshot.pods_on(now.nodes[*at].node.name()).any(has_volumes);
    workers.iter().copied().find(stateless).or(workers.first().copied())
}

/// Sorts `node-2` before `node-10`.
fn natural(name: &str) -> Vec<(usize, &[u8])> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run.iter().all(u8::is_ascii_digit) { run.len() } else { usize::MAX }, run)).collect()
}
