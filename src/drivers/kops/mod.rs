//! kOps: the spec and the cloud's resources are changed first, and then each instance is replaced.

mod command;
mod edits;
mod listing;
mod preflight;
mod steps;

pub use steps::{STAGED_FROM, shared_label};

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, bail, ensure};

use self::command::Kops;
use self::edits::differing_fields;
use self::listing::Listing;
use super::local::{LocalCommand, LocalTasks};
use super::script::shown;
use super::steps::number;
use super::{
    About, Driver, DriverInputs, DriverKind, NodeGroup, Preflight, Progress, Step, Task, TaskKind, TaskState, locked,
};
use crate::checks::Finding;
use crate::checks::disruptors::is_karpenter_node;
use crate::cluster::Cluster;
use crate::model::text::some_of;
use crate::model::{Node, Role, Snapshot, Text, Version};
use crate::plan::Hop;

const SPEC: &str = include_str!("../../../assets/scripts/kops/spec.sh");
const DETACH: &str = include_str!("../../../assets/scripts/kops/detach.sh");
/// `detach.sh`'s exit status when no new node is to be expected of it.
const NOTHING_DETACHED: i32 = 3;
/// The exit status of a task that has written Terraform files whose apply will not show.
const APPLY_UNSEEN: i32 = 3;
/// It opens a deletion's output, which outlasts both the instance and this process.
const IN_GROUP: &str = "its group is ";

/// `[drivers.kops]`.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct KopsSettings {
    pub program: String,
    pub name: Option<String>,
    pub state: Option<String>,
    /// Where kops writes its Terraform files. With it, upkeel changes nothing in the cloud but the instances.
    pub terraform: Option<PathBuf>,
    /// Start a worker's replacement before its drain, where the cloud allows.
    pub surge: bool,
}

impl Default for KopsSettings {
    fn default() -> Self {
        Self { program: "kops".into(), name: None, state: None, terraform: None, surge: true }
    }
}

pub struct KopsDriver {
    cluster: Cluster,
    settings: KopsSettings,
    why: String,
    kops: Kops,
    version: OnceLock<Version>,
    /// The specs as they were when the operator was shown the findings.
    specs_seen: Mutex<Option<serde_json::Value>>,
    tasks: LocalTasks,
    listing: Listing,
}

/// The nodes of a role that have not reached the step's version.
fn behind<'a>(snapshot: &'a Snapshot, step: &'a Step, workers: bool) -> impl Iterator<Item = &'a Text> {
    let is_behind = |node: &Node| step.to.as_ref().is_some_and(|to| !node.is_at(to));
    let nodes = snapshot.nodes.iter().filter(|node| shared_label(node).is_some());
    nodes.filter(move |node| (node.role() == Role::Worker) == workers && is_behind(node)).map(Node::name)
}

/// The nodes whose groups an update is for.
fn awaiting(snapshot: &Snapshot, step: &Step) -> Vec<Text> {
    let workers = step.id == steps::UPDATE_WORKERS || behind(snapshot, step, false).next().is_none();
    behind(snapshot, step, workers).cloned().collect()
}

/// Those on which an apply shows: kops always lists Karpenter's as up to date.
fn witnesses(snapshot: &Snapshot, step: &Step) -> Vec<Text> {
    let mut nodes = awaiting(snapshot, step);
    nodes.retain(|name| !snapshot.node(name).is_some_and(is_karpenter_node));
    nodes
}

fn is_update(step: &Step) -> bool {
    step.node.is_none() && step.id != steps::SPEC
}

fn spec_version(step: &Step) -> String {
    step.to.as_ref().map(number).unwrap_or_default()
}

impl KopsDriver {
    pub fn new(DriverInputs { cluster, tasks, why, .. }: DriverInputs, settings: &KopsSettings) -> Self {
        Self {
            kops: Kops::new(settings, &cluster.identity().context),
            cluster: cluster.clone(),
            settings: settings.clone(),
            why,
            version: OnceLock::new(),
            specs_seen: Mutex::default(),
            tasks,
            listing: Listing::default(),
        }
    }

