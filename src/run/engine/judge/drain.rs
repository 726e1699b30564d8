//! Whether a drain can finish, and whether it has really emptied the node.

use std::time::Duration;

use super::inputs::patience;
use super::nodes::{renewal_of, silent};
use super::{JudgeInputs, Troubles};
use crate::checks::{FixStep, Id, Remedy, disruptors};
use crate::model::text::some_of;
use crate::model::{Key, ObjectRef, Pod, PodDisruptionBudget, Relief, Taint, Text, relief};
use crate::plan::{self, DrainOptions, DrainVerdict, Loss, PodForecast};
use crate::run::engine::evidence::Liveness;
use crate::run::engine::trouble::{Blame, HoldDraft, WaitKind, Waivable};
use crate::run::engine::{MovedWorkload, StepProgress, node_facts};
use crate::run::{Consent, HoldCause};

/// A PDB's status trails a change of its workload by a moment.
const SETTLED_AFTER: Duration = Duration::from_secs(3);
/// Operators overlap their PDBs briefly.
const OVERLAP_LASTS: Duration = Duration::from_secs(15);

impl<'a> JudgeInputs<'a> {
    /// The pods that must leave, each with what its eviction loses.
    pub fn pods_to_evict(&self, current: &StepProgress) -> Vec<(&'a Pod, Vec<Loss>)> {
        let Some(node) = current.node_name() else { return Vec::new() };
        let mut pods = self.evictable(current, node, &current.drain_options(&self.record.request.drain));
        // The pods that fail on a bad node use up their PDB, and must not keep it from being resolved.
        let is_stuck =
            |pod: &Pod| !pod.is_ready() && plan::eviction(self.snapshot, pod) != plan::EvictionAnswer::Allowed;
        pods.retain(|(pod, _)| !(current.acted && is_stuck(pod)));
        pods
    }

    pub fn evictable(&self, current: &StepProgress, node: &Text, options: &DrainOptions) -> Vec<(&'a Pod, Vec<Loss>)> {
        (self.snapshot.pods_on(node))
            .filter(|pod| !current.step.spare.contains(&pod.metadata.key()))
            .filter_map(|pod| match plan::verdict(self.snapshot, pod, options) {
                DrainVerdict::Evict(losses) => Some((pod, losses)),
                DrainVerdict::Stays(_) => None,
            })
            .collect()
    }

    /// A pod that arrived after the drain began and may only arrive again. One that merely beat the cordon is evicted.
    pub fn has_come_back(&self, current: &StepProgress, pod: &Pod) -> bool {
        let workload = self.snapshot.workload_of(pod);
        let bypasses_scheduler = match self.snapshot.workload(&workload) {
            Some(known) => !known.spec.template.spec.template_node_name.is_empty(),
            None => current.before.carried(&workload).is_some(),
        };
        !current.before.pods.contains(&pod.metadata.uid) && (pod.spec.tolerates(&Taint::cordon()) || bypasses_scheduler)
    }

    /// Whether the step would take down every ready replica, with no such downtime agreed to.
    pub fn is_crowded(&self, current: &StepProgress, carried: &MovedWorkload) -> bool {
        let workload = &carried.workload;
        let is_here = |pod: &Pod| pod.node() == current.node_name();
        let is_agreed = self.record.accepted_downtime.contains(workload) || current.before.excused.contains(workload);
        let pods = node_facts::replicas(self.snapshot, workload);
        !is_agreed
            && pods.iter().any(|pod| is_here(pod) && self.has_come_back(current, pod))
            && !pods.iter().any(|pod| !is_here(pod) && pod.is_ready())
            && self.wanted(carried) > 1
    }

    /// Whether the kubelet is known to be unable to stop pods.
    pub fn cannot_stop_pods(&self, current: &StepProgress) -> bool {
        current.own_node(self.snapshot).is_some_and(|node| !node.is_ready() || self.is_silent(node.name()))
    }

    /// The PDB that is expected to give way once the node is cordoned, or its pod is asked for.
    pub fn is_managed(&self, pdb: &PodDisruptionBudget) -> bool {
        let is_eased = |it: &Relief| {
            let is_in_force = it.meta(self.snapshot).and_then(relief::claimant).is_some();
            it.covers(self.snapshot, pdb, self.own_node()) && (pdb.allows_none() || is_in_force)
        };
        self.record.request.reliefs.iter().any(is_eased)
            || !pdb.metadata.owner_references.is_empty()
            || disruptors::pdb_operator(pdb).is_some()
    }
}

