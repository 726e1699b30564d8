//! `[drivers]` in the config, with the flags that belong to it.

use std::path::PathBuf;

use anyhow::bail;

use super::{DRIVERS, hooks, k3s, kops, kubeadm, rke1, ssh, upgrade_plan};
use crate::model::Text;

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// `--driver`.
    pub driver: Option<String>,
    /// `--command`.
    pub command: Option<String>,
    pub ssh_config: Option<PathBuf>,
    pub artifacts: Option<PathBuf>,
    pub ssh: ssh::SshSettings,
    pub kubeadm: kubeadm::KubeadmSettings,
    pub hooks: hooks::Hooks,
    pub k3s: k3s::Settings,
    pub rke2: k3s::Settings,
    pub plan: upgrade_plan::Settings,
    pub kops: kops::Settings,
    pub rke1: rke1::Settings,
}

impl Settings {
    /// What is wrong whatever the cluster.
    pub fn check(&self) -> anyhow::Result<()> {
        if let Some(name) = self.driver.as_deref().filter(|name| !DRIVERS.contains(name)) {
            bail!("there is no driver `{}`: choose from {}", Text::new(name), DRIVERS.join(", "));
        }
        if self.command.as_ref().is_some_and(|line| line.trim().is_empty()) {
            bail!("the command is empty: give --command the line to run for each node");
        }
        self.kubeadm.check()
    }
}
