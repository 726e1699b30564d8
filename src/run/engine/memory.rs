//! What a run knows only while its process lives. Losing it costs time, never safety.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::holds::Held;
use super::{Reply, Request};
use crate::checks::FaultKey;
use crate::cluster::{Eviction, Link};
use crate::drivers::{Step, TaskState};
use crate::model::{Mark, Text};
use crate::run::{Card, Question, Wait};

#[derive(Default)]
pub struct Memory {
    pub(super) clocks: Clocks,
    pub(super) requests: Requests,
    /// The steps still to come, without the one in hand.
    pub(super) queue: Option<Vec<Step>>,
    /// When each fault that is worse than the baseline was first seen, on the live clock.
    pub(super) worse_since: BTreeMap<FaultKey, Duration>,
    /// Marks that we have asked for and not taken off since. The watch may not show them yet.
    pub(super) may_be_set: BTreeSet<(Text, Option<Mark>)>,
    pub(super) approved_ahead: u32,
    pub(super) held: Option<Held>,
    /// The run was held when it was left. With the API away it holds again, so that a rollback is within reach.
    pub(super) held_before: bool,
    pub(super) wait: Option<Wait>,
    pub(super) question: Option<Question>,
    pub(super) last_question: u64,
    pub(super) step: StepMemory,
    pub(super) point: PointMemory,
}

#[derive(Default)]
pub(super) struct StepMemory {
    pub output: VecDeque<Text>,
    pub noted: BTreeSet<String>,
    /// The card, and when it was made.
    pub card: Option<(Box<Card>, Duration)>,
    /// The UIDs of pods that are on their way out, which the watch may not show yet.
    pub evicted: BTreeSet<Text>,
    pub saw_outage: bool,
}

#[derive(Default)]
pub(super) struct PointMemory {
    /// On the live clock.
    pub since: Duration,
    pub heartbeat: Heartbeat,
    pub task: TaskMemory,
    /// By pod UID.
    pub refusals: BTreeMap<Text, Refusal>,
    /// Since when the thing waited for has held, and a digest of what must stay the same meanwhile.
    pub steady: Option<(Duration, u64)>,
    pub blind: bool,
}

#[derive(Default)]
pub(super) struct TaskMemory {
    pub state: Option<TaskState>,
    pub offset: u64,
    pub lines: VecDeque<Text>,
    /// Since when it could not be reached or started, and why.
    pub trouble: Option<(Duration, Text)>,
    pub poll_failed: bool,
}

pub(super) struct Refusal {
    pub answer: Eviction,
    /// On the live clock.
    pub first: Duration,
    pub last: Duration,
    /// The budget's version when it refused: the next try comes when that changes.
    pub budget_version: Text,
}

/// A node's Lease, which must change. Its time is never compared with a clock.
#[derive(Default)]
pub(super) struct Heartbeat {
    first: Option<(Text, Option<Text>)>,
    pub renewed: bool,
}

impl Heartbeat {
    pub fn see(&mut self, node: &Text, value: Option<Text>) {
        match &self.first {
            Some((of, first)) if of == node => self.renewed |= value.is_some() && value != *first,
            _ => *self = Self { first: Some((node.clone(), value)), renewed: false },
        }
    }
}

impl Memory {
    pub(super) fn start_point(&mut self) {
        self.point = PointMemory { since: self.clocks.live, ..PointMemory::default() };
        self.clocks.away = Duration::ZERO;
        self.wait = None;
    }

    /// The live time spent at this point.
    pub(super) fn waited(&self) -> Duration {
        self.clocks.live.saturating_sub(self.point.since)
    }
}

/// Deadlines count only the time in which the API was live.
#[derive(Default)]
pub(super) struct Clocks {
    last: Option<Duration>,
    pub live: Duration,
    /// The end of the live time that nothing has vouched for yet: an outage takes seconds to notice.
    pub unconfirmed: Duration,
    pub away: Duration,
}

impl Clocks {
    /// A longer gap between two turns means that this process was frozen.
    const LONGEST_TURN: Duration = Duration::from_secs(5);

    pub fn tick(&mut self, now: Duration, link: &Link) {
        let passed = now.saturating_sub(self.last.replace(now).unwrap_or(now)).min(Self::LONGEST_TURN);
        if let Link::Live { age } = link {
            self.live += passed;
            self.unconfirmed = (self.unconfirmed + passed).min(*age);
            self.away = Duration::ZERO;
        } else {
            self.live = self.live.saturating_sub(std::mem::take(&mut self.unconfirmed));
            self.away += passed;
        }
    }
}

/// The requests under way, and the pause before each may be made again.
#[derive(Default)]
pub(super) struct Requests(BTreeMap<String, Standing>);

enum Standing {
    UnderWay,
    Resting { until: Duration, failure: Option<Text> },
}

impl Requests {
    fn key(request: &Request) -> String {
        match request {
            // One write to a node at a time, so that setting and clearing cannot overtake each other.
            Request::Mark { node, mark, .. } => format!("mark {node} {mark:?}"),
            Request::KuredLock { daemon_set, .. } => format!("mark {daemon_set}"),
            Request::Evict { uid, .. } => format!("evict {uid}"),
            Request::Start { task, .. } | Request::Poll { task, .. } => format!("task {}", task.id),
            Request::Heartbeat { node } => format!("heartbeat {node}"),
        }
    }

    pub fn begin(&mut self, request: &Request, now: Duration) -> bool {
        let key = Self::key(request);
        let free = self.0.get(&key).is_none_or(|s| matches!(s, Standing::Resting { until, .. } if *until <= now));
        if free {
            self.0.insert(key, Standing::UnderWay);
        }
        free
    }

    pub fn finish(&mut self, request: &Request, reply: &Reply, now: Duration) {
        let millis = match reply {
            Reply::Failed(_) | Reply::Eviction(Eviction::Failed(_)) => 2000,
            Reply::Progress(progress) if progress.state == TaskState::Unclaimed => 0,
            Reply::Eviction(_) => 0,
            Reply::Done if matches!(request, Request::Start { .. }) => 0,
            // Long enough for the watch to show a write, which then is not made again.
            Reply::Done | Reply::Heartbeat(_) => 400,
            Reply::Progress(_) => 200,
        };
        let failure = if let Reply::Failed(why) = reply { Some(why.clone()) } else { None };
        self.0.retain(
            |_, standing| !matches!(standing, Standing::Resting { until, .. } if *until + Duration::from_secs(5) < now),
        );
        self.0.insert(Self::key(request), Standing::Resting { until: now + Duration::from_millis(millis), failure });
    }

    pub fn is_under_way(&self, request: &Request) -> bool {
        matches!(self.0.get(&Self::key(request)), Some(Standing::UnderWay))
    }

    pub fn marks_under_way(&self) -> usize {
        self.0
            .iter()
            .filter(|(key, standing)| key.starts_with("mark ") && matches!(standing, Standing::UnderWay))
            .count()
    }

    /// Why the last try failed, if it did.
    pub fn failure(&self, request: &Request) -> Option<&Text> {
        match self.0.get(&Self::key(request))? {
            Standing::Resting { failure, .. } => failure.as_ref(),
            Standing::UnderWay => None,
        }
    }
}
