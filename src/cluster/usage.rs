//! Who still uses old APIs: the API server's metric, and the manifests in Helm's release records.

use std::io::Read;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Deserialize;

use super::api::{Api, Call, MAX_OBJECT, escaped};
use super::lines::Lines;
use super::watch::Items;
use super::{ApiError, yaml};
use crate::model::{DeprecatedCall, HelmObject, HelmRelease, List, ReadState, Reading, Text};

const PATIENCE: Duration = Duration::from_secs(30);
const RELEASES: &str = "/api/v1/secrets?labelSelector=owner%3Dhelm%2Cstatus%3Ddeployed&limit=100";

pub async fn read(api: &Api) {
    let (calls, releases) = tokio::join!(deprecated_calls(api), helm_releases(api));
    api.store.change(|state| {
        state.snapshot.deprecated_calls = reading(calls);
        state.snapshot.helm_releases = reading(releases);
    });
}

fn reading<T>(outcome: Result<Vec<T>, ApiError>) -> Reading<List<T>> {
    let state = match outcome.as_ref().map_err(|error| (error.code(), error)) {
        Ok(_) => ReadState::Live,
        Err((Some(403), _)) => ReadState::Forbidden,
        Err((Some(501), _)) => ReadState::NotCollected,
        Err((_, error)) => ReadState::Failed(error.to_string().into()),
    };
    Reading { state, value: outcome.unwrap_or_default().into() }
}

async fn deprecated_calls(api: &Api) -> Result<Vec<DeprecatedCall>, ApiError> {
    let mut answer = api.open(&Call::large("/metrics"), PATIENCE).await?;
    let (mut lines, mut calls) = (Lines::cut_at(1024), Vec::new());
    while let Some(chunk) = answer.chunk(PATIENCE).await? {
        lines.push(&chunk, |line| calls.extend(deprecated_call(line)));
    }
    // A resource has a series for each of its subresources, and they come together.
    calls.dedup();
    Ok(calls)
}

fn deprecated_call(line: &str) -> Option<DeprecatedCall> {
    let (labels, value) = line.strip_prefix("apiserver_requested_deprecated_apis{")?.rsplit_once('}')?;
    let label = |name: &str| {
        let value = labels.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        Text::new(value.unwrap_or_default().trim_matches('"'))
    };
    (value.trim() != "0").then(|| DeprecatedCall {
        group: label("group"),
        version: label("version"),
        resource: label("resource"),
        removed_release: label("removed_release"),
    })
}

async fn helm_releases(api: &Api) -> Result<Vec<HelmRelease>, ApiError> {
    let (mut releases, mut url) = (Vec::new(), RELEASES.to_owned());
    loop {
        let mut answer = api.open(&Call::large(url), PATIENCE).await?;
        let mut items = Items::default();
        while let Some(chunk) = answer.chunk(PATIENCE).await? {
            items.push(&chunk, |secret| releases.extend(helm_release(secret)))?;
        }
        let page: serde_json::Value = serde_json::from_str(&items.finish()?).unwrap_or_default();
        match page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()) {
            Some(token) => url = format!("{RELEASES}&continue={}", escaped(token)),
            None => return Ok(releases),
        }
    }
}

/// Helm stores a release as gzipped JSON in base64, which the Secret puts in base64 again.
pub fn helm_release(secret: &str) -> Option<HelmRelease> {
    #[derive(Deserialize)]
    struct Secret {
        metadata: crate::model::Meta,
        data: Data,
    }
    #[derive(Deserialize)]
    struct Data {
        release: String,
    }
    #[derive(Deserialize)]
    struct Release {
        name: Text,
        #[serde(default)]
        manifest: String,
    }
    let secret: Secret = serde_json::from_str(secret).ok()?;
    if !secret.metadata.labels.is("status", "deployed") {
        return None;
    }
    let mut json = BASE64.decode(BASE64.decode(secret.data.release).ok()?).ok()?;
    if json.starts_with(&[0x1f, 0x8b]) {
        let packed = std::mem::take(&mut json);
        flate2::read::GzDecoder::new(packed.as_slice()).take(MAX_OBJECT as u64).read_to_end(&mut json).ok()?;
    }
    let release: Release = serde_json::from_slice(&json).ok()?;
    let objects = release.manifest.split("\n---").filter_map(helm_object).collect();
    Some(HelmRelease { namespace: secret.metadata.namespace, name: release.name, objects })
}

fn helm_object(document: &str) -> Option<HelmObject> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Head {
        api_version: Text,
        kind: Text,
        metadata: Name,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Name {
        name: Text,
    }
    let Head { api_version, kind, metadata } = yaml::documents(document).ok()?.into_iter().next()?;
    (!kind.is_empty()).then_some(HelmObject { api_version, kind, name: metadata.name })
}
