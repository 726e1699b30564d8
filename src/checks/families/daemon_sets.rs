//! DaemonSets whose pods are out of date, and components that run twice on a node.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::POD_FAILURES;
use crate::checks::Severity::*;
use crate::checks::context::{CheckContext, kubectl, on, pod_ref};
use crate::checks::observation::{Observation, SymptomScope};
use crate::checks::{Edit, Fix, Id, Remedy, keeper};
use crate::model::text::{count, some_of};
use crate::model::{ObjectRef, Pod, PodSpec, Text, Workload, image};

const REVISION_HASH: &str = "controller-revision-hash";
/// Images that say nothing of what a pod does.
const GENERIC_IMAGES: &[&str] = &["alpine", "bash", "busybox", "debian", "pause", "ubuntu"];

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    for set in cx.daemon_sets.iter().filter(|set| set.spec.update_strategy.r#type == "OnDelete") {
        old_revision(cx, set, found);
    }
    duplicates(cx, found);
}

/// Each image of the pod that the template has changed, with the template's.
pub fn changed_images<'a>(pod: &'a PodSpec, template: &'a PodSpec) -> Vec<(&'a Text, &'a Text)> {
    pod.all_containers()
        .filter_map(|old| Some((&old.image, &template.all_containers().find(|new| new.name == old.name)?.image)))
        .filter(|(old, new)| old != new)
        .collect()
}

fn old_revision(cx: &CheckContext, set: &Workload, found: &mut Vec<Observation>) {
    let (meta, subject) = (&set.metadata, ObjectRef::new("DaemonSet", &set.metadata));
    // A rollback reuses an old revision under a new number, so the highest number counts and not the newest.
    let newest = (cx.revisions.in_namespace(&meta.namespace))
        .filter(|revision| {
            revision.metadata.controller().is_some_and(|owner| owner.kind == "DaemonSet" && owner.name == meta.name)
        })
        .max_by_key(|revision| revision.revision);
    let hash = newest.and_then(|revision| revision.metadata.labels.get(REVISION_HASH));
    let generation = meta.annotations.get("deprecated.daemonset.template.generation");
    let some_are_old = set.status.updated_number_scheduled < set.status.desired_number_scheduled;
    let mut pods = cx.pods_of(&subject);
    // Replacing one that is down costs nothing, and shows whether the new revision works.
    pods.sort_by_key(|pod| pod.is_ready());
    for pod in pods.into_iter().filter(|pod| !pod.is_terminating() && !pod.is_finished()) {
        let same = |label, current: Option<&Text>| Some(pod.metadata.labels.get(label)? == current?);
        let images = changed_images(&pod.spec, &set.spec.template.spec);
        let is_old = match (same(REVISION_HASH, hash), same("pod-template-generation", generation)) {
            (Some(true), _) | (_, Some(true)) => false,
            (Some(false), _) => true,
            (None, Some(false)) => some_are_old || !images.is_empty(),
            (None, None) => some_are_old && !images.is_empty(),
        };
        if !is_old {
            continue;
        }
        let severity = if cx.is_system(pod) && !images.is_empty() { Warning } else { Info };
        let title = format!("{}{} is of an old revision", pod_ref(pod), on(pod.node()));
        found.push(
            Observation::new(Id::OldRevision, severity, subject.clone(), title)
                .evidences(
                    images.iter().map(|(old, new)| format!("{} runs {old}; its DaemonSet has {new}", pod_ref(pod))),
                )
                .evidence("The DaemonSet's strategy is OnDelete: neither it nor a drain replaces the pod")
                .objects([pod_ref(pod)])
                .on_node(pod.node())
                .per_node(true)
                .expected_during_upgrade(true)
                .shared(format!("{subject} has {{n}} pods of an old revision"))
                .explains(POD_FAILURES, &SymptomScope::Naming(pod_ref(pod)))
                .fix(Fix::advice("Delete the old pods one at a time, and each comes back from the new revision."))
                .fix(Fix::action(kubectl("delete", &pod_ref(pod))).unless_after_a_change())
                .remedies([Remedy::replace_pod(cx, format!("Replace the old pods of {subject}"), pod)]),
        );
    }
}

/// The host-network pods of one DaemonSet, or the static pods of one program.
struct Component<'a> {
    owner: ObjectRef,
    sample: &'a Pod,
    pods: HashMap<&'a Text, &'a Pod>,
}

fn duplicates(cx: &CheckContext, found: &mut Vec<Observation>) {
    let mut components: BTreeMap<(bool, &Text, &Text), Component> = BTreeMap::new();
    for pod in cx.pods.iter().filter(|pod| pod.spec.host_network && !pod.is_terminating() && !pod.is_finished()) {
        let name = match (pod.metadata.controller(), pod.spec.containers.first()) {
            (Some(owner), _) if pod.is_daemon() => &owner.name,
            (_, Some(container)) if pod.is_static() => &container.name,
            _ => continue,
        };
        let Some(node) = pod.node() else { continue };
        let new = || Component { owner: cx.workload_of(pod), sample: pod, pods: HashMap::new() };
        components.entry((pod.is_static(), &pod.metadata.namespace, name)).or_insert_with(new).pods.insert(node, pod);
    }
    let components: Vec<Component> = components.into_values().collect();
    for (index, first) in components.iter().enumerate().filter(|(_, first)| first.sample.is_daemon()) {
        let others = components.iter().skip(index + 1);
        found.extend(
            others.filter(|second| do_one_job(first, second)).filter_map(|second| duplicate(cx, first, second)),
        );
    }
}

