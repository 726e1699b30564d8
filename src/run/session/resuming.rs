//! Runs that are not finished: finding one, and taking it up to go on with it or to abandon it.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};

use super::executor::{Executor, Parts, doing};
use super::{Context, Core};
use crate::drivers::{self, Driver};
use crate::model::{Kind, Mark, RUN_LEASE, Text};
use crate::run::engine::{self, Input, Record, Resumption, RunState};
use crate::run::journal::{self, Tenure};
use crate::run::lock::{Claim, Entry, Found, Summary};
use crate::run::{Ending, Happened, Ownership, Password, Unfinished};

/// What is known of a run that this session is not driving.
#[derive(Default)]
pub(super) struct Leftover {
    pub shown: Option<Unfinished>,
    pub password: Option<Password>,
    /// From this operator's journal.
    own: Option<(Record, Tenure)>,
    /// From the cluster, with the Lease's version.
    published: Option<(Text, Option<Record>)>,
    /// A run that this session has ended, whose Lease the watch may still show.
    ended: Option<Text>,
    asks: Option<String>,
}

impl Leftover {
    pub fn load(&mut self, context: &Context) -> Result<()> {
        if let Some(folder) = context.venue.folder() {
            let latest = folder.latest(Some(context.cluster.identity()))?.filter(journal::Contents::is_unfinished);
            self.own = latest.and_then(|run| Some((run.record?, run.tenure)));
        }
        Ok(())
    }

    pub fn remember(&mut self, record: &Record) {
        self.ended = record.is_over().then(|| record.id.clone());
        self.own = (!record.is_over()).then(|| (record.clone(), Tenure::Held));
        self.shown = None;
    }

    /// Reads the journal of the run that the cluster names, which another process of ours may have moved on.
    fn reload(&mut self, context: &Context, run: &str) -> Result<()> {
        if let Some(contents) = context.venue.folder().map(|folder| folder.read(run)).transpose()? {
            self.own = contents.and_then(|run| Some((run.record?, run.tenure)));
        }
        Ok(())
    }

    /// Notes in the journal that the cluster no longer knows its run, so that it is not offered again.
    async fn write_off(&mut self, context: &Context) {
        let (Some((record, _)), Some(folder)) = (self.own.take(), context.venue.folder()) else { return };
        if !folder.is_driven(&record.id)
            && let Ok(mut journal) = folder.open(&record.id, context.cluster.identity()).await
        {
            let mut entry = journal::Entry::default();
            entry.lease = Some(Tenure::Over);
            let _ = journal.append(None, &entry);
        }
    }

    fn own_record(&self, summary: &Summary, context: &Context) -> Option<&Record> {
        let operator = context.venue.folder().map_or(Some("rehearsal".into()), |folder| folder.known_operator());
        let record = self.own.as_ref().map(|(record, _)| record);
        record.filter(|record| {
            record.id == summary.run
                && record.takeovers >= summary.takeovers
                && operator.as_ref() == Some(&summary.operator_id)
        })
    }

    async fn by_the_lease(&mut self, Claim { summary, lapsed, version }: Claim, context: &Context) -> Unfinished {
        let driven = is_driven(context, &summary.run);
        if !driven && self.published.as_ref().is_none_or(|(read, _)| *read != version) {
            if self.own.as_ref().is_some_and(|(own, _)| own.id != summary.run) {
                self.write_off(context).await;
            }
            let _ = self.reload(context, &summary.run);
            let found = if lapsed { Found::read(&context.cluster).await.ok().flatten() } else { None };
            self.published = Some((version, found.and_then(|found| found.record().ok())));
        }
        let own = self.own_record(&summary, context);
        let ownership = match own {
            _ if driven => Ownership::Held,
            Some(_) => Ownership::Ours,
            None if lapsed => Ownership::Lapsed,
            None => Ownership::Held,
        };
        let record = own.or(self.published.as_ref().and_then(|(_, record)| record.as_ref()));
        describe(context, summary, record, ownership)
    }

    /// With no Lease: whether this operator's run once had it, and has left no mark either.
    fn is_forgotten(&self, context: &Context) -> bool {
        let Some((own, Tenure::Held)) = &self.own else { return false };
        let mut nodes = context.analysis.snapshot.nodes.iter();
        !nodes.any(|node| Mark::ALL.iter().any(|mark| mark.claimant(node) == Some(&own.id)))
    }

    fn by_the_journal(&self, context: &Context) -> Option<Unfinished> {
        let (record, _) = self.own.as_ref()?;
        let done = record.hop.done.values().filter(|done| done.node.is_some()).count();
        let summary = Summary {
            run: record.id.clone(),
            operator: context.operator.clone(),
            target: record.request.target.clone(),
            started: record.started,
            nodes_done: done,
            nodes_total: record.hop.nodes.max(done),
            doing: doing(record),
            ..Summary::default()
        };
        let ownership = if is_driven(context, &record.id) { Ownership::Held } else { Ownership::Ours };
        Some(describe(context, summary, Some(record), ownership))
    }
}

