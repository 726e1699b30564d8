//! A k3s or RKE2 hop: a snapshot, then each node once.

use serde::{Deserialize, Deserializer, Serialize};

use super::snapshot_step;
use crate::checks::data;
use crate::drivers::steps::{node_steps, nodes_of};
use crate::drivers::{Step, TaskKind};
use crate::model::{Node, Role, Snapshot, Text, Version, component_version};
use crate::plan::Hop;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct K3sPayload {
    pub arch: Text,
    /// Those that carry the node's Kubernetes version.
    #[serde(deserialize_with = "list_or_words")]
    static_pods: Vec<Text>,
}

/// The first release stored one string.
fn list_or_words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Text>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        List(Vec<Text>),
        Words(Text),
    }
    Ok(match Stored::deserialize(deserializer)? {
        Stored::List(list) => list,
        Stored::Words(words) => words.split_whitespace().map(Text::new).collect(),
    })
}

const VERSIONED_PODS: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"];

pub fn arch_of(node: &Node) -> &str {
    let reported = Some(&node.status.node_info.architecture).filter(|arch| !arch.is_empty());
    reported.or(node.metadata.labels.get("kubernetes.io/arch")).map_or("amd64", |arch| arch.as_str())
}

pub fn of_hop(snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
    let upgrades = nodes_of(snapshot, hop).zip(node_steps(snapshot, hop)).map(|(node, step)| {
        let refusal = no_rollback(node.version(), &step);
        let stages = [TaskKind::FetchAhead, TaskKind::Prepare, TaskKind::Explain]
            .into_iter()
            .chain(refusal.is_none().then_some(TaskKind::Rollback));
        let is_static = |name: &&str| snapshot.component_on(node.name(), name).is_some_and(|pod| pod.is_static());
        let static_pods = VERSIONED_PODS.into_iter().filter(is_static).map(Text::new).collect();
        Step { stages: stages.collect(), no_rollback: refusal.unwrap_or_default().into(), ..step }
            .with_payload(&K3sPayload { arch: arch_of(node).into(), static_pods })
    });
    snapshot_step(snapshot, hop).into_iter().chain(upgrades).collect()
}

/// Why the old binary may not simply be put back.
fn no_rollback(from: Option<Version>, step: &Step) -> Option<String> {
    let (Some(from), Some(to)) = (from, &step.to) else { return Some("The node's old version is not known.".into()) };
    let change = if from.minor != to.minor {
        "a minor"
    } else if step.touches.etcd && data::changes_etcd_minor(&from, to) {
        "etcd's change of minor"
    } else {
        return None;
    };
    Some(if step.node.as_ref().is_some_and(|node| node.role == Role::Worker) {
        format!("upkeel does not take a node back across {change}. Fix this one and retry, or park it and go on.")
    } else {
        format!(
            "Across {change} the datastore may have been migrated, so the only way back is the whole cluster's: \
             restore the snapshot, as its step said. The old binary is in .upkeel/previous, beside the new."
        )
    })
}

