//! What a target refuses, and what moves along with it, as `check` finds it in a dump.

use serde_json::{Value, json};

use crate::bare_pod;
use crate::support::{Finished, Operator, objects};

struct Dump {
    version: &'static str,
    objects: Vec<Value>,
}

impl Dump {
    /// Three servers at 192.0.2.1 to 3, and a worker.
    fn of(version: &'static str) -> Self {
        let server = |n| {
            let address = json!({"status": {"addresses": [{"type": "InternalIP", "address": format!("192.0.2.{n}")}]}});
            objects::merged(objects::server(&format!("server-{n}"), version), address)
        };
        let objects = vec![server(1), server(2), server(3), objects::worker("worker-1", version)];
        Self { version, objects }.static_pods("kube-scheduler", version, &[])
    }

    /// With stacked etcd, and this ClusterConfiguration.
    fn kubeadm(version: &'static str, etcd: &str, config: &str) -> Self {
        let own = ["--experimental-initial-corrupt-check=true"];
        Self::of(version).static_pods("etcd", etcd, &own).config("kubeadm-config", "ClusterConfiguration", config)
    }

    fn with(mut self, object: Value) -> Self {
        self.objects.push(object);
        self
    }

    fn node(mut self, name: &str, patch: Value) -> Self {
        let node = self.objects.iter_mut().find(|object| object["metadata"]["name"] == name).unwrap();
        *node = objects::merged(node.take(), patch);
        self
    }

    fn static_pods(self, component: &str, tag: &str, flags: &[&str]) -> Self {
        ["server-1", "server-2", "server-3"].iter().fold(self, |dump, node| {
            let patch = json!({
                "metadata": {"namespace": "kube-system", "labels": {"component": component},
                             "ownerReferences": [{"kind": "Node", "name": node, "controller": true}]},
                "spec": {"containers": [{"name": component, "image": format!("{component}:{tag}"), "command": flags}]},
            });
            dump.with(objects::merged(bare_pod(&format!("{component}-{node}"), node), patch))
        })
    }

    fn config(self, name: &str, key: &str, text: &str) -> Self {
        let metadata = json!({"namespace": "kube-system", "name": name});
        self.with(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {key: text}}))
    }

    fn run(&self, arguments: &[&str]) -> Finished {
        let operator = Operator::new();
        operator.write("dump/objects.json", json!({"kind": "List", "items": self.objects}).to_string());
        operator.write("dump/version.json", json!({"gitVersion": self.version}).to_string());
        operator.run(&[arguments, &["--from", "dump"]].concat())
    }

    fn passes(&self, to: &str) -> Finished {
        self.run(&["check", "--to", to]).exits(0)
    }

    /// The one blocker has this id, and these words.
    #[track_caller]
    fn is_blocked(&self, to: &str, id: &str, words: &[&str]) {
        let report = self.run(&["check", "--to", to, "-o", "json"]).exits(1).json();
        let blockers =
            Vec::from_iter(report["findings"].as_array().unwrap().iter().filter(|it| it["severity"] == "blocker"));
        assert!(blockers.len() == 1 && blockers[0]["id"] == id, "{blockers:#?}");
        words.iter().for_each(|word| assert!(blockers[0].to_string().contains(word), "no {word} in {blockers:#?}"));
    }
}

fn pinned(tag: &str) -> String {
    format!("etcd:\n  local:\n    imageTag: {tag}\n")
}

