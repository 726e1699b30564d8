//! Asks the API server whether it would admit a pod's replacement. Nothing is stored.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};

use super::{Admission, ApiError, ApiPath, Cluster, Permission};
use crate::model::{Key, Kind, Pod, Text};

const AT_ONCE: usize = 8;
/// Before the second and the third try, when the server is busy or between leaders.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];
/// An older server ignores the parameter or refuses it. To ignore it is to create the pod.
const DRY_RUN_SINCE: (u32, u32) = (1, 13);
const CREATE_PODS: Permission = Permission { verb: "create", group: "", resource: "pods", namespace: None, name: None };

impl Cluster {
    pub fn has_dry_runs(&self) -> bool {
        self.snapshot().api_range().is_some_and(|api| (api.oldest.major, api.oldest.minor) >= DRY_RUN_SINCE)
    }

    /// An answer for each of these pods.
    pub async fn try_replacements(&self, pods: &[Key]) -> BTreeMap<Key, Admission> {
        let answer = |pod: Key| async move {
            let mut outcome = self.try_replacement(&pod).await;
            for pause in PAUSES {
                if outcome.as_ref().is_err_and(|error| matches!(error.code(), Some(429 | 500..=503))) {
                    tokio::time::sleep(pause).await;
                    outcome = self.try_replacement(&pod).await;
                }
            }
            (pod, outcome.unwrap_or_else(|error| Admission::Unknown(error.to_string().into())))
        };
        futures::stream::iter(pods.to_vec()).map(answer).buffer_unordered(AT_ONCE).collect().await
    }

    async fn try_replacement(&self, key: &Key) -> Result<Admission, ApiError> {
        let pod = self.snapshot().pods.get(key).cloned();
        if !self.has_dry_runs() {
            return Ok(Admission::Unknown("the API server is not known to have dry runs".into()));
        }
        if !self.review_in(&CREATE_PODS, Some(&key.namespace)).await? {
            return Ok(Admission::NotPermitted);
        }
        let gone = || Admission::Unknown("the pod or its controller is gone".into());
        let Some((pod, owner)) = pod.as_ref().and_then(|pod| Some((pod, pod.metadata.controller()?))) else {
            return Ok(gone());
        };
        let Some(kind) = Kind::named(&owner.kind) else { return Ok(gone()) };
        let listed = self.get(&ApiPath::collection(kind, &key.namespace).only(&owner.name)).await?;
        let Some(controller) = listed.as_ref().and_then(|list| list["items"].get(0)) else { return Ok(gone()) };
        let path = ApiPath::collection(Kind::Pod, &key.namespace).as_dry_run();
        match self.create(&path, &replacement(pod, controller)).await {
            Ok(_) => Ok(Admission::Admitted),
            Err(error) => verdict(error),
        }
    }
}

/// The pod that the controller would ask for.
fn replacement(pod: &Pod, controller: &Value) -> Value {
    let template = &controller["spec"]["template"];
    let mut spec = template["spec"].as_object().cloned().unwrap_or_default();
    let mut volumes = template["spec"]["volumes"].as_array().cloned().unwrap_or_default();
    for claim in controller["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten() {
        let name = claim["metadata"]["name"].as_str().unwrap_or_default();
        volumes.retain(|volume| volume["name"] != name);
        let claim = json!({"claimName": format!("{name}-{}", pod.metadata.name)});
        volumes.push(json!({"name": name, "persistentVolumeClaim": claim}));
    }
    spec.insert("volumes".into(), volumes.into());
    let prefix = format!("{}-", controller["metadata"]["name"].as_str().unwrap_or_default());
    json!({
        "apiVersion": "v1", "kind": "Pod", "spec": spec,
        "metadata": {
            "generateName": prefix, "namespace": pod.metadata.namespace,
            "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
            // Policies tell a controller's pods from bare ones by this.
            "ownerReferences": Vec::from_iter(pod.metadata.controller()),
        },
    })
}

/// The API server gives these cases no reason of their own, so only its message tells them apart.
fn verdict(error: ApiError) -> Result<Admission, ApiError> {
    let ApiError::Status { code, message } = &error else { return Err(error) };
    let says = |text| message.contains(text);
    Ok(match code {
        403 if says("cannot create resource") => Admission::NotPermitted,
        403 if says("exceeded quota") => Admission::OverQuota(message.clone()),
        _ if says("does not support dry run") || says("status unknown for quota") => return Err(error),
        _ if says("webhook") || says("is forbidden") || *code == 422 => Admission::Refused(without_name(message)),
        _ => return Err(error),
    })
}

/// The server makes up a new name for each try.
fn without_name(message: &Text) -> Text {
    let reason = message.strip_prefix("pods \"").and_then(|rest| rest.split_once("\" is forbidden: "));
    reason.map_or_else(|| message.clone(), |(_, reason)| reason.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_no_from_admission_counts_as_a_refusal() {
        let of = |code, message: &str| verdict(ApiError::Status { code, message: message.into() }).ok();
        let refused = |why: &str| Some(Admission::Refused(why.into()));
        assert_eq!(of(403, r#"pods "a-x" is forbidden: violates PodSecurity"#), refused("violates PodSecurity"));
        assert_eq!(of(500, "failed calling webhook"), refused("failed calling webhook"));
        assert_eq!(of(403, r#"pods is forbidden: User "a" cannot create resource"#), Some(Admission::NotPermitted));
        for (code, message) in [
            (400, r#"admission webhook "a" does not support dry run"#),
            (403, "Forbidden"),
            (429, "too many requests"),
            (500, "etcdserver: leader changed"),
        ] {
            assert_eq!(of(code, message), None, "{message}");
        }
    }
}
