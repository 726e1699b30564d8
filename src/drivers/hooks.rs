//! The operator's hooks, joined to any driver.

use std::fmt;
use std::sync::Arc;

use anyhow::Context;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::local::LocalTasks;
use super::script::{Script, quote};
use super::ssh::Nodes;
use super::{About, Driver, HookPoint, Preflight, Progress, Proof, Stage, Step, StepNode, Task, TaskState, command};
use crate::checks::{Finding, Severity};
use crate::model::{Snapshot, Target, Text, Version};
use crate::plan::Hop;

const ON_NODE: Script = Script::new("hook.sh", &[include_str!("../../assets/scripts/hook.sh")]);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Hooks {
    pub before_drain: Option<Hook>,
    pub after_drain: Option<Hook>,
    pub before_uncordon: Option<Hook>,
    pub verify: Option<Hook>,
    pub after_soak: Option<Hook>,
    pub on_abandon: Option<Hook>,
}

/// Written as a command line alone, or as a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields, rename_all = "kebab-case")]
pub struct Hook {
    pub run: String,
    #[serde(default)]
    pub on: Place,
    /// It is done only once the node has started again.
    #[serde(default)]
    pub reboots: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    #[default]
    Bastion,
    Node,
}

impl Serialize for Hook {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Hook {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct LineOrTable;
        impl<'de> de::Visitor<'de> for LineOrTable {
            type Value = Hook;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a command line, or a table with `run`")
            }
            fn visit_str<E>(self, line: &str) -> Result<Hook, E> {
                Ok(Hook { run: line.into(), ..Hook::default() })
            }
            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Hook, A::Error> {
                Hook::deserialize(de::value::MapAccessDeserializer::new(map))
            }
        }
        let hook = deserializer.deserialize_any(LineOrTable)?;
        if hook.run.trim().is_empty() {
            return Err(de::Error::custom("the hook's command is empty, so it would always pass"));
        }
        if hook.reboots && hook.on != Place::Node {
            return Err(de::Error::custom("`reboots` needs `on = \"node\"`"));
        }
        Ok(hook)
    }
}

impl fmt::Display for HookPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::BeforeDrain => "before-drain",
            Self::AfterDrain => "after-drain",
            Self::BeforeUncordon => "before-uncordon",
            Self::Verify => "verify",
            Self::AfterSoak => "after-soak",
            Self::OnAbandon => "on-abandon",
        })
    }
}

impl Hooks {
    /// In the order in which they run.
    fn all(&self) -> impl Iterator<Item = (HookPoint, &Hook)> {
        let all = [
            (HookPoint::BeforeDrain, &self.before_drain),
            (HookPoint::AfterDrain, &self.after_drain),
            (HookPoint::BeforeUncordon, &self.before_uncordon),
            (HookPoint::Verify, &self.verify),
            (HookPoint::AfterSoak, &self.after_soak),
            (HookPoint::OnAbandon, &self.on_abandon),
        ];
        all.into_iter().filter_map(|(point, hook)| Some((point, hook.as_ref()?)))
    }

    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    /// Whether any runs while a node is out of service, and so could be all that a roll does.
    pub fn do_work(&self) -> bool {
        self.before_drain.is_some() || self.after_drain.is_some() || self.before_uncordon.is_some()
    }

    /// A node that is visited twice gets its hooks once, on the visit that drains it. `verify` guards every change.
    fn of<'a>(&'a self, step: &'a Step) -> impl Iterator<Item = (HookPoint, &'a Hook)> {
        self.all().filter(|(point, hook)| {
            let has_place = hook.on == Place::Bastion || step.node.is_some();
            let guards = matches!(point, HookPoint::Verify | HookPoint::OnAbandon) && step.proof != Proof::Itself;
            has_place && (step.drains || guards)
        })
    }
}

pub struct Hooked {
    pub driver: Arc<dyn Driver>,
    pub hooks: Hooks,
    pub tasks: LocalTasks,
    pub nodes: Nodes,
}

