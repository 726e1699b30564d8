//! What runs on each node. Adding it up for each row would be much of every frame.

use std::collections::HashMap;

use crate::model::{Quantity, Snapshot, Text};
use crate::plan;

#[derive(Clone, Copy, Default)]
pub struct Load {
    /// Those that have not finished.
    pub pods: usize,
    /// Of CPU, and of memory.
    pub requested: (Quantity, Quantity),
}

pub struct NodeLoads(HashMap<Text, Load>);

impl NodeLoads {
    /// Only the nodes whose pods have changed are added up again.
    pub fn of(snapshot: &Snapshot, earlier: Option<(&Snapshot, &Self)>) -> Self {
        let load = |node: &Text| {
            let unchanged = earlier.filter(|(before, _)| snapshot.shares_pods_on(node, before));
            unchanged.and_then(|(_, loads)| loads.0.get(node).copied()).unwrap_or_else(|| Load {
                pods: snapshot.pods_on(node).filter(|pod| !pod.is_finished()).count(),
                requested: plan::requested_on(snapshot, node),
            })
        };
        Self(snapshot.nodes.keys().map(|key| (key.name.clone(), load(&key.name))).collect())
    }

    pub fn on(&self, node: &Text) -> Load {
        self.0.get(node).copied().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Key, Kind};
    use serde_json::json;

    #[test]
    fn a_load_follows_the_pods_that_come_finish_and_go() {
        let mut snapshot = Snapshot::default();
        snapshot.apply(Kind::Node.decode_value(&json!({"metadata": {"name": "n"}})).unwrap());
        let mut loads = NodeLoads::of(&snapshot, None);
        for (name, phase, pods) in [("a", "Running", 1), ("b", "Running", 2), ("a", "Succeeded", 1), ("b", "", 0)] {
            let before = snapshot.clone();
            let pod = json!({"metadata": {"name": name}, "spec": {"nodeName": "n"}, "status": {"phase": phase}});
            match phase {
                "" => snapshot.remove(Kind::Pod, &Key::new("", name)),
                _ => snapshot.apply(Kind::Pod.decode_value(&pod).unwrap()),
            }
            loads = NodeLoads::of(&snapshot, Some((&before, &loads)));
            assert_eq!(loads.on(&"n".into()).pods, pods, "{name} {phase}");
        }
    }
}
