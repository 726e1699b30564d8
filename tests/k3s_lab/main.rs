//! The `k3s` and `rke2` drivers: the real binary, over real SSH, on the lab's nodes. `lab/k3s-tests` runs these.

#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "it uses a part; tests/control_plane finds what is dead")]
mod support;

#[allow(dead_code)]
#[path = "../control_plane/distributions/controller.rs"]
mod controller;
mod nodes;
mod restore;
mod settings;

use nodes::{Lab, NODES, on, set_up};
use support::{NEW, files_under, wait_until};

const K3S_OLD: &str = "v1.34.1+k3s1";
const K3S_NEW: &str = "v1.34.3+k3s2";
const RKE2_OLD: &str = "v1.33.10+rke2r1";
const RKE2_NEW: &str = "v1.34.3+rke2r1";
const UNITS: &str = "cat /etc/systemd/system/k3s* /run/stand-in.started-with";

fn k3s(etcd: bool) -> Lab {
    let lab = Lab::start([K3S_OLD; 2], etcd);
    let datastore = if etcd { "etcd" } else { "sqlite" };
    set_up("cp1", &format!("datastore /srv-k3s {datastore}"));
    set_up(
        "cp1",
        &format!("install_k3s {K3S_OLD} k3s /usr/local/bin server --data-dir /srv-k3s --token planted-secret"),
    );
    set_up("w1", &format!("install_k3s {K3S_OLD} k3s-edge /opt/bin agent"));
    publish(&format!("k3s {K3S_NEW}"));
    lab
}

fn publish(release: &str) {
    NODES.iter().for_each(|node| set_up(node, &format!("publish {release}")));
}

fn was_never_cordoned(lab: &Lab) -> bool {
    lab.cluster.api.cordoned().is_empty() && lab.cluster.kubelets.stepped().is_empty()
}

#[test]
fn k3s_is_upgraded_after_a_snapshot_and_its_units_stay_as_they_were() {
    let lab = k3s(true);
    let before = NODES.map(|node| on(node, UNITS));
    on("cp1", "touch /run/stand-in.tears-snapshots");
    lab.upgrade(K3S_NEW, &[]).exits(1).says("does not match its own checksum");
    assert!(was_never_cordoned(&lab));
    lab.abandon();

    on("cp1", "rm /run/stand-in.tears-snapshots");
    let done = lab.upgrade(K3S_NEW, &[]).exits(0).says("stand-in for k3s");
    done.says("snapshot: /srv-k3s/server/db/snapshots/upkeel-")
        .says("--cluster-reset-restore-path")
        .says("w1: | k3s has been downloaded already");
    assert_eq!(lab.versions(), [K3S_NEW; 2]);
    assert_eq!(NODES.map(|node| on(node, UNITS)), before);
    assert_eq!(on("cp1", "cat /var/lib/upkeel/snapshots/*/token | uniq"), "K10-the-token");
    assert_eq!(on("w1", "stat -c '%U %a' /opt/bin/k3s; ls /opt/bin"), "root 755\nk3s");
    assert_eq!(on("w1", "stat -c %h /opt/bin/k3s"), "1", "SELinux could label it by its other name");
}

#[test]
fn a_copy_of_a_busy_sqlite_datastore_opens_with_or_without_sqlite3() {
    for (tool, said) in [("true", "verified against the original"), ("cp /opt/sqlite3 /usr/bin", "verified by sqlite3")]
    {
        let lab = k3s(false);
        on("cp1", tool);
        lab.upgrade(K3S_NEW, &["--only", "control-plane"]).exits(0).says(said);
        let query = "'PRAGMA integrity_check; SELECT count(*) > 10 FROM kine'";
        assert_eq!(on("cp1", &format!("/opt/sqlite3 /var/lib/upkeel/snapshots/*/state.db {query}")), "ok\n1");
    }
}

