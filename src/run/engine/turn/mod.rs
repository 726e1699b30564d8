//! One call of [`advance`]: the only code that changes a run's record or its memory during a hop.

mod answers;
mod holds;
mod observe;
mod replies;
mod steps;

use super::decide::{self, marks, queue, reads, tasks};
use super::flow::{Change, Decision, DecisionInputs, Flow};
use super::volatile::Memory;
use super::{
    Effect, ExitReason, Input, Parked, Record, Reply, Request, RunState, Status, StepProgress, StepState, Surroundings,
    summarize,
};
use crate::model::Text;
use crate::run::{Ending, Event, EventKind};

/// A thousand nodes are not tainted all at once.
const MOST_WRITES: usize = 8;

struct Turn<'a> {
    record: &'a mut Record,
    memory: &'a mut Memory,
    world: &'a Surroundings<'a>,
    effects: Vec<Effect>,
}

/// Whether the input does no more than make room for the next steering taint. There is one for each node, and a look
/// at the whole cluster after each would cost the square of its size.
pub fn only_steers(state: &RunState, input: &Input) -> bool {
    !state.memory.steering_due.is_empty()
        && matches!(input, Input::Reply(request, Reply::Done) if request.is_steering())
}

pub fn advance(state: &mut RunState, world: &Surroundings, input: Input) -> Vec<Effect> {
    if state.record.ending.is_some() {
        return Vec::new();
    }
    let only_steers = only_steers(state, &input);
    let mut turn = Turn { record: &mut state.record, memory: &mut state.memory, world, effects: Vec::new() };
    if only_steers && let Input::Reply(request, reply) = input {
        turn.take_reply(request, reply);
        turn.steer_on();
        return turn.effects;
    }
    turn.memory.steering_due.clear();
    turn.observe();
    match input {
        Input::Look => {}
        Input::Answer { question, answer } => turn.answer(question, answer),
        Input::Steer(steering) => turn.steer(steering),
        Input::Stop => turn.stop(),
        Input::Abandon => turn.abandon(),
        Input::Reply(request, reply) => turn.take_reply(request, reply),
        Input::JournalFailed(why) => turn.hold_for_journal(why),
        Input::LeaseLost { to } => {
            turn.end(Ending::TakenOver(to.to_string()));
            return turn.effects;
        }
    }
    while turn.proceed() {}
    if turn.record.ending.is_none() {
        turn.keep_up();
        turn.update_question();
    }
    turn.effects
}

