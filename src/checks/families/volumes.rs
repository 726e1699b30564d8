//! Volumes that cannot follow their pods, and replicated storage that is not whole.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use crate::checks::Severity::*;
use crate::checks::context::{CheckContext, is_in_progress, kubectl, on, pod_ref, quoted};
use crate::checks::observation::Observation;
use crate::checks::{Edit, Fix, Id, Remedy, data};
use crate::model::{Node, NodeIndex, NodeSelector, ObjectRef, PersistentVolume, Pod, Text};

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    let index = LazyCell::new(|| NodeIndex::of(&cx.snapshot.nodes));
    // Thousands of volumes share a few zones.
    let mut allowed: HashMap<String, Vec<&Node>> = HashMap::new();
    let mut pinned: BTreeMap<ObjectRef, Vec<Observation>> = BTreeMap::new();
    let mut users = HashMap::new();
    for pod in cx.pods.iter().filter(|pod| pod.spec.claims().next().is_some() && !pod.is_finished()) {
        for volume in cx.volumes_of(pod) {
            if volume.in_tree_plugin().is_some() {
                users.entry(&volume.metadata.name).or_insert(pod);
            }
            let Some(required) = volume.spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref())
            else {
                continue;
            };
            if pod.is_daemon() || pod.is_terminating() || !cx.nodes.is_complete() {
                continue;
            }
            let nodes = allowed.entry(describe(required)).or_insert_with(|| index.matching(required));
            // A pod that still runs on the current node comes back with it.
            if !nodes.iter().any(|node| takes_pods(node) || (is_in_progress(node) && pod.node().is_some())) {
                found.push(unreachable(cx, pod, volume, required, nodes));
            } else if let Some(seen) = outlived(cx, pod, volume, nodes) {
                found.push(seen);
            } else if let Some(only) = only_home(pod, nodes) {
                let seen = pins(cx, pod, volume, only);
                pinned.entry(cx.workload_of(pod)).or_default().push(seen);
            }
        }
    }
    found.extend(pinned.into_values().filter_map(all_members));
    bound_volumes(cx, &users, found);
    inline_volumes(cx, found);
    attachments(cx, found);
    found.extend(cx.unhealthy_storage().into_iter().map(|sick| {
        let command = kubectl("describe", &ObjectRef { kind: sick.resource.clone(), ..sick.object.clone() });
        Observation::new(Id::Storage, Warning, sick.object, &sick.summary)
            .evidence(sick.summary)
            .fix(Fix::advice("Let it heal first: a drain may take away its last good copy."))
            .fix(Fix::inspect(command))
            // Replicas rebuild after every node, and a run waits for that by a deadline of its own.
            .expected_during_upgrade(true)
            .shared(format!("{{n}} {} are unhealthy", sick.resource))
    }));
}

/// Some pools give a new machine the old one's name, and the volume then points at an empty disk.
fn outlived(cx: &CheckContext, pod: &Pod, volume: &PersistentVolume, allowed: &[&Node]) -> Option<Observation> {
    let [node] = allowed else { return None };
    let (made, joined) = (volume.metadata.creation_timestamp?, node.metadata.creation_timestamp?);
    (cx.replaces_nodes && volume.spec.local.is_some() && made < joined).then(|| {
        let (subject, name) = (reference(volume), node.name());
        Observation::new(
            Id::VolumeOutlived,
            Warning,
            subject.clone(),
            format!("Local volume {subject} is older than the machine {name}"),
        )
        .evidence(format!("{} uses {subject}, which was made for an earlier machine called {name}", pod_ref(pod)))
        .objects([pod_ref(pod), ObjectRef::node(name)])
        .expected_during_upgrade(true)
        .fix(Fix::advice(
            "Unless its disk was moved over, its data went with that machine. See what is there, and restore it \
                 before another node is replaced.",
        ))
        .together()
    })
}

/// Each member has a volume of its own, and whoever moves the data must know of them all.
fn all_members(members: Vec<Observation>) -> Option<Observation> {
    let (mut rest, quoted) = (members.into_iter(), 4);
    let mut all = rest.next()?;
    if rest.len() > 0 {
        all.title = format!("{} is tied to its nodes by {} volumes", all.subject, rest.len() + 1);
    }
    for (index, member) in rest.enumerate() {
        all = all.evidences(member.evidence.into_iter().filter(|_| index < quoted)).objects(member.objects);
    }
    Some(all)
}

