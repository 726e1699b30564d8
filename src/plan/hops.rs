//! The way from here to the target, and the nodes that each hop visits.

use std::collections::HashSet;

use super::node_versions::{ClusterVersions, NodeVersions};
use super::order::{self, OrderedNode};
use super::target::{self, Naming};
use super::{Hop, NodePlan, Plan, Request, order_rule};
use crate::checks::{Finding, data};
use crate::model::text::some_of;
use crate::model::{Etcd, Role, Snapshot, Text, UpgradeOwner, Version};

/// The hops and their nodes in order, with no forecast: `pods` and `downtime` are empty. A refused target is a blocker.
pub fn route(snapshot: &Snapshot, request: &Request) -> Result<Plan, Box<Finding>> {
    let mut route = Route::new(snapshot, request);
    let mut hops = Vec::new();
    match &request.target {
        None => hops.push(route.hop(None, None)),
        Some(target) => {
            let naming = Naming::of(snapshot);
            naming.refuse_foreign(target)?;
            target::refuse_unreachable(&route.now, target)?;
            let mut at = route.now.floor().unwrap_or(target).clone();
            loop {
                let (to, note) = route.next_stop(&naming, &at, target);
                if let Some(note) = route.holding_back(&at, &to) {
                    hops.push(route.take(&naming.spell(&at), Some(note)));
                }
                hops.push(route.take(&to, note));
                if to == *target {
                    break;
                }
                at = to;
            }
        }
    }
    hops.retain(|hop| !hop.nodes.is_empty());
    Ok(Plan { hops, ..Plan::default() })
}

/// What is left of the hop that ends at `to`, in order and with no forecast. A run asks again before each node.
/// `request.target` is still the end of the whole upgrade.
pub fn rest_of_hop(snapshot: &Snapshot, request: &Request, to: Option<&Version>) -> Hop {
    Route::new(snapshot, request).hop(to, None)
}

/// How many drains `workers_once` would save, if it is allowed here and saves any.
pub fn workers_once_saves(snapshot: &Snapshot, request: &Request) -> Option<usize> {
    let drains = |workers_once| {
        let plan = route(snapshot, &Request { workers_once, ..request.clone() }).ok()?;
        Some(plan.hops.iter().map(|hop| hop.nodes.len()).sum::<usize>())
    };
    drains(false)?.checked_sub(drains(true)?).filter(|saved| *saved > 0)
}

struct Route<'a> {
    now: ClusterVersions<'a>,
    request: &'a Request,
    left_out: HashSet<&'a Text>,
    in_order: Vec<OrderedNode>,
    etcd: Etcd,
    workers_once: bool,
    provider_picks_patch: bool,
}

impl<'a> Route<'a> {
    fn new(snapshot: &'a Snapshot, request: &'a Request) -> Self {
        let now = ClusterVersions::of(snapshot);
        let etcd = snapshot.etcd();
        let manager = UpgradeOwner::of(snapshot);
        Self {
            in_order: order::in_order(snapshot, &now, &etcd, request),
            left_out: request.leave_out.iter().collect(),
            workers_once: request.workers_once && now.traits.workers_may_lag && manager.is_none(),
            provider_picks_patch: manager.is_some_and(|manager| manager.traits().picks_the_patch),
            now,
            request,
            etcd,
        }
    }

    /// The version after `at`, and why if that is not plain.
    fn next_stop(&self, naming: &Naming, at: &Version, target: &Version) -> (Version, Option<String>) {
        let minor = at.minor + 1;
        let (to, note) = if minor >= target.minor {
            (target.clone(), None)
        } else if let Some(begun) = self.now.control_plane_versions().filter(|version| version.minor == minor).max() {
            (naming.spell(begun), Some(format!("Finishes the upgrade to {begun} that was begun.")))
        } else if self.provider_picks_patch {
            (
                Version::new(target.major, minor, 0),
                Some("Any patch of this minor will do: the provider picks it.".into()),
            )
        } else {
            (naming.latest(target.major, minor), None)
        };
        // A control-plane node that is further on can have the older etcd: 1.33.4's is older than 1.32.13's.
        match self.now.control_plane_versions().chain([at]).find_map(|from| data::stepping_stone(from, &to)) {
            Some(stone) if !self.etcd.members.is_empty() && *at < stone.via && stone.via < to => {
                (stone.via.clone(), Some(stone.reason.clone()))
            }
            _ => (to, note),
        }
    }

    /// Says which kubelets must be raised before the API servers may go from `at` to `to`, if any.
    fn holding_back(&self, at: &Version, to: &Version) -> Option<String> {
        let too_old = |node: &&NodeVersions| {
            !self.left_out.contains(node.node.name())
                && node.kubelet.as_ref().is_some_and(|kubelet| !self.now.can_stay(kubelet, to.minor))
        };
        let names: Vec<_> = self.now.nodes.iter().filter(too_old).map(|node| node.node.name()).collect();
        (to.minor > at.minor && !names.is_empty()).then(|| {
            format!(
                "Older nodes catch up first: {} would be too far behind {}.{}.",
                some_of(names, 3),
                to.major,
                to.minor
            )
        })
    }

    fn visits(&self, node: &NodeVersions, to: &Version) -> bool {
        let on_the_way = self.request.target.as_ref().filter(|target| node.role == Role::Worker && to < *target);
        match (on_the_way, &node.kubelet) {
            (Some(target), Some(kubelet)) if self.workers_once => {
                kubelet.minor < to.minor && !self.now.can_stay(kubelet, target.minor.min(to.minor + 1))
            }
            // A patch on the way is not worth a worker's drain.
            (Some(_), Some(kubelet)) => kubelet.minor < to.minor,
            _ => !node.reaches(to),
        }
    }

    fn due(&self, to: Option<&Version>) -> impl Iterator<Item = &OrderedNode> {
        self.in_order.iter().filter(move |turn| {
            let node = &self.now.nodes[turn.node];
            !self.left_out.contains(node.node.name()) && to.is_none_or(|to| self.visits(node, to))
        })
    }

    fn hop(&self, to: Option<&Version>, note: Option<String>) -> Hop {
        let plan = |turn: &OrderedNode| {
            let versions = &self.now.nodes[turn.node];
            let mut plan = NodePlan::new(versions.node);
            if versions.kubelet != versions.node.version() {
                plan.from = versions.kubelet.as_ref().map(Version::to_string).unwrap_or_default().into();
            }
            NodePlan { outage: order_rule::outage(&self.now, &self.etcd, versions), note: turn.note, ..plan }
        };
        Hop { to: to.cloned(), note, nodes: self.due(to).map(plan).collect() }
    }

    /// The hop, with the cluster left as it will be afterwards.
    fn take(&mut self, to: &Version, note: Option<String>) -> Hop {
        let hop = self.hop(Some(to), note);
        self.now.raise_hosted(to);
        for node in self.due(Some(to)).map(|turn| turn.node).collect::<Vec<_>>() {
            self.now.raise(node, to);
        }
        hop
    }
}
