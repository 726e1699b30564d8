//! The bodies of lists and watches.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::json;
use tokio::time::sleep;

use super::server::refuse;
use super::world::{ApiState, Shared, World};
use crate::model::{Key, Kind, Object, Text};

pub type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

/// What a list or a watch is of.
pub struct Scope {
    pub kind: Kind,
    pub namespace: Text,
    pub name: Option<String>,
    /// Of pods.
    pub node: Option<String>,
}

impl Scope {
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

/// Ends once the server will answer, or fails as a connection would.
pub async fn reach(shared: &Shared) -> io::Result<()> {
    #[cfg(test)]
    super::handles::thawed(shared).await;
    let up = shared.look().api == ApiState::Up;
    if up { Ok(()) } else { Err(io::ErrorKind::ConnectionRefused.into()) }
}

pub fn list(world: &World, scope: Scope) -> Body {
    let state = world.state.clone();
    let keys: Vec<Key> = state.metas(scope.kind).map(|meta| meta.key()).filter(|key| scope.covers(key)).collect();
    // What could not be decoded stays so.
    let broken = state.status(scope.kind).undecodable.keys().filter(|key| scope.covers(key) && scope.node.is_none());
    let broken: Vec<String> = broken
        .map(|key| json!({"metadata": {"namespace": key.namespace, "name": key.name, "labels": 0}}).to_string())
        .collect();
    let objects = keys.into_iter().filter_map(move |key| state.object(scope.kind, &key).filter(|it| scope.holds(it)));
    let items = objects.filter_map(|object| serde_json::to_string(&object).ok());
    let items = items.chain(broken).enumerate().map(|(index, item)| if index == 0 { item } else { format!(",{item}") });
    let head = format!(r#"{{"metadata":{{"resourceVersion":"{}"}},"items":["#, world.revision);
    let pieces = stream::iter([head].into_iter().chain(items).chain(["]}".to_owned()]));
    body(pieces.chunks(256).map(|pieces| Ok(pieces.concat())))
}

fn length(seconds: Option<u64>) -> Duration {
    Duration::from_secs(seconds.unwrap_or(300))
}

pub fn quiet(seconds: Option<u64>) -> Body {
    body(stream::pending().take_until(sleep(length(seconds))))
}

pub fn watch(shared: Shared, scope: Scope, from: Option<u64>, seconds: Option<u64>) -> Body {
    let start = (shared.changes(), shared, scope, from);
    let events = stream::try_unfold(start, |(mut changes, shared, scope, mut from)| async move {
        loop {
            reach(&shared).await?;
            let Some(position) = from else { return Ok(None) };
            let events;
            (events, from) = events_after(&shared.look(), &scope, position);
            if !events.is_empty() {
                #[cfg(test)]
                let from = from.filter(|_| !shared.look().test.cuts_watches);
                return Ok(Some((events, (changes, shared, scope, from))));
            }
            changes.changed().await.ok();
        }
    });
    body(events.take_until(sleep(length(seconds))))
}

/// With the revision to go on from, or `None` if the watch is over.
fn events_after(world: &World, scope: &Scope, position: u64) -> (String, Option<u64>) {
    #[cfg(test)]
    if world.test.stalls_pod_watches && scope.kind == Kind::Pod {
        return (String::new(), Some(position));
    }
    if position < world.forgotten {
        return (format!("{}\n", json!({"type": "ERROR", "object": refuse(410, "too old resource version").0})), None);
    }
    let changes = world.history.range(world.history.partition_point(|change| change.revision <= position)..);
    let events = changes
        .filter(|change| scope.holds(&change.object))
        .map(|change| format!("{}\n", json!({"type": change.verb, "object": change.object})));
    (events.collect(), Some(world.revision))
}
