//! What the operator is asked, and which answers are offered.

use strum::IntoEnumIterator;

use super::approval::may_approve_ahead;
use super::queue::are_peers;
use crate::drivers::{HookPoint, Proof, Stage};
use crate::model::Role;
use crate::run::engine::flow::Scene;
use crate::run::engine::trouble::{Blame, Held};
use crate::run::engine::{Course, Current, Leaving, Point};
use crate::run::answer::NO_COUNT;
use crate::run::{Answer, Asked, Choice, HoldCause, Needs};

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
    offered(|choice| match choice {
        Choice::Approve => scene.live(),
        Choice::ApproveNext => scene.live() && has_peer && may_approve_ahead(scene.record, current),
        Choice::Defer => scene.live() && has_peer,
        Choice::SkipDrain | Choice::Keep => can_keep,
        Choice::Stop => true,
        Choice::CheckAgain | Choice::Retry | Choice::RetryUnchecked | Choice::RollBack | Choice::Waive | Choice::Park => false,
    })
}

/// No answer is offered that would deepen the harm: a sound node is not taken out, nor a bad one put back.
fn at_hold(scene: Scene, held: &Held) -> Vec<Choice> {
    let can_waive = !held.excuses.is_empty();
    let Some(current) = scene.record.current.as_ref().filter(|_| scene.record.closing.is_none()) else {
        return offered(|choice| matches!(choice, Choice::CheckAgain | Choice::Stop) || (choice == Choice::Waive && can_waive));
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
    offered(|choice| match choice {
        Choice::CheckAgain | Choice::Stop => true,
        Choice::Retry => can_retry && scene.live(),
        Choice::RetryUnchecked => can_retry && !scene.live(),
        Choice::RollBack => at_rest && has_run && current.has(Stage::Rollback),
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
pub fn check(scene: Scene, choices: &[Choice], answer: &Answer) -> Result<(), String> {
    match answer {
        Answer::ApproveNext(0) => return Err(NO_COUNT.into()),
        Answer::Waive { reason } if reason.trim().is_empty() => return Err("a waiver needs a reason".into()),
        Answer::Keep(selector)
            if !scene.world.snapshot.pods.iter().any(|pod| selector.matches(&pod.metadata.labels)) =>
        {
            return Err(format!("no pod has the labels {selector}, so nothing was kept"));
        }
        _ => {}
    }
    let (choice, typed) = answer.choice(scene.live());
    if !choices.contains(&choice) {
        return Err(if scene.live() { "that is not possible here" } else { "not until the API server is back" }.into());
    }
    match (choice.spec().needs, scene.record.current.as_ref().and_then(Current::subject)) {
        (Needs::NodeName(_), Some(node)) if *node != typed.trim() => {
            Err(format!("that is not the node's name: type {node}"))
        }
        _ => Ok(()),
    }
}
