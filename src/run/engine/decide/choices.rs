//! What the operator is asked, and which answers are offered.

use super::approval::may_approve_ahead;
use super::queue::are_peers;
use crate::drivers::{HookPoint, Proof, Stage};
use crate::model::Role;
use crate::run::engine::flow::Scene;
use crate::run::engine::trouble::{Blame, Held};
use crate::run::engine::{Course, Current, Leaving, Point};
use crate::run::{Answer, Asked, Choice, HoldCause};

pub fn asked(scene: Scene) -> Option<(Asked, Vec<Choice>)> {
    let current = scene.record.current.as_ref();
    match (&scene.memory.held, current, &scene.memory.step.approval) {
        (Some(holding), ..) if holding.pending_since.is_none() => {
            let hold = holding.held.shown(current.and_then(Current::subject));
            Some((Asked::Hold(hold), at_hold(scene, &holding.held)))
        }
        (None, Some(current), Some((approval, _)))
            if current.at == Point::Approval && scene.record.closing.is_none() =>
        {
            Some((Asked::Approval(approval.clone()), at_approval(scene, current)))
        }
        _ => None,
    }
}

fn at_approval(scene: Scene, current: &Current) -> Vec<Choice> {
    let has_peer = scene.memory.queue.iter().flatten().any(|step| are_peers(step, &current.step));
    let can_keep = current.can_keep_pods() && !current.before.skip_drain && !current.acted && scene.live();
    offered([
        (Choice::Approve, scene.live()),
        (Choice::ApproveNext, scene.live() && has_peer && may_approve_ahead(scene.record, current)),
        (Choice::Defer, scene.live() && has_peer),
        (Choice::SkipDrain, can_keep),
        (Choice::Keep, can_keep),
        (Choice::Stop, true),
    ])
}

/// No answer is offered that would deepen the harm: a sound node is not taken out, nor a bad one put back.
fn at_hold(scene: Scene, held: &Held) -> Vec<Choice> {
    let can_waive = !held.excuses.is_empty();
    let Some(current) = scene.record.current.as_ref().filter(|_| scene.record.closing.is_none()) else {
        return offered([(Choice::CheckAgain, true), (Choice::Waive, can_waive), (Choice::Stop, true)]);
    };
    let is_here = held.is_about(current);
    let is_bad = (is_here && matches!(held.blame, Blame::Node(_)) && held.cause != HoldCause::Unproven)
        || current.at == Point::Task(Stage::Hook(HookPoint::BeforeUncordon));
    let at_rest = !matches!(held.cause, HoldCause::TaskRunning | HoldCause::Journal);
    let has_run = current.acted
        && current.course != Course::Inspect
        && current.step.proof != Proof::Itself
        && matches!(current.leaving, None | Some(Leaving::Defer | Leaving::RollBack));
    // A hold on the way to a retry is answered by going on with it.
    let is_retrying = matches!(current.at, Point::Cordon | Point::Drain | Point::Detach) && scene.live();
    let can_retry = at_rest && is_here && (held.cause == HoldCause::TaskFailed || (has_run && !is_retrying));
    let can_defer = at_rest && scene.live() && current.step.node.is_some() && !is_bad;
    let can_park = scene.live() && is_here && held.cause != HoldCause::Journal && current.role() == Some(Role::Worker);
    let in_drain = held.cause == HoldCause::Drain && current.can_keep_pods();
    offered([
        (Choice::CheckAgain, true),
        (Choice::Retry, can_retry && scene.live()),
        (Choice::RetryBlind, can_retry && !scene.live()),
        (Choice::RollBack, at_rest && has_run && current.has(Stage::Rollback)),
        (Choice::Waive, can_waive),
        (Choice::SkipDrain, in_drain),
        (Choice::Keep, in_drain),
        (Choice::Defer, can_defer),
        (Choice::Park, can_park),
        (Choice::Stop, true),
    ])
}

fn offered<const N: usize>(choices: [(Choice, bool); N]) -> Vec<Choice> {
    choices.into_iter().filter_map(|(choice, applies)| applies.then_some(choice)).collect()
}

/// The reason to refuse an answer, if there is one.
pub fn check(scene: Scene, choices: &[Choice], answer: &Answer) -> Result<(), String> {
    let (choice, typed) = match answer {
        Answer::Approve => (Choice::Approve, None),
        Answer::ApproveNext(0) => return Err("give a number of workers above zero".into()),
        Answer::ApproveNext(_) => (Choice::ApproveNext, None),
        Answer::Defer => (Choice::Defer, None),
        Answer::Stop => (Choice::Stop, None),
        Answer::CheckAgain => (Choice::CheckAgain, None),
        Answer::Retry { .. } if scene.live() => (Choice::Retry, None),
        Answer::Retry { typed } => (Choice::RetryBlind, Some(typed)),
        Answer::RollBack { typed } => (Choice::RollBack, Some(typed)),
        Answer::Waive { reason } if reason.trim().is_empty() => return Err("a waiver needs a reason".into()),
        Answer::Waive { .. } => (Choice::Waive, None),
        Answer::Park { typed } => (Choice::Park, Some(typed)),
        Answer::SkipDrain => (Choice::SkipDrain, None),
        Answer::Keep(selector)
            if !scene.world.snapshot.pods.iter().any(|pod| selector.matches(&pod.metadata.labels)) =>
        {
            return Err(format!("no pod has the labels {selector}, so nothing was exempted"));
        }
        Answer::Keep(_) | Answer::KeepNone => (Choice::Keep, None),
    };
    if !choices.contains(&choice) {
        return Err(if scene.live() { "that is not possible here" } else { "not until the API server is back" }.into());
    }
    match (typed, scene.record.current.as_ref().and_then(Current::subject)) {
        (Some(typed), Some(node)) if *node != typed.trim() => Err(format!("that is not the node's name: type {node}")),
        _ => Ok(()),
    }
}
