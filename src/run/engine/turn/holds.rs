//! Waits with their deadlines, and the holds that they and other failures turn into.

use std::time::Duration;

use super::Turn;
use crate::drivers::TaskKind;
use crate::model::Text;
use crate::model::time::brief;
use crate::run::FailureOutcome;
use crate::run::engine::decide::{self, marks, reads, tasks};
use crate::run::engine::flow::Flow;
use crate::run::engine::trouble::{Blame, HoldDraft, WaitKind, Waiting, Waivable, cut_short};
use crate::run::engine::volatile::ActiveHold;
use crate::run::engine::{ExitReason, FailedNode, StepProgress, StepState, SuspectWorkload, node_facts};
use crate::run::{EventKind, HoldCause, Wait};

const SHOW_WITHIN: Duration = Duration::from_secs(10);
/// A fresh read takes a moment in every state, which is not worth a line each time.
const QUIET_FOR: Duration = Duration::from_secs(2);
const MOST_DETAILS: usize = 40;

impl Turn<'_> {
    /// Shows what is awaited, and holds once its deadline has passed. `since` is on the live clock.
    pub(super) fn wait(&mut self, Waiting { held, limit, kind, countdown }: Waiting, since: Duration) {
        let clocks = &self.memory.clocks;
        let (waited, unconfirmed) = match held.cause {
            HoldCause::ApiUnreachable => (clocks.unreachable, Duration::ZERO),
            _ => (clocks.live.saturating_sub(since), clocks.unconfirmed),
        };
        if clocks.unreachable >= self.world.policy.outage_timeout && !self.live() {
            return self.hold(decide::api_unreachable_hold(self.inputs()));
        }
        // A renewal takes its ten seconds, and a probe its own, however short the operator's limits are.
        let limit =
            limit.map(|limit| if kind == WaitKind::Evidence { limit.max(Duration::from_secs(40)) } else { limit });
        if let Some(limit) = limit.filter(|limit| waited.saturating_sub(unconfirmed) >= *limit && self.live()) {
            let title = match kind {
                WaitKind::Wrong => held.title.clone(),
                _ => format!("waited {} for {}", brief(limit), held.title),
            };
            return self.hold(HoldDraft { title, ..held });
        }
        let what = if kind == WaitKind::Wrong { format!("this to clear: {}", held.title) } else { held.title };
        let to_the_limit = limit.map(|limit| limit.saturating_sub(waited));
        let left = if kind == WaitKind::Wrong {
            countdown.into_iter().chain(to_the_limit).min()
        } else {
            countdown.or(to_the_limit)
        };
        let is_timeout = kind != WaitKind::Time;
        if self.memory.state.announced.as_ref() != Some(&what) && (kind != WaitKind::Evidence || waited >= QUIET_FOR) {
            self.memory.state.announced = Some(what.clone());
            let seconds_left = left.map(|left| left.as_secs_f64().round() as u64);
            self.emit(EventKind::Waiting { what: what.clone(), seconds_left, is_timeout });
        }
        self.memory.wait = Some(Wait { what, left, is_timeout, is_for_trouble: kind == WaitKind::Wrong });
    }

    pub(super) fn hold(&mut self, held: HoldDraft) {
        let is_isolated = self.record.current.as_ref().is_some_and(|current| current.at == StepState::Isolate);
        if !is_isolated {
            self.remember(&held);
        }
        match &held.blame {
            Blame::Node(node) if !is_isolated && self.can_turn_to(node) => {
                let node = node.clone();
                self.memory.approved_ahead = 0;
                self.memory.reason = Some(held);
                self.turn_to(node);
            }
            _ => self.hold_here(held),
        }
    }

    /// What a failure has shown outlives its hold, and this process.
    fn remember(&mut self, held: &HoldDraft) {
        let current = self.record.current.as_ref();
        let is_its_own_task = |current: &&StepProgress| {
            held.cause == HoldCause::TaskFailed
                && current.acted
                && (current.at == StepState::DRIVER_STEP || current.at.is_verifying_hook())
        };
        let node = match &held.blame {
            Blame::Node(node) => Some(node),
            _ => current.filter(is_its_own_task).and_then(StepProgress::subject),
        };
        let Some(node) = node.cloned() else { return };
        self.edit_current(|current| {
            current.hook_has_failed |= held.cause == HoldCause::TaskFailed && current.at.is_verifying_hook()
        });
        let (snapshot, hop) = (self.world.snapshot, &mut self.record.hop);
        let role = snapshot.node(&node).map(|node| node.role());
        let was_canary = !hop.done.values().any(|done| done.role == role && done.node.as_ref() != Some(&node));
        self.record.failed_nodes.retain(|failed| failed.node != node);
        let (cause, since) = (held.cause, FailureOutcome::Unverified);
        self.record.failed_nodes.push(FailedNode {
            node: node.clone(),
            cause,
            was_canary,
            since,
            is_outweighed: false,
        });
        for excuse in held.waivables.iter().filter(|_| held.cause == HoldCause::PodsFailing) {
            let Waivable::Pods(workload, None) = excuse else { continue };
            let mut pods = snapshot.pods_of(workload);
            pods.retain(|pod| !pod.is_terminating() && pod.status.phase != "Succeeded");
            pods.retain(|pod| pod.node() == Some(&node) && !pod.is_static() && !self.memory.evidence.pods.serves(pod));
            if !pods.is_empty() {
                hop.suspicions.retain(|known| known.workload != *workload);
                let must_last = pods.iter().map(|pod| self.memory.evidence.pods.must_last(pod).as_secs()).max();
                let must_last = must_last.unwrap_or_default();
                let revisions = pods.into_iter().map(node_facts::revision).collect();
                hop.suspicions.push(SuspectWorkload {
                    workload: workload.clone(),
                    node: node.clone(),
                    revisions,
                    must_last,
                });
            }
        }
    }

    /// Whether the run can make this node the one that it is on. A driver that only follows touches no node.
    fn can_turn_to(&self, node: &Text) -> bool {
        let Some(current) = &self.record.current else {
            return self.record.closing.is_none() && self.record.hop.done.values().any(|done| done.node.is_some());
        };
        if current.subject() == Some(node) {
            return current.acted && matches!(current.leaving, None | Some(ExitReason::Defer));
        }
        // A start whose answer was lost may still arrive.
        let may_be_running = self.memory.state.task.trouble.is_some();
        let is_sound = if current.acted { current.has_reached(StepState::Recover) } else { !may_be_running };
        is_sound && current.step.node.is_some() && current.leaving.is_none()
    }

    fn turn_to(&mut self, node: Text) {
        match &self.record.current {
            Some(current) if current.subject() == Some(&node) => return self.isolate(),
            Some(current) if current.is_approved() && !current.acted => {
                self.note(format!("it goes back in service as it is, since something is wrong on {node}"));
            }
            _ => {}
        }
        self.record.hop.suspect = Some(node);
        self.leave(ExitReason::Yield);
    }

    pub(super) fn isolate(&mut self) {
        self.record.attempts += 1;
        let attempt = self.record.attempts;
        self.edit_current(|current| (current.leaving, current.verification) = (None, attempt));
        self.enter(StepState::Isolate);
    }

    fn hold_here(&mut self, mut held: HoldDraft) {
        use HoldCause::{ApiUnreachable, KubeletSilent, NodeNotReady, TaskFailed, TaskRunning, Unproven};
        let explains = self.record.current.as_ref().is_some_and(|current| {
            let is_about_the_service = matches!(
                held.cause,
                TaskFailed | TaskRunning | Unproven | ApiUnreachable | KubeletSilent | NodeNotReady
            );
            is_about_the_service && held.is_about(current) && current.acted && current.has(TaskKind::Explain)
        });
        cut_short(&mut held.details, MOST_DETAILS);
        if explains {
            self.record.attempts += 1;
            self.memory.state.task = Default::default();
        }
        self.record.held = Some(held.cause);
        self.memory.approved_ahead = 0;
        self.memory.held_before = false;
        self.memory.reason = None;
        self.memory.held = Some(ActiveHold { held, pending_since: Some(self.world.clock), explains });
    }

    /// `--yes` exits at a hold, so the cluster is tidied and the service's log is fetched first.
    pub(super) fn show_hold_when_ready(&mut self) {
        let Some(ActiveHold { pending_since: Some(since), explains, .. }) = self.memory.held else { return };
        let inputs = self.inputs();
        let can_write = self.live() && !matches!(self.record.held, Some(HoldCause::Marks | HoldCause::Journal));
        let is_untidy =
            can_write && !(matches!(marks::taken_off(inputs, ""), Flow::Next) && reads::leftovers(inputs).is_empty());
        let explanation = tasks::explanation(inputs).filter(|_| explains);
        let left = SHOW_WITHIN.saturating_sub(self.world.clock.saturating_sub(since));
        if !left.is_zero() && (is_untidy || explanation.is_some()) {
            let what = if explanation.is_some() { "the node's service log" } else { "the steering taints to come off" };
            explanation.into_iter().for_each(|request| self.ask(request));
            self.memory.wait =
                Some(Wait { what: what.into(), left: Some(left), is_timeout: true, is_for_trouble: false });
        } else if let Some(holding) = &mut self.memory.held {
            holding.held.details.extend(self.memory.state.task.lines.iter().filter(|_| explains).map(Text::to_string));
            holding.pending_since = None;
            self.memory.wait = None;
            let hold = holding.held.shown(self.record.current.as_ref().and_then(StepProgress::subject));
            self.emit(EventKind::Held { hold });
        }
    }

    pub(super) fn hold_for_journal(&mut self, why: String) {
        if self.memory.held.is_none() {
            let advice = "Nothing is done without a record of it. Make room in the state directory, then check again.";
            self.hold_here(
                HoldDraft::new(HoldCause::Journal, "the journal cannot be written").details([why]).advice(advice),
            );
        }
    }
}
