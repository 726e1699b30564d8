//! A fix that upkeel can apply itself: what a check would have changed, on which objects.

use serde_json::Value;

use super::context::CheckContext;
use super::keeper;
use crate::model::{Kind, List, ObjectRef, Pod, Relief, Text};

#[derive(Clone, Debug, PartialEq)]
pub struct Remedy {
    /// An order, as in `Uncordon w1`. Those of one title in a finding become one.
    pub title: String,
    /// What to be sure of first.
    pub caution: String,
    pub targets: Vec<RemedyTarget>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemedyTarget {
    pub object: ObjectRef,
    /// As the check saw it.
    pub uid: Text,
    pub edit: Edit,
    /// Who would revert the edit, and where to make it, as a sentence.
    pub reverted: Option<String>,
    /// What the finding is about, by which it is known again.
    pub subject: ObjectRef,
}

/// Most depend on fields that the checks do not keep, so the write is worked out from the whole object.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Patch(Value),
    Delete,
    /// Without waiting for a kubelet.
    ForceDelete,
    /// Deletes a pod, and waits until its controller's next one serves.
    ReplacePod,
    RollBack,
    Restart,
    /// Of the tolerations that cover a cordon, only these keys are left.
    NarrowTolerations(List<Text>),
    StopPreservingUnknownFields,
    /// The run makes it for a drain, and puts it back.
    Ease(Relief),
}

impl Remedy {
    pub(super) fn new(cx: &CheckContext, title: impl Into<String>, object: &ObjectRef, edit: Edit) -> Self {
        let meta = Kind::named(&object.kind).and_then(|kind| cx.meta(kind, &object.key()));
        // That these are made again is the point of deleting them.
        let is_kept = !matches!(object.kind.as_str(), "Pod" | "Job" | "Node");
        let target = RemedyTarget {
            object: object.clone(),
            uid: meta.map(|meta| meta.uid.clone()).unwrap_or_default(),
            edit,
            reverted: is_kept.then(|| keeper::warning(cx, object)).flatten(),
            subject: object.clone(),
        };
        Self { title: title.into(), caution: String::new(), targets: vec![target] }
    }

    pub(super) fn replace_pod(cx: &CheckContext, title: String, pod: &Pod) -> Self {
        let data = if pod.spec.has_empty_dir() { " Its emptyDir data is lost." } else { "" };
        Self::new(cx, title, &ObjectRef::new("Pod", &pod.metadata), Edit::ReplacePod)
            .caution(format!("Each pod is away until its replacement is ready, and the next waits for that.{data}"))
    }

    pub(super) fn caution(self, caution: impl Into<String>) -> Self {
        Self { caution: caution.into(), ..self }
    }

    pub fn relief(&self) -> Option<&Relief> {
        self.targets.iter().find_map(|target| if let Edit::Ease(relief) = &target.edit { Some(relief) } else { None })
    }

    pub(super) fn merge<'a>(remedies: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        let (mut merged, mut places) = (Vec::<Self>::new(), std::collections::HashMap::new());
        let mut seen = std::collections::HashSet::new();
        for remedy in remedies {
            let place = *places.entry(&remedy.title).or_insert(merged.len());
            let new = remedy.targets.iter().filter(|target| seen.insert((place, &target.object))).cloned();
            match merged.get_mut(place) {
                Some(known) => known.targets.extend(new),
                None => merged.push(Self { targets: new.collect(), ..remedy.clone() }),
            }
        }
        merged
    }
}
