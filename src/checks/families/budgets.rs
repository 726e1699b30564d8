//! Disruption budgets that will stall a drain.

use std::collections::{BTreeMap, HashMap};

use crate::checks::Severity::*;
use crate::checks::actors::{BudgetOperator, budget_operator};
use crate::checks::context::{Context, MINUTE, is_evictable, is_in_hand, kubectl, on, pod_ref};
use crate::checks::fold::distinct;
use crate::checks::observation::{Observation, Scope};
use crate::checks::{Id, unhealthy_storage};
use crate::model::text::{count, some_of};
use crate::model::{Budget, ObjectRef, Pod, Text};

pub fn check(cx: &Context, found: &mut Vec<Observation>) {
    for namespace in distinct(cx.budgets.keys().map(|key| &key.namespace)) {
        let budgets: Vec<&Budget> = cx.budgets.in_namespace(namespace).collect();
        let mut covered: BTreeMap<&Text, Vec<&Pod>> = BTreeMap::new();
        let mut overlaps: BTreeMap<Vec<&Text>, Vec<&Pod>> = BTreeMap::new();
        let index = Index::new(&budgets);
        for pod in cx.pods.in_namespace(namespace).filter(|pod| !pod.is_finished()) {
            let names = index.covering(pod);
            names.iter().for_each(|name| covered.entry(name).or_default().push(pod));
            if names.len() > 1 && meets_budgets(pod) {
                overlaps.entry(names).or_default().push(pod);
            }
        }
        found.extend(overlaps.iter().filter_map(|(names, pods)| overlap(cx, namespace, names, pods)));
        found.extend(budgets.iter().filter_map(|budget| at_zero(cx, budget, covered.get(&budget.metadata.name)?)));
    }
}

/// A namespace's budgets under one label that each asks for, so that a pod is not tried against them all.
struct Index<'a> {
    by_label: HashMap<(&'a str, &'a str), Vec<&'a Budget>>,
    others: Vec<&'a Budget>,
}

impl<'a> Index<'a> {
    fn new(budgets: &[&'a Budget]) -> Self {
        let labels = |budget: &'a Budget| {
            let selector = budget.spec.selector.iter();
            selector
                .flat_map(|selector| selector.match_labels.iter())
                .map(|(key, value)| (key.as_str(), value.as_str()))
        };
        let mut askers: HashMap<(&str, &str), usize> = HashMap::new();
        budgets.iter().flat_map(|budget| labels(budget)).for_each(|label| *askers.entry(label).or_default() += 1);
        let mut index = Self { by_label: HashMap::new(), others: Vec::new() };
        for &budget in budgets {
            match labels(budget).min_by_key(|label| askers.get(label).copied()) {
                Some(rarest) => index.by_label.entry(rarest).or_default().push(budget),
                None => index.others.push(budget),
            }
        }
        index
    }

    fn covering(&self, pod: &Pod) -> Vec<&'a Text> {
        let labels = pod.metadata.labels.iter();
        let candidates = labels.filter_map(|(key, value)| self.by_label.get(&(key.as_str(), value.as_str()))).flatten();
        let covering = candidates.chain(&self.others).filter(|budget| budget.covers(pod));
        let mut names: Vec<&Text> = covering.map(|budget| &budget.metadata.name).collect();
        names.sort();
        names
    }
}

/// Pending, finished and terminating pods are evicted without a look at any budget.
fn meets_budgets(pod: &Pod) -> bool {
    is_evictable(pod) && pod.status.phase != "Pending"
}

/// Whether a budget with no disruptions left refuses this pod's eviction.
fn refuses(budget: &Budget, pod: &Pod) -> bool {
    let status = &budget.status;
    let lets_unready_go = match budget.spec.unhealthy_pod_eviction_policy.as_str() {
        "AlwaysAllow" => true,
        _ => status.current_healthy >= status.desired_healthy && status.desired_healthy > 0,
    };
    meets_budgets(pod) && (pod.is_ready() || !lets_unready_go)
}

fn reference(budget: &Budget) -> ObjectRef {
    ObjectRef::new("PodDisruptionBudget", &budget.metadata)
}

