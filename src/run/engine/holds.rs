//! Waits with their deadlines, and the holds that they and other failures turn into.

use std::time::Duration;

use super::gate::is_on;
use super::{Point, Turn};
use crate::checks::Fault;
use crate::cluster::Link;
use crate::drivers::Stage;
use crate::model::time::brief;
use crate::model::{ObjectRef, Text};
use crate::run::{Consent, Happened, Hold, Wait};

/// The kind of a hold, with what a waiver would accept.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cause {
    ApiAway,
    Journal,
    /// The rule of order forbids the step.
    Order,
    Worse(Vec<Fault>),
    Storage(Vec<ObjectRef>),
    /// Someone else has these nodes out of service.
    OthersOut(Vec<Text>),
    /// A write of ours does not get through, or a lock is another's.
    Marks,
    Uncordoned,
    /// With what the drain itself is sparing until the operator agrees.
    Drain {
        consents: Vec<Consent>,
        last_replicas: Vec<ObjectRef>,
    },
    Detach,
    TaskFailed,
    /// Past its deadline or out of reach: it may still be running, so it cannot be started again.
    TaskRunning,
    Unproven,
    NotBack(Vec<ObjectRef>),
    Uncured,
}

impl Cause {
    /// For the cluster's record, which holds no output.
    fn words(&self) -> &'static str {
        match self {
            Self::ApiAway => "the API server is away",
            Self::Journal => "the journal cannot be written",
            Self::Order => "the next step would break the order",
            Self::Worse(_) => "the cluster is worse than at arming",
            Self::Storage(_) => "storage is not healthy",
            Self::OthersOut(_) => "another node is out of service",
            Self::Marks => "a write does not get through",
            Self::Uncordoned => "someone uncordoned the node",
            Self::Drain { .. } | Self::Detach => "the drain cannot finish",
            Self::TaskFailed => "the step failed",
            Self::TaskRunning => "the step has not ended",
            Self::Unproven => "the node is not upgraded",
            Self::NotBack(_) => "pods are not back",
            Self::Uncured => "a blocker is not cured",
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Waiting {
    pub cause: Cause,
    pub what: String,
    /// `None` only while a person is awaited.
    pub limit: Option<Duration>,
    pub details: Vec<String>,
    pub advice: String,
}

impl Waiting {
    pub fn new(cause: Cause, what: impl Into<String>, limit: Duration) -> Self {
        Self { cause, what: what.into(), limit: Some(limit), details: Vec::new(), advice: String::new() }
    }

    pub fn details(self, details: Vec<String>) -> Self {
        Self { details, ..self }
    }

    pub fn advice(self, advice: &str) -> Self {
        Self { advice: advice.into(), ..self }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Held {
    pub cause: Cause,
    pub hold: Hold,
    /// When the hold began, until it is shown. First the node is cordoned if the fault is on it, since `--yes` exits
    /// at a hold, and the service's log is fetched.
    pub pending_since: Option<Duration>,
    pub explains: bool,
}

impl Held {
    pub fn new(cause: Cause, title: impl Into<String>, details: Vec<String>, advice: impl Into<String>) -> Self {
        let hold = Hold { node: None, title: title.into(), details, advice: advice.into() };
        Self { cause, hold, pending_since: None, explains: false }
    }
}

const SHOW_WITHIN: Duration = Duration::from_secs(10);
const MOST_DETAILS: usize = 40;

pub(super) fn cut_short(lines: &mut Vec<String>, most: usize) {
    if lines.len() > most {
        let more = lines.drain(most..).count();
        lines.push(format!("and {more} more"));
    }
}

impl Turn<'_> {
    /// Shows what is awaited, and holds once its deadline has passed.
    pub(super) fn wait(&mut self, waiting: Waiting) {
        let clocks = &self.memory.clocks;
        let api_away = waiting.cause == Cause::ApiAway;
        let (waited, unconfirmed) =
            if api_away { (clocks.away, Duration::ZERO) } else { (self.memory.waited(), clocks.unconfirmed) };
        if clocks.away >= self.world.policy.outage_timeout && !self.live() {
            return self.hold(self.api_away_hold());
        }
        if let Some(limit) = waiting.limit.filter(|limit| waited.saturating_sub(unconfirmed) >= *limit && self.live()) {
            let title = format!("waited {} for {}", brief(limit), waiting.what);
            return self.hold(Held::new(waiting.cause, title, waiting.details, waiting.advice));
        }
        let left = waiting.limit.map(|limit| limit.saturating_sub(waited));
        if self.memory.wait.as_ref().is_none_or(|wait| wait.what != waiting.what) {
            let seconds_left = left.map(|left| left.as_secs_f64().round() as u64);
            self.emit(None, Happened::Waiting { what: waiting.what.clone(), seconds_left });
        }
        self.memory.wait = Some(Wait { what: waiting.what, left });
    }

    pub(super) fn hold(&mut self, mut held: Held) {
        if let Some(current) = &mut self.record.current {
            held.hold.node = current.subject().cloned();
            let about_the_node =
                matches!(held.cause, Cause::TaskFailed | Cause::TaskRunning | Cause::Unproven | Cause::ApiAway);
            held.explains = about_the_node && current.acted && current.has(Stage::Explain);
            let on_the_node = match (&held.cause, &held.hold.node) {
                (Cause::Worse(faults), Some(node)) => faults.iter().any(|fault| is_on(fault, node)),
                (cause, _) => *cause == Cause::Unproven,
            };
            current.quarantined |= on_the_node && current.has_reached(Point::Uncordon);
        }
        cut_short(&mut held.hold.details, MOST_DETAILS);
        if held.explains {
            self.record.attempts += 1;
            self.memory.point.task = Default::default();
        }
        self.record.held = Some(held.cause.words().into());
        (self.memory.approved_ahead, self.memory.held_before) = (0, false);
        self.memory.held = Some(Held { pending_since: Some(self.world.clock), ..held });
    }

    pub(super) fn show_hold_when_ready(&mut self) {
        let Some(Held { pending_since: Some(since), explains, .. }) = self.memory.held else { return };
        let quarantined = self.record.current.as_ref().filter(|current| current.quarantined && self.live());
        let in_service = quarantined
            .and_then(|current| self.world.snapshot.node(current.subject()?))
            .is_some_and(|node| !node.is_cordoned());
        let left = SHOW_WITHIN.saturating_sub(self.world.clock.saturating_sub(since));
        if !left.is_zero() && (in_service || (explains && self.fetch_explanation())) {
            let what = if in_service { "the cordon" } else { "the node's service log" };
            self.memory.wait = Some(Wait { what: what.into(), left: Some(left) });
        } else if let Some(held) = &mut self.memory.held {
            held.hold.details.extend(self.memory.point.task.lines.iter().filter(|_| explains).map(Text::to_string));
            (held.pending_since, self.memory.wait) = (None, None);
            let hold = held.hold.clone();
            self.emit(None, Happened::Held { hold });
        }
    }

    pub(super) fn api_away_hold(&self) -> Held {
        let (title, details) = match self.world.link {
            Link::Stale { age, why } => {
                (format!("the API server has been away for {}", brief(*age)), vec![why.to_string()])
            }
            _ => ("the API server does not answer".into(), Vec::new()),
        };
        let acted = self.record.current.as_ref().is_some_and(|current| current.acted);
        let advice = if acted {
            "The node in hand may be the reason. Check again once the API is back."
        } else {
            "Check again once the API is back."
        };
        // A step that is still running must not be started a second time, whatever else is wrong.
        let running = self.record.current.as_ref().is_some_and(|current| matches!(current.at, Point::Task(_)));
        Held::new(if running { Cause::TaskRunning } else { Cause::ApiAway }, title, details, advice)
    }

    pub(super) fn hold_for_journal(&mut self, why: String) {
        if self.memory.held.is_none() {
            let advice = "Nothing is done without a record of it. Make room in the state folder, then check again.";
            self.hold(Held::new(Cause::Journal, "the journal cannot be written", vec![why], advice));
        }
    }
}
