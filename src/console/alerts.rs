//! Which alert and which title the terminal has been given.

use super::facts::Facts;
use crate::run::{Alert, Ending, LastAlert};

/// What the operator has been told already.
#[derive(Debug, Default)]
pub struct Alerts {
    last: LastAlert,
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
        self.last.update(facts.view.run.as_ref())
    }
}

pub fn current(facts: &Facts) -> Option<Alert> {
    facts.view.run.as_ref().and_then(Alert::of)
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

/// With no run on, nobody need be called from afar.
pub fn login_expired(facts: &Facts) -> Option<Alert> {
    facts.live_run().map(Alert::login_expired)
}
