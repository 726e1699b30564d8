//! The bodies of lists and watches.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::json;
use tokio::time::sleep;

use super::{connect, refuse};
use crate::model::{Key, Kind, Object, Text};
use crate::rehearsal::shared::Shared;
use crate::rehearsal::simulator::Simulator;

pub type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

/// What a list or a watch is of.
pub struct Selection {
    pub kind: Kind,
    pub namespace: Text,
    pub name: Option<String>,
    /// Of pods.
    pub node: Option<String>,
}

impl Selection {
    fn covers(&self, key: &Key) -> bool {
        (self.namespace.is_empty() || self.namespace == key.namespace)
            && self.name.as_deref().is_none_or(|name| key.name == name)
    }

    fn holds(&self, object: &Object) -> bool {
        let is_on = |node: &str| matches!(object, Object::Pod(pod) if pod.spec.node_name == node);
        object.kind() == self.kind && self.covers(&object.meta().key()) && self.node.as_deref().is_none_or(is_on)
    }
}

fn body(chunks: impl Stream<Item = io::Result<String>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(|chunk| Frame::data(chunk.into())).boxed())
}

pub fn whole(text: String) -> Body {
    body(stream::iter([Ok(text)]))
}

pub fn list(simulator: &Simulator, selection: Selection) -> Body {
    let state = simulator.state.clone();
    let keys: Vec<Key> =
        state.metas(selection.kind).map(|meta| meta.key()).filter(|key| selection.covers(key)).collect();
    // What could not be decoded stays so.
    let broken =
        state.status(selection.kind).undecodable.keys().filter(|key| selection.covers(key) && selection.node.is_none());
    let broken: Vec<String> = broken
        .map(|key| json!({"metadata": {"namespace": key.namespace, "name": key.name, "labels": 0}}).to_string())
        .collect();
    let objects =
        keys.into_iter().filter_map(move |key| state.object(selection.kind, &key).filter(|it| selection.holds(it)));
    let items = objects.filter_map(|object| serde_json::to_string(&object).ok());
    let items = items.chain(broken).enumerate().map(|(index, item)| if index == 0 { item } else { format!(",{item}") });
    let head = format!(r#"{{"metadata":{{"resourceVersion":"{}"}},"items":["#, simulator.revision);
    let pieces = stream::iter([head].into_iter().chain(items).chain(["]}".to_owned()]));
    body(pieces.chunks(256).map(|pieces| Ok(pieces.concat())))
}

pub fn length(seconds: Option<u64>) -> Duration {
    Duration::from_secs(seconds.unwrap_or(300))
}

pub fn quiet(seconds: Option<u64>) -> Body {
    body(stream::pending().take_until(sleep(length(seconds))))
}

pub fn watch(shared: Shared, selection: Selection, from: Option<u64>, seconds: Option<u64>) -> Body {
    let start = (shared.changes(), shared, selection, from);
    let events = stream::try_unfold(start, |(mut changes, shared, selection, mut from)| async move {
        loop {
            connect(&shared)?;
            let Some(position) = from else { return Ok(None) };
            let (events, next) = events_after(&shared.lock(), &selection, position);
            from = next;
            if !events.is_empty() {
                return Ok(Some((events, (changes, shared, selection, from))));
            }
            changes.changed().await.ok();
        }
    });
    body(events.take_until(sleep(length(seconds))))
}

/// With the revision to go on from, or `None` if the watch is over.
fn events_after(simulator: &Simulator, selection: &Selection, position: u64) -> (String, Option<u64>) {
    if position < simulator.forgotten {
        return (format!("{}\n", json!({"type": "ERROR", "object": refuse(410, "too old resource version").0})), None);
    }
    let changes = simulator.history.range(simulator.history.partition_point(|change| change.revision <= position)..);
    let events = changes
        .filter(|change| selection.holds(&change.object))
        .map(|change| format!("{}\n", json!({"type": change.verb, "object": change.object})));
    (events.collect(), Some(simulator.revision))
}
