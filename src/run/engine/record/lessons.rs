//! What a run has learnt from the nodes so far, and must not forget.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{ObjectRef, Text, TrafficCheck};
use crate::run::HoldCause;

/// A node that went wrong in or after its step. Every later approval says so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedNode {
    pub node: Text,
    pub cause: HoldCause,
    /// No node of its role had passed before it.
    pub was_canary: bool,
    pub since: Aftermath,
    /// Whether a worker has passed since.
    pub is_outweighed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Aftermath {
    Unverified,
    RolledBack,
    Parked,
    Waived,
    Passed,
    Deleted,
}

/// A workload that failed on an upgraded node. Evicting its pods from there removes the symptom and proves nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspicion {
    pub workload: ObjectRef,
    pub node: Text,
    /// Those that failed. A new revision starts with a clean sheet.
    pub revisions: BTreeSet<Text>,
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
