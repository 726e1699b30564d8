//! What the cluster shows of a run when its Lease is gone or damaged.

use std::collections::BTreeSet;

use crate::checks::disruptors;
use crate::model::text::some_of;
use crate::model::{Kind, Mark, Node, Snapshot, Text, kured, relief};
use crate::run::engine::{Parked, Record};
use crate::run::journal::is_run_id;
use crate::run::lock::Summary;
use crate::run::{Ending, Phase};

/// For marks that name no run. It sorts before every id that begins with a time.
const NAMELESS: &str = "0";

fn claimants(node: &Node) -> impl Iterator<Item = &Text> {
    Mark::ALL.into_iter().filter_map(|mark| mark.claimant(node))
}

/// All that [`marked_by`] reads.
pub const MARKED_KINDS: [Kind; 4] = [Kind::Node, Kind::DaemonSet, Kind::Deployment, Kind::PodDisruptionBudget];

fn runs_with_marks(snapshot: &Snapshot) -> BTreeSet<Text> {
    let locks = disruptors::kured(snapshot).into_iter().filter(|set| kured::is_marked(set));
    let of_locks = locks.map(|set| kured::claimant(set, snapshot.now).unwrap_or_default());
    let of_reliefs = relief::claimed(snapshot).map(|(_, run)| run);
    snapshot.nodes.iter().flat_map(claimants).chain(of_reliefs).cloned().chain(of_locks).collect()
}

/// The latest run that has left a mark.
pub fn marked_by(snapshot: &Snapshot) -> Option<Summary> {
    let run = runs_with_marks(snapshot).pop_last()?;
    let run = if is_run_id(&run) { run } else { NAMELESS.into() };
    Some(Summary { run, operator: "an unknown operator".into(), ..Summary::default() })
}

/// As in `its record is gone; it has left w1 cordoned, marks on w2, w3`.
pub fn in_words(snapshot: &Snapshot) -> Text {
    let marked = snapshot.nodes.iter().filter(|node| claimants(node).next().is_some());
    let (cordoned, others): (Vec<&Node>, Vec<&Node>) = marked.partition(|node| has_our_cordon(node));
    let names = |nodes: Vec<&Node>| (!nodes.is_empty()).then(|| some_of(nodes.into_iter().map(Node::name), 4));
    let left = [
        names(cordoned).map(|names| format!("; it has left {names} cordoned")),
        names(others).map(|names| format!("; it has marks on {names}")),
        relief::claimed(snapshot).next().map(|(object, _)| format!("; it has changed {} {object}", object.kind)),
        disruptors::kured(snapshot).iter().any(|set| kured::is_marked(set)).then(|| "; it has kured's lock".into()),
    ];
    format!("its record is gone{}", String::from_iter(left.into_iter().flatten())).into()
}

fn has_our_cordon(node: &Node) -> bool {
    Mark::Cordon.is_ours(node) && node.is_cordoned()
}

/// A cordon that the record does not account for may be on a node that failed, so it must not simply come off.
pub fn park_stray_cordons(record: &mut Record, snapshot: &Snapshot) {
    let in_progress = record.current.as_ref().filter(|current| current.is_approved());
    for name in snapshot.nodes.iter().filter(|node| has_our_cordon(node)).map(Node::name) {
        if in_progress.is_none_or(|current| ![current.node_name(), current.subject()].contains(&Some(name))) {
            record.parked.entry(name.clone()).or_insert(Parked::Due);
        }
    }
}

/// Whether the cluster shows that someone else has ended this journal's run, or that it was never here.
pub fn is_evidently_over(record: &Record, snapshot: &Snapshot) -> bool {
    if runs_with_marks(snapshot).contains(&record.id) {
        return false;
    }
    let in_progress = record.current.as_ref().filter(|current| current.is_approved());
    let node_in_progress = in_progress.and_then(|current| snapshot.node(current.node_name()?));
    // A node that someone else had cordoned never had our cordon, and still has theirs.
    let is_put_back = node_in_progress.is_some_and(|node| !node.is_cordoned())
        && in_progress.is_some_and(|current| {
            current.step.drains && matches!(current.phase(), Some(Phase::Drain | Phase::Upgrade | Phase::Verify))
        });
    let has_a_successor =
        snapshot.nodes.iter().any(|node| !record.parked.contains_key(node.name()) && claimants(node).next().is_some());

    let mut seen: BTreeSet<&Text> = record.hop.done.values().filter_map(|done| done.node.as_ref()).collect();
    seen.extend(in_progress.and_then(|current| current.node_name()));
    let had_more_to_do = seen.len() < record.hop.nodes || record.hop.to != record.request.target;
    let has_arrived = record.request.target.as_ref().is_some_and(|target| {
        snapshot.nodes.iter().all(|node| node.version().is_some_and(|version| version.reaches(target)))
    });
    let is_known = |node: &Node| seen.contains(node.name()) || record.hop.successors.contains(&node.metadata.uid);
    let is_elsewhere = !record.hop.done.is_empty() && !seen.is_empty() && !snapshot.nodes.iter().any(is_known);
    let born = snapshot.namespaces.find("", "kube-system").and_then(|it| it.metadata.creation_timestamp);

    matches!(record.ending, Some(Ending::TakenOver(_)))
        || is_put_back
        || has_a_successor
        || (had_more_to_do && has_arrived)
        || is_elsewhere
        || born > Some(record.hop.armed_in_cluster)
}
