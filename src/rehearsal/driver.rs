//! The simulated driver: its steps happen in the rehearsal cluster and nowhere else.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};

use super::shared::Shared;
use super::tasks::TaskRecord;
use crate::drivers::{
    About, Driver, Machines, NodeService, Progress, Step, Task, TaskKind, TaskState, cluster_step, node_steps,
};
use crate::model::{Node, Role, Snapshot, Text, Version};
use crate::plan::Hop;

pub struct SimulatedDriver(pub Shared);

#[async_trait::async_trait]
impl Driver for SimulatedDriver {
    fn about(&self, _: &Snapshot) -> About {
        let why = "this is a rehearsal: no machine is touched".into();
        About { name: "simulated".into(), why, tasks_are_shared: true, ..About::default() }
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        let hosted = snapshot.nodes.iter().all(|node| node.role() != Role::ControlPlane);
        let behind = hop.to.as_ref().zip(snapshot.server_version.as_ref()).is_some_and(|(to, api)| !api.reaches(to));
        let provider = (hosted && behind).then(|| cluster_step("control-plane", "upgrade the control plane", hop));
        provider.into_iter().chain(node_steps(snapshot, hop).into_iter().map(with_rollback)).collect()
    }

    fn commands(&self, step: &Step, _first: bool) -> Vec<String> {
        let place = step.node.as_ref().map_or("the control plane", |node| &node.name);
        vec![match &step.to {
            Some(to) => format!("(simulated) install {to} on {place} and restart it"),
            None => format!("(simulated) reboot {place}"),
        }]
    }

    fn machines(&self) -> Option<Arc<dyn Machines>> {
        Some(Arc::new(Self(self.0.clone())))
    }

    async fn start(&self, task: &Task) -> anyhow::Result<()> {
        self.0.act(|simulator| {
            if simulator.claim(&task.id) {
                simulator.perform(task.clone());
            }
        });
        Ok(())
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        Ok(match self.0.lock().tasks.get(&task.id) {
            None => Progress::new(TaskState::Unclaimed, Vec::new(), offset),
            Some(TaskRecord { state, lines }) => Progress {
                group: None,
                state: state.clone(),
                lines: lines.iter().skip(offset as usize).cloned().collect(),
                offset: lines.len() as u64,
            },
        })
    }
}

#[async_trait::async_trait]
impl Machines for SimulatedDriver {
    async fn shells(&self, node: &Node) -> anyhow::Result<Vec<Vec<String>>> {
        anyhow::bail!("a rehearsal has no machines. In a real run, this key logs in to {} over SSH", node.name())
    }

    fn journal(&self, node: &Node, service: NodeService) -> BoxStream<'static, anyhow::Result<Text>> {
        let (state, info) = (self.0.lock().state.clone(), &node.status.node_info);
        let mut lines = vec![match service {
            NodeService::Kubelet => format!("kubelet {} has started", info.kubelet_version),
            NodeService::Runtime => format!("{} has started", info.container_runtime_version),
        }];
        for (pod, failure) in state.pods_on(node.name()).filter_map(|pod| Some((pod, pod.failure(state.now)?))) {
            let pod = pod.metadata.key();
            lines.extend(match service {
                NodeService::Kubelet => {
                    Some(format!("error syncing pod {pod}: {}: {}", failure.reason, failure.message))
                }
                NodeService::Runtime => (failure.last_exit)
                    .map(|exit| format!("container {} of {pod} exited with {}", failure.container, exit.exit_code)),
            });
        }
        stream::iter(lines).map(|line| Ok(format!("(simulated) {line}").into())).boxed()
    }
}

fn with_rollback(step: Step) -> Step {
    let Some((node, to)) = step.node.as_ref().zip(step.to.as_ref()) else {
        return Step { no_rollback: "the version does not change".into(), ..step };
    };
    if node.role == Role::Worker || node.from.parse::<Version>().is_ok_and(|from| from.minor == to.minor) {
        Step { stages: vec![TaskKind::Rollback], ..step }
    } else {
        Step {
            no_rollback: "a control-plane node cannot go back a minor: restore the datastore's snapshot".into(),
            ..step
        }
    }
}