/// The one node that could take the pod, if there is no second.
fn only_home<'a>(pod: &Pod, allowed: &[&'a Node]) -> Option<&'a Node> {
    if let [only] = allowed {
        return Some(only);
    }
    let is_its_own = |node: &Node| pod.node() == Some(node.name());
    let mut homes = allowed.iter().filter(|node| is_its_own(node) || (takes_pods(node) && pod.spec.may_run_on(node)));
    homes.next().copied().filter(|node| is_its_own(node) && homes.next().is_none())
}

fn takes_pods(node: &Node) -> bool {
    node.is_ready() && !node.is_cordoned()
}

fn describe(selector: &NodeSelector) -> String {
    let terms = selector.node_selector_terms.iter().map(|term| {
        let rules = term.match_expressions.iter().chain(&term.match_fields).map(|rule| {
            format!(
                "{} {} ({})",
                rule.key,
                rule.operator,
                rule.values.iter().map(Text::as_str).collect::<Vec<_>>().join(", ")
            )
        });
        rules.collect::<Vec<_>>().join(" and ")
    });
    terms.collect::<Vec<_>>().join(" or ")
}

fn reference(volume: &PersistentVolume) -> ObjectRef {
    ObjectRef::new("PersistentVolume", &volume.metadata)
}

fn unreachable(
    cx: &CheckContext,
    pod: &Pod,
    volume: &PersistentVolume,
    required: &NodeSelector,
    nodes: &[&Node],
) -> Observation {
    let (why, fix) = match nodes.first() {
        Some(node) => {
            (format!("{} matches, but is cordoned or not Ready", node.name()), "Bring that node back into service.")
        }
        None => ("No node matches".into(), "Add a node that matches, or restore the data to a new volume."),
    };
    let title = format!("No node can take {} with its volume", pod_ref(pod));
    Observation::new(Id::VolumeStranded, Warning, cx.workload_of(pod), title)
        .evidence(format!("{} needs {}", reference(volume), describe(required)))
        .evidence(why)
        .objects([pod_ref(pod), reference(volume)])
        .on_node(nodes.first().map(|node| node.name()))
        .expected_during_upgrade(!nodes.is_empty() && nodes.iter().all(|node| is_in_progress(node) || !node.is_ready()))
        .fix(Fix::advice(fix))
}

fn pins(cx: &CheckContext, pod: &Pod, volume: &PersistentVolume, node: &Node) -> Observation {
    let workload = cx.workload_of(pod);
    let required = volume.spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
    let is_local = required.is_some_and(|required| describe(required).contains("kubernetes.io/hostname"));
    let zone =
        node.zone().filter(|_| !is_local && required.is_some_and(|required| describe(required).contains("zone")));
    let (severity, fix) = match (cx.replaces_nodes, zone) {
        // Most pools put the next machine in the same zone.
        (true, Some(_)) => (
            Info,
            "The upgrade replaces the machine. Unless its pool puts the next in this zone, add a node there first.",
        ),
        (true, None) if is_local => {
            (Warning, "The upgrade replaces the machine, and the data goes with it. Move the data first.")
        }
        (false, Some(_)) => {
            (Info, "The pod is down while that node is upgraded. A second node in its zone would take it.")
        }
        (true, None) => (Info, "The pod is down until a new machine can mount its volume."),
        (false, None) => (Info, "The pod is down while that node is upgraded, and comes back with it."),
    };
    Observation::new(
        Id::VolumePins,
        severity,
        workload.clone(),
        format!("{workload} is tied to {} by a volume", node.name()),
    )
    .evidence(format!("{} uses {}, which only {} can mount", pod_ref(pod), reference(volume), node.name()))
    .evidences(zone.map(|zone| format!("No other node in zone {zone} can take it")))
    .objects([pod_ref(pod), reference(volume)])
    .expected_during_upgrade(true)
    .fix(Fix::advice(fix))
    .together()
}

/// A claim's volume must still mount when no pod uses it now, as between the runs of a CronJob.
fn bound_volumes(cx: &CheckContext, users: &HashMap<&Text, &Pod>, found: &mut Vec<Observation>) {
    let claimed: HashSet<&Text> = cx.claims.iter().map(|claim| &claim.spec.volume_name).collect();
    for volume in cx.volumes.iter() {
        let name = &volume.metadata.name;
        let is_bound = claimed.contains(name) || (!cx.claims.is_complete() && volume.spec.claim_ref.is_some());
        if let Some(plugin) = volume.in_tree_plugin().filter(|_| is_bound) {
            found.extend(removed_plugin(cx, reference(volume), name, plugin, users.get(name).copied()));
        }
    }
}

