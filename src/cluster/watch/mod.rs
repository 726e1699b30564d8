//! Keeps every kind in the store: which watches run, and in what order they start.
//!
//! `kube::runtime::watcher` is not used: it holds a page whole, fails a list over one object that does not decode, and
//! says neither how fresh its view is nor that etcd was restored.

mod cross_check;
mod feed;
mod items;
mod retry;
mod source;

pub use items::Items;
pub use source::is_watched;

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};

use super::api::Api;
use super::store::StoreState;
use crate::model::{CustomKind, Kind, ReadState, Snapshot, Text};
use feed::Feed;
use source::{Destination, WatchSource};

/// The lists that may run at once, beside those of nodes and pods. A server that has just returned is fragile.
const LISTS_AT_ONCE: usize = 4;

pub async fn run(api: Api, custom: Vec<CustomKind>) {
    let list_slots = Arc::new(Semaphore::new(LISTS_AT_ONCE));
    let mut feeds = JoinSet::new();
    let start =
        |feeds: &mut JoinSet<()>, source| feeds.spawn(Feed::new(api.clone(), source, Arc::clone(&list_slots)).run());

    let (first, rest): (Vec<_>, Vec<_>) = WatchSource::standing().into_iter().partition(WatchSource::is_essential);
    for source in &rest {
        api.store.change_if(|state| source.set_state(state, ReadState::Loading));
    }
    first.into_iter().for_each(|source| drop(start(&mut feeds, source)));
    api.store.until(|state| first_screen_is_settled(state).then_some(())).await;
    rest.into_iter().for_each(|source| drop(start(&mut feeds, source)));

    let mut running: HashMap<Text, (WatchSource, AbortHandle)> = HashMap::new();
    let mut decided_on = None;
    loop {
        let news = |state: &StoreState| {
            Some(conditional_inputs(&state.snapshot)).filter(|now| Some(now) != decided_on.as_ref())
        };
        decided_on = Some(api.store.until(news).await);
        for (source, absent) in conditional(&api.store.snapshot(), &custom) {
            let id = source.resource();
            if absent.is_none() && running.get(&id).is_some_and(|(known, _)| *known == source) {
                continue;
            }
            if let Some((_, task)) = running.remove(&id) {
                task.abort();
                // Standing feeds never end, so this waits for the one just stopped, and for its last write.
                feeds.join_next().await;
            }
            match absent {
                Some(reason) => api.store.change_if(|state| source.give_up(state, reason)),
                None => drop(running.insert(id, (source.clone(), start(&mut feeds, source)))),
            }
        }
    }
}

fn first_screen_is_settled(state: &StoreState) -> bool {
    let settled = |kind| state.snapshot.status(kind).state != ReadState::Loading;
    settled(Kind::Node) && (state.pods_are_coming || settled(Kind::Pod))
}

/// All that [`conditional`] reads.
fn conditional_inputs(snapshot: &Snapshot) -> (u64, ReadState, ReadState) {
    let crds = &snapshot.crds.status;
    (crds.revision, crds.state.clone(), snapshot.endpoint_slices.status.state.clone())
}

/// The sources that only some clusters have, each with its state if it is not to be watched.
fn conditional(snapshot: &Snapshot, custom: &[CustomKind]) -> Vec<(WatchSource, Option<ReadState>)> {
    let endpoints = match snapshot.endpoint_slices.status.state {
        ReadState::Loading => Some(ReadState::Loading),
        ReadState::Live | ReadState::Stale => Some(ReadState::NotCollected),
        ReadState::NotServed | ReadState::NotCollected | ReadState::Forbidden | ReadState::Failed(_) => None,
    };
    let defined = [Destination::Builtin(Kind::Plan)].into_iter().chain(custom.iter().cloned().map(Destination::Custom));
    let defined = defined.map(|table| {
        let mut source = WatchSource::new(table);
        let absent = match snapshot.crds.find("", &source.resource()) {
            _ if snapshot.crds.status.state == ReadState::Loading => Some(ReadState::Loading),
            Some(crd) => {
                source.take_versions_from(crd);
                None
            }
            // Where CRDs may not be read, the only way to know is to ask.
            None => snapshot.crds.is_complete().then_some(ReadState::NotServed),
        };
        (source, absent)
    });
    defined.chain([(WatchSource::new(Destination::Builtin(Kind::Endpoints)), endpoints)]).collect()
}
