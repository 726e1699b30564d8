//! Calling the operator back: the bell, the terminal's title and the `notify` hook.

use super::app::{App, Effect};
use super::screens::approval;
use super::screens::run::current_step;
use crate::model::Text;
use crate::run::{Asked, Ending, StepStatus};

/// Why a run needs its operator.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// `approval`, `hold`, `action` or `ended`.
    pub event: &'static str,
    pub node: Option<Text>,
    pub message: Text,
}

#[derive(Debug, Default)]
pub struct State {
    /// The kind of call and its step. A hold's wording changes as it ages, and that is no new call.
    called: Option<(&'static str, Option<Text>)>,
    title: String,
}

impl State {
    pub fn forget_title(&mut self) {
        self.title.clear();
    }
}

pub fn call(app: &App) -> Option<Call> {
    let run = app.view.run.as_ref()?;
    let call =
        |event, node: Option<&Text>, message: String| Call { event, node: node.cloned(), message: message.into() };
    if let Some(ending) = &run.ending {
        return Some(call("ended", None, ending.to_string()));
    }
    match run.question.as_ref().map(|question| &question.about) {
        Some(Asked::Approval(approval)) => {
            let node = approval.step.node.as_ref().map(|node| &node.name);
            Some(call("approval", node, format!("approve: {}", approval::verb(&approval.step))))
        }
        Some(Asked::Hold(hold)) => Some(call("hold", hold.node.as_ref(), format!("held: {}", hold.title))),
        None => {
            let wait = run.wait.as_ref().filter(|wait| wait.left.is_none())?;
            let step = run.steps.iter().find(|step| matches!(step.status, StepStatus::Active(_)))?;
            Some(call("action", step.node.as_ref(), format!("waiting for {}", wait.what)))
        }
    }
}

pub fn review(app: &mut App) {
    let call = call(app);
    let context = &app.view.identity.context;
    let is_over = app.view.run.as_ref().is_some_and(|run| run.ending.as_ref().is_some_and(|e| *e != Ending::HopDone));
    let title = match (&call, app.live_run()) {
        (Some(call), _) if is_over => format!("upkeel {context}: {}", call.message),
        (Some(call), _) => format!("NEEDS YOU: upkeel {context}: {}", call.message),
        (None, Some(run)) => format!("upkeel {context}: {}/{} nodes", run.nodes_done, run.nodes_total),
        (None, None) => format!("upkeel {context}"),
    };
    if title != app.attention.title {
        app.attention.title.clone_from(&title);
        app.effects.push(Effect::Title(title));
    }

    let step = app.live_run().and_then(current_step).map(|step| step.id.clone());
    let called = call.as_ref().map(|call| (call.event, step));
    if std::mem::replace(&mut app.attention.called, called.clone()) != called
        && let Some(call) = call
    {
        ring(app, Some(call));
    }
}

/// A run stands still until someone logs in. With none on, nobody need be called from afar.
pub fn login_expired(app: &mut App) {
    let call = app.live_run().map(|run| Call {
        event: "action",
        node: current_step(run).and_then(|step| step.node.clone()),
        message: "waiting for you to log in again".into(),
    });
    ring(app, call);
}

fn ring(app: &mut App, call: Option<Call>) {
    let settings = &app.options.settings;
    app.effects.extend(settings.bell.then_some(Effect::Bell));
    app.effects.extend(call.filter(|_| settings.notify.is_some() && !app.view.rehearsal).map(Effect::Notify));
}
