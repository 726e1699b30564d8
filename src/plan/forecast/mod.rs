//! The forecast: each drain is played out on a model of the cluster, and the next starts from its result.

mod demand;
mod describe;
mod drain;
mod eligible_nodes;
mod fit;
mod limits;
mod nodes;
mod pod_templates;
mod schedule;
mod shortlists;
mod simulation;
#[cfg(test)]
mod tests;
mod topology_counts;
mod unplaced;

use std::collections::BTreeSet;

use self::demand::{Amounts, Demand};
use self::drain::PodFate;
use self::nodes::NodeId;
use self::pod_templates::PodId;
use self::simulation::SimCluster;
use self::unplaced::Unplaced;
use super::node_versions::ClusterVersions;
use super::{DrainOptions, NodePlan, Outcome, Plan, Request, order_rule, route};
use crate::checks::Finding;
use crate::model::{Node, Pod, Quantity, Snapshot, Text};

/// [`route`] with every drain forecast, each carried into the next.
pub fn make(snapshot: &Snapshot, request: &Request) -> Result<Plan, Box<Finding>> {
    let mut plan = route(snapshot, request)?;
    if plan.hops.is_empty() {
        return Ok(plan);
    }
    let mut forecast = Forecast::new(SimCluster::new(snapshot, true, None), &request.drain);
    forecast.sim.add_pdbs(snapshot.pdbs.iter());
    plan.hops.iter_mut().for_each(|hop| forecast.visit_in_turn(&mut hop.nodes));
    Ok(Plan { limits: limits::of(snapshot), moves: forecast.moves, ..plan })
}

/// Fills in what draining these nodes would do, one after the other.
pub fn forecast_in_turn(snapshot: &Snapshot, nodes: &mut [NodePlan], drain: &DrainOptions) {
    let mut forecast = Forecast::new(SimCluster::new(snapshot, true, None), drain);
    forecast.sim.add_pdbs(snapshot.pdbs.iter());
    forecast.visit_in_turn(nodes);
}

/// The CPU and memory that a node's pods request, as the scheduler counts them.
pub fn requested_on(snapshot: &Snapshot, node: &str) -> (Quantity, Quantity) {
    let mut sum = Amounts::default();
    snapshot.pods_on(node).filter(|pod| !pod.is_finished()).for_each(|pod| sum.add(&Demand::of(&pod.spec).amounts));
    let [cpu, memory, _] = sum.main;
    (Quantity(cpu), Quantity(memory))
}

/// What draining this node now would do.
pub fn forecast_node(snapshot: &Snapshot, node: &Node, drain: &DrainOptions) -> NodePlan {
    let mut plan = NodePlan::new(node);
    let now = ClusterVersions::of(snapshot);
    plan.outage = now.get(node.name()).and_then(|versions| order_rule::outage(&now, &snapshot.etcd(), versions));
    let mut forecast = Forecast::new(SimCluster::new(snapshot, true, None), drain);
    let namespaces: BTreeSet<&Text> = snapshot.pods_on(node.name()).map(|pod| &pod.metadata.namespace).collect();
    forecast.sim.add_pdbs(namespaces.into_iter().flat_map(|namespace| snapshot.pdbs.in_namespace(namespace)));
    if let Some(node) = forecast.sim.nodes.named(node.name()) {
        let listed = forecast.list(node);
        forecast.visit(node, &listed, &mut plan);
    }
    plan
}

/// Whether the scheduler could put a replacement of the pod on a node other than `except`.
pub fn fits_elsewhere(snapshot: &Snapshot, pod: &Pod, except: &Text) -> bool {
    let mut sim = SimCluster::new(snapshot, false, Some(pod));
    sim.draining = sim.nodes.named(except);
    if let Some(node) = sim.draining {
        sim.nodes.change(node, |node| node.closed = true);
    }
    sim.find(pod).is_some_and(|id| sim.choose(id).is_ok() || sim.preempt(id).is_some())
}

/// The node that the scheduler might pick for a new pod. If the snapshot has a pod of that name, it is taken to be
/// gone.
pub fn place(snapshot: &Snapshot, pod: &Pod) -> Option<Text> {
    let mut sim = SimCluster::new(snapshot, false, Some(pod));
    let node = sim.choose(sim.find(pod)?).ok()?;
    Some(sim.nodes[node].object.name().clone())
}

struct Forecast<'a> {
    sim: SimCluster<'a>,
    options: &'a DrainOptions,
    /// By node, the pods that are there but take no room: finished, or nearly gone.
    idle: Vec<Vec<PodId>>,
    unplaced: Unplaced,
    moves: usize,
}

impl<'a> Forecast<'a> {
    fn new(sim: SimCluster<'a>, options: &'a DrainOptions) -> Self {
        let mut idle = vec![Vec::new(); sim.nodes.all().len()];
        for (id, replica) in sim.replicas.iter().enumerate().filter(|(_, replica)| replica.at.is_none()) {
            if let Some(node) = sim.nodes.named(&replica.pod.spec.node_name) {
                idle[node].push(id);
            }
        }
        Self { sim, options, idle, unplaced: Unplaced::default(), moves: 0 }
    }

    fn list(&mut self, node: NodeId) -> Vec<PodId> {
        [&std::mem::take(&mut self.idle[node])[..], &self.sim.nodes[node].pods].concat()
    }

    fn visit_in_turn(&mut self, plans: &mut [NodePlan]) {
        let nodes: Vec<_> = plans.iter().map(|node| self.sim.nodes.named(&node.name)).collect();
        nodes.iter().flatten().for_each(|node| self.sim.nodes.change(*node, |node| node.avoided = true));
        let listed: Vec<_> = nodes.into_iter().map(|node| node.map(|node| (node, self.list(node)))).collect();
        for (plan, (node, pods)) in plans.iter_mut().zip(listed).filter_map(|(plan, list)| Some((plan, list?))) {
            self.visit(node, &pods, plan);
        }
    }

    fn visit(&mut self, node: NodeId, listed: &[PodId], plan: &mut NodePlan) {
        let drained = drain::drain(&mut self.sim, node, listed, self.options, &mut self.unplaced);
        plan.downtime = describe::downtime(&self.sim, node, &drained);
        for result in &drained.results {
            self.moves += usize::from(describe::is_evicted(&result.fate));
            // Whether an earlier drain sends a pod here is the scheduler's choice, so it is listed only if it matters.
            let arrived = !listed.contains(&result.id);
            if arrived && result.fate == PodFate::Moved {
                continue;
            }
            let mut pod = describe::pod(&mut self.sim, node, result);
            if arrived {
                pod.reason = format!("if an earlier drain sends it here: {}", pod.reason).into();
            }
            if !arrived || pod.outcome != Outcome::Stays {
                plan.pods.push(pod);
            }
        }
    }
}
