//! kubeadm, over SSH. A hop takes a snapshot, upgrades every control plane, and only then moves the kubelets.

mod edits;
mod packages;
mod preflight;
mod steps;

use std::path::PathBuf;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use super::choose::Parts;
use super::script::{Script, shown};
use super::ssh::Nodes;
use super::{About, Driver, NO_SNAPSHOT, Preflight, Progress, Stage, Step, StepNode, Task};
use crate::model::{Snapshot, Target, Version};
use crate::plan::Hop;
use steps::Action;

const SCRIPT: Script = Script::new(
    "kubeadm.sh",
    &[
        include_str!("../../../assets/scripts/kubeadm/packages.sh"),
        include_str!("../../../assets/scripts/kubeadm/etcd.sh"),
        concat!(
            "restore_script() { cat <<'END'\n",
            include_str!("../../../assets/scripts/kubeadm/restore.sh"),
            "END\n}"
        ),
        include_str!("../../../assets/scripts/kubeadm/preflight.sh"),
        include_str!("../../../assets/scripts/kubeadm/kubeadm.sh"),
    ],
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct KubeadmSettings {
    /// A mirror of the package repository, with `{minor}` where `1.34` goes.
    pub repository: Option<String>,
    /// A folder on the nodes, for kubeadm's `--patches`.
    pub patches: Option<String>,
    /// Added to `kubeadm upgrade apply`.
    pub apply_args: Vec<String>,
    /// Added to `kubeadm upgrade node`.
    pub node_args: Vec<String>,
    /// Where `stable-1.34.txt` names that minor's latest patch.
    pub channel: String,
    /// Whether etcd is saved before each hop.
    pub snapshot: bool,
}

impl Default for KubeadmSettings {
    fn default() -> Self {
        let (repository, patches, apply_args, node_args) = Default::default();
        Self { repository, patches, apply_args, node_args, channel: "https://dl.k8s.io/release".into(), snapshot: true }
    }
}

impl KubeadmSettings {
    pub fn check(&self) -> anyhow::Result<()> {
        if self.repository.as_ref().is_some_and(|address| !address.contains("{minor}") || address.contains(' ')) {
            bail!(
                "kubeadm's `repository` must be one address with {{minor}} in it, as in https://mirror/v{{minor}}/deb"
            );
        }
        if self.patches.as_ref().is_some_and(|folder| !folder.starts_with('/')) {
            bail!("kubeadm's `patches` is a folder on the nodes, so its path must begin with /");
        }
        Ok(())
    }
}

pub struct Kubeadm {
    settings: KubeadmSettings,
    artifacts: Option<PathBuf>,
    nodes: Nodes,
    why: String,
}

impl Kubeadm {
    pub fn new(parts: Parts) -> Self {
        let Parts { settings, nodes, why, .. } = parts;
        Self { settings: settings.kubeadm.clone(), artifacts: settings.artifacts.clone(), nodes, why }
    }

    /// The script with what every action is told.
    fn script(&self, action: &str, node: &StepNode, version: impl ToString) -> Script {
        let options = [("repository", &self.settings.repository), ("patches", &self.settings.patches)];
        let options = options.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?)));
        SCRIPT.arg(action).arg(&node.name).arg(version).args(options)
    }

    fn extra_args(&self, action: Action) -> &[String] {
        match action {
            Action::Snapshot => &[],
            Action::Apply => &self.settings.apply_args,
            Action::Follow | Action::Kubelet => &self.settings.node_args,
        }
    }

    fn act(&self, step: &Step, options: impl IntoIterator<Item = String>) -> anyhow::Result<Script> {
        let action = Action::of(step)?;
        let script = self.script(action.name(), &step.host()?, target(step)?).args(options);
        Ok(match self.extra_args(action) {
            [] => script,
            extra => script.arg("--").args(extra),
        })
    }

    /// The commands that the script comes down to.
    fn summary(&self, step: &Step) -> anyhow::Result<Vec<String>> {
        let (action, to) = (Action::of(step)?, target(step)?.to_string());
        let number = to.trim_start_matches('v');
        let install = |names: &str| format!("apt-get or dnf install {names} at {number}, and restore the holds");
        let upgrade = |words: &[&str]| {
            let patches = self.settings.patches.iter().flat_map(|folder| ["--patches", folder]);
            let extra = self.extra_args(action).iter().map(String::as_str);
            shown(["kubeadm", "upgrade"].iter().chain(words).copied().chain(extra).chain(patches))
        };
        let kubelet = [install("kubelet kubectl"), "systemctl daemon-reload; systemctl restart kubelet".into()];
        Ok(match action {
            Action::Snapshot => vec!["etcdctl snapshot save, verified and kept in /var/lib/upkeel/snapshots".into()],
            Action::Apply => vec![install("kubeadm"), upgrade(&["apply", &to, "--yes"])],
            Action::Follow => vec![install("kubeadm"), upgrade(&["node"])],
            Action::Kubelet if step.stages.contains(&Stage::Rollback) => {
                [install("kubeadm"), upgrade(&["node"])].into_iter().chain(kubelet).collect()
            }
            Action::Kubelet => kubelet.into(),
        })
    }
}

fn target(step: &Step) -> anyhow::Result<&Version> {
    step.to.as_ref().context("the kubeadm driver needs a target version")
}

