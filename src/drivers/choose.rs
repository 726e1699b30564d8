//! Picks the driver, and joins the hooks and SSH to it.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::bail;

use super::hooks::WithHooks;
use super::local::LocalTasks;
use super::ssh::Ssh;
use super::{Driver, DriverInputs, DriverKind, Settings};
use crate::cluster::Cluster;
use crate::model::Snapshot;

/// A driver, with the SSH logins that it and its hooks share.
#[derive(Clone)]
pub struct DriverHandle {
    driver: Arc<dyn Driver>,
    /// `None` if neither logs in to a node.
    pub ssh: Option<Ssh>,
}

impl DriverHandle {
    pub fn without_ssh(driver: Arc<dyn Driver>) -> Self {
        Self { driver, ssh: None }
    }
}

impl Deref for DriverHandle {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        &*self.driver
    }
}

/// Picks the driver, with the settings' hooks joined to it. It does no IO. `tasks` is the private directory for the
/// files of tasks that run on this machine. `rolling` is set when the version does not change.
pub fn choose(
    cluster: &Cluster,
    snapshot: &Snapshot,
    settings: &Settings,
    tasks: PathBuf,
    rolling: bool,
) -> anyhow::Result<DriverHandle> {
    let (kind, why) = pick(snapshot, settings, rolling)?;
    let ssh = Ssh::new(settings.ssh.clone(), settings.ssh_config.clone(), &tasks);
    let tasks = LocalTasks::new(tasks);
    let artifacts = settings.artifacts.as_deref();
    let inputs = DriverInputs { cluster, snapshot, artifacts, tasks: tasks.clone(), ssh: ssh.clone(), rolling, why };
    let driver = kind.make(inputs, settings)?;
    // Even with no hooks: a step that is taken over may name some, and a bare driver would take them for the step
    // itself.
    let driver = Arc::new(WithHooks { driver, hooks: settings.hooks.clone(), tasks, ssh: ssh.clone() });
    let logs_in = kind.uses_ssh() || settings.hooks.on_nodes().next().is_some();
    Ok(DriverHandle { driver, ssh: logs_in.then_some(ssh) })
}

/// Whether the driver that [`choose`] picks makes new machines in place of the old.
pub fn replaces_nodes(snapshot: &Snapshot, settings: &Settings, rolling: bool) -> bool {
    pick(snapshot, settings, rolling).is_ok_and(|(kind, _)| kind.replaces_nodes(snapshot, rolling))
}

/// The driver, and why it is the one.
fn pick(snapshot: &Snapshot, settings: &Settings, rolling: bool) -> anyhow::Result<(DriverKind, String)> {
    settings.check()?;
    let hooks_suffice = rolling && settings.hooks.do_work();
    Ok(match settings.driver.filter(|kind| !rolling || kind.can_roll()) {
        Some(DriverKind::Command) if settings.command.is_none() && !hooks_suffice => {
            bail!("the command driver has nothing to run: give it --command LINE")
        }
        Some(kind) => (kind, "you asked for it".into()),
        None if settings.command.is_some() => (DriverKind::Command, "you gave a command".into()),
        None if hooks_suffice => (DriverKind::Command, "your hooks do this roll's work".into()),
        None if rolling => (DriverKind::Manual, "this roll has no command and no hook".into()),
        None => DriverKind::detect(snapshot, settings),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::testing::cluster;
    use crate::model::Text;

    fn picked(settings: &str, rolling: bool) -> Result<String, String> {
        let settings: Settings = toml::from_str(settings).map_err(|error| error.message().to_owned())?;
        let picked = pick(&cluster(&[("w1", "v1.33.4")]), &settings, rolling);
        picked.map(|(kind, _)| Text::from(kind).to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_command_needs_no_driver_and_its_driver_needs_a_command() {
        assert_eq!(picked("command = 'x'", false).unwrap(), "command");
        assert!(picked("driver = 'command'", false).unwrap_err().contains("--command"));
        assert!(picked("command = ''", false).unwrap_err().contains("empty"));
        assert!(picked("driver = 'ansible'", false).unwrap_err().contains("manual"));
    }

    #[test]
    fn every_released_name_picks_its_own_driver_and_is_stored_as_typed() {
        for name in ["kubeadm", "k3s", "rke2", "plan", "kops", "rke1", "follow", "command", "manual"] {
            let text = format!("driver = '{name}'\ncommand = 'x'");
            assert_eq!(picked(&text, false).unwrap(), name);
            assert_eq!(serde_json::json!(toml::from_str::<Settings>(&text).unwrap())["driver"], name);
        }
    }

    #[test]
    fn hooks_alone_make_a_roll_and_no_upgrade() {
        assert_eq!(picked("hooks.after-drain = 'x'", true).unwrap(), "command");
        assert_eq!(picked("hooks.after-drain = 'x'", false).unwrap(), "manual");
        assert_eq!(picked("hooks.verify = 'x'", true).unwrap(), "manual");
    }
}
