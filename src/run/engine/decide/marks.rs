//! The marks that the run should have on the cluster now. Whatever else is ours comes off, after a crash too.

use std::collections::BTreeSet;
use std::time::Duration;

use super::looks;
use super::queue::in_bound;
use crate::checks::actors;
use crate::drivers::Step;
use crate::model::kured::{self, KuredLock};
use crate::model::{Mark, Node, Text};
use crate::plan::DrainMode;
use crate::run::HoldCause;
use crate::run::engine::flow::{Flow, Scene};
use crate::run::engine::request::Topic;
use crate::run::engine::trouble::{Held, Waiting};
use crate::run::engine::{Current, Hint, Leaving, Point, Request};

const PROBES_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Want {
    On,
    /// Ours stays, and one that someone took off is not put back.
    AsItIs,
    Off,
}

/// The writes that would bring the cluster to what is wanted. A cordon is never among them: it needs the judge.
pub fn changes_due(scene: Scene) -> Vec<Request> {
    let current = scene.record.current.as_ref();
    let steering = nodes_to_avoid(scene, current);
    let mut due = Vec::new();
    for node in scene.world.snapshot.nodes.iter() {
        for mark in Mark::ALL {
            let want = match (mark, &steering) {
                (Mark::Avoid, Some((want, nodes))) if nodes.contains(node.name()) => *want,
                (Mark::Avoid, _) => Want::Off,
                _ => want(scene, current, node, mark),
            };
            let (is_on, is_ours, name) = (mark.is_on(node), mark.is_ours(node), node.name());
            let may_be_set = || scene.memory.may_be_set.contains(&Topic::Mark(name.clone(), mark));
            match want {
                Want::On if !is_on && !scene.memory.refused.contains(&mark) => {
                    due.extend(Hint::of(mark).map(|hint| Request::Hint { node: name.clone(), hint }));
                }
                // A claim on a mark that someone took off is dropped, or their next cordon would pass for ours.
                Want::AsItIs if is_ours && !is_on => due.push(Request::Unmark { node: name.clone(), mark }),
                Want::Off if is_ours || may_be_set() => due.push(Request::Unmark { node: name.clone(), mark }),
                _ => {}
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
    if mark == Mark::Cordon && scene.record.parked.contains_key(node.name()) {
        return Want::AsItIs;
    }
    let Some(current) = current.filter(|current| current.is_approved() && current.is_about(node.name())) else {
        return Want::Off;
    };
    let is_back = current.at == Point::PutBack || current.has_reached(Point::Uncordon);
    let ours = current.own_node(scene.world.snapshot).is_some_and(|own| own.name() == node.name());
    match mark {
        Mark::Cordon if current.leaving == Some(Leaving::Park) => Want::AsItIs,
        Mark::Cordon | Mark::NoLoadBalancer if is_back => Want::Off,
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

/// The nodes that will still be drained. They are tainted from the first approved drain on, except while the nodes
/// that are done are in doubt.
fn nodes_to_avoid<'a>(scene: Scene<'a>, current: Option<&Current>) -> Option<(Want, BTreeSet<&'a Text>)> {
    let record = scene.record;
    let is_in_doubt = record.hop.suspect.is_some()
        || current.is_some_and(|current| current.at == Point::Isolate || (current.acted && record.held.is_some()));
    let steering = scene.world.policy.steer_pods && record.request.drain.mode == DrainMode::Full;
    let queue: &[Step] =
        scene.memory.queue.as_deref().filter(|_| steering && !is_in_doubt && record.closing.is_none())?;
    let within = in_bound(queue, &scene.world.policy.bound, scene.world.snapshot);
    let has_run = |step: &Step| record.hop.unverified.iter().any(|other| other.step.id == step.id);
    let to_drain = queue.iter().zip(within).filter(|(step, within)| step.drains && *within && !has_run(step));
    let draining = current
        .is_some_and(|it| it.step.drains && it.has_reached(if it.acted { Point::Recover } else { Point::Clearance }));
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
    let cordon = scene.record.current.as_ref().and_then(Current::subject);
    let cordon = cordon.map(|node| Topic::Mark(node.clone(), Mark::Cordon));
    let due = changes_due(scene);
    let failure = due.iter().map(Request::topic).chain(cordon).find_map(|topic| scene.memory.requests.failure(&topic));
    let what = failure.map_or_else(|| what.to_owned(), |why| format!("{what}: {why}"));
    let held = Held::new(HoldCause::Marks, what).advice("See what refuses the write, then check again.");
    held.within(scene.world.policy.verify_timeout)
}

/// Waits until whatever should not be on the cluster is off.
pub fn taken_off(scene: Scene, what: &str) -> Flow {
    let is_closing = scene.record.closing.is_some();
    let is_due = changes_due(scene).iter().any(|request| request.sets() == Some(false));
    if is_due || (is_closing && scene.memory.requests.marks_under_way() > 0) {
        return Flow::Wait(wait(scene, what));
    }
    Flow::Next
}

/// Waits until nothing of the run's is left. A probe's pod that cannot be removed ends by itself, and stops nothing.
pub fn tidied(scene: Scene) -> Flow {
    let waited = scene.memory.waited();
    let may_have_pods = !looks::leftovers(scene).is_empty() || (looks::is_probing(scene) && waited < PROBES_WITHIN / 5);
    match taken_off(scene, "our marks to come off") {
        Flow::Next if may_have_pods && waited < PROBES_WITHIN => {
            Flow::Wait(Held::new(HoldCause::Marks, "the probe's pods to be removed").within(2 * PROBES_WITHIN))
        }
        flow => flow,
    }
}
