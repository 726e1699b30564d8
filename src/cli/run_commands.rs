//! The commands that can change a cluster: the console, `upgrade`, `roll`, `resume` and `fix`.

use std::path::Path;

use anyhow::{Result, ensure};

use super::args::{Common, ConsoleArgs, FixArgs, LineArgs, ResumeArgs, Source};
use super::config::{self, Config, ConfigFile};
use super::line::{self, Goal};
use super::{Exit, print, start};
use crate::cluster::{self, Cluster};
use crate::console;
use crate::model::text::nearest;
use crate::model::{Snapshot, Target};
use crate::run::{self, NodeScope, Session, Settings, Setup, StoredSettings};

pub async fn console(common: &Common, args: ConsoleArgs) -> Result<Exit> {
    let mut common = common.clone();
    let mut opened = open_console(&common, &args).await?;
    loop {
        let (setup, options) = opened;
        common.context = Some(setup.cluster.identity().context.to_string());
        let exit = console::run(Session::start(setup), options).await?;
        let Some(next) = exit.next_context else {
            return Ok(Exit::fine_if(exit.ending.is_none_or(|ending| ending.is_success())));
        };
        opened = match open_console(&Common { context: Some(next.to_string()), ..common.clone() }, &args).await {
            Ok(opened) => opened,
            Err(error) => {
                let (setup, options) = open_console(&common, &args).await?;
                (setup, console::Options { error: Some(format!("Could not open {next}: {error:#}")), ..options })
            }
        };
    }
}

async fn open_console(common: &Common, args: &ConsoleArgs) -> Result<(Setup, console::Options)> {
    let is_live = args.source.is_live();
    let (config, stored) =
        if is_live { with_unfinished_run(common)? } else { (start::config(common, &args.source)?, None) };
    let has_run = stored.is_some();
    let (own, target) = with_approved_plan(&config, args.plan.as_deref(), args.to.clone())?;
    let settings = args.flags.resolve(own, stored);
    let warning = start::warn(&config, &settings);
    let read_only = args.read_only || config.read_only;
    let mut options = console::Options {
        settings: config.console,
        target,
        login_flags: if is_live { common.login_flags() } else { String::new() },
        suggested: start::demo_target(&args.source),
        theme_directory: start::theme_directory(),
        contexts: if is_live { cluster::contexts(&common.login())? } else { Vec::new() },
        error: warning,
        ..console::Options::default()
    };
    options.settings.theme = args.theme.clone().unwrap_or(options.settings.theme);
    options.check()?;
    let rehearsal = start::rehearsal(&args.source, &settings)?;
    options.incident = rehearsal.as_ref().and_then(start::story);
    let setup = start::open_on(rehearsal, common, settings, read_only).await?;
    console::require_terminal()?;
    let reached = start::with_progress(&setup.cluster, setup.cluster.first_rows()).await;
    // The run may be why the API is down, and its journal is enough to retry or roll back.
    if !has_run {
        reached?;
        check_scope(&setup.settings.policy.scope, &setup.cluster.snapshot())?;
    }
    Ok((setup, options))
}

/// An upgrade, or a roll if there is no target.
pub async fn new_run(
    common: &Common,
    source: &Source,
    target: Option<Target>,
    plan: Option<&Path>,
    args: LineArgs,
) -> Result<Exit> {
    let config = start::config(common, source)?;
    if config.read_only {
        return Ok(refuse_read_only());
    }
    let (own, target) = with_approved_plan(&config, plan, target)?;
    let settings = args.flags.resolve(own, None);
    start::warn(&config, &settings);
    let setup = start::open(common, source, settings, false).await?;
    load(&setup.cluster).await?;
    check_scope(&setup.settings.policy.scope, &setup.cluster.snapshot())?;
    line::run(Session::start(setup), Goal::Start(target), args.yes, config.console.notify).await
}

fn with_approved_plan(config: &Config, file: Option<&Path>, to: Option<Target>) -> Result<(Settings, Option<Target>)> {
    let (approved_plan, target) = start::approved_plan(file, to)?;
    Ok((Settings { approved_plan, ..config.settings() }, target))
}

pub async fn fix(common: &Common, args: FixArgs) -> Result<Exit> {
    let config = start::config(common, &args.source)?;
    let settings = start::settings(&config, |_| {});
    let setup = start::open(common, &args.source, settings.into(), config.read_only).await?;
    load(&setup.cluster).await?;
    line::fix(Session::start(setup), args, &common.login_flags()).await
}

pub async fn resume(common: &Common, args: ResumeArgs) -> Result<Exit> {
    let (config, stored) = with_unfinished_run(common)?;
    if config.read_only {
        return Ok(refuse_read_only());
    }
    let has_run = stored.is_some();
    let old_scope =
        stored.as_ref().map_or_else(|| config.settings().policy.scope, |it| it.settings.policy.scope.clone());
    let settings = args.line.flags.resolve(config.settings(), stored);
    start::warn(&config, &settings);
    let setup = start::open(common, &Source::default(), settings, false).await?;
    match load(&setup.cluster).await {
        Err(error) if has_run => print::remark(&format!("{error:#}\nGoing on from the journal alone.")),
        Err(error) => return Err(error),
        Ok(()) if setup.settings.policy.scope == old_scope => {}
        Ok(()) => check_scope(&setup.settings.policy.scope, &setup.cluster.snapshot())?,
    }
    let goal = if args.abandon { Goal::Abandon } else { Goal::Resume { expected: args.to, retry: args.retry } };
    line::run(Session::start(setup), goal, args.line.yes, config.console.notify).await
}

/// The config, and the settings of this operator's unfinished run with any edits to the config since.
fn with_unfinished_run(common: &Common) -> Result<(Config, Option<StoredSettings>)> {
    let identity = cluster::identify(&common.login())?;
    let stored = run::stored_settings(&start::state_directory()?, &identity)?;
    let first_file = stored.as_ref().and_then(|stored| stored.settings.config.as_ref()?.file.as_deref());
    let file = match (common.config.as_deref(), first_file) {
        // Losing the file must not lose the run its hooks.
        (None, Some(gone)) if !gone.exists() => return Ok((start::config(common, &Source::default())?, stored)),
        (given, first_file) => ConfigFile::read(given.or(first_file))?,
    };
    let config = file.for_context(Some(&identity.context))?;
    let Some(StoredSettings { run, settings }) = stored else { return Ok((config, None)) };
    let settings = config::with_edits(settings, config.settings())?;
    Ok((config, Some(StoredSettings { run, settings })))
}

async fn load(cluster: &Cluster) -> Result<()> {
    start::with_progress(cluster, cluster.loaded()).await
}

fn refuse_read_only() -> Exit {
    print::remark("Refused: the config makes this context read-only. `upkeel config` shows where.");
    Exit::Trouble
}

/// A misspelt `--skip` would upgrade the very node that it was meant to spare.
fn check_scope(scope: &NodeScope, snapshot: &Snapshot) -> Result<()> {
    let names = || snapshot.nodes.iter().map(|node| node.name().as_str());
    for skipped in &scope.skip {
        let hint = || nearest(skipped, names()).map(|name| format!(". Did you mean {name}?"));
        ensure!(snapshot.node(skipped).is_some(), "--skip: no node is named {skipped}{}", hint().unwrap_or_default());
    }
    for only in &scope.only {
        let alone = NodeScope { only: vec![only.clone()], ..NodeScope::default() };
        ensure!(
            snapshot.nodes.iter().any(|node| alone.includes(node)),
            "an --only matches no node. It takes etcd, control-plane, worker, or a label selector such as pool=blue"
        );
    }
    Ok(())
}
