//! The machines and pods that the stand-in kubelets look after, and what each has yet to report.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::containers::{Containers, Fault, State};
use crate::support::objects::{HANDS_OFF, START_SECONDS, STOP_SECONDS};
use crate::support::{Change, is_probe, key_of, text};

/// Where a fault shows.
#[derive(Debug, Clone)]
pub enum On {
    EveryNode,
    Node(String),
    /// On the nodes whose kubelet has this version, now or later.
    Version(String),
    /// On the nodes that a step has changed, now or later.
    Upgraded,
}

/// What a probe pod tries to reach.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Traffic {
    Dns,
    Service,
    Pod,
}

#[derive(Default)]
pub struct World {
    pub machines: BTreeMap<String, Machine>,
    /// By UID.
    pub pods: HashMap<String, Pod>,
    pub faults: Vec<(String, Fault, On)>,
    pub blocked: Vec<(Traffic, On)>,
    pub ignores_probes: bool,
    /// `None` while no Lease is renewed.
    pub lease_period: Option<Duration>,
    /// For each step so far, the pods that ran on its node.
    pub pods_at_steps: Vec<Vec<String>>,
    addresses_given: u32,
}

pub struct Machine {
    pub version: String,
    pub boots: u32,
    pub changed: bool,
    pub running: bool,
    pub reported: bool,
    pub renewed: Instant,
}

pub struct Pod {
    pub object: Value,
    pub address: String,
    /// When it was bound, or told to stop.
    since: Instant,
    fault: Option<(Fault, Instant)>,
    pub reported: Option<Report>,
}

#[derive(Clone)]
pub enum Report {
    Status(Containers),
    Gone,
}

impl World {
    pub fn see(&mut self, change: Change) {
        match change {
            Change::Listed(pods) => {
                let mut known = std::mem::take(&mut self.pods);
                for pod in pods {
                    self.pods.extend(known.remove_entry(uid(&pod)));
                    self.see(Change::Applied(pod));
                }
            }
            Change::Applied(object) => {
                let pod = self.pods.entry(uid(&object).to_owned()).or_insert_with(|| {
                    self.addresses_given += 1;
                    let address = Ipv4Addr::from(Ipv4Addr::new(127, 64, 0, 0).to_bits() + self.addresses_given);
                    let address = address.to_string();
                    Pod { object: Value::Null, address, since: Instant::now(), fault: None, reported: None }
                });
                if is_stopping(&object) && !is_stopping(&pod.object) {
                    pod.since = Instant::now();
                }
                pod.object = object;
            }
            Change::Deleted(object) => drop(self.pods.remove(uid(&object))),
        }
    }

    /// `change` is a version, or `reboot`.
    pub fn take_step(&mut self, node: &str, change: String) {
        let there = self.pods.values().filter(|pod| pod.node() == node && !pod.has_ended());
        self.pods_at_steps.push(there.map(|pod| key_of(&pod.object)).collect());
        let Some(machine) = self.machines.get_mut(node) else { return };
        match change.as_str() {
            "reboot" => machine.boots += 1,
            _ => machine.version = change,
        }
        (machine.changed, machine.reported) = (true, false);
    }

    /// Each pod that has something to report, with its address.
    pub fn reports_due(&mut self) -> Vec<(Value, String, Report)> {
        for pod in self.pods.values_mut().filter(|pod| pod.fault.is_some() || !self.faults.is_empty()) {
            let (key, machines) = (key_of(&pod.object), &self.machines);
            let rule =
                self.faults.iter().rfind(|(prefix, _, on)| key.starts_with(prefix) && on.has(pod.node(), machines));
            let fault = rule.map(|(_, fault, _)| *fault);
            if fault != pod.fault.map(|(fault, _)| fault) {
                pod.fault = fault.map(|fault| (fault, Instant::now()));
            }
        }
        self.pods
            .values()
            .filter_map(|pod| Some((self.due(pod)?, pod)))
            .map(|(report, pod)| (pod.object.clone(), pod.address.clone(), report))
            .collect()
    }

    fn due(&self, pod: &Pod) -> Option<Report> {
        self.machines.get(pod.node()).filter(|machine| machine.running)?;
        let metadata = &pod.object["metadata"];
        let (waited, delay) = (pod.since.elapsed().as_secs_f64(), |name| text(&metadata["annotations"][name]).parse());
        let before = match &pod.reported {
            Some(Report::Gone) => return None,
            Some(Report::Status(containers)) => Some(containers),
            None => None,
        };
        if is_stopping(&pod.object) {
            let grace = metadata["deletionGracePeriodSeconds"].as_f64().unwrap_or(0.0);
            return (waited >= grace.min(delay(STOP_SECONDS).unwrap_or(0.0))).then_some(Report::Gone);
        }
        let is_probe = is_probe(&pod.object);
        if !metadata["annotations"][HANDS_OFF].is_null()
            // The test plays the upgrade image, and the real controller cannot be told to annotate the pod.
            || !metadata["labels"]["upgrade.cattle.io/plan"].is_null()
            || pod.has_ended()
            || waited < delay(START_SECONDS).unwrap_or(0.0)
            || (is_probe && self.ignores_probes)
        {
            return None;
        }
        let lasted = pod.fault.map(|(_, since)| since.elapsed()).unwrap_or_default();
        let state = State::under(pod.fault.map(|(fault, _)| fault), lasted);
        let answers = is_probe && state == State::Ready && text(&metadata["name"]).ends_with("-client");
        let state = if answers { State::Ended(0) } else { state };
        before.is_none_or(|before| before.state != state).then(|| {
            let mut containers = Containers::after(before, state);
            containers.message = answers.then(|| self.answer(pod));
            Report::Status(containers)
        })
    }

    /// The termination message of a probe's client. Its peer is the pod whose address it was given.
    fn answer(&self, client: &Pod) -> String {
        let passes = |traffic, pod: &Pod| {
            !self.blocked.iter().any(|(blocked, on)| *blocked == traffic && on.has(pod.node(), &self.machines))
        };
        let word = |passes| if passes { "ok" } else { "failed" };
        let (dns, service) = (word(passes(Traffic::Dns, client)), word(passes(Traffic::Service, client)));
        let spec = client.object["spec"].to_string();
        let mut words = spec.split(|letter: char| !letter.is_ascii_digit() && letter != '.');
        let Some(address) = words.find(|word| word.starts_with("127.64.")) else {
            return format!("dns={dns} service={service}");
        };
        let peer = self.pods.values().find(|pod| pod.address == address && !is_stopping(&pod.object));
        let reached = passes(Traffic::Pod, client) && peer.is_some_and(|peer| passes(Traffic::Pod, peer));
        format!("dns={dns} service={service} pod={}", word(reached))
    }
}

impl On {
    fn has(&self, node: &str, machines: &BTreeMap<String, Machine>) -> bool {
        machines.get(node).is_some_and(|machine| match self {
            Self::EveryNode => true,
            Self::Node(name) => name == node,
            Self::Version(version) => *version == machine.version,
            Self::Upgraded => machine.changed,
        })
    }
}

impl Pod {
    fn node(&self) -> &str {
        text(&self.object["spec"]["nodeName"])
    }

    fn has_ended(&self) -> bool {
        matches!(self.reported, Some(Report::Gone))
            || matches!(text(&self.object["status"]["phase"]), "Succeeded" | "Failed")
    }
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

fn is_stopping(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}
