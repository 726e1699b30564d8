//! The commands that change nothing.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::args::{CheckArgs, CheckFormat, Common, PlanArgs, PlanFormat, ReportArgs, ReportFormat, Source};
use super::config::ConfigFile;
use super::print::{self, Paint, Report, Survey, json, markdown, text};
use super::{Exit, start};
use crate::checks::{self, Finding, Severity};
use crate::cluster::{self, Cluster};
use crate::drivers::{Driver, Step};
use crate::model::text::count;
use crate::model::{Snapshot, Target};
use crate::plan::{self, DrainMode, Request};
use crate::run::{self, ProbePlan, Settings};
use crate::{console, drivers};

pub async fn check(common: &Common, args: CheckArgs) -> Result<Exit> {
    let settings = start::settings(&start::config(common, &args.source)?, |_| {});
    let (snapshot, live) = read(common, &args.source, &settings, args.to.is_some()).await?;
    let driver = live.as_ref().and_then(|cluster| driver(cluster, &snapshot, &settings).ok());
    let survey = survey(snapshot, live.as_ref(), driver.as_deref(), &settings, args.to.as_ref()).await;
    match args.output {
        CheckFormat::Text => print::page(&text::check(&survey, Paint::for_stdout()))?,
        CheckFormat::Json => print::json(&json::check(&survey))?,
    }
    // One that an upgrade would resolve is still there today.
    let is_blocker = |finding: &Finding| finding.severity == Severity::Blocker && finding.waived.is_none();
    Ok(verdict(&survey.findings, is_blocker))
}

pub async fn plan(common: &Common, args: PlanArgs) -> Result<Exit> {
    let settings = start::settings(&start::config(common, &args.source)?, |settings| args.flags.apply(settings));
    let (snapshot, live) = read(common, &args.source, &settings, true).await?;
    let driver = live.as_ref().map(|cluster| driver(cluster, &snapshot, &settings));
    let chosen = driver.as_ref().and_then(|driver| driver.as_deref().ok());
    let mut survey = survey(snapshot, live.as_ref(), chosen, &settings, Some(&args.to)).await;
    let (mut steps, mut missing_permissions) = (Vec::new(), Vec::new());
    if let Some((cluster, driver)) = live.as_ref().zip(driver) {
        missing_permissions = run::missing_probe_permissions(cluster).await;
        match driver {
            Ok(driver) => {
                survey.driver = Some(driver.about(&survey.snapshot));
                let steps_of = |hop: &plan::Hop| driver.steps(&survey.snapshot, hop);
                steps.extend(survey.plan.hops.iter().take(1).flat_map(steps_of));
                plan::list_erased(&survey.snapshot, &mut survey.plan, |hop| Step::replaced_nodes(&steps_of(hop)));
            }
            Err(error) if settings.drivers.driver.is_some() => return Err(error),
            Err(error) => survey.plan.limits.push(format!("No driver was chosen: {error:#}")),
        }
    }
    let hop = survey.plan.hops.first();
    survey.probe = hop.map(|_| ProbePlan::of(&settings.policy, &survey.snapshot, &steps, &missing_permissions));
    match args.output {
        PlanFormat::Text => print::page(&text::plan(&survey, Paint::for_stdout()))?,
        PlanFormat::Json => print::json(&json::plan(&survey))?,
        PlanFormat::Markdown => print::page(&markdown::plan(&survey))?,
    }
    Ok(verdict(&survey.findings, Finding::blocks))
}

fn verdict(findings: &[Finding], is_blocker: impl Fn(&Finding) -> bool) -> Exit {
    if findings.iter().any(is_blocker) {
        Exit::Trouble
    } else if findings.iter().any(Finding::is_unread) {
        Exit::Unread
    } else {
        Exit::Fine
    }
}

pub async fn snapshot(common: &Common, directory: &Path, with_logs: bool) -> Result<Exit> {
    let live = Source::default();
    let (mut snapshot, _) = read(common, &live, &start::config(common, &live)?.settings(), true).await?;
    if !with_logs {
        snapshot.logs.clear();
    }
    cluster::write_files(&snapshot, directory)?;
    let (nodes, pods) = (count(snapshot.nodes.len(), "node"), count(snapshot.pods.len(), "pod"));
    print::page(&format!(
        "Saved {nodes} and {pods} in {0}. To read it: upkeel check --from {0}\n",
        directory.display()
    ))?;
    Ok(Exit::Fine)
}

