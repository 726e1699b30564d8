//! What every object has: names, owners and conditions.

use std::fmt;

use serde::de;
use serde::{Deserialize, Deserializer, Serialize};

use super::arguments::node_args_outline;
use crate::model::text::{deserialize_redacted, deserialize_with};
use crate::model::{Labels, List, Text, Timestamp, kured};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Annotations can hold anything, secrets included, so only those that we read are kept. Each is a prefix.
const KEPT_ANNOTATIONS: &[&str] = &[
    "argocd.argoproj.io/tracking-id",
    "batch.kubernetes.io/job-index-failure-count",
    "cluster-autoscaler.kubernetes.io/",
    "cluster.x-k8s.io/machine",
    "container.apparmor.security.beta.kubernetes.io/",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "k3s.io/external-ip",
    "k3s.io/internal-ip",
    "karpenter.sh/do-not-",
    "kops.k8s.io/needs-update",
    "kubeadm.alpha.kubernetes.io/cri-socket",
    "kubeadm.kubernetes.io/",
    "kubernetes.io/config.mirror",
    "meta.helm.sh/release-name",
    "pv.kubernetes.io/migrated-to",
    "rke.cattle.io/external-ip",
    "rke.cattle.io/internal-ip",
    "rke2.io/external-ip",
    "rke2.io/internal-ip",
    "upkeel.io/",
    "weave.works/kured-",
];

/// The field managers of GitOps, which may leave no other sign than a common label. No others are kept.
const RECONCILERS: [(&str, &str); 4] = [
    ("argocd-controller", "Argo CD"),
    ("argocd-application-controller", "Argo CD"),
    ("kustomize-controller", "Flux"),
    ("helm-controller", "Flux"),
];

api_structs! {
    Meta {
        name: Text,
        namespace: Text,
        uid: Text,
        resource_version: Text,
        generation: i64,
        creation_timestamp: Option<Timestamp>,
        deletion_timestamp: Option<Timestamp>,
        labels: Labels,
        #[serde(deserialize_with = "kept_annotations")]
        annotations: Labels,
        owner_references: List<Owner>,
        finalizers: List<Text>,
        #[serde(deserialize_with = "reconcilers")]
        managed_fields: List<FieldManager>,
    }

    FieldManager {
        manager: Text,
    }

    Owner {
        api_version: Text,
        kind: Text,
        name: Text,
        uid: Text,
        controller: Option<bool>,
    }

    Condition {
        r#type: Text,
        status: Text,
        reason: Text,
        #[serde(deserialize_with = "deserialize_redacted")]
        message: Text,
        last_transition_time: Option<Timestamp>,
    }

    /// An object of which only the name, labels and owner matter.
    MetadataOnly {
        metadata: Meta,
    }

    /// All that is kept of a stored manifest.
    Manifest {
        api_version: Text,
        kind: Text,
    }
}

impl FieldManager {
    pub fn reconciler(&self) -> Option<&'static str> {
        RECONCILERS.iter().find(|(manager, _)| self.manager == *manager).map(|(_, name)| *name)
    }
}

fn reconcilers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<List<FieldManager>, D::Error> {
    let all = Option::<Vec<FieldManager>>::deserialize(deserializer)?;
    Ok(all.into_iter().flatten().filter(|it| it.reconciler().is_some()).collect())
}

