//! The health of each node.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use serde_json::json;

use super::POD_FAILURES;
use crate::checks::Severity::*;
use crate::checks::context::{CheckContext, MINUTE, is_in_progress, kubectl};
use crate::checks::observation::Observation;
use crate::checks::{Edit, Fix, Id, Remedy, disruptors};
use crate::model::text::some_of;
use crate::model::{Condition, Node, ObjectRef, Role, Text};

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    for node in cx.nodes.iter() {
        found.extend(not_ready(cx, node));
        found.extend(pressure(cx, node).or_else(|| disk_filling(cx, node)));
        found.extend(startup_taint(cx, node));
        found.extend(cordoned(cx, node));
    }
    shared_addresses(cx, found);
    let answering = LazyCell::new(|| answering_by_sign(cx));
    found.extend(cx.nodes.iter().filter(|node| is_silent(node)).filter_map(|node| renamed(node, &answering)));
}

/// The nodes that are not silent, under their provider ID, their name and each address.
fn answering_by_sign<'a>(cx: &CheckContext<'a>) -> BTreeMap<&'a Text, Vec<&'a Node>> {
    let mut index: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in cx.snapshot.nodes.iter().filter(|node| !is_silent(node)) {
        let signs = node.status.addresses.iter().map(|it| &it.address).chain([node.name(), &node.spec.provider_id]);
        signs.filter(|sign| !sign.is_empty()).for_each(|sign| index.entry(sign).or_default().push(node));
    }
    index
}

/// A kubelet whose host name or cloud provider has changed registers anew, and leaves its old Node behind.
fn renamed(old: &Node, answering: &BTreeMap<&Text, Vec<&Node>>) -> Option<Observation> {
    let short = |node: &Node| node.name().split('.').next().unwrap_or_default().to_lowercase();
    let shared = |new: &Node| {
        let same = |of: fn(&Node) -> &Text| !of(old).is_empty() && of(old) == of(new);
        let same_address = old.addresses("InternalIP").any(|address| new.is_called(address));
        match same_address {
            _ if same(|node| &node.spec.provider_id) => Some("provider ID"),
            // Clones share a UUID, and a cloud gives an address to the next machine, so neither is enough alone.
            true if same(|node| &node.status.node_info.system_uuid) => Some("address and system UUID"),
            true if short(old) == short(new) || old.spec.provider_id.is_empty() => Some("address"),
            _ => None,
        }
    };
    let alike =
        [&old.spec.provider_id].into_iter().chain(old.addresses("InternalIP")).filter_map(|it| answering.get(it));
    let mut younger = alike.flatten().filter(|new| new.metadata.creation_timestamp > old.metadata.creation_timestamp);
    let (new, sign) = younger.find_map(|new| Some((new, shared(new)?)))?;
    let (subject, name) = (ObjectRef::node(old.name()), old.name());
    let advice = match old.role() {
        Role::Worker => {
            "Give the kubelet its old name again. Or copy the labels and taints to the new Node, and delete the old \
             one."
        }
        _ => {
            "Give the kubelet its old name again: its certificates and its etcd member go by that. Do not delete the \
             old Node first."
        }
    };
    Some(
        Observation::new(Id::NodeRenamed, Warning, subject.clone(), format!("{name} has come back as {}", new.name()))
            .evidence(format!("{name} is silent, and the younger {} has its {sign}", new.name()))
            .objects([ObjectRef::node(new.name())])
            .explains_here(&[Id::NodeNotReady])
            .expected_during_upgrade(true)
            .fix(Fix::advice(advice)),
    )
}

/// As in `worker-1: Ready=False for 3m: KubeletNotReady: PLEG is not healthy`.
pub fn quote(cx: &CheckContext, owner: &str, condition: &Condition) -> String {
    let state = format!(
        "{owner}: {}={}{}",
        condition.r#type,
        condition.status,
        cx.for_how_long(condition.last_transition_time)
    );
    [&*state, &condition.reason, &condition.message]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(": ")
}

/// Whether the kubelet has gone quiet, so that what the API says of its pods is old.
pub fn is_silent(node: &Node) -> bool {
    node.status.conditions.of_type("Ready").is_some_and(|ready| ready.status == "Unknown")
}

/// Whether the node is not Ready for want of a network plugin, which makes it a symptom.
pub fn waits_for_network(node: &Node) -> bool {
    (node.status.conditions.of_type("Ready")).is_some_and(|ready| {
        ready.status == "False" && (ready.message.contains("NetworkPluginNotReady") || ready.message.contains("cni "))
    })
}

