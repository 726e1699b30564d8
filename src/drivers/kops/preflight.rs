//! Whether this machine's `kops` can upgrade this cluster, and would do nothing else to it.

use super::KopsSettings;
use super::command::{Instances, Kops};
use super::edits::differing_fields;
use super::steps::{self, GROUP};
use crate::checks::{Finding, Fix, Id, Severity};
use crate::drivers::blocker;
use crate::drivers::script::{quote, shown};
use crate::model::text::some_of;
use crate::model::{Node, ObjectRef, Snapshot, Text, Version};
use crate::plan::Hop;

/// The first with `edit cluster --set` and `get instances -o json`.
const OLDEST_KOPS: u32 = 22;
const PENDING: Id = Id::KopsPendingUpdate;

pub fn program_missing(error: &anyhow::Error) -> Finding {
    let fix = "Put kops on the PATH, or set `program` under [drivers.kops].";
    blocker(Id::KopsProgram, "kops does not run on this machine", [format!("{error:#}")], Fix::advice(fix))
}

pub fn too_old(kops: &Version, hop: &Hop) -> Option<Finding> {
    let needed = hop.to.as_ref().map_or(0, |to| to.minor).max(OLDEST_KOPS);
    (kops.minor < needed).then(|| {
        let evidence = format!("kops is {kops}, and a kops supports no Kubernetes of a later minor than its own");
        blocker(
            Id::KopsProgram,
            "This kops is too old",
            [evidence],
            Fix::advice(format!("Install kops 1.{needed} or later.")),
        )
    })
}

pub fn too_old_for_later(kops: &Version, last: &Hop) -> Option<Finding> {
    let finding = too_old(kops, last)?;
    let earlier = format!("Or stop at --to 1.{}, and go on from there with the newer kops.", kops.minor);
    let fix = finding.fix.clone() + Fix::advice(earlier);
    Some(Finding { fix, ..finding })
}

pub fn cannot_read(kops: &Kops, version: &Version, error: &anyhow::Error) -> Finding {
    let how_to_log_in = if version.minor < steps::STAGED_FROM {
        "This kops does not see --kubeconfig: it needs a context with the cluster's name in KUBECONFIG or ~/.kube/config."
    } else {
        "This kops makes its own login from the state store, so it must be able to read the cluster's keys there, and to reach the API at the spec's own address."
    };
    let fix = format!(
        "Set `name` and `state` under [drivers.kops], or KOPS_CLUSTER_NAME and KOPS_STATE_STORE, and check the \
         cloud's credentials. {how_to_log_in}"
    );
    blocker(
        Id::KopsCluster,
        format!("kops cannot read the cluster {}", kops.name),
        [format!("{error:#}")],
        Fix::advice(fix),
    )
}

pub fn of_nodes(kops: &Kops, snapshot: &Snapshot, hop: &Hop, instances: &Instances) -> Vec<Finding> {
    [unknown_nodes(kops, snapshot, hop, instances), unlabelled(snapshot, hop, instances), spec_goes_back(snapshot, hop)]
        .into_iter()
        .flatten()
        .collect()
}

/// It also catches a `kops` that is aimed at another cluster than the kubeconfig.
fn unknown_nodes(kops: &Kops, snapshot: &Snapshot, hop: &Hop, instances: &Instances) -> Option<Finding> {
    let names: Vec<&Text> = hop.nodes.iter().map(|node| &node.name).filter(|name| !instances.has(name)).collect();
    let (title, fix) = if names.len() == snapshot.nodes.len() {
        (format!("The kOps cluster {} is not this cluster", kops.name), "Set `name` and `state` under [drivers.kops].")
    } else {
        (
            "Some nodes are in no kOps instance group".into(),
            "Leave them out with --skip, or delete those that are gone.",
        )
    };
    let evidence = format!("`kops get instances` does not show {}", some_of(&names, 5));
    let objects = names.iter().map(|name| ObjectRef::node(name)).collect();
    (!names.is_empty()).then(|| Finding { objects, ..blocker(Id::KopsCluster, title, [evidence], Fix::advice(fix)) })
}

