//! kured's reboot lock: an annotation on its DaemonSet, in one of two shapes.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Text, Timestamp, Workload};

pub const LOCK: &str = "weave.works/kured-node-lock";
/// It gives the annotation another name.
pub const LOCK_FLAG: &str = "--lock-annotation";
/// What the lock was before we took it, to be put back.
const PREVIOUS: &str = "upkeel.io/kured-lock";
const HOLDER_PREFIX: &str = "upkeel-";
/// With `--concurrency` above one, kured counts entries. This many leave it no room at any sane setting.
const ENTRIES: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum KuredLock {
    Free,
    Ours,
    HeldBy(Text),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotation {
    #[serde(rename = "nodeID")]
    node: Text,
    created: Option<Timestamp>,
    /// In nanoseconds; zero for ever.
    #[serde(rename = "TTL")]
    ttl: i64,
    locks: Option<Vec<Annotation>>,
}

/// Whether an annotation of any name has the shape of a lock.
pub fn is_lock(value: &str) -> bool {
    value.starts_with('{') && (value.contains(r#""nodeID""#) || value.contains(r#""maxOwners""#))
}

fn lock_name(daemon_set: &Workload) -> &str {
    let flags = daemon_set.spec.template.spec.containers.iter().flat_map(|container| container.flags());
    flags.filter(|(flag, name)| *flag == LOCK_FLAG && !name.is_empty()).last().map_or(LOCK, |(_, name)| name)
}

/// Who holds the lock now. One that cannot be read is still somebody's.
pub fn holders(daemon_set: &Workload, now: Timestamp) -> Vec<Text> {
    let Some(text) = daemon_set.metadata.annotations.get(lock_name(daemon_set)) else { return Vec::new() };
    let Ok(lock) = serde_json::from_str::<Annotation>(text) else { return vec!["someone".into()] };
    let expired = |entry: &Annotation| {
        entry.ttl > 0 && entry.created.is_some_and(|created| now.duration_since(created).as_nanos() >= entry.ttl.into())
    };
    let entries = std::iter::once(&lock).chain(lock.locks.iter().flatten());
    entries.filter(|entry| !entry.node.is_empty() && !expired(entry)).map(|entry| entry.node.clone()).collect()
}

impl KuredLock {
    pub fn of(daemon_set: &Workload, now: Timestamp) -> Self {
        match holders(daemon_set, now).into_iter().next() {
            None => Self::Free,
            Some(holder) if holder.starts_with(HOLDER_PREFIX) && is_marked(daemon_set) => Self::Ours,
            Some(holder) => Self::HeldBy(holder),
        }
    }
}

/// Whether anything of ours is on the DaemonSet, also after someone has removed or taken the lock itself.
pub fn is_marked(daemon_set: &Workload) -> bool {
    daemon_set.metadata.annotations.has(PREVIOUS)
}

/// The id of the run whose name is on the lock.
pub fn claimant(daemon_set: &Workload, now: Timestamp) -> Option<Text> {
    let holders = holders(daemon_set, now);
    holders.first()?.strip_prefix(HOLDER_PREFIX).filter(|_| is_marked(daemon_set)).map(Text::new)
}

/// The merge patch that takes a free lock for `run`, or gives ours back for `None`.
pub fn patch(daemon_set: &Workload, run: Option<&Text>, now: Timestamp) -> Option<Value> {
    let (annotations, name) = (&daemon_set.metadata.annotations, lock_name(daemon_set));
    let change = match (KuredLock::of(daemon_set, now), run) {
        (KuredLock::Free, Some(run)) => {
            let holder = format!("{HOLDER_PREFIX}{run}");
            let lock =
                json!({"nodeID": holder, "maxOwners": ENTRIES, "locks": vec![json!({"nodeID": holder}); ENTRIES]});
            json!({name: lock.to_string(), PREVIOUS: annotations.get(name).cloned().unwrap_or_default()})
        }
        (KuredLock::Ours, None) => {
            json!({name: annotations.get(PREVIOUS).filter(|was| !was.is_empty()), PREVIOUS: null})
        }
        (_, None) if is_marked(daemon_set) => json!({PREVIOUS: null}),
        _ => return None,
    };
    Some(json!({"metadata": {"resourceVersion": daemon_set.metadata.resource_version, "annotations": change}}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, Object};
    use proptest::prelude::*;

    fn after(daemon_set: &Workload, run: Option<&str>) -> Workload {
        let mut set = daemon_set.clone();
        let change = patch(&set, run.map(Text::new).as_ref(), Timestamp::UNIX_EPOCH).unwrap_or_default();
        for (key, value) in change["metadata"]["annotations"].as_object().into_iter().flatten() {
            set.metadata.annotations = set.metadata.annotations.with(key, value.as_str().map(Text::new));
        }
        set
    }

    fn locked(lock: Option<&str>) -> Workload {
        let annotations = lock.map(|lock| json!({LOCK: lock}));
        serde_json::from_value(json!({"metadata": {"annotations": annotations}})).unwrap()
    }

    #[test]
    fn the_lock_has_the_name_that_kured_is_given() {
        let named = |annotations: Value| -> Workload {
            let pod = json!({"containers": [{"command": ["kured", "--lock-annotation", "ours/reboot"]}]});
            let set = json!({"metadata": {"annotations": annotations}, "spec": {"template": {"spec": pod}}});
            let Ok(Object::DaemonSet(set)) = Kind::DaemonSet.decode_value(&set) else { panic!("{set}") };
            set
        };
        assert_eq!(holders(&named(json!({"ours/reboot": r#"{"nodeID":"w1"}"#})), Timestamp::UNIX_EPOCH), ["w1"]);
        let taken = after(&named(json!({})), Some("run")).metadata.annotations;
        assert!(taken.has("ours/reboot") && !taken.has(LOCK));
    }

    #[test]
    fn a_free_lock_of_either_shape_is_taken_and_put_back_as_it_was() {
        for before in [locked(None), locked(Some(r#"{"maxOwners":2,"locks":[]}"#))] {
            let taken = after(&before, Some("20261225-090000-abcd"));
            assert_eq!(KuredLock::of(&taken, Timestamp::UNIX_EPOCH), KuredLock::Ours);
            assert_eq!(after(&taken, None), before);
        }
    }

    #[test]
    fn a_lock_that_a_node_holds_is_left_alone() {
        for lock in [r#"{"nodeID":"w1","TTL":0}"#, r#"{"maxOwners":2,"locks":[{"nodeID":"w1"}]}"#] {
            let held = locked(Some(lock));
            assert_eq!(KuredLock::of(&held, Timestamp::UNIX_EPOCH), KuredLock::HeldBy("w1".into()));
            assert_eq!((after(&held, Some("run")), after(&held, None)), (held.clone(), held));
        }
    }

    proptest! {
        #[test]
        fn the_holders_are_the_entries_whose_time_is_not_up(
            entries in prop::collection::vec(("[a-c]", 0..4i64, 0..4i64), 0..4),
        ) {
            let entry = |(node, ttl, age): &(String, i64, i64)| {
                let created = Timestamp::from_second(-age).unwrap();
                json!({"nodeID": node, "metadata": {"unschedulable": false}, "created": created, "TTL": ttl * 1_000_000_000})
            };
            let lock = match &entries[..] {
                [only] => entry(only),
                several => json!({"maxOwners": 3, "locks": several.iter().map(entry).collect::<Vec<_>>()}),
            };
            let set = locked(Some(&lock.to_string()));
            let alive = entries.iter().filter(|(_, ttl, age)| *ttl == 0 || age < ttl);
            let alive: Vec<Text> = alive.map(|(node, ..)| Text::new(node)).collect();
            prop_assert_eq!(&holders(&set, Timestamp::UNIX_EPOCH), &alive);
            let taken = after(&set, Some("run"));
            prop_assert_eq!(KuredLock::of(&taken, Timestamp::UNIX_EPOCH) == KuredLock::Ours, alive.is_empty());
            prop_assert_eq!(after(&taken, None), set);
        }
    }
}
