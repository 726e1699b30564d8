//! One step on its way through the safety loop.

use serde::{Deserialize, Serialize};

use super::{BeforeStep, ExitReason, StepState};
use crate::drivers::{Proof, Step, TaskKind};
use crate::model::time::elapsed;
use crate::model::{Node, Role, Snapshot, Text, Timestamp};
use crate::plan::{DrainMode, DrainOptions};
use crate::run::Phase;

/// The step that the run is on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepProgress {
    pub step: Step,
    pub at: StepState,
    pub attempt: u32,
    #[serde(default)]
    pub task: TaskStatus,
    /// Whether the step itself has ever been started, so that the node may have changed.
    #[serde(default)]
    pub acted: bool,
    #[serde(default)]
    pub course: StepMode,
    /// When the node was first found sound after the step, by the API server's clock.
    #[serde(default)]
    pub verified: Option<Timestamp>,
    /// The cluster has shown the step's result.
    #[serde(default)]
    pub saw_proof: bool,
    /// The attempt under which the `verify` hook runs, if that is later than the step's. Its word expires too.
    #[serde(default)]
    pub verification: u32,
    /// A hook that vouches for the node has failed, and has not passed since.
    #[serde(default)]
    pub hook_has_failed: bool,
    #[serde(default)]
    pub leaving: Option<ExitReason>,
    #[serde(default)]
    pub before: BeforeStep,
    /// The node that has replaced the step's own.
    #[serde(default)]
    pub successor: Option<Text>,
    #[serde(default)]
    pub entered: Vec<(Phase, Timestamp)>,
    /// From when to when it has waited for the operator, at its approval prompt or a hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub asked: Vec<(Timestamp, Option<Timestamp>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StepMode {
    #[default]
    Full,
    /// The step ran at an earlier turn, and only its verification is left.
    Verify,
    /// The same for a node whose step is not on record, and so can be neither retried nor rolled back.
    Inspect,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskStatus {
    #[default]
    Due,
    Started,
    /// Its failure has been shown. If the node is at the target all the same, checking again goes on.
    FailureSeen,
    Waived,
}

impl StepProgress {
    pub fn new(step: Step, attempt: u32) -> Self {
        Self {
            step,
            at: StepState::Approval,
            attempt,
            task: TaskStatus::Due,
            acted: false,
            course: StepMode::Full,
            verified: None,
            saw_proof: false,
            verification: 0,
            hook_has_failed: false,
            leaving: None,
            before: BeforeStep::default(),
            successor: None,
            entered: Vec::new(),
            asked: Vec::new(),
        }
    }

    /// The node that the step was approved for, and not a newer one of the same name.
    pub fn own_node<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Node> {
        let node = snapshot.node(self.node_name()?)?;
        (self.before.uid.is_empty() || node.metadata.uid == self.before.uid).then_some(node)
    }

    /// Whether its step has taken the node away. The replacement may have the same name, so nothing may be done by name.
    pub fn has_deleted_its_node(&self, snapshot: &Snapshot) -> bool {
        self.acted && self.step.replaced_node().is_some() && self.own_node(snapshot).is_none()
    }

    /// The seconds spent in each phase, up to `now`.
    pub fn phase_times(&self, now: Timestamp) -> Vec<(Phase, u64)> {
        let ends = self.entered.iter().skip(1).map(|(_, at)| *at).chain([now]);
        let whole = |at: Timestamp| self.entered.first().map_or(0, |(_, first)| elapsed(*first, at).as_secs());
        self.entered
            .iter()
            .zip(ends)
            .map(|((phase, at), end)| (*phase, whole(end).saturating_sub(whole(*at))))
            .collect()
    }

    pub fn note_question(&mut self, is_open: bool, now: Timestamp) {
        match self.asked.last_mut() {
            Some((_, end @ None)) => *end = (!is_open).then_some(now),
            _ => self.asked.extend(is_open.then_some((now, None))),
        }
    }

    /// The seconds of each wait for the operator, with the number of phases that had begun before it.
    pub fn waits(&self, now: Timestamp) -> Vec<(usize, u64)> {
        let wait = |(from, to): &(Timestamp, Option<Timestamp>)| {
            (self.entered.iter().filter(|(_, at)| at <= from).count(), elapsed(*from, to.unwrap_or(now)).as_secs())
        };
        self.asked.iter().map(wait).filter(|(_, seconds)| *seconds > 0).collect()
    }

    /// The step as it is taken up again, to be verified.
    pub fn reopened(&self, verification: u32) -> Self {
        Self {
            at: StepState::Approval,
            task: TaskStatus::Due,
            course: if self.course == StepMode::Full { StepMode::Verify } else { self.course },
            verification,
            leaving: None,
            entered: Vec::new(),
            asked: Vec::new(),
            ..self.clone()
        }
    }

    /// Turns the step onto its way out, and gives the first state of that way.
    pub fn turn_to_leave(&mut self, why: ExitReason) -> StepState {
        let untouched = !self.is_approved() || (!self.acted && self.at == StepState::Preconditions);
        self.leaving = Some(why);
        match why {
            ExitReason::Park => StepState::Cordon,
            _ if untouched => StepState::PutBack,
            _ => self.route().first().copied().unwrap_or(StepState::PutBack),
        }
    }

    /// When its change to the node was found sound. An inspection makes none.
    pub fn changed_by(&self) -> Option<Timestamp> {
        self.verified.filter(|_| self.course != StepMode::Inspect)
    }

    pub fn is_about(&self, node: &Text) -> bool {
        self.node_name() == Some(node) || self.successor.as_ref() == Some(node)
    }

    /// Whether its pods are evicted before the step.
    pub fn drains(&self) -> bool {
        self.step.drains && self.step.node.is_some() && !self.before.skip_drain
    }

    pub fn has_evicted(&self) -> bool {
        !self.before.pods.is_empty()
    }

    /// A node that is replaced keeps nothing, so it is always drained in full.
    pub fn can_keep_pods(&self) -> bool {
        self.step.drains && self.step.replaced_node().is_none()
    }

    /// The run's options, as they apply to this step.
    pub fn drain_options(&self, of_the_run: &DrainOptions) -> DrainOptions {
        let mut options = if self.can_keep_pods() { of_the_run.clone() } else { DrainOptions::default() };
        options.keep.extend(self.before.still_kept.iter().filter(|_| self.can_keep_pods()).cloned());
        if self.before.skip_drain || !self.step.drains {
            options.mode = DrainMode::None;
        }
        options
    }

    /// A step that changes no node has nothing to soak.
    pub fn phase_at(&self, state: StepState) -> Option<Phase> {
        state.phase().filter(|_| state != StepState::FinalCheck || self.step.proof != Proof::Itself)
    }

    pub fn node_name(&self) -> Option<&Text> {
        self.step.node.as_ref().map(|node| &node.name)
    }

    /// The node whose health decides the step.
    pub fn subject(&self) -> Option<&Text> {
        self.successor.as_ref().or(self.node_name())
    }

    pub fn role(&self) -> Option<Role> {
        self.step.node.as_ref().map(|node| node.role)
    }

    pub fn has(&self, stage: TaskKind) -> bool {
        self.step.stages.contains(&stage)
    }

    pub fn phase(&self) -> Option<Phase> {
        self.entered.last().map(|(phase, _)| *phase)
    }

    pub fn is_approved(&self) -> bool {
        !matches!(self.at, StepState::Approval | StepState::Task(TaskKind::Preview))
    }
}
