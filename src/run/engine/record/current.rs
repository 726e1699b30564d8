//! One step on its way through the safety loop.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::drivers::{HookPoint, Proof, Stage, Step};
use crate::model::time::elapsed;
use crate::model::{Labels, Node, ObjectRef, Pod, Role, Snapshot, Text, Timestamp};
use crate::plan::{DrainMode, DrainOptions};
use crate::run::Phase;

/// The step that the run is on.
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
    #[serde(default)]
    pub course: Course,
    /// When the node was first found sound after the step, by the API server's clock.
    #[serde(default)]
    pub verified: Option<Timestamp>,
    /// The attempt under which the `verify` hook runs, if that is later than the step's. Its word expires too.
    #[serde(default)]
    pub verification: u32,
    /// A hook that vouches for the node has failed, and has not passed since.
    #[serde(default)]
    pub hook_has_failed: bool,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Course {
    #[default]
    Full,
    /// The step ran at an earlier turn, and only its verification is left.
    Verify,
    /// The same for a node whose step is not on record, and so can be neither retried nor rolled back.
    Inspect,
}

/// A workload that had a pod serving on the node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Carried {
    pub workload: ObjectRef,
    /// Its pods everywhere that served, and that fitted nowhere.
    pub serving: u32,
    pub unschedulable: u32,
    /// Of those that served. A record of format 1 has none, which stands for any.
    pub revisions: BTreeSet<Text>,
    /// How many of its pods on the node were crashing, and so may be replaced by ones that crash. `None` if some of its
    /// pods were merely unready, as standbys are: that state moves between replicas.
    pub crashing: Option<u32>,
    /// Its restart policy lets its pods end for good.
    pub may_end: bool,
}

impl Carried {
    pub fn has_revision(&self, revision: &Text) -> bool {
        self.revisions.is_empty() || self.revisions.contains(revision)
    }
}

/// What decides which pods a node can take.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub labels: Labels,
    /// The keys of those that keep pods off.
    pub taints: BTreeSet<Text>,
    /// Extended resources, such as GPUs.
    pub devices: BTreeSet<Text>,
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
    /// The operator has said to drain in spite of the forecast.
    pub doubts_forecast: bool,
    /// `None` once a change of it has been waived.
    pub shape: Option<Shape>,
    /// The DaemonSets and static pods that were on it.
    pub residents: BTreeSet<ObjectRef>,
    pub workloads: Vec<Carried>,
    /// The UIDs of the pods that were on it when the drain began.
    pub pods: BTreeSet<Text>,
    /// The volumes of those pods.
    pub volumes: BTreeSet<Text>,
    /// Workloads that the operator has chosen not to wait for.
    pub excused: BTreeSet<ObjectRef>,
}

impl Before {
    /// Whether the pod was created since the approval. The server's clock is known to about a second.
    pub fn is_newer(&self, pod: &Pod) -> bool {
        pod.metadata.creation_timestamp >= self.approved.saturating_sub(jiff::SignedDuration::from_secs(2)).ok()
    }

    pub fn carried(&self, workload: &ObjectRef) -> Option<&Carried> {
        self.workloads.iter().find(|carried| carried.workload == *workload)
    }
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
    /// Another node has turned out bad, and goes first.
    Yield,
    /// The node has been deleted.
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
    /// The node is to blame for a hold, and is taken out of service. The only way on is its verification.
    Isolate,
}

impl Point {
    pub const ACT: Self = Self::Task(Stage::Act);

    pub fn vouches(self) -> bool {
        matches!(self, Self::Task(Stage::Hook(HookPoint::BeforeUncordon | HookPoint::Verify)))
    }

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
            Self::Return | Self::Verify | Self::Isolate | Self::Task(Stage::Hook(HookPoint::BeforeUncordon)) => {
                Phase::Verify
            }
            Self::Uncordon | Self::PutBack => Phase::Uncordon,
            Self::Recover | Self::Task(Stage::Hook(HookPoint::Verify)) => Phase::Recover,
            Self::Soak | Self::LastLook | Self::Task(Stage::Hook(HookPoint::AfterSoak)) => Phase::Soak,
        })
    }
}

impl Current {
    pub fn new(step: Step, attempt: u32) -> Self {
        Self {
            step,
            at: Point::Card,
            attempt,
            task: TaskStatus::Due,
            acted: false,
            course: Course::Full,
            verified: None,
            verification: 0,
            hook_has_failed: false,
            leaving: None,
            before: Before::default(),
            successor: None,
            entered: Vec::new(),
        }
    }