#[test]
fn a_missing_release_a_bad_checksum_and_a_full_disk_are_found_before_any_cordon() {
    let lab = k3s(true);
    on("w1", "rm -r /var/www/v1*; mkdir -p /etc/rancher/k3s");
    on("w1", "printf 'kubelet-arg:\\n  - \"network-plugin=cni\"\\n' >/etc/rancher/k3s/config.yaml");
    lab.upgrade(K3S_NEW, &[]).exits(1).says("w1: cannot fetch").says("404").says("--network-plugin");
    on("w1", "rm /etc/rancher/k3s/config.yaml");

    publish(&format!("k3s {K3S_NEW}"));
    on("cp1", "echo tampered >>/var/www/v1*/k3s");
    lab.upgrade(K3S_NEW, &[]).exits(1).says("was published");
    assert!(was_never_cordoned(&lab));
    lab.abandon();

    publish(&format!("k3s {K3S_NEW}"));
    lab.upgrade(K3S_NEW, &["--only", "control-plane"]).exits(0);
    lab.abandon();
    on("w1", "cp /opt/bin/k3s /tmp && mount -t tmpfs -o size=1m none /opt/bin && cp /tmp/k3s /opt/bin");
    lab.upgrade(K3S_NEW, &[]).exits(1).says("Too little disk space");
    lab.upgrade(K3S_NEW, &["--waive", "node-disk-full"]).exits(1).says("cannot download k3s");
    assert_eq!(lab.cluster.api.cordoned(), [""; 0]);
    assert_eq!(on("w1", "cmp /tmp/k3s /opt/bin/k3s && find /opt/bin -type f"), "/opt/bin/k3s");
}

#[test]
fn a_restart_that_hangs_holds_at_its_deadline_and_is_rolled_back() {
    let lab = k3s(true);
    publish(&format!("k3s {K3S_NEW} hangs"));
    let held = lab.upgrade(K3S_NEW, &[]).exits(1).says("has not come up within 25 s");
    held.says("Waiting for API server to become available");
    assert_eq!(lab.cluster.api.cordoned(), ["cp1"]);

    on("cp1", "rm /run/stand-in.version");
    let mut run = lab.roll_back("cp1");
    run.wait_for(&format!("k3s is up, at {K3S_OLD}"));
    assert_eq!(on("cp1", "cat /run/stand-in.version"), K3S_OLD);
    assert_eq!(on("cp1", "stat -c %h /usr/local/bin/k3s"), "1", "SELinux could label it by its other name");
    run.wait_until("the uncordon", |_| lab.cluster.api.cordoned().is_empty());
    println!("{}", run.finish().output());
}

/// k3s-io/k3s#4644: after a patch upgrade the only server would not start, and only the old binary helped.
#[test]
fn the_only_server_that_will_not_start_is_rolled_back_with_the_api_down_and_then_upgraded() {
    let lab = k3s(true);
    publish(&format!("k3s {K3S_NEW} crashes"));
    let mut run = lab.operator.spawn(&["upgrade", "--to", K3S_NEW, "--yes", "--soak", "0s"]);
    run.wait_for("systemctl restart");
    lab.cluster.kill_api();
    run.finish().exits(1).says("keeps stopping").says("cannot unmarshal string into Go value");

    let mut run = lab.roll_back("cp1");
    run.wait_for(&format!("k3s is up, at {K3S_OLD}"));
    lab.cluster.start_api(NEW);
    run.wait_until("the uncordon", |_| lab.cluster.api.cordoned().is_empty());
    println!("{}", run.finish().output());
    lab.abandon();

    publish("k3s v1.34.3+k3s3");
    lab.upgrade("v1.34.3+k3s3", &[]).exits(0);
    assert_eq!(lab.versions(), ["v1.34.3+k3s3"; 2]);
}

