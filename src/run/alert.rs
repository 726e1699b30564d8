//! When a run needs its operator.

use super::{Asked, Ending, RunView, StepStatus};
use crate::model::Text;

#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    pub kind: AlertKind,
    pub node: Option<Text>,
    pub message: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AlertKind {
    Approval,
    Hold,
    /// The step, or an expired login, waits for a person.
    Action,
    Ended,
}

impl AlertKind {
    /// The value of `UPKEEL_EVENT`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Approval => "approval",
            Self::Hold => "hold",
            Self::Action => "action",
            Self::Ended => "ended",
        }
    }
}

impl Alert {
    fn new(kind: AlertKind, node: Option<&Text>, message: impl Into<Text>) -> Self {
        Self { kind, node: node.cloned(), message: message.into() }
    }

    pub fn of(run: &RunView) -> Option<Self> {
        if let Some(ending) = &run.ending {
            return Some(Self::ended(ending));
        }
        match run.question.as_ref().map(|question| &question.about) {
            Some(Asked::Approval(approval)) => {
                let node = approval.step.node.as_ref().map(|node| &node.name);
                Some(Self::new(AlertKind::Approval, node, format!("approve: {}", approval.verb())))
            }
            Some(Asked::Hold(hold)) => {
                Some(Self::new(AlertKind::Hold, hold.node.as_ref(), format!("held: {}", hold.title)))
            }
            None => {
                let wait = run.wait.as_ref().filter(|wait| wait.left.is_none())?;
                let step = run.steps.iter().find(|step| matches!(step.status, StepStatus::Active(_)))?;
                Some(Self::new(AlertKind::Action, step.node.as_ref(), format!("waiting for {}", wait.what)))
            }
        }
    }

    pub fn ended(ending: &Ending) -> Self {
        Self::new(AlertKind::Ended, None, ending.to_string())
    }

    /// A run stands still until someone logs in.
    pub fn login_expired(run: &RunView) -> Self {
        let node = run.current_step().and_then(|step| step.node.as_ref());
        Self::new(AlertKind::Action, node, "waiting for you to log in again")
    }
}

/// The last alert, by its kind and its step. A hold's wording changes as it ages, and that is no new alert.
#[derive(Debug, Default)]
pub struct LastAlert(Option<(AlertKind, Option<Text>)>);

impl LastAlert {
    /// The run's alert, unless it is the one that was given last.
    pub fn update(&mut self, run: Option<&RunView>) -> Option<Alert> {
        let alert = run.and_then(Alert::of);
        let step = run.filter(|run| run.ending.is_none()).and_then(RunView::current_step).map(|step| step.id.clone());
        let latest = alert.as_ref().map(|alert| (alert.kind, step));
        let is_new = self.0 != latest;
        self.0 = latest;
        alert.filter(|_| is_new)
    }
}
