//! k3s and RKE2 over SSH. They are one program at heart, so one driver and one set of scripts serve both.

mod air_gap;
#[cfg(test)]
mod config_tests;
mod datastore;
mod preflight;
mod product;
mod removed_settings;
mod steps;

pub use datastore::{no_snapshot, snapshot_host_of, snapshot_step, why_no_snapshot};
pub use product::{K3sSettings, Product};
pub use removed_settings::check_setting;
pub use steps::arch_of;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use self::air_gap::ReleaseFiles;
use self::preflight::HopPosition;
use self::steps::K3sPayload;
use super::api_progress::ApiProgress;
use super::artifacts::Artifact;
use super::script::Script;
use super::ssh::Ssh;
use super::{About, Driver, DriverInputs, DriverKind, Preflight, Progress, Step, StepNode, Task, TaskKind, TaskState};
use crate::cluster::Cluster;
use crate::model::{Distribution, Snapshot, Target, Version};
use crate::plan::Hop;

/// The last file is the script, and those before it are what it shares with others.
macro_rules! script {
    ($name:literal $(, $shared:literal)*) => {
        Script::new(concat!("k3s/", $name), &[
            include_str!("../../../assets/scripts/k3s/installation.sh"),
            include_str!("../../../assets/scripts/k3s/settings.sh"),
            $(include_str!(concat!("../../../assets/scripts/k3s/", $shared)),)*
            include_str!(concat!("../../../assets/scripts/k3s/", $name)),
        ])
    };
}

const PREFLIGHT: Script = script!("preflight.sh", "release.sh", "components.sh");
const METHOD: Script = script!("method.sh");
const SNAPSHOT: Script = script!("snapshot.sh", "restore.sh");
const FETCH_AHEAD: Script = script!("fetch_ahead.sh", "release.sh");
const PREPARE: Script = script!("prepare.sh", "release.sh");
const UPGRADE: Script = script!("upgrade.sh", "release.sh", "service.sh");
const ROLLBACK: Script = script!("rollback.sh", "service.sh");
const EXPLAIN: Script = script!("explain.sh", "service.sh");

/// Saves the datastore of the step's host. `driver` is `ssh` or `plan`.
pub fn snapshot_script(product: Product, step: &Step, task: &str, driver: &str) -> anyhow::Result<Script> {
    let to = step.to.as_ref().context("the step has no version")?;
    Ok(SNAPSHOT.arg(product.name()).arg(format!("upkeel-{task}")).arg(to).arg(step.host()?.address).arg(driver))
}

pub struct K3sDriver {
    product: Product,
    cluster: Cluster,
    ssh: Ssh,
    settings: K3sSettings,
    artifacts: Option<PathBuf>,
    why: String,
    api_progress: ApiProgress,
}

impl K3sDriver {
    pub fn new(product: Product, inputs: DriverInputs, settings: &K3sSettings) -> anyhow::Result<Self> {
        match Distribution::of(inputs.snapshot) {
            // A run is resumed with the API down when its only server will not start.
            _ if inputs.snapshot.nodes.is_empty() => {}
            Distribution::K3os => bail!("k3OS keeps k3s in its system image: use --driver plan"),
            found if found.traits().flavor == Some(product.flavor()) => {}
            found => bail!("the {} driver upgrades {product}, and this cluster looks like {found}", product.name()),
        }
        Ok(Self {
            product,
            cluster: inputs.cluster.clone(),
            ssh: inputs.ssh,
            settings: settings.clone(),
            artifacts: inputs.artifacts.map(PathBuf::from),
            why: inputs.why,
            api_progress: ApiProgress::default(),
        })
    }

    fn script(&self, script: Script) -> Script {
        script.arg(self.product.name())
    }

    fn source(&self) -> &str {
        if self.artifacts.is_some() { "artifacts" } else { self.product.download(&self.settings) }
    }

    fn stage_script(&self, step: &Step, stage: TaskKind, id: &str) -> anyhow::Result<Script> {
        let to = step.to.as_ref().context("the step has no version")?;
        let seconds = self.settings.restart_timeout.as_secs();
        ensure!(stage == TaskKind::Act || step.stages.contains(&stage), "the step {} has no stage {stage:?}", step.id);
        Ok(match (&step.node, stage) {
            (None, _) => snapshot_script(self.product, step, id, "ssh")?,
            (Some(_), TaskKind::FetchAhead | TaskKind::Prepare) => {
                let script = if stage == TaskKind::Prepare { PREPARE } else { FETCH_AHEAD };
                self.script(script).arg(to).arg(step.payload::<K3sPayload>()?.arch).arg(self.source())
            }
            (Some(_), TaskKind::Act) => self.script(UPGRADE).arg(to).arg(self.source()).arg(seconds),
            (Some(node), TaskKind::Rollback) => self.script(ROLLBACK).arg(&node.from).arg(seconds),
            (Some(_), _) => self.script(EXPLAIN),
        })
    }

