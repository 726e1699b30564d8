//! The approval prompt: what the operator sees before a step, and what approving it agrees to.

use std::collections::BTreeSet;
use std::time::Duration;

use super::queue;
use crate::drivers::{Proof, Step, TaskKind};
use crate::model::{Mark, Node, ObjectRef, Relief, Role, Snapshot};
use crate::plan::{self, DrainMode, DrainOptions, NodePlan, Outcome};
use crate::run::engine::flow::{Change, Decision, DecisionInputs, Flow};
use crate::run::engine::judge::{self, GuardedAction, Verdict, judge, proof};
use crate::run::engine::{ExitReason, FailedNode, Record, StepMode, StepProgress, StepState, node_facts};
use crate::run::{ApprovalPrompt, Consent, Phase, RunPolicy, Warning};

const REMAKE_EVERY: Duration = Duration::from_secs(1);
const MOST_RECALLED: usize = 3;

/// The losses on these nodes that nobody has agreed to, once per workload.
pub fn consents_needed<'a>(
    nodes: impl Iterator<Item = &'a NodePlan>,
    policy: &RunPolicy,
    given: &BTreeSet<Consent>,
) -> Vec<Consent> {
    let is_open = |consent: &Consent| !given.contains(consent) && !policy.agrees_to(consent.loss);
    Consent::all(nodes).into_iter().filter(is_open).collect()
}

pub fn downtime(approval: &ApprovalPrompt) -> impl Iterator<Item = &ObjectRef> {
    approval.forecast.iter().flat_map(|forecast| &forecast.downtime).map(|downtime| &downtime.workload)
}

/// Whether approving `new` agrees to something that `old` did not show.
pub fn asks_more(new: &ApprovalPrompt, old: &ApprovalPrompt) -> bool {
    let outage =
        |approval: &ApprovalPrompt| approval.forecast.as_ref().is_some_and(|forecast| forecast.outage.is_some());
    new.step.id != old.step.id
        || new.consents.iter().any(|consent| !old.consents.contains(consent))
        || downtime(new).any(|workload| !downtime(old).any(|seen| seen == workload))
        || (outage(new) && !outage(old))
}

pub fn is_first_control_plane_node(record: &Record, current: &StepProgress) -> bool {
    let server = Some(Role::ControlPlane);
    current.role() == server && !record.hop.done.values().any(|done| done.role == server)
}

pub fn ask(inputs: DecisionInputs, current: &StepProgress) -> Decision {
    let case = inputs.for_judge();
    if !current.acted && proof::is_shown_by_version(&case, current) {
        let note = Change::Note("the node is already at the target, so its step is dropped".into());
        return Flow::Leave(ExitReason::Gone).with([note, Change::DropStep]);
    }
    if queue::too_late_for(inputs, &current.step).is_some() {
        return Flow::Leave(ExitReason::Stop).into();
    }
    if let Verdict::Worse(held) = judge(GuardedAction::Offer, &case).verdict {
        return Flow::Hold(held).into();
    }
    if let Some(decision) = super::preflight::first(inputs, current) {
        return decision;
    }
    let is_fresh =
        inputs.memory.step.approval.as_ref().is_some_and(|(_, made)| inputs.world.clock < *made + REMAKE_EVERY);
    if is_fresh && inputs.memory.approved_ahead == 0 {
        return Flow::Ask.into();
    }
    let approval = Box::new(approval(inputs, current));
    if inputs.memory.approved_ahead > 0 && needs_no_decision(inputs, current, &approval) {
        return Flow::Next.with([Change::ApproveAhead(approval)]);
    }
    Flow::Ask.with([Change::ApprovalPrompt(approval)])
}

/// After a failure each worker is approved by itself, until one has passed.
pub fn may_approve_ahead(record: &Record, current: &StepProgress) -> bool {
    current.role() == Some(Role::Worker) && !current.acted && record.failed_nodes.iter().all(|it| it.is_outweighed)
}

fn earlier_failure(record: &Record, failed: &FailedNode) -> Warning {
    let suspicion = record.hop.suspicions.iter().find(|suspicion| suspicion.node == failed.node);
    Warning::EarlierFailure {
        node: failed.node.clone(),
        was_canary: failed.was_canary,
        cause: failed.cause,
        since: failed.since,
        unproven: suspicion.map(|suspicion| suspicion.workload.clone()),
    }
}

fn needs_no_decision(inputs: DecisionInputs, current: &StepProgress, approval: &ApprovalPrompt) -> bool {
    let mut pods = approval.forecast.iter().flat_map(|forecast| &forecast.pods);
    let goes_down = |workload| {
        downtime(approval).any(|other| other == workload) && !inputs.record.accepted_downtime.contains(workload)
    };
    may_approve_ahead(inputs.record, current)
        && approval.consents.is_empty()
        && approval.unplanned_outages.is_empty()
        && !inputs.record.hop.deferred.contains(&current.step.id)
        && !pods.any(|pod| {
            pod.outcome == Outcome::Blocked || (pod.outcome == Outcome::Stranded && goes_down(&pod.workload))
        })
}

/// The workloads of several replicas that a node's drain leaves with none until the node is back.
pub fn outages<'a>(snapshot: &'a Snapshot, node: &'a NodePlan) -> impl Iterator<Item = &'a ObjectRef> {
    node.down_until_back().filter(|workload| node_facts::replicas(snapshot, workload).len() > 1)
}