    /// The node that the step was approved for, and not a newer one of the same name.
    pub fn own_node<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Node> {
        let node = snapshot.node(self.node_name()?)?;
        (self.before.uid.is_empty() || node.metadata.uid == self.before.uid).then_some(node)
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

    /// The step as it is taken up again, to be verified.
    pub fn reopened(&self, verification: u32) -> Self {
        Self {
            at: Point::Card,
            task: TaskStatus::Due,
            course: if self.course == Course::Full { Course::Verify } else { self.course },
            verification,
            leaving: None,
            entered: Vec::new(),
            ..self.clone()
        }
    }

    /// Turns the step onto its way out, and gives the first point of that way.
    pub fn turn_to_leave(&mut self, why: Leaving) -> Point {
        let untouched = !self.is_approved() || (!self.acted && self.at == Point::Clearance);
        self.leaving = Some(why);
        match why {
            Leaving::Park => Point::Cordon,
            _ if untouched => Point::PutBack,
            _ => self.route().first().copied().unwrap_or(Point::PutBack),
        }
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
        self.step.drains && !matches!(self.step.proof, Proof::Replacement { .. })
    }

    /// The run's options, as they apply to this step.
    pub fn drain_options(&self, of_the_run: &DrainOptions) -> DrainOptions {
        let mut options = if self.can_keep_pods() { of_the_run.clone() } else { DrainOptions::default() };
        if self.before.skip_drain || !self.step.drains {
            options.mode = DrainMode::None;
        }
        options
    }

    /// A step that changes no node has nothing to soak.
    pub fn phase_at(&self, point: Point) -> Option<Phase> {
        point.phase().filter(|_| point != Point::LastLook || self.step.proof != Proof::Itself)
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
        let points = self.leaving.map_or_else(|| self.way_forward(), |why| self.way_out(why));
        points.into_iter().filter_map(|(point, applies)| applies.then_some(point)).collect()
    }

    fn way_forward(&self) -> Vec<(Point, bool)> {
        let task = |stage, applies: bool| (Point::Task(stage), applies && self.has(stage));
        let hook = |point, applies| task(Stage::Hook(point), applies);
        let is_full = self.course == Course::Full;
        let cordons = self.step.drains && self.step.node.is_some();
        let changes_nodes = self.step.proof != Proof::Itself;
        // This hook may reboot the node, which is drained again if it has been in service meanwhile.
        let has_hook_to_run = self.has(Stage::Hook(HookPoint::BeforeUncordon)) && (is_full || self.verified.is_none());
        let takes_out = is_full || has_hook_to_run;
        vec![
            task(Stage::Preview, is_full),
            (Point::Card, true),
            (Point::Clearance, is_full),
            task(Stage::Prepare, is_full),
            hook(HookPoint::BeforeDrain, is_full),
            (Point::LeaveBalancers, is_full && cordons && self.before.leaves_load_balancers),
            (Point::Cordon, takes_out && cordons),
            (Point::Drain, takes_out && self.drains()),
            (Point::Detach, takes_out && self.drains()),
            hook(HookPoint::AfterDrain, is_full),
            (Point::ACT, is_full),
            (Point::Return, has_hook_to_run),
            hook(HookPoint::BeforeUncordon, has_hook_to_run),
            (Point::Verify, changes_nodes),
            (Point::Uncordon, cordons),
            (Point::Recover, changes_nodes),
            hook(HookPoint::Verify, true),
            (Point::Soak, changes_nodes),
            hook(HookPoint::AfterSoak, true),
            task(Stage::CleanUp, true),
            (Point::LastLook, true),
        ]
    }

    fn way_out(&self, why: Leaving) -> Vec<(Point, bool)> {
        let task = |stage, applies: bool| (Point::Task(stage), applies && self.has(stage));
        let rolls_back = why == Leaving::RollBack;
        // A node that yields after its step is in service, and will go on from its verification.
        let is_given_up = !(why == Leaving::Yield && self.acted);
        let may_be_bad = self.acted && self.step.node.is_some() && matches!(why, Leaving::Defer | Leaving::Abandon);
        vec![
            (Point::Cordon, why == Leaving::Park || (rolls_back && self.step.drains)),
            (Point::Drain, rolls_back && self.drains()),
            (Point::Detach, rolls_back && self.drains()),
            (Point::Task(Stage::Rollback), rolls_back),
            (Point::Return, rolls_back),
            task(Stage::Hook(HookPoint::OnAbandon), is_given_up && why != Leaving::Gone),
            task(Stage::CleanUp, is_given_up),
            // The hook may be what makes the node sound again.
            (Point::Return, may_be_bad),
            (Point::PutBack, true),
        ]
    }

    /// A point that is not on the route, as when a running task is waited out before leaving, leads to its start.
    pub fn next_point(&self) -> Option<Point> {
        if self.at == Point::Isolate {
            return Some(Point::Verify);
        }
        let route = self.route();
        let next = route.iter().position(|point| *point == self.at).map_or(0, |index| index + 1);
        route.get(next).copied()
    }

    /// A step that is being put down only waits for the task that is already running.
    pub fn is_waiting_out(&self) -> bool {
        self.leaving.is_some() && !self.route().contains(&self.at)
    }

    /// Whether the step is at or beyond `point` on its way forward.
    pub fn has_reached(&self, point: Point) -> bool {
        let route = self.route();
        let index = |point| route.iter().position(|other| *other == point);
        self.leaving.is_none() && index(point).is_some_and(|point| index(self.at) >= Some(point))
    }
}
