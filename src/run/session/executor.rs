//! Turns the engine and performs its effects: first the journal, then the Lease, then the act.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tokio::task::JoinSet;

use super::SessionContext;
use super::perform::{EffectRunner, failed};
use crate::drivers::{Driver, DriverHandle};
use crate::model::Text;
use crate::run::engine::{self, Effect, Input, Record, Reply, Request, RunState, Status, Surroundings};
use crate::run::journal::{Journal, JournalEntry, LeaseState};
use crate::run::lock::{self, Lock, LockError, Summary};
use crate::run::{Ending, Event, EventKind, RunView};

/// A run that has ended tries this long to give its Lease up. Failing that, the Lease expires.
const RELEASE_WITHIN: Duration = Duration::from_secs(20);

pub(super) struct Executor {
    state: RunState,
    view: RunView,
    runner: EffectRunner,
    operator_id: Text,
    /// `None` in a rehearsal.
    journal: Option<Journal>,
    /// What the journal has not taken yet.
    unwritten: JournalEntry,
    journalled: Option<Record>,
    under_way: JoinSet<Input>,
}

/// What an executor is made from.
pub(super) struct ExecutorParts {
    pub state: RunState,
    pub driver: DriverHandle,
    pub journal: Option<Journal>,
    pub operator_id: Text,
    pub entry: lock::Acquisition,
}

fn world<'a>(context: &'a SessionContext, driver: &'a dyn Driver) -> Surroundings<'a> {
    let analysis = &context.analysis;
    Surroundings {
        snapshot: &analysis.snapshot,
        link: &analysis.link,
        diagnosis: &analysis.diagnosis,
        storage: &analysis.storage,
        system_namespaces: &context.settings.checks.system_namespaces,
        waivers: &context.settings.checks.waivers,
        policy: &context.settings.policy,
        driver,
        operator: &context.operator,
        clock: context.began.0.elapsed(),
        wall: context.wall(),
    }
}

/// A few words on where a run stands.
pub(super) fn doing(record: &Record) -> Text {
    match record.status() {
        Status::Ended { ending: Ending::Paused(_), .. } => "paused".into(),
        Status::Ended { ending: Ending::HopDone, .. } => "between two hops".into(),
        Status::Ended { ending: Ending::Finished | Ending::Abandoned, .. } | Status::Closing(_) => "ending".into(),
        Status::Ended { held: Some(cause), .. } | Status::Held(cause) => format!("held: {cause}").into(),
        Status::Ended { .. } => "stopped".into(),
        Status::InStep(current) => {
            current.phase().map_or("waiting for approval".into(), |phase| phase.to_string().into())
        }
        Status::BetweenSteps => "between two nodes".into(),
    }
}

fn summary(record: &Record, view: &RunView, context: &SessionContext, operator_id: &Text) -> Summary {
    Summary {
        run: record.id.clone(),
        operator: context.operator.clone(),
        operator_id: operator_id.clone(),
        takeovers: record.takeovers,
        target: record.request.target.clone(),
        started: record.started,
        node: record.current.as_ref().and_then(|current| current.node_name().cloned()),
        doing: doing(record),
        nodes_done: view.nodes_done,
        nodes_total: view.nodes_total,
        ..Summary::default()
    }
}

impl Executor {
    pub fn new(parts: ExecutorParts, context: &SessionContext) -> Self {
        let ExecutorParts { state, driver, journal, operator_id, entry } = parts;
        let view = engine::run_view(&state, &world(context, &*driver));
        let record = &state.record;
        let lock =
            Lock::new(context.cluster.clone(), summary(record, &view, context, &operator_id), record.clone(), entry);
        let runner =
            EffectRunner { cluster: context.cluster.clone(), driver, lock: Arc::new(lock), run: record.id.clone() };
        Self {
            state,
            view,
            runner,
            operator_id,
            journal,
            unwritten: JournalEntry::default(),
            journalled: None,
            under_way: JoinSet::new(),
        }
    }

    pub fn record(&self) -> &Record {
        &self.state.record
    }

    pub fn view(&self) -> &RunView {
        &self.view
    }

    pub fn driver(&self) -> DriverHandle {
        self.runner.driver.clone()
    }

    /// Writes down what is about to begin, before the cluster hears of it.
    pub fn write_down(&mut self, event: Event) -> Result<()> {
        self.unwritten.events.push(event);
        self.write_journal()
    }

    /// Takes the Lease now. Otherwise it is taken before the first write.
    pub async fn take_lease(&mut self) -> Result<(), LockError> {
        // An answer that was lost is found out by the next try, which reads the Lease first.
        for _ in 0..2 {
            if !matches!(self.runner.lock.confirm().await, Err(LockError::Failed(_))) {
                break;
            }
        }
        self.runner.lock.confirm().await?;
        self.unwritten.lease = Some(LeaseState::Held);
        Ok(())
    }

