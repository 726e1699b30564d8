//! Arming a hop. Nothing is written to the cluster before this.

use anyhow::{Context as _, Result, bail, ensure};

use super::executor::{Executor, ExecutorParts};
use super::proposal::Proposer;
use super::{SessionContext, SessionLoop};
use crate::checks::{Fault, Severity};
use crate::model::{Mark, Text};
use crate::run::engine::{self, Baseline, HopRecord, Parked, Record, RunState};
use crate::run::lock::{Acquisition, StoredLease};
use crate::run::{Event, EventKind, Obstacle, OperatorDecision, ProbePlan, Proposal, Proposing, Terms, planner};

impl SessionContext {
    pub(super) fn check_typed_name(&self, typed: &str) -> Result<()> {
        let context = &self.cluster.identity().context;
        ensure!(*context == typed.trim(), "that is not the context's name: type {context}");
        Ok(())
    }

    pub(super) fn mistyped_keep(&self) -> Option<Obstacle> {
        planner::mistyped_keep(&self.analysis.snapshot, &self.settings.drain_flags)
    }

    pub(super) fn operator_id(&self) -> Result<Text> {
        self.backend.directory().map_or(Ok("rehearsal".into()), |directory| directory.operator())
    }

    pub(super) fn event(&self, what: EventKind) -> Event {
        Event { at: self.wall(), step: None, node: None, what }
    }

    pub(super) fn tell(&self, event: Event) {
        tracing::debug!("{event}");
        let _ = self.events.send(event);
    }

    fn new_record(&self) -> Record {
        let started = self.wall();
        // A cordon that an earlier run left is not taken off until its node has had its turn.
        let left = self.analysis.snapshot.nodes.iter().filter(|node| Mark::Cordon.is_ours(node) && node.is_cordoned());
        Record {
            id: format!("{}-{:04x}", started.strftime("%Y%m%d-%H%M%S"), fastrand::u16(..)).into(),
            started,
            baseline: Baseline::take(&self.analysis.snapshot, &self.analysis.diagnosis, &self.analysis.storage),
            parked: left.map(|node| (node.name().clone(), Parked::Due)).collect(),
            ..Record::default()
        }
    }

    /// The record as the proposal's first hop begins, and the events that say so.
    fn armed(&self, mut record: Record, proposer: &Proposer, proposal: &Proposal) -> (Record, Vec<Event>) {
        let snapshot = &self.analysis.snapshot;
        let to = proposal.plan.hops.first().and_then(|hop| hop.to.clone());
        let is_later_hop = record.ending.is_some();
        let oldest = snapshot.nodes.iter().filter_map(|node| node.version()).min();
        let mut to_resolve = proposer.to_resolve();
        to_resolve.retain(|expected| {
            proposal.findings.iter().any(|finding| finding.severity == Severity::Blocker && expected.is(finding))
        });
        let nodes = proposal.plan.hops.iter().take(1).flat_map(|hop| &hop.nodes);
        let is_approved = proposal.approved_plan.is_some();
        let downtime = nodes.clone().flat_map(|node| &node.downtime).map(|it| &it.workload).filter(|_| is_approved);
        record.hop = HopRecord {
            is_approved,
            from: oldest,
            to: to.clone(),
            nodes: proposal.plan.hops.first().map_or(0, |hop| hop.nodes.len()),
            armed: self.wall(),
            armed_in_cluster: snapshot.now,
            to_resolve,
            planned_outages: Some(
                nodes.flat_map(|node| engine::outages(snapshot, node)).chain(downtime).cloned().collect(),
            ),
            ..HopRecord::default()
        };
        record.request = proposer.request.clone();
        record.driver = proposal.driver.name.clone();
        record.hold_off_others = proposer.hold_off_others && proposal.offers.hold_off_others.is_some();
        // A later hop keeps the run's baseline, and adds only what this arming waives or is meant to resolve.
        let accepted =
            proposal.findings.iter().filter(|finding| finding.waived.is_some() || finding.resolved_by_upgrade);
        let is_accepted = |fault: &&Fault| accepted.clone().any(|finding| finding.objects.contains(&fault.key.subject));
        record.baseline.accept(self.analysis.diagnosis.faults.iter().filter(|_| is_later_hop).filter(is_accepted));
        record.traffic.is_refused = matches!(proposal.probe, ProbePlan::NotRun(_));
        record.ending = None;
        record.stopping = false;
        for waiver in self.settings.policy.waivers.iter().chain(&proposer.waivers) {
            if !record.waivers.contains(waiver) {
                record.waivers.push(waiver.clone());
            }
        }

        let (by, context) = (self.operator.clone(), self.cluster.identity().context.clone());
        let cluster = engine::summarize(snapshot, &proposal.findings);
        let terms = Terms {
            planned_seconds: proposal.planned_seconds.clone(),
            caveats: proposal.driver.caveats.clone(),
            approved_plan: proposal.approved_plan.clone(),
        };
        let mut events =
            vec![EventKind::Armed { by: by.clone(), context, driver: record.driver.clone(), to, cluster, terms }];
        let eased = proposal.reliefs.iter().filter(|relief| relief.node.is_none()).cloned().map(OperatorDecision::Ease);
        events.extend(eased.map(|it| EventKind::Decided { by: by.clone(), decision: it.to_string() }));
        match &proposal.probe {
            ProbePlan::Runs { .. } => {}
            ProbePlan::Off => events.push(EventKind::Unchecked { what: "the traffic probe is off".into() }),
            ProbePlan::NotRun(why) => {
                events.push(EventKind::Unchecked { what: format!("the traffic probe was not run: {why}") })
            }
        }
        events.extend(proposal.findings.iter().filter_map(|finding| {
            let what = format!("{} ({})", finding.id, finding.title);
            Some(EventKind::Waived { by: by.clone(), what, reason: Text::redacted(finding.waived.as_ref()?) })
        }));
        (record, events.into_iter().map(|what| self.event(what)).collect())
    }
}

