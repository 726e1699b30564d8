//! The clusters that `--demo` offers.

use anyhow::Context;

use super::sample::Sample;
use crate::model::{Snapshot, Text};

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    /// The version that it is meant to be taken to.
    pub target: &'static str,
    pub(super) cluster: fn() -> anyhow::Result<Snapshot>,
}

/// The first is the default.
pub const SCENARIOS: &[Scenario] = &[Scenario {
    name: "skew",
    about: "a worker ran ahead of the control plane, and its network pod crashloops",
    target: "v1.34.3",
    cluster: skew,
}];

pub fn named(name: Option<&str>) -> anyhow::Result<&'static Scenario> {
    SCENARIOS.iter().find(|scenario| name.is_none_or(|name| name == scenario.name)).with_context(|| {
        let known: Vec<_> = SCENARIOS.iter().map(|scenario| scenario.name).collect();
        format!("there is no demo named `{}`. Pick one of: {}", Text::new(name.unwrap_or_default()), known.join(", "))
    })
}

fn skew() -> anyhow::Result<Snapshot> {
    let log = [
        "I0601 01:58:02.113 main.go:211] starting the network agent on worker-3",
        "I0601 01:58:02.240 kube.go:139] waiting for the node controller to sync",
        "E0601 01:58:03.502 main.go:343] failed to set up the pod network: the kubelet gave no pod address range",
    ];
    Sample::kubeadm(3, 3, "v1.33.4")
        .kubelet("worker-3", "v1.34.3")
        .crashloop("worker-3", &log)
        .app("shop", "web", &["worker-1", "worker-1", "worker-2"])
        .budget("shop", "web", 1)
        .app("shop", "search", &["worker-1", "worker-2"])
        .app("shop", "checkout", &["worker-1", "worker-2"])
        .budget("shop", "checkout", 1)
        .build()
}
