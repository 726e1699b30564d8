//! What each of the operator's answers does.

use super::Turn;
use crate::checks::Waiver;
use crate::drivers::TaskState;
use crate::model::Text;
use crate::model::text::some_of;
use crate::run::engine::decide::approval::{self, asks_more};
use crate::run::engine::decide::{self, choices};
use crate::run::engine::flow::{Excuse, Held};
use crate::run::engine::present::if_left;
use crate::run::engine::{Effect, Leaving, Point, TaskStatus};
use crate::run::{Answer, Asked, Card, Ending, Happened, HoldCause, Question};

impl Turn<'_> {
    pub(super) fn update_question(&mut self) {
        let asked = choices::asked(self.scene());
        let earlier = self.memory.question.take();
        self.memory.question = asked.map(|(about, choices)| {
            let same = earlier.filter(|earlier| match (&about, &earlier.about) {
                (Asked::Card(new), Asked::Card(old)) => !asks_more(new, old),
                // An answer given with the API live is no consent to act with it away.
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
    }

    pub(super) fn answer(&mut self, id: u64, answer: Answer) {
        // The choices may have changed since the question was shown.
        self.update_question();
        let Some(question) = self.memory.question.take_if(|question| question.id == id) else { return };
        if let Err(why) = choices::check(self.scene(), &question.choices, &answer) {
            return self.effects.push(Effect::Refuse(why));
        }
        if answer == Answer::Stop {
            return self.stop();
        }
        match (question.about, self.memory.held.take()) {
            (Asked::Card(card), _) => self.answer_card(&card, answer),
            (_, Some(holding)) => self.answer_hold(holding.held, answer),
            _ => {}
        }
    }

    fn decided(&mut self, decision: &str) {
        self.emit(Happened::Decided { by: self.world.operator.clone(), decision: decision.into() });
    }

    fn answer_card(&mut self, shown: &Card, answer: Answer) {
        let workers = match answer {
            Answer::Approve => 1,
            Answer::ApproveNext(workers) => workers,
            other => {
                self.memory.step.card = None;
                return self.change_course(other);
            }
        };
        let Some(current) = &self.record.current else { return };
        let card = approval::card(self.scene(), current);
        if asks_more(&card, shown) {
            self.memory.step.card = Some((Box::new(card), self.world.clock));
            return self.note("the node has changed since its card was drawn, so it is asked again".into());
        }
        self.memory.approved_ahead = workers - 1;
        self.approve(&card, false);
        self.go_on();
    }

    fn answer_hold(&mut self, held: Held, answer: Answer) {
        self.record.held = None;
        self.memory.worse_since.clear();
        self.memory.start_point();
        let cause = held.cause;
        match answer {
            Answer::CheckAgain => self.decided("check again"),
            Answer::Waive { reason } => self.waive(held, &reason),
            other => return self.change_course(other),
        }
        let Some(current) = &self.record.current else { return };
        if cause == HoldCause::Uncordoned {
            self.enter(Point::Cordon);
        } else if current.quarantined && current.has_reached(Point::Uncordon) {
            // A node that was cordoned again goes back in service only through its verification.
            self.enter(Point::Verify);
        } else if matches!(current.at, Point::Task(_)) && current.task != TaskStatus::Waived {
            // The task's output is read again from its start.
            self.memory.step.output.clear();
        }
    }

    fn change_course(&mut self, answer: Answer) {
        let Some(current) = &self.record.current else { return };
        let at = current.at;
        // Pods may have come since the node was uncordoned.
        let drains_again = self.live() && current.has_reached(Point::Uncordon);
        match answer {
            Answer::Defer => {
                self.decided("defer the node");
                self.leave(Leaving::Defer);
            }
            Answer::Park { .. } => {
                self.decided("park the node, cordoned");
                self.leave(Leaving::Park);
            }
            Answer::RollBack { .. } => self.try_again("roll the node back", |turn| turn.leave(Leaving::RollBack)),
            Answer::Retry { .. } if matches!(at, Point::Task(_)) => self.try_again("retry", |turn| turn.enter(at)),
            Answer::Retry { .. } => {
                let point = if drains_again { Point::Cordon } else { Point::ACT };
                self.try_again("retry the step", |turn| turn.enter(point));
            }
            Answer::SkipDrain => {
                self.edit_current(|current| current.before.skip_drain = true);
                self.decided("leave the node's pods running");
                if at == Point::Drain {
                    self.enter(Point::Cordon);
                }
            }
            Answer::Keep(selector) => {
                self.record.request.drain.keep.push(selector);
                self.decided("leave some pods running");
            }
            _ => {}
        }
    }

    /// Begins a new attempt, whose tasks have new ids.
    fn try_again(&mut self, decision: &str, go: impl FnOnce(&mut Self)) {
        self.record.attempts += 1;
        let attempt = self.record.attempts;
        self.edit_current(|current| (current.attempt, current.quarantined) = (attempt, false));
        self.decided(decision);
        go(self);
        self.memory.point.blind = !self.live();
    }

    fn waive(&mut self, held: Held, reason: &str) {
        let reason = Text::redacted(reason);
        let mut findings = Vec::new();
        for excuse in held.excuses {
            match excuse {
                Excuse::Fault(fault) => {
                    let (id, object) = (fault.key.id.clone(), fault.key.subject.to_string());
                    findings.push(format!("{id}:{object}"));
                    let waiver = Waiver { id, object: Some(object.into()), reason: reason.clone(), until: None };
                    if !self.record.waivers.contains(&waiver) {
                        self.record.waivers.push(waiver);
                    }
                    self.record.baseline.excuse(&[fault]);
                }
                Excuse::Storage(object) => _ = self.record.baseline.storage.insert(object),
                Excuse::OutOfService(node) => _ = self.record.baseline.out_of_service.insert(node),
                Excuse::Workload(workload) => self.edit_current(|current| _ = current.before.excused.insert(workload)),
                Excuse::Loss(consent) => _ = self.record.consents.insert(consent),
                Excuse::AttachedVolumes => self.edit_current(|current| current.before.volumes.clear()),
                Excuse::Task => self.edit_current(|current| current.task = TaskStatus::Waived),
                Excuse::Cures => self.record.hop.cures.clear(),
            }
        }
        let what = if findings.is_empty() { held.title } else { some_of(findings, 10) };
        self.emit(Happened::Waived { by: self.world.operator.clone(), what, reason });
    }

    /// Before its step has begun a node is put back at once; after, it is finished first. At a hold it stays as it is.
    pub(super) fn stop(&mut self) {
        self.memory.approved_ahead = 0;
        let held = self.memory.held.as_ref().map(|holding| holding.held.title.clone());
        let approved = self.record.current.as_ref().filter(|current| current.is_approved());
        let is_past_its_step = approved.is_some_and(|current| current.acted && !matches!(current.at, Point::Task(_)));
        if held.is_none() && !self.live() && is_past_its_step {
            // The current node may be why the API is away. The hold offers to retry it or roll it back.
            return self.hold(decide::api_away_hold(self.scene()));
        }
        let awaits_a_person = matches!(self.memory.point.task.state, Some(TaskState::WaitingFor(_)));
        let left_as_is = held
            .or_else(|| (!self.live()).then(|| "the API server is away".into()))
            .or_else(|| awaits_a_person.then(|| "the step is in other hands".into()));
        self.decided("stop");
        if let Some(why) = left_as_is {
            self.record.current.take_if(|current| !current.is_approved());
            let state = if_left(self.record, self.world.snapshot).map(|state| format!("; {state}")).unwrap_or_default();
            if self.record.closing.take().is_some() {
                return self.end(Ending::Stopped(why));
            }
            return self.begin_closing(Ending::Stopped(format!("{why}{state}")));
        }
        self.record.stopping = true;
        let current = self.record.current.as_ref();
        if current.is_some_and(|current| !current.acted && current.at != Point::ACT && current.leaving.is_none()) {
            self.leave_now(Leaving::Stop);
        }
    }

    pub(super) fn abandon(&mut self) {
        self.decided("abandon the run");
        (self.memory.held, self.record.held, self.record.closing) = (None, None, None);
        match self.record.current {
            Some(_) => self.leave_now(Leaving::Abandon),
            None => self.begin_closing(Ending::Abandoned),
        }
    }

    /// A task that may be running is waited out first.
    fn leave_now(&mut self, why: Leaving) {
        let Some(current) = &mut self.record.current else { return };
        let in_task = matches!(current.at, Point::Task(_)) && current.is_approved();
        let already_leaving = current.leaving.is_some() && current.at != Point::Return;
        let first = current.turn_to_leave(why);
        if !in_task && !already_leaving {
            self.enter(first);
        }
    }
}
