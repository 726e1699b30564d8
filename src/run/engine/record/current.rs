//! One step on its way through the safety loop.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::drivers::{HookPoint, Stage, Step};
use crate::model::time::elapsed;
use crate::model::{Node, ObjectRef, Role, Snapshot, Text, Timestamp};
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
        Self {
            step,
            at: Point::Card,
            attempt,
            task: TaskStatus::Due,
            acted: false,
            quarantined: false,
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

    /// Turns the step onto its way out, and gives the first point of that way.
    pub fn turn_to_leave(&mut self, why: Leaving) -> Point {
        let untouched = !self.acted && (!self.is_approved() || self.at == Point::Clearance);
        self.leaving = Some(why);
        self.quarantined = false;
        if untouched { Point::PutBack } else { self.route().first().copied().unwrap_or(Point::PutBack) }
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
