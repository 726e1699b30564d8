//! What the checks report.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Fix, Id, Remedy};
use crate::model::time::utc_date;
use crate::model::{Failure, Key, ObjectRef, Text, Timestamp, Version};

/// From the mildest to the most severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    /// The check could not run.
    Unknown,
    Warning,
    Blocker,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Info => "info",
            Self::Unknown => "unknown",
            Self::Warning => "warning",
            Self::Blocker => "blocker",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: Id,
    pub severity: Severity,
    pub title: String,
    pub evidence: Vec<String>,
    pub fix: Fix,
    /// What upkeel can do about it.
    #[serde(skip)]
    pub remedies: Vec<Remedy>,
    /// Never cut short. It includes the symptoms grouped under this cause.
    pub objects: Vec<ObjectRef>,
    /// The planned run will put this right, so it does not stop arming.
    #[serde(rename = "cured", default, skip_serializing_if = "std::ops::Not::not")]
    pub resolved_by_upgrade: bool,
    /// The reason that was given for going on in spite of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waived: Option<String>,
}

impl Finding {
    pub fn new(id: Id, severity: Severity, title: impl Into<String>) -> Self {
        Self {
            id,
            severity,
            title: title.into(),
            evidence: Vec::new(),
            fix: Fix::default(),
            remedies: Vec::new(),
            objects: Vec::new(),
            resolved_by_upgrade: false,
            waived: None,
        }
    }

    /// Something that a check needs could not be read. That a target is newer than the data is no failed read.
    pub fn is_unread(&self) -> bool {
        self.severity == Severity::Unknown && self.waived.is_none() && self.id != Id::BeyondData
    }

    /// A line of a log, as evidence.
    pub(super) fn quote(line: impl std::fmt::Display) -> String {
        format!("\"{line}\"")
    }

    /// The evidence that is from logs. The rest may hold ages, and so changes at every look.
    pub fn quotes(&self) -> impl Iterator<Item = &String> {
        self.evidence.iter().filter(|line| line.starts_with('"'))
    }

    pub fn blocks(&self) -> bool {
        self.severity == Severity::Blocker && !self.resolved_by_upgrade && self.waived.is_none()
    }
}

/// One thing wrong with one workload or node, before any grouping. A run compares these with the baseline.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub key: FaultKey,
    pub severity: Severity,
    /// One line that names the object and the cause.
    pub summary: String,
    /// Where it shows, if on one node.
    pub on_node: Option<Text>,
    /// It follows from versions differing or from a cordon, so a run brings it about by itself.
    pub expected_during_upgrade: bool,
}

/// The same for a replaced pod as for the one before it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FaultKey {
    pub id: Id,
    /// The owning workload for a pod, else the object itself.
    pub subject: ObjectRef,
    /// Set for DaemonSet and static pods.
    pub node: Option<Text>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FailingPod {
    pub pod: Key,
    pub node: Option<Text>,
    pub failure: Failure,
    /// The line of its log, or of its events, that best tells why.
    pub error_line: Option<Text>,
    /// Set when its workload fails on this version's nodes and runs well on others.
    pub only_on: Option<Version>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Diagnosis {
    /// The most severe first.
    pub findings: Vec<Finding>,
    /// Warnings and blockers only.
    pub faults: Vec<Fault>,
    pub failing_pods: Vec<FailingPod>,
    /// The most troubled first.
    pub add_ons: Vec<super::add_ons::AddOn>,
    /// Whether it was made for a driver that replaces the machines.
    pub replaces_nodes: bool,
}

/// Leave to go on in spite of a finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Waiver {
    pub id: Id,
    /// `name` or `namespace/name`, with `*` for any text. Absent, it covers every object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<Text>,
    pub reason: Text,
    /// The last day on which it holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<jiff::civil::Date>,
}

impl Waiver {
    pub fn covers(&self, id: &Id, object: &ObjectRef, now: Timestamp) -> bool {
        self.id == *id
            && self.until.is_none_or(|until| utc_date(now) <= until)
            && self.object.as_ref().is_none_or(|pattern| {
                let pattern = wildmatch::WildMatch::new(pattern);
                pattern.matches(&object.to_string()) || pattern.matches(&object.name)
            })
    }
}

/// Reads `--waive ID[:OBJECT]`.
impl FromStr for Waiver {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (id, object) = text.split_once(':').map_or((text, None), |(id, object)| (id, Some(object)));
        if id.is_empty() || object == Some("") {
            return Err("write it as ID or ID:OBJECT, with an id that `upkeel check` shows".into());
        }
        Ok(Self { id: Id::named(id), object: object.map(Text::new), reason: "given with --waive".into(), until: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_waiver_covers_what_it_names_and_nothing_else(
            [id, namespace, name] in ["[ab]", "[ab]", "[ab]:?[ab]"],
            [found_id, found_in, found_name] in ["[ab]", "[ab]", "[ab]:?[ab]"],
        ) {
            let object = ObjectRef { kind: "Pod".into(), namespace: Text::new(&found_in), name: Text::new(&found_name) };
            let covers = |typed: String| typed.parse::<Waiver>().unwrap().covers(&Id::named(&found_id), &object, Timestamp::UNIX_EPOCH);
            let (same_id, same_place, same_name) = (id == found_id, namespace == found_in, name == found_name);
            prop_assert_eq!(covers(id.clone()), same_id);
            prop_assert_eq!(covers(format!("{id}:{name}")), same_id && same_name);
            prop_assert_eq!(covers(format!("{id}:{namespace}/*")), same_id && same_place);
            prop_assert_eq!(covers(format!("{id}:{namespace}/{name}")), same_id && same_place && same_name);
            for half in [format!("{id}:"), format!(":{name}")] {
                prop_assert!(half.parse::<Waiver>().is_err());
            }
        }
    }
}
