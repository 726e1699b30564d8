//! The states of the safety loop, and the order in which a step goes through them.

use serde::{Deserialize, Serialize};

use super::{StepMode, StepProgress};
use crate::drivers::{HookPoint, Proof, TaskKind};
use crate::run::Phase;

/// Why a step is being put down unfinished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExitReason {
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

/// A state in a step's safety loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StepState {
    #[serde(rename = "card")]
    Approval,
    /// The checks run again, and storage and other actors are waited for.
    #[serde(rename = "clearance")]
    Preconditions,
    LeaveBalancers,
    Cordon,
    Drain,
    Detach,
    Task(TaskKind),
    /// The node is back, before a hook that may take it down again.
    Return,
    Verify,
    Uncordon,
    Recover,
    Soak,
    /// The proof still stands after the hooks that follow the soak, and whatever went on during them.
    #[serde(rename = "last-look")]
    FinalCheck,
    PutBack,
    /// The node is to blame for a hold, and is taken out of service. The only way on is its verification.
    Isolate,
}

impl StepState {
    pub const DRIVER_STEP: Self = Self::Task(TaskKind::Act);

    pub fn is_verifying_hook(self) -> bool {
        matches!(self, Self::Task(TaskKind::Hook(HookPoint::BeforeUncordon | HookPoint::Verify)))
    }

    pub fn phase(self) -> Option<Phase> {
        Some(match self {
            Self::Approval
            | Self::Task(
                TaskKind::Preview
                | TaskKind::FetchAhead
                | TaskKind::Explain
                | TaskKind::CleanUp
                | TaskKind::Hook(HookPoint::OnAbandon),
            ) => {
                return None;
            }
            Self::Preconditions
            | Self::LeaveBalancers
            | Self::Task(TaskKind::Prepare | TaskKind::Hook(HookPoint::BeforeDrain)) => Phase::Prepare,
            Self::Cordon => Phase::Cordon,
            Self::Drain | Self::Detach | Self::Task(TaskKind::Hook(HookPoint::AfterDrain)) => Phase::Drain,
            Self::Task(TaskKind::Act | TaskKind::Rollback) => Phase::Upgrade,
            Self::Return | Self::Verify | Self::Isolate | Self::Task(TaskKind::Hook(HookPoint::BeforeUncordon)) => {
                Phase::Verify
            }
            Self::Uncordon | Self::PutBack => Phase::Uncordon,
            Self::Recover | Self::Task(TaskKind::Hook(HookPoint::Verify)) => Phase::Recover,
            Self::Soak | Self::FinalCheck | Self::Task(TaskKind::Hook(HookPoint::AfterSoak)) => Phase::Soak,
        })
    }
}

impl StepProgress {
    /// The states that this step goes through, in order.
    pub fn route(&self) -> Vec<StepState> {
        let states = self.leaving.map_or_else(|| self.way_forward(), |why| self.way_out(why));
        states.into_iter().filter_map(|(state, applies)| applies.then_some(state)).collect()
    }

    fn way_forward(&self) -> Vec<(StepState, bool)> {
        let task = |stage, applies: bool| (StepState::Task(stage), applies && self.has(stage));
        let hook = |point, applies| task(TaskKind::Hook(point), applies);
        let is_full = self.course == StepMode::Full;
        let cordons = self.step.drains && self.step.node.is_some();
        let changes_nodes = self.step.proof != Proof::Itself;
        // This hook may reboot the node, which is drained again if it has been in service meanwhile.
        let has_hook_to_run =
            self.has(TaskKind::Hook(HookPoint::BeforeUncordon)) && (is_full || self.verified.is_none());
        let takes_out = is_full || has_hook_to_run;
        vec![
            task(TaskKind::Preview, is_full),
            (StepState::Approval, true),
            (StepState::Preconditions, is_full),
            task(TaskKind::Prepare, is_full),
            hook(HookPoint::BeforeDrain, is_full),
            (StepState::LeaveBalancers, is_full && cordons && self.before.leaves_load_balancers),
            (StepState::Cordon, takes_out && cordons),
            (StepState::Drain, takes_out && self.drains()),
            (StepState::Detach, takes_out && self.drains()),
            hook(HookPoint::AfterDrain, is_full),
            (StepState::DRIVER_STEP, is_full),
            (StepState::Return, has_hook_to_run),
            hook(HookPoint::BeforeUncordon, has_hook_to_run),
            (StepState::Verify, changes_nodes),
            (StepState::Uncordon, cordons),
            (StepState::Recover, changes_nodes),
            hook(HookPoint::Verify, true),
            (StepState::Soak, changes_nodes),
            hook(HookPoint::AfterSoak, true),
            task(TaskKind::CleanUp, true),
            (StepState::FinalCheck, true),
        ]
    }

    fn way_out(&self, why: ExitReason) -> Vec<(StepState, bool)> {
        let task = |stage, applies: bool| (StepState::Task(stage), applies && self.has(stage));
        let rolls_back = why == ExitReason::RollBack;
        // A node that yields after its step is in service, and will go on from its verification.
        let is_given_up = !(why == ExitReason::Yield && self.acted);
        let may_be_bad =
            self.acted && self.step.node.is_some() && matches!(why, ExitReason::Defer | ExitReason::Abandon);
        vec![
            (StepState::Cordon, why == ExitReason::Park || (rolls_back && self.step.drains)),
            (StepState::Drain, rolls_back && self.drains()),
            (StepState::Detach, rolls_back && self.drains()),
            (StepState::Task(TaskKind::Rollback), rolls_back),
            (StepState::Return, rolls_back),
            task(TaskKind::Hook(HookPoint::OnAbandon), is_given_up && why != ExitReason::Gone),
            task(TaskKind::CleanUp, is_given_up),
            // The hook may be what makes the node sound again.
            (StepState::Return, may_be_bad),
            (StepState::PutBack, true),
        ]
    }

    /// A state that is not on the route, as when a running task is waited out before leaving, leads to its start.
    pub fn next_state(&self) -> Option<StepState> {
        if self.at == StepState::Isolate {
            return Some(StepState::Verify);
        }
        let route = self.route();
        let next = route.iter().position(|state| *state == self.at).map_or(0, |index| index + 1);
        route.get(next).copied()
    }

    /// A step that is being put down only waits for the task that is already running.
    pub fn is_waiting_out(&self) -> bool {
        self.leaving.is_some() && !self.route().contains(&self.at)
    }

    /// Whether the step is at or beyond `point` on its way forward.
    pub fn has_reached(&self, state: StepState) -> bool {
        let route = self.route();
        let index = |state| route.iter().position(|other| *other == state);
        self.leaving.is_none() && index(state).is_some_and(|state| index(self.at) >= Some(state))
    }
}
