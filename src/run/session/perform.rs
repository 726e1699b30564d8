//! Carries out one request of the engine. Each is safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;

use crate::cluster::{ApiError, ApiPath, Cluster, Eviction};
use crate::drivers::{DriverHandle, Postponed, TaskKind};
use crate::model::{Key, Kind, Mark, Text, Workload, kured, relief};
use crate::run::engine::{Reply, Request};
use crate::run::lock::{Lock, LockError};

const BLIND_CHECK: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct EffectRunner {
    pub cluster: Cluster,
    pub driver: DriverHandle,
    pub lock: Arc<Lock>,
    pub run: Text,
}

pub(super) fn failed(request: &Request, why: &str) -> Reply {
    let why = Text::redacted(why);
    match request {
        Request::Evict { .. } => Reply::Eviction(Eviction::Failed(ApiError::NoAnswer(why))),
        _ => Reply::Failed(why),
    }
}

impl EffectRunner {
    pub async fn perform(&self, request: &Request) -> Reply {
        match self.attempt(request).await {
            Ok(reply) => reply,
            Err(error) if error.is::<Postponed>() => Reply::Postponed(error.to_string().into()),
            Err(error) => failed(request, &format!("{error:#}")),
        }
    }

    async fn attempt(&self, request: &Request) -> Result<Reply> {
        match request {
            Request::Start { task, .. } if task.stage == TaskKind::Explain => {}
            // The API may be back by now, and say that the run is another's.
            Request::Start { blind: true, .. } => {
                if let Ok(Err(lost @ LockError::Lost(_))) = tokio::time::timeout(BLIND_CHECK, self.lock.confirm()).await
                {
                    return Err(lost.into());
                }
            }
            _ if request.changes_something() => self.lock.confirm().await?,
            _ => {}
        }
        match request {
            Request::Cordon { node, .. } => self.cluster.set_mark(node, Mark::Cordon, Some(&self.run)).await?,
            Request::SetMark { node, mark } => match self.cluster.set_mark(node, mark.mark(), Some(&self.run)).await {
                Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                    return Ok(Reply::Refused(error.to_string().into()));
                }
                outcome => outcome?,
            },
            Request::Unmark { node, mark } => self.cluster.set_mark(node, *mark, None).await?,
            Request::RemoveProbe { pod, uid } => self.cluster.remove_probe(pod, uid).await?,
            Request::Probe(spec) => return Ok(Reply::Probe(self.cluster.probe_traffic(spec).await)),
            Request::DryRun { pods } => return Ok(Reply::DryRun(self.cluster.try_replacements(pods).await)),
            Request::CheckView { nodes } => return Ok(Reply::View { agrees: self.cluster.check_view(nodes).await? }),
            Request::Preflight { hop } => {
                return Ok(Reply::Preflight(self.driver.preflight(&self.cluster.snapshot(), hop).await.findings));
            }
            Request::KuredLock { daemon_set, on } => self.set_kured_lock(daemon_set, on.then_some(&self.run)).await?,
            Request::Ease { relief, .. } => {
                let made = self.cluster.patch_afresh(&relief.object(), |found| relief.make(found, &self.run)).await?;
                return Ok(made.map_or(Reply::Done, Reply::Changed));
            }
            Request::Unease { object } => {
                return Ok(self
                    .cluster
                    .patch_afresh(object, relief::put_back)
                    .await?
                    .map_or(Reply::Done, Reply::Changed));
            }
            Request::Start { task, .. } | Request::FetchAhead { task } => self.driver.start(task).await?,
            Request::Evict { pod, uid, .. } => return Ok(Reply::Eviction(self.cluster.evict(pod, uid).await)),
            Request::Poll { task, offset } => return Ok(Reply::Progress(self.driver.poll(task, *offset).await?)),
            Request::Heartbeat { node } => return Ok(Reply::Heartbeat(self.cluster.node_heartbeat(node).await?)),
        }
        Ok(Reply::Done)
    }

    async fn set_kured_lock(&self, daemon_set: &Key, run: Option<&Text>) -> Result<()> {
        let path = ApiPath::object(Kind::DaemonSet, daemon_set);
        let Some(found) = self.cluster.get(&path).await? else { return Ok(()) };
        if let Some(patch) = kured::patch(&Workload::deserialize(&found)?, run, self.cluster.snapshot().now) {
            self.cluster.merge_patch(&path, &patch).await?;
        }
        Ok(())
    }
}
