//! Lists one source and watches it for ever.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};

use super::Items;
use super::retry::Retry;
use super::source::{Row, Source, Stamp};
use super::view::is_small;
use crate::cluster::ApiError;
use crate::cluster::api::{Answer, Api, Call, MAX_OBJECT, escaped};
use crate::cluster::error::{not_kubernetes, refusal};
use crate::cluster::lines::Lines;
use crate::model::{Key, Kind, ReadState, Text};

/// An older server encodes a whole list before it sends the first byte.
const LIST_PATIENCE: Duration = Duration::from_secs(60);
const WATCH_PATIENCE: Duration = Duration::from_secs(10);
/// A server accepts a watch first, and only then says that it is too old or sends what was missed.
const CATCH_UP: Duration = Duration::from_secs(1);
/// A server that is going away ends watches at once, and must not be asked again at once.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
const PAGE: &str = "limit=500";
/// A server sends a list item by item, and each change of the store wakes all its readers.
const ROWS_AT_ONCE: usize = 128;

pub struct Feed {
    api: Api,
    source: Source,
    turns: Arc<Semaphore>,
    /// The API version to watch in. Without one, a list comes first.
    version: Option<Text>,
    /// How far the store has got. Empty until the first list.
    position: Text,
    state: ReadState,
    retry: Retry,
    retry_after: Duration,
    rewinds: u64,
    /// Whether a fresh read has shown that the watch misses changes, and no list has made up for that yet.
    doubted: bool,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Feed {
    pub fn new(api: Api, source: Source, turns: Arc<Semaphore>) -> Self {
        let (position, retry, retry_after) = Default::default();
        let state = ReadState::Loading;
        Self { api, source, turns, version: None, position, state, retry, retry_after, rewinds: 0, doubted: false }
    }

    pub async fn run(mut self) {
        let mut server = self.api.store.server.subscribe();
        loop {
            let Err(error) = self.follow().await;
            tracing::debug!("{}: {error}", self.source.resource());
            let pause = self.note(&error).max(std::mem::take(&mut self.retry_after));
            let before = *server.borrow_and_update();
            let news = async { server.wait_for(|now| *now != before).await.is_ok() };
            tokio::select! {
                () = sleep_or_stay(pause) => {}
                _ = news => {}
            }
            if server.borrow().unreachable {
                server.wait_for(|server| !server.unreachable).await.ok();
                self.retry = Retry::default();
                if !self.source.is_essential() {
                    sleep(Duration::from_millis(fastrand::u64(100..1500))).await;
                }
            }
        }
    }

    async fn follow(&mut self) -> Result<Infallible, ApiError> {
        let rewound = self.api.store.server.borrow().rewinds != self.rewinds;
        // Nodes are few, and a fresh list of them shows whether the datastore was restored meanwhile.
        if rewound || self.source.is(Kind::Node) {
            self.version = None;
        }
        let listed = self.version.is_none();
        let mut version = match self.version.clone() {
            Some(version) => version,
            None => self.list().await?,
        };
        let mut trust_after = if listed { Duration::ZERO } else { CATCH_UP };
        let mut doubted = self.api.store.doubted.subscribe();
        let is_essential = self.source.is_essential();
        loop {
            let (opened, position) = (Instant::now(), self.position.clone());
            let (mut server, rewinds) = (self.api.store.server.subscribe(), self.rewinds);
            let must_list = tokio::select! {
                outcome = self.watch(&version, trust_after) => outcome.map(|()| false)?,
                _ = doubted.changed(), if is_essential => true,
                _ = server.wait_for(|server| server.unreachable || server.rewinds != rewinds) => {
                    return Err(ApiError::NoAnswer("catching up".into()));
                }
            };
            if must_list {
                (self.version, self.doubted) = (None, true);
                version = self.list().await?;
                // A doubt that arose during the list may be about what the list has fixed.
                doubted.mark_unchanged();
                trust_after = Duration::ZERO;
                continue;
            }
            // In a burst of changes the server cuts off a watch that falls behind. Going on costs far less than a list.
            if opened.elapsed() < SHORTEST_WATCH && self.position == position {
                return Err(ApiError::NoAnswer("the server ended the watch".into()));
            }
            trust_after = if self.state == ReadState::Live { Duration::ZERO } else { CATCH_UP };
        }
    }

    /// Records a failure, and says how long to wait.
    fn note(&mut self, error: &ApiError) -> Duration {
        let store = Arc::clone(&self.api.store);
        let was_read = matches!(self.state, ReadState::Live | ReadState::Stale);
        let starting = store
            .read(|state| state.snapshot.failing_readyz.value.iter().any(|check| check.starts_with("poststarthook/")));
        let verdict = self.retry.fail(error, (was_read && error.code() != Some(405)) || starting);
        let watching = self.version.is_some();
        // Only a lost connection or a busy server leaves any hope of carrying on from the same place.
        if !matches!(error.code(), None | Some(401 | 429 | 502 | 503)) || self.retry.failures() > 4 {
            self.version = None;
        }
        if self.source.is_essential() {
            store.ask_for_probe();
            let why = format!("the watch of {} broke: {error}", self.source.resource());
            store.change_if(|state| {
                state.last_break = Some(why.into());
                false
            });
        }
        let settled = verdict.is_some() && matches!(error.code(), Some(403..=405 | 501));
        match verdict {
            // What was read stays, marked as stale, unless the server no longer lets it be listed at all.
            Some(state) if !was_read || (settled && !watching) => {
                store.change_if(|shared| self.source.give_up(shared, state.clone()));
                self.state = state;
            }
            // One who may list and not watch still has a true list for a moment.
            _ if error.code() == Some(403) && self.retry.failures() < 3 && self.state == ReadState::Live => {}
            _ if was_read => self.set_state(ReadState::Stale),
            _ => {}
        }
        match self.state {
            ReadState::NotCollected => Duration::MAX,
            // A built-in kind comes only with an upgrade, which ends the wait.
            ReadState::NotServed if self.source.is_built_in() => Duration::MAX,
            _ => self.retry.pause(settled || (!self.source.is_essential() && self.retry.failures() > 8)),
        }
    }

    fn set_state(&mut self, state: ReadState) {
        self.api.store.change_if(|shared| self.source.set_state(shared, state.clone()));
        self.state = state;
    }

    async fn open(&mut self, call: &Call, patience: Duration) -> Result<Answer, ApiError> {
        let answer = self.api.send(call, patience).await?;
        self.retry_after = answer.retry_after.unwrap_or_default().min(WATCH_PATIENCE);
        answer.successful().await
    }

    /// Lists in the best version that is served, and returns that version.
    async fn list(&mut self) -> Result<Text, ApiError> {
        let turns = Arc::clone(&self.turns);
        let _turn = if self.source.is_essential() { None } else { turns.acquire().await.ok() };
        let first = !matches!(self.state, ReadState::Live | ReadState::Stale);
        if first && self.source.is(Kind::Pod) {
            // Only a head start: if it fails, the whole list will say why.
            let system = "/api/v1/namespaces/kube-system/pods?resourceVersion=0";
            self.read_page(system, "v1", &mut HashSet::new()).await.ok();
        }
        let mut outcome = Err(refusal(http::StatusCode::NOT_FOUND, ""));
        for version in self.versions().await? {
            outcome = self.list_and_count(&version).await.map(|()| version);
            if !outcome.as_ref().is_err_and(|error| error.code() == Some(404)) {
                break;
            }
        }
        self.version = Some(outcome.clone()?);
        if first {
            self.set_state(ReadState::Live);
        }
        outcome
    }

    async fn versions(&self) -> Result<Vec<Text>, ApiError> {
        if !self.source.versions.is_empty() {
            return Ok(self.source.versions.clone());
        }
        let group = self.api.json(&Call::get(format!("/apis/{}", escaped(&self.source.group)))).await?;
        let versions = group["versions"].as_array().into_iter().flatten();
        Ok(versions.filter_map(|entry| entry["version"].as_str()).map(Text::new).collect())
    }

    /// A proxy such as Teleport takes objects out of a list without a word, but leaves the server's own count.
    async fn list_and_count(&mut self, version: &str) -> Result<(), ApiError> {
        self.list_in(version, false).await?;
        if !self.source.is_essential() {
            return Ok(());
        }
        let mut hidden = self.count_hidden(version).await?;
        // The count may have been of a later moment than a list from the server's cache.
        if hidden > 0 {
            self.list_in(version, true).await?;
            hidden = self.count_hidden(version).await?;
        }
        self.api.store.change_if(|state| self.source.set_hidden(&mut state.snapshot, hidden));
        Ok(())
    }

    async fn count_hidden(&mut self, version: &str) -> Result<usize, ApiError> {
        // With a limit, a version asks for that very moment. In a quiet cluster it may have been compacted away.
        let as_listed = format!("limit=1&resourceVersion={}", escaped(&self.position));
        let total = match self.count(&self.source.url(version, &as_listed)).await {
            Err(error) if error.code().is_some() => self.count(&self.source.url(version, "limit=1")).await?,
            outcome => outcome?,
        };
        Ok(total.unwrap_or_default().saturating_sub(self.source.keys(&self.api.store.snapshot()).len()))
    }

    /// How many objects there are by a page of one. A server that does not page cannot say.
    async fn count(&mut self, url: &str) -> Result<Option<usize>, ApiError> {
        let mut answer = self.open(&Call::get(url), LIST_PATIENCE).await?;
        let (mut items, mut seen) = (Items::default(), 0);
        while let Some(chunk) = answer.chunk(LIST_PATIENCE).await? {
            items.push(&chunk, |_| seen += 1)?;
            if seen > 1 {
                return Ok(None);
            }
        }
        let page = Stamp::of(&items.finish()?).ok_or_else(not_kubernetes)?;
        Ok(page.remaining_item_count.map(|remaining| remaining.saturating_add(1)))
    }

    async fn list_in(&mut self, version: &str, afresh: bool) -> Result<(), ApiError> {
        let rewinds = self.api.store.server.borrow().rewinds;
        let mut unseen = self.source.keys(&self.api.store.snapshot());
        // The server's cache is far cheaper than etcd, and will do if it is no older than what we hold.
        // After a doubt, the cache may be the very thing that is behind.
        let exact = afresh
            || self.source.is(Kind::Lease)
            || (self.source.is(Kind::Node) && !self.position.is_empty())
            || (self.doubted && is_small(&self.api.store.snapshot()));
        let mut query = match self.position.as_str() {
            _ if exact || rewinds != self.rewinds => PAGE.to_owned(),
            "" => format!("resourceVersion=0&{PAGE}"),
            _ if self.retry.failures() > 4 => PAGE.to_owned(),
            position => format!("resourceVersion={}", escaped(position)),
        };
        let position = loop {
            let page = self.read_page(&self.source.url(version, &query), version, &mut unseen).await?;
            match page.r#continue.filter(|token| !token.is_empty()) {
                Some(token) => query = format!("{PAGE}&continue={}", escaped(&token)),
                None => break page.resource_version,
            }
        };
        self.api.store.change(|state| unseen.iter().for_each(|key| self.source.remove(&mut state.snapshot, key)));
        (self.rewinds, self.doubted) = (rewinds, false);
        if self.source.is(Kind::Node)
            && let (Ok(now), Ok(before)) = (position.parse::<u64>(), self.position.parse::<u64>())
            && now < before
        {
            self.rewinds += 1;
            self.api.store.server.send_modify(|server| server.rewinds += 1);
        }
        self.position = position;
        Ok(())
    }

