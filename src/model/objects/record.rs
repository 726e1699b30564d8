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
