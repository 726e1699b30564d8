//! A session: one cluster, watched and diagnosed, and at most one run. It takes commands and gives views and events.

mod analysis;
mod arming;
mod executor;
mod fixing;
mod perform;
mod proposal;
mod recovery;
mod resuming;
mod settings;
mod unfinished;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use self::analysis::Analysis;
use self::executor::Executor;
use self::fixing::Fixer;
use self::proposal::Proposer;
pub use self::settings::SessionSettings;
use self::unfinished::UnfinishedRunFinder;
use super::engine::Input;
use super::journal::StateDirectory;
use super::{Amendment, Answer, Command, Ending, Event, Proposing, RunView, View};
use crate::cluster::Cluster;
use crate::drivers::{Driver, DriverHandle};
use crate::model::{Text, Timestamp};

pub struct Setup {
    pub cluster: Cluster,
    pub settings: SessionSettings,
    pub backend: Backend,
    pub read_only: bool,
}

#[derive(Clone)]
pub enum Backend {
    /// With this operator's state directory.
    Real(PathBuf),
    /// With a simulated driver. Without a state directory nothing is stored, and the run is a rehearsal.
    Simulated { driver: Arc<dyn Driver>, state: Option<PathBuf> },
}

impl Backend {
    fn directory(&self) -> Option<StateDirectory> {
        match self {
            Self::Real(path) => Some(StateDirectory::new(path)),
            Self::Simulated { state, .. } => state.as_deref().map(StateDirectory::new),
        }
    }

    fn is_rehearsal(&self) -> bool {
        matches!(self, Self::Simulated { state: None, .. })
    }

    fn driver(&self, cluster: &Cluster, settings: &crate::drivers::Settings, rolling: bool) -> Result<DriverHandle> {
        match self {
            Self::Real(path) => crate::drivers::choose(
                cluster,
                &cluster.snapshot(),
                settings,
                StateDirectory::new(path).tasks(),
                rolling,
            ),
            Self::Simulated { driver, .. } => Ok(DriverHandle::without_ssh(driver.clone())),
        }
    }
}

/// A front end's handle on a cluster and its run.
pub struct Session {
    pub commands: mpsc::UnboundedSender<Command>,
    /// Changes when there is something new to show, and at least once a second.
    pub views: watch::Receiver<Arc<View>>,
    /// An event is sent before the view that reflects it. The channel closes when the session has ended.
    pub events: mpsc::UnboundedReceiver<Event>,
    /// For logs and logging in again. Front ends write nothing through it.
    pub cluster: Cluster,
}

impl Session {
    pub fn start(setup: Setup) -> Self {
        let (commands, inbox) = mpsc::unbounded_channel();
        let (outbox, events) = mpsc::unbounded_channel();
        let cluster = setup.cluster.clone();
        let core = SessionLoop::new(setup, outbox);
        let (shown, views) = watch::channel(Arc::new(core.view()));
        tokio::spawn(core.serve(inbox, shown));
        Self { commands, views, events, cluster }
    }
}

/// What every part of a session works with.
struct SessionContext {
    cluster: Cluster,
    settings: SessionSettings,
    backend: Backend,
    /// `user@host`.
    operator: Text,
    analysis: Analysis,
    events: mpsc::UnboundedSender<Event>,
    began: (Instant, Timestamp),
}

impl SessionContext {
    /// The time of day. Anywhere but on a real cluster it follows tokio's clock, which tests pause.
    fn wall(&self) -> Timestamp {
        match self.backend {
            Backend::Real(_) => Timestamp::now(),
            Backend::Simulated { .. } => self.began.1.saturating_add(self.began.0.elapsed()).unwrap_or(self.began.1),
        }
    }
}

struct SessionLoop {
    context: SessionContext,
    read_only: bool,
    proposer: Option<Proposer>,
    executor: Option<Executor>,
    /// The run as it was last shown, which stays when it has ended.
    run: Option<RunView>,
    /// That run's plan.
    armed: Option<Proposing>,
    earlier_events: Arc<[Event]>,
    unfinished: UnfinishedRunFinder,
    fixer: Fixer,
    error: Option<String>,
    commands_seen: u64,
}

