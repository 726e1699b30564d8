//! What is kept of a fix. It is stored before each write, so that one whose answer was lost can still be undone.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::checks::Id;
use crate::model::{ObjectRef, Text, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppliedFix {
    pub id: Text,
    pub at: Timestamp,
    pub by: Text,
    /// The run that was unfinished at the time.
    pub run: Option<Text>,
    pub title: Text,
    /// What it was for, unless it undoes another.
    pub finding: Option<Id>,
    pub undoes: Option<Text>,
    /// Those that were asked for.
    pub changes: Vec<AppliedChange>,
    pub result: FixResult,
    /// What came of it, a sentence each.
    pub outcome: Vec<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FixResult {
    /// It is under way, or upkeel was cut off.
    Unchecked,
    /// Every change was made, and the finding went.
    Worked,
    /// Every change was made, and the finding is still there, or a blocker is in its place.
    NotEnough,
    /// A change was refused, or did harm, and the rest were not made.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppliedChange {
    pub object: ObjectRef,
    /// As in `delete DaemonSet kube-system/flannel`.
    pub what: Text,
    pub uid: Text,
    pub resource_version: Text,
    /// Empty for an object that was deleted or created.
    pub diff: Vec<Text>,
    pub state: ChangeState,
    pub undo: Undo,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeState {
    /// It may or may not have happened.
    Asked,
    Made,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Undo {
    /// Two merge patches: what the fix set, and what was there.
    Patch { set: Value, was: Value },
    /// The whole manifest, which may hold secrets and is never shown whole.
    Create(Value),
    /// With the reason.
    Impossible(Text),
}

impl AppliedFix {
    pub fn has_changed_something(&self) -> bool {
        self.changes.iter().any(|change| change.state != ChangeState::Refused)
    }

    /// Of these fixes, those that can be undone and have not been, the latest first.
    pub fn undoable(all: &[Self]) -> impl Iterator<Item = &Self> {
        let is_undone = |fix: &Self| {
            all.iter().any(|other| other.undoes.as_ref() == Some(&fix.id) && other.result == FixResult::Worked)
        };
        let has_undo = |change: &AppliedChange| {
            change.state != ChangeState::Refused && !matches!(change.undo, Undo::Impossible(_))
        };
        all.iter().rev().filter(move |fix| fix.undoes.is_none() && fix.changes.iter().any(has_undo) && !is_undone(fix))
    }
}
