//! The `rke1` driver, through the incident of Calico's old CRDs.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::{apply_fix, operator_with, upgrade, versions};
use crate::support::objects::{self, merged, with_pod};
use crate::support::{Cluster, Fault, On, Operator, program, wait_until};

const FROM: &str = "v1.23.5";
const TO: &str = "v1.23.15";
const JOB: &str = "rke-network-plugin-deploy-job";
pub const STATE: &str = r#"{"desiredState": {"certificatesBundle": {"kube-ca": {}}}, "currentState": {"certificatesBundle": {"kube-ca": {}}}}"#;

fn definition(fields: Value) -> Value {
    let mut definition = objects::definition("crd.projectcalico.org/v1", "IPAMBlock", false);
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": fields});
    definition
}

fn cluster_file(version: &str, workers_at_once: &str) -> String {
    format!(
        "nodes:\n- {{address: server-1, role: [controlplane, etcd]}}\n- {{address: worker-1, role: [worker]}}\n\
         - {{address: 127.9.9.9, hostname_override: worker-2, role: [worker]}}\n\
         kubernetes_version: {version}-rancher1-1\nupgrade_strategy:\n  max_unavailable_worker: {workers_at_once}\n"
    )
}

#[test]
#[ignore = "tests/run-more older"]
fn on_older_versions_a_network_job_that_fails_on_old_crds_is_shown_at_once_and_its_fix_lets_rke_finish() {
    let mut legacy = merged(definition(json!({})), json!({"spec": {"preserveUnknownFields": true}}));
    legacy["status"] = json!({"storedVersions": ["v1"]});
    let cluster = Cluster::at(FROM).controllers().seed(vec![legacy]).start();
    let roles = json!({"node-role.kubernetes.io/controlplane": "true", "node-role.kubernetes.io/etcd": "true"});
    cluster.kubelets.join(merged(objects::worker("server-1", FROM), json!({"metadata": {"labels": roles}})));
    cluster.add_nodes(0, 2, FROM);

    let state = cluster.directory().join("rke");
    std::fs::create_dir(&state).unwrap();
    symlink(program(FROM, "kubectl"), state.join("kubectl")).unwrap();
    symlink(cluster.kubelets.steps_file(), state.join("steps")).unwrap();
    let with_a_default = definition(json!({"sequenceNumber": {"type": "integer", "default": 0}}));
    std::fs::write(state.join("addon.json"), with_a_default.to_string()).unwrap();
    let operator = operator_with(&cluster, "rke", include_str!("rke.sh"), &state);
    let calls = |command: &str| std::fs::read_to_string(state.join("calls")).unwrap().matches(command).count();

    let file = "$(touch ran); `touch ran`.yml";
    operator.configure(&format!("[drivers.rke1]\ncluster-file = '{}'", operator.home().join(file).display()));
    operator.write(file, cluster_file("v1.23.5", "100%").replace("worker-1", "worker-9"));
    let refused = operator
        .run(&upgrade("1.23", &[]))
        .exits(1)
        .says("preserveUnknownFields")
        .says("only a stand-in has upgraded nodes");
    let refused = refused.says("kubernetes_version: v1.23.15-rancher1-1").says("2 of 2 nodes at once");
    refused.says("would remove 1 node").says("state file is missing").says("cannot upgrade one chosen node");
    operator.write(file, cluster_file(TO, "1"));
    operator.write(&file.replace(".yml", ".rkestate"), STATE);

    std::fs::write(state.join("a-host-is-full"), "").unwrap();
    operator.run(&upgrade(TO, &[])).exits(1).says("could not take the snapshot on every etcd host");
    operator.run(&["resume", "--abandon", "--yes"]).exits(0);
    assert_eq!(calls("up --config"), 0);
    std::fs::remove_file(state.join("a-host-is-full")).unwrap();

    // The warning is not heeded. The error is the real API server's, and shows while rke is still waiting.
    let mut run = operator.spawn(&upgrade(TO, &[]));
    run.wait_until("the add-on to fail", |_| state.join("job.log").exists());
    cluster.kubelets.set_log(&format!("kube-system/{JOB}"), std::fs::read(state.join("job.log")).unwrap());
    cluster.kubelets.fail(&format!("kube-system/{JOB}"), Fault::Exit(1), On::EveryNode);
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"backoffLimit": 0, "selector": null, "replicas": null}});
    let job = merged(objects::deployment("kube-system", JOB, 1), job);
    cluster.api.create(&with_pod(job, json!({"spec": {"restartPolicy": "Never"}})));
    run.wait_for("must be false in order to use defaults");
    std::fs::remove_file(state.join("job.log")).unwrap();
    run.finish().exits(1).says("/opt/rke/etcd-snapshots/upkeel-").says("snapshot-restore");
    assert_eq!(versions(&cluster), [TO, FROM, FROM]);
    operator.run(&["resume", "--abandon", "--yes"]).exits(0);

    apply_fix(&cluster, &operator, "crd-preserves-unknown-fields");
    apply_fix(&cluster, &operator, "addon-job-failing");
    wait_until("the Job's pods to go", || cluster.api.pods().is_empty());
    operator.run(&upgrade(TO, &[])).exits(0).says("worker-2 is Ready at v1.23.15");
    assert_eq!((versions(&cluster), calls("up --config")), (vec![TO.to_owned(); 3], 2));
    assert!(!operator.home().join("ran").exists());
}

