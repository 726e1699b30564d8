//! Start-up: the config for a context, and a connection or a rehearsal.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use anyhow::{Context, Result};
use directories::ProjectDirs;
use rustix::fs::{Mode, OFlags};

use super::args::{Common, Source};
use super::config::{Config, ConfigFile};
use super::print;
use crate::checks;
use crate::cluster::{self, Cluster, WatchOptions};
use crate::model::text::count;
use crate::model::{Snapshot, Target};
use crate::rehearsal::Rehearsal;
use crate::run::{Backend, SavedPlan, SessionSettings, Settings, Setup};

/// After this long, a terminal is told what it is waiting for.
const SLOW: Duration = Duration::from_millis(700);

pub fn directories() -> Option<ProjectDirs> {
    ProjectDirs::from("", "", "upkeel")
}

pub fn theme_directory() -> Option<PathBuf> {
    directories().map(|directories| directories.config_dir().join("themes"))
}

/// Where this operator's identity and journals live.
pub fn state_directory() -> Result<PathBuf> {
    let directories = directories().context("cannot find a home directory for the run's journal: set HOME")?;
    Ok(directories.state_dir().unwrap_or(directories.data_local_dir()).to_owned())
}

impl Source {
    pub fn is_live(&self) -> bool {
        self.demo.is_none() && self.from.is_empty()
    }
}

/// The config for this source. Without a live cluster no kubeconfig is read, and only `--context` names a context.
pub fn config(common: &Common, source: &Source) -> Result<Config> {
    let config = config_as_written(common, source)?;
    Ok(if source.is_live() { config } else { config.for_rehearsal() })
}

/// The same without a rehearsal's short soak: a plan is for the real run, whatever it is made from.
pub fn config_as_written(common: &Common, source: &Source) -> Result<Config> {
    let file = ConfigFile::read(common.config.as_deref())?;
    if source.is_live() {
        file.for_context(Some(&cluster::identify(&common.login())?.context))
    } else {
        file.for_context(common.context.as_deref())
    }
}

/// Says what will have no effect, and gives it back for a console, whose screen hides standard error.
pub fn warn(config: &Config, settings: &Settings) -> Option<String> {
    let warnings = config.warnings(settings);
    warnings.iter().for_each(|warning| print::remark(&format!("upkeel: warning: {warning}")));
    (!warnings.is_empty()).then(|| warnings.join("\n"))
}

/// The config's settings, as the flags change them.
pub fn settings(config: &Config, flags: impl FnOnce(&mut Settings)) -> Settings {
    let mut settings = config.settings();
    flags(&mut settings);
    warn(config, &settings);
    settings
}

/// Opens the source. It does not wait for the cluster to answer.
pub async fn open(common: &Common, source: &Source, settings: SessionSettings, read_only: bool) -> Result<Setup> {
    open_on(rehearsal(source, &settings)?, common, settings, read_only).await
}

/// Opens the rehearsal, or else the live cluster.
pub async fn open_on(
    rehearsal: Option<Rehearsal>,
    common: &Common,
    settings: SessionSettings,
    read_only: bool,
) -> Result<Setup> {
    let (cluster, backend) = match rehearsal {
        Some(rehearsal) => (
            rehearsal.connect(watch_options(&settings)),
            Backend::Simulated { driver: rehearsal.driver(), state: None },
        ),
        None => (connect(common, &settings).await?, Backend::Real(state_directory()?)),
    };
    Ok(Setup { cluster, settings, backend, read_only })
}

pub async fn connect(common: &Common, settings: &Settings) -> Result<Cluster> {
    Cluster::open(&common.login(), watch_options(settings)).await
}

pub fn rehearsal(source: &Source, settings: &Settings) -> Result<Option<Rehearsal>> {
    match &source.demo {
        Some(scenario) => Rehearsal::demo(scenario.as_deref()).map(Some),
        None if source.from.is_empty() => Ok(None),
        None => {
            let snapshot = read_files(source, settings)?;
            snapshot.input.iter().flat_map(|input| input.lines()).for_each(|line| print::remark(&line));
            Ok(Some(Rehearsal::start(snapshot)))
        }
    }
}

