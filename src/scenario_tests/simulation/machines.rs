//! The machines: their kubelets, the tasks that run on them, and their network.

use super::cluster::Cluster;
use super::night::Ailment;
use crate::drivers::{self, About, Driver, HookPoint, Progress, Step, Task, TaskKind, TaskState};
use crate::model::*;
use crate::plan::Hop;
use crate::scenario_tests::operator::{NEW, OLD};

const RENEW_EVERY: u64 = 10;

/// Gives every step every stage. Its tasks are performed by [`Cluster`].
pub struct Thorough;

#[async_trait::async_trait]
impl Driver for Thorough {
    fn about(&self, _: &Snapshot) -> About {
        About::default()
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        use HookPoint::*;
        let hooks = [BeforeDrain, AfterDrain, BeforeUncordon, Verify, AfterSoak, OnAbandon].map(TaskKind::Hook);
        let stages: Vec<TaskKind> = [TaskKind::Prepare, TaskKind::Rollback, TaskKind::Explain, TaskKind::CleanUp]
            .into_iter()
            .chain(hooks)
            .collect();
        drivers::node_steps(snapshot, hop).into_iter().map(|step| Step { stages: stages.clone(), ..step }).collect()
    }

    fn commands(&self, _: &Step, _: bool) -> Vec<String> {
        Vec::new()
    }

    async fn start(&self, _: &Task) -> anyhow::Result<()> {
        anyhow::bail!("the simulation performs its own tasks")
    }

    async fn poll(&self, _: &Task, _: u64) -> anyhow::Result<Progress> {
        anyhow::bail!("the simulation performs its own tasks")
    }
}

pub struct Machine {
    pub version: &'static str,
    pub renewed: u64,
    /// When the last step that worked ended, unless it has been rolled back.
    pub stepped: Option<u64>,
    /// Its step has begun, and nothing has come to look at the result yet.
    pub is_mid_step: bool,
    /// With the second at which it began.
    pub ailment: Option<(Ailment, u64)>,
    /// When the node controller gives up on the dead kubelet.
    pub lost_at: Option<u64>,
}

impl Machine {
    pub fn new(version: &'static str, renewed: u64) -> Self {
        Self { version, renewed, stepped: None, is_mid_step: false, ailment: None, lost_at: None }
    }

    pub fn has(&self, ailment: Ailment) -> bool {
        self.ailment.is_some_and(|(own, _)| own == ailment)
    }

    pub fn starts_pods(&self) -> bool {
        !self.has(Ailment::DeadKubelet) && !self.has(Ailment::NoNewPods)
    }
}

pub struct Running {
    node: Text,
    stage: TaskKind,
    ends: u64,
    status: i32,
}

impl Cluster {
    pub fn start_task(&mut self, operator: usize, task: &Task) {
        let (node, stage) = (task.step.node.as_ref().unwrap().name.clone(), task.stage);
        let takes = if stage == TaskKind::Act { self.rng.u64(1..6) } else { 1 };
        let status = i32::from(self.rng.f32() < self.night.rate);
        if let Some(machine) = self.machines.get_mut(&node) {
            machine.is_mid_step = stage == TaskKind::Act;
        }
        self.tasks.insert((operator, task.id.clone()), Running { node, stage, ends: self.second + takes, status });
    }

    pub fn poll(&self, operator: usize, task: &Task) -> Progress {
        let state = match self.tasks.get(&(operator, task.id.clone())) {
            None => TaskState::Unclaimed,
            Some(running) if running.ends > self.second => TaskState::Running,
            Some(running) => TaskState::Exited(running.status),
        };
        Progress::new(state, Vec::new(), 0)
    }

    /// The nodes on which a hook that vouches for them has failed.
    pub fn denounced(&self) -> Vec<Text> {
        use HookPoint::{AfterSoak, BeforeUncordon, Verify};
        let vouches = |running: &&Running| matches!(running.stage, TaskKind::Hook(BeforeUncordon | Verify | AfterSoak));
        self.tasks.values().filter(vouches).filter(|it| it.status != 0).map(|it| it.node.clone()).collect()
    }

    pub fn steps_running(&self) -> usize {
        self.tasks.values().filter(|running| running.stage == TaskKind::Act && running.ends > self.second).count()
    }

    pub fn is_upgraded(&self, node: &str) -> bool {
        self.machines.get(node).is_some_and(|machine| machine.version == NEW)
    }

    pub fn servers_are_upgraded(&self) -> bool {
        self.machines.iter().all(|(name, machine)| !name.starts_with("cp-") || machine.version == NEW)
    }

