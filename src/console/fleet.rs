//! What the screens need to know of all nodes together.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::filter::SearchText;
use super::widgets::width;
use crate::model::{ApiRange, Distribution, Etcd, Kind, Node, Role, Skew, Snapshot, Text, Version};
use crate::run::View;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeHealth {
    None,
    Minor,
    Severe,
}

#[derive(Debug)]
pub struct Fleet {
    pub distribution: Distribution,
    pub api: Option<ApiRange>,
    pub etcd: Etcd,
    /// Trouble first, then in the order of an upgrade.
    pub groups: Vec<Group>,
    pub longest_name: usize,
}

#[derive(Debug)]
pub struct Group {
    pub role: Role,
    /// As the kubelets report it.
    pub reported: Text,
    pub version: Option<Version>,
    pub skew: Option<Skew>,
    pub ready: usize,
    /// Trouble first.
    pub members: Vec<FleetNode>,
}

#[derive(Debug)]
pub struct FleetNode {
    pub name: Text,
    pub trouble: NodeHealth,
    /// Its first entry among the diagnosis's failing pods.
    pub failing_pod: Option<usize>,
    pub text: SearchText,
}

impl Group {
    pub fn trouble(&self) -> NodeHealth {
        let of_members = self.members.first().map_or(NodeHealth::None, |member| member.trouble);
        of_members.max(match self.skew {
            Some(Skew::Ahead(_) | Skew::Unsupported(_)) => NodeHealth::Severe,
            Some(Skew::AtLimit(_)) => NodeHealth::Minor,
            _ => NodeHealth::None,
        })
    }
}

/// The conditions that are true of a node only when something is wrong.
pub fn pressures(node: &Node) -> impl Iterator<Item = &Text> {
    let is_bad = |name: &Text| name.ends_with("Pressure") || *name == "NetworkUnavailable";
    node.status.conditions.iter().filter(move |c| c.status == "True" && is_bad(&c.r#type)).map(|c| &c.r#type)
}

fn text(node: &Node, role: Role) -> SearchText {
    let version = &node.status.node_info.kubelet_version;
    let zone = node.zone().map_or("", Text::as_str);
    let ready = if node.is_ready() { "" } else { " notready" };
    let cordon = if node.is_cordoned() { " cordoned" } else { "" };
    SearchText::of([node.name(), " ", &role.to_string(), " ", version, " ", zone, ready, cordon])
}

impl Fleet {
    pub fn is_same_for(a: &Snapshot, b: &Snapshot) -> bool {
        let kinds = [Kind::Node, Kind::Pod, Kind::DaemonSet, Kind::ConfigMap];
        kinds.into_iter().all(|kind| a.status(kind).revision == b.status(kind).revision)
            && a.server_version == b.server_version
    }

    pub fn of(view: &View) -> Self {
        let snapshot = &view.snapshot;
        let api = snapshot.api_range();
        let failing = view.diagnosis.failing_pods.iter().enumerate().rev();
        let failing: BTreeMap<&Text, usize> = failing.filter_map(|(at, pod)| Some((pod.node.as_ref()?, at))).collect();
        let mut groups: BTreeMap<(Role, &Text), Group> = BTreeMap::new();
        for node in snapshot.nodes.iter() {
            let role = node.role();
            let reported = &node.status.node_info.kubelet_version;
            let group = groups.entry((role, reported)).or_insert_with(|| {
                let version = node.version();
                let skew = version.as_ref().zip(api.as_ref()).map(|(version, api)| Skew::shown(role, version, api));
                Group { role, reported: reported.clone(), version, skew, ready: 0, members: Vec::new() }
            });
            let failing_pod = failing.get(node.name()).copied();
            let trouble = if !node.is_ready() || failing_pod.is_some() {
                NodeHealth::Severe
            } else if node.is_cordoned() || pressures(node).next().is_some() {
                NodeHealth::Minor
            } else {
                NodeHealth::None
            };
            group.ready += usize::from(node.is_ready());
            group.members.push(FleetNode { name: node.name().clone(), trouble, failing_pod, text: text(node, role) });
        }
        let mut groups: Vec<Group> = groups.into_values().collect();
        groups.iter_mut().for_each(|group| group.members.sort_by_key(|member| Reverse(member.trouble)));
        groups.sort_by_key(|group| (Reverse(group.trouble()), group.role, Reverse(group.version.clone())));
        let longest_name = snapshot.nodes.keys().map(|key| width(&key.name)).max().unwrap_or(0);
        Self { distribution: Distribution::of(snapshot), api, etcd: snapshot.etcd(), groups, longest_name }
    }
}
