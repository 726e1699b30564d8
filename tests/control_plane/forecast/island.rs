//! A small cluster within the one control plane: nodes of its own, and pods that select only those.

use serde_json::{Value, json};

use crate::support::objects::{self, merged};
use crate::support::{Cluster, Fault, OLD, On};

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Default)]
pub struct Island {
    /// Also its namespace.
    pub name: String,
    pub nodes: Vec<Value>,
    pub apps: Vec<App>,
    pub extras: Vec<Value>,
}

/// A ReplicaSet, unless it is `bare`.
#[derive(Default)]
pub struct App {
    pub name: String,
    pub spec: Value,
    /// The nodes that its first pods are put on, by number, each with its outcome there.
    pub pods: Vec<(usize, &'static str)>,
    /// How many more the scheduler places.
    pub scheduled: usize,
    pub bare: bool,
    /// Makes it a StatefulSet with this `podManagementPolicy`.
    pub stateful: Option<&'static str>,
    /// The start of the names of its pods that crash.
    pub sick: Option<String>,
    /// What it competes for with other apps, so that the first to be scheduled wins.
    pub rivalries: Vec<&'static str>,
    /// Whether its fit depends on where other pods are.
    pub relative: bool,
}

impl Island {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn node_name(&self, number: usize) -> String {
        format!("{}-n{number}", self.name)
    }

    /// Adds the next node. They are numbered from 1.
    pub fn node(mut self, zone: &str, patch: Value) -> Self {
        let node = objects::worker(&self.node_name(self.nodes.len() + 1), OLD);
        let labels = json!({"metadata": {"labels": {"island": self.name, ZONE: zone}}});
        self.nodes.push(merged(merged(node, labels), patch));
        self
    }

    pub fn plain_nodes(self, zones: &[&str]) -> Self {
        zones.iter().fold(self, |island, zone| island.node(zone, json!({})))
    }

    pub fn app(mut self, name: &str, spec: Value, pods: &[(usize, &'static str)]) -> Self {
        self.apps.push(App { name: name.into(), spec, pods: pods.to_vec(), ..App::default() });
        self
    }

    pub fn with_last(mut self, change: impl FnOnce(&mut App)) -> Self {
        change(self.apps.last_mut().unwrap());
        self
    }

    pub fn pdb(mut self, name: &str, app: &str, limit: Value) -> Self {
        let pdb = objects::pdb(&self.name, app, limit);
        self.extras.push(merged(pdb, json!({"metadata": {"name": name}})));
        self
    }

    /// A claim of this name, bound to a volume that only nodes with this label can reach.
    pub fn volume(mut self, claim: &str, key: &str, value: &str) -> Self {
        let (name, size) = (format!("{}-{claim}", self.name), json!({"storage": "1Gi"}));
        self.extras.push(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": {
            "capacity": size, "accessModes": ["ReadWriteOnce"], "local": {"path": "/data"},
            "claimRef": {"namespace": self.name, "name": claim},
            "nodeAffinity": {"required": node_terms(key, "In", &[value])}}}));
        self.extras.push(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim",
            "metadata": {"namespace": self.name, "name": claim, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}, "volumeName": name}}));
        self
    }

    pub fn create(&self, cluster: &Cluster) {
        self.nodes.iter().for_each(|node| cluster.kubelets.join(node.clone()));
        self.extras.iter().for_each(|object| drop(cluster.api.create(object)));
        for app in &self.apps {
            if let Some(prefix) = &app.sick {
                cluster.kubelets.fail(&format!("{}/{prefix}", self.name), Fault::CrashLoop, On::EveryNode);
            }
            let spec = merged(app.spec.clone(), json!({"nodeSelector": {"island": self.name}}));
            // The ReplicaSet adopts these, which is how a pod starts on a chosen node and can still move.
            for (number, (node, _)) in app.pods.iter().enumerate() {
                let pod = objects::pod(&self.name, &app.name, &self.node_name(*node));
                let name = format!("{}-{number}", app.name);
                cluster.api.create(&merged(pod, json!({"metadata": {"name": name}, "spec": spec})));
            }
        }
    }

    /// To be called once the controllers have seen the pods that [`Self::create`] made.
    pub fn start_apps(&self, cluster: &Cluster) {
        for app in self.apps.iter().filter(|app| !app.bare) {
            let kind = app.stateful.map_or(json!({"kind": "ReplicaSet"}), |policy| {
                json!({"kind": "StatefulSet", "spec": {"podManagementPolicy": policy, "updateStrategy": {"type": "OnDelete"}}})
            });
            let set = objects::deployment(&self.name, &app.name, app.pods.len() + app.scheduled);
            let spec = merged(app.spec.clone(), json!({"nodeSelector": {"island": self.name}}));
            cluster.api.create(&objects::with_pod(merged(set, kind), json!({"spec": spec})));
        }
    }
}

pub fn container(name: &str, patch: Value) -> Value {
    merged(json!({"name": name, "image": "localhost/app:1"}), patch)
}

pub fn asking(resource: &str, amount: &str) -> Value {
    json!({"resources": {"requests": {resource: amount}, "limits": {resource: amount}}})
}

pub fn requests(resource: &str, amount: &str) -> Value {
    json!({"containers": [container("main", asking(resource, amount))]})
}

pub fn host_port(port: u16, protocol: &str) -> Value {
    let ports = json!({"ports": [{"containerPort": port, "hostPort": port, "protocol": protocol}]});
    json!({"containers": [container("main", ports)]})
}

pub fn mounts(claim: &str) -> Value {
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]})
}

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn node_terms(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]})
}

pub fn node_affinity(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"affinity": {"nodeAffinity": {REQUIRED: node_terms(key, operator, values)}}})
}

/// `kind` is `podAffinity` or `podAntiAffinity`.
pub fn pod_rule(kind: &str, app: &str, key: &str) -> Value {
    json!({"affinity": {kind: {REQUIRED: [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}]}}})
}

pub fn spread(app: &str, key: &str, patch: Value) -> Value {
    let constraint = json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule",
                            "labelSelector": {"matchLabels": {"app": app}}});
    json!({"topologySpreadConstraints": [merged(constraint, patch)]})
}

pub fn room(resource: &str, amount: &str) -> Value {
    json!({"status": {"allocatable": {resource: amount}, "capacity": {resource: amount}}})
}

pub fn tainted(key: &str, effect: &str) -> Value {
    json!({"spec": {"taints": [{"key": key, "effect": effect}]}})
}

pub fn tolerates(key: &str) -> Value {
    json!({"tolerations": [{"key": key, "operator": "Exists"}]})
}

pub fn labelled(key: &str, value: &str) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

/// What islands may refer to.
pub fn classes() -> [Value; 3] {
    let priority = |name, policy| {
        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name},
               "value": 1000, "preemptionPolicy": policy})
    };
    let sandbox = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandbox"},
                         "handler": "sandbox", "overhead": {"podFixed": {"memory": "600Mi"}}});
    [priority("urgent", "PreemptLowerPriority"), priority("patient", "Never"), sandbox]
}
