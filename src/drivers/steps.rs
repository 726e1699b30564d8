//! The steps that most drivers share.

use super::{Payload, Proof, Step};
use crate::model::{Node, Role, Snapshot, Text, Version};
use crate::plan::{Components, Hop};

/// The version as packages and kOps write it, with no `v`.
pub fn number(version: &Version) -> String {
    version.to_string().trim_start_matches('v').into()
}

/// The hop's nodes that still exist, in its order.
pub fn nodes_of<'a>(snapshot: &'a Snapshot, hop: &'a Hop) -> impl Iterator<Item = &'a Node> {
    hop.nodes.iter().filter_map(|planned| snapshot.node(&planned.name))
}

/// One visit to each node that drains it and changes everything on it, with no stage but the act.
pub fn node_steps(snapshot: &Snapshot, hop: &Hop) -> Vec<Step> {
    let members = snapshot.etcd().members;
    let step = |node: &Node| {
        let (verb, proof) = if hop.to.is_some() { ("upgrade", Proof::Kubelet) } else { ("roll", Proof::Restart) };
        Step {
            id: format!("{}/{verb}", node.name()).into(),
            node: Some(node.into()),
            title: verb.into(),
            to: hop.to.clone(),
            drains: true,
            touches: Components {
                etcd: members.iter().any(|member| member.node == *node.name()),
                api_server: node.role() == Role::ControlPlane,
                kubelet: true,
            },
            proof,
            has_ambiguous_proof: false,
            group: None,
            stages: Vec::new(),
            no_rollback: Text::default(),
            spare: Vec::new(),
            payload: Payload::default(),
        }
    };
    nodes_of(snapshot, hop).map(step).collect()
}

/// A step that changes no node and verifies its own result.
pub fn cluster_step(id: &str, title: &str, hop: &Hop) -> Step {
    Step {
        id: id.into(),
        node: None,
        title: title.into(),
        to: hop.to.clone(),
        drains: false,
        touches: Components::default(),
        proof: Proof::Itself,
        has_ambiguous_proof: false,
        group: None,
        stages: Vec::new(),
        no_rollback: "it changes no node".into(),
        spare: Vec::new(),
        payload: Payload::default(),
    }
}
