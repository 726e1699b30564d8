//! The simulation's cluster and machines. It does what it is asked, and asserts that the asking is safe.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::cluster::Eviction;
use crate::drivers::{self, About, Driver, HookPoint, Progress, Stage, Step, Task, TaskState};
use crate::model::*;
use crate::plan::{self, Hop};
use crate::rehearsal::Sample;
use crate::run::engine::{Reply, Request};
use crate::stories::operator::{NEW, OLD};

/// Gives every step every stage. Its tasks are performed by [`Cluster`].
pub struct Thorough;

#[async_trait::async_trait]
impl Driver for Thorough {
    fn about(&self, _: &Snapshot) -> About {
        About::default()
    }

    fn steps(&self, snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
        use HookPoint::*;
        let hooks = [BeforeDrain, AfterDrain, BeforeUncordon, Verify, AfterSoak, OnAbandon].map(Stage::Hook);
        let stages: Vec<Stage> =
            [Stage::Prepare, Stage::Rollback, Stage::Explain, Stage::CleanUp].into_iter().chain(hooks).collect();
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

struct Running {
    task: Task,
    ends: u64,
    status: i32,
}

pub struct Cluster {
    pub state: Snapshot,
    pub second: u64,
    /// By the operator on whose machine it runs, and its id.
    tasks: BTreeMap<(usize, Text), Running>,
    /// Pods that become ready, or vanish, at that second.
    due: Vec<(u64, Key)>,
    serial: u64,
    /// What the nodes and kured must look like once the run has gone.
    untouched: Snapshot,
    pub approved: BTreeSet<Text>,
    /// How many more times each node's step may run: once for each approval or retry.
    pub allowance: BTreeMap<Text, u32>,
    pub failure_rate: f32,
}

fn patched<T: Serialize + DeserializeOwned>(object: &T, patch: &Value) -> T {
    let mut value = json!(object);
    merge_patch::apply(&mut value, patch);
    serde_json::from_value(value).unwrap()
}

fn ready() -> PodStatus {
    serde_json::from_value(json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})).unwrap()
}

impl Cluster {
    pub fn new(rng: &mut fastrand::Rng) -> Self {
        let workers = ["worker-1", "worker-2", "worker-3"];
        let mut places = |count: usize| -> Vec<&str> { (0..count).map(|_| workers[rng.usize(..3)]).collect() };
        let program = |kind: &str, name: &str| {
            json!({"kind": kind, "metadata": {"namespace": "kube-system", "name": name},
            "spec": {"template": {"spec": {"containers": [{"name": name, "image": format!("example.test/{name}:1")}]}}}})
        };
        let mut sample = Sample::kubeadm(1, 3, OLD)
            .app("shop", "web", &places(2))
            .app("shop", "search", &places(3))
            .budget("shop", "search", 1)
            .with(program("DaemonSet", "kured"))
            .with(program("Deployment", "cluster-autoscaler"))
            .patch("Node", "worker-1", json!({"metadata": {"labels": {"karpenter.sh/nodepool": "a"}}}));
        let theirs = [
            json!({"spec": {"unschedulable": true}}),
            json!({"metadata": {"labels": {marks::NO_LOAD_BALANCER: ""}}}),
            json!({"metadata": {"annotations": {marks::NO_SCALE_DOWN: "true"}}}),
        ];
        for change in theirs {
            if rng.bool() {
                sample = sample.patch("Node", workers[rng.usize(..3)], change);
            }
        }
        let (tasks, due, approved, allowance, untouched) = Default::default();
        let state = sample.build().unwrap();
        let mut cluster =
            Self { state, second: 0, tasks, due, serial: 0, untouched, approved, allowance, failure_rate: 0.0 };
        let all = cluster.state.clone();
        for kind in [Kind::Node, Kind::Pod] {
            all.metas(kind).for_each(|meta| cluster.put(all.object(kind, &meta.key()).unwrap()));
        }
        cluster.untouched = cluster.state.clone();
        cluster
    }

