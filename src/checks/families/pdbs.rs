//! PodDisruptionBudgets that will stall a drain.

use std::collections::BTreeMap;

use super::pdb_remedies;
use crate::checks::Severity::*;
use crate::checks::context::{CheckContext, MINUTE, is_evictable, is_in_progress, kubectl, on, pod_ref};
use crate::checks::disruptors::{PdbOperator, pdb_operator};
use crate::checks::group::distinct;
use crate::checks::observation::{Observation, SymptomScope};
use crate::checks::{Fix, Id, keeper};
use crate::model::text::{count, some_of};
use crate::model::{ObjectRef, Pod, PodDisruptionBudget, Text, relief};

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    let deployments = cx.deployments.iter().map(|it| ("Deployment", &it.metadata));
    let changeable = deployments.chain(cx.pdbs.iter().map(|it| ("PodDisruptionBudget", &it.metadata)));
    let changed = changeable.filter(|(_, meta)| relief::claimant(meta).is_some());
    found.extend(changed.map(|(kind, meta)| changed_for_a_drain(ObjectRef::new(kind, meta))));

    for namespace in distinct(cx.pdbs.keys().map(|key| &key.namespace)) {
        let pdbs: Vec<&PodDisruptionBudget> = cx.pdbs.in_namespace(namespace).collect();
        let mut covered: BTreeMap<&Text, Vec<&Pod>> = BTreeMap::new();
        let mut overlaps: BTreeMap<Vec<&Text>, Vec<&Pod>> = BTreeMap::new();
        for pod in cx.pods.in_namespace(namespace).filter(|pod| !pod.is_finished()) {
            let names = cx.pdbs_covering(pod);
            names.iter().for_each(|name| covered.entry(name).or_default().push(pod));
            if names.len() > 1 && meets_pdbs(pod) {
                overlaps.entry(names).or_default().push(pod);
            }
        }
        found.extend(overlaps.iter().filter_map(|(names, pods)| overlap(cx, namespace, names, pods)));
        found.extend(pdbs.iter().filter_map(|pdb| at_zero(cx, pdb, covered.get(&pdb.metadata.name)?)));
    }
}

/// Pending, finished and terminating pods are evicted without a look at any PDB.
fn meets_pdbs(pod: &Pod) -> bool {
    is_evictable(pod) && pod.status.phase != "Pending"
}

/// Whether a PDB with no disruptions left refuses this pod's eviction.
fn refuses(pdb: &PodDisruptionBudget, pod: &Pod) -> bool {
    let status = &pdb.status;
    let lets_unready_go = match pdb.spec.unhealthy_pod_eviction_policy.as_str() {
        "AlwaysAllow" => true,
        _ => status.current_healthy >= status.desired_healthy && status.desired_healthy > 0,
    };
    meets_pdbs(pod) && (pod.is_ready() || !lets_unready_go)
}

/// Whether its limit is worked out from the size of its pods' controllers.
fn needs_a_count(pdb: &PodDisruptionBudget) -> bool {
    pdb.spec.max_unavailable.is_some() || pdb.spec.min_available.as_ref().is_some_and(serde_json::Value::is_string)
}

/// A run that was killed in a drain leaves it so.
fn changed_for_a_drain(subject: ObjectRef) -> Observation {
    let title = format!("{} {subject} is changed for a drain by upkeel", subject.kind);
    Observation::new(Id::ChangedForDrain, Info, subject, title)
        .fix(Fix::advice("Finishing or abandoning that run puts it back."))
        .fix(Fix::action("upkeel resume").by_hand())
}

fn reference(pdb: &PodDisruptionBudget) -> ObjectRef {
    ObjectRef::new("PodDisruptionBudget", &pdb.metadata)
}

fn tally(pdb: &PodDisruptionBudget) -> String {
    let (spec, status) = (&pdb.spec, &pdb.status);
    let rule = [("minAvailable", &spec.min_available), ("maxUnavailable", &spec.max_unavailable)].into_iter().find_map(
        |(name, value)| Some(format!(" ({name} {})", Text::new(value.as_ref()?.to_string().trim_matches('"')))),
    );
    format!(
        "{}{}: {} of {} healthy, {} needed, {} may go",
        reference(pdb),
        rule.unwrap_or_default(),
        status.current_healthy,
        status.expected_pods,
        status.desired_healthy,
        status.disruptions_allowed
    )
}

fn holds(pods: &[&Pod]) -> String {
    format!("It holds {}", some_of(pods.iter().map(|pod| format!("{}{}", pod.metadata.name, on(pod.node()))), 3))
}

