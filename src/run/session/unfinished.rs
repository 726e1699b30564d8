//! Finding a run that is not finished: by the Lease, by this operator's journal, or by its marks.

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use super::executor::doing;
use super::{SessionContext, SessionLoop, recovery};
use crate::model::{Kind, RUN_LEASE, Text};
use crate::run::engine::{self, Record};
use crate::run::journal::{self, LeaseState};
use crate::run::lock::{LeaseContents, RESTORED_WITHIN, StoredLease, Summary};
use crate::run::{ClusterChange, Ownership, Password, Unfinished};

/// What is known of a run that this session is not driving.
#[derive(Default)]
pub(super) struct UnfinishedRunFinder {
    pub shown: Option<Unfinished>,
    pub password: Option<Password>,
    /// From this operator's journal.
    pub own: Option<(Record, LeaseState)>,
    /// From the cluster, with the Lease's version.
    published: Option<(Text, Published)>,
    /// Since when the cluster has been seen with no Lease, or a vacant one.
    vacant_since: Option<Instant>,
    /// A run that this session has ended, whose Lease the watch may still show.
    ended: Option<Text>,
    /// The revisions at which the cluster last showed no mark. An idle console need not look through it each second.
    unmarked_at: Option<[u64; 4]>,
    pub asks: Option<String>,
}

enum Published {
    Unread,
    Damaged,
    Whole(Box<Record>),
}

impl UnfinishedRunFinder {
    pub fn load(&mut self, context: &SessionContext) -> Result<()> {
        if let Some(directory) = context.backend.directory() {
            let latest = directory.latest(Some(context.cluster.identity()))?.filter(journal::StoredRun::is_unfinished);
            self.own = latest.and_then(|run| Some((run.record?, run.lease_state)));
        }
        Ok(())
    }

    pub fn remember(&mut self, record: &Record) {
        self.ended = record.is_over().then(|| record.id.clone());
        self.own = (!record.is_over()).then(|| (record.clone(), LeaseState::Held));
        self.shown = None;
        self.vacant_since = None;
    }

    /// Reads the journal of the run that the cluster names, which another process of ours may have moved on.
    pub fn reload(&mut self, context: &SessionContext, run: &str) -> Result<()> {
        if let Some(contents) = context.backend.directory().map(|directory| directory.read(run)).transpose()? {
            self.own = contents.and_then(|run| Some((run.record?, run.lease_state)));
        }
        Ok(())
    }

    /// Notes in the journal that the cluster no longer knows its run, so that it is not offered again.
    async fn write_off(&mut self, context: &SessionContext) {
        let (Some((record, lease_state)), Some(directory)) = (self.own.take(), context.backend.directory()) else {
            return;
        };
        if lease_state != LeaseState::Over
            && !directory.is_driven(&record.id)
            && let Ok(mut journal) = directory.open(&record.id, context.cluster.identity()).await
        {
            let mut entry = journal::JournalEntry::default();
            entry.lease = Some(LeaseState::Over);
            let _ = journal.append(None, &entry);
        }
    }

    fn own_record(&self, summary: &Summary, context: &SessionContext) -> Option<&Record> {
        let record = self.own.as_ref().map(|(record, _)| record);
        record.filter(|record| {
            record.id == summary.run && record.takeovers >= summary.takeovers && is_this_operator(context, summary)
        })
    }

    async fn by_the_lease(
        &mut self,
        LeaseContents { summary, lapsed, version }: LeaseContents,
        context: &SessionContext,
    ) -> Unfinished {
        let driven = is_driven(context, &summary.run);
        // A Lease lapses with no change of version.
        let is_due = |published: &Published| lapsed && !summary.is_newer() && matches!(published, Published::Unread);
        if !driven && self.published.as_ref().is_none_or(|(read, published)| *read != version || is_due(published)) {
            if self.own.as_ref().is_some_and(|(own, _)| own.id != summary.run || own.takeovers < summary.takeovers) {
                self.write_off(context).await;
            }
            let _ = self.reload(context, &summary.run);
            let found = if lapsed { StoredLease::read(&context.cluster).await.ok().flatten() } else { None };
            let published = match found.map(|found| found.record()) {
                Some(Ok(record)) => Published::Whole(Box::new(record)),
                Some(Err(_)) if !summary.is_newer() => Published::Damaged,
                _ => Published::Unread,
            };
            self.published = Some((version, published));
        }
        let own = self.own_record(&summary, context);
        let published = self.published.as_ref().map(|(_, published)| published);
        let (ownership, record) = match (own, published) {
            _ if driven => (Ownership::Held, None),
            (Some(own), _) => (Ownership::Ours, Some(own)),
            _ if !lapsed => (Ownership::Held, None),
            (_, Some(Published::Whole(record))) => (Ownership::Lapsed, Some(&**record)),
            (_, Some(Published::Damaged)) => (Ownership::MarksOnly, None),
            _ => (Ownership::Lapsed, None),
        };
        describe(context, summary, record, ownership)
    }

