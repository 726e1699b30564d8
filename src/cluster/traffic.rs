//! Runs one traffic probe: a peer on another node, then a client on the node under test.

mod cleanup;
mod pods;

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::error::{timed_out, within};
use super::path::ApiPath;
use super::{ApiError, Cluster, ConnectionState};
use crate::model::time::brief;
use crate::model::{Key, Kind, Node, ObjectRef, ProbeOutcome, ProbeSpec, Text, TrafficCheck, TrafficResult};
use cleanup::{Cleanup, uid_if_ours};
use pods::PodProgress;

const POLL: Duration = Duration::from_millis(200);
const CREATE_AGAIN: Duration = Duration::from_secs(1);
/// Longer than the pause between two requests for `/readyz`, so a server that is silent for this long is unreachable.
const SILENCE: Duration = Duration::from_secs(5);
/// The client needs the rest: to start, and about 6 s to be sure of a failure.
const PEER_SHARE: f64 = 0.4;
/// Enough for a healthy server, so that a run which ends just after a probe leaves no pod.
const REMOVAL_WAIT: Duration = Duration::from_millis(500);

impl Cluster {
    /// It ends within the spec's patience. Its pods are removed however it ends, even if it is dropped.
    pub async fn probe_traffic(&self, spec: &ProbeSpec) -> ProbeOutcome {
        let began = Instant::now();
        let (namespace, cleanup) = (self.snapshot().probe_namespace(), Cleanup::new(self.api.clone(), spec.id.clone()));
        let mut probe = RunningProbe { cluster: self, spec, namespace, cleanup, outage: None };
        let outcome = probe.run(began).await.map_or_else(|outcome| outcome, ProbeOutcome::Ran);
        let removals = futures::future::join_all(probe.cleanup.sweep());
        timeout_at((began + spec.patience).min(Instant::now() + REMOVAL_WAIT), removals).await.ok();
        outcome
    }

    /// Deletes the pod at once. One that is gone, or has another UID, is no error.
    pub async fn remove_probe(&self, pod: &Key, uid: &str) -> Result<(), ApiError> {
        cleanup::remove(&self.api, pod, uid).await
    }
}

struct RunningProbe<'a> {
    cluster: &'a Cluster,
    spec: &'a ProbeSpec,
    namespace: &'static str,
    cleanup: Cleanup,
    /// Set if the API was unreachable while the client ran. The client's Service was then down, and its kubelet
    /// unheard.
    outage: Option<ApiError>,
}

struct Created {
    key: Key,
    uid: Text,
}

fn interrupted(error: &ApiError) -> ProbeOutcome {
    ProbeOutcome::Interrupted(error.to_string().into())
}

/// Whether the same request would be refused again.
fn is_refusal(error: &ApiError) -> bool {
    match error {
        ApiError::NoAnswer(_) | ApiError::TimedOut(_) | ApiError::Certificate(_) => false,
        ApiError::Status { code: 401 | 408 | 409 | 429, .. } => false,
        // A webhook that fails is a plain InternalError, known only by the server's message.
        ApiError::Status { code, message } => *code < 500 || message.contains("webhook"),
    }
}