/// A drain that is known not to finish evicts nothing.
pub(super) fn check(case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    check_erased(case, current, found);
    let Some(node) = current.own_node(case.snapshot).filter(|_| current.drains()) else { return };
    if case.pods_to_evict(current).is_empty() {
        return;
    }
    let name = node.name();
    let advice = "Bring the node back, or go on with no drain, defer it or park it.";
    match case.liveness(name) {
        Liveness::Silent(silence) => {
            let (held, grace) = silent(node, silence, ", so its pods cannot stop");
            found.wrong(case, HoldDraft { cause: HoldCause::Drain, ..held }.advice(advice), grace);
        }
        _ if !node.is_ready() => {
            let held = HoldDraft::new(HoldCause::Drain, format!("{name} is not Ready, so its pods cannot stop"));
            let since = case.evidence.step.unready_since.unwrap_or(case.evidence.now);
            found.wrong(case, held.advice(advice), Some(case.grace(patience::WARNING, since)));
        }
        Liveness::Unknown => found.unseen(case, renewal_of(name)),
        Liveness::Alive | Liveness::NoLease => {}
    }
    for (pod, _) in
        case.pods_to_evict(current).into_iter().filter(|_| !current.acted && !current.before.doubts_forecast)
    {
        let Some(earlier) = failing_predecessor(case, pod) else { continue };
        let (key, earlier) = (pod.metadata.key(), earlier.metadata.key());
        let held = HoldDraft::new(
            HoldCause::Drain,
            format!("{key} would not come back, as its StatefulSet waits for {earlier}"),
        )
        .advice(format!("Fix {earlier} and check again, or waive this to go on with one replica fewer."));
        let grace = case.grace(patience::APPLICATION, Duration::ZERO);
        found.wrong(
            case,
            held.waivable([Waivable::Forecast, Waivable::Pods(case.snapshot.workload_of(pod), None)]),
            Some(grace),
        );
    }
    let Some(blocked) = &case.evidence.step.blocked else { return };
    for forecast in &blocked.pods {
        obstacle(case, current, forecast, case.evidence.age(blocked.since), found);
    }
}

/// Data may have come to a machine since its approval prompt was approved. A pod's is seen only until the pod is
/// evicted.
fn check_erased(case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    let Some(node) = current.step.replaced_node().and_then(|_| current.own_node(case.snapshot)) else { return };
    let is_open = |it: &Consent| !case.record.consents.contains(it) && !case.world.policy.agrees_to(it.loss);
    let open: Vec<_> = plan::erased_with(case.snapshot, node).into_iter().map(Consent::from).filter(is_open).collect();
    let Some(first) = open.first() else { return };
    let flag = first.loss.flag();
    let held = HoldDraft::new(HoldCause::Drain, format!("not on the approval prompt: {first}"))
        .details(open.iter().skip(1).map(Consent::to_string))
        .advice(format!(
            "The machine is still there. Move the data and check again, waive this, or resume with {flag}."
        ));
    found.wrong(case, held.waivable(open.into_iter().map(Waivable::Loss)), Some(Duration::ZERO));
}

/// An ordered StatefulSet makes no pod while an earlier one is not ready.
fn failing_predecessor<'a>(case: &JudgeInputs<'a>, pod: &Pod) -> Option<&'a Pod> {
    let workload = Some(case.snapshot.workload_of(pod)).filter(|it| it.kind == "StatefulSet" && pod.is_serving())?;
    case.snapshot.workload(&workload).filter(|set| set.spec.pod_management_policy != "Parallel")?;
    let ordinal = |pod: &Pod| pod.metadata.name.rsplit('-').next().and_then(|number| number.parse::<u32>().ok());
    let has_failed = |other: &Pod| !other.is_ready() && other.failure(case.snapshot.now).is_some();
    // One with no node may only be waiting for this one to be back.
    let mut replicas =
        node_facts::replicas(case.snapshot, &workload).into_iter().filter(|other| other.node().is_some());
    replicas.find(|other| ordinal(other) < ordinal(pod) && has_failed(other))
}

