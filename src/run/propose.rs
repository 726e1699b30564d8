//! What is put to the operator before arming, and what stands in the way of it.

use std::collections::BTreeSet;

use super::engine::{consents_needed, in_bound, refusal, waiver_of};
use super::{Consent, Offers, Policy, ProbePlan, Proposal};
use crate::checks::{Diagnosis, Finding, Waiver, actors};
use crate::cluster::Permission;
use crate::drivers::{Driver, Preflight, Proof, Step};
use crate::model::text::some_of;
use crate::model::{RUN_LEASE, Role, Snapshot, Target, Text, Version};
use crate::plan::{self, DrainOptions, Request};

/// What had to be asked of the network.
#[derive(Default)]
pub struct Groundwork {
    pub target: Option<Version>,
    pub target_source: Option<String>,
    /// The end of the hop that the preflight was for.
    pub hop: Option<Version>,
    pub missing_permissions: Vec<Permission>,
    pub missing_probe_permissions: Vec<Permission>,
    pub preflight: Preflight,
}

pub struct Circumstances<'a> {
    pub snapshot: &'a Snapshot,
    pub diagnosis: &'a Diagnosis,
    pub policy: &'a Policy,
    pub driver: &'a dyn Driver,
    pub waivers: &'a [Waiver],
    pub consents: &'a BTreeSet<Consent>,
    pub hold_off_others: bool,
    /// Those that do not come from the plan.
    pub obstacles: Vec<String>,
}

const KURED: Permission =
    Permission { verb: "patch", group: "apps", resource: "daemonsets", namespace: None, name: None };

/// What a run needs beyond the permissions to look.
pub fn permissions(snapshot: &Snapshot) -> Vec<Permission> {
    let core = |verb, resource| Permission { verb, group: "", resource, namespace: None, name: None };
    let lease = |verb, namespace, name| Permission {
        verb,
        group: "coordination.k8s.io",
        resource: "leases",
        namespace: Some(namespace),
        name,
    };
    let (namespace, name) = RUN_LEASE;
    let mut permissions = vec![core("get", "nodes"), core("patch", "nodes"), core("create", "pods/eviction")];
    permissions.extend([lease("get", "kube-node-lease", None), lease("create", namespace, None)]);
    permissions.extend(["get", "update", "delete"].map(|verb| lease(verb, namespace, Some(name))));
    permissions.extend(actors::kured(snapshot).first().map(|_| KURED));
    permissions
}

/// The version that a typed target means, and for a bare minor, who says so. A ticket and its run must agree.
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

pub fn propose(request: &Request, groundwork: &Groundwork, given: Circumstances) -> Result<Proposal, Box<Finding>> {
    let Circumstances { snapshot, policy, driver, mut obstacles, .. } = given;
    let mut plan = plan::make(snapshot, request)?;
    for hop in &mut plan.hops {
        leave_spared_pods(&driver.steps(snapshot, hop), hop);
    }
    plan::list_erased(snapshot, &mut plan, |hop| Step::replaced_nodes(&driver.steps(snapshot, hop)));
    let hop = plan.hops.first();
    let steps = hop.map(|hop| driver.steps(snapshot, hop)).unwrap_or_default();

    let mut diagnosis = Diagnosis { findings: given.diagnosis.findings.clone(), ..Diagnosis::default() };
    diagnosis.findings.iter_mut().for_each(|finding| finding.resolved_by_upgrade = false);
    plan::review(snapshot, &plan, &mut diagnosis);
    let mut findings = [diagnosis.findings, groundwork.preflight.findings.clone()].concat();
    let absent: Vec<&Text> = request.leave_out.iter().chain(&policy.bound.skip).collect();
    for finding in findings.iter_mut().filter(|finding| finding.waived.is_none() && finding.id.is_waivable()) {
        finding.waived =
            waiver_of(finding, given.waivers.iter(), snapshot.now).or_else(|| left_out(finding, &absent, snapshot));
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));

    obstacles.extend(
        findings
            .iter()
            .filter(|finding| finding.blocks())
            .map(|finding| format!("blocker {}: {}", finding.id, finding.title)),
    );
    let unread = findings.iter().filter(|finding| finding.is_unread());
    obstacles.extend(
        unread.map(|finding| format!("unknown {}: {}. Put that right, or waive it", finding.id, finding.title)),
    );
    let needed =
        groundwork.missing_permissions.iter().filter(|permission| given.hold_off_others || **permission != KURED);
    obstacles.extend(
        Some(some_of(needed, 12))
            .filter(|permissions| !permissions.is_empty())
            .map(|permissions| format!("these RBAC permissions are missing: {permissions}")),
    );
    obstacles.extend(groundwork.preflight.asks.as_ref().map(|_| "the nodes need a sudo password".into()));
    if let Some(hop) = hop {
        if hop.to != groundwork.hop {
            obstacles.push("the first hop has changed since the nodes were checked: check again".into());
        }
        obstacles.extend(flags_that_cannot_work(request, &steps, policy, snapshot));
    }

    let within = in_bound(&steps, &policy.bound, snapshot);
    let drained = steps.iter().zip(within).filter(|(step, within)| step.drains && *within);
    let drained: BTreeSet<&Text> = drained.filter_map(|(step, _)| Some(&step.node.as_ref()?.name)).collect();
    let nodes = hop.into_iter().flat_map(|hop| &hop.nodes).filter(|node| drained.contains(&node.name));
    let can_keep_pods = !drained.is_empty() && !steps.iter().any(replaces);
    Ok(Proposal {
        target: groundwork.target.clone(),
        target_source: groundwork.target_source.clone(),
        driver: driver.about(snapshot),
        findings,
        obstacles,
        consents: consents_needed(nodes, policy, given.consents),
        left_out: request.leave_out.clone(),
        asks: groundwork.preflight.asks.clone(),
        offers: Offers {
            workers_once: plan::workers_once_saves(snapshot, request).map(|_| request.workers_once),
            hold_off_others: others_to_hold_off(snapshot)
                .filter(|_| !drained.is_empty())
                .map(|what| (given.hold_off_others, what)),
            drain: plan::proposes_no_drain(snapshot, &plan)
                .filter(|_| can_keep_pods)
                .map(|why| (request.drain.mode, why.into())),
        },
        probe: ProbePlan::of(policy, snapshot, &steps, &groundwork.missing_probe_permissions),
        steps,
        plan,
    })
}