    /// The Lease names no run, and has not lapsed.
    fn by_the_holder(&self, summary: Summary, context: &SessionContext) -> Unfinished {
        let own = self.by_the_journal(context).filter(|_| is_this_operator(context, &summary));
        let summary = Summary { doing: "its Lease is damaged".into(), ..summary };
        own.unwrap_or_else(|| describe(context, summary, None, Ownership::Held))
    }

    /// With no Lease or a vacant one: the journal, unless the cluster has moved on from it, and else the marks.
    async fn by_what_remains(
        &mut self,
        vacant: Option<LeaseContents>,
        afresh: bool,
        context: &SessionContext,
    ) -> Option<Unfinished> {
        if self.vacant_since.is_none() {
            self.vacant_since = Some(Instant::now());
            // Another process of ours may have begun the run, or ended it.
            let _ = self.load(context);
        }
        let snapshot = &context.analysis.snapshot;
        let last_holder = vacant.map(|claim| claim.summary).filter(|summary| !summary.operator_id.is_empty());
        let was_anothers = last_holder.is_some_and(|holder| !is_this_operator(context, &holder));
        let is_outdated = matches!(&self.own, Some((own, LeaseState::Held))
            if !is_driven(context, &own.id) && (was_anothers || recovery::is_evidently_over(own, snapshot)));
        if is_outdated && afresh {
            self.write_off(context).await;
        }
        if let Some(mut run) = self.by_the_journal(context).filter(|_| !is_outdated) {
            run.changes.push(ClusterChange::LeaseGone);
            return Some(run);
        }
        let revisions = Some(recovery::MARKED_KINDS.map(|kind| snapshot.status(kind).revision));
        let summary = (afresh || self.unmarked_at != revisions).then(|| recovery::marked_by(snapshot)).flatten();
        self.unmarked_at = revisions.filter(|_| summary.is_none());
        let summary = summary?;
        let ownership = if is_driven(context, &summary.run) { Ownership::Held } else { Ownership::MarksOnly };
        Some(describe(context, summary, None, ownership))
    }

    fn by_the_journal(&self, context: &SessionContext) -> Option<Unfinished> {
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

fn is_this_operator(context: &SessionContext, summary: &Summary) -> bool {
    let operator = context.backend.directory().map_or(Some("rehearsal".into()), |directory| directory.known_operator());
    operator.as_ref() == Some(&summary.operator_id)
}

fn is_driven(context: &SessionContext, run: &str) -> bool {
    context.backend.directory().is_some_and(|directory| directory.is_driven(run))
}

fn describe(context: &SessionContext, summary: Summary, record: Option<&Record>, ownership: Ownership) -> Unfinished {
    let analysis = &context.analysis;
    let summary = match ownership {
        Ownership::MarksOnly => Summary { node: None, doing: recovery::in_words(&analysis.snapshot), ..summary },
        _ => summary,
    };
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
        replaceable: ownership == Ownership::MarksOnly
            || (ownership == Ownership::Ours && record.is_some_and(|record| record.can_be_forgotten())),
        asks: None,
    }
}

impl SessionLoop {
    /// The Lease, if it can be told whether there is one. Before a command it is read afresh.
    pub(super) async fn claim(&self, afresh: bool) -> Option<Option<LeaseContents>> {
        let analysis = &self.context.analysis;
        if !analysis.link.is_live() {
            return None;
        }
        if afresh && let Ok(found) = StoredLease::read(&self.context.cluster).await {
            return Some(found.map(|found| found.claim));
        }
        let lease = analysis.snapshot.leases.find(RUN_LEASE.0, RUN_LEASE.1);
        let claim = lease.map(|lease| LeaseContents::of(lease, analysis.snapshot.now));
        let claim = claim.filter(|claim| self.unfinished.ended.as_ref() != Some(&claim.summary.run));
        analysis.snapshot.status(Kind::Lease).state.is_complete().then_some(claim)
    }

    pub(super) async fn look_for_unfinished(&mut self, afresh: bool) {
        if self.executor.is_some() {
            return;
        }
        let claim = self.claim(afresh).await;
        let (context, unfinished) = (&self.context, &mut self.unfinished);
        if !claim.as_ref().is_some_and(|claim| claim.as_ref().is_none_or(LeaseContents::is_vacant)) {
            unfinished.vacant_since = None;
        }
        unfinished.shown = match claim {
            None => unfinished.by_the_journal(context),
            Some(Some(claim)) if !claim.is_damaged() => Some(unfinished.by_the_lease(claim, context).await),
            Some(Some(claim)) if !claim.lapsed => Some(unfinished.by_the_holder(claim.summary, context)),
            Some(vacant) => unfinished.by_what_remains(vacant, afresh, context).await,
        };
        if let Some(shown) = &mut unfinished.shown {
            shown.asks.clone_from(&unfinished.asks);
        }
    }

    /// A run with no Lease may still have a live holder, who is about to put it back.
    pub(super) async fn outwait_holder(&mut self) {
        if let (None, Some(_), Some(since)) = (&self.executor, &self.unfinished.shown, self.unfinished.vacant_since) {
            sleep_until(since + RESTORED_WITHIN).await;
            self.analyse(true);
            self.look_for_unfinished(true).await;
        }
    }
}
