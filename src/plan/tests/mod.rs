//! Plans for clusters made of values. What the scheduler and the eviction API really do is tested in
//! `tests/control_plane/forecast/`.

mod forecast;
mod hops;
mod losses;
mod order;
mod order_rule;
mod properties;

use serde_json::{Value, json};

use super::*;
use crate::model::{Kind, ReadState, Snapshot, Version};

fn v(text: &str) -> Version {
    text.parse().unwrap()
}

fn merged(mut object: Value, patch: Value) -> Value {
    let Value::Object(patch) = patch else { return patch };
    for (name, value) in patch {
        object[&name] = merged(object[&name].take(), value);
    }
    object
}

fn add(snapshot: &mut Snapshot, object: Value) {
    snapshot.apply(Kind::named(object["kind"].as_str().unwrap()).unwrap().decode_value(&object).unwrap());
}

fn cluster(objects: impl IntoIterator<Item = Value>) -> Snapshot {
    let mut snapshot = Snapshot::default();
    Kind::ALL.iter().for_each(|kind| snapshot.set_state(*kind, ReadState::Live));
    objects.into_iter().for_each(|object| add(&mut snapshot, object));
    snapshot
}

fn answering(mut snapshot: Snapshot, version: &str) -> Snapshot {
    snapshot.server_version = Some(v(version));
    snapshot
}

fn worker(name: &str, version: &str) -> Value {
    json!({"kind": "Node", "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}, "status": {
        "allocatable": {"cpu": "4", "memory": "8Gi", "pods": "110"},
        "conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kubeletVersion": version}}})
}

fn labelled(object: Value, key: &str, value: &str) -> Value {
    merged(object, json!({"metadata": {"labels": {key: value}}}))
}

fn with_role(node: Value, role: &str) -> Value {
    labelled(node, &format!("node-role.kubernetes.io/{role}"), "true")
}

fn server(name: &str, version: &str) -> Value {
    with_role(worker(name, version), "control-plane")
}

/// A server that also runs etcd.
fn member(name: &str, version: &str) -> Value {
    with_role(server(name, version), "etcd")
}

fn down(object: Value) -> Value {
    merged(object, json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}))
}

/// A ready pod of the ReplicaSet `app`.
fn pod(app: &str, number: usize, node: &str) -> Value {
    json!({"kind": "Pod",
           "metadata": {"namespace": "shop", "name": format!("{app}-{number}"), "labels": {"app": app},
                        "ownerReferences": [{"kind": "ReplicaSet", "name": app, "controller": true}]},
           "spec": {"nodeName": node, "containers": [{"name": "main"}]},
           "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})
}

fn owned_by(pod: Value, kind: &str) -> Value {
    let name = pod["metadata"]["labels"]["app"].clone();
    merged(pod, json!({"metadata": {"ownerReferences": [{"kind": kind, "name": name, "controller": true}]}}))
}

/// kubeadm's mirror of an API server.
fn api_server(node: &str, version: &str) -> Value {
    let patch = json!({
        "metadata": {"namespace": "kube-system", "name": format!("kube-apiserver-{node}"),
                     "labels": {"component": "kube-apiserver"},
                     "annotations": {"kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint": "x"}},
        "spec": {"containers": [{"name": "kube-apiserver", "image": format!("localhost/kube-apiserver:{version}")}]}});
    merged(owned_by(pod("api", 0, node), "Node"), patch)
}

fn to(target: &str) -> Request {
    Request { target: Some(v(target)), ..Request::default() }
}

/// As in `["v1.34.3: s1 w1"]`.
fn outline(snapshot: &Snapshot, request: &Request) -> Vec<String> {
    let line = |hop: &Hop| {
        let names: Vec<&str> = hop.nodes.iter().map(|node| node.name.as_str()).collect();
        format!("{}: {}", hop.to.as_ref().map_or("roll".into(), Version::to_string), names.join(" "))
    };
    route(snapshot, request).unwrap().hops.iter().map(line).collect()
}
