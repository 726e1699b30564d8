//! What the operator is asked, and which answers are offered.

use super::approval::can_keep_pods;
use super::queue::are_peers;
use crate::checks;
use crate::drivers::{Proof, Stage};
use crate::model::Role;
use crate::run::engine::flow::{Excuse, Held, Scene};
use crate::run::engine::{Current, Point};
use crate::run::{Answer, Asked, Choice, HoldCause};

pub fn asked(scene: Scene) -> Option<(Asked, Vec<Choice>)> {
    let current = scene.record.current.as_ref();
    match (&scene.memory.held, current, &scene.memory.step.card) {
        (Some(holding), ..) if holding.pending_since.is_none() => {
            let hold = holding.held.shown(current.and_then(Current::subject));
            Some((Asked::Hold(hold), at_hold(scene, &holding.held)))
        }
        (None, Some(current), Some((card, _))) if current.at == Point::Card && scene.record.closing.is_none() => {
            Some((Asked::Card(card.clone()), at_card(scene, current)))
        }
        _ => None,
    }
}

fn at_card(scene: Scene, current: &Current) -> Vec<Choice> {
    let has_peer = scene.memory.queue.iter().flatten().any(|step| are_peers(step, &current.step));
    let can_keep = can_keep_pods(current) && !current.before.skip_drain && scene.live();
    offered([
        (Choice::Approve, scene.live()),
        (Choice::ApproveNext, scene.live() && has_peer && current.role() == Some(Role::Worker)),
        (Choice::Defer, scene.live() && has_peer),
        (Choice::SkipDrain, can_keep),
        (Choice::Keep, can_keep),
        (Choice::Stop, true),
    ])
}

fn at_hold(scene: Scene, held: &Held) -> Vec<Choice> {
    let guards_order = |excuse: &Excuse| matches!(excuse, Excuse::Fault(fault) if !checks::can_waive(&fault.key.id));
    let can_waive = !held.excuses.is_empty() && !held.excuses.iter().any(guards_order);
    let Some(current) = scene.record.current.as_ref().filter(|_| scene.record.closing.is_none()) else {
        return offered([(Choice::CheckAgain, true), (Choice::Waive, can_waive), (Choice::Stop, true)]);
    };
    let at_rest = !matches!(held.cause, HoldCause::TaskRunning | HoldCause::Journal);
    let after_step = current.acted && current.leaving.is_none() && current.step.proof != Proof::Itself;
    let can_retry = at_rest && (held.cause == HoldCause::TaskFailed || after_step);
    let can_leave = at_rest && scene.live() && current.step.node.is_some();
    let in_drain = held.cause == HoldCause::Drain && can_keep_pods(current);
    offered([
        (Choice::CheckAgain, true),
        (Choice::Retry, can_retry && scene.live()),
        (Choice::RetryBlind, can_retry && !scene.live()),
        (Choice::RollBack, at_rest && after_step && current.has(Stage::Rollback)),
        (Choice::Waive, can_waive),
        (Choice::SkipDrain, in_drain),
        (Choice::Keep, in_drain),
        (Choice::Defer, can_leave),
        (Choice::Park, scene.live() && held.cause != HoldCause::Journal && current.role() == Some(Role::Worker)),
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
        Answer::Keep(_) => (Choice::Keep, None),
    };
    if !choices.contains(&choice) {
        return Err(if scene.live() { "that is not possible here" } else { "not until the API server is back" }.into());
    }
    match (typed, scene.record.current.as_ref().and_then(Current::subject)) {
        (Some(typed), Some(node)) if *node != typed.trim() => Err(format!("that is not the node's name: type {node}")),
        _ => Ok(()),
    }
}