/// Deadlines and polls need no finer a beat than this.
const DRIVING_BEAT: Duration = Duration::from_millis(100);
const IDLE_BEAT: Duration = Duration::from_secs(1);

fn operator_name() -> Text {
    let user = ["SUDO_USER", "USER", "LOGNAME"]
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|user| !user.is_empty()));
    let uid = rustix::process::getuid();
    let user = user.unwrap_or_else(|| if uid.is_root() { "root".into() } else { format!("uid {}", uid.as_raw()) });
    format!("{user}@{}", rustix::system::uname().nodename().to_string_lossy()).into()
}

impl SessionLoop {
    fn new(setup: Setup, events: mpsc::UnboundedSender<Event>) -> Self {
        let Setup { cluster, settings, backend, read_only } = setup;
        let analysis = Analysis::new(cluster.snapshot());
        let began = (Instant::now(), Timestamp::now());
        let context = SessionContext { cluster, settings, backend, operator: operator_name(), analysis, events, began };
        Self {
            fixer: Fixer::new(&context),
            context,
            read_only,
            proposer: None,
            executor: None,
            run: None,
            armed: None,
            earlier_events: Arc::default(),
            unfinished: UnfinishedRunFinder::default(),
            error: None,
            commands_seen: 0,
        }
    }

    async fn serve(mut self, mut inbox: mpsc::UnboundedReceiver<Command>, shown: watch::Sender<Arc<View>>) {
        let mut changes = self.context.cluster.changes();
        let loaded = self.unfinished.load(&self.context);
        self.report(loaded);
        let mut command = None;
        while command != Some(Command::Quit) {
            let started = std::time::Instant::now();
            changes.mark_unchanged();
            self.analyse(command.is_some());
            let hangs_on_the_lease = matches!(
                command,
                Some(
                    Command::Withdraw
                        | Command::Arm { .. }
                        | Command::Resume { .. }
                        | Command::Abandon { .. }
                        | Command::Fix(_)
                )
            );
            self.look_for_unfinished(hangs_on_the_lease).await;
            if hangs_on_the_lease && !matches!(command, Some(Command::Withdraw | Command::Fix(_))) {
                self.outwait_holder().await;
            }
            if let Some(command) = command.take() {
                let outcome = self.obey(command).await;
                self.report(outcome);
                self.commands_seen += 1;
            }
            self.drive(Input::Look).await;
            self.fixer.check(&self.context);
            self.refresh_proposal().await;
            self.plan_resumed_run();
            shown.send_replace(Arc::new(self.view()));

            // A burst of changes is taken in one look, and a large cluster is looked at less often.
            let now = Instant::now();
            let rested = now + (started.elapsed() * 2).clamp(Duration::from_millis(20), IDLE_BEAT);
            let busy = self.executor.is_some() || self.context.analysis.is_behind();
            let beat = rested.max(now + if busy { DRIVING_BEAT } else { IDLE_BEAT });
            loop {
                tokio::select! {
                    biased;
                    next = inbox.recv() => command = Some(next.unwrap_or(Command::Quit)),
                    input = or_never(self.executor.as_mut().map(Executor::next_input)) => {
                        if let Some(executor) = self.executor.as_mut().filter(|executor| executor.only_steers(&input)) {
                            executor.turn(&self.context, input).await;
                            if Instant::now() < beat {
                                continue;
                            }
                        } else {
                            self.context.analysis.look_again(&self.context.cluster);
                            self.drive(input).await;
                        }
                    }
                    () = self.fixer.progress() => {}
                    () = or_never(self.proposer.as_mut().map(Proposer::progress)) => {}
                    () = async { sleep_until(rested).await; let _ = changes.changed().await; } => {}
                    () = sleep_until(beat) => {}
                }
                break;
            }
        }
        if let Some(executor) = &self.executor {
            executor.leave().await;
        }
    }

