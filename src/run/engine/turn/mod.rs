//! One call of [`advance`]: the only code that changes a run's record or its memory.

mod answers;
mod holds;
mod replies;
mod steps;

use super::decide::{self, marks, queue};
use super::flow::{Change, Decision, Flow, Scene};
use super::memory::Memory;
use super::{Current, Effect, Input, Record, Request, RunState, Status, World, census};
use crate::run::{Ending, Event, Happened};

/// A thousand nodes are not tainted all at once.
const MOST_WRITES: usize = 8;

struct Turn<'a> {
    record: &'a mut Record,
    memory: &'a mut Memory,
    world: &'a World<'a>,
    effects: Vec<Effect>,
}

pub fn advance(state: &mut RunState, world: &World, input: Input) -> Vec<Effect> {
    if state.record.ending.is_some() {
        return Vec::new();
    }
    state.memory.clocks.tick(world.clock, world.link);
    let mut turn = Turn { record: &mut state.record, memory: &mut state.memory, world, effects: Vec::new() };
    match input {
        Input::Look => {}
        Input::Answer { question, answer } => turn.answer(question, answer),
        Input::Stop => turn.stop(),
        Input::Abandon => turn.abandon(),
        Input::Reply(request, reply) => turn.take_reply(request, reply),
        Input::JournalFailed(why) => turn.hold_for_journal(why),
        Input::LeaseLost { to } => {
            turn.end(Ending::TakenOver(to.to_string()));
            return turn.effects;
        }
    }
    turn.watch_faults();
    while turn.proceed() {}
    if turn.record.ending.is_none() {
        turn.settle_marks();
        turn.update_question();
    }
    turn.effects
}

impl Turn<'_> {
    fn scene(&self) -> Scene<'_> {
        Scene { record: self.record, memory: self.memory, world: self.world }
    }

    fn live(&self) -> bool {
        self.world.link.is_live()
    }

    fn edit_current(&mut self, edit: impl FnOnce(&mut Current)) {
        if let Some(current) = &mut self.record.current {
            edit(current);
        }
    }

    fn watch_faults(&mut self) {
        if self.live() {
            self.record.baseline.improve(self.world);
            let now = self.memory.clocks.live;
            let since = |key| self.memory.worse_since.get(key).copied().unwrap_or(now);
            let worse = self.scene().worse().map(|fault| (fault.key.clone(), since(&fault.key))).collect();
            self.memory.worse_since = worse;
        } else {
            self.memory.step.saw_outage |= self.record.current.is_some();
            self.memory.point.steady = None;
        }
    }

    /// Takes one step forward, and says whether there may be another.
    fn proceed(&mut self) -> bool {
        if self.memory.held.is_some() && self.record.ending.is_none() {
            self.show_hold_when_ready();
            return false;
        }
        self.memory.held_before &= !self.live();
        match self.record.status() {
            Status::Ended { .. } | Status::Held(_) => false,
            Status::Closing(ending) => self.close(ending.clone()),
            Status::BetweenSteps => self.start_next(),
            Status::InStep(current) => {
                let decision = decide::look_at_point(self.scene(), current);
                self.carry_out(decision)
            }
        }
    }

    /// Says whether there may be more to do in this turn.
    fn carry_out(&mut self, Decision { changes, flow }: Decision) -> bool {
        changes.into_iter().for_each(|change| self.apply(change));
        match flow {
            Flow::Next => self.go_on(),
            Flow::GoTo(point) => self.enter(point),
            Flow::Leave(why) => self.leave(why),
            stay => return self.stay(stay),
        }
        true
    }

    /// Applies a flow that does not move on, and says whether the run now holds.
    fn stay(&mut self, flow: Flow) -> bool {
        match flow {
            Flow::Wait(waiting) => self.wait(waiting),
            Flow::Hold(held) => self.hold(held),
            _ => (self.memory.wait, self.memory.approved_ahead) = (None, 0),
        }
        self.memory.held.is_some()
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Ask(request) => self.ask(request),
            Change::Note(text) => self.note(text),
            Change::Result(lines) => self.emit(Happened::Result { lines }),
            Change::Card(card) => self.memory.step.card = Some((card, self.world.clock)),
            Change::ApproveAhead(card) => {
                self.memory.approved_ahead -= 1;
                self.approve(&card, true);
            }
            Change::DropStep => {
                if let Some(current) = &self.record.current {
                    self.record.hop.done.entry(current.step.id.clone()).or_default();
                }
            }
            Change::Acted => self.edit_current(|current| current.acted = true),
            Change::Task(status) => self.edit_current(|current| current.task = status),
            Change::Successor(name) => self.edit_current(|current| current.successor = Some(name)),
            Change::NotAwaited(workload) => self.edit_current(|current| _ = current.before.excused.insert(workload)),
            Change::Steady(steady) => self.memory.point.steady = steady,
            Change::DeadlineFrom(since) => self.memory.point.since = since,
        }
    }

    fn settle_marks(&mut self) {
        if !self.live() {
            return;
        }
        if self.memory.queue.is_none() {
            let current = self.record.current.as_ref().map(|current| &current.step.id);
            let steps = queue::steps_left(self.record, self.world).into_iter().filter(|step| Some(&step.id) != current);
            self.memory.queue = Some(steps.collect());
        }
        for request in marks::changes_due(self.scene()) {
            if self.memory.requests.marks_under_way() >= MOST_WRITES {
                break;
            }
            self.ask(request);
        }
    }

    fn close(&mut self, ending: Ending) -> bool {
        // A stop must work with the API away. What is left then stays on record, for a resume or an abandon.
        let can_wait = self.live() || !matches!(ending, Ending::Stopped(_));
        let scene = self.scene();
        let flow = if self.live() { marks::settled(scene, "our marks to come off") } else { decide::await_api(scene) };
        match flow {
            not_yet @ (Flow::Wait(_) | Flow::Hold(_)) if can_wait => return self.stay(not_yet),
            _ => self.end(ending),
        }
        false
    }

    fn begin_closing(&mut self, ending: Ending) {
        self.record.closing = Some(ending);
        self.memory.held = None;
        self.memory.start_point();
    }

    fn end(&mut self, ending: Ending) {
        self.record.closing = None;
        self.record.ending = Some(ending.clone());
        (self.memory.wait, self.memory.question) = (None, None);
        let cluster = census(self.world.snapshot, &self.world.diagnosis.findings);
        self.emit(Happened::Ended { ending, cluster });
    }

    fn emit(&mut self, what: Happened) {
        let about = self.record.current.as_ref();
        let (step, node) = about.map(|current| (current.step.id.clone(), current.node_name().cloned())).unzip();
        self.effects.push(Effect::Emit(Box::new(Event { at: self.world.wall, step, node: node.flatten(), what })));
    }

    /// Says something once for the current step.
    fn note(&mut self, text: String) {
        if self.memory.step.noted.insert(text.clone()) {
            self.emit(Happened::Note { text });
        }
    }

    /// Makes a request unless the same one is under way or is waiting to be tried again.
    fn ask(&mut self, request: Request) {
        if self.memory.requests.begin(request.topic(), self.world.clock) {
            if request.sets() == Some(true) {
                self.memory.may_be_set.insert(request.topic());
            }
            self.effects.push(Effect::Ask(request));
        }
    }
}
