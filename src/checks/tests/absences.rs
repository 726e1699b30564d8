//! What is not there: pods that were never made, nodes that never came back, answers and kubeadm's state.

use super::builder::*;

const WORKERS: [&str; 3] = ["w1", "w2", "w3"];

#[test]
fn a_controller_that_is_short_quotes_what_refuses_it() {
    let why = r#"pods "db-1" is forbidden: violates the house rules"#;
    let controllers = [
        ("ReplicaSet", json!({"spec": {"replicas": 2}})),
        ("StatefulSet", json!({"spec": {"replicas": 2}})),
        ("DaemonSet", json!({"status": {"desiredNumberScheduled": 3}})),
        ("Job", json!({})),
    ];
    for (kind, wanting) in controllers {
        let short = ClusterBuilder::new().set(kind, "shop/db", wanting);
        short.is_quiet();
        short.clone().event(kind, "shop/db", "FailedCreate", why, 2 * HOUR).is_quiet();
        short.event(kind, "shop/db", "FailedCreate", why, 60).has("pods-missing", Warning).names("shop/db").says(why);
    }
    let recovered = json!({"spec": {"replicas": 2}, "status": {"replicas": 2}});
    let cluster = ClusterBuilder::new().set("StatefulSet", "shop/db", recovered);
    cluster.event("StatefulSet", "shop/db", "FailedCreate", why, 60).is_quiet();
}

#[test]
fn a_node_must_have_the_static_pods_of_its_peers_once_it_has_settled() {
    let lacking = ClusterBuilder::kubeadm("v1.33.4").without("Pod", "kube-system/kube-scheduler-s2");
    lacking.has("node-lacks-pod", Warning).names("s2").says("kube-scheduler");
    lacking.clone().set("Node", "s2", json!({"status": {"conditions": [condition("Ready", "True", 30)]}})).is_quiet();
    lacking.in_progress("s2").lacks("node-lacks-pod");
}

#[test]
fn a_node_without_the_network_of_its_peers_is_told_why() {
    let flannel = |nodes: &[&str]| {
        let cluster = ClusterBuilder::new().daemon("kube-system/kube-flannel", nodes);
        cluster.pods("kube-system/*", image("flannel", "flannel/flannel:v0.27.3"))
    };
    flannel(&WORKERS).is_quiet();
    let taint = json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}});
    flannel(&["w1", "w2"]).set("Node", "w3", taint).has("node-lacks-pod", Warning).names("w3").says("taint gpu");
    let cilium = image("cilium", "cilium/cilium:v1.18.1");
    flannel(&["w1", "w2"]).daemon("net/cilium", &["w3"]).pods("net/*", cilium).is_quiet();
    flannel(&WORKERS).daemon("kube-system/sriov-cni", &["w1", "w2"]).is_quiet();
    let windows = json!({"status": {"nodeInfo": {"operatingSystem": "windows"}}});
    flannel(&["w1", "w2"]).set("Node", "w3", windows).is_quiet();
}

#[test]
fn any_daemon_that_went_with_the_upgrade_is_missed() {
    let selecting = |label: &str| {
        let agent = ClusterBuilder::new().daemon("shop/agent", &["w1", "w2"]);
        agent.pods("shop/*", json!({"spec": {"nodeSelector": {label: "true"}}}))
    };
    let half_way = |label| selecting(label).kubelet("w1", "v1.32.3").kubelet("w2", "v1.32.3");
    let fading = "beta.kubernetes.io/fluentd-ds-ready";
    selecting(fading).is_quiet();
    half_way(fading).has("node-lacks-pod", Warning).says(fading);
    half_way("nvidia.com/gpu.present").is_quiet();
}

#[test]
fn an_older_copy_counts_only_on_a_node_that_has_had_its_turn() {
    let behind =
        ClusterBuilder::kubeadm("v1.33.4").pods("kube-system/etcd-s3", image("etcd", "registry.test/etcd:3.5.16-0"));
    behind.has("node-runs-older-copy", Warning).names("s3").says("3.5.16");
    behind.kubelet("s3", "v1.32.3").lacks("node-runs-older-copy");
}

#[test]
fn a_daemon_sets_rollout_has_stopped_once_it_has_long_made_no_pod() {
    let rolling = ClusterBuilder::new()
        .daemon("kube-system/agent", &WORKERS)
        .set(
            "DaemonSet",
            "kube-system/agent",
            json!({"status": {"desiredNumberScheduled": 3, "updatedNumberScheduled": 2}}),
        )
        .pods("kube-system/agent-w3", image("agent", "registry.test/agent:0"));
    rolling.has("node-runs-older-copy", Warning).says("Left behind: w3");
    rolling.pods("kube-system/agent-w2", created(60)).is_quiet();
}

