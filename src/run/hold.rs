//! Why a run has stopped, as front ends, the journal and the report show it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{ObjectRef, Text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hold {
    pub node: Option<Text>,
    /// `None` in a journal of format 1.
    pub cause: Option<HoldCause>,
    /// One line that names the cause.
    pub title: String,
    /// The end of the step's or the hook's output.
    pub output: Vec<Text>,
    /// What else is wrong or awaited, and the service's log.
    pub details: Vec<String>,
    /// What to do about it.
    pub advice: String,
    /// Those whose pods it is about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<ObjectRef>,
}

impl Hold {
    /// The output and the details, as plain text shows them.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.output.iter().map(|line| format!("| {line}")).chain(self.details.iter().cloned())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HoldCause {
    ApiUnreachable,
    Journal,
    /// The rule of order, or etcd's quorum, forbids the step.
    Order,
    /// The driver's preflight, which a resumed run gets again, has a blocker.
    Preflight,
    /// A finding that is new since arming, or more severe.
    Worse,
    /// The watches do not show what fresh reads do.
    StaleView,
    KubeletSilent,
    NodeNotReady,
    /// It has a new taint, or has lost a label or a device that its pods need.
    NodeChanged,
    /// Two nodes in a row were deleted after their steps.
    NodesLost,
    PodsFailing,
    Traffic,
    Storage,
    OthersOut,
    /// A write of ours does not get through, or a lock is another's.
    Marks,
    Uncordoned,
    Drain,
    /// Every replica of a workload has come back onto the cordoned node.
    PodsReturned,
    Detach,
    TaskFailed,
    /// Past its deadline or out of reach: it may still be running, so it cannot be started again.
    TaskRunning,
    Unproven,
    PodsNotBack,
    #[serde(rename = "uncured")]
    Unresolved,
}

impl fmt::Display for HoldCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ApiUnreachable => "the API server is unreachable",
            Self::Journal => "the journal cannot be written",
            Self::Order => "the next step would break the order",
            Self::Preflight => "the preflight fails",
            Self::Worse => "the cluster is worse than at arming",
            Self::StaleView => "the view of the cluster is not current",
            Self::KubeletSilent => "a kubelet is silent",
            Self::NodeNotReady => "a node is not Ready",
            Self::NodeChanged => "a node no longer takes its pods",
            Self::NodesLost => "upgraded nodes have been deleted",
            Self::PodsFailing => "pods fail on an upgraded node",
            Self::Traffic => "the traffic probe fails",
            Self::PodsReturned => "every replica has come back onto the node",
            Self::Storage => "storage is not healthy",
            Self::OthersOut => "another node is out of service",
            Self::Marks => "a write does not get through",
            Self::Uncordoned => "someone uncordoned the node",
            Self::Drain => "the drain cannot finish",
            Self::Detach => "a volume is still attached",
            Self::TaskFailed => "the step failed",
            Self::TaskRunning => "the step has not ended",
            Self::Unproven => "the node is not upgraded",
            Self::PodsNotBack => "pods are not back",
            Self::Unresolved => "a blocker is not resolved",
        })
    }
}

/// What has become of a node that failed in this run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureOutcome {
    Unverified,
    RolledBack,
    Parked,
    Waived,
    Passed,
    Deleted,
}
