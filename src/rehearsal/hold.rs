//! A demo whose run holds: a DaemonSet of the workers cannot run under the new kubelet.

use serde_json::json;

use super::sample::Sample;
use super::simulator::Simulator;
use crate::model::{LogTail, Snapshot, Text};

const AGENT: &str = "disk-agent";
const WORKERS: [&str; 3] = ["worker-1", "worker-2", "worker-3"];

fn image(tag: &str) -> String {
    format!("registry.example/{AGENT}:{tag}")
}

pub fn cluster() -> anyhow::Result<Snapshot> {
    let sample = WORKERS.iter().fold(Sample::kubeadm(3, 3, "v1.34.3"), |sample, worker| {
        sample.kubelet(worker, "v1.33.4").patch("Node", worker, json!({"metadata": {"labels": {"pool": "shop"}}}))
    });
    let sample = sample
        .daemon_set("kube-system", AGENT, &image("2.8.1"), &WORKERS.map(String::from))
        .patch("DaemonSet", AGENT, json!({"spec": {"template": {"spec": {"nodeSelector": {"pool": "shop"}}}}}))
        .app("shop", "web", &WORKERS)
        .pdb("shop", "web", 1)
        .app("shop", "search", &["worker-1", "worker-2"])
        .app("shop", "reports", &["worker-3"]);
    super::incidents::moved_on_delete(sample, AGENT, &image("2.9.0"))
}

pub fn lay_the_trap(simulator: &mut Simulator) {
    let log = [
        "I0601 02:00:11.204 main.go:61] disk-agent 2.8.1 is starting",
        "F0601 02:00:11.377 main.go:88] cannot register with the kubelet: it no longer serves the v1alpha1 plugin API",
    ];
    simulator.kubelets.fatal_versions.insert(AGENT.into(), "v1.34.3".into());
    simulator.kubelets.last_words = Some(LogTail::Lines(log.iter().map(Text::new).collect()));
}
