//! Whether a `kubectl cluster-info dump` is whole. It prints a fixed row of lists for each namespace, and does not name
//! the empty ones. The lists are only counted, so it does not matter in what order or in which files they come.

use std::collections::BTreeMap;

use super::text::Item;
use crate::model::Text;
use crate::model::text::count;

const SYSTEM: &str = "kube-system";
const EVENTS: &str = "EventList";
/// Hardly anything else asks for it, so it counts the rows.
const CONTROLLERS: &str = "ReplicationControllerList";
const PODS: &str = "PodList";
const ROW: [&str; 7] = [EVENTS, CONTROLLERS, "ServiceList", "DaemonSetList", "DeploymentList", "ReplicaSetList", PODS];

#[derive(Default)]
pub struct ClusterInfo {
    /// How many items of each namespace the list that is being read has had.
    open_list: BTreeMap<Text, usize>,
    by_kind: BTreeMap<&'static str, Lists>,
    /// The most pods of `kube-system` in a list of only those.
    system_pods_alone: usize,
    /// The most in a list that has other namespaces' too, which takes `-A`.
    system_pods_among_others: usize,
}

#[derive(Default)]
struct Lists {
    all: usize,
    /// Those with objects of several namespaces, which are no part of a row.
    cluster_wide: usize,
    /// Those with objects of only one.
    by_namespace: BTreeMap<Text, usize>,
}

impl ClusterInfo {
    pub fn begin_file(&mut self) {
        self.open_list.clear();
    }

    pub fn note_item(&mut self, item: &Item) {
        let Some(list) = item.list else { return };
        let is_counted = item.value["kind"].as_str().is_none_or(|kind| kind == "Pod" || ROW.contains(&&*list.kind));
        if let Some(namespace) = item.value["metadata"]["namespace"].as_str().filter(|_| is_counted) {
            *self.open_list.entry(namespace.into()).or_default() += 1;
        }
    }

    pub fn end_list(&mut self, kind: &str, has_pods: bool) {
        let mut namespaces = std::mem::take(&mut self.open_list);
        let is_cluster_wide = namespaces.len() > 1;
        if let Some(&pods) = namespaces.get(SYSTEM).filter(|_| has_pods) {
            let most = if is_cluster_wide { &mut self.system_pods_among_others } else { &mut self.system_pods_alone };
            *most = pods.max(*most);
        }
        let Some(kind) = ROW.into_iter().find(|it| *it == kind) else { return };
        let lists = self.by_kind.entry(kind).or_default();
        lists.all += 1;
        if is_cluster_wide {
            lists.cluster_wide += 1;
        } else if let Some((namespace, _)) = namespaces.pop_first() {
            *lists.by_namespace.entry(namespace).or_default() += 1;
        }
    }

    /// `None` too for an input that is no such dump. `namespaces` is how many the cluster is known to have.
    pub fn fault(&self, namespaces: usize) -> Option<String> {
        let lists_of = |kind| self.by_kind.get(kind).map_or(0, |lists| lists.all - lists.cluster_wide);
        let (rows, copies) = (lists_of(CONTROLLERS), self.copies_of_each_namespace());
        // `kubectl get --raw` gives the same kinds of list, once each and for the whole cluster.
        let is_raw = self.by_kind.values().any(|lists| lists.cluster_wide == lists.all)
            || (copies.len() > 1 && self.by_kind.values().all(|lists| lists.all == 1));
        if rows == 0 || (rows == 1 && is_raw) {
            return None;
        }
        if rows.max(lists_of(EVENTS)) > lists_of(PODS) {
            return Some("is a cluster-info dump that stops short of a namespace's pods".into());
        }
        // A list that was filtered, as by node, has fewer.
        if self.system_pods_among_others >= self.system_pods_alone.max(1) {
            return None;
        }
        let empty = rows.saturating_sub(copies.values().sum());
        // With all namespaces it has these two, and at least one that is empty.
        let seems_whole = ["default", SYSTEM].iter().all(|name| copies.contains_key(name))
            && empty > 0
            && copies.len() + empty >= namespaces;
        let dumped = copies.len() + empty.div_ceil(copies.get(SYSTEM).copied().unwrap_or(1));
        (!seems_whole).then(|| format!("is a cluster-info dump of only {}, as without -A", count(dumped, "namespace")))
    }

    /// A namespace has a row in each dump that lies there, as an archive does beside what was unpacked from it.
    fn copies_of_each_namespace(&self) -> BTreeMap<&str, usize> {
        let mut copies = BTreeMap::new();
        for (namespace, &lists) in self.by_kind.values().flat_map(|lists| &lists.by_namespace) {
            let most = copies.entry(namespace.as_str()).or_default();
            *most = lists.max(*most);
        }
        copies
    }
}