#[test]
fn a_silent_node_may_have_come_back_under_another_name_or_not_at_all() {
    let machine = |id: &str| json!({"spec": {"providerID": id}, "status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.7"}]}});
    let gone = ClusterBuilder::new().down("w1").set("Node", "w1", machine("cloud://a"));
    gone.has("node-not-ready", Warning).says("has not come back");
    let beside = |id| {
        gone.clone().node("w1.shop.test", "v1.33.4").set("Node", "w1.shop.test", merged(machine(id), created(HOUR)))
    };
    beside("cloud://a").has("node-renamed", Warning).says("w1 has come back as w1.shop.test");
    // A cloud gives a dead machine's address to the next one.
    gone.node("w4", "v1.33.4").set("Node", "w4", merged(machine("cloud://b"), created(HOUR))).lacks("node-renamed");
}

#[test]
fn a_request_that_nobody_answers_is_as_grave_as_whoever_waits() {
    let request = |user: &str, signer: &str, conditions: Value| {
        let spec = json!({"username": user, "signerName": format!("kubernetes.io/{signer}")});
        ClusterBuilder::new().set(
            "CertificateSigningRequest",
            "csr-1",
            json!({"spec": spec, "status": {"conditions": conditions}}),
        )
    };
    let client = "kube-apiserver-client-kubelet";
    request("system:node:w1", client, json!([])).has("kubelet-csr-pending", Warning).says("client certificate");
    request("system:node:gone", client, json!([])).is_quiet();
    request("system:bootstrap:abcdef", client, json!([])).has("csr-unanswered", Warning).says("join");
    let denied = json!([{"type": "Denied", "reason": "Policy", "message": "unknown address"}]);
    request("system:node:w1", "kubelet-serving", denied.clone())
        .has("kubelet-csr-pending", Warning)
        .says("unknown address");
    request("someone", "kube-apiserver-client", json!([])).has("csr-unanswered", Info);
    request("someone", "kube-apiserver-client", denied).lacks("csr-unanswered");
}

fn stored(version: &str, config: &str) -> ClusterBuilder {
    let data = json!({"data": {"ClusterConfiguration": config}});
    ClusterBuilder::kubeadm(version).set("ConfigMap", "kube-system/kubeadm-config", data)
}

#[test]
fn kubeadm_needs_its_config_maps() {
    for name in ["kubeadm-config", "kubelet-config"] {
        let socket = json!({"metadata": {"annotations": {"kubeadm.alpha.kubernetes.io/cri-socket": "/run/a.sock"}}});
        let cluster = ClusterBuilder::kubeadm("v1.32.3")
            .set("Node", "*", socket)
            .without("ConfigMap", &format!("kube-system/{name}"));
        cluster.has("kubeadm-state", Info);
        cluster.to("v1.33.4").has("kubeadm-state", Warning).says(name);
    }
    ClusterBuilder::kubeadm("v1.22.4").without("ConfigMap", "kube-system/kubelet-config").to("v1.23.5").is_quiet();
    ClusterBuilder::k3s("v1.32.3+k3s1").to("v1.33.4+k3s1").lacks("kubeadm-state");
}

#[test]
fn what_kubeadm_has_stored_must_fit_the_cluster_and_the_next_kubeadm() {
    stored("v1.33.4", "kubernetesVersion: v1.31.2").has("kubeadm-state", Warning).says("says v1.31.2");
    stored("v1.33.4", "kubernetesVersion: v1.33.1").is_quiet();
    let old_format = |version| stored(version, "apiVersion: kubeadm.k8s.io/v1beta2");
    old_format("v1.26.4").to("v1.27.3").has("kubeadm-state", Warning).says("a kubeadm from before 1.27");
    old_format("v1.25.3").to("v1.27.3").lacks("kubeadm-state");
}

