//! The one planner. `upkeel plan` and a run both call it, so the ticket is what the run will do.

use std::collections::BTreeSet;

use super::engine::{in_scope, refusal};
use super::{DrainFlags, NodeScope, Obstacle, RunPolicy, RunView};
use crate::checks::{Finding, Fix};
use crate::drivers::{Driver, Preflight, Proof, Step};
use crate::model::{Snapshot, Target, Text, Version};
use crate::plan::{self, DrainOptions, NodePlan, Plan, Request};

pub struct Planned {
    pub plan: Plan,
    /// The first hop's. There are none without a driver.
    pub steps: Vec<Step>,
    /// Why the first hop cannot be run as it was asked for.
    pub obstacles: Vec<Obstacle>,
    /// The nodes in scope that the first hop's steps drain.
    pub drained: BTreeSet<Text>,
    /// How many drains `--workers-once` saves, if any.
    pub drains_saved: Option<usize>,
    /// Why `--drain none` would be gentler, if it would.
    pub no_drain: Option<&'static str>,
}

/// What the settings ask of a plan, but for its target.
pub fn request(policy: &RunPolicy, endpoint_host: Option<Text>) -> Request {
    Request { endpoint_host, workers_once: policy.workers_once, drain: policy.drain.clone(), ..Request::default() }
}

/// The version that a typed target means, and for a bare minor, who says so.
pub async fn resolve_target(
    snapshot: &Snapshot,
    driver: Option<&dyn Driver>,
    asked: &Target,
) -> Result<(Version, Option<String>), Box<Finding>> {
    let is_minor = matches!(asked, Target::Minor { .. });
    if let Some(driver) = driver.filter(|_| is_minor)
        && let Some((version, source)) = driver.resolve(snapshot, asked).await
    {
        return Ok((plan::resolve(snapshot, &Target::Exact(version))?, Some(source)));
    }
    Ok((plan::resolve(snapshot, asked)?, is_minor.then(|| "the built-in data".into())))
}

/// An error is why the target is refused.
pub fn make(
    snapshot: &Snapshot,
    request: &Request,
    driver: Option<&dyn Driver>,
    scope: &NodeScope,
) -> Result<Planned, Box<Finding>> {
    let steps_of = |hop: &plan::Hop| driver.map(|driver| driver.steps(snapshot, hop)).unwrap_or_default();
    let eased = plan::Eased::new(snapshot, &request.reliefs, None);
    let mut plan = plan::make(&eased.snapshot, request)?;
    for hop in &mut plan.hops {
        hop.nodes.iter_mut().for_each(|node| eased.correct(node));
        leave_spared_pods(&steps_of(hop), hop);
    }
    let replaced_in = |hop: &plan::Hop| replaced_nodes(snapshot, hop, &steps_of(hop));
    plan::list_erased(snapshot, &mut plan, replaced_in, |node| scope.includes(node));
    let steps = plan.hops.first().map(steps_of).unwrap_or_default();

    let within = in_scope(&steps, scope, snapshot);
    let draining = steps.iter().zip(&within).filter(|(step, within)| step.drains && **within);
    let drained: BTreeSet<Text> = draining.filter_map(|(step, _)| Some(step.node.as_ref()?.name.clone())).collect();
    let replaces_nodes = steps.iter().any(|step| step.replaced_node().is_some());
    let can_keep_pods = driver.is_none() || (!drained.is_empty() && !replaces_nodes);

    let mut obstacles = Vec::new();
    if replaces_nodes && request.drain != DrainOptions::default() {
        obstacles.push(Obstacle::PodsCannotStay);
    }
    if steps.iter().any(|step| step.proof == Proof::EveryNode) && *scope != NodeScope::default() {
        obstacles.push(Obstacle::ScopeCannotBeKept);
    }
    match steps.iter().zip(&within).find(|(step, within)| **within && step.node.is_some()) {
        Some((first, _)) => obstacles.extend(refusal(first, snapshot).map(Obstacle::OutOfOrder)),
        None if steps.iter().any(|step| step.node.is_some()) => obstacles.push(Obstacle::NoNodeInScope),
        None => {}
    }
    Ok(Planned {
        drains_saved: plan::workers_once_saves(snapshot, request),
        no_drain: plan::proposes_no_drain(snapshot, &plan).filter(|_| can_keep_pods),
        plan,
        steps,
        obstacles,
        drained,
    })
}

/// The driver's checks of the first hop's nodes, and what it can know now of the later hops. It changes nothing.
pub async fn preflight(snapshot: &Snapshot, driver: &dyn Driver, hops: &[plan::Hop]) -> Preflight {
    let Some((hop, later)) = hops.split_first() else { return Preflight::default() };
    let mut preflight = driver.preflight(snapshot, hop).await;
    // Trying a password that has just been refused would count against the account twice.
    if !later.is_empty() && preflight.password_prompt.is_none() {
        let mut ahead = driver.look_ahead(snapshot, later).await;
        for finding in ahead.findings.iter_mut().filter(|finding| finding.blocks()) {
            finding.fix +=
                Fix::advice("This is for a later hop. To do the earlier ones first, give --to their version.");
        }
        preflight.join(ahead);
    }
    preflight
}

/// With no driver, or one that only follows another program, the distribution says what becomes of the machines.
fn replaced_nodes(snapshot: &Snapshot, hop: &plan::Hop, steps: &[Step]) -> BTreeSet<Text> {
    if steps.iter().all(|step| step.node.is_none()) && snapshot.is_upgraded_by_replacement() {
        hop.nodes.iter().map(|node| node.name.clone()).collect()
    } else {
        Step::replaced_nodes(steps)
    }
}

pub fn mistyped_keep(snapshot: &Snapshot, flags: &DrainFlags) -> Option<Obstacle> {
    let pods = Some(&snapshot.pods).filter(|pods| pods.is_complete())?;
    let idle = flags.keep.iter().find(|selector| !pods.iter().any(|pod| selector.matches(&pod.metadata.labels)))?;
    Some(Obstacle::KeepMatchesNoPod(idle.clone()))
}

/// The forecast knows nothing of the pods that a driver needs, and that the drain therefore leaves.
fn leave_spared_pods(steps: &[Step], hop: &mut plan::Hop) {
    for step in steps.iter().filter(|step| !step.spare.is_empty()) {
        let name = step.node.as_ref().map(|node| &node.name);
        let Some(node) = hop.nodes.iter_mut().find(|node| Some(&node.name) == name) else { continue };
        node.spare(&step.spare);
    }
}

/// What the drains that are left of a run would do now: a plan for each step on a node that awaits its approval.
pub fn forecast_rest(snapshot: &Snapshot, run: &RunView) -> Vec<NodePlan> {
    let steps = || run.steps_to_come().filter_map(|step| Some((snapshot.node(step.node.as_ref()?)?, &step.drain)));
    let mut drained = Vec::from_iter(steps().filter(|(_, drain)| drain.is_some()).map(|(node, _)| NodePlan::new(node)));
    let eased = plan::Eased::new(snapshot, &run.reliefs, None);
    plan::forecast_in_turn(&eased.snapshot, &mut drained, &run.drain);
    drained.iter_mut().for_each(|node| eased.correct(node));
    let mut drained = drained.into_iter();
    let plans = steps().filter_map(|(node, drain)| {
        let Some(drain) = drain else { return Some(NodePlan::new(node)) };
        let mut plan = drained.next()?;
        plan.spare(&drain.spare);
        if drain.replaces_machine {
            plan.erased = plan::erased_with(snapshot, node);
        }
        Some(plan)
    });
    plans.collect()
}
