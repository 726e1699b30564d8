//! What a fix would change, as the API server answers a dry run of it.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::diff::{self, authored};
use super::edits;
use super::record::{AppliedFix, ChangeState, Undo};
use crate::checks::{Edit, Id, Remedy, RemedyTarget};
use crate::cluster::{ApiError, Cluster, Found, Write};
use crate::model::text::count;
use crate::model::{ObjectRef, Relief, ReliefWay, Snapshot, Text, merge_patch};
use crate::plan::{self, DrainOptions, Eased, Outcome};

/// More than anyone reads before typing a name.
const MOST_OBJECTS: usize = 20;

#[derive(Clone, Debug)]
pub struct Preview {
    pub title: Text,
    pub finding: Option<Id>,
    pub undoes: Option<Text>,
    /// Set if applying it only agrees to it, and the run makes the change.
    pub relief: Option<Relief>,
    /// What to know first.
    pub cautions: Vec<Text>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub object: ObjectRef,
    /// What the finding is about.
    pub subject: ObjectRef,
    pub diff: Vec<Text>,
    pub(super) found: Found,
    pub(super) write: Write,
    pub(super) undo: Undo,
    /// Whether a new pod is to take its place.
    pub(super) is_replaced: bool,
}

impl Change {
    pub fn what(&self) -> String {
        let verb = match self.write {
            Write::Patch(_) => "patch",
            Write::Delete => "delete",
            Write::ForceDelete => "force-delete",
            Write::Create(_) => "create",
        };
        format!("{verb} {} {}", self.object.kind, self.object)
    }
}

impl Preview {
    pub fn undoing(&self) -> String {
        let impossible = self.changes.iter().find_map(|change| match &change.undo {
            Undo::Impossible(why) => Some(why),
            _ => None,
        });
        match (&self.relief, impossible) {
            (Some(relief), _) => {
                format!("Nothing changes now. {relief}, also if upkeel is killed and the run resumed or abandoned.")
            }
            _ if self.undoes.is_some() => "The finding may come back.".into(),
            (_, Some(why)) => format!("It cannot be undone: {why}."),
            (_, None) => "It can be undone.".into(),
        }
    }
}

pub(super) fn explain(error: ApiError, what: &str) -> anyhow::Error {
    let hint = match &error {
        ApiError::Status { code: 403, message } if message.contains(" cannot ") => {
            ". The role for fixes is assets/rbac/fix.yaml"
        }
        _ => "",
    };
    anyhow::anyhow!("cannot {what}: {error}{hint}")
}

/// `node` is the one that the run is on, if any.
pub async fn preview(cluster: &Cluster, finding: Id, remedy: &Remedy, node: Option<&Text>) -> Result<Preview> {
    let relief = remedy.relief().map(|relief| for_node(&cluster.snapshot(), relief, node)).transpose()?;
    let (mut cautions, mut changes) =
        (Vec::from_iter(Some(remedy.caution.clone()).filter(|it| !it.is_empty())), Vec::new());
    for target in remedy.targets.iter().take(MOST_OBJECTS) {
        let RemedyTarget { object, edit, .. } = target;
        let found = cluster.find(object).await.map_err(|error| explain(error, &format!("read {object}")))?;
        let is_same =
            found.object.is_object() && found.object["metadata"]["uid"].as_str().unwrap_or_default() == &*target.uid;
        ensure!(is_same, "{} {object} has gone since it was checked. Look at the findings again", object.kind);
        // A relief is offered only where nothing but Helm would revert it, at its next upgrade.
        cautions.extend(target.reverted.clone().filter(|_| relief.is_none()));
        let write = write_of(cluster, edit, object, &found.object, &mut cautions).await?;
        let mut change = try_change(cluster, object, found, write).await?;
        if *edit == Edit::StopPreservingUnknownFields {
            change.undo = Undo::Impossible("the API server never lets the field be true again".into());
        }
        changes.push(Change { subject: target.subject.clone(), is_replaced: *edit == Edit::ReplacePod, ..change });
    }
    if let Some(more @ 1..) = remedy.targets.len().checked_sub(MOST_OBJECTS) {
        cautions.push(format!(
            "These are the first {MOST_OBJECTS}. Apply it again for the other {}.",
            count(more, "object")
        ));
    }
    let cautions = cautions.iter().map(Text::new).collect();
    Ok(Preview { title: Text::new(&remedy.title), finding: Some(finding), undoes: None, relief, cautions, changes })
}

/// At a node that has its pods, a relief is for that node alone.
fn for_node(snapshot: &Snapshot, relief: &Relief, node: Option<&Text>) -> Result<Relief> {
    let pdb = snapshot.pdbs.get(&relief.pdb).context("the PDB has gone since it was checked")?;
    let pods = snapshot.pods.in_namespace(&relief.pdb.namespace).filter(|pod| pdb.covers(pod) && !pod.is_finished());
    let hosts = Vec::from_iter(pods.filter_map(|pod| pod.node()));
    let relief = Relief { node: node.filter(|node| hosts.contains(node)).cloned(), ..relief.clone() };
    if let ReliefWay::AddReplica { .. } = relief.way
        && let Some(host) = relief.node.as_ref().or(hosts.first().copied()).and_then(|name| snapshot.node(name))
    {
        let eased = Eased::new(snapshot, std::slice::from_ref(&relief), Some(host.name()));
        let pods = plan::forecast_node(&eased.snapshot, host, &DrainOptions::default()).pods;
        let own = pods.iter().filter(|pod| pod.workload == relief.object());
        if let Some(stuck) = own.into_iter().find(|pod| matches!(pod.outcome, Outcome::Stranded | Outcome::Blocked)) {
            bail!("with {} cordoned, another replica would have no node: {}", host.name(), stuck.reason);
        }
    }
    Ok(relief)
}

