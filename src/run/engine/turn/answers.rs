//! What each of the operator's answers does.

use super::Turn;
use crate::checks::{Id, Waiver};
use crate::drivers::{TaskKind, TaskState};
use crate::model::text::some_of;
use crate::model::{ObjectRef, Relief, Text};
use crate::run::FailureOutcome;
use crate::run::engine::decide::approval::{self, asks_more};
use crate::run::engine::decide::{self, choices};
use crate::run::engine::judge::healing;
use crate::run::engine::trouble::{Blame, HoldDraft, Waivable};
use crate::run::engine::view::if_left;
use crate::run::engine::volatile::Recheck;
use crate::run::engine::{Effect, ExitReason, Parked, StepMode, StepProgress, StepState, TaskStatus};
use crate::run::{Answer, ApprovalPrompt, Asked, Ending, EventKind, HoldCause, OperatorDecision, Question, Steering};

impl Turn<'_> {
    pub(super) fn update_question(&mut self) {
        let asked = choices::asked(self.inputs());
        let earlier = self.memory.question.take();
        self.memory.question = asked.map(|(about, choices)| {
            let same = earlier.filter(|earlier| match (&about, &earlier.about) {
                (Asked::Approval(new), Asked::Approval(old)) => !asks_more(new, old),
                // An answer given with the API live is no consent to act with it unreachable.
                (new, old) => new == old && choices == earlier.choices,
            });
            let id = same.map(|earlier| earlier.id).unwrap_or_else(|| {
                // Memory starts afresh with each hop and resume. By the clock, no id comes twice in a session.
                let now = u64::try_from(self.world.clock.as_micros()).unwrap_or_default();
                self.memory.last_question = now.max(self.memory.last_question + 1);
                self.memory.last_question
            });
            Question { id, about, choices }
        });
        let (is_asked, wall) = (self.memory.question.is_some(), self.world.wall);
        self.edit_current(|current| current.note_question(is_asked, wall));
    }

    pub(super) fn steer(&mut self, steering: Steering) {
        if let Steering::Ease(relief) = steering {
            return self.ease(relief);
        }
        if let Steering::OpenShell(node) = &steering {
            self.decided(OperatorDecision::OpenShell(node.clone()));
        }
        if let Steering::StopKeeping(selector) = steering {
            if !self.record.request.drain.keep.contains(&selector) {
                return self.effects.push(Effect::Refuse(format!("no pods are being kept by {selector}")));
            }
            self.record.request.drain.keep.retain(|kept| *kept != selector);
            // An approval covers the evictions that it showed, and no more.
            match self.record.current.as_mut().filter(|current| current.is_approved()) {
                Some(current) => current.before.still_kept.push(selector.clone()),
                None => self.memory.step.approval = None,
            }
            self.decided(OperatorDecision::StopKeeping(selector));
        }
        match std::mem::take(&mut self.memory.approved_ahead) {
            0 => {}
            workers => self.decided(OperatorDecision::WithdrawAdvanceApproval(workers)),
        }
    }

    fn ease(&mut self, relief: Relief) {
        self.decided(OperatorDecision::Ease(relief.clone()));
        // A PDB that has turned strict since arming has been dealt with.
        let faults = self.world.diagnosis.faults.iter();
        self.record
            .baseline
            .accept(faults.filter(|it| it.key.id == Id::PdbNever && it.key.subject.key() == relief.pdb));
        let is_for_this_drain = relief.node.is_some();
        self.record.request.ease(relief);
        self.memory.step.approval = None;
        if self.memory.held.take_if(|it| is_for_this_drain && it.held.cause == HoldCause::Drain).is_some() {
            self.record.held = None;
            self.memory.start_state();
        }
    }

    pub(super) fn answer(&mut self, id: u64, answer: Answer) {
        // The choices may have changed since the question was shown.
        self.update_question();
        let Some(question) = self.memory.question.take_if(|question| question.id == id) else { return };
        if let Err(why) = choices::check(self.inputs(), &question.choices, &answer) {
            return self.effects.push(Effect::Refuse(why));
        }
        if answer == Answer::Stop {
            return self.stop();
        }
        match (question.about, self.memory.held.take()) {
            (Asked::Approval(approval), _) => self.answer_approval(&approval, answer),
            (_, Some(holding)) => self.answer_hold(holding.held, answer),
            _ => {}
        }
    }

    fn decided(&mut self, decision: OperatorDecision) {
        self.emit(EventKind::Decided { by: self.world.operator.clone(), decision: decision.to_string() });
    }

    fn answer_approval(&mut self, shown: &ApprovalPrompt, answer: Answer) {
        let workers = match answer {
            Answer::Approve => 1,
            Answer::ApproveNext(workers) => workers,
            other => {
                self.memory.step.approval = None;
                return self.change_course(other);
            }
        };
        let Some(current) = &self.record.current else { return };
        let approval = approval::approval(self.inputs(), current);
        if asks_more(&approval, shown) {
            self.memory.step.approval = Some((Box::new(approval), self.world.clock));
            return self.note("the node has changed since its approval prompt was drawn, so it is asked again".into());
        }
        self.memory.approved_ahead = workers - 1;
        self.approve(&approval, false);
        self.go_on();
    }

    fn answer_hold(&mut self, held: HoldDraft, answer: Answer) {
        self.record.held = None;
        self.memory.start_state();
        let cause = held.cause;
        if cause == HoldCause::Preflight && !matches!(answer, Answer::Waive { .. }) {
            self.memory.recheck = Recheck::Due;
        }
        match answer {
            Answer::CheckAgain => self.decided(OperatorDecision::CheckAgain),
            Answer::Waive { reason } => self.waive(held, &reason),
            other => return self.change_course(other),
        }
        let Some(current) = &self.record.current else { return };
        if cause == HoldCause::Uncordoned {
            self.enter(StepState::Cordon);
        } else if current.at == StepState::Isolate {
            self.go_on();
        } else if matches!(current.at, StepState::Task(_)) && current.task != TaskStatus::Waived {
            // The task's output is read again from its start.
            self.memory.step.output.clear();
        }
    }

    fn change_course(&mut self, answer: Answer) {
        let Some(current) = &self.record.current else { return };
        let at = current.at;
        match answer {
            Answer::Defer => {
                self.decided(OperatorDecision::Defer);
                self.leave(ExitReason::Defer);
            }
            Answer::Park { .. } => {
                self.decided(OperatorDecision::Park);
                self.leave(ExitReason::Park);
            }
            Answer::RollBack { .. } => {
                self.repair(OperatorDecision::RollBack, Some(ExitReason::RollBack), TaskKind::Rollback)
            }
            Answer::Retry { .. } => match at {
                StepState::Task(TaskKind::Act) if current.acted => {
                    self.repair(OperatorDecision::RetryTask, None, TaskKind::Act)
                }
                StepState::Task(_) => self.try_again(OperatorDecision::RetryTask, at),
                _ => self.repair(OperatorDecision::RetryStep, None, TaskKind::Act),
            },
            Answer::SkipDrain => {
                self.edit_current(|current| current.before.skip_drain = true);
                self.decided(OperatorDecision::SkipDrain);
                if at == StepState::Drain {
                    self.enter(StepState::Cordon);
                }
            }
            Answer::Keep(selector) => {
                self.decided(OperatorDecision::Keep(selector.clone()));
                self.record.request.drain.keep.retain(|kept| *kept != selector);
                self.record.request.drain.keep.push(selector);
            }
            Answer::KeepNone => {
                self.decided(OperatorDecision::KeepNone);
                self.record.request.drain.keep.clear();
                self.edit_current(|current| current.before.still_kept.clear());
            }
            // These have been dealt with by the caller.
            Answer::Approve | Answer::ApproveNext(_) | Answer::Stop | Answer::CheckAgain | Answer::Waive { .. } => {}
        }
    }

    /// Runs the step again, or undoes it. All that was seen of its result no longer counts.
    fn repair(&mut self, decision: OperatorDecision, leaving: Option<ExitReason>, stage: TaskKind) {
        let Some(current) = &mut self.record.current else { return };
        // Pods may have come while the node was in service.
        let drains_again = current.verified.is_some() && current.step.drains && self.world.link.is_live();
        current.course = StepMode::Full;
        current.leaving = leaving;
        current.verified = None;
        current.saw_proof = false;
        let step = &mut self.memory.evidence.step;
        step.back.clear();
        step.evicted.clear();
        self.try_again(decision, if drains_again { StepState::Cordon } else { StepState::Task(stage) });
    }

    /// Begins a new attempt, whose tasks have new ids.
    fn try_again(&mut self, decision: OperatorDecision, state: StepState) {
        self.record.attempts += 1;
        let attempt = self.record.attempts;
        self.edit_current(|current| current.attempt = attempt);
        self.decided(decision);
        self.enter(state);
        self.memory.state.blind = !self.live();
    }

    fn waive(&mut self, held: HoldDraft, reason: &str) {
        let reason = Text::redacted(reason);
        let named = held.waivables.iter().filter_map(|excuse| match excuse {
            Waivable::Fault(fault) => Some(format!("{}:{}", fault.key.id, fault.key.subject)),
            Waivable::Finding(id, objects) if objects.is_empty() => Some(id.to_string()),
            Waivable::Finding(id, objects) => Some(format!("{id}:{}", some_of(objects, 10))),
            _ => None,
        });
        let named: Vec<String> = named.collect();
        if let Blame::Node(node) = &held.blame {
            self.note_waived(node);
        }
        let what = if named.len() == held.waivables.len() { some_of(named, 10) } else { held.title };
        self.emit(EventKind::Waived { by: self.world.operator.clone(), what, reason: reason.clone() });
        held.waivables.into_iter().for_each(|excuse| self.excuse(excuse, &reason));
    }

    fn note_waived(&mut self, node: &Text) {
        self.record
            .failed_nodes
            .iter_mut()
            .filter(|it| it.node == *node)
            .for_each(|it| it.since = FailureOutcome::Waived);
    }

    fn excuse(&mut self, excuse: Waivable, reason: &Text) {
        match excuse {
            Waivable::Fault(fault) => {
                let object = Some(fault.key.subject.to_string().into());
                let waiver = Waiver { id: fault.key.id.clone(), object, reason: reason.clone(), until: None };
                if !self.record.waivers.contains(&waiver) {
                    self.record.waivers.push(waiver);
                }
                self.record.baseline.accept([&fault]);
                let daemon_node = fault.key.node.filter(|_| fault.key.subject.kind == "DaemonSet");
                self.excuse_pods(fault.key.subject, daemon_node);
            }
            Waivable::Finding(id, objects) => {
                let waiver = |object| Waiver { id: id.clone(), object, reason: reason.clone(), until: None };
                self.record.waivers.extend(objects.iter().map(|object| waiver(Some(object.to_string().into()))));
                self.record.waivers.extend(objects.is_empty().then(|| waiver(None)));
            }
            Waivable::Pods(workload, daemon_node) => {
                let suspicions = self.record.hop.suspicions.extract_if(.., |it| it.workload == workload);
                suspicions.collect::<Vec<_>>().iter().for_each(|suspicion| self.note_waived(&suspicion.node));
                self.record.hop.waived_failures.insert(workload.clone());
                self.record.moved.retain(|carried| carried.workload != workload);
                let is_here =
                    |current: &&mut StepProgress| daemon_node.as_ref().is_none_or(|node| current.is_about(node));
                if let Some(current) = self.record.current.as_mut().filter(is_here) {
                    current.before.excused.insert(workload.clone());
                }
                self.excuse_pods(workload, daemon_node);
            }
            Waivable::Storage(object, state) => self.record.baseline.excuse_storage(object, state),
            Waivable::OutOfService(node) => _ = self.record.baseline.out_of_service.insert(node),
            Waivable::Down(node) => _ = self.record.baseline.down.insert(node),
            Waivable::Traffic(check) => _ = self.record.traffic.waived.insert(check),
            Waivable::Loss(consent) => _ = self.record.consents.insert(consent),
            Waivable::Forecast => self.edit_current(|current| current.before.doubts_forecast = true),
            Waivable::SchedulingState(node) => {
                let steps =
                    self.record.current.iter_mut().chain(&mut self.record.last).chain(&mut self.record.hop.unverified);
                steps.filter(|step| step.is_about(&node)).for_each(|step| step.before.shape = None);
            }
            Waivable::AttachedVolumes => self.edit_current(|current| current.before.volumes.clear()),
            Waivable::Task => self.edit_current(|current| current.task = TaskStatus::Waived),
            Waivable::Gone => self.leave(ExitReason::Gone),
            Waivable::LostNodes => self.record.hop.lost.clear(),
            Waivable::Unresolved => self.record.hop.to_resolve.clear(),
        }
    }

    fn excuse_pods(&mut self, workload: ObjectRef, daemon_node: Option<Text>) {
        let pods = healing::unsound_pods(&self.inputs().for_judge(), &workload, daemon_node.as_ref());
        self.record.baseline.excuse_pods(workload, daemon_node, pods);
    }

    /// Before its step has begun a node is put back at once; after, it is finished first. At a hold it stays as it is.
    pub(super) fn stop(&mut self) {
        self.memory.approved_ahead = 0;
        let held = self.memory.held.as_ref().map(|holding| holding.held.title.clone());
        let approved = self.record.current.as_ref().filter(|current| current.is_approved());
        let is_past_its_step =
            approved.is_some_and(|current| current.acted && !matches!(current.at, StepState::Task(_)));
        if held.is_none() && !self.live() && is_past_its_step {
            // The current node may be why the API is unreachable. The hold offers to retry it or roll it back.
            return self.hold(decide::api_unreachable_hold(self.inputs()));
        }
        let awaits_a_person = matches!(self.memory.state.task.state, Some(TaskState::WaitingFor(_)));
        let left_as_is = held
            .or_else(|| (!self.live()).then(|| "the API server is unreachable".into()))
            .or_else(|| awaits_a_person.then(|| "the step is in other hands".into()));
        self.decided(OperatorDecision::Stop);
        if let Some(why) = left_as_is {
            self.record.current.take_if(|current| !current.is_approved());
            let state = if_left(self.record, self.world.snapshot).map(|state| format!("; {state}")).unwrap_or_default();
            if self.record.closing.take().is_some() {
                return self.end(Ending::Stopped(why));
            }
            return self.begin_closing(Ending::Stopped(format!("{why}{state}")));
        }
        self.record.stopping = true;
        let task = &self.memory.state.task;
        let may_have_begun =
            task.state != Some(TaskState::Unclaimed) || task.trouble.is_some() || self.memory.state.has_asked;
        let current = self.record.current.as_ref();
        let is_untouched = |current: &StepProgress| {
            !current.is_approved() || (!current.acted && (current.at != StepState::DRIVER_STEP || !may_have_begun))
        };
        if current.is_some_and(|current| is_untouched(current) && current.leaving.is_none()) {
            self.leave_now(ExitReason::Stop);
        }
    }

    pub(super) fn abandon(&mut self) {
        self.decided(OperatorDecision::Abandon);
        self.memory.held = None;
        self.memory.reason = None;
        self.record.held = None;
        self.record.closing = None;
        self.record.hop.suspect = None;
        self.record.parked.values_mut().for_each(|parked| *parked = Parked::Due);
        match self.record.current {
            Some(_) => self.leave_now(ExitReason::Abandon),
            None => self.begin_closing(Ending::Abandoned),
        }
    }

    /// A task that may be running is waited out first.
    fn leave_now(&mut self, why: ExitReason) {
        let Some(current) = &mut self.record.current else { return };
        let in_task = matches!(current.at, StepState::Task(_)) && current.is_approved();
        let already_leaving = current.leaving.is_some() && matches!(current.at, StepState::Return | StepState::PutBack);
        let first = current.turn_to_leave(why);
        if !in_task && !already_leaving {
            self.enter(first);
        }
    }
}
