//! What the deciding parts of the engine read, and what they hand back.

use std::time::Duration;

use super::memory::Memory;
use super::{Leaving, Point, Record, Request, TaskStatus, World};
use crate::checks::Fault;
use crate::model::{ObjectRef, Text};
use crate::run::{Card, Consent, Hold, HoldCause};

/// The run and its world at one moment. Nothing can be changed through it.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub record: &'a Record,
    pub memory: &'a Memory,
    pub world: &'a World<'a>,
}

impl Scene<'_> {
    pub fn live(&self) -> bool {
        self.world.link.is_live()
    }
}

/// What a look at the current point comes to.
pub struct Decision {
    pub changes: Vec<Change>,
    pub flow: Flow,
}

pub enum Flow {
    Next,
    GoTo(Point),
    /// The step is given up.
    Leave(Leaving),
    Wait(Waiting),
    Hold(Held),
    /// A card is up.
    Ask,
}

pub enum Change {
    /// It is dropped if the same request is under way or is waiting to be tried again.
    Ask(Request),
    /// It is said once for the current step.
    Note(String),
    Result(Vec<Text>),
    Card(Box<Card>),
    ApproveAhead(Box<Card>),
    /// The step counts as done without having run.
    DropStep,
    Acted,
    Task(TaskStatus),
    Successor(Text),
    NotAwaited(ObjectRef),
    Steady(Option<(Duration, u64)>),
    /// The point's deadline counts from this time on the live clock.
    DeadlineFrom(Duration),
}

impl Flow {
    pub fn with(self, changes: impl IntoIterator<Item = Change>) -> Decision {
        Decision { changes: changes.into_iter().collect(), flow: self }
    }
}

impl From<Flow> for Decision {
    fn from(flow: Flow) -> Self {
        flow.with([])
    }
}

impl Decision {
    /// The same, with other changes made first.
    pub fn after(self, earlier: impl IntoIterator<Item = Change>) -> Self {
        self.flow.with(earlier.into_iter().chain(self.changes))
    }
}

/// What a waiver accepts.
#[derive(Clone, Debug, PartialEq)]
pub enum Excuse {
    Fault(Fault),
    Storage(ObjectRef),
    OutOfService(Text),
    Workload(ObjectRef),
    Loss(Consent),
    AttachedVolumes,
    Task,
    Cures,
}

/// What is wrong, in words. It is the body of a wait, and of the hold that the wait may turn into.
#[derive(Clone, Debug)]
pub struct Held {
    pub cause: HoldCause,
    pub title: String,
    pub output: Vec<Text>,
    pub details: Vec<String>,
    pub advice: String,
    /// Empty if it cannot be waived.
    pub excuses: Vec<Excuse>,
}

impl Held {
    pub fn new(cause: HoldCause, title: impl Into<String>) -> Self {
        Self {
            cause,
            title: title.into(),
            output: Vec::new(),
            details: Vec::new(),
            advice: String::new(),
            excuses: Vec::new(),
        }
    }

    pub fn output(self, output: Vec<Text>) -> Self {
        Self { output, ..self }
    }

    pub fn details(self, details: impl IntoIterator<Item = String>) -> Self {
        Self { details: details.into_iter().collect(), ..self }
    }

    pub fn advice(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    pub fn waivable(self, excuses: impl IntoIterator<Item = Excuse>) -> Self {
        Self { excuses: excuses.into_iter().collect(), ..self }
    }

    /// A wait for what the title names.
    pub fn within(self, limit: Duration) -> Waiting {
        Waiting { held: self, limit: Some(limit) }
    }

    pub fn shown(&self, node: Option<&Text>) -> Hold {
        let Self { cause, title, output, details, advice, .. } = self.clone();
        Hold { node: node.cloned(), cause: Some(cause), title, output, details, advice }
    }
}

#[derive(Clone, Debug)]
pub struct Waiting {
    /// Its title completes "waiting for".
    pub held: Held,
    /// `None` only while a person is awaited.
    pub limit: Option<Duration>,
}

pub fn cut_short(lines: &mut Vec<String>, most: usize) {
    if lines.len() > most {
        let more = lines.drain(most..).count();
        lines.push(format!("and {more} more"));
    }
}