async fn write_of(
    cluster: &Cluster,
    edit: &Edit,
    object: &ObjectRef,
    found: &Value,
    cautions: &mut Vec<String>,
) -> Result<Write> {
    Ok(Write::Patch(match edit {
        Edit::Delete | Edit::ReplacePod => return Ok(Write::Delete),
        Edit::ForceDelete => return Ok(Write::ForceDelete),
        Edit::Patch(patch) => patch.clone(),
        Edit::Restart => edits::restart(cluster.snapshot().now),
        Edit::NarrowTolerations(keys) => edits::narrow_tolerations(found, keys),
        Edit::StopPreservingUnknownFields => edits::stop_preserving_unknown_fields(found),
        Edit::Ease(relief) => relief.make(found, "this-run").context("a run has changed it already")?.patch,
        Edit::RollBack => {
            let revision =
                edits::previous_revision(&cluster.snapshot(), object).context("no earlier revision is kept")?;
            let earlier = cluster.find(&revision).await.map_err(|error| explain(error, &format!("read {revision}")))?;
            let made = earlier.object["metadata"]["creationTimestamp"].as_str();
            cautions.extend(made.map(|made| format!("That revision was first made at {made}.")));
            edits::roll_back(found, &earlier.object).context("the earlier revision has no other template")?
        }
    }))
}

async fn try_change(cluster: &Cluster, object: &ObjectRef, found: Found, write: Write) -> Result<Change> {
    ensure!(cluster.has_dry_runs(), "the API server is not known to have dry runs, and no fix is applied without one");
    let mut change = Change {
        object: object.clone(),
        subject: object.clone(),
        diff: Vec::new(),
        undo: Undo::Impossible(format!("a deleted {} cannot be brought back", object.kind).into()),
        is_replaced: false,
        found,
        write,
    };
    let answer =
        cluster.try_write(&change.found, &change.write).await.map_err(|error| explain(error, &change.what()))?;
    let before = &change.found.object;
    match &change.write {
        Write::Delete | Write::ForceDelete if object.kind == "Pod" => {
            let [name, node] =
                [&before["metadata"]["name"], &before["spec"]["nodeName"]].map(|it| it.as_str().unwrap_or_default());
            change.diff = vec![format!("- name: {name}").into(), format!("- nodeName: {node}").into()];
        }
        Write::Delete | Write::ForceDelete => {
            change.diff = diff::lines(before, &Value::Null);
            if object.kind == "DaemonSet" {
                change.undo = Undo::Create(authored(before));
            }
        }
        Write::Create(_) => change.diff = diff::lines(&Value::Null, &answer),
        Write::Patch(_) => {
            change.diff = diff::lines(before, &answer);
            let (before, after) = (authored(before), authored(&answer));
            let patches = merge_patch::between(&before, &after).zip(merge_patch::between(&after, &before));
            let (set, was) = patches
                .with_context(|| format!("the dry run changes nothing in {object}: is a webhook undoing it?"))?;
            if before["metadata"]["deletionTimestamp"].is_null() {
                change.undo = Undo::Patch { set, was };
            }
        }
    }
    Ok(change)
}

/// Whether the patch would change nothing.
fn holds(object: &Value, patch: &Value) -> bool {
    let (before, mut after) = (authored(object), object.clone());
    merge_patch::apply(&mut after, patch);
    merge_patch::between(&before, &authored(&after)).is_none()
}

/// What someone has changed since the fix is theirs, and is not overwritten.
pub async fn preview_undo(cluster: &Cluster, fix: &AppliedFix) -> Result<Preview> {
    let mut changes = Vec::new();
    for made in fix.changes.iter().rev().filter(|change| change.state != ChangeState::Refused) {
        let object = &made.object;
        let found = cluster.find(object).await.map_err(|error| explain(error, &format!("read {object}")))?;
        let uid = found.object["metadata"]["uid"].as_str().unwrap_or_default();
        let write = match &made.undo {
            Undo::Impossible(_) => continue,
            Undo::Create(_) if found.object.is_object() => continue,
            Undo::Create(manifest) => Write::Create(manifest.clone()),
            Undo::Patch { .. } if found.object.is_null() || uid != &*made.uid => {
                bail!("{object} has been deleted since the fix")
            }
            Undo::Patch { was, .. } if holds(&found.object, was) => continue,
            Undo::Patch { set, was } if holds(&found.object, set) => Write::Patch(was.clone()),
            Undo::Patch { .. } => {
                bail!("someone has changed the same fields of {object} since the fix, so it is left as it is")
            }
        };
        changes.push(try_change(cluster, object, found, write).await?);
    }
    ensure!(!changes.is_empty(), "there is nothing to undo: what the fix changed is back already");
    let title = format!("Undo: {}", fix.title).into();
    Ok(Preview { title, finding: None, undoes: Some(fix.id.clone()), relief: None, cautions: Vec::new(), changes })
}
