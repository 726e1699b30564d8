//! A proposal in the making: the slow preflight in the background, and the operator's amendments.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::executor::Executor;
use super::{Backend, SessionContext, SessionLoop};
use crate::checks::{Finding, Waiver};
use crate::cluster::{Cluster, Permission};
use crate::drivers::{self, DriverHandle};
use crate::model::text::count;
use crate::model::{Relief, Role, Target};
use crate::plan::{self, Request};
use crate::run::engine::ExpectedResolution;
use crate::run::propose::{self, PreflightData, ProposalInputs};
use crate::run::{Amendment, Consent, Ending, Obstacle, Proposal, Proposing, missing_probe_permissions, planner};

pub(super) struct Proposer {
    asked: Option<Target>,
    pub request: Request,
    pub waivers: Vec<Waiver>,
    pub hold_off_others: bool,
    is_later_hop: bool,
    /// Given in earlier hops.
    consents: BTreeSet<Consent>,
    /// Kept through amendments and hops, since it may hold a password.
    pub driver: Option<DriverHandle>,
    preflight_data: Option<PreflightData>,
    work: Option<(JoinSet<()>, mpsc::UnboundedReceiver<PreflightProgress>)>,
    shown: Proposing,
    /// The analysis that it was last made from, and when it may be made again.
    made: Option<(u64, Instant)>,
    general_obstacles: Vec<Obstacle>,
}

enum PreflightProgress {
    Doing(String),
    Gathered(DriverHandle, Box<PreflightData>),
    Refused(Box<Finding>),
    Failed(String),
}

impl Proposer {
    fn new(asked: Option<Target>, request: Request, driver: Option<DriverHandle>, context: &SessionContext) -> Self {
        let mut proposer = Self {
            asked,
            request,
            waivers: Vec::new(),
            hold_off_others: context.settings.policy.hold_off_others,
            is_later_hop: false,
            consents: BTreeSet::new(),
            driver,
            preflight_data: None,
            work: None,
            shown: Proposing::Working(String::new()),
            made: None,
            general_obstacles: Vec::new(),
        };
        proposer.start_preflight(context);
        proposer
    }

    pub fn next_hop(executor: &Executor, context: &SessionContext) -> Self {
        let record = executor.record();
        let mut request = record.request.clone();
        request.leave_out.extend(record.parked.keys().cloned());
        let proposer = Self::new(request.target.clone().map(Target::Exact), request, Some(executor.driver()), context);
        Self {
            consents: record.consents.clone(),
            hold_off_others: record.hold_off_others,
            is_later_hop: true,
            ..proposer
        }
    }

    pub fn is_rolling(&self) -> bool {
        self.asked.is_none()
    }

    pub fn shown(&self) -> Proposing {
        self.shown.clone()
    }

    pub fn ready(&self) -> Option<&Arc<Proposal>> {
        if let Proposing::Ready(proposal) = &self.shown { Some(proposal) } else { None }
    }

    pub fn to_resolve(&self) -> Vec<ExpectedResolution> {
        let findings = self.ready().into_iter().flat_map(|proposal| &proposal.findings);
        findings
            .filter(|finding| finding.resolved_by_upgrade)
            .map(|f| ExpectedResolution { id: f.id.clone(), objects: f.objects.clone() })
            .collect()
    }

    fn start_preflight(&mut self, context: &SessionContext) {
        let (progress, inbox) = mpsc::unbounded_channel();
        let job = PreflightJob {
            cluster: context.cluster.clone(),
            backend: context.backend.clone(),
            settings: context.settings.drivers.clone(),
            scope: context.settings.policy.scope.clone(),
            asked: self.asked.clone(),
            request: self.request.clone(),
            driver: self.driver.clone(),
            progress: progress.clone(),
        };
        let mut task = JoinSet::new();
        task.spawn(async move {
            drop(progress.send(job.run().await.unwrap_or_else(|error| PreflightProgress::Failed(format!("{error:#}")))))
        });
        self.work = Some((task, inbox));
        self.preflight_data = None;
        self.made = None;
        self.shown = Proposing::Working("reading the cluster".into());
    }

    /// Returns when the preflight has news.
    pub async fn progress(&mut self) {
        let Some((_, inbox)) = &mut self.work else { return std::future::pending().await };
        match inbox.recv().await {
            Some(PreflightProgress::Doing(what)) => return self.shown = Proposing::Working(what),
            Some(PreflightProgress::Gathered(driver, preflight_data)) => {
                self.request.target.clone_from(&preflight_data.target);
                self.driver = Some(driver);
                self.preflight_data = Some(*preflight_data);
            }
            Some(PreflightProgress::Refused(finding)) => self.shown = Proposing::Refused(finding),
            Some(PreflightProgress::Failed(why)) => self.shown = Proposing::Failed(why),
            None => self.shown = Proposing::Failed("the plan could not be made".into()),
        }
        self.work = None;
    }

