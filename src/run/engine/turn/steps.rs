//! Moving through the run: starting a step, going from one of its states to the next, and putting it down.

use super::Turn;
use crate::drivers::TaskKind;
use crate::model::{Role, Text};
use crate::plan::{self, DrainMode, Erased, NodePlan, Outcome};
use crate::run::FailureOutcome;
use crate::run::engine::decide::queue::{self, Next};
use crate::run::engine::decide::{self, approval, revisit};
use crate::run::engine::judge::{Safe, healing, scheduling_state};
use crate::run::engine::{
    CompletedStep, ExitReason, FailedNode, Parked, StepMode, StepProgress, StepState, TaskStatus, node_facts,
};
use crate::run::{ApprovalPrompt, Ending, EventKind, ROLLBACK_WORKED};

impl Turn<'_> {
    /// Starts the next step or begins to close, and says whether it did.
    pub(super) fn start_next(&mut self) -> bool {
        if !self.live() && !self.record.stopping {
            let flow = decide::await_api(self.inputs());
            return self.stay(flow);
        }
        if let Some(suspect) = self.record.hop.suspect.clone().filter(|_| self.live()) {
            self.record.hop.suspect = None;
            if self.reopen(&suspect) {
                self.isolate();
            }
            return true;
        }
        self.memory.reason = None;
        let mut steps = queue::steps_left(self.record, self.world);
        let goes_on = match queue::next(self.inputs(), &steps) {
            Next::Step(index) => {
                self.record.attempts += 1;
                let current = revisit::next_current(self.inputs(), steps.remove(index), self.record.attempts);
                let first = current.route().first().copied().unwrap_or(StepState::Approval);
                self.begin(current);
                self.enter(first);
                true
            }
            Next::NotYet(decision) => self.carry_out(decision),
            Next::OutOfTime(why) => {
                self.record.is_out_of_time = true;
                self.begin_closing(Ending::Paused(why));
                true
            }
            Next::Close(ending) => {
                self.begin_closing(ending);
                true
            }
        };
        self.memory.queue = Some(steps);
        goes_on
    }

    fn begin(&mut self, mut current: StepProgress) {
        if current.course == StepMode::Inspect && current.verified.is_none() {
            let mut before = current.before.clone();
            healing::note_work(&self.inputs().for_judge(), &current, &mut before);
            current.before.residents = before.residents;
        }
        self.record.current = Some(current);
        self.memory.start_step(self.record.last.as_ref().and_then(StepProgress::subject));
    }

    /// Takes up a node out of turn, unless it is gone.
    pub(super) fn reopen(&mut self, name: &Text) -> bool {
        self.record.attempts += 1;
        let Some(current) = revisit::reopen(self.inputs(), name, self.record.attempts) else { return false };
        self.record.hop.done.remove(&current.step.id);
        self.record.last.take_if(|last| last.subject() == Some(name));
        self.begin(current);
        self.memory.queue = None;
        true
    }

    pub(super) fn go_on(&mut self) {
        self.edit_current(|current| {
            current.hook_has_failed &= !current.at.is_verifying_hook() || current.leaving.is_some()
        });
        match self.record.current.as_ref().and_then(StepProgress::next_state) {
            Some(state) => self.enter(state),
            None => self.finish_step(),
        }
    }

    pub(super) fn enter(&mut self, state: StepState) {
        let Some(current) = &self.record.current else { return };
        let is_under_way = current.is_approved() || current.leaving.is_none();
        let new_phase = current.phase_at(state).filter(|phase| is_under_way && current.phase() != Some(*phase));
        let is_cleared = current.at == StepState::Preconditions && current.leaving.is_none();
        if is_cleared || state == StepState::Drain {
            self.note_work(state);
        }
        if is_cleared {
            self.record.moved.clear();
        }
        let entered = new_phase.map(|phase| (phase, self.world.wall));
        self.edit_current(|current| {
            current.at = state;
            current.task = TaskStatus::Due;
            current.entered.extend(entered);
        });
        self.record.held = None;
        self.memory.start_state();
        if let Some(phase) = new_phase {
            self.emit(EventKind::Entered { phase });
        }
        if state == StepState::Task(TaskKind::Act) {
            self.memory.step.output.clear();
        }
    }

    /// Remembers what is wrong on the node already, what must be back afterwards, and what its drain begins with.
    fn note_work(&mut self, state: StepState) {
        let Some(current) = &self.record.current else { return };
        for (workload, node, pods) in healing::found_on_arrival(&self.inputs().for_judge(), current) {
            self.record.baseline.excuse_pods(workload, node, pods);
        }
        let (case, mut before) = (self.inputs().for_judge(), current.before.clone());
        healing::note_work(&case, current, &mut before);
        if !current.acted
            && !current.node_name().is_some_and(|node| self.record.parked.contains_key(node) && before.shape.is_some())
        {
            before.shape = current.own_node(case.snapshot).map(scheduling_state::of);
        }
        for (pod, _) in case.pods_to_evict(current).into_iter().filter(|_| state == StepState::Drain) {
            before.pods.insert(pod.metadata.uid.clone());
            before.volumes.extend(case.snapshot.volumes_of(pod).map(|volume| volume.metadata.name.clone()));
        }
        self.edit_current(|current| current.before = before);
    }

    /// Turns the step onto its way out.
    pub(super) fn leave(&mut self, why: ExitReason) {
        if let Some(first) = self.record.current.as_mut().map(|current| current.turn_to_leave(why)) {
            self.enter(first);
        }
    }

    pub(super) fn approve(&mut self, approval: &ApprovalPrompt, ahead: bool) {
        let Some(current) = &self.record.current else { return };
        let snapshot = self.world.snapshot;
        let skip_drain = current.drain_options(&self.record.request.drain).mode == DrainMode::None;
        let leaves_load_balancers = !self.world.policy.load_balancer_wait.is_zero();
        let node = current.own_node(snapshot);
        self.record.consents.extend(approval.consents.iter().cloned());
        self.record.accepted_downtime.extend(approval::downtime(approval).cloned());
        // A step that has run keeps the node as it was before that, which is what its proof is measured against.
        if let Some(StepProgress { before, .. }) = self.record.current.as_mut().filter(|current| !current.acted) {
            before.skip_drain = skip_drain;
            before.leaves_load_balancers = leaves_load_balancers;
            before.approved = snapshot.now;
            let stranded =
                approval.forecast.iter().flat_map(|node| &node.pods).filter(|it| it.outcome == Outcome::Stranded);
            let members = stranded.map(|it| &it.workload).filter(|workload| node_facts::has_state(snapshot, workload));
            before.pinned =
                approval.forecast.iter().flat_map(NodePlan::down_until_back).chain(members).cloned().collect();
            if let Some(node) = node {
                before.uid = node.metadata.uid.clone();
                before.boot_id = node.status.node_info.boot_id.clone();
            }
        }
        let (by, title) = (self.world.operator.clone(), approval.step.title.clone());
        let forecast = approval.forecast.iter();
        let words = |it: &plan::Downtime| match approval.unplanned_outages.contains(&it.workload) {
            true => format!("{}, which the armed plan did not list: {}", it.workload, it.reason),
            false => format!("{}: {}", it.workload, it.reason),
        };
        let downtime = forecast.flat_map(|node| &node.downtime).map(words).collect();
        let outage = approval.forecast.as_ref().and_then(|node| node.outage.clone());
        self.emit(EventKind::Approved { by, title, ahead, agreed: approval.consents.clone(), downtime, outage });
    }

    /// A step that replaces the machine takes its data with it.
    pub(super) fn note_act(&mut self) {
        let Some(current) = self.record.current.as_ref().filter(|current| !current.acted) else { return };
        let replaced = current.step.replaced_node().and_then(|_| current.own_node(self.world.snapshot));
        for Erased { object, loss } in
            replaced.map(|node| plan::erased_with(self.world.snapshot, node)).unwrap_or_default()
        {
            self.emit(EventKind::Erased { object, loss });
        }
        self.edit_current(|current| current.acted = true);
    }

    /// The judge has found the node sound, so nothing keeps it cordoned any longer.
    pub(super) fn verified(&mut self, _: Safe) {
        let Some(current) = &mut self.record.current else { return };
        if current.leaving.is_none() {
            current.verified.get_or_insert(self.world.snapshot.now);
        }
        self.record.parked.retain(|name, _| !current.is_about(name));
    }

    pub(super) fn park(&mut self) {
        let Some(current) = &self.record.current else { return };
        let nodes = current.subject().into_iter().chain(current.node_name());
        self.record.parked.extend(nodes.map(|name| (name.clone(), Parked::PassedOver)));
    }

    fn set_aftermath(&mut self, current: &StepProgress, since: FailureOutcome) {
        self.record.failed_nodes.iter_mut().filter(|it| current.is_about(&it.node)).for_each(|it| it.since = since);
    }

    /// A node that is done on a waiver, or without the workload that failed on it, outweighs no failure.
    fn note_the_pass(&mut self, current: &StepProgress) {
        let is_waived = |it: &FailedNode| current.is_about(&it.node) && it.since == FailureOutcome::Waived;
        if self.record.failed_nodes.iter().any(is_waived) {
            return;
        }
        self.set_aftermath(current, FailureOutcome::Passed);
        let outweighs = current.role() == Some(Role::Worker) && self.record.hop.suspicions.is_empty();
        self.record.failed_nodes.iter_mut().for_each(|failed| failed.is_outweighed |= outweighs);
    }

    pub(super) fn finish(&mut self, _: Safe) {
        let Some(current) = self.record.current.clone() else { return };
        let hop = &mut self.record.hop;
        let done = CompletedStep {
            order: hop.done.values().map(|done| done.order + 1).max().unwrap_or(0),
            node: current.node_name().cloned(),
            successor: current.successor.clone(),
            role: current.role(),
            title: current.step.title.clone(),
            phases: current.phase_times(self.world.wall),
            waits: current.waits(self.world.wall),
            verified: current.changed_by(),
        };
        let seconds = done.seconds();
        hop.done.insert(current.step.id.clone(), done);
        hop.deferred.retain(|id| *id != current.step.id);
        hop.unverified.retain(|other| other.step.id != current.step.id);
        let successor = current.successor.as_ref().and_then(|name| self.world.snapshot.node(name));
        hop.successors.extend(successor.map(|node| node.metadata.uid.clone()));
        self.emit(EventKind::StepDone { seconds });
        self.note_the_pass(&current);
        if current.step.node.is_some() {
            self.note_that_the_last_has_lasted();
            self.record.last = Some(current);
            self.record.hop.last_has_lasted = false;
        }
        self.end_step();
    }

    pub(super) fn note_that_the_last_has_lasted(&mut self) {
        if self.record.last.is_some() && !std::mem::replace(&mut self.record.hop.last_has_lasted, true) {
            self.record.hop.lost.clear();
        }
    }

    /// Ends a step that is not finished.
    fn finish_step(&mut self) {
        let Some(current) = self.record.current.clone() else { return };
        let (id, hop) = (&current.step.id, &mut self.record.hop);
        if matches!(current.leaving, Some(ExitReason::Defer | ExitReason::RollBack)) {
            hop.deferred.retain(|other| other != id);
            hop.deferred.push(id.clone());
        }
        if current.acted {
            hop.unverified.retain(|other| other.step.id != *id);
        }
        self.record.moved.extend(current.before.workloads.iter().filter(|_| current.has_evicted()).cloned());
        match current.leaving {
            Some(ExitReason::RollBack) => {
                hop.suspicions.retain(|suspicion| !current.is_about(&suspicion.node));
                self.set_aftermath(&current, FailureOutcome::RolledBack);
                let from = current.step.node.as_ref().map(|node| node.from.clone()).unwrap_or_default();
                self.note(format!("{ROLLBACK_WORKED}: the node is sound at {from}"));
            }
            Some(ExitReason::Gone) if current.acted => {
                self.note_that_the_last_has_lasted();
                // A node that its own step has deleted is no upgraded one.
                let is_replaced = current.step.replaced_node().is_some();
                let lost = if is_replaced { current.successor.as_ref() } else { current.subject() };
                self.record.hop.lost.extend(lost.cloned());
            }
            _ => hop.unverified.extend(Some(current.clone()).filter(|current| current.acted)),
        }
        match current.leaving {
            Some(ExitReason::Park) => {
                self.park();
                self.set_aftermath(&current, FailureOutcome::Parked);
            }
            Some(ExitReason::Abandon) => self.begin_closing(Ending::Abandoned),
            _ => {}
        }
        self.end_step();
    }

    fn end_step(&mut self) {
        self.record.current = None;
        self.record.held = None;
        self.memory.start_step(self.record.last.as_ref().and_then(StepProgress::subject));
    }
}
