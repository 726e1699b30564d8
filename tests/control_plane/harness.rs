//! The other tests' measures would be worthless if they could not see a fault. These show that they do.

use serde_json::json;

use crate::support::{Cluster, Fault, NEW, OLD, On, is_ready, objects, seed, text, wait_until};

#[test]
fn a_careless_drain_shows_in_the_observer_and_the_audit_log() {
    let cluster = Cluster::upgradable(1, 2);
    cluster.deploy(&objects::slow_to_start(objects::deployment("shop", "web", 2), 1.0));
    cluster.deploy(&objects::daemon_set("kube-system", "proxy"));
    let observer = cluster.observe();

    let drain = ["drain", "worker-1", "worker-2", "--ignore-daemonsets", "--disable-eviction"];
    assert!(cluster.kubectl().args(drain).output().unwrap().status.success());
    wait_until("the outage to show", || observer.fewest_ready("web") == 0);
    assert_eq!(observer.most_cordoned(), ["worker-1", "worker-2"]);
    assert_eq!(observer.fewest_ready("proxy"), 3);
    assert!(cluster.writes().iter().any(|it| it.verb == "delete" && it.resource == "pods" && it.user == "operator"));

    // The stand-ins carry on through a restart of the API server from another binary.
    cluster.start_api(OLD);
    assert_eq!(cluster.api.get("/version")["gitVersion"], OLD);
    cluster.kubelets.fail("kube-system/proxy", Fault::CrashLoop, On::Version(NEW.into()));
    cluster.kubelets.upgrade("worker-1", NEW);
    wait_until("the crashloop to show", || observer.fewest_ready("proxy") == 2);
}

#[test]
#[ignore = "tests/run-more older"]
fn on_older_versions_seeded_objects_keep_their_status_and_age_on_an_old_server() {
    let pod = objects::merged(
        objects::pod("shop", "web", "worker-1"),
        json!({"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"},
               "status": {"phase": "Running", "conditions": [
                   {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-02T00:00:00Z"}]}}),
    );
    let plan =
        json!({"apiVersion": "upgrade.cattle.io/v1", "kind": "Plan", "metadata": {"namespace": "up", "name": "all"}});
    let mut seeds = vec![pod, plan, objects::pdb("shop", "web", json!({"minAvailable": 1}))];
    seed::shift_to_now(&mut seeds);
    seeds.push(objects::worker("worker-1", "v1.20.3"));
    let cluster = Cluster::at("v1.20.3").seed(seeds).start();
    cluster.kubelets.set_log("shop/web", "one\ntwo\n");

    let pod = cluster.api.get("/api/v1/namespaces/shop/pods/web");
    let created: jiff::Timestamp = text(&pod["metadata"]["creationTimestamp"]).parse().unwrap();
    assert_eq!(jiff::Timestamp::now().duration_since(created).as_hours(), 24);
    assert!(is_ready(&pod));
    assert_eq!(cluster.api.get("/api/v1/namespaces/shop/pods/web/log?tailLines=1"), "two\n");
    assert_eq!(cluster.api.list("/apis/upgrade.cattle.io/v1/plans").len(), 1);
    assert_eq!(cluster.api.list("/apis/policy/v1beta1/poddisruptionbudgets").len(), 1);

    let viewer = cluster.user("viewer", json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]));
    let may_list = |kind| cluster.kubectl().env("KUBECONFIG", &viewer).args(["get", kind]).output().unwrap().status;
    wait_until("the role to take effect", || may_list("nodes").success());
    assert!(!may_list("pods").success());
}
