//! One object's events, on demand. The watch holds only warnings.

use serde::Deserialize;

use super::api::ApiRequest;
use super::path::{ApiPath, escaped};
use super::{ApiError, Cluster};
use crate::model::{Event, Kind, ObjectRef};

/// The server keeps events for an hour, and counts repeats in one.
const MOST: usize = 200;

impl Cluster {
    pub async fn events_of(&self, object: &ObjectRef) -> Result<Vec<Event>, ApiError> {
        let fields = format!("involvedObject.kind={},involvedObject.name={}", object.kind, object.name);
        let path = ApiPath::collection(Kind::Event, &object.namespace);
        let call = ApiRequest::get(format!("{path}?limit={MOST}&fieldSelector={}", escaped(&fields)));
        let list = self.api.json(&call).await?;
        let events = list["items"].as_array().into_iter().flatten().filter_map(|item| Event::deserialize(item).ok());
        Ok(events.filter(|event| event.involved_object == *object).collect())
    }
}
