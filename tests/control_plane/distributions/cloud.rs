//! The cloud behind the stand-in `kops`: groups, which replace an instance from their launch templates.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::operator_with;
use crate::support::objects::{self, merged};
use crate::support::{Cluster, Operator, key_of};

fn group_of(node: &str) -> &'static str {
    match node.split('-').next() {
        Some("server") => "masters",
        Some("spot") => "spot",
        _ => "nodes",
    }
}

pub struct Cloud<'a> {
    cluster: &'a Cluster,
    pub directory: PathBuf,
    /// What happened, in order.
    pub events: Mutex<Vec<String>>,
    /// While it is set, no instance that a group owes joins.
    pub is_out_of_capacity: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    launched: usize,
    detached: Vec<String>,
    /// By node, the launch template that it started from.
    templates: HashMap<String, String>,
    /// The nodes whose groups owe another, each with the turns left until that joins.
    booting: Vec<(String, u32)>,
}

impl<'a> Cloud<'a> {
    /// One server and some workers at `version`, on `aws` or `gce`.
    pub fn start(cluster: &'a Cluster, provider: &str, kops: &str, version: &str, workers: usize) -> Self {
        let directory = cluster.directory().join("cloud");
        std::fs::create_dir(&directory).unwrap();
        let cloud = Self {
            cluster,
            directory,
            events: Mutex::default(),
            is_out_of_capacity: false.into(),
            state: Mutex::default(),
        };
        for (file, contents) in [("version", kops), ("name", Cluster::CONTEXT), ("cloud", provider), ("calls", "")] {
            cloud.write(file, contents);
        }
        // The kops that made the cluster was of its minor.
        let version = version.trim_start_matches('v');
        let maker = format!("{}.0", version.rsplit_once('.').unwrap().0);
        for (file, contents) in [("spec", version), ("ssh-access", "127.0.0.1/32"), ("max-size", "2")] {
            cloud.write(file, contents);
            cloud.write(&format!("applied-{file}"), contents);
        }
        cloud.write("applied-version", &maker);
        for file in ["template-masters", "template-nodes"] {
            cloud.write(file, &format!("{version} {maker}"));
        }
        cloud.launch("masters");
        (0..workers).for_each(|_| cloud.launch("nodes"));
        cloud.events.lock().unwrap().clear();
        cloud
    }

    pub fn operator(&self) -> Operator {
        operator_with(self.cluster, "kops", include_str!("kops.sh"), &self.directory)
            .env("KOPS_STATE_STORE", "file:///x")
    }

    pub fn write(&self, file: &str, contents: &str) {
        std::fs::write(self.directory.join(file), format!("{}\n", contents.trim_end())).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.directory.join(file)).unwrap_or_default().trim().to_owned()
    }

    pub fn launch(&self, group: &str) {
        let prefix = match group {
            "masters" => "server",
            "spot" => "spot",
            _ => "worker",
        };
        let name = {
            let mut state = self.state.lock().unwrap();
            state.launched += 1;
            format!("{prefix}-{}", state.launched)
        };
        self.join(&name);
    }

    fn join(&self, name: &str) {
        let group = group_of(name);
        let template = self.read(&format!("template-{group}"));
        let version = template.split(' ').next().unwrap();
        let node = match group {
            "masters" => objects::server(name, &format!("v{version}")),
            _ => objects::worker(name, &format!("v{version}")),
        };
        if group == "masters" {
            self.write("running", version);
        }
        self.state.lock().unwrap().templates.insert(key_of(&node), template.clone());
        self.events.lock().unwrap().push(format!("{} joins at {version}", key_of(&node)));
        let provider = format!("{}:///zone/i-{name}", self.read("cloud"));
        // From 1.25, `kops create cluster` leaves it out. The groups on OpenStack here set it themselves.
        let has_group_label = self.read("applied-version").as_str() < "1.25" || self.read("cloud") == "openstack";
        let labels = match group {
            _ if has_group_label => json!({"kops.k8s.io/instancegroup": group}),
            "masters" => json!({"kops.k8s.io/kops-controller-pki": ""}),
            _ => json!({"node-role.kubernetes.io/node": ""}),
        };
        self.cluster
            .kubelets
            .join(merged(node, json!({"metadata": {"labels": labels}, "spec": {"providerID": provider}})));
    }

    pub fn act(&self) {
        let request = self.read("request");
        match request.split_once(' ') {
            Some(("detach", node)) => {
                self.note("detached", node);
                let mut state = self.state.lock().unwrap();
                state.detached.push(node.to_owned());
                state.booting.push((node.to_owned(), 15));
            }
            Some((_, node)) => self.terminate(node),
            None if request == "list" => self.list(),
            None => {}
        }
        if !request.is_empty() {
            std::fs::remove_file(self.directory.join("request")).unwrap();
        }
        if self.is_out_of_capacity.load(Ordering::Relaxed) {
            return;
        }
        let booted: Vec<_> = {
            let booting = &mut self.state.lock().unwrap().booting;
            booting.iter_mut().for_each(|(_, turns)| *turns -= 1);
            booting.extract_if(.., |(_, turns)| *turns == 0).collect()
        };
        for (old, _) in booted {
            let cordoned = self.cluster.api.cordoned();
            self.events.lock().unwrap().extend(cordoned.iter().map(|node| format!("{node} is cordoned")));
            // GCE makes an instance anew under its name.
            if self.read("cloud") == "gce" { self.join(&old) } else { self.launch(group_of(&old)) }
        }
    }

    fn note(&self, what: &str, node: &str) {
        let state =
            if self.cluster.api.node(node)["spec"]["unschedulable"] == true { "cordoned" } else { "in service" };
        self.events.lock().unwrap().push(format!("{node} {what}, {state}"));
    }

    fn list(&self) {
        let instance = |node: &Value| {
            let (name, state) = (key_of(node), self.state.lock().unwrap());
            let group = group_of(&name);
            let status = match state.templates[&name] == self.read(&format!("template-{group}")) {
                _ if state.detached.contains(&name) => "Detached",
                true => "UpToDate",
                false => "NeedsUpdate",
            };
            json!({"id": "i-0", "nodeName": name, "status": status, "roles": ["node"], "instanceGroup": format!("{group}.test")})
        };
        let mut nodes = self.cluster.api.nodes();
        nodes.retain(|node| self.state.lock().unwrap().templates.contains_key(&key_of(node)));
        self.write("instances", &Value::from_iter(nodes.iter().map(instance)).to_string());
    }

    /// Only the pods of DaemonSets go with the node: no pod collector runs here, so others are orphaned.
    fn terminate(&self, name: &str) {
        self.note("terminated", name);
        self.cluster.kubelets.stop(name);
        self.state.lock().unwrap().templates.remove(name);
        // On AWS that is not kops's work, but a controller's.
        if !self.directory.join("keeps-the-node").exists() {
            self.cluster.api.delete(&format!("/api/v1/nodes/{name}"));
        }
        let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}");
        self.cluster.api.request("DELETE", &lease, None);
        for pod in self.cluster.api.pods().iter().filter(|pod| pod["spec"]["nodeName"] == name) {
            if pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet" {
                let path = format!("/api/v1/namespaces/{}", key_of(pod).replace('/', "/pods/"));
                self.cluster.api.request("DELETE", &path, Some(&json!({"gracePeriodSeconds": 0})));
            }
        }
        let mut state = self.state.lock().unwrap();
        if !state.detached.iter().any(|detached| detached == name) {
            state.booting.push((name.to_owned(), 3));
        }
    }
}
