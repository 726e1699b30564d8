//! Taking up a run that is not finished, to go on with it or to abandon it.

use anyhow::{Context as _, Result, bail, ensure};

use super::executor::{Executor, ExecutorParts};
use super::{SessionContext, SessionLoop, recovery};
use crate::checks::Id;
use crate::drivers::{self, DriverHandle};
use crate::model::Text;
use crate::run::engine::{Input, Record, RunState, waiver_of};
use crate::run::journal::{LeaseState, StoredSettings};
use crate::run::lock::{Acquisition, StoredLease};
use crate::run::{Ending, EventKind, Ownership, Settings};

impl SessionLoop {
    pub(super) async fn resume(&mut self, typed: &str, abandon: bool) -> Result<()> {
        ensure!(self.executor.is_none(), "a run is under way");
        ensure!(!self.read_only, "upkeel is read-only here");
        self.fixer.ensure_idle()?;
        let shown = self.unfinished.shown.clone().context("this cluster has no unfinished run")?;
        ensure!(
            shown.ownership != Ownership::Held,
            "{} holds this cluster, and its Lease has not expired",
            shown.operator
        );
        ensure!(
            abandon || shown.ownership != Ownership::MarksOnly,
            "the run's record is gone: abandon the run, or arm a new one"
        );
        let ours = shown.ownership == Ownership::Ours;
        if abandon || !ours {
            self.context.check_typed_name(typed)?;
        }
        if let Some(obstacle) = self.context.mistyped_keep().filter(|_| !abandon) {
            bail!("{obstacle}");
        }
        let operator_id = self.context.operator_id()?;
        let directory = self.context.backend.directory();
        let journal = match &directory {
            Some(directory) => Some(directory.open(&shown.id, self.context.cluster.identity()).await?),
            None => None,
        };
        let (mut record, entry) = match shown.ownership {
            Ownership::Ours => self.own_run(&shown.id).await?,
            Ownership::MarksOnly => self.run_of_marks(&shown.id).await?,
            Ownership::Lapsed | Ownership::Held => self.lapsed_run(&shown.id).await?,
        };
        let driver = self.driver_for(&record, abandon)?;
        if !abandon && self.needs_password(&record, &driver).await? {
            return Ok(());
        }

        let (context, policy) = (&self.context, &self.context.settings.policy);
        let live = context.analysis.link.is_live();
        let stored =
            directory.as_ref().filter(|_| ours).map(|directory| directory.read(&record.id)).transpose()?.flatten();
        let before = match &directory {
            Some(directory) if ours => stored.as_ref().map(|run| directory.settings(run)).transpose()?,
            Some(_) => None,
            None => Some(Settings::clone(&context.settings)),
        };
        let before = before.unwrap_or_default().policy;
        if before.probe_image != policy.probe_image {
            record.traffic.misses = 0;
        }
        policy.amend_drain(&before, &context.settings.drain_flags, &mut record.request.drain);
        let mode = &mut record.request.drain.mode;
        *mode = context.settings.drain_flags.mode.filter(|_| !ours).unwrap_or(*mode);
        if let Some(directory) = &directory {
            directory.store_settings(&record.id, &context.settings.draining(*mode))?;
        }
        let tasks_out_of_sight = !ours && !driver.about(&context.analysis.snapshot).tasks_are_shared;
        let state = RunState::resume(record, tasks_out_of_sight);
        let mut executor = Executor::new(ExecutorParts { state, driver, journal, operator_id, entry }, context);
        if !ours {
            executor.take_lease().await?;
        } else if live && let Err(lost @ crate::run::lock::LockError::Lost(_)) = executor.take_lease().await {
            bail!(lost);
        }
        let taken_from = (!ours).then(|| format!("taken over from {}", shown.operator));
        let event = context.event(EventKind::Resumed {
            by: context.operator.clone(),
            changes: taken_from.into_iter().chain(shown.changes.iter().map(ToString::to_string)).collect(),
        });
        executor.write_down(event.clone())?;
        context.tell(event);
        executor.keep_lease();
        self.executor = Some(executor);
        self.proposer = None;
        self.armed = None;
        self.earlier_events =
            directory.zip(stored).map(|(directory, run)| directory.events(run).into()).unwrap_or_default();
        self.analyse(true);
        if abandon {
            self.drive(Input::Abandon).await;
        }
        Ok(())
    }