fn is_driven(context: &Context, run: &str) -> bool {
    context.venue.folder().is_some_and(|folder| folder.is_driven(run))
}

fn describe(context: &Context, summary: Summary, record: Option<&Record>, ownership: Ownership) -> Unfinished {
    let analysis = &context.analysis;
    let record = record.filter(|_| ownership != Ownership::Held);
    let compared = record.filter(|_| analysis.link.is_live());
    Unfinished {
        id: summary.run,
        operator: summary.operator,
        ownership,
        target: summary.target,
        started: summary.started,
        node: record
            .map_or(summary.node, |record| record.current.as_ref().and_then(|current| current.node_name().cloned())),
        doing: record.map_or(summary.doing, doing),
        nodes_done: summary.nodes_done,
        nodes_total: summary.nodes_total,
        changes: compared
            .map(|record| engine::changes(record, &analysis.snapshot, &analysis.diagnosis))
            .unwrap_or_default(),
        new_blockers: compared.map(|record| engine::new_blockers(record, &analysis.diagnosis)).unwrap_or_default(),
        replaceable: ownership == Ownership::Ours
            && record.is_some_and(|record| record.is_at_rest() || record.is_over()),
        asks: None,
    }
}

impl Core {
    /// The Lease, if it can be told whether there is one. Before a command it is read afresh.
    async fn claim(&self, afresh: bool) -> Option<Option<Claim>> {
        let analysis = &self.context.analysis;
        if !analysis.link.is_live() {
            return None;
        }
        if afresh && let Ok(found) = Found::read(&self.context.cluster).await {
            return Some(found.map(|found| found.claim));
        }
        let lease = analysis.snapshot.leases.find(RUN_LEASE.0, RUN_LEASE.1);
        let claim = lease.map(|lease| Claim::of(lease, analysis.snapshot.now));
        let claim = claim.filter(|claim| self.leftover.ended.as_ref() != Some(&claim.summary.run));
        analysis.snapshot.status(Kind::Lease).state.is_complete().then_some(claim)
    }

    pub(super) async fn look_for_unfinished(&mut self, afresh: bool) {
        if self.executor.is_some() {
            return;
        }
        let claim = self.claim(afresh).await.map(|claim| claim.filter(|claim| !claim.is_vacant()));
        let (context, leftover) = (&self.context, &mut self.leftover);
        leftover.shown = match claim {
            Some(Some(claim)) => Some(leftover.by_the_lease(claim, context).await),
            Some(None) if leftover.is_forgotten(context) => {
                if afresh {
                    leftover.write_off(context).await;
                }
                None
            }
            _ => leftover.by_the_journal(context),
        };
        if let Some(shown) = &mut leftover.shown {
            shown.asks.clone_from(&leftover.asks);
        }
    }

    pub(super) async fn resume(&mut self, typed: &str, abandon: bool) -> Result<()> {
        ensure!(self.executor.is_none(), "a run is under way");
        ensure!(!self.read_only, "upkeel is read-only here");
        let shown = self.leftover.shown.clone().context("this cluster has no unfinished run")?;
        ensure!(
            shown.ownership != Ownership::Held,
            "{} holds this cluster, and its Lease has not expired",
            shown.operator
        );
        let ours = shown.ownership == Ownership::Ours;
        if abandon || !ours {
            self.context.check_typed_name(typed)?;
        }
        let operator_id = self.context.operator_id()?;
        let folder = self.context.venue.folder();
        let journal = match &folder {
            Some(folder) => Some(folder.open(&shown.id, self.context.cluster.identity()).await?),
            None => None,
        };
        let (mut record, entry) =
            if ours { self.own_run(&shown.id).await? } else { self.lapsed_run(&shown.id).await? };
        let driver = self.driver_for(&record, abandon)?;
        if !abandon && self.needs_password(&record, &*driver).await {
            return Ok(());
        }

        let (context, policy) = (&self.context, &self.context.settings.policy);
        let live = context.analysis.link.is_live();
        ensure!(live || abandon || !record.is_at_rest(), "the API server is away, and a new baseline needs it");
        let before = match &folder {
            Some(folder) if ours => folder.read(&record.id)?.map(|run| folder.settings(&run)).transpose()?,
            Some(_) => None,
            None => Some(context.settings.clone()),
        };
        policy.amend_drain(&before.unwrap_or_default().policy, &mut record.request.drain);
        let mode = &mut record.request.drain.mode;
        *mode = context.settings.drain_flag.filter(|_| !ours).unwrap_or(*mode);
        if let Some(folder) = &folder {
            folder.store_settings(&record.id, &context.settings.draining(*mode))?;
        }
        let tasks_out_of_sight = !ours && !driver.about(&context.analysis.snapshot).tasks_are_shared;
        let state =
            RunState::resume(record, Resumption { baseline: live.then(|| context.baseline()), tasks_out_of_sight });
        let mut executor = Executor::new(Parts { state, driver, journal, operator_id, entry }, context);
        if !ours {
            executor.take_lease().await?;
        } else if live && let Err(lost @ crate::run::lock::LockError::Lost(_)) = executor.take_lease().await {
            bail!(lost);
        }
        let taken_from = (!ours).then(|| format!("taken over from {}", shown.operator));
        let event = context.event(Happened::Resumed {
            by: context.operator.clone(),
            changes: taken_from.into_iter().chain(shown.changes).collect(),
        });
        executor.write_down(event.clone())?;
        context.tell(event);
        executor.keep_lease();
        (self.executor, self.proposer) = (Some(executor), None);
        self.analyse(true);
        if abandon {
            self.drive(Input::Abandon).await;
        }
        Ok(())
    }

