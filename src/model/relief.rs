//! A temporary change that lets a drain past a PDB. Like a mark, it is made in one write with its claim, which holds
//! what to put back.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Key, Kind, Meta, ObjectRef, PodDisruptionBudget, Snapshot, Text};

/// A Deployment's claim is made of labels, since its controller copies annotations to the ReplicaSet and leaves them.
const ADDED_BY: &str = "upkeel.io/added-replica";
const REPLICAS_WERE: &str = "upkeel.io/replicas-were";
const LOOSENED_BY: &str = "upkeel.io/loosened";
/// The PDB's limit before and after, as JSON.
const LIMIT_WAS: &str = "upkeel.io/limit-was";
const LIMIT_SET: &str = "upkeel.io/limit-set";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relief {
    pub pdb: Key,
    pub way: ReliefWay,
    /// Of the object that is changed. One that is made anew was not agreed to.
    pub uid: Text,
    /// `None` for each drain that needs it.
    pub node: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReliefWay {
    AddReplica { deployment: Text },
    Loosen,
}

/// A merge patch that holds only for the object as it was read, and what it does in words.
pub struct Patch {
    pub patch: Value,
    pub what: String,
}

impl Relief {
    /// The one that is changed.
    pub fn object(&self) -> ObjectRef {
        let (kind, name) = match &self.way {
            ReliefWay::AddReplica { deployment } => (Kind::Deployment, deployment),
            ReliefWay::Loosen => (Kind::PodDisruptionBudget, &self.pdb.name),
        };
        ObjectRef { kind: kind.name().into(), namespace: self.pdb.namespace.clone(), name: name.clone() }
    }

    pub fn meta<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Meta> {
        let object = self.object();
        snapshot.meta(Kind::named(&object.kind)?, &object.key()).filter(|meta| meta.uid == self.uid)
    }

    /// Whether it was agreed to for this PDB and this node's drain. `None` asks for one that holds on every node.
    pub fn covers(&self, snapshot: &Snapshot, pdb: &PodDisruptionBudget, node: Option<&Text>) -> bool {
        self.pdb == pdb.metadata.key()
            && self.node.as_ref().is_none_or(|own| Some(own) == node)
            && self.meta(snapshot).is_some()
    }

    /// Whether someone has taken it back while it was claimed.
    pub fn is_undone(&self, snapshot: &Snapshot) -> bool {
        let undone = || match self.way {
            ReliefWay::AddReplica { .. } => {
                let deployment = snapshot.deployments.get(&self.object().key())?;
                Some(deployment.spec.replicas? <= deployment.metadata.labels.get(REPLICAS_WERE)?.parse().ok()?)
            }
            ReliefWay::Loosen => {
                let pdb = snapshot.pdbs.get(&self.pdb)?;
                let was: Value = serde_json::from_str(pdb.metadata.annotations.get(LIMIT_WAS)?).ok()?;
                Some(was == limit(&json!(pdb)))
            }
        };
        undone() == Some(true)
    }

    /// Nothing if it is made already, or the object is another.
    pub fn make(&self, found: &Value, run: &str) -> Option<Patch> {
        let meta = Meta::deserialize(&found["metadata"]).ok()?;
        if meta.uid != self.uid || claimant(&meta).is_some() {
            return None;
        }
        let (object, version) = (self.object(), &meta.resource_version);
        Some(match self.way {
            ReliefWay::AddReplica { .. } => {
                let were = found["spec"]["replicas"].as_u64()?;
                let labels = json!({ADDED_BY: run, REPLICAS_WERE: were.to_string()});
                Patch {
                    patch: json!({"metadata": {"resourceVersion": version, "labels": labels}, "spec": {"replicas": were + 1}}),
                    what: format!("scaled Deployment {object} from {were} to {} for the drain", were + 1),
                }
            }
            ReliefWay::Loosen => {
                let (was, set) = (limit(found), looser(found)?);
                let annotations = json!({LOOSENED_BY: run, LIMIT_WAS: was.to_string(), LIMIT_SET: set.to_string()});
                Patch {
                    what: format!("loosened PDB {object} from {} to {} for the drain", in_words(&was), in_words(&set)),
                    patch: json!({"metadata": {"resourceVersion": version, "annotations": annotations}, "spec": set}),
                }
            }
        })
    }
}

impl fmt::Display for Relief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.way {
            ReliefWay::AddReplica { .. } => write!(f, "{} gets one more replica", self.object())?,
            ReliefWay::Loosen => write!(f, "PDB {} is loosened by one pod", self.pdb)?,
        }
        match &self.node {
            Some(node) => write!(f, " for the drain of {node}, and is then put back"),
            None => f.write_str(" for each drain that needs it, and is then put back"),
        }
    }
}

fn limit(pdb: &Value) -> Value {
    json!({"minAvailable": pdb["spec"]["minAvailable"], "maxUnavailable": pdb["spec"]["maxUnavailable"]})
}