impl Meta {
    pub fn key(&self) -> Key {
        Key { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }

    /// The API version and kind that `kubectl apply` last sent.
    pub fn last_applied(&self) -> Option<Manifest> {
        serde_json::from_str(self.annotations.get(LAST_APPLIED)?).ok()
    }
}

impl List<Condition> {
    pub fn of_type(&self, r#type: &str) -> Option<&Condition> {
        self.iter().find(|condition| condition.r#type == r#type)
    }

    pub fn is_true(&self, r#type: &str) -> bool {
        self.of_type(r#type).is_some_and(|condition| condition.status == "True")
    }
}

/// An annotation's value, if that is kured's lock, which may have any name. No other value is copied.
struct IfLock(Option<Text>);

impl<'de> Deserialize<'de> for IfLock {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text =
            deserialize_with(deserializer, |raw| if kured::is_lock(raw) { Text::new(raw) } else { Text::default() })?;
        Ok(Self(Some(text).filter(|text| kured::is_lock(text))))
    }
}

fn kept_annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    struct Kept;
    impl<'de> de::Visitor<'de> for Kept {
        type Value = Labels;
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map")
        }
        fn visit_unit<E>(self) -> Result<Labels, E> {
            Ok(Labels::default())
        }
        fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Labels, A::Error> {
            let mut kept = Vec::new();
            while let Some(key) = map.next_key::<Text>()? {
                if key == LAST_APPLIED {
                    let manifest = serde_json::from_str::<Manifest>(&map.next_value::<String>()?);
                    kept.extend(manifest.and_then(|m| serde_json::to_string(&m)).map(|json| (key, json.into())));
                } else if key.ends_with(".io/node-args") {
                    kept.push((key, node_args_outline(&map.next_value::<String>()?)));
                } else if KEPT_ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix)) {
                    kept.push((key, map.next_value()?));
                } else if let IfLock(Some(lock)) = map.next_value()? {
                    kept.push((key, lock));
                }
            }
            Ok(kept.into_iter().collect())
        }
    }
    deserializer.deserialize_any(Kept)
}

/// An object's name within its kind. The namespace is empty for a cluster-wide one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub namespace: Text,
    pub name: Text,
}

impl Key {
    pub fn new(namespace: impl Into<Text>, name: impl Into<Text>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.pad(&self.name) } else { f.pad(&format!("{}/{}", self.namespace, self.name)) }
    }
}

/// An object of any kind, by name. It prints as `namespace/name`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ObjectRef {
    pub kind: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub namespace: Text,
    pub name: Text,
}

impl ObjectRef {
    pub fn new(kind: impl Into<Text>, meta: &Meta) -> Self {
        Self { kind: kind.into(), namespace: meta.namespace.clone(), name: meta.name.clone() }
    }

    pub fn node(name: &Text) -> Self {
        Self { kind: "Node".into(), namespace: Text::default(), name: name.clone() }
    }

    pub fn key(&self) -> Key {
        Key { namespace: self.namespace.clone(), name: self.name.clone() }
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn annotations_are_cut_down_to_what_is_read() {
        let meta: Meta = serde_json::from_value(json!({"annotations": {
            LAST_APPLIED: r#"{"apiVersion":"policy/v1beta1","kind":"X","data":{"password":"hunter2"}}"#,
            "k3s.io/node-args": r#"["server","--token","hunter2","--datastore-endpoint=mysql://a:hunter2@db"]"#,
            "team/note": "hunter2",
        }}))
        .unwrap();
        let stored = serde_json::to_string(&meta).unwrap();
        assert!(!stored.contains("hunter2"), "{stored}");
        assert_eq!(meta.last_applied().unwrap().api_version, "policy/v1beta1");
        assert_eq!(serde_json::from_str::<Meta>(&stored).unwrap(), meta);
    }

    proptest! {
        #[test]
        fn a_nodes_arguments_keep_its_role_and_the_names_of_its_flags(
            role in "server|agent",
            flags in prop::collection::vec(("--[a-z]{1,5}", "server|[A-Z:=/\"]{1,8}", any::<bool>()), 0..5),
        ) {
            let (mut given, mut names) = (vec![role.clone()], vec![role]);
            for (name, value, joined) in flags {
                given.extend(if joined { vec![format!("{name}={value}")] } else { vec![name.clone(), value] });
                names.push(name);
            }
            let kept = node_args_outline(&json!(given).to_string());
            prop_assert_eq!(kept.as_str(), json!(names).to_string());
            prop_assert_eq!(node_args_outline(&kept), kept);
        }

        #[test]
        fn an_annotation_is_kept_only_if_its_key_begins_as_a_known_one(
            known in prop::sample::select(KEPT_ANNOTATIONS),
            (before, after) in ("(x|team/)?", "[a-z-]{0,4}"),
        ) {
            let key = format!("{before}{known}{after}");
            let meta: Meta = serde_json::from_value(json!({"annotations": {&key: "value"}})).unwrap();
            prop_assert_eq!(meta.annotations.is(&key, "value"), before.is_empty());
            prop_assert_eq!(serde_json::from_value::<Meta>(json!(meta)).unwrap(), meta);
        }
    }
}