    fn update(&self, step: &Step, apply: bool) -> Vec<String> {
        match &self.settings.terraform {
            Some(directory) => self.kops.write_terraform(directory),
            None => self.kops.update(steps::scope(step), apply),
        }
    }

    fn job(&self, task: &Task) -> LocalCommand {
        let step = &task.step;
        let script = |name, script, args: &[&str]| {
            LocalCommand::script(name, script, args.iter().copied().chain(self.kops.prefix.iter().map(String::as_str)))
        };
        let plain = |argv| LocalCommand { argv, ..LocalCommand::default() };
        match (&step.node, task.stage) {
            (Some(node), TaskKind::Prepare) => script("detach.sh", DETACH, &[&node.name]),
            (Some(node), _) => plain(self.kops.delete_instance(&node.name)),
            (None, TaskKind::Act) if step.id == steps::SPEC => script("spec.sh", SPEC, &["set", &spec_version(step)]),
            (None, _) if step.id == steps::SPEC => script("spec.sh", SPEC, &["show", &spec_version(step)]),
            (None, stage) => plain(self.update(step, stage == TaskKind::Act)),
        }
    }

    /// A deferred node must not be overtaken by the update that comes after it.
    fn check_order(&self, step: &Step) -> anyhow::Result<()> {
        let snapshot = self.cluster.snapshot();
        let (workers, harm) = match step.id.as_str() {
            steps::UPDATE_WORKERS => (false, "new workers would start ahead of them"),
            steps::PRUNE => (true, "they may need what would be pruned"),
            _ => return Ok(()),
        };
        let left = some_of(behind(&snapshot, step, workers), 3);
        ensure!(left.is_empty(), "these nodes have to be replaced first, since {harm}: {left}");
        Ok(())
    }

    async fn findings(&self, version: &Version, snapshot: &Snapshot, hop: &Hop) -> Vec<Finding> {
        let (specs, instances) = match tokio::try_join!(self.kops.all_specs(), self.kops.instances()) {
            Ok(answers) => answers,
            Err(error) => return vec![preflight::cannot_read(&self.kops, version, &error)],
        };
        *locked(&self.specs_seen) = Some(specs);
        let mut findings = preflight::of_nodes(&self.kops, snapshot, hop, &instances);
        findings.extend(preflight::of_updates(&self.kops, version, snapshot, hop, &self.settings).await);
        findings
    }

    /// Nobody has agreed to an edit that was made after the preflight.
    async fn check_edits(&self) -> anyhow::Result<()> {
        let now = self.kops.all_specs().await?;
        let Some(seen) = locked(&self.specs_seen).clone() else {
            if let Some(finding) = preflight::pending_edits(&self.kops, &self.cluster.snapshot()).await {
                bail!("{}: {}. Undo or apply that first", finding.title, finding.evidence.join("; "));
            }
            return Ok(());
        };
        let edited = some_of(differing_fields(&now, &seen, "").union(&differing_fields(&seen, &now, "")), 8);
        ensure!(
            edited.is_empty(),
            "kops would apply what has been edited since arming: {edited}. Undo that. Or apply it, quit and resume"
        );
        Ok(())
    }

