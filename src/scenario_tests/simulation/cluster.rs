//! The simulated world: what the API server holds, and the truth behind it.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::churn::Churn;
use super::faults::FaultProgress;
use super::machines::{Machine, Running};
use super::night::{Database, Fault, HOME, Night, Obstacle};
use super::pods::{App, Life};
use crate::model::*;
use crate::plan;
use crate::rehearsal::testing::Sample;
use crate::scenario_tests::operator::{OLD, seconds};

/// The second at which the run is armed. What is there already dates from 0.
pub const ARMED: u64 = 1000;

pub struct Cluster {
    pub night: Night,
    pub rng: Rng,
    pub second: u64,
    pub state: Snapshot,
    /// Rises with every change of `state`.
    pub serial: u64,
    /// What the nodes and kured must look like once the run has gone.
    pub untouched: Snapshot,
    pub machines: BTreeMap<Text, Machine>,
    /// By the operator on whose machine it runs, and its id.
    pub tasks: BTreeMap<(usize, Text), Running>,
    pub apps: Vec<App>,
    pub lives: Vec<Life>,
    pub course: FaultProgress,
    pub churn: Churn,
    /// When the Job may have its next try.
    pub job_backs_off_to: u64,
    pub api_back_at: u64,
    pub watches_back_at: u64,
}

pub fn patched<T: Serialize + DeserializeOwned>(object: &T, patch: &Value) -> T {
    let mut value = json!(object);
    merge_patch::apply(&mut value, patch);
    serde_json::from_value(value).unwrap()
}

fn sample(night: &Night, rng: &mut Rng) -> Sample {
    let workers: Vec<String> = (1..=night.workers).map(|n| format!("worker-{n}")).collect();
    let mut places =
        |count: usize| -> Vec<&str> { (0..count).map(|_| workers[rng.usize(..workers.len())].as_str()).collect() };
    let program = |kind: &str, namespace: &str, name: &str| {
        json!({"kind": kind, "metadata": {"namespace": namespace, "name": name},
        "spec": {"template": {"spec": {"containers": [{"name": name, "image": format!("example.test/{name}:1")}]}}}})
    };
    let mut sample = Sample::kubeadm(night.servers, night.workers, OLD)
        .app("shop", "web", &places(2))
        .app("shop", "search", &places(3))
        .pdb("shop", "search", 1)
        .with(program("DaemonSet", "edge", "ingress"))
        .with(program("DaemonSet", "kube-system", "kured"))
        .with(program("Deployment", "kube-system", "cluster-autoscaler"))
        .patch("Node", "worker-1", json!({"metadata": {"labels": {"karpenter.sh/nodepool": "a"}}}));
    for node in &workers {
        let owner = json!([{"kind": "DaemonSet", "name": "ingress", "controller": true}]);
        sample = sample.with(json!({"kind": "Pod",
            "metadata": {"namespace": "edge", "name": format!("ingress-{node}"), "ownerReferences": owner},
            "spec": {"nodeName": node, "containers": [{"name": "ingress", "image": "example.test/ingress:1"}]}}));
    }
    if night.churn {
        sample = sample
            .app_with("shop", "api", &places(2), json!({"tolerations": [{"key": "spot", "operator": "Exists"}]}))
            .app("shop", "flaky", &places(2))
            .app("shop", "broken", &places(1));
    }
    if night.database.is_some() || night.fault == Some(Fault::Client) {
        sample = sample.app("shop", "client", &places(1 + night.workers % 2));
    }
    sample = match (night.database, night.fault) {
        (Some(Database::Pinned), _) => {
            sample.app_with("shop", "db", &[HOME], json!({"nodeSelector": {"kubernetes.io/hostname": HOME}}))
        }
        (Some(Database::SlowToStart), _) => sample.app("shop", "db", &places(1)),
        (_, Some(Fault::Obstacle(Obstacle::Homing))) => {
            let tolerations = json!([{"key": Taint::cordon().key, "operator": "Exists"}]);
            sample.app_with("shop", "cache", &[HOME; 2], json!({"tolerations": tolerations}))
        }
        (_, Some(Fault::Workload("etl", _))) => with_job(sample, &places(1 + night.workers % 2)),
        (_, Some(Fault::CronJob)) => {
            let owner = json!([{"kind": "CronJob", "name": "report", "controller": true}]);
            sample.with(
                json!({"kind": "Job", "metadata": {"namespace": "shop", "name": "report-0", "ownerReferences": owner},
                "status": {"conditions": [{"type": "Complete", "status": "True"}]}}),
            )
        }
        _ => sample,
    };
    let theirs = [
        json!({"metadata": {"labels": {marks::NO_LOAD_BALANCER: ""}}}),
        json!({"metadata": {"annotations": {marks::NO_SCALE_DOWN: "true"}}}),
        json!({"spec": {"unschedulable": true}}),
    ];
    // With one of two workers cordoned, the PDB could never let the other be drained.
    let needs_every_worker =
        night.database.is_some() || matches!(night.fault, Some(Fault::Reaped(_) | Fault::LastWorker));
    for change in theirs.into_iter().take(if needs_every_worker { 2 } else { night.workers }) {
        if rng.bool() {
            sample = sample.patch("Node", &workers[rng.usize(..workers.len())], change);
        }
    }
    sample
}

