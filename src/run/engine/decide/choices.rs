//! What the operator is asked, and which answers are offered.

use strum::IntoEnumIterator;

use super::approval::may_approve_ahead;
use super::queue::are_peers;
use crate::drivers::{HookPoint, Proof, TaskKind};
use crate::model::Role;
use crate::run::answer::NO_COUNT;
use crate::run::engine::flow::DecisionInputs;
use crate::run::engine::trouble::{Blame, HoldDraft};
use crate::run::engine::{ExitReason, StepMode, StepProgress, StepState};
use crate::run::{Answer, Asked, Choice, HoldCause, RequiredInput};

pub fn asked(inputs: DecisionInputs) -> Option<(Asked, Vec<Choice>)> {
    let current = inputs.record.current.as_ref();
    match (&inputs.memory.held, current, &inputs.memory.step.approval) {
        (Some(holding), ..) if holding.pending_since.is_none() => {
            let hold = holding.held.shown(current.and_then(StepProgress::subject));
            Some((Asked::Hold(hold), at_hold(inputs, &holding.held)))
        }
        (None, Some(current), Some((approval, _)))
            if current.at == StepState::Approval && inputs.record.closing.is_none() =>
        {
            Some((Asked::Approval(approval.clone()), at_approval(inputs, current)))
        }
        _ => None,
    }
}

fn at_approval(inputs: DecisionInputs, current: &StepProgress) -> Vec<Choice> {
    let has_peer = inputs.memory.queue.iter().flatten().any(|step| are_peers(step, &current.step));
    let can_keep = current.can_keep_pods() && !current.before.skip_drain && !current.acted && inputs.live();
    offered(|choice| match choice {
        Choice::Approve => inputs.live(),
        Choice::ApproveNext => inputs.live() && has_peer && may_approve_ahead(inputs.record, current),
        Choice::Defer => inputs.live() && has_peer,
        Choice::SkipDrain | Choice::Keep => can_keep,
        Choice::Stop => true,
        Choice::CheckAgain
        | Choice::Retry
        | Choice::RetryUnchecked
        | Choice::RollBack
        | Choice::Waive
        | Choice::Park => false,
    })
}

/// No answer is offered that would deepen the harm: a sound node is not taken out, nor a bad one put back.
fn at_hold(inputs: DecisionInputs, held: &HoldDraft) -> Vec<Choice> {
    let can_waive = !held.waivables.is_empty();
    let Some(current) = inputs.record.current.as_ref().filter(|_| inputs.record.closing.is_none()) else {
        return offered(|choice| {
            matches!(choice, Choice::CheckAgain | Choice::Stop) || (choice == Choice::Waive && can_waive)
        });
    };
    let is_here = held.is_about(current);
    let is_bad = (is_here && matches!(held.blame, Blame::Node(_)) && held.cause != HoldCause::Unproven)
        || current.at == StepState::Task(TaskKind::Hook(HookPoint::BeforeUncordon));
    let at_rest = !matches!(held.cause, HoldCause::TaskRunning | HoldCause::Journal);
    let has_run = current.acted
        && current.course != StepMode::Inspect
        && current.step.proof != Proof::Itself
        && matches!(current.leaving, None | Some(ExitReason::Defer | ExitReason::RollBack));
    // A hold on the way to a retry is answered by going on with it.
    let is_retrying = matches!(current.at, StepState::Cordon | StepState::Drain | StepState::Detach) && inputs.live();
    let is_other_task = matches!(current.at, StepState::Task(stage) if stage != TaskKind::Act);
    let can_repeat = is_other_task || !current.has_deleted_its_node(inputs.world.snapshot);
    let can_retry =
        at_rest && is_here && can_repeat && (held.cause == HoldCause::TaskFailed || (has_run && !is_retrying));
    let can_defer = at_rest && inputs.live() && current.step.node.is_some() && !is_bad;
    let can_park = inputs.live() && is_here && held.cause != HoldCause::Journal && current.role() == Some(Role::Worker);
    let in_drain = held.cause == HoldCause::Drain && current.can_keep_pods();
    offered(|choice| match choice {
        Choice::CheckAgain | Choice::Stop => true,
        Choice::Retry => can_retry && inputs.live(),
        Choice::RetryUnchecked => can_retry && !inputs.live(),
        Choice::RollBack => at_rest && has_run && current.has(TaskKind::Rollback),
        Choice::Waive => can_waive,
        Choice::SkipDrain | Choice::Keep => in_drain,
        Choice::Defer => can_defer,
        Choice::Park => can_park,
        Choice::Approve | Choice::ApproveNext => false,
    })
}

fn offered(applies: impl Fn(Choice) -> bool) -> Vec<Choice> {
    Choice::iter().filter(|choice| applies(*choice)).collect()
}

/// The reason to refuse an answer, if there is one.
pub fn check(inputs: DecisionInputs, choices: &[Choice], answer: &Answer) -> Result<(), String> {
    match answer {
        Answer::ApproveNext(0) => return Err(NO_COUNT.into()),
        Answer::Waive { reason } if reason.trim().is_empty() => return Err("a waiver needs a reason".into()),
        Answer::Keep(selector)
            if !inputs.world.snapshot.pods.iter().any(|pod| selector.matches(&pod.metadata.labels)) =>
        {
            return Err(format!("no pod has the labels {selector}, so nothing was kept"));
        }
        _ => {}
    }
    let (choice, typed) = answer.choice(inputs.live());
    if !choices.contains(&choice) {
        return Err(if inputs.live() { "that is not possible here" } else { "not until the API server is back" }.into());
    }
    match (choice.spec().needs, inputs.record.current.as_ref().and_then(StepProgress::subject)) {
        (RequiredInput::NodeName(_), Some(node)) if *node != typed.trim() => {
            Err(format!("that is not the node's name: type {node}"))
        }
        _ => Ok(()),
    }
}
