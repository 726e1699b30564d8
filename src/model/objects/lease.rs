//! Leases.

use super::Meta;
use crate::model::{Text, Timestamp};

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
