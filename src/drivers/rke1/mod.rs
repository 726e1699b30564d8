//! RKE1: a snapshot, then `rke up`, which takes every node in an order of its own.

mod cluster_file;
mod drain;
mod state_file;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::bail;

use self::cluster_file::ClusterFile;
use super::local::{LocalCommand, LocalTasks};
use super::program::ask;
use super::script::shown;
use super::steps::cluster_step;
use super::{
    About, Driver, DriverInputs, DriverKind, Preflight, Progress, Proof, Step, Task, TaskKind, TaskState, blocker,
    locked,
};
use crate::checks::{Finding, Fix, Id};
use crate::cluster::Cluster;
use crate::model::text::some_of;
use crate::model::{Node, ObjectRef, Snapshot, Target, Text, Version};
use crate::plan::Hop;

const SNAPSHOT_SCRIPT: &str = include_str!("../../../assets/scripts/rke1/snapshot.sh");
const SNAPSHOT: &str = "rke/snapshot";
const UP: &str = "rke/up";

/// `[drivers.rke1]`.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Rke1Settings {
    pub program: String,
    /// Without it, as `rke` has it: `RKE_CONFIG`, else `cluster.yml` in the present directory.
    pub cluster_file: Option<PathBuf>,
}

impl Default for Rke1Settings {
    fn default() -> Self {
        Self { program: "rke".into(), cluster_file: None }
    }
}

pub struct Rke1Driver {
    cluster: Cluster,
    program: String,
    file: PathBuf,
    tasks: LocalTasks,
    why: String,
    /// The findings that the operator has seen, and so armed in spite of.
    known: Mutex<Vec<Finding>>,
}

