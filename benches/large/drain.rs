//! Ten pods under one PDB that each take a second to start, drained from a node of the large cluster.

use std::collections::HashMap;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::site::Site;
use crate::support::objects::{self, merged};
use crate::support::{Change, OLD, Running, is_ready, key_of, wait_for, wait_until};
use crate::table::Table;
use crate::table::Target::AtMost;

const PODS: &str = "/api/v1/namespaces/drained/pods";
const REPLICAS: usize = 10;

#[derive(Default)]
struct Seen {
    pods: HashMap<String, Value>,
    fewest_serving: usize,
    last_gone: Option<jiff::Timestamp>,
}

impl Seen {
    fn serving(&self) -> usize {
        self.pods.values().filter(|pod| is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null()).count()
    }

    fn see(&mut self, change: Change) {
        match change {
            Change::Listed(pods) => self.pods = pods.into_iter().map(|pod| (key_of(&pod), pod)).collect(),
            Change::Applied(pod) => drop(self.pods.insert(key_of(&pod), pod)),
            Change::Deleted(pod) => {
                self.pods.remove(&key_of(&pod));
                self.last_gone = Some(jiff::Timestamp::now());
            }
        }
        self.fewest_serving = self.fewest_serving.min(self.serving());
    }
}

pub fn run(site: &Site, table: &mut Table) {
    let Site { cluster, fleet, .. } = site;
    cluster.store([fleet.network_pod(fleet.nodes - 1, false)]);
    cluster.run_controllers("replicaset,disruption");
    cluster.kubelets.look_after(PODS);
    let join = |name| {
        cluster.kubelets.join(merged(objects::worker(name, OLD), json!({"metadata": {"labels": {"pool": "drained"}}})));
    };
    join("left");
    let set = merged(objects::deployment("drained", "web", REPLICAS), json!({"kind": "ReplicaSet"}));
    let set = objects::with_pod(set, json!({"spec": {"nodeSelector": {"pool": "drained"}}}));
    cluster.deploy(&objects::slow_to_start(set, 1.0));
    cluster.protect(&objects::pdb("drained", "web", json!({"maxUnavailable": 1})));
    join("right");

    let seen = Arc::new(Mutex::new(Seen::default()));
    let shared = seen.clone();
    let _watch = cluster.api.watch(PODS, move |change| shared.lock().unwrap().see(change));
    // From the cordon, by the audit log, until the node's last pod is gone.
    let time = |node: &str, command: Command| {
        wait_until("every replica to serve", || seen.lock().unwrap().serving() == REPLICAS);
        seen.lock().unwrap().fewest_serving = REPLICAS;
        let earlier = cluster.audit().len();
        let mut running = Running::start(command);
        let is_empty = || seen.lock().unwrap().pods.values().all(|pod| pod["spec"]["nodeName"] != node);
        running.wait_until("the node to be empty", |_| is_empty());
        let (gone, fewest) = seen.lock().map(|seen| (seen.last_gone.unwrap(), seen.fewest_serving)).unwrap();
        assert_eq!(fewest, REPLICAS - 1, "the PDB was broken");
        let first_write = wait_for("the cordon", || {
            let mut requests = cluster.audit().into_iter().skip(earlier);
            requests.find(|request| request.is_write() && request.resource == "nodes" && request.name == node)
        });
        gone.duration_since(first_write.received).as_secs_f64()
    };
    let mut kubectl = cluster.kubectl();
    kubectl.args(["drain", "left"]);
    let theirs = time("left", kubectl);
    cluster.api.set_cordon("left", false);
    let reboot = cluster.kubelets.reboot_command();
    let roll = ["roll", "--yes", "--only", "kubernetes.io/hostname=right", "--command", &reboot];
    let ours = time("right", site.upkeel(&roll));
    table.beside("A drain of ten pods under one PDB", "s", ours, ("`kubectl drain`", theirs), AtMost(0.25));
}
