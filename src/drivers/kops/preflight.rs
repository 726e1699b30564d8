//! Whether this machine's `kops` can upgrade this cluster.

use super::Settings;
use super::command::{Instances, Kops};
use super::steps::GROUP;
use crate::checks::Finding;
use crate::drivers::blocker;
use crate::model::text::some_of;
use crate::model::{ObjectRef, Snapshot, Text, Version};
use crate::plan::Hop;

/// The first with `edit cluster --set` and `get instances -o json`.
const OLDEST_KOPS: u32 = 22;

pub fn program_missing(error: &anyhow::Error) -> Finding {
    let fix = "Put kops on the PATH, or set `program` under [drivers.kops].";
    blocker("kops-program", "kops does not run on this machine", [format!("{error:#}")], fix)
}

pub fn too_old(kops: &Version, hop: &Hop) -> Option<Finding> {
    let needed = hop.to.as_ref().map_or(0, |to| to.minor).max(OLDEST_KOPS);
    (kops.minor < needed).then(|| {
        let evidence = format!("kops is {kops}, and a kops supports no Kubernetes of a later minor than its own");
        blocker("kops-program", "This kops is too old", [evidence], format!("Install kops 1.{needed} or later."))
    })
}

pub async fn of_cluster(kops: &Kops, snapshot: &Snapshot, hop: &Hop, settings: &Settings) -> Vec<Finding> {
    let (spec, instances) = match tokio::try_join!(kops.spec_version(), kops.instances()) {
        Ok(answers) => answers,
        Err(error) => {
            let fix = "Set `name` and `state` under [drivers.kops], or KOPS_CLUSTER_NAME and KOPS_STATE_STORE, and \
                       check the cloud's credentials. kops does not see --kubeconfig: it needs a context with the \
                       cluster's name in KUBECONFIG or ~/.kube/config.";
            let title = format!("kops cannot read the cluster {}", kops.name);
            return vec![blocker("kops-cluster", title, [format!("{error:#}")], fix)];
        }
    };
    let terraform = settings.terraform.as_ref().and_then(|_| apply_cannot_be_seen(hop, &spec, &instances));
    [strangers(kops, snapshot, hop, &instances), spec_goes_back(snapshot, hop), terraform]
        .into_iter()
        .flatten()
        .collect()
}

/// It also catches a `kops` that is aimed at another cluster than the kubeconfig.
fn strangers(kops: &Kops, snapshot: &Snapshot, hop: &Hop, instances: &Instances) -> Option<Finding> {
    let is_known =
        |name: &Text| instances.has(name) && snapshot.node(name).is_some_and(|node| node.metadata.labels.has(GROUP));
    let names: Vec<&Text> = hop.nodes.iter().map(|node| &node.name).filter(|name| !is_known(name)).collect();
    let (title, fix) = if names.len() == snapshot.nodes.len() {
        (format!("The kOps cluster {} is not this cluster", kops.name), "Set `name` and `state` under [drivers.kops].")
    } else {
        (
            "Some nodes are in no kOps instance group".into(),
            "Leave them out with --skip, or delete those that are gone.",
        )
    };
    let evidence = format!("`kops get instances` and the label {GROUP} do not both show {}", some_of(&names, 5));
    let objects = names.iter().map(|name| ObjectRef::node(name)).collect();
    (!names.is_empty()).then(|| Finding { objects, ..blocker("kops-cluster", title, [evidence], fix) })
}

fn spec_goes_back(snapshot: &Snapshot, hop: &Hop) -> Option<Finding> {
    let (to, newest) = (hop.to.as_ref()?, snapshot.api_range()?.newest);
    (!to.reaches(&newest)).then(|| {
        let evidence =
            format!("kOps has one version for all nodes: with {to}, a server at {newest} would come back older");
        blocker("kops-spec", "The control plane is past this hop's version", [evidence], format!("Use --to {newest}."))
    })
}

/// The operator's apply shows only as instances turning to `NeedsUpdate`.
fn apply_cannot_be_seen(hop: &Hop, spec: &str, instances: &Instances) -> Option<Finding> {
    let (to, first) = (hop.to.as_ref()?, hop.nodes.first()?);
    let is_begun = spec.parse::<Version>().is_ok_and(|spec| spec == *to);
    let mut peers = hop.nodes.iter().filter(|node| node.role == first.role);
    (!is_begun && peers.all(|node| instances.is_outdated(&node.name))).then(|| {
        blocker(
            "kops-pending-update",
            "upkeel could not tell when Terraform has been applied",
            [format!("every {} instance needs an update already, before the change of version", first.role)],
            "Finish that update first with `upkeel roll`. Or waive this, and approve no node until you have applied.",
        )
    })
}
