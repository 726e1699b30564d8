//! What should happen next. Everything here reads a [`DecisionInputs`] and changes nothing.

pub mod approval;
pub mod choices;
mod cordon;
mod drain;
mod isolate;
pub mod marks;
pub mod preflight;
pub mod queue;
pub mod reads;
mod reliefs;
pub mod revisit;
pub mod tasks;
mod verify;

use super::flow::{Change, Decision, DecisionInputs, Flow};
use super::judge::{GuardedAction, Judgement, Safe, Verdict, judge};
use super::trouble::HoldDraft;
use super::{ExitReason, StepProgress, StepState};
use crate::cluster::ConnectionState;
use crate::drivers::{Proof, TaskKind};
use crate::model::Role;
use crate::model::time::brief;
use crate::run::HoldCause;

pub(super) fn decide_state(inputs: DecisionInputs, current: &StepProgress) -> Decision {
    if let Some(decision) = leave_if_lost(inputs, current) {
        return decision;
    }
    if let StepState::Task(stage) = current.at {
        return tasks::run(inputs, current, stage);
    }
    if !inputs.live() {
        // An approval prompt stays up, and takes no approval.
        let is_asking = current.at == StepState::Approval && inputs.memory.step.approval.is_some();
        return if is_asking { Flow::Ask } else { await_api(inputs) }.into();
    }
    if let Some(decision) = leave_if_gone(inputs, current) {
        return decision;
    }
    let is_retrying = matches!(current.at, StepState::Cordon | StepState::Drain) && current.leaving.is_none();
    if is_retrying && current.has_deleted_its_node(inputs.world.snapshot) {
        return Flow::GoTo(StepState::DRIVER_STEP).into();
    }
    // An approval prompt comes after the judge's word on the cluster, and so asks for the preflight itself.
    if let Some(decision) = (current.at != StepState::Approval).then(|| preflight::first(inputs, current)).flatten() {
        return decision;
    }
    // The program may end before the watch has shown its last node back.
    let is_followed = current.acted && current.step.proof == Proof::EveryNode;
    let remarks = if is_followed { tasks::remarks(inputs, current) } else { Vec::new() };
    let decision = match current.at {
        StepState::Approval => approval::ask(inputs, current),
        StepState::Preconditions => cordon::clear_to_start(inputs),
        StepState::LeaveBalancers => cordon::leave_load_balancers(inputs, current),
        StepState::Cordon => cordon::cordon(inputs, current),
        StepState::Drain => drain::decide(inputs, current),
        StepState::Detach => drain::await_detach(inputs, current).into(),
        StepState::Isolate => isolate::decide(inputs, current),
        StepState::Return | StepState::Verify => verify::before_service(inputs, current),
        StepState::Uncordon | StepState::PutBack => {
            marks::taken_off(inputs, "the node to be put back in service").into()
        }
        StepState::Recover => if_safe(inputs, GuardedAction::Soak, |_| Flow::Next.into()),
        StepState::Soak => verify::soak(inputs, current),
        StepState::FinalCheck => if_safe(inputs, GuardedAction::Done, |safe| Flow::Done(safe).into()),
        StepState::Task(_) => Flow::Next.into(),
    };
    decision.after(remarks)
}

/// Asks the judge, and goes on only at its word. Meanwhile it gets the probes that it wants.
fn if_safe(inputs: DecisionInputs, act: GuardedAction, go_on: impl FnOnce(Safe) -> Decision) -> Decision {
    let Judgement { verdict, probes, dry_runs, remarks } = judge(act, &inputs.for_judge());
    let probes = probes.into_iter().enumerate().map(|(index, probe)| Change::Ask(reads::probe(inputs, probe, index)));
    let asks = probes.chain((!dry_runs.is_empty()).then_some(Change::Ask(super::Request::DryRun { pods: dry_runs })));
    match verdict {
        Verdict::Safe(safe) => go_on(safe).after(asks.chain(remarks.into_iter().map(Change::Unchecked))),
        Verdict::NotYet(waiting) => Flow::NotYet(waiting).with(asks),
        Verdict::Worse(held) => Flow::Hold(held).into(),
    }
}

/// A node that is deleted before its step.
fn leave_if_gone(inputs: DecisionInputs, current: &StepProgress) -> Option<Decision> {
    let snapshot = inputs.world.snapshot;
    let is_gone = match current.acted {
        false => current.step.node.is_some() && current.own_node(snapshot).is_none(),
        true => !current.is_approved() && current.subject().is_some_and(|name| snapshot.node(name).is_none()),
    };
    (is_gone && current.leaving.is_none()).then(|| {
        let note = Change::Note("the node has been deleted, so its step is dropped".into());
        let drop = current.before.uid.is_empty().then_some(Change::DropStep);
        Flow::Leave(ExitReason::Gone).with([note].into_iter().chain(drop))
    })
}

/// A worker that is deleted once its step has worked, as a spot machine may be. Before that, it may be on its way back.
fn leave_if_lost(inputs: DecisionInputs, current: &StepProgress) -> Option<Decision> {
    let is_replaced = current.step.replaced_node().is_some();
    let has_worked = current.verified.is_some() || (current.saw_proof && !is_replaced);
    let is_running =
        matches!(current.at, StepState::Task(stage) if stage == TaskKind::Act || current.verified.is_none());
    let is_lost = current.role() == Some(Role::Worker)
        && current.leaving.is_none()
        && current.subject().is_some_and(|name| inputs.world.snapshot.node(name).is_none());
    (is_lost && has_worked && !is_running && inputs.live()).then(|| {
        let note = "the node has been deleted after its step, so it proves nothing of the new version";
        Flow::Leave(ExitReason::Gone).with([Change::Unchecked(note.into())])
    })
}

pub(super) fn await_api(inputs: DecisionInputs) -> Flow {
    if inputs.memory.held_before && matches!(inputs.world.link, ConnectionState::Stale { .. }) {
        return Flow::Hold(api_unreachable_hold(inputs));
    }
    let held = HoldDraft::new(HoldCause::ApiUnreachable, "the API server to answer");
    Flow::Wait(held.within(inputs.world.policy.outage_timeout))
}

pub(super) fn api_unreachable_hold(inputs: DecisionInputs) -> HoldDraft {
    let (title, details) = match inputs.world.link {
        ConnectionState::Stale { age, why } => {
            (format!("the API server has been unreachable for {}", brief(*age)), Some(why.to_string()))
        }
        _ => ("the API server does not answer".into(), None),
    };
    let current = inputs.record.current.as_ref();
    let advice = if current.is_some_and(|current| current.acted) {
        "The current node may be the reason. Check again once the API is back."
    } else {
        "Check again once the API is back."
    };
    // A step that is still running must not be started a second time, whatever else is wrong.
    let running = current.is_some_and(|current| matches!(current.at, StepState::Task(_)));
    let cause = if running { HoldCause::TaskRunning } else { HoldCause::ApiUnreachable };
    HoldDraft::new(cause, title).details(details).advice(advice)
}
