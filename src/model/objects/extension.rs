//! What extends the API server: CRDs, webhooks, aggregated APIs and custom resources.

use super::certificates::last_expiry;
use super::{Condition, Key, Meta, Selector, Toleration};
use crate::model::{Labels, List, Text, Timestamp};

/// On the Jobs and pods of a system-upgrade-controller Plan, with its name as the value.
pub const PLAN_LABEL: &str = "upgrade.cattle.io/plan";

api_structs! {
    CustomResourceDefinition {
        metadata: Meta,
        spec: CrdSpec,
        status: CrdStatus,
    }

    CrdSpec {
        group: Text,
        names: CrdNames,
        preserve_unknown_fields: bool,
        versions: List<CrdVersion>,
        conversion: Option<Conversion>,
    }

    CrdNames {
        kind: Text,
        plural: Text,
    }

    CrdVersion {
        name: Text,
        served: bool,
        storage: bool,
    }

    Conversion {
        strategy: Text,
        webhook: Option<Webhook>,
    }

    CrdStatus {
        stored_versions: List<Text>,
        conditions: List<Condition>,
    }

    WebhookConfiguration {
        metadata: Meta,
        webhooks: List<Webhook>,
    }

    Webhook {
        name: Text,
        failure_policy: Text,
        client_config: WebhookClient,
        rules: List<WebhookRule>,
        namespace_selector: Option<Selector>,
        object_selector: Option<Selector>,
        match_conditions: List<MatchCondition>,
    }

    WebhookClient {
        /// Absent when the webhook is called by URL.
        service: Option<Key>,
        #[serde(rename = "caBundle", deserialize_with = "last_expiry")]
        ca_expiry: Option<Timestamp>,
    }

    WebhookRule {
        api_groups: List<Text>,
        operations: List<Text>,
        resources: List<Text>,
        scope: Text,
    }

    MatchCondition {
        name: Text,
    }

    ApiService {
        metadata: Meta,
        spec: WebhookClient,
        status: ConditionsOnly,
    }

    ConditionsOnly {
        conditions: List<Condition>,
    }

    /// A system-upgrade-controller Plan.
    UpgradePlan {
        metadata: Meta,
        spec: UpgradePlanSpec,
        status: UpgradePlanStatus,
    }

    UpgradePlanSpec {
        concurrency: Option<u32>,
        version: Text,
        #[serde(deserialize_with = "crate::model::text::deserialize_redacted")]
        channel: Text,
        node_selector: Option<Selector>,
        service_account_name: Text,
        tolerations: List<Toleration>,
        prepare: Option<UpgradeContainer>,
        upgrade: Option<UpgradeContainer>,
    }

    UpgradeContainer {
        image: Text,
        #[serde(deserialize_with = "prepare_args")]
        args: List<Text>,
    }

    UpgradePlanStatus {
        latest_version: Text,
        latest_hash: Text,
        applying: List<Text>,
        conditions: List<Condition>,
    }

    /// An object of a kind that a data file or the config names. Only the fields that they ask for are kept.
    Custom {
        metadata: Meta,
        /// By path, as in `status.robustness` or `status.conditions[Ready].status`. One that ends in `.*` gives a
        /// map's keys, with spaces between them.
        fields: Labels,
    }
}

/// Keeps `prepare SERVER_PLAN`, by which one Plan waits for another. Other arguments may hold anything.
fn prepare_args<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<List<Text>, D::Error> {
    let args: List<Text> = serde::Deserialize::deserialize(deserializer)?;
    Ok(if args.first().is_some_and(|first| *first == "prepare") {
        args.iter().take(2).cloned().collect()
    } else {
        List::default()
    })
}

/// A kind to watch as [`Custom`] objects, wherever the cluster has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CustomKind {
    /// `plural.group`, as in `volumes.longhorn.io`.
    pub resource: Text,
    pub fields: Vec<Text>,
    /// Set where only the objects of this name are wanted.
    pub name: Option<&'static str>,
}

impl CustomKind {
    pub fn new(resource: &str, fields: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { resource: resource.into(), fields: fields.into_iter().map(Text::new).collect(), name: None }
    }
}

impl Custom {
    /// Empty if the object lacks it.
    pub fn field(&self, path: &str) -> &str {
        self.fields.get(path).map_or("", Text::as_str)
    }

    pub fn extract(object: &serde_json::Value, paths: &[Text]) -> serde_json::Result<Self> {
        let metadata = serde::Deserialize::deserialize(&object["metadata"])?;
        let fields = paths.iter().filter_map(|path| Some((path.clone(), field(object, path)?))).collect();
        Ok(Self { metadata, fields })
    }
}

fn field(object: &serde_json::Value, path: &str) -> Option<Text> {
    let (path, keys) = path.strip_suffix(".*").map_or((path, false), |path| (path, true));
    // A condition's type may hold dots.
    let mut in_brackets = false;
    let mut parts = path.split(|c| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        c == '.' && !in_brackets
    });
    let value = parts.try_fold(object, |value, part| match part.strip_suffix(']').and_then(|p| p.split_once('[')) {
        Some((list, r#type)) => value.get(list)?.as_array()?.iter().find(|entry| entry["type"] == r#type),
        None => value.get(part),
    })?;
    match value {
        serde_json::Value::Object(map) if keys => Some(Vec::from_iter(map.keys().map(String::as_str)).join(" ").into()),
        serde_json::Value::String(text) => Some(Text::redacted(text)),
        serde_json::Value::Number(_) | serde_json::Value::Bool(_) => Some(value.to_string().into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    proptest! {
        #[test]
        fn a_path_leads_to_what_was_put_there(
            steps in prop::collection::vec(("[a-c]{1,4}", prop::option::of("[A-Z][a-z./]{0,8}")), 0..4),
            value: i32,
        ) {
            let (mut object, mut path) = (json!({"end": value}), "end".to_owned());
            for (name, r#type) in steps {
                (object, path) = match r#type {
                    None => (json!({&name: object}), format!("{name}.{path}")),
                    Some(wanted) => {
                        object["type"] = json!(wanted);
                        (json!({&name: [{"type": "other", "end": "no"}, object]}), format!("{name}[{wanted}].{path}"))
                    }
                };
            }
            prop_assert_eq!(field(&object, &path), Some(value.to_string().into()));
            prop_assert_eq!(field(&object, &format!("{path}.further")), None);
        }

        #[test]
        fn of_a_plans_arguments_only_the_plan_that_it_waits_for_is_kept(
            args in prop::collection::vec("prepare|[a-z]{1,4}", 0..4),
        ) {
            let kept = prepare_args(json!(args)).unwrap();
            let most = if args.first().is_some_and(|first| first == "prepare") { 2 } else { 0 };
            prop_assert!(kept.iter().map(Text::as_str).eq(args.iter().take(most)));
        }
    }
}