impl Hooked {
    fn hook(&self, task: &Task) -> anyhow::Result<Option<&Hook>> {
        let Stage::Hook(point) = task.stage else { return Ok(None) };
        let found = self.hooks.all().find(|(at, _)| *at == point);
        Ok(Some(found.with_context(|| format!("this run has a {point} hook, and the config has none"))?.1))
    }

    fn shown(&self, point: HookPoint, hook: &Hook, node: Option<&StepNode>) -> String {
        let line = Text::redacted(&hook.run);
        match node.filter(|_| hook.on == Place::Node) {
            Some(node) => format!("{point} hook: {} sh -c {}", self.nodes.shown_login(node), quote(&line)),
            None => format!("{point} hook: {line}"),
        }
    }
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
impl Driver for Hooked {
    fn about(&self, snapshot: &Snapshot) -> About {
        let about = self.driver.about(snapshot);
        let all_on_nodes = self.hooks.all().all(|(_, hook)| hook.on == Place::Node);
        About { tasks_are_shared: about.tasks_are_shared && all_on_nodes, ..about }
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        let mut steps = self.driver.steps(snapshot, hop);
        for step in &mut steps {
            let stages: Vec<Stage> = self.hooks.of(step).map(|(point, _)| Stage::Hook(point)).collect();
            step.stages.extend(stages);
        }
        steps
    }

    fn commands(&self, step: &Step, first: bool) -> Vec<String> {
        let hooks = |early: bool| {
            let chosen = self
                .hooks
                .of(step)
                .filter(move |(point, _)| early == matches!(point, HookPoint::BeforeDrain | HookPoint::AfterDrain));
            chosen.map(|(point, hook)| self.shown(point, hook, step.node.as_ref()))
        };
        hooks(true).chain(self.driver.commands(step, first)).chain(hooks(false)).collect()
    }

    async fn resolve(&self, snapshot: &Snapshot, target: &Target) -> Option<(Version, String)> {
        self.driver.resolve(snapshot, target).await
    }

    async fn preflight(&self, snapshot: &Snapshot, hop: &Hop) -> Preflight {
        let mut preflight = self.driver.preflight(snapshot, hop).await;
        let on_node: Vec<_> =
            self.hooks.all().filter(|(_, hook)| hook.on == Place::Node).map(|found| found.0).collect();
        // Trying a password that has just been refused would count against the account twice.
        if on_node.is_empty() || preflight.asks.is_some() {
            return preflight;
        }
        let replaces =
            self.driver.steps(snapshot, hop).iter().any(|step| matches!(step.proof, Proof::Replacement { .. }));
        let too_late = on_node.iter().find(|point| !matches!(point, HookPoint::BeforeDrain | HookPoint::AfterDrain));
        if let Some(point) = too_late.filter(|_| replaces) {
            let title = format!("The {point} hook would run on a node that has been replaced");
            let fix = "Run it on the bastion: remove its `on = \"node\"`.".into();
            preflight.findings.push(Finding { fix, ..Finding::new("hook-without-node", Severity::Blocker, title) });
        }
        let scripts = super::steps::nodes_of(snapshot, hop).map(|node| (node.into(), ON_NODE.arg("check"))).collect();
        let ours = Preflight::from(self.nodes.preflight(snapshot, scripts).await.0);
        let new: Vec<_> = ours
            .findings
            .into_iter()
            .filter(|ours| preflight.findings.iter().all(|known| known.id != ours.id))
            .collect();
        Preflight { findings: [preflight.findings, new].concat(), asks: ours.asks }
    }

    async fn password_needed(&self, step: &Step) -> Option<String> {
        match self.driver.password_needed(step).await {
            None if self.hooks.all().any(|(_, hook)| hook.on == Place::Node) => {
                self.nodes.password_needed(step.node.as_ref()?).await
            }
            asks => asks,
        }
    }

    fn give_password(&self, password: String) {
        self.nodes.give_password(password.clone());
        self.driver.give_password(password);
    }

