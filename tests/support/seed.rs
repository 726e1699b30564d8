//! Writing objects straight into etcd, before the API server starts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::plural;
use super::{items, key_of, objects, text};

/// The objects of a `List` file.
pub fn read_list(path: &Path) -> Vec<Value> {
    let list: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    items(&list["items"]).to_vec()
}

/// Moves every timestamp by one amount, so that the newest is now and all ages stay as they were.
pub fn shift_to_now(objects: &mut [Value]) {
    let mut newest = None;
    objects.iter_mut().for_each(|object| each_time(object, &mut |_, time| newest = newest.max(Some(time))));
    let Some(newest) = newest else { return };
    let shift = Timestamp::now().duration_since(newest);
    for object in objects {
        each_time(object, &mut |written, time| {
            let digits = if written.contains('.') { 6 } else { 0 };
            *written = format!("{:.digits$}", time + shift);
        });
    }
}

fn each_time(value: &mut Value, visit: &mut impl FnMut(&mut String, Timestamp)) {
    match value {
        Value::String(written) => {
            if let Ok(time) = written.parse() {
                visit(written, time);
            }
        }
        Value::Array(list) => list.iter_mut().for_each(|item| each_time(item, visit)),
        Value::Object(map) => map.values_mut().for_each(|item| each_time(item, visit)),
        _ => {}
    }
}

pub(super) fn plain_http() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).build().new_agent()
}

/// Stores the objects and their namespaces. Returns definitions for the custom resources that came without one.
pub(super) fn load(etcd: &str, minor: u32, mut seeds: Vec<Value>) -> Vec<Value> {
    let namespaces: BTreeSet<String> =
        seeds.iter().filter_map(|object| object["metadata"]["namespace"].as_str().map(String::from)).collect();
    let namespace = |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}, "status": {"phase": "Active"}});
    seeds.splice(0..0, namespaces.iter().map(namespace));

    let defined: BTreeSet<String> =
        seeds.iter().filter(|object| object["kind"] == "CustomResourceDefinition").map(key_of).collect();
    let mut undefined = BTreeMap::new();
    let mut entries = BTreeMap::new();
    for mut object in seeds {
        complete(&mut object, minor);
        let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let resource = plural(kind);
        let is_custom = group.contains('.') && !group.ends_with(".k8s.io");
        let name = format!("{resource}.{group}");
        if is_custom && !defined.contains(&name) {
            let namespaced = object["metadata"]["namespace"].is_string();
            undefined.insert(name, objects::definition(api_version, kind, namespaced));
        }
        let folder = match resource.as_str() {
            _ if is_custom => format!("{group}/{resource}"),
            "customresourcedefinitions" | "apiservices" => format!("{group}/{resource}"),
            "nodes" => "minions".to_owned(),
            "services" => "services/specs".to_owned(),
            "endpoints" => "services/endpoints".to_owned(),
            "ingresses" => "ingress".to_owned(),
            _ => resource,
        };
        entries.insert(format!("/registry/{folder}/{}", key_of(&object)), object.to_string());
    }

    let agent = plain_http();
    for batch in entries.iter().collect::<Vec<_>>().chunks(100) {
        let put = |(key, value): &(&String, &String)| json!({"requestPut": {"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value)}});
        let transaction = json!({"success": batch.iter().map(put).collect::<Vec<_>>()});
        agent.post(format!("{etcd}/v3/kv/txn")).send(transaction.to_string()).unwrap();
    }
    undefined.into_values().collect()
}

/// Gives an object what the API server would have, in a version that this one knows.
fn complete(object: &mut Value, minor: u32) {
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata.remove("resourceVersion");
    metadata.entry("uid").or_insert_with(|| json!(format!("{:032x}", fastrand::u128(..))));
    metadata.entry("creationTimestamp").or_insert_with(|| json!(super::now()));
    if minor < 21 && matches!(text(&object["kind"]), "PodDisruptionBudget" | "EndpointSlice" | "CronJob") {
        let api_version = text(&object["apiVersion"]).trim_end_matches("beta1");
        object["apiVersion"] = json!(format!("{api_version}beta1"));
    }
}
