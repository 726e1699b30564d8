//! The marks that the run should have on the cluster now. Whatever else is ours comes off, after a crash too.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use super::queue::in_scope;
use super::{reads, reliefs};
use crate::checks::disruptors;
use crate::drivers::Step;
use crate::model::kured::{self, KuredLock};
use crate::model::{Mark, Node, Text};
use crate::plan::DrainMode;
use crate::run::HoldCause;
use crate::run::engine::flow::{DecisionInputs, Flow};
use crate::run::engine::request::RequestKey;
use crate::run::engine::trouble::{HoldDraft, Waiting};
use crate::run::engine::{ExitReason, HarmlessMark, Request, StepProgress, StepState};

const PROBES_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum DesiredMark {
    On,
    /// Ours stays, and one that someone took off is not put back.
    AsItIs,
    Off,
}

/// The writes that would bring the cluster to what is wanted. A cordon is never among them: it needs the judge.
pub fn changes_due(inputs: DecisionInputs) -> Vec<Request> {
    let current = inputs.record.current.as_ref();
    let steering = nodes_to_avoid(inputs, current);
    let mut due = reliefs::to_put_back(inputs);
    let written: BTreeSet<(&Text, Mark)> = (inputs.memory.may_be_set.iter())
        .filter_map(|key| if let RequestKey::Mark(node, mark) = key { Some((node, *mark)) } else { None })
        .filter(|(_, mark)| *mark != Mark::Avoid)
        .collect();
    for node in inputs.world.snapshot.nodes.iter() {
        for mark in Mark::ALL {
            let want = match (mark, &steering) {
                (Mark::Avoid, Some((want, nodes))) if nodes.contains(node.name()) => *want,
                (Mark::Avoid, _) => DesiredMark::Off,
                _ => want(inputs, current, node, mark),
            };
            let (is_on, is_ours, name) = (|| mark.is_on(node), || mark.is_ours(node), node.name());
            // The steering taint goes on thousands of nodes, and every other mark on a few.
            let may_be_set = || match mark {
                Mark::Avoid => inputs.memory.may_be_set.contains(&RequestKey::Mark(name.clone(), mark)),
                _ => written.contains(&(name, mark)),
            };
            match want {
                DesiredMark::On if !is_on() && !inputs.memory.refused.contains(&mark) => {
                    due.extend(HarmlessMark::of(mark).map(|mark| Request::SetMark { node: name.clone(), mark }));
                }
                // A claim on a mark that someone took off is dropped, or their next cordon would pass for ours.
                DesiredMark::AsItIs if is_ours() && !is_on() => due.push(Request::Unmark { node: name.clone(), mark }),
                DesiredMark::Off if is_ours() || may_be_set() => due.push(Request::Unmark { node: name.clone(), mark }),
                _ => {}
            }
        }
    }
    let on = inputs.record.hold_off_others && inputs.record.closing.is_none();
    for daemon_set in disruptors::kured(inputs.world.snapshot) {
        let may_be_set = inputs.memory.may_be_set.contains(&RequestKey::KuredLock(daemon_set.metadata.key()));
        let is_free = KuredLock::of(daemon_set, inputs.world.snapshot.now) == KuredLock::Free;
        let is_due = if on { is_free } else { may_be_set || kured::is_marked(daemon_set) };
        if is_due {
            due.push(Request::KuredLock { daemon_set: daemon_set.metadata.key(), on });
        }
    }
    due
}

fn want(inputs: DecisionInputs, current: Option<&StepProgress>, node: &Node, mark: Mark) -> DesiredMark {
    if mark == Mark::Cordon && inputs.record.parked.contains_key(node.name()) {
        return DesiredMark::AsItIs;
    }
    let Some(current) = current.filter(|current| current.is_approved() && current.is_about(node.name())) else {
        return DesiredMark::Off;
    };
    let is_back = current.at == StepState::PutBack || current.has_reached(StepState::Uncordon);
    let ours = current.own_node(inputs.world.snapshot).is_some_and(|own| own.name() == node.name());
    match mark {
        Mark::Cordon if current.leaving == Some(ExitReason::Park) => DesiredMark::AsItIs,
        Mark::Cordon | Mark::NoLoadBalancer if is_back => DesiredMark::Off,
        Mark::NoLoadBalancer if ours && current.at == StepState::LeaveBalancers => DesiredMark::On,
        Mark::Cordon | Mark::NoLoadBalancer => DesiredMark::AsItIs,
        _ if !inputs.record.hold_off_others || !ours || !current.step.drains || current.at == StepState::PutBack => {
            DesiredMark::Off
        }
        Mark::NoScaleDown if disruptors::has_cluster_autoscaler(inputs.world.snapshot) => DesiredMark::On,
        Mark::NoDisruption if disruptors::is_karpenter_node(node) => DesiredMark::On,
        _ => DesiredMark::Off,
    }
}

