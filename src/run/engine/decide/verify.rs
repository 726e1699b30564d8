//! After the step: letting the node back into service, and its soak.

use std::time::Duration;

use super::if_safe;
use super::tasks::{last_lines, replaced_by};
use crate::run::HoldCause;
use crate::run::engine::flow::{Change, Decision, DecisionInputs, Flow};
use crate::run::engine::judge::{GuardedAction, proof};
use crate::run::engine::trouble::{Blame, HoldDraft, WaitKind, Waiting};
use crate::run::engine::{ExitReason, StepProgress, StepState};

/// How long an abandoned node has to show that it is sound, and how long anything may be wrong with it.
const ABANDON_WITHIN: Duration = Duration::from_secs(90);
const ABANDON_IF_WRONG: Duration = Duration::from_secs(15);

pub fn before_service(inputs: DecisionInputs, current: &StepProgress) -> Decision {
    let successor = proof::find_successor(&inputs.for_judge(), current);
    if let Some(new) = successor.filter(|new| current.successor.as_ref() != Some(new.name())) {
        return Flow::GoTo(current.at).with(replaced_by(new.name().clone()));
    }
    // Before a hook that may take it down again, the node is only on its way.
    let is_last_word = current.at == StepState::Verify || current.leaving.is_some();
    let mut decision = if_safe(inputs, GuardedAction::Uncordon, |safe| {
        Flow::Next.with(is_last_word.then_some(Change::Verified(safe)))
    });
    if let Flow::NotYet(Waiting { held, .. }) = &mut decision.flow
        && held.cause == HoldCause::Unproven
    {
        held.output = last_lines(&inputs.memory.step.output);
    }
    if current.leaving == Some(ExitReason::Abandon) { abandon(inputs, current, decision) } else { decision }
}

/// Abandoning never holds, and never uncordons a node that is not sound.
fn abandon(inputs: DecisionInputs, current: &StepProgress, decision: Decision) -> Decision {
    let node = current.subject().and_then(|name| inputs.world.snapshot.node(name));
    let Some(node) = node.filter(|node| node.is_cordoned()) else {
        let note = "a hook has failed on it, and it stays in service: no later run will verify it";
        return Flow::Next.with(current.hook_has_failed.then(|| Change::Unchecked(note.into())));
    };
    let suspicion = inputs.record.hop.suspicions.iter().find(|suspicion| suspicion.node == *node.name());
    let waited = inputs.memory.waited();
    let why = match (&decision.flow, suspicion) {
        (_, Some(suspicion)) => format!("{} failed on it", suspicion.workload),
        _ if current.hook_has_failed => "a hook has failed on it".into(),
        (Flow::Hold(held), _) => held.title.clone(),
        (Flow::NotYet(Waiting { held, kind: WaitKind::Wrong, .. }), _) if waited >= ABANDON_IF_WRONG => {
            held.title.clone()
        }
        (Flow::NotYet(waiting), _) if waited >= ABANDON_WITHIN => format!("waited in vain for {}", waiting.held.title),
        (Flow::NotYet(waiting), _) => {
            let waiting = Waiting {
                limit: Some(ABANDON_WITHIN * 2),
                countdown: Some(ABANDON_WITHIN - waited),
                ..waiting.clone()
            };
            return Flow::Wait(waiting).with(decision.changes);
        }
        _ => return decision,
    };
    Flow::Next.with([Change::Note(format!("it stays cordoned: {why}")), Change::KeepCordoned])
}

/// All must be well when the soak ends, and the node's own pods must have been so throughout.
pub fn soak(inputs: DecisionInputs, current: &StepProgress) -> Decision {
    let (policy, memory) = (inputs.world.policy, inputs.memory);
    let left = policy.soak.saturating_sub(memory.clocks.live.saturating_sub(memory.steady_since()));
    let soaking = || {
        let waiting =
            HoldDraft::new(HoldCause::PodsNotBack, "the soak to pass").within(memory.waited() + left + policy.soak);
        Flow::Wait(Waiting { kind: WaitKind::Time, countdown: Some(left), ..waiting }).with([Change::Steady])
    };
    let decision = if_safe(inputs, GuardedAction::Soak, |_| if left.is_zero() { Flow::Next.into() } else { soaking() });
    let Flow::NotYet(waiting) = &decision.flow else { return decision };
    let is_own = current.subject().is_some_and(|name| waiting.held.blame == Blame::Node(name.clone()));
    match waiting.kind {
        WaitKind::Evidence if !left.is_zero() => soaking(),
        WaitKind::Evidence => decision,
        _ if !is_own => decision,
        // Each lapse may be brief, and still the soak never ends.
        _ if memory.waited() >= policy.verify_timeout + policy.soak => {
            let title = format!("the soak keeps starting over, last for this: {}", waiting.held.title);
            Flow::Hold(HoldDraft { title, ..waiting.held.clone() }).into()
        }
        _ => decision.after([Change::NoLongerSteady]),
    }
}
