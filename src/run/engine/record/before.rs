//! A node and its work as they were before its step, which is what it must come back to.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{Labels, ObjectRef, Pod, Selector, Text, Timestamp};

/// A workload that had a pod serving on the node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MovedWorkload {
    pub workload: ObjectRef,
    /// Its pods everywhere that served, and that fitted nowhere.
    pub serving: u32,
    pub unschedulable: u32,
    /// Of those that served. A record of format 1 has none, which stands for any.
    pub revisions: BTreeSet<Text>,
    /// How many of its pods on the node were crashing, and so may be replaced by ones that crash. `None` if some of its
    /// pods were merely unready, as standbys are: that state moves between replicas.
    pub crashing: Option<u32>,
    /// Its restart policy lets its pods end for good.
    pub may_end: bool,
}

impl MovedWorkload {
    pub fn has_revision(&self, revision: &Text) -> bool {
        self.revisions.is_empty() || self.revisions.contains(revision)
    }
}

/// What decides which pods a node can take.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulingState {
    pub labels: Labels,
    /// The keys of those that keep pods off.
    pub taints: BTreeSet<Text>,
    /// Extended resources, such as GPUs.
    pub devices: BTreeSet<Text>,
    /// CPU, memory and pods, in thousandths.
    pub allocatable: BTreeMap<Text, i64>,
}

/// The node as it was when its step was approved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BeforeStep {
    /// By the API server's clock.
    pub approved: Timestamp,
    pub uid: Text,
    pub boot_id: Text,
    pub skip_drain: bool,
    /// The exemptions that were in force at its approval, and have been ended for the nodes after it.
    #[serde(with = "crate::model::typed_selectors", skip_serializing_if = "Vec::is_empty")]
    pub still_kept: Vec<Selector>,
    pub leaves_load_balancers: bool,
    /// The operator has said to drain in spite of the forecast.
    pub doubts_forecast: bool,
    /// `None` once a change of it has been waived.
    pub shape: Option<SchedulingState>,
    /// The DaemonSets and static pods that were on it.
    pub residents: BTreeSet<ObjectRef>,
    pub workloads: Vec<MovedWorkload>,
    /// The Jobs, and other batch workloads, that had a pod running on it.
    pub jobs: BTreeSet<ObjectRef>,
    /// The workloads that were forecast to be down, or short of a member with state, until it is back.
    pub pinned: BTreeSet<ObjectRef>,
    /// The UIDs of the pods that were on it when the drain began.
    pub pods: BTreeSet<Text>,
    /// The volumes of those pods.
    pub volumes: BTreeSet<Text>,
    /// Workloads that the operator has chosen not to wait for.
    pub excused: BTreeSet<ObjectRef>,
}

impl BeforeStep {
    /// Whether the pod was created since the approval. The server's clock is known to about a second.
    pub fn is_newer(&self, pod: &Pod) -> bool {
        pod.metadata.creation_timestamp >= self.approved.saturating_sub(jiff::SignedDuration::from_secs(2)).ok()
    }

    pub fn carried(&self, workload: &ObjectRef) -> Option<&MovedWorkload> {
        self.workloads.iter().find(|carried| carried.workload == *workload)
    }
}
