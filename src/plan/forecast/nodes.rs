//! The nodes as the scheduler sees them, and a search for the best one that need not look at each.

use std::collections::HashMap;

use super::demand::{Amounts, Demand, HostPort, MAIN, is_short};
use super::pod_templates::PodId;
use crate::model::marks::AVOID_TAINT;
use crate::model::{Mark, Node, Snapshot, Taint, Text};

pub type NodeId = usize;
pub type TreeId = usize;

/// The resources by which a search passes over many nodes at once: the main ones, and two that its pods also request.
/// An empty name stands for none.
pub type Extras<'a> = [&'a str; 2];
type Room = [i64; 5];

fn room(amounts: &Amounts, extras: &Extras) -> Room {
    let [cpu, memory, pods] = amounts.main;
    let [first, second] = extras.map(|name| amounts.of_other(name));
    [cpu, memory, pods, first, second]
}

pub struct SimNode<'a> {
    pub object: &'a Node,
    pub free: Amounts<'a>,
    pub ports: Vec<HostPort<'a>>,
    pub pods: Vec<PodId>,
    /// Cordoned by the run, which will open it again.
    pub closed: bool,
    /// Cordoned by someone else, and so for good.
    pub cordoned: bool,
    /// Still to be upgraded, so the run steers pods away.
    pub avoided: bool,
    size: [i64; 3],
    discouraged: bool,
    leaves: Vec<(TreeId, usize)>,
}

impl<'a> SimNode<'a> {
    fn new(node: &'a Node, reopens: bool) -> Self {
        let free = Amounts::allocatable(&node.status.allocatable);
        let closed = reopens && node.is_cordoned() && Mark::Cordon.is_ours(node);
        Self {
            object: node,
            size: free.main,
            free,
            ports: Vec::new(),
            pods: Vec::new(),
            closed,
            cordoned: node.is_cordoned() && !closed,
            avoided: Mark::Avoid.is_on(node),
            discouraged: node.spec.taints.iter().any(|t| t.effect == "PreferNoSchedule" && t.key != AVOID_TAINT),
            leaves: Vec::new(),
        }
    }

    /// The taints that keep pods off for the whole run. A cordon's follows `spec.unschedulable`, so it is left out.
    pub fn lasting_taints(&self) -> impl Iterator<Item = &'a Taint> + use<'a> {
        self.object
            .spec
            .taints
            .iter()
            .filter(|taint| taint.keeps_pods_off() && taint.key != "node.kubernetes.io/unschedulable")
    }

    pub fn port_taken(&self, demand: &Demand<'a>) -> Option<u16> {
        let taken = |wanted: &&HostPort<'a>| self.ports.iter().any(|used| used.clashes_with(wanted));
        demand.ports.iter().find(taken).map(|port| port.port)
    }

    /// The scheduler's choice is its own. This follows its two heaviest scores: soft taints, then free room.
    fn rank(&self, id: NodeId) -> Rank {
        if self.closed {
            return SubtreeSummary::NONE.best;
        }
        let used = |at: usize| 1.0 - self.free.main[at] as f64 / self.size[at].max(1) as f64;
        let load = ((used(0) + used(1) + used(2)) * 1e6) as u32;
        let taints = u8::from(self.avoided) + u8::from(self.discouraged);
        Rank { taints, load, pods: self.pods.len(), node: id }
    }

    fn summary(&self, id: NodeId, extras: &Extras) -> SubtreeSummary {
        match self.closed {
            true => SubtreeSummary::NONE,
            false => SubtreeSummary { best: self.rank(id), free: room(&self.free, extras) },
        }
    }
}

/// Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    taints: u8,
    load: u32,
    pods: usize,
    pub node: NodeId,
}

/// The best rank, and the most of each resource, among some nodes.
#[derive(Clone, Copy, PartialEq)]
struct SubtreeSummary {
    best: Rank,
    free: Room,
}

impl SubtreeSummary {
    const NONE: Self = Self { best: Rank { taints: u8::MAX, load: 0, pods: 0, node: 0 }, free: [i64::MIN; 5] };

    fn join(self, other: Self) -> Self {
        Self { best: self.best.min(other.best), free: std::array::from_fn(|at| self.free[at].max(other.free[at])) }
    }
}

/// Nodes of one zone, as a binary tree in an array: the root is at 1, and the second half are the leaves.
struct ZoneTree<'a> {
    extras: Extras<'a>,
    tree: Vec<SubtreeSummary>,
}

