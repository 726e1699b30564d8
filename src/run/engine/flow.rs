//! What the deciding parts of the engine read, and what they hand back.

use std::time::Duration;

use super::judge::{JudgeInputs, Safe};
use super::trouble::{HoldDraft, Waiting};
use super::volatile::Memory;
use super::{ExitReason, Record, Request, StepState, Surroundings, TaskStatus};
use crate::model::Text;
use crate::run::ApprovalPrompt;

/// The run and its world at one moment. Nothing can be changed through it.
#[derive(Clone, Copy)]
pub struct DecisionInputs<'a> {
    pub record: &'a Record,
    pub memory: &'a Memory,
    pub world: &'a Surroundings<'a>,
}

impl<'a> DecisionInputs<'a> {
    pub fn live(&self) -> bool {
        self.world.link.is_live()
    }

    pub fn for_judge(&self) -> JudgeInputs<'a> {
        JudgeInputs::new(self.record, &self.memory.evidence, self.world)
    }
}

/// What a look at the current state comes to.
pub struct Decision {
    pub changes: Vec<Change>,
    pub flow: Flow,
}

pub enum Flow {
    Next,
    GoTo(StepState),
    Done(Safe),
    /// The step is given up.
    Leave(ExitReason),
    Wait(Waiting),
    /// The judge's "not yet". Its deadline counts from when the state last went well, however long it has lasted.
    NotYet(Waiting),
    Hold(HoldDraft),
    /// An approval prompt is up.
    Ask,
}

pub enum Change {
    /// It is dropped if the same request is under way or is waiting to be tried again.
    Ask(Request),
    /// It is said once for the current step.
    Note(String),
    /// The same, for something that the report lists as not checked.
    Unchecked(String),
    Result(Vec<Text>),
    ApprovalPrompt(Box<ApprovalPrompt>),
    ApproveAhead(Box<ApprovalPrompt>),
    /// The step counts as done without having run.
    DropStep,
    Acted,
    Task(TaskStatus),
    /// The group that the successor has to join.
    Group(Text),
    Successor(Text),
    /// The node has been found sound, and may return to service.
    Verified(Safe),
    /// The node has not, and the run is given up.
    KeepCordoned,
    /// What has to last, such as the soak, begins now unless it has begun.
    Steady,
    NoLongerSteady,
    /// The state's deadline counts from this time on the live clock.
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
