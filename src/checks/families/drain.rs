//! Pods that a drain loses, waits on for ever, or cannot keep off the node.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{POD_FAILURES, nodes};
use crate::checks::Severity::*;
use crate::checks::context::{CheckContext, MINUTE, is_evictable, kubectl, on, pod_ref};
use crate::checks::observation::Observation;
use crate::checks::{Edit, Fix, Id, Remedy, keeper};
use crate::model::text::count;
use crate::model::{List, ObjectRef, Pod, Taint, Text};

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    let cordon = Taint::cordon();
    let mut tolerant: BTreeMap<ObjectRef, Vec<&Pod>> = BTreeMap::new();
    let mut with_data: Vec<&Pod> = Vec::new();
    for pod in cx.pods.iter() {
        if let Some(node) = pod.node().filter(|node| !pod.is_finished() && cx.lacks_node(node)) {
            found.push(orphaned(cx, pod, node));
        } else if pod.is_terminating() {
            found.extend(stuck_terminating(cx, pod));
        } else if is_evictable(pod) {
            let Some(owner) = pod.metadata.controller() else {
                found.push(unmanaged(pod));
                continue;
            };
            if matches!(owner.kind.as_str(), "ReplicaSet" | "StatefulSet" | "ReplicationController")
                && pod.spec.tolerates(&cordon)
            {
                tolerant.entry(cx.workload_of(pod)).or_default().push(pod);
            }
            // Replicas sort next to each other, and one speaks for them all.
            if pod.spec.has_empty_dir() && with_data.last().is_none_or(|last| last.metadata.controller() != Some(owner))
            {
                with_data.push(pod);
            }
        }
    }
    let keys = LazyCell::new(|| taints_to_tolerate(cx));
    found.extend(tolerant.into_iter().map(|(workload, pods)| tolerates_cordon(cx, workload, &pods, &keys)));
    let with_data: BTreeMap<ObjectRef, &Pod> = with_data.into_iter().map(|pod| (cx.workload_of(pod), pod)).collect();
    found.extend(with_data.into_iter().map(|(workload, pod)| empty_dir(workload, pod)));
}

fn force_delete(pod: &Pod) -> Fix {
    Fix::action(format!("{} --force --grace-period=0", kubectl("delete", &pod_ref(pod)))).by_hand()
}

fn forcing(cx: &CheckContext, title: String, pod: &Pod) -> Remedy {
    Remedy::new(cx, title, &pod_ref(pod), Edit::ForceDelete)
        .caution("Be sure that the machine is off. If it still runs the pod, two copies may write to one volume.")
}

fn orphaned(cx: &CheckContext, pod: &Pod, node: &Text) -> Observation {
    let title = format!("{} is bound to {node}, which no longer exists", pod_ref(pod));
    Observation::new(Id::PodOnMissingNode, Warning, cx.workload_of(pod), title)
        .evidence(format!("{} shows {} on {node}, but nothing runs it", pod_ref(pod), pod.status.phase))
        .objects([pod_ref(pod)])
        .on_node(Some(node))
        // These stay behind whenever a node is replaced, and nothing waits for them.
        .expected_during_upgrade(pod.is_daemon() || pod.is_static())
        .shared(format!("{{n}} pods are bound to {node}, which no longer exists"))
        .explains_here(POD_FAILURES)
        .fix(Fix::advice("Once the machine is known to be off, delete the pod so that its controller makes a new one."))
        .fix(force_delete(pod))
        .remedies([forcing(cx, format!("Delete the pods that are bound to {node}"), pod)])
}

fn stuck_terminating(cx: &CheckContext, pod: &Pod) -> Option<Observation> {
    // The timestamp already includes the grace period.
    let due = pod.metadata.deletion_timestamp.filter(|due| cx.lasted(Some(*due), 5 * MINUTE))?;
    let finalizers = pod.metadata.finalizers.iter().map(Text::as_str).collect::<Vec<_>>().join(", ");
    let seen = Observation::new(
        Id::StuckTerminating,
        Warning,
        cx.workload_of(pod),
        format!("{} is stuck Terminating", pod_ref(pod)),
    )
    .evidence(format!("{}{} should have gone {} ago", pod_ref(pod), on(pod.node()), cx.ago(due)))
    .evidences((!finalizers.is_empty()).then(|| format!("{} waits for finalizers: {finalizers}", pod.metadata.name)))
    .objects([pod_ref(pod)])
    .on_node(pod.node());
    Some(if cx.node_of(pod).is_some_and(nodes::is_silent) {
        let risk =
            if pod.is_controlled_by("StatefulSet") { ": otherwise two copies may write to its volume" } else { "" };
        seen.expected_during_upgrade(true)
            .fix(Fix::advice(format!(
                "Its node does not answer. Force it only once the machine is known to be off{risk}."
            )))
            .fix(force_delete(pod))
            .remedies([forcing(cx, format!("Delete {} by force", pod_ref(pod)), pod)])
    } else if !finalizers.is_empty() {
        let patch = r#"--type=merge -p '{"metadata":{"finalizers":null}}'"#;
        seen.fix(Fix::advice("Fix the controller that owns the finalizer. If that is gone for good:"))
            .fix(Fix::action(format!("{} {patch}", kubectl("patch", &pod_ref(pod)))).by_hand())
            .remedies([Remedy::new(
                cx,
                format!("Take the finalizers off {}", pod_ref(pod)),
                &pod_ref(pod),
                Edit::Patch(json!({"metadata": {"finalizers": null}})),
            )
            .caution(
                "The pod then goes, and what they were to clean up is left. Be sure that their controller is gone.",
            )])
    } else {
        seen.fix(Fix::advice(
            "The kubelet cannot stop it or unmount its volumes. Its events and the kubelet's log say why.",
        ))
        .fix(Fix::inspect(kubectl("describe", &pod_ref(pod))))
    })
}

