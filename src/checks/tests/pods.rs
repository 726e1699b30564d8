//! Failing pods, Jobs, DaemonSets, and pods that get in a drain's way.

use super::builder::*;
use crate::checks::error_line;
use crate::model::{Kind, ReadState, Text};

fn agent() -> ClusterBuilder {
    ClusterBuilder::new().daemon("kube-system/agent", &["w1", "w2", "w3"])
}

#[test]
fn a_crashloop_shows_its_telling_line_and_its_version() {
    let cluster = agent().kubelet("w2", "v1.32.3").kubelet("w3", "v1.32.3").pods("kube-system/agent-w1", crashing());
    let cluster =
        cluster.log("kube-system/agent-w1", "starting\nError: unknown flag: --old\nUsage:\n      --on-error string");
    cluster
        .has("system-pod-failing", Blocker)
        .says("unknown flag: --old")
        .says("Remove the flag")
        .says("only on v1.33.4");
    let [pod] = &cluster.diagnosis().failing_pods[..] else { panic!("one pod fails") };
    assert_eq!((pod.node.as_deref(), pod.failure.restarts), (Some("w1"), 9));
    // Its like run well on the same version.
    assert_eq!(
        agent().kubelet("w3", "v1.32.3").pods("kube-system/agent-w1", crashing()).diagnosis().failing_pods[0].only_on,
        None
    );
}

#[test]
fn the_telling_line_is_not_fooled_by_noise() {
    for (log, telling) in [
        ("Error: chart not found\n+ echo error\n+ exit", "Error: chart not found"),
        (
            "E0101 retrying\npanic: nil map\n\ngoroutine 1 [running]:\nmain.fail(err)\n\t/src/error.go:1",
            "panic: nil map",
        ),
        (
            "plugin/forward: not an IP address\n[WARNING] No files matching import glob pattern",
            "plugin/forward: not an IP address",
        ),
        ("level=fatal msg=\"no route\"\nlevel=info msg=\"error handler stopped\"", "level=fatal msg=\"no route\""),
        ("one\ntwo\n", "two"),
    ] {
        let lines: Vec<Text> = log.lines().map(Text::new).collect();
        assert_eq!(error_line(&lines).map(Text::as_str), Some(telling));
    }
}

#[test]
fn a_pull_failure_is_told_by_its_cause() {
    for (message, cause) in [
        ("rpc error: code = NotFound desc = registry.test/agent:1: not found", "does not exist"),
        ("401 Unauthorized", "refuses the login"),
        ("toomanyrequests: You have reached your pull rate limit", "rate limit"),
        ("dial tcp: lookup registry.test: no such host", "cannot reach"),
    ] {
        let cluster = agent().pods("kube-system/agent-w1", waiting("ImagePullBackOff", "Back-off pulling image"));
        let cluster = cluster.event("Pod", "kube-system/agent-w1", "Failed", message, 90).event(
            "Pod",
            "kube-system/agent-w1",
            "Failed",
            "Error: ImagePullBackOff",
            5,
        );
        cluster.has("system-image-pull", Blocker).says(cause).says(message);
    }
    agent().pods("kube-system/agent-w1", merged(waiting("ErrImagePull", "timeout"), created(5))).is_quiet();
    ClusterBuilder::new()
        .app("shop/web", &["w1"])
        .pods("shop/web-*", waiting("ImagePullBackOff", ""))
        .has("workload-failing", Info);
}

#[test]
fn the_config_can_add_system_namespaces() {
    let cluster = ClusterBuilder::new().app("edge/gateway", &["w1"]).pods("edge/*", crashing());
    cluster.is_quiet();
    cluster.configured("system-namespaces = ['edge']").has("system-pod-failing", Blocker);
}

#[test]
fn an_application_matters_when_the_upgrade_broke_it() {
    let cluster = ClusterBuilder::new().app("shop/web", &["w1", "w1", "w2"]).pods("shop/web-h-0", crashing());
    cluster
        .clone()
        .log("shop/web-h-0", "Unrecognized field \"emulationMajor\" (class VersionInfo)")
        .has("client-incompatible", Warning);
    cluster
        .clone()
        .log("shop/web-h-0", "no matches for kind \"CronJob\" in version \"batch/v1beta1\"")
        .has("client-incompatible", Warning);
    cluster.clone().kubelet("w2", "v1.32.3").is_quiet();
    cluster
        .kubelet("w2", "v1.32.3")
        .pods("shop/web-h-1", crashing())
        .has("fails-on-one-version", Warning)
        .says("v1.33.4");
    // A controller that probes for an optional CRD, and runs on.
    ClusterBuilder::new().app("shop/web", &["w1"]).log("shop/web-h-0", "no matches for kind \"Route\"").is_quiet();
}