#[test]
fn artifacts_reach_nodes_that_can_download_nothing_under_systemd_and_openrc() {
    let lab = Lab::start([K3S_OLD; 2], true);
    set_up("cp1", &format!("datastore /var/lib/rancher/k3s etcd; install_k3s {K3S_OLD} k3s /usr/local/bin server"));
    set_up("cp1", &format!("publish k3s {K3S_NEW}; systemctl stop releases"));
    set_up("w1", &format!("systemctl stop releases; install_k3s_under_openrc {K3S_OLD}"));
    let images = "/var/lib/rancher/k3s/agent/images/k3s-airgap-images-amd64.tar.zst";
    on("w1", &format!("mkdir -p $(dirname {images}) && echo old >{images}"));
    let directory = "$(touch ran) 'files'";
    for file in ["k3s", "k3s-airgap-images-amd64.tar.zst", "sha256sum-amd64.txt"] {
        lab.operator.write(&format!("{directory}/{file}"), on("cp1", &format!("cat /var/www/v1*/{file}")) + "\n");
    }

    lab.upgrade("v1.34.2+k3s1", &["--artifacts", directory])
        .exits(1)
        .says(&format!("k3s is {K3S_NEW}, not v1.34.2+k3s1"));
    assert!(was_never_cordoned(&lab));
    lab.abandon();
    lab.upgrade(K3S_NEW, &["--artifacts", directory]).exits(0).says("/etc/init.d/k3s-agent restart");
    assert_eq!(lab.versions(), [K3S_NEW; 2]);
    assert_eq!(on("w1", &format!("cat {images}")), format!("images of {K3S_NEW}"));
    assert_eq!(on("w1", "cat /run/stand-in.started-with"), "agent --node-label a=b https://cp1:6443");
}

#[test]
fn values_full_of_shell_syntax_reach_no_shell_as_code() {
    let lab = k3s(true);
    let hostile = "$(touch /run/stand-in.ran);`touch /run/stand-in.ran`'\"; touch /run/stand-in.ran #";
    let info = serde_json::json!({"status": {"nodeInfo": {"architecture": hostile}}});
    lab.cluster.api.patch("/api/v1/nodes/cp1/status", &info);
    lab.upgrade(K3S_NEW, &[]).exits(1).says("sha256sum-$(touch");
    lab.upgrade(K3S_NEW, &["--waive", "target-unavailable"]).exits(1).says("the preparation exited");
    assert_eq!(on("cp1", "ls /run/stand-in.ran 2>/dev/null || true"), "");
    assert!(!std::path::Path::new("/run/stand-in.ran").exists());
}

#[test]
fn a_sudo_password_is_asked_for_once_kept_nowhere_and_a_wrong_one_tried_on_one_node() {
    let lab = k3s(true);
    NODES.iter().for_each(|node| set_up(node, "add_careful_user"));
    lab.configure("ssh.user = 'careful'");
    let mut run = lab.operator.spawn(&["upgrade", "--to", K3S_NEW, "--yes", "--soak", "0s"]);
    run.wait_for("sudo password for cp1");
    run.send("mistyped\n");
    run.wait_for("refused that password");
    run.send("planted $ecret\n");
    run.finish().exits(0).never_says("planted");
    assert_eq!(lab.versions(), [K3S_NEW; 2]);

    let logged = NODES.map(|node| on(node, "cat /run/stand-in.sudo")).concat();
    assert_eq!(logged.matches("incorrect password").count(), 1, "{logged}");
    let on_nodes = NODES.map(|node| on(node, "find /var/lib/upkeel/tasks -type f -exec cat {} +")).concat();
    let here = files_under(lab.operator.home()).into_iter().flat_map(|(_, contents)| contents).collect::<Vec<_>>();
    assert!(![logged, on_nodes, String::from_utf8_lossy(&here).into()].concat().contains("planted $ecret"));
}

