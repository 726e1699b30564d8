//! Objects that tell what happened: events, certificate requests, Helm releases and logs.

use serde::{Deserialize, Serialize};

use super::{ConditionsOnly, Meta, ObjectRef};
use crate::model::text::deserialize_redacted;
use crate::model::{List, Text, Timestamp};

api_structs! {
    Event {
        metadata: Meta,
        involved_object: ObjectRef,
        r#type: Text,
        reason: Text,
        #[serde(deserialize_with = "deserialize_redacted")]
        message: Text,
        count: u32,
        first_timestamp: Option<Timestamp>,
        last_timestamp: Option<Timestamp>,
        event_time: Option<Timestamp>,
        series: Option<EventSeries>,
    }

    EventSeries {
        count: u32,
        last_observed_time: Option<Timestamp>,
    }

    CertificateRequest {
        metadata: Meta,
        spec: CertificateRequestSpec,
        status: ConditionsOnly,
    }

    CertificateRequestSpec {
        signer_name: Text,
        username: Text,
        usages: List<Text>,
    }

    /// Of the ConfigMaps, only CoreDNS's and kubeadm's are read, and of their data only this.
    ConfigMap {
        metadata: Meta,
        data: ConfigData,
    }

    ConfigData {
        /// The first word of each line, which names a plugin or an option, separated by spaces.
        #[serde(rename = "Corefile", deserialize_with = "corefile_directives")]
        corefile: Text,
    }

    /// One series of the API server's `apiserver_requested_deprecated_apis` metric.
    DeprecatedCall {
        group: Text,
        version: Text,
        resource: Text,
        removed_release: Text,
    }

    /// A deployed Helm release. Nothing of its values or manifests is kept but kinds and names.
    HelmRelease {
        namespace: Text,
        name: Text,
        objects: List<HelmObject>,
    }

    HelmObject {
        api_version: Text,
        kind: Text,
        name: Text,
    }
}

fn corefile_directives<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
    let corefile = String::deserialize(deserializer)?;
    // A single line is what a snapshot stored.
    if !corefile.contains(['\n', '{']) {
        return Ok(corefile.into());
    }
    let first_words = corefile.lines().filter_map(|line| line.split_whitespace().next());
    Ok(first_words
        .filter(|word| word.chars().all(|c| c.is_ascii_lowercase() || c == '_'))
        .collect::<Vec<_>>()
        .join(" ")
        .into())
}

impl Event {
    pub fn last_seen(&self) -> Option<Timestamp> {
        let series = self.series.as_ref().and_then(|series| series.last_observed_time);
        series.or(self.last_timestamp).or(self.event_time).or(self.metadata.creation_timestamp)
    }

    pub fn times(&self) -> u32 {
        self.series.as_ref().map_or(self.count, |series| series.count).max(1)
    }
}

/// The end of a failing container's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LogTail {
    Lines(List<Text>),
    Unavailable(Text),
}

/// The Lease that a run holds. It is the only one watched.
pub const RUN_LEASE: (&str, &str) = ("kube-system", "upkeel");

api_structs! {
    Lease {
        metadata: Meta,
        spec: LeaseSpec,
    }

    LeaseSpec {
        holder_identity: Text,
        lease_duration_seconds: u32,
        renew_time: Option<Timestamp>,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_corefile_is_reduced_to_its_directives_and_stays_so(
            lines in prop::collection::vec(("[ \t]{0,4}", "(# )?", "[a-z_]{1,8}", "( [a-z0-9./:]{1,8}){0,2}\r?"), 0..6),
        ) {
            let body: String = lines.iter().map(|(indent, off, name, rest)| format!("{indent}{off}{name}{rest}\n")).collect();
            let read = |text: &str| corefile_directives(serde_json::Value::from(text)).unwrap();
            let kept = read(&format!(".:53 {{\n{body}}}\n"));
            let directives = lines.iter().filter(|(_, off, ..)| off.is_empty()).map(|(_, _, name, _)| name);
            prop_assert!(kept.split_whitespace().eq(directives));
            prop_assert_eq!(read(&kept), kept);
        }
    }
}
