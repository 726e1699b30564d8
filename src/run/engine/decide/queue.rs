//! Which step comes next, and how the run ends when none does.

use std::time::Duration;

use super::{if_safe, revisit};
use crate::checks::Severity;
use crate::drivers::Step;
use crate::model::text::{count, some_of};
use crate::model::time::{brief, elapsed};
use crate::model::{Role, Snapshot, Text};
use crate::plan;
use crate::run::engine::flow::{Decision, DecisionInputs, Flow};
use crate::run::engine::judge::GuardedAction;
use crate::run::engine::trouble::{HoldDraft, Waivable};
use crate::run::engine::{Parked, Record, Surroundings, work_times};
use crate::run::{Ending, HoldCause, NodeScope, RunPolicy};

pub enum Next {
    /// By its place among the steps left.
    Step(usize),
    NotYet(Decision),
    Close(Ending),
    /// Pause for `--until`, with the reason.
    OutOfTime(String),
}

/// What is left of the hop, as the cluster stands now: nodes come and go, and others upgrade them.
pub fn steps_left(record: &Record, world: &Surroundings) -> Vec<Step> {
    let mut hop = plan::rest_of_hop(world.snapshot, &record.request, record.hop.to.as_ref());
    if record.hop.to.is_none() {
        let is_new = |name: &Text| {
            world.snapshot.node(name).is_some_and(|node| {
                record.hop.successors.contains(&node.metadata.uid)
                    || node.metadata.creation_timestamp > Some(record.hop.armed_in_cluster)
            })
        };
        hop.nodes.retain(|node| !is_new(&node.name));
    }
    let mut steps = world.driver.steps(world.snapshot, &hop);
    steps.retain(|step| {
        let parked = step.node.as_ref().and_then(|node| record.parked.get(&node.name));
        !record.hop.done.contains_key(&step.id) && parked != Some(&Parked::PassedOver)
    });
    for step in verifications(record, world, &steps) {
        let first_peer = steps.iter().position(|other| are_peers(other, &step));
        steps.insert(first_peer.filter(|_| record.hop.deferred.contains(&step.id)).unwrap_or(0), step);
    }
    // A node that is out of service goes before its peers, and a deferred one behind them, which keeps the order of
    // roles.
    let is_out = |step: &Step| step.node.as_ref().is_some_and(|node| record.parked.contains_key(&node.name));
    let has_run = |step: &Step| record.hop.unverified.iter().any(|other| other.step.id == step.id);
    for peers in steps.chunk_by_mut(are_peers) {
        peers.sort_by_key(|step| {
            (record.hop.deferred.iter().position(|id| *id == step.id), !is_out(step), !has_run(step))
        });
    }
    steps
}

/// A node that is at the target has no step from the driver, though it may never have been found sound.
fn verifications(record: &Record, world: &Surroundings, steps: &[Step]) -> Vec<Step> {
    let is_open = |name: &&Text| {
        record.parked.get(*name) != Some(&Parked::PassedOver) && !record.request.leave_out.contains(name)
    };
    let has_run = record.hop.unverified.iter().filter(|earlier| {
        let node = earlier.subject().filter(is_open).and_then(|name| world.snapshot.node(name));
        node.is_some() && !steps.iter().any(|step| step.id == earlier.step.id)
    });
    let has_step = |name: &Text| {
        steps.iter().any(|step| step.node.as_ref().is_some_and(|node| node.name == *name))
            || record.hop.unverified.iter().any(|earlier| earlier.is_about(name))
    };
    let left = record.parked.keys().filter(is_open).filter(|name| !has_step(name));
    let inspections = left.filter_map(|name| revisit::inspection(world, world.snapshot.node(name)?, steps));
    has_run.map(|earlier| earlier.step.clone()).chain(inspections).collect()
}

pub fn are_peers(a: &Step, b: &Step) -> bool {
    let kind = |step: &Step| step.node.as_ref().map(|node| (node.role, step.drains));
    kind(a).is_some() && kind(a) == kind(b)
}

/// For each step, whether the scope takes it in. A step on the whole cluster goes with the node steps after it.
pub fn in_scope(steps: &[Step], scope: &NodeScope, snapshot: &Snapshot) -> Vec<bool> {
    // This is asked at every turn, and most runs spare no node.
    if scope.only.is_empty() && scope.skip.is_empty() {
        return vec![true; steps.len()];
    }
    let own =
        |step: &Step| step.node.as_ref().map(|node| snapshot.node(&node.name).is_none_or(|node| scope.includes(node)));
    let last_in = steps.iter().rposition(|step| own(step) == Some(true));
    let all_in = steps.iter().all(|step| own(step) != Some(false));
    steps.iter().enumerate().map(|(index, step)| own(step).unwrap_or(all_in || last_in > Some(index))).collect()
}

