//! The nodes, workloads and probes that have failed in a run, or may yet.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{ObjectRef, Text, TrafficCheck};
use crate::run::FailureOutcome;
use crate::run::HoldCause;

/// A node that went wrong in or after its step. Every later approval prompt says so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedNode {
    pub node: Text,
    pub cause: HoldCause,
    /// No node of its role had passed before it.
    pub was_canary: bool,
    pub since: FailureOutcome,
    /// Whether a worker has passed since.
    pub is_outweighed: bool,
}

/// A workload that failed on an upgraded node. Evicting its pods from there removes the symptom and proves nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SuspectWorkload {
    pub workload: ObjectRef,
    pub node: Text,
    /// Those that failed. Another revision is not suspected.
    pub revisions: BTreeSet<Text>,
    /// For how many seconds a pod must be Ready to clear it: longer than the failed pods lasted.
    #[serde(default)]
    pub must_last: u64,
}

/// A workload that a drain has moved, and that has not yet run for long on an upgraded node. It may fail late.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecentlyMoved {
    pub workload: ObjectRef,
    /// Those that served before the drain. A Job has only one, and none is listed.
    pub revisions: BTreeSet<Text>,
}

/// A CronJob that has failed, and has not been seen to succeed on an upgraded node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FailedRuns {
    pub cron_job: ObjectRef,
    /// When these change, the failures so far are forgotten.
    pub images: Vec<Text>,
    /// It is not known to work on the old version, so its failures say nothing of the new.
    pub fails_anyway: bool,
    /// On upgraded nodes, and the node of the latest.
    pub failures: usize,
    pub node: Text,
    /// The failed pods that have been looked at.
    pub seen: BTreeSet<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrafficRecord {
    /// By node, the checks that passed before its step. Nothing is ever taken out.
    pub passed: BTreeMap<Text, BTreeSet<TrafficCheck>>,
    pub waived: BTreeSet<TrafficCheck>,
    /// How many probes have given no result. Only the first is waited for.
    pub misses: u32,
    /// The API server would not create the probe's pods.
    pub is_refused: bool,
}

impl TrafficRecord {
    /// A cluster that cannot pull the image is not littered with pods for the whole run.
    const MOST_MISSES: u32 = 3;

    pub fn is_given_up(&self) -> bool {
        self.passed.is_empty() && (self.is_refused || self.misses >= Self::MOST_MISSES)
    }
}