#[test]
fn rke2_is_upgraded_as_it_was_installed_from_the_tarball_or_from_rpms() {
    let lab = Lab::start([RKE2_OLD; 2], true);
    set_up("cp1", &format!("datastore /var/lib/rancher/rke2 etcd; install_rke2 {RKE2_OLD} server /opt/rke2"));
    set_up("cp1", &format!("publish rke2 {RKE2_NEW}"));
    set_up("w1", &format!("publish_rpms {RKE2_OLD}; install_rke2_rpms {RKE2_OLD}; publish_rpms v1.34.2+rke2r1"));
    lab.upgrade(RKE2_NEW, &[]).exits(1).says("no repository has rke2-agent-1.34.3~rke2r1");
    assert!(on("w1", "cat /etc/yum.repos.d/*").contains("/1.33/"));

    set_up("w1", &format!("publish_rpms {RKE2_NEW}"));
    lab.upgrade(RKE2_NEW, &[]).exits(0).says("stand-in for RKE2");
    assert_eq!(lab.versions(), [RKE2_NEW; 2]);
    assert_eq!(on("cp1", "cat /opt/rke2/bin/rke2-uninstall.sh"), format!("# removes /opt/rke2/bin/rke2 {RKE2_NEW}"));
    assert_eq!(on("cp1", "systemctl is-active rke2-agent || true"), "inactive");
    assert_eq!(on("w1", "rpm -q --qf '%{VERSION}' rke2-agent"), "1.34.3~rke2r1");
    assert_eq!(on("w1", "cat /run/stand-in.starts"), [RKE2_OLD, RKE2_NEW].join("\n"));
}

#[test]
fn with_only_yum_the_target_is_checked_and_the_repository_file_keeps_its_mode() {
    let lab = Lab::start([RKE2_NEW, RKE2_OLD], true);
    set_up(
        "w1",
        &format!("publish_rpms {RKE2_OLD}; install_rke2_rpms {RKE2_OLD}; publish_rpms {RKE2_NEW}; have_only_yum"),
    );
    let done = lab.upgrade(RKE2_NEW, &[]).exits(0);
    assert_eq!(on("w1", "cd /etc/yum.repos.d; stat -c %a *; grep -c /1.34/ *"), "600\n1");
    done.never_says("target-unchecked");

    let next = "v1.34.4+rke2r1";
    lab.upgrade(next, &[]).exits(1).says("no repository has rke2-agent-1.34.4~rke2r1");
}

#[test]
fn an_rpm_node_serves_again_when_its_packages_fail_and_holds_at_the_deadline_when_its_start_hangs() {
    let old = "v1.34.1+rke2r1";
    let lab = Lab::start([RKE2_NEW, old], true);
    set_up("w1", &format!("publish_rpms {old}; install_rke2_rpms {old}; publish_rpms {RKE2_NEW} hangs"));
    lab.configure("hooks.after-drain = {run = 'systemctl stop releases; rm -r /var/cache/dnf', on = 'node'}");
    lab.upgrade(RKE2_NEW, &[]).exits(1);
    wait_until("the old release", || on("w1", "systemctl is-active rke2-agent || true") == "active");
    lab.abandon();
    lab.cluster.api.patch("/api/v1/nodes/w1", &serde_json::json!({"spec": {"unschedulable": false}}));

    lab.configure("");
    on("w1", "systemd-run --unit=releases busybox httpd -f -p 127.0.0.1:8080 -h /var/www");
    lab.upgrade(RKE2_NEW, &[]).exits(1).says("rke2-agent has not come up within 25 s");
}

#[test]
fn an_rke2_agent_from_rpms_is_rolled_back_and_upgraded_again() {
    let old = "v1.34.1+rke2r1";
    let lab = Lab::start([RKE2_NEW, old], true);
    set_up("w1", &format!("publish_rpms {old}; install_rke2_rpms {old}; publish_rpms {RKE2_NEW}"));
    let fails = "[Service]\\nExecStartPre=/bin/sh -c \"/usr/bin/rke2 --version | grep -q 1.34.1\"\\nRestartSec=1s\\n";
    on("w1", &format!("mkdir /etc/systemd/system/rke2-agent.service.d && cd $_ && printf '{fails}' >x.conf"));
    lab.upgrade(RKE2_NEW, &[]).exits(1).says("rke2-agent has not come up");

    let mut run = lab.roll_back("w1");
    run.wait_for(&format!("rke2-agent is up, at {old}"));
    wait_until("the uncordon", || lab.cluster.api.cordoned().is_empty());
    run.finish();
    lab.abandon();

    on("w1", "rm -r /etc/systemd/system/rke2-agent.service.d && systemctl daemon-reload");
    lab.upgrade(RKE2_NEW, &[]).exits(0).says("reinstall");
    assert_eq!(lab.versions(), [RKE2_NEW; 2]);
}
