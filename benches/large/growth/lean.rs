//! Clusters of small objects, so that the cost of decoding them hides no other.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use serde_json::{Value, json};

use crate::support::objects::{self, merged};
use crate::support::{NEW, OLD};

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const HOST: &str = "kubernetes.io/hostname";
pub const SERVERS: usize = 3;
const BORN: &str = "2025-09-01T08:00:00Z";

/// It writes as it goes: a child's peak of memory counts from that of its parent.
pub struct Lean {
    pub workers: usize,
    file: BufWriter<File>,
    pods: usize,
}

pub fn worker(number: usize) -> String {
    format!("worker-{number:04}")
}

impl Lean {
    pub fn at(path: &Path, nodes: usize) -> Self {
        Self::with_nodes(path, nodes, OLD, |_| json!({}))
    }

    /// A run on it begins with a worker.
    pub fn with_servers_done(path: &Path, nodes: usize) -> Self {
        Self::with_nodes(path, nodes, NEW, |_| json!({}))
    }

    /// Each worker has the patch for its number. A DaemonSet runs on all of them.
    pub fn with_nodes(path: &Path, nodes: usize, servers: &str, patch: impl Fn(usize) -> Value) -> Self {
        let mut cluster = Self { workers: nodes - SERVERS, file: BufWriter::new(File::create(path).unwrap()), pods: 0 };
        cluster.add(json!({"gitVersion": servers}));
        (0..SERVERS).for_each(|number| cluster.add(objects::server(&format!("server-{number}"), servers)));
        for number in 0..cluster.workers {
            let labels = json!({ZONE: format!("zone-{}", number % 3), "pool": format!("pool-{}", number % 8)});
            let node = merged(objects::worker(&worker(number), OLD), json!({"metadata": {"labels": labels}}));
            cluster.add(merged(node, patch(number)));
        }
        let system = json!({"metadata": {"namespace": "kube-system"}});
        cluster.workload("DaemonSet", "network", cluster.workers, system.clone());
        (0..cluster.workers).for_each(|number| cluster.pod("DaemonSet", "network", number, number, system.clone()));
        cluster
    }

    pub fn add(&mut self, object: Value) {
        writeln!(self.file, "{object}").unwrap();
    }

    /// In the namespace that all applications share, which is the worst for whatever goes through a namespace.
    pub fn object(&mut self, api_version: &str, kind: &str, name: &str, body: Value) {
        let metadata = json!({"namespace": "shop", "name": name, "creationTimestamp": BORN});
        self.add(merged(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}), body));
    }

    pub fn workload(&mut self, kind: &str, name: &str, replicas: usize, patch: Value) {
        let status = match kind {
            "DaemonSet" => json!({"desiredNumberScheduled": replicas, "numberReady": replicas}),
            _ => json!({"replicas": replicas, "readyReplicas": replicas}),
        };
        self.object("apps/v1", kind, name, merged(json!({"spec": {"replicas": replicas}, "status": status}), patch));
    }

    pub fn pod(&mut self, kind: &str, app: &str, replica: usize, node: usize, patch: Value) {
        let (owner, name, labels) = match kind {
            "Deployment" => (
                ("ReplicaSet", format!("{app}-abc")),
                format!("{app}-abc-{replica}"),
                json!({"pod-template-hash": "abc"}),
            ),
            "StatefulSet" => (
                (kind, app.into()),
                format!("{app}-{replica}"),
                json!({"apps.kubernetes.io/pod-index": replica.to_string()}),
            ),
            _ => ((kind, app.into()), format!("{app}-{replica}"), json!({})),
        };
        let metadata = json!({"uid": name, "resourceVersion": "1", "labels": merged(labels, json!({"app": app})),
            "ownerReferences": [{"kind": owner.0, "name": owner.1, "controller": true}]});
        let container = json!({"name": "main", "image": "localhost/app:1", "resources": {"requests": {"cpu": "100m"}}});
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": BORN}]});
        let spec = json!({"nodeName": worker(node % self.workers), "containers": [container]});
        self.object("v1", "Pod", &name, merged(json!({"metadata": metadata, "spec": spec, "status": status}), patch));
    }

    /// A workload whose pods, each with this patch, go round the workers.
    pub fn app(&mut self, kind: &str, name: &str, replicas: usize, patch: &Value) {
        let namespace = patch["metadata"]["namespace"].as_str().unwrap_or("shop");
        self.workload(kind, name, replicas, json!({"metadata": {"namespace": namespace}}));
        for replica in 0..replicas {
            self.pods += 1;
            self.pod(kind, name, replica, self.pods, patch.clone());
        }
    }

    /// So many applications for each worker. `more` adds each, given its name.
    pub fn each_app(&mut self, per_worker: usize, mut more: impl FnMut(&mut Self, &str)) {
        (0..per_worker * self.workers).for_each(|number| more(self, &format!("app-{number:05}")));
    }

    pub fn pdb(&mut self, name: &str, selector: Value, pods: usize, allowed: usize) {
        let status = json!({"expectedPods": pods, "currentHealthy": pods, "desiredHealthy": pods - allowed, "disruptionsAllowed": allowed});
        let spec = json!({"selector": selector, "minAvailable": pods - allowed});
        self.object("policy/v1", "PodDisruptionBudget", name, json!({"spec": spec, "status": status}));
    }
}
