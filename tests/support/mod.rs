//! A real Kubernetes control plane with stand-in kubelets, and the real `upkeel` binary to point at it.
//!
//! Nothing here uses upkeel's own modules, so a fault in them cannot hide itself.
//! `tests/control_plane/harness.rs` shows each part in use.

// A harness that cannot go on has only panic to say so.
#![allow(clippy::unwrap_used, clippy::panic)]

mod api;
mod audit;
mod cases;
mod cluster;
mod kubelets;
mod logs;
pub mod objects;
mod observer;
mod operator;
mod pki;
mod programs;
pub mod seed;
mod terminal;
mod tunnel;

use std::time::{Duration, Instant};

pub use api::{Api, Change, Watch, path_of};
pub use audit::Request;
pub use cases::Case;
pub use cluster::Cluster;
pub use kubelets::{Fault, Kubelets, On, Traffic};
pub use observer::Observer;
pub use operator::{Finished, Operator, Running};
pub use pki::DOMAIN;
pub use programs::{NEW, OLD, Process, free_port, program, real_program};
pub use rustix::process::Signal;
pub use terminal::Terminal;
pub use tunnel::Tunnel;

/// How long any wait lasts before its test fails. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Waits until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(PATIENCE, probe) {
        Some(value) => value,
        None => panic!("timed out waiting for {what}"),
    }
}

/// Waits until `holds` is true.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Asks `probe` at a slowing pace until it gives a value or `limit` has passed.
pub fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return Some(value);
        }
        if start.elapsed() > limit {
            return None;
        }
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
}

/// The string in a JSON value, or "" for anything else.
pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of a JSON array, or none for anything else.
pub fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `namespace/name`, or the name alone for an object that has no namespace.
pub fn key_of(object: &serde_json::Value) -> String {
    let name = text(&object["metadata"]["name"]);
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{namespace}/{name}"),
        None => name.to_owned(),
    }
}

/// Whether a pod or node has the condition `Ready=True`.
pub fn is_ready(object: &serde_json::Value) -> bool {
    items(&object["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
}

/// Whether a pod is one of upkeel's traffic probes.
pub fn is_probe(pod: &serde_json::Value) -> bool {
    !pod["metadata"]["labels"]["upkeel.io/probe"].is_null()
}

/// The present time as Kubernetes writes it.
pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

/// The path and contents of every file under a directory.
pub fn files_under(directory: &std::path::Path) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    for path in std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(files_under(&path));
        } else if path.is_file() {
            files.push((path.display().to_string(), std::fs::read(&path).unwrap()));
        }
    }
    files
}
