//! What the operator may answer, and what each answer does.

use super::card::{asks_more, can_keep_pods};
use super::holds::{Cause, Held};
use super::queue::are_peers;
use super::{Current, Effect, Leaving, Point, TaskStatus, Turn};
use crate::checks::{self, Waiver};
use crate::drivers::{Proof, Stage, TaskState};
use crate::model::text::some_of;
use crate::model::{Role, Text};
use crate::run::{Answer, Asked, Choice, Ending, Happened, Question};

impl Turn<'_> {
    fn card_choices(&self, current: &Current) -> Vec<Choice> {
        let has_peer = self.memory.queue.iter().flatten().any(|step| are_peers(step, &current.step));
        let can_keep = can_keep_pods(current) && !current.before.skip_drain && self.live();
        offered([
            (Choice::Approve, self.live()),
            (Choice::ApproveNext, self.live() && has_peer && current.role() == Some(Role::Worker)),
            (Choice::Defer, self.live() && has_peer),
            (Choice::SkipDrain, can_keep),
            (Choice::Keep, can_keep),
            (Choice::Stop, true),
        ])
    }

    fn hold_choices(&self, cause: &Cause) -> Vec<Choice> {
        let Some(current) = self.record.current.as_ref().filter(|_| self.record.closing.is_none()) else {
            return offered([(Choice::CheckAgain, true), (Choice::Waive, self.can_waive(cause)), (Choice::Stop, true)]);
        };
        let at_rest = !matches!(cause, Cause::TaskRunning | Cause::Journal);
        let after_step = current.acted && current.leaving.is_none() && current.step.proof != Proof::Itself;
        let can_retry = at_rest && (*cause == Cause::TaskFailed || after_step);
        let can_leave = at_rest && self.live() && current.step.node.is_some();
        let in_drain = matches!(cause, Cause::Drain { .. }) && can_keep_pods(current);
        offered([
            (Choice::CheckAgain, true),
            (Choice::Retry, can_retry && self.live()),
            (Choice::RetryBlind, can_retry && !self.live()),
            (Choice::RollBack, at_rest && after_step && current.has(Stage::Rollback)),
            (Choice::Waive, self.can_waive(cause)),
            (Choice::SkipDrain, in_drain),
            (Choice::Keep, in_drain),
            (Choice::Defer, can_leave),
            (Choice::Park, self.live() && *cause != Cause::Journal && current.role() == Some(Role::Worker)),
            (Choice::Stop, true),
        ])
    }

    fn can_waive(&self, cause: &Cause) -> bool {
        match cause {
            Cause::Worse(faults) => faults.iter().all(|fault| checks::can_waive(&fault.key.id)),
            Cause::Drain { consents, last_replicas } => !consents.is_empty() || !last_replicas.is_empty(),
            Cause::NotBack(workloads) => !workloads.is_empty(),
            Cause::Storage(_) | Cause::OthersOut(_) | Cause::Detach => true,
            Cause::Uncured => self.world.diagnosis.findings.iter().all(|f| !f.cured || checks::can_waive(&f.id)),
            // A step that changes a node is never waived: only the cluster can say that it is done.
            Cause::TaskFailed => self.record.current.as_ref().is_some_and(|current| match current.at {
                Point::Task(Stage::Hook(_) | Stage::CleanUp) => true,
                _ => current.at == Point::ACT && current.step.proof == Proof::Itself,
            }),
            _ => false,
        }
    }

    pub(super) fn update_question(&mut self) {
        let asked = match (&self.memory.held, &self.record.current, &self.memory.step.card) {
            (Some(held), ..) if held.pending_since.is_none() => {
                Some((Asked::Hold(held.hold.clone()), self.hold_choices(&held.cause)))
            }
            (None, Some(current), Some((card, _))) if current.at == Point::Card && self.record.closing.is_none() => {
                Some((Asked::Card(card.clone()), self.card_choices(current)))
            }
            _ => None,
        };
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
        if let Err(why) = self.check_answer(&question.choices, &answer) {
            return self.effects.push(Effect::Refuse(why));
        }
        if answer == Answer::Stop {
            return self.stop();
        }
        let held = self.memory.held.take();
        let mut current = self.record.current.take();
        let next = match (&mut current, question.about, held) {
            (Some(current), Asked::Card(card), _) => self.answer_card(current, &card, answer),
            (current, _, Some(held)) => self.answer_hold(current.as_mut(), held, answer),
            _ => None,
        };
        if let Some((current, point)) = current.as_mut().zip(next) {
            self.enter(current, point);
        }
        self.record.current = current;
    }

    fn check_answer(&self, choices: &[Choice], answer: &Answer) -> Result<(), String> {
        let (choice, typed) = match answer {
            Answer::Approve => (Choice::Approve, None),
            Answer::ApproveNext(0) => return Err("give a number of workers above zero".into()),
            Answer::ApproveNext(_) => (Choice::ApproveNext, None),
            Answer::Defer => (Choice::Defer, None),
            Answer::Stop => (Choice::Stop, None),
            Answer::CheckAgain => (Choice::CheckAgain, None),
            Answer::Retry { .. } if self.live() => (Choice::Retry, None),
            Answer::Retry { typed } => (Choice::RetryBlind, Some(typed)),
            Answer::RollBack { typed } => (Choice::RollBack, Some(typed)),
            Answer::Waive { reason } if reason.trim().is_empty() => return Err("a waiver needs a reason".into()),
            Answer::Waive { .. } => (Choice::Waive, None),
            Answer::Park { typed } => (Choice::Park, Some(typed)),
            Answer::SkipDrain => (Choice::SkipDrain, None),
            Answer::Keep(_) => (Choice::Keep, None),
        };
        if !choices.contains(&choice) {
            return Err(
                if self.live() { "that is not possible here" } else { "not until the API server is back" }.into()
            );
        }
        match (typed, self.record.current.as_ref().and_then(Current::subject)) {
            (Some(typed), Some(node)) if *node != typed.trim() => {
                Err(format!("that is not the node's name: type {node}"))
            }
            _ => Ok(()),
        }
    }

    fn decided(&mut self, current: Option<&Current>, decision: &str) {
        self.emit(current, Happened::Decided { by: self.world.operator.clone(), decision: decision.into() });
    }

    fn answer_card(&mut self, current: &mut Current, shown: &crate::run::Card, answer: Answer) -> Option<Point> {
        let workers = match answer {
            Answer::Approve => 1,
            Answer::ApproveNext(workers) => workers,
            other => {
                self.memory.step.card = None;
                return self.change_course(current, other);
            }
        };
        let card = self.make_card(current);
        if asks_more(&card, shown) {
            self.memory.step.card = Some((Box::new(card), self.world.clock));
            self.note(Some(current), "the node has changed since its card was drawn, so it is asked again".into());
            return None;
        }
        self.memory.approved_ahead = workers - 1;
        self.approve(current, &card, false);
        current.next_point()
    }

    fn answer_hold(&mut self, current: Option<&mut Current>, held: Held, answer: Answer) -> Option<Point> {
        self.record.held = None;
        self.memory.worse_since.clear();
        self.memory.start_point();
        let Some(current) = current else {
            if let Answer::Waive { reason } = answer {
                self.record.hop.cures.clear();
                self.waived(None, held.hold.title, &reason);
            }
            return None;
        };
        let next = match answer {
            Answer::CheckAgain => {
                self.decided(Some(current), "check again");
                // The task's output is read again from its start.
                self.memory.step.output.retain(|_| !matches!(current.at, Point::Task(_)));
                (held.cause == Cause::Uncordoned).then_some(Point::Cordon)
            }
            Answer::Waive { reason } => {
                self.waive(current, held, &reason);
                None
            }
            other => return self.change_course(current, other),
        };
        // A node that was cordoned again goes back in service only through its verification.
        next.or((current.quarantined && current.has_reached(Point::Uncordon)).then_some(Point::Verify))
    }

    fn change_course(&mut self, current: &mut Current, answer: Answer) -> Option<Point> {
        let (decision, next) = match answer {
            Answer::Defer => ("defer the node", Some(self.leave(current, Leaving::Defer))),
            Answer::Park { .. } => ("park the node, cordoned", Some(self.leave(current, Leaving::Park))),
            Answer::RollBack { .. } | Answer::Retry { .. } => {
                self.record.attempts += 1;
                current.attempt = self.record.attempts;
                let (decision, point) = match (answer, current.at) {
                    (Answer::RollBack { .. }, _) => ("roll the node back", self.leave(current, Leaving::RollBack)),
                    (_, Point::Task(stage)) => ("retry", Point::Task(stage)),
                    // Pods may have come since the node was uncordoned.
                    _ if self.live() && current.has_reached(Point::Uncordon) => ("retry the step", Point::Cordon),
                    _ => ("retry the step", Point::ACT),
                };
                self.decided(Some(current), decision);
                self.enter(current, point);
                current.quarantined = false;
                self.memory.point.blind = !self.live();
                return None;
            }
            Answer::SkipDrain => {
                let next = (current.at == Point::Drain).then_some(Point::Cordon);
                current.before.skip_drain = true;
                ("leave the node's pods running", next)
            }
            Answer::Keep(selector) => {
                self.record.request.drain.keep.push(selector);
                ("leave some pods running", None)
            }
            _ => return None,
        };
        self.decided(Some(current), decision);
        next
    }

    fn waive(&mut self, current: &mut Current, held: Held, reason: &str) {
        let mut what = held.hold.title;
        let baseline = &mut self.record.baseline;
        match held.cause {
            Cause::Worse(faults) => {
                baseline.excuse(&faults);
                what = some_of(faults.iter().map(|fault| format!("{}:{}", fault.key.id, fault.key.subject)), 10);
                self.record.waivers.extend(faults.iter().map(|fault| Waiver {
                    id: fault.key.id.clone(),
                    object: Some(fault.key.subject.to_string().into()),
                    reason: Text::redacted(reason),
                    until: None,
                }));
                self.record.waivers.dedup();
            }
            Cause::Storage(objects) => baseline.storage.extend(objects),
            Cause::OthersOut(nodes) => baseline.out_of_service.extend(nodes),
            Cause::NotBack(workloads) => current.before.excused.extend(workloads),
            Cause::Drain { consents, last_replicas } => {
                self.record.consents.extend(consents);
                current.before.excused.extend(last_replicas);
            }
            Cause::Detach => current.before.volumes.clear(),
            _ => current.task = TaskStatus::Waived,
        }
        self.waived(Some(current), what, reason);
    }

    fn waived(&mut self, current: Option<&Current>, what: String, reason: &str) {
        self.emit(current, Happened::Waived { by: self.world.operator.clone(), what, reason: Text::redacted(reason) });
    }

    /// Before its step has begun a node is put back at once; after, it is finished first. At a hold it stays as it is.
    pub(super) fn stop(&mut self) {
        self.memory.approved_ahead = 0;
        let held = self.memory.held.as_ref().map(|held| held.hold.title.clone());
        let in_hand = self.record.current.as_ref().filter(|current| current.is_approved());
        if held.is_none()
            && !self.live()
            && in_hand.is_some_and(|current| current.acted && !matches!(current.at, Point::Task(_)))
        {
            // The node in hand may be why the API is away. The hold offers to retry it or roll it back.
            return self.hold(self.api_away_hold());
        }
        let awaits_a_person = matches!(self.memory.point.task.state, Some(TaskState::WaitingFor(_)));
        let left_as_is = held
            .or_else(|| (!self.live()).then(|| "the API server is away".into()))
            .or_else(|| awaits_a_person.then(|| "the step is in other hands".into()));
        self.decided(None, "stop");
        if let Some(why) = left_as_is {
            self.record.current.take_if(|current| !current.is_approved());
            let state = super::present::if_left(self.record, self.world.snapshot)
                .map(|state| format!("; {state}"))
                .unwrap_or_default();
            if self.record.closing.take().is_some() {
                return self.end(Ending::Stopped(why));
            }
            return self.begin_closing(Ending::Stopped(format!("{why}{state}")));
        }
        self.record.stopping = true;
        if self
            .record
            .current
            .as_ref()
            .is_some_and(|current| !current.acted && current.at != Point::ACT && current.leaving.is_none())
        {
            self.leave_now(Leaving::Stop);
        }
    }

    pub(super) fn abandon(&mut self) {
        self.decided(None, "abandon the run");
        self.memory.held = None;
        self.record.closing = None;
        match self.record.current {
            Some(_) => self.leave_now(Leaving::Abandon),
            None => self.begin_closing(Ending::Abandoned),
        }
    }

    /// A task that may be running is waited out first.
    fn leave_now(&mut self, why: Leaving) {
        if let Some(mut current) = self.record.current.take() {
            let in_task = matches!(current.at, Point::Task(_)) && current.is_approved();
            let already_leaving = current.leaving.is_some() && current.at != Point::Return;
            let first = self.leave(&mut current, why);
            if !in_task && !already_leaving {
                self.enter(&mut current, first);
            }
            self.record.current = Some(current);
        }
    }
}

fn offered<const N: usize>(choices: [(Choice, bool); N]) -> Vec<Choice> {
    choices.into_iter().filter_map(|(choice, applies)| applies.then_some(choice)).collect()
}