/// Volumes that a pod names itself, with no claim: one for each workload and plugin.
fn inline_volumes(cx: &CheckContext, found: &mut Vec<Observation>) {
    let mut users = BTreeMap::new();
    for pod in cx.pods.iter() {
        for (volume, plugin) in pod.spec.volumes.iter().filter_map(|it| Some((&it.name, it.in_tree_plugin()?))) {
            if !pod.is_finished() {
                users.entry((cx.workload_of(pod), plugin)).or_insert((volume, pod));
            }
        }
    }
    found.extend(users.into_iter().filter_map(|((workload, plugin), (volume, pod))| {
        let name = format!("{volume} of {workload}");
        removed_plugin(cx, workload, &name, plugin, Some(pod))
    }));
}

fn removed_plugin(
    cx: &CheckContext,
    subject: ObjectRef,
    name: &str,
    plugin: &str,
    pod: Option<&Pod>,
) -> Option<Observation> {
    // It is the kubelet that mounts a volume, and that moves last.
    let kubelet = match pod {
        Some(pod) => cx.node_of(pod).and_then(Node::version),
        None => cx.nodes.iter().filter_map(Node::version).min(),
    };
    let kubelet = kubelet.map(|version| version.minor);
    let present = cx.present_minor()?.min(kubelet.unwrap_or(u32::MAX));
    let rules = || data::REMOVALS.volume.iter().filter(|rule| rule.plugin == plugin);
    let rule = rules().find(|rule| cx.crosses(present, rule.minor)).or_else(|| rules().next())?;
    let crosses = cx.crosses(present, rule.minor);
    let has_driver = rule.driver.as_ref().is_some_and(|driver| cx.csi_drivers.find("", driver).is_some());
    let is_certain = rule.driver.is_none() || cx.csi_drivers.is_complete();
    if has_driver || !(crosses || (present >= rule.minor && is_certain)) {
        return None;
    }
    let (needs, fix) = match &rule.driver {
        Some(driver) => (
            format!("the CSI driver {driver}"),
            Fix::advice(format!("Install {driver} first."))
                + Fix::inspect(format!("kubectl get csidriver {}", quoted(driver))),
        ),
        None => {
            let fix = rule.instead.as_deref().unwrap_or("Move the data to a CSI volume first.");
            ("a plugin that is gone".into(), Fix::advice(fix))
        }
    };
    // kOps and the clouds may bring the driver along with the upgrade.
    let may_come_along = cx.replaces_nodes && rule.driver.is_some();
    let severity = if crosses && is_certain && !may_come_along { Blocker } else { Warning };
    Some(
        Observation::new(
            Id::VolumePlugin,
            severity,
            subject,
            format!("From 1.{} volume {name} needs {needs}", rule.minor),
        )
        .evidence(match pod {
            Some(pod) => format!("{name} is an in-tree {plugin} volume, used by {}{}", pod_ref(pod), on(pod.node())),
            None => format!("{name} is an in-tree {plugin} volume, bound to a claim that no pod uses just now"),
        })
        .objects(pod.map(pod_ref))
        .fix(fix)
        .shared(format!("From 1.{} {{n}} {plugin} volumes need {needs}", rule.minor)),
    )
}

fn attachments(cx: &CheckContext, found: &mut Vec<Observation>) {
    for attachment in cx.attachments.iter().filter(|attachment| cx.lacks_node(&attachment.spec.node_name)) {
        let (subject, node) = (ObjectRef::new("VolumeAttachment", &attachment.metadata), &attachment.spec.node_name);
        let volume = ObjectRef {
            kind: "PersistentVolume".into(),
            name: attachment.spec.source.persistent_volume_name.clone(),
            ..ObjectRef::default()
        };
        let title = format!("Volume {volume} is attached to {node}, which no longer exists");
        found.push(
            Observation::new(Id::VolumeAttachment, Warning, subject.clone(), title)
                .evidence(format!("{subject} ties {volume} to {node}"))
                .objects([volume])
                .fix(Fix::advice("It can clear by itself in six minutes. If not, and the machine is known to be off:"))
                .fix(Fix::action(kubectl("delete", &subject)).by_hand())
                .remedies([Remedy::new(cx, format!("Detach the volumes of {node}"), &subject, Edit::Delete)
                    .caution("Be sure that the machine is off. If it still writes to a volume, that can be damaged.")])
                .together(),
        );
    }
}
