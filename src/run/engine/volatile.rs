//! What a run knows only while its process lives. Losing it costs time, never safety.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::evidence::Evidence;
use super::request::{Request, RequestKey, Requests};
use super::trouble::HoldDraft;
use crate::checks::Finding;
use crate::cluster::{ConnectionState, Eviction};
use crate::drivers::{NodeGroup, Step, TaskState};
use crate::model::{Mark, Text};
use crate::run::{ApprovalPrompt, Question, Wait};

#[derive(Default)]
pub struct Memory {
    pub clocks: Clocks,
    pub requests: Requests,
    /// The steps still to come, without the current one.
    pub queue: Option<Vec<Step>>,
    pub evidence: Evidence,
    /// When the baseline was last held against it.
    pub healed_at: Option<Duration>,
    /// Marks that we have asked for and not taken off since. The watch may not show them yet.
    pub may_be_set: BTreeSet<RequestKey>,
    /// The steering taints that the last whole turn found due, and had no room to ask for.
    pub steering_due: VecDeque<Request>,
    /// Marks that the run can do without, and that the cluster has refused.
    pub refused: BTreeSet<Mark>,
    pub told_of_no_dry_run: bool,
    pub approved_ahead: u32,
    /// The hold to come, once the node that is to blame for it is out of service.
    pub reason: Option<HoldDraft>,
    pub held: Option<ActiveHold>,
    /// The run was held when it was left. With the API unreachable it holds again, so that a rollback is within reach.
    pub held_before: bool,
    pub recheck: Recheck,
    pub wait: Option<Wait>,
    pub question: Option<Question>,
    pub last_question: u64,
    pub step: StepMemory,
    pub state: StateMemory,
}

/// The preflight that a resumed run gets.
#[derive(Default)]
pub enum Recheck {
    /// This process armed the hop.
    #[default]
    NotNeeded,
    Due,
    Troubles(Vec<Finding>),
}

pub struct ActiveHold {
    pub held: HoldDraft,
    /// When the hold began, until it is shown.
    pub pending_since: Option<Duration>,
    /// Whether the service's log is fetched for it.
    pub explains: bool,
}

impl ActiveHold {
    pub fn is_explaining(&self) -> bool {
        self.explains && self.pending_since.is_some()
    }
}

#[derive(Default)]
pub struct StepMemory {
    pub output: VecDeque<Text>,
    pub noted: BTreeSet<String>,
    pub has_fetched_ahead: bool,
    /// The approval prompt, and when it was made.
    pub approval: Option<(Box<ApprovalPrompt>, Duration)>,
}

#[derive(Default)]
pub struct StateMemory {
    /// On the live clock.
    pub since: Duration,
    /// When the judge last had nothing against it.
    pub went_well: Duration,
    /// The last wait that was told of.
    pub announced: Option<String>,
    pub task: TaskMemory,
    /// By pod UID.
    pub refusals: BTreeMap<Text, Refusal>,
    /// Since when the thing waited for has held, on the live clock.
    pub steady: Option<Duration>,
    pub blind: bool,
    /// Whether the state's task has been asked to start.
    pub has_asked: bool,
}

#[derive(Default)]
pub struct TaskMemory {
    pub state: Option<TaskState>,
    pub group: Option<NodeGroup>,
    pub offset: u64,
    pub lines: VecDeque<Text>,
    /// Since when it could not be reached or started, and why.
    pub trouble: Option<(Duration, Text)>,
    pub poll_failed: bool,
    pub postponements: u32,
}

pub struct Refusal {
    pub answer: Eviction,
    /// On the live clock.
    pub first: Duration,
    pub last: Duration,
    /// The PDB's version when it refused: the next try comes when that changes.
    pub pdb_version: Text,
}

impl Memory {
    pub fn start_step(&mut self, last: Option<&Text>) {
        self.step = StepMemory::default();
        self.evidence.start_step(last);
        self.start_state();
    }

    pub fn start_state(&mut self) {
        self.state = StateMemory { since: self.clocks.live, went_well: self.clocks.live, ..StateMemory::default() };
        self.evidence.start_state();
        self.clocks.unreachable = Duration::ZERO;
        self.wait = None;
    }

    /// The live time spent in this state.
    pub fn waited(&self) -> Duration {
        self.clocks.live.saturating_sub(self.state.since)
    }

    pub fn steady_since(&self) -> Duration {
        self.state.steady.unwrap_or(self.clocks.live)
    }
}

/// Deadlines count only the time in which the API was live.
#[derive(Default)]
pub struct Clocks {
    last: Option<Duration>,
    pub live: Duration,
    /// The end of the live time that nothing has vouched for yet: an outage takes seconds to notice.
    pub unconfirmed: Duration,
    pub unreachable: Duration,
}

impl Clocks {
    /// A longer gap between two turns means that this process was frozen.
    const LONGEST_TURN: Duration = Duration::from_secs(5);

    /// Returns whether it was.
    pub fn tick(&mut self, now: Duration, link: &ConnectionState) -> bool {
        let gap = now.saturating_sub(self.last.replace(now).unwrap_or(now));
        let passed = gap.min(Self::LONGEST_TURN);
        if let ConnectionState::Live { age } = link {
            self.live += passed;
            self.unconfirmed = (self.unconfirmed + passed).min(*age);
            self.unreachable = Duration::ZERO;
        } else {
            self.live = self.live.saturating_sub(std::mem::take(&mut self.unconfirmed));
            self.unreachable += passed;
        }
        gap > 2 * Self::LONGEST_TURN
    }
}
