//! What tells why an object fails: its events and its log.

use serde::{Deserialize, Serialize};

use super::{Meta, ObjectRef};
use crate::model::text::deserialize_redacted;
use crate::model::{List, Text, Timestamp};

api_structs! {
    Event {
        metadata: Meta,
        involved_object: ObjectRef,
        r#type: Text,
        reason: Text,
        #[serde(deserialize_with = "deserialize_redacted")]
        message: Text,
        count: u32,
        first_timestamp: Option<Timestamp>,
        last_timestamp: Option<Timestamp>,
        event_time: Option<Timestamp>,
        series: Option<EventSeries>,
    }

    EventSeries {
        count: u32,
        last_observed_time: Option<Timestamp>,
    }
}

impl Event {
    pub fn last_seen(&self) -> Option<Timestamp> {
        let series = self.series.as_ref().and_then(|series| series.last_observed_time);
        series.or(self.last_timestamp).or(self.event_time).or(self.metadata.creation_timestamp)
    }

    pub fn times(&self) -> u32 {
        self.series.as_ref().map_or(self.count, |series| series.count).max(1)
    }
}

/// The end of a failing container's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LogTail {
    Lines(List<Text>),
    Unavailable(Text),
}