fn unlabelled(snapshot: &Snapshot, hop: &Hop, instances: &Instances) -> Option<Finding> {
    let bare = crate::drivers::steps::nodes_of(snapshot, hop).filter(|node| steps::shared_label(node).is_none());
    let bare: Vec<&Text> = bare.map(Node::name).filter(|name| instances.has(name)).collect();
    let [role, ..] = steps::ROLE_LABELS;
    let names = Vec::from_iter(bare.iter().map(|name| quote(name))).join(" ");
    let fix = Fix::advice("kops-controller sets it, on their replacements too. See that it runs. Until then:")
        + Fix::action(format!("kubectl label node {names} {role}="));
    let evidence = format!("{} lack {role} and {GROUP}, and a replacement is known by one", some_of(&bare, 5));
    let finding = blocker(Id::KopsGroupLabel, "Some nodes have no label from kOps", [evidence], fix);
    let objects = bare.iter().map(|node| ObjectRef::node(node)).collect();
    (!bare.is_empty()).then_some(Finding { objects, ..finding })
}

fn spec_goes_back(snapshot: &Snapshot, hop: &Hop) -> Option<Finding> {
    let (to, newest) = (hop.to.as_ref()?, snapshot.api_range()?.newest);
    (!to.reaches(&newest)).then(|| {
        let evidence = format!(
            "kOps has one version for all nodes: with {to}, a control-plane node at {newest} would come back older"
        );
        blocker(
            Id::KopsSpec,
            "The control plane is past this hop's version",
            [evidence],
            Fix::advice(format!("Use --to {newest}.")),
        )
    })
}

/// What the hop's updates would do that was not asked for.
pub async fn of_updates(
    kops: &Kops,
    version: &Version,
    snapshot: &Snapshot,
    hop: &Hop,
    settings: &KopsSettings,
) -> Option<Finding> {
    match (&settings.terraform, steps::deleting_applies_the_spec(snapshot)) {
        (Some(_), true) => Some(blocker(
            Id::KopsSpec,
            "kops would change the cloud behind Terraform's back",
            ["on this cloud, `kops delete instance` goes on to apply the whole spec directly".into()],
            Fix::advice("Use --driver follow, and replace the instances with Terraform."),
        )),
        (Some(_), false) if hop.to.is_some() && version.minor >= steps::STAGED_FROM => {
            let error = kops.check_skew_is_kept().await.err()?;
            let export = shown(kops.with(&["export", "kubeconfig", "--admin"]));
            let fix = Fix::advice("kops does not see --kubeconfig. Give it a working context with the cluster's name:")
                + Fix::action(export);
            Some(blocker(
                Id::KopsCluster,
                "kops might move the workers with the control plane",
                [format!("{error:#}")],
                fix,
            ))
        }
        (None, applies) if applies || hop.to.is_some() => pending_edits(kops, snapshot).await,
        _ => None,
    }
}

pub async fn pending_edits(kops: &Kops, snapshot: &Snapshot) -> Option<Finding> {
    let inspect = Fix::inspect(shown(kops.with(&["update", "cluster"])));
    let (stored, applied, dry_run) = match tokio::try_join!(kops.spec(), kops.applied_spec(), kops.dry_run()) {
        Ok(answers) => answers,
        Err(error) => {
            return Some(Finding {
                evidence: vec![format!("{error:#}")],
                fix: Fix::advice(format!("Fix that. Or read what this would change, and then give --waive {PENDING}:"))
                    + inspect,
                ..Finding::new(PENDING, Severity::Unknown, "What else kops would apply could not be read")
            });
        }
    };
    let version = stored["kubernetesVersion"].as_str().and_then(|written| written.parse::<Version>().ok());
    let is_under_way = version.is_some_and(|version| snapshot.nodes.iter().any(|node| !node.is_at(&version)));
    let fields =
        differing_fields(&stored, &applied, "spec").into_iter().map(|it| format!("{it} was edited, and not applied"));
    let evidence: Vec<String> = fields.chain(dry_run.edits(is_under_way)).collect();
    let fix = Fix::advice(format!(
        "Undo the edits, or apply them first. To have this run apply them, give --waive {PENDING}. To see them in full:"
    )) + inspect;
    (!evidence.is_empty()).then(|| blocker(PENDING, "kops would apply more than the new version", evidence, fix))
}