fn tally(budget: &Budget) -> String {
    let (spec, status) = (&budget.spec, &budget.status);
    let rule = [("minAvailable", &spec.min_available), ("maxUnavailable", &spec.max_unavailable)].into_iter().find_map(
        |(name, value)| Some(format!(" ({name} {})", Text::new(value.as_ref()?.to_string().trim_matches('"')))),
    );
    format!(
        "{}{}: {} of {} healthy, {} needed, {} may go",
        reference(budget),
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

fn overlap(cx: &Context, namespace: &Text, names: &[&Text], pods: &[&Pod]) -> Option<Observation> {
    let budgets: Vec<&Budget> = names.iter().filter_map(|name| cx.budgets.find(namespace, name)).collect();
    let is_changing_over = |budget: &&Budget| {
        budget.metadata.deletion_timestamp.is_some()
            || (budget_operator(budget).is_some() && !cx.lasted(budget.metadata.creation_timestamp, 2 * MINUTE))
    };
    let widest = reference(budgets.iter().max_by_key(|budget| budget.status.expected_pods)?);
    if budgets.iter().any(is_changing_over) {
        return None;
    }
    let title = format!("Budgets {} in {namespace} cover the same pods", some_of(names, 3));
    Some(
        Observation::new(Id::BudgetOverlap, Warning, reference(budgets.first()?), title)
            .evidence("The API server refuses to evict a pod that has more than one budget, whatever they allow")
            .evidence(format!(
                "{}: {}",
                count(pods.len(), "pod"),
                some_of(pods.iter().map(|pod| &pod.metadata.name), 3)
            ))
            .objects(budgets.iter().map(|budget| reference(budget)).chain(pods.iter().map(|pod| pod_ref(pod))))
            .fix("Narrow a selector, so that each pod has one budget.")
            .fix(kubectl("edit", &widest)),
    )
}

fn at_zero(cx: &Context, budget: &Budget, pods: &[&Pod]) -> Option<Observation> {
    let status = &budget.status;
    if status.disruptions_allowed > 0 || status.observed_generation < budget.metadata.generation {
        return None;
    }
    let held: Vec<&Pod> = pods.iter().copied().filter(|pod| refuses(budget, pod)).collect();
    let first = held.first()?;
    let subject = reference(budget);
    let never = |why: &str| {
        Observation::new(Id::BudgetNever, Warning, subject.clone(), format!("Budget {subject} {why}"))
            .evidences([tally(budget), holds(&held)])
            .objects(held.iter().map(|pod| pod_ref(pod)))
    };
    let condition = status.conditions.of_type("DisruptionAllowed");
    let allows_none = status.expected_pods > 0 && status.desired_healthy >= status.expected_pods;
    match budget_operator(budget) {
        _ if let Some(failed) = condition.filter(|condition| condition.reason == "SyncFailed") => Some(
            never("cannot be worked out, and allows no eviction")
                .evidence(format!("SyncFailed: {}", failed.message))
                .fix("Give it a whole number for minAvailable, or select only pods whose controller can be scaled.")
                .fix(kubectl("edit", &subject)),
        ),
        Some(operator) if allows_none && operator.will_release(cx, first) => Some(managed(cx, budget, operator, &held)),
        Some(operator) if allows_none => Some(
            never(&format!("will not be released: {} has no replica to take over", operator.name))
                .fix(&operator.advice)
                // The replica is away for a while whenever its node is drained.
                .with_a_run(cx.mid_run),
        ),
        None if allows_none => {
            let workload = cx.workload_of(first);
            let can_scale = matches!(workload.kind.as_str(), "Deployment" | "StatefulSet")
                && budget.spec.min_available.as_ref().is_some_and(serde_json::Value::is_number);
            let seen = never("can never allow an eviction");
            let seen = match can_scale {
                true => seen.fix("Add a replica, or let one pod go at a time.").fix(format!(
                    "{} --replicas={}",
                    kubectl("scale", &workload),
                    status.desired_healthy.saturating_add(1)
                )),
                false => seen.fix("Let one pod go at a time."),
            };
            let patch = r#"--type=merge -p '{"spec":{"minAvailable":null,"maxUnavailable":1}}'"#;
            Some(seen.fix(format!("{} {patch}", kubectl("patch", &subject))))
        }
        _ if status.current_healthy < status.expected_pods => spent(cx, budget, pods),
        _ => None,
    }
}

fn managed(cx: &Context, budget: &Budget, operator: &BudgetOperator, held: &[&Pod]) -> Observation {
    let subject = reference(budget);
    // Without the time of our own cordon, the drain's deadline is the judge.
    let overdue = held.iter().filter_map(|pod| cx.node_of(pod)).find(|node| {
        node.is_cordoned() && cx.cordoned_at(node).map_or(!is_in_hand(node), |then| cx.lasted(Some(then), 5 * MINUTE))
    });
    let name = &operator.name;
    let seen = match overdue {
        Some(node) => {
            let title = format!("{name} has not released budget {subject} on cordoned {}", node.name());
            let storage = unhealthy_storage(cx, cx.settings)
                .into_iter()
                .filter(|sick| sick.object.namespace == subject.namespace);
            Observation::new(Id::BudgetNotReleased, Warning, subject.clone(), title)
                .evidence(format!("{} has been cordoned{}", node.name(), cx.for_how_long(cx.cordoned_at(node))))
                .evidences(storage.take(3).map(|sick| sick.summary))
                .objects([ObjectRef::node(node.name())])
                .on_node(Some(node.name()))
                .with_a_run(true)
                .fix("Do not delete the budget: it may guard the last good copy of some data.")
        }
        None => Observation::new(
            Id::BudgetOperator,
            Info,
            subject.clone(),
            format!("{name} releases budget {subject} after the cordon"),
        )
        .shared(format!("{name} releases {{n}} budgets after the cordon")),
    };
    seen.evidence(tally(budget)).fix(&operator.advice)
}

fn spent(cx: &Context, budget: &Budget, pods: &[&Pod]) -> Option<Observation> {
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
    let closed_at = budget.status.conditions.of_type("DisruptionAllowed").and_then(|c| c.last_transition_time);
    let are_missing = i32::try_from(pods.len()).is_ok_and(|pods| pods < budget.status.expected_pods);
    if sick.is_empty()
        && !(unready.is_empty() && are_missing && closed_at.is_some() && cx.lasted(closed_at, 3 * MINUTE))
    {
        return None;
    }
    let subject = reference(budget);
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
    let seen =
        Observation::new(Id::BudgetSpent, Warning, subject.clone(), format!("Budget {subject} is used up by {by}"))
            .evidence(tally(budget))
            .evidences(sick.iter().take(3).map(state))
            .objects(sick.iter().map(|pod| pod_ref(pod)))
            .with_a_run(cx.mid_run && sick.iter().all(|pod| pod.node().is_none()))
            .fix("Mend the workload: no drain can move its pods until then.")
            .fix(kubectl("describe", &sick.first().map_or(subject, |pod| pod_ref(pod))));
    Some(sick.iter().fold(seen, |seen, pod| seen.explains(&[Id::WorkloadFailing], &Scope::Naming(pod_ref(pod)))))
}
