//! What is wrong, in words: the body of a wait, and of the hold that it may turn into.

use std::collections::BTreeSet;
use std::time::Duration;

use super::StepProgress;
use crate::checks::{Fault, Id, StorageState};
use crate::model::{ObjectRef, Text, TrafficCheck};
use crate::run::{Consent, Hold, HoldCause};

const MOST_WORKLOADS: usize = 20;

/// What a waiver accepts.
#[derive(Clone, Debug, PartialEq)]
pub enum Waivable {
    Fault(Fault),
    /// One of the preflight's, by its id and objects.
    Finding(Id, Vec<ObjectRef>),
    Storage(ObjectRef, StorageState),
    OutOfService(Text),
    Down(Text),
    /// A workload as short of sound pods as it is now. A DaemonSet's is for one node.
    Pods(ObjectRef, Option<Text>),
    Traffic(TrafficCheck),
    Loss(Consent),
    /// A drain that is forecast not to finish.
    Forecast,
    SchedulingState(Text),
    AttachedVolumes,
    Task,
    /// The current node, which has been deleted.
    Gone,
    LostNodes,
    Unresolved,
}

/// Where the cause of a hold lies, which decides what is done at it and what is offered.
#[derive(Clone, Debug, PartialEq)]
pub enum Blame {
    /// With the current step: its drain, its task, its proof.
    Step,
    /// With a node that the run has changed. It is taken out of service.
    Node(Text),
    Elsewhere,
}

#[derive(Clone, Debug)]
pub struct HoldDraft {
    pub cause: HoldCause,
    pub blame: Blame,
    pub title: String,
    pub output: Vec<Text>,
    pub details: Vec<String>,
    pub advice: String,
    /// Empty if it cannot be waived.
    pub waivables: Vec<Waivable>,
}

impl HoldDraft {
    pub fn new(cause: HoldCause, title: impl Into<String>) -> Self {
        Self {
            cause,
            blame: Blame::Step,
            title: title.into(),
            output: Vec::new(),
            details: Vec::new(),
            advice: String::new(),
            waivables: Vec::new(),
        }
    }

    pub fn blame(self, blame: Blame) -> Self {
        Self { blame, ..self }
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

    pub fn waivable(self, waivables: impl IntoIterator<Item = Waivable>) -> Self {
        Self { waivables: waivables.into_iter().collect(), ..self }
    }

    /// A wait for what the title names.
    pub fn within(self, limit: Duration) -> Waiting {
        Waiting { held: self, limit: Some(limit), kind: WaitKind::Awaited, countdown: None }
    }

    /// Whether the cause lies with this step or its node.
    pub fn is_about(&self, current: &StepProgress) -> bool {
        match &self.blame {
            Blame::Step => true,
            Blame::Node(node) => current.subject() == Some(node),
            Blame::Elsewhere => false,
        }
    }

    pub fn shown(&self, node: Option<&Text>) -> Hold {
        let Self { cause, title, output, details, advice, .. } = self.clone();
        let workloads = self.waivables.iter().filter_map(|waivable| match waivable {
            Waivable::Pods(workload, _) | Waivable::Loss(Consent { workload, .. }) => Some(workload),
            Waivable::Fault(fault) => Some(&fault.key.subject).filter(|subject| subject.kind != "Node"),
            _ => None,
        });
        let workloads = BTreeSet::from_iter(workloads).into_iter().take(MOST_WORKLOADS).cloned().collect();
        Hold { node: node.cloned(), cause: Some(cause), title, output, details, advice, workloads }
    }
}

#[derive(Clone, Debug)]
pub struct Waiting {
    pub held: HoldDraft,
    /// `None` only while a person is awaited.
    pub limit: Option<Duration>,
    pub kind: WaitKind,
    /// What to count down in place of the limit.
    pub countdown: Option<Duration>,
}

/// From the most telling to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitKind {
    /// The title says what is wrong.
    Wrong,
    /// The title completes "waiting for".
    Awaited,
    /// The same, where nothing is known to be amiss and a fresh look is all that is lacking.
    Evidence,
    /// The same, where only time has to pass. Its countdown is the one that is no timeout.
    Time,
}

pub fn cut_short(lines: &mut Vec<String>, most: usize) {
    if lines.len() > most {
        let more = lines.drain(most..).count();
        lines.push(format!("and {more} more"));
    }
}
