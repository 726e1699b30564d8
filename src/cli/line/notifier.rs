//! Line mode's use of the `notify` hook.

use tokio::task::JoinSet;

use crate::cli::print;
use crate::model::Text;
use crate::run::{self, Alert, AlertKind, Choice, Ending, LastAlert, View, unattended};

pub struct Notifier {
    /// `None` in a rehearsal too.
    hook: Option<String>,
    context: Text,
    yes: bool,
    /// `resume --retry` will answer the first question, if that is a hold which offers it.
    pub will_retry: bool,
    last: LastAlert,
    running: JoinSet<()>,
}

impl Notifier {
    pub fn new(hook: Option<String>, view: &View, yes: bool) -> Self {
        Self {
            hook: hook.filter(|_| !view.rehearsal),
            context: view.identity.context.clone(),
            yes,
            will_retry: false,
            last: LastAlert::default(),
            running: JoinSet::new(),
        }
    }

    /// Nobody is called for what a flag answers.
    pub fn review(&mut self, view: &View) {
        let question = view.run.as_ref().and_then(|run| run.question.as_ref());
        let needs_nobody = question.is_some_and(|question| {
            (self.yes && unattended::answer(question).is_ok())
                || (self.will_retry && question.choices.contains(&Choice::Retry))
        });
        let alert = self.last.update(view.run.as_ref().filter(|_| !needs_nobody));
        if let Some(alert) = alert.filter(|alert| alert.kind != AlertKind::Ended) {
            self.send(alert);
        }
    }

    /// It comes from the event, as line mode may exit before a view shows it.
    pub fn ended(&mut self, ending: &Ending) {
        self.send(Alert::ended(ending));
    }

    pub fn send(&mut self, alert: Alert) {
        let Some(hook) = self.hook.clone() else { return };
        let context = self.context.clone();
        self.running.spawn(async move {
            if let Err(error) = run::notify(&hook, &context, &alert).await {
                print::remark(&format!("upkeel: warning: the notify hook failed: {error:#}"));
            }
        });
    }

    /// Waits for the hooks that still run. Each has a deadline.
    pub async fn finish(&mut self) {
        while self.running.join_next().await.is_some() {}
    }
}