    /// Leaves the cluster's record as the run stands, if that is quick.
    pub async fn leave(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.runner.lock.confirm()).await;
    }

    pub fn keep_lease(&mut self) {
        let lock = self.runner.lock.clone();
        self.under_way.spawn(async move { Input::LeaseLost { to: lock.keep().await } });
    }

    pub fn begin_hop(&mut self, record: Record) {
        self.state = RunState::new(record);
    }

    /// Ends a run that is between two hops.
    pub fn close(&mut self, ending: Ending) {
        self.begin_hop(Record { ending: None, closing: Some(ending), ..self.state.record.clone() });
    }

    pub async fn next_input(&mut self) -> Input {
        loop {
            match self.under_way.join_next().await {
                Some(Ok(input)) => return input,
                Some(Err(error)) => tracing::error!("a request was cut short: {error}"),
                None => std::future::pending().await,
            }
        }
    }

    pub fn only_steers(&self, input: &Input) -> bool {
        engine::only_steers(&self.state, input)
    }

    /// Returns the reason if the operator's answer was refused.
    pub async fn turn(&mut self, context: &SessionContext, input: Input) -> Option<String> {
        if matches!(input, Input::LeaseLost { .. }) {
            self.state.record.ending = None;
        }
        let driver = self.driver();
        let world = world(context, &*driver);
        let only_steers = self.only_steers(&input);
        let mut inputs = VecDeque::from([input]);
        let mut events = Vec::new();
        let mut requests = Vec::new();
        let mut refusal = None;
        let mut journal_failed = false;
        while let Some(input) = inputs.pop_front() {
            self.note_result(&input);
            let mut asked = Vec::new();
            for effect in engine::advance(&mut self.state, &world, input) {
                match effect {
                    Effect::Emit(event) => events.push(self.note_event(*event)),
                    Effect::Ask(request) => asked.push(request),
                    Effect::Refuse(why) => refusal = Some(why),
                }
            }
            let (acts, reads): (Vec<_>, Vec<_>) = asked.into_iter().partition(Request::changes_something);
            requests.extend(reads);
            self.unwritten.intents = acts.iter().map(|act| json!(act)).collect();
            match self.write_journal() {
                Ok(()) => requests.extend(acts),
                Err(error) => {
                    let why = format!("{error:#}");
                    if !std::mem::replace(&mut journal_failed, true) {
                        inputs.push_back(Input::JournalFailed(why.clone()));
                    }
                    inputs.extend(acts.into_iter().map(|act| Input::Reply(act.clone(), failed(&act, &why))));
                }
            }
        }
        if !only_steers || journal_failed {
            self.view = engine::run_view(&self.state, &world);
            let record = &self.state.record;
            self.runner.lock.publish(summary(record, &self.view, context, &self.operator_id), record);
        }
        for request in requests {
            let runner = self.runner.clone();
            self.under_way.spawn(async move {
                let reply = runner.perform(&request).await;
                Input::Reply(request, reply)
            });
        }
        // Line mode exits on the ending, so the Lease goes first.
        self.release_if_ended(context).await;
        events.into_iter().for_each(|event| context.tell(event));
        refusal
    }

    fn note_event(&mut self, event: Event) -> Event {
        if !matches!(event.what, EventKind::Waiting { .. } | EventKind::Output { .. }) {
            self.unwritten.events.push(event.clone());
        }
        event
    }

    fn note_result(&mut self, input: &Input) {
        let result = match input {
            Input::Reply(request, Reply::Done | Reply::Changed(_)) => json!({"of": request, "outcome": "done"}),
            Input::Reply(request, Reply::Postponed(_)) => json!({"of": request, "outcome": "postponed"}),
            Input::Reply(request, Reply::Eviction(answer)) => json!({"of": request, "outcome": answer}),
            Input::Reply(request, Reply::Failed(why)) if request.changes_something() => {
                json!({"of": request, "failed": why})
            }
            Input::Reply(request, Reply::Progress(progress)) => match progress.state {
                crate::drivers::TaskState::Exited(status) => json!({"of": request, "exited": status}),
                _ => return,
            },
            _ => return,
        };
        if self.unwritten.results.last() != Some(&result) {
            self.unwritten.results.push(result);
        }
    }

    fn write_journal(&mut self) -> Result<()> {
        let changed = Some(&self.state.record).filter(|record| self.journalled.as_ref() != Some(record));
        if let Some(journal) = &mut self.journal {
            journal.append(changed, &self.unwritten)?;
        }
        if let Some(record) = changed {
            self.journalled = Some(record.clone());
        }
        self.unwritten = JournalEntry::default();
        Ok(())
    }

    async fn release_if_ended(&mut self, context: &SessionContext) {
        let record = &self.state.record;
        if matches!(record.ending, None | Some(Ending::HopDone)) {
            return;
        }
        self.under_way.shutdown().await;
        if matches!(record.ending, Some(Ending::TakenOver(_))) || !context.analysis.link.is_live() {
            return;
        }
        let lock = &self.runner.lock;
        let release = async {
            while let Err(error) = if record.is_over() { lock.delete().await } else { lock.free().await } {
                if matches!(error.downcast_ref(), Some(LockError::Lost(_))) {
                    return;
                }
                tracing::debug!("the Lease was not given up: {error:#}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        let _ = tokio::time::timeout(RELEASE_WITHIN, release).await;
    }
}
