//! `check` and `plan`: what an upgrade would meet. They change nothing.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Context, Result};

use super::args::{CheckArgs, CheckFormat, Common, PlanArgs, PlanFormat};
use super::print::{self, Assessment, Colours, NodeChecks, json, text, ticket};
use super::{Exit, line, start};
use crate::checks::{self, Finding, Severity, Waiver};
use crate::cluster::{Cluster, WatchOptions};
use crate::drivers::{self, Driver, DriverHandle, DriverKind, quote};
use crate::model::text::count;
use crate::model::{Snapshot, Target};
use crate::plan::{self, DrainMode, Request};
use crate::rehearsal::Rehearsal;
use crate::run::engine::waiver_of;
use crate::run::{self, Obstacle, PlanFacts, ProbePlan, SavedPlan, Settings, planner};

const PASSWORD_TRIES: usize = 3;

pub async fn check(common: &Common, args: CheckArgs) -> Result<Exit> {
    let settings = start::settings(&start::config(common, &args.source)?, |settings| {
        settings.drivers.driver = args.driver.or(settings.drivers.driver);
        args.nodes.apply(&mut settings.drivers);
    });
    let (snapshot, live) = start::read(common, &args.source, &settings, args.to.is_some()).await?;
    let driver = match live.as_ref().map(|cluster| driver(cluster, &snapshot, &settings)) {
        Some(Err(error)) if args.preflight => return Err(error),
        driver => driver.and_then(Result::ok),
    };
    let mut report = assess(snapshot, live.as_ref(), driver.as_deref(), &settings, args.to.as_ref()).await;
    if let Some(driver) = driver.filter(|_| args.preflight) {
        check_nodes(&mut report, &driver, &settings).await?;
    }
    aim_fixes(&mut report, common.login_flags());
    match args.output {
        CheckFormat::Text => print::page(&text::check(&report, Colours::for_stdout()))?,
        CheckFormat::Json => print::json(&json::check(&report))?,
    }
    // One that an upgrade would resolve is still there today.
    let is_blocker = |finding: &Finding| finding.severity == Severity::Blocker && finding.waived.is_none();
    Ok(verdict(&report.findings, is_blocker))
}

