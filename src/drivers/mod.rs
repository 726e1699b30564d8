//! The list of drivers: their names, their sections of the config, and how each is made. A driver gives a hop's steps
//! and performs them.

mod api_progress;
mod artifacts;
mod channel;
mod choose;
mod driver;
mod hooks;
mod local;
mod machines;
mod output;
mod program;
mod script;
mod shared;
mod ssh;
mod step;
mod steps;
#[cfg(test)]
mod testing;

mod command;
mod follow;
mod k3s;
mod kops;
mod kubeadm;
mod manual;
mod rke1;
mod upgrade_controller;

pub use choose::{DriverHandle, choose, replaces_nodes};
pub use driver::{About, Driver, Postponed, Preflight};
pub use machines::{Machines, NodeService};
pub use script::quote;
pub use step::*;
pub use steps::{cluster_step, node_steps};

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::bail;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use self::driver::DriverInputs;
use self::shared::{NO_SNAPSHOT, blocker, locked, short_digest};
use crate::model::{Distribution, Snapshot, Text, UpgradeOwner};

/// What `--driver` takes. The flag's value is also the name in the config and in a run's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(into = "Text", try_from = "Text")]
pub enum DriverKind {
    Kubeadm,
    K3s,
    Rke2,
    #[value(name = "plan")]
    UpgradeController,
    Kops,
    Rke1,
    Follow,
    Command,
    Manual,
}

impl DriverKind {
    fn make(self, inputs: DriverInputs, settings: &Settings) -> anyhow::Result<Arc<dyn Driver>> {
        Ok(match self {
            Self::Kubeadm => Arc::new(kubeadm::KubeadmDriver::new(inputs, &settings.kubeadm)),
            Self::K3s => Arc::new(k3s::K3sDriver::new(k3s::Product::K3s, inputs, &settings.k3s)?),
            Self::Rke2 => Arc::new(k3s::K3sDriver::new(k3s::Product::Rke2, inputs, &settings.rke2)?),
            Self::UpgradeController => {
                let Settings { plan, k3s, rke2, .. } = settings;
                Arc::new(upgrade_controller::UpgradeControllerDriver::new(inputs, plan, k3s, rke2)?)
            }
            Self::Kops => Arc::new(kops::KopsDriver::new(inputs, &settings.kops)),
            Self::Rke1 => Arc::new(rke1::Rke1Driver::new(inputs, &settings.rke1)),
            Self::Follow => Arc::new(follow::FollowDriver::new(inputs)),
            Self::Command => Arc::new(command::CommandDriver::new(inputs, settings.command.clone())),
            Self::Manual => Arc::new(manual::ManualDriver::new(inputs)),
        })
    }

    /// One that only installs a version has nothing to do in a roll.
    fn can_roll(self) -> bool {
        match self {
            Self::Kops | Self::Command | Self::Manual => true,
            Self::Kubeadm | Self::K3s | Self::Rke2 | Self::UpgradeController | Self::Rke1 | Self::Follow => false,
        }
    }

    fn uses_ssh(self) -> bool {
        match self {
            Self::Kubeadm | Self::K3s | Self::Rke2 => true,
            Self::UpgradeController | Self::Kops | Self::Rke1 | Self::Follow | Self::Command | Self::Manual => false,
        }
    }

    /// Whether its run makes new machines in place of the old. The checks are told the same.
    fn replaces_nodes(self, snapshot: &Snapshot, rolling: bool) -> bool {
        match self {
            Self::Kops => true,
            Self::Follow => snapshot.is_upgraded_by_replacement(),
            // It shows the installer's own commands, and has none for a provider's machines.
            Self::Manual => {
                let traits = Distribution::of(snapshot).traits();
                !rolling && traits.replaces_nodes && !traits.provider_managed
            }
            Self::Kubeadm | Self::K3s | Self::Rke2 | Self::UpgradeController | Self::Rke1 | Self::Command => false,
        }
    }

    /// The driver for an upgrade that names none, and why it is the one.
    fn detect(snapshot: &Snapshot, settings: &Settings) -> (Self, String) {
        if let Some(manager) = UpgradeOwner::of(snapshot) {
            return (Self::Follow, format!("{manager} upgrades this cluster"));
        }
        let means_ssh =
            settings.ssh_config.is_some() || settings.artifacts.is_some() || settings.ssh != Default::default();
        let (kind, why) = match Distribution::of(snapshot) {
            Distribution::K3os => (Self::UpgradeController, "k3OS is upgraded through its system-upgrade-controller"),
            Distribution::K3s | Distribution::Rke2
                if !means_ssh && upgrade_controller::is_installed(snapshot, &settings.plan) =>
            {
                (Self::UpgradeController, "the cluster has a system-upgrade-controller, and no SSH setting was given")
            }
            Distribution::K3s => (Self::K3s, "the nodes run k3s"),
            Distribution::Rke2 => (Self::Rke2, "the nodes run RKE2"),
            Distribution::Kops => (Self::Kops, "kOps made this cluster"),
            Distribution::Rke1 => (Self::Rke1, "RKE1 made this cluster"),
            Distribution::Kubeadm => (Self::Kubeadm, "kubeadm made this cluster"),
            Distribution::Unknown => (Self::Manual, "nothing shows how this cluster was installed"),
            other @ (Distribution::Talos
            | Distribution::K0s
            | Distribution::OpenShift
            | Distribution::Eks
            | Distribution::Gke
            | Distribution::Aks) => return (Self::Manual, format!("upkeel has no driver of its own for {other}")),
        };
        (kind, why.into())
    }
}

impl From<DriverKind> for Text {
    fn from(kind: DriverKind) -> Self {
        kind.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }
}

impl TryFrom<Text> for DriverKind {
    type Error = String;

    fn try_from(name: Text) -> Result<Self, String> {
        Self::from_str(&name, false).map_err(|_| {
            let known: Vec<String> = Self::value_variants().iter().map(|kind| Text::from(*kind).to_string()).collect();
            format!("there is no driver `{name}`: choose from {}", known.join(", "))
        })
    }
}

/// `[drivers]` in the config, with the flags that belong to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// `--driver`.
    pub driver: Option<DriverKind>,
    /// `--command`.
    pub command: Option<String>,
    pub ssh_config: Option<PathBuf>,
    pub artifacts: Option<PathBuf>,
    pub ssh: ssh::SshSettings,
    pub kubeadm: kubeadm::KubeadmSettings,
    pub hooks: hooks::Hooks,
    pub k3s: k3s::K3sSettings,
    pub rke2: k3s::K3sSettings,
    pub plan: upgrade_controller::PlanSettings,
    pub kops: kops::KopsSettings,
    pub rke1: rke1::Rke1Settings,
}

impl Settings {
    /// What is wrong whatever the cluster.
    pub fn check(&self) -> anyhow::Result<()> {
        if self.command.as_ref().is_some_and(|line| line.trim().is_empty()) {
            bail!("the command is empty: give --command the line to run for each node");
        }
        self.kubeadm.check()
    }

    /// The settings that name a file or directory on this machine.
    pub fn local_paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        // No `..`, so that a new section does not compile until its paths have been thought of.
        let Self {
            ssh_config,
            artifacts,
            kops,
            rke1,
            driver: _,
            command: _,
            ssh: _,
            kubeadm: _,
            hooks: _,
            k3s: _,
            rke2: _,
            plan: _,
        } = self;
        [ssh_config, artifacts, &mut kops.terraform, &mut rke1.cluster_file].into_iter().flatten()
    }
}
