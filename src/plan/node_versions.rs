//! Which versions each node runs, in a form that a plan can move forward.

use std::collections::HashMap;

use crate::model::{ApiRange, Distribution, DistributionInfo, Node, Role, Snapshot, Text, Version, kubelet_window};

#[derive(Clone, Debug)]
pub(super) struct NodeVersions<'a> {
    pub node: &'a Node,
    pub role: Role,
    pub kubelet: Option<Version>,
    /// A control-plane node's API server or etcd. Where nothing shows that, its kubelet's version stands in.
    pub control_plane: Option<Version>,
    /// Whether `control_plane` only stands in.
    pub assumed: bool,
}

impl NodeVersions<'_> {
    /// Whether a hop to `to` has nothing to do here.
    pub fn reaches(&self, to: &Version) -> bool {
        // The hop's tools would take that API server back a minor, so its kubelet waits for a later hop.
        if self.control_plane.as_ref().is_some_and(|at| at.minor > to.minor) {
            return true;
        }
        self.kubelet.as_ref().is_some_and(|at| at.reaches(to))
            && self.control_plane.as_ref().is_none_or(|at| at.reaches(to))
    }
}

#[derive(Clone, Debug)]
pub(super) struct ClusterVersions<'a> {
    /// Sorted by name.
    pub nodes: Vec<NodeVersions<'a>>,
    /// What `/version` said, where some API server cannot be tied to a node.
    pub answered: Option<Version>,
    pub traits: DistributionInfo,
    servers: Vec<usize>,
}

impl<'a> ClusterVersions<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let api_servers = snapshot.api_servers();
        let by_node: HashMap<_, _> = api_servers.iter().map(|api| (api.node.as_ref(), &api.version)).collect();
        let answered = by_node.get(&None).map(|version| (*version).clone());
        let versions = |node: &'a Node| {
            let (role, kubelet) = (node.role(), node.version());
            let shown = by_node.get(&Some(node.name())).map(|version| (*version).clone());
            let assumed = role == Role::ControlPlane && shown.is_none();
            let control_plane = shown.or_else(|| kubelet.clone().filter(|_| role != Role::Worker));
            NodeVersions { node, role, kubelet, control_plane, assumed }
        };
        let mut nodes: Vec<NodeVersions> = snapshot.nodes.iter().map(versions).collect();
        // An API server answers from a minor that no node seems to run: a kubelet has moved without it.
        if let Some(answered) = &answered
            && (nodes.iter().filter(|node| node.role == Role::ControlPlane))
                .all(|server| server.control_plane.as_ref().is_none_or(|at| at.minor > answered.minor))
        {
            nodes
                .iter_mut()
                .filter(|node| node.assumed)
                .for_each(|server| server.control_plane = Some(answered.clone()));
        }
        let servers = (0..nodes.len()).filter(|at| nodes[*at].role != Role::Worker).collect();
        Self { nodes, answered, traits: Distribution::of(snapshot).traits(), servers }
    }

    pub fn position(&self, name: &Text) -> Option<usize> {
        self.nodes.binary_search_by(|versions| versions.node.name().cmp(name)).ok()
    }

    pub fn get(&self, name: &Text) -> Option<&NodeVersions<'a>> {
        self.nodes.get(self.position(name)?)
    }

    pub fn control_plane_nodes(&self) -> impl Iterator<Item = &NodeVersions<'a>> + Clone {
        self.servers.iter().map(|at| &self.nodes[*at])
    }

    /// Whether the API servers run on no node of this cluster, as with a cloud provider's.
    pub fn is_hosted(&self) -> bool {
        !self.control_plane_nodes().any(|server| server.role == Role::ControlPlane)
    }

    /// The API servers' versions, with nothing assumed.
    pub fn api(&self) -> Option<ApiRange> {
        let shown = self.control_plane_nodes().filter(|server| server.role == Role::ControlPlane && !server.assumed);
        let versions = shown.filter_map(|server| server.control_plane.as_ref()).chain(&self.answered);
        Some(ApiRange { oldest: versions.clone().min()?.clone(), newest: versions.max()?.clone() })
    }

    /// Where the hops start: the oldest version that any control-plane node may be running.
    pub fn floor(&self) -> Option<&Version> {
        let hosted = self.answered.as_ref().filter(|_| self.is_hosted());
        let servers = self.control_plane_nodes().filter_map(|server| server.control_plane.as_ref());
        // A file of workers alone says only that the API servers are no older than the newest of them.
        servers.chain(hosted).min().or_else(|| self.nodes.iter().filter_map(|node| node.kubelet.as_ref()).max())
    }

    /// The newest version that a control-plane node runs.
    pub fn ceiling(&self) -> Option<&Version> {
        self.control_plane_versions().max().or(self.floor())
    }

    pub fn control_plane_versions(&self) -> impl Iterator<Item = &Version> {
        self.control_plane_nodes().filter_map(|server| server.control_plane.as_ref()).chain(&self.answered)
    }

    /// Whether the API servers can go to `minor` with this kubelet where it is.
    pub fn can_stay(&self, kubelet: &Version, minor: u32) -> bool {
        // Up to 1.28, `kubeadm upgrade apply` is stricter than the skew policy.
        let strict = self.traits.is_kubeadm() && minor <= 28;
        minor.saturating_sub(kubelet.minor) <= if strict { 1 } else { kubelet_window(kubelet.minor) }
    }

    /// Takes a node to `to`. Nothing goes back.
    pub fn raise(&mut self, at: usize, to: &Version) {
        let node = &mut self.nodes[at];
        lift(&mut node.kubelet, to);
        if node.role != Role::Worker {
            lift(&mut node.control_plane, to);
            if self.control_plane_nodes().all(|server| server.role == Role::Etcd || server.reaches(to)) {
                self.raise_answer(to);
            }
        }
    }

    /// What a hop starts with where a provider takes the API servers up.
    pub fn raise_hosted(&mut self, to: &Version) {
        if self.is_hosted() {
            self.raise_answer(to);
        }
    }

    fn raise_answer(&mut self, to: &Version) {
        if self.answered.is_some() {
            lift(&mut self.answered, to);
        }
    }
}

fn lift(version: &mut Option<Version>, to: &Version) {
    if !version.as_ref().is_some_and(|at| at.reaches(to)) {
        *version = Some(to.clone());
    }
}
