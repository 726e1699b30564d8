//! Takes the step in hand from one point of the safety loop to the next.

use super::holds::{Cause, Waiting};
use super::{Current, Done, Flow, Leaving, Parked, Point, TaskStatus, Turn};
use crate::drivers::Stage;
use crate::model::time::elapsed;
use crate::model::{Mark, Node, Snapshot, Timestamp};
use crate::run::{Ending, Happened, Phase};

/// The node that the step was approved for, and not a newer one of the same name.
pub(super) fn own_node<'a>(current: &Current, snapshot: &'a Snapshot) -> Option<&'a Node> {
    let node = snapshot.node(current.node_name()?)?;
    (current.before.uid.is_empty() || node.metadata.uid == current.before.uid).then_some(node)
}

/// The seconds spent in each phase, up to `now`.
pub(super) fn phase_times(current: &Current, now: Timestamp) -> Vec<(Phase, u64)> {
    let ends = current.entered.iter().skip(1).map(|(_, at)| *at).chain([now]);
    let whole = |at: Timestamp| current.entered.first().map_or(0, |(_, first)| elapsed(*first, at).as_secs());
    current.entered.iter().zip(ends).map(|((phase, at), end)| (*phase, whole(end).saturating_sub(whole(*at)))).collect()
}

impl Turn<'_> {
    pub(super) fn look_at_point(&mut self, current: &mut Current) -> Flow {
        if let Point::Task(stage) = current.at {
            return self.run_task(current, stage);
        }
        if !self.live() {
            self.memory.step.saw_outage = true;
            self.memory.point.steady = None;
            // A card stays up, and takes no approval.
            return if current.at == Point::Card && self.memory.step.card.is_some() {
                Flow::Ask
            } else {
                self.await_api()
            };
        }

        if let Some(flow) = self.leave_if_gone(current) {
            return flow;
        }
        match current.at {
            Point::Card => self.show_card(current),
            Point::Clearance => self.clear_to_start(current),
            Point::LeaveBalancers => self.leave_load_balancers(current),
            Point::Cordon => self.cordon(current),
            Point::Drain => self.drain(current),
            Point::Detach => self.await_detach(current),
            Point::Return | Point::Verify => self.verify(current),
            Point::Uncordon | Point::PutBack => self.marks_settled(Some(current), "the node to be put back in service"),
            Point::Recover => self.recover(current),
            Point::Soak => self.soak(current),
            Point::LastLook => self.node_lacks(current).map_or(Flow::Next, Flow::Wait),
            Point::Task(_) => Flow::Next,
        }
    }

    pub(super) fn leave_if_gone(&mut self, current: &mut Current) -> Option<Flow> {
        let gone = current.step.node.is_some() && own_node(current, self.world.snapshot).is_none();
        (gone && !current.acted && current.leaving.is_none()).then(|| {
            self.note(Some(current), "the node has been deleted, so its step is dropped".into());
            if current.before.uid.is_empty() {
                self.record.hop.done.entry(current.step.id.clone()).or_default();
            }
            Flow::GoTo(self.leave(current, Leaving::Gone))
        })
    }

    /// Turns the step onto its way out, and gives the first point of that way.
    pub(super) fn leave(&mut self, current: &mut Current, why: Leaving) -> Point {
        let untouched = !current.acted && (!current.is_approved() || current.at == Point::Clearance);
        current.leaving = Some(why);
        current.quarantined = false;
        if untouched { Point::PutBack } else { current.route().first().copied().unwrap_or(Point::PutBack) }
    }

    pub(super) fn enter(&mut self, current: &mut Current, point: Point) {
        let was_approved = current.is_approved() || point == Point::Clearance;
        current.at = point;
        current.task = TaskStatus::Due;
        self.record.held = None;
        self.memory.start_point();
        if let Some(phase) = point.phase().filter(|phase| was_approved && current.phase() != Some(*phase)) {
            current.entered.push((phase, self.world.wall));
            self.emit(Some(current), Happened::Entered { phase });
        }
        match point {
            Point::Drain => self.note_pods_to_drain(current),
            Point::Uncordon => current.quarantined = false,
            Point::Task(Stage::Act) => self.memory.step.output.clear(),
            _ => {}
        }
    }

    fn leave_load_balancers(&mut self, current: &Current) -> Flow {
        let wait = self.world.policy.load_balancer_wait;
        if !own_node(current, self.world.snapshot).is_some_and(|node| Mark::NoLoadBalancer.is_on(node)) {
            return Flow::Wait(self.await_marks(Some(current), "the node to be marked as out of load balancers"));
        }
        let now = self.memory.clocks.live;
        let (since, _) = *self.memory.point.steady.get_or_insert((now, 0));
        if now.saturating_sub(since) >= wait {
            return Flow::Next;
        }
        self.memory.point.since = since;
        Flow::Wait(Waiting::new(Cause::Marks, "load balancers to stop sending to the node", wait))
    }

    fn cordon(&mut self, current: &Current) -> Flow {
        let cordoned = own_node(current, self.world.snapshot).filter(|node| node.is_cordoned());
        let is_ours = cordoned.is_some_and(|node| Mark::Cordon.is_ours(node));
        if is_ours || (cordoned.is_some() && !current.before.pods.is_empty()) {
            return Flow::Next;
        }
        // Hooks and downloads may have taken minutes since the clearance.
        match self.room_for_an_outage(current) {
            Flow::Next if cordoned.is_some() => {
                self.note(Some(current), "someone else cordoned this node, so it will stay cordoned".into());
                Flow::Next
            }
            Flow::Next => {
                self.ask_mark(current, Mark::Cordon);
                Flow::Wait(self.await_marks(Some(current), "the cordon"))
            }
            not_yet => not_yet,
        }
    }

    /// Takes the step out of hand, finished or not.
    pub(super) fn put_down(&mut self, current: Current) {
        let (id, node) = (current.step.id.clone(), current.node_name().cloned());
        let hop = &mut self.record.hop;
        hop.deferred.retain(|deferred| *deferred != id);
        match current.leaving {
            None => {
                let phases = phase_times(&current, self.world.wall);
                let title = current.step.title.clone();
                let done = Done { order: hop.done.len(), node, role: current.role(), title, phases };
                let seconds = done.seconds();
                hop.done.insert(id, done);
                let successor = current.successor.as_ref().and_then(|name| self.world.snapshot.node(name));
                hop.successors.extend(successor.map(|node| node.metadata.uid.clone()));
                self.emit(Some(&current), Happened::StepDone { seconds });
            }
            Some(Leaving::Defer | Leaving::RollBack) => hop.deferred.push(id),
            Some(Leaving::Park) => {
                self.record
                    .parked
                    .extend(current.subject().into_iter().chain(&node).map(|n| (n.clone(), Parked::PassedOver)));
            }
            Some(Leaving::Abandon) => self.begin_closing(Ending::Abandoned),
            Some(Leaving::Stop | Leaving::Gone) => {}
        }
        self.record.held = None;
        self.memory.step = Default::default();
        self.memory.start_point();
    }
}
