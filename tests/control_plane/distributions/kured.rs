//! The real kured beside a run, on nodes that all want a reboot.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use super::upgrade;
use crate::support::objects::{self, with_pod};
use crate::support::{Cluster, NEW, Process, path_of, real_program, wait_until};

const VARIABLE: &str = "UPKEEL_TEST_KURED";
const NODES: [&str; 3] = ["worker-1", "worker-2", "worker-3"];

/// kured logs in only as a pod does, and reboots through nsenter. So it gets mounts of its own, in which a reboot is a
/// line in the file of the stand-in kubelets.
const AS_IN_A_POD: &str = r#"
    mount --bind "$0/nsenter" /usr/bin/nsenter
    mount -t tmpfs tmpfs /var/run
    mkdir -p /var/run/secrets/kubernetes.io/serviceaccount
    cp "$0/ca.crt" /var/run/secrets/kubernetes.io/serviceaccount/
    printf controllers-token >/var/run/secrets/kubernetes.io/serviceaccount/token
    exec "$@"
"#;

struct Kured<'a> {
    cluster: &'a Cluster,
    program: &'a Path,
    flags: Vec<String>,
    daemon_set: Value,
}

impl<'a> Kured<'a> {
    fn install(cluster: &'a Cluster, program: &'a Path, flags: &[&str]) -> Self {
        let container = json!({"name": "kured", "image": "localhost/kubereboot/kured:1.23.0", "args": flags});
        let daemon_set =
            with_pod(objects::daemon_set("kube-system", "kured"), json!({"spec": {"containers": [container]}}));
        cluster.deploy(&daemon_set);
        let nsenter = cluster.directory().join("nsenter");
        let reboot = format!(r#"echo "$KURED_NODE_ID reboot" >>'{}'"#, cluster.kubelets.steps_file().display());
        std::fs::write(&nsenter, format!("#!/bin/sh\n{reboot}\n")).unwrap();
        std::fs::set_permissions(&nsenter, std::fs::Permissions::from_mode(0o755)).unwrap();
        Self { cluster, program, flags: flags.iter().map(|flag| (*flag).to_owned()).collect(), daemon_set }
    }

    fn start(&self, node: &str) -> Process {
        let directory = self.cluster.directory();
        let mut command = std::process::Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-ec", AS_IN_A_POD]).arg(directory).arg(self.program);
        command.args(["--period=1s", "--metrics-host=127.0.0.1", "--metrics-port=0"]).args(&self.flags);
        command.arg("--reboot-sentinel").arg(directory.join(node));
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("KURED_NODE_ID", node);
        command
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", self.cluster.port().to_string());
        self.cluster.beside(&format!("kured-{node}"), &mut command)
    }

    /// It waits up to 90 s before its first look.
    fn start_everywhere(&self) -> Vec<Process> {
        let processes = NODES.iter().map(|node| self.start(node)).collect();
        NODES.iter().for_each(|node| self.await_words(node, "Reboot not required"));
        processes
    }

    fn ask_for_reboot(&self, node: &str) {
        std::fs::write(self.cluster.directory().join(node), "").unwrap();
    }

    #[track_caller]
    fn await_words(&self, node: &str, words: &str) {
        wait_until(words, || self.cluster.log_of(&format!("kured-{node}")).contains(words));
    }

    fn annotations(&self) -> Value {
        self.cluster.api.get(&path_of(&self.daemon_set))["metadata"]["annotations"].clone()
    }
}

fn no_node_is_rebooted_until_the_run_has_ended(flags: &[&str]) {
    let Some(program) = real_program(VARIABLE, "is SKIPPED") else { return };
    let cluster = Cluster::upgradable(0, 3);
    let kured = Kured::install(&cluster, &program, flags);
    cluster.deploy(&objects::deployment("shop", "web", 3));
    let _running = kured.start_everywhere();
    let (observer, operator) = (cluster.observe(), cluster.operator());

    let mut run = operator.spawn(&upgrade(NEW, &["--command", &cluster.kubelets.upgrade_command()]));
    run.wait_for(": cordon");
    NODES.iter().for_each(|node| kured.ask_for_reboot(node));
    NODES.iter().for_each(|node| kured.await_words(node, "Reboot required"));
    run.wait_until("the last node's step", |_| cluster.kubelets.stepped().len() >= 3);
    assert_eq!((cluster.kubelets.stepped(), observer.most_cordoned().len()), (NODES.map(String::from).to_vec(), 1));
    run.finish().exits(0).never_says("taken out of service");

    wait_until("kured to go on", || cluster.kubelets.stepped().len() > 3);
    assert!(!kured.annotations().to_string().contains("upkeel"), "{}", kured.annotations());
}

#[test]
#[ignore = "tests/run-more real"]
fn real_kured_waits_for_the_run() {
    no_node_is_rebooted_until_the_run_has_ended(&[]);
}

#[test]
#[ignore = "tests/run-more real"]
fn real_kured_waits_though_it_may_take_two_nodes() {
    no_node_is_rebooted_until_the_run_has_ended(&["--concurrency=2"]);
}

/// It marks a node as in progress before it has the lock.
#[test]
#[ignore = "tests/run-more real"]
fn real_kured_waits_and_its_marks_on_waiting_nodes_stop_nothing() {
    no_node_is_rebooted_until_the_run_has_ended(&[
        "--annotate-nodes",
        "--prefer-no-schedule-taint=weave.works/kured-node-reboot",
    ]);
}

#[test]
#[ignore = "tests/run-more real"]
fn real_kured_waits_on_a_lock_of_another_name() {
    no_node_is_rebooted_until_the_run_has_ended(&["--lock-annotation", "example.test/reboot-lock"]);
}

#[test]
#[ignore = "tests/run-more real"]
fn real_kured_finishes_the_node_that_it_has_begun_before_the_run_takes_one() {
    let Some(program) = real_program(VARIABLE, "is SKIPPED") else { return };
    let cluster = Cluster::upgradable(0, 3);
    let kured = Kured::install(&cluster, &program, &[]);
    kured.ask_for_reboot("worker-2");
    let before_the_reboot = kured.start("worker-2");
    kured.await_words("worker-2", "Waiting for reboot");
    let (observer, operator) = (cluster.observe(), cluster.operator());

    let mut run = operator.spawn(&upgrade(NEW, &["--command", &cluster.kubelets.upgrade_command()]));
    run.wait_for("kured is rebooting worker-2");
    std::fs::remove_file(cluster.directory().join("worker-2")).unwrap();
    drop(before_the_reboot);
    let _after_the_reboot = kured.start("worker-2");
    run.finish().exits(0);
    assert_eq!((observer.most_cordoned().len(), cluster.api.cordoned()), (1, vec![]));
    assert_eq!(cluster.kubelets.stepped().len(), 4);
}