    /// The job of a task that has not begun, unless it would do harm now.
    async fn checked_job(&self, task: &Task) -> anyhow::Result<LocalCommand> {
        let (step, job) = (&task.step, self.job(task));
        match (task.stage, &step.node) {
            // For Karpenter's groups kops skips both the detach and the validation, and would terminate it undrained.
            (TaskKind::Prepare, Some(node)) if self.kops.is_managed_by_karpenter(&node.name).await? => {
                let why = "Karpenter manages its group, so no replacement can be started ahead of the drain";
                Ok(LocalCommand::script("detach.sh", &format!(r#"echo "$1"; exit {NOTHING_DETACHED}"#), [why]))
            }
            (TaskKind::Act, Some(node)) => self.checked_deletion(step, &node.name, job).await,
            (TaskKind::Act, None) if is_update(step) => self.checked_update(step, job).await,
            _ => Ok(job),
        }
    }

    async fn checked_deletion(&self, step: &Step, node: &Text, job: LocalCommand) -> anyhow::Result<LocalCommand> {
        if steps::deleting_applies_the_spec(&self.cluster.snapshot()) {
            self.check_edits().await?;
        }
        if !step.has_ambiguous_proof {
            return Ok(job);
        }
        let instances = self.kops.instances().await?;
        let group = instances.group(node).context("`kops get instances` does not show it")?;
        let argv = std::iter::once(format!("{IN_GROUP}{group}")).chain(job.argv);
        Ok(LocalCommand::script("kops", r#"printf '%s\n' "$1"; shift; exec "$@""#, argv))
    }

    async fn checked_update(&self, step: &Step, job: LocalCommand) -> anyhow::Result<LocalCommand> {
        self.check_order(step)?;
        if self.settings.terraform.is_none() {
            self.check_edits().await?;
            return Ok(job);
        }
        if step.id == steps::UPDATE_FIRST && self.kops.version().await?.minor >= steps::STAGED_FROM {
            self.kops.check_skew_is_kept().await?;
        }
        // With a new kops, the control plane's apply has already made the workers out of date.
        let (instances, snapshot) = (self.kops.instances().await?, self.cluster.snapshot());
        let witnesses = witnesses(&snapshot, step);
        let has_none = witnesses.is_empty() && !awaiting(&snapshot, step).is_empty();
        if has_none || witnesses.iter().any(|node| instances.is_outdated(node)) {
            return Ok(LocalCommand::script("terraform", &format!(r#""$@" || exit 1; exit {APPLY_UNSEEN}"#), job.argv));
        }
        Ok(job)
    }

    /// Waits for the node that the cloud starts in place of a detached one. Its labels may be another group's too.
    fn await_replacement(&self, task: &Task, progress: &mut Progress) {
        progress.state = TaskState::Running;
        let newcomers = steps::newcomers(&self.cluster.snapshot(), &task.step);
        let Some(old) = task.step.node.as_ref().filter(|_| !newcomers.is_empty()) else { return };
        let instances = self.listing.latest(&self.kops, &task.id, progress);
        let is_of_its_group = |new: &&Text| {
            instances.has(new) && instances.group(&old.name).is_none_or(|group| instances.group(new) == Some(group))
        };
        if let Some(new) = newcomers.iter().find(is_of_its_group) {
            progress.lines.push(format!("{new} is Ready, and takes its place").into());
            progress.state = TaskState::Exited(0);
        }
    }

    fn name_its_group(&self, task: &Task, progress: &mut Progress) -> anyhow::Result<()> {
        let output = self.tasks.poll(&task.id, 0)?.lines;
        let said = output.first().and_then(|line| line.strip_prefix(IN_GROUP)).map(Text::new);
        let Some(name) = said.or_else(|| task.step.group.clone()) else { return Ok(()) };
        let members = match progress.state {
            TaskState::Running => Vec::new(),
            _ => self.listing.latest(&self.kops, &task.id, progress).members(&name),
        };
        progress.group = Some(NodeGroup { name, members });
        Ok(())
    }

    /// An apply gives the groups new launch settings, and kOps then marks their instances as out of date.
    fn await_apply(&self, task: &Task, directory: &std::path::Path, progress: &mut Progress) -> TaskState {
        let witnesses = witnesses(&self.cluster.snapshot(), &task.step);
        let is_applied = witnesses.is_empty() || {
            let instances = self.listing.latest(&self.kops, &task.id, progress);
            witnesses.iter().all(|node| instances.is_outdated(node))
        };
        if is_applied {
            return TaskState::Exited(0);
        }
        TaskState::WaitingFor(format!("you to run `terraform apply` in {}", directory.display()).into())
    }
}

#[async_trait::async_trait]
impl Driver for KopsDriver {
    fn about(&self, snapshot: &Snapshot) -> About {
        let mut caveats = vec![
            "upkeel takes no datastore snapshot: etcd-manager keeps its own in the state store".to_owned(),
            "This driver has been run with the real kops on a mock of AWS, and never on a real cloud".into(),
        ];
        let mut workers = snapshot.nodes.iter().filter(|node| node.role() == Role::Worker);
        if !self.settings.surge || !workers.all(steps::can_surge) {
            caveats.push("Workers are drained before their replacements start, so the others must have room".into());
        }
        if steps::deleting_applies_the_spec(snapshot) {
            caveats.push("On this cloud, kops updates all groups whenever it deletes an instance".into());
        } else if self.version.get().is_some_and(|kops| kops.minor < steps::STAGED_FROM) {
            caveats.push(
                "This kops updates all groups at once: a worker that starts early is newer than the control plane"
                    .into(),
            );
        }
        About {
            name: DriverKind::Kops.into(),
            why: format!("{}; its name in kOps is taken to be {}", self.why, self.kops.name),
            caveats,
            permissions: Vec::new(),
            tasks_are_shared: false,
        }
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        steps::of_hop(snapshot, hop, &self.settings, self.version.get())
    }

    fn commands(&self, step: &Step, _first: bool) -> Vec<String> {
        let Some(node) = &step.node else {
            if step.id == steps::SPEC {
                let change = format!("spec.kubernetesVersion={}", spec_version(step));
                return vec![shown(self.kops.with(&["edit", "cluster", "--set", &change]))];
            }
            let wait =
                self.settings.terraform.as_ref().map(|_| "# Then upkeel waits for your `terraform apply`.".into());
            return [shown(self.update(step, true))].into_iter().chain(wait).collect();
        };
        let mut lines = Vec::new();
        if step.stages.contains(&TaskKind::Prepare) {
            let stop_early = ["--validation-timeout=1ms", "--validate-count=1000000", "--fail-on-validate-error"];
            let detach = [&["delete", "instance", &node.name, "--yes", "--surge"][..], &stop_early].concat();
            lines.push("# Before the drain. It stops after detaching, and the replacement is awaited:".into());
            lines.push(shown(self.kops.with(&detach)));
        }
        lines.push(shown(self.kops.delete_instance(&node.name)));
        lines
    }

    async fn preflight(&self, snapshot: &Snapshot, hop: &Hop) -> Preflight {
        let findings = match self.kops.version().await {
            Err(error) => vec![preflight::program_missing(&error)],
            Ok(version) => match preflight::too_old(&version, hop) {
                Some(finding) => vec![finding],
                None => {
                    self.version.get_or_init(|| version.clone());
                    self.findings(&version, snapshot, hop).await
                }
            },
        };
        Preflight { findings, password_prompt: None }
    }

    async fn look_ahead(&self, _snapshot: &Snapshot, later: &[Hop]) -> Preflight {
        let finding =
            self.version.get().zip(later.last()).and_then(|(kops, last)| preflight::too_old_for_later(kops, last));
        Preflight { findings: finding.into_iter().collect(), password_prompt: None }
    }

    async fn start(&self, task: &Task) -> anyhow::Result<()> {
        let known = task.stage == TaskKind::Act || task.step.stages.contains(&task.stage);
        ensure!(known, "the kops driver has no stage {:?} for this step", task.stage);
        let is_new = self.tasks.poll(&task.id, 0)?.state == TaskState::Unclaimed;
        let job = if is_new { self.checked_job(task).await? } else { self.job(task) };
        self.tasks.start(&task.id, &job).await.context("cannot start kops")
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        let mut progress = self.tasks.poll(&task.id, offset)?;
        match (task.stage, &progress.state, &self.settings.terraform) {
            (TaskKind::Prepare, TaskState::Exited(0), _) => self.await_replacement(task, &mut progress),
            (TaskKind::Prepare, TaskState::Exited(NOTHING_DETACHED), _) => progress.state = TaskState::Exited(0),
            (TaskKind::Act, TaskState::Exited(0), Some(directory)) if is_update(&task.step) => {
                progress.state = self.await_apply(task, directory, &mut progress);
            }
            (TaskKind::Act, ..) if task.step.has_ambiguous_proof => self.name_its_group(task, &mut progress)?,
            (TaskKind::Act, TaskState::Exited(APPLY_UNSEEN), Some(directory)) if is_update(&task.step) => {
                let why = "its instances were out of date already, or are Karpenter's, so your apply will not show";
                let how =
                    format!("Run `terraform apply` in {}, then confirm it by waiving this hold", directory.display());
                progress.state = TaskState::Vanished(format!("{why}. {how}").into());
            }
            _ => {}
        }
        Ok(progress)
    }
}
