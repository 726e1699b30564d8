//! What is deleted with a machine that a step replaces.

use std::collections::{BTreeSet, HashSet};

use super::{Erased, Hop, Loss, Plan};
use crate::model::{Node, NodeSelector, ObjectRef, Snapshot, Text};

const HOSTNAME: &str = "kubernetes.io/hostname";

/// The data that would go with this machine if it were deleted now.
pub fn erased_with(snapshot: &Snapshot, node: &Node) -> Vec<Erased> {
    Disks::of(snapshot).erased_with(node)
}

/// Lists each machine's data at the first hop that replaces it. Its successor starts empty.
pub fn list_erased(snapshot: &Snapshot, plan: &mut Plan, replaced_in: impl Fn(&Hop) -> BTreeSet<Text>) {
    let (disks, mut gone) = (Disks::of(snapshot), BTreeSet::new());
    for hop in &mut plan.hops {
        let replaced = replaced_in(hop);
        for planned in &mut hop.nodes {
            let goes = replaced.contains(&planned.name) && gone.insert(planned.name.clone());
            let node = snapshot.node(&planned.name).filter(|_| goes);
            planned.erased = node.map(|node| disks.erased_with(node)).unwrap_or_default();
        }
    }
}

/// The claims whose volumes lie on machines' own disks, each with the nodes that hold it.
struct Disks<'a> {
    local: Vec<(ObjectRef, &'a NodeSelector)>,
}

impl<'a> Disks<'a> {
    fn of(snapshot: &'a Snapshot) -> Self {
        let names = snapshot.nodes.iter().flat_map(|node| [Some(node.name()), node.metadata.labels.get(HOSTNAME)]);
        let hosts: HashSet<&Text> = names.flatten().collect();
        // A pod's own claim ends with the pod, whatever becomes of the machine.
        let lasting =
            snapshot.claims.iter().filter(|claim| claim.metadata.controller().is_none_or(|it| it.kind != "Pod"));
        let local = lasting.filter_map(|claim| {
            let volume = &snapshot.volumes.find("", &claim.spec.volume_name)?.spec;
            let required = volume.node_affinity.as_ref()?.required.as_ref()?;
            names_a_host(required, &hosts).then(|| (ObjectRef::new("PersistentVolumeClaim", &claim.metadata), required))
        });
        Self { local: local.collect() }
    }

    fn erased_with(&self, node: &Node) -> Vec<Erased> {
        let here = self.local.iter().filter(|(_, required)| required.matches(node));
        here.map(|(claim, _)| Erased { object: claim.clone(), loss: Loss::LocalVolume }).collect()
    }
}

/// Each CSI driver has its own key for the host. A zone's disk names none, though the zone may have one node.
fn names_a_host(required: &NodeSelector, hosts: &HashSet<&Text>) -> bool {
    let rules = required.node_selector_terms.iter().flat_map(|it| it.match_expressions.iter().chain(&it.match_fields));
    rules.filter(|rule| rule.operator == "In").flat_map(|rule| &rule.values).any(|value| hosts.contains(value))
}
