//! What a run must remember through a crash. It is stored in the journal and in the cluster, so it holds no command,
//! path or output, and a field that is added needs a default.

mod baseline;
mod before;
mod current;
mod failures;
mod migrate;
mod step_state;

pub use baseline::*;
pub use before::*;
pub use current::*;
pub use failures::*;
pub use step_state::*;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::checks::{Finding, Id, Severity, Waiver};
use crate::model::{ObjectRef, Role, Text, Timestamp, Version};
use crate::plan;
use crate::run::{Consent, Ending, HoldCause, Phase};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, remote = "Self")]
pub struct Record {
    pub id: Text,
    /// Rises each time another operator takes over, which tells a journal that it is out of date.
    pub takeovers: u32,
    pub started: Timestamp,
    pub driver: Text,
    pub request: plan::Request,
    pub hold_off_others: bool,
    pub hop: HopRecord,
    pub baseline: Baseline,
    pub waivers: Vec<Waiver>,
    pub consents: BTreeSet<Consent>,
    /// The workloads that the operator has seen listed as going down.
    pub accepted_downtime: BTreeSet<ObjectRef>,
    pub parked: BTreeMap<Text, Parked>,
    /// Counts attempts, so that no two share a task id.
    pub attempts: u32,
    pub current: Option<StepProgress>,
    /// The last step done on a node, for as long as that node is there.
    pub last: Option<StepProgress>,
    /// The workloads that an unfinished step moved. The next drain waits for them.
    pub moved: Vec<MovedWorkload>,
    pub failed_nodes: Vec<FailedNode>,
    pub traffic: TrafficRecord,
    /// What the run was held for. The hold itself is worked out again on resuming.
    pub held: Option<HoldCause>,
    pub stopping: bool,
    /// Its pause is for `--until`, and not at the edge of `--only` or `--skip`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_out_of_time: bool,
    /// How the run is about to end, once our marks are off.
    pub closing: Option<Ending>,
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HopRecord {
    pub from: Option<Version>,
    pub to: Option<Version>,
    pub nodes: usize,
    pub armed: Timestamp,
    /// By the API server's clock, to compare with the ages of nodes.
    pub armed_in_cluster: Timestamp,
    /// The workloads of several replicas that the armed plan listed as going down. Unknown in a record of format 1.
    pub planned_outages: Option<BTreeSet<ObjectRef>>,
    /// Under an approved plan, [`Self::planned_outages`] has every workload that it listed, and any other is news.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_approved: bool,
    /// By step id.
    pub done: BTreeMap<Text, CompletedStep>,
    /// Step ids, the latest last.
    pub deferred: Vec<Text>,
    /// Steps that have run and were put down before their node was done. Each gets its turn again.
    pub unverified: Vec<StepProgress>,
    /// A node that has turned out bad, and is taken up as soon as the current one is back in service.
    pub suspect: Option<Text>,
    pub suspicions: Vec<SuspectWorkload>,
    pub on_probation: Vec<RecentlyMoved>,
    pub failed_runs: Vec<FailedRuns>,
    /// Workloads that have been waived. A pod that has ended in failure stays, and would hold the run again.
    pub waived_failures: BTreeSet<ObjectRef>,
    /// The nodes that were deleted after their steps, with none that lasted in between.
    pub lost: Vec<Text>,
    /// The last node done was still there after a later step, so the nodes lost before it no longer count.
    pub last_has_lasted: bool,
    /// The UIDs of nodes that have replaced another.
    pub successors: BTreeSet<Text>,
    /// The blockers that this hop was armed to resolve.
    #[serde(rename = "cures")]
    pub to_resolve: Vec<ExpectedResolution>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExpectedResolution {
    pub id: Id,
    pub objects: Vec<ObjectRef>,
}

impl ExpectedResolution {
    /// The same finding, or a symptom of it that now stands alone.
    pub fn is(&self, finding: &Finding) -> bool {
        let is_symptom = |object: &ObjectRef| self.objects.contains(object);
        self.id == finding.id || (finding.severity == Severity::Blocker && finding.objects.iter().any(is_symptom))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CompletedStep {
    pub order: usize,
    pub node: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor: Option<Text>,
    pub role: Option<Role>,
    pub title: Text,
    /// In seconds.
    pub phases: Vec<(Phase, u64)>,
    /// See [`StepProgress::waits`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits: Vec<(usize, u64)>,
    /// By the API server's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<Timestamp>,
}

impl CompletedStep {
    pub fn seconds(&self) -> u64 {
        self.phases.iter().map(|(_, seconds)| seconds).sum()
    }
}

/// Each phase's time without the waits for the operator that fell in it, which say nothing of the next step's.
pub fn work_times(phases: &[(Phase, u64)], waits: &[(usize, u64)]) -> Vec<(Phase, Duration)> {
    let waited = |begun| waits.iter().filter(|(after, _)| *after == begun).map(|(_, seconds)| seconds).sum();
    let work = |((phase, seconds), begun): (&(Phase, u64), usize)| {
        (*phase, Duration::from_secs(seconds.saturating_sub(waited(begun))))
    };
    phases.iter().zip(1..).map(work).collect()
}

/// A node that stays cordoned until it has been found sound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Parked {
    PassedOver,
    /// From before this resume or this run: it gets its turn again.
    Due,
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut stored = serde_json::Value::deserialize(deserializer)?;
        migrate::from_format_1(&mut stored);
        Self::deserialize(stored).map_err(de::Error::custom)
    }
}

/// Where a run stands.
#[derive(Clone, Copy, Debug)]
pub enum Status<'a> {
    BetweenSteps,
    InStep(&'a StepProgress),
    Held(HoldCause),
    /// Our marks are coming off.
    Closing(&'a Ending),
    /// With the hold at which it was stopped, if it was.
    Ended {
        ending: &'a Ending,
        held: Option<HoldCause>,
    },
}

impl Record {
    pub fn status(&self) -> Status<'_> {
        if let Some(ending) = &self.ending {
            return Status::Ended { ending, held: self.held };
        }
        let closing = self.closing.as_ref().map(Status::Closing);
        let in_step = self.current.as_ref().map(Status::InStep);
        closing.or(self.held.map(Status::Held)).or(in_step).unwrap_or(Status::BetweenSteps)
    }

    /// Whether nothing is left to resume.
    pub fn is_over(&self) -> bool {
        matches!(self.ending, Some(Ending::Finished | Ending::Abandoned))
    }

    /// Whether a new run may take its place. A cordon tells that run of a bad node, but nothing tells it of one in
    /// service.
    pub fn can_be_forgotten(&self) -> bool {
        let is_parked = |step: &StepProgress| step.subject().is_some_and(|node| self.parked.contains_key(node));
        let is_in_doubt = self.hop.suspect.is_some() || !self.hop.suspicions.is_empty();
        self.is_over() || (self.is_at_rest() && !is_in_doubt && self.hop.unverified.iter().all(is_parked))
    }

    /// Whether it ended between two nodes, with none in progress.
    pub fn is_at_rest(&self) -> bool {
        self.current.is_none() && matches!(self.ending, Some(Ending::Paused(_) | Ending::Stopped(_) | Ending::HopDone))
    }
}
