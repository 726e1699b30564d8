use super::*;

const OLD: &str = "v1.30.1+k3s1";

fn on_nodes(nodes: usize, objects: impl IntoIterator<Item = Value>) -> Snapshot {
    cluster((1..=nodes).map(|n| worker(&format!("n{n}"), OLD)).chain(objects))
}

fn with_spec(pod: Value, spec: Value) -> Value {
    merged(pod, json!({"spec": spec}))
}

fn sized(pod: Value, memory: &str) -> Value {
    with_spec(pod, json!({"containers": [{"resources": {"requests": {"memory": memory}}}]}))
}

fn pdb(app: &str, limit: Value) -> Value {
    json!({"kind": "PodDisruptionBudget", "metadata": {"namespace": "shop", "name": app},
           "spec": merged(json!({"selector": {"matchLabels": {"app": app}}}), limit)})
}

fn first(snapshot: &Snapshot) -> NodePlan {
    forecast_node(snapshot, snapshot.node("n1").unwrap(), &DrainOptions::default())
}

fn outcomes(plan: &NodePlan) -> Vec<Outcome> {
    plan.pods.iter().map(|pod| pod.outcome).collect()
}

fn downtime(snapshot: &Snapshot) -> Vec<String> {
    first(snapshot).downtime.iter().map(|down| down.reason.clone()).collect()
}

#[test]
fn verdicts_are_kubectl_s() {
    let scratch = |pod| with_spec(pod, json!({"volumes": [{"name": "tmp", "emptyDir": {}}]}));
    let bare = |pod| merged(pod, json!({"metadata": {"ownerReferences": []}}));
    let finished = |pod| merged(pod, json!({"status": {"phase": "Succeeded"}}));
    let (plain, daemon) = (pod("app", 0, "n1"), owned_by(pod("app", 0, "n1"), "DaemonSet"));
    let judge = |pod: Value, drain: &DrainOptions| {
        let snapshot = cluster([pod, json!({"kind": "DaemonSet", "metadata": {"namespace": "shop", "name": "app"}})]);
        match verdict(&snapshot, snapshot.pods.iter().next().unwrap(), drain) {
            DrainVerdict::Stays(_) => None,
            DrainVerdict::Evict(losses) => Some(losses),
        }
    };
    for (pod, expected) in [
        (plain.clone(), Some(vec![])),
        (scratch(daemon.clone()), None),
        (finished(daemon), Some(vec![])),
        (owned_by(pod("orphan", 0, "n1"), "DaemonSet"), Some(vec![Loss::UnmanagedPod])),
        (owned_by(plain.clone(), "Node"), None),
        (owned_by(plain.clone(), "Anything"), Some(vec![])),
        (scratch(bare(plain.clone())), Some(vec![Loss::EmptyDirData, Loss::UnmanagedPod])),
        (finished(scratch(bare(plain.clone()))), Some(vec![])),
    ] {
        assert_eq!(judge(pod.clone(), &DrainOptions::default()), expected, "{pod}");
    }
    let keep = |selector: &str| DrainOptions { keep: vec![selector.parse().unwrap()], ..DrainOptions::default() };
    assert_eq!(judge(plain.clone(), &keep("app=app")), None);
    assert_eq!(judge(plain.clone(), &keep("app=other")), Some(vec![]));
    assert_eq!(judge(plain, &DrainOptions { mode: DrainMode::None, ..DrainOptions::default() }), None);
}