pub async fn plan(common: &Common, args: PlanArgs) -> Result<Exit> {
    if let Some(path) = args.save.as_ref().filter(|path| path.exists()) {
        anyhow::bail!(
            "--save: {} is there already, and may be an approved plan. Remove it, or give another name",
            path.display()
        );
    }
    let (drain_flags, flags) = (args.flags.drain_flags(), args.flags.words());
    let settings =
        start::settings(&start::config_as_written(common, &args.source)?, |settings| args.flags.apply(settings));
    let (approved, to) = start::approved_plan(args.plan.as_deref(), args.to.clone())?;
    let (snapshot, live) = start::read(common, &args.source, &settings, true).await?;
    // A saved cluster's steps are its real driver's too. That needs a connection, through which only a ticket's
    // commands look.
    let stand_in = |snapshot| Rehearsal::start(snapshot).connect(WatchOptions::default());
    let connection = match (&live, args.output) {
        (Some(cluster), _) => cluster.clone(),
        (None, PlanFormat::Markdown) => {
            let cluster = stand_in(snapshot.clone());
            cluster.loaded().await?;
            cluster
        }
        (None, _) => stand_in(Snapshot::default()),
    };
    let driver = driver(&connection, &snapshot, &settings);
    let mut report = assess(snapshot, live.as_ref(), driver.as_deref().ok(), &settings, to.as_ref()).await;
    let driver = match driver {
        Ok(driver) => Some(driver),
        Err(error) if args.preflight || (live.is_some() && settings.drivers.driver.is_some()) => return Err(error),
        Err(error) => {
            report.plan.limits.push(format!("No driver was chosen: {error:#}"));
            None
        }
    };
    let mut missing_for_the_probe = Vec::new();
    if let Some(cluster) = &live {
        missing_for_the_probe = run::missing_probe_permissions(cluster).await;
        report.driver = driver.as_ref().map(|driver| driver.about(&report.snapshot));
    }
    if !report.plan.hops.is_empty() {
        report.probe = Some(ProbePlan::of(&settings.policy, &report.snapshot, &report.steps, &missing_for_the_probe));
        report.obstacles.extend(planner::mistyped_keep(&report.snapshot, &drain_flags));
    }
    if let Some((driver, cluster)) = driver.as_ref().zip(live.as_ref()).filter(|_| args.preflight) {
        check_nodes(&mut report, driver, &settings).await?;
        let of_the_run = run::permissions(&report.snapshot, settings.policy.hold_off_others);
        let needed = [of_the_run, driver.about(&report.snapshot).permissions].concat();
        let missing = cluster.missing_permissions(&needed).await.context("cannot ask for your RBAC permissions")?;
        report.obstacles.extend((!missing.is_empty()).then_some(Obstacle::MissingPermissions(missing)));
    }
    compare_and_save(&mut report, &settings, approved.as_ref(), args.save.as_deref())?;
    // A ticket is read days later, in whichever context is current then.
    let context = report.context.as_ref().map(|context| format!("--context {}", quote(context)));
    let is_ticket = matches!(args.output, PlanFormat::Markdown);
    aim_fixes(&mut report, context.clone().filter(|_| is_ticket).unwrap_or_else(|| common.login_flags()));
    match args.output {
        PlanFormat::Text => print::page(&text::plan(&report, Colours::for_stdout()))?,
        PlanFormat::Json => print::json(&json::plan(&report))?,
        PlanFormat::Markdown => {
            let goal = match (args.save.as_ref().or(args.plan.as_ref()), &report.target) {
                (Some(path), _) => format!("--plan {}", quote(&path.to_string_lossy())),
                (None, target) => target.as_ref().map(|target| format!("--to {target}")).unwrap_or_default(),
            };
            let command = Vec::from_iter(["upkeel".into()].into_iter().chain(context).chain([goal]).chain(flags));
            let pace = match (&live, &report.driver) {
                (Some(cluster), Some(about)) => run::pace(&start::state_directory()?, cluster.identity(), &about.name),
                _ => Default::default(),
            };
            let inputs =
                ticket::Inputs { driver: driver.as_deref(), settings: &settings, pace, command: command.join(" ") };
            print::page(&ticket::page(&report, &inputs))?
        }
    }
    let has_news = report.since_approval.as_ref().is_some_and(|changes| !changes.added.is_empty());
    Ok(if report.obstacles.is_empty() && !has_news {
        verdict(&report.findings, Finding::blocks)
    } else {
        Exit::Trouble
    })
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

fn aim_fixes(report: &mut Assessment, flags: String) {
    let flags = report.context.as_ref().map(|_| flags).unwrap_or_default();
    report.findings.iter_mut().for_each(|finding| finding.fix = std::mem::take(&mut finding.fix).with_login(&flags));
    report.login_flags = flags;
}

fn driver(cluster: &Cluster, snapshot: &Snapshot, settings: &Settings) -> Result<DriverHandle> {
    let tasks = start::state_directory().map(|state| run::tasks_directory(&state)).unwrap_or_default();
    drivers::choose(cluster, snapshot, &settings.drivers, tasks, false)
}

/// The preflight that a run would begin with.
async fn check_nodes(report: &mut Assessment, driver: &DriverHandle, settings: &Settings) -> Result<()> {
    let (snapshot, hops) = (&report.snapshot, &report.plan.hops);
    let name = driver.about(snapshot).name;
    let mut preflight = planner::preflight(snapshot, &**driver, hops).await;
    for _ in 0..PASSWORD_TRIES {
        let Some((question, ssh)) = preflight.password_prompt.as_ref().zip(driver.ssh.as_ref()) else { break };
        if !std::io::stdin().is_terminal() {
            break;
        }
        ssh.give_password(line::read_password(question)?);
        preflight = planner::preflight(snapshot, &**driver, hops).await;
    }
    if preflight.password_prompt.is_some() {
        anyhow::bail!(
            "the nodes need a sudo password, and none was accepted. Run --preflight on a terminal, and type it there"
        );
    }
    let waivers: Vec<&Waiver> = settings.checks.waivers.iter().chain(&settings.policy.waivers).collect();
    for finding in preflight.findings.iter_mut().filter(|finding| finding.id.is_waivable()) {
        finding.waived = waiver_of(finding, waivers.iter().copied(), snapshot.now);
    }
    let has_none =
        matches!(DriverKind::try_from(name.clone()), Ok(DriverKind::Command | DriverKind::Manual | DriverKind::Follow));
    report.node_checks = match hops.first() {
        None => NodeChecks::NoNode,
        Some(_) if has_none => NodeChecks::DriverHasNone(name),
        Some(hop) => NodeChecks::Run { driver: name, nodes: hop.nodes.len() },
    };
    report.findings.extend(preflight.findings);
    report.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    Ok(())
}

fn compare_and_save(
    report: &mut Assessment,
    settings: &Settings,
    approved: Option<&SavedPlan>,
    path: Option<&Path>,
) -> Result<()> {
    let request = Request { target: report.target.clone(), ..planner::request(&settings.policy, None) };
    let (snapshot, driver) = (&report.snapshot, report.driver.as_ref().map(|about| &about.name));
    let facts =
        PlanFacts { snapshot, request: &request, plan: &report.plan, findings: &report.findings, settings, driver };
    match approved.map(|approved| approved.compare(&facts, false)).transpose() {
        Ok(changes) => report.since_approval = changes,
        Err(obstacle) => report.obstacles.push(obstacle),
    }
    let Some(path) = path else { return Ok(()) };
    let Some(target) = report.target.clone().filter(|_| !report.plan.hops.is_empty()) else {
        print::remark("No plan was saved, as there is nothing that a run could do.");
        return Ok(());
    };
    let saved = SavedPlan::new(&facts, target);
    let json = serde_json::to_string_pretty(&saved)? + "\n";
    let written =
        std::fs::File::create_new(path).and_then(|mut file| std::io::Write::write_all(&mut file, json.as_bytes()));
    written.with_context(|| format!("cannot save the plan as {}", path.display()))?;
    report.saved_as = Some(saved.id);
    Ok(())
}

async fn assess(
    snapshot: Snapshot,
    live: Option<&Cluster>,
    driver: Option<&dyn Driver>,
    settings: &Settings,
    asked: Option<&Target>,
) -> Assessment {
    let mut check_settings = settings.checks.clone();
    check_settings.waivers.extend(settings.policy.waivers.iter().cloned());
    let mut resolved = None;
    if let Some(asked) = asked {
        // Only a live cluster's driver may ask the network.
        resolved = Some(planner::resolve_target(&snapshot, driver.filter(|_| live.is_some()), asked).await);
    }
    let (target, target_source) = resolved.clone().and_then(Result::ok).unzip();
    let replaces_nodes = drivers::replaces_nodes(&snapshot, &settings.drivers, false);
    let inputs = checks::CheckInputs { settings: &check_settings, target: target.as_ref(), replaces_nodes };
    let mut diagnosis = checks::diagnose(&snapshot, inputs);

    let endpoint_host = live.and_then(|cluster| cluster.identity().host());
    let request = Request { target: target.clone(), ..planner::request(&settings.policy, endpoint_host) };
    let planned = resolved
        .map(|version| version.and_then(|_| planner::make(&snapshot, &request, driver, &settings.policy.scope)));
    let mut report = Assessment {
        context: live.map(|cluster| cluster.identity().context.clone()),
        snapshot,
        target,
        target_source: target_source.flatten(),
        ..Assessment::default()
    };
    match planned {
        None => {}
        Some(Ok(planned)) => {
            plan::review(&report.snapshot, &planned.plan, &mut diagnosis);
            let saved = planned.drains_saved.filter(|_| !request.workers_once);
            report.offers.extend(saved.map(|drains| format!("--workers-once would save {}.", count(drains, "drain"))));
            let no_drain = planned.no_drain.filter(|_| request.drain.mode == DrainMode::Full);
            report.offers.extend(no_drain.map(|why| format!("Consider --drain none: {why}")));
            report.plan = planned.plan;
            report.steps = planned.steps;
            report.obstacles = planned.obstacles;
        }
        Some(Err(refusal)) => {
            report.refused = true;
            diagnosis.findings.retain(|finding| finding.id != refusal.id);
            diagnosis.findings.insert(0, *refusal);
        }
    }
    report.findings = diagnosis.findings;
    report.add_ons = diagnosis.add_ons;
    report
}
