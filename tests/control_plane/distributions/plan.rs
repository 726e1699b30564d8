//! The `plan` driver.

use std::io::{Read, Write};

use serde_json::{Value, json};

use super::controller::{Controller, STOCK_BACKOFF_LIMIT};
use super::{HOSTILE_VERSION, advised_target, fix_of, keep_acting, paste, upgrade, versions};
use crate::support::objects::{self, merged};
use crate::support::{Case, Cluster, NEW, Signal, key_of, seed, text, wait_for, wait_until};

const BUNDLED_LABEL: &str = "plan.upgrade.cattle.io/k3os-latest";

/// k3OS's own Plan, which covers every role. Its channel names k3s v1.21.5+k3s2.
fn bundled_plan() -> Value {
    let opted_in = json!([{"key": "k3os.io/upgrade", "operator": "Exists"},
                          {"key": "k3os.io/upgrade", "operator": "NotIn", "values": ["disabled"]}]);
    let arguments = ["upgrade", "--rootfs", "--reboot", "--source=/k3os/system", "--destination=/host/k3os/system"];
    json!({
        "apiVersion": "upgrade.cattle.io/v1", "kind": "Plan", "metadata": {"namespace": "k3os-system", "name": "k3os-latest"},
        "spec": {"concurrency": 1, "channel": channel("", "") + "/v0.21.5-k3s2r1", "serviceAccountName": "the-account",
                 "nodeSelector": {"matchExpressions": opted_in}, "tolerations": [{"operator": "Exists"}],
                 "upgrade": {"image": "rancher/k3os", "command": ["k3os"], "args": arguments}}})
}

fn k3os(node: Value) -> Value {
    merged(node, json!({"metadata": {"labels": {"k3os.io/mode": "local", "k3os.io/upgrade": "latest"}}}))
}

/// Serves a list of channels on loopback, and gives its address.
fn channel(minor: &str, latest: &str) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1-release/channels", listener.local_addr().unwrap());
    let body = json!({"type": "collection", "data": [{"id": minor, "type": "channel", "latest": latest}]}).to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let _ =
                write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len());
        }
    });
    url
}

fn labels(cluster: &Cluster) -> Vec<Value> {
    cluster.api.nodes().iter().map(|node| node["metadata"]["labels"].clone()).collect()
}

#[test]
fn a_plan_lives_from_its_creation_through_a_failing_job_to_its_removal() {
    let cluster = Cluster::at(NEW).controllers().start();
    cluster.add_nodes(1, 2, "v1.33.4+k3s1");
    let controller = Controller::install(&cluster, "system-upgrade");
    let (before, operator, to) = (labels(&cluster), cluster.operator(), "v1.34.2+k3s7");
    let channel = channel("v1.34", to);
    operator.configure(&format!("[drivers]\nk3s.channel = '{channel}'\nplan.image-pull-secrets = ['mirror']"));

    // The validation that our Plans pass below does refuse something.
    let misspelt = json!({"apiVersion": "upgrade.cattle.io/v1", "kind": "Plan", "metadata": {"name": "x"},
                          "spec": {"upgrade": {"image": "x", "env": []}}});
    let strict = controller.path("apis/upgrade.cattle.io", "plans?fieldValidation=Strict");
    assert_eq!(cluster.api.request("POST", &strict, Some(&misspelt)).status, 400);
    operator.run(&upgrade(HOSTILE_VERSION, &[])).exits(2);

    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || controller.act());
        let refusal = "[ERROR]  Found multiple K3s pids";
        *controller.failure.lock().unwrap() = Some(refusal);
        let held =
            operator.run(&upgrade("1.34", &[])).exits(1).says(&channel).says(refusal).says("BackoffLimitExceeded");
        held.says("a script ran on server-1");
        assert_eq!(cluster.api.cordoned(), ["server-1"]);
        assert_eq!(controller.plans()[0]["metadata"]["labels"]["app.kubernetes.io/managed-by"], "upkeel");
        operator.run(&["resume", "--abandon", "--yes"]).exits(0);
        assert_eq!((controller.plans(), controller.jobs(), cluster.api.cordoned()), (vec![], vec![], vec![]));

        *controller.failure.lock().unwrap() = None;
        let mut run = operator.spawn(&upgrade("1.34", &[]));
        run.wait_until("the first worker's Plan", |_| controller.runs.lock().unwrap().len() > 2);
        run.signal(Signal::KILL);
        run.finish().says("binary has been replaced");
        operator.run(&["resume", "--yes"]).exits(0);
    });

    let image = "rancher/k3s-upgrade:v1.34.2-k3s7";
    let expected = ["server-1", "server-1", "worker-1", "worker-2"].map(|node| (node.into(), image.into(), true));
    assert_eq!(*controller.runs.lock().unwrap(), expected);
    assert_eq!(versions(&cluster), [to; 3]);
    assert_eq!((controller.plans(), controller.jobs(), labels(&cluster)), (vec![], vec![], before));
    let writes = cluster.writes();
    let creations: Vec<_> = writes.iter().filter(|it| it.verb == "create" && it.resource == "plans").collect();
    assert!(creations.len() >= 4 && creations.iter().all(|it| it.uri.contains("fieldValidation=Strict")));
    // A drain clears the finished pod of the preparation's Job.
    let mut evictions = writes.iter().filter(|it| it.resource == "pods/eviction");
    assert!(evictions.all(|it| it.uri.contains("/pods/apply-upkeel-")), "the controller's pod fits nowhere else");
}

