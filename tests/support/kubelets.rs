//! Stand-in kubelets: they run no container, and report what real ones would.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::logs::LogServer;
use super::objects::{HANDS_OFF, START_SECONDS, STOP_SECONDS, node_conditions};
use super::pod_status::{Fault, status};
use super::{Api, Change, Watch, key_of, text, wait_until};

const TICK: Duration = Duration::from_millis(40);
/// Real kubelets renew every 10 s, which would add as much to each node of each test.
const LEASE_PERIOD: Duration = Duration::from_secs(1);
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// Where a fault shows.
#[derive(Debug, Clone)]
pub enum On {
    EveryNode,
    Node(String),
    /// On the nodes whose kubelet has this version, now or later.
    Version(String),
}

pub struct Kubelets {
    api: Api,
    logs: LogServer,
    /// A line for each time a machine was changed: `NODE VERSION`, or `NODE reboot`.
    steps: PathBuf,
    state: Arc<Mutex<State>>,
    pod_watch: Mutex<Option<Watch>>,
}

#[derive(Default)]
struct State {
    machines: BTreeMap<String, Machine>,
    /// By UID.
    pods: HashMap<String, Pod>,
    faults: Vec<(String, Fault, On)>,
    steps_done: usize,
    leases_rest: bool,
}

struct Machine {
    version: String,
    boots: u32,
    running: bool,
    reported: bool,
    renew_at: Instant,
}

struct Pod {
    object: Value,
    /// When it was bound, or told to stop.
    since: Instant,
    reported: Option<Report>,
}

#[derive(Clone, Copy, PartialEq)]
enum Report {
    Started(Option<Fault>),
    Gone,
}

impl Kubelets {
    pub(super) fn start(api: Api, logs: LogServer, steps: PathBuf) -> Self {
        std::fs::write(&steps, "").unwrap();
        let state = Arc::default();
        let worker = Worker { api: api.clone(), steps: steps.clone(), state: Arc::downgrade(&state) };
        std::thread::spawn(move || worker.run());
        Self { api, logs, steps, state, pod_watch: Mutex::default() }
    }