    fn put(&mut self, mut object: Object) {
        self.serial += 1;
        let (meta, serial) = (object.meta_mut(), Text::new(self.serial.to_string()));
        if meta.uid.is_empty() {
            meta.uid = serial.clone();
        }
        meta.resource_version = serial;
        let is_pod = object.kind() == Kind::Pod;
        self.state.apply(object);
        for budget in self.state.clone().budgets.iter().filter(|_| is_pod) {
            let status = plan::budget_status(&self.state, budget);
            if status != budget.status {
                self.put(Object::PodDisruptionBudget(Budget { status, ..budget.clone() }));
            }
        }
    }

    /// Someone else taints a node, which must outlive whatever the run does.
    pub fn taint_by_hand(&mut self, name: &str) {
        let taint = |state: &Snapshot| {
            let mut node = state.node(name).unwrap().clone();
            let theirs = Taint::new(&format!("team/note-{}", self.second), "PreferNoSchedule");
            node.spec.taints = node.spec.taints.iter().cloned().chain([theirs]).collect();
            Object::Node(node)
        };
        let (now, expected) = (taint(&self.state), taint(&self.untouched));
        self.put(now);
        self.untouched.apply(expected);
    }

    pub fn tick(&mut self) {
        self.second += 1;
        self.state.now += jiff::SignedDuration::from_secs(1);
        let second = self.second;
        for (_, key) in self.due.extract_if(.., |(at, _)| *at <= second).collect::<Vec<_>>() {
            match self.state.pods.get(&key).cloned() {
                Some(pod) if pod.is_terminating() => self.state.remove(Kind::Pod, &key),
                Some(pod) => self.put(Object::Pod(Pod { status: ready(), ..pod })),
                None => {}
            }
        }
        let ended = self.tasks.values().filter(|running| running.ends == second && running.status == 0);
        for Task { step, stage, .. } in ended.map(|running| running.task.clone()).collect::<Vec<_>>() {
            match (stage, step.node) {
                (Stage::Act, Some(node)) => self.install(&node.name, NEW),
                (Stage::Rollback, Some(node)) => self.install(&node.name, OLD),
                _ => {}
            }
        }
    }

    fn install(&mut self, name: &str, version: &str) {
        let node =
            patched(self.state.node(name).unwrap(), &json!({"status": {"nodeInfo": {"kubeletVersion": version}}}));
        self.put(Object::Node(node));
        if let Some(pod) = self.state.component_on(name, "kube-apiserver") {
            let containers = json!({"spec": {"containers": [{"name": "kube-apiserver", "image": format!("kube-apiserver:{version}")}]}});
            self.put(Object::Pod(patched(pod, &containers)));
            self.state.server_version = version.parse().ok();
        }
    }

    pub fn steps_running(&self) -> usize {
        self.tasks.values().filter(|running| running.task.stage == Stage::Act && running.ends > self.second).count()
    }

    pub fn is_upgraded(&self, node: &str) -> bool {
        self.state.node(node).unwrap().status.node_info.kubelet_version == NEW
    }

    pub fn perform(&mut self, operator: usize, request: &Request, rng: &mut fastrand::Rng) -> Reply {
        let run = |on: bool| on.then(|| Text::new("run"));
        match request {
            Request::Cordon { node, .. } => {
                assert!(self.approved.contains(node), "rule 2: {node} cordoned unapproved");
                self.mark(node, Mark::Cordon, run(true));
            }
            Request::Hint { node, hint } => self.mark(node, hint.mark(), run(true)),
            Request::Unmark { node, mark } => self.mark(node, *mark, None),
            Request::CheckView { .. } => return Reply::View { agrees: true },
            Request::Probe(_) => return Reply::Probe(ProbeOutcome::Refused("not simulated".into())),
            Request::RemoveProbe { .. } => {}
            Request::KuredLock { daemon_set, on } => {
                let set = self.state.daemon_sets.get(daemon_set).unwrap();
                if let Some(patch) = kured::patch(&set.metadata, run(*on).as_ref(), self.state.now) {
                    self.put(Object::DaemonSet(patched(set, &patch)));
                }
            }
            Request::Evict { pod, uid, .. } => return Reply::Eviction(self.evict(pod, uid, rng)),
            Request::Start { task, .. } if self.tasks.contains_key(&(operator, task.id.clone())) => {}
            Request::Start { task, .. } => {
                if task.stage == Stage::Act {
                    self.check_step(&task.step.node.as_ref().unwrap().name);
                }
                let takes = if task.stage == Stage::Act { rng.u64(1..6) } else { 1 };
                let status = i32::from(rng.f32() < self.failure_rate);
                self.tasks.insert(
                    (operator, task.id.clone()),
                    Running { task: (**task).clone(), ends: self.second + takes, status },
                );
            }
            Request::Poll { task, .. } => {
                let state = match self.tasks.get(&(operator, task.id.clone())) {
                    None => TaskState::Unclaimed,
                    Some(running) if running.ends > self.second => TaskState::Running,
                    Some(running) => TaskState::Exited(running.status),
                };
                return Reply::Progress(Progress { state, lines: Vec::new(), offset: 0 });
            }
            Request::Heartbeat { .. } => return Reply::Heartbeat(Some(self.second.to_string().into())),
        }
        Reply::Done
    }