#[test]
fn what_would_fail_after_a_drain_is_found_before_it() {
    let cluster = Cluster::at("v1.33.4").controllers().start();
    let old = "v1.33.4+k3s1";
    let arguments =
        json!(["server", "--token", "********", "--kube-controller-manager-arg", "feature-gates=NodeSwap=false"]);
    let server = json!({"metadata": {"labels": {"node-role.kubernetes.io/etcd": "true"}, "annotations": {
        "k3s.io/node-args": arguments.to_string(), "k3s.io/node-env": r#"{"K3S_DATASTORE_ENDPOINT":"********"}"#}}});
    cluster.kubelets.join(merged(objects::server("server-1", old), server));
    let controller = Controller::install(&cluster, "system-upgrade");
    let operator = cluster.operator();
    let annotate = |key: &str, value: Value| {
        cluster.api.patch("/api/v1/nodes/server-1", &json!({"metadata": {"annotations": {key: value}}}));
    };
    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || controller.act());
        // The first hop is to etcd's stepping stone, which was built later than the target.
        let refused = operator.run(&upgrade("v1.34.3+k3s1", &[])).exits(1).says("blocker plan-older-build");
        refused.says("blocker setting-refused").says("NodeSwap=false").says("blocker no-snapshot");
        annotate("k3s.io/node-env", Value::Null);
        annotate("k3s.io/node-args", Value::Null);

        cluster.kubelets.upgrade("server-1", "v1.33.7+k3s3");
        wait_for("the new version", || (versions(&cluster) == ["v1.33.7+k3s3"]).then_some(()));
        operator.configure("[drivers.plan]\nsnapshot = false");
        operator.run(&upgrade("v1.34.99+k3s1", &[])).exits(1).says("blocker no-snapshot");
        for (to, said) in [("v1.34.3+k3s1", "is more recent than"), ("v1.34.99+k3s1", "not found")] {
            let waivers = ["--waive", "plan-older-build", "--waive", "no-snapshot"];
            operator.run(&upgrade(to, &waivers)).exits(1).says(said).never_says("a script ran");
            assert_eq!(cluster.api.cordoned(), [""; 0]);
            operator.run(&["resume", "--abandon", "--yes"]).exits(0);
        }
    });
    assert_eq!((controller.plans(), controller.runs.into_inner().unwrap()), (vec![], vec![]));
}

#[test]
fn rke2_is_not_sent_to_a_closed_release_nor_past_its_profile_nor_on_without_a_snapshot() {
    let cluster = Cluster::at(NEW).start();
    let arguments = json!({"metadata": {"annotations": {"rke2.io/node-args": r#"["server","--profile","cis-1.23"]"#}}});
    for name in ["server-1", "server-2"] {
        cluster.kubelets.join(merged(objects::server(name, "v1.31.9+rke2r1"), arguments.clone()));
    }
    let operator = cluster.operator();
    operator.configure(&format!("[drivers]\nrke2.channel = '{}'", channel("v1.32", "v1.32.13+rke2r2")));
    let refused = |to| operator.run(&upgrade(to, &["--driver", "plan"])).exits(1);
    let by_the_channel = refused("1.32").says("v1.32.13+rke2r1").never_says("rke2r2");
    by_the_channel.says("with the profile cis-1.23").says("blocker no-snapshot");
    refused("v1.32.13+rke2r2").says("blocker target-unavailable").says("--to v1.32.13+rke2r1");
}

#[test]
#[ignore = "tests/run-more long"]
fn with_the_stock_limit_a_failing_job_holds_at_its_third_pod_and_a_retry_ends_it_first() {
    let cluster = Cluster::at(NEW).controllers().start();
    cluster.add_nodes(1, 1, "v1.33.4+k3s1");
    let mut controller = Controller::install(&cluster, "system-upgrade");
    controller.backoff_limit = STOCK_BACKOFF_LIMIT;
    let (before, operator, to) = (labels(&cluster), cluster.operator(), "v1.34.3+k3s1");
    *controller.failure.lock().unwrap() = Some("[ERROR]  K3s is not running on this server");
    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || controller.act());
        operator.run(&upgrade(to, &[])).exits(1).says("has failed 3 times").says("K3s is not running");
        *controller.failure.lock().unwrap() = None;
        operator.run(&["resume", "--yes", "--retry"]).exits(0).never_says("within reach");
    });
    let nodes = Vec::from_iter(controller.runs.lock().unwrap().iter().map(|(node, ..)| node.clone()));
    assert_eq!(nodes, ["server-1", "server-1", "server-1", "server-1", "worker-1"]);
    assert_eq!(versions(&cluster), [to; 2]);
    assert_eq!((controller.plans(), controller.jobs(), labels(&cluster)), (vec![], vec![], before));
}

/// The founding incident, where k3OS's own Plan has taken an agent past its server.
fn with_an_agent_ahead() -> Cluster {
    let cluster = Cluster::at("v1.21.2").controllers().start();
    cluster.kubelets.join(k3os(objects::server("server-1", "v1.20.11+k3s2")));
    cluster.kubelets.join(k3os(objects::worker("worker-1", "v1.20.11+k3s2")));
    cluster.kubelets.join(k3os(objects::worker("worker-2", "v1.21.5+k3s2")));
    cluster
}

#[test]
#[ignore = "tests/run-more older"]
fn on_older_versions_k3os_with_an_agent_ahead_is_repaired_and_its_own_plan_takes_no_other_node() {
    let cluster = with_an_agent_ahead();
    cluster.api.patch("/api/v1/nodes/worker-1", &json!({"metadata": {"labels": {BUNDLED_LABEL: "an-older-hash"}}}));
    let before = labels(&cluster);
    let controller = Controller::install(&cluster, "k3os-system");
    cluster.api.create(&bundled_plan());
    let operator = cluster.operator();
    operator.run(&["check"]).exits(1).says("worker-2").says("k3os-latest");
    operator.run(&upgrade("v1.21.7+k3s1", &[])).exits(1).says("--to v1.21.5+k3s2");

    let mut run = operator.spawn(&upgrade(&advised_target(&operator, "kubelet-ahead", &[]), &[]));
    // The controller starts only now, as if the broken agent had stalled it, and would go for any node at once.
    run.wait_until("our first Plan", |_| controller.plans().len() == 2);
    let done = std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || controller.act());
        run.finish().exits(0).says("reboots").says("stays so after the run")
    });
    let image = "rancher/k3os:v0.21.5-k3s2r1";
    assert_eq!(
        *controller.runs.lock().unwrap(),
        ["server-1", "worker-1"].map(|node| (node.into(), image.into(), true))
    );
    assert_eq!(versions(&cluster), ["v1.21.5+k3s2"; 3]);
    operator.run(&["check"]).exits(0);

    assert!(labels(&cluster).iter().all(|labels| labels[BUNDLED_LABEL] == "disabled"));
    let (_, undoing) = done.stdout.split_once("this would enable it again").unwrap();
    paste(&cluster, &operator, &undoing.replace("kubectl ", "\nkubectl "));
    assert_eq!(labels(&cluster), before);
}

