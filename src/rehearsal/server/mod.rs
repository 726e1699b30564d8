//! As much of the Kubernetes API as upkeel calls.

mod routes;
pub mod streams;
mod usage;
mod writes;

use std::io;

use http::{Method, Request, Response, header};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use self::streams::Body;
use super::shared::Shared;

pub enum ApiReply {
    Json(Value),
    Text(u16, String),
    Stream(Body),
}

/// A `Status` that reports a failure.
pub struct FailureStatus(pub Value);

pub fn refuse(code: u16, message: impl AsRef<str>) -> FailureStatus {
    FailureStatus(json!({"kind": "Status", "status": "Failure", "code": code, "message": message.as_ref()}))
}

fn not_found() -> FailureStatus {
    refuse(404, "not found")
}

pub async fn answer(shared: Shared, request: Request<kube::client::Body>) -> io::Result<Response<Body>> {
    connect(&shared)?;
    let call = ApiCall::read(request).await;
    let reply = shared.act(|simulator| call.route(simulator, &shared));
    response(&shared, reply)
}

/// Fails as a connection would while the server is down.
pub fn connect(shared: &Shared) -> io::Result<()> {
    if shared.lock().api_is_up { Ok(()) } else { Err(io::ErrorKind::ConnectionRefused.into()) }
}

pub fn response(shared: &Shared, reply: Result<ApiReply, FailureStatus>) -> io::Result<Response<Body>> {
    let (code, body) = match reply {
        Ok(ApiReply::Json(value)) => (200, streams::whole(value.to_string())),
        Ok(ApiReply::Text(code, text)) => (code, streams::whole(text)),
        Ok(ApiReply::Stream(body)) => (200, body),
        Err(FailureStatus(status)) => {
            (status["code"].as_u64().unwrap_or(500) as u16, streams::whole(status.to_string()))
        }
    };
    let date = shared.lock().state.now.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
    Response::builder().status(code).header(header::DATE, date).body(body).map_err(io::Error::other)
}

pub struct ApiCall {
    pub method: Method,
    pub path: String,
    pub query: String,
    pub body: Value,
}

impl ApiCall {
    pub async fn read(request: Request<kube::client::Body>) -> Self {
        let (head, body) = request.into_parts();
        Self {
            method: head.method,
            path: head.uri.path().into(),
            query: head.uri.query().unwrap_or_default().into(),
            body: serde_json::from_slice(&body.collect_bytes().await.unwrap_or_default()).unwrap_or_default(),
        }
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        self.query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(decoded)
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
