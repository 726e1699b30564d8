//! Hand edits to CoreDNS's Deployment and kube-proxy's DaemonSet, whose pods kubeadm writes anew.

use serde_json::Value;

use crate::checks::data::KUBEADM;
use crate::model::Version;

/// What `kubectl rollout restart` leaves.
const RESTARTED: &str = "kubectl.kubernetes.io/restartedAt";
pub const COREDNS_IMAGE: &str = r#"spec containers {"name":"coredns"} image"#;

/// The one registry in which this kubeadm looks for CoreDNS in a directory of its own: its default, from 1.21.
fn own_registry(kubeadm: &Version) -> Option<&'static str> {
    match (kubeadm.minor, kubeadm.patch) {
        (..=20, _) => None,
        (21, _) | (22, ..=16) | (23, ..=14) | (24, ..=8) => Some("k8s.gcr.io"),
        _ => Some("registry.k8s.io"),
    }
}

/// The image that this kubeadm gives CoreDNS, by the cluster's configuration.
pub fn coredns_image(configuration: &str, kubeadm: &Version) -> Option<String> {
    let configuration: Value = serde_saphyr::from_str(configuration).ok()?;
    let configured = |path| configuration.pointer(path)?.as_str().filter(|text| !text.is_empty());
    let repository = configured("/dns/imageRepository").or(configured("/imageRepository"))?;
    let directory = if own_registry(kubeadm) == Some(repository) { "/coredns" } else { "" };
    let tag = configured("/dns/imageTag")
        .map(str::to_owned)
        .or_else(|| Some(KUBEADM.coredns.of(kubeadm.minor)?.to_string()))?;
    Some(format!("{repository}{directory}/coredns:{tag}"))
}

/// The fields of the pod template that someone other than kubeadm has set, from the object's `managedFields`.
/// kubeadm would write the `kept` one as it is.
pub fn edits(managed_fields: &str, kept: Option<&str>) -> Vec<String> {
    let writers: Vec<Value> = serde_json::from_str(managed_fields).unwrap_or_default();
    let mut edits = Vec::new();
    for writer in writers.iter().filter(|writer| writer["manager"] != "kubeadm") {
        let mut fields = Vec::new();
        collect("", &writer["fieldsV1"]["f:spec"]["f:template"], &mut fields);
        let by = writer["manager"].as_str().unwrap_or("someone");
        fields.retain(|field| !field.ends_with(RESTARTED) && Some(field.as_str()) != kept);
        edits.extend(fields.iter().map(|field| format!("{field}, by {by}")));
    }
    edits
}

/// A key is `f:` and a field, `k:` and an item's key, or `.` for the owner itself.
fn collect(path: &str, fields: &Value, found: &mut Vec<String>) {
    for (key, below) in fields.as_object().into_iter().flatten().filter(|(key, _)| *key != ".") {
        let path = format!("{path} {}", key.split_once(':').map_or(key.as_str(), |(_, name)| name));
        if below.as_object().is_some_and(|below| below.keys().any(|key| key != ".")) {
            collect(&path, below, found);
        } else {
            found.push(path.trim_start().into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn scaling_and_restarting_are_no_edit_and_a_limit_is() {
        let by = |manager, spec| json!({"manager": manager, "fieldsV1": {"f:spec": spec}});
        let limit = json!({"f:template": {"f:spec": {"f:containers": {
            r#"k:{"name":"coredns"}"#: {"f:resources": {"f:limits": {".": {}, "f:memory": {}}}}}}}});
        let restart = json!({"f:template": {"f:metadata": {"f:annotations": {".": {}, format!("f:{RESTARTED}"): {}}}}});
        let writers = json!([
            by("kubeadm", limit.clone()),
            by("kubectl", json!({"f:replicas": {}})),
            by("kubectl-rollout", restart),
            by("kubectl-edit", limit),
        ]);
        let expected = r#"spec containers {"name":"coredns"} resources limits memory, by kubectl-edit"#;
        assert_eq!(edits(&writers.to_string(), None), [expected]);
    }

    #[test]
    fn an_image_that_kubeadm_would_write_too_is_no_edit() {
        let image = json!({"f:template": {"f:spec": {"f:containers": {r#"k:{"name":"coredns"}"#: {"f:image": {}}}}}});
        let writers = json!([{"manager": "kubectl-set", "fieldsV1": {"f:spec": image}}]).to_string();
        assert_eq!((edits(&writers, None).len(), edits(&writers, Some(COREDNS_IMAGE)).len()), (1, 0));
        for (configuration, expected) in [
            ("imageRepository: registry.k8s.io\ndns: {}", "registry.k8s.io/coredns/coredns:v1.12.1"),
            ("imageRepository: k8s.gcr.io", "k8s.gcr.io/coredns:v1.12.1"),
            ("imageRepository: mirror.test/k8s", "mirror.test/k8s/coredns:v1.12.1"),
            ("imageRepository: a.test\ndns: {imageRepository: b.test, imageTag: v1.8.4}", "b.test/coredns:v1.8.4"),
        ] {
            assert_eq!(coredns_image(configuration, &"1.34.3".parse().unwrap()).as_deref(), Some(expected));
        }
        let older = coredns_image("imageRepository: k8s.gcr.io\ndns: {imageTag: v1.8.6}", &"1.24.3".parse().unwrap());
        assert_eq!(older.as_deref(), Some("k8s.gcr.io/coredns/coredns:v1.8.6"));
    }
}