fn obstacle(
    case: &JudgeInputs,
    current: &StepProgress,
    forecast: &PodForecast,
    lasted: Duration,
    found: &mut Troubles,
) {
    let key = Key::new(forecast.namespace.clone(), forecast.name.clone());
    let Some(pod) = case.snapshot.pods.get(&key) else { return };
    let pdbs: Vec<&PodDisruptionBudget> = case.snapshot.pdbs_of(pod).filter(|_| !pod.is_terminating()).collect();
    let names = some_of(pdbs.iter().map(|pdb| pdb.metadata.key()), 3);
    let held = |title: String| {
        HoldDraft::new(HoldCause::Drain, title)
            .details([format!("{key}: {}", forecast.reason)].into_iter().chain(pdbs.iter().map(|pdb| tally(pdb))))
            .advice("Nothing has been evicted. Fix the cause and check again, or leave the pod running.")
    };
    let (held, patience) = match pdbs[..] {
        [] => (held(format!("{key} does not stop")), None),
        [pdb] if case.is_managed(pdb) => return,
        [pdb] if let Some(down) = starved_by(case, pdb) => {
            let title = format!("{down} is down, which leaves PodDisruptionBudget {names} nothing to spare for {key}");
            let held = HoldDraft { cause: HoldCause::NodeNotReady, ..held(title) }.blame(Blame::Elsewhere);
            (held.advice(format!("Nothing has been evicted. Bring {down} back, then check again.")), None)
        }
        [pdb] if pdb.allows_none() => {
            let mut held = held(format!("PodDisruptionBudget {names} can never let {key} go"));
            held.details.extend(where_to_change(case, pdb, &forecast.workload));
            (held, Some(SETTLED_AFTER))
        }
        [pdb] if pdb.status.disruptions_allowed <= 0 => {
            (held(format!("PodDisruptionBudget {names} has nothing to spare for {key}")), None)
        }
        // An autoscaler adds a node only once a pod is left with none.
        [_] if current.before.doubts_forecast || !disruptors::autoscalers(case.snapshot).is_empty() => return,
        [_] => {
            let title = format!(
                "{} has no room elsewhere, so PodDisruptionBudget {names} would stop the drain halfway",
                forecast.workload
            );
            (held(title).waivable([Waivable::Forecast]), Some(patience::BLOCKER))
        }
        _ => (held(format!("{key} cannot be evicted: it is under PodDisruptionBudgets {names}")), Some(OVERLAP_LASTS)),
    };
    let limit = case.world.policy.drain_timeout;
    found.add(WaitKind::Wrong, held.within(limit), patience.map(|patience| patience.saturating_sub(lasted)));
}

/// The finding's advice, where upkeel does not offer both ways past the PDB itself. Its commands stay with the finding.
fn where_to_change(case: &JudgeInputs, pdb: &PodDisruptionBudget, workload: &ObjectRef) -> Vec<String> {
    let subject = ObjectRef::new("PodDisruptionBudget", &pdb.metadata);
    let mut findings = case.world.diagnosis.findings.iter();
    let Some(finding) = findings.find(|it| it.id == Id::PdbNever && it.objects.contains(&subject)) else {
        return Vec::new();
    };
    let ways = finding.remedies.iter().filter_map(Remedy::relief).filter(|it| it.pdb == subject.key()).count();
    let is_alone = finding.objects.iter().all(|object| object.kind != subject.kind || *object == subject);
    let names_it = |text: &str| [&subject, workload].iter().any(|object| text.contains(&format!("{object}.")));
    let advice = finding.fix.steps().iter().filter_map(|step| match step {
        FixStep::Advice(text) if ways < 2 && (is_alone || names_it(text)) => Some(text.clone()),
        _ => None,
    });
    advice.collect()
}

fn tally(PodDisruptionBudget { metadata, status, .. }: &PodDisruptionBudget) -> String {
    let (healthy, expected, needed) = (status.current_healthy, status.expected_pods, status.desired_healthy);
    format!("PDB {}: {healthy} of {expected} healthy, {needed} needed", metadata.key())
}

/// A node that is down, and holds one of the PDB's pods.
fn starved_by<'a>(case: &JudgeInputs<'a>, pdb: &PodDisruptionBudget) -> Option<&'a Text> {
    let pods = case.snapshot.pods.in_namespace(&pdb.metadata.namespace);
    let mut nodes = pods.filter(|pod| pdb.covers(pod) && !pod.is_ready() && !pod.is_finished()).filter_map(Pod::node);
    let is_down =
        |name: &&Text| Some(*name) != case.own_node() && case.snapshot.node(name).is_some_and(|node| !node.is_ready());
    nodes.find(is_down).filter(|_| pdb.status.disruptions_allowed <= 0)
}

/// What is on the node after its drain. Replicas that tolerate the cordon come back, and must not all be there.
pub(super) fn check_returned(case: &JudgeInputs, current: &StepProgress, found: &mut Troubles) {
    check_erased(case, current, found);
    let Some(name) = current.node_name().filter(|_| current.drains()) else { return };
    for carried in current.before.workloads.iter().filter(|carried| case.is_crowded(current, carried)) {
        let workload: &ObjectRef = &carried.workload;
        let fate = if current.step.replaced_node().is_some() { "be deleted" } else { "go down" };
        let held = |title| {
            HoldDraft::new(HoldCause::PodsReturned, title)
                .details([format!("Its pods tolerate the cordon, and would {fate} with the node")])
                .advice("Move a replica by narrowing its tolerations and check again, or waive this to accept the downtime.")
                .waivable([Waivable::Pods(workload.clone(), None)])
        };
        if node_facts::replicas(case.snapshot, workload).iter().all(|pod| pod.node() == Some(name)) {
            let held = held(format!("every replica of {workload} has come back onto {name}"));
            found.wrong(case, held, Some(Duration::ZERO));
        } else {
            found.awaited(case, held(format!("a replica of {workload} to be ready on another node")));
        }
    }
}
