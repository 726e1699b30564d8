//! What is put to the operator before arming, and what stands in the way of it.

use std::collections::BTreeSet;

use super::engine::{consents_needed, waiver_of};
use super::estimate::{self, Pace};
use super::planner::{self, Planned};
use super::{Consent, Obstacle, Offers, PlanFacts, ProbePlan, Proposal, Settings};
use crate::checks::{Diagnosis, Finding, Waiver, disruptors};
use crate::cluster::Permission;
use crate::drivers::{Driver, Preflight};
use crate::model::text::some_of;
use crate::model::{RUN_LEASE, Role, Snapshot, Text, Version};
use crate::plan::{self, Request};

/// What had to be asked of the network.
#[derive(Default)]
pub struct PreflightData {
    pub target: Option<Version>,
    pub target_source: Option<String>,
    /// The end of the hop that the preflight was for.
    pub hop: Option<Version>,
    pub missing_permissions: Vec<Permission>,
    pub missing_probe_permissions: Vec<Permission>,
    pub preflight: Preflight,
    pub pace: Pace,
}

pub struct ProposalInputs<'a> {
    pub snapshot: &'a Snapshot,
    pub diagnosis: &'a Diagnosis,
    pub settings: &'a Settings,
    pub is_rehearsal: bool,
    pub is_later_hop: bool,
    pub driver: &'a dyn Driver,
    pub waivers: &'a [Waiver],
    pub consents: &'a BTreeSet<Consent>,
    pub hold_off_others: bool,
    /// Those that do not come from the plan.
    pub obstacles: Vec<Obstacle>,
}

const KURED: Permission =
    Permission { verb: "patch", group: "apps", resource: "daemonsets", namespace: None, name: None };

/// What a run needs beyond the permissions to look.
pub fn permissions(snapshot: &Snapshot, hold_off_others: bool) -> Vec<Permission> {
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
    permissions.extend(disruptors::kured(snapshot).first().filter(|_| hold_off_others).map(|_| KURED));
    permissions
}

pub fn propose(
    request: &Request,
    preflight_data: &PreflightData,
    given: ProposalInputs,
) -> Result<Proposal, Box<Finding>> {
    let ProposalInputs { snapshot, settings, driver, mut obstacles, .. } = given;
    let policy = &settings.policy;
    let Planned { plan, steps, obstacles: unworkable, drained, drains_saved, no_drain } =
        planner::make(snapshot, request, Some(driver), &policy.scope)?;
    let hop = plan.hops.first();

    let mut diagnosis = Diagnosis { findings: given.diagnosis.findings.clone(), ..Diagnosis::default() };
    diagnosis.findings.iter_mut().for_each(|finding| finding.resolved_by_upgrade = false);
    plan::review(snapshot, &plan, &mut diagnosis);
    let mut findings = [diagnosis.findings, preflight_data.preflight.findings.clone()].concat();
    let absent: Vec<&Text> = request.leave_out.iter().chain(&policy.scope.skip).collect();
    for finding in findings.iter_mut().filter(|finding| finding.waived.is_none() && finding.id.is_waivable()) {
        finding.waived =
            waiver_of(finding, given.waivers.iter(), snapshot.now).or_else(|| left_out(finding, &absent, snapshot));
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));

    let blockers = findings.iter().filter(|finding| finding.blocks());
    obstacles.extend(blockers.map(|it| Obstacle::Blocker { id: it.id.clone(), title: it.title.clone() }));
    let unread = findings.iter().filter(|finding| finding.is_unread());
    obstacles.extend(unread.map(|it| Obstacle::Unread { id: it.id.clone(), title: it.title.clone() }));
    let mut missing = preflight_data.missing_permissions.clone();
    missing.retain(|permission| given.hold_off_others || *permission != KURED);
    obstacles.extend((!missing.is_empty()).then_some(Obstacle::MissingPermissions(missing)));
    obstacles.extend(preflight_data.preflight.password_prompt.as_ref().map(|_| Obstacle::NeedsPassword));
    obstacles.extend(hop.filter(|hop| hop.to != preflight_data.hop).map(|_| Obstacle::FirstHopChanged));
    obstacles.extend(unworkable);

    let about = driver.about(snapshot);
    let name = Some(&about.name).filter(|_| !given.is_rehearsal);
    let facts = PlanFacts { snapshot, request, plan: &plan, findings: &findings, settings, driver: name };
    let compared = settings.approved_plan.as_ref().map(|approved| approved.compare(&facts, given.is_later_hop));
    let approved_plan = compared.and_then(|changes| changes.map_err(|obstacle| obstacles.push(obstacle)).ok());
    let times = hop.map(|hop| estimate::step_times(hop, &steps, policy, &preflight_data.pace)).unwrap_or_default();

    let nodes = hop.into_iter().flat_map(|hop| &hop.nodes).filter(|node| drained.contains(&node.name));
    Ok(Proposal {
        target: preflight_data.target.clone(),
        target_source: preflight_data.target_source.clone(),
        driver: about,
        reliefs: request.reliefs.clone(),
        planned_seconds: steps.iter().zip(times).map(|(step, time)| (step.id.clone(), time.as_secs())).collect(),
        approved_plan,
        findings,
        obstacles,
        consents: consents_needed(nodes, policy, given.consents),
        left_out: request.leave_out.clone(),
        asks: preflight_data.preflight.password_prompt.clone(),
        offers: Offers {
            workers_once: drains_saved.map(|_| request.workers_once),
            hold_off_others: others_to_hold_off(snapshot)
                .filter(|_| !drained.is_empty())
                .map(|what| (given.hold_off_others, what)),
            drain: no_drain.map(|why| (request.drain.mode, why.into())),
        },
        probe: ProbePlan::of(policy, snapshot, &steps, &preflight_data.missing_probe_permissions),
        steps,
        plan,
    })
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

fn others_to_hold_off(snapshot: &Snapshot) -> Option<String> {
    let parts = [
        (!disruptors::kured(snapshot).is_empty(), "take kured's lock"),
        (!disruptors::autoscalers(snapshot).is_empty(), "hold off scale-down of the current node"),
    ];
    let parts: Vec<&str> = parts.into_iter().filter_map(|(present, what)| present.then_some(what)).collect();
    (!parts.is_empty()).then(|| parts.join(" and "))
}
