//! What a dump lacks. A check that has not seen everything must not read as a pass.

use std::collections::BTreeSet;

use super::documents::PartialList;
use crate::model::text::{count, some_of};
use crate::model::{Gap, Kind, Snapshot, Text};

/// What one file turned out to be.
pub struct FileRead {
    pub place: Text,
    /// By the file's name.
    pub named_kind: Option<Kind>,
    /// Of its objects.
    pub kinds: BTreeSet<Kind>,
    pub contents: FileContents,
    /// What kubectl or the API server said in place of a list.
    pub error: Option<Text>,
    pub is_cut: bool,
    pub pages: Vec<PartialList>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FileContents {
    Nothing,
    Foreign,
    Kubernetes,
}

impl FileRead {
    /// The kind that it is meant to hold.
    fn kind(&self) -> Option<Kind> {
        if self.kinds.len() > 1 { None } else { self.kinds.first().copied().or(self.named_kind) }
    }

    /// The kinds of which there are more objects than were read.
    pub fn partial_kinds(&self) -> impl Iterator<Item = Kind> {
        self.kinds.iter().copied().chain(self.named_kind.filter(|_| self.kinds.is_empty()))
    }

    /// `seen` counts a kind's objects in all files, since the other pages of a list may be there too.
    pub fn gap(&self, seen: impl Fn(Kind) -> usize) -> Option<Gap> {
        let missing = |page: &PartialList| {
            Some((page.items + page.remaining?).saturating_sub(self.kind().map_or(page.items, &seen)))
        };
        let lacking_page = self.pages.iter().map(missing).find(|missing| *missing != Some(0));
        let fault = match (&self.error, lacking_page, self.contents) {
            (Some(error), ..) => format!("holds an error in place of a list: {error}"),
            _ if self.is_cut => "is cut off".to_owned(),
            (_, Some(Some(missing)), _) => format!("is one page of a list, with {} missing", count(missing, "object")),
            (_, Some(None), _) => "is one page of a longer list".to_owned(),
            (.., FileContents::Nothing) => "is empty".to_owned(),
            (.., FileContents::Foreign) if self.named_kind.is_some() => {
                "holds no list, as when -o json is left out".to_owned()
            }
            _ => return None,
        };
        Some(Gap { place: self.place.clone(), fault: fault.into(), kind: self.kind() })
    }
}

/// Every cluster has nodes and system pods, and a running workload has pods.
pub fn of_whole_dump(snapshot: &Snapshot, place: &Text) -> Vec<Gap> {
    let gap = |kind, fault: String| Gap { place: place.clone(), fault: fault.into(), kind: Some(kind) };
    let nodes = snapshot.nodes.is_empty().then(|| gap(Kind::Node, "has no nodes".into()));
    nodes.into_iter().chain(missing_pods(snapshot).map(|fault| gap(Kind::Pod, fault))).collect()
}

fn missing_pods(snapshot: &Snapshot) -> Option<String> {
    let keys = snapshot.pods.keys().chain(snapshot.pods.status.undecodable.keys());
    let with_pods: BTreeSet<&str> = keys.map(|key| key.namespace.as_str()).collect();
    if with_pods.is_empty() {
        return Some("has no pods".into());
    }
    let workloads = [&snapshot.deployments, &snapshot.stateful_sets].into_iter().flat_map(|table| table.iter());
    let running = workloads.filter(|workload| workload.status.ready_replicas > 0);
    let mut without: BTreeSet<&str> = running.map(|workload| workload.metadata.namespace.as_str()).collect();
    // OpenShift keeps its own pods elsewhere.
    if !with_pods.iter().any(|namespace| namespace.starts_with("openshift-")) {
        without.insert("kube-system");
    }
    without.retain(|namespace| !with_pods.contains(namespace));
    (!without.is_empty()).then(|| format!("has no pods of {}, as when they are saved without -A", some_of(without, 3)))
}
