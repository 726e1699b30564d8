//! A cluster that lives in this process, behind the same client as a real one.
//!
//! It is for practice and for scenario tests, and is never evidence of how Kubernetes behaves.

mod controllers;
mod driver;
mod hold;
mod incidents;
mod kubelets;
mod machines;
mod pods;
mod probes;
mod sample;
mod scenarios;
mod server;
mod shared;
mod simulator;
mod skew;
mod tasks;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

pub use scenarios::{Incident, SCENARIOS, named as scenario};

use std::sync::Arc;

use crate::cluster::{Cluster, Identity, WatchOptions};
use crate::drivers::Driver;
use crate::model::Snapshot;
use shared::Shared;

#[derive(Clone)]
pub struct Rehearsal {
    shared: Shared,
    context: &'static str,
    pub incident: Option<&'static Incident>,
}

impl Rehearsal {
    pub fn start(snapshot: Snapshot) -> Self {
        Self { shared: Shared::new(snapshot), context: "rehearsal", incident: None }
    }

    /// A built-in scenario; `None` is the default one. An unknown name lists the known ones.
    pub fn demo(scenario: Option<&str>) -> anyhow::Result<Self> {
        let scenario = scenarios::named(scenario)?;
        let rehearsal = Self::start((scenario.cluster)()?);
        scenario.trap.into_iter().for_each(|lay| rehearsal.shared.act(lay));
        Ok(Self { context: "demo", incident: scenario.incident.as_ref(), ..rehearsal })
    }

    /// A new connection, with watches of its own.
    pub fn connect(&self, options: WatchOptions) -> Cluster {
        let shared = self.shared.clone();
        let service = tower::service_fn(move |request| server::answer(shared.clone(), request));
        self.cluster_over(kube::Client::new(service, "default"), options)
    }

    fn cluster_over(&self, client: kube::Client, options: WatchOptions) -> Cluster {
        let identity = Identity {
            context: self.context.into(),
            server: "rehearsal".into(),
            user: "operator".into(),
            ..Identity::default()
        };
        let files = self.shared.lock().state.clone();
        Cluster::over(client, identity, options).served_from(files)
    }

    /// The simulated driver. It starts no process.
    pub fn driver(&self) -> Arc<dyn Driver> {
        Arc::new(driver::SimulatedDriver(self.shared.clone()))
    }
}