impl Rke1Driver {
    pub fn new(DriverInputs { cluster, tasks, why, .. }: DriverInputs, settings: &Rke1Settings) -> Self {
        let from_environment = || std::env::var_os("RKE_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let file = settings.cluster_file.clone().or_else(from_environment).unwrap_or_else(|| "cluster.yml".into());
        let file = std::path::absolute(&file).unwrap_or(file);
        Self {
            cluster: cluster.clone(),
            program: settings.program.clone(),
            file,
            tasks,
            why,
            known: Default::default(),
        }
    }

    fn rke(&self, args: &[&str]) -> Vec<String> {
        [self.program.as_str()].iter().chain(args).map(|arg| (*arg).to_owned()).collect()
    }

    fn up(&self) -> Vec<String> {
        self.rke(&["up", "--config", &self.file.to_string_lossy()])
    }

    /// One that was built without a version counts as the oldest.
    async fn own_version(&self) -> anyhow::Result<Version> {
        let said = ask(&self.rke(&["--version"])).await?;
        Ok(said.split_whitespace().find_map(|word| word.parse().ok()).unwrap_or(Version::new(0, 0, 0)))
    }

    /// The newest patch of each minor that this `rke` knows, or its default alone.
    async fn versions(&self, all: bool) -> anyhow::Result<Vec<Version>> {
        let args = if all { &["config", "--list-version", "--all"][..] } else { &["config", "--list-version"] };
        Ok(listed_versions(&ask(&self.rke(args)).await?))
    }

    /// rke looks a version up by its whole name, as in `v1.24.9-rancher1-1`. It has older patches than it lists.
    async fn has_images_for(&self, written: &str) -> bool {
        ask(&self.rke(&["config", "--system-images", &format!("--version={written}")])).await.is_ok()
    }

    /// Everything that depends on the files, which can change between arming and `rke up`.
    async fn check_files(&self, snapshot: &Snapshot, to: &Version) -> Vec<Finding> {
        let path = self.file.display();
        let file = match ClusterFile::read(&self.file) {
            Ok(file) => file,
            Err(error) => {
                let fix = "Run upkeel in the directory of cluster.yml, or set `cluster-file` under [drivers.rke1]. If \
                           Rancher made this cluster, there is no such file: use --driver follow.";
                return vec![blocker(
                    Id::Rke1Files,
                    "The cluster file cannot be read",
                    [format!("{error:#}")],
                    Fix::advice(fix),
                )];
            }
        };
        let mut findings = Vec::from_iter(state_file::finding(&self.file));
        match tokio::try_join!(self.own_version(), self.check_version(&file, to)) {
            Ok((rke, version)) => findings.extend(version.into_iter().chain(file.findings(snapshot, to, &rke))),
            Err(error) => {
                let fix = Fix::advice("Put rke on the PATH, or set `program` under [drivers.rke1].");
                findings.push(blocker(
                    Id::Rke1Program,
                    "rke does not run on this machine",
                    [format!("{error:#}")],
                    fix,
                ));
            }
        }
        findings.iter_mut().for_each(|finding| finding.evidence.push(format!("the cluster file is {path}")));
        findings
    }

    /// upkeel leaves the file to the operator, who most likely keeps it under version control.
    async fn check_version(&self, file: &ClusterFile, to: &Version) -> anyhow::Result<Option<Finding>> {
        let offered = self.versions(true).await?;
        let written = file.kubernetes_version.as_ref().filter(|written| !written.is_empty());
        let asked = match written {
            Some(written) => written.parse().ok(),
            None => self.versions(false).await?.pop(),
        };
        let is_target = asked.as_ref() == Some(to);
        let is_known = match written.filter(|_| is_target && !file.pins_images()) {
            Some(written) => self.has_images_for(written).await,
            None => true,
        };
        if is_target && is_known {
            return Ok(None);
        }
        let evidence = match (written, asked) {
            (Some(written), _) if !is_known => format!("kubernetes_version is {written}, which this rke does not have"),
            (Some(written), _) => format!("kubernetes_version is {written}"),
            (None, Some(default)) => format!("kubernetes_version is not set, and this rke's default is {default}"),
            (None, None) => "kubernetes_version is not set".into(),
        };
        let fix = match offered.iter().filter(|version| version.minor == to.minor).max() {
            Some(same) if same == to => format!("kubernetes_version: {same}"),
            Some(other) => format!(
                "This rke has {other} for that minor. Write that as kubernetes_version, and use --to {}.{}.",
                to.major, to.minor
            ),
            None => format!("Use an rke that has {to}. This one has {}.", some_of(&offered, 6)),
        };
        Ok(Some(blocker(
            Id::Rke1Version,
            format!("The cluster file does not ask for {to}"),
            [evidence],
            Fix::advice(fix),
        )))
    }

    /// Refuses a file that has gone wrong since the operator saw its findings.
    async fn recheck(&self, to: &Version) -> anyhow::Result<()> {
        let findings = self.check_files(&self.cluster.snapshot(), to).await;
        let known = locked(&self.known);
        let is_new = |finding: &&Finding| !known.iter().any(|seen| seen.evidence == finding.evidence);
        match findings.iter().filter(is_new).find(|finding| finding.blocks()) {
            Some(finding) => bail!("{}: {}", finding.title, finding.evidence.join("; ")),
            None => Ok(()),
        }
    }
}

/// The newest first: rke's own order changes from run to run. Only whole lines count, since a log line among them may
/// quote rke's own version.
fn listed_versions(said: &str) -> Vec<Version> {
    let mut versions: Vec<Version> = said.lines().filter_map(|line| line.parse().ok()).collect();
    versions.sort_by(|a, b| b.cmp(a));
    versions
}

/// The first of the later hops for which this rke has no release.
fn out_of_reach(offered: &[Version], later: &[Hop]) -> Option<Finding> {
    let is_offered = |to: &Version| offered.iter().any(|version| version.minor == to.minor && version.reaches(to));
    let to = later.iter().filter_map(|hop| hop.to.as_ref()).find(|to| !is_offered(to))?;
    let evidence = format!("`rke config --list-version --all` gives {}", some_of(offered, 6));
    let fix = "Go one minor at a time with --to MINOR, each with an rke that has it.";
    Some(blocker(Id::Rke1Version, format!("This rke cannot do the later hop to {to}"), [evidence], Fix::advice(fix)))
}

fn left_out(snapshot: &Snapshot, hop: &Hop, to: &Version) -> Option<Finding> {
    let planned: HashSet<&Text> = hop.nodes.iter().map(|node| &node.name).collect();
    let is_left_out = |node: &&Node| !node.is_at(to) && !planned.contains(node.name());
    let objects: Vec<_> = snapshot.nodes.iter().filter(is_left_out).map(|node| ObjectRef::node(node.name())).collect();
    let evidence = format!("this hop leaves out {}, and rke up has no way to", some_of(&objects, 5));
    let finding =
        blocker(Id::Rke1AllNodes, "RKE1 cannot upgrade only some nodes", [evidence], Fix::advice("Leave no node out."));
    (!objects.is_empty()).then_some(Finding { objects, ..finding })
}

#[async_trait::async_trait]
impl Driver for Rke1Driver {
    fn about(&self, _snapshot: &Snapshot) -> About {
        About {
            name: DriverKind::Rke1.into(),
            why: format!("{}; its cluster file is {}", self.why, self.file.display()),
            caveats: vec![
                "RKE1 cannot upgrade one chosen node: `rke up` takes them all, and is approved once".into(),
                "rke does its own cordons and drains, so upkeel cannot stop between nodes or guard your pods".into(),
                "The real rke has read this driver's commands and files, but only a stand-in has upgraded nodes".into(),
            ],
            permissions: Vec::new(),
            tasks_are_shared: false,
        }
    }

