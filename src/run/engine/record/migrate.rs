//! Reading a record of format 1. A journal may hold both formats, so each part is told by its shape.

use serde_json::{Map, Value, json};

use super::StepState;
use crate::run::HoldCause;

/// Format 1 stored a hold's cause as these words.
const CAUSES: [(&str, HoldCause); 14] = [
    ("the API server is away", HoldCause::ApiUnreachable),
    ("the journal cannot be written", HoldCause::Journal),
    ("the next step would break the order", HoldCause::Order),
    ("the cluster is worse than at arming", HoldCause::Worse),
    ("storage is not healthy", HoldCause::Storage),
    ("another node is out of service", HoldCause::OthersOut),
    ("a write does not get through", HoldCause::Marks),
    ("someone uncordoned the node", HoldCause::Uncordoned),
    ("the drain cannot finish", HoldCause::Drain),
    ("the step failed", HoldCause::TaskFailed),
    ("the step has not ended", HoldCause::TaskRunning),
    ("the node is not upgraded", HoldCause::Unproven),
    ("pods are not back", HoldCause::PodsNotBack),
    ("a blocker is not cured", HoldCause::Unresolved),
];

pub fn from_format_1(record: &mut Value) {
    if let Some((_, cause)) = CAUSES.iter().find(|(words, _)| record["held"] == *words) {
        record["held"] = json!(cause);
    }
    // Only the sentence told a pause for `--until` from one at the edge of `--only` or `--skip`.
    let names_until = |end: &Value| end["why"].as_str().is_some_and(|why| why.ends_with("before --until"));
    if [&record["ending"], &record["closing"]].into_iter().any(|end| end["how"] == "paused" && names_until(end)) {
        record["is_out_of_time"] = json!(true);
    }
    if let Some(baseline) = record.get_mut("baseline").and_then(Value::as_object_mut) {
        // It excused any number of a workload's pods. The first look lowers that to how many have not healed.
        let shortfall =
            |pair: &Value| json!({"workload": pair[0], "node": pair[1], "pods": u32::MAX, "had_failed": true});
        rename_list(baseline, "failing", "shortfalls", shortfall);
        rename_list(baseline, "storage", "storage_states", |object| json!([object, null]));
    }
    let Some(current) = record.get_mut("current").and_then(Value::as_object_mut) else { return };
    let Some(quarantined) = current.remove("quarantined") else { return };
    let mut approved = Value::Null;
    if let Some(before) = current.get_mut("before").and_then(Value::as_object_mut) {
        rename_list(before, "ready", "workloads", |pair| json!({"workload": pair[0], "serving": pair[1]}));
        approved = before.get("approved").cloned().unwrap_or_default();
    }
    let at = current.get("at").cloned().unwrap_or_default();
    let is_past_verifying = ["uncordon", "recover", "soak", "last-look"].iter().any(|state| at == *state)
        || ["verify", "after-soak"].iter().any(|hook| at["task"]["hook"] == *hook);
    if is_past_verifying || quarantined == true {
        current.insert("verified".into(), approved);
    }
    if quarantined == true {
        current.insert("at".into(), json!(StepState::Isolate));
    }
}

fn rename_list(object: &mut Map<String, Value>, old: &str, new: &str, convert: impl Fn(&Value) -> Value) {
    if let Some(Value::Array(items)) = object.remove(old) {
        object.insert(new.into(), items.iter().map(convert).collect());
    }
}
