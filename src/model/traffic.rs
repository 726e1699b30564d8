//! The traffic probe: what is asked of it, what it answers, and how its pods are told from all others.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Event, Node, Pod, Snapshot, Text};

/// Its value is the probe's id.
pub const PROBE_LABEL: &str = "upkeel.io/probe";
const PROBE_PREFIX: &str = "upkeel-probe-";
const OWN_NAMESPACE: &str = "upkeel-probe";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TrafficCheck {
    Dns,
    Service,
    Pod,
}

impl TrafficCheck {
    pub const ALL: [Self; 3] = [Self::Dns, Self::Service, Self::Pod];

    /// Its name in the client's termination message.
    pub fn word(self) -> &'static str {
        match self {
            Self::Dns => "dns",
            Self::Service => "service",
            Self::Pod => "pod",
        }
    }
}

impl fmt::Display for TrafficCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Dns => "cluster DNS",
            Self::Service => "a Service",
            Self::Pod => "a pod on another node",
        })
    }
}

/// A check that is in neither set was not tried.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrafficResult {
    pub passed: BTreeSet<TrafficCheck>,
    pub failed: BTreeSet<TrafficCheck>,
}

impl TrafficResult {
    /// Reads a message such as `dns=ok service=failed`. Any other word, or a check named twice, spoils all of it.
    pub fn parse(message: &str) -> Option<Self> {
        let mut result = Self::default();
        for part in message.strip_suffix('\n').unwrap_or(message).split(' ') {
            let (word, verdict) = part.split_once('=')?;
            let check = TrafficCheck::ALL.into_iter().find(|check| check.word() == word)?;
            match verdict {
                _ if result.passed.contains(&check) || result.failed.contains(&check) => return None,
                "ok" => result.passed.insert(check),
                "failed" => result.failed.insert(check),
                _ => return None,
            };
        }
        Some(result)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ProbeSpec {
    /// Unique, fit for a DNS label, and at most 40 characters long.
    pub id: Text,
    pub node: Text,
    /// The node of the pod that the client is to reach.
    pub peer: Option<Text>,
    pub image: Text,
    /// For the whole probe.
    pub patience: Duration,
}

impl ProbeSpec {
    pub fn peer_name(&self) -> Text {
        format!("{PROBE_PREFIX}{}-peer", self.id).into()
    }

    pub fn client_name(&self) -> Text {
        format!("{PROBE_PREFIX}{}-client", self.id).into()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProbeOutcome {
    Ran(TrafficResult),
    /// The API server would not create the pod: RBAC, admission or a quota.
    Refused(Text),
    /// The pod was created and gave no result, for this reason as far as it is known.
    NotStarted(Text),
    /// The API did not answer, so nothing was learnt.
    Interrupted(Text),
}

impl Pod {
    pub fn is_probe(&self) -> bool {
        self.metadata.name.starts_with(PROBE_PREFIX) && self.metadata.labels.has(PROBE_LABEL)
    }
}

impl Node {
    pub fn can_run_probe(&self) -> bool {
        self.status.node_info.operating_system != "windows" && !self.metadata.labels.is("kubernetes.io/os", "windows")
    }
}

impl Snapshot {
    pub fn probe_namespace(&self) -> &'static str {
        let own = self.namespaces.find("", OWN_NAMESPACE);
        if own.is_some_and(|own| own.metadata.deletion_timestamp.is_none()) { OWN_NAMESPACE } else { "default" }
    }

    /// An event has none of its pod's labels, and outlives the pod.
    pub fn is_about_probe(&self, event: &Event) -> bool {
        let object = &event.involved_object;
        object.kind == "Pod" && object.name.starts_with(PROBE_PREFIX) && self.pods.get(&object.key()).is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_message_is_read_only_if_every_word_is_a_verdict_on_another_check(
            parts in prop::collection::vec(("dns|service|pod|dns|service|pod|DNS|", "ok|failed|ok|failed|okay|ok=ok|"), 0..5),
            end in "\n?",
        ) {
            let message = Vec::from_iter(parts.iter().map(|(word, verdict)| format!("{word}={verdict}"))).join(" ") + &end;
            let with = |wanted: &str| -> BTreeSet<TrafficCheck> {
                let named = parts.iter().filter(|(_, verdict)| verdict == wanted);
                named.filter_map(|(word, _)| serde_json::from_value(word.as_str().into()).ok()).collect()
            };
            let (passed, failed) = (with("ok"), with("failed"));
            let is_sound = !parts.is_empty() && passed.union(&failed).count() == parts.len();
            prop_assert_eq!(TrafficResult::parse(&message), is_sound.then_some(TrafficResult { passed, failed }));
        }

        #[test]
        fn anything_put_into_a_message_spoils_it(extra in "[^\n]{1,3}", place: prop::sample::Index) {
            let mut message = String::from("dns=ok service=failed pod=ok");
            message.insert_str(place.index(message.len() + 1), &extra);
            prop_assert_eq!(TrafficResult::parse(&message), None);
        }
    }
}
