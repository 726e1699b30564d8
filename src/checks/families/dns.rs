//! CoreDNS's configuration, system rollouts that are stuck, and critical services with all their eggs on one node.

use std::collections::BTreeMap;

use super::POD_FAILURES;
use crate::checks::Severity::*;
use crate::checks::add_ons::{Program, Role};
use crate::checks::context::{CheckContext, MINUTE, kubectl, pod_ref};
use crate::checks::observation::{Observation, SymptomScope};
use crate::checks::{Edit, Fix, Id, Remedy, data, keeper};
use crate::model::text::count;
use crate::model::{Key, ObjectRef, Pod, Version, Workload};

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    corefile(cx, found);
    stuck_rollouts(cx, found);
    exposed_services(cx, found);
}

fn corefile(cx: &CheckContext, found: &mut Vec<Observation>) {
    let Some(config) =
        cx.config_maps.iter().find(|map| map.metadata.namespace == "kube-system" && !map.data.corefile.is_empty())
    else {
        return;
    };
    let subject = ObjectRef::new("ConfigMap", &config.metadata);
    let deployment = cx.deployments.get(&config.metadata.key());
    let image = deployment.and_then(|set| Version::of_image(&set.spec.template.spec.containers.first()?.image));
    let used =
        data::REMOVALS.corefile.iter().filter(|rule| config.data.corefile_words().any(|word| word == rule.directive));
    for rule in used {
        let is_refused = image.as_ref().is_some_and(|image| *image >= rule.coredns);
        // A CoreDNS that is new enough and has rolled out shows that the word is used in some other, harmless way.
        let rolled_out = deployment.is_some_and(|set| set.status.ready_replicas >= set.status.replicas.max(1));
        let will_be_refused = !is_refused && cx.target.is_some_and(|target| target.minor >= rule.minor);
        if !((is_refused && !rolled_out) || will_be_refused) {
            continue;
        }
        let title = format!("The Corefile uses `{}`, which CoreDNS {} dropped", rule.directive, rule.coredns);
        let seen = Observation::new(Id::Corefile, Warning, subject.clone(), title)
            .evidences(image.as_ref().map(|image| format!("CoreDNS is set to {image}")))
            .evidence(format!("Kubernetes ships {} or newer from 1.{}", rule.coredns, rule.minor))
            .fix(Fix::advice(format!("At `{}`, {}.", rule.directive, rule.fix)))
            .fix(keeper::edit(cx, &subject));
        let coredns = SymptomScope::Naming(ObjectRef::new("Deployment", &config.metadata));
        found.push(if is_refused { seen.explains(&[Id::RolloutStuck, Id::SystemPodFailing], &coredns) } else { seen });
    }
}

