//! A quiet watch looks like a dead one, so one small request tells whether the server is still there.

use std::time::Duration;

use http::StatusCode;
use tokio::time::{Instant, sleep, timeout};

use super::ApiError;
use super::api::{Api, ApiRequest};
use super::error::{refusal, timed_out, within};
use crate::model::{List, ReadState, Reading, Text, Version};

const INTERVAL: Duration = Duration::from_secs(3);
/// The pace while the server is unreachable, and the least time between two requests.
const RETRY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(8);
/// Behind a load balancer a server can be upgraded without our losing touch.
const VERSION_INTERVAL: Duration = Duration::from_secs(30);

pub async fn run(api: Api) {
    let store = &api.store;
    let mut version_read: Option<Instant> = None;
    loop {
        let mut outcome = within(PATIENCE, readiness(&api)).await.flatten();
        if outcome.is_ok() && version_read.is_none_or(|read| read.elapsed() >= VERSION_INTERVAL) {
            match within(PATIENCE, read_version(&api)).await.flatten() {
                Ok(()) | Err(ApiError::Status { code: 403 | 404, .. }) => version_read = Some(Instant::now()),
                Err(error) if error.code() == Some(401) => outcome = Err(error),
                Err(_) => {}
            }
        }
        // A long list can fill a slow link and starve this request, and is itself a sign of life.
        if outcome == Err(timed_out(PATIENCE)) && store.read(|state| state.silent_for()) < INTERVAL {
            continue;
        }
        let unreachable = outcome.is_err();
        record(&api, outcome);
        sleep(RETRY).await;
        if unreachable || timeout(INTERVAL - RETRY, store.health_check_wanted.notified()).await.is_ok() {
            version_read = None;
        }
    }
}

fn record(api: &Api, outcome: Result<Reading<List<Text>>, ApiError>) {
    if outcome.is_ok() {
        api.store.hear();
    }
    let unreachable = outcome.is_err();
    api.store.change_if(|state| match outcome {
        Ok(reading) => {
            // Cut off from etcd, a server keeps its watches open and has nothing to tell them.
            let blind = reading.value.iter().any(|check| *check == "etcd");
            let fault = blind.then(|| ApiError::Status { code: 500, message: "it cannot reach etcd".into() });
            let news = state.snapshot.failing_readyz != reading;
            state.snapshot.failing_readyz = reading;
            state.set_failure(fault) || news
        }
        Err(error) => state.set_failure(Some(error)),
    });
    api.store.server.send_if_modified(|server| std::mem::replace(&mut server.unreachable, unreachable) != unreachable);
}

async fn readiness(api: &Api) -> Result<Reading<List<Text>>, ApiError> {
    let answer = api.send(&ApiRequest::get("/readyz"), PATIENCE).await?;
    let (status, body) = (answer.status, answer.whole().await?);
    let value = failing_checks(&body);
    let state = match status {
        _ if status.is_success() || !value.is_empty() => ReadState::Live,
        StatusCode::FORBIDDEN => ReadState::Forbidden,
        StatusCode::NOT_FOUND => ReadState::NotServed,
        StatusCode::NOT_IMPLEMENTED => ReadState::NotCollected,
        StatusCode::TOO_MANY_REQUESTS => ReadState::Failed("the API server is throttling requests".into()),
        _ => return Err(refusal(status, &body)),
    };
    Ok(Reading { state, value })
}

/// From lines such as `[-]etcd failed: reason withheld`.
fn failing_checks(body: &str) -> List<Text> {
    body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).map(Text::new).collect()
}

async fn read_version(api: &Api) -> Result<(), ApiError> {
    let body = api.json(&ApiRequest::get("/version")).await?;
    let version: Option<Version> = body["gitVersion"].as_str().and_then(|version| version.parse().ok());
    let mut upgraded = false;
    api.store.change_if(|state| {
        let before = std::mem::replace(&mut state.snapshot.server_version, version.clone());
        upgraded = before.is_some() && before != version;
        before != version
    });
    if upgraded {
        api.store.server.send_modify(|server| server.upgrades += 1);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn exactly_the_failing_checks_are_named(
            checks in prop::collection::vec(("[a-z/-]{1,12}", any::<bool>()), 0..8),
            end in "\r?\n",
        ) {
            let line = |(name, ok): &(String, bool)| match ok {
                true => format!("[+]{name} ok{end}"),
                false => format!("[-]{name} failed: reason withheld{end}"),
            };
            let found = failing_checks(&(checks.iter().map(line).collect::<String>() + "readyz check failed\n"));
            prop_assert!(found.iter().map(Text::as_str).eq(checks.iter().filter(|(_, ok)| !ok).map(|(name, _)| name)));
        }
    }
}
