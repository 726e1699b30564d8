//! Calls about single objects: the run's writes, and the reads that must not come from a cache.

use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::api::ApiRequest;
use super::error::{not_kubernetes, refusal};
use super::path::ApiPath;
use super::{ApiError, Cluster, Eviction, Permission};
use crate::model::{Key, Kind, Mark, Node, Text};

/// Kubelets and controllers write to a node too, but not this often.
pub(super) const TRIES_AFTER_CONFLICT: usize = 8;
/// So many conflicts in a row mean that a write takes longer than the node stays unchanged.
const STARVED_AFTER: usize = 2;
const ANY_NAMESPACE: &str = "any-namespace-at-all";

impl Cluster {
    /// The `renewTime` of the node's Lease as written, to be compared only with an earlier value.
    pub async fn node_heartbeat(&self, node: &str) -> Result<Option<Text>, ApiError> {
        let path = ApiPath::collection(Kind::Lease, "kube-node-lease").join(node);
        Ok(self.get(&path).await?.and_then(|lease| lease["spec"]["renewTime"].as_str().map(Text::new)))
    }

    pub async fn missing_permissions(&self, permissions: &[Permission]) -> Result<Vec<Permission>, ApiError> {
        let allowed = futures::future::try_join_all(permissions.iter().map(|permission| self.may(permission))).await?;
        Ok(permissions.iter().zip(allowed).filter(|(_, allowed)| !allowed).map(|(permission, _)| *permission).collect())
    }

    /// Teleport allows "in every namespace" to a role that has the permission in any one. So one over pods is also asked
    /// for in a namespace that no role would name.
    async fn may(&self, permission: &Permission) -> Result<bool, ApiError> {
        let is_over_all_pods = permission.namespace.is_none() && permission.resource.starts_with("pods");
        Ok(self.review_in(permission, permission.namespace).await?
            && (!is_over_all_pods || self.review_in(permission, Some(ANY_NAMESPACE)).await?))
    }

