use super::*;

fn forecast(objects: impl IntoIterator<Item = Value>) -> Vec<PodForecast> {
    let snapshot = cluster(["n1", "n2"].map(|name| worker(name, "v1.33.4")).into_iter().chain(objects));
    forecast_node(&snapshot, snapshot.node("n1").unwrap(), &DrainOptions::default()).pods
}

#[test]
fn a_job_is_on_its_last_try_as_its_controller_counts() {
    let disrupted =
        |action| json!({"action": action, "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]});
    let exits =
        |action, operator, code| json!({"action": action, "onExitCodes": {"operator": operator, "values": [code]}});
    let policy = |limit: u32, rules: &[Value]| json!({"backoffLimit": limit, "podFailurePolicy": {"rules": rules}});
    for (spec, failed, pods, is_last) in [
        (json!({"backoffLimit": 0}), 0, 1, true),
        (json!({"backoffLimit": 1}), 0, 1, false),
        (json!({"backoffLimit": 1}), 1, 1, true),
        (json!({"backoffLimit": 1}), 0, 2, true),
        (json!({}), 5, 1, false),
        (json!({}), 6, 1, true),
        (json!({"backoffLimitPerIndex": 2}), 9, 1, true),
        (json!({"backoffLimitPerIndex": 3}), 9, 1, false),
        (policy(0, &[disrupted("Ignore")]), 0, 1, false),
        (policy(0, &[disrupted("Count")]), 0, 1, true),
        (policy(9, &[disrupted("FailJob")]), 0, 1, true),
        (policy(0, &[exits("FailJob", "In", 42), disrupted("Ignore")]), 0, 1, false),
        (policy(9, &[exits("FailJob", "NotIn", 42), disrupted("Ignore")]), 0, 1, true),
        (policy(0, &[exits("Ignore", "In", 143)]), 0, 1, true),
    ] {
        let job = json!({"kind": "Job", "metadata": {"namespace": "shop", "name": "etl"}, "spec": spec, "status": {"failed": failed}});
        let tried_twice = json!({"metadata": {"annotations": {"batch.kubernetes.io/job-index-failure-count": "2"}}});
        let pods = (0..pods).map(|n| merged(owned_by(pod("etl", n, "n1"), "Job"), tried_twice.clone()));
        let pod = forecast(pods.chain([job.clone(), owned_by(pod("etl", 9, "n2"), "Job")])).remove(0);
        let expected = if is_last { (Outcome::Lost, vec![Loss::JobLastTry]) } else { (Outcome::Moves, vec![]) };
        assert_eq!((pod.outcome, pod.losses), expected, "{job}");
    }
}

#[test]
fn only_a_running_pod_that_says_false_is_not_safe_to_evict() {
    for (safe, phase, losses) in
        [("false", "Running", &[Loss::NotSafeToEvict][..]), ("true", "Running", &[]), ("false", "Succeeded", &[])]
    {
        let annotations = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": safe});
        let patch = json!({"metadata": {"annotations": annotations}, "status": {"phase": phase}});
        assert_eq!(forecast([merged(pod("web", 0, "n1"), patch)])[0].losses, losses);
    }
}

#[test]
fn a_long_grace_period_is_said_of_a_pod_that_leaves() {
    for (owner, seconds, is_said) in
        [("ReplicaSet", 3600, true), ("ReplicaSet", 120, false), ("ReplicaSet", -3600, false), ("Node", 3600, false)]
    {
        let patch = json!({"spec": {"terminationGracePeriodSeconds": seconds}});
        let pod = forecast([merged(owned_by(pod("web", 0, "n1"), owner), patch)]).remove(0);
        assert_eq!(
            (pod.reason.contains("may take 1h to stop"), pod.grace_period_seconds),
            (is_said, is_said.then_some(3600))
        );
    }
}

fn claim_of(name: &str, volume: Value) -> [Value; 2] {
    let claim = json!({"kind": "PersistentVolumeClaim", "metadata": {"namespace": "shop", "name": name}});
    let volume = json!({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume});
    [merged(claim, json!({"spec": {"volumeName": name}})), volume]
}

fn only_on(rules: &str, key: &str, value: &str) -> Value {
    let term = json!({rules: [{"key": key, "operator": "In", "values": [value]}]});
    json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
}

/// By hop, as in `n1 shop/data`.
fn erased(objects: impl IntoIterator<Item = Value>) -> Vec<Vec<String>> {
    let node = |name, zone| {
        let labels = json!({"kops.k8s.io/instancegroup": "nodes", "zone": zone, "topology.topolvm.io/node": name});
        merged(server(name, "v1.32.4"), json!({"metadata": {"labels": labels}}))
    };
    let snapshot = cluster([node("n1", "a"), node("n2", "b")].into_iter().chain(objects));
    let of_node = |node: &NodePlan| Vec::from_iter(node.erased.iter().map(|it| format!("{} {}", node.name, it.object)));
    let mut plan = make(&snapshot, &to("v1.34.3")).unwrap();
    let all = |hop: &crate::plan::Hop| hop.nodes.iter().map(|node| node.name.clone()).collect();
    crate::plan::list_erased(&snapshot, &mut plan, all, |node| node.name() != "n1");
    plan.hops.iter().map(|hop| hop.nodes.iter().flat_map(of_node).collect()).collect()
}

#[test]
fn a_volume_goes_with_the_machine_that_it_names_and_a_zones_does_not() {
    let [scratch, its_volume] = claim_of("scratch", only_on("matchExpressions", "kubernetes.io/hostname", "n1"));
    let objects = [
        claim_of("by-field", only_on("matchFields", "metadata.name", "n1")),
        claim_of("by-host", only_on("matchExpressions", "kubernetes.io/hostname", "n1")),
        claim_of("lvm", only_on("matchExpressions", "topology.topolvm.io/node", "n2")),
        claim_of("zonal", only_on("matchExpressions", "zone", "a")),
        claim_of("shared", json!({})),
        [owned_by(labelled(scratch, "app", "web-0"), "Pod"), its_volume],
    ];
    assert_eq!(erased(objects.concat()), [&["n1 shop/by-field", "n1 shop/by-host", "n2 shop/lvm"][..], &[]]);
}

#[test]
fn a_workloads_host_path_goes_with_the_machine_and_an_agents_or_the_systems_is_no_loss() {
    let mounting = |app, path: &str, read_only: bool| {
        let mounts = json!([{"name": "v", "readOnly": read_only}]);
        let spec = json!({"volumes": [{"name": "v", "hostPath": {"path": path}}],
                          "containers": [{"name": "main", "volumeMounts": mounts}]});
        merged(pod(app, 0, "n1"), json!({"spec": spec}))
    };
    let pods = [
        mounting("db", "/etcd-data", false),
        mounting("reader", "/data", true),
        mounting("builder", "/var/run/docker.sock", false),
        owned_by(mounting("agent", "/var/lib/agent", false), "DaemonSet"),
        owned_by(mounting("static", "/mnt/etcd", false), "Node"),
        mounting("pg", "/usr/local/pgsql/data", false),
        mounting("wiki", "/var/lib/docker/volumes/wiki", false),
    ];
    assert_eq!(erased(pods)[0], ["n1 shop/db", "n1 shop/pg", "n1 shop/wiki"]);
}

#[test]
fn a_volume_on_one_machine_that_it_does_not_name_may_go_with_any() {
    let replicas =
        |count| json!({"csi": {"driver": "driver.longhorn.io", "volumeAttributes": {"numberOfReplicas": count}}});
    let objects = [
        claim_of("idle", json!({"hostPath": {"path": "/usr/share/wiki"}})),
        claim_of("one", replicas("1")),
        claim_of("three", replicas("3")),
    ];
    assert_eq!(erased(objects.concat())[0], ["n2 shop/idle", "n2 shop/one"], "at the first node in scope");
    let snapshot = cluster([server("n1", "v1.32.4"), server("n2", "v1.32.4")].into_iter().chain(objects.concat()));
    assert!(snapshot.nodes.iter().all(|node| crate::plan::erased_with(&snapshot, node).len() == 2));
}

#[test]
fn a_local_disk_is_lost_whatever_label_picks_its_node_unless_it_was_never_bound() {
    let disk = |more| merged(only_on("matchExpressions", "zone", "a"), merged(json!({"local": {"path": "/d"}}), more));
    let [_, retained] = claim_of("retained", disk(json!({"claimRef": {"name": "gone"}})));
    let [_, spare] = claim_of("spare", disk(json!({})));
    let objects = [claim_of("bound", disk(json!({}))), [retained, spare]];
    assert_eq!(erased(objects.concat())[0], ["n1 shop/bound", "n1 retained"]);
}
