//! k3OS's own Plan, which takes the nodes in any order and to whatever its channel names.
//!
//! It is disabled for good. Neither the controller nor `k3os upgrade` compares versions, so a Plan that was enabled
//! again would at once drain each node by force and install its own version, be that older or minors ahead.

use std::collections::BTreeMap;

use super::manifest::{HOSTNAME, is_our_name, node_label};
use crate::drivers::script::shown;
use crate::model::{Node, Snapshot, Text, UpgradePlan, image};

/// More names than this might not fit on one line of output.
const NODES_IN_A_COMMAND: usize = 50;

/// A Plan of k3OS's with the nodes that it has yet to upgrade.
pub struct BundledPlan {
    pub plan: Text,
    /// Each with the value that the Plan's label has on it.
    pub nodes: BTreeMap<Text, Option<Text>>,
}

fn label_commands(nodes: &[&Text], change: &str) -> Vec<String> {
    let command = |some: &[&Text]| format!("kubectl label node --overwrite {} {}", shown(some), shown([change]));
    nodes.chunks(NODES_IN_A_COMMAND).map(command).collect()
}

impl BundledPlan {
    pub fn commands(&self) -> Vec<String> {
        label_commands(&Vec::from_iter(self.nodes.keys()), &format!("{}=disabled", node_label(&self.plan)))
    }

    /// What puts back the labels as they are now. Removing them everywhere would not do: before k3OS 0.11 the label is
    /// how a node opts in, and on other nodes it records the Plan as applied or the operator's own `disabled`.
    pub fn undoing_commands(&self) -> Vec<String> {
        let mut by_change: BTreeMap<String, Vec<&Text>> = BTreeMap::new();
        for (node, value) in &self.nodes {
            let change = value.as_ref().map_or("-".into(), |value| format!("={value}"));
            by_change.entry(node_label(&self.plan) + &change).or_default().push(node);
        }
        by_change.iter().flat_map(|(change, nodes)| label_commands(nodes, change)).collect()
    }
}

/// The controller's own rule for choosing nodes.
fn would_take(plan: &UpgradePlan, node: &Node) -> bool {
    let labels = &node.metadata.labels;
    let record = labels.get(&node_label(&plan.metadata.name));
    plan.spec.concurrency > Some(0)
        && plan.spec.node_selector.as_ref().is_some_and(|selector| selector.matches(labels))
        && labels.has(HOSTNAME)
        && record.is_none_or(|value| *value != "disabled" && *value != plan.status.latest_hash)
}

pub fn still_active(snapshot: &Snapshot) -> Vec<BundledPlan> {
    let upgrades_k3os = |plan: &&UpgradePlan| {
        !is_our_name(&plan.metadata.name)
            && plan.spec.upgrade.iter().any(|upgrade| image::name(&upgrade.image) == "k3os")
    };
    let bundled = |plan: &UpgradePlan| {
        let label = node_label(&plan.metadata.name);
        let nodes = snapshot.nodes.iter().filter(|node| would_take(plan, node));
        let nodes = nodes.map(|node| (node.name().clone(), node.metadata.labels.get(&label).cloned())).collect();
        BundledPlan { plan: plan.metadata.name.clone(), nodes }
    };
    snapshot
        .upgrade_plans
        .iter()
        .filter(upgrades_k3os)
        .map(bundled)
        .filter(|bundled| !bundled.nodes.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::testing::{SHELL_SYNTAX, runs_something_planted};
    use crate::model::Object;
    use serde_json::{from_value, json};

    #[test]
    fn the_undoing_gives_each_node_that_was_disabled_its_own_label_back() {
        let mut snapshot = Snapshot::default();
        let plan = json!({"metadata": {"namespace": "n", "name": "p"}, "status": {"latestHash": "hash"},
                          "spec": {"concurrency": 1, "nodeSelector": {}, "upgrade": {"image": "rancher/k3os"}}});
        snapshot.apply(Object::Plan(from_value(plan).unwrap()));
        for (name, key, value) in
            [("a", "p", "enabled"), ("b", "p", "hash"), ("c", "p", "disabled"), ("d", "other", "")]
        {
            let node = json!({"metadata": {"name": name, "labels": {HOSTNAME: name, node_label(key): value}}});
            snapshot.apply(Object::Node(from_value(node).unwrap()));
        }
        let bundled = still_active(&snapshot).remove(0);
        let command =
            |nodes, change| format!("kubectl label node --overwrite {nodes} plan.upgrade.cattle.io/p{change}");
        assert_eq!(bundled.commands(), [command("a d", "=disabled")]);
        assert_eq!(bundled.undoing_commands(), [command("d", "-"), command("a", "=enabled")]);
    }

    #[test]
    fn no_name_or_label_runs_when_the_commands_are_pasted() {
        let bundled =
            BundledPlan { plan: SHELL_SYNTAX.into(), nodes: [(SHELL_SYNTAX.into(), Some(SHELL_SYNTAX.into()))].into() };
        assert!(!runs_something_planted(&[bundled.commands(), bundled.undoing_commands()].concat().join("\n")));
    }
}
