//! As much of the Kubernetes API as upkeel calls.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::{Method, Request, Response, header};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::streams::{self, Body, Scope};
use super::world::{Shared, World};
use crate::cluster::custom_to_json;
use crate::model::{DeprecatedCall, HelmRelease, Key, Kind, LogTail, Object, ReadState, merge_patch};
use crate::plan::{self, Eviction};

enum Reply {
    Json(Value),
    Text(u16, String),
    Stream(Body),
}

/// A `Status` that reports a failure.
pub struct Refusal(pub Value);

pub fn refuse(code: u16, message: impl AsRef<str>) -> Refusal {
    Refusal(json!({"kind": "Status", "status": "Failure", "code": code, "message": message.as_ref()}))
}

fn not_found() -> Refusal {
    refuse(404, "not found")
}

pub async fn answer(shared: Shared, request: Request<kube::client::Body>) -> io::Result<Response<Body>> {
    streams::reach(&shared).await?;
    let (head, body) = request.into_parts();
    #[cfg(test)]
    super::handles::delayed(&shared, format!("{} {}", head.method, head.uri.path())).await;
    let body = serde_json::from_slice(&body.collect_bytes().await.unwrap_or_default()).unwrap_or_default();
    let call = Call { method: &head.method, path: head.uri.path(), query: head.uri.query().unwrap_or_default(), body };
    #[cfg(not(test))]
    let reply = shared.act(|world| call.route(world, &shared));
    #[cfg(test)]
    let reply = shared.act(|world| world.intercept(&call, |world| call.route(world, &shared)))?;
    let (code, body) = match reply {
        Ok(Reply::Json(value)) => (200, streams::whole(value.to_string())),
        Ok(Reply::Text(code, text)) => (code, streams::whole(text)),
        Ok(Reply::Stream(body)) => (200, body),
        Err(Refusal(status)) => (status["code"].as_u64().unwrap_or(500) as u16, streams::whole(status.to_string())),
    };
    let date = shared.look().state.now.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
    Response::builder().status(code).header(header::DATE, date).body(body).map_err(io::Error::other)
}

pub struct Call<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    pub query: &'a str,
    pub body: Value,
}

