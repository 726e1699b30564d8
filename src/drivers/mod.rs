//! A hop's steps and how to perform them, with a file for each driver.

mod artifacts;
mod channel;
mod choose;
mod command;
mod follow;
mod hooks;
mod k3s;
mod kops;
mod kubeadm;
mod local;
mod manual;
mod narration;
mod output;
mod program;
mod rke1;
mod script;
mod settings;
mod ssh;
mod step;
mod steps;
#[cfg(test)]
mod testing;
mod upgrade_plan;

pub use choose::{DRIVERS, choose};
pub use settings::Settings;
pub use step::*;
pub use steps::{cluster_step, node_steps};

use std::sync::{Mutex, MutexGuard, PoisonError};

use sha2::{Digest, Sha256};

use crate::checks::{Finding, Fix, Id, Severity};
use crate::cluster::Permission;
use crate::model::{Snapshot, Target, Text, Version};
use crate::plan::Hop;

/// The caveat of a driver that saves nothing first.
const NO_SNAPSHOT: &str = "upkeel takes no datastore snapshot here: take one yourself before arming";

/// What the plan screen says of a driver.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct About {
    pub name: Text,
    /// Why it was picked.
    pub why: String,
    /// What arming accepts: that no datastore snapshot is taken, that the driver has met only stand-ins.
    pub caveats: Vec<String>,
    /// Permissions that it needs beside the run's own.
    pub permissions: Vec<Permission>,
    /// Whether a task that one operator started can be found from another's machine.
    pub tasks_are_shared: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preflight {
    pub findings: Vec<Finding>,
    /// Set when a sudo password is needed, to the question to ask. Give it, then run the preflight again.
    pub asks: Option<String>,
}

impl Preflight {
    /// Adds what another look found, unless this one has said it already.
    pub fn join(&mut self, other: Self) {
        for finding in other.findings {
            if !self.findings.iter().any(|known| known.id == finding.id && known.title == finding.title) {
                self.findings.push(finding);
            }
        }
        self.asks = self.asks.take().or(other.asks);
    }
}

fn blocker(id: Id, title: impl Into<String>, evidence: impl IntoIterator<Item = String>, fix: Fix) -> Finding {
    Finding { evidence: evidence.into_iter().collect(), fix, ..Finding::new(id, Severity::Blocker, title) }
}

/// Nothing that the drivers keep under a lock is left half changed by a panic.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Twelve hex digits that stand for `text` in a name of limited length.
fn short_digest(text: &str) -> String {
    Sha256::digest(text).iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}

#[async_trait::async_trait]
pub trait Driver: Send + Sync {
    fn about(&self, snapshot: &Snapshot) -> About;

    /// The steps that are left of a hop, in order. It does no IO, and is asked again before each step;
    /// the engine passes over ids that it has done.
    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step>;

    /// What the step will run, for the approval prompt.
    fn commands(&self, step: &Step, first: bool) -> Vec<String>;

    /// The latest patch of a minor by the distribution's channel, and that channel's name, where it answers.
    async fn resolve(&self, _snapshot: &Snapshot, _target: &Target) -> Option<(Version, String)> {
        None
    }

    /// Looks at every node of the hop, and changes nothing.
    async fn preflight(&self, _snapshot: &Snapshot, _hop: &Hop) -> Preflight {
        Preflight::default()
    }

    /// What can be known now of the hops after the first: whether their releases can be had, and the settings that they
    /// refuse. It changes nothing. Each still gets its own preflight when its turn comes.
    async fn look_ahead(&self, _snapshot: &Snapshot, _later: &[Hop]) -> Preflight {
        Preflight::default()
    }

    /// The machines that it logs in to, if it does.
    fn ssh(&self) -> Option<&ssh::Nodes> {
        None
    }

    /// Logs in to this step's machine, to learn whether it wants a password and whether it is the node at all.
    async fn greet(&self, snapshot: &Snapshot, step: &Step) -> Preflight {
        let (Some(nodes), Ok(host)) = (self.ssh(), step.host()) else { return Preflight::default() };
        nodes.preflight(snapshot, vec![(host, script::Script::new("greeting", &[]))]).await.0.into()
    }

    /// The answer to [`Preflight::asks`]. It is kept only in memory.
    fn give_password(&self, password: String) {
        if let Some(nodes) = self.ssh() {
            nodes.give_password(password);
        }
    }

    /// Claims the task's id and starts it so that it outlives upkeel. An id already claimed is left alone.
    async fn start(&self, task: &Task) -> anyhow::Result<()>;

    /// An error means that the task could not be reached just now, as during a reboot, and says nothing of its fate.
    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress>;
}
