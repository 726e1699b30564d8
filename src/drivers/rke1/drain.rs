//! Whether the drains of `rke up` would finish. It upgrades etcd first, and a drain that fails ends it halfway.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::checks::{Finding, Fix, Id, Severity};
use crate::drivers::blocker;
use crate::model::Snapshot;
use crate::model::text::some_of;
use crate::plan::{self, DrainOptions, DrainVerdict, Loss};

const ID: Id = Id::Rke1DrainInput;

/// `upgrade_strategy.node_drain_input`. rke fills in none of it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct DrainInput {
    force: Option<bool>,
    delete_local_data: Option<bool>,
    ignore_daemonsets: Option<bool>,
    grace_period: Option<i64>,
}

pub fn finding(snapshot: &Snapshot, drains: bool, input: Option<&DrainInput>) -> Option<Finding> {
    let obstacles = obstacles(snapshot, input.unwrap_or(&DrainInput::default()));
    let settings: String = obstacles.iter().map(|(setting, _)| format!("\n    {setting}")).collect();
    let (head, patience) =
        ("upgrade_strategy:\n  drain: true\n  node_drain_input:", "grace_period: -1\n    timeout: 120");
    let fix = Fix::advice(format!("{head}\n    {patience}{settings}"));
    let evidence = obstacles.into_iter().map(|(_, evidence)| evidence);
    match input {
        _ if !drains => Some(Finding {
            evidence: vec![
                "upgrade_strategy.drain is off, so pods stay on each node while its kubelet restarts".into(),
            ],
            fix,
            ..Finding::new(Id::Rke1NoDrain, Severity::Info, "rke up will cordon the nodes and not drain them")
        }),
        None => {
            let crash = "upgrade_strategy has drain: true and no node_drain_input".to_owned();
            Some(blocker(ID, "rke up would crash after upgrading etcd", [crash].into_iter().chain(evidence), fix))
        }
        Some(_) if !settings.is_empty() => {
            Some(blocker(ID, "rke up would stop at a drain that it refuses", evidence, fix))
        }
        Some(input) => input.grace_period.is_none().then(|| Finding {
            evidence: vec!["node_drain_input has no grace_period, which rke takes for 0".into()],
            fix,
            ..Finding::new(ID, Severity::Warning, "rke up would give pods no time to stop")
        }),
    }
}

/// Each setting that the cluster's pods call for and the input lacks, with why.
fn obstacles(snapshot: &Snapshot, input: &DrainInput) -> Vec<(&'static str, String)> {
    let pods = || snapshot.pods.iter().filter(|pod| pod.node().is_some());
    let losing = |loss| {
        let loses = |pod: &&_| matches!(plan::verdict(snapshot, pod, &DrainOptions::default()), DrainVerdict::Evict(losses) if losses.contains(&loss));
        some_of(pods().filter(loses).map(|pod| snapshot.workload_of(pod)).collect::<BTreeSet<_>>(), 5)
    };
    let daemons = pods().filter(|pod| pod.is_daemon()).map(|pod| snapshot.workload_of(pod));
    let needs = [
        (
            input.delete_local_data != Some(true),
            losing(Loss::EmptyDirData),
            "delete_local_data: true  # their emptyDir data is lost",
            "an emptyDir",
        ),
        (
            input.force != Some(true),
            losing(Loss::UnmanagedPod),
            "force: true  # pods with no controller do not come back",
            "no controller",
        ),
        (
            input.ignore_daemonsets == Some(false),
            some_of(BTreeSet::from_iter(daemons), 5),
            "ignore_daemonsets: true",
            "a DaemonSet",
        ),
    ];
    let unmet = needs.into_iter().filter(|(is_refused, names, ..)| *is_refused && !names.is_empty());
    unmet
        .map(|(_, names, setting, what)| (setting, format!("rke would refuse to evict pods with {what}: {names}")))
        .collect()
}
