//! Webhooks and aggregated APIs that the API server cannot reach.

use crate::checks::Severity::{self, *};
use crate::checks::context::{CheckContext, MINUTE, is_evictable, kubectl, pod_ref, quoted};
use crate::checks::group::distinct;
use crate::checks::observation::{Observation, SymptomScope};
use crate::checks::{Fix, Id, data, keeper};
use crate::model::{Event, Key, Kind, Labels, ObjectRef, Origin, Text, Webhook, WebhookClient};

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    let refusals: Vec<&Event> = cx.events.iter().filter(|event| is_refusal(cx, event)).collect();
    let tables = [
        (Kind::MutatingWebhookConfiguration, &cx.mutating_webhooks),
        (Kind::ValidatingWebhookConfiguration, &cx.validating_webhooks),
    ];
    for (kind, table) in tables {
        for config in table.iter() {
            let subject = ObjectRef::new(kind.name(), &config.metadata);
            let closed =
                config.webhooks.iter().filter(|hook| hook.failure_policy != "Ignore" && !hook.rules.is_empty());
            let down = closed.filter_map(|hook| {
                admission(cx, &subject, hook, &refusals)
                    .or_else(|| covers_control_plane(cx, &subject, hook))
                    .or_else(|| locks_itself_out(cx, &subject, hook))
            });
            let open = config.webhooks.iter().filter(|hook| hook.failure_policy == "Ignore");
            let down = down.chain(open.filter_map(|hook| passed_over(cx, &subject, hook)));
            let down = down.chain(config.webhooks.iter().filter_map(|hook| decides_evictions(cx, &subject, hook)));
            found.extend(down.min_by_key(|seen| std::cmp::Reverse(seen.severity)));
        }
    }
    unlisted(cx, &refusals, found);
    conversions(cx, found);
    aggregated(cx, found);
}

/// A webhook's failure to answer that is still going on, as far as an event can show.
fn is_refusal(cx: &CheckContext, event: &Event) -> bool {
    // A controller's retries back off to about a quarter of an hour.
    event.message.contains("failed calling webhook")
        && !cx.is_about_probe(event)
        && ((cx.is_recent(event, 20 * MINUTE) && victim_lacks_pods(cx, event))
            || (cx.is_recent(event, 3 * MINUTE) && event.times() > 2))
}

fn victim_lacks_pods(cx: &CheckContext, event: &Event) -> bool {
    let victim = &event.involved_object;
    match cx.workload(victim) {
        Some(controller) => super::missing_pods::shortfall(cx, &victim.kind, controller).is_some(),
        None => event.reason == "FailedCreate" && !cx.replica_sets.is_complete(),
    }
}

