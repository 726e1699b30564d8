//! What flags and the config say about a run.

use std::fmt;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::Ending;
use crate::checks::Waiver;
use crate::model::time::typed;
use crate::model::{Node, Role, Selector, Text, Timestamp};
use crate::plan::{DrainMode, DrainOptions, Loss};
use crate::{checks, drivers};

/// Everything that a resumed run needs of the first command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub policy: RunPolicy,
    pub checks: checks::Settings,
    pub drivers: drivers::Settings,
    pub config: Option<ConfigUsed>,
    /// `--plan`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_plan: Option<super::SavedPlan>,
}

/// What this command's flags said of the drain, apart from the config and from a stored run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainFlags {
    /// At a takeover even `full`, the default, may be a change.
    pub mode: Option<DrainMode>,
    /// The config's selectors serve many clusters, so only these must match a pod.
    pub keep: Vec<Selector>,
}

impl Settings {
    /// As they are stored: with the run's own mode, so that a later `resume --drain` is seen to differ from it.
    pub fn draining(&self, mode: DrainMode) -> Self {
        let mut settings = self.clone();
        settings.policy.drain.mode = mode;
        settings
    }
}

/// What the config file gave before flags overrode it, by which a resumed run tells what has been edited since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConfigUsed {
    pub file: Option<std::path::PathBuf>,
    pub values: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct RunPolicy {
    #[serde(with = "typed")]
    pub soak: Duration,
    #[serde(with = "typed")]
    pub drain_timeout: Duration,
    /// For each wait after the step.
    #[serde(with = "typed")]
    pub verify_timeout: Duration,
    #[serde(with = "typed")]
    pub step_timeout: Duration,
    #[serde(with = "typed")]
    pub storage_timeout: Duration,
    /// How long the API may be unreachable before the run holds.
    #[serde(with = "typed")]
    pub outage_timeout: Duration,
    /// How long before its drain a node leaves external load balancers. Zero leaves it in them.
    #[serde(with = "typed")]
    pub load_balancer_wait: Duration,
    pub delete_emptydir_data: bool,
    pub evict_unmanaged: bool,
    pub evict_protected: bool,
    pub delete_local_volumes: bool,
    /// Taint the nodes still to do, so that evicted pods prefer those that are done.
    pub steer_pods: bool,
    /// Take kured's lock and hold off autoscalers, where the cluster has them.
    pub hold_off_others: bool,
    pub workers_once: bool,
    pub probe: ProbeMode,
    #[serde(deserialize_with = "checked_image")]
    pub probe_image: Text,
    pub drain: DrainOptions,
    /// `--waive`: for findings that are there at arming.
    pub waivers: Vec<Waiver>,
    #[serde(rename = "bound")]
    pub scope: NodeScope,
}

impl Default for RunPolicy {
    fn default() -> Self {
        let minutes = |n: u64| Duration::from_secs(60 * n);
        Self {
            soak: Duration::from_secs(30),
            drain_timeout: minutes(10),
            verify_timeout: minutes(10),
            step_timeout: minutes(30),
            storage_timeout: minutes(60),
            outage_timeout: minutes(15),
            load_balancer_wait: Duration::ZERO,
            delete_emptydir_data: false,
            evict_unmanaged: false,
            evict_protected: false,
            delete_local_volumes: false,
            steer_pods: true,
            hold_off_others: true,
            workers_once: false,
            probe: ProbeMode::default(),
            probe_image: "busybox:1.37.0".into(),
            drain: DrainOptions::default(),
            waivers: Vec::new(),
            scope: NodeScope::default(),
        }
    }
}

impl RunPolicy {
    /// Whether a flag or the config has agreed to the loss in advance.
    pub fn agrees_to(&self, loss: Loss) -> bool {
        match loss {
            Loss::EmptyDirData => self.delete_emptydir_data,
            Loss::UnmanagedPod => self.evict_unmanaged,
            Loss::JobLastTry | Loss::NotSafeToEvict => self.evict_protected,
            Loss::LocalVolume | Loss::HostPathData => self.delete_local_volumes,
        }
    }

    /// Brings into a run's drain what has changed since `before`, and leaves what the operator chose in mid-run.
    pub fn amend_drain(&self, before: &Self, flags: &DrainFlags, drain: &mut DrainOptions) {
        let (before, now) = (&before.drain, &self.drain);
        if now.mode != before.mode {
            drain.mode = now.mode;
        }
        drain.keep.retain(|selector| now.keep.contains(selector) || !before.keep.contains(selector));
        // One that was ended in mid-run comes back only if it is given again.
        for selector in
            now.keep.iter().filter(|selector| !before.keep.contains(selector) || flags.keep.contains(selector))
        {
            if !drain.keep.contains(selector) {
                drain.keep.push(selector.clone());
            }
        }
    }
}

