//! Stands between the client and the rehearsal's server: records requests, and refuses, delays or loses them.

use std::io;
use std::sync::MutexGuard;
use std::time::Duration;

use futures::stream::{self, StreamExt};
use http::{Method, Request, Response};
use http_body_util::StreamBody;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::TestCluster;
use crate::cluster::{Cluster, WatchOptions};
use crate::rehearsal::server::streams::{self, Body};
use crate::rehearsal::server::{self, ApiCall, ApiReply, FailureStatus, refuse};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ApiState {
    Up,
    Refusing,
    /// It accepts requests and answers none.
    Hanging,
}

/// A request that would change the cluster. Access reviews are not among them.
#[derive(Clone, Debug)]
pub struct Write {
    pub at: Instant,
    pub method: String,
    pub path: String,
    pub body: Value,
    /// 200, or the status of the refusal.
    pub code: u16,
}

#[derive(Default)]
pub struct Faults {
    cuts_watches: bool,
    writes: Vec<Write>,
    requests: Vec<String>,
    /// Each with the number of times that it is still to strike.
    lost_answers: Vec<(String, usize)>,
    refusals: Vec<(String, u16, usize)>,
    delays: Vec<(String, Duration)>,
    denied: Vec<(String, String)>,
}

/// What is kept waiting until the test lets it go.
#[derive(Default)]
pub struct Stalls {
    everything: bool,
    pod_watches: bool,
}

impl TestCluster {
    fn faults(&self) -> MutexGuard<'_, Faults> {
        self.faults.lock().unwrap()
    }

    /// A new connection, with watches of its own.
    pub fn connect(&self, options: WatchOptions) -> Cluster {
        let cluster = self.clone();
        let service = tower::service_fn(move |request| cluster.clone().answer(request));
        self.rehearsal.cluster_over(kube::Client::new(service, "default"), options)
    }

    pub fn set_api(&self, state: ApiState) {
        self.shared.act(|simulator| simulator.api_is_up = state != ApiState::Refusing);
        self.stalls.send_modify(|stalls| stalls.everything = state == ApiState::Hanging);
    }

    /// Ends each watch after its next events, as a real server ends one that falls behind.
    pub fn cut_watches(&self) {
        self.faults().cuts_watches = true;
    }

    /// Watches of pods stay open and pass nothing on, as behind a broken proxy. Lists and reads still work.
    pub fn stall_pod_watches(&self, stalled: bool) {
        self.stalls.send_modify(|stalls| stalls.pod_watches = stalled);
    }

    /// The next write whose `METHOD /path` contains `part` takes effect, and its answer never arrives.
    pub fn lose_answer(&self, part: &str) {
        self.faults().lost_answers.push((part.into(), 1));
    }

    /// The next `times` requests whose `METHOD /path?query` contains `part` get this status.
    pub fn refuse(&self, part: &str, code: u16, times: usize) {
        self.faults().refusals.push((part.into(), code, times));
    }

    /// Each request whose `METHOD /path` contains `part` is this long on its way, and is dropped if its sender gives
    /// up.
    pub fn delay(&self, part: &str, delay: Duration) {
        self.faults().delays.push((part.into(), delay));
    }

    /// Access reviews deny this verb on this resource, as in `create` on `pods/eviction`.
    pub fn deny(&self, verb: &str, resource: &str) {
        self.faults().denied.push((verb.into(), resource.into()));
    }

    pub fn writes(&self) -> Vec<Write> {
        self.faults().writes.clone()
    }

    /// Every request that reached the server, as `METHOD /path?query`.
    pub fn requests(&self) -> Vec<String> {
        self.faults().requests.clone()
    }

    async fn answer(self, request: Request<kube::client::Body>) -> io::Result<Response<Body>> {
        self.unstalled(false).await?;
        let call = ApiCall::read(request).await;
        let line = format!("{} {}", call.method, call.path);
        let delay = self.faults().delays.iter().rfind(|(part, _)| line.contains(part)).map(|(_, delay)| *delay);
        if let Some(delay) = delay {
            sleep(delay).await;
        }
        let reply =
            self.shared.act(|simulator| self.faults().intercept(&call, || call.route(simulator, &self.shared)))?;
        let reply = match reply {
            Ok(ApiReply::Stream(events)) if call.parameter("watch").is_some() => {
                Ok(ApiReply::Stream(self.relay(&call, events)))
            }
            reply => reply,
        };
        server::response(&self.shared, reply)
    }

    /// Ends once an answer may go out, or fails as a connection would.
    async fn unstalled(&self, is_pod_watch: bool) -> io::Result<()> {
        let mut changes = self.shared.changes();
        let mut stalls = self.stalls.subscribe();
        loop {
            server::connect(&self.shared)?;
            let Stalls { everything, pod_watches } = *stalls.borrow_and_update();
            if !(everything || (is_pod_watch && pod_watches)) {
                return Ok(());
            }
            tokio::select! {
                _ = changes.changed() => {}
                _ = stalls.changed() => {}
            }
        }
    }

    /// A watch's events as they get through. One that is stalled still ends on time.
    fn relay(&self, call: &ApiCall, events: Body) -> Body {
        let is_pod_watch = call.path.ends_with("/pods");
        let relayed = stream::unfold(Some((self.clone(), events)), move |open| async move {
            let (cluster, mut events) = open?;
            let frame = events.next().await?;
            let frame = cluster.unstalled(is_pod_watch).await.and(frame);
            let goes_on = !cluster.faults().cuts_watches;
            Some((frame, goes_on.then_some((cluster, events))))
        });
        let length = streams::length(call.parameter("timeoutSeconds").and_then(|seconds| seconds.parse().ok()));
        StreamBody::new(relayed.take_until(sleep(length)).boxed())
    }
}

fn strike(times: &mut usize) -> bool {
    times.checked_sub(1).map(|left| *times = left).is_some()
}

impl Faults {
    fn intercept<T>(
        &mut self,
        call: &ApiCall,
        serve: impl FnOnce() -> Result<T, FailureStatus>,
    ) -> io::Result<Result<T, FailureStatus>> {
        let line = format!("{} {}?{}", call.method, call.path, call.query);
        self.requests.push(line.clone());
        if call.path.ends_with("accessreviews") {
            let asked = |field: &str| call.body["spec"]["resourceAttributes"][field].as_str().unwrap_or_default();
            let resource = format!("{}/{}", asked("resource"), asked("subresource")).trim_end_matches('/').to_owned();
            let denied = self.denied.contains(&(asked("verb").into(), resource));
            return Ok(if denied {
                Err(FailureStatus(json!({"code": 201, "status": {"allowed": false}})))
            } else {
                serve()
            });
        }
        let mut refusals = self.refusals.iter_mut();
        let reply =
            match refusals.find_map(|(part, code, times)| (line.contains(&**part) && strike(times)).then_some(*code)) {
                Some(code) => Err(refuse(code, "refused by the test")),
                None => serve(),
            };
        if call.method != Method::GET {
            let code = reply.as_ref().map_or_else(|refusal| refusal.0["code"].as_u64().unwrap() as u16, |_| 200);
            let (method, path, body) = (call.method.to_string(), call.path.clone(), call.body.clone());
            self.writes.push(Write { at: Instant::now(), method, path, body, code });
            if self.lost_answers.iter_mut().any(|(part, times)| line.contains(&**part) && strike(times)) {
                return Err(io::ErrorKind::ConnectionReset.into());
            }
        }
        Ok(reply)
    }
}
