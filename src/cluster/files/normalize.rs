//! Tells what an object from a file is, and brings old and loose forms into today's.

use jiff::SignedDuration;
use serde_json::Value;

use crate::model::{Kind, Timestamp};

/// Fields that say when something happened. Others, such as a certificate's expiry, may lie ahead.
const PAST_TIMES: &[&str] = &[
    "creationTimestamp",
    "completionTime",
    "eventTime",
    "finishedAt",
    "lastHeartbeatTime",
    "lastObservedTime",
    "lastProbeTime",
    "lastScheduleTime",
    "lastTimestamp",
    "lastTransitionTime",
    "lastUpdateTime",
    "renewTime",
    "startTime",
    "startedAt",
    "time",
    "timeAdded",
];

/// Fields that only one kind has, the most telling first.
const SIGNS: &[(&str, Kind)] = &[
    ("/status/nodeInfo", Kind::Node),
    ("/spec/containers", Kind::Pod),
    ("/involvedObject", Kind::Event),
    ("/status/disruptionsAllowed", Kind::PodDisruptionBudget),
    ("/status/desiredNumberScheduled", Kind::DaemonSet),
    ("/spec/serviceName", Kind::StatefulSet),
    ("/spec/strategy", Kind::Deployment),
    ("/spec/backoffLimit", Kind::Job),
    ("/spec/jobTemplate", Kind::CronJob),
    ("/spec/clusterIP", Kind::Service),
    ("/spec/persistentVolumeReclaimPolicy", Kind::PersistentVolume),
    ("/spec/names/plural", Kind::CustomResourceDefinition),
    ("/addressType", Kind::EndpointSlice),
    ("/subsets", Kind::Endpoints),
];

/// kubectl's and troubleshoot's, for the kinds that people save under them.
const SHORT_NAMES: [(&str, Kind); 14] = [
    ("crd", Kind::CustomResourceDefinition),
    ("csr", Kind::CertificateSigningRequest),
    ("ds", Kind::DaemonSet),
    ("hpa", Kind::HorizontalPodAutoscaler),
    ("ingress", Kind::Ingress),
    ("ns", Kind::Namespace),
    ("pdb", Kind::PodDisruptionBudget),
    ("pv", Kind::PersistentVolume),
    ("pvc", Kind::PersistentVolumeClaim),
    ("quota", Kind::ResourceQuota),
    ("resourcequota", Kind::ResourceQuota),
    ("rs", Kind::ReplicaSet),
    ("sts", Kind::StatefulSet),
    ("svc", Kind::Service),
];

/// The first of the signs, which are the kinds that come in their hundred thousands, are beyond doubt.
const SURE_SIGNS: usize = 3;

/// Whether an item can do without its list's `kind`.
pub fn tells_its_kind(item: &Value) -> bool {
    item["kind"].as_str().is_some_and(|kind| !kind.is_empty())
        || SIGNS.iter().take(SURE_SIGNS).any(|(field, _)| item.pointer(field).is_some())
}

/// The kind of an object that does not name it: by its link, its fields, or else that of its file.
pub fn guess_kind(object: &Value, of_file: Option<Kind>) -> Option<Kind> {
    if let Some(link) = object["metadata"]["selfLink"].as_str() {
        return by_plural(link.rsplit('/').nth(1)?);
    }
    let signed = SIGNS.iter().find(|(field, _)| object.pointer(field).is_some()).map(|(_, kind)| *kind);
    signed.or(of_file)
}

pub fn kind_in_name(file_name: &str) -> Option<Kind> {
    let name = file_name.to_lowercase();
    kind_called(name.split('.').next()?).or_else(|| name.split(['-', '_', '.']).find_map(by_plural))
}

/// By its plural, or by a short name with or without an `s`.
pub fn kind_called(word: &str) -> Option<Kind> {
    let short = SHORT_NAMES.iter().find(|(short, _)| matches!(word.strip_prefix(short), Some("" | "s")));
    by_plural(word).or(short.map(|(_, kind)| *kind))
}

