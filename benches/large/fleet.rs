//! The shape of a large cluster: which workloads it has, and where their pods run. The same size gives the same cluster.

use serde_json::Value;

use crate::manifests;

const PODS_PER_NODE: usize = 30;
const SERVERS: usize = 3;
/// The sizes that applications take in turn. Most are small, and most pods belong to the large ones.
const SIZES: [usize; 12] = [1, 2, 2, 3, 3, 3, 4, 5, 8, 12, 24, 60];
const APPS_PER_NAMESPACE: usize = 25;

pub const NETWORK: &str = "calico-node";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    DaemonSet,
    Deployment,
    StatefulSet,
}

#[derive(Clone)]
pub struct App {
    pub number: usize,
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub replicas: usize,
    /// The number of its first pod among all the cluster's.
    pub first_pod: usize,
}

impl App {
    pub fn has_pdb(&self) -> bool {
        self.kind != Kind::DaemonSet && self.replicas > 1 && self.number % 5 < 3
    }

    pub fn keeps_apart(&self) -> bool {
        self.kind != Kind::DaemonSet && self.number.is_multiple_of(7)
    }

    pub fn spreads_over_zones(&self) -> bool {
        self.kind == Kind::Deployment && self.number % 7 == 1
    }
}

#[derive(Clone)]
pub struct Fleet {
    pub nodes: usize,
    pub apps: Vec<App>,
}

impl Fleet {
    pub fn of(nodes: usize) -> Self {
        let (mut apps, mut first_pod) = (Vec::new(), 0);
        while first_pod < nodes * PODS_PER_NODE {
            let number = apps.len();
            let (kind, namespace, name, replicas) = match [NETWORK, "kube-proxy"].get(number) {
                Some(name) => (Kind::DaemonSet, "kube-system".to_owned(), (*name).to_owned(), nodes),
                None => (
                    if number % 19 == 0 { Kind::StatefulSet } else { Kind::Deployment },
                    format!("team-{:03}", number / APPS_PER_NAMESPACE),
                    format!("service-{number:05}"),
                    SIZES[number % SIZES.len()].min(nodes * PODS_PER_NODE - first_pod),
                ),
            };
            apps.push(App { number, kind, namespace, name, replicas, first_pod });
            first_pod += replicas;
        }
        Self { nodes, apps }
    }

    pub fn pods(&self) -> usize {
        self.nodes * PODS_PER_NODE
    }

    pub fn node_objects(&self) -> Vec<Value> {
        (0..self.nodes).map(|node| manifests::node(node, node < SERVERS)).collect()
    }

    pub fn node_of(&self, app: &App, replica: usize) -> usize {
        match app.kind {
            Kind::DaemonSet => replica,
            _ => SERVERS + (app.first_pod + replica) % (self.nodes - SERVERS),
        }
    }

    /// `generation` counts how often the pod has been replaced.
    pub fn pod(&self, app: &App, replica: usize, generation: usize) -> Value {
        manifests::pod(app, replica, generation, self.node_of(app, replica))
    }

    /// The network plugin's pod on a node, crashlooping or well.
    pub fn network_pod(&self, node: usize, crashlooping: bool) -> Value {
        let pod = self.pod(&self.apps[0], node, 0);
        if crashlooping { manifests::crashlooping(pod) } else { pod }
    }

    /// Every replica of every Deployment.
    pub fn replicas(&self) -> Vec<(&App, usize)> {
        let deployments = self.apps.iter().filter(|app| app.kind == Kind::Deployment);
        deployments.flat_map(|app| (0..app.replicas).map(move |replica| (app, replica))).collect()
    }

    /// All but the nodes.
    pub fn into_objects(self) -> impl Iterator<Item = Value> {
        self.apps.clone().into_iter().flat_map(move |app| {
            let pods: Vec<Value> = (0..app.replicas).map(|replica| self.pod(&app, replica, 0)).collect();
            let mut objects = manifests::around(&app, &pods);
            objects.extend(pods);
            objects
        })
    }
}
