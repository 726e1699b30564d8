//! Each shortcut, against a look at everything.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::pod_templates::Query;
use super::simulation::SimCluster;
use super::unplaced::Unplaced;
use crate::model::{Kind, Selector, Snapshot};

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
        5 => json!({"containers": [{"resources": {"requests": {"example.com/gpu": "1"}}}]}),
        6 => {
            json!({"nodeSelector": {"topology.kubernetes.io/zone": "1"}, "topologySpreadConstraints": [spread("host", "Ignore")]})
        }
        7 | 8 => {
            let shuns = json!({"key": "rack", "operator": "NotIn", "values": ["0", "1", "30"]});
            let rules = [shuns, json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["0"]})];
            let terms = json!({"nodeSelectorTerms": [{"matchExpressions": rules[..number - 6]}]});
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}})
        }
        _ => json!({"containers": [{"ports": [{"hostPort": 80}]}]}),
    }
}

fn cluster(rule: &Value) -> Snapshot {
    let mut snapshot = Snapshot::default();
    for node in 0..NODES {
        let labels = json!({"host": node, "rack": node / 2, "topology.kubernetes.io/zone": node / 40});
        let room = json!({"allocatable": {"cpu": "4", "memory": "8Gi", "pods": "3", "example.com/gpu": (1 + node % 2).to_string()}});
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
        number in 0..10usize,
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
            prop_assert!(fitting.iter().all(|node| sim.replicas[pod].pod.spec.selects(sim.nodes[*node].object)));
            let eligible = sim.rules(sim.replicas[pod].template).eligible.clone();
            let mut round = Vec::from_iter((0..NODES).filter(|node| eligible.has(*node)));
            let start = pod % round.len();
            round.rotate_left(start);
            prop_assert!(eligible.round_from(pod).eq(round));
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

    #[test]
    fn a_reopened_node_takes_the_waiting_pods_that_fit_in_their_turn(
        waiting in Just(Vec::from_iter(0..NODES)).prop_shuffle(),
        reopened in prop::collection::vec(0..NODES, 1..60),
    ) {
        let mut snapshot = cluster(&rule(0));
        let set = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": {"replicas": NODES}});
        snapshot.apply(Kind::StatefulSet.decode_value(&set).unwrap());
        for (number, pod) in snapshot.clone().pods.iter().enumerate() {
            let mut pod = json!(pod);
            let kind = ["StatefulSet", "ReplicaSet", "ReplicaSet", "Job"][number / 3 % 4];
            pod["metadata"]["ownerReferences"] = json!([{"kind": kind, "name": "web", "controller": true}]);
            pod["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            match kind {
                "StatefulSet" => pod["spec"]["affinity"] = json!({}),
                "Job" => pod["spec"]["nodeSelector"] = json!({"rack": (number % 4).to_string()}),
                _ => {}
            }
            snapshot.apply(Kind::Pod.decode_value(&pod).unwrap());
        }
        let (mut filed, mut plain) = (SimCluster::new(&snapshot, true, None), SimCluster::new(&snapshot, true, None));
        let mut unplaced = Unplaced::default();
        for id in &waiting {
            filed.lift(*id);
            plain.lift(*id);
            unplaced.add(&mut filed, *id);
        }
        for node in reopened {
            unplaced.try_on(&mut filed, node);
            for id in &waiting {
                if plain.replicas[*id].at.is_none() && plain.fits_on(*id, node) {
                    plain.put(*id, node);
                }
            }
            prop_assert_eq!(&filed.nodes[node].pods, &plain.nodes[node].pods);
        }
    }

    #[test]
    fn the_indexes_give_the_templates_that_trying_each_would(
        pods in prop::collection::vec((0..6u8, 0..4u8), 1..12),
        (of_pods, of_namespaces, named) in ("|app=[01]|app|app!=1", "|team=[01]|team|team!=1", "[0-5]?"),
        namespaces_read in 4..7u8,
    ) {
        let mut snapshot = Snapshot::default();
        for name in 0..namespaces_read {
            let namespace = json!({"metadata": {"name": name, "labels": {"team": name % 4}}});
            snapshot.apply(Kind::Namespace.decode_value(&namespace).unwrap());
        }
        for (name, (namespace, app)) in pods.into_iter().enumerate() {
            let pod = json!({"metadata": {"namespace": namespace, "name": name, "labels": {"app": app}}});
            snapshot.apply(Kind::Pod.decode_value(&pod).unwrap());
        }
        let [selector, namespace_selector] = [of_pods, of_namespaces].map(|it| it.parse::<Selector>().unwrap_or_default());
        let named = named.into();
        let query = Query { namespace_selector: Some(&namespace_selector), ..Query::within(&named, Some(&selector)) };
        let mut templates = SimCluster::new(&snapshot, true, None).templates;
        let tried = Vec::from_iter((0..templates.all.len()).filter(|template| templates.matches(&query, *template)));
        prop_assert_eq!(templates.matching(&query), tried);
    }
}
