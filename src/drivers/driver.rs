//! What a driver must do, and what it is made from.

use std::path::Path;
use std::sync::Arc;

use super::local::LocalTasks;
use super::machines::Machines;
use super::ssh::Ssh;
use super::step::{Progress, Step, Task};
use crate::checks::Finding;
use crate::cluster::{Cluster, Permission};
use crate::model::{Snapshot, Target, Text, Version};
use crate::plan::Hop;

/// What every driver is given, beside its own section of the config.
pub struct DriverInputs<'a> {
    pub cluster: &'a Cluster,
    pub snapshot: &'a Snapshot,
    /// `--artifacts`.
    pub artifacts: Option<&'a Path>,
    pub tasks: LocalTasks,
    pub ssh: Ssh,
    /// Set when the version does not change.
    pub rolling: bool,
    /// For [`About::why`].
    pub why: String,
}

/// The answer of [`Driver::start`] when making way for the task took so long that the gate's verdict and the Lease are
/// stale. Nothing has begun and nothing is wrong: the run renews both, and asks again. It says what was in the way.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Postponed(pub &'static str);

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
    pub password_prompt: Option<String>,
}

impl Preflight {
    /// Adds what another look found, unless this one has said it already.
    pub fn join(&mut self, other: Self) {
        for finding in other.findings {
            if !self.findings.iter().any(|known| known.id == finding.id && known.title == finding.title) {
                self.findings.push(finding);
            }
        }
        self.password_prompt = self.password_prompt.take().or(other.password_prompt);
    }
}

#[async_trait::async_trait]
pub trait Driver: Send + Sync {
    fn about(&self, snapshot: &Snapshot) -> About;

    /// The steps that are left of a hop, in order. It does no IO, and is asked again before each step;
    /// the engine skips ids that it has done.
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

    /// The operator's own way to the nodes. Every real driver is given that of its SSH settings.
    fn machines(&self) -> Option<Arc<dyn Machines>> {
        None
    }

    /// Claims the task's id and starts it so that it outlives upkeel. An id already claimed is left alone.
    async fn start(&self, task: &Task) -> anyhow::Result<()>;

    /// An error means that the task could not be reached just now, as during a reboot, and says nothing of its fate.
    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress>;
}
