//! A cluster that lives in this process, behind the same client as a real one.
#![allow(unused_variables, clippy::todo)] // SKELETON

use std::sync::Arc;

use crate::cluster::{Cluster, WatchOptions};
use crate::drivers::Driver;
use crate::model::Snapshot;

#[derive(Clone)]
pub struct Rehearsal {}

impl Rehearsal {
    pub fn start(snapshot: Snapshot) -> Self {
        todo!()
    }
    /// A built-in scenario; `None` is the default one. An unknown name lists the known ones.
    pub fn demo(scenario: Option<&str>) -> anyhow::Result<Self> {
        todo!()
    }
    /// A new connection, with watches of its own.
    pub fn connect(&self, options: WatchOptions) -> Cluster {
        todo!()
    }
    /// The simulated driver. It starts no process.
    pub fn driver(&self) -> Arc<dyn Driver> {
        todo!()
    }
}