    pub fn amend(&mut self, amendment: Amendment, context: &SessionContext) -> Result<()> {
        self.made = None;
        match amendment {
            Amendment::Order(order) => self.request.order = order,
            Amendment::LeaveOut(names, out) => {
                let is_server =
                    |name| context.analysis.snapshot.node(name).is_some_and(|node| node.role() != Role::Worker);
                if let Some(name) = names.iter().find(|name| is_server(name)) {
                    bail!("only a worker can be left out, and {name} is not one");
                }
                let names = BTreeSet::from_iter(names);
                self.request.leave_out.retain(|other| !names.contains(other));
                self.request.leave_out.extend(names.into_iter().filter(|_| out));
                self.start_preflight(context);
            }
            Amendment::Waive(waiver) if !waiver.id.is_waivable() => {
                bail!("{} guards the order of the upgrade, and cannot be waived", waiver.id)
            }
            Amendment::Waive(waiver) if waiver.reason.trim().is_empty() => bail!("a waiver needs a reason"),
            Amendment::Waive(waiver) => self.waivers.push(waiver),
            Amendment::WaiveEach(waivers) => {
                waivers.into_iter().try_for_each(|waiver| self.amend(Amendment::Waive(waiver), context))?;
            }
            Amendment::WorkersOnce(on) => {
                self.request.workers_once = on;
                self.start_preflight(context);
            }
            Amendment::NoRelief(pdb) => self.request.reliefs.retain(|relief| relief.pdb != pdb),
            Amendment::HoldOffOthers(on) => self.hold_off_others = on,
            Amendment::Drain(mode) => self.request.drain.mode = mode,
            Amendment::Password(password) => {
                if let Some(ssh) = self.driver.as_ref().and_then(|driver| driver.ssh.as_ref()) {
                    ssh.give_password(password.0);
                }
                self.start_preflight(context);
            }
            Amendment::CheckAgain => self.start_preflight(context),
        }
        Ok(())
    }

    pub fn ease(&mut self, relief: Relief) {
        self.request.ease(relief);
        self.made = None;
    }

    /// Makes the proposal again if the cluster has changed, so that a blocker that is fixed goes by itself.
    pub fn refresh(&mut self, context: &SessionContext, general_obstacles: Vec<Obstacle>, at_once: bool) {
        let (Some(preflight_data), Some(driver)) = (&self.preflight_data, &self.driver) else { return };
        let analysis = &context.analysis;
        let unchanged = self.made.is_some_and(|(round, due)| round == analysis.round || Instant::now() < due);
        if !at_once && unchanged && general_obstacles == self.general_obstacles {
            return;
        }
        self.general_obstacles.clone_from(&general_obstacles);
        let started = std::time::Instant::now();
        let mut waivers =
            [&context.settings.checks.waivers[..], &context.settings.policy.waivers, &self.waivers].concat();
        waivers.dedup();
        let inputs = ProposalInputs {
            snapshot: &analysis.snapshot,
            diagnosis: &analysis.diagnosis,
            settings: &context.settings,
            is_rehearsal: context.backend.is_rehearsal(),
            is_later_hop: self.is_later_hop,
            driver: &**driver,
            waivers: &waivers,
            consents: &self.consents,
            hold_off_others: self.hold_off_others,
            obstacles: general_obstacles,
        };
        self.shown = match propose::propose(&self.request, preflight_data, inputs) {
            Ok(proposal) => Proposing::Ready(Arc::new(proposal)),
            Err(finding) => Proposing::Refused(finding),
        };
        self.made = Some((analysis.round, Instant::now() + (started.elapsed() * 10).max(Duration::from_secs(1))));
    }
}

/// The part of a proposal that waits on the network.
struct PreflightJob {
    cluster: Cluster,
    backend: Backend,
    settings: drivers::Settings,
    scope: crate::run::NodeScope,
    asked: Option<Target>,
    request: Request,
    driver: Option<DriverHandle>,
    progress: mpsc::UnboundedSender<PreflightProgress>,
}

