//! What the Plan screen needs to know of a whole proposal.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::costs::{Costs, Fates, costs, fates};
use crate::console::filter::SearchText;
use crate::model::Text;
use crate::plan::{NodePlan, Outcome};
use crate::run::{Consent, Proposal, View};

pub struct PlanSummary {
    pub proposal: Arc<Proposal>,
    /// Of the first hop's nodes that are within the scope.
    pub costs: Costs,
    /// By hop, and in the order of its nodes.
    pub nodes: Vec<Vec<PlannedNode>>,
}

pub struct PlannedNode {
    pub fates: Fates,
    pub pool: Text,
    pub zone: Text,
    pub is_in_scope: bool,
    /// It names the workloads that leave too, so that a search shows where one is drained.
    pub text: SearchText,
}

fn planned_node(view: &View, plan: &NodePlan) -> PlannedNode {
    let node = view.snapshot.node(&plan.name);
    let [pool, zone] = [node.and_then(|node| node.pool()), node.and_then(|node| node.zone())];
    let [pool, zone] = [pool, zone].map(|name| name.cloned().unwrap_or_default());
    let role = plan.role.to_string();
    let downtime = if plan.downtime.is_empty() { "" } else { " downtime" };
    let own = [&plan.name, " ", &role, " ", &plan.from, " pool=", &pool, " zone=", &zone, downtime];
    let leaving = plan.pods.iter().filter(|pod| pod.outcome != Outcome::Stays);
    let workloads = leaving.map(|pod| &pod.workload).chain(plan.downtime.iter().map(|down| &down.workload));
    let workloads = workloads.flat_map(|workload| [" ", &workload.namespace, "/", &workload.name]);
    let text = SearchText::of(own.into_iter().chain(workloads));
    let is_in_scope = node.is_none_or(|node| view.scope.includes(node));
    PlannedNode { fates: fates(plan), pool, zone, is_in_scope, text }
}

impl PlanSummary {
    pub fn of(view: &View, proposal: &Arc<Proposal>) -> Self {
        let hops = &proposal.plan.hops;
        let nodes: Vec<Vec<PlannedNode>> =
            hops.iter().map(|hop| hop.nodes.iter().map(|node| planned_node(view, node)).collect()).collect();
        let first = hops.iter().zip(&nodes).take(1).flat_map(|(hop, nodes)| hop.nodes.iter().zip(nodes));
        let draining = proposal.steps.iter().filter(|step| step.drains);
        let drained: HashSet<&Text> = draining.filter_map(|step| Some(&step.node.as_ref()?.name)).collect();
        let asked: BTreeSet<&Consent> = proposal.consents.iter().collect();
        let costs = costs(first.filter(|(_, node)| node.is_in_scope).map(|(plan, _)| plan), |node, consent| {
            drained.contains(&node.name) && !asked.contains(consent)
        });
        Self { proposal: proposal.clone(), costs, nodes }
    }
}
