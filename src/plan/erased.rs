//! What is deleted with a machine that a step replaces.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::{Erased, Hop, Loss, Plan};
use crate::model::text::count;
use crate::model::{HostPath, Node, NodeIndex, NodeSelector, ObjectRef, PersistentVolume, Pod, Snapshot, Text};

const HOSTNAME: &str = "kubernetes.io/hostname";
/// What a pod mounts to reach its host, and not to keep data there.
const SYSTEM_PATHS: &str = "/boot /dev /etc /lib /proc /run /sys /var/log /var/run /usr/bin /usr/sbin /usr/lib /usr/lib64 \
    /usr/libexec /usr/share /usr/src /usr/local/bin /var/lib/containerd /var/lib/docker/containers /var/lib/kubelet";
/// The same, though a directory below one of these may well hold data.
const SYSTEM_ROOTS: [&str; 3] = ["/", "/usr", "/var/lib/docker"];

/// The data that would go with this machine if it were deleted now.
pub fn erased_with(snapshot: &Snapshot, node: &Node) -> Vec<Erased> {
    let local = local_volumes(snapshot);
    let here = local.iter().filter(|(_, required)| required.is_none_or(|required| required.matches(node)));
    with_host_paths(snapshot, node, here.map(|(object, _)| object))
}

/// Lists each machine's data at the first hop that replaces it. Its successor starts empty. A volume that may be on any
/// machine is listed at the first that `is_in_scope`.
pub fn list_erased(
    snapshot: &Snapshot,
    plan: &mut Plan,
    replaced_in: impl Fn(&Hop) -> BTreeSet<Text>,
    is_in_scope: impl Fn(&Node) -> bool,
) {
    let (volumes, mut gone, mut is_first) = (LazyCell::new(|| volumes_by_node(snapshot)), BTreeSet::new(), true);
    for hop in &mut plan.hops {
        let replaced = replaced_in(hop);
        for planned in hop.nodes.iter_mut().filter(|it| replaced.contains(&it.name) && gone.insert(it.name.clone())) {
            let Some(node) = snapshot.node(&planned.name) else { continue };
            let anywhere = volumes.get(&None).filter(|_| is_in_scope(node) && std::mem::take(&mut is_first));
            plan.limits.extend(anywhere.map(|volumes| {
                let volumes = count(volumes.len(), "local volume");
                format!("Any machine may hold the {volumes} with no node affinity, listed at {}.", node.name())
            }));
            let here = volumes.get(&Some(node.name())).into_iter().chain(anywhere).flatten();
            planned.erased = with_host_paths(snapshot, node, here);
        }
    }
}

fn volumes_by_node(snapshot: &Snapshot) -> HashMap<Option<&Text>, Vec<ObjectRef>> {
    let (index, mut by_node) = (NodeIndex::of(&snapshot.nodes), HashMap::<_, Vec<_>>::new());
    for (object, required) in local_volumes(snapshot) {
        let named = |required| index.matching(required).into_iter().map(|node| Some(node.name())).collect();
        for node in required.map_or(vec![None], named) {
            by_node.entry(node).or_default().push(object.clone());
        }
    }
    by_node
}

/// The volumes on machines' own disks that have been bound, each by its claim, and with the nodes that hold it. One
/// with no affinity may be on any.
fn local_volumes(snapshot: &Snapshot) -> Vec<(ObjectRef, Option<&NodeSelector>)> {
    let names = snapshot.nodes.iter().flat_map(|node| [Some(node.name()), node.metadata.labels.get(HOSTNAME)]);
    let hosts: HashSet<&Text> = names.flatten().collect();
    let claims: HashMap<_, _> = snapshot.claims.iter().map(|it| (&it.spec.volume_name, &it.metadata)).collect();
    let local = snapshot.volumes.iter().filter_map(|PersistentVolume { metadata, spec }| {
        let required = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
        let object = match claims.get(&metadata.name) {
            // A pod's own claim ends with the pod, whatever becomes of the machine.
            Some(claim) if claim.controller().is_some_and(|owner| owner.kind == "Pod") => return None,
            Some(claim) => ObjectRef::new("PersistentVolumeClaim", claim),
            None => spec.claim_ref.as_ref().map(|_| ObjectRef::new("PersistentVolume", metadata))?,
        };
        let attributes = spec.csi.as_ref().and_then(|csi| csi.volume_attributes.as_ref());
        let is_local = spec.local.is_some()
            || spec.host_path.is_some()
            || attributes.is_some_and(|attributes| attributes.number_of_replicas == "1")
            || required.is_some_and(|required| names_a_host(required, &hosts));
        is_local.then_some((object, required))
    });
    local.collect()
}

fn with_host_paths<'a>(snapshot: &Snapshot, node: &Node, volumes: impl Iterator<Item = &'a ObjectRef>) -> Vec<Erased> {
    let volumes = volumes.map(|object| Erased { object: object.clone(), loss: Loss::LocalVolume });
    let writers = snapshot.pods_on(node.name()).filter(|pod| keeps_data_on_its_host(pod));
    let workloads: BTreeSet<ObjectRef> = writers.map(|pod| snapshot.workload_of(pod)).collect();
    volumes.chain(workloads.into_iter().map(|object| Erased { object, loss: Loss::HostPathData })).collect()
}

/// A node's agents keep that node's state, and the next machine's make their own.
fn keeps_data_on_its_host(pod: &Pod) -> bool {
    let written = pod.spec.volumes.iter().filter(|volume| !is_only_read(pod, &volume.name));
    !pod.is_daemon() && !pod.is_static() && written.filter_map(|volume| volume.host_path.as_ref()).any(can_hold_data)
}

fn is_only_read(pod: &Pod, volume: &Text) -> bool {
    let containers = pod.spec.containers.iter().chain(pod.spec.init_containers.iter());
    let mut mounts = containers.flat_map(|it| it.volume_mounts.iter()).filter(|it| it.name == *volume).peekable();
    mounts.peek().is_some() && mounts.all(|mount| mount.read_only)
}

fn can_hold_data(HostPath { path, r#type }: &HostPath) -> bool {
    let path = Path::new(path.as_str());
    let is_the_systems = SYSTEM_ROOTS.iter().any(|root| path == Path::new(root))
        || SYSTEM_PATHS.split(' ').any(|directory| path.starts_with(directory));
    !is_the_systems && !matches!(r#type.as_str(), "Socket" | "CharDevice")
}

/// Each CSI driver has its own key for the host. A zone's disk names none, though the zone may have one node.
fn names_a_host(required: &NodeSelector, hosts: &HashSet<&Text>) -> bool {
    let rules = required.node_selector_terms.iter().flat_map(|it| it.match_expressions.iter().chain(&it.match_fields));
    rules.filter(|rule| rule.operator == "In").flat_map(|rule| &rule.values).any(|value| hosts.contains(value))
}