    pub(super) async fn review_in(&self, permission: &Permission, namespace: Option<&str>) -> Result<bool, ApiError> {
        let (resource, subresource) = permission.resource.split_once('/').unwrap_or((permission.resource, ""));
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": {
                "verb": permission.verb, "group": permission.group, "resource": resource, "subresource": subresource,
                "namespace": namespace, "name": permission.name,
            }},
        });
        let path = ApiPath::of_resource("authorization.k8s.io", "v1", "selfsubjectaccessreviews", "");
        let answer = self.create(&path, &review).await?;
        Ok(answer["status"]["allowed"] == true)
    }

    pub async fn evict(&self, pod: &Key, uid: &str) -> Eviction {
        // With no apiVersion in the body, a server takes it for whichever version of `policy` it serves.
        let eviction = json!({
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let call = ApiRequest::write(Method::POST, ApiPath::pod(pod).join("eviction"), &eviction);
        let outcome = match self.api.send(&call, call.deadline()).await {
            Ok(answer) => eviction_outcome(answer.status, &answer.whole().await.unwrap_or_default()),
            Err(error) => Eviction::Failed(error),
        };
        match outcome {
            Eviction::Failed(error) => Eviction::Failed(call.explain(error)),
            outcome => outcome,
        }
    }

    /// Reads the node afresh and applies [`Mark::patch`], again after a conflict. A node that is gone is no error.
    pub async fn set_mark(&self, node: &str, mark: Mark, run: Option<&Text>) -> Result<(), ApiError> {
        let path = ApiPath::node(node);
        let mut tries = 0;
        loop {
            let Some(found) = self.get(&path).await? else { return Ok(()) };
            let found: Node = serde_json::from_value(found).map_err(|_| not_kubernetes())?;
            let Some(mut patch) = mark.patch(&found, run) else { return Ok(()) };
            // The taints are written as a whole list, which without the version could drop another's.
            if tries >= STARVED_AFTER
                && mark != Mark::Avoid
                && let Some(metadata) = patch["metadata"].as_object_mut()
            {
                metadata.remove("resourceVersion");
                metadata.insert("uid".into(), json!(found.metadata.uid));
            }
            match self.merge_patch(&path, &patch).await {
                Err(error) if error.code() == Some(409) && tries < TRIES_AFTER_CONFLICT => tries += 1,
                Err(error) if error.code() != Some(404) => return Err(error),
                _ => return Ok(()),
            }
        }
    }

    /// `None` for a 404.
    pub async fn get(&self, path: &ApiPath) -> Result<Option<Value>, ApiError> {
        unless_absent(self.api.json(&ApiRequest::get(path)).await)
    }

    pub async fn create(&self, path: &ApiPath, body: &Value) -> Result<Value, ApiError> {
        self.api.json(&ApiRequest::write(Method::POST, path, body)).await
    }

    pub async fn replace(&self, path: &ApiPath, body: &Value) -> Result<Value, ApiError> {
        self.api.json(&ApiRequest::write(Method::PUT, path, body)).await
    }

    pub async fn merge_patch(&self, path: &ApiPath, patch: &Value) -> Result<Value, ApiError> {
        self.api.json(&ApiRequest::write(Method::PATCH, path, patch)).await
    }

    /// A 404 is no error. `options` is a `DeleteOptions`, for preconditions.
    pub async fn delete(&self, path: &ApiPath, options: &Value) -> Result<(), ApiError> {
        let options = if options.is_null() { &json!({}) } else { options };
        unless_absent(self.api.json(&ApiRequest::write(Method::DELETE, path, options)).await).map(drop)
    }
}

fn unless_absent(outcome: Result<Value, ApiError>) -> Result<Option<Value>, ApiError> {
    match outcome {
        Err(error) if error.code() == Some(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The API server gives these cases no reason or cause of their own, so only its message tells them apart.
fn eviction_outcome(status: StatusCode, body: &str) -> Eviction {
    let answer: Value = serde_json::from_str(body).unwrap_or_default();
    let message = answer["message"].as_str().unwrap_or_default();
    let mut causes = answer["details"]["causes"].as_array().into_iter().flatten();
    let pdb = causes.find(|cause| cause["reason"] == "DisruptionBudget").and_then(|cause| cause["message"].as_str());
    match (status.as_u16(), pdb) {
        (200..300, _) => Eviction::Accepted,
        // A proxy's 404 says nothing of the pod, and a conflict may also be over the PDB's own status.
        (404, _) if answer["kind"] == "Status" => Eviction::Gone,
        (409, _) if message.contains("UID") => Eviction::Gone,
        (_, Some(cause)) => Eviction::RefusedByPdb(Text::redacted(cause)),
        (429, None) if message.contains("disruption budget") => Eviction::RefusedByPdb(Text::redacted(message)),
        (500, _) if message.contains("more than one PodDisruptionBudget") => Eviction::Never(Text::redacted(message)),
        _ => Eviction::Failed(refusal(status, body)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_pod_counts_as_leaving_only_on_the_api_servers_own_word(
            code in prop::sample::select(vec![200, 201, 403, 404, 409, 429, 500, 503]),
            message in "not found|the UID differs|the object has been modified|disruption budget",
            from_a_proxy: bool,
        ) {
            let status = json!({"kind": "Status", "message": message}).to_string();
            let body = if from_a_proxy { format!("<html>{message}</html>") } else { status };
            let outcome = eviction_outcome(StatusCode::from_u16(code).unwrap(), &body);
            let is_gone = !from_a_proxy && (code == 404 || (code == 409 && message == "the UID differs"));
            prop_assert_eq!((outcome == Eviction::Accepted, outcome == Eviction::Gone), (code < 300, is_gone));
            prop_assert!(!format!("{outcome:?}").contains("html"), "a page is quoted");
        }
    }
}
