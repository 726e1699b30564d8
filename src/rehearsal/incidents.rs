//! Upgrades that went wrong in public reports, rebuilt small, with invented names.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::pods::crashlooping;
use super::sample::{NETWORK, Sample, containers, owned_by};
use crate::model::{Key, Kind, LogTail, Object, Pod, Snapshot, Text};

const SYSTEM: &str = "kube-system";
const ROLE: &str = "node-role.kubernetes.io/control-plane";
const ETCD: &str = "node-role.kubernetes.io/etcd";
const CONTROLLER: &str = "kops-controller";
const DNS: &str = "dns-controller";
const NETWORK_JOB: &str = "rke-network-plugin-deploy-job";

fn names(prefix: &str, count: usize) -> Vec<String> {
    (1..=count).map(|n| format!("{prefix}-{n}")).collect()
}

fn labels(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

/// Two workers with an application, and none of kubeadm's own objects.
fn cluster(control_plane: usize, version: &str, on_every_node: Value, on_control_plane: Value) -> Sample {
    let by_kubeadm = |object: &Value| {
        let meta = &object["metadata"];
        meta["labels"]["tier"] == "control-plane"
            || meta["name"].as_str().is_some_and(|name| name.starts_with("kube-proxy") || name == "kubeadm-config")
    };
    let sample = Sample::kubeadm(control_plane, 2, version).without(by_kubeadm);
    let sample = (names("cp", control_plane).iter())
        .fold(sample, |sample, name| sample.patch("Node", name, on_control_plane.clone()));
    (names("cp", control_plane).iter().chain(&names("worker", 2)))
        .fold(sample, |sample, name| sample.patch("Node", name, on_every_node.clone()))
        .app("shop", "web", &["worker-1", "worker-2"])
        .pdb("shop", "web", 1)
}

fn kops(version: &str) -> Sample {
    let group = |name| labels(json!({"kops.k8s.io/instancegroup": name}));
    let sample = cluster(3, version, group("nodes"), json!({}));
    names("cp", 3).iter().fold(sample, |sample, name| sample.patch("Node", name, group("control-plane")))
}

fn pod_of<'a>(snapshot: &'a Snapshot, app: &str, node: &str) -> Option<&'a Pod> {
    snapshot.pods_on(node).find(|pod| pod.metadata.name.starts_with(app))
}

fn log(snapshot: &mut Snapshot, pod: Key, lines: &[&str]) {
    snapshot.logs.insert(pod, LogTail::Lines(lines.iter().map(Text::new).collect()));
}

pub fn agent_first() -> Result<Snapshot> {
    let k3os = labels(json!({"k3os.io/mode": "local", "k3os.io/upgrade": "latest"}));
    let plan = json!({
        "kind": "Plan",
        "metadata": {"namespace": "k3os-system", "name": "k3os-latest"},
        "spec": {"concurrency": 1, "channel": "https://releases.example/latest", "upgrade": {"image": "rancher/k3os"},
            "nodeSelector": {"matchExpressions": [
                {"key": "k3os.io/upgrade", "operator": "Exists"},
                {"key": "k3os.io/upgrade", "operator": "NotIn", "values": ["disabled"]}]}},
        "status": {"latestVersion": "v0.20.11-k3s2r1"},
    });
    let known_by = labels(json!({"upgrade.cattle.io/controller": "system-upgrade-controller"}));
    let controller =
        json!({"containers": [{"name": "controller", "image": "rancher/system-upgrade-controller:v0.7.7"}]});
    let mut snapshot = cluster(3, "v1.19.15+k3s2", k3os, labels(json!({ETCD: "true"})))
        .kubelet("worker-2", "v1.20.11+k3s2")
        .crashloop("worker-2", &["E0601 01:58:03.502 main.go:343] failed to set up the pod network: timed out"])
        .with(json!({"kind": "CustomResourceDefinition", "metadata": {"name": "plans.upgrade.cattle.io"}}))
        .app_with("k3os-system", "system-upgrade-controller", &["cp-1"], controller)
        .patch("Deployment", "system-upgrade-controller", json!({"spec": {"template": known_by}}))
        .with(plan)
        .build()?;
    snapshot.set_state(Kind::Plan, crate::model::ReadState::Live);
    Ok(snapshot)
}

pub fn minor_jump() -> Result<Snapshot> {
    cluster(1, "v1.18.8+k3s1", json!({}), json!({})).build()
}

pub fn two_members() -> Result<Snapshot> {
    let addresses = |own| {
        let addresses =
            json!([{"type": "InternalIP", "address": own}, {"type": "ExternalIP", "address": "203.0.113.7"}]);
        json!({"status": {"addresses": addresses}})
    };
    cluster(2, "v1.21.5+k3s2", json!({}), labels(json!({ETCD: "true"})))
        .patch("Node", "cp-1", addresses("192.0.2.11"))
        .patch("Node", "cp-2", addresses("192.0.2.12"))
        .kubelet("worker-1", "v1.21.7+k3s1")
        .kubelet("worker-2", "v1.21.7+k3s1")
        .build()
}

pub fn two_flannels() -> Result<Snapshot> {
    let nodes = [names("cp", 3), names("worker", 2)].concat();
    let said = "E0601 01:58:03.502 main.go:228] Failed to create SubnetManager: pods is forbidden: \
                User \"system:serviceaccount:kube-system:flannel\" cannot get resource \"pods\"";
    let sample = kops("v1.25.6").daemon_set(NETWORK, NETWORK, "ghcr.io/flannel-io/flannel:v0.27.4", &nodes);
    sample.crashloop("cp-1", &[said]).build()
}