    async fn start(&self, task: &Task) -> anyhow::Result<()> {
        match self.hook(task)? {
            None => self.driver.start(task).await,
            Some(Hook { run, on: Place::Bastion, .. }) => self.tasks.start(&task.id, &command::job(run, task)).await,
            Some(Hook { run, on: Place::Node, .. }) => {
                let values =
                    task.step.environment(task.first).into_iter().map(|(name, value)| format!("{name}={value}"));
                let script = ON_NODE.arg("run").arg(run).args(values);
                self.nodes.start(&task.id, &task.step.host()?, &script, Vec::new()).await
            }
        }
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        match self.hook(task)? {
            None => self.driver.poll(task, offset).await,
            Some(Hook { on: Place::Bastion, .. }) => self.tasks.poll(&task.id, offset),
            Some(Hook { on: Place::Node, reboots, .. }) => {
                let (progress, rebooted) = self.nodes.poll_across_reboot(&task.id, &task.step.host()?, offset).await?;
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
    use crate::drivers::command::CommandDriver;
    use crate::drivers::testing::{cluster, hop, perform};

    #[test]
    fn a_hook_is_a_line_or_a_table_and_survives_storage() {
        let hooks: Hooks =
            toml::from_str("verify = 'a'\nafter-drain = { run = 'b', on = 'node', reboots = true }").unwrap();
        assert_eq!(hooks.verify, Some(Hook { run: "a".into(), on: Place::Bastion, reboots: false }));
        assert_eq!(hooks.after_drain, Some(Hook { run: "b".into(), on: Place::Node, reboots: true }));
        assert_eq!(serde_json::from_value::<Hooks>(serde_json::to_value(&hooks).unwrap()).unwrap(), hooks);
    }

    #[test]
    fn a_mistaken_hook_is_refused() {
        for (text, says) in [
            ("verfy = 'a'", "verfy"),
            ("verify = { run = 'a', one = 'node' }", "one"),
            ("verify = { on = 'node' }", "run"),
            ("verify = ' '", "empty"),
            ("verify = { run = 'a', reboots = true }", "needs"),
        ] {
            let error = toml::from_str::<Hooks>(text).unwrap_err();
            assert!(error.message().contains(says), "{error}");
        }
    }

    #[test]
    fn a_rebooting_hook_ends_with_the_new_boot_or_its_own_failure() {
        for cut_off in [TaskState::Exited(0), TaskState::Exited(143), TaskState::Vanished("".into())] {
            assert_eq!(across_reboot(cut_off.clone(), false), TaskState::Running);
            assert_eq!(across_reboot(cut_off, true), TaskState::Exited(0));
        }
        assert_eq!(across_reboot(TaskState::Exited(100), true), TaskState::Exited(100));
    }

    #[tokio::test]
    async fn the_command_and_its_hooks_get_values_only_as_environment() {
        let folder = tempfile::tempdir().unwrap();
        let tasks = LocalTasks::new(folder.path().into());
        let line = r#"echo "$UPKEEL_NODE|$UPKEEL_ROLE|$UPKEEL_ADDRESS|$UPKEEL_FROM|$UPKEEL_TO|$UPKEEL_FIRST|$#""#;
        let driver = Hooked {
            driver: Arc::new(CommandDriver {
                line: Some(line.into()),
                tasks: tasks.clone(),
                why: "".into(),
                rolling: false,
            }),
            hooks: toml::from_str(r#"verify = 'echo "no $UPKEEL_NODE"; exit 4'"#).unwrap(),
            nodes: Nodes::new(Default::default(), None, folder.path()),
            tasks,
        };
        let snapshot = cluster(&[("$(echo x);'", "v1.33.4+k3s1")]);
        let step = driver.steps(&snapshot, &hop(&snapshot, Some("v1.34.3+k3s1"))).remove(0);
        assert_eq!(step.stages, [Stage::Hook(HookPoint::Verify)]);
        let act = perform(&driver, "act", &step, Stage::Act).await;
        assert_eq!(act.lines, ["$(echo x);'|worker|127.0.0.5|v1.33.4+k3s1|v1.34.3+k3s1|0|0"]);
        let verify = perform(&driver, "verify", &step, step.stages[0]).await;
        assert_eq!((verify.state, verify.lines), (TaskState::Exited(4), vec!["no $(echo x);'".into()]));
    }
}