/// Alike both in what they are called and in what they run, and not told apart by their ports.
fn do_one_job(a: &Component, b: &Component) -> bool {
    let (first, second) = (a.sample, b.sample);
    let same_label = ["app", "k8s-app", "app.kubernetes.io/name", "name"]
        .iter()
        .any(|key| first.metadata.labels.get(key).is_some_and(|value| second.metadata.labels.is(key, value)));
    let extends = |long: &Text, short: &Text| long.starts_with(short.as_str());
    if !(same_label || extends(&a.owner.name, &b.owner.name) || extends(&b.owner.name, &a.owner.name)) {
        return false;
    }
    fn set<'a, T: Ord, I: IntoIterator<Item = T>>(
        pod: &'a Pod,
        of: impl Fn(&'a crate::model::Container) -> I,
    ) -> BTreeSet<T> {
        pod.spec.containers.iter().flat_map(of).collect()
    }
    let [names, images, ports] = [
        [first, second].map(|pod| set(pod, |container| [container.name.to_string()])),
        [first, second].map(|pod| set(pod, |container| [image::name(&container.image).to_owned()])),
        [first, second]
            .map(|pod| set(pod, |container| container.ports.iter().map(|port| port.container_port.to_string()))),
    ];
    let is_generic = images[0].iter().all(|image| GENERIC_IMAGES.contains(&image.as_str()));
    let same_program = (images[0] == images[1] && !is_generic) || names[0] == names[1];
    same_program && (ports.iter().any(BTreeSet::is_empty) || !ports[0].is_disjoint(&ports[1]))
}

fn duplicate(cx: &CheckContext, a: &Component, b: &Component) -> Option<Observation> {
    let mut shared: Vec<(&Text, [&Pod; 2])> =
        a.pods.iter().filter_map(|(node, pod)| Some((*node, [*pod, *b.pods.get(node)?]))).collect();
    shared.sort_by_key(|(node, _)| *node);
    if shared.is_empty() {
        return None;
    }
    let created = |component: &Component| cx.workload(&component.owner).and_then(|set| set.metadata.creation_timestamp);
    let describe = |component: &Component| {
        let image =
            component.sample.spec.containers.first().map(|container| container.image.clone()).unwrap_or_default();
        let age = created(component).map(|then| format!(", created {} ago", cx.ago(then))).unwrap_or_default();
        format!("{} {}: {image} on the host network{age}", component.owner.kind, component.owner)
    };
    let is_well = |component: &Component| component.pods.values().all(|pod| pod.is_ready());
    let (mut candidates, is_kept) = (vec![(a, b), (b, a)], |it: &Component| keeper::is_reconciled(cx, &it.owner));
    candidates.retain(|(it, _)| it.sample.is_daemon());
    // The older may be the only one that works, and an undone delete makes a leftover the younger.
    let likeliest = *candidates.iter().min_by_key(|(it, _)| (is_kept(it), is_well(it), created(it)))?;
    let oldest = *candidates.iter().min_by_key(|(it, _)| (is_kept(it), created(it), is_well(it)))?;
    let (leftover, _) = likeliest;
    let choices = std::iter::once(likeliest).chain(Some(oldest).filter(|(it, _)| it.owner != leftover.owner));
    // A node that has only the leftover would be left with neither.
    let choices = choices.filter(|(it, other)| it.pods.keys().all(|node| other.pods.contains_key(node)));
    let delete = choices.map(|(it, other)| {
        let ready = other.pods.values().filter(|pod| pod.is_ready()).count();
        let risk = match is_well(it) && !is_well(other) {
            true => "This deletes the only one that works, and helps only if it is what keeps the other from starting.",
            false => "Be sure that it is the one that your installer manages.",
        };
        Remedy::new(cx, format!("Delete DaemonSet {}", it.owner), &it.owner, Edit::Delete).caution(format!(
            "{} stays, with {ready} of {} pods ready. {risk}",
            other.owner,
            other.pods.len()
        ))
    });
    let seen = Observation::new(
        Id::DuplicateComponent,
        Warning,
        a.owner.clone(),
        format!("{} and {} do the same job", a.owner, b.owner),
    )
    .evidences([describe(a), describe(b)])
    .evidence(format!(
        "Both run on {}: {}",
        count(shared.len(), "node"),
        some_of(shared.iter().map(|(node, _)| node), 4)
    ))
    .objects([b.owner.clone()])
    .fix(Fix::advice(
        "Delete the one that your installer no longer manages. Check that first; it is most likely this one:",
    ))
    .fix(keeper::change(cx, &leftover.owner, kubectl("delete", &leftover.owner)).by_hand())
    .remedies(delete);
    let pods = shared.iter().flat_map(|(_, pods)| pods).filter(|pod| !pod.is_ready() || pod.restarts() > 0);
    Some(pods.fold(seen, |seen, pod| seen.explains(&[Id::SystemPodFailing], &SymptomScope::Naming(pod_ref(pod)))))
}