fn overlap(cx: &CheckContext, namespace: &Text, names: &[&Text], pods: &[&Pod]) -> Option<Observation> {
    let pdbs: Vec<&PodDisruptionBudget> = names.iter().filter_map(|name| cx.pdbs.find(namespace, name)).collect();
    let is_changing_over = |pdb: &&PodDisruptionBudget| {
        pdb.metadata.deletion_timestamp.is_some()
            || (pdb_operator(pdb).is_some() && !cx.lasted(pdb.metadata.creation_timestamp, 2 * MINUTE))
    };
    let is_ours_to_edit = |pdb: &PodDisruptionBudget| !keeper::is_reconciled(cx, &reference(pdb));
    let widest = reference(pdbs.iter().max_by_key(|pdb| (is_ours_to_edit(pdb), pdb.status.expected_pods))?);
    if pdbs.iter().any(is_changing_over) {
        return None;
    }
    let title = format!("PDBs {} in {namespace} cover the same pods", some_of(names, 3));
    Some(
        Observation::new(Id::PdbOverlap, Warning, reference(pdbs.first()?), title)
            .evidence("The API server refuses to evict a pod that has more than one PDB, whatever they allow")
            .evidence(format!(
                "{}: {}",
                count(pods.len(), "pod"),
                some_of(pods.iter().map(|pod| &pod.metadata.name), 3)
            ))
            .objects(pdbs.iter().map(|pdb| reference(pdb)).chain(pods.iter().map(|pod| pod_ref(pod))))
            .fix(Fix::advice("Narrow a selector, so that each pod has one PDB."))
            .fix(keeper::edit(cx, &widest)),
    )
}

fn at_zero(cx: &CheckContext, pdb: &PodDisruptionBudget, pods: &[&Pod]) -> Option<Observation> {
    let status = &pdb.status;
    if status.disruptions_allowed > 0 || status.observed_generation < pdb.metadata.generation {
        return None;
    }
    let held: Vec<&Pod> = pods.iter().copied().filter(|pod| refuses(pdb, pod)).collect();
    let first = held.first()?;
    let subject = reference(pdb);
    let never = |why: &str| {
        Observation::new(Id::PdbNever, Warning, subject.clone(), format!("PDB {subject} {why}"))
            .evidences([tally(pdb), holds(&held)])
            .objects(held.iter().map(|pod| pod_ref(pod)))
    };
    let condition = status.conditions.of_type("DisruptionAllowed");
    let allows_none = pdb.allows_none();
    match pdb_operator(pdb) {
        _ if let Some(failed) = condition.filter(|condition| condition.reason == "SyncFailed") => Some(
            never("cannot be worked out, and allows no eviction")
                .evidence(format!("SyncFailed: {}", failed.message))
                .fix(Fix::advice(
                    "Give it a whole number for minAvailable, or select only pods whose controller can be scaled.",
                ))
                .fix(keeper::edit(cx, &subject)),
        ),
        _ if status.expected_pods == 0
            && pods.iter().all(|pod| pod.metadata.controller().is_none())
            && needs_a_count(pdb) =>
        {
            Some(
                never("cannot count pods that have no controller, and allows no eviction")
                    .fix(Fix::advice("Give it a whole number for minAvailable."))
                    .fix(keeper::edit(cx, &subject)),
            )
        }
        Some(operator) if allows_none && operator.will_release(cx, first) => Some(managed(cx, pdb, operator, &held)),
        Some(operator) if allows_none => Some(
            never(&format!("will not be released: {} has no replica to take over", operator.name))
                .fix(Fix::advice(&operator.advice))
                // The replica is away for a while whenever its node is drained.
                .expected_during_upgrade(cx.mid_run()),
        ),
        None if allows_none => {
            let workload = cx.workload_of(first);
            // More replicas do nothing for a PDB over only some of them, such as a database's primary.
            let can_scale = matches!(workload.kind.as_str(), "Deployment" | "StatefulSet")
                && cx.pods_of(&workload).iter().all(|pod| pdb.covers(pod))
                && pdb.spec.min_available.as_ref().is_some_and(serde_json::Value::is_number);
            let seen = never("can never allow an eviction");
            let seen = match can_scale {
                true => seen.fix(Fix::advice("Add a replica, or let one pod go at a time.")).fix(keeper::scale(
                    cx,
                    &workload,
                    status.desired_healthy.saturating_add(1),
                )),
                false => seen.fix(Fix::advice("Let one pod go at a time.")),
            };
            let patch = format!("--type=merge -p '{}'", pdb_remedies::loosening(cx, pdb, pods));
            let loosen = keeper::change(cx, &subject, format!("{} {patch}", kubectl("patch", &subject)));
            let scalable = Some(&workload).filter(|_| can_scale);
            Some(seen.fix(loosen.unless_after_a_change()).remedies(pdb_remedies::all(cx, pdb, scalable, pods)))
        }
        _ if status.current_healthy < status.expected_pods => spent(cx, pdb, pods),
        _ => None,
    }
}

