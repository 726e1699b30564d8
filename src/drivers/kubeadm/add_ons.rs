//! Hand edits to CoreDNS's Deployment and kube-proxy's DaemonSet, whose pods kubeadm writes anew.

use serde_json::Value;

/// What `kubectl rollout restart` leaves.
const RESTARTED: &str = "kubectl.kubernetes.io/restartedAt";

/// The fields of the pod template that someone other than kubeadm has set, from the object's `managedFields`.
pub fn edits(managed_fields: &str) -> Vec<String> {
    let writers: Vec<Value> = serde_json::from_str(managed_fields).unwrap_or_default();
    let mut edits = Vec::new();
    for writer in writers.iter().filter(|writer| writer["manager"] != "kubeadm") {
        let mut fields = Vec::new();
        collect("", &writer["fieldsV1"]["f:spec"]["f:template"], &mut fields);
        let by = writer["manager"].as_str().unwrap_or("someone");
        edits
            .extend(fields.iter().filter(|field| !field.ends_with(RESTARTED)).map(|field| format!("{field}, by {by}")));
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
        assert_eq!(edits(&writers.to_string()), [expected]);
    }
}
