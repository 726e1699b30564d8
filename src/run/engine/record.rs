//! What a run must remember through a crash. It is stored in the journal and in the cluster, so it holds no command,
//! path or output, and a field that is added needs a default.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Baseline;
use crate::checks::{Finding, Severity, Waiver};
use crate::drivers::{HookPoint, Stage, Step};
use crate::model::{ObjectRef, Role, Text, Timestamp, Version};
use crate::plan;
use crate::run::{Consent, Ending, Phase};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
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
    pub current: Option<Current>,
    /// What the run was held for. The hold itself is worked out again on resuming.
    pub held: Option<Text>,
    pub stopping: bool,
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
    /// By step id.
    pub done: BTreeMap<Text, Done>,
    /// Step ids, the latest last.
    pub deferred: Vec<Text>,
    /// The UIDs of nodes that have replaced another.
    pub successors: BTreeSet<Text>,
    /// The blockers that this hop was armed to cure.
    pub cures: Vec<Cure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cure {
    pub id: Text,
    pub objects: Vec<ObjectRef>,
}

impl Cure {
    /// The same finding, or a symptom of it that now stands alone.
    pub fn is(&self, finding: &Finding) -> bool {
        let is_symptom = |object: &ObjectRef| self.objects.contains(object);
        self.id == finding.id || (finding.severity == Severity::Blocker && finding.objects.iter().any(is_symptom))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Done {
    pub order: usize,
    pub node: Option<Text>,
    pub role: Option<Role>,
    pub title: Text,
    /// In seconds.
    pub phases: Vec<(Phase, u64)>,
}

impl Done {
    pub fn seconds(&self) -> u64 {
        self.phases.iter().map(|(_, seconds)| seconds).sum()
    }
}

/// A node that stays cordoned at the operator's word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Parked {
    PassedOver,
    /// From before this resume or this run: it gets its turn again.
    Due,
}

/// The step in hand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Current {
    pub step: Step,
    pub at: Point,
    pub attempt: u32,
    #[serde(default)]
    pub task: TaskStatus,
    /// Whether the step itself has ever been started, so that the node may have changed.
    #[serde(default)]
    pub acted: bool,
    /// A fault showed on the node after it was uncordoned.
    #[serde(default)]
    pub quarantined: bool,
    #[serde(default)]
    pub leaving: Option<Leaving>,
    #[serde(default)]
    pub before: Before,
    /// The node that has replaced the step's own.
    #[serde(default)]
    pub successor: Option<Text>,
    #[serde(default)]
    pub entered: Vec<(Phase, Timestamp)>,
}

/// The node as it was when its step was approved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Before {
    /// By the API server's clock.
    pub approved: Timestamp,
    pub uid: Text,
    pub boot_id: Text,
    pub skip_drain: bool,
    pub leaves_load_balancers: bool,
    /// The system DaemonSets and static pods that were ready on it.
    pub residents: BTreeSet<ObjectRef>,
    /// The workloads with a ready pod on it, each with its count of ready pods everywhere.
    pub ready: Vec<(ObjectRef, u32)>,
    /// The UIDs of the pods that were on it when the drain began.
    pub pods: BTreeSet<Text>,
    /// The volumes of those pods.
    pub volumes: BTreeSet<Text>,
    /// Workloads that the operator has chosen not to wait for.
    pub excused: BTreeSet<ObjectRef>,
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

/// Why a step is being put down unfinished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Leaving {
    Defer,
    RollBack,
    Park,
    Stop,
    Abandon,
    /// The node was deleted before we changed it.
    Gone,
}

/// A place in a step's safety loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Point {
    Card,
    /// The checks run again, and storage and other actors are waited for.
    Clearance,
    LeaveBalancers,
    Cordon,
    Drain,
    Detach,
    Task(Stage),
    /// The node is back, before a hook that may take it down again.
    Return,
    Verify,
    Uncordon,
    Recover,
    Soak,
    /// The proof still stands after the hooks that follow the soak, and whatever went on during them.
    LastLook,
    PutBack,
}

impl Point {
    pub const ACT: Self = Self::Task(Stage::Act);

