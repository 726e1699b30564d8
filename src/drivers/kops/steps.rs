//! The order of a kOps hop: the spec, then each update just before the nodes that need it.

use std::collections::HashMap;

use serde::{Deserialize, Deserializer, Serialize};

use super::KopsSettings;
use super::command::UpdateScope;
use crate::checks::disruptors::is_karpenter_node;
use crate::drivers::steps::{cluster_step, node_steps, nodes_of};
use crate::drivers::{Proof, Step, TaskKind};
use crate::model::{Node, Role, Snapshot, Text, Timestamp, Version};
use crate::plan::Hop;

pub const GROUP: &str = "kops.k8s.io/instancegroup";
/// kops-controller gives every node one of these.
pub const ROLE_LABELS: [&str; 4] = [
    "node-role.kubernetes.io/node",
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/api-server",
];
pub const SPEC: &str = "kops/spec";
pub const UPDATE_FIRST: &str = "kops/update";
pub const UPDATE_WORKERS: &str = "kops/update-workers";
pub const PRUNE: &str = "kops/prune";

/// The first kOps that can update the control plane alone, and the first that can prune.
pub const STAGED_FROM: u32 = 31;
const PRUNES_FROM: u32 = 29;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct KopsPayload {
    /// Of an update: it is for the control plane alone.
    #[serde(deserialize_with = "bool_or_text")]
    staged: bool,
    /// Of a replacement: when the group's newest node was created.
    newest_node: Option<Timestamp>,
}

impl KopsPayload {
    fn of(step: &Step) -> Self {
        step.payload().unwrap_or_default()
    }
}

/// The first release stored `"true"`.
fn bool_or_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(Text::deserialize(deserializer)? == "true")
}

const NO_ROLLBACK: &str = "The old instance is gone once it is replaced. Within a minor, set spec.kubernetesVersion \
    back, run `kops update cluster --yes` and replace the node; across minors, restore etcd with etcd-manager-ctl.";

/// `kops` is that program's version, once it has been asked. It is never older than the target.
pub fn of_hop(snapshot: &Snapshot, hop: &Hop, settings: &KopsSettings, kops: Option<&Version>) -> Vec<Step> {
    let newest = newest_by_label(snapshot);
    let replace = |(node, step)| replacement(node, step, &newest, settings);
    let nodes = nodes_of(snapshot, hop).zip(node_steps(snapshot, hop));
    let Some(to) = &hop.to else { return nodes.map(replace).collect() };
    let minor = kops.map_or(to.minor, |kops| kops.minor);
    let (staged, direct) = (minor >= STAGED_FROM, settings.terraform.is_none());
    let (workers, control_plane): (Vec<_>, Vec<_>) = nodes.partition(|(node, _)| node.role() == Role::Worker);
    let change = |id, title: &str| Step {
        stages: if direct || id == SPEC { vec![TaskKind::Preview] } else { Vec::new() },
        no_rollback: "Set spec.kubernetesVersion back with `kops edit cluster`, and update the cluster.".into(),
        ..cluster_step(id, title, hop)
    };

    let mut steps = vec![change(SPEC, "set the version in the kOps spec")];
    if !staged {
        steps.push(change(UPDATE_FIRST, "update the cloud's resources"));
    } else if !control_plane.is_empty() {
        let payload = KopsPayload { staged: true, newest_node: None };
        steps.push(change(UPDATE_FIRST, "update the control plane's groups").with_payload(&payload));
    }
    steps.extend(control_plane.into_iter().map(replace));
    // A run resumed without asking kops may have begun in stages. An update too many changes nothing.
    if staged || kops.is_none() {
        steps.push(change(UPDATE_WORKERS, "update the workers' groups"));
    }
    steps.extend(workers.into_iter().map(replace));
    if direct && minor >= PRUNES_FROM {
        steps.push(change(PRUNE, "prune what only the old nodes needed"));
    }
    steps
}

pub fn scope(step: &Step) -> UpdateScope {
    match step.id.as_str() {
        PRUNE => UpdateScope::Prune,
        _ if KopsPayload::of(step).staged => UpdateScope::ControlPlane,
        _ => UpdateScope::Everything,
    }
}

/// The label that a node's replacement will have too. On AWS a group gives its name to its nodes only if its
/// `nodeLabels` say so, and `kops create cluster` has not written that since 1.25.
pub fn shared_label(node: &Node) -> Option<(Text, Text)> {
    group_labels(node).next()
}

fn group_labels(node: &Node) -> impl Iterator<Item = (Text, Text)> {
    let labels = [GROUP].into_iter().chain(ROLE_LABELS);
    labels.filter_map(|label| Some((label.into(), node.metadata.labels.get(label)?.clone())))
}

/// Of kOps's clouds, only AWS can detach an instance, and kOps never detaches one of the control plane.
pub fn can_surge(node: &Node) -> bool {
    node.role() == Role::Worker && node.spec.provider_id.starts_with("aws://") && !is_karpenter_node(node)
}