/// A whole `minAvailable` stays one, since the other forms need a controller that can be scaled.
fn looser(pdb: &Value) -> Option<Value> {
    Some(match pdb["spec"]["minAvailable"].is_number() {
        true => {
            json!({"minAvailable": pdb["status"]["expectedPods"].as_u64()?.checked_sub(1)?, "maxUnavailable": null})
        }
        false => json!({"minAvailable": null, "maxUnavailable": 1}),
    })
}

fn in_words(limit: &Value) -> Text {
    let name = if limit["minAvailable"].is_null() { "maxUnavailable" } else { "minAvailable" };
    format!("{name} {}", limit[name].to_string().trim_matches('"')).into()
}

/// The id of the run that has changed this object.
pub fn claimant(meta: &Meta) -> Option<&Text> {
    meta.labels.get(ADDED_BY).or_else(|| meta.annotations.get(LOOSENED_BY))
}

/// Every object that is still to be put back, with the run that changed it.
pub fn claimed(snapshot: &Snapshot) -> impl Iterator<Item = (ObjectRef, &Text)> {
    [Kind::Deployment, Kind::PodDisruptionBudget].into_iter().flat_map(|kind| {
        snapshot.metas(kind).filter_map(move |meta| claimant(meta).map(|run| (ObjectRef::new(kind.name(), meta), run)))
    })
}

/// Nothing if the object has no claim. A value that someone has changed since is theirs, and only the claim goes.
pub fn put_back(found: &Value) -> Option<Patch> {
    let meta = Meta::deserialize(&found["metadata"]).ok()?;
    claimant(&meta)?;
    let mut patch = json!({"metadata": {"resourceVersion": meta.resource_version}});
    let key = meta.key();
    let what = if meta.labels.has(ADDED_BY) {
        patch["metadata"]["labels"] = json!({ADDED_BY: null, REPLICAS_WERE: null});
        let now = &found["spec"]["replicas"];
        match meta.labels.get(REPLICAS_WERE).and_then(|were| were.parse::<u32>().ok()) {
            Some(were) if *now == u64::from(were) + 1 => {
                patch["spec"] = json!({"replicas": were});
                format!("scaled Deployment {key} back from {now} to {were}")
            }
            _ => format!("left Deployment {key} at {now}, as someone else has scaled it since"),
        }
    } else {
        patch["metadata"]["annotations"] = json!({LOOSENED_BY: null, LIMIT_WAS: null, LIMIT_SET: null});
        let saved = |name| {
            serde_json::from_str::<Value>(meta.annotations.get(name)?).ok().map(|it| limit(&json!({"spec": it})))
        };
        match saved(LIMIT_WAS) {
            Some(was) if saved(LIMIT_SET) == Some(limit(found)) => {
                let what = format!("put PDB {key} back to {}", in_words(&was));
                patch["spec"] = was;
                what
            }
            _ => format!("left PDB {key} at {}, as someone else has changed it since", in_words(&limit(found))),
        }
    };
    Some(Patch { patch, what })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::merge_patch;

    fn patched(object: &Value, patch: &Value) -> Value {
        let mut object = object.clone();
        merge_patch::apply(&mut object, patch);
        object
    }

    #[test]
    fn each_is_put_back_from_the_object_alone_unless_someone_has_changed_it_since() {
        let add = ReliefWay::AddReplica { deployment: "db".into() };
        for (way, spec, eased, theirs) in [
            (add, json!({"replicas": 1}), json!({"replicas": 2}), json!({"replicas": 5})),
            (ReliefWay::Loosen, json!({"minAvailable": 9}), json!({"minAvailable": 2}), json!({"minAvailable": 1})),
            (
                ReliefWay::Loosen,
                json!({"minAvailable": "100%"}),
                json!({"maxUnavailable": 1}),
                json!({"maxUnavailable": 2}),
            ),
            (
                ReliefWay::Loosen,
                json!({"maxUnavailable": 0}),
                json!({"maxUnavailable": 1}),
                json!({"maxUnavailable": "5%"}),
            ),
        ] {
            let relief = Relief { pdb: Key::new("shop", "db"), way, uid: "u".into(), node: None };
            let metadata = json!({"name": "db", "uid": "u", "resourceVersion": "7", "labels": {}, "annotations": {}});
            let before = json!({"metadata": metadata, "spec": spec, "status": {"expectedPods": 3}});
            assert!(put_back(&before).is_none());
            assert!(relief.make(&patched(&before, &json!({"metadata": {"uid": "other"}})), "run").is_none());

            let during = patched(&before, &relief.make(&before, "run").unwrap().patch);
            assert_eq!(during["spec"], eased);
            assert!(relief.make(&during, "run").is_none());
            assert_eq!(patched(&during, &put_back(&during).unwrap().patch), before);

            let edited = patched(&during, &json!({"spec": theirs}));
            let left = patched(&edited, &put_back(&edited).unwrap().patch);
            assert_eq!((&left["spec"], &left["metadata"]), (&theirs, &metadata));
        }
    }
}
