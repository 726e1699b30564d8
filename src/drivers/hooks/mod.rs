//! The operator's hooks, joined to any driver.

mod settings;

pub use settings::Hooks;

use std::sync::Arc;

use anyhow::Context;

use self::settings::{Hook, RunsOn};
use super::local::LocalTasks;
use super::script::{Script, quote};
use super::ssh::Ssh;
use super::{
    About, Driver, HookPoint, Preflight, Progress, Step, StepNode, Task, TaskKind, TaskState, blocker, command,
};
use crate::checks::{Finding, Fix, Id, Severity};
use crate::model::text::some_of;
use crate::model::{Snapshot, Target, Text, Version};
use crate::plan::Hop;

const ON_NODE: Script = Script::new("hook.sh", &[include_str!("../../../assets/scripts/hook.sh")]);

pub struct WithHooks {
    pub driver: Arc<dyn Driver>,
    pub hooks: Hooks,
    pub tasks: LocalTasks,
    pub ssh: Ssh,
}

impl WithHooks {
    fn hook(&self, task: &Task) -> anyhow::Result<Option<&Hook>> {
        let TaskKind::Hook(point) = task.stage else { return Ok(None) };
        let found = self.hooks.all().find(|(at, _)| *at == point);
        Ok(Some(found.with_context(|| format!("this run has a {point} hook, and the config has none"))?.1))
    }

    fn shown(&self, point: HookPoint, hook: &Hook, node: Option<&StepNode>) -> String {
        let line = Text::redacted(&hook.run);
        match node.filter(|_| hook.on == RunsOn::Node) {
            Some(node) => format!("{point} hook: {} sh -c {}", self.ssh.shown_login(node), quote(&line)),
            None => format!("{point} hook: {line}"),
        }
    }
}

/// Where another program rolls the nodes, most hooks have no step to stand beside.
fn never_run(hooks: &Hooks, steps: &[Step]) -> Option<Finding> {
    let has_a_step = |point: &HookPoint| steps.iter().any(|step| hooks.of(step).any(|(other, _)| other == *point));
    let idle = Vec::from_iter(hooks.all().map(|(point, _)| point).filter(|point| !has_a_step(point)));
    (!idle.is_empty() && !steps.is_empty()).then(|| Finding {
        evidence: vec!["No step of this run drains a node".into()],
        fix: Fix::advice("Do their work yourself. A `verify` hook on the bastion runs for the whole cluster."),
        ..Finding::new(
            Id::HookWithoutNode,
            Severity::Warning,
            format!("These hooks will not run: {}", some_of(idle, 6)),
        )
    })
}

/// A hook that reboots its node is usually cut off by the shutdown, so a signal or a missing status is no failure.
fn across_reboot(state: TaskState, rebooted: bool) -> TaskState {
    match state {
        TaskState::Exited(0 | 129..) | TaskState::Vanished(_) if rebooted => TaskState::Exited(0),
        TaskState::Exited(0 | 129..) | TaskState::Vanished(_) => TaskState::Running,
        other => other,
    }
}

#[async_trait::async_trait]
impl Driver for WithHooks {
    fn about(&self, snapshot: &Snapshot) -> About {
        let about = self.driver.about(snapshot);
        let all_on_nodes = self.hooks.all().all(|(_, hook)| hook.on == RunsOn::Node);
        About { tasks_are_shared: about.tasks_are_shared && all_on_nodes, ..about }
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        let mut steps = self.driver.steps(snapshot, hop);
        for step in &mut steps {
            let stages: Vec<TaskKind> = self.hooks.of(step).map(|(point, _)| TaskKind::Hook(point)).collect();
            step.stages.extend(stages);
        }
        steps
    }

    fn commands(&self, step: &Step, first: bool) -> Vec<String> {
        let hooks = |early: bool| {
            let chosen = self.hooks.of(step).filter(move |(point, _)| early == point.precedes_the_act());
            chosen.map(|(point, hook)| self.shown(point, hook, step.node.as_ref()))
        };
        hooks(true).chain(self.driver.commands(step, first)).chain(hooks(false)).collect()
    }

    fn machines(&self) -> Option<Arc<dyn super::Machines>> {
        Some(Arc::new(self.ssh.clone()))
    }

    async fn resolve(&self, snapshot: &Snapshot, target: &Target) -> Option<(Version, String)> {
        self.driver.resolve(snapshot, target).await
    }

    async fn preflight(&self, snapshot: &Snapshot, hop: &Hop) -> Preflight {
        let mut preflight = self.driver.preflight(snapshot, hop).await;
        let steps = self.driver.steps(snapshot, hop);
        preflight.findings.extend(never_run(&self.hooks, &steps));
        let on_node: Vec<_> = self.hooks.on_nodes().collect();
        // Trying a password that has just been refused would count against the account twice.
        if on_node.is_empty() || preflight.password_prompt.is_some() {
            return preflight;
        }
        let replaces = steps.iter().any(|step| step.replaced_node().is_some());
        let too_late = on_node.iter().find(|point| !point.precedes_the_act());
        if let Some(point) = too_late.filter(|_| replaces) {
            let title = format!("The {point} hook would run on a node that has been replaced");
            let fix = "Run it on the bastion: remove its `on = \"node\"`.";
            preflight.findings.push(blocker(Id::HookWithoutNode, title, [], Fix::advice(fix)));
        }
        let scripts = super::steps::nodes_of(snapshot, hop).map(|node| (node.into(), ON_NODE.arg("check"))).collect();
        let ours = Preflight::from(self.ssh.preflight(snapshot, scripts).await.0);
        let new: Vec<_> = ours
            .findings
            .into_iter()
            .filter(|ours| preflight.findings.iter().all(|known| known.id != ours.id))
            .collect();
        Preflight { findings: [preflight.findings, new].concat(), password_prompt: ours.password_prompt }
    }