impl Turn<'_> {
    fn inputs(&self) -> DecisionInputs<'_> {
        DecisionInputs { record: self.record, memory: self.memory, world: self.world }
    }

    fn live(&self) -> bool {
        self.world.link.is_live()
    }

    fn edit_current(&mut self, edit: impl FnOnce(&mut StepProgress)) {
        if let Some(current) = &mut self.record.current {
            edit(current);
        }
    }

    /// Takes one step forward, and says whether there may be another.
    fn proceed(&mut self) -> bool {
        if self.memory.held.is_some() && self.record.ending.is_none() {
            self.show_hold_when_ready();
            return false;
        }
        self.memory.held_before &= !self.live();
        self.forecast_drain();
        match self.record.status() {
            Status::Ended { .. } | Status::Held(_) => false,
            Status::Closing(ending) => self.close(ending.clone()),
            Status::BetweenSteps => self.start_next(),
            Status::InStep(current) => {
                let decision = decide::decide_state(self.inputs(), current);
                self.carry_out(decision)
            }
        }
    }

    /// Says whether there may be more to do in this turn.
    fn carry_out(&mut self, Decision { changes, flow }: Decision) -> bool {
        changes.into_iter().for_each(|change| self.apply(change));
        match flow {
            Flow::Next => self.go_on(),
            Flow::GoTo(state) => self.enter(state),
            Flow::Done(safe) => self.finish(safe),
            Flow::Leave(why) => self.leave(why),
            stay => return self.stay(stay),
        }
        true
    }

    /// Applies a flow that does not move on, and says whether it has led to a hold or towards one.
    fn stay(&mut self, flow: Flow) -> bool {
        let had_reason = self.memory.reason.is_some();
        match flow {
            Flow::Wait(waiting) => {
                self.memory.state.went_well = self.memory.clocks.live;
                self.wait(waiting, self.memory.state.since);
            }
            Flow::NotYet(waiting) => self.wait(waiting, self.memory.state.went_well),
            Flow::Hold(held) => self.hold(held),
            _ => (self.memory.wait, self.memory.approved_ahead) = (None, 0),
        }
        self.memory.held.is_some() || (self.memory.reason.is_some() && !had_reason)
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Ask(request) => self.ask(request),
            Change::Note(text) => self.note(text),
            Change::Unchecked(what) => self.unchecked(what),
            Change::Result(lines) => self.emit(EventKind::Result { lines }),
            Change::ApprovalPrompt(approval) => self.memory.step.approval = Some((approval, self.world.clock)),
            Change::ApproveAhead(approval) => {
                self.memory.approved_ahead -= 1;
                self.approve(&approval, true);
            }
            Change::DropStep => {
                if let Some(current) = &self.record.current {
                    self.record.hop.done.entry(current.step.id.clone()).or_default();
                }
            }
            Change::Acted => self.note_act(),
            Change::Task(status) => self.edit_current(|current| current.task = status),
            Change::Group(name) => self.edit_current(|current| current.step.group = Some(name)),
            Change::Successor(name) => self.edit_current(|current| current.successor = Some(name)),
            Change::Verified(safe) => self.verified(safe),
            Change::KeepCordoned => self.park(),
            Change::Steady => self.memory.state.steady = Some(self.memory.steady_since()),
            Change::NoLongerSteady => self.memory.state.steady = None,
            Change::DeadlineFrom(since) => self.memory.state.since = since,
        }
    }

    /// Asks for the marks that are due, and for fresh evidence.
    fn keep_up(&mut self) {
        if !self.live() {
            return;
        }
        if self.memory.queue.is_none() {
            let current = self.record.current.as_ref().map(|current| &current.step.id);
            let steps = queue::steps_left(self.record, self.world).into_iter().filter(|step| Some(&step.id) != current);
            self.memory.queue = Some(steps.collect());
        }
        for request in [reads::due(self.inputs()), reads::leftovers(self.inputs())].concat() {
            self.ask(request);
        }
        if let Some(task) = tasks::fetch_ahead(self.inputs()) {
            self.memory.step.has_fetched_ahead = true;
            self.note(format!("meanwhile, downloading on {}", task.step.host().map(|it| it.name).unwrap_or_default()));
            self.ask(Request::FetchAhead { task });
        }
        for request in marks::changes_due(self.inputs()) {
            if request.is_steering() {
                self.memory.steering_due.push_back(request);
            } else if self.memory.requests.marks_under_way() < MOST_WRITES {
                self.ask(request);
            }
        }
        self.steer_on();
    }

    /// One write is left free, so that no other mark waits behind a thousand taints.
    fn steer_on(&mut self) {
        while self.memory.requests.marks_under_way() < MOST_WRITES - 1
            && let Some(request) = self.memory.steering_due.pop_front()
        {
            self.ask(request);
        }
    }

    fn close(&mut self, ending: Ending) -> bool {
        if ending == Ending::Abandoned && self.live() && self.inspect_a_parked_node() {
            return true;
        }
        // A stop must work with the API unreachable. What is left then stays on record, for a resume or an abandon.
        let can_wait = self.live() || !matches!(ending, Ending::Stopped(_));
        let inputs = self.inputs();
        let flow = if self.live() { marks::tidied(inputs) } else { decide::await_api(inputs) };
        match flow {
            not_yet @ (Flow::Wait(_) | Flow::Hold(_)) if can_wait => return self.stay(not_yet),
            _ => self.end(ending),
        }
        false
    }

    /// Before a run is given up, each node that it keeps cordoned has its chance to show that it is sound.
    fn inspect_a_parked_node(&mut self) -> bool {
        let due = self.record.parked.iter().find(|(_, parked)| **parked == Parked::Due);
        let Some(name) = due.map(|(name, _)| name.clone()) else { return false };
        self.record.parked.remove(&name);
        if self.reopen(&name) {
            self.record.closing = None;
            self.edit_current(|current| current.leaving = Some(ExitReason::Abandon));
            self.enter(StepState::Return);
        }
        true
    }

    fn begin_closing(&mut self, ending: Ending) {
        self.record.closing = Some(ending);
        self.memory.held = None;
        self.memory.start_state();
    }

    fn end(&mut self, ending: Ending) {
        self.record.closing = None;
        self.record.ending = Some(ending.clone());
        self.memory.wait = None;
        self.memory.question = None;
        let cluster = summarize(self.world.snapshot, &self.world.diagnosis.findings);
        let is_cordoned = |name: &&Text| self.world.snapshot.node(name).is_some_and(|node| node.is_cordoned());
        let left_cordoned = self.record.parked.keys().filter(is_cordoned).cloned().collect();
        self.emit(EventKind::Ended { ending, cluster, left_cordoned });
    }

    fn emit(&mut self, what: EventKind) {
        let about = self.record.current.as_ref();
        let (step, node) = about.map(|current| (current.step.id.clone(), current.node_name().cloned())).unzip();
        self.effects.push(Effect::Emit(Box::new(Event { at: self.world.wall, step, node: node.flatten(), what })));
    }

    /// Says something once for the current step.
    fn note(&mut self, text: String) {
        if self.memory.step.noted.insert(text.clone()) {
            self.emit(EventKind::Note { text });
        }
    }

    fn unchecked(&mut self, what: String) {
        if self.memory.step.noted.insert(what.clone()) {
            self.emit(EventKind::Unchecked { what });
        }
    }

    /// Makes a request unless the same one is under way or is waiting to be tried again.
    fn ask(&mut self, request: Request) {
        if self.memory.requests.begin(request.topic(), self.world.clock) {
            if request.sets() == Some(true) {
                self.memory.may_be_set.insert(request.topic());
            }
            self.memory.state.has_asked |= matches!(request, Request::Start { .. });
            self.effects.push(Effect::Ask(request));
        }
    }
}
