//! The marks that the run should have on the cluster now. Whatever else is ours comes off, after a crash too.

use std::collections::BTreeSet;

use super::holds::{Cause, Waiting};
use super::points::own_node;
use super::queue::{in_bound, steps_left};
use super::{Current, Flow, Leaving, Point, Request, Turn};
use crate::checks::actors;
use crate::drivers::Step;
use crate::model::kured::{self, KuredLock};
use crate::model::{Mark, Node, Text};
use crate::plan::DrainMode;
use crate::run::Ending;

/// A thousand nodes are not tainted all at once.
const MOST_WRITES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Want {
    On,
    /// Ours stays, and one that someone took off is not put back.
    AsItIs,
    Off,
}

impl Turn<'_> {
    pub(super) fn settle_marks(&mut self) {
        if !self.live() {
            return;
        }
        if self.memory.queue.is_none() {
            let in_hand = self.record.current.as_ref().map(|current| &current.step.id);
            let steps = steps_left(self.record, self.world).into_iter().filter(|step| Some(&step.id) != in_hand);
            self.memory.queue = Some(steps.collect());
        }
        for request in self.changes_due(self.record.current.as_ref()) {
            if self.memory.requests.marks_under_way() >= MOST_WRITES {
                break;
            }
            self.ask(request);
        }
    }

    pub(super) fn ask_mark(&mut self, current: &Current, mark: Mark) {
        if let Some(node) = current.node_name() {
            self.ask(Request::Mark { node: node.clone(), mark, on: true });
        }
    }

    /// The writes that would bring the cluster to what is wanted.
    pub(super) fn changes_due(&self, current: Option<&Current>) -> Vec<Request> {
        let steering = self.nodes_to_avoid(current);
        let mut due = Vec::new();
        for node in self.world.snapshot.nodes.iter() {
            for mark in Mark::ALL {
                let want = match mark {
                    Mark::Avoid => steering
                        .as_ref()
                        .map_or(Want::Off, |(want, nodes)| if nodes.contains(node.name()) { *want } else { Want::Off }),
                    _ => self.want(current, node, mark),
                };
                let (is_on, is_ours) = (mark.is_on(node), mark.is_ours(node));
                let on = want == Want::On;
                // A claim on a mark that someone took off is dropped, or their next cordon would pass for ours.
                let is_due = match want {
                    Want::On => !is_on,
                    Want::AsItIs => is_ours && !is_on,
                    Want::Off => is_ours || self.memory.may_be_set.contains(&(node.name().clone(), Some(mark))),
                };
                if is_due {
                    due.push(Request::Mark { node: node.name().clone(), mark, on });
                }
            }
        }
        let on = self.record.hold_off_others && self.record.closing.is_none();
        for daemon_set in actors::kured(self.world.snapshot) {
            let may_be_set = self.memory.may_be_set.contains(&(daemon_set.metadata.name.clone(), None));
            let is_free = KuredLock::of(&daemon_set.metadata, self.world.snapshot.now) == KuredLock::Free;
            if if on { is_free } else { may_be_set || kured::is_marked(&daemon_set.metadata) } {
                due.push(Request::KuredLock { daemon_set: daemon_set.metadata.key(), on });
            }
        }
        due
    }

    fn want(&self, current: Option<&Current>, node: &Node, mark: Mark) -> Want {
        let abandoning = self.record.closing == Some(Ending::Abandoned);
        let parked = mark == Mark::Cordon && self.record.parked.contains_key(node.name()) && !abandoning;
        let in_hand = current
            .filter(|current| current.subject() == Some(node.name()) || current.node_name() == Some(node.name()));
        let Some(current) = in_hand.filter(|current| current.is_approved() && !abandoning) else {
            return if parked { Want::AsItIs } else { Want::Off };
        };
        let back = current.at == Point::PutBack || current.has_reached(Point::Uncordon);
        let ours = own_node(current, self.world.snapshot).is_some_and(|own| own.name() == node.name());
        match mark {
            Mark::Cordon if current.leaving == Some(Leaving::Park) => Want::On,
            Mark::Cordon if current.quarantined => Want::On,
            Mark::Cordon if parked && current.leaving.is_some() => Want::AsItIs,
            Mark::Cordon | Mark::NoLoadBalancer if back => Want::Off,
            Mark::NoLoadBalancer if ours && current.at == Point::LeaveBalancers => Want::On,
            Mark::Cordon | Mark::NoLoadBalancer => Want::AsItIs,
            _ if !self.record.hold_off_others || !ours || !current.step.drains || current.at == Point::PutBack => {
                Want::Off
            }
            Mark::NoScaleDown if actors::has_cluster_autoscaler(self.world.snapshot) => Want::On,
            Mark::NoDisruption if actors::is_karpenter_node(node) => Want::On,
            _ => Want::Off,
        }
    }

    /// The nodes that will still be drained. They are tainted from the first approved drain on.
    fn nodes_to_avoid(&self, current: Option<&Current>) -> Option<(Want, BTreeSet<&Text>)> {
        let steering = self.world.policy.steer_pods && self.record.request.drain.mode == DrainMode::Full;
        let queue: &[Step] = self.memory.queue.as_deref().filter(|_| steering && self.record.closing.is_none())?;
        let within = in_bound(queue, &self.world.policy.bound, self.world.snapshot);
        let to_drain = queue.iter().zip(within).filter(|(step, within)| step.drains && *within);
        let draining = current.is_some_and(|current| current.step.drains && current.has_reached(Point::Clearance));
        let want = if draining { Want::On } else { Want::AsItIs };
        Some((want, to_drain.filter_map(|(step, _)| Some(&step.node.as_ref()?.name)).collect()))
    }

    pub(super) fn kured_lock_holder(&self) -> Option<Text> {
        let snapshot = self.world.snapshot;
        let daemon_sets = actors::kured(snapshot).into_iter().filter(|_| self.record.hold_off_others);
        daemon_sets.flat_map(|set| actors::rebooted_by(snapshot, set, snapshot.now)).next()
    }

    pub(super) fn await_marks(&self, current: Option<&Current>, what: &str) -> Waiting {
        let cordon = current.and_then(Current::node_name).map(|node| Request::Mark {
            node: node.clone(),
            mark: Mark::Cordon,
            on: true,
        });
        let failure =
            self.changes_due(current).iter().chain(&cordon).find_map(|request| self.memory.requests.failure(request));
        let what = failure.map_or_else(|| what.to_owned(), |why| format!("{what}: {why}"));
        Waiting::new(Cause::Marks, what, self.world.policy.verify_timeout)
            .advice("See what refuses the write, then check again.")
    }

    pub(super) fn marks_settled(&self, current: Option<&Current>, what: &str) -> Flow {
        if self.changes_due(current).is_empty() && self.memory.requests.marks_under_way() == 0 {
            return Flow::Next;
        }
        Flow::Wait(self.await_marks(current, what))
    }
}
