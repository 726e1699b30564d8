//! What is left of a hop on a kubeadm cluster.

use serde::{Deserialize, Serialize};

use crate::drivers::steps::{cluster_step, node_steps};
use crate::drivers::{Proof, Step, TaskKind};
use crate::model::{Node, Role, Snapshot, Text, Version, component_version};
use crate::plan::{Components, Hop};

const NO_WAY_BACK: &str = "kubeadm cannot take a control plane back. It puts back a static pod that does not start, and \
                           keeps copies in /etc/kubernetes/tmp. Fix the cause and retry; the last resort is the etcd snapshot";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KubeadmAction {
    Snapshot,
    /// `kubeadm upgrade apply`, on the first control-plane node.
    Apply,
    /// `kubeadm upgrade node`, on the others.
    Follow,
    /// The kubelet of a control-plane node, on which kubeadm has run already.
    Kubelet,
    /// `kubeadm upgrade node` and then the kubelet, on any other node.
    Worker,
}

impl KubeadmAction {
    /// What `kubeadm.sh` is told. It finds out for itself whether a node has a control plane.
    pub fn script_word(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Apply => "apply",
            Self::Follow => "follow",
            Self::Kubelet | Self::Worker => "kubelet",
        }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct KubeadmPayload {
    pub action: KubeadmAction,
    /// The node's, by which its packages are found. Empty for the snapshot.
    #[serde(default)]
    pub architecture: Text,
}

impl KubeadmPayload {
    pub fn of(step: &Step) -> anyhow::Result<Self> {
        let mut payload: Self = step.payload()?;
        // The first release stored a worker's step as `kubelet`.
        if payload.action == KubeadmAction::Kubelet && step.host()?.role != Role::ControlPlane {
            payload.action = KubeadmAction::Worker;
        }
        Ok(payload)
    }
}

fn component_reaches(snapshot: &Snapshot, node: &Node, name: &str, to: &Version) -> Option<bool> {
    Some(component_version(snapshot.component_on(node.name(), name)?, name)?.reaches(to))
}

/// A mirror pod is missing for a while whenever it is replaced, so only the API server's is insisted on.
fn control_plane_is_done(snapshot: &Snapshot, node: &Node, to: &Version) -> bool {
    let reaches = |name| component_reaches(snapshot, node, name, to);
    reaches("kube-apiserver").unwrap_or_else(|| node.is_at(to))
        && ["kube-controller-manager", "kube-scheduler"].into_iter().all(|name| reaches(name) != Some(false))
}

pub fn of(snapshot: &Snapshot, hop: &Hop, takes_snapshot: bool) -> Vec<Step> {
    let Some(to) = &hop.to else { return Vec::new() };
    let mut control_plane_nodes = snapshot.nodes.iter().filter(|node| node.role() == Role::ControlPlane);
    let mut applied = control_plane_nodes.any(|node| control_plane_is_done(snapshot, node, to));
    let (mut control_planes, mut kubelets) = (Vec::new(), Vec::new());
    for whole in node_steps(snapshot, hop) {
        let Some(node) = whole.node.as_ref().and_then(|node| snapshot.node(&node.name)) else { continue };
        let is_control_plane = node.role() == Role::ControlPlane;
        let stages = vec![TaskKind::FetchAhead, TaskKind::Prepare, TaskKind::Explain];
        let whole = Step { stages, no_rollback: NO_WAY_BACK.into(), ..whole };
        let payload = |action| KubeadmPayload { action, architecture: node.status.node_info.architecture.clone() };
        if is_control_plane && !control_plane_is_done(snapshot, node, to) {
            let action =
                if std::mem::replace(&mut applied, true) { KubeadmAction::Follow } else { KubeadmAction::Apply };
            // No pod but the static ones is touched, and kubeadm's health check needs a node that takes pods.
            let step = Step {
                id: format!("{}/control-plane", node.name()).into(),
                title: "upgrade the control plane".into(),
                drains: false,
                touches: Components { kubelet: false, ..whole.touches },
                proof: Proof::ApiServer,
                ..whole.clone()
            };
            control_planes.push(step.with_payload(&payload(action)));
        }
        if !node.is_at(to) {
            let mut step = Step { id: format!("{}/kubelet", node.name()).into(), ..whole };
            let action = if is_control_plane {
                step.title = "upgrade the kubelet".into();
                // Its packages came with its control plane's.
                step.stages.retain(|stage| *stage != TaskKind::FetchAhead);
                KubeadmAction::Kubelet
            } else {
                step.stages.push(TaskKind::Rollback);
                step.no_rollback = Default::default();
                KubeadmAction::Worker
            };
            kubelets.push(step.with_payload(&payload(action)));
        }
    }
    let saved = snapshot_step(snapshot, hop, &control_planes).filter(|_| takes_snapshot);
    saved.into_iter().chain(control_planes).chain(kubelets).collect()
}

/// On the hop's last control-plane node, since the first is the likeliest to break. One with a healthy member
/// comes before the rest, and with external etcd any will do.
fn snapshot_step(snapshot: &Snapshot, hop: &Hop, control_planes: &[Step]) -> Option<Step> {
    let members = snapshot.etcd().members;
    let hosts = control_planes.iter().filter_map(|step| snapshot.node(&step.node.as_ref()?.name));
    let health = |node: &&Node| members.iter().find(|member| member.node == *node.name()).map(|member| member.healthy);
    let host = hosts.max_by_key(health)?;
    Some(
        cluster_step("snapshot", "take an etcd snapshot", hop)
            .hosted_on(host)
            .with_payload(&KubeadmPayload { action: KubeadmAction::Snapshot, architecture: Text::default() }),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::testing::{add_static_pod, cluster, hop, stored_with};
    use serde_json::json;

    /// Two control-plane nodes and a worker at 1.33.4, but for these static pods on cp1.
    fn planned(upgraded: &[&str], stacked: bool) -> Vec<Step> {
        let mut snapshot = cluster(&[("cp1", "v1.33.4"), ("cp2", "v1.33.4"), ("w1", "v1.33.4")]);
        for node in ["cp1", "cp2"] {
            for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
                let tag = if node == "cp1" && upgraded.contains(&name) { "v1.34.3" } else { "v1.33.4" };
                add_static_pod(&mut snapshot, node, name, tag);
            }
            if stacked {
                add_static_pod(&mut snapshot, node, "etcd", "3.5.21-0");
            }
        }
        of(&snapshot, &hop(&snapshot, Some("v1.34.3")), true)
    }

    fn outline(steps: &[Step]) -> Vec<String> {
        let word = |step| KubeadmPayload::of(step).unwrap().action.script_word();
        steps.iter().map(|step| format!("{} {}", word(step), step.host().unwrap().name)).collect()
    }

    #[test]
    fn the_first_releases_steps_read_as_todays() {
        let on_node = |action| json!({"action": action, "architecture": "amd64"});
        let snapshot =
            json!({"action": "snapshot", "host": "cp2", "host-address": "127.0.0.5", "host-version": "v1.33.4"});
        let stored = [snapshot].into_iter().chain(["apply", "follow", "kubelet", "kubelet", "kubelet"].map(on_node));
        for (step, payload) in planned(&[], true).iter().zip(stored) {
            let old = stored_with(step, payload);
            assert_eq!(KubeadmPayload::of(&old).unwrap(), step.payload().unwrap());
            assert_eq!(old.host().unwrap(), step.host().unwrap());
        }
    }

    #[test]
    fn every_api_server_moves_before_any_kubelet() {
        let steps = planned(&[], true);
        assert_eq!(
            outline(&steps),
            ["snapshot cp2", "apply cp1", "follow cp2", "kubelet cp1", "kubelet cp2", "kubelet w1"]
        );
        assert_eq!(steps.iter().map(|step| step.drains).collect::<Vec<_>>(), [false, false, false, true, true, true]);
        let can_go_back: Vec<_> = steps.iter().filter(|step| step.stages.contains(&TaskKind::Rollback)).collect();
        assert_eq!(can_go_back.iter().map(|step| step.id.as_str()).collect::<Vec<_>>(), ["w1/kubelet"]);
    }

    #[test]
    fn a_half_done_upgrade_plans_what_is_left() {
        let all = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
        assert_eq!(outline(&planned(&all, true))[..3], ["snapshot cp2", "follow cp2", "kubelet cp1"]);
        assert_eq!(outline(&planned(&all[..1], true))[1], "apply cp1", "an apply that was cut short is run again");
    }

    #[test]
    fn external_etcd_is_saved_too() {
        assert_eq!(outline(&planned(&[], false))[0], "snapshot cp2");
    }
}