/// The forecast knows nothing of the pods that a driver needs, and that the drain therefore leaves.
fn leave_spared_pods(steps: &[Step], hop: &mut plan::Hop) {
    for step in steps.iter().filter(|step| !step.spare.is_empty()) {
        let name = step.node.as_ref().map(|node| &node.name);
        let Some(node) = hop.nodes.iter_mut().find(|node| Some(&node.name) == name) else { continue };
        for pod in &mut node.pods {
            if step.spare.iter().any(|key| key.namespace == pod.namespace && key.name == pod.name) {
                (pod.outcome, pod.reason, pod.losses) = (plan::Outcome::Stays, "the step needs it".into(), Vec::new());
                pod.grace_period_seconds = None;
                node.downtime.retain(|downtime| downtime.workload != pod.workload);
            }
        }
    }
}

fn replaces(step: &Step) -> bool {
    step.replaced_node().is_some()
}

/// A worker that is down can be left out, and with it what is wrong on it alone.
fn left_out(finding: &Finding, absent: &[&Text], snapshot: &Snapshot) -> Option<String> {
    let places = finding.objects.iter().filter_map(|object| match object.kind.as_str() {
        "Node" => Some(Some(&object.name)),
        "Pod" => Some(snapshot.pods.get(&object.key()).and_then(|pod| pod.node())),
        _ => None,
    });
    let nodes: BTreeSet<&Text> = places.collect::<Option<_>>()?;
    let is_absent_worker =
        |name: &&Text| absent.contains(name) && snapshot.node(name).is_some_and(|node| node.role() == Role::Worker);
    (!nodes.is_empty() && nodes.iter().all(is_absent_worker))
        .then(|| format!("{} is left out of the run", some_of(nodes, 3)))
}

fn flags_that_cannot_work(request: &Request, steps: &[Step], policy: &Policy, snapshot: &Snapshot) -> Vec<String> {
    let mut obstacles = Vec::new();
    if request.drain != DrainOptions::default() && steps.iter().any(replaces) {
        obstacles.push("this driver replaces nodes, so no pod can stay: drop --drain none and --keep".into());
    }
    let within = in_bound(steps, &policy.bound, snapshot);
    if steps.iter().any(|step| step.proof == Proof::EveryNode) && policy.bound != Default::default() {
        obstacles.push("another program rolls these nodes, so --only, --skip and --until cannot be kept".into());
    }
    match steps.iter().zip(&within).find(|(step, within)| **within && step.node.is_some()) {
        Some((first, _)) => obstacles.extend(refusal(first, snapshot)),
        None if steps.iter().any(|step| step.node.is_some()) => {
            obstacles.push("--only and --skip leave no node to do".into())
        }
        None => {}
    }
    obstacles
}

fn others_to_hold_off(snapshot: &Snapshot) -> Option<String> {
    let parts = [
        (!actors::kured(snapshot).is_empty(), "take kured's lock"),
        (!actors::autoscalers(snapshot).is_empty(), "hold off scale-down of the current node"),
    ];
    let parts: Vec<&str> = parts.into_iter().filter_map(|(present, what)| present.then_some(what)).collect();
    (!parts.is_empty()).then(|| parts.join(" and "))
}
