//! PodDisruptionBudgets.

use super::builder::*;

/// The status is healthy, desired, expected and allowed.
fn pdb(
    cluster: ClusterBuilder,
    key: &str,
    selector: Value,
    [healthy, desired, expected, allowed]: [i32; 4],
) -> ClusterBuilder {
    let status = json!({"currentHealthy": healthy, "desiredHealthy": desired, "expectedPods": expected, "disruptionsAllowed": allowed});
    cluster.set(
        "PodDisruptionBudget",
        key,
        json!({"spec": {"selector": selector, "minAvailable": desired}, "status": status}),
    )
}

fn app(name: &str) -> Value {
    json!({"matchLabels": {"app": name}})
}

fn web(status: [i32; 4]) -> ClusterBuilder {
    pdb(ClusterBuilder::new().app("shop/web", &["w1", "w2"]), "shop/guard", app("web"), status)
}

fn unready(age: i64) -> Value {
    json!({"status": {"conditions": [condition("Ready", "False", age)]}})
}

#[test]
fn a_pdb_at_zero_matters_only_over_a_pod_that_it_would_refuse() {
    web([2, 2, 2, 0]).has("budget-never-allows", Warning).names("shop/guard").says("--replicas=3");
    web([2, 1, 2, 1]).is_quiet();
    pdb(ClusterBuilder::new(), "shop/guard", app("nothing"), [0, 1, 0, 0]).is_quiet();
    pdb(ClusterBuilder::new().daemon("shop/agent", &["w1"]), "shop/guard", app("agent"), [1, 1, 1, 0]).is_quiet();
    web([0, 2, 2, 0]).pods("shop/*", waiting("ContainerCreating", "")).is_quiet();
    web([2, 2, 2, 0]).set("PodDisruptionBudget", "shop/guard", json!({"metadata": {"generation": 2}})).is_quiet();
}

#[test]
fn a_pdb_over_a_pod_with_no_controller_keeps_a_whole_minimum_since_no_other_limit_would_let_it_go() {
    let bare = ClusterBuilder::new().pod("shop/lone", "w1").pods("shop/lone", labels(json!({"app": "lone"})));
    let guarded = |status| pdb(bare.clone(), "shop/guard", app("lone"), status);
    guarded([1, 1, 1, 0]).has("budget-never-allows", Warning).says(r#"{"minAvailable":0}"#);
    let uncounted = json!({"spec": {"minAvailable": null, "maxUnavailable": 1}});
    guarded([1, 0, 0, 0])
        .set("PodDisruptionBudget", "shop/guard", uncounted)
        .has("budget-never-allows", Warning)
        .says("cannot count");
}

#[test]
fn an_autoscalers_maximum_is_raised_with_its_minimum_where_it_must_be() {
    let sized = |most: i32| {
        let spec = json!({"spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": most}});
        web([2, 2, 2, 0])
            .set("HorizontalPodAutoscaler", "shop/web", spec)
            .has("budget-never-allows", Warning)
            .fix
            .to_string()
    };
    assert!(sized(2).contains(r#""maxReplicas":3"#) && !sized(9).contains("maxReplicas"));
}

#[test]
fn the_fix_of_many_pdbs_makes_no_change_in_a_paste_and_says_how_many_it_leaves_out() {
    let guard = |cluster: ClusterBuilder, number| {
        let (name, key) = (format!("app{number}"), format!("shop/app{number}"));
        pdb(cluster.app(&key, &["w1"]), &key, app(&name), [1, 1, 1, 0])
    };
    let fix = (0..23).fold(ClusterBuilder::new(), guard).has("budget-never-allows", Warning).fix.to_string();
    assert!(fix.lines().all(|line| line.starts_with('#')) && fix.contains("likewise for 3 more"), "{fix}");
    assert_eq!(fix.matches("--replicas=2").count(), 20);
}

#[test]
fn a_pdb_that_cannot_be_worked_out_allows_nothing() {
    let failed = json!({"status": {"conditions": [{"type": "DisruptionAllowed", "reason": "SyncFailed", "message": "found no controllers"}]}});
    web([0, 0, 0, 0])
        .set("PodDisruptionBudget", "shop/guard", failed)
        .has("budget-never-allows", Warning)
        .says("no controllers");
}

#[test]
fn a_pdb_is_spent_once_an_unready_pod_lasts() {
    web([1, 1, 2, 0])
        .pods("shop/web-h-1", crashing())
        .has("budget-spent", Warning)
        .names("shop/web-h-1")
        .says("CrashLoopBackOff");
    web([1, 1, 2, 0]).pods("shop/web-h-1", unready(20)).is_quiet();
    let all_sick = web([0, 1, 2, 0]).pods("shop/*", unready(HOUR));
    all_sick.has("budget-spent", Warning);
    all_sick
        .set("PodDisruptionBudget", "shop/guard", json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}))
        .is_quiet();
    web([1, 1, 2, 0])
        .pods("shop/web-h-1", unscheduled("1 node(s) were unschedulable"))
        .in_progress("w2")
        .lets_a_run_go_on();
}

#[test]
fn selectors_overlap_as_policy_v1_reads_them() {
    let second = |key, selector| pdb(web([2, 1, 2, 1]), key, selector, [2, 1, 2, 1]);
    second("shop/all", json!({})).has("budget-overlap", Warning).names("shop/all").names("shop/guard");
    let expression = |operator| json!({"matchExpressions": [{"key": "app", "operator": operator, "values": ["web"]}]});
    second("shop/some", expression("In")).has("budget-overlap", Warning);
    second("shop/rest", expression("NotIn")).is_quiet();
    second("shop/none", Value::Null).is_quiet();
    second("other/all", json!({})).is_quiet();
}

#[test]
fn a_primary_s_pdb_is_released_only_if_there_is_a_replica() {
    let cluster = |nodes| {
        let cluster = ClusterBuilder::new().app("db/pg", nodes).pods("db/*", labels(json!({"cnpg.io/cluster": "pg"})));
        let selector = json!({"matchLabels": {"cnpg.io/cluster": "pg", "role": "primary"}});
        pdb(cluster.pods("db/pg-h-0", labels(json!({"role": "primary"}))), "db/pg-primary", selector, [1, 1, 1, 0])
    };
    cluster(&["w1", "w2"]).has("budget-operator-managed", Info);
    cluster(&["w1"]).has("budget-never-allows", Warning).says("no replica");
}

#[test]
fn an_operator_s_pdb_is_overdue_minutes_after_the_cordon() {
    let cluster = ClusterBuilder::new().app("longhorn-system/manager", &["w1"]);
    let cluster = pdb(cluster, "longhorn-system/instance-manager-1", app("manager"), [1, 1, 1, 0]);
    cluster.is_quiet();
    cluster.clone().cordoned("w1", 30).is_quiet();
    let untainted = cluster.clone().set("Node", "w1", json!({"spec": {"unschedulable": true}}));
    untainted.event("Node", "w1", "NodeNotSchedulable", "", 30).is_quiet();
    cluster.clone().cordoned("w2", HOUR).is_quiet();
    cluster.cordoned("w1", HOUR).has("budget-not-released", Warning).says("Longhorn").says("Do not delete");
}
