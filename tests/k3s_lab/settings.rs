//! What the preflight finds in a node's own files, for the first hop and for those after it.

use serde_json::json;

use crate::nodes::{Lab, on, set_up, write};
use crate::support::objects;
use crate::{K3S_NEW, RKE2_NEW, k3s, publish, was_never_cordoned};

#[test]
fn a_setting_that_the_target_refuses_is_found_wherever_it_is_in_force() {
    let lab = k3s(true);
    let config = "/etc/rancher/k3s/config.yaml";
    write("cp1", config, "kube-scheduler-arg: [algorithm-provider=x]\nkube-apiserver-arg:\n- insecure-port=0\n");
    let rancher =
        json!({"kube-scheduler-arg": ["v=2"], "kube-apiserver-arg+": ["enable-admission-plugins=PodSecurityPolicy"]});
    write("cp1", &format!("{config}.d/50-rancher.yaml"), &format!("{rancher:#}"));
    let unit = "[Service]\nEnvironment=\"MORE=--kube-controller-manager-arg=pod-eviction-timeout=1m\"\nExecStart=\n\
                ExecStart=/usr/local/bin/k3s server --data-dir /srv-k3s $MORE --no-deploy traefik --token planted-secret\n";
    write("cp1", "/etc/systemd/system/k3s.service.d/own.conf", unit);
    write(
        "w1",
        config,
        "kube-proxy-arg: udp-timeout=1s\nkube-apiserver-arg: port=0\nkubelet-arg: config=/etc/rancher/kubelet.yaml\n",
    );
    write("w1", "/etc/rancher/kubelet.yaml", "featureGates:\n  NodeSwap: false\n");
    on("cp1", "systemctl daemon-reload");

    let refused = lab.upgrade(K3S_NEW, &[]).exits(1).says(&format!("Remove --insecure-port from {config}."));
    (refused.says(&format!("PodSecurityPolicy from {config}.d/50-rancher.yaml")))
        .says("Remove --pod-eviction-timeout from the k3s service")
        .says("--udp-timeout")
        .says("Rename it to disable")
        .says("NodeSwap=false from /etc/rancher/kubelet.yaml")
        .never_says("--algorithm-provider")
        .never_says("with --port");
    assert!(was_never_cordoned(&lab));
}

#[test]
fn a_later_hop_that_cannot_be_had_or_refuses_the_profile_is_known_before_the_first() {
    let (old, stone) = ("v1.33.1+rke2r1", "v1.33.10+rke2r3");
    let lab = Lab::start([old; 2], true);
    set_up("cp1", &format!("datastore /var/lib/rancher/rke2 etcd; install_rke2 {old} server /usr/local"));
    set_up("w1", &format!("install_rke2 {old} agent /usr/local"));
    publish(&format!("rke2 {stone}"));
    // The first hop passes this agent by.
    write("w1", "/etc/rancher/rke2/config.yaml", "profile: cis-1.23\n");
    let refused = lab.upgrade(RKE2_NEW, &[]).exits(1);
    assert!(was_never_cordoned(&lab));
    refused.says(&format!("Nodes cannot get rke2 {RKE2_NEW}")).says("with the profile cis-1.23").says("`profile: cis`");

    let directory = format!("releases/{stone}");
    for place in [&directory, "releases"] {
        lab.operator.write(&format!("{place}/rke2.linux-amd64.tar.gz"), "");
        lab.operator.write(
            &format!("{place}/sha256sum-amd64.txt"),
            on("w1", "sha256sum </dev/null | sed s/-/rke2.linux-amd64.tar.gz/"),
        );
    }
    lab.upgrade(RKE2_NEW, &["--artifacts", "releases"]).exits(1).says(&format!("there is no directory {RKE2_NEW}"));
}

#[test]
fn rke2_1_36_in_an_air_gap_needs_the_archive_of_ingress_nginx() {
    let (old, to) = ("v1.35.7+rke2r1", "v1.36.3+rke2r1");
    let lab = Lab::start([old; 2], true);
    set_up("cp1", &format!("datastore /var/lib/rancher/rke2 etcd; install_rke2 {old} server /usr/local"));
    set_up("w1", &format!("install_rke2 {old} agent /usr/local"));
    write("w1", "/var/lib/rancher/rke2/agent/images/rke2-images.linux-amd64.tar.zst", "old");
    lab.cluster.api.create(&objects::daemon_set("kube-system", "rke2-ingress-nginx-controller"));
    let (empty, mut sums) = (on("w1", "sha256sum </dev/null | cut -c -64"), String::new());
    let mut bring = |file: &str| {
        sums += &format!("{empty}  {file}\n");
        lab.operator.write(&format!("releases/{file}"), "");
        lab.operator.write("releases/sha256sum-amd64.txt", &sums);
    };
    bring("rke2.linux-amd64.tar.gz");
    bring("rke2-images.linux-amd64.tar.zst");
    let upgrade = || lab.upgrade(to, &["--artifacts", "releases"]).exits(1);
    upgrade().says("blocker images-missing").says("w1: no archive has the ingress-nginx images");
    bring("rke2-images-ingress-nginx.linux-amd64.tar.zst");
    upgrade().never_says("images-missing");
}
