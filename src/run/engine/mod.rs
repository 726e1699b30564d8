//! The state machine of a run. It does no IO: time and the cluster come in, and effects go out.
//!
//! Every turn looks at the cluster afresh and asks for what is still missing, so any request may be lost or repeated,
//! and a run that was killed goes on from its [`Record`] alone.
//!
//! `evidence` is what the run has seen, `judge` says from it whether an act is safe, `decide` says what should change,
//! and `turn` applies it.

mod decide;
mod evidence;
mod flow;
mod judge;
mod node_facts;
mod record;
mod request;
mod resume;
mod trouble;
mod turn;
mod view;
mod volatile;

pub use decide::approval::consents_needed;
pub use decide::approval::outages;
pub use decide::preflight::waiver_of;
pub use decide::queue::{in_scope, refusal};
pub use record::*;
pub use request::{HarmlessMark, Reply, Request};
pub use resume::changes;
pub use turn::{advance, only_steers};
pub use view::run_view;

use std::time::Duration;

use self::volatile::Memory;
use super::{Answer, ClusterSummary, Event, RunPolicy, Steering};
use crate::checks::{Diagnosis, UnhealthyStorage, Waiver};
use crate::cluster::ConnectionState;
use crate::drivers::Driver;
use crate::model::{Snapshot, Text, Timestamp};

pub struct RunState {
    pub record: Record,
    memory: Memory,
}

/// Everything outside the run, as it is now.
pub struct Surroundings<'a> {
    pub snapshot: &'a Snapshot,
    pub link: &'a ConnectionState,
    pub diagnosis: &'a Diagnosis,
    pub storage: &'a [UnhealthyStorage],
    pub system_namespaces: &'a [Text],
    /// The config's. The policy has those of the command line.
    pub waivers: &'a [Waiver],
    pub policy: &'a RunPolicy,
    /// Only its methods that do no IO are called.
    pub driver: &'a dyn Driver,
    pub operator: &'a Text,
    /// A clock that only moves forward.
    pub clock: Duration,
    /// The operator's time of day, for events and `--until`.
    pub wall: Timestamp,
}

#[derive(Clone, Debug)]
pub enum Input {
    /// Time has passed or the cluster has changed.
    Look,
    Answer {
        question: u64,
        answer: Answer,
    },
    Steer(Steering),
    Stop,
    Abandon,
    Reply(Request, Reply),
    JournalFailed(String),
    LeaseLost {
        to: Text,
    },
}

#[derive(Clone, Debug)]
pub enum Effect {
    Emit(Box<Event>),
    /// Each is answered by one [`Input::Reply`].
    Ask(Request),
    /// The operator's answer was not taken, for this reason.
    Refuse(String),
}

impl RunState {
    pub fn new(record: Record) -> Self {
        Self { record, memory: Memory::default() }
    }
}

pub fn summarize(snapshot: &Snapshot, findings: &[crate::checks::Finding]) -> ClusterSummary {
    let versions =
        snapshot.nodes.iter().map(|node| (node.name().clone(), node.status.node_info.kubelet_version.clone()));
    ClusterSummary { versions: versions.collect(), findings: findings.to_vec() }
}
