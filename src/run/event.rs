//! What happened in a run. Line mode, the journal and the report all read these.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Consent, Hold, PlanChanges};
use crate::checks::{Finding, Id};
use crate::fixes::{AppliedFix, ChangeState, FixResult};
use crate::model::time::brief;
use crate::model::{Key, ObjectRef, Text, Timestamp, Version};
use crate::plan::Loss;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// Waiting for storage, fetching files, leaving load balancers.
    Prepare,
    Cordon,
    Drain,
    Upgrade,
    Verify,
    Uncordon,
    Recover,
    Soak,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Prepare => "prepare",
            Self::Cordon => "cordon",
            Self::Drain => "drain",
            Self::Upgrade => "upgrade",
            Self::Verify => "verify",
            Self::Uncordon => "uncordon",
            Self::Recover => "recover",
            Self::Soak => "soak",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "how", content = "why", rename_all = "kebab-case")]
pub enum Ending {
    /// Every hop is done. Exit status 0.
    Finished,
    /// This hop is done, and the session proposes the next.
    HopDone,
    /// At the edge of `--only`, `--skip` or `--until`. Exit status 0.
    Paused(String),
    /// By the operator, or with nodes left parked. Exit status 1.
    Stopped(String),
    /// What we did is undone. Exit status 0.
    Abandoned,
    /// Another operator holds the Lease. Exit status 1.
    TakenOver(String),
}

impl Ending {
    pub(super) fn forget_why(&mut self) {
        if let Self::Paused(why) | Self::Stopped(why) = self {
            why.clear();
        }
    }