#[test]
fn a_workload_is_down_only_if_no_replica_can_stay_ready() {
    let two = || [pod("web", 0, "n1"), pod("web", 1, "n1")];
    assert_eq!(downtime(&on_nodes(2, [pod("web", 0, "n1")])), ["only replica: down until it restarts elsewhere"]);
    assert_eq!(downtime(&on_nodes(1, [pod("web", 0, "n1")])), ["only replica: down until this node returns"]);
    assert_eq!(downtime(&on_nodes(1, two())), ["all 2 replicas are here: down until this node returns"]);
    assert_eq!(downtime(&on_nodes(2, two())), [""; 0]);
    assert_eq!(downtime(&on_nodes(2, [pod("web", 0, "n1"), pod("web", 1, "n2")])), [""; 0]);
    assert_eq!(downtime(&on_nodes(2, [pod("web", 0, "n1"), down(pod("web", 1, "n2"))])).len(), 1);
    assert_eq!(downtime(&on_nodes(2, [owned_by(pod("job", 0, "n1"), "Job"), down(pod("sick", 0, "n1"))])), [""; 0]);
    let term = json!([{"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}]);
    let together = json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": term}}});
    let huddle = on_nodes(2, two().map(|pod| with_spec(pod, together.clone())));
    assert_eq!(downtime(&huddle), ["all 2 replicas are here: down until they restart elsewhere"]);
}

#[test]
fn a_pod_that_could_not_come_back_is_told_so() {
    let snapshot = on_nodes(2, [with_spec(pod("web", 0, "n1"), json!({"nodeSelector": {"disk": "gone"}}))]);
    assert!(first(&snapshot).pods[0].reason.ends_with("it would not fit back on this node either"));
}

#[test]
fn a_pdb_s_status_is_believed_and_made_up_for_where_it_is_missing() {
    let guarded = |pdb| on_nodes(2, [pod("web", 0, "n1"), pod("web", 1, "n2"), pdb]);
    let loose = || pdb("web", json!({"maxUnavailable": "1%"}));
    assert_eq!(outcomes(&first(&guarded(loose()))), [Outcome::Moves]);
    assert_eq!(outcomes(&first(&guarded(pdb("web", json!({"minAvailable": 2}))))), [Outcome::Blocked]);
    let spent =
        guarded(merged(loose(), json!({"status": {"currentHealthy": 2, "desiredHealthy": 2, "expectedPods": 3}})));
    assert_eq!(outcomes(&first(&spent)), [Outcome::Blocked]);
    assert_eq!(eviction(&spent, spent.pods.iter().next().unwrap()), EvictionAnswer::Refused { pdb: "web".into() });
}

#[test]
fn an_operator_s_pdb_is_waited_for_if_the_operator_can_let_go() {
    let instance = |number, node| labelled(owned_by(pod("db", number, node), "Cluster"), "cnpg.io/cluster", "db");
    let primary = labelled(pdb("db", json!({"minAvailable": 2})), "cnpg.io/cluster", "db");
    let with_replica = first(&on_nodes(2, [instance(0, "n1"), instance(1, "n2"), primary.clone()]));
    assert_eq!(outcomes(&with_replica), [Outcome::Waits]);
    assert_eq!(outcomes(&first(&on_nodes(2, [instance(0, "n1"), primary]))), [Outcome::Blocked]);
}

#[test]
fn pods_that_are_over_take_no_room_and_only_a_stuck_one_blocks() {
    let ending =
        |number, when| merged(sized(pod("old", number, "n1"), "8Gi"), json!({"metadata": {"deletionTimestamp": when}}));
    let finished = merged(sized(pod("done", 0, "n2"), "8Gi"), json!({"status": {"phase": "Failed"}}));
    let pods = [
        ending(0, "2026-01-01T09:00:00Z"),
        ending(1, "2026-01-01T09:59:00Z"),
        finished,
        sized(pod("web", 0, "n1"), "8Gi"),
    ];
    let mut snapshot = on_nodes(2, pods);
    snapshot.now = "2026-01-01T10:00:00Z".parse().unwrap();
    assert_eq!(outcomes(&first(&snapshot)), [Outcome::Blocked, Outcome::Moves, Outcome::Moves]);
}

#[test]
fn most_pods_move_once_and_each_is_listed_once() {
    let snapshot = on_nodes(10, (0..200).map(|n| pod("web", n, &format!("n{}", n % 10 + 1))));
    let plan = make(&snapshot, &Request::default()).unwrap();
    // Only the first node's pods have no upgraded node to go to.
    assert_eq!(plan.moves, 220);
    assert!(plan.hops[0].nodes.iter().all(|node| node.pods.len() == 20));
}

#[test]
fn a_later_hop_starts_from_where_the_pods_have_gone() {
    let snapshot = on_nodes(2, [server("s", OLD), pod("web", 0, "n1")]);
    let plan = make(&snapshot, &to("v1.32.1+k3s1")).unwrap();
    let homes = plan.hops.iter().map(|hop| hop.nodes.iter().find(|node| !node.pods.is_empty()).unwrap().name.as_str());
    assert_eq!(homes.collect::<Vec<_>>(), ["n1", "s"]);
}

#[test]
fn a_replacement_does_not_compete_with_the_pod_before_it() {
    let snapshot = on_nodes(2, [sized(pod("web", 0, "n1"), "6Gi"), sized(pod("db", 0, "n2"), "6Gi")]);
    let web = snapshot.pods.find("shop", "web-0").unwrap();
    assert_eq!(place(&snapshot, web), Some("n1".into()));
    assert!(!fits_elsewhere(&snapshot, web, &"n1".into()));
    let mut newcomer = web.clone();
    newcomer.metadata.name = "web-1".into();
    assert_eq!(place(&snapshot, &newcomer), None);
}

#[test]
fn what_is_not_modelled_is_said() {
    assert_eq!(make(&on_nodes(2, [pod("web", 0, "n1")]), &Request::default()).unwrap().limits, [""; 0]);
    let mut snapshot = on_nodes(2, [with_spec(pod("web", 0, "n1"), json!({"schedulerName": "batch"}))]);
    snapshot.set_state(Kind::PodDisruptionBudget, ReadState::Forbidden);
    let limits = make(&snapshot, &Request::default()).unwrap().limits;
    assert!(limits[0].contains("scheduler batch") && limits[1].contains("PodDisruptionBudgets"), "{limits:?}");
}

#[test]
fn the_last_node_behind_a_local_service_is_named() {
    let service = |app: &str, policy| {
        json!({"kind": "Service", "metadata": {"namespace": "shop", "name": app},
               "spec": {"selector": {"app": app}, "externalTrafficPolicy": policy}})
    };
    let pods =
        [pod("one", 0, "n1"), down(pod("one", 1, "n2")), pod("two", 0, "n1"), pod("two", 1, "n2"), pod("any", 0, "n1")];
    let snapshot = on_nodes(
        2,
        pods.into_iter().chain([service("one", "Local"), service("two", "Local"), service("any", "Cluster")]),
    );
    assert_eq!(last_node_behind(&snapshot, &"n1".into()), [crate::model::Key::new("shop", "one")]);
    assert_eq!(last_node_behind(&snapshot, &"n2".into()), []);
}

#[test]
fn no_drain_is_proposed_for_a_k3s_patch_on_a_small_cluster() {
    let proposed = |nodes, target| {
        let snapshot = on_nodes(nodes, [server("s", OLD), pod("web", 0, "s")]);
        proposes_no_drain(&snapshot, &make(&snapshot, &to(target)).unwrap()).is_some()
    };
    assert!(proposed(0, "v1.30.2+k3s1"));
    assert!(!proposed(0, "v1.31.2+k3s1"));
    assert!(!proposed(5, "v1.30.2+k3s1"));
}

#[test]
fn a_pod_on_a_node_that_is_down_is_said_to_hold_the_drain_up() {
    let reason = |node| first(&cluster([node, worker("n2", OLD), pod("app", 0, "n1")])).pods[0].reason.clone();
    assert!(reason(down(worker("n1", OLD))).contains("the drain waits"));
    assert_eq!(reason(worker("n1", OLD)), "fits elsewhere");
}