/// The static pods that have yet to be ready at the step's version. They can lag the kubelet by minutes.
pub fn lagging_pods(snapshot: &Snapshot, step: &Step) -> Vec<String> {
    let (Some(node), Some(to)) = (&step.node, &step.to) else { return Vec::new() };
    // Their images are rebuilt only when Kubernetes changes, so the revision does not count.
    let is_there = |name: &str| {
        let pod = snapshot.component_on(&node.name, name);
        pod.is_some_and(|pod| {
            pod.is_ready() && component_version(pod, name).is_none_or(|at| at.numbers() >= to.numbers())
        })
    };
    let payload: K3sPayload = step.payload().unwrap_or_default();
    payload.static_pods.iter().filter(|name| !is_there(name)).map(Text::to_string).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::testing::{add_static_pod, cluster, hop, stored_with};
    use crate::model::{Kind, Object};

    fn make_static(snapshot: &mut Snapshot, component: &str, tag: &str) {
        add_static_pod(snapshot, "cp1", component, tag);
        let mut pod = snapshot.component_on("cp1", component).unwrap().clone();
        pod.metadata.annotations = [("kubernetes.io/config.mirror", "x".into())].into_iter().collect();
        snapshot.apply(Object::Pod(pod));
    }

    #[test]
    fn a_snapshot_comes_first_wherever_a_server_holds_the_datastore() {
        let ids = |nodes: &[(&str, &str)]| {
            let snapshot = cluster(nodes);
            let steps = of_hop(&snapshot, &hop(&snapshot, Some("v1.34.3+k3s1")));
            steps.iter().map(|step| step.id.as_str()).collect::<Vec<_>>().join(" ")
        };
        let old = "v1.33.4+k3s1";
        assert_eq!(ids(&[("cp1", old), ("w1", old)]), "snapshot cp1/upgrade w1/upgrade");
        assert_eq!(ids(&[("cp1", old), ("cp2", old)]), "cp1/upgrade cp2/upgrade");
    }

    #[test]
    fn the_snapshot_is_taken_on_a_member_that_the_hop_visits() {
        let mut snapshot = cluster(&[("cp1", "v1.34.3+k3s1"), ("cp2", "v1.33.4+k3s1")]);
        ["cp1", "cp2"].iter().for_each(|node| add_static_pod(&mut snapshot, node, "etcd", "3"));
        let mut hop = hop(&snapshot, Some("v1.34.3+k3s1"));
        hop.nodes.remove(0);
        assert_eq!(of_hop(&snapshot, &hop)[0].host().unwrap().name, "cp2");
    }

    #[test]
    fn a_rollback_is_offered_within_a_minor_of_both_kubernetes_and_etcd() {
        for (from, to, offered) in [
            ("v1.33.4+rke2r1", "v1.33.10+rke2r1", true),
            ("v1.33.10+rke2r1", "v1.33.11+rke2r1", false),
            ("v1.33.10+k3s1", "v1.33.11+k3s1", false),
            ("v1.33.11+rke2r1", "v1.33.11+rke2r2", true),
            ("v1.33.11+rke2r1", "v1.34.3+rke2r1", false),
        ] {
            let mut snapshot = cluster(&[("cp1", from)]);
            make_static(&mut snapshot, "etcd", "3");
            let step = of_hop(&snapshot, &hop(&snapshot, Some(to))).pop().unwrap();
            assert_eq!(
                (step.stages.contains(&TaskKind::Rollback), step.no_rollback.is_empty()),
                (offered, offered),
                "{to}"
            );
        }
    }

    #[test]
    fn the_first_releases_step_keeps_its_architecture_and_static_pods() {
        let snapshot = cluster(&[("cp1", "v1.33.4+rke2r1")]);
        let step = of_hop(&snapshot, &hop(&snapshot, Some("v1.34.3+rke2r1"))).pop().unwrap();
        for (words, lagging) in [("", &[][..]), ("kube-apiserver kube-proxy", &["kube-apiserver", "kube-proxy"])] {
            let old = stored_with(&step, serde_json::json!({"arch": "arm64", "static-pods": words}));
            assert_eq!(old.payload::<K3sPayload>().unwrap().arch, "arm64");
            assert_eq!(lagging_pods(&snapshot, &old), lagging);
        }
    }

    #[test]
    fn a_static_pod_lags_while_it_is_old_or_missing() {
        let mut snapshot = cluster(&[("cp1", "v1.33.4+rke2r1")]);
        make_static(&mut snapshot, "kube-scheduler", "v1.33.4-rke2r1-build1");
        let step = of_hop(&snapshot, &hop(&snapshot, Some("v1.34.3+rke2r2"))).pop().unwrap();
        assert_eq!(lagging_pods(&snapshot, &step), ["kube-scheduler"]);
        snapshot.remove(Kind::Pod, &crate::model::Key::new("kube-system", "kube-scheduler-cp1"));
        assert_eq!(lagging_pods(&snapshot, &step), ["kube-scheduler"]);
        make_static(&mut snapshot, "kube-scheduler", "v1.34.3-rke2r1-build2");
        assert!(lagging_pods(&snapshot, &step).is_empty());
    }
}