#[test]
fn a_version_is_still_blamed_once_the_last_healthy_pod_has_left_the_old_one() {
    let status = |progress: &str, down_for| {
        let progressing = json!({"type": "Progressing", "status": "True", "reason": progress});
        json!({"status": {"conditions": [progressing, condition("Available", "False", down_for)]}})
    };
    let moved = ClusterBuilder::new()
        .kubelet("w3", "v1.32.3")
        .app("shop/web", &["w1", "w2"])
        .pods("shop/web-*", merged(crashing(), created(HOUR)))
        .set("ReplicaSet", "shop/web-h", owned_by("Deployment", "web"))
        .set("Deployment", "shop/web", status("NewReplicaSetAvailable", HOUR));
    moved.has("fails-on-one-version", Warning).says("v1.33.4");
    for simply_broken in [
        moved.clone().kubelet("w3", "v1.33.4"),
        moved.clone().set("ReplicaSet", "shop/web-h", created(HOUR)),
        moved.clone().set("Deployment", "shop/web", status("ProgressDeadlineExceeded", HOUR)),
        moved.clone().set("Deployment", "shop/web", status("NewReplicaSetAvailable", 2 * HOUR)),
        moved.pods("shop/web-h-0", json!({"status": {"conditions": [condition("Ready", "False", 60)]}})),
    ] {
        simply_broken.is_quiet();
    }
}

#[test]
fn a_critical_pod_that_fits_nowhere_is_given_time() {
    let pending = |message| {
        ClusterBuilder::new().app("kube-system/metrics", &["w1"]).pods("kube-system/metrics-*", unscheduled(message))
    };
    let full = pending("0/6 nodes are available: 6 Insufficient cpu.");
    full.has("system-pod-unschedulable", Blocker).says("room");
    full.clone().pods("kube-system/metrics-*", created(60)).is_quiet();
    full.pods("kube-system/metrics-*", created(300))
        .set("Deployment", "kube-system/cluster-autoscaler", json!({}))
        .is_quiet();
    pending("0/6 nodes are available: 1 node(s) were unschedulable.").in_progress("w1").lets_a_run_go_on();
}

#[test]
fn an_upgrade_pod_may_wait_for_the_servers_but_not_for_a_node() {
    let cluster = ClusterBuilder::new()
        .pod("up/apply", "w1")
        .pods("up/apply", merged(owned_by("Job", "apply"), labels(json!({"upgrade.cattle.io/plan": "agents"}))));
    let in_init = json!({"status": {"phase": "Pending", "conditions": [], "initContainerStatuses": [{"state": {"running": {}}}]}});
    cluster.clone().pods("up/apply", in_init).is_quiet();
    cluster
        .pods("up/apply", unscheduled("1 node(s) had untolerated taint"))
        .has("system-pod-unschedulable", Blocker)
        .says("tolerate");
}

#[test]
fn repeated_sandbox_failures_are_the_network_s_fault() {
    let stuck = |age| {
        let cluster = ClusterBuilder::new().app("shop/web", &["w1", "w1"]);
        ["shop/web-h-0", "shop/web-h-1"].iter().fold(cluster, |cluster, pod| {
            cluster.event("Pod", pod, "FailedCreatePodSandBox", "no IP addresses available", age)
        })
    };
    let pending = |cluster: ClusterBuilder| cluster.pods("shop/*", waiting("ContainerCreating", ""));
    pending(stuck(20)).has("pod-network-broken", Warning).names("w1").says("no IP addresses");
    stuck(20).is_quiet();
    pending(stuck(HOUR)).is_quiet();
    pending(stuck(20)).set("Node", "w1", created(45)).is_quiet();
    let plugin = pending(stuck(20)).daemon("kube-system/calico-node", &["w1"]).pods("kube-system/calico*", crashing());
    plugin.has("system-pod-failing", Blocker).says("calico-node").names("shop/web-h-1");
}

fn job(name: &str, failed: u32, age: i64) -> ClusterBuilder {
    let (key, pod) = (format!("kube-system/{name}"), format!("kube-system/{name}-a"));
    ClusterBuilder::new()
        .set("Job", &key, json!({"status": {"failed": failed, "startTime": ago(age)}}))
        .pod(&pod, "s1")
        .pods(&pod, merged(owned_by("Job", name), json!({"status": {"phase": "Failed"}})))
        .log(&pod, "Error: UPGRADE FAILED: timed out\n+ exit_on_error")
}