#[test]
fn etcd_goes_to_a_new_minor_only_from_a_safe_patch_and_the_advice_leads_there() {
    const ID: &str = "etcd-upgrade-unsafe";
    let plain = Dump::kubeadm("v1.33.4", "3.5.21-0", "dns: {}");
    plain.is_blocked("v1.34.3", ID, &["3.5.21-0", "imageTag to 3.5.32-0", "remove imageTag"]);
    plain.is_blocked("v1.36.1", ID, &["to 1.35 at most"]);
    plain.passes("v1.33.9");
    Dump::kubeadm("v1.33.4", "3.5.21-0", &pinned("3.6.5-0")).is_blocked("v1.33.9", ID, &[]);

    // Each of the three steps passes, as does a pin that keeps etcd where it is.
    Dump::kubeadm("v1.33.4", "3.5.21-0", &pinned("3.5.32-0")).passes("v1.34.3");
    Dump::kubeadm("v1.33.4", "3.5.16-0", &pinned("3.5.16-0")).passes("v1.34.3");
    let raised = Dump::kubeadm("v1.34.3", "3.5.32-0", "dns: {}");
    raised.passes("v1.36.1");

    // The 3.6 that the first hop installs is too old for the last.
    raised.is_blocked("v1.37.0", ID, &["3.6.11", "imageTag to 3.6.16-0"]);
    Dump::kubeadm("v1.34.3", "3.5.32-0", &pinned("3.6.16-0")).passes("v1.37.0");
    Dump::kubeadm("v1.36.1", "3.6.16-0", "dns: {}").passes("v1.37.0");
    Dump::kubeadm("v1.35.2", "3.5.32-0", &pinned("3.5.32-0")).is_blocked("v1.36.1", ID, &["flags", "remove"]);
    Dump::kubeadm("v1.33.4", "latest", "dns: {}").run(&["check", "--to", "v1.34.3"]).exits(3).says(ID);
}

#[test]
fn a_locked_gate_is_refused_with_the_other_value_wherever_it_is_set() {
    let with_gate = |value: &str| {
        let base = |config: &str| Dump::kubeadm("v1.33.4", "3.5.32-0", config);
        let flag = format!("--feature-gates=SchedulerQueueingHints={value}");
        [
            base("dns: {}").static_pods("kube-controller-manager", "v1.33.4", &[&flag]),
            base(&format!(
                "scheduler: {{extraArgs: [{{name: feature-gates, value: SchedulerQueueingHints={value}}}]}}"
            )),
            base("dns: {}").config("kube-proxy", "config.conf", &format!("featureGates:\n  WinDSR: {value}\n")),
        ]
    };
    for (refused, taken) in with_gate("false").iter().zip(with_gate("true")) {
        refused.is_blocked("v1.34.3", "removed-flag", &["=false is locked to true in 1.34"]);
        refused.passes("v1.33.9");
        taken.passes("v1.34.3");
    }
}

#[test]
fn etcds_flags_matter_when_etcd_itself_moves() {
    let config =
        |more| format!("etcd: {{local: {{{more}extraArgs: {{experimental-compact-hash-check-enabled: 'true'}}}}}}");
    let words = ["--experimental-compact-hash-check-enabled"];
    Dump::kubeadm("v1.36.1", "3.6.16-0", &config("")).is_blocked("v1.37.0", "removed-flag", &words);
    Dump::kubeadm("v1.36.1", "3.6.16-0", &config("imageTag: 3.6.16-0, ")).passes("v1.37.0");
}

