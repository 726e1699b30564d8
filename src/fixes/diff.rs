//! What a write changes in an object, as lines of YAML.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use crate::model::credentials::redact;
use crate::model::{LAST_APPLIED, Text, merge_patch};

/// The object without what the server and its controllers keep up.
pub fn authored(object: &Value) -> Value {
    let mut object = object.clone();
    if object.is_object() {
        let annotations =
            json!({"deprecated.daemonset.template.generation": null, "deployment.kubernetes.io/revision": null});
        let metadata = json!({"uid": null, "resourceVersion": null, "generation": null, "creationTimestamp": null,
            "managedFields": null, "selfLink": null, "annotations": annotations});
        merge_patch::apply(&mut object, &json!({"status": null, "metadata": metadata}));
        if object["metadata"]["annotations"] == json!({}) {
            merge_patch::apply(&mut object, &json!({"metadata": {"annotations": null}}));
        }
    }
    object
}

/// A variable's name tells whether its value is a secret. The digest shows that it changes, and no more.
fn mask(value: &mut Value, key: &RandomState) {
    match value {
        Value::Object(fields) => {
            fields.remove(LAST_APPLIED);
            if let (Some(Value::String(name)), Some(Value::String(text))) = (fields.get("name"), fields.get("value")) {
                let assignment = format!("{name}={text}");
                if redact(&assignment) != assignment {
                    fields.insert("value".into(), json!(format!("masked-{:04x}", key.hash_one(&assignment) as u16)));
                }
            }
            fields.values_mut().for_each(|field| mask(field, key));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, key)),
        _ => {}
    }
}

/// A list's item stands deeper than its key, and the item's fields deeper still.
fn depth(line: &str) -> usize {
    let text = line.trim_start();
    line.len() - text.len() + usize::from(text.starts_with("- "))
}

/// Each line starts with `+`, `-` or a space. The unchanged ones are the keys above a change.
pub fn lines(before: &Value, after: &Value) -> Vec<Text> {
    let key = RandomState::new();
    let [before, after] = [before, after].map(|object| {
        let mut object = object.clone();
        mask(&mut object, &key);
        let object = authored(&object);
        if object.is_null() {
            String::new()
        } else {
            serde_saphyr::to_string(&object).unwrap_or_else(|_| format!("{object:#}"))
        }
    });
    let diff = TextDiff::from_lines(&before, &after);
    let all = Vec::from_iter(diff.iter_all_changes().map(|change| (change.tag(), change.value())));
    let (mut shown, mut above) = (BTreeSet::new(), Vec::<(usize, usize)>::new());
    for (index, (tag, line)) in all.iter().enumerate() {
        above.retain(|(_, outer)| *outer < depth(line));
        above.push((index, depth(line)));
        if *tag != ChangeTag::Equal {
            shown.extend(above.iter().map(|(index, _)| *index));
        }
    }
    shown
        .into_iter()
        .filter_map(|index| all.get(index))
        .map(|(tag, line)| Text::redacted(format!("{tag} {line}")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn daemon_set(image: &str, password: &str, version: &str) -> Value {
        let env = json!([{"name": "DB_PASSWORD", "value": password}, {"name": "MODE", "value": "fast"}]);
        json!({"metadata": {"name": "a", "resourceVersion": version, "annotations": {LAST_APPLIED: password}},
            "spec": {"paused": false, "containers": [{"env": env, "image": image}]}, "status": {"ready": version}})
    }

    #[test]
    fn a_change_is_shown_under_its_keys_and_nothing_else_is() {
        let shown = lines(&daemon_set("a:1", "hunter2", "1"), &daemon_set("a:2", "hunter2", "2"))
            .iter()
            .map(|line| line.replace([' ', '"'], ""))
            .collect::<Vec<_>>();
        assert_eq!(shown, ["spec:", "containers:", "-env:", "-image:a:1", "+image:a:2"]);
    }

    #[test]
    fn a_secret_is_seen_to_change_and_is_not_shown() {
        let before = daemon_set("a:1", "hunter2", "1");
        for after in [daemon_set("a:1", "swordfish", "1"), Value::Null] {
            let shown = format!("{:?}", lines(&before, &after));
            assert!(shown.contains("masked-") && !shown.contains("hunter2") && !shown.contains("swordfish"), "{shown}");
        }
    }
}
