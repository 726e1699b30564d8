//! JSON merge patches (RFC 7386).

use serde_json::{Map, Value};

/// `None` if nothing differs. A `null` and a missing field mean the same.
pub fn between(old: &Value, new: &Value) -> Option<Value> {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return (old != new).then(|| new.clone());
    };
    let changed = new
        .iter()
        .filter_map(|(key, value)| Some((key.clone(), between(old.get(key).unwrap_or(&Value::Null), value)?)));
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    Some(changed.chain(removed).collect::<Map<_, _>>()).filter(|patch| !patch.is_empty()).map(Value::Object)
}

pub fn apply(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else {
        *target = patch.clone();
        return;
    };
    if !target.is_object() {
        *target = Map::new().into();
    }
    let Value::Object(fields) = target else { return };
    for (key, change) in changes {
        if change.is_null() {
            fields.remove(key);
        } else {
            apply(fields.entry(key).or_insert(Value::Null), change);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn value() -> impl Strategy<Value = Value> {
        (0..3).prop_map(Value::from).prop_recursive(3, 16, 3, |inner| {
            prop_oneof![
                proptest::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                proptest::collection::btree_map("[a-c]", inner, 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #[test]
        fn a_patch_leads_from_the_old_to_the_new(mut old in value(), new in value()) {
            if let Some(patch) = between(&old, &new) {
                apply(&mut old, &patch);
            }
            prop_assert_eq!(old, new);
        }
    }
}
