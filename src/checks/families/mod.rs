//! The families of check. To add one, write its file and list it here.

mod add_ons;
mod certificates;
mod changes;
mod complaints;
pub mod coverage;
mod crds;
mod daemon_sets;
mod disruptors;
mod dns;
mod drain;
mod etcd;
mod flags;
mod jobs;
mod kubeadm;
mod kubeadm_state;
pub mod labels;
pub mod last_replicas;
mod missing_pods;
mod network;
mod nodes;
mod pdb_remedies;
mod pdbs;
mod peers;
mod pods;
mod releases;
mod removed_apis;
mod replaced_nodes;
mod replacements;
mod runtimes;
mod skew;
mod upgrade_plans;
pub mod upgraders;
mod volumes;
mod webhooks;

use super::Id;
use super::add_ons::AddOn;
use super::context::{CheckContext, Reads};
use super::observation::Observation;

/// What a pod's failure is called, whatever the way in which it fails.
const POD_FAILURES: &[Id] =
    &[Id::SystemPodFailing, Id::SystemImagePull, Id::ClientIncompatible, Id::OneVersion, Id::WorkloadFailing];

pub struct Family {
    /// What goes unchecked when a kind that it reads cannot be read.
    name: &'static str,
    check: fn(&CheckContext, &mut Vec<Observation>),
}

/// What one family found, and from what.
pub struct FamilyResult {
    pub name: &'static str,
    pub observations: Vec<Observation>,
    pub add_ons: Vec<AddOn>,
    pub reads: Reads,
}

impl Family {
    pub fn run(&self, cx: &CheckContext) -> FamilyResult {
        let mut observations = Vec::new();
        (self.check)(cx, &mut observations);
        FamilyResult { name: self.name, observations, add_ons: cx.surveyed.take(), reads: cx.take_reads() }
    }
}

/// Coverage is not among them, since it tells what these could not read.
pub const FAMILIES: &[Family] = &[
    Family { name: "skew", check: skew::check },
    Family { name: "node health", check: nodes::check },
    Family { name: "etcd", check: etcd::check },
    Family { name: "failing pods", check: pods::check },
    Family { name: "add-on Jobs", check: jobs::check },
    Family { name: "DaemonSets", check: daemon_sets::check },
    Family { name: "the pod network", check: network::check },
    Family { name: "DNS and rollouts", check: dns::check },
    Family { name: "PDBs", check: pdbs::check },
    Family { name: "drains", check: drain::check },
    Family { name: "volumes", check: volumes::check },
    Family { name: "webhooks and aggregated APIs", check: webhooks::check },
    Family { name: "CRDs", check: crds::check },
    Family { name: "upgrade Plans", check: upgrade_plans::check },
    Family { name: "other actors", check: disruptors::check },
    Family { name: "certificates", check: certificates::check },
    Family { name: "node labels", check: labels::check },
    Family { name: "releases", check: releases::check },
    Family { name: "runtimes", check: runtimes::check },
    Family { name: "removed flags", check: flags::check },
    Family { name: "kubeadm's etcd and CoreDNS", check: kubeadm::check },
    Family { name: "removed APIs", check: removed_apis::check },
    Family { name: "add-ons", check: add_ons::check },
    Family { name: "whether pods come back", check: replacements::check },
    Family { name: "last replicas", check: last_replicas::check },
    Family { name: "missing pods", check: missing_pods::check },
    Family { name: "what peers have", check: peers::check },
    Family { name: "kubeadm's state", check: kubeadm_state::check },
    Family { name: "other upgraders", check: upgraders::check },
    Family { name: "what releases change", check: changes::check },
    Family { name: "replaced nodes", check: replaced_nodes::check },
    Family { name: "logs and events", check: complaints::check },
];
