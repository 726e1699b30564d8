//! What a session shows. Front ends draw this and decide nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::answer::Choice;
use super::event::{Ending, Event, Phase};
use super::fix_offers::FixStage;
use super::hold::Hold;
use super::notices::{ClusterChange, Obstacle, Warning};
use crate::checks::{Diagnosis, Finding};
use crate::cluster::{ConnectionState, Identity};
use crate::drivers::{About, Machines, Proof, Step};
use crate::fixes::AppliedFix;
use crate::model::{Key, ObjectRef, ProbeOutcome, Relief, Snapshot, Text, Timestamp, Version};
use crate::plan::{DrainMode, DrainOptions, Erased, Loss, NodePlan, Plan};

#[derive(Clone, Debug)]
pub struct View {
    pub identity: Identity,
    pub rehearsal: bool,
    pub read_only: bool,
    pub scope: super::NodeScope,
    /// What a new run would drain by.
    pub drain: DrainOptions,
    pub link: ConnectionState,
    pub snapshot: Snapshot,
    /// Of the cluster, and of the proposal's or the run's target if there is one.
    pub diagnosis: Arc<Diagnosis>,
    pub proposal: Option<Proposing>,
    /// The run that this session drives or drove last.
    pub run: Option<RunView>,
    /// That run's plan as it was armed, or for a resumed run, what was left of it then.
    pub armed: Option<Proposing>,
    /// What a resumed run's journal held.
    pub earlier_events: Arc<[Event]>,
    /// The way to the nodes, while there is a run.
    pub machines: Option<Arc<dyn Machines>>,
    /// A run that is not finished and that this session is not driving.
    pub unfinished: Option<Unfinished>,
    /// The latest fix that was asked for.
    pub fix: Option<FixStage>,
    /// This operator's on this cluster, the oldest first.
    pub applied_fixes: Arc<[AppliedFix]>,
    /// Why the last command was refused or failed. It stays until it is dismissed.
    pub error: Option<String>,
    /// How many commands the session has taken in, so that a front end can tell when this view reflects its own.
    pub commands_seen: u64,
}

impl View {
    /// The run, unless it has ended.
    pub fn live_run(&self) -> Option<&RunView> {
        self.run.as_ref().filter(|run| run.ending.is_none())
    }
}

#[derive(Clone, Debug)]
pub enum Proposing {
    /// What is being done: `checking 60 nodes over SSH`.
    Working(String),
    /// The target itself cannot be planned for.
    Refused(Box<Finding>),
    /// It could not be made: no such driver, a missing `--command`.
    Failed(String),
    Ready(Arc<Proposal>),
}

/// Arming takes the plan's first hop. When that is done, the session proposes the rest by itself.
#[derive(Clone, Debug)]
pub struct Proposal {
    /// `None` for a roll.
    pub target: Option<Version>,
    /// Where the patch came from, when only a minor was asked for.
    pub target_source: Option<String>,
    /// It has no hops when there is nothing to do.
    pub plan: Plan,
    pub driver: About,
    /// The first hop's.
    pub steps: Vec<Step>,
    /// The cluster's, the plan's and the preflight's, the most severe first.
    pub findings: Vec<Finding>,
    /// Why it cannot be armed; empty if it can.
    pub obstacles: Vec<Obstacle>,
    /// Losses in the first hop that no flag has agreed to. Each approval prompt asks for its own.
    pub consents: Vec<Consent>,
    pub left_out: Vec<Text>,
    /// A password that the preflight needs.
    pub asks: Option<String>,
    pub offers: Offers,
    pub probe: super::ProbePlan,
    pub reliefs: Vec<Relief>,
    /// How long each of [`Self::steps`] is expected to take, in seconds by its id.
    pub planned_seconds: BTreeMap<Text, u64>,
    /// How it differs from the plan that `--plan` named.
    pub approved_plan: Option<super::PlanChanges>,
}

/// Choices at arming. Each is `None` where it does not apply to this cluster, else its present setting.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Offers {
    pub workers_once: Option<bool>,
    /// With what would be held off, as in `take kured's lock`.
    pub hold_off_others: Option<(bool, String)>,
    /// Set where we propose no drain, with the reason.
    pub drain: Option<(DrainMode, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Consent {
    /// For a local volume, its claim: each replica's is asked about by itself.
    pub workload: ObjectRef,
    pub loss: Loss,
}

impl Consent {
    /// Every loss on these nodes, once per workload or claim.
    pub fn all<'a>(nodes: impl IntoIterator<Item = &'a NodePlan>) -> BTreeSet<Self> {
        let mut all = BTreeSet::new();
        for node in nodes {
            for pod in &node.pods {
                all.extend(pod.losses.iter().map(|loss| Self { workload: pod.workload.clone(), loss: *loss }));
            }
            all.extend(node.erased.iter().cloned().map(Self::from));
        }
        all
    }
}

impl From<Erased> for Consent {
    fn from(Erased { object, loss }: Erased) -> Self {
        Self { workload: object, loss }
    }
}

