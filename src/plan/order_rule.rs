//! The rule of order. It judges our steps, not the state that we found, and cannot be waived.

use super::Components;
use super::node_versions::{ClusterVersions, NodeVersions};
use crate::model::text::some_of;
use crate::model::{Etcd, Node, Role, Snapshot, Version};

/// Whether a step may take `touches` on `node` to `to` now, and why not.
pub fn permits(snapshot: &Snapshot, node: &Node, touches: Components, to: Option<&Version>) -> Result<(), String> {
    let (now, etcd) = (ClusterVersions::of(snapshot), snapshot.etcd());
    let versions = now.get(node.name()).ok_or_else(|| format!("{} is no longer in the cluster", node.name()))?;
    let as_one =
        !now.traits.control_plane_moves_in_parts && versions.role != Role::Worker && touches != Components::default();
    let touches = if as_one { Components::EVERYTHING } else { touches };
    if touches.etcd {
        keeps_quorum(&etcd, node)?;
    }
    to.map_or(Ok(()), |to| keeps_order(&now, &etcd, versions, touches, to))
}

fn keeps_quorum(etcd: &Etcd, node: &Node) -> Result<(), String> {
    let unhealthy: Vec<_> = etcd.members.iter().filter(|member| !member.healthy).map(|member| &member.node).collect();
    // With one or two healthy members no order keeps the quorum, so that is an outage to confirm.
    if unhealthy.is_empty() || !etcd.loses_quorum_without(node.name()) {
        return Ok(());
    }
    Err(format!(
        "etcd has {} of {} members healthy and needs {} for its quorum, so {} cannot restart. Fix {} first",
        etcd.healthy(),
        etcd.size(),
        etcd.quorum(),
        node.name(),
        some_of(unhealthy, 3),
    ))
}

pub(super) fn keeps_order(
    now: &ClusterVersions,
    etcd: &Etcd,
    node: &NodeVersions,
    touches: Components,
    to: &Version,
) -> Result<(), String> {
    let name = node.node.name();
    let after = |earlier: &dyn Fn(Role) -> bool, what: &str| {
        let behind = now.control_plane_nodes().filter(|server| earlier(server.role) && !server.reaches(to));
        let behind: Vec<_> = behind.map(|server| server.node.name()).collect();
        if behind.is_empty() {
            return Ok(());
        }
        Err(format!("{what} first: {name} cannot go to {to} before {}", some_of(behind, 3)))
    };
    let not_ahead = || match now.api() {
        Some(api) if to.minor > api.oldest.minor => {
            Err(format!("{name} at {to} would be ahead of the oldest API server, which runs {}", api.oldest))
        }
        _ => Ok(()),
    };
    if touches == Components::default() {
        return Ok(());
    }
    if node.role == Role::Worker {
        not_ahead()?;
        return after(&|_| true, "the control plane goes");
    }
    if node.role == Role::ControlPlane && !touches.api_server && !touches.etcd {
        return not_ahead();
    }
    if let Some(at) = &node.control_plane {
        if to.minor > at.minor + 1 {
            return Err(format!("{name} would skip a minor, from {at} to {to}"));
        }
        if to.minor < at.minor {
            return Err(format!("{name} would go back a minor, from {at} to {to}"));
        }
    }
    if let Some(oldest) = now.floor().filter(|oldest| to.minor > oldest.minor + 1) {
        return Err(format!(
            "{name} at {to} would be more than one minor ahead of a control-plane node that runs {oldest}"
        ));
    }
    let unhealthy_member = etcd.members.iter().any(|member| member.node == *name && !member.healthy);
    if node.role == Role::ControlPlane && !unhealthy_member {
        after(&|role| role == Role::Etcd, "etcd goes")?;
    }
    Ok(())
}

/// What stops while this control-plane node restarts, whatever the order.
pub(super) fn outage(now: &ClusterVersions, etcd: &Etcd, node: &NodeVersions) -> Option<String> {
    let name = node.node.name();
    let others =
        || now.control_plane_nodes().filter(|other| other.role == Role::ControlPlane && other.node.name() != name);
    let member = etcd.members.iter().any(|member| member.node == *name);
    let cause = match (node.role, etcd.size()) {
        (Role::Worker, _) => return None,
        (Role::ControlPlane, _) if others().next().is_none() => "the only API server",
        (_, 1) if member => "the only etcd member",
        (_, 2) if member => "one of two etcd members, and the quorum needs both",
        // Nodes that are down go first, so the others may be back by this one's turn.
        (Role::ControlPlane, _) if node.node.is_ready() && !others().any(|other| other.node.is_ready()) => {
            "the only API server on a Ready node"
        }
        _ => return None,
    };
    Some(format!("{cause}: the API is down while it restarts"))
}