    fn mark(&mut self, node: &str, mark: Mark, run: Option<Text>) {
        let node = self.state.node(node).unwrap();
        if let Some(patch) = mark.patch(node, run.as_ref()) {
            self.put(Object::Node(patched(node, &patch)));
        }
    }

    fn check_step(&mut self, name: &Text) {
        let node = self.state.node(name).unwrap();
        assert!(node.role() != Role::Worker || self.is_upgraded("cp-1"), "rule 3: {name} before its server");
        assert_eq!(self.steps_running(), 0, "rule 4: two steps at once");
        assert!(node.is_cordoned(), "the step of {name} began while it was in service");
        assert!(
            self.state.pods_on(name).all(|pod| pod.is_daemon() || pod.is_static()),
            "the step of {name} began before its drain ended"
        );
        let allowance = self.allowance.entry(name.clone()).or_default();
        *allowance = allowance.checked_sub(1).unwrap_or_else(|| panic!("the step of {name} ran unasked"));
    }

    fn evict(&mut self, key: &Key, uid: &Text, rng: &mut fastrand::Rng) -> Eviction {
        let Some(pod) = self.state.pods.get(key).filter(|pod| pod.metadata.uid == *uid).cloned() else {
            return Eviction::Gone;
        };
        assert!(self.approved.contains(&pod.spec.node_name), "rule 2: {key} evicted unapproved");
        if plan::eviction(&self.state, &pod) != plan::Eviction::Allowed {
            return Eviction::Budget("not now".into());
        }
        if !pod.is_terminating() {
            let open: Vec<&Node> =
                self.state.nodes.iter().filter(|node| node.role() == Role::Worker && !node.is_cordoned()).collect();
            let replacement: Pod = patched(
                &pod,
                &json!({
                    "metadata": {"name": format!("{}-{}", pod.metadata.controller().unwrap().name, self.serial), "uid": null},
                    "spec": {"nodeName": open[rng.usize(..open.len())].name()},
                    "status": {"phase": "Pending", "conditions": null, "containerStatuses": null},
                }),
            );
            self.due
                .extend([(self.second + rng.u64(1..4), replacement.metadata.key()), (self.second + 1, key.clone())]);
            self.put(Object::Pod(patched(&pod, &json!({"metadata": {"deletionTimestamp": self.state.now}}))));
            self.put(Object::Pod(replacement));
        }
        Eviction::Accepted
    }

    /// What must hold after every event.
    pub fn check(&self) {
        let ours = self.state.nodes.iter().filter(|node| node.is_cordoned() && Mark::Cordon.is_ours(node));
        assert!(ours.count() <= 1, "rule 4: two nodes out");
        assert!(crate::stories::operator::serving(&self.state, "web") >= 1, "rule 5: no replica ready");
        for theirs in self.untouched.nodes.iter().filter(|node| node.is_cordoned()) {
            assert!(self.state.node(theirs.name()).unwrap().is_cordoned(), "rule 8: another's cordon was taken off");
        }
    }

    pub fn check_no_trace(&self) {
        let marks = |state: &Snapshot| -> Vec<_> {
            let nodes = state.nodes.iter().map(|node| (&node.metadata, Some(node.spec.clone())));
            let all = nodes.chain(state.daemon_sets.iter().map(|set| (&set.metadata, None)));
            all.map(|(meta, spec)| (meta.labels.clone(), meta.annotations.clone(), spec)).collect()
        };
        assert_eq!(
            marks(&self.state),
            marks(&self.untouched),
            "rule 8: the run left a trace, or undid another's change"
        );
    }
}
