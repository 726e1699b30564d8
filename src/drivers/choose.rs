//! Picks the driver.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::bail;

use super::command::CommandDriver;
use super::follow::Follow;
use super::hooks::Hooked;
use super::k3s::{K3sDriver, Product};
use super::kops::KopsDriver;
use super::kubeadm::Kubeadm;
use super::local::LocalTasks;
use super::manual::ManualDriver;
use super::rke1::Rke1;
use super::ssh::Nodes;
use super::upgrade_plan::{self, UpgradePlans};
use super::{Driver, Settings};
use crate::cluster::Cluster;
use crate::model::{Distribution, Manager, Snapshot};

/// What `--driver` takes.
pub const DRIVERS: &[&str] = &["kubeadm", "k3s", "rke2", "plan", "kops", "rke1", "follow", "command", "manual"];

/// Drivers that only install a version, and so have nothing to do in a roll.
const INSTALLERS: &[&str] = &["kubeadm", "k3s", "rke2", "plan", "rke1", "follow"];

/// What a driver is made from.
pub struct Parts<'a> {
    pub cluster: &'a Cluster,
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub tasks: LocalTasks,
    pub nodes: Nodes,
    pub rolling: bool,
    /// For [`super::About::why`].
    pub why: String,
}

/// Picks the driver, with the settings' hooks joined to it. It does no IO. `tasks` is the private directory for the
/// files of tasks that run on this machine. `rolling` is set when the version does not change.
pub fn choose(
    cluster: &Cluster,
    snapshot: &Snapshot,
    settings: &Settings,
    tasks: PathBuf,
    rolling: bool,
) -> anyhow::Result<Arc<dyn Driver>> {
    let (name, why) = pick(snapshot, settings, rolling)?;
    let nodes = Nodes::new(settings.ssh.clone(), settings.ssh_config.clone(), &tasks);
    let tasks = LocalTasks::new(tasks);
    let parts = Parts { cluster, snapshot, settings, tasks: tasks.clone(), nodes: nodes.clone(), rolling, why };
    let driver = make(name, parts)?;
    // Even with no hooks: a step that is taken over may name some, and a bare driver would take them for the step
    // itself.
    Ok(Arc::new(Hooked { driver, hooks: settings.hooks.clone(), tasks, nodes }))
}

fn make(name: &str, parts: Parts) -> anyhow::Result<Arc<dyn Driver>> {
    Ok(match name {
        "k3s" => Arc::new(K3sDriver::new(Product::K3s, parts)?),
        "rke2" => Arc::new(K3sDriver::new(Product::Rke2, parts)?),
        "plan" => Arc::new(UpgradePlans::new(parts)?),
        "kops" => Arc::new(KopsDriver::new(parts)),
        "rke1" => Arc::new(Rke1::new(parts)),
        "follow" => Arc::new(Follow::new(parts.cluster)),
        "kubeadm" => Arc::new(Kubeadm::new(parts)),
        "command" => {
            let Parts { settings, tasks, why, rolling, .. } = parts;
            Arc::new(CommandDriver { line: settings.command.clone(), tasks, why, rolling })
        }
        _ => {
            let Parts { cluster, snapshot, why, rolling, .. } = parts;
            Arc::new(ManualDriver { cluster: cluster.clone(), distribution: Distribution::of(snapshot), why, rolling })
        }
    })
}

/// The driver's name, and why it is the one.
fn pick<'a>(snapshot: &Snapshot, settings: &'a Settings, rolling: bool) -> anyhow::Result<(&'a str, String)> {
    settings.check()?;
    let hooks_suffice = rolling && settings.hooks.do_work();
    Ok(match settings.driver.as_deref().filter(|name| !(rolling && INSTALLERS.contains(name))) {
        Some("command") if settings.command.is_none() && !hooks_suffice => {
            bail!("the command driver has nothing to run: give it --command LINE")
        }
        Some(name) => (name, "you asked for it".into()),
        None if settings.command.is_some() => ("command", "you gave a command".into()),
        None if hooks_suffice => ("command", "your hooks do this roll's work".into()),
        None if rolling => ("manual", "this roll has no command and no hook".into()),
        None => by_sight(snapshot, settings),
    })
}

fn by_sight(snapshot: &Snapshot, settings: &Settings) -> (&'static str, String) {
    if let Some(manager) = Manager::of(snapshot) {
        return ("follow", format!("{manager} upgrades this cluster"));
    }
    let means_ssh = settings.ssh_config.is_some() || settings.artifacts.is_some() || settings.ssh != Default::default();
    match Distribution::of(snapshot) {
        Distribution::K3os => ("plan", "k3OS is upgraded through its system-upgrade-controller".into()),
        Distribution::K3s | Distribution::Rke2
            if !means_ssh && upgrade_plan::is_installed(snapshot, &settings.plan) =>
        {
            ("plan", "the cluster has a system-upgrade-controller, and no SSH setting was given".into())
        }
        Distribution::K3s => ("k3s", "the nodes run k3s".into()),
        Distribution::Rke2 => ("rke2", "the nodes run RKE2".into()),
        Distribution::Kops => ("kops", "kOps made this cluster".into()),
        Distribution::Rke1 => ("rke1", "RKE1 made this cluster".into()),
        Distribution::Kubeadm => ("kubeadm", "kubeadm made this cluster".into()),
        Distribution::Unknown => ("manual", "nothing shows how this cluster was installed".into()),
        other => ("manual", format!("upkeel has no driver of its own for {other}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::testing::cluster;

    fn picked(settings: &str, rolling: bool) -> Result<String, String> {
        let settings: Settings = toml::from_str(settings).unwrap();
        let picked = pick(&cluster(&[("w1", "v1.33.4")]), &settings, rolling);
        picked.map(|(name, _)| name.into()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_command_needs_no_driver_and_its_driver_needs_a_command() {
        assert_eq!(picked("command = 'x'", false).unwrap(), "command");
        assert!(picked("driver = 'command'", false).unwrap_err().contains("--command"));
        assert!(picked("command = ''", false).unwrap_err().contains("empty"));
        assert!(picked("driver = 'ansible'", false).unwrap_err().contains("manual"));
    }

    #[test]
    fn hooks_alone_make_a_roll_and_no_upgrade() {
        assert_eq!(picked("hooks.after-drain = 'x'", true).unwrap(), "command");
        assert_eq!(picked("hooks.after-drain = 'x'", false).unwrap(), "manual");
        assert_eq!(picked("hooks.verify = 'x'", true).unwrap(), "manual");
    }
}
