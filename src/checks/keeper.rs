//! Who else writes an object, and would undo an edit of it. Advice that is put back a minute later is wrong advice.

use super::Fix;
use super::add_ons::{Program, Role};
use super::context::{CheckContext, kubectl};
use super::disruptors::pdb_operator;
use crate::model::{FieldManager, Key, Kind, Meta, ObjectRef};

/// Where distributions keep what they bundle.
const BUNDLE_NAMESPACES: [&str; 6] =
    ["kube-system", "calico-system", "tigera-operator", "ingress-nginx", "gatekeeper-system", "aks-istio-system"];

enum Keeper {
    /// It puts the object back by itself. The change belongs in this place.
    Reconciler { name: String, place: String },
    /// It does so at the release's next upgrade.
    Helm { release: String },
}

fn keeper(cx: &CheckContext, object: &ObjectRef, meta: &Meta) -> Option<Keeper> {
    let reconciler = |name: &str, place: &str| Some(Keeper::Reconciler { name: name.into(), place: place.into() });
    let (labels, annotations, distribution) = (&meta.labels, &meta.annotations, cx.traits().name);
    let pdb = (object.kind == "PodDisruptionBudget").then(|| cx.pdbs.get(&object.key())).flatten();
    let is_helms = labels.is("app.kubernetes.io/managed-by", "Helm");
    match meta.owner_references.first() {
        Some(owner) => reconciler("Its operator", &format!("{} {}", owner.kind, owner.name)),
        _ if let Some(operator) = pdb.and_then(pdb_operator) => reconciler(&operator.name, "its own settings"),
        _ if labels.is("application", "spilo") => reconciler(
            "The Postgres operator",
            "its config, or switch the primary over to another node before each drain",
        ),
        _ if labels.is("addonmanager.kubernetes.io/mode", "Reconcile") => {
            reconciler(distribution, "the cluster's settings")
        }
        _ if labels.has("addon.kops.k8s.io/name") => reconciler("kOps", "the cluster's spec, with `kops edit cluster`"),
        _ if labels.has("objectset.rio.cattle.io/hash") && meta.namespace == "kube-system" => {
            reconciler(distribution, "a copy of its manifest of your own, with the packaged one disabled")
        }
        _ if labels.has("objectset.rio.cattle.io/hash") || labels.has("rancher-managed") => {
            reconciler("Rancher", "Rancher")
        }
        _ if let Some(name) = labels.get("helm.toolkit.fluxcd.io/name") => {
            reconciler("Flux", &format!("the values of HelmRelease {name}"))
        }
        _ if let Some(name) = labels.get("kustomize.toolkit.fluxcd.io/name") => {
            reconciler("Flux", &format!("the source of Kustomization {name}"))
        }
        _ if let Some(id) =
            labels.get("argocd.argoproj.io/instance").or(annotations.get("argocd.argoproj.io/tracking-id")) =>
        {
            reconciler("Argo CD", &format!("the source of Application {}", id.split(':').next().unwrap_or(id)))
        }
        _ if let Some(name) = meta.managed_fields.iter().find_map(FieldManager::reconciler) => {
            reconciler(name, "its source")
        }
        _ if is_helms && cx.traits().flavor.is_some() && meta.name.starts_with("rke2-") => {
            reconciler(distribution, "a HelmChartConfig")
        }
        _ if let Some(name) = annotations.get("meta.helm.sh/release-name") => {
            Some(Keeper::Helm { release: format!("release {name}") })
        }
        _ => is_helms.then(|| Keeper::Helm { release: "its release".into() }),
    }
}

fn keeper_of(cx: &CheckContext, object: &ObjectRef) -> Option<Keeper> {
    keeper(cx, object, cx.meta(Kind::named(&object.kind)?, &object.key())?)
}

pub fn is_reconciled(cx: &CheckContext, object: &ObjectRef) -> bool {
    matches!(keeper_of(cx, object), Some(Keeper::Reconciler { .. }))
}