/// A cluster that nothing is going to change, and an operator in the directory of its files.
fn at_rest() -> (Cluster, Operator) {
    let roles = json!({"node-role.kubernetes.io/controlplane": "true", "node-role.kubernetes.io/etcd": "true"});
    let cluster = Cluster::at(FROM).start();
    cluster.kubelets.join(merged(objects::worker("server-1", FROM), json!({"metadata": {"labels": roles}})));
    cluster.add_nodes(0, 2, FROM);
    let operator = operator_with(&cluster, "rke", include_str!("rke.sh"), cluster.directory());
    operator.write("cluster.rkestate", STATE);
    (cluster, operator)
}

#[test]
#[ignore = "tests/run-more older"]
fn on_older_versions_a_cluster_file_with_which_rke_would_stop_halfway_is_refused_and_the_advised_one_is_not() {
    let (cluster, operator) = at_rest();
    let scratch = json!({"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}});
    cluster.api.create(&merged(objects::pod("default", "debug", "worker-1"), scratch));
    // With no input, a run that could be armed ends at the question for the context's name.
    let propose = |to: &str, file: String| {
        operator.write("cluster.yml", file);
        operator.run(&["upgrade", "--to", to]).output()
    };
    let draining = |input: &str| cluster_file(TO, "1") + "  drain: true\n" + input;
    let partial = "  node_drain_input:\n    grace_period: -1\n    delete_local_data: true\n    force: true\n";
    let advised = &format!("{partial}    ignore_daemonsets: true\n    timeout: 120\n");
    let arguments = "services:\n  kubelet:\n    extra_args: {network-plugin: cni, max-pods: 250}\n  kube-api:\n    \
                     extra_args_array: {enable-admission-plugins: [NodeRestriction, PodSecurityPolicy]}\n";
    let (kubelet, plugin) =
        ("kubelet would not start with --network-plugin", "start with admission plugin PodSecurityPolicy");
    let cases = [
        (
            TO,
            draining(""),
            &["would crash after upgrading etcd", "node_drain_input:", "delete_local_data: true", "force: true"][..],
        ),
        (
            TO,
            draining("  node_drain_input: {force: true}\n"),
            &["pods with an emptyDir: default/debug", "blocker rke1-drain-input"],
        ),
        (
            TO,
            cluster_file(TO, "1").replace("-rancher1-1", ""),
            &["does not have", "kubernetes_version: v1.23.15-rancher1-1"],
        ),
        (TO, cluster_file(TO, "1").replace("rancher1-1", "rancher9-9"), &["which this rke does not have"]),
        ("1.24", cluster_file("v1.24.9", "1") + arguments, &[kubelet]),
        ("1.25", cluster_file("v1.24.9", "1") + arguments, &[plugin, "cannot do the later hop to v1.25"]),
        (TO, cluster_file(TO, "1").replace("nodes:\n", "nodes:\n- {address: retired}\n"), &["blocker rke1-new-nodes"]),
        (TO, draining(partial), &["rke v1.4.2 ignores delete_local_data", "blocker rke1-drain-input"]),
        (TO, cluster_file(TO, "1") + "rotate_certificates: {}\n", &["would rotate the certificates, and not upgrade"]),
        (TO, draining(advised) + arguments, &["context's name"]),
        ("v1.23.7", cluster_file("v1.23.7", "1"), &["context's name"]),
    ];
    let mut unsaid: Vec<&str> = Vec::new();
    for (to, file, expected) in cases {
        let said = propose(to, file);
        unsaid.extend(expected.iter().filter(|words| !said.contains(**words)));
    }
    assert!(unsaid.is_empty(), "never said: {unsaid:#?}");
}

#[test]
#[ignore = "tests/run-more older"]
fn on_older_versions_a_host_that_rke_cannot_reach_fails_the_snapshot() {
    let (cluster, operator) = at_rest();
    operator.write("cluster.yml", cluster_file(TO, "1"));
    std::fs::write(cluster.directory().join("a-host-is-down"), "").unwrap();
    let mut run = operator.spawn(&upgrade(TO, &[]));
    run.wait_until("the snapshot's end", |run| run.output().contains("HELD") || run.output().contains("restore:"));
    assert!(!run.output().contains("on each etcd host"), "{}", run.output());
    run.finish().exits(1).says("rke cannot reach every host");
}
