//! Stand-in kubelets: they run no container, and report what real ones would.

mod containers;
mod reporter;
mod world;

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::logs::LogServer;
use super::objects::node_conditions;
use super::{Api, Watch, key_of, text, wait_until};
pub use containers::Fault;
use reporter::{LEASES, Reporter, lease_spec, read_steps};
use world::{Machine, World};
pub use world::{On, Traffic};

const LEASE_PERIOD: Duration = Duration::from_secs(10);

pub struct Kubelets {
    api: Api,
    logs: LogServer,
    /// A line for each time a machine was changed: `NODE VERSION`, or `NODE reboot`.
    steps: PathBuf,
    state: Arc<Mutex<World>>,
    pod_watch: Mutex<Option<Watch>>,
}

impl Kubelets {
    pub(super) fn start(api: Api, logs: LogServer, steps: PathBuf) -> Self {
        std::fs::write(&steps, "").unwrap();
        let state = Arc::new(Mutex::new(World::default()));
        state.lock().unwrap().lease_period = Some(LEASE_PERIOD);
        let reporter = Reporter { api: api.clone(), steps: steps.clone(), state: Arc::downgrade(&state) };
        std::thread::spawn(move || reporter.run());
        Self { api, logs, steps, state, pod_watch: Mutex::default() }
    }

    /// Registers a node, and acts as its kubelet from now on.
    pub fn join(&self, node: Value) {
        self.join_by(node, |node| self.api.create(node));
    }

    pub(super) fn join_by(&self, mut node: Value, register: impl FnOnce(&Value) -> Value) {
        self.logs.serve(&mut node);
        let node = register(&node);
        let name = key_of(&node);
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]});
        let lease = json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": lease_spec(&name)});
        self.api.request("POST", LEASES, Some(&lease));

        let version = text(&node["status"]["nodeInfo"]["kubeletVersion"]).to_owned();
        let machine =
            Machine { version, boots: 1, changed: false, running: true, reported: true, renewed: Instant::now() };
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

    /// A line for `--command` that upgrades the current node.
    pub fn upgrade_command(&self) -> String {
        format!(r#"echo "$UPKEEL_NODE $UPKEEL_TO" >>'{}'"#, self.steps.display())
    }

    /// A line for `--command` that gives the current node a new boot id.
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

    /// The `namespace/name` of the pods that were on the node during a change, counted from 0.
    pub fn pods_at_step(&self, step: usize) -> Vec<String> {
        super::wait_for("the step to be taken", || self.state.lock().unwrap().pods_at_steps.get(step).cloned())
    }

    /// Upgrades a node as its operator would by hand, and waits until the API shows it.
    pub fn upgrade(&self, node: &str, version: &str) {
        let mut file = std::fs::File::options().append(true).open(&self.steps).unwrap();
        file.write_all(format!("{node} {version}\n").as_bytes()).unwrap();
        wait_until("the new version", || self.api.node(node)["status"]["nodeInfo"]["kubeletVersion"] == version);
    }

    /// No Lease is renewed from now on. With a hundred nodes, renewals would be most of the API server's work.
    pub fn rest_leases(&self) {
        self.state.lock().unwrap().lease_period = None;
    }

    /// For a test that cannot wait the 10 s of a real kubelet, and whose subject is not the kubelet's health.
    pub fn renew_leases_every(&self, period: Duration) {
        self.state.lock().unwrap().lease_period = Some(period);
    }

    /// The kubelet dies: it renews no Lease, and neither reports nor stops a pod. Its node and its pods stay Ready, as
    /// real ones do for most of a minute.
    pub fn stop(&self, node: &str) {
        self.state.lock().unwrap().machines.get_mut(node).unwrap().running = false;
    }

    /// The kubelet falls silent, and its node is marked as the node controller would in the end.
    pub fn take_down(&self, node: &str) {
        self.stop(node);
        let patch = json!({"status": {"conditions": node_conditions("Unknown")}});
        self.api.patch(&format!("/api/v1/nodes/{node}/status"), &patch);
    }

    /// Present and future pods whose `namespace/name` starts with `pod_prefix` show this fault.
    pub fn fail(&self, pod_prefix: &str, fault: Fault, on: On) {
        self.state.lock().unwrap().faults.push((pod_prefix.to_owned(), fault, on));
    }

    /// Ends the faults that were given this prefix.
    pub fn heal_pods(&self, pod_prefix: &str) {
        self.state.lock().unwrap().faults.retain(|(prefix, ..)| prefix != pod_prefix);
    }

    /// Probe pods fail to reach these from now on. Nodes and pods stay Ready.
    pub fn block(&self, traffic: &[Traffic], on: &On) {
        self.state.lock().unwrap().blocked.extend(traffic.iter().map(|traffic| (*traffic, on.clone())));
    }

    /// Ends every fault of pods and of traffic.
    pub fn heal(&self) {
        let mut state = self.state.lock().unwrap();
        state.faults.clear();
        state.blocked.clear();
    }

    /// While this is false, probe pods stay Pending with no word of why.
    pub fn answer_probes(&self, answer: bool) {
        self.state.lock().unwrap().ignores_probes = !answer;
    }

    /// Sets the log, present and previous, of pods whose `namespace/name` starts with `pod_prefix`.
    pub fn set_log(&self, pod_prefix: &str, log: impl AsRef<[u8]>) {
        self.logs.set(pod_prefix, log.as_ref());
    }
}