    fn report(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            let lines: Vec<String> =
                format!("{error:#}").lines().map(|line| Text::redacted(line).to_string()).collect();
            self.error = Some(lines.join("\n"));
        }
    }

    fn analyse(&mut self, at_once: bool) {
        let record = self.executor.as_ref().map(Executor::record);
        let inputs = analysis::AnalysisInputs::of(&self.context.settings, record, self.proposer.as_ref());
        self.context.analysis.look_again(&self.context.cluster);
        self.context.analysis.refresh(inputs, at_once);
    }

    async fn obey(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Propose(_) if self.is_driving() => {
                return Err(anyhow!("a run is under way: stop it before planning another"));
            }
            Command::Propose(target) => self.propose(target),
            Command::Amend(Amendment::Password(password)) if self.proposer.is_none() => {
                self.unfinished.password = Some(password)
            }
            Command::Amend(amendment) => {
                if let Some(proposer) = &mut self.proposer {
                    proposer.amend(amendment, &self.context)?;
                }
            }
            Command::Withdraw | Command::Stop if !self.is_driving() => {
                self.proposer = None;
                self.close_between_hops(Ending::Stopped("before the next hop".into()));
            }
            Command::Stop => self.drive(Input::Stop).await,
            Command::Steer(steering) => self.drive(Input::Steer(steering)).await,
            Command::Arm { typed } => self.arm(&typed).await?,
            Command::Answer { question, answer } => {
                if answer != Answer::Stop {
                    self.fixer.ensure_idle()?;
                }
                self.drive(Input::Answer { question, answer }).await
            }
            Command::Fix(command) => self.fix(command).await?,
            Command::Resume { typed } => self.resume(&typed, false).await?,
            Command::Abandon { typed } => self.resume(&typed, true).await?,
            Command::Dismiss => self.error = None,
            Command::Withdraw | Command::Quit => {}
        }
        Ok(())
    }

    /// Between two hops the run holds its Lease and drives nothing.
    fn is_driving(&self) -> bool {
        self.executor.as_ref().is_some_and(|executor| executor.record().ending.is_none())
    }

    fn close_between_hops(&mut self, ending: Ending) {
        if let Some(executor) = &mut self.executor {
            executor.close(ending);
        }
    }

    async fn drive(&mut self, input: Input) {
        let Some(executor) = &mut self.executor else { return };
        let was_over = executor.record().ending.is_some();
        let refusal = executor.turn(&self.context, input).await;
        self.run = Some(executor.view().clone());
        self.error = refusal.or(self.error.take());
        match executor.record().ending.clone() {
            None => {}
            Some(Ending::HopDone) if was_over => {}
            Some(Ending::HopDone) => self.proposer = Some(Proposer::next_hop(executor, &self.context)),
            Some(_) => {
                self.context.settings.run_has_ended(executor.record());
                self.proposer = None;
                if let Some(executor) = self.executor.take() {
                    self.unfinished.remember(executor.record());
                }
            }
        }
    }

    fn view(&self) -> View {
        let SessionContext { cluster, backend, analysis, .. } = &self.context;
        View {
            identity: cluster.identity().clone(),
            rehearsal: backend.is_rehearsal(),
            read_only: self.read_only,
            scope: self.context.settings.policy.scope.clone(),
            drain: self.context.settings.policy.drain.clone(),
            link: analysis.link.clone(),
            snapshot: analysis.snapshot.clone(),
            diagnosis: analysis.diagnosis.clone(),
            proposal: self.proposer.as_ref().map(Proposer::shown),
            run: self.run.clone(),
            armed: self.armed.clone(),
            earlier_events: self.earlier_events.clone(),
            machines: self.executor.as_ref().and_then(|executor| executor.driver().machines()),
            unfinished: self.unfinished.shown.clone().filter(|_| self.executor.is_none()),
            fix: self.fixer.stage.clone(),
            applied_fixes: self.fixer.applied.clone(),
            error: self.error.clone(),
            commands_seen: self.commands_seen,
        }
    }
}

async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}