/// With the target, which `--plan` gives unless `--to` does.
pub fn approved_plan(file: Option<&Path>, to: Option<Target>) -> Result<(Option<SavedPlan>, Option<Target>)> {
    let read = |path| SavedPlan::read(path).with_context(|| format!("--plan: cannot read {}", Path::display(path)));
    let plan = file.map(read).transpose()?;
    let target = to.or_else(|| plan.as_ref().map(|plan| Target::Exact(plan.target.clone())));
    Ok((plan, target))
}

/// The version that a built-in scenario is meant to be taken to.
pub fn demo_target(source: &Source) -> Option<Target> {
    crate::rehearsal::scenario(source.demo.as_ref()?.as_deref()).ok()?.target.parse().ok()
}

/// A line for each built-in scenario.
pub fn demos() -> String {
    let scenarios = crate::rehearsal::SCENARIOS;
    let width = scenarios.iter().map(|scenario| scenario.name.len()).max().unwrap_or(0);
    scenarios.iter().map(|scenario| format!("{:<width$}  {}\n", scenario.name, scenario.about)).collect()
}

pub fn story(rehearsal: &Rehearsal) -> Option<crate::console::DemoIncident> {
    let incident = rehearsal.incident?;
    Some(crate::console::DemoIncident { happened: incident.happened, way_out: incident.way_out })
}

pub fn read_files(source: &Source, settings: &Settings) -> Result<Snapshot> {
    let (reading, done) = std::sync::mpsc::channel::<()>();
    let snapshot = std::thread::scope(|scope| {
        scope.spawn(move || {
            if std::io::stderr().is_terminal() && done.recv_timeout(SLOW) == Err(RecvTimeoutError::Timeout) {
                print::status("Reading the files");
                let _ = done.recv();
                print::status("");
            }
        });
        let _reading = reading;
        cluster::read_files(&source.from, &checks::custom_kinds(&settings.checks))
    })?;
    if source.from.iter().any(|path| path == Path::new(cluster::STANDARD_INPUT)) {
        take_keys_from_the_terminal();
    }
    Ok(snapshot)
}

/// As a pager does once its pipe has ended. Without a terminal, whatever needs one says so later.
fn take_keys_from_the_terminal() {
    let Ok(name) = rustix::termios::ttyname(std::io::stdout(), Vec::new()) else { return };
    if let Ok(terminal) = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()) {
        let _ = rustix::stdio::dup2_stdin(terminal);
    }
}

/// The whole cluster, and the connection to it if it is a live one.
pub async fn read(
    common: &Common,
    source: &Source,
    settings: &Settings,
    for_a_target: bool,
) -> Result<(Snapshot, Option<Cluster>)> {
    if !source.from.is_empty() {
        return Ok((read_files(source, settings)?, None));
    }
    let cluster = match rehearsal(source, settings)? {
        Some(demo) => demo.connect(watch_options(settings)),
        None => connect(common, settings).await?,
    };
    with_progress(&cluster, cluster.loaded()).await?;
    if for_a_target {
        cluster.read_api_usage().await;
    }
    Ok((cluster.snapshot(), source.is_live().then_some(cluster)))
}

pub fn watch_options(settings: &Settings) -> WatchOptions {
    let system_namespaces = settings.checks.system_namespaces.clone();
    WatchOptions {
        system_namespaces,
        custom: checks::custom_kinds(&settings.checks),
        is_add_on: Some(checks::add_ons::is_add_on),
    }
}

/// Awaits a read of the cluster. If it is slow, a terminal is told how far it has come.
pub async fn with_progress(cluster: &Cluster, read: impl Future<Output = Result<()>>) -> Result<()> {
    if !std::io::stderr().is_terminal() {
        return read.await;
    }
    let mut read = std::pin::pin!(read);
    let mut shown = false;
    loop {
        if let Ok(result) = tokio::time::timeout(SLOW, &mut read).await {
            if shown {
                print::status("");
            }
            return result;
        }
        let snapshot = cluster.snapshot();
        let (nodes, pods) = (count(snapshot.nodes.len(), "node"), count(snapshot.pods.len(), "pod"));
        print::status(&format!("Reading the cluster: {nodes} and {pods} so far"));
        shown = true;
    }
}