    async fn read_page(&mut self, url: &str, version: &str, unseen: &mut HashSet<Key>) -> Result<Stamp, ApiError> {
        let mut answer = self.open(&Call::large(url), LIST_PATIENCE).await?;
        let (mut items, mut rows) = (Items::default(), Vec::new());
        let mut store = |rows: &mut Vec<Row>| {
            self.api.store.change(|state| {
                for row in rows.drain(..) {
                    unseen.remove(&row.key());
                    self.source.put(&mut state.snapshot, row);
                }
            });
        };
        while let Some(chunk) = answer.chunk(LIST_PATIENCE).await? {
            items.push(&chunk, |json| rows.push(self.source.decode(json, version)))?;
            self.api.store.hear();
            if rows.len() >= ROWS_AT_ONCE {
                store(&mut rows);
            }
        }
        store(&mut rows);
        let page = Stamp::of(&items.finish()?).ok_or_else(not_kubernetes)?;
        if self.source.is(Kind::Pod) {
            self.api.store.change(|state| state.pods_are_coming = true);
        }
        Ok(page)
    }

    /// Follows one watch to its end. The source is live once the watch has lasted `trust_after` without a complaint.
    async fn watch(&mut self, version: &str, trust_after: Duration) -> Result<(), ApiError> {
        // The server ends each watch after this long, so a longer silence means that the connection is dead.
        let seconds = if self.source.is_essential() { fastrand::u64(25..35) } else { fastrand::u64(240..300) };
        let query = format!(
            "watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
            escaped(&self.position)
        );
        let mut answer = self.open(&Call::get(self.source.url(version, &query)), WATCH_PATIENCE).await?;
        let opened = Instant::now();
        let mut lines = Lines::cut_at(MAX_OBJECT);
        loop {
            let chunk = tokio::select! {
                biased;
                () = sleep_until(opened + trust_after), if self.state != ReadState::Live => {
                    self.set_state(ReadState::Live);
                    continue;
                }
                () = sleep_until(opened + 2 * CATCH_UP), if self.retry.failures() > 0 => {
                    self.retry = Retry::default();
                    continue;
                }
                chunk = answer.chunk(Duration::from_secs(seconds + 5)) => chunk?,
            };
            let Some(chunk) = chunk else { return Ok(()) };
            let mut outcome = Ok(());
            lines.push(&chunk, |line| {
                if outcome.is_ok() && !line.trim().is_empty() {
                    outcome = self.take_event(line, version);
                }
            });
            outcome?;
        }
    }

