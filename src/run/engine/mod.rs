//! The state machine of a run. It does no IO: time and the cluster come in, and effects go out.
//!
//! Every turn looks at the cluster afresh and asks for what is still missing, so any request may be lost or repeated,
//! and a run that was killed goes on from its [`Record`] alone.

mod answers;
mod card;
mod clearance;
mod drain;
mod gate;
mod holds;
mod marks;
mod memory;
mod points;
mod present;
mod queue;
mod record;
mod resume;
mod tasks;
mod verify;

pub use card::consents_needed;
pub use gate::Baseline;
pub use memory::Memory;
pub use present::present;
pub use queue::{in_bound, refusal};
pub use record::*;
pub use resume::{Resumption, changes, new_blockers};

use std::time::Duration;

use serde::Serialize;

use self::holds::{Cause, Held, Waiting};
use super::{Answer, Census, Ending, Event, Happened, Policy};
use crate::checks::{Diagnosis, UnhealthyStorage};
use crate::cluster::{Eviction, Link};
use crate::drivers::{Driver, Progress, Task};
use crate::model::{Key, Mark, Snapshot, Text, Timestamp};

pub struct RunState {
    pub record: Record,
    memory: Memory,
}

/// Everything outside the run, as it is now.
pub struct World<'a> {
    pub snapshot: &'a Snapshot,
    pub link: &'a Link,
    pub diagnosis: &'a Diagnosis,
    pub storage: &'a [UnhealthyStorage],
    pub system_namespaces: &'a [Text],
    pub policy: &'a Policy,
    /// Only its methods that do no IO are called.
    pub driver: &'a dyn Driver,
    pub operator: &'a Text,
    /// A clock that only moves forward.
    pub clock: Duration,
    /// The operator's time of day, for events and `--until`.
    pub wall: Timestamp,
}

#[derive(Clone, Debug)]
pub enum Input {
    /// Time has passed or the cluster has changed.
    Look,
    Answer {
        question: u64,
        answer: Answer,
    },
    Stop,
    Abandon,
    Reply(Request, Reply),
    JournalFailed(String),
    LeaseLost {
        to: Text,
    },
}

#[derive(Clone, Debug)]
pub enum Effect {
    Emit(Box<Event>),
    /// Each is answered by one [`Input::Reply`].
    Ask(Request),
    /// The operator's answer was not taken, for this reason.
    Refuse(String),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Request {
    Mark {
        node: Text,
        mark: Mark,
        on: bool,
    },
    KuredLock {
        daemon_set: Key,
        on: bool,
    },
    Evict {
        pod: Key,
        uid: Text,
    },
    /// A blind start was confirmed with the API away, so it goes ahead even if the Lease cannot be renewed.
    Start {
        #[serde(serialize_with = "task_id")]
        task: Box<Task>,
        blind: bool,
    },
    Poll {
        #[serde(serialize_with = "task_id")]
        task: Box<Task>,
        offset: u64,
    },
    Heartbeat {
        node: Text,
    },
}

fn task_id<S: serde::Serializer>(task: &Task, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&task.id)
}

impl Request {
    /// The object and its mark, `None` standing for kured's lock, and whether the request sets it.
    fn mark(&self) -> Option<((Text, Option<Mark>), bool)> {
        match self {
            Self::Mark { node, mark, on } => Some(((node.clone(), Some(*mark)), *on)),
            Self::KuredLock { daemon_set, on } => Some(((daemon_set.name.clone(), None), *on)),
            _ => None,
        }
    }

    pub fn changes_something(&self) -> bool {
        !matches!(self, Self::Poll { .. } | Self::Heartbeat { .. })
    }
}

#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    Eviction(Eviction),
    Progress(Progress),
    Heartbeat(Option<Text>),
    /// It may or may not have happened.
    Failed(Text),
}

/// What a look at the point in hand comes to.
enum Flow {
    Next,
    GoTo(Point),
    Wait(Waiting),
    Hold(Held),
    /// A card is up.
    Ask,
}

/// One call of [`advance`].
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
    while turn.record.ending.is_none() && turn.proceed() {}
    if turn.record.ending.is_none() {
        turn.settle_marks();
        turn.update_question();
    }
    turn.effects
}