/// Whether a run tests each node with real traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", try_from = "Text")]
pub enum ProbeMode {
    #[default]
    On,
    Off,
}

impl TryFrom<Text> for ProbeMode {
    type Error = String;

    fn try_from(word: Text) -> Result<Self, String> {
        match word.as_str() {
            "on" | "true" => Ok(Self::On),
            "off" | "false" => Ok(Self::Off),
            _ => Err(format!("`{word}` is neither on nor off")),
        }
    }
}

/// The API server takes nearly any text for an image, and only the kubelet would say that it is none.
pub fn probe_image(text: &str) -> Result<Text, &'static str> {
    let is_sound = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c))
        && !text.contains("://");
    is_sound.then(|| text.into()).ok_or("this is no image: write it as in registry.example.com/busybox:1.37.0")
}

fn checked_image<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
    probe_image(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

/// The part of a run to do now. The run pauses at its edge.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeScope {
    /// A node is within the scope if it matches any of these, or if there are none.
    pub only: Vec<Only>,
    pub skip: Vec<Text>,
    /// By this machine's clock, on which the operator read it.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Only {
    Role(Role),
    Selector(Selector),
}

impl std::str::FromStr for Only {
    type Err = crate::model::BadSelector;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "etcd" => Ok(Self::Role(Role::Etcd)),
            "control-plane" | "server" | "servers" => Ok(Self::Role(Role::ControlPlane)),
            "worker" | "workers" | "agent" | "agents" => Ok(Self::Role(Role::Worker)),
            selector => selector.parse().map(Self::Selector),
        }
    }
}

impl NodeScope {
    /// Takes each part that is given again. A new `--until` must not bring in a node that `--skip` spared.
    pub fn override_with(&mut self, Self { only, skip, until }: Self) {
        if !only.is_empty() {
            self.only = only;
        }
        if !skip.is_empty() {
            self.skip = skip;
        }
        self.until = until.or(self.until);
    }

    /// A pause ends the part of the scope that caused it. A node that was spared is still spared when time ran out.
    pub fn lift_at(&mut self, ending: &Ending, is_out_of_time: bool) {
        match ending {
            Ending::Paused(_) if is_out_of_time => self.until = None,
            Ending::Paused(_) => *self = Self::default(),
            _ => {}
        }
    }

    pub fn includes(&self, node: &Node) -> bool {
        let matches = |only: &Only| match only {
            // The control plane cannot move before its etcd nodes have.
            Only::Role(Role::ControlPlane) => node.role() != Role::Worker,
            Only::Role(role) => node.role() == *role,
            Only::Selector(selector) => selector.matches(&node.metadata.labels),
        };
        !self.skip.contains(node.name()) && (self.only.is_empty() || self.only.iter().any(matches))
    }
}

/// Empty if there is no scope.
impl fmt::Display for NodeScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let only = self.only.iter().map(|only| match only {
            Only::Role(role) => format!("only {role}"),
            Only::Selector(selector) => format!("only {selector}"),
        });
        let skip = self.skip.iter().map(|node| format!("skip {node}"));
        let local = self.until.map(|until| until.to_zoned(TimeZone::system()));
        let until = local.map(|until| until.strftime("until %a %F %H:%M %Z").to_string());
        f.write_str(&only.chain(skip).chain(until).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    proptest! {
        #[test]
        fn only_takes_a_role_by_its_name_and_all_else_as_labels(
            typed in "etcd|control-plane|servers?|workers?|agents?|worker=yes|worker=no|!worker",
            role in "etcd|control-plane|worker",
        ) {
            let labels = json!({format!("node-role.kubernetes.io/{role}"): "true", "worker": "yes"});
            let node = Node::deserialize(json!({"metadata": {"name": "n", "labels": labels}})).unwrap();
            let scope = NodeScope { only: vec![typed.parse().unwrap()], ..NodeScope::default() };
            let is_within = match typed.trim_end_matches('s') {
                "etcd" => role == "etcd",
                "control-plane" | "server" => role != "worker",
                "worker" | "agent" => role == "worker",
                _ => typed == "worker=yes",
            };
            prop_assert_eq!(scope.includes(&node), is_within);
            prop_assert_eq!(NodeScope::deserialize(json!(scope)).unwrap(), scope);
        }
    }
}
