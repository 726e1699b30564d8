//! The search for a node, against a look at each.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::simulation::SimCluster;
use crate::model::{Kind, Snapshot};

const NODES: usize = 80;

/// The ways in which a pod keeps its replicas off a node.
fn rule(number: usize) -> Value {
    let own = json!({"matchLabels": {"app": "web"}});
    let term =
        |key| json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": own, "topologyKey": key}]});
    let spread =
        |key, taints| json!({"labelSelector": own, "topologyKey": key, "maxSkew": 1, "nodeTaintsPolicy": taints});
    match number {
        0 => json!({"affinity": {"podAntiAffinity": term("host")}}),
        1 => json!({"affinity": {"podAntiAffinity": term("rack")}}),
        2 => {
            json!({"topologySpreadConstraints": [spread("host", "Ignore"), spread("topology.kubernetes.io/zone", "Ignore")]})
        }
        3 => json!({"topologySpreadConstraints": [spread("rack", "Honor")]}),
        4 => json!({"affinity": {"podAffinity": term("host")}}),
        _ => json!({"containers": [{"ports": [{"hostPort": 80}]}]}),
    }
}

fn cluster(rule: &Value) -> Snapshot {
    let mut snapshot = Snapshot::default();
    for node in 0..NODES {
        let labels = json!({"host": node, "rack": node / 2, "topology.kubernetes.io/zone": node / 40});
        let room = json!({"allocatable": {"cpu": "4", "memory": "8Gi", "pods": "3"}});
        let object = json!({"metadata": {"name": format!("n{node:02}"), "labels": labels}, "status": room});
        snapshot.apply(Kind::Node.decode_value(&object).unwrap());
        let metadata = json!({"namespace": "shop", "name": format!("web-{node:02}"), "labels": {"app": "web"}});
        let mut pod = json!({"metadata": metadata, "spec": rule});
        pod["spec"]["nodeName"] = object["metadata"]["name"].clone();
        snapshot.apply(Kind::Pod.decode_value(&pod).unwrap());
    }
    snapshot
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]
    #[test]
    fn a_search_finds_the_best_node_whatever_it_has_learnt(
        number in 0..6usize,
        moves in prop::collection::vec((0..NODES, 0..NODES, any::<bool>()), 1..30),
    ) {
        let snapshot = cluster(&rule(number));
        let mut sim = SimCluster::new(&snapshot, true, None);
        for (pod, drained, stays_away) in moves {
            let drained = sim.replicas[pod].at.unwrap_or(drained);
            sim.draining = Some(drained);
            sim.nodes.change(drained, |node| node.closed = true);
            sim.lift(pod);
            let fitting = Vec::from_iter((0..NODES).filter(|node| *node != drained && sim.fits_on(pod, *node)));
            let best = fitting.into_iter().map(|node| sim.nodes.rank(node)).min().map(|rank| rank.node);
            let chosen = sim.choose(pod);
            prop_assert_eq!(chosen.as_ref().ok(), best.as_ref());
            prop_assert!(!chosen.is_err_and(|obstacles| obstacles.is_empty()));
            sim.draining = None;
            sim.nodes.change(drained, |node| node.closed = false);
            if !stays_away {
                sim.put(pod, best.unwrap_or(drained));
            }
        }
    }
}