    /// This operator's run, read again now that its journal is locked, with the settings that it was armed with.
    async fn own_run(&mut self, id: &Text) -> Result<(Record, Acquisition)> {
        let context = &mut self.context;
        if let Some(directory) = context.backend.directory().filter(|_| context.settings.stored_for() != Some(id))
            && let Some(contents) = directory.read(id)?
        {
            context.settings.adopt(StoredSettings { run: id.clone(), settings: directory.settings(&contents)? });
        }
        self.unfinished.reload(&self.context, id)?;
        let (mut record, lease_state) = self.unfinished.own.clone().context("the run's journal is empty")?;
        record.ending.take_if(|ending| matches!(ending, Ending::TakenOver(_)));
        let absent = self.claim(true).await.is_some_and(|claim| claim.is_none_or(|claim| claim.is_vacant()));
        if absent {
            recovery::park_stray_cordons(&mut record, &self.context.analysis.snapshot);
        }
        Ok((
            record,
            if absent || lease_state == LeaseState::Sought { Acquisition::Create } else { Acquisition::Return },
        ))
    }

    /// A record that is enough to take the run's marks off.
    async fn run_of_marks(&self, id: &Text) -> Result<(Record, Acquisition)> {
        let mut record = Record { id: id.clone(), started: self.context.wall(), ..Record::default() };
        record.hop.armed = record.started;
        recovery::park_stray_cordons(&mut record, &self.context.analysis.snapshot);
        let Some(StoredLease { claim, .. }) = StoredLease::read(&self.context.cluster).await? else {
            return Ok((record, Acquisition::Create));
        };
        let is_as_shown = claim.lapsed && (claim.is_damaged() || claim.summary.run == *id);
        ensure!(is_as_shown, "{} has taken the Lease meanwhile", claim.summary.operator);
        record.takeovers = claim.summary.takeovers.saturating_add(1);
        Ok((record, Acquisition::Swap(claim.version)))
    }

    async fn lapsed_run(&self, id: &Text) -> Result<(Record, Acquisition)> {
        if let Some(other) = self.context.settings.stored_for().filter(|other| *other != id) {
            bail!("your own run {other} is over, and its settings do not apply to run {id}: give the command again");
        }
        let found = StoredLease::read(&self.context.cluster).await?.filter(|found| found.claim.summary.run == *id);
        let found = found.context("the run has ended meanwhile")?;
        ensure!(found.claim.lapsed, "{} has renewed the Lease meanwhile", found.claim.summary.operator);
        let mut record = found.record()?;
        record.takeovers = found.claim.summary.takeovers.saturating_add(1);
        Ok((record, Acquisition::Swap(found.claim.version)))
    }

    /// A run keeps its driver. Abandoning needs none of its settings.
    fn driver_for(&self, record: &Record, abandon: bool) -> Result<DriverHandle> {
        let SessionContext { backend, cluster, settings, .. } = &self.context;
        let rolling = record.request.target.is_none();
        let mut settings = settings.drivers.clone();
        if settings.driver.is_none() && settings.command.is_none() {
            settings.driver = record.driver.clone().try_into().ok();
        }
        backend.driver(cluster, &settings, rolling).or_else(|error| {
            ensure!(
                abandon,
                error.context("the cluster's record holds no command or path, so give the run's flags again")
            );
            backend.driver(
                cluster,
                &drivers::Settings { driver: Some(drivers::DriverKind::Manual), ..Default::default() },
                rolling,
            )
        })
    }

    /// A sudo password was never stored. If one is needed, the unfinished run asks for it. It is an error if the
    /// login leads to another machine: the current step may be retried or rolled back with no further preflight.
    async fn needs_password(&mut self, record: &Record, driver: &DriverHandle) -> Result<bool> {
        if let Some((ssh, password)) = driver.ssh.as_ref().zip(self.unfinished.password.take()) {
            ssh.give_password(password.0);
        }
        let snapshot = &self.context.analysis.snapshot;
        let next = || {
            driver
                .steps(snapshot, &crate::plan::rest_of_hop(snapshot, &record.request, record.hop.to.as_ref()))
                .into_iter()
                .next()
        };
        let step = record.current.as_ref().map(|current| current.step.clone()).or_else(next);
        let login = match driver.ssh.as_ref().zip(step) {
            Some((ssh, step)) => ssh.check_login(snapshot, &step).await,
            None => Default::default(),
        };
        let settings = &self.context.settings;
        let waivers = record.waivers.iter().chain(&settings.policy.waivers).chain(&settings.checks.waivers);
        let stranger = login.findings.iter().find(|finding| finding.id == Id::SshWrongMachine);
        if let Some(found) = stranger.filter(|found| waiver_of(found, waivers, snapshot.now).is_none()) {
            bail!("{}: {}\n{}", found.id, found.evidence.concat(), found.fix);
        }
        self.unfinished.asks = login.password_prompt;
        if let Some(shown) = &mut self.unfinished.shown {
            shown.asks.clone_from(&self.unfinished.asks);
        }
        Ok(self.unfinished.asks.is_some())
    }
}