    pub fn has_a_new_server(&self) -> bool {
        self.machines.iter().any(|(name, machine)| name.starts_with("cp-") && machine.version == NEW)
    }

    pub fn end_tasks(&mut self) {
        let ended = self.tasks.values().filter(|running| running.ends == self.second && running.status == 0);
        for (name, stage) in ended.map(|running| (running.node.clone(), running.stage)).collect::<Vec<_>>() {
            let Some(machine) = self.machines.get_mut(&name) else { continue };
            (machine.version, machine.stepped) = match stage {
                TaskKind::Act => (NEW, Some(self.second)),
                TaskKind::Rollback => (OLD, None),
                _ => continue,
            };
            if !machine.has(Ailment::DeadKubelet) {
                self.start_kubelet(&name);
                if self.rng.bool() {
                    self.restart_containers(&name);
                }
            }
            if name == "cp-1" && self.night.servers == 1 && self.rng.bool() {
                self.api_back_at = self.api_back_at.max(self.second + self.rng.u64(1..10));
            }
            self.follow_a_step(&name);
        }
    }

    /// It renews its Lease at once, and reports all that is so.
    pub fn start_kubelet(&mut self, name: &Text) {
        let machine = self.machines.get_mut(name).unwrap();
        machine.renewed = self.second;
        machine.lost_at = None;
        let version = machine.version;
        self.edit_node(name, |node| node.status.node_info.kubelet_version = version.into());
        self.set_condition(name, "Ready", "True");
        if let Some(mut pod) = self.state.component_on(name, "kube-apiserver").cloned() {
            let image = format!("registry.k8s.io/kube-apiserver:{version}").into();
            pod.spec.containers = vec![Container { image, ..pod.spec.containers[0].clone() }].into();
            self.put(Object::Pod(pod));
            self.state.server_version = version.parse().ok();
        }
        self.report_pods(name);
    }

    pub fn set_condition(&mut self, name: &str, r#type: &str, status: &str) {
        if self.state.node(name).unwrap().status.conditions.of_type(r#type).is_some_and(|it| it.status == status) {
            return;
        }
        let last_transition_time = Some(self.state.now);
        let new =
            Condition { r#type: r#type.into(), status: status.into(), last_transition_time, ..Default::default() };
        self.edit_node(name, |node| {
            let others = node.status.conditions.iter().filter(|it| it.r#type != r#type).cloned();
            node.status.conditions = others.chain([new]).collect();
        });
    }

    pub fn run_kubelets(&mut self) {
        let mut lost = None;
        for (name, machine) in &mut self.machines {
            if machine.lost_at == Some(self.second) {
                lost = Some(name.clone());
            } else if !machine.has(Ailment::DeadKubelet) && self.second >= machine.renewed + RENEW_EVERY {
                machine.renewed = self.second;
            }
        }
        if let Some(name) = lost {
            self.set_condition(&name, "Ready", "Unknown");
            self.report_pods(&name);
        }
    }

    pub fn heartbeat(&self, node: &str) -> Option<Text> {
        self.machines.get(node).map(|machine| machine.renewed.to_string().into())
    }

    fn starts_pods(&self, node: &str) -> bool {
        self.machines.get(node).is_some_and(Machine::starts_pods)
    }

    pub fn probe_takes(&mut self, spec: &ProbeSpec) -> u64 {
        let all_start = spec.peer.iter().chain([&spec.node]).all(|node| self.starts_pods(node));
        if all_start { self.rng.u64(2..5) } else { spec.patience.as_secs() }
    }

    pub fn probe(&self, spec: &ProbeSpec) -> ProbeOutcome {
        if !self.starts_pods(&spec.node) {
            return ProbeOutcome::NotStarted("it is still Pending".into());
        }
        let peer = spec.peer.as_ref().filter(|peer| self.starts_pods(peer));
        let is_broken = |node: &Text, check| {
            self.machines[node].has(Ailment::Traffic(check)) || self.course.everywhere == Some(check)
        };
        let tried = TrafficCheck::ALL.into_iter().filter(|check| *check != TrafficCheck::Pod || peer.is_some());
        let (failed, passed) = tried.partition(|check| {
            let far_end = peer.filter(|_| *check == TrafficCheck::Pod);
            far_end.into_iter().chain([&spec.node]).any(|node| is_broken(node, *check))
        });
        ProbeOutcome::Ran(TrafficResult { passed, failed })
    }
}
