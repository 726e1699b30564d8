//! What the screens need to know of all nodes together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::versions::ComponentVersions;
use crate::console::filter::SearchText;
use crate::console::widgets::width;
use crate::model::{ApiRange, Distribution, Etcd, Kind, Node, Role, Skew, Text, Version};
use crate::run::View;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeHealth {
    None,
    Minor,
    Severe,
}

/// Nodes of one group always have the same role and version too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    #[default]
    Role,
    Pool,
    Zone,
}

#[derive(Debug)]
pub struct Fleet {
    pub distribution: Distribution,
    pub api: Option<ApiRange>,
    pub etcd: Etcd,
    pub versions: ComponentVersions,
    /// The widest of each of [`descriptions`].
    pub description_widths: [usize; 5],
    by_role: Vec<Group>,
    by_pool: Vec<Group>,
    by_zone: Vec<Group>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId {
    /// The pool or zone. It is empty if the nodes have none, and where they are grouped by role.
    pub place: Text,
    pub role: Role,
    /// The version, as the kubelets report it.
    pub reported: Text,
}

#[derive(Debug)]
pub struct Group {
    pub id: GroupId,
    pub version: Option<Version>,
    pub skew: Option<Skew>,
    pub ready: usize,
    pub pools: BTreeSet<Text>,
    /// Trouble first.
    pub members: Vec<Arc<FleetNode>>,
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

/// Its pool, zone, operating system, kernel and runtime.
pub fn descriptions(node: &Node) -> [&str; 5] {
    let info = &node.status.node_info;
    let [pool, zone] = [node.pool(), node.zone()].map(|name| name.map_or("", Text::as_str));
    [pool, zone, &info.os_image, &info.kernel_version, &info.container_runtime_version]
}

fn member(node: &Node, role: Role, skew: Option<Skew>, is_older: bool, failing_pod: Option<usize>) -> FleetNode {
    let trouble = if !node.is_ready() || failing_pod.is_some() {
        NodeHealth::Severe
    } else if node.is_cordoned() || pressures(node).next().is_some() {
        NodeHealth::Minor
    } else {
        NodeHealth::None
    };
    let [pool, zone, system, kernel, runtime] = descriptions(node);
    let skew = match skew {
        Some(Skew::Ahead(_)) => " ahead",
        _ if is_older => " behind",
        _ => "",
    };
    let text = SearchText::of([
        node.name().as_str(),
        " ",
        &role.to_string(),
        " ",
        &node.status.node_info.kubelet_version,
        if pool.is_empty() { "" } else { " pool=" },
        pool,
        if zone.is_empty() { "" } else { " zone=" },
        zone,
        " ",
        system,
        " ",
        kernel,
        " ",
        runtime,
        skew,
        if node.is_ready() { "" } else { " notready" },
        if node.is_cordoned() { " cordoned" } else { "" },
    ]);
    FleetNode { name: node.name().clone(), trouble, failing_pod, text }
}

impl Fleet {
    pub fn is_same_for(a: &View, b: &View) -> bool {
        let [failing_a, failing_b] = [a, b].map(|view| view.diagnosis.failing_pods.iter().map(|pod| &pod.node));
        let (a, b) = (&a.snapshot, &b.snapshot);
        let kinds = [Kind::Node, Kind::Pod, Kind::DaemonSet, Kind::ConfigMap];
        kinds.into_iter().all(|kind| a.status(kind).revision == b.status(kind).revision)
            && a.server_version == b.server_version
            && failing_a.eq(failing_b)
    }

    pub fn of(view: &View) -> Self {
        let snapshot = &view.snapshot;
        let api = snapshot.api_range();
        let failing = view.diagnosis.failing_pods.iter().enumerate().rev();
        let failing: BTreeMap<&Text, usize> = failing.filter_map(|(at, pod)| Some((pod.node.as_ref()?, at))).collect();
        let mut groupings: [BTreeMap<GroupId, Group>; 3] = Default::default();
        let mut description_widths = [0; 5];
        for node in snapshot.nodes.iter() {
            let (role, version, pool) = (node.role(), node.version(), node.pool());
            let skew = version.as_ref().zip(api.as_ref()).map(|(version, api)| Skew::shown(role, version, api));
            let is_older =
                version.as_ref().zip(api.as_ref()).is_some_and(|(it, api)| it.numbers() < api.newest.numbers());
            let member = Arc::new(member(node, role, skew, is_older, failing.get(node.name()).copied()));
            for (groups, place) in groupings.iter_mut().zip([None, pool, node.zone()]) {
                let reported = node.status.node_info.kubelet_version.clone();
                let id = GroupId { place: place.cloned().unwrap_or_default(), role, reported };
                let group = groups.entry(id).or_insert_with_key(|id| Group {
                    id: id.clone(),
                    version: version.clone(),
                    skew,
                    ready: 0,
                    pools: BTreeSet::new(),
                    members: Vec::new(),
                });
                group.ready += usize::from(node.is_ready());
                group.pools.extend(pool.cloned());
                group.members.push(member.clone());
            }
            for (widest, text) in description_widths.iter_mut().zip(descriptions(node)) {
                *widest = width(text).max(*widest);
            }
        }
        let [mut by_role, by_pool, by_zone] = groupings.map(|groups| {
            let mut groups: Vec<Group> = groups.into_values().collect();
            groups.iter_mut().for_each(|group| group.members.sort_by_key(|member| Reverse(member.trouble)));
            groups.sort_by_key(|group| (group.id.place.clone(), group.id.role, Reverse(group.version.clone())));
            groups
        });
        by_role.sort_by_key(|group| Reverse(group.trouble()));
        let etcd = snapshot.etcd();
        let (distribution, versions) =
            (Distribution::of(snapshot), ComponentVersions::of(snapshot, api.as_ref(), &etcd));
        Self { distribution, api, etcd, versions, description_widths, by_role, by_pool, by_zone }
    }

    /// By role: trouble first, then in the order of an upgrade. Otherwise by name.
    pub fn groups(&self, grouping: Grouping) -> &[Group] {
        match grouping {
            Grouping::Role => &self.by_role,
            Grouping::Pool => &self.by_pool,
            Grouping::Zone => &self.by_zone,
        }
    }

    pub fn kubelet_versions(&self) -> impl Iterator<Item = &Version> + Clone {
        self.by_role.iter().filter_map(|group| group.version.as_ref())
    }
}