fn managed(cx: &CheckContext, pdb: &PodDisruptionBudget, operator: &PdbOperator, held: &[&Pod]) -> Observation {
    let subject = reference(pdb);
    // Without the time of our own cordon, the drain's deadline is the judge.
    let overdue = held.iter().filter_map(|pod| cx.node_of(pod)).find(|node| {
        node.is_cordoned()
            && cx.cordoned_at(node).map_or(!is_in_progress(node), |then| cx.lasted(Some(then), 5 * MINUTE))
    });
    let name = &operator.name;
    let seen = match overdue {
        Some(node) => {
            let title = format!("{name} has not released PDB {subject} on cordoned {}", node.name());
            let storage = cx.unhealthy_storage().into_iter().filter(|sick| sick.object.namespace == subject.namespace);
            let guarded = held.iter().filter(|pod| pod.node() == Some(node.name())).map(|pod| &pod.metadata.name);
            // Longhorn calls each PDB after the one pod that it guards.
            let namesake = cx.pods.get(&subject.key()).filter(|pod| !pdb.covers(pod));
            let advice = match namesake {
                Some(_) => {
                    "It does not select the pod that it is named for, so it is a stray one, and waiting will not help."
                }
                None => "Do not delete the PDB: it may guard the last good copy of some data.",
            };
            Observation::new(Id::PdbNotReleased, Warning, subject.clone(), title)
                .evidence(format!("It holds {}", crate::model::text::some_of(guarded, 3)))
                .evidence(format!("{} has been cordoned{}", node.name(), cx.for_how_long(cx.cordoned_at(node))))
                .evidences(storage.take(3).map(|sick| sick.summary))
                .objects([ObjectRef::node(node.name())])
                .on_node(Some(node.name()))
                .expected_during_upgrade(true)
                .fix(Fix::advice(advice))
        }
        None => Observation::new(
            Id::PdbOperator,
            Info,
            subject.clone(),
            format!("{name} releases PDB {subject} after the cordon"),
        )
        .shared(format!("{name} releases {{n}} PDBs after the cordon")),
    };
    seen.evidence(tally(pdb)).fix(Fix::advice(&operator.advice))
}

fn spent(cx: &CheckContext, pdb: &PodDisruptionBudget, pods: &[&Pod]) -> Option<Observation> {
    let unready_since = |pod: &Pod| {
        let changed = pod.status.conditions.of_type("Ready").and_then(|ready| ready.last_transition_time);
        changed.or(pod.metadata.creation_timestamp)
    };
    let unready: Vec<&Pod> = pods.iter().copied().filter(|pod| !pod.is_ready() && !pod.is_terminating()).collect();
    let sick: Vec<&Pod> = unready
        .iter()
        .copied()
        .filter(|pod| pod.failure(cx.now.read()).is_some() || cx.lasted(unready_since(pod), 3 * MINUTE))
        .collect();
    let closed_at = pdb.status.conditions.of_type("DisruptionAllowed").and_then(|c| c.last_transition_time);
    let are_missing = i32::try_from(pods.len()).is_ok_and(|pods| pods < pdb.status.expected_pods);
    if sick.is_empty()
        && !(unready.is_empty() && are_missing && closed_at.is_some() && cx.lasted(closed_at, 3 * MINUTE))
    {
        return None;
    }
    let subject = reference(pdb);
    let state = |pod: &&Pod| {
        let reason = pod
            .failure(cx.now.read())
            .map(|failure| format!(": {} {}", failure.reason, failure.message))
            .unwrap_or_default();
        format!(
            "{}{} is not ready{}{}",
            pod_ref(pod),
            on(pod.node()),
            cx.for_how_long(unready_since(pod)),
            reason.trim_end()
        )
    };
    let by = if sick.is_empty() { "missing pods".into() } else { count(sick.len(), "unready pod") };
    let seen = Observation::new(Id::PdbSpent, Warning, subject.clone(), format!("PDB {subject} is used up by {by}"))
        .evidence(tally(pdb))
        .evidences(sick.iter().take(3).map(state))
        .objects(sick.iter().map(|pod| pod_ref(pod)))
        .expected_during_upgrade(cx.mid_run() && sick.iter().all(|pod| pod.node().is_none()))
        .fix(Fix::advice("Fix the workload: no drain can move its pods until then."))
        .fix(Fix::inspect(kubectl("describe", &sick.first().map_or(subject, |pod| pod_ref(pod)))));
    Some(sick.iter().fold(seen, |seen, pod| seen.explains(&[Id::WorkloadFailing], &SymptomScope::Naming(pod_ref(pod)))))
}
