//! What a run knows only while its process lives. Losing it costs time, never safety.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::flow::Held;
use super::request::{Requests, Topic};
use crate::checks::FaultKey;
use crate::cluster::{Eviction, Link};
use crate::drivers::{Step, TaskState};
use crate::model::Text;
use crate::run::{Card, Question, Wait};

#[derive(Default)]
pub struct Memory {
    pub clocks: Clocks,
    pub requests: Requests,
    /// The steps still to come, without the one in hand.
    pub queue: Option<Vec<Step>>,
    /// When each fault that is worse than the baseline was first seen, on the live clock.
    pub worse_since: BTreeMap<FaultKey, Duration>,
    /// Marks that we have asked for and not taken off since. The watch may not show them yet.
    pub may_be_set: BTreeSet<Topic>,
    pub approved_ahead: u32,
    pub held: Option<Holding>,
    /// The run was held when it was left. With the API away it holds again, so that a rollback is within reach.
    pub held_before: bool,
    pub wait: Option<Wait>,
    pub question: Option<Question>,
    pub last_question: u64,
    pub step: StepMemory,
    pub point: PointMemory,
}

pub struct Holding {
    pub held: Held,
    /// When the hold began, until it is shown. First the node is cordoned if the fault is on it, since `--yes` exits
    /// at a hold, and the service's log is fetched.
    pub pending_since: Option<Duration>,
    pub explains: bool,
}

impl Holding {
    pub fn is_explaining(&self) -> bool {
        self.explains && self.pending_since.is_some()
    }
}

#[derive(Default)]
pub struct StepMemory {
    pub output: VecDeque<Text>,
    pub noted: BTreeSet<String>,
    /// The card, and when it was made.
    pub card: Option<(Box<Card>, Duration)>,
    /// The UIDs of pods that are on their way out, which the watch may not show yet.
    pub evicted: BTreeSet<Text>,
    pub losses: BTreeMap<Text, Vec<crate::plan::Loss>>,
    pub saw_outage: bool,
}

#[derive(Default)]
pub struct PointMemory {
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
pub struct TaskMemory {
    pub state: Option<TaskState>,
    pub offset: u64,
    pub lines: VecDeque<Text>,
    /// Since when it could not be reached or started, and why.
    pub trouble: Option<(Duration, Text)>,
    pub poll_failed: bool,
}

pub struct Refusal {
    pub answer: Eviction,
    /// On the live clock.
    pub first: Duration,
    pub last: Duration,
    /// The budget's version when it refused: the next try comes when that changes.
    pub budget_version: Text,
}

/// A node's Lease, which must change. Its time is never compared with a clock.
#[derive(Default)]
pub struct Heartbeat {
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
    pub fn start_point(&mut self) {
        self.point = PointMemory { since: self.clocks.live, ..PointMemory::default() };
        self.clocks.away = Duration::ZERO;
        self.wait = None;
    }

    /// The live time spent at this point.
    pub fn waited(&self) -> Duration {
        self.clocks.live.saturating_sub(self.point.since)
    }
}

/// Deadlines count only the time in which the API was live.
#[derive(Default)]
pub struct Clocks {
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
