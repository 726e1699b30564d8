//! What the engine asks of the world, and which of those requests are under way.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::judge::Safe;
use crate::checks::Finding;
use crate::cluster::{Admission, Eviction};
use crate::drivers::{Progress, Task, TaskState};
use crate::model::{Key, Mark, ObjectRef, ProbeOutcome, ProbeSpec, Relief, Text};
use crate::plan::{Hop, Loss};

/// Those that can do harm carry the judge's [`Safe`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Request {
    Cordon {
        node: Text,
        #[serde(skip)]
        safe: Safe,
    },
    Evict {
        pod: Key,
        uid: Text,
        workload: ObjectRef,
        losses: Vec<Loss>,
        /// Whether its workload has no other ready pod.
        #[serde(skip)]
        is_last: bool,
        #[serde(skip)]
        safe: Safe,
    },
    /// A blind start was confirmed with the API unreachable, so it goes ahead even if the Lease cannot be renewed.
    Start {
        #[serde(serialize_with = "task_id")]
        task: Box<Task>,
        blind: bool,
        #[serde(skip)]
        safe: Safe,
    },
    FetchAhead {
        #[serde(serialize_with = "task_id")]
        task: Box<Task>,
    },
    #[serde(rename = "hint")]
    SetMark {
        node: Text,
        mark: HarmlessMark,
    },
    Unmark {
        node: Text,
        mark: Mark,
    },
    KuredLock {
        daemon_set: Key,
        on: bool,
    },
    Ease {
        relief: Relief,
        #[serde(skip)]
        safe: Safe,
    },
    /// Ends the relief that this object has.
    Unease {
        object: ObjectRef,
    },
    Probe(Box<ProbeSpec>),
    /// Whether the API server would admit the replacements of these pods.
    DryRun {
        pods: Vec<Key>,
    },
    RemoveProbe {
        pod: Key,
        uid: Text,
    },
    Poll {
        #[serde(serialize_with = "task_id")]
        task: Box<Task>,
        offset: u64,
    },
    Heartbeat {
        node: Text,
    },
    /// Whether fresh reads of these nodes and their pods agree with the watches.
    CheckView {
        nodes: Vec<Text>,
    },
    Preflight {
        #[serde(skip)]
        hop: Box<Hop>,
    },
}

/// Any mark but the cordon.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct HarmlessMark(Mark);

impl HarmlessMark {
    pub fn of(mark: Mark) -> Option<Self> {
        (mark != Mark::Cordon).then_some(Self(mark))
    }

    pub fn mark(self) -> Mark {
        self.0
    }
}

fn task_id<S: serde::Serializer>(task: &Task, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&task.id)
}

#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    /// Done, with what it changed in words.
    Changed(String),
    Eviction(Eviction),
    Progress(Progress),
    Heartbeat(Option<Text>),
    View {
        agrees: bool,
    },
    Probe(ProbeOutcome),
    DryRun(BTreeMap<Key, Admission>),
    Preflight(Vec<Finding>),
    /// The task has not begun, and is to be judged and asked for again.
    Postponed(Text),
    /// The API server has said no, so it has not happened.
    Refused(Text),
    /// It may or may not have happened.
    Failed(Text),
}

/// What a request is about. There is one request at a time for each, so that setting a mark and clearing it cannot
/// overtake each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RequestKey {
    Mark(Text, Mark),
    KuredLock(Key),
    Relief(ObjectRef),
    /// By the pod's UID.
    Removal(Text),
    Task(Text),
    /// By the node.
    Probe(Text),
    Heartbeat(Text),
    DryRun,
    View,
    Preflight,
}

impl Request {
    pub fn topic(&self) -> RequestKey {
        match self {
            Self::Cordon { node, .. } => RequestKey::Mark(node.clone(), Mark::Cordon),
            Self::SetMark { node, mark } => RequestKey::Mark(node.clone(), mark.mark()),
            Self::Unmark { node, mark } => RequestKey::Mark(node.clone(), *mark),
            Self::KuredLock { daemon_set, .. } => RequestKey::KuredLock(daemon_set.clone()),
            Self::Ease { relief, .. } => RequestKey::Relief(relief.object()),
            Self::Unease { object } => RequestKey::Relief(object.clone()),
            Self::Evict { uid, .. } | Self::RemoveProbe { uid, .. } => RequestKey::Removal(uid.clone()),
            Self::Start { task, .. } | Self::FetchAhead { task } | Self::Poll { task, .. } => {
                RequestKey::Task(task.id.clone())
            }
            Self::Probe(spec) => RequestKey::Probe(spec.node.clone()),
            Self::Heartbeat { node } => RequestKey::Heartbeat(node.clone()),
            Self::DryRun { .. } => RequestKey::DryRun,
            Self::CheckView { .. } => RequestKey::View,
            Self::Preflight { .. } => RequestKey::Preflight,
        }
    }

