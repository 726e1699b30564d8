//! APIs that a hop removes and that something still uses. Stored objects survive a removal; clients and manifests
//! break.

use std::collections::BTreeMap;

use super::coverage::unread;
use crate::checks::Severity::*;
use crate::checks::context::CheckContext;
use crate::checks::group::distinct;
use crate::checks::observation::Observation;
use crate::checks::{Fix, Id, data};
use crate::model::text::some_of;
use crate::model::{DeprecatedCall, Kind, ObjectRef};

/// The kinds whose last-applied annotation is looked at.
const APPLIED_KINDS: &[Kind] = &[
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::DaemonSet,
    Kind::CronJob,
    Kind::Ingress,
    Kind::HorizontalPodAutoscaler,
    Kind::PodDisruptionBudget,
    Kind::PodSecurityPolicy,
    Kind::FlowSchema,
    Kind::CSIDriver,
    Kind::CustomResourceDefinition,
    Kind::MutatingWebhookConfiguration,
    Kind::ValidatingWebhookConfiguration,
    Kind::APIService,
];

/// Who uses one API version, by source.
#[derive(Default)]
struct Uses {
    instead: Vec<&'static str>,
    called: Vec<String>,
    applied: Vec<ObjectRef>,
    /// Objects of a kind that goes altogether.
    existing: Vec<ObjectRef>,
    released: Vec<(ObjectRef, String)>,
}

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    let Some(target) = cx.target else { return };
    let Some(present) = cx.present_minor() else { return };
    let mut uses: BTreeMap<(u32, String), Uses> = BTreeMap::new();
    fn entry<'a>(uses: &'a mut BTreeMap<(u32, String), Uses>, api: &'static data::RemovedApi) -> &'a mut Uses {
        let entry = uses.entry((api.minor, api.api_version.clone())).or_default();
        entry.instead.push(&api.instead);
        entry
    }
    for call in cx.deprecated_calls.value.iter().filter(|call| !is_our_own(cx, call)) {
        let api_version = format!("{}/{}", call.group, call.version);
        let announced = call.removed_release.strip_prefix("1.").and_then(|minor| minor.parse().ok());
        let users = match (data::removed_api(&api_version, &call.resource), announced) {
            (Some(api), _) if cx.crosses(present, api.minor) => entry(&mut uses, api),
            (None, Some(minor)) if cx.crosses(present, minor) => uses.entry((minor, api_version)).or_default(),
            _ => continue,
        };
        users.called.push(call.resource.to_string());
    }
    for kind in APPLIED_KINDS {
        for (meta, manifest) in cx.metas(*kind).filter_map(|meta| Some((meta, meta.last_applied()?))) {
            if let Some(api) =
                data::removed_api(&manifest.api_version, kind.name()).filter(|api| cx.crosses(present, api.minor))
            {
                entry(&mut uses, api).applied.push(ObjectRef::new(kind.name(), meta));
            }
        }
    }
    if let Some(api) =
        data::removed_api("policy/v1beta1", "PodSecurityPolicy").filter(|api| cx.crosses(present, api.minor))
    {
        // EKS keeps a policy of its own that allows everything.
        for policy in cx.security_policies.iter().filter(|policy| policy.metadata.name != "eks.privileged") {
            entry(&mut uses, api).existing.push(ObjectRef::new("PodSecurityPolicy", &policy.metadata));
        }
    }
    for release in &cx.helm_releases.value {
        let name =
            ObjectRef { kind: "HelmRelease".into(), namespace: release.namespace.clone(), name: release.name.clone() };
        for object in &release.objects {
            if let Some(api) =
                data::removed_api(&object.api_version, &object.kind).filter(|api| cx.crosses(present, api.minor))
            {
                entry(&mut uses, api).released.push((name.clone(), format!("{} {}", object.kind, object.name)));
            }
        }
    }
    found.extend(uses.into_iter().map(|((minor, api_version), uses)| removed(minor, &api_version, uses)));
    if data::REMOVALS.api.iter().any(|api| cx.crosses(present, api.minor)) {
        let unchecked = format!("removed APIs on the way to {target}");
        found.extend(unread(&cx.deprecated_calls.state, "the deprecated-API metric", "get /metrics", &unchecked));
        // The shipped roles leave Secrets out on purpose.
        let helm = unread(&cx.helm_releases.state, "Helm's releases", "list secrets", &unchecked);
        found.extend(helm.map(|seen| Observation { severity: Info, ..seen }));
    }
}

/// Where a kind has no newer version, upkeel's own watch sets the metric.
fn is_our_own(cx: &CheckContext, call: &DeprecatedCall) -> bool {
    call.resource == "podsecuritypolicies"
        || cx.present_minor().is_some_and(|minor| minor < 21)
            && matches!(call.resource.as_str(), "poddisruptionbudgets" | "cronjobs")
}

fn removed(minor: u32, api_version: &str, uses: Uses) -> Observation {
    let Uses { instead, called, applied, existing, released } = uses;
    let title = format!("{api_version} is in use, and is removed in 1.{minor}");
    // A manifest breaks at its next use, and a client at once.
    let is_kubernetes_own = |resource: &String| api_version == "extensions/v1beta1" && resource == "ingresses";
    let severity = if called.iter().all(is_kubernetes_own) { Warning } else { Blocker };
    let mut seen = Observation::general(Id::RemovedApi, severity, format!("{api_version}@1.{minor}"), title)
        .expected_during_upgrade(true);
    if !called.is_empty() {
        seen = seen
            .evidence(format!("API server metric: something asked for {}", some_of(distinct(&called), 6)))
            .evidence("The metric names no client, counts scanners too, and covers one API server since its last start")
            .fix(Fix::advice("The audit log names each client, under the annotation k8s.io/removed-release. Waive this once none is left."));
    }
    if called.iter().any(is_kubernetes_own) {
        seen = seen.evidence("The controller manager's garbage collector asks for it on every cluster");
    }
    if !applied.is_empty() {
        let named = applied.iter().map(|object| format!("{} {object}", object.kind));
        seen = seen
            .evidence(format!("Last applied with it: {}", some_of(named, 6)))
            .evidence("The annotation shows only client-side kubectl apply, and only on the kinds that upkeel reads");
    }
    if !existing.is_empty() {
        seen = seen.evidence(format!("PodSecurityPolicies that will stop being enforced: {}", some_of(&existing, 6)));
    }
    if !released.is_empty() {
        let named = released.iter().map(|(release, object)| format!("{release} ({object})"));
        seen = seen.evidence(format!("Helm releases: {}", some_of(named, 6))).evidence(
            "Helm cannot upgrade a release that records a removed API. Charts rendered outside Helm are not seen",
        );
    }
    let instead = if instead.is_empty() { "its successor".into() } else { distinct(instead).join(" or ") };
    seen.objects(applied)
        .objects(existing)
        .objects(released.into_iter().map(|(release, _)| release))
        .fix(Fix::advice(format!("Move the manifests, charts and clients to {instead} before the hop to 1.{minor}.")))
}