#[test]
fn what_a_node_of_rke2_or_k3s_passes_on_is_the_operators_own() {
    for (version, to, key) in [
        ("v1.26.15+rke2r1", "v1.27.16+rke2r2", "rke2.io/node-args"),
        ("v1.26.15+k3s1", "v1.27.16+k3s1", "k3s.io/node-args"),
    ] {
        let dump =
            || Dump::of(version).static_pods("kube-controller-manager", "v1.26.15", &["--pod-eviction-timeout=1m"]);
        let args = json!(["server", "--kube-controller-manager-arg", "pod-eviction-timeout=1m"]).to_string();
        let words = ["--pod-eviction-timeout", "kube-controller-manager-arg"];
        dump().node("server-1", json!({"metadata": {"annotations": {key: args}}})).is_blocked(
            to,
            "removed-flag",
            &words,
        );
        dump().passes(to);
    }
    let args = json!({"k3s.io/node-args": r#"["agent","--kubelet-arg","global-housekeeping-interval=1m"]"#});
    let dump = Dump::of("v1.36.1+k3s1").node("worker-1", json!({"metadata": {"annotations": args}}));
    dump.is_blocked("v1.37.0+k3s1", "removed-flag", &["--global-housekeeping-interval"]);
}

#[test]
fn a_volume_in_the_pod_itself_needs_its_plugin_too() {
    let with = |version, plugin: &str| {
        let volumes = json!({"spec": {"volumes": [{"name": "source", plugin: {}}]}});
        Dump::of(version).with(objects::merged(bare_pod("web", "worker-1"), volumes))
    };
    with("v1.32.3", "gitRepo").is_blocked("v1.33.4", "volume-plugin-removed", &["shop/web", "init container"]);
    with("v1.35.2", "gitRepo").is_blocked("v1.36.1", "volume-plugin-removed", &["From 1.36"]);
    with("v1.30.3", "cephfs").is_blocked("v1.31.4", "volume-plugin-removed", &["CSI"]);
    with("v1.31.4", "gitRepo").passes("v1.32.3").never_says("volume-plugin-removed");
}

#[test]
fn cri_o_is_not_left_behind_unnoticed() {
    let with = |version: &str| {
        let runtime = json!({"status": {"nodeInfo": {"containerRuntimeVersion": format!("cri-o://{version}")}}});
        Dump::of("v1.33.4").node("worker-1", runtime)
    };
    with("1.33.2").passes("v1.34.3").says("runtime-unsupported");
    with("1.31.5").is_blocked("v1.34.3", "runtime-unsupported", &["no further than 1.33"]);
    with("1.34.0").passes("v1.34.3").never_says("runtime-unsupported");
}

/// Each case was given to kubeadm 1.34.3, whose own CoreDNS is 1.12.1.
#[test]
fn what_kubeadm_cannot_migrate_of_coredns_is_known_beforehand() {
    let with = |tag: &str, plugin: &str| {
        let template = json!({"spec": {"containers": [{"name": "coredns", "image": format!("coredns:{tag}")}]}});
        let deployment = objects::with_pod(objects::deployment("kube-system", "coredns", 0), template);
        Dump::kubeadm("v1.33.4", "3.5.32-0", "dns: {}")
            .with(objects::merged(deployment, json!({"metadata": {"labels": {"k8s-app": "kube-dns"}}})))
            .config("coredns", "Corefile", &format!(".:53 {{\n errors\n {plugin}\n}}\n"))
    };
    let template = "template IN A {\n rcode NXDOMAIN\n }";
    with("v1.12.0", "cache 30 {\n disable success x\n }").passes("v1.34.3");
    with("v1.12.1", template).passes("v1.34.3");
    for (tag, plugin, words) in [
        ("v1.12.0", template, ["`template` in", "errors=CoreDNSUnsupportedPlugins"]),
        ("v1.12.0", "rewrite stop {\n name a b\n answer name b a\n }", ["`answer` of `rewrite`", "apply-args"]),
        ("v1.12.4", "loop", ["v1.12.4", "CoreDNSMigration"]),
        ("v1.11.2", "loop", ["v1.11.2", "CoreDNSMigration"]),
        ("v1.11.1-build.4", "loop", ["build.4", "CoreDNSMigration"]),
    ] {
        with(tag, plugin).is_blocked("v1.34.3", "coredns-migration", &words);
    }
}

#[test]
fn etcd_that_runs_as_a_service_on_the_nodes_has_its_quorum_guarded() {
    let servers = |hosts: &[&str]| Vec::from_iter(hosts.iter().map(|host| format!("https://{host}:2379"))).join(",");
    let by_flag = |hosts: &[&str]| {
        Dump::of("v1.33.4").static_pods("kube-apiserver", "v1.33.4", &[&format!("--etcd-servers={}", servers(hosts))])
    };
    let own = ["192.0.2.1", "192.0.2.2", "192.0.2.3"];
    let config = format!("etcd: {{external: {{endpoints: [{}]}}}}", servers(&own));
    let by_config = Dump::of("v1.33.4").config("kubeadm-config", "ClusterConfiguration", &config);
    let one_down = |dump: Dump| {
        let down = json!({"status": {"conditions": objects::node_conditions("Unknown")}});
        dump.node("server-2", down).run(&["check"])
    };
    for dump in [by_flag(&own), by_flag(&["127.0.0.1"]), by_flag(&["server-2", "192.0.2.3", "far"]), by_config] {
        dump.passes("v1.34.3").never_says("etcd-");
        one_down(dump).exits(1).says("etcd-quorum").says("2 of 3 members");
    }
    one_down(by_flag(&["192.0.2.7", "192.0.2.8", "192.0.2.9"])).says("node-not-ready").never_says("etcd-");
}

#[test]
fn a_label_does_not_hide_that_kubeadm_made_the_cluster() {
    for label in ["node-role.kubernetes.io/controlplane", "kubernetes.azure.com/role", "kops.k8s.io/instancegroup"] {
        let labelled = json!({"metadata": {"labels": {label: "true"}}});
        let dump = Dump::kubeadm("v1.33.4", "3.5.21-0", "dns: {}").node("server-1", labelled);
        dump.is_blocked("v1.34.3", "etcd-upgrade-unsafe", &[]);
    }
}

#[test]
fn a_local_etcd_that_shows_no_pod_is_no_pass() {
    let dump = Dump::of("v1.33.4").config("kubeadm-config", "ClusterConfiguration", "etcd: {local: {dataDir: /e}}");
    dump.run(&["check", "--to", "v1.34.3"]).exits(3).says("no control-plane node shows its pod");
}

#[test]
fn a_bound_volume_needs_its_plugin_though_no_pod_uses_it_now() {
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "pv"},
                        "spec": {"rbd": {}, "claimRef": {"namespace": "shop", "name": "data"}}});
    let claim = |of: &str| {
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": "shop", "name": "data"},
               "spec": {"volumeName": of}})
    };
    let dump = || Dump::of("v1.30.3").with(volume.clone());
    dump().with(claim("pv")).is_blocked("v1.31.4", "volume-plugin-removed", &["rbd", "no pod uses"]);
    dump().is_blocked("v1.31.4", "volume-plugin-removed", &["rbd"]);
    dump().with(claim("its-successor")).passes("v1.31.4");
}

