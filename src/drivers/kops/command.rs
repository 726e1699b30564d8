//! The `kops` command lines, and what its answers say.

use std::path::Path;

use anyhow::Context;
use serde::Deserialize;

use super::Settings;
use crate::drivers::program::ask;
use crate::model::{Text, Version};

/// `kops`, with the cluster's name and state store.
#[derive(Clone, Debug)]
pub struct Kops {
    pub prefix: Vec<String>,
    pub name: String,
}

/// Which part of the cloud's resources an update brings into line with the spec.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    ControlPlane,
    Everything,
    /// Everything, and deletes what only the old nodes needed.
    Prune,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Instance {
    pub node_name: Text,
    /// `UpToDate`, `NeedsUpdate` or `Detached`.
    pub status: Text,
}

impl Kops {
    /// kOps names a kubeconfig's context after its cluster, so that is the last resort.
    pub fn new(settings: &Settings, context: &str) -> Self {
        let from_environment = || std::env::var("KOPS_CLUSTER_NAME").ok().filter(|name| !name.is_empty());
        let name = settings.name.clone().or_else(from_environment).unwrap_or_else(|| context.into());
        let mut prefix = vec![settings.program.clone(), format!("--name={name}")];
        prefix.extend(settings.state.iter().map(|state| format!("--state={state}")));
        Self { prefix, name }
    }

    pub fn with(&self, args: &[&str]) -> Vec<String> {
        self.prefix.iter().cloned().chain(args.iter().map(|arg| (*arg).into())).collect()
    }

    /// Left to itself, an update rewrites the operator's kubeconfig, and leaves the credentials out of it.
    pub fn update(&self, scope: Scope, apply: bool) -> Vec<String> {
        let mut argv = self.with(&["update", "cluster", "--create-kube-config=false"]);
        match scope {
            Scope::ControlPlane => argv.push("--instance-group-roles=control-plane,apiserver".into()),
            Scope::Everything => {}
            Scope::Prune => argv.push("--prune".into()),
        }
        argv.extend(apply.then(|| "--yes".into()));
        argv
    }

    /// Never narrowed to some groups: Terraform would destroy those that the files left out.
    pub fn write_terraform(&self, folder: &Path) -> Vec<String> {
        let out = format!("--out={}", folder.display());
        self.with(&["update", "cluster", "--create-kube-config=false", "--target=terraform", &out])
    }

    /// The replacement, if there can be one ahead of time, is up by now.
    pub fn delete_instance(&self, node: &str) -> Vec<String> {
        self.with(&["delete", "instance", node, "--yes", "--surge=false"])
    }

    pub async fn version(&self) -> anyhow::Result<Version> {
        let said = ask(&self.with(&["version", "--short"])).await?;
        (said.split_whitespace().find_map(|word| word.parse().ok()))
            .with_context(|| format!("`kops version --short` printed no version: {}", Text::redacted(&said)))
    }

    /// `spec.kubernetesVersion` as written, which may be a URL.
    pub async fn spec_version(&self) -> anyhow::Result<Text> {
        let said = ask(&self.with(&["get", "cluster", "-o", "json"])).await?;
        let cluster: serde_json::Value = serde_json::from_str(&said).context("`kops get cluster` printed no JSON")?;
        Ok(cluster["spec"]["kubernetesVersion"].as_str().unwrap_or_default().into())
    }

    pub async fn instances(&self) -> anyhow::Result<Vec<Instance>> {
        let said = ask(&self.with(&["get", "instances", "-o", "json"])).await?;
        serde_json::from_str(&said).context("`kops get instances` printed no list")
    }
}