/// The old pods keep such a Deployment Available, until a drain takes them.
fn stuck_rollouts(cx: &CheckContext, found: &mut Vec<Observation>) {
    let mut by_deployment: BTreeMap<Key, Vec<&Workload>> = BTreeMap::new();
    for set in cx.replica_sets.iter().filter(|set| set.spec.replicas != Some(0)) {
        let namespace = &set.metadata.namespace;
        let is_system = *namespace == "kube-system"
            || set.spec.template.spec.priority_class_name.starts_with("system-")
            || cx.settings.system_namespaces.contains(namespace);
        if let Some(owner) = set.metadata.controller().filter(|owner| is_system && owner.kind == "Deployment") {
            by_deployment.entry(Key::new(namespace.clone(), owner.name.clone())).or_default().push(set);
        }
    }
    for (key, mut sets) in by_deployment {
        let revision =
            |set: &Workload| set.metadata.annotations.get("deployment.kubernetes.io/revision")?.parse::<u64>().ok();
        sets.sort_by_key(|set| (revision(set), set.metadata.creation_timestamp));
        let Some((newest, older)) = sets.split_last() else { continue };
        let newest_ref = ObjectRef::new("ReplicaSet", &newest.metadata);
        let pods = cx.pods_of(&newest_ref);
        let is_starting = |pod: &&Pod| {
            !cx.lasted(pod.metadata.creation_timestamp, 3 * MINUTE) && pod.failure(cx.now.read()).is_none()
        };
        if newest.status.ready_replicas > 0
            || pods.iter().any(|pod| pod.is_ready() || is_starting(pod))
            || (pods.is_empty() && !cx.lasted(newest.metadata.creation_timestamp, 3 * MINUTE))
            || older.iter().all(|set| set.status.ready_replicas == 0)
        {
            continue;
        }
        let subject = ObjectRef { kind: "Deployment".into(), namespace: key.namespace, name: key.name };
        let refusal = newest.status.conditions.of_type("ReplicaFailure");
        let seen = Observation::new(
            Id::RolloutStuck,
            Warning,
            subject.clone(),
            format!("{subject} has no ready pod of its new revision"),
        )
        .evidence(format!("{newest_ref} has none ready; only old pods serve, and a drain takes those"))
        .evidences(refusal.map(|condition| super::nodes::quote(cx, &newest_ref.name, condition)))
        .objects([newest_ref])
        .expected_during_upgrade(cx.mid_run() && pods.iter().all(|pod| pod.node().is_none()))
        .fix(Fix::advice("Fix what stops the new pods. If that is in their template, and not in a ConfigMap, go back:"))
        .fix(keeper::change(cx, &subject, kubectl("rollout undo", &subject)).by_hand())
        .remedies([super::pods::rolling_back(cx, &subject)]);
        let seen = seen.explains(&[Id::PodsMissing], &SymptomScope::Naming(subject));
        found
            .push(pods.iter().fold(seen, |seen, pod| seen.explains(POD_FAILURES, &SymptomScope::Naming(pod_ref(pod)))));
    }
}

fn exposed_services(cx: &CheckContext, found: &mut Vec<Observation>) {
    let mut services: BTreeMap<ObjectRef, (&str, Vec<&Pod>)> = BTreeMap::new();
    for pods in cx.pods_by_controller() {
        let Some(pod) = pods.clone().next().filter(|pod| !pod.is_daemon() && !pod.is_static()) else { continue };
        let program = Program::of_pod(cx.workload_of(pod), pod);
        if let Some((_, service)) =
            [(Role::Dns, "DNS"), (Role::Ingress, "Ingress")].into_iter().find(|(role, _)| program.has_role(*role))
        {
            services
                .entry(program.object)
                .or_insert((service, Vec::new()))
                .1
                .extend(pods.filter(|pod| pod.is_serving()));
        }
    }
    for (workload, (service, pods)) in services {
        let Some((first, node)) = pods.first().and_then(|pod| Some((pod, pod.node()?))) else { continue };
        if cx.nodes.len() < 2 || pods.iter().any(|pod| pod.node() != Some(node)) {
            continue;
        }
        let could_spread = cx.nodes.iter().any(|other| {
            other.name() != node && other.is_ready() && !other.is_cordoned() && first.spec.may_run_on(other)
        });
        let (severity, title, fix) = match pods.len() {
            1 if cx.workload(&workload).is_some_and(|it| it.spec.replicas > Some(1)) => {
                (Info, format!("{service} has one ready replica"), Fix::advice("Bring its other replicas back."))
            }
            1 => (Info, format!("{service} has one ready replica"), keeper::scale(cx, &workload, 2)),
            _ => (
                if could_spread { Warning } else { Info },
                format!("Every ready {service} replica is on {node}"),
                match could_spread {
                    true => Fix::action(kubectl("rollout restart", &workload)),
                    false => Fix::advice("No other node can take it now."),
                },
            ),
        };
        let spread = (could_spread && pods.len() > 1 && workload.kind == "Deployment").then(|| {
            Remedy::new(cx, format!("Restart {workload}, so that its pods spread"), &workload, Edit::Restart)
                .caution("The scheduler chooses again, and may choose the same node.")
        });
        found.push(
            Observation::new(Id::Unprotected, severity, workload.clone(), title)
                .remedies(spread)
                .evidence(format!("{workload}: {} on {node}, and none elsewhere", count(pods.len(), "ready pod")))
                .objects(pods.iter().map(|pod| pod_ref(pod)))
                .expected_during_upgrade(true)
                .fix(Fix::advice("Spread it over two nodes, or it is down whenever that one is."))
                .fix(fix),
        );
    }
}