impl RunState {
    pub fn new(record: Record) -> Self {
        Self { record, memory: Memory::default() }
    }
}

pub fn census(snapshot: &Snapshot, findings: &[crate::checks::Finding]) -> Census {
    let versions =
        snapshot.nodes.iter().map(|node| (node.name().clone(), node.status.node_info.kubelet_version.clone()));
    Census { versions: versions.collect(), findings: findings.to_vec() }
}

impl Turn<'_> {
    fn live(&self) -> bool {
        self.world.link.is_live()
    }

    /// Takes one step forward, and says whether there may be another.
    fn proceed(&mut self) -> bool {
        if self.memory.held.is_some() {
            self.show_hold_when_ready();
            return false;
        }
        self.memory.held_before &= !self.live();
        if let Some(ending) = self.record.closing.clone() {
            return self.close(ending);
        }
        let Some(mut current) = self.record.current.take() else {
            return self.take_up_next();
        };
        let flow = self.look_at_point(&mut current);
        let next = match flow {
            Flow::Next => current.next_point(),
            Flow::GoTo(point) => Some(point),
            stay => {
                self.record.current = Some(current);
                return self.stay(stay);
            }
        };
        match next {
            Some(point) => {
                self.enter(&mut current, point);
                self.record.current = Some(current);
            }
            None => self.put_down(current),
        }
        true
    }

    /// Applies a flow that does not move on, and says whether the run now holds.
    fn stay(&mut self, flow: Flow) -> bool {
        match flow {
            Flow::Wait(waiting) => self.wait(waiting),
            Flow::Hold(held) => self.hold(held),
            _ => self.memory.wait = None,
        }
        self.memory.held.is_some()
    }

    fn close(&mut self, ending: Ending) -> bool {
        // A stop must work with the API away. What is left then stays on record, for a resume or an abandon.
        let can_wait = self.live() || !matches!(ending, Ending::Stopped(_));
        match if self.live() {
            self.marks_settled(self.record.current.as_ref(), "our marks to come off")
        } else {
            self.await_api()
        } {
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
        self.emit(None, Happened::Ended { ending, cluster });
    }

    fn await_api(&self) -> Flow {
        if self.memory.held_before && matches!(self.world.link, Link::Stale { .. }) {
            return Flow::Hold(self.api_away_hold());
        }
        Flow::Wait(Waiting::new(Cause::ApiAway, "the API server to answer", self.world.policy.outage_timeout))
    }

    fn emit(&mut self, about: Option<&Current>, what: Happened) {
        let about = about.or(self.record.current.as_ref());
        let (step, node) = about.map(|current| (current.step.id.clone(), current.node_name().cloned())).unzip();
        self.effects.push(Effect::Emit(Box::new(Event { at: self.world.wall, step, node: node.flatten(), what })));
    }

    /// Says something once for the step in hand.
    fn note(&mut self, about: Option<&Current>, text: String) {
        if self.memory.step.noted.insert(text.clone()) {
            self.emit(about, Happened::Note { text });
        }
    }

    /// Makes a request unless the same one is under way or is waiting to be tried again.
    fn ask(&mut self, request: Request) {
        if self.memory.requests.begin(&request, self.world.clock) {
            self.memory.may_be_set.extend(request.mark().filter(|(_, on)| *on).map(|(mark, _)| mark));
            self.effects.push(Effect::Ask(request));
        }
    }

    fn take_reply(&mut self, request: Request, reply: Reply) {
        self.memory.requests.finish(&request, &reply, self.world.clock);
        match (request, reply) {
            (Request::Evict { pod, uid }, Reply::Eviction(result)) => self.eviction_answered(pod, uid, result),
            (Request::Heartbeat { node }, Reply::Heartbeat(value)) => self.memory.point.heartbeat.see(&node, value),
            (Request::Start { task, .. }, reply) => self.task_answered(&task, reply, false),
            (Request::Poll { task, .. }, reply) => self.task_answered(&task, reply, true),
            (request, Reply::Done) => {
                if let Some((mark, false)) = request.mark() {
                    self.memory.may_be_set.remove(&mark);
                }
            }
            _ => {}
        }
    }
}