#[test]
fn corednss_image_is_judged_without_its_corefile() {
    let configured = |image: &str, config: &str| {
        let template = json!({"spec": {"containers": [{"name": "dns", "image": image}]}});
        let deployment = objects::with_pod(objects::deployment("kube-system", "coredns", 0), template);
        Dump::kubeadm("v1.33.4", "3.5.32-0", config)
            .with(objects::merged(deployment, json!({"metadata": {"labels": {"k8s-app": "kube-dns"}}})))
    };
    let with = |image| configured(image, "dns: {}");
    with("coredns:v1.13.1").is_blocked("v1.34.3", "coredns-migration", &["v1.13.1", "image to v1.12.1"]);
    let pinned = configured("coredns:v1.13.1", "dns: {imageTag: v1.11.3}");
    pinned.is_blocked("v1.34.3", "coredns-migration", &["image to v1.11.3"]);
    with("coredns:v1.12.0").passes("v1.34.3");
    with("k8s-dns-kube-dns:1.23.1").passes("v1.34.3");
}

#[test]
fn a_snapshot_with_no_nodes_is_no_pass() {
    let operator = Operator::new();
    let index = json!({"kind": "UpkeelSnapshot", "schema": 1, "kinds": {"Node": {"state": "live"}}});
    operator.write("saved/snapshot.json", index.to_string());
    operator.write("saved/version.json", json!({"gitVersion": "v1.33.4"}).to_string());
    operator.run(&["check", "--from", "saved"]).exits(3).says("shows no nodes");
}

#[test]
fn a_proxy_with_etcds_label_is_no_member() {
    let proxy = json!({"metadata": {"namespace": "kube-system", "labels": {"k8s-app": "etcd"}},
                       "spec": {"containers": [{"name": "proxy", "image": "haproxy:3.0.5"}]}});
    for hosts in ["192.0.2.1, 192.0.2.2, 192.0.2.3", "192.0.2.7", "etcd.example"] {
        Dump::of("v1.33.4")
            .config("kubeadm-config", "ClusterConfiguration", &format!("etcd: {{external: {{endpoints: [{hosts}]}}}}"))
            .with(objects::merged(bare_pod("proxy", "server-1"), proxy.clone()))
            .passes("v1.34.3")
            .never_says("etcd-");
    }
    // Even a real one is not kubeadm's to upgrade.
    Dump::kubeadm("v1.33.4", "3.5.21-0", "etcd: {external: {endpoints: [192.0.2.7]}}").passes("v1.34.3");
}

