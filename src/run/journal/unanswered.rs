//! Evictions that lose something, and whose answer never came. The report must not pass over them.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::JournalEntry;
use crate::model::{Key, Text};
use crate::plan::Loss;
use crate::run::{Event, EventKind};

/// By the pod's UID.
#[derive(Clone, Debug, Default)]
pub struct Evictions(BTreeMap<Text, Event>);

#[derive(Deserialize)]
struct Intent {
    pod: Key,
    uid: Text,
    losses: Vec<Loss>,
}

impl Evictions {
    /// `last` is the latest event so far, since an intent has no time of its own.
    pub fn take(&mut self, entry: &JournalEntry, last: Option<&Event>) {
        for result in &entry.results {
            let outcome = &result["outcome"];
            // After a lost answer, a pod that is gone may have gone by our request.
            if *outcome == "accepted" || outcome.get("refused-by-pdb").or(outcome.get("never")).is_some() {
                self.0.remove(result["of"]["uid"].as_str().unwrap_or_default());
            }
        }
        let intents = entry.intents.iter().filter_map(|intent| Intent::deserialize(intent).ok());
        for (Intent { pod, uid, losses }, last) in
            intents.filter(|it| !it.losses.is_empty()).zip(last.into_iter().cycle())
        {
            let losses = Vec::from_iter(losses.iter().map(Loss::to_string)).join(", and ");
            let what =
                format!("the eviction of {pod} was asked for and never confirmed. If it went through, it {losses}");
            self.0.insert(uid, Event { what: EventKind::Unchecked { what }, ..last.clone() });
        }
    }

    pub fn into_events(self) -> impl Iterator<Item = Event> {
        self.0.into_values()
    }
}
