//! `[drivers.kubeadm]`.

use anyhow::bail;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct KubeadmSettings {
    /// A mirror of the package repository, with `{minor}` where `1.34` goes.
    pub repository: Option<String>,
    /// A directory on the nodes, for kubeadm's `--patches`.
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
        Self {
            repository: None,
            patches: None,
            apply_args: Vec::new(),
            node_args: Vec::new(),
            channel: "https://dl.k8s.io/release".into(),
            snapshot: true,
        }
    }
}

impl KubeadmSettings {
    pub fn check(&self) -> anyhow::Result<()> {
        if self.repository.as_ref().is_some_and(|address| !address.contains("{minor}") || address.contains(' ')) {
            bail!(
                "kubeadm's `repository` must be one address with {{minor}} in it, as in https://mirror/v{{minor}}/deb"
            );
        }
        if self.patches.as_ref().is_some_and(|directory| !directory.starts_with('/')) {
            bail!("kubeadm's `patches` is a directory on the nodes, so its path must begin with /");
        }
        Ok(())
    }
}