#[test]
fn a_flag_that_is_only_in_a_manifest_is_lost_with_the_upgrade() {
    let with_flag = |config| {
        let command = ["kube-apiserver", "--secure-port=6443", "--oidc-client-id=shop"];
        let container = json!({"name": "kube-apiserver", "image": "kube-apiserver:v1.32.3", "command": command});
        stored("v1.32.3", config)
            .pods("kube-system/kube-apiserver-*", json!({"spec": {"containers": [container]}}))
            .to("v1.33.4")
    };
    with_flag("apiServer: {}").has("kubeadm-state", Warning).says("--oidc-client-id").never_says("secure-port");
    let issuing = |config, issuers: &[&str]| {
        let args = Vec::from_iter(issuers.iter().map(|issuer| format!("--service-account-issuer={issuer}")));
        let container = json!({"name": "kube-apiserver", "image": "kube-apiserver:v1.32.3", "args": args});
        with_flag(config).pods("kube-system/kube-apiserver-*", json!({"spec": {"containers": [container]}}))
    };
    let both =
        "apiServer: {extraArgs: [{name: service-account-issuer, value: a}, {name: service-account-issuer, value: b}]}";
    issuing(both, &["a", "b"]).is_quiet();
    issuing("apiServer: {}", &["https://kubernetes.default.svc.cluster.local"]).is_quiet();
    issuing("apiServer: {}", &["https://id.test"]).has("kubeadm-state", Warning).says("https://id.test");
    with_flag("apiServer: {extraArgs: {oidc-client-id: shop}}").is_quiet();
    with_flag("apiServer: {extraArgs: [{name: oidc-client-id, value: shop}]}").is_quiet();
}

#[test]
fn a_nodes_socket_and_role_must_be_what_it_runs() {
    let socket = |path: Value| json!({"metadata": {"annotations": {"kubeadm.alpha.kubernetes.io/cri-socket": path}}});
    let runtime = json!({"status": {"nodeInfo": {"containerRuntimeVersion": "containerd://1.7.27"}}});
    let cluster = |version| {
        ClusterBuilder::kubeadm(version).set(
            "Node",
            "*",
            merged(socket(json!("unix:///run/containerd/containerd.sock")), runtime.clone()),
        )
    };
    cluster("v1.33.4").is_quiet();
    cluster("v1.33.4")
        .set("Node", "w1", socket(json!("/var/run/crio/crio.sock")))
        .has("kubeadm-state", Warning)
        .names("w1");
    cluster("v1.33.4").set("Node", "s2", socket(Value::Null)).has("kubeadm-state", Warning).names("s2");
    cluster("v1.34.3").set("Node", "s2", socket(Value::Null)).is_quiet();
    cluster("v1.33.4")
        .without("Pod", "kube-system/etcd")
        .set("Node", "s2", labels(json!({CONTROL_PLANE: null})))
        .has("kubeadm-state", Warning)
        .says("labelled as a worker");
}

#[test]
fn api_servers_must_accept_each_others_tokens() {
    let issuers = |cluster: ClusterBuilder, pods: &str, values: &[&str]| {
        let flags = Vec::from_iter(values.iter().map(|value| format!("--service-account-issuer={value}")));
        let container = json!({"name": "kube-apiserver", "image": "kube-apiserver:v1.33.4", "args": flags});
        cluster.pods(&format!("kube-system/kube-apiserver-{pods}"), json!({"spec": {"containers": [container]}}))
    };
    let cluster = |others: &[&str], first: &[&str]| {
        issuers(issuers(ClusterBuilder::kubeadm("v1.33.4"), "*", others), "s1", first)
    };
    cluster(&["old"], &["new"]).has("api-servers-disagree", Warning).names("s1").says("Unauthorized");
    cluster(&["old"], &["new", "old"]).has("api-servers-disagree", Warning);
    cluster(&["old"], &["old", "new"]).is_quiet();
    cluster(&["old", "new"], &["new", "old"]).is_quiet();
}

#[test]
fn etcd_needs_no_pod_network_and_a_removed_member_is_not_awaited() {
    let unready = |message: &str| {
        let ready = merged(condition("Ready", "False", HOUR), json!({"message": message}));
        ClusterBuilder::kubeadm("v1.33.4").set("Node", "s2", json!({"status": {"conditions": [ready]}}))
    };
    let has = |cluster: ClusterBuilder, id: &str| cluster.diagnosis().faults.iter().any(|fault| fault.key.id == id);
    let no_network = "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady";
    assert!(!has(unready(no_network), "etcd-quorum") && has(unready(no_network), "pod-network-broken"));
    assert!(has(unready("PLEG is not healthy"), "etcd-quorum"));
    assert!(has(unready(&format!("[PLEG is not healthy, {no_network}]")), "etcd-quorum"));
    let out = json!({"type": "EtcdIsVoter", "status": "False", "reason": "NotAMember"});
    ClusterBuilder::k3s("v1.33.4+k3s1")
        .set("Node", "s2", json!({"status": {"conditions": [condition("Ready", "True", HOUR), out]}}))
        .has("etcd-quorum", Blocker)
        .says("is no member")
        .says("If it was removed");
}