    async fn look_ahead(&self, snapshot: &Snapshot, later: &[Hop]) -> Preflight {
        self.driver.look_ahead(snapshot, later).await
    }

    async fn start(&self, task: &Task) -> anyhow::Result<()> {
        match self.hook(task)? {
            None => self.driver.start(task).await,
            Some(Hook { run, on: RunsOn::Bastion, .. }) => self.tasks.start(&task.id, &command::job(run, task)).await,
            Some(Hook { run, on: RunsOn::Node, .. }) => {
                let values =
                    task.step.environment(task.first).into_iter().map(|(name, value)| format!("{name}={value}"));
                let script = ON_NODE.arg("run").arg(run).args(values);
                self.ssh.start(&task.id, &task.step.host()?, &script, Vec::new()).await
            }
        }
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        let hook = match self.hook(task) {
            Ok(hook) => hook,
            Err(lack) => {
                return Ok(Progress::new(TaskState::Vanished(lack.to_string().into()), Vec::new(), offset));
            }
        };
        match hook {
            None => self.driver.poll(task, offset).await,
            Some(Hook { on: RunsOn::Bastion, .. }) => self.tasks.poll(&task.id, offset),
            Some(Hook { on: RunsOn::Node, reboots, .. }) => {
                let (progress, rebooted) = self.ssh.poll_across_reboot(&task.id, &task.step.host()?, offset).await?;
                Ok(if *reboots {
                    Progress { state: across_reboot(progress.state, rebooted), ..progress }
                } else {
                    progress
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::Proof;
    use crate::drivers::command::CommandDriver;
    use crate::drivers::steps::{cluster_step, node_steps};
    use crate::drivers::testing::{cluster, hop, perform};

    #[test]
    fn a_rebooting_hook_ends_with_the_new_boot_or_its_own_failure() {
        for cut_off in [TaskState::Exited(0), TaskState::Exited(143), TaskState::Vanished("".into())] {
            assert_eq!(across_reboot(cut_off.clone(), false), TaskState::Running);
            assert_eq!(across_reboot(cut_off, true), TaskState::Exited(0));
        }
        assert_eq!(across_reboot(TaskState::Exited(100), true), TaskState::Exited(100));
    }

    #[test]
    fn a_hook_that_no_step_will_run_is_named() {
        let hooks: Hooks = toml::from_str("before-drain = 'a'\nverify = 'b'").unwrap();
        let snapshot = cluster(&[("w1", "v1.33.4")]);
        let hop = hop(&snapshot, Some("v1.34.3"));
        assert!(never_run(&hooks, &node_steps(&snapshot, &hop)).is_none());
        let whole = Step { proof: Proof::EveryNode, ..cluster_step("up", "up", &hop) };
        assert_eq!(never_run(&hooks, &[whole]).unwrap().title, "These hooks will not run: before-drain");
    }

    #[tokio::test]
    async fn the_command_and_its_hooks_get_values_only_as_environment() {
        let directory = tempfile::tempdir().unwrap();
        let tasks = LocalTasks::new(directory.path().into());
        let line = r#"echo "$UPKEEL_NODE|$UPKEEL_ROLE|$UPKEEL_ADDRESS|$UPKEEL_FROM|$UPKEEL_TO|$UPKEEL_FIRST|$#""#;
        let driver = WithHooks {
            driver: Arc::new(CommandDriver {
                line: Some(line.into()),
                tasks: tasks.clone(),
                why: "".into(),
                rolling: false,
            }),
            hooks: toml::from_str(r#"verify = 'echo "no $UPKEEL_NODE"; exit 4'"#).unwrap(),
            ssh: Ssh::new(Default::default(), None, directory.path()),
            tasks,
        };
        let snapshot = cluster(&[("$(echo x);'", "v1.33.4+k3s1")]);
        let step = driver.steps(&snapshot, &hop(&snapshot, Some("v1.34.3+k3s1"))).remove(0);
        assert_eq!(step.stages, [TaskKind::Hook(HookPoint::Verify)]);
        let act = perform(&driver, "act", &step, TaskKind::Act).await;
        assert_eq!(act.lines, ["$(echo x);'|worker|127.0.0.5|v1.33.4+k3s1|v1.34.3+k3s1|0|0"]);
        let verify = perform(&driver, "verify", &step, step.stages[0]).await;
        assert_eq!((verify.state, verify.lines), (TaskState::Exited(4), vec!["no $(echo x);'".into()]));
    }
}