fn not_ready(cx: &CheckContext, node: &Node) -> Option<Observation> {
    if node.is_ready() {
        return None;
    }
    let (name, subject) = (node.name(), ObjectRef::node(node.name()));
    let ready = node.status.conditions.of_type("Ready");
    let joining =
        !cx.lasted(node.metadata.creation_timestamp, 2 * MINUTE) && (ready.is_none() || waits_for_network(node));
    if !joining && waits_for_network(node) {
        return None;
    }
    // A worker that is down can be left out of a run. The current node is the run's own to judge.
    let severity = match node.role() {
        _ if joining => Info,
        Role::Etcd | Role::ControlPlane if !is_in_progress(node) => Blocker,
        _ => Warning,
    };
    let title = format!("{name} is {}", if joining { "still joining" } else { "not Ready" });
    let is_long_gone = is_silent(node) && cx.lasted(ready.and_then(|ready| ready.last_transition_time), 15 * MINUTE);
    let left = match node.is_cordoned() {
        true => format!(
            "{name} was cordoned, went down on {}, and has not come back",
            node.status.node_info.kubelet_version
        ),
        false => format!("{name} has left, and has not come back"),
    };
    let advice = match (is_silent(node), node.role()) {
        (true, Role::Worker) => {
            "Check that the machine is up and that its kubelet runs. A node that is gone for good should be deleted."
        }
        (true, _) => {
            "Check that the machine is up and that its kubelet runs. If it is gone for good, remove its etcd member \
             too."
        }
        (false, _) => "Read the kubelet's and the runtime's logs on the node.",
    };
    let log = cx.traits().kubelet_log.map(Fix::inspect_on_node);
    let seen = Observation::new(Id::NodeNotReady, severity, subject.clone(), title)
        .evidence(ready.map_or(format!("{name} has never reported Ready"), |ready| quote(cx, name, ready)))
        .evidences(is_long_gone.then_some(left))
        .fix(Fix::advice(advice))
        .fix(Fix::inspect(kubectl("describe", &subject)))
        .fix(log.unwrap_or_default())
        .expected_during_upgrade(disruptors::taken_by(node).is_some())
        .together();
    if joining {
        return Some(seen);
    }
    let seen = seen.explains_here(&[
        Id::StuckTerminating,
        Id::EtcdMember,
        Id::StartupTaint,
        Id::PodNetwork,
        Id::NodePressure,
        Id::VolumeStranded,
    ]);
    Some(seen.explains_here(POD_FAILURES))
}