    /// What `--artifacts` has for the node, and the names of the image archives among it.
    async fn files_for(&self, node: &StepNode, step: &Step) -> anyhow::Result<(Vec<Artifact>, Vec<String>)> {
        let (Some(directory), Some(to)) = (&self.artifacts, &step.to) else { return Ok(Default::default()) };
        let release = ReleaseFiles::find(directory, self.product, to, &step.payload::<K3sPayload>()?.arch).await?;
        let answer = self.ssh.run(node, &self.script(METHOD), Duration::from_secs(60)).await?;
        let (method, role) = answer.output.trim().split_once(' ').with_context(|| answer.last_error())?;
        Ok((release.files_for(method, role)?, release.images.into_iter().map(|file| file.name).collect()))
    }

    fn await_static_pods(&self, task: &Task, progress: &mut Progress) {
        let lagging = steps::lagging_pods(&self.cluster.snapshot(), &task.step).join(", ");
        if lagging.is_empty() {
            return;
        }
        if self.api_progress.age(&task.id) > self.settings.restart_timeout {
            progress.lines.push(format!("error: still not ready at the new version: {lagging}").into());
            progress.state = TaskState::Exited(1);
        } else {
            let line = format!("waiting for the static pods: {lagging}");
            progress.lines.extend(self.api_progress.say(&task.id, &line).then(|| line.into()));
            progress.state = TaskState::Running;
        }
    }
}

#[async_trait::async_trait]
impl Driver for K3sDriver {
    fn about(&self, _snapshot: &Snapshot) -> About {
        let product = self.product;
        let caveats =
            vec![format!("This driver has been run on real nodes with a stand-in for {product}, never the real one")];
        let kind = match product {
            Product::K3s => DriverKind::K3s,
            Product::Rke2 => DriverKind::Rke2,
        };
        About { name: kind.into(), why: self.why.clone(), caveats, permissions: Vec::new(), tasks_are_shared: true }
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        steps::of_hop(snapshot, hop)
    }

    fn commands(&self, step: &Step, _first: bool) -> Vec<String> {
        let name = self.product.name();
        let shown = |stage| Some(self.ssh.shown(&step.host().ok()?, &self.stage_script(step, stage, "ID").ok()?));
        let lines = if step.node.is_none() {
            vec![
                shown(TaskKind::Act),
                Some(format!("#   {name} etcd-snapshot save --name upkeel-ID, or a copy of SQLite")),
            ]
        } else {
            let install = match self.product {
                Product::K3s => "mv NEW k3s",
                Product::Rke2 => "mv NEW rke2, or dnf install rke2-common rke2-server|agent",
            };
            vec![
                shown(TaskKind::Prepare),
                Some("#   before the drain: fetches the release, and checks its sum and its version".into()),
                shown(TaskKind::Act),
                Some(format!("#   keeps the old binary; {install}; restarts the service. Its unit is not touched")),
            ]
        };
        lines.into_iter().flatten().collect()
    }

    async fn resolve(&self, _snapshot: &Snapshot, target: &Target) -> Option<(Version, String)> {
        let has_own_source = self.artifacts.is_some() || self.settings.download.is_some();
        self.product.latest(&self.settings, target, has_own_source).await
    }

    async fn preflight(&self, snapshot: &Snapshot, hop: &Hop) -> Preflight {
        self.inspect(snapshot, hop, HopPosition::Next).await
    }

    async fn look_ahead(&self, snapshot: &Snapshot, later: &[Hop]) -> Preflight {
        let mut all = Preflight::default();
        for (index, hop) in later.iter().enumerate() {
            let position = if index + 1 == later.len() { HopPosition::Last } else { HopPosition::Between };
            all.join(self.inspect(snapshot, hop, position).await);
            if all.password_prompt.is_some() {
                break;
            }
        }
        all
    }

    async fn start(&self, task: &Task) -> anyhow::Result<()> {
        let (node, script) = (task.step.host()?, self.stage_script(&task.step, task.stage, &task.id)?);
        let (files, images) = match task.stage {
            TaskKind::FetchAhead | TaskKind::Prepare => self.files_for(&node, &task.step).await?,
            _ => Default::default(),
        };
        self.ssh.start(&task.id, &node, &script.args(images), files).await
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        let mut progress = self.ssh.poll(&task.id, &task.step.host()?, offset).await?;
        if (task.stage, &progress.state) == (TaskKind::Act, &TaskState::Exited(0)) {
            self.await_static_pods(task, &mut progress);
        }
        Ok(progress)
    }
}
