//! Removes a probe's pods, however the probe ends.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::cluster::ApiError;
use crate::cluster::api::{Api, ApiRequest};
use crate::cluster::path::ApiPath;
use crate::model::{Key, PROBE_LABEL, Text};

/// The seconds before each try. Together they outlast a webhook that still holds a creation which we gave up on.
const PAUSES: [u64; 5] = [0, 2, 5, 10, 20];

/// The pods that a probe may have created. Dropping it removes them too, since a caller may give a probe up.
pub struct Cleanup {
    api: Api,
    id: Text,
    /// Each with its UID, once the server has told it.
    pods: Vec<(Key, Option<Text>)>,
}

impl Cleanup {
    pub fn new(api: Api, id: Text) -> Self {
        Self { api, id, pods: Vec::new() }
    }

    pub fn note(&mut self, pod: &Key, uid: Option<Text>) {
        self.forget(pod);
        self.pods.push((pod.clone(), uid));
    }

    pub fn forget(&mut self, pod: &Key) {
        self.pods.retain(|(known, _)| known != pod);
    }

    /// The removals go on whether or not they are awaited.
    pub fn sweep(&mut self) -> Vec<JoinHandle<()>> {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return Vec::new() };
        let pods = self.pods.drain(..);
        pods.map(|(pod, uid)| runtime.spawn(remove_with_retries(self.api.clone(), self.id.clone(), pod, uid))).collect()
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.sweep();
    }
}

async fn remove_with_retries(api: Api, id: Text, pod: Key, mut uid: Option<Text>) {
    for seconds in PAUSES {
        sleep(Duration::from_secs(seconds)).await;
        if uid.is_none() {
            uid = api.json(&ApiRequest::get(ApiPath::pod(&pod))).await.ok().and_then(|found| uid_if_ours(&found, &id));
        }
        if let Some(uid) = &uid
            && remove(&api, &pod, uid).await.is_ok()
        {
            return;
        }
    }
}

pub fn uid_if_ours(pod: &Value, id: &str) -> Option<Text> {
    pod["metadata"]["uid"].as_str().filter(|_| pod["metadata"]["labels"][PROBE_LABEL] == id).map(Text::new)
}

pub async fn remove(api: &Api, pod: &Key, uid: &str) -> Result<(), ApiError> {
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
    match api.json(&ApiRequest::write(Method::DELETE, ApiPath::pod(pod), &options)).await {
        // A conflict says that another pod has the name, so ours is gone.
        Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error),
        _ => Ok(()),
    }
}