fn pressure(cx: &CheckContext, node: &Node) -> Option<Observation> {
    let (condition, what) =
        [("DiskPressure", "disk"), ("MemoryPressure", "memory"), ("PIDPressure", "process ids")].into_iter().find_map(
            |(r#type, what)| Some((node.status.conditions.of_type(r#type).filter(|c| c.status == "True")?, what)),
        )?;
    let name = node.name();
    let fix = match what {
        "disk" => {
            Fix::advice(
                "Free space on it or enlarge its disk: an upgrade pulls new images, and evicted pods cannot go there.",
            ) + Fix::advice(
                "The kubelet has pruned what images it may. Those that are left may be ones that cannot be pulled \
                 again.",
            ) + Fix::inspect(kubectl("describe", &ObjectRef::node(name)))
        }
        _ => {
            Fix::advice("Find what uses it up: evicted pods cannot go there.")
                + Fix::inspect(kubectl("describe", &ObjectRef::node(name)))
        }
    };
    Some(
        Observation::new(Id::NodePressure, Warning, ObjectRef::node(name), format!("{name} is short of {what}"))
            .evidence(quote(cx, name, condition))
            .fix(fix)
            .shared(format!("{{n}} nodes are short of {what}")),
    )
}

fn disk_filling(cx: &CheckContext, node: &Node) -> Option<Observation> {
    let (name, subject) = (node.name(), ObjectRef::node(node.name()));
    // Images are collected every five minutes. A kubelet that has just started also fails once, for want of figures.
    let event =
        cx.events_of(&subject).iter().filter(|event| cx.is_recent(event, 10 * MINUTE)).find(|event| {
            match event.reason.as_str() {
                "FreeDiskSpaceFailed" => true,
                "ImageGCFailed" => {
                    !event.message.contains("imageFs info") && !event.message.contains("invalid capacity")
                }
                "EvictionThresholdMet" => {
                    ["storage", "nodefs", "imagefs", "inodes"].iter().any(|word| event.message.contains(word))
                }
                _ => false,
            }
        })?;
    Some(
        Observation::new(Id::DiskFilling, Warning, subject, format!("{name} cannot free enough disk"))
            .evidence(format!("{name}: {} ×{}: {}", event.reason, event.times(), event.message))
            .fix(Fix::advice("Free space on it before the upgrade pulls new images."))
            .expected_during_upgrade(true)
            .together(),
    )
}

fn startup_taint(cx: &CheckContext, node: &Node) -> Option<Observation> {
    let is_startup = |key: &Text| {
        key.ends_with("/uninitialized") || key.ends_with("/agent-not-ready") || *key == "karpenter.sh/unregistered"
    };
    let taint = node.spec.taints.iter().find(|taint| taint.keeps_pods_off() && is_startup(&taint.key))?;
    if !cx.lasted(node.metadata.creation_timestamp, 10 * MINUTE) || !cx.lasted(taint.time_added, 5 * MINUTE) {
        return None;
    }
    let name = node.name();
    Some(
        Observation::new(Id::StartupTaint, Warning, ObjectRef::node(name), format!("{name} still has a startup taint"))
            .evidence(format!("{name}: taint {}:{}", taint.key, taint.effect))
            .fix(Fix::advice(
                "Fix the controller or agent that should remove it. Until then the node takes no evicted pods.",
            ))
            .together(),
    )
}

fn cordoned(cx: &CheckContext, node: &Node) -> Option<Observation> {
    if !node.is_cordoned() {
        return None;
    }
    let (name, subject) = (node.name(), ObjectRef::node(node.name()));
    let (by, fix) = if is_in_progress(node) {
        (
            " by upkeel",
            Fix::advice("Finish or abandon that run, unless it is still going.")
                + Fix::action("upkeel resume").by_hand(),
        )
    } else {
        (
            "",
            Fix::advice("A run of upkeel's leaves it cordoned. If the cordon is a leftover:")
                + Fix::action(kubectl("uncordon", &subject)).by_hand(),
        )
    };
    let uncordon = (!is_in_progress(node) && node.is_ready() && crate::checks::disruptors::taken_by(node).is_none())
        .then(|| {
            Remedy::new(cx, format!("Uncordon {name}"), &subject, Edit::Patch(json!({"spec": {"unschedulable": null}})))
                .caution("upkeel did not cordon it. Be sure that whoever did is finished.")
        });
    Some(
        Observation::new(Id::NodeCordoned, Info, subject, format!("{name} is cordoned{by}"))
            .remedies(uncordon)
            .evidence(format!("{name}: unschedulable{}", cx.for_how_long(cx.cordoned_at(node))))
            .fix(fix)
            .shared(format!("{{n}} nodes are cordoned{by}")),
    )
}

fn shared_addresses(cx: &CheckContext, found: &mut Vec<Observation>) {
    let advice = match cx.traits().flavor {
        Some(_) => "Give each its own node-external-ip, or none. A load balancer's address belongs in tls-san.",
        None => {
            "Give each its own external address, or none. A load balancer's belongs in the API server's certificate."
        }
    };
    let mut holders: BTreeMap<&str, Vec<&Text>> = BTreeMap::new();
    for node in cx.control_plane_nodes() {
        let annotated = ["k3s.io/external-ip", "rke2.io/external-ip"].map(|key| node.metadata.annotations.get(key));
        for address in
            node.addresses("ExternalIP").chain(annotated.into_iter().flatten()).flat_map(|list| list.split(','))
        {
            let names = holders.entry(address).or_default();
            if !address.is_empty() && names.last() != Some(&node.name()) {
                names.push(node.name());
            }
        }
    }
    for (address, names) in holders.into_iter().filter(|(_, names)| names.len() > 1) {
        let title = format!("{} control-plane nodes share the external address {address}", names.len());
        found.push(
            Observation::general(Id::SharedAddress, Warning, address, title)
                .evidence(format!("ExternalIP {address}: {}", some_of(&names, 7)))
                .evidence(
                    "Each advertises that address, so agents cannot tell them apart, nor fail over while one restarts",
                )
                .objects(names.into_iter().map(ObjectRef::node))
                .fix(Fix::advice(advice)),
        );
    }
}