/// With a working controller, a Plan that has nodes left always has a Job on one. Disabling that node would have the
/// controller delete the Job in the middle of its work.
#[test]
#[ignore = "tests/run-more older"]
fn on_older_versions_no_node_is_touched_while_k3oss_own_plan_is_at_work_on_one() {
    let cluster = with_an_agent_ahead();
    let controller = Controller::install(&cluster, "k3os-system");
    *controller.hanging.lock().unwrap() = Some("k3os-latest");
    cluster.api.create(&bundled_plan());
    let operator = cluster.operator();
    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || controller.act());
        wait_until("its Job to run", || controller.jobs().iter().any(|job| job["status"]["active"] == 1));
        let refused = operator.run(&upgrade("v1.21.5+k3s2", &[])).exits(1).says("blocker plan-active");
        assert_eq!((controller.jobs().len(), cluster.kubelets.stepped()), (1, vec![]));

        // The Job never ends, so the operator ends it as advised.
        paste(&cluster, &operator, refused.output().split_once("is at work on").unwrap().1);
        wait_until("its Job to go", || controller.jobs().is_empty());
        operator.run(&upgrade("v1.21.5+k3s2", &[])).exits(0);
    });
    assert_eq!(cluster.kubelets.stepped(), ["server-1", "worker-1"]);
    assert_eq!((controller.jobs(), cluster.api.cordoned()), (vec![], vec![]));
}

