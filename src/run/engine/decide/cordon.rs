//! Taking a node out of service.

use std::time::Duration;

use super::{if_safe, marks};
use crate::model::Mark;
use crate::run::HoldCause;
use crate::run::engine::flow::{Change, Decision, DecisionInputs, Flow};
use crate::run::engine::judge::GuardedAction;
use crate::run::engine::trouble::{Blame, HoldDraft};
use crate::run::engine::{Request, StepProgress};

/// Steering and holding off autoscalers make a run gentler, and are no reason to stop one.
const HINTS_WITHIN: Duration = Duration::from_secs(45);

pub fn clear_to_start(inputs: DecisionInputs) -> Decision {
    if_safe(inputs, GuardedAction::Cordon, |_| {
        let is_patient = inputs.memory.waited() < HINTS_WITHIN.min(inputs.world.policy.verify_timeout / 2);
        let is_awaited = |request: &Request| is_patient || !matches!(request, Request::SetMark { .. });
        if marks::changes_due(inputs).iter().any(is_awaited) {
            return Flow::Wait(marks::wait(inputs, "the run's marks to be set")).into();
        }
        let Some(holder) = marks::kured_lock_holder(inputs) else { return Flow::Next.into() };
        let held = HoldDraft::new(HoldCause::Marks, format!("kured's lock, which {holder} holds"))
            .advice("kured is rebooting a node, or its lock was left behind.")
            .blame(Blame::Elsewhere);
        Flow::Wait(held.within(inputs.world.policy.verify_timeout)).into()
    })
}

pub fn leave_load_balancers(inputs: DecisionInputs, current: &StepProgress) -> Decision {
    let wait = inputs.world.policy.load_balancer_wait;
    if !current.own_node(inputs.world.snapshot).is_some_and(|node| Mark::NoLoadBalancer.is_on(node)) {
        return Flow::Wait(marks::wait(inputs, "the node to be marked as out of load balancers")).into();
    }
    let since = inputs.memory.steady_since();
    if inputs.memory.clocks.live.saturating_sub(since) >= wait {
        return Flow::Next.into();
    }
    let waiting = HoldDraft::new(HoldCause::Marks, "load balancers to stop sending to the node").within(wait);
    Flow::Wait(waiting).with([Change::Steady, Change::DeadlineFrom(since)])
}

pub fn cordon(inputs: DecisionInputs, current: &StepProgress) -> Decision {
    let Some(node) = current.subject().and_then(|name| inputs.world.snapshot.node(name)) else {
        return Flow::Next.into();
    };
    if node.is_cordoned() {
        let note = (!Mark::Cordon.is_ours(node)).then_some("someone else cordoned this node, so it will stay cordoned");
        return Flow::Next.with(note.map(|note| Change::Note(note.into())));
    }
    // Hooks and downloads may have taken minutes since the preconditions were met.
    if_safe(inputs, GuardedAction::Cordon, |safe| {
        let cordon = Request::Cordon { node: node.name().clone(), safe };
        Flow::Wait(marks::wait(inputs, "the cordon")).with([Change::Ask(cordon)])
    })
}