/// What a search asks of each node, and hears of those that it passes over.
pub trait NodeFilter<'a> {
    fn accepts(&mut self, node: NodeId) -> bool;
    fn finds_short_of(&mut self, resource: &'a str);
}

pub struct SimNodes<'a> {
    all: Vec<SimNode<'a>>,
    by_name: HashMap<&'a Text, NodeId>,
    zone_trees: Vec<ZoneTree<'a>>,
    tree_of: HashMap<(Vec<NodeId>, Extras<'a>), TreeId>,
    changes: Vec<NodeId>,
}

impl<'a> SimNodes<'a> {
    /// `reopens` tells whether the run's own cordons will be lifted within the time that is modelled.
    pub fn new(snapshot: &'a Snapshot, reopens: bool) -> Self {
        Self {
            all: snapshot.nodes.iter().map(|node| SimNode::new(node, reopens)).collect(),
            by_name: snapshot.nodes.iter().map(Node::name).zip(0..).collect(),
            zone_trees: Vec::new(),
            tree_of: HashMap::new(),
            changes: Vec::new(),
        }
    }

    pub fn all(&self) -> &[SimNode<'a>] {
        &self.all
    }

    pub fn named(&self, name: &Text) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    /// The nodes in the order in which they were changed.
    pub fn changes(&self) -> &[NodeId] {
        &self.changes
    }

    pub fn change(&mut self, id: NodeId, change: impl FnOnce(&mut SimNode<'a>)) {
        self.changes.push(id);
        let node = &mut self.all[id];
        change(node);
        for (zone_tree, leaf) in &node.leaves {
            let ZoneTree { extras, tree } = &mut self.zone_trees[*zone_tree];
            let (mut at, mut value) = (*leaf, node.summary(id, extras));
            while at >= 1 && tree[at] != value {
                tree[at] = value;
                value = value.join(tree[at ^ 1]);
                at /= 2;
            }
        }
    }

    /// Makes these nodes searchable. Pods that may use the same nodes share a tree.
    pub fn zone_tree(&mut self, members: &[NodeId], extras: Extras<'a>) -> TreeId {
        let key = (members.to_vec(), extras);
        if let Some(zone_tree) = self.tree_of.get(&key) {
            return *zone_tree;
        }
        let (zone_tree, half) = (self.zone_trees.len(), members.len().next_power_of_two());
        let mut tree = vec![SubtreeSummary::NONE; 2 * half];
        for (leaf, id) in (half..).zip(members) {
            tree[leaf] = self.all[*id].summary(*id, &extras);
            self.all[*id].leaves.push((zone_tree, leaf));
        }
        (1..half).rev().for_each(|at| tree[at] = tree[2 * at].join(tree[2 * at + 1]));
        self.zone_trees.push(ZoneTree { extras, tree });
        self.tree_of.insert(key, zone_tree);
        zone_tree
    }

    /// Improves on `best`, if an open node of the tree with room for `need` is accepted and ranks higher.
    pub fn search(&self, zone_tree: TreeId, need: &Amounts, filter: &mut impl NodeFilter<'a>, best: &mut Option<Rank>) {
        let zone_tree = &self.zone_trees[zone_tree];
        zone_tree.descend(1, &room(need, &zone_tree.extras), filter, best);
    }

    pub fn rank(&self, id: NodeId) -> Rank {
        self.all[id].rank(id)
    }
}

impl<'a> ZoneTree<'a> {
    fn descend(&self, at: usize, need: &Room, filter: &mut impl NodeFilter<'a>, best: &mut Option<Rank>) {
        let (tree, here) = (&self.tree, &self.tree[at]);
        if here.best >= best.unwrap_or(SubtreeSummary::NONE.best) {
            return;
        }
        if let Some(short) = (0..need.len()).find(|resource| is_short(here.free[*resource], need[*resource])) {
            filter.finds_short_of(MAIN.get(short).unwrap_or_else(|| &self.extras[short - MAIN.len()]));
        } else if at < tree.len() / 2 {
            let first = 2 * at + usize::from(tree[2 * at + 1].best < tree[2 * at].best);
            self.descend(first, need, filter, best);
            self.descend(first ^ 1, need, filter, best);
        } else if filter.accepts(here.best.node) {
            *best = Some(here.best);
        }
    }
}

impl<'a> std::ops::Index<NodeId> for SimNodes<'a> {
    type Output = SimNode<'a>;
    fn index(&self, id: NodeId) -> &SimNode<'a> {
        &self.all[id]
    }
}
