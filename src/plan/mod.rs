//! Hops, node order, drain verdicts and the forecast. The preview and the run call the same functions.

mod types;

pub use types::*;

use crate::checks::{Diagnosis, Finding};
use crate::model::{Node, Pod, Snapshot, Target, Text, Version};

/// The exact version that a target means here, by the built-in data, written as this cluster's kubelets would.
pub fn resolve(_snapshot: &Snapshot, target: &Target) -> Result<Version, Box<Finding>> {
    match target {
        Target::Exact(version) => Ok(version.clone()), // SKELETON
        Target::Minor { major, minor } => Ok(Version::new(*major, *minor, 0)),
    }
}

/// The hops and their nodes in order, with no forecast: `pods` and `downtime` are empty. A refused target is a blocker.
pub fn route(_snapshot: &Snapshot, _request: &Request) -> Result<Plan, Box<Finding>> {
    Ok(Plan::default()) // SKELETON
}

/// What is left of the hop that ends at `to`, in order and with no forecast. A run asks again before each node.
/// `request.target` is still the end of the whole upgrade.
pub fn rest_of_hop(_snapshot: &Snapshot, _request: &Request, to: Option<&Version>) -> Hop {
    Hop { to: to.cloned(), note: None, nodes: Vec::new() } // SKELETON
}

/// [`route`] with every drain forecast, each carried into the next.
pub fn make(snapshot: &Snapshot, request: &Request) -> Result<Plan, Box<Finding>> {
    route(snapshot, request) // SKELETON
}

/// What draining this node now would do.
pub fn forecast_node(_snapshot: &Snapshot, node: &Node, _drain: &DrainOptions) -> NodePlan {
    let (name, role, from) = (node.name().clone(), node.role(), node.status.node_info.kubelet_version.clone());
    NodePlan { name, role, from, pods: Vec::new(), downtime: Vec::new(), outage: None } // SKELETON
}

/// kubectl's verdict on a pod.
pub fn verdict(_snapshot: &Snapshot, _pod: &Pod, _drain: &DrainOptions) -> Verdict {
    Verdict::Evict(Vec::new()) // SKELETON
}

/// Whether the scheduler could put a replacement of the pod on a node other than `except`.
pub fn fits_elsewhere(_snapshot: &Snapshot, _pod: &Pod, _except: &Text) -> bool {
    true // SKELETON
}

/// The rule of order: whether a step may take `touches` on `node` to `to` now, and why not. It cannot be waived.
pub fn permits(_snapshot: &Snapshot, _node: &Node, _touches: Touches, _to: Option<&Version>) -> Result<(), String> {
    Ok(()) // SKELETON
}

/// Sets `cured` on the findings that the plan puts right, and adds the plan's own findings.
pub fn review(_snapshot: &Snapshot, _plan: &Plan, _diagnosis: &mut Diagnosis) {} // SKELETON
