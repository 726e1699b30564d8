//! Reading a record of format 1. A journal may hold both formats, so each part is told by its shape.

use serde_json::{Value, json};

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
    ("a blocker is not cured", HoldCause::Uncured),
];

pub fn from_format_1(record: &mut Value) {
    if let Some((_, cause)) = CAUSES.iter().find(|(words, _)| record["held"] == *words) {
        record["held"] = json!(cause);
    }
}
