//! Plays the traffic probe's pods.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};

use super::pods::running;
use super::simulator::Simulator;
use crate::model::{Key, Object, PROBE_LABEL, Pod, PodStatus, Text, TrafficCheck};

const START: Duration = Duration::from_millis(150);
/// The model keeps no pod's address, and nothing here connects to one.
pub const PEER_IP: &str = "192.0.2.200";

#[derive(Default)]
pub struct Traffic {
    /// By node, the checks that fail there.
    pub broken: BTreeMap<Text, BTreeSet<TrafficCheck>>,
    pub silenced: bool,
}

impl Simulator {
    /// Starts a pod that was just created, if it is a probe's.
    pub fn admit_probe(&mut self, key: Key, manifest: &Value) {
        let mut env = manifest["spec"]["containers"][0]["env"].as_array().into_iter().flatten();
        self.run_probe_soon(key, env.any(|variable| variable["name"] == "PEER_IP" && variable["value"] == PEER_IP));
    }

    fn run_probe_soon(&mut self, key: Key, has_peer: bool) {
        self.after(START, move |simulator| {
            let Some(mut pod) = simulator.state.probes.get(&key).filter(|_| !simulator.traffic.silenced).cloned()
            else {
                return;
            };
            if !simulator.kubelet_is_alive(&pod.spec.node_name) {
                return simulator.run_probe_soon(key, has_peer);
            }
            let is_peer = key.name.ends_with("-peer");
            pod.status = if is_peer { running(&pod, simulator.state.now) } else { simulator.verdicts(&pod, has_peer) };
            simulator.put(Object::Pod(pod));
        });
    }

    fn verdicts(&self, client: &Pod, has_peer: bool) -> PodStatus {
        let works =
            |pod: &Pod, check| self.traffic.broken.get(&pod.spec.node_name).is_none_or(|it| !it.contains(&check));
        let id = client.metadata.labels.get(PROBE_LABEL);
        let peer = self.state.probes.iter().find(|pod| pod.metadata.labels.get(PROBE_LABEL) == id && pod.is_ready());
        let tried = TrafficCheck::ALL.into_iter().filter(|check| has_peer || *check != TrafficCheck::Pod);
        let verdicts = tried.map(|check| {
            // Traffic between two pods needs both of their nodes.
            let far_end = check != TrafficCheck::Pod || peer.is_some_and(|peer| works(peer, check));
            format!("{}={}", check.word(), if works(client, check) && far_end { "ok" } else { "failed" })
        });
        let ended = json!({"exitCode": 0, "reason": "Completed", "message": Vec::from_iter(verdicts).join(" ")});
        let name = client.spec.containers.first().map(|container| &container.name);
        let status =
            json!({"phase": "Succeeded", "containerStatuses": [{"name": name, "state": {"terminated": ended}}]});
        serde_json::from_value(status).unwrap_or_default()
    }
}

/// Adds what a real server says of a probe's pod and the model leaves out.
pub fn complete(pod: &mut Value) {
    if pod["status"]["phase"] == "Running" {
        pod["status"]["podIP"] = PEER_IP.into();
    }
    if let Some(ended) = pod.pointer_mut("/status/containerStatuses/0/state/terminated").and_then(Value::as_object_mut)
    {
        ended.entry("exitCode").or_insert(0.into());
    }
}