fn tolerates_cordon(cx: &CheckContext, workload: ObjectRef, pods: &[&Pod], keys: &List<Text>) -> Observation {
    let returned = pods.iter().find(|pod| {
        let cordoned = cx.node_of(pod).filter(|node| node.is_cordoned()).and_then(|node| cx.cordoned_at(node));
        cordoned.is_some() && pod.metadata.creation_timestamp > cordoned
    });
    let on_cordoned_node = pods.iter().any(|pod| cx.node_of(pod).is_some_and(|node| node.is_cordoned()));
    // Many healthy operators tolerate everything, so at rest it is only worth knowing.
    // An add-on's is its maker's choice, and only a drain that waits for it has to mind.
    let is_by_design = pods.iter().any(|pod| cx.is_system(pod) || pod.spec.host_network);
    let matters = on_cordoned_node || (cx.target.is_some() && !is_by_design) || cx.traits().stalls_on_tolerated_cordon;
    let title = match returned {
        Some(pod) => format!("{workload} came back onto cordoned {}", pod.spec.node_name),
        None => format!("{workload} tolerates the cordon, and can return to a drained node"),
    };
    let toleration =
        pods.iter().flat_map(|pod| &pod.spec.tolerations).find(|toleration| toleration.tolerates(&Taint::cordon()));
    let what =
        toleration.filter(|toleration| !toleration.key.is_empty()).map_or("every taint", |toleration| &toleration.key);
    Observation::new(Id::ToleratesCordon, if matters { Warning } else { Info }, workload.clone(), title)
        .evidence(format!("{workload} ({}) tolerates {what}", count(pods.len(), "pod")))
        .evidences(returned.map(|pod| format!("{} is newer than the cordon", pod_ref(pod))))
        .objects(pods.iter().map(|pod| pod_ref(pod)))
        .expected_during_upgrade(true)
        .fix(Fix::advice("Have it tolerate only the taints that it needs, by key."))
        .fix(keeper::edit(cx, &workload))
        .remedies(narrowing(cx, &workload, keys))
}

fn taints_to_tolerate(cx: &CheckContext) -> List<Text> {
    /// A node has these while it starts, and a controller that makes nodes ready must not wait for them to go.
    const WHILE_STARTING: [&str; 3] = [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/network-unavailable",
        "node.cloudprovider.kubernetes.io/uninitialized",
    ];
    let taints = cx.nodes.iter().flat_map(|node| &node.spec.taints).filter(|taint| taint.effect == "NoSchedule");
    let lasting = taints.map(|taint| taint.key.clone()).filter(|key| !key.starts_with("node.kubernetes.io/"));
    let keys: BTreeSet<Text> = lasting.chain(WHILE_STARTING.map(Text::new)).collect();
    keys.into_iter().collect()
}

fn narrowing(cx: &CheckContext, workload: &ObjectRef, keys: &List<Text>) -> Option<Remedy> {
    if !matches!(workload.kind.as_str(), "Deployment" | "StatefulSet") {
        return None;
    }
    let edit = Edit::NarrowTolerations(keys.clone());
    let remedy = Remedy::new(cx, format!("Have {workload} keep off cordoned nodes"), workload, edit);
    Some(
        remedy
            .caution("Its pods are replaced. It still tolerates the taints that nodes have now, and while they start."),
    )
}

fn unmanaged(pod: &Pod) -> Observation {
    Observation::new(Id::Unmanaged, Info, pod_ref(pod), format!("{} has no controller to bring it back", pod_ref(pod)))
        .evidence(format!("{}{}", pod_ref(pod), on(pod.node())))
        .fix(Fix::advice("A drain asks before it evicts such a pod. --evict-unmanaged agrees beforehand."))
        .together()
}

fn empty_dir(workload: ObjectRef, pod: &Pod) -> Observation {
    let volumes: Vec<&str> =
        pod.spec.volumes.iter().filter(|v| v.empty_dir.is_some()).map(|v| v.name.as_str()).collect();
    Observation::new(Id::EmptyDir, Info, workload.clone(), format!("{workload} loses its emptyDir data in a drain"))
        .evidence(format!("{workload}: emptyDir {}", volumes.join(", ")))
        .fix(Fix::advice("A drain asks once for each workload. --delete-emptydir-data agrees beforehand."))
        .together()
}