/// A hop is often proposed just after an API server has restarted, so one failure is no verdict.
async fn patiently<T, E, Try: Future<Output = Result<T, E>>>(attempt: impl Fn() -> Try) -> Result<T, E> {
    for _ in 0..3 {
        if let Ok(value) = attempt().await {
            return Ok(value);
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    attempt().await
}

impl PreflightJob {
    async fn run(mut self) -> Result<PreflightProgress> {
        patiently(|| self.cluster.loaded()).await?;
        let driver = match self.driver.take() {
            Some(driver) => driver,
            None => self.backend.driver(&self.cluster, &self.settings, self.asked.is_none())?,
        };
        let snapshot = self.cluster.snapshot();
        let mut preflight_data = PreflightData::default();
        if let Some(asked) = &self.asked {
            match planner::resolve_target(&snapshot, Some(&*driver), asked).await {
                Ok((version, source)) => {
                    preflight_data.target = Some(version);
                    preflight_data.target_source = source;
                }
                Err(finding) => return Ok(PreflightProgress::Refused(finding)),
            }
            self.cluster.read_api_usage().await;
        }
        self.request.target.clone_from(&preflight_data.target);
        let mut hops = match plan::route(&snapshot, &self.request) {
            Ok(route) => route.hops,
            Err(finding) => return Ok(PreflightProgress::Refused(finding)),
        };
        for hop in &mut hops {
            hop.nodes.retain(|node| snapshot.node(&node.name).is_some_and(|node| self.scope.includes(node)));
        }
        if let Some(hop) = hops.first() {
            // The operator can still choose to hold off others, without another preflight.
            let permissions: Vec<Permission> =
                propose::permissions(&snapshot, true).into_iter().chain(driver.about(&snapshot).permissions).collect();
            preflight_data.missing_permissions = patiently(|| self.cluster.missing_permissions(&permissions)).await?;
            preflight_data.missing_probe_permissions = missing_probe_permissions(&self.cluster).await;
            let _ =
                self.progress.send(PreflightProgress::Doing(format!("checking {}", count(hop.nodes.len(), "node"))));
            preflight_data.preflight = planner::preflight(&snapshot, &*driver, &hops).await;
            if let Backend::Real(state) = &self.backend {
                preflight_data.pace = crate::run::pace(state, self.cluster.identity(), &driver.about(&snapshot).name);
            }
            preflight_data.hop.clone_from(&hop.to);
        }
        Ok(PreflightProgress::Gathered(driver, Box::new(preflight_data)))
    }
}

impl SessionLoop {
    pub(super) fn propose(&mut self, target: Option<Target>) {
        if self.executor.is_none() {
            self.context.settings.begin_new_run();
        }
        let request = planner::request(&self.context.settings.policy, self.context.cluster.identity().host());
        self.proposer =
            Some(Proposer::new(target, request, self.executor.as_ref().map(Executor::driver), &self.context));
    }

    /// What stands in the way of arming, whatever the plan.
    pub(super) fn general_obstacles(&self) -> Vec<Obstacle> {
        let unfinished = self.unfinished.shown.as_ref().filter(|run| !run.replaceable && self.executor.is_none());
        let obstacles = [
            self.read_only.then_some(Obstacle::ReadOnly),
            (!self.context.analysis.link.is_live()).then_some(Obstacle::ApiUnreachable),
            unfinished.map(|run| Obstacle::UnfinishedRun { operator: run.operator.clone() }),
            self.context.mistyped_keep().filter(|_| self.executor.is_none()),
        ];
        obstacles.into_iter().flatten().collect()
    }

    /// A resumed run has no proposal, so what is left of it is planned once the cluster can be read.
    pub(super) fn plan_resumed_run(&mut self) {
        let (context, snapshot) = (&self.context, &self.context.analysis.snapshot);
        let is_due =
            self.armed.is_none() && self.is_driving() && snapshot.nodes.is_complete() && snapshot.pods.is_complete();
        let Some(executor) = self.executor.as_ref().filter(|_| is_due) else { return };
        let (record, driver) = (executor.record(), executor.driver());
        let inputs = ProposalInputs {
            snapshot,
            diagnosis: &context.analysis.diagnosis,
            settings: &context.settings,
            is_rehearsal: context.backend.is_rehearsal(),
            is_later_hop: true,
            driver: &*driver,
            waivers: &record.waivers,
            consents: &record.consents,
            hold_off_others: record.hold_off_others,
            obstacles: Vec::new(),
        };
        let known = PreflightData { target: record.request.target.clone(), ..PreflightData::default() };
        self.armed = Some(match propose::propose(&record.request, &known, inputs) {
            Ok(proposal) => Proposing::Ready(Arc::new(Proposal { obstacles: Vec::new(), ..proposal })),
            Err(finding) => Proposing::Refused(finding),
        });
    }

    pub(super) async fn refresh_proposal(&mut self) {
        if self.proposer.as_ref().is_none_or(|proposer| proposer.preflight_data.is_none()) {
            return;
        }
        // The target and the waivers are the proposal's, and the diagnosis must be of them.
        self.analyse(self.proposer.as_ref().is_some_and(|proposer| proposer.made.is_none()));
        let general_obstacles = self.general_obstacles();
        let Some(proposer) = &mut self.proposer else { return };
        proposer.refresh(&self.context, general_obstacles, false);
        if self.executor.is_some() && proposer.ready().is_some_and(|proposal| proposal.plan.hops.is_empty()) {
            self.proposer = None;
            self.close_between_hops(Ending::Finished);
            self.drive(crate::run::engine::Input::Look).await;
        }
    }
}