/// Why the rule of order forbids this step now, if it does.
pub fn refusal(step: &Step, snapshot: &Snapshot) -> Option<String> {
    let node = snapshot.node(&step.node.as_ref()?.name)?;
    plan::permits(snapshot, node, step.touches, step.to.as_ref()).err()
}

/// How long the steps of this role have taken, or failing that any node's.
pub fn timings(record: &Record, role: Option<Role>) -> Vec<Duration> {
    let of = |wanted: &dyn Fn(Option<Role>) -> bool| -> Vec<Duration> {
        record
            .hop
            .done
            .values()
            .filter(|done| wanted(done.role))
            .map(|done| work_times(&done.phases, &done.waits).iter().map(|(_, time)| *time).sum())
            .collect()
    };
    Some(of(&|other| other == role)).filter(|same| !same.is_empty()).unwrap_or_else(|| of(&|other| other.is_some()))
}

pub fn next(inputs: DecisionInputs, steps: &[Step]) -> Next {
    if inputs.record.stopping {
        return Next::Close(Ending::Stopped("at the operator's request, with no node in progress".into()));
    }
    let within = in_scope(steps, &inputs.world.policy.scope, inputs.world.snapshot);
    match steps.iter().zip(within).enumerate().find(|(_, (_, within))| *within) {
        None if steps.is_empty() => {
            match if_safe(inputs, GuardedAction::EndHop, |_| await_resolutions(inputs).unwrap_or(Flow::Next).into()) {
                Decision { flow: Flow::Next, .. } => Next::Close(ending(inputs)),
                not_yet => Next::NotYet(not_yet),
            }
        }
        None => Next::Close(Ending::Paused(format!("{} beyond --only or --skip", count(steps.len(), "step")))),
        Some((index, (step, _))) => match refusal(step, inputs.world.snapshot).filter(|_| index > 0) {
            Some(why) => Next::Close(Ending::Paused(why)),
            None => too_late_for(inputs, step).map_or(Next::Step(index), Next::OutOfTime),
        },
    }
}

/// What must be left before `--until` for a step to begin: as much as the slowest such step so far. Before any is
/// timed, only the soak is known.
pub fn time_needed(record: &Record, policy: &RunPolicy, role: Option<Role>) -> Duration {
    timings(record, role).into_iter().max().unwrap_or(policy.soak)
}

pub fn too_late_for(inputs: DecisionInputs, step: &Step) -> Option<String> {
    let left = elapsed(inputs.world.wall, inputs.world.policy.scope.until?);
    let role = step.node.as_ref().map(|node| node.role);
    let needed = time_needed(inputs.record, inputs.world.policy, role);
    let why = || format!("the next step may take {}, and {} is left before --until", brief(needed), brief(left));
    (left <= needed).then(why)
}

fn ending(inputs: DecisionInputs) -> Ending {
    let (snapshot, record) = (inputs.world.snapshot, inputs.record);
    let parked: Vec<_> = record.parked.keys().filter(|name| snapshot.node(name).is_some()).collect();
    let rest = plan::rest_of_hop(snapshot, &record.request, record.hop.to.as_ref());
    let behind = rest.nodes.iter().filter(|node| {
        let version = snapshot.node(&node.name).and_then(|node| node.version());
        !parked.contains(&&node.name)
            && record.hop.to.as_ref().is_some_and(|to| version.is_some_and(|v| !v.reaches(to)))
    });
    let behind: Vec<_> = behind.map(|node| &node.name).collect();
    if !behind.is_empty() {
        Ending::Stopped(format!(
            "{} went back to an older version after its step: plan the upgrade again",
            some_of(behind, 3)
        ))
    } else if record.hop.to != record.request.target {
        Ending::HopDone
    } else if !parked.is_empty() {
        Ending::Stopped(format!("{} is parked and stays cordoned: fix it, then resume", some_of(parked, 3)))
    } else {
        Ending::Finished
    }
}

/// A blocker that did not stop arming, because the run would resolve it, must be gone at the end.
fn await_resolutions(inputs: DecisionInputs) -> Option<Flow> {
    if inputs.record.hop.to != inputs.record.request.target {
        return None;
    }
    let to_resolve = &inputs.record.hop.to_resolve;
    let left: Vec<_> = (inputs.world.diagnosis.findings.iter())
        .filter(|finding| finding.severity == Severity::Blocker && finding.waived.is_none())
        .filter(|finding| to_resolve.iter().any(|expected| expected.is(finding)))
        .collect();
    let held = HoldDraft::new(HoldCause::Unresolved, format!("this to clear: {}", left.first()?.title))
        .details(left.iter().flat_map(|finding| finding.evidence.clone()))
        .advice("The run was expected to resolve this, and has not. Every node is done.")
        .waivable(left.iter().all(|finding| finding.id.is_waivable()).then_some(Waivable::Unresolved));
    Some(Flow::Wait(held.within(inputs.world.policy.verify_timeout)))
}
