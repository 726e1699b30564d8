//! A cluster that lives in this process, behind the same client as a real one.
//!
//! It is for practice and for stories, and is never evidence of how Kubernetes behaves.

mod driver;
#[cfg(test)]
mod handles;
mod machines;
mod pods;
mod sample;
mod scenarios;
mod server;
mod streams;
#[cfg(test)]
mod tests;
mod world;

#[cfg(test)]
pub use handles::{Script, Write};
#[cfg(test)]
pub use sample::Sample;
pub use scenarios::SCENARIOS;
#[cfg(test)]
pub use world::ApiState;

use std::sync::Arc;

use crate::cluster::{Cluster, Identity, WatchOptions};
use crate::drivers::Driver;
use crate::model::Snapshot;
use world::Shared;

#[derive(Clone)]
pub struct Rehearsal {
    shared: Shared,
    context: &'static str,
    /// The version that a built-in scenario is meant to be taken to.
    pub target: Option<&'static str>,
}

impl Rehearsal {
    pub fn start(snapshot: Snapshot) -> Self {
        Self { shared: Shared::new(snapshot), context: "rehearsal", target: None }
    }

    /// A built-in scenario; `None` is the default one. An unknown name lists the known ones.
    pub fn demo(scenario: Option<&str>) -> anyhow::Result<Self> {
        let scenario = scenarios::named(scenario)?;
        Ok(Self { context: "demo", target: Some(scenario.target), ..Self::start((scenario.cluster)()?) })
    }

    /// A new connection, with watches of its own.
    pub fn connect(&self, options: WatchOptions) -> Cluster {
        let shared = self.shared.clone();
        let service = tower::service_fn(move |request| server::answer(shared.clone(), request));
        let identity = Identity { context: self.context.into(), server: "rehearsal".into(), user: "operator".into() };
        Cluster::over(kube::Client::new(service, "default"), identity, options)
    }

    /// The simulated driver. It starts no process.
    pub fn driver(&self) -> Arc<dyn Driver> {
        Arc::new(driver::Simulated(self.shared.clone()))
    }
}