#[test]
fn an_addon_job_fails_only_if_it_keeps_failing() {
    job("helm-install-dns", 3, HOUR)
        .has("addon-job-failing", Blocker)
        .says("UPGRADE FAILED")
        .names("kube-system/helm-install-dns");
    job("rke-coredns-addon-deploy-job", 2, 30).has("addon-job-failing", Blocker);
    job("helm-install-traefik", 3, 50).pods("kube-system/helm*", merged(crashing(), json!({"status": {"phase": "Running", "containerStatuses": [{"restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}}))).is_quiet();
    job("helm-install-dns", 3, HOUR).set("Job", "kube-system/helm*", json!({"status": {"succeeded": 1}})).is_quiet();
    job("nightly-report", 9, HOUR).is_quiet();
}

#[test]
fn a_job_is_judged_by_its_pods_when_jobs_were_not_collected() {
    let cluster = job("helm-install-dns", 0, HOUR)
        .without("Job", "")
        .with(|snapshot| snapshot.set_state(Kind::Job, ReadState::NotCollected));
    cluster.pods("kube-system/helm*", crashing()).has("addon-job-failing", Blocker);
}

#[test]
fn a_pod_of_an_old_revision_is_found_by_the_highest_revision() {
    let revision = |cluster: ClusterBuilder, hash: &str, number: u32| {
        let patch = merged(owned_by("DaemonSet", "agent"), labels(json!({"controller-revision-hash": hash})));
        cluster.set(
            "ControllerRevision",
            &format!("kube-system/agent-{hash}"),
            merged(patch, json!({"revision": number})),
        )
    };
    let cluster = revision(revision(agent(), "a", 1), "b", 2)
        .pods("kube-system/agent-*", labels(json!({"controller-revision-hash": "a"})))
        .set("DaemonSet", "kube-system/agent", json!({"spec": {"template": image("agent", "registry.test/agent:2")}}));
    cluster.is_quiet();
    let on_delete =
        cluster.set("DaemonSet", "kube-system/agent", json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}));
    on_delete.has("daemonset-old-revision", Warning).says("agent:1").says("agent:2").says("3 pods");
    revision(on_delete, "a", 3).is_quiet();
}

#[test]
fn two_owners_of_one_component_must_share_a_node() {
    let both = |nodes| agent().daemon("agent-system/agent", nodes);
    both(&["w1"]).has("duplicate-component", Warning).names("kube-system/agent").names("agent-system/agent");
    both(&["w1"])
        .set("DaemonSet", "kube-system/agent", created(900 * HOUR))
        .has("duplicate-component", Warning)
        .says("-n kube-system delete daemonset/agent");
    both(&["s1"]).is_quiet();
    let port = |port: u16| json!({"spec": {"containers": [{"name": "agent", "image": "agent:1", "ports": [{"containerPort": port}]}]}});
    both(&["w1"]).pods("kube-system/agent-*", port(80)).pods("agent-system/*", port(8080)).is_quiet();
    agent().daemon("kube-system/agent-envoy", &["w1"]).is_quiet();
    let surge = agent().pod("kube-system/agent-new", "w1");
    surge
        .pods("kube-system/agent-new", merged(owned_by("DaemonSet", "agent"), json!({"spec": {"hostNetwork": true}})))
        .is_quiet();
}

#[test]
fn of_twins_the_one_that_fails_is_offered_first_and_deleting_the_other_says_what_is_left() {
    let twins =
        agent().daemon("agent-system/agent", &["w1", "w2"]).set("DaemonSet", "kube-system/agent", created(900 * HOUR));
    let twins = twins.without("Pod", "kube-system/agent-").daemon("kube-system/agent", &["w1", "w2"]);
    let finding = twins.pods("agent-system/*", crashing()).diagnosis().findings.remove(0);
    let [first, second] = &finding.remedies[..] else { panic!("{finding:?}") };
    assert_eq!(
        [&first.title, &second.title],
        ["Delete DaemonSet agent-system/agent", "Delete DaemonSet kube-system/agent"]
    );
    assert!(second.caution.contains("0 of 2 pods ready. This deletes the only one that works"), "{second:?}");
}

#[test]
fn tolerating_the_cordon_is_a_risk_for_pods_that_do_not_belong_there() {
    let everything = || json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    let cluster = ClusterBuilder::new().app("ops/operator", &["w1"]).pods("ops/*", everything());
    cluster.has("pod-tolerates-cordon", Info);
    cluster.clone().to("v1.34.3").has("pod-tolerates-cordon", Warning).names("ops/operator");
    cluster.cordoned("w1", 600).pods("ops/*", created(60)).has("pod-tolerates-cordon", Warning).says("came back");
    agent().pods("kube-system/*", everything()).to("v1.34.3").is_quiet();
    let no_execute = json!({"spec": {"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}});
    ClusterBuilder::new().app("ops/operator", &["w1"]).pods("ops/*", no_execute).to("v1.34.3").is_quiet();
}

#[test]
fn a_pod_is_orphaned_only_if_the_nodes_are_known() {
    let cluster = ClusterBuilder::new().app("kube-system/dns", &["gone"]);
    cluster.has("pod-on-missing-node", Warning).says("gone");
    cluster.clone().pods("kube-system/*", crashing()).has("pod-on-missing-node", Warning);
    cluster.clone().pods("kube-system/*", json!({"status": {"phase": "Succeeded"}})).is_quiet();
    cluster.without("Node", "").with(|snapshot| snapshot.set_state(Kind::Node, ReadState::NotCollected)).is_quiet();
}

#[test]
fn terminating_is_stuck_well_after_its_deadline() {
    let due = |age| {
        ClusterBuilder::new()
            .app("shop/db", &["w1"])
            .pods("shop/*", json!({"metadata": {"deletionTimestamp": ago(age)}}))
    };
    due(HOUR)
        .pods("shop/*", json!({"metadata": {"finalizers": ["a.test/hold"]}}))
        .has("pod-stuck-terminating", Warning)
        .says("a.test/hold");
    due(HOUR).down("w1").has("node-not-ready", Warning).names("shop/db-h-0");
    due(20).is_quiet();
    due(-HOUR).is_quiet();
}

#[test]
fn what_a_drain_would_lose_is_only_worth_knowing() {
    let scratch = || json!({"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}});
    ClusterBuilder::new()
        .app("shop/web", &["w1", "w2"])
        .pods("shop/*", scratch())
        .has("drain-loses-emptydir", Info)
        .says("shop/web loses");
    ClusterBuilder::new().pod("shop/bare", "w1").has("drain-loses-pod", Info);
    let spared = agent()
        .pods("kube-system/*", scratch())
        .pod("shop/done", "w1")
        .pods("shop/done", json!({"status": {"phase": "Succeeded"}}));
    assert!(!spared.diagnosis().findings.iter().any(|finding| finding.id.as_str().starts_with("drain-")));
}

#[test]
fn dns_on_one_node_warns_if_it_could_be_otherwise() {
    let dns = |nodes| {
        ClusterBuilder::new()
            .app("kube-system/coredns", nodes)
            .pods("kube-system/*", labels(json!({"k8s-app": "kube-dns"})))
    };
    dns(&["w1", "w1"]).has("critical-service-exposed", Warning).says("w1");
    dns(&["w1", "w1"]).lets_a_run_go_on();
    dns(&["w1", "w2"]).is_quiet();
    dns(&["w1"]).is_quiet();
    dns(&["w1", "w1"])
        .pods("kube-system/*", json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "w1"}}}))
        .is_quiet();
}

#[test]
fn old_pods_do_not_hide_a_rollout_that_cannot_start() {
    let set = |cluster: ClusterBuilder, name: &str, revision: &str, ready: u32| {
        let patch = json!({"metadata": {"annotations": {"deployment.kubernetes.io/revision": revision}},
            "spec": {"replicas": 1}, "status": {"readyReplicas": ready}});
        cluster.set("ReplicaSet", name, merged(owned_by("Deployment", "coredns"), patch))
    };
    let cluster = set(
        set(ClusterBuilder::new().app("kube-system/coredns", &["w1"]), "kube-system/coredns-old", "9", 1),
        "kube-system/coredns-h",
        "10",
        0,
    );
    cluster.clone().pods("kube-system/*", merged(waiting("ContainerCreating", ""), created(20))).is_quiet();
    let stuck = cluster.pods("kube-system/*", crashing()).log(
        "kube-system/coredns-h-0",
        "plugin/kubernetes: /etc/coredns/Corefile:6 - Error during parsing: unknown property 'upstream'",
    );
    stuck.has("rollout-stuck", Blocker).says("unknown property");
    let deployment = json!({"spec": {"template": image("coredns", "coredns:v1.8.4")}, "status": {"replicas": 2, "readyReplicas": 1}});
    let corefile = json!({"data": {"Corefile": ".:53 {\n kubernetes {\n upstream\n }\n}"}});
    let explained =
        stuck.set("Deployment", "kube-system/coredns", deployment).set("ConfigMap", "kube-system/coredns", corefile);
    explained.has("corefile-outdated", Blocker).says("`upstream`").names("kube-system/coredns-h-0");
}