    /// Registers a node, and acts as its kubelet from now on.
    pub fn join(&self, mut node: Value) {
        self.logs.serve(&mut node);
        let node = self.api.create(&node);
        let name = key_of(&node);
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]});
        let lease = json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": lease_spec(&name)});
        self.api.request("POST", LEASES, Some(&lease));

        let version = text(&node["status"]["nodeInfo"]["kubeletVersion"]).to_owned();
        let machine = Machine { version, boots: 1, running: true, reported: true, renew_at: Instant::now() };
        self.state.lock().unwrap().machines.insert(name, machine);
        self.look_after("/api/v1/pods");
    }

    /// The pods to act for. Only the first call counts, so a large cluster can narrow them before a node joins.
    pub fn look_after(&self, collection: &str) {
        self.pod_watch.lock().unwrap().get_or_insert_with(|| {
            let (state, path) = (self.state.clone(), format!("{collection}?fieldSelector=spec.nodeName!="));
            self.api.watch(&path, move |it| state.lock().unwrap().see(it))
        });
    }

    /// A line for `--command` that upgrades the node in hand.
    pub fn upgrade_command(&self) -> String {
        format!(r#"echo "$UPKEEL_NODE $UPKEEL_TO" >>'{}'"#, self.steps.display())
    }

    /// A line for `--command` that gives the node in hand a new boot id.
    pub fn reboot_command(&self) -> String {
        format!(r#"echo "$UPKEEL_NODE reboot" >>'{}'"#, self.steps.display())
    }

    /// The file to which a script appends `NODE VERSION` or `NODE reboot` to change a machine.
    pub fn steps_file(&self) -> &std::path::Path {
        &self.steps
    }

    /// The node of each change so far, in order.
    pub fn stepped(&self) -> Vec<String> {
        read_steps(&self.steps).into_iter().map(|(node, _)| node).collect()
    }

    /// Upgrades a node as its operator would by hand, and waits until the API shows it.
    pub fn upgrade(&self, node: &str, version: &str) {
        let mut file = std::fs::File::options().append(true).open(&self.steps).unwrap();
        file.write_all(format!("{node} {version}\n").as_bytes()).unwrap();
        wait_until("the new version", || self.api.node(node)["status"]["nodeInfo"]["kubeletVersion"] == version);
    }

    /// No Lease is renewed from now on. With a hundred nodes, renewals would be most of the API server's work.
    pub fn rest_leases(&self) {
        self.state.lock().unwrap().leases_rest = true;
    }

    /// The kubelet falls silent. Its node stays Ready, as a real one does for most of a minute.
    pub fn stop(&self, node: &str) {
        self.state.lock().unwrap().machines.get_mut(node).unwrap().running = false;
    }

    /// The kubelet falls silent, and its node is marked as the node controller would in the end.
    pub fn take_down(&self, node: &str) {
        self.stop(node);
        let patch = json!({"status": {"conditions": node_conditions("Unknown")}});
        self.api.patch(&format!("/api/v1/nodes/{node}/status"), &patch);
    }

    pub fn restart(&self, node: &str) {
        let mut state = self.state.lock().unwrap();
        let machine = state.machines.get_mut(node).unwrap();
        (machine.running, machine.reported) = (true, false);
    }

    /// Present and future pods whose `namespace/name` starts with `pod_prefix` show this fault.
    pub fn fail(&self, pod_prefix: &str, fault: Fault, on: On) {
        self.state.lock().unwrap().faults.push((pod_prefix.to_owned(), fault, on));
    }

    /// Ends every fault.
    pub fn heal(&self) {
        self.state.lock().unwrap().faults.clear();
    }

    /// Sets the log, present and previous, of pods whose `namespace/name` starts with `pod_prefix`.
    pub fn set_log(&self, pod_prefix: &str, log: impl AsRef<[u8]>) {
        self.logs.set(pod_prefix, log.as_ref());
    }
}

impl State {
    fn see(&mut self, change: Change) {
        match change {
            Change::Listed(pods) => {
                let mut known = std::mem::take(&mut self.pods);
                for pod in pods {
                    self.pods.extend(known.remove_entry(uid(&pod)));
                    self.see(Change::Applied(pod));
                }
            }
            Change::Applied(object) => {
                let first_sight = || Pod { object: Value::Null, since: Instant::now(), reported: None };
                let pod = self.pods.entry(uid(&object).to_owned()).or_insert_with(first_sight);
                if is_stopping(&object) && !is_stopping(&pod.object) {
                    pod.since = Instant::now();
                }
                pod.object = object;
            }
            Change::Deleted(object) => drop(self.pods.remove(uid(&object))),
        }
    }

    /// What the pod's kubelet has yet to report.
    fn due(&self, pod: &Pod) -> Option<Report> {
        let node = text(&pod.object["spec"]["nodeName"]);
        let machine = self.machines.get(node).filter(|machine| machine.running)?;
        let annotations = &pod.object["metadata"]["annotations"];
        let has_passed = |delay| pod.since.elapsed().as_secs_f64() >= text(&annotations[delay]).parse().unwrap_or(0.0);
        let report = if is_stopping(&pod.object) {
            has_passed(STOP_SECONDS).then_some(Report::Gone)?
        } else {
            let key = key_of(&pod.object);
            let fault = self.faults.iter().rfind(|(prefix, _, on)| {
                key.starts_with(prefix)
                    && match on {
                        On::EveryNode => true,
                        On::Node(name) => name == node,
                        On::Version(version) => *version == machine.version,
                    }
            });
            let has_ended = matches!(text(&pod.object["status"]["phase"]), "Succeeded" | "Failed");
            let is_ours = annotations[HANDS_OFF].is_null() && !has_ended;
            (is_ours && has_passed(START_SECONDS)).then_some(Report::Started(fault.map(|(_, fault, _)| *fault)))?
        };
        (pod.reported != Some(report)).then_some(report)
    }
}

/// Makes the kubelets' requests, never holding the state's lock across one: the API server may be frozen.
struct Worker {
    api: Api,
    steps: PathBuf,
    state: Weak<Mutex<State>>,
}

impl Worker {
    fn run(self) {
        while let Some(state) = self.state.upgrade() {
            self.take_steps(&mut state.lock().unwrap());
            let api_answers = self.report_nodes(&state).and_then(|()| self.report_pods(&state)).is_some();
            drop(state);
            std::thread::sleep(if api_answers { TICK } else { TICK * 10 });
        }
    }

    fn take_steps(&self, state: &mut State) {
        for (node, change) in read_steps(&self.steps).into_iter().skip(state.steps_done) {
            state.steps_done += 1;
            let Some(machine) = state.machines.get_mut(&node) else { continue };
            match change.as_str() {
                "reboot" => machine.boots += 1,
                _ => machine.version = change,
            }
            machine.reported = false;
        }
    }

    fn report_nodes(&self, state: &Mutex<State>) -> Option<()> {
        let mut patches = Vec::new();
        let leases_rest = state.lock().unwrap().leases_rest;
        for (name, machine) in state.lock().unwrap().machines.iter_mut().filter(|(_, machine)| machine.running) {
            if !machine.reported {
                let boot = if machine.boots == 1 { "first-boot".to_owned() } else { format!("boot-{}", machine.boots) };
                let status = json!({"conditions": node_conditions("True"),
                                    "nodeInfo": {"kubeletVersion": machine.version, "bootID": boot}});
                patches.push((Some(name.clone()), format!("/api/v1/nodes/{name}/status"), json!({"status": status})));
            }
            if !leases_rest && machine.renew_at <= Instant::now() {
                machine.renew_at = Instant::now() + LEASE_PERIOD;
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

    fn report_pods(&self, state: &Mutex<State>) -> Option<()> {
        let due: Vec<(Value, Report)> = {
            let state = state.lock().unwrap();
            state.pods.values().filter_map(|pod| state.due(pod).map(|report| (pod.object.clone(), report))).collect()
        };
        for (pod, report) in due {
            let (namespace, name) = (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
            let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
            match report {
                Report::Started(fault) => self.send("PATCH", &format!("{path}/status"), &status(&pod, fault))?,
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

fn read_steps(file: &std::path::Path) -> Vec<(String, String)> {
    let lines = std::fs::read_to_string(file).unwrap_or_default();
    let whole_lines = lines.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')?.split_once(' '));
    whole_lines.map(|(node, change)| (node.to_owned(), change.to_owned())).collect()
}

fn lease_spec(node: &str) -> Value {
    json!({"holderIdentity": node, "leaseDurationSeconds": 40, "renewTime": format!("{:.6}", jiff::Timestamp::now())})
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

fn is_stopping(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}