    pub fn phase(self) -> Option<Phase> {
        Some(match self {
            Self::Card
            | Self::Task(Stage::Preview | Stage::Explain | Stage::CleanUp | Stage::Hook(HookPoint::OnAbandon)) => {
                return None;
            }
            Self::Clearance
            | Self::LeaveBalancers
            | Self::Task(Stage::Prepare | Stage::Hook(HookPoint::BeforeDrain)) => Phase::Prepare,
            Self::Cordon => Phase::Cordon,
            Self::Drain | Self::Detach | Self::Task(Stage::Hook(HookPoint::AfterDrain)) => Phase::Drain,
            Self::Task(Stage::Act | Stage::Rollback) => Phase::Upgrade,
            Self::Return | Self::Verify | Self::Task(Stage::Hook(HookPoint::BeforeUncordon)) => Phase::Verify,
            Self::Uncordon | Self::PutBack => Phase::Uncordon,
            Self::Recover | Self::Task(Stage::Hook(HookPoint::Verify)) => Phase::Recover,
            Self::Soak | Self::LastLook | Self::Task(Stage::Hook(HookPoint::AfterSoak)) => Phase::Soak,
        })
    }
}

impl Current {
    pub fn new(step: Step, attempt: u32) -> Self {
        let (task, acted, quarantined, leaving, before, successor, entered) = Default::default();
        Self { step, at: Point::Card, attempt, task, acted, quarantined, leaving, before, successor, entered }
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

    pub fn has(&self, stage: Stage) -> bool {
        self.step.stages.contains(&stage)
    }

    pub fn phase(&self) -> Option<Phase> {
        self.entered.last().map(|(phase, _)| *phase)
    }

    pub fn is_approved(&self) -> bool {
        !matches!(self.at, Point::Card | Point::Task(Stage::Preview))
    }

    /// The points that this step goes through, in order.
    pub fn route(&self) -> Vec<Point> {
        let task = |stage| (Point::Task(stage), self.has(stage));
        let hook = |point| task(Stage::Hook(point));
        let drains = self.step.drains && self.step.node.is_some();
        let changes_nodes = self.step.proof != crate::drivers::Proof::Itself;
        let points = match self.leaving {
            Some(leaving) => vec![
                (Point::Task(Stage::Rollback), leaving == Leaving::RollBack),
                (Point::Return, leaving == Leaving::RollBack),
                (hook(HookPoint::OnAbandon).0, hook(HookPoint::OnAbandon).1 && leaving != Leaving::Gone),
                task(Stage::CleanUp),
                (Point::PutBack, true),
            ],
            None => vec![
                task(Stage::Preview),
                (Point::Card, true),
                (Point::Clearance, true),
                task(Stage::Prepare),
                hook(HookPoint::BeforeDrain),
                (Point::LeaveBalancers, drains && self.before.leaves_load_balancers),
                (Point::Cordon, drains),
                (Point::Drain, drains && !self.before.skip_drain),
                (Point::Detach, drains && !self.before.skip_drain),
                hook(HookPoint::AfterDrain),
                (Point::ACT, true),
                (Point::Return, hook(HookPoint::BeforeUncordon).1),
                hook(HookPoint::BeforeUncordon),
                (Point::Verify, changes_nodes),
                (Point::Uncordon, drains),
                (Point::Recover, changes_nodes),
                hook(HookPoint::Verify),
                (Point::Soak, changes_nodes),
                hook(HookPoint::AfterSoak),
                task(Stage::CleanUp),
                (Point::LastLook, changes_nodes),
            ],
        };
        points.into_iter().filter_map(|(point, applies)| applies.then_some(point)).collect()
    }

    /// A point that is not on the route, as when a running task is waited out before leaving, leads to its start.
    pub fn next_point(&self) -> Option<Point> {
        let route = self.route();
        let next = route.iter().position(|point| *point == self.at).map_or(0, |index| index + 1);
        route.get(next).copied()
    }

    /// Whether the step is at or beyond `point` on its way forward.
    pub fn has_reached(&self, point: Point) -> bool {
        let route = self.route();
        let index = |point| route.iter().position(|other| *other == point);
        self.leaving.is_none() && index(point).is_some_and(|point| index(self.at) >= Some(point))
    }
}

impl Record {
    /// Whether nothing is left to resume.
    pub fn is_over(&self) -> bool {
        matches!(self.ending, Some(Ending::Finished | Ending::Abandoned))
    }

    /// Whether it ended between two nodes, with none in hand.
    pub fn is_at_rest(&self) -> bool {
        self.current.is_none() && matches!(self.ending, Some(Ending::Paused(_) | Ending::Stopped(_) | Ending::HopDone))
    }
}
