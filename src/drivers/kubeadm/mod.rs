//! kubeadm, over SSH. A hop takes a snapshot, upgrades every control plane, and only then moves the kubelets.

mod add_ons;
mod edits;
mod kubelet_config;
mod packages;
mod preflight;
#[cfg(test)]
mod script_tests;
mod settings;
mod steps;

pub use settings::KubeadmSettings;

use std::path::PathBuf;

use anyhow::{Context, bail};

use super::channel;
use super::script::{Script, shown};
use super::ssh::Ssh;
use super::{
    About, Driver, DriverInputs, DriverKind, NO_SNAPSHOT, Preflight, Progress, Step, StepNode, Task, TaskKind,
};
use crate::model::credentials::redact;
use crate::model::{Snapshot, Target, Version};
use crate::plan::Hop;
use preflight::HopPosition;
use steps::{KubeadmAction, KubeadmPayload};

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
        include_str!("../../../assets/scripts/kubeadm/static_pods.sh"),
        include_str!("../../../assets/scripts/kubeadm/kubelet.sh"),
        include_str!("../../../assets/scripts/kubeadm/preflight.sh"),
        include_str!("../../../assets/scripts/kubeadm/kubeadm.sh"),
    ],
);

const SPARE_CLIENTS: &str = "if that restarts etcd: stop this node's API server meanwhile";

pub struct KubeadmDriver {
    settings: KubeadmSettings,
    artifacts: Option<PathBuf>,
    ssh: Ssh,
    why: String,
}

impl KubeadmDriver {
    pub fn new(DriverInputs { artifacts, ssh, why, .. }: DriverInputs, settings: &KubeadmSettings) -> Self {
        Self { settings: settings.clone(), artifacts: artifacts.map(PathBuf::from), ssh, why }
    }

    /// The script with what every action is told.
    fn script(&self, action: &str, node: &StepNode, version: impl ToString) -> Script {
        let options = [("repository", &self.settings.repository), ("patches", &self.settings.patches)];
        let options = options.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?)));
        SCRIPT.arg(action).arg(&node.name).arg(version).args(options)
    }

    fn extra_args(&self, action: KubeadmAction) -> &[String] {
        match action {
            KubeadmAction::Snapshot => &[],
            KubeadmAction::Apply => &self.settings.apply_args,
            KubeadmAction::Follow | KubeadmAction::Kubelet | KubeadmAction::Worker => &self.settings.node_args,
        }
    }

    fn act(&self, step: &Step, options: impl IntoIterator<Item = String>) -> anyhow::Result<Script> {
        let (action, node) = (KubeadmPayload::of(step)?.action, step.host()?);
        let mut script = self.script(action.script_word(), &node, target(step)?).args(options);
        if matches!(action, KubeadmAction::Follow | KubeadmAction::Kubelet) {
            // There the script finishes an `upgrade apply` that was cut short.
            script = script.args(self.settings.apply_args.iter().map(|arg| format!("apply-arg={arg}")));
        }
        Ok(match self.extra_args(action) {
            [] => script,
            extra => script.arg("--").args(extra),
        })
    }

    /// The commands that the script comes down to.
    fn summary(&self, step: &Step) -> anyhow::Result<Vec<String>> {
        let (action, to) = (KubeadmPayload::of(step)?.action, target(step)?.to_string());
        let number = to.trim_start_matches('v');
        let install = |names: &str| format!("apt-get or dnf install {names} at {number}, and restore the holds");
        let upgrade = |words: &[&str]| {
            let extra = self.extra_args(action).iter().map(String::as_str);
            let names_patches =
                extra.clone().any(|arg| matches!(arg.split('=').next(), Some("--config" | "--patches")));
            let patches = self.settings.patches.iter().filter(|_| !names_patches).flat_map(|it| ["--patches", it]);
            shown(["kubeadm", "upgrade"].iter().chain(words).copied().chain(extra).chain(patches))
        };
        let kubelet = [install("kubelet kubectl"), "systemctl daemon-reload; systemctl restart kubelet".into()];
        Ok(match action {
            KubeadmAction::Snapshot => {
                vec!["etcdctl snapshot save, verified and kept in /var/lib/upkeel/snapshots".into()]
            }
            KubeadmAction::Apply => vec![install("kubeadm"), upgrade(&["apply", &to, "--yes"]), SPARE_CLIENTS.into()],
            KubeadmAction::Follow => vec![install("kubeadm"), upgrade(&["node"]), SPARE_CLIENTS.into()],
            KubeadmAction::Worker => [install("kubeadm"), upgrade(&["node"])].into_iter().chain(kubelet).collect(),
            KubeadmAction::Kubelet => kubelet.into(),
        })
    }
}