/// Why a Service is known to have nothing behind it.
fn dead(cx: &CheckContext, key: &Key) -> Option<String> {
    let service = cx.services.get(key);
    if service.is_some_and(|service| service.spec.r#type == "ExternalName") || *key == Key::new("default", "kubernetes")
    {
        return None;
    }
    let is_gone = service.is_none() && cx.services.is_complete();
    if !cx.ready_endpoints(key).map_or(is_gone && cx.origin != Origin::Dump, |ready| ready.is_empty()) {
        return None;
    }
    Some(format!("Service {key} {}", if is_gone { "does not exist" } else { "has no ready endpoint" }))
}

fn expired(cx: &CheckContext, client: &WebhookClient) -> Option<String> {
    let expiry = client.ca_expiry.filter(|expiry| *expiry < cx.now.read())?;
    Some(format!("Every certificate in its caBundle has expired, the last on {}", expiry.strftime("%F")))
}

const RENEW: &str =
    "Renew its CA and its serving certificate with what installed it, and see that the caBundle follows.";

/// A webhook that may be ignored refuses nothing when it fails. A mutating one then lets pods in unchanged.
fn passed_over(cx: &CheckContext, subject: &ObjectRef, hook: &Webhook) -> Option<Observation> {
    let why = expired(cx, &hook.client_config)?;
    let changes_pods = subject.kind == "MutatingWebhookConfiguration" && intercepts(hook, "", "pods", &["CREATE"]);
    let severity = if changes_pods { reach(cx, hook).0.min(Warning) } else { Info };
    Some(
        Observation::new(
            Id::WebhookDown,
            severity,
            subject.clone(),
            format!("Webhook {subject} has an expired CA, and is passed over"),
        )
        .evidence(why)
        .evidences(changes_pods.then(|| "Evicted pods will come back without what it adds to them".to_owned()))
        .fix(Fix::advice(RENEW)),
    )
}

/// The Service and the workloads that should be behind it.
fn behind(cx: &CheckContext, key: &Key) -> Vec<ObjectRef> {
    let Some(service) = cx.services.get(key) else { return Vec::new() };
    let pods = cx.pods_behind(key).into_iter();
    distinct([ObjectRef::new("Service", &service.metadata)].into_iter().chain(pods.map(|pod| cx.workload_of(pod))))
}

fn look_at(service: &Key) -> Fix {
    Fix::inspect(format!("kubectl -n {} get pods,endpointslices", quoted(&service.namespace)))
}

fn intercepts(hook: &Webhook, group: &str, resource: &str, operations: &[&str]) -> bool {
    let lists = |list: &[Text], wanted: &str| list.iter().any(|entry| *entry == wanted || *entry == "*");
    let covers = |entry: &Text| match (entry.split_once('/'), resource.split_once('/')) {
        (None, None) => *entry == "*" || *entry == resource,
        (Some(("*", "*")), _) => true,
        (Some((a, sub_a)), Some((b, sub_b))) => (a == "*" || a == b) && (sub_a == "*" || sub_a == sub_b),
        _ => false,
    };
    let scope = if resource == "nodes" { "Cluster" } else { "Namespaced" };
    hook.rules.iter().any(|rule| {
        lists(&rule.api_groups, group)
            && rule.resources.iter().any(covers)
            && operations.iter().any(|operation| lists(&rule.operations, operation))
            && (matches!(rule.scope.as_str(), "" | "*") || rule.scope == scope)
    })
}

fn selects_namespace(cx: &CheckContext, hook: &Webhook, name: &str) -> bool {
    let labels = cx.namespaces.find("", name).map(|namespace| namespace.metadata.labels.clone()).unwrap_or_default();
    let labels = labels.with("kubernetes.io/metadata.name", Some(name.into()));
    hook.namespace_selector.as_ref().is_none_or(|selector| selector.matches(&labels))
}

/// How much an outage of the webhook matters to an upgrade, and what it stops.
fn reach(cx: &CheckContext, hook: &Webhook) -> (Severity, &'static str) {
    let selects = |labels: &Labels| hook.object_selector.as_ref().is_none_or(|selector| selector.matches(labels));
    let on_pods = intercepts(hook, "", "pods", &["CREATE"]);
    let a_pod_in = |namespace: &str| {
        selects_namespace(cx, hook, namespace)
            && (selects(&Labels::default()) || cx.pods.in_namespace(namespace).any(|pod| selects(&pod.metadata.labels)))
    };
    let system = ["kube-system"].into_iter().chain(cx.settings.system_namespaces.iter().map(Text::as_str));
    let severe = if on_pods && system.into_iter().any(a_pod_in) {
        Some("new system pods")
    } else if intercepts(hook, "", "nodes", &["CREATE", "UPDATE"])
        && cx.nodes.iter().any(|node| selects(&node.metadata.labels))
    {
        Some("changes to nodes")
    } else if intercepts(hook, "coordination.k8s.io", "leases", &["UPDATE"])
        && ["kube-node-lease", "kube-system"].into_iter().any(a_pod_in)
    {
        Some("lease renewals")
    } else if intercepts(hook, "", "pods/eviction", &["CREATE"])
        && selects(&Labels::default())
        && selects_namespace(cx, hook, "default")
    {
        Some("evictions")
    } else {
        None
    };
    match severe {
        // Match conditions are CEL, and may well spare all of this.
        Some(what) => (if hook.match_conditions.is_empty() { Blocker } else { Warning }, what),
        None if !on_pods => (Warning, "the writes that it covers"),
        None => {
            let in_use = cx.namespaces.keys().map(|key| key.name.as_str()).any(a_pod_in);
            (if in_use || !cx.namespaces.is_complete() { Warning } else { Info }, "new pods where it applies")
        }
    }
}

fn admission(cx: &CheckContext, subject: &ObjectRef, hook: &Webhook, refusals: &[&Event]) -> Option<Observation> {
    let service = hook.client_config.service.as_ref();
    let expired = expired(cx, &hook.client_config);
    let no_endpoint = service.and_then(|service| dead(cx, service));
    let is_only_expired = expired.is_some() && no_endpoint.is_none();
    let cause = no_endpoint.or(expired);
    let quoted_name = format!("\"{}\"", hook.name);
    let refused: Vec<&Event> = refusals.iter().copied().filter(|event| event.message.contains(&quoted_name)).collect();
    if cause.is_none() && refused.is_empty() {
        return None;
    }
    // With endpoints and nobody left waiting, the events may be all that remains of a restart.
    let may_be_over = cause.is_none() && !refused.iter().any(|event| victim_lacks_pods(cx, event));
    let (severity, what) = reach(cx, hook);
    let severity = if may_be_over { severity.min(Warning) } else { severity };
    let advice =
        refused.first().and_then(|event| data::signature(&event.message)).map(|signature| signature.advice.as_str());
    let (state, advice) = if is_only_expired { ("has an expired CA,", Some(RENEW)) } else { ("is down", advice) };
    let seen = Observation::new(
        Id::WebhookDown,
        severity,
        subject.clone(),
        format!("Webhook {subject} {state} and blocks {what}"),
    )
    .evidence(format!("{} has failurePolicy: Fail", hook.name))
    .evidences(cause)
    .expected_during_upgrade(may_be_over)
    .evidences(refused.first().map(|event| format!("{}: {}", event.involved_object, event.message)))
    .objects(service.into_iter().flat_map(|service| behind(cx, service)))
    .objects(refused.iter().map(|event| event.involved_object.clone()))
    .fix(Fix::advice(
        advice.unwrap_or("Bring its backend back. If that was uninstalled, save and delete the configuration."),
    ));
    let victims = refused.iter().map(|event| SymptomScope::Naming(event.involved_object.clone()));
    let seen = victims.fold(seen, |seen, victim| seen.explains(&[Id::PodsMissing], &victim));
    Some(
        service
            .map(look_at)
            .into_iter()
            .fold(seen, Observation::fix)
            .fix(Fix::inspect(format!("{} -o yaml", kubectl("get", subject)))),
    )
}

/// A webhook that must admit its own pods cannot come back once a drain has taken the last of them.
fn locks_itself_out(cx: &CheckContext, subject: &ObjectRef, hook: &Webhook) -> Option<Observation> {
    let service = hook.client_config.service.as_ref().filter(|_| intercepts(hook, "", "pods", &["CREATE"]))?;
    let endpoints = cx.ready_endpoints(service)?;
    let pod = cx.pods.get(&endpoints.first()?.target_ref.as_ref()?.key()).filter(|pod| is_evictable(pod))?;
    let admits_itself = hook.match_conditions.is_empty()
        && selects_namespace(cx, hook, &service.namespace)
        && hook.object_selector.as_ref().is_none_or(|selector| selector.matches(&pod.metadata.labels));
    (admits_itself && endpoints.len() == 1).then(|| {
        Observation::new(
            Id::WebhookSelfLock,
            Info,
            subject.clone(),
            format!("Webhook {subject} can lock out its own only pod"),
        )
        .evidence(format!("{} fails closed, and must admit the replacement of {}", hook.name, pod_ref(pod)))
        .objects([pod_ref(pod)])
        .fix(Fix::advice("Give it a second replica, or leave its own namespace out with a namespaceSelector."))
    })
}

/// An API server writes to kube-system as it starts, when it may have no way yet to a webhook in a pod.
fn covers_control_plane(cx: &CheckContext, subject: &ObjectRef, hook: &Webhook) -> Option<Observation> {
    let needed = [("", "configmaps"), ("coordination.k8s.io", "leases"), ("rbac.authorization.k8s.io", "roles")];
    let covers = needed.iter().all(|(group, resource)| intercepts(hook, group, resource, &["CREATE", "UPDATE"]))
        && hook.match_conditions.is_empty()
        && selects_namespace(cx, hook, "kube-system")
        && hook.object_selector.as_ref().is_none_or(|selector| selector.matches(&Labels::default()));
    (covers && cx.target.is_some() && hook.client_config.service.is_some()).then(|| {
        let title = format!("Webhook {subject} can keep a new control plane from starting");
        Observation::new(Id::WebhookOverreach, Warning, subject.clone(), title)
            .evidence(format!("{} fails closed on the ConfigMaps, Leases and Roles of kube-system", hook.name))
            .evidence("A starting API server writes those, and may not yet reach the webhook's pods")
            .expected_during_upgrade(true)
            .fix(Fix::advice("Leave kube-system and kube-node-lease out with a namespaceSelector."))
            .fix(keeper::edit(cx, subject))
    })
}

/// Whatever its failure policy, its no is final, and no PDB shows it.
fn decides_evictions(cx: &CheckContext, subject: &ObjectRef, hook: &Webhook) -> Option<Observation> {
    let names_them = hook.rules.iter().any(|rule| rule.resources.iter().any(|it| *it == "pods/eviction"));
    (names_them && cx.target.is_some()).then(|| {
        Observation::new(
            Id::WebhookEvictions,
            Info,
            subject.clone(),
            format!("Webhook {subject} has a say in evictions"),
        )
        .evidence(format!("{} may refuse to let a pod go, and have its operator move the pod instead", hook.name))
        .fix(Fix::advice("A provider's drain may give up at a refusal. See its maker's page on node upgrades."))
    })
}

/// Events can name a webhook whose configuration was not read.
fn unlisted(cx: &CheckContext, refusals: &[&Event], found: &mut Vec<Observation>) {
    if cx.mutating_webhooks.is_complete() || cx.validating_webhooks.is_complete() {
        return;
    }
    for event in refusals {
        let name = event.message.split("failed calling webhook \"").nth(1).and_then(|rest| rest.split('"').next());
        let name = name.unwrap_or_default();
        found.push(
            Observation::general(Id::WebhookDown, Warning, name, format!("Webhook {name} is down and blocks new pods"))
                .evidence(format!("{}: {}", event.involved_object, event.message))
                .objects([event.involved_object.clone()])
                .explains(&[Id::PodsMissing], &SymptomScope::Naming(event.involved_object.clone()))
                .fix(Fix::advice("Bring its backend back, or fix its certificate.")),
        );
    }
}

fn conversions(cx: &CheckContext, found: &mut Vec<Observation>) {
    for crd in cx.crds.iter().filter(|crd| crd.spec.versions.len() > 1) {
        let conversion = crd.spec.conversion.as_ref().filter(|conversion| conversion.strategy == "Webhook");
        let Some(client) = conversion.and_then(|it| Some(&it.webhook.as_ref()?.client_config)) else { continue };
        let service = client.service.as_ref();
        let down = service.and_then(|service| dead(cx, service)).map(|why| (why, "Bring its backend back."));
        let Some((why, advice)) = down.or_else(|| Some((expired(cx, client)?, RENEW))) else { continue };
        let name = service.map_or("at a URL".to_owned(), Key::to_string);
        let subject = ObjectRef::new("CustomResourceDefinition", &crd.metadata);
        found.push(
            Observation::new(
                Id::ConversionDown,
                Warning,
                subject.clone(),
                format!("The conversion webhook of {subject} is down"),
            )
            .evidence(why)
            .objects(service.into_iter().flat_map(|service| behind(cx, service)))
            .fix(Fix::advice(format!(
                "{advice} A restarted API server or garbage collector cannot list these objects without it."
            )))
            .fix(service.map(look_at).unwrap_or_default())
            .shared(format!("The conversion webhook {name} of {{n}} CRDs is down")),
        );
    }
}

fn aggregated(cx: &CheckContext, found: &mut Vec<Observation>) {
    for api in cx.api_services.iter() {
        let (Some(service), Some(available)) = (&api.spec.service, api.status.conditions.of_type("Available")) else {
            continue;
        };
        if available.status == "True" {
            continue;
        }
        // A single metrics-server is down for a moment on every drain.
        let severity = if cx.lasted(available.last_transition_time, 2 * MINUTE) { Warning } else { Info };
        let subject = ObjectRef::new("APIService", &api.metadata);
        found.push(
            Observation::new(Id::AggregatedApi, severity, subject.clone(), format!("Aggregated API {subject} is unavailable"))
                .evidence(super::nodes::quote(cx, &subject.name, available))
                .evidences(dead(cx, service))
                .objects(behind(cx, service))
                .fix(Fix::advice("Discovery fails without it, which stops Helm and the deletion of namespaces. Bring its backend back, or delete the APIService if that was uninstalled."))
                .fix(look_at(service)),
        );
    }
}
