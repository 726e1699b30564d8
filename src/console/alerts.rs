//! Calling the operator back: the bell, the terminal's title and the `notify` hook.

use super::facts::{Facts, current_step};
use super::panes::approval;
use crate::model::Text;
use crate::run::{Asked, Ending, StepStatus};

/// Why a run needs its operator.
#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    /// `approval`, `hold`, `action` or `ended`.
    pub event: &'static str,
    pub node: Option<Text>,
    pub message: Text,
}

/// What the operator has been told already.
#[derive(Debug, Default)]
pub struct Alerts {
    /// The kind of alert and its step. A hold's wording changes as it ages, and that is no new alert.
    last: Option<(&'static str, Option<Text>)>,
    title: String,
}

impl Alerts {
    pub fn forget_title(&mut self) {
        self.title.clear();
    }

    /// The terminal's title, if it has changed.
    pub fn new_title(&mut self, facts: &Facts) -> Option<String> {
        let title = title(facts);
        (std::mem::replace(&mut self.title, title.clone()) != title).then_some(title)
    }

    pub fn new_alert(&mut self, facts: &Facts) -> Option<Alert> {
        let alert = current(facts);
        let step = facts.live_run().and_then(current_step).map(|step| step.id.clone());
        let latest = alert.as_ref().map(|alert| (alert.event, step));
        let is_new = self.last != latest;
        self.last = latest;
        alert.filter(|_| is_new)
    }
}

pub fn current(facts: &Facts) -> Option<Alert> {
    let run = facts.view.run.as_ref()?;
    let alert =
        |event, node: Option<&Text>, message: String| Alert { event, node: node.cloned(), message: message.into() };
    if let Some(ending) = &run.ending {
        return Some(alert("ended", None, ending.to_string()));
    }
    match run.question.as_ref().map(|question| &question.about) {
        Some(Asked::Approval(approval)) => {
            let node = approval.step.node.as_ref().map(|node| &node.name);
            Some(alert("approval", node, format!("approve: {}", approval::verb(&approval.step))))
        }
        Some(Asked::Hold(hold)) => Some(alert("hold", hold.node.as_ref(), format!("held: {}", hold.title))),
        None => {
            let wait = run.wait.as_ref().filter(|wait| wait.left.is_none())?;
            let step = run.steps.iter().find(|step| matches!(step.status, StepStatus::Active(_)))?;
            Some(alert("action", step.node.as_ref(), format!("waiting for {}", wait.what)))
        }
    }
}

fn title(facts: &Facts) -> String {
    let context = &facts.view.identity.context;
    let is_over = facts.view.run.as_ref().is_some_and(|run| run.ending.as_ref().is_some_and(|e| *e != Ending::HopDone));
    match (current(facts), facts.live_run()) {
        (Some(alert), _) if is_over => format!("upkeel {context}: {}", alert.message),
        (Some(alert), _) => format!("NEEDS YOU: upkeel {context}: {}", alert.message),
        (None, Some(run)) => format!("upkeel {context}: {}/{} nodes", run.nodes_done, run.nodes_total),
        (None, None) => format!("upkeel {context}"),
    }
}

/// A run stands still until someone logs in. With none on, nobody need be called from afar.
pub fn login_expired(facts: &Facts) -> Option<Alert> {
    facts.live_run().map(|run| Alert {
        event: "action",
        node: current_step(run).and_then(|step| step.node.clone()),
        message: "waiting for you to log in again".into(),
    })
}
