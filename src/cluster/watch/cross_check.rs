//! Checks the store against fresh narrow reads, since a watch can stay open and pass nothing on.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::Items;
use super::source::{Decoded, Destination, PartialMeta, WatchSource};
use crate::cluster::api::{ApiRequest, DEADLINE};
use crate::cluster::error::{not_kubernetes, within};
use crate::cluster::path::escaped;
use crate::cluster::{ApiError, Cluster};
use crate::model::{Key, Kind, Snapshot, Text};

/// Before 1.31, a consistent list of one node's pods reads all pods from etcd.
const MOST_PODS_FOR_ETCD: usize = 10_000;
/// The waits for the watch to catch up. After each, what the store lacks may turn out to be deleted.
const CATCH_UP: [Duration; 2] = [Duration::from_millis(250), Duration::from_millis(1750)];
/// A write that is no news wakes no reader of the store.
const POLL: Duration = Duration::from_millis(25);

pub fn is_small(snapshot: &Snapshot) -> bool {
    snapshot.pods.len() <= MOST_PODS_FOR_ETCD
}

/// A node's own object, or its pods.
#[derive(Clone, Copy)]
struct ReadScope<'a> {
    kind: Kind,
    node: &'a str,
}

struct FreshList {
    rows: Vec<Decoded>,
    version: Text,
}

/// What one read showed and the store has yet to.
struct Differences<'a> {
    scope: ReadScope<'a>,
    listed: FreshList,
    deleted: Vec<Key>,
}

fn is_later(version: &str, than: &str) -> bool {
    matches!((version.parse::<u64>(), than.parse::<u64>()), (Ok(version), Ok(than)) if version > than)
}

impl ReadScope<'_> {
    fn keys(self, snapshot: &Snapshot) -> Vec<Key> {
        if self.kind == Kind::Node {
            return vec![Key::new("", self.node)];
        }
        let probes = snapshot.probes.iter().filter(|pod| pod.spec.node_name == self.node);
        snapshot.pods_on(self.node).chain(probes).map(|pod| pod.metadata.key()).collect()
    }
}

impl<'a> Differences<'a> {
    fn new(scope: ReadScope<'a>, listed: FreshList, snapshot: &Snapshot) -> Self {
        let present: HashSet<Key> = listed.rows.iter().map(Decoded::key).collect();
        let deleted = scope.keys(snapshot).into_iter().filter(|key| !present.contains(key)).collect();
        Self { scope, listed, deleted }
    }

    /// Drops each doubt that the store now answers, for good: later changes cannot raise it again.
    fn settle(&mut self, snapshot: &Snapshot) {
        let kind = self.scope.kind;
        let stored = |key: &Key| snapshot.meta(kind, key).map(|meta| &meta.resource_version);
        self.deleted.retain(|key| stored(key).is_some_and(|version| !is_later(version, &self.listed.version)));
        self.listed.rows.retain(|row| match (stored(&row.key()), row) {
            (Some(ours), _) if ours == row.resource_version() || is_later(ours, row.resource_version()) => false,
            (Some(_), Decoded::Builtin(object)) => snapshot.clone().update(object.clone()),
            (None, Decoded::Undecodable { .. }) => !snapshot.status(kind).undecodable.contains_key(&row.key()),
            _ => true,
        });
    }

    fn is_settled(&self) -> bool {
        self.listed.rows.is_empty() && self.deleted.is_empty()
    }
}

impl Cluster {
    /// Whether the snapshot has all that the server now says of these nodes and their pods, or something later.
    /// If not, nodes and pods are listed again.
    pub async fn check_view(&self, nodes: &[Text]) -> Result<bool, ApiError> {
        let scopes = nodes.iter().flat_map(|node| [Kind::Node, Kind::Pod].map(|kind| ReadScope { kind, node }));
        let reads = scopes.map(|scope| async move {
            let listed = self.list_afresh(scope).await?;
            Ok::<_, ApiError>(Differences::new(scope, listed, &self.snapshot()))
        });
        let mut all = try_join_all(Vec::from_iter(reads)).await?;
        for wait in CATCH_UP {
            let until = Instant::now() + wait;
            while !self.settles(&mut all) && Instant::now() < until {
                sleep(POLL).await;
            }
            try_join_all(Vec::from_iter(all.iter_mut().map(|doubts| self.excuse_deleted(doubts)))).await?;
        }
        let agrees = self.settles(&mut all);
        if !agrees {
            self.api.store.doubted.send_replace(());
        }
        Ok(agrees)
    }

    fn settles(&self, all: &mut Vec<Differences>) -> bool {
        let snapshot = self.snapshot();
        all.iter_mut().for_each(|doubts| doubts.settle(&snapshot));
        all.retain(|doubts| !doubts.is_settled());
        all.is_empty()
    }

    /// An object that the store lacks was either missed or deleted since the read, and only the server knows which.
    async fn excuse_deleted(&self, doubts: &mut Differences<'_>) -> Result<(), ApiError> {
        let (snapshot, kind) = (self.snapshot(), doubts.scope.kind);
        let is_lacking = |row: &Decoded| snapshot.meta(kind, &row.key()).is_none();
        if doubts.listed.rows.iter().any(is_lacking) {
            let again = self.list_afresh(doubts.scope).await?;
            let is_still_there = |row: &Decoded| again.rows.iter().any(|now| now.key() == row.key());
            doubts.listed.rows.retain(|row| !is_lacking(row) || is_still_there(row));
        }
        Ok(())
    }

    async fn list_afresh(&self, ReadScope { kind, node }: ReadScope<'_>) -> Result<FreshList, ApiError> {
        let query = match (kind, escaped(node)) {
            (Kind::Node, node) => format!("fieldSelector=metadata.name%3D{node}"),
            (_, node) if is_small(&self.snapshot()) => format!("fieldSelector=spec.nodeName%3D{node}"),
            (_, node) => format!("fieldSelector=spec.nodeName%3D{node}&resourceVersion=0"),
        };
        let source = WatchSource::new(Destination::Builtin(kind));
        let reading = async {
            let mut answer = self.api.open(&ApiRequest::large(source.url("v1", &query)), DEADLINE).await?;
            let (mut items, mut rows) = (Items::default(), Vec::new());
            while let Some(chunk) = answer.chunk(DEADLINE).await? {
                items.push(&chunk, |json| rows.push(source.decode(json, "v1")))?;
            }
            let version = PartialMeta::of(&items.finish()?).ok_or_else(not_kubernetes)?.resource_version;
            Ok(FreshList { rows, version })
        };
        within(DEADLINE, reading).await?
    }
}
