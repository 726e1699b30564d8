//! What the operator is told before arming, approving and resuming. The engine says which; the words are here.

use std::fmt;

use super::{FailureOutcome, HoldCause};
use crate::checks::{Id, Severity};
use crate::cluster::Permission;
use crate::model::text::some_of;
use crate::model::{Key, ObjectRef, Relief, Selector, Text};

/// Why a plan cannot be armed.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    ReadOnly,
    ApiUnreachable,
    UnfinishedRun {
        operator: Text,
    },
    Blocker {
        id: Id,
        title: String,
    },
    /// Something that a safety check needs could not be read.
    Unread {
        id: Id,
        title: String,
    },
    MissingPermissions(Vec<Permission>),
    NeedsPassword,
    /// The preflight was for another version.
    FirstHopChanged,
    /// A slip in `--keep` would have the very pods evicted that it was to spare.
    KeepMatchesNoPod(Selector),
    PodsCannotStay,
    ScopeCannotBeKept,
    NoNodeInScope,
    /// With how the run differs from what `--plan` is for.
    NotTheApprovedPlan(String),
    /// With the reason why the rule of order forbids the first step.
    OutOfOrder(String),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReadOnly => f.write_str("upkeel is read-only here"),
            Self::ApiUnreachable => f.write_str("the API server is unreachable, so the data is not current"),
            Self::UnfinishedRun { operator } => {
                write!(f, "{operator} has an unfinished run on this cluster: resume or abandon it")
            }
            Self::Blocker { id, title } => write!(f, "blocker {id}: {title}"),
            Self::Unread { id, title } => write!(f, "unknown {id}: {title}. Put that right, or waive it"),
            Self::MissingPermissions(missing) => {
                write!(f, "these RBAC permissions are missing: {}", some_of(missing, 12))
            }
            Self::NeedsPassword => f.write_str("the nodes need a sudo password"),
            Self::FirstHopChanged => f.write_str("the first hop has changed since the nodes were checked: check again"),
            Self::KeepMatchesNoPod(selector) => {
                write!(f, "no pod has the labels of --keep {selector}: correct it, or leave it out")
            }
            Self::PodsCannotStay => {
                f.write_str("this driver replaces nodes, so no pod can stay: drop --drain none and --keep")
            }
            Self::ScopeCannotBeKept => {
                f.write_str("another program rolls these nodes, so --only, --skip and --until cannot be kept")
            }
            Self::NoNodeInScope => f.write_str("--only and --skip leave no node to do"),
            Self::NotTheApprovedPlan(why) => write!(f, "the approved plan {why}"),
            Self::OutOfOrder(why) => f.write_str(why),
        }
    }
}

/// What an approval prompt warns of.
#[derive(Clone, Debug, PartialEq)]
pub enum Warning {
    EarlierFailure {
        node: Text,
        was_canary: bool,
        cause: HoldCause,
        since: FailureOutcome,
        unproven: Option<ObjectRef>,
    },
    UnplannedOutage(ObjectRef),
    PointOfNoReturn,
    OnlyVerifying,
    CordonedByAnother,
    NodeNotReady,
    KeptPods(Selector),
    NewMinorWithoutDrain,
    /// The Service's `externalTrafficPolicy` is `Local`, and no other node has an endpoint.
    LastNodeBehind(String),
    StepNeedsPod(Key),
    Relief(Relief),
    /// The title of something that the judgement finds wrong in the cluster.
    Trouble(String),
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EarlierFailure { node, was_canary, cause, since, unproven } => {
                let who = if *was_canary { format!("the canary, {node},") } else { node.to_string() };
                let since = match since {
                    FailureOutcome::Passed if let Some(workload) = unproven => {
                        &format!("{workload} has not served on it since")
                    }
                    FailureOutcome::Passed => "has passed since",
                    FailureOutcome::Waived => "that was waived",
                    FailureOutcome::Unverified => "has not been verified since",
                    FailureOutcome::RolledBack => "was rolled back, which worked",
                    FailureOutcome::Parked => "is parked",
                    FailureOutcome::Deleted => "has been deleted since",
                };
                write!(f, "{who} failed in this run ({cause}) and {since}")
            }
            Self::UnplannedOutage(workload) => {
                write!(f, "not in the armed plan: every replica of {workload} goes down")
            }
            Self::PointOfNoReturn => f.write_str("the point of no return: upkeel cannot roll this step back"),
            Self::OnlyVerifying => {
                f.write_str("its step has run and was never verified: nothing is run again, unless you retry at a hold")
            }
            Self::CordonedByAnother => f.write_str("someone else cordoned this node: it stays cordoned"),
            Self::NodeNotReady => {
                f.write_str("the node is not Ready, so its pods cannot stop: skip the drain, or defer it")
            }
            Self::KeptPods(selector) => write!(f, "kept through every drain: pods with {selector}"),
            Self::NewMinorWithoutDrain => {
                f.write_str("pods stay running, though Kubernetes asks for a drain before a new minor")
            }
            Self::LastNodeBehind(service) => {
                write!(f, "last node behind {service}, whose externalTrafficPolicy is Local")
            }
            Self::StepNeedsPod(pod) => write!(f, "{pod} stays: the step needs it"),
            Self::Relief(relief) => write!(f, "as agreed, {relief}"),
            Self::Trouble(title) => f.write_str(title),
        }
    }
}

/// How the cluster differs from what an unfinished run's record expects.
#[derive(Clone, Debug, PartialEq)]
pub enum ClusterChange {
    NodeDeleted(Text),
    NodeUncordoned(Text),
    NodeJoined(Text),
    VersionChanged {
        node: Text,
        from: Text,
        to: Text,
    },
    NewFault {
        severity: Severity,
        summary: String,
    },
    LeaseGone,
    /// So many are not listed.
    More(usize),
}

impl fmt::Display for ClusterChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeDeleted(node) => write!(f, "{node} has been deleted"),
            Self::NodeUncordoned(node) => write!(f, "{node} has been uncordoned"),
            Self::NodeJoined(node) => write!(f, "{node} has joined"),
            Self::VersionChanged { node, from, to } => write!(f, "{node} has gone from {from} to {to}"),
            Self::NewFault { severity, summary } => write!(f, "new {severity}: {summary}"),
            Self::LeaseGone => {
                f.write_str("the Lease is gone or damaged, so what another operator has done is not known")
            }
            Self::More(count) => write!(f, "and {count} more"),
        }
    }
}
