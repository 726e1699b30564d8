//! k3OS's own Plan, which takes the nodes in any order and to whatever its channel names.

use super::manifest::{HOSTNAME, is_our_name, node_label};
use crate::drivers::script::shown;
use crate::model::{Node, Snapshot, Text, UpgradePlan};

/// A Plan of k3OS's with the nodes that it has yet to upgrade.
pub struct Rival {
    pub plan: Text,
    pub nodes: Vec<Text>,
}

impl Rival {
    pub fn command(&self) -> String {
        format!("kubectl label node --overwrite {} {}=disabled", shown(&self.nodes), node_label(&self.plan))
    }
}

/// The controller's own rule for choosing nodes.
fn would_take(plan: &UpgradePlan, node: &Node) -> bool {
    let labels = &node.metadata.labels;
    let record = labels.get(&node_label(&plan.metadata.name));
    plan.spec.concurrency > 0
        && plan.spec.node_selector.as_ref().is_some_and(|selector| selector.matches(labels))
        && labels.has(HOSTNAME)
        && record.is_none_or(|value| *value != "disabled" && *value != plan.status.latest_hash)
}

pub fn rivals(snapshot: &Snapshot) -> Vec<Rival> {
    let upgrades_k3os = |plan: &&UpgradePlan| {
        let image = plan.spec.upgrade.as_ref().and_then(|upgrade| upgrade.image.rsplit('/').next());
        !is_our_name(&plan.metadata.name) && image.is_some_and(|image| image.split([':', '@']).next() == Some("k3os"))
    };
    let rival = |plan: &UpgradePlan| Rival {
        plan: plan.metadata.name.clone(),
        nodes: snapshot.nodes.iter().filter(|node| would_take(plan, node)).map(|node| node.name().clone()).collect(),
    };
    snapshot.upgrade_plans.iter().filter(upgrades_k3os).map(rival).filter(|rival| !rival.nodes.is_empty()).collect()
}
