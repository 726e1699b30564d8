//! What should happen next. Everything here reads a [`Scene`] and changes nothing.

pub mod approval;
pub mod choices;
mod clearance;
pub mod drain;
pub mod gate;
pub mod marks;
pub mod queue;
pub mod tasks;
mod verify;

use super::flow::{Change, Decision, Flow, Held, Scene};
use super::{Current, Leaving, Point, Request};
use crate::cluster::Link;
use crate::model::Mark;
use crate::model::time::brief;
use crate::run::HoldCause;

pub(super) fn look_at_point(scene: Scene, current: &Current) -> Decision {
    if let Point::Task(stage) = current.at {
        return tasks::run(scene, current, stage);
    }
    if !scene.live() {
        // A card stays up, and takes no approval.
        let is_asking = current.at == Point::Card && scene.memory.step.card.is_some();
        return if is_asking { Flow::Ask } else { await_api(scene) }.into();
    }
    if let Some(decision) = leave_if_gone(scene, current) {
        return decision;
    }
    match current.at {
        Point::Card => approval::ask(scene, current),
        Point::Clearance => scene.clear_to_start(current).into(),
        Point::LeaveBalancers => leave_load_balancers(scene, current),
        Point::Cordon => cordon(scene, current),
        Point::Drain => drain::decide(scene, current),
        Point::Detach => drain::await_detach(scene, current).into(),
        Point::Return | Point::Verify => scene.verify(current),
        Point::Uncordon | Point::PutBack => marks::settled(scene, "the node to be put back in service").into(),
        Point::Recover => scene.recover(current),
        Point::Soak => scene.soak(current),
        Point::LastLook => scene.node_lacks(current).map_or(Flow::Next, Flow::Wait).into(),
        Point::Task(_) => Flow::Next.into(),
    }
}

fn leave_if_gone(scene: Scene, current: &Current) -> Option<Decision> {
    let gone = current.step.node.is_some() && current.own_node(scene.world.snapshot).is_none();
    (gone && !current.acted && current.leaving.is_none()).then(|| {
        let note = Change::Note("the node has been deleted, so its step is dropped".into());
        let drop = current.before.uid.is_empty().then_some(Change::DropStep);
        Flow::Leave(Leaving::Gone).with([note].into_iter().chain(drop))
    })
}

fn leave_load_balancers(scene: Scene, current: &Current) -> Decision {
    let wait = scene.world.policy.load_balancer_wait;
    if !current.own_node(scene.world.snapshot).is_some_and(|node| Mark::NoLoadBalancer.is_on(node)) {
        return Flow::Wait(marks::wait(scene, "the node to be marked as out of load balancers")).into();
    }
    let now = scene.memory.clocks.live;
    let (since, _) = scene.memory.point.steady.unwrap_or((now, 0));
    if now.saturating_sub(since) >= wait {
        return Flow::Next.into();
    }
    let waiting = Held::new(HoldCause::Marks, "load balancers to stop sending to the node").within(wait);
    Flow::Wait(waiting).with([Change::Steady(Some((since, 0))), Change::DeadlineFrom(since)])
}

fn cordon(scene: Scene, current: &Current) -> Decision {
    let Some(node) = current.own_node(scene.world.snapshot) else { return Flow::Next.into() };
    if node.is_cordoned() && (Mark::Cordon.is_ours(node) || !current.before.pods.is_empty()) {
        return Flow::Next.into();
    }
    // Hooks and downloads may have taken minutes since the clearance.
    match scene.room_for_an_outage(current) {
        Flow::Next if node.is_cordoned() => {
            Flow::Next.with([Change::Note("someone else cordoned this node, so it will stay cordoned".into())])
        }
        Flow::Next => {
            let cordon = Request::Mark { node: node.name().clone(), mark: Mark::Cordon, on: true };
            Flow::Wait(marks::wait(scene, "the cordon")).with([Change::Ask(cordon)])
        }
        not_yet => not_yet.into(),
    }
}

pub(super) fn await_api(scene: Scene) -> Flow {
    if scene.memory.held_before && matches!(scene.world.link, Link::Stale { .. }) {
        return Flow::Hold(api_away_hold(scene));
    }
    let held = Held::new(HoldCause::ApiUnreachable, "the API server to answer");
    Flow::Wait(held.within(scene.world.policy.outage_timeout))
}

pub(super) fn api_away_hold(scene: Scene) -> Held {
    let (title, details) = match scene.world.link {
        Link::Stale { age, why } => {
            (format!("the API server has been away for {}", brief(*age)), Some(why.to_string()))
        }
        _ => ("the API server does not answer".into(), None),
    };
    let current = scene.record.current.as_ref();
    let advice = if current.is_some_and(|current| current.acted) {
        "The node in hand may be the reason. Check again once the API is back."
    } else {
        "Check again once the API is back."
    };
    // A step that is still running must not be started a second time, whatever else is wrong.
    let running = current.is_some_and(|current| matches!(current.at, Point::Task(_)));
    let cause = if running { HoldCause::TaskRunning } else { HoldCause::ApiUnreachable };
    Held::new(cause, title).details(details).advice(advice)
}
