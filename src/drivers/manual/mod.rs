//! Shows the operator what to run on each node, and waits until the node reports the change.

mod instructions;
mod payload;

use self::instructions::instructions;
use self::payload::ManualPayload;
use super::k3s::arch_of;
use super::kops::shared_label;
use super::script::quote;
use super::steps::node_steps;
use super::{About, Driver, DriverInputs, DriverKind, NO_SNAPSHOT, Progress, Proof, Step, Task, TaskState};
use crate::cluster::Cluster;
use crate::model::{Distribution, Snapshot};
use crate::plan::Hop;

const UNTRIED: &str = "The commands that this driver shows have never been run on a real node: read them first";

pub struct ManualDriver {
    cluster: Cluster,
    distribution: Distribution,
    why: String,
    rolling: bool,
    replaces_nodes: bool,
}

impl ManualDriver {
    pub fn new(DriverInputs { cluster, snapshot, why, rolling, .. }: DriverInputs) -> Self {
        let replaces_nodes = DriverKind::Manual.replaces_nodes(snapshot, rolling);
        Self { cluster: cluster.clone(), distribution: Distribution::of(snapshot), why, rolling, replaces_nodes }
    }
}

#[async_trait::async_trait]
impl Driver for ManualDriver {
    fn about(&self, _: &Snapshot) -> About {
        About {
            name: DriverKind::Manual.into(),
            why: self.why.clone(),
            caveats: if self.rolling { Vec::new() } else { vec![NO_SNAPSHOT.into(), UNTRIED.into()] },
            tasks_are_shared: true,
            ..About::default()
        }
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        let noted = |mut step: Step| {
            let node = snapshot.node(&step.node.as_ref()?.name)?;
            if let Some((label, value)) = shared_label(node).filter(|_| self.replaces_nodes) {
                step.proof = Proof::Replacement { label, value };
            }
            step.no_rollback = "the step was yours: undo it by hand, then check again".into();
            let info = &node.status.node_info;
            let payload = ManualPayload {
                uid: node.metadata.uid.clone(),
                boot_id: info.boot_id.clone(),
                os: info.os_image.clone(),
                architecture: arch_of(node).into(),
            };
            Some(step.with_payload(&payload))
        };
        node_steps(snapshot, hop).into_iter().filter_map(noted).collect()
    }

    fn commands(&self, step: &Step, first: bool) -> Vec<String> {
        match (&step.node, &step.to) {
            (Some(node), Some(to)) => instructions(self.distribution, step, node, to, first),
            (Some(node), None) => vec![format!("# on {}, do its work, then:", quote(&node.name)), "sudo reboot".into()],
            (None, _) => Vec::new(),
        }
    }

    async fn start(&self, _: &Task) -> anyhow::Result<()> {
        Ok(())
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        let state = state(&self.cluster.snapshot(), &task.step)?;
        Ok(Progress::with_whole_output(state, self.commands(&task.step, task.first), offset))
    }
}

fn state(snapshot: &Snapshot, step: &Step) -> anyhow::Result<TaskState> {
    let name = step.host()?.name;
    let node = snapshot.node(&name);
    let before = ManualPayload::of(step);
    let is_new = node.is_some_and(|node| node.metadata.uid != before.uid);
    let (done, awaited) = match (&step.proof, &step.to) {
        (Proof::Replacement { .. }, _) => {
            (is_new || (node.is_none() && snapshot.nodes.is_complete()), format!("you to replace {name}"))
        }
        (_, Some(to)) => {
            (node.is_some_and(|node| node.is_at(to)), format!("you to upgrade {name}, until it reports {to}"))
        }
        (_, None) => (
            is_new || node.is_some_and(|node| node.status.node_info.boot_id != before.boot_id),
            format!("you to restart {name}"),
        ),
    };
    Ok(if done { TaskState::Exited(0) } else { TaskState::WaitingFor(awaited.into()) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::testing::{cluster, hop, stored_with};

    fn step(snapshot: &Snapshot, to: Option<&str>) -> Step {
        node_steps(snapshot, &hop(snapshot, to)).remove(0)
    }

    #[test]
    fn it_waits_until_the_node_reports_the_target() {
        let step = step(&cluster(&[("w1", "v1.33.4")]), Some("v1.34.3"));
        assert!(matches!(state(&cluster(&[("w1", "v1.34.1")]), &step).unwrap(), TaskState::WaitingFor(_)));
        assert!(matches!(state(&cluster(&[]), &step).unwrap(), TaskState::WaitingFor(_)));
        assert_eq!(state(&cluster(&[("w1", "v1.34.3")]), &step).unwrap(), TaskState::Exited(0));
    }

    #[test]
    fn a_roll_waits_for_another_boot() {
        let snapshot = cluster(&[("w1", "v1.33.4")]);
        let step = step(&snapshot, None);
        assert!(matches!(state(&snapshot, &step).unwrap(), TaskState::WaitingFor(_)));
        let rebooted = stored_with(&step, serde_json::json!({"boot-id": "earlier"}));
        assert_eq!(state(&snapshot, &rebooted).unwrap(), TaskState::Exited(0));
    }
}
