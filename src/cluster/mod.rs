//! The only user of `kube`: login, watches, freshness, writes with deadlines, and snapshot files.
#![allow(unused_variables, clippy::todo)] // SKELETON

mod types;

pub use types::*;

use std::path::{Path, PathBuf};

use futures::stream::BoxStream;
use serde_json::Value;
use tokio::sync::watch;

use crate::model::{Key, Mark, Snapshot, Text};

/// A handle on one cluster. The watches run until the last copy is dropped. Every call has a deadline.
#[derive(Clone)]
pub struct Cluster {}

impl Cluster {
    /// Logs in and starts the watches. It does not wait for the server, which may be down.
    pub async fn open(login: &Login, options: WatchOptions) -> anyhow::Result<Self> {
        todo!()
    }
    /// Waits until nodes and pods are listed. It fails quickly, with the cause and the next step, if they cannot be.
    pub async fn reachable(&self) -> anyhow::Result<()> {
        todo!()
    }
    /// [`Self::reachable`], then waits until no kind is loading and the failing pods' logs are sampled.
    pub async fn loaded(&self) -> anyhow::Result<()> {
        todo!()
    }
    /// Reads what only the checks of a target need: the deprecated-API metric and Helm's releases.
    pub async fn read_api_usage(&self) {
        todo!()
    }
    pub fn identity(&self) -> &Identity {
        todo!()
    }
    /// The cluster now, with `now` set by the server's clock.
    pub fn snapshot(&self) -> Snapshot {
        todo!()
    }
    pub fn link(&self) -> Link {
        todo!()
    }
    /// Wakes when the snapshot changes, or the link goes between live and stale.
    pub fn changes(&self) -> watch::Receiver<()> {
        todo!()
    }
    /// Whether a credential plugin is waiting for the terminal.
    pub fn needs_terminal(&self) -> bool {
        todo!()
    }
    /// Logs in again with the terminal handed to the plugin.
    pub async fn log_in_again(&self) -> anyhow::Result<()> {
        todo!()
    }

    pub async fn logs(&self, request: &LogRequest) -> Result<Vec<Text>, ApiError> {
        todo!()
    }
    pub fn follow_logs(&self, request: &LogRequest) -> BoxStream<'static, Result<Text, ApiError>> {
        todo!()
    }
    /// The `renewTime` of the node's Lease as written, to be compared only with an earlier value.
    pub async fn node_heartbeat(&self, node: &str) -> Result<Option<Text>, ApiError> {
        todo!()
    }
    pub async fn missing_rights(&self, rights: &[Right]) -> Result<Vec<Right>, ApiError> {
        todo!()
    }

    pub async fn evict(&self, pod: &Key, uid: &str) -> Eviction {
        todo!()
    }
    /// Reads the node afresh and applies [`Mark::patch`], again after a conflict. A node that is gone is no error.
    pub async fn set_mark(&self, node: &str, mark: Mark, run: Option<&Text>) -> Result<(), ApiError> {
        todo!()
    }

    /// `None` for a 404.
    pub async fn get(&self, path: &str) -> Result<Option<Value>, ApiError> {
        todo!()
    }
    pub async fn create(&self, path: &str, body: &Value) -> Result<Value, ApiError> {
        todo!()
    }
    pub async fn replace(&self, path: &str, body: &Value) -> Result<Value, ApiError> {
        todo!()
    }
    pub async fn merge_patch(&self, path: &str, patch: &Value) -> Result<Value, ApiError> {
        todo!()
    }
    /// A 404 is no error. `options` is a `DeleteOptions`, for preconditions.
    pub async fn delete(&self, path: &str, options: &Value) -> Result<(), ApiError> {
        todo!()
    }
}

/// What `--from` reads.
pub fn read_files(paths: &[PathBuf]) -> anyhow::Result<Snapshot> {
    todo!()
}
/// What `upkeel snapshot` writes.
pub fn write_files(snapshot: &Snapshot, folder: &Path) -> anyhow::Result<()> {
    todo!()
}
/// Who and where the kubeconfig says we are. It runs no plugin and opens no connection.
pub fn identify(login: &Login) -> anyhow::Result<Identity> {
    todo!() // SKELETON
}
