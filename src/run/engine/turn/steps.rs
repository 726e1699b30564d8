//! Moving through the run: starting a step, going from one of its points to the next, and putting it down.

use super::Turn;
use crate::drivers::Stage;
use crate::plan::DrainMode;
use crate::run::engine::decide::queue::{self, Next};
use crate::run::engine::decide::{self, approval, drain};
use crate::run::engine::{Current, Done, Leaving, Parked, Point, TaskStatus};
use crate::run::{Card, Ending, Happened};

impl Turn<'_> {
    /// Starts the next step or begins to close, and says whether it did.
    pub(super) fn start_next(&mut self) -> bool {
        if !self.live() && !self.record.stopping {
            let flow = decide::await_api(self.scene());
            return self.stay(flow);
        }
        let mut steps = queue::steps_left(self.record, self.world);
        let next = queue::next(self.scene(), &steps);
        let goes_on = match next {
            Next::Step(index) => {
                self.record.attempts += 1;
                let current = Current::new(steps.remove(index), self.record.attempts);
                let first = current.route().first().copied().unwrap_or(Point::Card);
                self.record.current = Some(current);
                self.enter(first);
                true
            }
            Next::NotYet(flow) => self.stay(flow),
            Next::Close(ending) => {
                if steps.is_empty() {
                    let fixed = queue::fixed_by_hand(self.scene());
                    self.record.parked.retain(|name, _| !fixed.contains(name));
                }
                self.begin_closing(ending);
                true
            }
        };
        self.memory.queue = Some(steps);
        goes_on
    }

    pub(super) fn go_on(&mut self) {
        match self.record.current.as_ref().and_then(Current::next_point) {
            Some(point) => self.enter(point),
            None => self.put_down(),
        }
    }

    pub(super) fn enter(&mut self, point: Point) {
        let Some(current) = &self.record.current else { return };
        let was_approved = current.is_approved() || point == Point::Clearance;
        let new_phase = point.phase().filter(|phase| was_approved && current.phase() != Some(*phase));
        let was_cleared = current.at == Point::Clearance && current.leaving.is_none();
        let mut before = current.before.clone();
        if was_cleared || point == Point::Drain {
            self.scene().note_what_runs_here(current, &mut before);
        }
        if point == Point::Drain {
            drain::note_pods(self.scene(), current, &mut before);
        }
        let entered = new_phase.map(|phase| (phase, self.world.wall));
        self.edit_current(|current| {
            (current.at, current.task, current.before) = (point, TaskStatus::Due, before);
            current.entered.extend(entered);
            current.quarantined &= point != Point::Uncordon;
        });
        self.record.held = None;
        self.memory.start_point();
        if let Some(phase) = new_phase {
            self.emit(Happened::Entered { phase });
        }
        if point == Point::Task(Stage::Act) {
            self.memory.step.output.clear();
        }
    }

    /// Turns the step onto its way out.
    pub(super) fn leave(&mut self, why: Leaving) {
        if let Some(first) = self.record.current.as_mut().map(|current| current.turn_to_leave(why)) {
            self.enter(first);
        }
    }

    pub(super) fn approve(&mut self, card: &Card, ahead: bool) {
        let Some(current) = &self.record.current else { return };
        let (snapshot, title) = (self.world.snapshot, current.step.title.clone());
        let skip_drain = approval::drain_options(self.record, current).mode == DrainMode::None;
        let leaves_load_balancers = !self.world.policy.load_balancer_wait.is_zero();
        let node = current.own_node(snapshot);
        self.record.consents.extend(card.consents.iter().cloned());
        self.record.accepted_downtime.extend(approval::downtime(card).cloned());
        if let Some(node) = node {
            self.record.parked.remove(node.name());
        }
        self.edit_current(|Current { before, .. }| {
            before.skip_drain = skip_drain;
            before.leaves_load_balancers = leaves_load_balancers;
            before.approved = snapshot.now;
            if let Some(node) = node {
                before.uid = node.metadata.uid.clone();
                before.boot_id = node.status.node_info.boot_id.clone();
            }
        });
        self.emit(Happened::Approved { by: self.world.operator.clone(), title, ahead, agreed: card.consents.clone() });
    }

    /// Ends the current step, finished or not.
    fn put_down(&mut self) {
        let Some(current) = self.record.current.clone() else { return };
        let (id, node) = (current.step.id.clone(), current.node_name().cloned());
        let hop = &mut self.record.hop;
        hop.deferred.retain(|deferred| *deferred != id);
        match current.leaving {
            None => {
                let phases = current.phase_times(self.world.wall);
                let title = current.step.title.clone();
                let done = Done { order: hop.done.len(), node, role: current.role(), title, phases };
                let seconds = done.seconds();
                hop.done.insert(id, done);
                let successor = current.successor.as_ref().and_then(|name| self.world.snapshot.node(name));
                hop.successors.extend(successor.map(|node| node.metadata.uid.clone()));
                self.emit(Happened::StepDone { seconds });
            }
            Some(Leaving::Defer | Leaving::RollBack) => hop.deferred.push(id),
            Some(Leaving::Park) => {
                let nodes = current.subject().into_iter().chain(&node);
                self.record.parked.extend(nodes.map(|name| (name.clone(), Parked::PassedOver)));
            }
            Some(Leaving::Abandon) => self.begin_closing(Ending::Abandoned),
            Some(Leaving::Stop | Leaving::Gone) => {}
        }
        self.record.current = None;
        self.record.held = None;
        self.memory.step = Default::default();
        self.memory.start_point();
    }
}