    fn steps(&self, _snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        let no_rollback = "RKE1 rolls back only the whole cluster: put the old kubernetes_version into the cluster \
                           file, and run `rke etcd snapshot-restore` with the snapshot that this run took.";
        let up = cluster_step(UP, "upgrade every node with rke up", hop);
        vec![
            cluster_step(SNAPSHOT, "take an etcd snapshot", hop),
            Step { proof: Proof::EveryNode, no_rollback: no_rollback.into(), ..up },
        ]
    }

    fn commands(&self, step: &Step, _first: bool) -> Vec<String> {
        let save = ["etcd", "snapshot-save", "--config", &self.file.to_string_lossy(), "--name", "upkeel-ID"];
        vec![shown(if step.id == SNAPSHOT { self.rke(&save) } else { self.up() })]
    }

    async fn resolve(&self, _snapshot: &Snapshot, target: &Target) -> Option<(Version, String)> {
        let Target::Minor { minor, .. } = target else { return None };
        let latest = self.versions(true).await.ok()?.into_iter().filter(|version| version.minor == *minor).max()?;
        Some((Version::new(latest.major, latest.minor, latest.patch), "`rke config --list-version --all`".into()))
    }

    async fn preflight(&self, snapshot: &Snapshot, hop: &Hop) -> Preflight {
        let Some(to) = &hop.to else { return Preflight::default() };
        let mut findings = self.check_files(snapshot, to).await;
        *locked(&self.known) = findings.clone();
        findings.extend(left_out(snapshot, hop, to));
        Preflight { findings, password_prompt: None }
    }

    /// A file or a program that cannot be read is the preflight's to report.
    async fn look_ahead(&self, _snapshot: &Snapshot, later: &[Hop]) -> Preflight {
        let mut findings = Vec::from_iter(self.versions(true).await.ok().and_then(|it| out_of_reach(&it, later)));
        if let (Ok(file), Some(to)) = (ClusterFile::read(&self.file), later.last().and_then(|hop| hop.to.as_ref())) {
            findings.extend(file.refused_settings(to));
        }
        Preflight { findings, password_prompt: None }
    }

    async fn start(&self, task: &Task) -> anyhow::Result<()> {
        let job = match (task.stage, task.step.id.as_str(), &task.step.to) {
            (TaskKind::Act, SNAPSHOT, _) => {
                let (file, name) = (self.file.to_string_lossy(), format!("upkeel-{}", task.id));
                LocalCommand::script("snapshot.sh", SNAPSHOT_SCRIPT, [&self.program, &*file, &name])
            }
            (TaskKind::Act, UP, Some(to)) => {
                if self.tasks.poll(&task.id, 0)?.state == TaskState::Unclaimed {
                    self.recheck(to).await?;
                }
                LocalCommand { argv: self.up(), ..LocalCommand::default() }
            }
            (stage, id, _) => bail!("the rke1 driver has no stage {stage:?} for {id}"),
        };
        self.tasks.start(&task.id, &job).await
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        self.tasks.poll(&task.id, offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn the_versions_are_listed_as_written_and_rkes_own_is_not(
            versions in prop::collection::vec(r"v1\.[1-3][0-9]\.[1-9][0-9]?-rancher[12]-[1-3]", 0..5),
            (log, end) in (r"(INFO\[0000\] Running RKE version: v1\.6\.3\n)?", "\r?\n"),
        ) {
            let listed = listed_versions(&(log + &versions.join(&end)));
            prop_assert!(listed.is_sorted_by(|a, b| a >= b));
            let (mut listed, mut versions) = (Vec::from_iter(listed.iter().map(Version::to_string)), versions);
            listed.sort();
            versions.sort();
            prop_assert_eq!(listed, versions);
        }
    }
}