pub fn report(common: &Common, args: &ReportArgs) -> Result<Exit> {
    let identity = match cluster::identify(&common.login()) {
        _ if args.run.is_some() => None,
        Ok(identity) => Some(identity),
        Err(error) if common.context.is_some() || common.kubeconfig.is_some() => return Err(error),
        // The record outlives the cluster's kubeconfig.
        Err(_) => None,
    };
    let (id, events) = run::history(&start::state_directory()?, identity.as_ref(), args.run.as_deref())?;
    let report = Report::of(id, events);
    match args.output {
        ReportFormat::Markdown => print::page(&markdown::report(&report))?,
        ReportFormat::Json => print::json(&json::versioned(&report))?,
    }
    Ok(Exit::Fine)
}

pub fn config(common: &Common) -> Result<Exit> {
    let file = ConfigFile::read(common.config.as_deref())?;
    let current = || cluster::identify(&common.login()).ok().map(|identity| identity.context.to_string());
    let context = common.login().context.or_else(current);
    print::page(&file.explain(context.as_deref())?)?;
    let config = file.for_context(context.as_deref())?;
    start::warn(&config, &Settings::default());
    let console =
        console::Options { settings: config.console, theme_directory: start::theme_directory(), ..Default::default() };
    if let Err(error) = console.check() {
        print::remark(&format!("upkeel: warning: {error}"));
    }
    Ok(Exit::Fine)
}

/// The whole cluster, and the connection to it if it is a live one.
async fn read(
    common: &Common,
    source: &Source,
    settings: &Settings,
    for_a_target: bool,
) -> Result<(Snapshot, Option<Cluster>)> {
    if !source.from.is_empty() {
        return Ok((start::read_files(source, settings)?, None));
    }
    let cluster = match start::rehearsal(source, settings)? {
        Some(demo) => demo.connect(start::watch_options(settings)),
        None => start::connect(common, settings).await?,
    };
    start::with_progress(&cluster, cluster.loaded()).await?;
    if for_a_target {
        cluster.read_api_usage().await;
    }
    Ok((cluster.snapshot(), source.is_live().then_some(cluster)))
}

/// It is only asked questions, so it needs no directory for tasks.
fn driver(cluster: &Cluster, snapshot: &Snapshot, settings: &Settings) -> Result<Arc<dyn Driver>> {
    drivers::choose(cluster, snapshot, &settings.drivers, PathBuf::new(), false)
}

async fn survey(
    snapshot: Snapshot,
    live: Option<&Cluster>,
    driver: Option<&dyn Driver>,
    settings: &Settings,
    asked: Option<&Target>,
) -> Survey {
    let mut check_settings = settings.checks.clone();
    check_settings.waivers.extend(settings.policy.waivers.iter().cloned());
    let mut resolved = None;
    if let Some(asked) = asked {
        resolved = Some(run::resolve_target(&snapshot, driver, asked).await);
    }
    let (target, target_source) = resolved.clone().and_then(Result::ok).unzip();
    let mut diagnosis = checks::diagnose(&snapshot, &check_settings, target.as_ref());

    let request = Request {
        target: target.clone(),
        endpoint_host: live.and_then(|cluster| cluster.identity().host()),
        workers_once: settings.policy.workers_once,
        drain: settings.policy.drain.clone(),
        ..Request::default()
    };
    let mut plan = plan::Plan::default();
    let (mut refused, mut offers) = (false, Vec::new());
    match resolved.map(|version| version.and_then(|_| plan::make(&snapshot, &request))) {
        None => {}
        Some(Ok(made)) => {
            plan::review(&snapshot, &made, &mut diagnosis);
            let saved = plan::workers_once_saves(&snapshot, &request).filter(|_| !request.workers_once);
            offers.extend(saved.map(|drains| format!("--workers-once would save {}.", count(drains, "drain"))));
            let no_drain = plan::proposes_no_drain(&snapshot, &made).filter(|_| request.drain.mode == DrainMode::Full);
            offers.extend(no_drain.map(|why| format!("Consider --drain none: {why}")));
            plan = made;
        }
        Some(Err(refusal)) => {
            refused = true;
            diagnosis.findings.retain(|finding| finding.id != refusal.id);
            diagnosis.findings.insert(0, *refusal);
        }
    }
    let context = live.map(|cluster| cluster.identity().context.clone());
    let (target_source, findings) = (target_source.flatten(), diagnosis.findings);
    Survey { context, snapshot, target, target_source, refused, findings, plan, driver: None, offers, probe: None }
}