/// The nodes that will still be drained. They are tainted from the first approved drain on, except while the nodes
/// that are done are in doubt.
fn nodes_to_avoid<'a>(
    inputs: DecisionInputs<'a>,
    current: Option<&StepProgress>,
) -> Option<(DesiredMark, HashSet<&'a Text>)> {
    let record = inputs.record;
    let is_in_doubt = record.hop.suspect.is_some()
        || current.is_some_and(|current| current.at == StepState::Isolate || (current.acted && record.held.is_some()));
    let steering = inputs.world.policy.steer_pods && record.request.drain.mode == DrainMode::Full;
    let queue: &[Step] =
        inputs.memory.queue.as_deref().filter(|_| steering && !is_in_doubt && record.closing.is_none())?;
    let within = in_scope(queue, &inputs.world.policy.scope, inputs.world.snapshot);
    let has_run = |step: &Step| record.hop.unverified.iter().any(|other| other.step.id == step.id);
    let to_drain = queue.iter().zip(within).filter(|(step, within)| step.drains && *within && !has_run(step));
    let draining = current.is_some_and(|it| {
        it.step.drains && it.has_reached(if it.acted { StepState::Recover } else { StepState::Preconditions })
    });
    let want = if draining { DesiredMark::On } else { DesiredMark::AsItIs };
    Some((want, to_drain.filter_map(|(step, _)| Some(&step.node.as_ref()?.name)).collect()))
}

pub fn kured_lock_holder(inputs: DecisionInputs) -> Option<Text> {
    let snapshot = inputs.world.snapshot;
    let daemon_sets = disruptors::kured(snapshot).into_iter().filter(|_| inputs.record.hold_off_others);
    daemon_sets.flat_map(|set| disruptors::rebooted_by(snapshot, set, snapshot.now)).next()
}

/// A wait for writes of ours, which says why they fail.
pub fn wait(inputs: DecisionInputs, what: &str) -> Waiting {
    let cordon = inputs.record.current.as_ref().and_then(StepProgress::subject);
    let cordon = cordon.map(|node| RequestKey::Mark(node.clone(), Mark::Cordon));
    let due = changes_due(inputs);
    let failure = due.iter().map(Request::topic).chain(cordon).find_map(|topic| inputs.memory.requests.failure(&topic));
    let what = failure.map_or_else(|| what.to_owned(), |why| format!("{what}: {why}"));
    let held = HoldDraft::new(HoldCause::Marks, what).advice("See what refuses the write, then check again.");
    held.within(inputs.world.policy.verify_timeout)
}

/// Waits until whatever should not be on the cluster is off.
pub fn taken_off(inputs: DecisionInputs, what: &str) -> Flow {
    let is_closing = inputs.record.closing.is_some();
    let is_due = changes_due(inputs).iter().any(|request| request.sets() == Some(false));
    if is_due || (is_closing && inputs.memory.requests.marks_under_way() > 0) {
        return Flow::Wait(wait(inputs, what));
    }
    Flow::Next
}

/// Waits until nothing of the run's is left. A probe's pod that cannot be removed ends by itself, and stops nothing.
pub fn tidied(inputs: DecisionInputs) -> Flow {
    let waited = inputs.memory.waited();
    let may_have_pods =
        !reads::leftovers(inputs).is_empty() || (reads::is_probing(inputs) && waited < PROBES_WITHIN / 5);
    match taken_off(inputs, "our marks to come off") {
        Flow::Next if may_have_pods && waited < PROBES_WITHIN => {
            Flow::Wait(HoldDraft::new(HoldCause::Marks, "the probe's pods to be removed").within(2 * PROBES_WITHIN))
        }
        flow => flow,
    }
}