impl SessionLoop {
    pub(super) async fn arm(&mut self, typed: &str) -> Result<()> {
        ensure!(!self.is_driving(), "the run is armed already");
        self.fixer.ensure_idle()?;
        self.context.check_typed_name(typed)?;
        let general_obstacles = self.general_obstacles();
        let proposer = self.proposer.as_mut().context("there is no plan to arm")?;
        proposer.ready().context("the plan is not ready")?;
        proposer.refresh(&self.context, general_obstacles, true);
        let proposal = proposer.ready().context("the target is now refused")?.clone();
        ensure!(!proposal.plan.hops.is_empty(), "there is nothing to do: no node is behind the target");
        let obstacles: Vec<String> = proposal.obstacles.iter().map(ToString::to_string).collect();
        ensure!(obstacles.is_empty(), "the run cannot be armed: {}", obstacles.join("; "));

        let (context, proposer) = (&self.context, &*proposer);
        let record = self.executor.as_ref().map_or_else(|| context.new_record(), |executor| executor.record().clone());
        let (record, events) = context.armed(record, proposer, &proposal);
        match &mut self.executor {
            Some(executor) => {
                executor.begin_hop(record);
                // If the journal fails, the run's first turn holds on it.
                events.iter().for_each(|event| drop(executor.write_down(event.clone())));
            }
            None => {
                let id = record.id.clone();
                let replaceable = self.unfinished.shown.as_ref().filter(|run| run.replaceable).map(|run| &run.id);
                let begun = begin(context, record, proposer, &events, replaceable).await;
                self.executor = Some(begun.inspect_err(|_| {
                    context.backend.directory().iter().for_each(|directory| directory.discard(&id))
                })?);
            }
        }
        events.into_iter().for_each(|event| context.tell(event));
        self.proposer = None;
        self.armed = Some(Proposing::Ready(proposal));
        Ok(())
    }
}

/// Begins the journal, then takes the Lease. Of two runs begun in the same instant, one gets it.
async fn begin(
    context: &SessionContext,
    record: Record,
    proposer: &Proposer,
    events: &[Event],
    replaceable: Option<&Text>,
) -> Result<Executor> {
    let operator_id = context.operator_id()?;
    let entry = match StoredLease::read(&context.cluster).await.context("cannot read the cluster's Lease")? {
        None => Acquisition::Create,
        Some(StoredLease { claim, .. }) if claim.gives_way(replaceable, &operator_id) => {
            Acquisition::Swap(claim.version)
        }
        Some(StoredLease { claim, .. }) => {
            bail!("{} holds this cluster, with run {}", claim.summary.operator, claim.summary.run)
        }
    };
    let mut journal = None;
    if let Some(directory) = context.backend.directory() {
        journal = Some(directory.open(&record.id, context.cluster.identity()).await?);
        directory.store_settings(&record.id, &context.settings.draining(record.request.drain.mode))?;
    }
    let driver = proposer.driver.clone().context("the plan has no driver")?;
    let mut executor =
        Executor::new(ExecutorParts { state: RunState::new(record), driver, journal, operator_id, entry }, context);
    events.iter().try_for_each(|event| executor.write_down(event.clone()))?;
    executor.take_lease().await?;
    executor.keep_lease();
    Ok(executor)
}
