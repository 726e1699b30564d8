//! The marks that the run should have on the cluster now. Whatever else is ours comes off, after a crash too.

use std::collections::BTreeSet;

use super::queue::in_bound;
use crate::checks::actors;
use crate::drivers::Step;
use crate::model::kured::{self, KuredLock};
use crate::model::{Mark, Node, Text};
use crate::plan::DrainMode;
use crate::run::engine::flow::{Flow, Held, Scene, Waiting};
use crate::run::engine::request::Topic;
use crate::run::engine::{Current, Leaving, Point, Request};
use crate::run::{Ending, HoldCause};

#[derive(Clone, Copy, PartialEq)]
enum Want {
    On,
    /// Ours stays, and one that someone took off is not put back.
    AsItIs,
    Off,
}

/// The writes that would bring the cluster to what is wanted.
pub fn changes_due(scene: Scene) -> Vec<Request> {
    let current = scene.record.current.as_ref();
    let steering = nodes_to_avoid(scene, current);
    let mut due = Vec::new();
    for node in scene.world.snapshot.nodes.iter() {
        for mark in Mark::ALL {
            let want = match mark {
                Mark::Avoid => steering
                    .as_ref()
                    .map_or(Want::Off, |(want, nodes)| if nodes.contains(node.name()) { *want } else { Want::Off }),
                _ => want(scene, current, node, mark),
            };
            let (is_on, is_ours) = (mark.is_on(node), mark.is_ours(node));
            let on = want == Want::On;
            // A claim on a mark that someone took off is dropped, or their next cordon would pass for ours.
            let is_due = match want {
                Want::On => !is_on,
                Want::AsItIs => is_ours && !is_on,
                Want::Off => is_ours || scene.memory.may_be_set.contains(&Topic::Mark(node.name().clone(), mark)),
            };
            if is_due {
                due.push(Request::Mark { node: node.name().clone(), mark, on });
            }
        }
    }
    let on = scene.record.hold_off_others && scene.record.closing.is_none();
    for daemon_set in actors::kured(scene.world.snapshot) {
        let may_be_set = scene.memory.may_be_set.contains(&Topic::KuredLock(daemon_set.metadata.key()));
        let is_free = KuredLock::of(&daemon_set.metadata, scene.world.snapshot.now) == KuredLock::Free;
        let is_due = if on { is_free } else { may_be_set || kured::is_marked(&daemon_set.metadata) };
        if is_due {
            due.push(Request::KuredLock { daemon_set: daemon_set.metadata.key(), on });
        }
    }
    due
}

fn want(scene: Scene, current: Option<&Current>, node: &Node, mark: Mark) -> Want {
    let abandoning = scene.record.closing == Some(Ending::Abandoned);
    let parked = mark == Mark::Cordon && scene.record.parked.contains_key(node.name()) && !abandoning;
    let in_hand =
        current.filter(|current| current.subject() == Some(node.name()) || current.node_name() == Some(node.name()));
    let Some(current) = in_hand.filter(|current| current.is_approved() && !abandoning) else {
        return if parked { Want::AsItIs } else { Want::Off };
    };
    let back = current.at == Point::PutBack || current.has_reached(Point::Uncordon);
    let ours = current.own_node(scene.world.snapshot).is_some_and(|own| own.name() == node.name());
    match mark {
        Mark::Cordon if current.leaving == Some(Leaving::Park) => Want::On,
        Mark::Cordon if current.quarantined => Want::On,
        Mark::Cordon if parked && current.leaving.is_some() => Want::AsItIs,
        Mark::Cordon | Mark::NoLoadBalancer if back => Want::Off,
        Mark::NoLoadBalancer if ours && current.at == Point::LeaveBalancers => Want::On,
        Mark::Cordon | Mark::NoLoadBalancer => Want::AsItIs,
        _ if !scene.record.hold_off_others || !ours || !current.step.drains || current.at == Point::PutBack => {
            Want::Off
        }
        Mark::NoScaleDown if actors::has_cluster_autoscaler(scene.world.snapshot) => Want::On,
        Mark::NoDisruption if actors::is_karpenter_node(node) => Want::On,
        _ => Want::Off,
    }
}

/// The nodes that will still be drained. They are tainted from the first approved drain on.
fn nodes_to_avoid<'a>(scene: Scene<'a>, current: Option<&Current>) -> Option<(Want, BTreeSet<&'a Text>)> {
    let steering = scene.world.policy.steer_pods && scene.record.request.drain.mode == DrainMode::Full;
    let queue: &[Step] = scene.memory.queue.as_deref().filter(|_| steering && scene.record.closing.is_none())?;
    let within = in_bound(queue, &scene.world.policy.bound, scene.world.snapshot);
    let to_drain = queue.iter().zip(within).filter(|(step, within)| step.drains && *within);
    let draining = current.is_some_and(|current| current.step.drains && current.has_reached(Point::Clearance));
    let want = if draining { Want::On } else { Want::AsItIs };
    Some((want, to_drain.filter_map(|(step, _)| Some(&step.node.as_ref()?.name)).collect()))
}

pub fn kured_lock_holder(scene: Scene) -> Option<Text> {
    let snapshot = scene.world.snapshot;
    let daemon_sets = actors::kured(snapshot).into_iter().filter(|_| scene.record.hold_off_others);
    daemon_sets.flat_map(|set| actors::rebooted_by(snapshot, set, snapshot.now)).next()
}

/// A wait for writes of ours, which says why they fail.
pub fn wait(scene: Scene, what: &str) -> Waiting {
    let cordon = scene.record.current.as_ref().and_then(Current::node_name);
    let cordon = cordon.map(|node| Topic::Mark(node.clone(), Mark::Cordon));
    let due = changes_due(scene);
    let failure = due.iter().map(Request::topic).chain(cordon).find_map(|topic| scene.memory.requests.failure(&topic));
    let what = failure.map_or_else(|| what.to_owned(), |why| format!("{what}: {why}"));
    let held = Held::new(HoldCause::Marks, what).advice("See what refuses the write, then check again.");
    held.within(scene.world.policy.verify_timeout)
}

pub fn settled(scene: Scene, what: &str) -> Flow {
    if changes_due(scene).is_empty() && scene.memory.requests.marks_under_way() == 0 {
        return Flow::Next;
    }
    Flow::Wait(wait(scene, what))
}