/// These clouds have no group that starts a replacement, so `kops delete instance` ends with an update of everything.
pub fn deleting_applies_the_spec(snapshot: &Snapshot) -> bool {
    let clouds = ["openstack://", "hcloud://", "scaleway://", "digitalocean://", "azure://"];
    snapshot.nodes.iter().any(|node| clouds.iter().any(|cloud| node.spec.provider_id.starts_with(cloud)))
}

/// When the newest node was created, for each value of each label that a replacement may share.
type NewestByLabel = HashMap<(Text, Text), Option<Timestamp>>;

fn newest_by_label(snapshot: &Snapshot) -> NewestByLabel {
    let mut by_label = NewestByLabel::new();
    for node in snapshot.nodes.iter() {
        for label in group_labels(node) {
            let newest = by_label.entry(label).or_default();
            *newest = node.metadata.creation_timestamp.max(*newest);
        }
    }
    by_label
}

fn replacement(node: &Node, step: Step, newest: &NewestByLabel, settings: &KopsSettings) -> Step {
    let shared = shared_label(node).unwrap_or((GROUP.into(), Text::default()));
    let (newest, (label, value)) = (newest.get(&shared).copied().flatten(), shared);
    let surges = settings.surge && can_surge(node);
    Step {
        title: "replace".into(),
        has_ambiguous_proof: label == ROLE_LABELS[0],
        proof: Proof::Replacement { label, value },
        stages: if surges { vec![TaskKind::Prepare] } else { Vec::new() },
        no_rollback: NO_ROLLBACK.into(),
        ..step
    }
    .with_payload(&KopsPayload { staged: false, newest_node: newest })
}

/// The ready nodes at the target that have joined since the step was planned, and may be of its group.
pub fn newcomers(snapshot: &Snapshot, step: &Step) -> Vec<Text> {
    let Proof::Replacement { label, value } = &step.proof else { return Vec::new() };
    let newest = KopsPayload::of(step).newest_node;
    let is_one = |node: &&Node| {
        let at_target = step.to.as_ref().is_none_or(|to| node.is_at(to));
        node.metadata.labels.is(label, value)
            && node.metadata.creation_timestamp > newest
            && node.is_ready()
            && at_target
    };
    snapshot.nodes.iter().filter(is_one).map(|node| node.name().clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::testing::{cluster, hop, stored_with};
    use serde_json::json;

    fn ids(to: &str, kops: Option<&str>, nodes: &[&str], settings: &KopsSettings) -> String {
        let snapshot = cluster(&nodes.iter().map(|name| (*name, "v1.21.0")).collect::<Vec<_>>());
        let hop = hop(&snapshot, Some(to).filter(|to| *to != "a roll"));
        let steps = of_hop(&snapshot, &hop, settings, kops.map(|it| it.parse().unwrap()).as_ref());
        let name = |step: &Step| step.node.as_ref().map_or(step.id.replace("kops/", ""), |node| node.name.to_string());
        steps.iter().map(name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn an_update_keeps_its_scope_and_a_replacement_its_time_in_either_releases_payload() {
        let snapshot = cluster(&[("cp", "v1.33.4")]);
        let update = of_hop(&snapshot, &hop(&snapshot, Some("1.34.3")), &KopsSettings::default(), None).remove(1);
        assert!(matches!(scope(&update), UpdateScope::ControlPlane));
        assert!(matches!(scope(&stored_with(&update, json!({"staged": "true"}))), UpdateScope::ControlPlane));
        assert!(matches!(scope(&stored_with(&update, json!({}))), UpdateScope::Everything));
        let time = "2026-06-01T02:00:00Z";
        assert_eq!(KopsPayload::of(&stored_with(&update, json!({"newest-node": time}))).newest_node, time.parse().ok());
    }

    #[test]
    fn each_kops_gets_the_updates_that_it_has() {
        let (both, direct) = (&["cp", "worker"], &KopsSettings::default());
        let terraform = &KopsSettings { terraform: Some("out".into()), ..KopsSettings::default() };
        for (to, kops, roles, settings, expected) in [
            ("1.34.3", Some("1.34.1"), &both[..], direct, "spec update cp update-workers worker prune"),
            ("1.29.9", Some("1.32.0"), both, direct, "spec update cp update-workers worker prune"),
            ("1.34.3", Some("1.34.1"), &["worker"], direct, "spec update-workers worker prune"),
            ("1.34.3", Some("1.34.1"), both, terraform, "spec update cp update-workers worker"),
            ("1.29.9", Some("1.29.2"), both, direct, "spec update cp worker prune"),
            ("1.28.9", Some("1.28.4"), both, direct, "spec update cp worker"),
            ("1.22.4", Some("1.22.2"), both, direct, "spec update cp worker"),
            ("1.22.4", Some("1.22.2"), &["worker"], direct, "spec update worker"),
            ("1.22.4", None, both, direct, "spec update cp update-workers worker"),
            ("a roll", Some("1.34.1"), both, direct, "cp worker"),
        ] {
            assert_eq!(ids(to, kops, roles, settings), expected);
        }
    }
}
