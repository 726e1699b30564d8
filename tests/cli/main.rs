//! The real binary, with no real cluster: files, the rehearsal, and bad input.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "it uses a part; tests/control_plane finds what is dead")]
mod support;

mod add_ons;
mod bad_input;
mod cases;
mod config;
mod consent;
mod console;
mod defaults;
mod docs;
mod dumps;
mod examples;
mod fixes;
mod imports;
mod large_input;
mod line_mode;
mod output;
mod paste;
mod pictures;
mod routes;
mod targets;
mod terminal;
mod ticket;

use serde_json::{Value, json};
use support::{OLD, Operator, objects};

/// An operator with a directory `cluster` for `--from`: a healthy server, two workers, and these objects.
fn with_snapshot(more: Vec<Value>) -> Operator {
    let mut items =
        vec![objects::server("server-1", OLD), objects::worker("worker-1", OLD), objects::worker("worker-2", OLD)];
    items.push(system_pod());
    items.extend(more);
    let operator = Operator::new();
    operator.write("cluster/objects.json", json!({"kind": "List", "items": items}).to_string());
    operator.write("cluster/version.json", json!({"major": "1", "minor": "33", "gitVersion": OLD}).to_string());
    operator
}

/// A static pod, which no drain moves. A dump with no pod of `kube-system` is not whole.
fn system_pod() -> Value {
    let metadata = json!({"namespace": "kube-system", "annotations": {"kubernetes.io/config.mirror": "1"},
        "ownerReferences": [{"kind": "Node", "name": "server-1", "controller": true}]});
    objects::merged(bare_pod("kube-vip-server-1", "server-1"), json!({"metadata": metadata}))
}

/// A running pod that no controller owns.
fn bare_pod(name: &str, node: &str) -> Value {
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    objects::merged(objects::pod("shop", name, node), json!({"metadata": {"uid": name}, "status": status}))
}

/// A kubeconfig for a loopback port on which nothing listens.
fn dead_kubeconfig() -> String {
    kubeconfig_for(support::free_port())
}

fn kubeconfig_for(port: u16) -> String {
    format!(
        "current-context: prod
clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:{port}', insecure-skip-tls-verify: true}}}}]
users: [{{name: u, user: {{token: secret-token}}}}]
contexts: [{{name: prod, context: {{cluster: c, user: u}}}}, {{name: staging, context: {{cluster: c, user: u}}}}]
"
    )
}
