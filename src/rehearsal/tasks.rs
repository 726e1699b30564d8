//! What a step's task does in the rehearsal cluster, and what it prints.

use std::time::Duration;

use super::simulator::Simulator;
use crate::drivers::{Task, TaskKind, TaskState};
use crate::model::Text;

const INSTALL: Duration = Duration::from_millis(800);
const RESTART: Duration = Duration::from_millis(1600);

pub struct TaskRecord {
    pub state: TaskState,
    pub lines: Vec<Text>,
}

impl Simulator {
    /// Returns whether the id was still free.
    pub fn claim(&mut self, task: &Text) -> bool {
        let is_free = !self.tasks.contains_key(task);
        self.tasks.entry(task.clone()).or_insert(TaskRecord { state: TaskState::Running, lines: Vec::new() });
        is_free
    }

    pub fn perform(&mut self, task: Task) {
        let Task { id, step, stage, .. } = task;
        let to = match (stage, &step.node) {
            (TaskKind::Act, _) => step.to,
            (TaskKind::Rollback, Some(node)) => node.from.parse().ok(),
            _ => return self.finish(&id, TaskState::Exited(0)),
        };
        self.say(&id, to.as_ref().map_or("rebooting".into(), |to| format!("installing {to}")));
        self.after(INSTALL, move |simulator| {
            if let Some(node) = &step.node {
                simulator.say(&id, format!("restarting {}", node.name));
                simulator.shut_down(&node.name);
            }
            simulator.after(RESTART, move |simulator| {
                match (&step.node, &to) {
                    (Some(node), to) => simulator.boot(&node.name, to.as_ref()),
                    (None, Some(to)) => simulator.set_api_version(to),
                    (None, None) => {}
                }
                simulator.say(&id, "done".into());
                simulator.finish(&id, TaskState::Exited(0));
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