    pub fn is_success(&self) -> bool {
        !matches!(self, Self::Stopped(_) | Self::TakenOver(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// By the operator's clock.
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Text>,
    #[serde(flatten)]
    pub what: EventKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum EventKind {
    Armed {
        by: Text,
        context: Text,
        driver: Text,
        to: Option<Version>,
        cluster: ClusterSummary,
        #[serde(default)]
        terms: Terms,
    },
    Resumed {
        by: Text,
        changes: Vec<String>,
    },
    Approved {
        by: Text,
        title: Text,
        ahead: bool,
        agreed: Vec<Consent>,
        /// What its prompt said would go down.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        downtime: Vec<String>,
        /// Why its prompt said that the control plane would be away.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        outage: Option<String>,
    },
    Entered {
        phase: Phase,
    },
    /// Sent when what is awaited changes. It is not journalled.
    Waiting {
        what: String,
        seconds_left: Option<u64>,
        is_timeout: bool,
    },
    /// A line of a task's output. It is not journalled.
    Output {
        line: Text,
    },
    Evicted {
        pod: Key,
        /// As judged when the eviction was asked for. By its answer, the pod and its Job have changed.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        losses: Vec<Loss>,
        /// Its workload, if this was its last ready pod.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        takes_down: Option<ObjectRef>,
    },
    /// Data that goes with a machine whose replacement has begun.
    Erased {
        object: ObjectRef,
        loss: Loss,
    },
    /// A relief was made, or put back.
    Temporary {
        object: ObjectRef,
        what: String,
        is_put_back: bool,
    },
    /// It is kept with the fixes, and not in the run's journal.
    Fixed {
        fix: FixSummary,
    },
    Note {
        text: String,
    },
    /// Something that the run would have checked and could not, such as a probe that was not run.
    Unchecked {
        what: String,
    },
    /// The last words of a step that proves itself, such as where a snapshot lies and how to restore it.
    Result {
        lines: Vec<Text>,
    },
    Held {
        hold: Hold,
    },
    Decided {
        by: Text,
        decision: String,
    },
    Waived {
        by: Text,
        what: String,
        reason: Text,
    },
    StepDone {
        seconds: u64,
    },
    Ended {
        ending: Ending,
        cluster: ClusterSummary,
        /// The nodes that keep our cordon, as they have not been found sound.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        left_cordoned: Vec<Text>,
    },
}

/// How the note begins that ends a rollback.
pub const ROLLBACK_WORKED: &str = "the rollback worked";

/// What a hop was armed on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    /// By step id.
    pub planned_seconds: std::collections::BTreeMap<Text, u64>,
    pub caveats: Vec<String>,
    pub approved_plan: Option<PlanChanges>,
}

/// An applied fix, without what undoes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FixSummary {
    pub id: Text,
    pub at: Timestamp,
    pub by: Text,
    pub title: Text,
    pub finding: Option<Id>,
    pub undoes: Option<Text>,
    pub result: FixResult,
    pub outcome: Vec<Text>,
    /// A line for each write, followed by its diff.
    pub changes: Vec<Text>,
}

impl FixSummary {
    pub fn of(fix: &AppliedFix) -> Self {
        let AppliedFix { id, at, by, title, finding, undoes, result, mut outcome, changes, .. } = fix.clone();
        if result == FixResult::Unchecked && outcome.is_empty() {
            outcome.push("upkeel was cut off before it had checked the result.".into());
        }
        let changes = changes.into_iter().flat_map(|change| {
            let state = match change.state {
                ChangeState::Made => "",
                ChangeState::Asked => " (not known to have happened)",
                ChangeState::Refused => " (refused)",
            };
            [format!("{}{state}", change.what).into()].into_iter().chain(change.diff)
        });
        Self { id, at, by, title, finding, undoes, result, outcome, changes: changes.collect() }
    }

    pub fn into_event(self) -> Event {
        Event { at: self.at, step: None, node: None, what: EventKind::Fixed { fix: self } }
    }
}

/// The cluster's versions and findings, before and after.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterSummary {
    pub versions: std::collections::BTreeMap<Text, Text>,
    pub findings: Vec<Finding>,
}

/// What is left of a wait. A timeout must not read as how long the wait will take.
pub fn time_to_go(left: Duration, is_timeout: bool) -> String {
    if is_timeout { format!("times out in {}", brief(left)) } else { format!("{} left", brief(left)) }
}

/// One line of plain text, without the time. A hold's details and a result's lines follow on lines of their own.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(node) = &self.node {
            write!(f, "{node}: ")?;
        }
        match &self.what {
            EventKind::Armed { by, context, to: Some(to), .. } => write!(f, "{by} armed {context} for {to}"),
            EventKind::Armed { by, context, .. } => write!(f, "{by} armed {context} for a roll"),
            EventKind::Resumed { by, changes } => {
                write!(f, "{by} resumed the run")?;
                changes.iter().try_for_each(|change| write!(f, "\n  {change}"))
            }
            EventKind::Approved { by, title, ahead, agreed, .. } => {
                write!(f, "{by} approved{}: {title}", if *ahead { " in advance" } else { "" })?;
                agreed.iter().try_for_each(|consent| write!(f, "\n  agreed: {consent}"))
            }
            EventKind::Entered { phase } => write!(f, "{phase}"),
            EventKind::Waiting { what, seconds_left, is_timeout } => {
                write!(f, "waiting for {what}")?;
                seconds_left
                    .map_or(Ok(()), |left| write!(f, " ({})", time_to_go(Duration::from_secs(left), *is_timeout)))
            }
            EventKind::Output { line } => write!(f, "| {line}"),
            EventKind::Evicted { pod, losses, .. } => {
                write!(f, "evicted {pod}")?;
                losses.iter().try_for_each(|loss| write!(f, "\n  it {loss}"))
            }
            EventKind::Erased { object, loss } => write!(f, "{object} {loss}"),
            EventKind::Fixed { fix } => {
                write!(f, "{} applied a fix: {}", fix.by, fix.title)?;
                fix.outcome.iter().try_for_each(|line| write!(f, "\n  {line}"))
            }
            EventKind::Note { text }
            | EventKind::Unchecked { what: text }
            | EventKind::Temporary { what: text, .. } => f.write_str(text),
            EventKind::Result { lines } => {
                f.write_str("result")?;
                lines.iter().try_for_each(|line| write!(f, "\n  {line}"))
            }
            EventKind::Held { hold } => {
                write!(f, "HELD: {}", hold.title)?;
                hold.lines()
                    .chain([hold.advice.clone()])
                    .filter(|l| !l.is_empty())
                    .try_for_each(|l| write!(f, "\n  {l}"))
            }
            EventKind::Decided { by, decision } => write!(f, "{by} chose to {decision}"),
            EventKind::Waived { by, what, reason } => write!(f, "{by} waived {what}: {reason}"),
            EventKind::StepDone { seconds } => {
                write!(f, "done in {}", brief(Duration::from_secs(*seconds)))
            }
            EventKind::Ended { ending: Ending::Abandoned, left_cordoned, .. } if !left_cordoned.is_empty() => {
                let nodes = crate::model::text::some_of(left_cordoned, 5);
                write!(
                    f,
                    "abandoned: {nodes} is not sound and stays cordoned. Fix it, then abandon again or uncordon it"
                )
            }
            EventKind::Ended { ending, .. } => ending.fmt(f),
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finished => f.write_str("finished: every node of the run is done"),
            Self::HopDone => f.write_str("this hop is done"),
            Self::Paused(why) => write!(f, "paused: {why}"),
            Self::Stopped(why) => write!(f, "stopped: {why}"),
            Self::Abandoned => f.write_str("abandoned: what the run had set on the cluster is undone"),
            Self::TakenOver(by) => write!(f, "{by} has taken the run over"),
        }
    }
}
