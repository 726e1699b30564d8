//! Makes the kubelets' requests, never holding the state's lock across one: the API server may be frozen.

use std::path::PathBuf;
use std::sync::{Mutex, Weak};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::world::{Report, World, uid};
use crate::support::objects::node_conditions;
use crate::support::{Api, text};

const TICK: Duration = Duration::from_millis(40);
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

pub struct Reporter {
    pub api: Api,
    pub steps: PathBuf,
    pub state: Weak<Mutex<World>>,
}

impl Reporter {
    pub fn run(self) {
        while let Some(state) = self.state.upgrade() {
            self.take_steps(&mut state.lock().unwrap());
            let api_answers = self.report_nodes(&state).and_then(|()| self.report_pods(&state)).is_some();
            drop(state);
            std::thread::sleep(if api_answers { TICK } else { TICK * 10 });
        }
    }

    fn take_steps(&self, state: &mut World) {
        for (node, change) in read_steps(&self.steps).into_iter().skip(state.pods_at_steps.len()) {
            state.take_step(&node, change);
        }
    }

    fn report_nodes(&self, state: &Mutex<World>) -> Option<()> {
        let mut patches = Vec::new();
        let lease_period = state.lock().unwrap().lease_period;
        for (name, machine) in state.lock().unwrap().machines.iter_mut().filter(|(_, machine)| machine.running) {
            if !machine.reported {
                let boot = if machine.boots == 1 { "first-boot".to_owned() } else { format!("boot-{}", machine.boots) };
                let status = json!({"conditions": node_conditions("True"),
                                    "nodeInfo": {"kubeletVersion": machine.version, "bootID": boot}});
                patches.push((Some(name.clone()), format!("/api/v1/nodes/{name}/status"), json!({"status": status})));
            }
            if lease_period.is_some_and(|period| machine.renewed.elapsed() >= period) {
                machine.renewed = Instant::now();
                patches.push((None, format!("{LEASES}/{name}"), json!({"spec": lease_spec(name)})));
            }
        }
        for (node, path, patch) in patches {
            self.send("PATCH", &path, &patch)?;
            if let Some(node) = node {
                state.lock().unwrap().machines.get_mut(&node)?.reported = true;
            }
        }
        Some(())
    }

    fn report_pods(&self, state: &Mutex<World>) -> Option<()> {
        let due = state.lock().unwrap().reports_due();
        for (pod, address, report) in due {
            let (namespace, name) = (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
            let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
            match &report {
                Report::Status(now) => self.send("PATCH", &format!("{path}/status"), &now.status(&pod, &address))?,
                Report::Gone => {
                    self.send("DELETE", &path, &json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid(&pod)}}))?
                }
            }
            if let Some(pod) = state.lock().unwrap().pods.get_mut(uid(&pod)) {
                pod.reported = Some(report);
            }
        }
        Some(())
    }

    /// `None` asks for another try. An object that has gone or been replaced needs none.
    fn send(&self, method: &str, path: &str, body: &Value) -> Option<()> {
        let reply = self.api.request(method, path, Some(body));
        if matches!(reply.status, 400 | 422) {
            eprintln!("stand-in kubelet: {method} {path} was refused: {}", reply.body["message"]);
        }
        (reply.is_ok() || matches!(reply.status, 400 | 404 | 409 | 422)).then_some(())
    }
}

pub fn read_steps(file: &std::path::Path) -> Vec<(String, String)> {
    let lines = std::fs::read_to_string(file).unwrap_or_default();
    let whole_lines = lines.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')?.split_once(' '));
    whole_lines.map(|(node, change)| (node.to_owned(), change.to_owned())).collect()
}

pub fn lease_spec(node: &str) -> Value {
    json!({"holderIdentity": node, "leaseDurationSeconds": 40, "renewTime": format!("{:.6}", jiff::Timestamp::now())})
}