    /// For a mark or a lock, whether it is being set.
    pub fn sets(&self) -> Option<bool> {
        match self {
            Self::Cordon { .. } | Self::SetMark { .. } | Self::Ease { .. } => Some(true),
            Self::Unmark { .. } | Self::Unease { .. } => Some(false),
            Self::KuredLock { on, .. } => Some(*on),
            _ => None,
        }
    }

    pub fn is_steering(&self) -> bool {
        matches!(self, Self::SetMark { mark: HarmlessMark(Mark::Avoid), .. } | Self::Unmark { mark: Mark::Avoid, .. })
    }

    pub fn changes_something(&self) -> bool {
        !matches!(
            self,
            Self::Poll { .. }
                | Self::Heartbeat { .. }
                | Self::DryRun { .. }
                | Self::CheckView { .. }
                | Self::Preflight { .. }
        )
    }
}

/// The requests under way, and the pause before each may be made again.
#[derive(Default)]
pub struct Requests {
    /// With when each began.
    under_way: BTreeMap<RequestKey, Duration>,
    answered: BTreeMap<RequestKey, Answered>,
    pruned: Duration,
}

struct Answered {
    rests_until: Duration,
    /// Why the last try failed.
    failure: Option<Text>,
}

impl Requests {
    const KEPT_FOR: Duration = Duration::from_secs(5);

    pub fn begin(&mut self, topic: RequestKey, now: Duration) -> bool {
        let is_free = !self.is_under_way(&topic) && self.answered.get(&topic).is_none_or(|it| it.rests_until <= now);
        if is_free {
            self.under_way.insert(topic, now);
        }
        is_free
    }

    /// Returns when the request was made.
    pub fn finish(&mut self, request: &Request, reply: &Reply, now: Duration) -> Duration {
        let millis = match reply {
            Reply::Failed(_) | Reply::Refused(_) | Reply::Eviction(Eviction::Failed(_)) => 2000,
            Reply::Progress(progress) if progress.state == TaskState::Unclaimed && progress.group.is_none() => 0,
            Reply::Eviction(_) | Reply::Heartbeat(_) | Reply::Preflight(_) | Reply::View { agrees: true } => 0,
            Reply::Done if matches!(request, Request::Start { .. }) => 0,
            // Long enough for the watch to show a write, which then is not made again.
            Reply::Done | Reply::Changed(_) | Reply::View { agrees: false } => 400,
            Reply::Progress(_) | Reply::DryRun(_) | Reply::Postponed(_) => 200,
            Reply::Probe(_) => 1000,
        };
        let began = self.under_way.remove(&request.topic()).unwrap_or_default();
        let failure = if let Reply::Failed(why) | Reply::Refused(why) = reply { Some(why.clone()) } else { None };
        self.answered.insert(request.topic(), Answered { rests_until: now + Duration::from_millis(millis), failure });
        if now >= self.pruned + Duration::from_secs(1) {
            self.pruned = now;
            self.answered
                .retain(|topic, it| now <= it.rests_until + Self::KEPT_FOR || self.under_way.contains_key(topic));
        }
        began
    }

    pub fn is_under_way(&self, topic: &RequestKey) -> bool {
        self.under_way.contains_key(topic)
    }

    pub fn under_way(&self) -> impl Iterator<Item = &RequestKey> {
        self.under_way.keys()
    }

    pub fn marks_under_way(&self) -> usize {
        self.under_way()
            .filter(|topic| matches!(topic, RequestKey::Mark(..) | RequestKey::KuredLock(_) | RequestKey::Relief(_)))
            .count()
    }

    pub fn failure(&self, topic: &RequestKey) -> Option<&Text> {
        self.answered.get(topic)?.failure.as_ref()
    }
}