#[test]
#[ignore = "tests/run-more older"]
fn on_older_versions_k3s_goes_from_1_18_to_1_22_one_minor_at_a_time() {
    let cluster = Cluster::at("v1.21.2").controllers().start();
    cluster.add_nodes(1, 1, "v1.18.8+k3s1");
    let controller = Controller::install(&cluster, "system-upgrade");
    let operator = cluster.operator();
    let to = advised_target(&operator, "known-bad-release", &["--to", "v1.22.4+k3s1"]);
    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || controller.act());
        operator.run(&upgrade(&to, &[])).exits(0);
    });
    let runs = controller.runs.lock().unwrap();
    let minor = |image: &str| image.split('.').nth(1).unwrap().to_owned();
    let order: Vec<String> = runs.iter().map(|(node, image, _)| format!("{}{}", &node[..1], minor(image))).collect();
    assert_eq!(order.join(" "), "s19 w19 s20 w20 s21 w21 s22 w22");
    assert_eq!(versions(&cluster), ["v1.22.17+k3s1"; 2]);
}

/// The case's own nodes, and from the same report an agent on a newer patch than its servers.
#[test]
#[ignore = "tests/run-more older"]
fn on_older_versions_k3s_with_two_etcd_members_on_one_address_is_fixed_and_upgraded_past_the_bad_release() {
    let case = Case::all().into_iter().find(|case| case.name == "k3s-two-etcd-members-one-address").unwrap();
    let cluster = Cluster::at(&case.server_version()).controllers().start();
    for node in seed::read_list(&case.directory().join("objects.json")) {
        // The case gives its nodes no capacity, which the scheduler needs.
        cluster.kubelets.join(merged(objects::worker(&key_of(&node), ""), node));
    }
    cluster.kubelets.upgrade("worker-3", "v1.21.5+k3s2");
    let controller = Controller::install(&cluster, "system-upgrade");
    let operator = cluster.operator();
    case.check(&operator, &[]);
    assert_eq!(advised_target(&operator, "agent-patch-ahead", &[]), "v1.21.5+k3s2");
    let to = advised_target(&operator, "known-bad-release", &["--to", "v1.21.7+k3s1"]);

    // This fix is made in k3s's config. The kubelets stand in for the restart that publishes it.
    assert!(fix_of(&operator, "shared-external-address", &[]).contains("its own node-external-ip"));
    let mut addresses = cluster.api.node("server-2")["status"]["addresses"].clone();
    addresses[1] = json!({"type": "ExternalIP", "address": "127.9.9.10"});
    cluster.api.patch("/api/v1/nodes/server-2/status", &json!({"status": {"addresses": addresses}}));

    let observer = cluster.observe();
    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || controller.act());
        let done = operator.run(&upgrade(&to, &["--delete-emptydir-data"])).exits(0);
        done.says("one of two etcd members").never_says("share the external address");
    });
    let runs = controller.runs.lock().unwrap();
    assert_eq!(runs.iter().map(|(node, ..)| &node[..1]).collect::<String>(), "sswww");
    assert_eq!(versions(&cluster), ["v1.21.14+k3s1"; 5]);
    assert_eq!((observer.most_cordoned().len(), cluster.api.cordoned()), (1, vec![]));
    let left = operator.run(&["check", "-o", "json"]).exits(0).json();
    let warnings = left["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] != "info");
    assert_eq!(warnings.map(|finding| text(&finding["id"])).collect::<Vec<_>>(), ["etcd-tolerates-no-loss"]);
}

#[test]
#[ignore = "tests/run-more long"]
fn rke2_with_two_etcd_members_is_upgraded_once_the_outage_is_accepted() {
    let cluster = Cluster::at(NEW).controllers().start();
    let etcd = json!({"metadata": {"labels": {"node-role.kubernetes.io/etcd": "true"}}});
    for name in ["server-1", "server-2"] {
        cluster.kubelets.join(merged(objects::server(name, "v1.34.2+rke2r1"), etcd.clone()));
    }
    let renamed = json!({"metadata": {"labels": {"kubernetes.io/hostname": "another-name"}}});
    cluster.kubelets.join(merged(objects::worker("worker-1", "v1.34.2+rke2r1"), renamed));
    let controller = Controller::install(&cluster, "system-upgrade");
    let operator = cluster.operator();
    operator.run(&upgrade("v1.34.3+rke2r1", &[])).exits(1).says("another-name");
    std::thread::scope(|scope| {
        let _acting = keep_acting(scope, || controller.act());
        let more = ["--skip", "worker-1", "--delete-emptydir-data"];
        operator.run(&upgrade("v1.34.3+rke2r1", &more)).exits(0).says("quorum");
    });
    assert_eq!(versions(&cluster), ["v1.34.3+rke2r1", "v1.34.3+rke2r1", "v1.34.2+rke2r1"]);
}
