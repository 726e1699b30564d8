//! Writing objects straight into etcd.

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

pub fn plain_http() -> ureq::Agent {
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
    for object in seeds.iter().filter(|object| is_custom(object)) {
        let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let name = format!("{}.{}", plural(kind), group(object));
        if !defined.contains(&name) {
            let namespaced = object["metadata"]["namespace"].is_string();
            undefined.insert(name, objects::definition(api_version, kind, namespaced));
        }
    }
    put(etcd, minor, seeds);
    undefined.into_values().collect()
}

/// Stores objects as they come, so that a large cluster is never in memory whole.
pub(super) fn put(etcd: &str, minor: u32, objects: impl IntoIterator<Item = Value>) {
    let request = |mut object| {
        complete(&mut object, minor);
        let (key, value) = (place(&object), BASE64_STANDARD.encode(object.to_string()));
        (key.clone(), json!({"requestPut": {"key": key, "value": value}}))
    };
    transact(etcd, objects.into_iter().map(request));
}

pub(super) fn delete(etcd: &str, objects: impl IntoIterator<Item = Value>) {
    let keys = objects.into_iter().map(|object| place(&object));
    transact(etcd, keys.map(|key| (key.clone(), json!({"requestDeleteRange": {"key": key}}))));
}

fn transact(etcd: &str, mut requests: impl Iterator<Item = (String, Value)>) {
    let agent = plain_http();
    loop {
        // A transaction may name a key only once.
        let batch: BTreeMap<String, Value> = requests.by_ref().take(100).collect();
        if batch.is_empty() {
            return;
        }
        let transaction = json!({"success": batch.into_values().collect::<Vec<_>>()});
        let answer = agent.post(format!("{etcd}/v3/kv/txn")).send(transaction.to_string()).unwrap();
        answer.into_body().read_to_vec().unwrap();
    }
}

fn group(object: &Value) -> &str {
    text(&object["apiVersion"]).split_once('/').map_or("", |(group, _)| group)
}

pub fn is_custom(object: &Value) -> bool {
    group(object).contains('.') && !group(object).ends_with(".k8s.io")
}

/// An object's key in etcd, in base64.
fn place(object: &Value) -> String {
    let resource = plural(text(&object["kind"]));
    let directory = match resource.as_str() {
        _ if is_custom(object) => format!("{}/{resource}", group(object)),
        "customresourcedefinitions" | "apiservices" => format!("{}/{resource}", group(object)),
        "nodes" => "minions".to_owned(),
        "services" => "services/specs".to_owned(),
        "endpoints" => "services/endpoints".to_owned(),
        "ingresses" => "ingress".to_owned(),
        _ => resource,
    };
    BASE64_STANDARD.encode(format!("/registry/{directory}/{}", key_of(object)))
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
