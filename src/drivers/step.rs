//! A run is a list of steps. Drivers make them; the engine takes each through the safety loop.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::model::{Key, Node, Role, Text, Version};
use crate::plan::Components;

/// It is stored in the cluster, so it holds no command, path or secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The same whenever this hop is planned again, as in `cp1/kubelet`.
    pub id: Text,
    /// `None` for a step on the whole cluster.
    pub node: Option<StepNode>,
    /// A few words for the approval prompt: `upgrade`, `upgrade the control plane`, `take an etcd snapshot`.
    pub title: Text,
    /// `None` in a roll.
    pub to: Option<Version>,
    /// Whether the node is cordoned and drained first.
    pub drains: bool,
    pub touches: Components,
    pub proof: Proof,
    /// The proof's label is other groups' too, so only a member of [`Progress::group`] is the replacement.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_ambiguous_proof: bool,
    /// That group's name, once a task has told it. The cloud forgets it with the machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Text>,
    /// The stages that it has beside [`TaskKind::Act`].
    pub stages: Vec<TaskKind>,
    /// Why it has no [`TaskKind::Rollback`], and what to do instead.
    pub no_rollback: Text,
    /// Pods that the driver needs, and that the drain leaves where they are.
    pub spare: Vec<Key>,
    #[serde(rename = "values")]
    pub payload: Payload,
}

/// What a driver notes in a step for its own later use. Only that driver knows the type, so the engine stores it as
/// JSON. A driver must go on reading what its earlier releases wrote.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Payload(Map<String, Value>);

/// In the payload of a step on the whole cluster that runs its script on one node.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct HostPayload {
    host: Text,
    host_address: Text,
    host_version: Text,
}

impl Step {
    /// Adds a struct's fields to the payload.
    pub fn with_payload(mut self, payload: &impl Serialize) -> Self {
        if let Ok(Value::Object(fields)) = serde_json::to_value(payload) {
            self.payload.0.extend(fields);
        }
        self
    }

    pub fn payload<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        T::deserialize(&self.payload.0).ok().with_context(|| format!("the step {} was made by another driver", self.id))
    }

    /// The node whose machine it deletes.
    pub fn replaced_node(&self) -> Option<&Text> {
        self.node.as_ref().filter(|_| matches!(self.proof, Proof::Replacement { .. })).map(|node| &node.name)
    }

    pub fn replaced_nodes(steps: &[Self]) -> BTreeSet<Text> {
        steps.iter().filter_map(Self::replaced_node).cloned().collect()
    }

    /// Has a step on the whole cluster, such as a snapshot, run its script on this node.
    pub fn hosted_on(self, node: &Node) -> Self {
        let StepNode { name, address, from, .. } = node.into();
        self.with_payload(&HostPayload { host: name, host_address: address, host_version: from })
    }

    /// The node that its scripts run on.
    pub fn host(&self) -> anyhow::Result<StepNode> {
        if let Some(node) = &self.node {
            return Ok(node.clone());
        }
        let HostPayload { host, host_address, host_version } =
            self.payload().ok().with_context(|| format!("the step {} has no node", self.id))?;
        Ok(StepNode { name: host, role: Role::ControlPlane, address: host_address, from: host_version })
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepNode {
    pub name: Text,
    pub role: Role,
    pub address: Text,
    /// The kubelet's version before the step.
    pub from: Text,
}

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

/// What shows in the cluster once a step has worked. Health and the soak are required on top of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Proof {
    /// The step changes no node, and verifies its own result: a snapshot, a change of spec.
    Itself,
    /// The node's API server is at the target.
    ApiServer,
    /// The node's kubelet is at the target, and so is its API server if the step touches it.
    Kubelet,
    /// The node is gone, and a new one with this label is at the target.
    Replacement { label: Text, value: Text },
    /// A new boot id, a new node of that name, or a passing `verify` hook.
    Restart,
    /// Another program rolls the nodes, and every one is at the target.
    EveryNode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskKind {
    /// A dry run, whose output the approval prompt shows before the operator approves.
    Preview,
    /// While the step before runs, and so before approval: downloads, and nothing else. Nobody waits for it or reads
    /// its result, so [`Self::Prepare`] must not depend on it.
    FetchAhead,
    /// After approval and before the cordon: downloads, copies, a surge node.
    Prepare,
    Act,
    /// Puts the previous version back. It must work with the API down.
    Rollback,
    /// Fetches what explains a hold, such as the service's log. It changes nothing.
    Explain,
    /// Takes away what the step left in the cluster, once it is done or given up.
    CleanUp,
    Hook(HookPoint),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HookPoint {
    BeforeDrain,
    AfterDrain,
    BeforeUncordon,
    /// It runs once the node has recovered, and must pass.
    Verify,
    AfterSoak,
    OnAbandon,
}

impl HookPoint {
    pub(super) fn precedes_the_act(self) -> bool {
        matches!(self, Self::BeforeDrain | Self::AfterDrain)
    }
}

impl fmt::Display for HookPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::BeforeDrain => "before-drain",
            Self::AfterDrain => "after-drain",
            Self::BeforeUncordon => "before-uncordon",
            Self::Verify => "verify",
            Self::AfterSoak => "after-soak",
            Self::OnAbandon => "on-abandon",
        })
    }
}

/// One go at one stage of a step.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// Unique to the run, hop, step, stage and attempt. Lower-case letters, digits and `-`, at most 63 of them.
    pub id: Text,
    pub step: Step,
    pub stage: TaskKind,
    /// Whether this is the first control-plane node that the hop takes up.
    pub first: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub state: TaskState,
    /// Whole lines of output after the offset asked for, redacted.
    pub lines: Vec<Text>,
    /// The offset to ask for next.
    pub offset: u64,
    /// Of a step with an ambiguous proof. It has no members while the task runs.
    pub group: Option<NodeGroup>,
}

impl Progress {
    pub fn new(state: TaskState, lines: Vec<Text>, offset: u64) -> Self {
        Self { state, lines, offset, group: None }
    }
}

/// Where a node's replacement has to join. The members may change from poll to poll.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeGroup {
    pub name: Text,
    pub members: Vec<Text>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TaskState {
    /// Nobody has claimed the id here, so the task has not begun.
    Unclaimed,
    Running,
    /// It goes on until a person, or another program, has done something. It has no deadline.
    WaitingFor(Text),
    Exited(i32),
    /// It began, and is gone without a result. This says what is known.
    Vanished(Text),
}
