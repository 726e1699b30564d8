//! The operator's own command line, run on this machine once for each node.

use super::local::{LocalCommand, LocalTasks};
use super::script::quote;
use super::steps::node_steps;
use super::{About, Driver, DriverInputs, DriverKind, NO_SNAPSHOT, Progress, Step, Task, TaskState};
use crate::model::{Snapshot, Text};
use crate::plan::Hop;

pub struct CommandDriver {
    /// `None` in a roll whose hooks do all the work.
    pub line: Option<String>,
    pub tasks: LocalTasks,
    pub why: String,
    pub rolling: bool,
}

impl CommandDriver {
    pub fn new(DriverInputs { tasks, why, rolling, .. }: DriverInputs, line: Option<String>) -> Self {
        Self { line, tasks, why, rolling }
    }
}

/// `sh -c LINE`, with the step's values in its environment and nowhere else.
pub fn job(line: &str, task: &Task) -> LocalCommand {
    LocalCommand {
        argv: ["sh", "-c", line].map(String::from).into(),
        env: task.step.environment(task.first),
        directory: None,
    }
}

#[async_trait::async_trait]
impl Driver for CommandDriver {
    fn about(&self, _: &Snapshot) -> About {
        About {
            name: if self.line.is_some() { DriverKind::Command.into() } else { "hooks".into() },
            why: self.why.clone(),
            caveats: if self.rolling { Vec::new() } else { vec![NO_SNAPSHOT.into()] },
            ..About::default()
        }
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        let no_rollback = Text::new("upkeel does not know how to undo your command: undo it by hand, then check again");
        node_steps(snapshot, hop).into_iter().map(|step| Step { no_rollback: no_rollback.clone(), ..step }).collect()
    }

    fn commands(&self, step: &Step, first: bool) -> Vec<String> {
        let Some(line) = &self.line else { return Vec::new() };
        let values: Vec<_> =
            step.environment(first).iter().map(|(name, value)| format!("{name}={}", quote(value))).collect();
        vec![Text::redacted(line).to_string(), format!("with {}", values.join(" "))]
    }

    async fn start(&self, task: &Task) -> anyhow::Result<()> {
        match &self.line {
            Some(line) => self.tasks.start(&task.id, &job(line, task)).await,
            None => Ok(()),
        }
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        match &self.line {
            Some(_) => self.tasks.poll(&task.id, offset),
            None => Ok(Progress::with_whole_output(TaskState::Exited(0), [], offset)),
        }
    }
}
