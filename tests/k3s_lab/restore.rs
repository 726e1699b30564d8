//! Snapshots, and the steps back to them, run as they are printed.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::controller::Controller;
use crate::nodes::{Lab, NODES, on, set_up, try_on, write};
use crate::support::{Cluster, NEW, text};
use crate::{K3S_NEW, K3S_OLD, RKE2_NEW, RKE2_OLD, k3s, publish};

/// Runs each printed step where it says. `other` is what `w1` is: a `server` or an `agent`.
fn follow(shown: &str, other: &str) {
    let (_, steps) = shown.split_once("To go back, do these as root").expect(shown);
    let steps = &steps[..steps.find("snapshot: ").unwrap()];
    let mut nodes: &[&str] = &[];
    for line in steps.lines().skip(1) {
        let Some((_, command)) = line.split_once("    ").filter(|_| !line.ends_with(':')) else {
            nodes = match line {
                _ if line.contains("On every node") => &NODES,
                _ if line.contains("On cp1") => &NODES[..1],
                _ if line.contains("On each") && line.contains(other) => &NODES[1..],
                _ => &[],
            };
            continue;
        };
        nodes.iter().for_each(|node| drop(on(node, command.trim())));
    }
}

#[test]
fn the_printed_steps_restore_a_server_that_joined_another_and_keeps_its_snapshots_in_a_bucket() {
    let lab = Lab::start([RKE2_OLD; 2], true);
    let joined = "{\n  \"server\": \"https://w1:9345\",\n  \"etcd-s3\": true,\n  \"etcd-snapshot-compress\": true\n}\n";
    write("cp1", "/etc/rancher/own.yaml.d/50-rancher.yaml", joined);
    for node in NODES {
        let start = "/usr/local/bin/rke2 server --data-dir /srv-k3s --config /etc/rancher/own.yaml";
        write(
            node,
            "/etc/systemd/system/rke2-server.service.d/own.conf",
            &format!("[Service]\nExecStart=\nExecStart={start}\n"),
        );
        set_up(node, &format!("datastore /srv-k3s etcd; install_rke2 {RKE2_OLD} server /usr/local"));
    }
    publish(&format!("rke2 {RKE2_NEW}"));
    let data = || on("cp1", "sha256sum /srv-k3s/server/db/etcd/member/db");
    let before = data();
    let done = lab.upgrade(RKE2_NEW, &[]).exits(0);
    on("cp1", "echo migrated >>/srv-k3s/server/db/etcd/member/db");

    follow(&done.stdout, "server");
    assert_eq!((data(), on("cp1", "cat /run/stand-in.restored-by")), (before, RKE2_OLD.into()));
    assert_eq!(NODES.map(|node| on(node, "cat /run/stand-in.version")), [RKE2_OLD; 2]);
    let address = text(&lab.cluster.api.node("cp1")["status"]["addresses"][0]["address"]).to_owned();
    assert_eq!(on("w1", "cat /run/stand-in.joined"), format!("https://{address}:9345"));
    assert_eq!(on("w1", "ls /etc/rancher/own.yaml.d"), "");
    assert_eq!(on("cp1", "grep -c cluster-reset /var/lib/upkeel/snapshots/*/restore.txt"), "1");
}

#[test]
fn the_printed_steps_restore_sqlite() {
    let lab = k3s(false);
    let done = lab.upgrade(K3S_NEW, &["--only", "control-plane"]).exits(0);
    on("cp1", "systemctl stop writer; /opt/sqlite3 /srv-k3s/server/db/state.db 'DROP TABLE kine'");
    // This agent's service and directory are its own, so the steps are not for it as they stand.
    follow(&done.stdout.replace("On every node", "On cp1"), "server");
    assert_eq!(on("cp1", "/opt/sqlite3 /srv-k3s/server/db/state.db 'SELECT count(*) > 10 FROM kine'"), "1");
    assert_eq!(on("cp1", "cat /run/stand-in.version"), K3S_OLD);
}

#[test]
fn a_server_on_another_port_is_asked_there_for_its_snapshot() {
    let lab = Lab::start([K3S_OLD, K3S_NEW], true);
    let install = format!("install_k3s {K3S_OLD} k3s /usr/local/bin server --https-listen-port 7443");
    set_up("cp1", &format!("datastore /var/lib/rancher/k3s etcd; {install}; publish k3s {K3S_NEW}"));
    lab.upgrade(K3S_NEW, &[]).exits(0).says("snapshot: /var/lib/rancher/k3s/server/db/snapshots/upkeel-");
}

#[test]
fn a_datastore_that_only_the_services_environment_names_blocks_until_it_is_waived() {
    let lab = k3s(false);
    write("cp1", "/etc/rancher/own.env", "K3S_DATASTORE_ENDPOINT=postgres://k3s:planted-secret@db/k3s\n");
    write("cp1", "/etc/systemd/system/k3s.service.d/own.conf", "[Service]\nEnvironmentFile=/etc/rancher/own.env\n");
    on("cp1", "systemctl daemon-reload");
    let only = ["--only", "control-plane"];
    lab.upgrade(K3S_NEW, &only).exits(1).says("blocker no-snapshot").says("pg_dump");
    lab.upgrade(K3S_NEW, &[&only[..], &["--waive", "no-snapshot"]].concat()).exits(0).says("no snapshot was taken");
}

#[test]
fn a_plan_takes_a_snapshot_whose_steps_restore_it() {
    let lab = Lab::on(Cluster::at(NEW).controllers().start(), [K3S_OLD; 2], true);
    set_up(
        "cp1",
        &format!("datastore /srv-k3s etcd; install_k3s {K3S_OLD} k3s /usr/local/bin server --data-dir /srv-k3s"),
    );
    let mut controller = Controller::install(&lab.cluster, "system-upgrade");
    controller.shell = |node, script| try_on(node, "sh", script);
    let going = AtomicBool::new(true);
    let done = std::thread::scope(|scope| {
        scope.spawn(|| {
            while going.load(Ordering::Relaxed) {
                controller.act();
                std::thread::sleep(std::time::Duration::from_millis(150));
            }
        });
        let done = lab.operator.run(&["upgrade", "--to", K3S_NEW, "--yes", "--soak", "0s", "--only", "control-plane"]);
        going.store(false, Ordering::Relaxed);
        done
    });
    let done = done.exits(0).says("snapshot: /srv-k3s/server/db/snapshots/upkeel-");
    // What the upgrade image does to the node.
    set_up("cp1", &format!("program k3s {K3S_NEW} works /usr/local/bin/k3s; systemctl restart k3s"));
    follow(&done.stdout.replace("On every node", "On cp1"), "no other");
    assert_eq!(on("cp1", "cat /run/stand-in.restored-by /run/stand-in.version | uniq"), K3S_OLD);
}