impl std::fmt::Display for Consent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.workload, self.loss)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RunView {
    pub id: Text,
    pub from: Option<Version>,
    /// This hop's end; `None` in a roll.
    pub to: Option<Version>,
    pub is_last_hop: bool,
    /// Those done, the current one, then those to come.
    pub steps: Vec<StepView>,
    pub nodes_done: usize,
    pub nodes_total: usize,
    /// By the operator's clock, as `--until` is.
    pub now: Timestamp,
    pub elapsed: Duration,
    /// Known once a step has been timed. It counts no wait for the operator.
    pub time_left: Option<Duration>,
    /// By the same estimate, how long it is until the first step that `--until` will not let begin.
    pub out_of_time_in: Option<Duration>,
    pub question: Option<Question>,
    pub wait: Option<Wait>,
    /// The end of the output of the current step.
    pub output: Vec<Text>,
    /// Workers still approved in advance.
    pub approved_ahead: u32,
    pub drain: DrainOptions,
    pub reliefs: Vec<Relief>,
    /// The workloads that had a pod on the current node when its step was approved, and when that was.
    pub moved: Option<(Vec<ObjectRef>, Timestamp)>,
    pub probe: ProbeStatus,
    pub stopping: bool,
    /// In what state quitting now leaves the current node; `None` if none is out of service or changing.
    pub if_left: Option<String>,
    pub ending: Option<Ending>,
}

impl RunView {
    pub fn current_step(&self) -> Option<&StepView> {
        self.steps
            .iter()
            .find(|step| matches!(step.status, StepStatus::Asking | StepStatus::Active(_) | StepStatus::Held(_)))
    }

    /// Those that are still to be approved, in order.
    pub fn steps_to_come(&self) -> impl Iterator<Item = &StepView> {
        self.steps
            .iter()
            .filter(|step| matches!(step.status, StepStatus::Asking | StepStatus::Queued | StepStatus::Deferred))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProbeStatus {
    Off,
    /// It was refused, or has never given a result.
    GivenUp,
    NoResultYet,
    /// With the node that it was run on, and how long ago.
    Latest(Text, ProbeOutcome, Duration),
}

#[derive(Clone, Debug, PartialEq)]
pub struct StepView {
    pub id: Text,
    pub node: Option<Text>,
    pub title: Text,
    pub status: StepStatus,
    /// The phases that it has been through, each with the time that its work took or has taken so far.
    pub phases: Vec<(Phase, Duration)>,
    /// Each wait for the operator, with the number of phases that had begun before it.
    pub waits: Vec<(usize, Duration)>,
    /// Of a step to come, by the same estimate as [`RunView::time_left`].
    pub starts_in: Option<Duration>,
    /// Of a step that is not done, if it drains.
    pub drain: Option<StepDrain>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepDrain {
    /// The pods that it leaves, since the driver needs them.
    pub spare: Vec<Key>,
    pub replaces_machine: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepStatus {
    Queued,
    Deferred,
    /// Beyond `--only` or `--skip`.
    OutOfScope,
    Asking,
    Active(Phase),
    Held(Phase),
    Done,
    Parked,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    /// As in `PDB shop/search to let search-5d-x2k go`.
    pub what: String,
    /// `None` only while a person is awaited.
    pub left: Option<Duration>,
    /// Whether `left` is the time until it is given up, and not how long it will take.
    pub is_timeout: bool,
    /// Whether something is wrong, and the wait is for that to clear.
    pub is_for_trouble: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    /// New for each question, and whenever what it asks agreement to changes.
    pub id: u64,
    pub about: Asked,
    /// What may be answered now. `Approve` is missing while the data is stale.
    pub choices: Vec<Choice>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Asked {
    Approval(Box<ApprovalPrompt>),
    Hold(Hold),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ApprovalPrompt {
    pub step: Step,
    /// `None` for a step on the whole cluster. Its pods are empty when the step does not drain.
    pub forecast: Option<NodePlan>,
    /// Losses that no flag or earlier approval prompt has agreed to. Approving agrees to them; `--yes` must not.
    pub consents: Vec<Consent>,
    /// Workloads that lose every replica, though the armed plan kept them up. The same holds for them.
    pub unplanned_outages: Vec<ObjectRef>,
    pub warnings: Vec<Warning>,
    pub commands: Vec<String>,
    /// The dry run's output.
    pub preview: Vec<Text>,
    /// The phases that the step will go through.
    pub phases: Vec<Phase>,
}

impl ApprovalPrompt {
    /// What approving does, as in `upgrade worker-2`.
    pub fn verb(&self) -> String {
        let step = &self.step;
        match &step.node {
            Some(node) if step.proof == Proof::Itself => format!("{} on {}", step.title, node.name),
            Some(node) if step.to.is_some() => format!("upgrade {}", node.name),
            Some(node) => format!("roll {}", node.name),
            None => step.title.to_string(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unfinished {
    pub id: Text,
    /// `user@host`.
    pub operator: Text,
    pub ownership: Ownership,
    pub target: Option<Version>,
    pub started: Timestamp,
    pub node: Option<Text>,
    /// As in `draining`, `held: the step exited 1`, `paused`.
    pub doing: Text,
    pub nodes_done: usize,
    pub nodes_total: usize,
    /// What differs in the cluster from the record.
    pub changes: Vec<ClusterChange>,
    /// It is this operator's and has no node in progress, or only its marks are left, so a new run may take its place.
    pub replaceable: bool,
    /// Set when resuming found that it needs a password. Give [`super::Amendment::Password`], then resume again.
    pub asks: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// This operator's, to resume or abandon at once.
    Ours,
    /// Another process holds it. It can only be watched.
    Held,
    /// Another operator's, whose Lease has expired or was freed. It can be taken over.
    Lapsed,
    /// Its record is gone. It can be abandoned or replaced, and not resumed.
    MarksOnly,
}