fn by_plural(plural: &str) -> Option<Kind> {
    Kind::ALL.iter().copied().find(|kind| kind.resource().plural == plural)
}

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Other projects have kinds named `Node` and `Service` too.
pub fn is_ours(kind: Kind, api_version: &str) -> bool {
    let group = group_of(api_version);
    api_version.is_empty()
        || group == kind.resource().group
        || (group == "extensions" && matches!(kind.resource().group, "apps" | "networking.k8s.io"))
        || (group == "events.k8s.io" && kind == Kind::Event)
}

/// A number or a boolean that a tool has put in quotes. A field of text takes it back letter for letter.
fn unquoted(text: &str) -> Option<Value> {
    let number = text.parse::<i64>().ok().filter(|number| number.to_string() == text);
    number.map(Value::from).or_else(|| text.parse::<bool>().ok().map(Value::from))
}

/// Drops nulls, which mean "not set", unquotes numbers, and notes the newest time on the way.
pub fn tidy(value: &mut Value, newest: &mut Option<Timestamp>) {
    match value {
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(|item| tidy(item, newest));
        }
        Value::Object(fields) => {
            let time = |value: &Value| value.as_str()?.parse::<Timestamp>().ok();
            let is_condition = fields.contains_key("type");
            fields.retain(|name, field| {
                match (name.as_str(), &*field) {
                    ("labels" | "annotations" | "data", _) => {}
                    // YAML reads an unquoted `True` as a boolean.
                    ("status", Value::Bool(on)) if is_condition => *field = (if *on { "True" } else { "False" }).into(),
                    (name, Value::String(_)) if PAST_TIMES.contains(&name) => *newest = time(field).max(*newest),
                    (_, Value::String(text)) => {
                        if let Some(plain) = unquoted(text) {
                            *field = plain;
                        }
                    }
                    _ => tidy(field, newest),
                }
                !field.is_null()
            });
            // A deletion's time is when its grace period will end.
            let grace = fields.get("deletionGracePeriodSeconds").and_then(Value::as_i64);
            let deleted = fields.get("deletionTimestamp").and_then(time).zip(grace);
            *newest = deleted.and_then(|(end, s)| end.checked_sub(SignedDuration::from_secs(s)).ok()).max(*newest);
        }
        // Some tools write every number with a point.
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < 1e15) {
                *number = (whole as i64).into();
            }
        }
        _ => {}
    }
}

/// What Rancher's bundles have in the place of each empty string.
pub const EMPTY_IN_RANCHERS: &str = "null";

pub fn restore_empty_strings(value: &mut Value) {
    match value {
        Value::String(text) if text == EMPTY_IN_RANCHERS => text.clear(),
        Value::Array(items) => items.iter_mut().for_each(restore_empty_strings),
        Value::Object(fields) => fields.values_mut().for_each(restore_empty_strings),
        _ => {}
    }
}

pub fn to_current_form(kind: Kind, object: &mut Value) {
    let mut rename = |parent: &str, old: &str, new: &str| {
        if let Some(Value::Object(fields)) = object.pointer_mut(parent)
            && let Some(value) = fields.get(old).cloned()
        {
            fields.entry(new).or_insert(value);
        }
    };
    match kind {
        Kind::Event => {
            rename("", "regarding", "involvedObject");
            rename("", "note", "message");
            rename("", "deprecatedCount", "count");
            rename("", "deprecatedFirstTimestamp", "firstTimestamp");
            rename("", "deprecatedLastTimestamp", "lastTimestamp");
        }
        Kind::Node => rename("/status", "capacity", "allocatable"),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_kind_is_known_by_its_link_its_files_name_and_its_own_group(
            kind in prop::sample::select(Kind::ALL),
            (before, after) in ("(all-|prod_)?", r"(-2024|\.k8s)?"),
        ) {
            let resource = kind.resource();
            let linked = serde_json::json!({"metadata": {"selfLink": format!("/api/v1/namespaces/pods/{}/nodes", resource.plural)}});
            prop_assert_eq!(guess_kind(&linked, Some(Kind::Service)), Some(kind));
            prop_assert_eq!(kind_in_name(&format!("{before}{}{after}", resource.plural.to_uppercase())), Some(kind));
            let own_version = [resource.group, "v1"].join("/");
            prop_assert!(is_ours(kind, own_version.trim_start_matches('/')));
            prop_assert!(!is_ours(kind, "longhorn.io/v1"));
        }
    }
}
