//! Whether a `kubectl cluster-info dump` is whole. It prints a fixed row of lists for each namespace, and does not name
//! the empty ones. The lists are only counted, so it does not matter in what order or in which files they come.

use std::collections::{BTreeMap, BTreeSet};

use super::text::Item;
use crate::model::text::count;
use crate::model::{Snapshot, Text};

const SYSTEM: &str = "kube-system";
const BY_DEFAULT: [&str; 2] = ["default", SYSTEM];
const EVENTS: &str = "EventList";
/// Hardly anything else asks for it, so it shows that there is a dump.
const CONTROLLERS: &str = "ReplicationControllerList";
const SERVICES: &str = "ServiceList";
const PODS: &str = "PodList";
const ROW: [&str; 7] = [EVENTS, CONTROLLERS, SERVICES, "DaemonSetList", "DeploymentList", "ReplicaSetList", PODS];

#[derive(Default)]
pub struct ClusterInfo {
    open_list: OpenList,
    by_kind: BTreeMap<&'static str, Lists>,
    /// The most pods of `kube-system` that a list of each scope has had.
    system_pods: BTreeMap<Scope, usize>,
}

/// Where an item of a list is.
pub struct Listed {
    namespace: Text,
    /// Empty for what has none.
    node: Text,
}

impl Listed {
    pub fn of(item: &Item) -> Option<Self> {
        let namespace = item.list.and(item.value["metadata"]["namespace"].as_str())?;
        Some(Self { namespace: namespace.into(), node: item.value["spec"]["nodeName"].as_str().unwrap_or("").into() })
    }
}

/// Two of each set tell as much as all would.
#[derive(Default)]
struct OpenList {
    namespaces: BTreeSet<Text>,
    pods_namespaces: BTreeSet<Text>,
    pods_nodes: BTreeSet<Text>,
    system_pods: usize,
}

fn keep_two(set: &mut BTreeSet<Text>, value: &Text) {
    if set.len() < 2 {
        set.insert(value.clone());
    }
}

/// Of a list's pods.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Namespace,
    Node,
    Cluster,
}

#[derive(Default)]
struct Lists {
    empty: usize,
    /// Those with objects of several namespaces, which are no part of a row.
    cluster_wide: usize,
    /// Those with objects of only one.
    by_namespace: BTreeMap<Text, usize>,
}

impl Lists {
    fn narrow(&self) -> usize {
        self.empty + self.by_namespace.values().sum::<usize>()
    }
}

impl ClusterInfo {
    pub fn begin_file(&mut self) {
        self.open_list = OpenList::default();
    }

    pub fn note_item(&mut self, Listed { namespace, node }: &Listed, is_pod: bool) {
        let list = &mut self.open_list;
        keep_two(&mut list.namespaces, namespace);
        if is_pod {
            keep_two(&mut list.pods_namespaces, namespace);
            keep_two(&mut list.pods_nodes, node);
            list.system_pods += usize::from(namespace == SYSTEM);
        }
    }

    pub fn end_list(&mut self, kind: &str) {
        let mut list = std::mem::take(&mut self.open_list);
        let scope = match (list.pods_namespaces.len(), list.pods_nodes.len()) {
            (0 | 1, _) => Scope::Namespace,
            (_, 1) if !list.pods_nodes.contains("") => Scope::Node,
            _ => Scope::Cluster,
        };
        let most = self.system_pods.entry(scope).or_default();
        *most = list.system_pods.max(*most);

        let Some(kind) = ROW.into_iter().find(|it| *it == kind) else { return };
        let lists = self.by_kind.entry(kind).or_default();
        match list.namespaces.pop_first() {
            None => lists.empty += 1,
            Some(_) if !list.namespaces.is_empty() => lists.cluster_wide += 1,
            Some(namespace) => *lists.by_namespace.entry(namespace).or_default() += 1,
        }
    }

