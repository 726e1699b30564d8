//! Wraps the simulated driver: records its starts, and makes steps go as a test has scripted them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use super::TestCluster;
use crate::checks::Finding;
use crate::drivers::{About, Driver, Postponed, Preflight, Progress, Step, Task, TaskKind, TaskState};
use crate::model::{Snapshot, Text};
use crate::plan::Hop;
use crate::rehearsal::simulator::Simulator;

/// How a node's step goes, in place of the usual success.
#[derive(Clone, Copy, Debug)]
pub enum StepScript {
    /// It prints `the step failed`, changes nothing and exits with this status.
    Fail(i32),
    /// It exits 0 and changes nothing.
    DoNothing,
    /// It works, and the node's network pod crashloops, with the log line `error: no route to the pod network`.
    Crashloop,
    /// It exits with this status and the node stays down. With a sole server, so does the API.
    StayDown(i32),
    /// It works, but begins only after this long.
    Slow(Duration),
    /// It ends without a result.
    Vanish,
    /// The driver takes 3 s to make way for it, and asks for it to be started again.
    Postpone,
}

#[derive(Default)]
pub struct Scripts {
    by_node: BTreeMap<Text, VecDeque<StepScript>>,
    /// What the preflight finds, where it looks at the finding's node.
    preflight: Vec<Finding>,
    starts: Vec<Task>,
    edit_step: Option<fn(&mut Step)>,
}

impl TestCluster {
    fn scripts(&self) -> MutexGuard<'_, Scripts> {
        self.scripts.lock().unwrap()
    }

    pub fn driver(&self) -> Arc<dyn Driver> {
        Arc::new(Scripted { cluster: self.clone(), driver: self.rehearsal.driver() })
    }

    /// Each call scripts one more attempt at the node's step. Later attempts work.
    pub fn script(&self, node: &str, script: StepScript) {
        self.scripts().by_node.entry(node.into()).or_default().push_back(script);
    }

    fn takes_postponement(&self, task: &Task) -> bool {
        let mut scripts = self.scripts();
        let waiting = task.step.node.as_ref().and_then(|node| scripts.by_node.get_mut(&node.name));
        waiting.and_then(|scripts| scripts.pop_front_if(|it| matches!(it, StepScript::Postpone))).is_some()
    }

    pub fn set_preflight(&self, findings: Vec<Finding>) {
        self.scripts().preflight = findings;
    }

    /// A download ahead that is added so always fails.
    pub fn edit_steps(&self, edit: fn(&mut Step)) {
        self.scripts().edit_step = Some(edit);
    }

    /// Every call of the driver's `start`, those that only attached to a claimed id too.
    pub fn starts(&self) -> Vec<Task> {
        self.scripts().starts.clone()
    }

    /// The nodes whose step really ran, in order, once for each time that it did.
    pub fn acts(&self) -> Vec<String> {
        let mut claimed = std::collections::BTreeSet::new();
        let acts =
            self.starts().into_iter().filter(|task| task.stage == TaskKind::Act && claimed.insert(task.id.clone()));
        acts.filter_map(|task| Some(task.step.node?.name.to_string())).collect()
    }
}

struct Scripted {
    cluster: TestCluster,
    driver: Arc<dyn Driver>,
}

#[async_trait::async_trait]
impl Driver for Scripted {
    fn about(&self, snapshot: &Snapshot) -> About {
        self.driver.about(snapshot)
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        let mut steps = self.driver.steps(snapshot, hop);
        if let Some(edit) = self.cluster.scripts().edit_step {
            steps.iter_mut().for_each(edit);
        }
        steps
    }

    fn commands(&self, step: &Step, first: bool) -> Vec<String> {
        self.driver.commands(step, first)
    }

    async fn preflight(&self, _: &Snapshot, hop: &Hop) -> Preflight {
        let mut findings = self.cluster.scripts().preflight.clone();
        findings.retain(|found| hop.nodes.iter().any(|node| found.objects.iter().any(|it| it.name == node.name)));
        Preflight { findings, ..Preflight::default() }
    }

    async fn start(&self, task: &Task) -> anyhow::Result<()> {
        self.cluster.scripts().starts.push(task.clone());
        anyhow::ensure!(task.stage != TaskKind::FetchAhead, "the mirror does not answer");
        if task.stage == TaskKind::Act && self.cluster.takes_postponement(task) {
            tokio::time::sleep(Duration::from_secs(3)).await;
            return Err(Postponed("something is in the way").into());
        }
        // A scripted task is claimed here, so the simulated driver only attaches to it.
        self.cluster.shared.act(|simulator| {
            let is_new_act = task.stage == TaskKind::Act && !simulator.tasks.contains_key(&task.id);
            if let Some(node) = task.step.node.as_ref().filter(|_| is_new_act)
                && let Some(script) = self.cluster.scripts().by_node.get_mut(&node.name).and_then(VecDeque::pop_front)
            {
                simulator.claim(&task.id);
                simulator.follow_script(task.clone(), node.name.clone(), script);
            }
        });
        self.driver.start(task).await
    }

    async fn poll(&self, task: &Task, offset: u64) -> anyhow::Result<Progress> {
        self.driver.poll(task, offset).await
    }
}

impl Simulator {
    fn follow_script(&mut self, task: Task, node: Text, script: StepScript) {
        let delay = if let StepScript::Slow(delay) = script { delay } else { Duration::from_secs(1) };
        self.after(delay, move |simulator| match script {
            StepScript::Fail(status) => {
                simulator.say(&task.id, "the step failed".into());
                simulator.finish(&task.id, TaskState::Exited(status));
            }
            StepScript::DoNothing | StepScript::Postpone => simulator.finish(&task.id, TaskState::Exited(0)),
            StepScript::Crashloop => {
                simulator.boot(&node, task.step.to.as_ref());
                simulator.crashloop(&node);
                simulator.finish(&task.id, TaskState::Exited(0));
            }
            StepScript::StayDown(status) => {
                simulator.shut_down(&node);
                simulator.finish(&task.id, TaskState::Exited(status));
            }
            StepScript::Slow(_) => simulator.perform(task),
            StepScript::Vanish => simulator.finish(&task.id, TaskState::Vanished("its process is gone".into())),
        });
    }
}