/// That an edit of the object will be reverted, and where to make it.
pub fn warning(cx: &CheckContext, object: &ObjectRef) -> Option<String> {
    Some(match keeper_of(cx, object)? {
        Keeper::Reconciler { name, place } => format!("{name} will revert a change to {object}. Make it in {place}."),
        Keeper::Helm { release } => {
            format!(
                "Helm will revert a change to {object} at its next upgrade. Make it in the values of {release} too."
            )
        }
    })
}

/// The command that changes the object or, if that would be undone, where to make the change.
pub fn change(cx: &CheckContext, object: &ObjectRef, command: String) -> Fix {
    match keeper_of(cx, object) {
        Some(Keeper::Reconciler { name, place }) => {
            Fix::advice(format!("{name} would undo an edit of {object}. Make the change in {place}."))
        }
        Some(Keeper::Helm { release }) => {
            Fix::action(command) + Fix::advice(format!("Change the values of {release} too, or Helm will put it back."))
        }
        None => Fix::action(command),
    }
}

pub fn edit(cx: &CheckContext, object: &ObjectRef) -> Fix {
    change(cx, object, kubectl("edit", object))
}

/// What sets a workload's size.
enum Sizer {
    Autoscaler(ObjectRef),
    DnsAutoscaler(Key),
}

fn sizer(cx: &CheckContext, workload: &ObjectRef) -> Option<Sizer> {
    let is_for_dns = |meta: &&Meta| meta.name.contains("dns") && meta.name.ends_with("autoscaler");
    let mut beside = cx.deployments.in_namespace(&workload.namespace).map(|deployment| &deployment.metadata);
    match cx.autoscaler_of(workload) {
        Some(autoscaler) => Some(Sizer::Autoscaler(ObjectRef::new("HorizontalPodAutoscaler", autoscaler))),
        None if workload.name.contains("dns") => beside.find(is_for_dns).map(|meta| Sizer::DnsAutoscaler(meta.key())),
        None => None,
    }
}

/// Whether a change of its replicas would last.
pub fn can_scale(cx: &CheckContext, workload: &ObjectRef) -> bool {
    sizer(cx, workload).is_none() && !is_reconciled(cx, workload)
}

pub fn scale(cx: &CheckContext, workload: &ObjectRef, replicas: i32) -> Fix {
    match sizer(cx, workload) {
        Some(Sizer::Autoscaler(autoscaler)) => {
            let mut limits = serde_json::json!({"spec": {"minReplicas": replicas}});
            if cx.autoscalers.get(&autoscaler.key()).is_some_and(|it| (1..replicas).contains(&it.spec.max_replicas)) {
                limits["spec"]["maxReplicas"] = replicas.into();
            }
            let patch = format!("{} --type=merge -p '{limits}'", kubectl("patch", &autoscaler));
            Fix::advice(format!("Its autoscaler sets its size, so raise that one's minimum to {replicas}."))
                + change(cx, &autoscaler, patch)
        }
        Some(Sizer::DnsAutoscaler(key)) => {
            Fix::advice(format!("{key} sets its size, so raise `min` in that one's ConfigMap."))
        }
        None => change(cx, workload, format!("{} --replicas={replicas}", kubectl("scale", workload))),
    }
}

/// Whether the distribution's upgrade moves this add-on.
pub fn is_bundled(cx: &CheckContext, program: &Program, image: &str, role: Option<Role>) -> bool {
    let (traits, labels, namespace) = (cx.traits(), &program.metadata.labels, program.object.namespace.as_str());
    labels.has("addon.kops.k8s.io/name")
        || (labels.has("addonmanager.kubernetes.io/mode") && traits.provider_managed)
        || (namespace.starts_with("openshift-") && traits.provider_managed)
        || (namespace == "kube-system" && role == Some(Role::Dns) && traits.bundles_dns)
        || (BUNDLE_NAMESPACES.contains(&namespace) && traits.bundled_images.iter().any(|part| image.contains(part)))
}