    /// `None` too for an input that is no such dump.
    pub fn fault(&self, snapshot: &Snapshot) -> Option<String> {
        let copies = self.copies_of_each_namespace();
        if !self.has_a_row(copies.len()) && !self.is_a_default_dump_without_its_empty_lists(&copies) {
            return None;
        }
        let rows_with = |kind| self.rows_with(kind, &copies);
        let begun = [EVENTS, CONTROLLERS].map(|kind| rows_with(kind).saturating_sub(self.raw_lists_like_a_rows(kind)));
        if begun.into_iter().any(|rows| rows > rows_with(PODS)) {
            return Some("is a cluster-info dump that stops short of a namespace's pods".into());
        }
        if self.has_a_list_of_all_pods(snapshot.nodes.len()) {
            return None;
        }
        // What lies beside the dump only adds lists.
        let rows = [CONTROLLERS, SERVICES, PODS].map(rows_with).into_iter().filter(|rows| *rows > 0).min();
        let empty = rows.unwrap_or(0).saturating_sub(copies.values().sum());
        let dumped = copies.len() + empty.div_ceil(copies.values().min().copied().unwrap_or(1));
        // With all namespaces it has at least one that is empty.
        let seems_whole =
            BY_DEFAULT.iter().all(|name| copies.contains_key(name)) && empty > 0 && dumped >= snapshot.namespaces.len();
        (!seems_whole).then(|| format!("is a cluster-info dump of only {}, as without -A", count(dumped, "namespace")))
    }

    /// `kubectl get --raw` gives the same kinds of list, once each and for the whole cluster.
    fn has_a_row(&self, namespaces: usize) -> bool {
        let rows = self.by_kind.get(CONTROLLERS).map_or(0, Lists::narrow);
        let is_raw = self.by_kind.values().any(|lists| lists.narrow() == 0 && lists.cluster_wide >= rows)
            || (namespaces > 1 && self.by_kind.values().all(|lists| lists.narrow() + lists.cluster_wide == 1));
        rows > 0 && !is_raw
    }

    fn is_a_default_dump_without_its_empty_lists(&self, copies: &BTreeMap<&str, usize>) -> bool {
        self.by_kind.values().filter(|lists| lists.by_namespace.contains_key(SYSTEM)).count() > 1
            && self.by_kind.values().all(|lists| lists.cluster_wide == 0)
            && copies.keys().all(|name| BY_DEFAULT.contains(name))
    }

    /// A list of the whole cluster that is empty looks like a row's. One is allowed for beside each list of all pods.
    fn raw_lists_like_a_rows(&self, kind: &str) -> usize {
        let cluster_wide = |kind| self.by_kind.get(kind).map_or(0, |lists| lists.cluster_wide);
        cluster_wide(PODS).saturating_sub(cluster_wide(kind))
    }

    /// One that was filtered has fewer of `kube-system` than the dump, or those of only one node.
    fn has_a_list_of_all_pods(&self, nodes: usize) -> bool {
        let system_pods = |scope| self.system_pods.get(&scope).copied().unwrap_or(0);
        let has_all = |scope| system_pods(scope) >= system_pods(Scope::Namespace).max(1);
        has_all(Scope::Cluster) || (nodes == 1 && has_all(Scope::Node))
    }

    /// A namespace has a row in each dump that lies there, as an archive does beside what was unpacked from it. It takes
    /// two of its kinds to show that, or one and `kube-system`. Events come and go, so they are the last resort.
    fn copies_of_each_namespace(&self) -> BTreeMap<&str, usize> {
        let mut lists_by_kind: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for kind in ROW.into_iter().rev() {
            for (namespace, &lists) in self.by_kind.get(kind).into_iter().flat_map(|lists| &lists.by_namespace) {
                let known = lists_by_kind.entry(namespace.as_str()).or_default();
                if kind != EVENTS || known.is_empty() {
                    known.push(lists);
                }
            }
        }
        lists_by_kind.values_mut().for_each(|lists| lists.sort_unstable());
        let second_most = |lists: &Vec<usize>| lists.iter().rev().take(2).min().copied().unwrap_or(1);
        let dumps = lists_by_kind.get(SYSTEM).map_or(1, second_most);
        let copies = |lists: &Vec<usize>| second_most(lists).max(dumps.min(lists.last().copied().unwrap_or(1)));
        lists_by_kind.iter().map(|(namespace, lists)| (*namespace, copies(lists))).collect()
    }

    /// A namespace's lists beyond its copies lie beside the dump.
    fn rows_with(&self, kind: &str, copies: &BTreeMap<&str, usize>) -> usize {
        let Some(lists) = self.by_kind.get(kind) else { return 0 };
        let in_rows = |(namespace, lists): (&Text, &usize)| Some(*lists.min(copies.get(namespace.as_str())?));
        lists.empty + lists.by_namespace.iter().filter_map(in_rows).sum::<usize>()
    }
}
