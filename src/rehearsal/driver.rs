//! The simulated driver: its steps happen in the rehearsal cluster and nowhere else.

use std::time::Duration;

use super::world::{Shared, World};
use crate::drivers::{About, Driver, Progress, Stage, Step, Task, TaskState, cluster_step, node_steps};
use crate::model::{Role, Snapshot, Text, Version};
use crate::plan::Hop;

const INSTALL: Duration = Duration::from_millis(800);
const RESTART: Duration = Duration::from_millis(1600);

pub struct Simulated(pub Shared);

pub struct TaskRecord {
    pub state: TaskState,
    pub lines: Vec<Text>,
}

#[async_trait::async_trait]
impl Driver for Simulated {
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

    #[cfg(test)]
    async fn preflight(&self, _: &Snapshot, hop: &Hop) -> crate::drivers::Preflight {
        let mut findings = self.0.look().test.preflight.clone();
        findings.retain(|found| hop.nodes.iter().any(|node| found.objects.iter().any(|it| it.name == node.name)));
        crate::drivers::Preflight { findings, password_prompt: None }
    }

    async fn start(&self, task: &Task) -> anyhow::Result<()> {
        self.0.act(|world| {
            #[cfg(test)]
            world.test.starts.push(task.clone());
            if !world.tasks.contains_key(&task.id) {
                world.tasks.insert(task.id.clone(), TaskRecord { state: TaskState::Running, lines: Vec::new() });
                #[cfg(test)]
                if world.follow_script(task) {
                    return;
                }
                world.perform(task.clone());
            }
        });
        Ok(())
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        Ok(match self.0.look().tasks.get(&task.id) {
            None => Progress { state: TaskState::Unclaimed, lines: Vec::new(), offset },
            Some(TaskRecord { state, lines }) => Progress {
                state: state.clone(),
                lines: lines.iter().skip(offset as usize).cloned().collect(),
                offset: lines.len() as u64,
            },
        })
    }
}

fn with_rollback(step: Step) -> Step {
    let Some((node, to)) = step.node.as_ref().zip(step.to.as_ref()) else {
        return Step { no_rollback: "the version does not change".into(), ..step };
    };
    if node.role == Role::Worker || node.from.parse::<Version>().is_ok_and(|from| from.minor == to.minor) {
        Step { stages: vec![Stage::Rollback], ..step }
    } else {
        Step { no_rollback: "a server cannot go back a minor: restore the datastore's snapshot".into(), ..step }
    }
}

impl World {
    pub fn perform(&mut self, task: Task) {
        let Task { id, step, stage, .. } = task;
        let to = match (stage, &step.node) {
            (Stage::Act, _) => step.to,
            (Stage::Rollback, Some(node)) => node.from.parse().ok(),
            _ => return self.finish(&id, TaskState::Exited(0)),
        };
        self.say(&id, to.as_ref().map_or("rebooting".into(), |to| format!("installing {to}")));
        self.after(INSTALL, move |world| {
            if let Some(node) = &step.node {
                world.say(&id, format!("restarting {}", node.name));
                world.shut_down(&node.name);
            }
            world.after(RESTART, move |world| {
                match (&step.node, &to) {
                    (Some(node), to) => world.boot(&node.name, to.as_ref()),
                    (None, Some(to)) => world.set_api_version(to),
                    (None, None) => {}
                }
                world.say(&id, "done".into());
                world.finish(&id, TaskState::Exited(0));
            });
        });
    }

    pub fn say(&mut self, task: &Text, line: String) {
        if let Some(record) = self.tasks.get_mut(task) {
            record.lines.push(line.into());
        }
    }

    pub fn finish(&mut self, task: &Text, state: TaskState) {
        if let Some(record) = self.tasks.get_mut(task) {
            record.state = state;
        }
    }
}