/// The armed plan said nothing of a workload that was deployed after it.
fn unplanned_outages(inputs: DecisionInputs, node: &NodePlan) -> Vec<ObjectRef> {
    let (snapshot, record) = (inputs.world.snapshot, inputs.record);
    let Some(planned) = &record.hop.planned_outages else { return Vec::new() };
    let is_new = |workload| {
        let created = snapshot.workload(workload).and_then(|known| known.metadata.creation_timestamp);
        created > Some(record.hop.armed_in_cluster)
    };
    let is_known = |workload| planned.contains(workload) || record.accepted_downtime.contains(workload);
    if record.hop.is_approved {
        return node.downtime.iter().map(|it| &it.workload).filter(|workload| !is_known(*workload)).cloned().collect();
    }
    outages(snapshot, node).filter(|workload| !is_known(*workload) && !is_new(*workload)).cloned().collect()
}

fn drain_warnings(snapshot: &Snapshot, node: &Node, step: &Step, options: &DrainOptions) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if node.is_cordoned() && !Mark::Cordon.is_ours(node) {
        warnings.push(Warning::CordonedByAnother);
    }
    if !node.is_ready() && options.mode == DrainMode::Full {
        warnings.push(Warning::NodeNotReady);
    }
    warnings.extend(options.keep.iter().cloned().map(Warning::KeptPods));
    let new_minor = step.to.as_ref().zip(node.version()).is_some_and(|(to, from)| to.minor != from.minor);
    if new_minor && (options.mode == DrainMode::None || snapshot.pods_on(node.name()).any(|pod| options.keeps(pod))) {
        warnings.push(Warning::NewMinorWithoutDrain);
    }
    let services = plan::last_node_behind(snapshot, node.name());
    warnings.extend(services.iter().map(|service| Warning::LastNodeBehind(service.to_string())));
    warnings
}

pub fn approval(inputs: DecisionInputs, current: &StepProgress) -> ApprovalPrompt {
    let snapshot = inputs.world.snapshot;
    let step = &match current.course {
        StepMode::Full => current.step.clone(),
        _ => Step { title: "verify".into(), drains: false, touches: Default::default(), ..current.step.clone() },
    };
    let options = current.drain_options(&inputs.record.request.drain);
    let node = current.own_node(snapshot).filter(|_| current.course == StepMode::Full);
    let reliefs = &inputs.record.request.reliefs;
    let eased = plan::Eased::new(snapshot, reliefs, current.node_name());
    let forecast = node.map(|node| {
        let mut forecast = plan::forecast_node(&eased.snapshot, node, &options);
        eased.correct(&mut forecast);
        forecast.spare(&step.spare);
        forecast.pods.retain(|_| step.drains);
        // A pod that has always crashed is Ready now and then, and each time the approval prompt would be asked again.
        forecast.downtime.retain(|downtime| !inputs.for_judge().is_down_already(&downtime.workload));
        forecast.outage.take_if(|_| !step.touches.api_server && !step.touches.etcd && !step.touches.kubelet);
        if step.replaced_node().is_some() {
            forecast.erased = plan::erased_with(snapshot, node);
        }
        forecast
    });

    let unplanned_outages: Vec<_> = forecast.iter().flat_map(|node| unplanned_outages(inputs, node)).collect();
    let failed = &inputs.record.failed_nodes;
    let is_told = |(index, it): &(usize, &FailedNode)| it.was_canary || index + MOST_RECALLED >= failed.len();
    let mut warnings: Vec<Warning> =
        failed.iter().enumerate().filter(is_told).map(|(_, it)| earlier_failure(inputs.record, it)).collect();
    warnings.extend(unplanned_outages.iter().cloned().map(Warning::UnplannedOutage));
    let is_first = is_first_control_plane_node(inputs.record, current) || step.proof == Proof::EveryNode;
    let is_final = is_first && !current.acted && step.to.is_some() && !current.has(TaskKind::Rollback);
    warnings.extend(is_final.then_some(Warning::PointOfNoReturn));
    warnings.extend((current.course != StepMode::Full).then_some(Warning::OnlyVerifying));
    if let Some(node) = node.filter(|_| step.drains) {
        warnings.extend(drain_warnings(snapshot, node, step, &options));
    }
    let is_needed = |relief: &&Relief| {
        let pdb = snapshot
            .pdbs
            .get(&relief.pdb)
            .filter(|pdb| pdb.allows_none() && relief.covers(snapshot, pdb, current.node_name()));
        pdb.zip(node).is_some_and(|(pdb, node)| step.drains && snapshot.pods_on(node.name()).any(|pod| pdb.covers(pod)))
    };
    warnings.extend(reliefs.iter().filter(is_needed).cloned().map(Warning::Relief));
    warnings.extend(step.spare.iter().cloned().map(Warning::StepNeedsPod));
    warnings.extend(judge::report(&inputs.for_judge()).into_iter().take(3).map(Warning::Trouble));

    let mut planned = current.clone();
    planned.before.skip_drain = options.mode == DrainMode::None;
    let mut phases: Vec<Phase> = planned
        .route()
        .into_iter()
        .filter(|p| *p != StepState::Preconditions)
        .filter_map(|state| current.phase_at(state))
        .collect();
    phases.dedup();
    ApprovalPrompt {
        step: step.clone(),
        consents: consents_needed(forecast.iter(), inputs.world.policy, &inputs.record.consents),
        unplanned_outages,
        forecast,
        warnings,
        commands: match current.course {
            StepMode::Full => inputs.world.driver.commands(step, is_first_control_plane_node(inputs.record, current)),
            _ => Vec::new(),
        },
        preview: inputs.memory.step.output.iter().cloned().collect(),
        phases,
    }
}