    /// This operator's run, read again now that its journal is locked, with the settings that it was armed with.
    async fn own_run(&mut self, id: &Text) -> Result<(Record, Entry)> {
        let context = &mut self.context;
        if let Some(folder) = context.venue.folder().filter(|_| context.settings.stored_for.as_ref() != Some(id))
            && let Some(contents) = folder.read(id)?
        {
            let mut given = std::mem::replace(&mut context.settings, folder.settings(&contents)?);
            context.settings.policy.bound.override_with(given.policy.bound.clone());
            context.settings.for_a_new_run = given.for_a_new_run.take().or(Some(Box::new(given)));
        }
        self.leftover.reload(&self.context, id)?;
        let (mut record, tenure) = self.leftover.own.clone().context("the run's journal is empty")?;
        record.ending.take_if(|ending| matches!(ending, Ending::TakenOver(_)));
        let absent = self.claim(true).await.is_some_and(|claim| claim.is_none());
        Ok((record, if absent || tenure == Tenure::Sought { Entry::Create } else { Entry::Return }))
    }

    async fn lapsed_run(&self, id: &Text) -> Result<(Record, Entry)> {
        if let Some(other) = self.context.settings.stored_for.as_ref().filter(|other| *other != id) {
            bail!("your own run {other} is over, and its settings do not apply to run {id}: give the command again");
        }
        let found = Found::read(&self.context.cluster).await?.filter(|found| found.claim.summary.run == *id);
        let found = found.context("the run has ended meanwhile")?;
        ensure!(found.claim.lapsed, "{} has renewed the Lease meanwhile", found.claim.summary.operator);
        let mut record = found.record()?;
        record.takeovers = found.claim.summary.takeovers.saturating_add(1);
        Ok((record, Entry::Swap(found.claim.version)))
    }

    /// A run keeps its driver. Abandoning needs none of its settings.
    fn driver_for(&self, record: &Record, abandon: bool) -> Result<Arc<dyn Driver>> {
        let Context { venue, cluster, settings, .. } = &self.context;
        let rolling = record.request.target.is_none();
        let mut settings = settings.drivers.clone();
        if settings.driver.is_none() && settings.command.is_none() {
            settings.driver = drivers::DRIVERS.iter().find(|name| record.driver == **name).map(ToString::to_string);
        }
        venue.driver(cluster, &settings, rolling).or_else(|error| {
            ensure!(
                abandon,
                error.context("the cluster's record holds no command or path, so give the run's flags again")
            );
            venue.driver(cluster, &drivers::Settings { driver: Some("manual".into()), ..Default::default() }, rolling)
        })
    }

    /// A sudo password was never stored. If one is needed, the unfinished run asks for it.
    async fn needs_password(&mut self, record: &Record, driver: &dyn Driver) -> bool {
        if let Some(password) = self.leftover.password.take() {
            driver.give_password(password.0);
        }
        let snapshot = &self.context.analysis.snapshot;
        let next = || {
            driver
                .steps(snapshot, &crate::plan::rest_of_hop(snapshot, &record.request, record.hop.to.as_ref()))
                .into_iter()
                .next()
        };
        self.leftover.asks = match record.current.as_ref().map(|current| current.step.clone()).or_else(next) {
            Some(step) => driver.password_needed(&step).await,
            None => None,
        };
        if let Some(shown) = &mut self.leftover.shown {
            shown.asks.clone_from(&self.leftover.asks);
        }
        self.leftover.asks.is_some()
    }
}
