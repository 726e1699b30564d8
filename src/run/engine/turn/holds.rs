//! Waits with their deadlines, and the holds that they and other failures turn into.

use std::time::Duration;

use super::Turn;
use crate::drivers::Stage;
use crate::model::Text;
use crate::model::time::brief;
use crate::run::engine::Point;
use crate::run::engine::decide::gate::is_on;
use crate::run::engine::decide::{self, tasks};
use crate::run::engine::flow::{Excuse, Held, Waiting, cut_short};
use crate::run::engine::memory::Holding;
use crate::run::{Happened, HoldCause, Wait};

const SHOW_WITHIN: Duration = Duration::from_secs(10);
const MOST_DETAILS: usize = 40;

impl Turn<'_> {
    /// Shows what is awaited, and holds once its deadline has passed.
    pub(super) fn wait(&mut self, Waiting { held, limit }: Waiting) {
        let clocks = &self.memory.clocks;
        let (waited, unconfirmed) = match held.cause {
            HoldCause::ApiUnreachable => (clocks.away, Duration::ZERO),
            _ => (self.memory.waited(), clocks.unconfirmed),
        };
        if clocks.away >= self.world.policy.outage_timeout && !self.live() {
            return self.hold(decide::api_away_hold(self.scene()));
        }
        if let Some(limit) = limit.filter(|limit| waited.saturating_sub(unconfirmed) >= *limit && self.live()) {
            return self.hold(Held { title: format!("waited {} for {}", brief(limit), held.title), ..held });
        }
        self.show_wait(held.title, limit.map(|limit| limit.saturating_sub(waited)));
    }

    fn show_wait(&mut self, what: String, left: Option<Duration>) {
        if self.memory.wait.as_ref().is_none_or(|wait| wait.what != what) {
            let seconds_left = left.map(|left| left.as_secs_f64().round() as u64);
            self.emit(Happened::Waiting { what: what.clone(), seconds_left });
        }
        self.memory.wait = Some(Wait { what, left });
    }

    pub(super) fn hold(&mut self, mut held: Held) {
        use HoldCause::{ApiUnreachable, TaskFailed, TaskRunning, Unproven};
        let mut explains = false;
        if let Some(current) = &mut self.record.current {
            let about_the_node = matches!(held.cause, TaskFailed | TaskRunning | Unproven | ApiUnreachable);
            explains = about_the_node && current.acted && current.has(Stage::Explain);
            let is_here = |excuse: &Excuse| match (excuse, current.subject()) {
                (Excuse::Fault(fault), Some(node)) => is_on(fault, node),
                _ => false,
            };
            let on_the_node = held.cause == Unproven || held.excuses.iter().any(is_here);
            current.quarantined |= on_the_node && current.has_reached(Point::Uncordon);
        }
        cut_short(&mut held.details, MOST_DETAILS);
        if explains {
            self.record.attempts += 1;
            self.memory.point.task = Default::default();
        }
        self.record.held = Some(held.cause);
        (self.memory.approved_ahead, self.memory.held_before) = (0, false);
        self.memory.held = Some(Holding { held, pending_since: Some(self.world.clock), explains });
    }

    pub(super) fn show_hold_when_ready(&mut self) {
        let Some(Holding { pending_since: Some(since), explains, .. }) = self.memory.held else { return };
        let quarantined = self.record.current.as_ref().filter(|current| current.quarantined && self.live());
        let in_service = quarantined
            .and_then(|current| self.world.snapshot.node(current.subject()?))
            .is_some_and(|node| !node.is_cordoned());
        let explanation = tasks::explanation(self.scene()).filter(|_| explains && !in_service);
        let left = SHOW_WITHIN.saturating_sub(self.world.clock.saturating_sub(since));
        if !left.is_zero() && (in_service || explanation.is_some()) {
            explanation.into_iter().for_each(|request| self.ask(request));
            let what = if in_service { "the cordon" } else { "the node's service log" };
            self.memory.wait = Some(Wait { what: what.into(), left: Some(left) });
        } else if let Some(holding) = &mut self.memory.held {
            holding.held.details.extend(self.memory.point.task.lines.iter().filter(|_| explains).map(Text::to_string));
            (holding.pending_since, self.memory.wait) = (None, None);
            let hold = holding.held.shown(self.record.current.as_ref().and_then(|current| current.subject()));
            self.emit(Happened::Held { hold });
        }
    }

    pub(super) fn hold_for_journal(&mut self, why: String) {
        if self.memory.held.is_none() {
            let advice = "Nothing is done without a record of it. Make room in the state folder, then check again.";
            self.hold(Held::new(HoldCause::Journal, "the journal cannot be written").details([why]).advice(advice));
        }
    }
}