fn target(step: &Step) -> anyhow::Result<&Version> {
    step.to.as_ref().context("the kubeadm driver needs a target version")
}

#[async_trait::async_trait]
impl Driver for KubeadmDriver {
    fn about(&self, _: &Snapshot) -> About {
        let mut caveats = Vec::new();
        if !self.settings.snapshot {
            caveats.push(NO_SNAPSHOT.into());
        }
        if self.artifacts.is_some() {
            caveats.push("--artifacts brings packages only: the nodes must be able to pull the new images".into());
        }
        About {
            name: DriverKind::Kubeadm.into(),
            why: self.why.clone(),
            caveats,
            permissions: Vec::new(),
            tasks_are_shared: true,
        }
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        steps::of(snapshot, hop, self.settings.snapshot)
    }

    fn commands(&self, step: &Step, _: bool) -> Vec<String> {
        let lines = || {
            let script = self.ssh.shown(&step.host()?, &self.act(step, [])?);
            anyhow::Ok([script].into_iter().chain(self.summary(step)?.iter().map(|line| format!("  {line}"))).collect())
        };
        let lines: Vec<String> = lines().unwrap_or_else(|error| vec![format!("nothing: {error}")]);
        lines.iter().map(|line| redact(line)).collect()
    }

    async fn resolve(&self, _: &Snapshot, target: &Target) -> Option<(Version, String)> {
        let Target::Minor { major, minor } = *target else { return None };
        if self.artifacts.is_some() || self.settings.channel.is_empty() {
            return None;
        }
        let address = format!("{}/stable-{major}.{minor}.txt", self.settings.channel.trim_end_matches('/'));
        Some((channel::release_of(&channel::get(&address).await?, major, minor)?, redact(&address)))
    }

    async fn preflight(&self, snapshot: &Snapshot, hop: &Hop) -> Preflight {
        self.inspect(snapshot, hop, HopPosition::Next).await
    }

    async fn look_ahead(&self, snapshot: &Snapshot, later: &[Hop]) -> Preflight {
        let mut all = Preflight::default();
        for hop in later {
            all.join(self.inspect(snapshot, hop, HopPosition::Later).await);
        }
        all
    }

    async fn start(&self, task: &Task) -> anyhow::Result<()> {
        let (step, node, to) = (&task.step, task.step.host()?, target(&task.step)?);
        let KubeadmPayload { action, architecture } = KubeadmPayload::of(step)?;
        let uses_packages = matches!(task.stage, TaskKind::FetchAhead | TaskKind::Prepare | TaskKind::Act)
            && action != KubeadmAction::Snapshot;
        let files = match &self.artifacts {
            Some(directory) if uses_packages => packages::find(directory, to, &architecture)?,
            _ => Vec::new(),
        };
        let options: Vec<_> = files.iter().map(|file| format!("file={}", file.name)).collect();
        let (script, copied) = match task.stage {
            TaskKind::FetchAhead => (self.script("fetch-ahead", &node, to).args(options), files),
            TaskKind::Prepare => (self.script("fetch", &node, to).args(options), files),
            TaskKind::Act => (self.act(step, options)?, Vec::new()),
            TaskKind::Rollback => (self.script("rollback", &node, node.from.parse::<Version>()?), Vec::new()),
            TaskKind::Explain => (self.script("explain", &node, to), Vec::new()),
            other => bail!("the kubeadm driver has no stage {other:?}"),
        };
        self.ssh.start(&task.id, &node, &script, copied).await
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        self.ssh.poll(&task.id, &task.step.host()?, offset).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::testing::{cluster, hop};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    pub(super) fn driver(settings: KubeadmSettings) -> KubeadmDriver {
        let ssh = Ssh::new(Default::default(), None, "/nowhere".as_ref());
        KubeadmDriver { settings, artifacts: None, ssh, why: String::new() }
    }

    #[test]
    fn the_approval_shows_kubeadms_whole_command() {
        let driver =
            driver(toml::from_str("patches = '/etc/my patches'\napply-args = ['--etcd-upgrade=false']").unwrap());
        let snapshot = cluster(&[("cp1", "v1.33.4")]);
        let step = driver.steps(&snapshot, &hop(&snapshot, Some("v1.34.3"))).remove(1);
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