fn with_job(sample: Sample, nodes: &[&str]) -> Sample {
    let job = json!({"kind": "Job", "metadata": {"namespace": "shop", "name": "etl"}, "spec": {"backoffLimit": 1000}});
    nodes.iter().enumerate().fold(sample.with(job), |sample, (index, node)| {
        let owner = json!([{"kind": "Job", "name": "etl", "controller": true}]);
        sample.with(json!({"kind": "Pod",
            "metadata": {"namespace": "shop", "name": format!("etl-first-{index}"), "ownerReferences": owner},
            "spec": {"nodeName": node, "restartPolicy": "Never", "containers": [{"name": "etl", "image": "example.test/etl:1"}]}}))
    })
}

impl Cluster {
    pub fn new(seed: u64, night: Night) -> Self {
        let mut rng = Rng::with_seed(seed);
        let all = sample(&night, &mut rng).build().unwrap();
        let machines = all.nodes.iter().map(|node| (node.name().clone(), Machine::new(OLD, ARMED - rng.u64(..10))));
        let mut cluster = Self {
            machines: machines.collect(),
            night,
            rng,
            second: ARMED,
            state: all.clone(),
            serial: 0,
            untouched: Snapshot::default(),
            tasks: BTreeMap::new(),
            apps: Vec::new(),
            lives: Vec::new(),
            course: FaultProgress::default(),
            churn: Churn::default(),
            job_backs_off_to: 0,
            api_back_at: 0,
            watches_back_at: 0,
        };
        for kind in [Kind::Node, Kind::Pod] {
            all.metas(kind).for_each(|meta| cluster.put(all.object(kind, &meta.key()).unwrap()));
        }
        cluster.adopt_pods();
        cluster.stage_the_baseline();
        cluster.stage_an_obstacle();
        cluster.untouched = cluster.state.clone();
        cluster
    }

    pub fn tick(&mut self) {
        self.second += 1;
        self.state.now += seconds(1);
        self.end_tasks();
        self.strike_when_due();
        self.run_kubelets();
        self.stir();
        self.run_controllers();
        self.run_pods();
        self.find_unfit_nodes();
    }

    pub fn time(&self, second: u64) -> Option<Timestamp> {
        Some(self.state.now - seconds(self.second - second))
    }

    pub fn api_is_up(&self) -> bool {
        self.second >= self.api_back_at
    }

    pub fn one_in(&mut self, many: u32) -> bool {
        self.rng.u32(..many) == 0
    }

    pub fn put(&mut self, mut object: Object) {
        self.serial += 1;
        let (meta, serial) = (object.meta_mut(), Text::new(self.serial.to_string()));
        if meta.uid.is_empty() {
            meta.uid = serial.clone();
        }
        meta.resource_version = serial;
        let is_guarded = object.kind() == Kind::Pod && object.meta().labels.is("app", "search");
        self.state.apply(object);
        if is_guarded {
            let pdb = self.state.pdbs.iter().next().unwrap();
            let status = plan::pdb_status(&self.state, pdb);
            if status != pdb.status {
                self.put(Object::PodDisruptionBudget(PodDisruptionBudget { status, ..pdb.clone() }));
            }
        }
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) {
        self.serial += 1;
        self.state.remove(kind, key);
    }

    pub fn delete_node(&mut self, name: &Text) {
        self.machines.remove(name);
        self.untouched.remove(Kind::Node, &Key::new("", name.clone()));
        self.remove(Kind::Node, &Key::new("", name.clone()));
        for life in self.lives.extract_if(.., |life| life.node == *name).collect::<Vec<_>>() {
            self.remove(Kind::Pod, &life.key);
        }
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        let mut node = self.state.node(name).unwrap().clone();
        edit(&mut node);
        self.put(Object::Node(node));
    }

    pub fn mark(&mut self, node: &str, mark: Mark, on: bool) {
        let Some(node) = self.state.node(node) else { return };
        if let Some(patch) = mark.patch(node, on.then(|| Text::new("run")).as_ref()) {
            self.put(Object::Node(patched(node, &patch)));
        }
    }

    pub fn set_kured_lock(&mut self, daemon_set: &Key, on: bool) {
        let set = self.state.daemon_sets.get(daemon_set).unwrap();
        if let Some(patch) = kured::patch(set, on.then(|| Text::new("run")).as_ref(), self.state.now) {
            self.put(Object::DaemonSet(patched(set, &patch)));
        }
    }

    /// Someone else taints a node, which must outlive whatever the run does.
    pub fn taint_by_hand(&mut self, name: &str) {
        let theirs = Taint::new(&format!("team/note-{}", self.second), "PreferNoSchedule");
        let taint =
            |node: &mut Node| node.spec.taints = node.spec.taints.iter().cloned().chain([theirs.clone()]).collect();
        self.edit_node(name, taint);
        let mut expected = self.untouched.node(name).unwrap().clone();
        taint(&mut expected);
        self.untouched.apply(Object::Node(expected));
    }

    /// Whether `view` has all that the API server says of these nodes and their pods.
    pub fn agrees_with(&self, view: &Snapshot, nodes: &[Text]) -> bool {
        fn versions<'a>(state: &'a Snapshot, name: &str) -> impl Iterator<Item = &'a Text> + use<'a> {
            let node = state.node(name).map(|node| &node.metadata.resource_version);
            node.into_iter().chain(state.pods_on(name).map(|pod| &pod.metadata.resource_version))
        }
        nodes.iter().all(|name| versions(view, name).eq(versions(&self.state, name)))
    }
}