/// What the snapshot could not read, the rehearsal does not serve, so that it is unknown here too.
fn readable(state: &ReadState) -> Result<(), Refusal> {
    match state {
        ReadState::Live | ReadState::Stale => Ok(()),
        ReadState::Forbidden => Err(refuse(403, "forbidden when the snapshot was taken")),
        ReadState::NotServed => Err(not_found()),
        ReadState::Loading | ReadState::NotCollected => Err(refuse(501, "not in the snapshot")),
        ReadState::Failed(why) => Err(refuse(500, why)),
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Call<'_> {
    fn parameter(&self, name: &str) -> Option<String> {
        self.query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(decoded)
    }

    fn route(&self, world: &mut World, shared: &Shared) -> Result<Reply, Refusal> {
        let segments: Vec<String> = self.path.split('/').skip(1).map(decoded).collect();
        let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
        let state = &world.state;
        let (group, rest) = match segments.as_slice() {
            ["version"] => return Ok(Reply::Json(json!({"gitVersion": state.server_version}))),
            ["readyz"] => {
                readable(&state.failing_readyz.state)?;
                let failing: String = state.failing_readyz.value.iter().map(|c| format!("[-]{c} failed\n")).collect();
                return Ok(Reply::Text(if failing.is_empty() { 200 } else { 500 }, failing));
            }
            ["metrics"] => {
                readable(&state.deprecated_calls.state)?;
                return Ok(Reply::Text(200, state.deprecated_calls.value.iter().map(series).collect()));
            }
            ["api", _, "secrets"] => {
                readable(&state.helm_releases.state)?;
                return Ok(list(state.helm_releases.value.iter().map(release_record).collect()));
            }
            ["apis", _, _, "selfsubjectaccessreviews"] => return Ok(Reply::Json(json!({"status": {"allowed": true}}))),
            ["apis", _] => return Ok(Reply::Json(json!({"versions": [{"version": "v1"}]}))),
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => return Err(not_found()),
        };
        let (namespace, plural, rest) = match rest {
            ["namespaces", namespace, plural, rest @ ..] => (*namespace, *plural, rest),
            [plural, rest @ ..] => ("", *plural, rest),
            [] => return Err(not_found()),
        };
        let served = |kind: &&Kind| (kind.resource().group, kind.resource().plural) == (group, plural);
        let Some(&kind) = Kind::ALL.iter().find(served) else {
            return self.custom(world, &format!("{plural}.{group}"));
        };
        readable(&state.status(kind).state)?;
        let key = Key::new(namespace, rest.first().copied().unwrap_or_default());
        match (self.method.as_str(), rest) {
            ("GET", []) => Ok(Reply::Stream(self.list_or_watch(world, shared, kind, namespace))),
            ("GET", [_, "log"]) => match state.logs.get(&key) {
                Some(LogTail::Lines(lines)) => Ok(Reply::Text(200, lines.iter().map(|l| format!("{l}\n")).collect())),
                Some(LogTail::Unavailable(why)) => Err(refuse(400, why)),
                None => Err(refuse(400, "the rehearsal has no log of this pod")),
            },
            ("GET", [node]) if namespace == "kube-node-lease" => {
                state.node(node).ok_or_else(not_found)?;
                let time = world.renewal(node);
                Ok(Reply::Json(json!({"spec": {"holderIdentity": node, "renewTime": time}})))
            }
            ("GET", [_]) => stored(world, kind, &key).map(Reply::Json),
            ("POST", [_, "eviction"]) => self.evict(world, &key),
            (_, [] | [_]) => self.write(world, kind, key).map(Reply::Json),
            _ => Err(not_found()),
        }
    }

    fn list_or_watch(&self, world: &World, shared: &Shared, kind: Kind, namespace: &str) -> Body {
        let field = |prefix| self.parameter("fieldSelector").and_then(|s| Some(s.strip_prefix(prefix)?.to_owned()));
        let scope =
            Scope { kind, namespace: namespace.into(), name: field("metadata.name="), node: field("spec.nodeName=") };
        let number = |name| self.parameter(name).and_then(|value| value.parse().ok());
        match self.parameter("watch") {
            Some(_) => streams::watch(shared.clone(), scope, number("resourceVersion"), number("timeoutSeconds")),
            None => streams::list(world, scope),
        }
    }

    /// Nothing changes these objects here.
    fn custom(&self, world: &World, resource: &str) -> Result<Reply, Refusal> {
        let table = world.state.custom.get(resource).ok_or_else(|| refuse(501, "not in the snapshot"))?;
        readable(&table.status.state)?;
        Ok(match self.parameter("watch") {
            Some(_) => Reply::Stream(streams::quiet(self.parameter("timeoutSeconds").and_then(|s| s.parse().ok()))),
            None => list(table.iter().map(|object| custom_to_json(resource, object)).collect()),
        })
    }

    fn evict(&self, world: &mut World, key: &Key) -> Result<Reply, Refusal> {
        let pod = world.state.pods.get(key).ok_or_else(not_found)?;
        if self.body["deleteOptions"]["preconditions"]["uid"].as_str().is_some_and(|uid| pod.metadata.uid != uid) {
            return Err(refuse(409, "the UID in the precondition does not match"));
        }
        match plan::eviction(&world.state, pod) {
            Eviction::Allowed => world.terminate(pod.clone()),
            Eviction::Ambiguous { .. } => return Err(refuse(500, "This pod has more than one PodDisruptionBudget")),
            Eviction::Refused { pdb } => {
                let status = world.state.pdbs.find(&key.namespace, &pdb).map(|pdb| &pdb.status);
                let (needs, has) = status.map_or((0, 0), |status| (status.desired_healthy, status.current_healthy));
                let cause = format!("The PodDisruptionBudget {pdb} needs {needs} healthy pods and has {has} currently");
                let mut refusal = refuse(429, "the pod's disruption budget refuses");
                refusal.0["details"] = json!({"causes": [{"reason": "DisruptionBudget", "message": cause}]});
                return Err(refusal);
            }
        }
        Ok(Reply::Json(json!({"kind": "Status", "status": "Success"})))
    }

    fn write(&self, world: &mut World, kind: Kind, mut key: Key) -> Result<Value, Refusal> {
        let mut new = self.body.clone();
        if self.method == Method::POST {
            key.name = new["metadata"]["name"].as_str().unwrap_or_default().into();
            if stored(world, kind, &key).is_ok() {
                return Err(refuse(409, format!("{key} already exists")));
            }
        } else {
            let old = stored(world, kind, &key)?;
            let expected = &self.body[if self.method == Method::DELETE { "preconditions" } else { "metadata" }];
            let differs =
                |field| expected[field].as_str().is_some_and(|is| !is.is_empty() && old["metadata"][field] != is);
            if differs("resourceVersion") || differs("uid") {
                return Err(refuse(409, "the object has been modified"));
            } else if self.method == Method::DELETE {
                world.delete(kind, &key);
                return Ok(old);
            } else if self.method == Method::PATCH {
                new = old.clone();
                merge_patch::apply(&mut new, &self.body);
            }
            merge_patch::apply(&mut new, &json!({"metadata": {"uid": old["metadata"]["uid"]}}));
        }
        merge_patch::apply(&mut new, &json!({"metadata": key}));
        world.put(kind.decode_value(&new).map_err(|error| refuse(422, error.to_string()))?);
        if kind == Kind::Pod && self.method == Method::POST {
            world.admit_probe(key.clone(), &new);
        }
        if kind == Kind::Lease {
            world.leases.insert(key.clone(), new);
        }
        stored(world, kind, &key)
    }
}

fn stored(world: &World, kind: Kind, key: &Key) -> Result<Value, Refusal> {
    let object: Object = world.state.object(kind, key).ok_or_else(not_found)?;
    let mut value = world.leases.get(key).filter(|_| kind == Kind::Lease).cloned().unwrap_or_else(|| json!(object));
    merge_patch::apply(
        &mut value,
        &json!({"metadata": {"uid": object.meta().uid, "resourceVersion": object.meta().resource_version}}),
    );
    if matches!(&object, Object::Pod(pod) if pod.is_probe()) {
        super::probes::complete(&mut value);
    }
    Ok(value)
}

fn list(items: Vec<Value>) -> Reply {
    Reply::Json(json!({"metadata": {"resourceVersion": "1"}, "items": items}))
}

fn series(call: &DeprecatedCall) -> String {
    let DeprecatedCall { group, version, resource, removed_release } = call;
    let labels =
        format!("group={group:?},removed_release={removed_release:?},resource={resource:?},version={version:?}");
    format!("apiserver_requested_deprecated_apis{{{labels}}} 1\n")
}

fn release_record(release: &HelmRelease) -> Value {
    let objects = release.objects.iter();
    let documents = objects.map(|o| json!({"apiVersion": o.api_version, "kind": o.kind, "metadata": {"name": o.name}}));
    let manifest = documents.map(|document| document.to_string()).collect::<Vec<_>>().join("\n---\n");
    let record = json!({"name": release.name, "manifest": manifest}).to_string();
    json!({
        "metadata": {"namespace": release.namespace, "labels": {"status": "deployed"}},
        "data": {"release": BASE64.encode(BASE64.encode(record))},
    })
}
