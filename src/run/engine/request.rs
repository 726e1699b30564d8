//! What the engine asks of the world, and which of those requests are under way.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::cluster::Eviction;
use crate::drivers::{Progress, Task, TaskState};
use crate::model::{Key, Mark, Text};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Request {
    Mark {
        node: Text,
        mark: Mark,
        on: bool,
    },
    KuredLock {
        daemon_set: Key,
        on: bool,
    },
    Evict {
        pod: Key,
        uid: Text,
        losses: Vec<crate::plan::Loss>,
    },
    /// A blind start was confirmed with the API away, so it goes ahead even if the Lease cannot be renewed.
    Start {
        #[serde(serialize_with = "task_id")]
        task: Box<Task>,
        blind: bool,
    },
    Poll {
        #[serde(serialize_with = "task_id")]
        task: Box<Task>,
        offset: u64,
    },
    Heartbeat {
        node: Text,
    },
}

fn task_id<S: serde::Serializer>(task: &Task, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&task.id)
}

#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    Eviction(Eviction),
    Progress(Progress),
    Heartbeat(Option<Text>),
    /// It may or may not have happened.
    Failed(Text),
}

/// What a request is about. There is one request at a time for each, so that setting a mark and clearing it cannot
/// overtake each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Mark(Text, Mark),
    KuredLock(Key),
    /// By the pod's UID.
    Eviction(Text),
    Task(Text),
    Heartbeat(Text),
}

impl Request {
    pub fn topic(&self) -> Topic {
        match self {
            Self::Mark { node, mark, .. } => Topic::Mark(node.clone(), *mark),
            Self::KuredLock { daemon_set, .. } => Topic::KuredLock(daemon_set.clone()),
            Self::Evict { uid, .. } => Topic::Eviction(uid.clone()),
            Self::Start { task, .. } | Self::Poll { task, .. } => Topic::Task(task.id.clone()),
            Self::Heartbeat { node } => Topic::Heartbeat(node.clone()),
        }
    }

    /// For a mark or a lock, whether it is being set.
    pub fn sets(&self) -> Option<bool> {
        match self {
            Self::Mark { on, .. } | Self::KuredLock { on, .. } => Some(*on),
            _ => None,
        }
    }

    pub fn changes_something(&self) -> bool {
        !matches!(self, Self::Poll { .. } | Self::Heartbeat { .. })
    }
}

/// The requests under way, and the pause before each may be made again.
#[derive(Default)]
pub struct Requests(BTreeMap<Topic, Standing>);

struct Standing {
    /// `None` while it is under way.
    rests_until: Option<Duration>,
    /// Why the last try failed.
    failure: Option<Text>,
}

impl Requests {
    pub fn begin(&mut self, topic: Topic, now: Duration) -> bool {
        let standing = self.0.entry(topic).or_insert(Standing { rests_until: Some(now), failure: None });
        standing.rests_until.take_if(|until| *until <= now).is_some()
    }

    pub fn finish(&mut self, request: &Request, reply: &Reply, now: Duration) {
        let millis = match reply {
            Reply::Failed(_) | Reply::Eviction(Eviction::Failed(_)) => 2000,
            Reply::Progress(progress) if progress.state == TaskState::Unclaimed => 0,
            Reply::Eviction(_) => 0,
            Reply::Done if matches!(request, Request::Start { .. }) => 0,
            // Long enough for the watch to show a write, which then is not made again.
            Reply::Done | Reply::Heartbeat(_) => 400,
            Reply::Progress(_) => 200,
        };
        let failure = if let Reply::Failed(why) = reply { Some(why.clone()) } else { None };
        self.0.retain(|_, standing| standing.rests_until.is_none_or(|until| now <= until + Duration::from_secs(5)));
        self.0.insert(request.topic(), Standing { rests_until: Some(now + Duration::from_millis(millis)), failure });
    }

    pub fn is_under_way(&self, topic: &Topic) -> bool {
        self.0.get(topic).is_some_and(|standing| standing.rests_until.is_none())
    }

    pub fn under_way(&self) -> impl Iterator<Item = &Topic> {
        self.0.iter().filter(|(_, standing)| standing.rests_until.is_none()).map(|(topic, _)| topic)
    }

    pub fn marks_under_way(&self) -> usize {
        self.under_way().filter(|topic| matches!(topic, Topic::Mark(..) | Topic::KuredLock(_))).count()
    }

    pub fn failure(&self, topic: &Topic) -> Option<&Text> {
        self.0.get(topic)?.failure.as_ref()
    }
}
