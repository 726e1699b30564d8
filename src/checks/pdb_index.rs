//! PDBs under one label that each asks for, so that a pod is not tried against them all.

use std::collections::HashMap;

use crate::model::{Pod, PodDisruptionBudget, Table, Text};

/// A namespace, and in it the pods with this key, or with this key and value.
type Group<'a> = (&'a str, Option<&'a str>, Option<&'a str>);

pub struct PdbIndex<'a>(HashMap<Group<'a>, Vec<&'a PodDisruptionBudget>>);

/// For each label that the PDB requires, the groups that between them hold all its pods.
fn choices(pdb: &PodDisruptionBudget) -> impl Iterator<Item = Vec<Group<'_>>> {
    pdb.spec.selector.iter().flat_map(|selector| selector.required()).map(|(key, values)| {
        let values = values.iter().map(|value| Some(value.as_str())).chain(values.is_empty().then_some(None));
        values.map(|value| (pdb.metadata.namespace.as_str(), Some(key.as_str()), value)).collect()
    })
}

impl<'a> PdbIndex<'a> {
    pub fn of(pdbs: &'a Table<PodDisruptionBudget>) -> Self {
        let mut askers: HashMap<Group, usize> = HashMap::new();
        pdbs.iter().flat_map(choices).flatten().for_each(|group| *askers.entry(group).or_default() += 1);
        let mut index: HashMap<Group, Vec<_>> = HashMap::new();
        for pdb in pdbs.iter() {
            let rarest = choices(pdb).min_by_key(|groups| groups.iter().filter_map(|it| askers.get(it)).sum::<usize>());
            for group in rarest.unwrap_or_else(|| vec![(pdb.metadata.namespace.as_str(), None, None)]) {
                index.entry(group).or_default().push(pdb);
            }
        }
        Self(index)
    }

    /// Their names, in order.
    pub fn covering(&self, pod: &Pod) -> Vec<&'a Text> {
        let namespace = pod.metadata.namespace.as_str();
        let groups =
            pod.metadata.labels.iter().flat_map(|(key, value)| {
                [None, Some(value.as_str())].map(|value| (namespace, Some(key.as_str()), value))
            });
        let candidates = groups.chain([(namespace, None, None)]).filter_map(|group| self.0.get(&group)).flatten();
        let mut names = Vec::from_iter(candidates.filter(|pdb| pdb.covers(pod)).map(|pdb| &pdb.metadata.name));
        names.sort();
        names.dedup();
        names
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, Object, Snapshot};
    use proptest::prelude::*;
    use serde_json::json;

    proptest! {
        #[test]
        fn the_index_gives_the_pdbs_that_trying_each_would(
            selectors in prop::collection::vec(
                ("[xy]", prop::collection::vec(("[ab]", "In|NotIn|Exists|DoesNotExist", prop::collection::vec("[12]", 0..3)), 0..3)),
                0..8,
            ),
            labels in prop::collection::btree_map("[ab]", "[12]", 0..3),
        ) {
            let mut snapshot = Snapshot::default();
            for (number, (namespace, rules)) in selectors.into_iter().enumerate() {
                let rules = Vec::from_iter(rules.iter().map(|it| json!({"key": it.0, "operator": it.1, "values": it.2})));
                let pdb = json!({"metadata": {"namespace": namespace, "name": number}, "spec": {"selector": {"matchExpressions": rules}}});
                snapshot.apply(Kind::PodDisruptionBudget.decode_value(&pdb).unwrap());
            }
            let pod = Kind::Pod.decode_value(&json!({"metadata": {"namespace": "x", "labels": labels}}));
            let Ok(Object::Pod(pod)) = pod else { panic!("no pod") };
            let tried = Vec::from_iter(snapshot.pdbs_of(&pod).map(|pdb| &pdb.metadata.name));
            prop_assert_eq!(PdbIndex::of(&snapshot.pdbs).covering(&pod), tried);
        }
    }
}