#[test]
fn a_refused_setting_is_found_however_it_is_spelt() {
    let with = |version, flags: &[&str]| {
        Dump::kubeadm(version, "3.5.32-0", "dns: {}").static_pods("kube-apiserver", version, flags)
    };
    for (flags, word) in [
        (&["--feature-gates=kube:PodDisruptionConditions=true"][..], "PodDisruptionConditions"),
        (&["--feature-gates=A=true, PodDisruptionConditions=true"], "PodDisruptionConditions"),
        (&["--feature-gates", "A=true, NodeSwap = false"], "NodeSwap=false"),
        (&["sh", "-c", "exec kube-apiserver \\\n --feature-gates='A=true, NodeSwap=false'; true"], "NodeSwap=false"),
        (&["--runtime-config=api/all=true,networking.k8s.io/v1alpha1=true"], "networking.k8s.io/v1alpha1"),
        (&["--runtime-config=networking.k8s.io/v1alpha1/ipaddresses=false"], "networking.k8s.io/v1alpha1"),
    ] {
        with("v1.33.4", flags).is_blocked("v1.34.3", "removed-flag", &[word]);
    }
    with("v1.33.4", &["--runtime-config=networking.k8s.io/v1beta1=true"]).passes("v1.34.3");

    for passed in [
        &["--kube-controller-arg", "feature-gates=PodDisruptionConditions=true"][..],
        &["--kube-apiserver-arg", "feature-gates+=PodDisruptionConditions=true"],
        &["--kubelet-arg", "--feature-gates", "PodDisruptionConditions=true"],
    ] {
        let args = json!({"k3s.io/node-args": json!([&["server"], passed].concat()).to_string()});
        let dump = Dump::of("v1.33.4+k3s1").node("server-1", json!({"metadata": {"annotations": args}}));
        dump.is_blocked("v1.34.3+k3s1", "removed-flag", &["PodDisruptionConditions"]);
    }
}

#[test]
fn a_built_in_cloud_provider_must_be_left_before_it_goes() {
    let with = |version, flags: &[&str]| {
        Dump::kubeadm(version, "3.5.32-0", "dns: {}").static_pods("kube-controller-manager", version, flags)
    };
    with("v1.26.15", &["--cloud-provider=aws"]).is_blocked("v1.27.16", "removed-flag", &["=external"]);
    with("v1.28.15", &["--cloud-provider=gce"]).is_blocked("v1.29.4", "removed-flag", &["off by default"]);
    let kept_on = ["--cloud-provider=azure", "--feature-gates=DisableCloudProviders=false"];
    with("v1.28.15", &kept_on).passes("v1.29.4");
    with("v1.29.4", &kept_on).is_blocked("v1.30.3", "removed-flag", &["removed in 1.30"]);
    with("v1.30.3", &["--cloud-provider=external"]).passes("v1.31.4");
}

#[test]
fn the_gates_of_kubeadm_itself_and_of_its_kubelets_are_read() {
    let own = Dump::kubeadm("v1.32.3", "3.5.32-0", "featureGates: {EtcdLearnerMode: true}");
    own.passes("v1.33.4").says("no longer knows feature gate EtcdLearnerMode");
    let own = Dump::kubeadm("v1.23.5", "3.5.32-0", "featureGates: {IPv6DualStack: true}");
    own.is_blocked("v1.24.3", "removed-flag", &["IPv6DualStack"]);
    let kubelets = |gate: &str| {
        let config = format!("kind: KubeletConfiguration\nfeatureGates:\n  {gate}: true\n");
        Dump::kubeadm("v1.33.4", "3.5.32-0", "dns: {}").config("kubelet-config", "kubelet", &config)
    };
    kubelets("DevicePluginCDIDevices").is_blocked("v1.34.3", "removed-flag", &["configmap/kubelet-config"]);
    kubelets("NodeSwap").passes("v1.34.3");
}