impl RunningProbe<'_> {
    async fn run(&mut self, began: Instant) -> Result<TrafficResult, ProbeOutcome> {
        let (spec, deadline) = (self.spec, began + self.spec.patience);
        if !self.node_is(&spec.node, Node::can_run_probe).unwrap_or(true) {
            return Err(ProbeOutcome::Refused(format!("{} runs Windows", spec.node).into()));
        }
        let peer = self.start_peer(began + spec.patience.mul_f64(PEER_SHARE)).await;
        self.outage = None;

        let manifest = pods::client(spec, peer.as_ref().map(|(_, ip)| ip.as_str()));
        let client = self.create(spec.client_name(), &manifest, deadline).await?;
        let finished = |progress| if let PodProgress::Finished(result) = progress { Some(result) } else { None };
        let mut result = self.follow(&client, deadline, finished).await?;
        if let Some(error) = self.outage.as_ref().filter(|_| !result.failed.is_empty()) {
            return Err(interrupted(error));
        }
        let is_fair = match &peer {
            Some((peer, _)) => !result.failed.contains(&TrafficCheck::Pod) || self.still_serves(peer, deadline).await?,
            None => false,
        };
        if !is_fair {
            result.passed.remove(&TrafficCheck::Pod);
            result.failed.remove(&TrafficCheck::Pod);
        }
        Ok(result)
    }

    fn node_is(&self, name: &str, is: fn(&Node) -> bool) -> Option<bool> {
        self.cluster.api.store.read(|state| state.snapshot.node(name).map(is))
    }

    /// The peer and its address, if it runs in time.
    async fn start_peer(&mut self, deadline: Instant) -> Option<(Created, Text)> {
        let spec = self.spec;
        let node = spec.peer.as_ref().filter(|node| self.node_is(node, Node::can_run_probe) != Some(false))?;
        let peer = self.create(spec.peer_name(), &pods::peer(spec, node), deadline).await.ok()?;
        let running = |progress| if let PodProgress::Running { ip } = progress { Some(ip) } else { None };
        let ip = self.follow(&peer, deadline, running).await.ok()?;
        Some((peer, ip))
    }

    async fn still_serves(&self, peer: &Created, deadline: Instant) -> Result<bool, ProbeOutcome> {
        let progress = timeout_at(deadline, self.look(peer)).await.unwrap_or(Err(timed_out(self.spec.patience)));
        // A pod on a node that is down goes on reading as it last did.
        let node_is_up = self.spec.peer.as_ref().and_then(|node| self.node_is(node, Node::is_ready)) == Some(true);
        Ok(matches!(progress.map_err(|error| interrupted(&error))?, PodProgress::Running { .. }) && node_is_up)
    }

    async fn create(&mut self, name: Text, manifest: &Value, deadline: Instant) -> Result<Created, ProbeOutcome> {
        let (key, began) = (Key::new(self.namespace, name), Instant::now());
        let path = ApiPath::collection(Kind::Pod, self.namespace);
        self.cleanup.note(&key, None);
        let mut last_error = None;
        let trying = async {
            loop {
                let error = match self.cluster.create(&path, manifest).await {
                    Ok(pod) => return Ok(Text::new(pod["metadata"]["uid"].as_str().unwrap_or_default())),
                    Err(error) if is_refusal(&error) => return Err(error),
                    Err(error) => error,
                };
                // An earlier try, whose answer was lost, may have made it.
                if error.code() == Some(409)
                    && let Ok(Some(found)) = self.cluster.get(&ApiPath::pod(&key)).await
                    && let Some(uid) = uid_if_ours(&found, &self.spec.id)
                {
                    return Ok(uid);
                }
                last_error = Some(error);
                sleep(CREATE_AGAIN).await;
            }
        };
        match timeout_at(deadline, trying).await {
            Ok(Ok(uid)) => {
                self.cleanup.note(&key, Some(uid.clone()));
                Ok(Created { key, uid })
            }
            Ok(Err(error)) => {
                if last_error.is_none() {
                    self.cleanup.forget(&key);
                }
                Err(ProbeOutcome::Refused(error.to_string().into()))
            }
            Err(_) => Err(self.not_created(last_error, began.elapsed())),
        }
    }

    /// A server that answers all else and sits on this request has a slow webhook, and would do the same again.
    fn not_created(&self, last_error: Option<ApiError>, waited: Duration) -> ProbeOutcome {
        let is_up = waited > SILENCE && matches!(self.cluster.link(), ConnectionState::Live { age } if age < SILENCE);
        match last_error {
            Some(ApiError::NoAnswer(why) | ApiError::Certificate(why)) => ProbeOutcome::Interrupted(why),
            Some(ApiError::TimedOut(why)) if !is_up => ProbeOutcome::Interrupted(why),
            Some(error @ ApiError::Status { .. }) => interrupted(&error),
            _ if is_up => {
                ProbeOutcome::Refused(format!("the API server did not admit the pod in {}", brief(waited)).into())
            }
            _ => interrupted(&timed_out(waited)),
        }
    }

    async fn look(&self, pod: &Created) -> Result<PodProgress, ApiError> {
        let found = within(SILENCE, self.cluster.get(&ApiPath::pod(&pod.key))).await??;
        let found = found.filter(|found| found["metadata"]["uid"] == *pod.uid);
        Ok(found.map_or_else(|| PodProgress::Failed("the pod was deleted".into()), |found| pods::progress(&found)))
    }

    /// Reads the pod until `wanted` finds something in it.
    async fn follow<T>(
        &mut self,
        pod: &Created,
        deadline: Instant,
        wanted: impl Fn(PodProgress) -> Option<T>,
    ) -> Result<T, ProbeOutcome> {
        let (mut reason, mut heard) = (None, Instant::now());
        let mut last_error = None;
        while let Ok(answer) = timeout_at(deadline, async {
            sleep(POLL).await;
            self.look(pod).await
        })
        .await
        {
            match answer {
                Ok(PodProgress::Failed(why)) => return Err(ProbeOutcome::NotStarted(why)),
                Ok(PodProgress::Waiting(why)) => {
                    reason = why.or(reason);
                    heard = Instant::now();
                    last_error = None;
                }
                Ok(progress) => match wanted(progress) {
                    Some(found) => return Ok(found),
                    None => {
                        reason = Some("it ran and did not end".into());
                        heard = Instant::now();
                        last_error = None;
                    }
                },
                Err(error) if is_refusal(&error) => return Err(ProbeOutcome::Refused(error.to_string().into())),
                Err(error) if error.code() == Some(429) => last_error = Some(error),
                Err(error) => self.outage = Some(error),
            }
        }
        let silence = (heard.elapsed() > SILENCE / 2).then(|| timed_out(heard.elapsed()));
        if let Some(error) = self.outage.clone().or(last_error).or(silence) {
            return Err(interrupted(&error));
        }
        let reason = reason.or_else(|| self.last_warning(&pod.key));
        let no_answer = || format!("no answer in {}", brief(self.spec.patience)).into();
        Err(ProbeOutcome::NotStarted(reason.unwrap_or_else(no_answer)))
    }

    /// Why a sandbox cannot be made is told only in an event.
    fn last_warning(&self, pod: &Key) -> Option<Text> {
        let object = ObjectRef { kind: "Pod".into(), namespace: pod.namespace.clone(), name: pod.name.clone() };
        let snapshot = self.cluster.snapshot();
        let event = snapshot.events_about(&object).max_by_key(|event| event.last_seen())?;
        Some(format!("{}: {}", event.reason, event.message).into())
    }
}
