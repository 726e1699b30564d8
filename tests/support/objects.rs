//! Plain objects to start from. Change one with [`merged`] or [`with_pod`].

use serde_json::{Value, json};

use super::now;

/// Pod annotation: seconds from being bound to being ready.
pub const START_SECONDS: &str = "test/start-seconds";
/// Pod annotation: seconds from being told to stop to being gone, which its grace period cuts short.
pub const STOP_SECONDS: &str = "test/stop-seconds";
/// Pod annotation: the stand-in kubelet leaves the status to the test.
pub const HANDS_OFF: &str = "test/hands-off";

/// `object` with a JSON merge patch applied.
pub fn merged(mut object: Value, patch: Value) -> Value {
    let Value::Object(patch) = patch else { return patch };
    if !object.is_object() {
        object = json!({});
    }
    let fields = object.as_object_mut().unwrap();
    for (name, value) in patch {
        let old = fields.remove(&name).unwrap_or_default();
        if !value.is_null() {
            fields.insert(name, merged(old, value));
        }
    }
    object
}

/// A workload with a JSON merge patch applied to its pod template.
pub fn with_pod(workload: Value, patch: Value) -> Value {
    merged(workload, json!({"spec": {"template": patch}}))
}

/// A workload whose pods take this long to become ready.
pub fn slow_to_start(workload: Value, seconds: f64) -> Value {
    with_pod(workload, json!({"metadata": {"annotations": {START_SECONDS: seconds.to_string()}}}))
}

/// A healthy node with 8 cores and 32 GiB. It gets its address when it joins or is seeded.
pub fn worker(name: &str, version: &str) -> Value {
    let room = json!({"cpu": "8", "memory": "32Gi", "pods": "110", "ephemeral-storage": "100Gi"});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {
            "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}},
        "status": {
            "capacity": room, "allocatable": room, "conditions": node_conditions("True"),
            "nodeInfo": {
                "kubeletVersion": version, "containerRuntimeVersion": "containerd://1.7.27", "bootID": "first-boot",
                "osImage": "Debian GNU/Linux 12 (bookworm)", "kernelVersion": "6.1.0-37-amd64",
                "architecture": "amd64", "operatingSystem": "linux"}},
    })
}

/// A control-plane node, labelled and tainted as kubeadm leaves it.
pub fn server(name: &str, version: &str) -> Value {
    let role = "node-role.kubernetes.io/control-plane";
    merged(
        worker(name, version),
        json!({"metadata": {"labels": {role: ""}}, "spec": {"taints": [{"key": role, "effect": "NoSchedule"}]}}),
    )
}

/// `ready` is `True`, `False` or `Unknown`.
pub fn node_conditions(ready: &str) -> Value {
    [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", ready)]
        .map(|(kind, status)| {
            json!({"type": kind, "status": status, "lastHeartbeatTime": now(), "lastTransitionTime": now()})
        })
        .into()
}

fn template(app: &str) -> Value {
    json!({"metadata": {"labels": {"app": app}},
           "spec": {"containers": [{"name": "main", "image": format!("localhost/{app}:1")}]}})
}

/// A pod with no controller, labelled `app=NAME`, on a given node.
pub fn pod(namespace: &str, name: &str, node: &str) -> Value {
    merged(
        template(name),
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name},
               "spec": {"nodeName": node}}),
    )
}

fn workload(kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"namespace": namespace, "name": name},
           "spec": {"selector": {"matchLabels": {"app": name}}, "template": template(name)}})
}

/// Its pods are labelled `app=NAME`, as are those of the other workloads.
pub fn deployment(namespace: &str, name: &str, replicas: usize) -> Value {
    merged(workload("Deployment", namespace, name), json!({"spec": {"replicas": replicas}}))
}

pub fn stateful_set(namespace: &str, name: &str, replicas: usize) -> Value {
    merged(workload("StatefulSet", namespace, name), json!({"spec": {"replicas": replicas, "serviceName": name}}))
}

/// Runs on every node, servers included.
pub fn daemon_set(namespace: &str, name: &str) -> Value {
    with_pod(workload("DaemonSet", namespace, name), json!({"spec": {"tolerations": [{"operator": "Exists"}]}}))
}

/// A PDB over the pods labelled `app=NAME`. `limit` is like `json!({"minAvailable": 1})`.
pub fn pdb(namespace: &str, name: &str, limit: Value) -> Value {
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"namespace": namespace, "name": name},
           "spec": merged(json!({"selector": {"matchLabels": {"app": name}}}), limit)})
}

/// A custom resource definition that accepts any fields.
pub fn definition(api_version: &str, kind: &str, namespaced: bool) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = super::api::plural(kind);
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "names": {"kind": kind, "plural": plural},
            "scope": if namespaced { "Namespaced" } else { "Cluster" },
            "versions": [{"name": version, "served": true, "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]},
    })
}
