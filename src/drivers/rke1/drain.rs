//! Whether the drains of `rke up` would finish. It upgrades etcd first, and a drain that fails ends it halfway.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::checks::{Finding, Fix, Id, Severity};
use crate::drivers::blocker;
use crate::model::text::some_of;
use crate::model::{Snapshot, Version};
use crate::plan::{self, DrainOptions, DrainVerdict, Loss};

const ID: Id = Id::Rke1DrainInput;

/// With all three of these, every rke takes the block as it is written.
const WHOLE: &str = "ignore_daemonsets: true\n    grace_period: -1\n    timeout: 120";

/// `upgrade_strategy.node_drain_input`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DrainInput {
    force: Option<bool>,
    delete_local_data: Option<bool>,
    ignore_daemonsets: Option<bool>,
    grace_period: Option<i64>,
    timeout: Option<i64>,
}

impl DrainInput {
    /// To fill in a default, rke builds the block anew, and loses some of what it said.
    fn as_read_by(&self, rke: &Version) -> Self {
        if self.ignore_daemonsets.is_some() && self.grace_period.is_some() && self.timeout.is_some() {
            return self.clone();
        }
        let delete_local_data = self.delete_local_data.filter(|_| rke.reaches(&Version::new(1, 5, 7)));
        Self { delete_local_data, ignore_daemonsets: None, ..self.clone() }
    }
}

pub fn finding(snapshot: &Snapshot, rke: &Version, drains: bool, written: Option<&DrainInput>) -> Option<Finding> {
    let needed = obstacles(snapshot, &DrainInput::default());
    let settings: String = needed.iter().map(|(setting, _)| format!("\n    {setting}")).collect();
    let fix = Fix::advice(format!("upgrade_strategy:\n  drain: true\n  node_drain_input:\n    {WHOLE}{settings}"));
    if !drains {
        let evidence = "upgrade_strategy.drain is off, so pods stay on each node while its kubelet restarts";
        let finding = Finding::new(Id::Rke1NoDrain, Severity::Info, "rke up will cordon the nodes and not drain them");
        return Some(Finding { evidence: vec![evidence.into()], fix, ..finding });
    }
    let Some(written) = written else {
        let crash = "upgrade_strategy has drain: true and no node_drain_input".to_owned();
        let evidence = [crash].into_iter().chain(needed.into_iter().map(|(_, evidence)| evidence));
        return Some(blocker(ID, "rke up would crash after upgrading etcd", evidence, fix));
    };
    let read = written.as_read_by(rke);
    let mut evidence = Vec::from_iter(obstacles(snapshot, &read).into_iter().map(|(_, evidence)| evidence));
    if evidence.is_empty() {
        return None;
    }
    if read.delete_local_data != written.delete_local_data {
        evidence.push(format!(
            "rke {rke} ignores delete_local_data unless the block also has ignore_daemonsets, grace_period and timeout"
        ));
    }
    Some(blocker(ID, "rke up would stop at a drain that it refuses", evidence, fix))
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
