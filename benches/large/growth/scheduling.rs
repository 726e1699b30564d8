//! The shapes that lean on the forecast's scheduler.

use std::path::Path;

use serde_json::{Value, json};

use super::lean::{HOST, Lean, ZONE, worker};
use crate::support::OLD;
use crate::support::objects::merged;

pub fn own(app: &str) -> Value {
    json!({"matchLabels": {"app": app}})
}

/// So many workloads, each with so many pods on every worker.
pub fn everywhere(path: &Path, nodes: usize, kind: &str, apps: usize, each: usize, spec: fn(&str) -> Value) {
    let mut cluster = Lean::at(path, nodes);
    for name in (0..apps).map(|number| format!("app-{number}")) {
        cluster.app(kind, &name, each * cluster.workers, &json!({"spec": spec(&name)}));
    }
}

pub fn apart(app: &str) -> Value {
    let term = json!({"labelSelector": own(app), "topologyKey": HOST});
    json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

pub fn spread(app: &str) -> Value {
    json!({"topologySpreadConstraints": [spread_by(app, HOST), spread_by(app, ZONE)]})
}

pub fn spread_by(app: &str, key: &str) -> Value {
    json!({"labelSelector": own(app), "topologyKey": key, "maxSkew": 1})
}

pub fn on_a_host_port(_: &str) -> Value {
    json!({"containers": [{"name": "main", "ports": [{"hostPort": 443}]}]})
}

pub fn beside_the_network(_: &str) -> Value {
    let term = json!({"labelSelector": own("network"), "namespaces": ["kube-system"], "topologyKey": HOST});
    json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

pub fn anti_affinity_in_pools(path: &Path, nodes: usize) {
    let mut cluster = Lean::at(path, nodes);
    for (pool, name) in (0..32).map(|number| (number % 8, format!("app-{number}"))) {
        let spec = merged(apart(&name), json!({"nodeSelector": {"pool": format!("pool-{pool}")}}));
        let members = (pool..cluster.workers).step_by(8);
        cluster.workload("Deployment", &name, members.len(), json!({}));
        members.for_each(|node| cluster.pod("Deployment", &name, node, node, json!({"spec": spec})));
    }
}

/// Their pods are bound to them, and so find no place again.
pub fn bad_nodes(path: &Path, nodes: usize) {
    let mut cluster = Lean::with_nodes(path, nodes, OLD, |number| match number % 10 {
        0 => json!({"spec": {"unschedulable": true}}),
        1 => json!({"status": {"conditions": crate::support::objects::node_conditions("Unknown")}}),
        _ => json!({}),
    });
    for node in 0..cluster.workers {
        let name = format!("pinned-{node}");
        cluster.workload("Deployment", &name, 3, json!({}));
        let pinned = json!({"spec": {"nodeSelector": {HOST: worker(node)}}});
        (0..3).for_each(|replica| cluster.pod("Deployment", &name, replica, node, pinned.clone()));
    }
}

/// Half of the pods may preempt the others.
pub fn full_nodes(path: &Path, nodes: usize) {
    let mut priority = 0;
    Lean::at(path, nodes).each_app(2, |cluster, name| {
        priority = 1000 - priority;
        let container = json!({"name": "main", "resources": {"requests": {"cpu": "1900m"}}});
        cluster.app("Deployment", name, 2, &json!({"spec": {"priority": priority, "containers": [container]}}));
    });
}

pub fn crashing() -> Value {
    let container = json!({"name": "main", "restartCount": 9, "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
    json!({"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [container]})
}

pub fn sick_stateful_set(path: &Path, nodes: usize) {
    let mut cluster = Lean::at(path, nodes);
    cluster.workload("StatefulSet", "store", 2 * cluster.workers, json!({}));
    cluster.pod("StatefulSet", "store", 0, 0, json!({"status": crashing()}));
    (1..2 * cluster.workers).for_each(|replica| cluster.pod("StatefulSet", "store", replica, replica, json!({})));
}

pub fn anti_affinity_across_namespaces(path: &Path, nodes: usize) {
    Lean::at(path, nodes).each_app(2, |cluster, name| {
        let term = json!({"labelSelector": own(name), "namespaceSelector": {}, "topologyKey": HOST});
        let spec = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
        cluster.add(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        cluster.app("Deployment", name, 2, &json!({"metadata": {"namespace": name}, "spec": spec}));
    });
}

fn pool_of(worker: usize) -> String {
    format!("pool-{}", worker / 10)
}

fn in_tainted_pools(path: &Path, nodes: usize) -> Lean {
    Lean::with_nodes(path, nodes, OLD, |number| {
        let taint = json!({"key": pool_of(number), "effect": "NoSchedule"});
        json!({"metadata": {"labels": {"pool": pool_of(number)}}, "spec": {"taints": [taint]}})
    })
}

pub fn spread_in_pools(path: &Path, nodes: usize) {
    let (mut cluster, mut node) = (in_tainted_pools(path, nodes), 0);
    cluster.each_app(1, |cluster, name| {
        let pooled = json!({"nodeSelector": {"pool": pool_of(node)}, "tolerations": [{"key": pool_of(node)}]});
        cluster.workload("Deployment", name, 1, json!({}));
        cluster.pod("Deployment", name, 0, node, json!({"spec": merged(spread(name), pooled)}));
        node += 1;
    });
}

pub fn tolerating_everything(path: &Path, nodes: usize) {
    let tolerant = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    in_tainted_pools(path, nodes).each_app(1, |cluster, name| cluster.app("Deployment", name, 1, &tolerant));
}

pub fn own_tolerations(path: &Path, nodes: usize) {
    Lean::at(path, nodes).each_app(1, |cluster, name| {
        cluster.app("Deployment", name, 4, &json!({"spec": {"tolerations": [{"key": "tenant", "value": name}]}}));
    });
}

pub fn each_shuns_a_node(path: &Path, nodes: usize) {
    let mut shunned = 50..;
    Lean::at(path, nodes).each_app(1, |cluster, name| {
        let rule =
            json!({"key": HOST, "operator": "NotIn", "values": [worker(shunned.next().unwrap() % cluster.workers)]});
        let required = json!({"nodeSelectorTerms": [{"matchExpressions": [rule]}]});
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
        cluster.app("Deployment", name, 4, &json!({"spec": {"affinity": affinity}}));
    });
}

pub fn busy_gpus(path: &Path, nodes: usize) {
    let container = json!({"name": "main", "resources": {"requests": {"nvidia.com/gpu": "1"}}});
    Lean::with_nodes(path, nodes, OLD, |_| json!({"status": {"allocatable": {"nvidia.com/gpu": "8"}}}))
        .each_app(4, |cluster, name| cluster.app("Deployment", name, 2, &json!({"spec": {"containers": [container]}})));
}
