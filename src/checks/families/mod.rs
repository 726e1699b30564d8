//! The families of check. To add one, write its file and list it here with the kinds that it reads.

mod actors;
mod certificates;
mod coverage;
mod crds;
mod daemon_sets;
mod dns;
mod drain;
mod etcd;
mod flags;
mod jobs;
mod kubeadm;
mod labels;
mod network;
mod nodes;
mod pdbs;
mod pods;
mod releases;
mod removed_apis;
mod runtimes;
mod skew;
mod upgrade_plans;
mod volumes;
mod webhooks;

pub use coverage::absent_kinds;

use super::Id;
use super::context::Context;
use super::observation::Observation;
use crate::model::Kind::{self, *};

/// What a pod's failure is called, whatever the way in which it fails.
const POD_FAILURES: &[Id] =
    &[Id::SystemPodFailing, Id::SystemImagePull, Id::ClientIncompatible, Id::OneVersion, Id::WorkloadFailing];

pub struct Family {
    /// What goes unchecked when one of its kinds cannot be read.
    pub name: &'static str,
    pub reads: &'static [Kind],
    check: fn(&Context, &mut Vec<Observation>),
}

impl Family {
    pub fn run(&self, cx: &Context) -> Vec<Observation> {
        let mut found = Vec::new();
        (self.check)(cx, &mut found);
        found
    }
}

const fn family(name: &'static str, check: fn(&Context, &mut Vec<Observation>), reads: &'static [Kind]) -> Family {
    Family { name, reads, check }
}

pub const FAMILIES: &[Family] = &[
    family("skew", skew::check, &[Node, Pod]),
    family("node health", nodes::check, &[Node, Event]),
    family("etcd", etcd::check, &[Node, Pod, ConfigMap]),
    family("failing pods", pods::check, &[Node, Pod, Event, ReplicaSet]),
    family("add-on Jobs", jobs::check, &[Node, Pod, Job, Plan]),
    family("DaemonSets", daemon_sets::check, &[Pod, DaemonSet, ControllerRevision]),
    family("the pod network", network::check, &[Node, Pod, Event]),
    family("DNS and rollouts", dns::check, &[Node, Pod, Deployment, ReplicaSet, ConfigMap]),
    family("PDBs", pdbs::check, &[Node, Pod, PodDisruptionBudget]),
    family("drains", drain::check, &[Node, Pod, ReplicaSet]),
    family(
        "volumes",
        volumes::check,
        &[Node, Pod, PersistentVolume, PersistentVolumeClaim, VolumeAttachment, CSIDriver],
    ),
    family("webhooks and aggregated APIs", webhooks::check, webhooks::READS),
    family("CRDs", crds::check, &[CustomResourceDefinition]),
    family("upgrade Plans", upgrade_plans::check, &[Node, Plan]),
    family("other actors", actors::check, &[Node, Deployment, DaemonSet, Event]),
    family("certificates", certificates::check, &[Node, CertificateSigningRequest]),
    family("node labels", labels::check, &[Node, Pod, DaemonSet]),
    family("releases", releases::check, &[Node]),
    family("runtimes", runtimes::check, &[Node]),
    family("removed flags", flags::check, &[Node, Pod, ConfigMap]),
    family("kubeadm's etcd and CoreDNS", kubeadm::check, &[Node, Pod, Deployment, ConfigMap]),
    family("removed APIs", removed_apis::check, removed_apis::READS),
    family("coverage", coverage::check, &[]),
];
