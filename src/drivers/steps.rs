//! The steps that most drivers share.

use super::{Proof, Step, StepNode};
use crate::model::{Labels, Node, Role, Snapshot, Text};
use crate::plan::{Hop, Touches};

impl From<&Node> for StepNode {
    fn from(node: &Node) -> Self {
        Self {
            name: node.name().clone(),
            role: node.role(),
            address: node.address().cloned().unwrap_or_default(),
            from: node.status.node_info.kubelet_version.clone(),
        }
    }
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
            touches: Touches {
                etcd: members.iter().any(|member| member.node == *node.name()),
                api_server: node.role() == Role::ControlPlane,
                kubelet: true,
            },
            proof,
            stages: Vec::new(),
            no_rollback: Text::default(),
            spare: Vec::new(),
            values: Labels::default(),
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
        touches: Touches::default(),
        proof: Proof::Itself,
        stages: Vec::new(),
        no_rollback: "it changes no node".into(),
        spare: Vec::new(),
        values: Labels::default(),
    }
}

impl Step {
    pub fn with_value(mut self, key: &str, value: impl Into<Text>) -> Self {
        self.values = self.values.with(key, Some(value.into()));
        self
    }

    pub fn value(&self, key: &str) -> &str {
        self.values.get(key).map(Text::as_str).unwrap_or_default()
    }

    /// Has a step on the whole cluster, such as a snapshot, run its script on this node.
    pub fn hosted_on(self, node: &Node) -> Self {
        self.with_value("host", node.name().clone())
            .with_value("host-address", node.address().cloned().unwrap_or_default())
            .with_value("host-version", node.status.node_info.kubelet_version.clone())
    }

    /// The node that its scripts run on.
    pub fn host(&self) -> anyhow::Result<StepNode> {
        let hosted = || {
            let (address, from) = (self.value("host-address").into(), self.value("host-version").into());
            Some(StepNode { name: self.values.get("host")?.clone(), role: Role::ControlPlane, address, from })
        };
        self.node.clone().or_else(hosted).ok_or_else(|| anyhow::anyhow!("the step {} has no node", self.id))
    }

    /// What the operator's own commands are told. In a roll the version stays as it is.
    pub fn environment(&self, first: bool) -> Vec<(String, String)> {
        let of_node = |field: fn(&StepNode) -> String| self.node.as_ref().map(field).unwrap_or_default();
        let from = of_node(|node| node.from.to_string());
        let values = [
            ("UPKEEL_NODE", of_node(|node| node.name.to_string())),
            ("UPKEEL_ROLE", of_node(|node| node.role.to_string())),
            ("UPKEEL_ADDRESS", of_node(|node| node.address.to_string())),
            ("UPKEEL_FROM", from.clone()),
            ("UPKEEL_TO", self.to.as_ref().map_or(from, ToString::to_string)),
            ("UPKEEL_FIRST", u8::from(first).to_string()),
        ];
        values.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }
}
