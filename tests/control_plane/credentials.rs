//! A login that ends mid-run, and secrets that must show nowhere.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::runs::{assert_each_upgraded_once, upgrade};
use crate::support::{Cluster, Fault, NEW, On, files_under, objects, text, wait_until};

const ACCOUNTS: &str = "/api/v1/namespaces/default/serviceaccounts";

/// An administrator's token that the server accepts until its account is deleted.
fn token(cluster: &Cluster, account: &str) -> String {
    cluster.api.post(ACCOUNTS, &json!({"metadata": {"name": account}}));
    cluster.api.create(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": account},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": account}]}));
    text(&cluster.api.post(&format!("{ACCOUNTS}/{account}/token"), &json!({"spec": {}}))["status"]["token"]).to_owned()
}

fn credential(token: &str) -> String {
    json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}})
        .to_string()
}

#[test]
fn a_token_that_ends_mid_drain_is_renewed_and_no_secret_shows_anywhere() {
    let cluster = Cluster::upgradable(1, 1);
    let arguments =
        r#"["agent","--token","planted-node-argument","--datastore-endpoint=mysql://k3s:planted-dsn@db/k3s"]"#;
    let annotations = json!({"k3s.io/node-args": arguments, "k3s.io/node-env": r#"{"K3S_TOKEN":"planted-node-env"}"#});
    cluster.kubelets.join(objects::merged(
        objects::worker("worker-2", crate::support::OLD),
        json!({"metadata": {"annotations": annotations}}),
    ));
    let container = json!({"name": "main", "image": "localhost/web:1", "args": ["--password=planted-pod-argument"],
                           "env": [{"name": "INNOCENT", "value": "planted-pod-env"}]});
    let with_secrets = |workload| objects::with_pod(workload, json!({"spec": {"containers": [container]}}));
    let applied = json!({"kubectl.kubernetes.io/last-applied-configuration":
        with_secrets(objects::deployment("shop", "web", 2)).to_string()});
    cluster.deploy(&objects::merged(
        with_secrets(objects::deployment("shop", "web", 2)),
        json!({"metadata": {"annotations": applied}}),
    ));
    cluster.deploy(&with_secrets(objects::daemon_set("kube-system", "agent")));
    // The drain waits for a PDB that has an owner, which may yet loosen it.
    let uid = &cluster.api.get("/apis/apps/v1/namespaces/shop/deployments/web")["metadata"]["uid"];
    let owner = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": uid}]);
    let pdb = objects::pdb("shop", "web", json!({"maxUnavailable": 0}));
    cluster.protect(&objects::merged(pdb, json!({"metadata": {"ownerReferences": owner}})));

    let tokens = ["first", "second"].map(|account| token(&cluster, account));
    let operator = cluster.operator();
    let answer = operator.write("plugin-answer", credential(&tokens[0]));
    let plugin = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never",
        "command": "cat", "args": [answer], "env": [{"name": "INNOCENT", "value": "planted-kubeconfig"}]}});
    let operator = operator.env("KUBECONFIG", cluster.kubeconfig_with("plugin", plugin));
    let mut seen: Vec<(String, Vec<u8>)> = Vec::new();

    let step = format!(r#"echo "joining with --token $JOIN"; {}"#, cluster.kubelets.upgrade_command());
    let operator = operator.env("JOIN", "planted-step-output");
    let mut running = operator.spawn(&upgrade(&step, &["--debug-log", "debug.log"]));
    running.wait_until("a refused eviction or a wait on the PDB", |it| it.output().contains("waiting for PDB"));
    operator.write("plugin-answer", credential(&tokens[1]));
    cluster.api.delete(&format!("{ACCOUNTS}/first"));
    let is_accepted =
        || cluster.kubectl().args(["--token", &tokens[0], "get", "nodes"]).output().unwrap().status.success();
    wait_until("the first token to be refused", || !is_accepted());
    cluster
        .api
        .patch("/apis/policy/v1/namespaces/shop/poddisruptionbudgets/web", &json!({"spec": {"maxUnavailable": 1}}));
    seen.push(("the run".into(), running.finish().exits(0).says("joining with").output().into()));
    assert_each_upgraded_once(&cluster);
    assert!(cluster.writes().iter().any(|write| write.resource == "pods/eviction" && write.user.ends_with(":second")));

    cluster.kubelets.set_log("kube-system/agent", "fatal: login failed with password=planted-log\n");
    cluster.kubelets.fail("kube-system/agent", Fault::CrashLoop, On::EveryNode);
    let mut console = operator.terminal(&["--debug-log", "debug.log"]);
    console.wait_for("login failed");
    for keys in ["j", "j", "\r", "\x1b", "l", "\x1b", "2", "\r"] {
        console.send(keys);
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    seen.push(("the console".into(), console.bytes()));
    for command in [
        &["check"][..],
        &["check", "-o", "json"],
        &["plan", "--to", NEW, "-o", "markdown"],
        &["report"],
        &["report", "-o", "json"],
        &["snapshot", "--logs", "snapshot"],
        &["config"],
    ] {
        let finished = operator.run(command);
        assert!(matches!(finished.code, Some(0 | 1)), "{}", finished.output());
        seen.push((command.join(" "), finished.output().into()));
    }
    operator.write("plugin-answer", "planted-plugin-output is not JSON");
    seen.push(("a broken plugin".into(), operator.run(&["check"]).exits(2).output().into()));
    for path in ["/apis/coordination.k8s.io/v1/leases", "/api/v1/configmaps"] {
        seen.push((path.into(), cluster.api.get(path).to_string().into()));
    }
    assert_eq!(std::fs::metadata(operator.state_directory()).unwrap().permissions().mode() & 0o077, 0);
    seen.extend(files_under(operator.home()).into_iter().filter(|(name, _)| !name.ends_with("plugin-answer")));

    for (place, contents) in seen {
        // A step's own output file is the step's to write. What upkeel reads from it is masked.
        let is_allowed = |line: &str| place.contains("/tasks/") && line.contains("planted-step-output");
        let is_secret = |line: &&str| line.contains("planted-") || tokens.iter().any(|token| line.contains(token));
        let contents = String::from_utf8_lossy(&contents);
        assert_eq!(contents.lines().filter(|line| !is_allowed(line)).find(is_secret), None, "in {place}");
    }
}
