//! The points of the safety loop, and the order in which a step goes through them.

use serde::{Deserialize, Serialize};

use super::{Course, Current};
use crate::drivers::{HookPoint, Proof, Stage};
use crate::run::Phase;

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
    #[serde(rename = "card")]
    Approval,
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
            Self::Approval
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
            (Point::Approval, true),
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
