//! A demo whose run holds: a DaemonSet of the workers cannot run under the new kubelet.

use serde_json::json;

use super::sample::Sample;
use super::simulator::Simulator;
use crate::model::{Container, Key, LogTail, Snapshot, Text};

const AGENT: &str = "disk-agent";
const WORKERS: [&str; 3] = ["worker-1", "worker-2", "worker-3"];

fn image(tag: &str) -> String {
    format!("registry.example/{AGENT}:{tag}")
}

pub fn cluster() -> anyhow::Result<Snapshot> {
    let sample = WORKERS.iter().fold(Sample::kubeadm(3, 3, "v1.34.3"), |sample, worker| {
        sample.kubelet(worker, "v1.33.4").patch("Node", worker, json!({"metadata": {"labels": {"pool": "shop"}}}))
    });
    sample
        .daemon_set("kube-system", AGENT, &image("2.8.1"), &WORKERS.map(String::from))
        .patch("DaemonSet", AGENT, json!({"spec": {"template": {"spec": {"nodeSelector": {"pool": "shop"}}}}}))
        .app("shop", "web", &WORKERS)
        .pdb("shop", "web", 1)
        .app("shop", "search", &["worker-1", "worker-2"])
        .app("shop", "reports", &["worker-3"])
        .build()
}

fn agents(simulator: &Simulator) -> Vec<Key> {
    let pods = simulator.state.pods.iter().filter(|pod| pod.metadata.labels.is("k8s-app", AGENT));
    pods.map(|pod| pod.metadata.key()).collect()
}

pub fn lay_the_trap(simulator: &mut Simulator) {
    let log = [
        "I0601 02:00:11.204 main.go:61] disk-agent 2.8.1 is starting",
        "F0601 02:00:11.377 main.go:88] cannot register with the kubelet: it no longer serves the v1alpha1 plugin API",
    ];
    simulator.kubelets.fatal_versions.insert(AGENT.into(), "v1.34.3".into());
    simulator.kubelets.last_words = Some(LogTail::Lines(log.iter().map(Text::new).collect()));
}

pub fn update_the_agent(simulator: &mut Simulator) {
    let updated = |container: &Container| Container { image: image("2.9.0").into(), ..container.clone() };
    for key in agents(simulator) {
        simulator.edit_pod(&key, |pod| pod.spec.containers = pod.spec.containers.iter().map(updated).collect());
    }
    if let Some(mut set) = simulator.state.daemon_sets.find("kube-system", AGENT).cloned() {
        let spec = &mut std::sync::Arc::make_mut(&mut set.spec.template).spec;
        spec.containers = spec.containers.iter().map(updated).collect();
        simulator.put(crate::model::Object::DaemonSet(set));
    }
    simulator.kubelets.fatal_versions.remove(AGENT);
    simulator.heal_where_version_is_not_fatal();
}
