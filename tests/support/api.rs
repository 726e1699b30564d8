//! A small blocking client that speaks plain JSON to the API server.

use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::pki::crypto;
use super::{items, text, wait_for};

/// Logged in as `harness`, whose requests the audit log leaves out.
#[derive(Clone)]
pub struct Api {
    agent: ureq::Agent,
    server: String,
    token: String,
}

/// An answer. The status is 0 when none came.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: Value,
}

impl Reply {
    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

pub enum Change {
    /// Everything there is: first, and again after each break in the watch.
    Listed(Vec<Value>),
    Applied(Value),
    Deleted(Value),
}

/// Ends its watch when dropped.
pub struct Watch(Arc<AtomicBool>);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Api {
    pub(super) fn new(server: &str, authority_pem: &str, token: &str) -> Self {
        let roots = RootCerts::new_with_certs(&[Certificate::from_pem(authority_pem.as_bytes()).unwrap()]);
        let agent = ureq::Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(crypto()).build())
            .proxy(None)
            .http_status_as_error(false)
            .timeout_connect(Some(Duration::from_secs(20)))
            .build()
            .new_agent();
        Self { agent, server: server.to_owned(), token: token.to_owned() }
    }

    /// One request, whatever comes of it. A `PATCH` is a JSON merge patch; a body that is not JSON comes as a string.
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Reply {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.server))
            .header("Authorization", format!("Bearer {}", self.token))
            .header("Content-Type", content_type)
            .body(body.map(Value::to_string).unwrap_or_default())
            .unwrap();
        let request = self.agent.configure_request(request).timeout_global(Some(Duration::from_secs(90))).build();
        let answer = self.agent.run(request).and_then(|mut response| {
            let body = response.body_mut().with_config().limit(u64::MAX).read_to_string()?;
            Ok((response.status().as_u16(), body))
        });
        match answer {
            Ok((status, body)) => Reply { status, body: serde_json::from_str(&body).unwrap_or(Value::String(body)) },
            Err(error) => Reply { status: 0, body: Value::String(error.to_string()) },
        }
    }

    #[track_caller]
    fn must(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        let reply = self.request(method, path, body);
        assert!(reply.is_ok(), "{method} {path}: {} {}", reply.status, reply.body);
        reply.body
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.must("GET", path, None)
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        items(&self.get(path)["items"]).to_vec()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Value {
        self.must("POST", path, Some(body))
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        self.must("PATCH", path, Some(patch))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.must("DELETE", path, None)
    }

    /// Creates an object where its `apiVersion`, `kind` and namespace say, making the namespace if need be.
    /// For a custom resource definition, waits until it is served.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        if let Some(name) = object["metadata"]["namespace"].as_str() {
            self.request("POST", "/api/v1/namespaces", Some(&json!({"metadata": {"name": name}})));
        }
        let created = self.post(&collection_of(object), object);
        if object["kind"] == "CustomResourceDefinition" {
            let spec = &object["spec"];
            let version = items(&spec["versions"]).iter().find(|version| version["served"] == true).unwrap();
            let path =
                format!("/apis/{}/{}/{}", text(&spec["group"]), text(&version["name"]), text(&spec["names"]["plural"]));
            wait_for(&path, || self.request("GET", &path, None).is_ok().then_some(()));
        }
        created
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> Value {
        self.get(&format!("/api/v1/nodes/{name}"))
    }

    #[track_caller]
    pub fn nodes(&self) -> Vec<Value> {
        self.list("/api/v1/nodes")
    }

    #[track_caller]
    pub fn pods(&self) -> Vec<Value> {
        self.list("/api/v1/pods")
    }

    #[track_caller]
    pub fn set_cordon(&self, node: &str, cordoned: bool) {
        self.patch(&format!("/api/v1/nodes/{node}"), &json!({"spec": {"unschedulable": cordoned}}));
    }

    /// The names of the cordoned nodes, sorted.
    #[track_caller]
    pub fn cordoned(&self) -> Vec<String> {
        self.nodes().iter().filter(|node| node["spec"]["unschedulable"] == true).map(super::key_of).collect()
    }

    /// Lists and watches a collection on a thread of its own, through outages.
    pub fn watch(&self, path: &str, mut on_change: impl FnMut(Change) + Send + 'static) -> Watch {
        let ended = Arc::new(AtomicBool::new(false));
        let (api, path, watch) = (self.clone(), path.to_owned(), Watch(ended.clone()));
        std::thread::spawn(move || {
            while !ended.load(Ordering::Relaxed) {
                api.follow(&path, &ended, &mut on_change);
                std::thread::sleep(Duration::from_millis(200));
            }
        });
        watch
    }

    fn follow(&self, path: &str, ended: &AtomicBool, on_change: &mut impl FnMut(Change)) -> Option<()> {
        let list = Some(self.request("GET", path, None)).filter(Reply::is_ok)?.body;
        on_change(Change::Listed(items(&list["items"]).to_vec()));
        let joint = if path.contains('?') { '&' } else { '?' };
        let version = text(&list["metadata"]["resourceVersion"]);
        let url = format!("{}{path}{joint}watch=true&resourceVersion={version}", self.server);
        let response = self.agent.get(url).header("Authorization", format!("Bearer {}", self.token)).call().ok()?;
        for line in BufReader::new(response.into_body().into_reader()).lines() {
            let mut event: Value = serde_json::from_str(&line.ok()?).ok()?;
            let object = event["object"].take();
            match text(&event["type"]) {
                _ if ended.load(Ordering::Relaxed) => break,
                "ADDED" | "MODIFIED" => on_change(Change::Applied(object)),
                "DELETED" => on_change(Change::Deleted(object)),
                _ => break,
            }
        }
        None
    }
}

/// The URL path of an object that has its `apiVersion` and `kind`.
pub fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), text(&object["metadata"]["name"]))
}

fn collection_of(object: &Value) -> String {
    let root = match text(&object["apiVersion"]) {
        "v1" => "/api/v1".to_owned(),
        group_version => format!("/apis/{group_version}"),
    };
    let resource = plural(text(&object["kind"]));
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{root}/namespaces/{namespace}/{resource}"),
        None => format!("{root}/{resource}"),
    }
}

pub(super) fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        _ if kind == "endpoints" => kind,
        _ if kind.ends_with('s') => kind + "es",
        Some(stem) if !stem.ends_with(['a', 'e']) => format!("{stem}ies"),
        _ => kind + "s",
    }
}
