//! The merge patch that each edit comes to, given the whole object.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{Kind, ObjectRef, Snapshot, Taint, Text, Timestamp, Toleration, merge_patch};

fn template(patch: Value) -> Value {
    json!({"spec": {"template": patch}})
}

pub fn restart(now: Timestamp) -> Value {
    let now = now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    template(json!({"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": now}}}))
}

/// What a toleration of every taint did beside that stays: the keys that are given, and not being evicted.
pub fn narrow_tolerations(workload: &Value, keys: &[Text]) -> Value {
    let mut narrowed = Vec::new();
    for toleration in workload["spec"]["template"]["spec"]["tolerations"].as_array().into_iter().flatten() {
        let known = Toleration::deserialize(toleration).unwrap_or_default();
        if !known.tolerates(&Taint::cordon()) {
            narrowed.push(toleration.clone());
        } else if known.key.is_empty() {
            narrowed.extend(keys.iter().map(|key| json!({"key": key, "operator": "Exists", "effect": "NoSchedule"})));
            narrowed.extend(known.effect.is_empty().then(|| json!({"operator": "Exists", "effect": "NoExecute"})));
        }
    }
    template(json!({"spec": {"tolerations": narrowed}}))
}

/// With the field off, the API server prunes whatever a schema does not name, and refuses a version that has none.
pub fn stop_preserving_unknown_fields(crd: &Value) -> Value {
    let mut versions = crd["spec"]["versions"].clone();
    for version in versions.as_array_mut().into_iter().flatten().filter(|version| version.is_object()) {
        let mut schema = version["schema"]["openAPIV3Schema"].clone();
        merge_patch::apply(&mut schema, &json!({"type": "object"}));
        keep_unknown_fields(&mut schema);
        // The server knows this one, and refuses a schema that says more of it.
        if let Some(Value::Object(metadata)) = schema.pointer_mut("/properties/metadata") {
            metadata.remove(KEEPS_UNKNOWN);
        }
        version["schema"] = json!({"openAPIV3Schema": schema});
    }
    json!({"spec": {"preserveUnknownFields": false, "versions": versions}})
}

const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

fn keep_unknown_fields(schema: &mut Value) {
    let Value::Object(schema) = schema else { return };
    if schema.get("type").is_some_and(|it| it == "object") && !schema.contains_key("additionalProperties") {
        schema.insert(KEEPS_UNKNOWN.into(), true.into());
    }
    for (name, inner) in schema {
        match (name.as_str(), inner) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(keep_unknown_fields),
            ("items" | "additionalProperties", inner) => keep_unknown_fields(inner),
            _ => {}
        }
    }
}

/// The ReplicaSet or ControllerRevision before a workload's newest.
pub fn previous_revision(snapshot: &Snapshot, workload: &ObjectRef) -> Option<ObjectRef> {
    let namespace = &workload.namespace;
    let mut revisions: Vec<_> = if workload.kind == "Deployment" {
        let sets = snapshot.replica_sets.in_namespace(namespace).map(|set| &set.metadata);
        let number =
            |meta: &crate::model::Meta| meta.annotations.get("deployment.kubernetes.io/revision")?.parse::<i64>().ok();
        sets.filter_map(|meta| Some((number(meta)?, Kind::ReplicaSet, meta))).collect()
    } else {
        snapshot
            .revisions
            .in_namespace(namespace)
            .map(|it| (it.revision, Kind::ControllerRevision, &it.metadata))
            .collect()
    };
    revisions
        .retain(|(.., meta)| meta.controller().is_some_and(|it| it.kind == workload.kind && it.name == workload.name));
    revisions.sort_by_key(|(number, ..)| *number);
    revisions.iter().rev().nth(1).map(|(_, kind, meta)| ObjectRef::new(kind.name(), meta))
}

/// Nothing if the revision has no template, or the same one.
pub fn roll_back(workload: &Value, revision: &Value) -> Option<Value> {
    let earlier = ["/spec/template", "/data/spec/template"].into_iter().find_map(|place| revision.pointer(place));
    let mut earlier = earlier.filter(|it| it["spec"]["containers"].get(0).is_some())?.clone();
    merge_patch::apply(&mut earlier, &json!({"$patch": null, "metadata": {"labels": {"pod-template-hash": null}}}));
    merge_patch::between(&workload["spec"]["template"], &earlier).map(template)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrowed_tolerations_cover_no_cordon_and_keep_the_rest() {
        let timed = json!({"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60});
        let all =
            json!([{"operator": "Exists"}, timed, {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]);
        let patch = narrow_tolerations(&template(json!({"spec": {"tolerations": all}})), &["role".into()]);
        let role = json!({"key": "role", "operator": "Exists", "effect": "NoSchedule"});
        let kept = json!([role, {"operator": "Exists", "effect": "NoExecute"}, timed]);
        assert_eq!(patch, template(json!({"spec": {"tolerations": kept}})));
    }
}