    fn take_event(&mut self, line: &str, version: &str) -> Result<(), ApiError> {
        // Skipping an event would leave the store wrong for good, so it counts as a watch that is too old.
        let lost = || ApiError::Status { code: 410, message: "an event could not be read".into() };
        let event: Event = serde_json::from_str(line).map_err(|_| lost())?;
        let json = event.object.get();
        let position = match event.r#type {
            "ADDED" | "MODIFIED" | "DELETED" => {
                let row: Row = self.source.decode(json, version);
                let position = row.resource_version().clone();
                self.api.store.change_if(|state| match event.r#type {
                    "DELETED" => {
                        self.source.remove(&mut state.snapshot, &row.key());
                        true
                    }
                    _ => self.source.put(&mut state.snapshot, row),
                });
                position
            }
            "BOOKMARK" => Stamp::of(json).unwrap_or_default().resource_version,
            _ => {
                let status: serde_json::Value = serde_json::from_str(json).unwrap_or_default();
                let code = status["code"].as_u64().and_then(|code| u16::try_from(code).ok()?.try_into().ok());
                return Err(code.map_or_else(lost, |code| refusal(code, json)));
            }
        };
        if !position.is_empty() {
            self.position = position;
        }
        Ok(())
    }
}

async fn sleep_or_stay(pause: Duration) {
    if pause == Duration::MAX { std::future::pending().await } else { sleep(pause).await }
}