#[async_trait::async_trait]
impl Driver for Kubeadm {
    fn about(&self, snapshot: &Snapshot) -> About {
        let mut caveats = Vec::new();
        if !self.settings.snapshot {
            caveats.push(NO_SNAPSHOT.into());
        } else if snapshot.etcd().members.is_empty() {
            caveats.push(format!("etcd is external, so {NO_SNAPSHOT}"));
        }
        if self.artifacts.is_some() {
            caveats.push("--artifacts brings packages only: the nodes must be able to pull the new images".into());
        }
        About { name: "kubeadm".into(), why: self.why.clone(), caveats, rights: Vec::new(), tasks_are_shared: true }
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        steps::of(snapshot, hop, self.settings.snapshot)
    }

    fn commands(&self, step: &Step, _: bool) -> Vec<String> {
        let lines = || {
            let script = self.nodes.shown(&step.host()?, &self.act(step, [])?);
            anyhow::Ok([script].into_iter().chain(self.summary(step)?.iter().map(|line| format!("  {line}"))).collect())
        };
        let lines: Vec<String> = lines().unwrap_or_else(|error| vec![format!("nothing: {error}")]);
        lines.iter().map(|line| crate::model::text::redact(line)).collect()
    }

    async fn resolve(&self, _: &Snapshot, target: &Target) -> Option<(Version, String)> {
        let Target::Minor { major, minor } = *target else { return None };
        if self.artifacts.is_some() || self.settings.channel.is_empty() {
            return None;
        }
        let address = format!("{}/stable-{major}.{minor}.txt", self.settings.channel.trim_end_matches('/'));
        let version: Version = super::channel::get(&address).await?.parse().ok()?;
        ((version.major, version.minor) == (major, minor)).then(|| (version, crate::model::text::redact(&address)))
    }

    async fn preflight(&self, snapshot: &Snapshot, hop: &Hop) -> Preflight {
        match &hop.to {
            Some(to) => self.look(snapshot, &self.steps(snapshot, hop), to).await,
            None => Preflight::default(),
        }
    }

    async fn password_needed(&self, step: &Step) -> Option<String> {
        self.nodes.password_needed(&step.host().ok()?).await
    }

    fn give_password(&self, password: String) {
        self.nodes.give_password(password);
    }

    async fn start(&self, task: &Task) -> anyhow::Result<()> {
        let (step, node, to) = (&task.step, task.step.host()?, target(&task.step)?);
        let uses_packages = matches!(task.stage, Stage::Prepare | Stage::Act) && Action::of(step)? != Action::Snapshot;
        let files = match &self.artifacts {
            Some(folder) if uses_packages => packages::find(folder, to, step.value("architecture")).await?,
            _ => Vec::new(),
        };
        let options: Vec<_> = files.iter().map(|file| format!("file={}", file.name)).collect();
        let (script, copied) = match task.stage {
            Stage::Prepare => (self.script("fetch", &node, to).args(options), files),
            Stage::Act => (self.act(step, options)?, Vec::new()),
            Stage::Rollback => (self.script("rollback", &node, node.from.parse::<Version>()?), Vec::new()),
            Stage::Explain => (self.script("explain", &node, to), Vec::new()),
            other => bail!("the kubeadm driver has no stage {other:?}"),
        };
        self.nodes.start(&task.id, &node, &script, copied).await
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        self.nodes.poll(&task.id, &task.step.host()?, offset).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::testing::{cluster, hop};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    fn driver(settings: KubeadmSettings) -> Kubeadm {
        let nodes = Nodes::new(Default::default(), None, "/nowhere".as_ref());
        Kubeadm { settings, artifacts: None, nodes, why: String::new() }
    }

    #[test]
    fn the_card_shows_kubeadms_whole_command() {
        let driver =
            driver(toml::from_str("patches = '/etc/my patches'\napply-args = ['--etcd-upgrade=false']").unwrap());
        let snapshot = cluster(&[("cp1", "v1.33.4")]);
        let step = driver.steps(&snapshot, &hop(&snapshot, Some("v1.34.3"))).remove(0);
        let lines = driver.commands(&step, true);
        assert_eq!(
            lines[0],
            "ssh cp1 sudo kubeadm.sh apply cp1 v1.34.3 'patches=/etc/my patches' -- --etcd-upgrade=false"
        );
        assert_eq!(lines[2], "  kubeadm upgrade apply v1.34.3 --yes --etcd-upgrade=false --patches '/etc/my patches'");
    }

    #[tokio::test]
    async fn a_minor_is_resolved_by_the_channel_only_to_a_patch_of_that_minor() {
        let server = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let driver = driver(KubeadmSettings {
            channel: format!("http://{}/release/", server.local_addr().unwrap()),
            ..KubeadmSettings::default()
        });
        tokio::spawn(async move {
            while let Ok((mut client, _)) = server.accept().await {
                let _ = client.read(&mut [0; 4096]).await;
                let _ = client
                    .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\nConnection: close\r\n\r\nv1.34.7\n")
                    .await;
            }
        });
        let resolve = async |target: &str| driver.resolve(&Snapshot::default(), &target.parse().unwrap()).await;
        let (version, source) = resolve("1.34").await.unwrap();
        assert_eq!(version, Version::new(1, 34, 7));
        assert!(source.ends_with("/release/stable-1.34.txt"), "{source}");
        assert_eq!(resolve("1.35").await, None);
        assert_eq!(resolve("1.34.2").await, None);
    }
}