pub fn old_controller() -> Result<Snapshot> {
    let image = |tag| format!("registry.k8s.io/kops/{CONTROLLER}:{tag}");
    let sample = kops("v1.21.5").kubelet("cp-1", "v1.22.2");
    let sample = sample.daemon_set(SYSTEM, CONTROLLER, &image("1.21.0"), &names("cp", 3));
    let set = json!({"status": {"numberReady": 2}, "spec": {"template": {"spec": {"nodeSelector": {ROLE: ""}}}}});
    let mut snapshot = moved_on_delete(sample.patch("DaemonSet", CONTROLLER, set), CONTROLLER, &image("1.22.0"))?;
    let mut pod = pod_of(&snapshot, CONTROLLER, "cp-1").context("no such pod")?.clone();
    pod.status = crashlooping(&pod, snapshot.now)?;
    let said = "E0601 01:58:03.502 main.go:144] unable to start server: \
                open /etc/kubernetes/kops-controller/pki/ca.pem: no such file or directory";
    log(&mut snapshot, pod.metadata.key(), &[said]);
    snapshot.apply(Object::Pod(pod));
    Ok(snapshot)
}

/// Gives a system DaemonSet a new image that none of its pods has, since its strategy is OnDelete.
pub fn moved_on_delete(sample: Sample, name: &str, image: &str) -> Result<Snapshot> {
    let revision = |number: u32| {
        json!({"kind": "ControllerRevision", "revision": number, "metadata": {
            "namespace": SYSTEM, "name": format!("{name}-r{number}"),
            "labels": {"controller-revision-hash": format!("r{number}")},
            "ownerReferences": owned_by("DaemonSet", name)}})
    };
    let set = json!({"status": {"updatedNumberScheduled": 0}, "spec": {
        "updateStrategy": {"type": "OnDelete"}, "template": {"spec": {"containers": containers(name, image)}}}});
    let mut snapshot = sample.patch("DaemonSet", name, set).with(revision(1)).with(revision(2)).build()?;
    for mut pod in Vec::from_iter(snapshot.pods.iter().filter(|pod| pod.metadata.labels.is("k8s-app", name)).cloned()) {
        pod.metadata.labels = pod.metadata.labels.with("controller-revision-hash", Some("r1".into()));
        snapshot.apply(Object::Pod(pod));
    }
    Ok(snapshot)
}

fn with_dns_controller(sample: Sample, node: &str) -> Sample {
    let spec = json!({"nodeSelector": {ROLE: ""}, "tolerations": [{"operator": "Exists"}],
                      "priorityClassName": "system-cluster-critical"});
    sample.app_with(SYSTEM, DNS, &[node], spec)
}

pub fn tolerates_everything() -> Result<Snapshot> {
    with_dns_controller(kops("v1.21.5"), "cp-1").build()
}

pub fn orphaned_pod() -> Result<Snapshot> {
    with_dns_controller(kops("v1.21.5"), "cp-0").build()
}

fn rke1(control_plane: &str) -> Sample {
    let rke = json!({"metadata": {"annotations": {"rke.cattle.io/internal-ip": "192.0.2.10"}}});
    let roles = labels(json!({ROLE: null, "node-role.kubernetes.io/controlplane": "true", ETCD: "true"}));
    let sample = cluster(3, control_plane, rke, roles).kubelet("worker-1", "v1.23.4").kubelet("worker-2", "v1.23.4");
    let group = "crd.projectcalico.org";
    [("ipamblocks", "IPAMBlock"), ("felixconfigurations", "FelixConfiguration")].iter().fold(
        sample,
        |sample, (plural, kind)| {
            sample.with(json!({
                "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.{group}")},
                "spec": {"group": group, "names": {"plural": plural, "kind": kind}, "preserveUnknownFields": true,
                         "versions": [{"name": "v1", "served": true, "storage": true}]},
                "status": {"storedVersions": ["v1"]},
            }))
        },
    )
}

pub fn legacy_crds() -> Result<Snapshot> {
    rke1("v1.23.4").build()
}

pub fn failed_network_job() -> Result<Snapshot> {
    let (name, began) = (format!("{NETWORK_JOB}-x7k2p"), "2026-06-01T01:45:00Z");
    let spec =
        json!({"nodeName": "cp-1", "restartPolicy": "Never", "containers": containers("apply", "rancher/hyperkube")});
    let ended = json!({"exitCode": 1, "reason": "Error", "finishedAt": "2026-06-01T01:58:00Z"});
    let mut snapshot = rke1("v1.23.15")
        .with(json!({"kind": "Job", "metadata": {"namespace": SYSTEM, "name": NETWORK_JOB, "creationTimestamp": began},
            "spec": {"backoffLimit": 1000, "template": {"spec": spec}}, "status": {"failed": 7, "startTime": began}}))
        .with(json!({"kind": "Pod", "spec": spec,
            "metadata": {"namespace": SYSTEM, "name": name, "creationTimestamp": began,
                         "ownerReferences": owned_by("Job", NETWORK_JOB)},
            "status": {"phase": "Failed", "containerStatuses": [{"name": "apply", "state": {"terminated": ended}}]}}))
        .build()?;
    let said = "The CustomResourceDefinition \"ipamblocks.crd.projectcalico.org\" is invalid: \
                spec.preserveUnknownFields: Invalid value: true: must be false in order to use defaults in the schema";
    log(&mut snapshot, Key::new(SYSTEM, name), &["configmap/calico-config unchanged", said]);
    Ok(snapshot)
}
