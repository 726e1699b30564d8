//! The founding incidents are repaired from the console, with the shipped roles, and undone where that can be.

use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::access::wait_for_right;
use crate::support::objects::{self, merged, with_pod};
use crate::support::{Cluster, Fault, NEW, OLD, On, Terminal, is_ready, items, path_of, text, wait_until};

fn with_roles(cluster: &Cluster, groups: &[&str]) -> PathBuf {
    let roles = concat!(env!("CARGO_MANIFEST_DIR"), "/assets/rbac");
    assert!(cluster.kubectl().args(["apply", "-f", roles]).output().unwrap().status.success());
    let user = json!({"token": Cluster::TOKEN, "as": "someone", "as-groups": groups});
    let kubeconfig = cluster.kubeconfig_with(&groups.len().to_string(), user);
    wait_for_right(cluster, &kubeconfig, &["list", "leases/upkeel", "-n", "kube-system"]);
    kubeconfig
}

fn pods_of(cluster: &Cluster, app: &str) -> Vec<Value> {
    cluster.api.list(&format!("/api/v1/pods?labelSelector=app%3D{app}"))
}

/// Opens the fixes, and the diff of the one whose line has these words.
fn preview(console: &mut Terminal, words: &str) {
    console.send("f");
    console.wait_for(words);
    let screen = console.screen();
    let line = |words: &str| screen.lines().position(|line| line.contains(words)).unwrap();
    console.send(&format!("g{}\r", "j".repeat(line(words) - line("Fixes ") - 1)));
    console.wait_for("accepted in a dry run");
}

fn apply(console: &mut Terminal, outcome: &str) {
    console.send("\r");
    console.wait_for("to confirm.");
    console.send(&format!("{}\r", Cluster::CONTEXT));
    console.wait_for("[enter] done");
    assert!(console.screen().contains(outcome), "{}", console.screen());
    console.send("\r");
    console.wait_until("the screen below", |screen| !screen.contains("[enter] done"));
}

#[test]
fn the_twin_the_old_pods_and_the_orphan_are_repaired() {
    let cluster = Cluster::upgradable(1, 2);
    let network = |namespace| {
        let env = json!([{"name": "API_TOKEN", "value": "hunter2-hunter2"}]);
        let pod = json!({"spec": {"hostNetwork": true, "containers": [{"name": "flannel", "image": "flannel:1", "env": env}]}});
        with_pod(objects::daemon_set(namespace, "flannel"), pod)
    };
    let helm = json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "net"}}});
    let old = merged(network("kube-system"), helm);
    cluster.deploy(&old);
    // The older of the two is taken for the leftover, and ages are in seconds.
    std::thread::sleep(Duration::from_secs(1));
    cluster.deploy(&network("kube-flannel"));
    let agent =
        merged(objects::daemon_set("kube-system", "agent"), json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}));
    cluster.deploy(&agent);
    cluster.api.patch(
        &path_of(&agent),
        &with_pod(json!({}), json!({"spec": {"containers": [{"name": "agent", "image": "agent:2"}]}})),
    );
    let everywhere = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    let controller = with_pod(objects::deployment("kube-system", "dns-controller", 1), everywhere);
    cluster.deploy(&controller);
    let orphan = objects::pod("kube-system", "orphan", "server-0");
    cluster.api.create(&orphan);
    let spec_before = cluster.api.get(&path_of(&old))["spec"].clone();

    let viewer = cluster.operator().env("KUBECONFIG", with_roles(&cluster, &["upkeel:viewers"]));
    viewer.run(&["fix", "duplicate-component"]).exits(1).says("assets/rbac/fix.yaml");
    let operator = cluster.operator().env("KUBECONFIG", with_roles(&cluster, &["upkeel:viewers", "upkeel:fixers"]));
    let dry = operator.run(&["fix", "duplicate-component", "--dry-run"]).exits(0).never_says("hunter2");
    dry.says("Helm will revert").says("release net");
    assert_eq!(pods_of(&cluster, "flannel").len(), 6);

    let (careful, writes) = (cluster.operator(), cluster.writes().len());
    careful.configure("read-only = true");
    careful.run(&["fix", "duplicate-component"]).exits(1).says("read-only");
    assert_eq!(cluster.writes().len(), writes);

    let mut console = operator.terminal(&[]);
    console.wait_for("worker-2");
    console.send("2");
    console.wait_for("do the same job");
    preview(&mut console, "Delete DaemonSet kube-system/flannel");
    apply(&mut console, "duplicate-component is gone");
    wait_until("its pods to go", || pods_of(&cluster, "flannel").len() == 3);
    preview(&mut console, "Undo: Delete DaemonSet");
    apply(&mut console, "It is undone");
    assert_eq!(cluster.api.get(&path_of(&old))["spec"], spec_before);

    preview(&mut console, "Delete the pods that are bound to server-0");
    console.wait_for("cannot be undone");
    apply(&mut console, "pod-on-missing-node is gone");
    assert!(!cluster.api.request("GET", &path_of(&orphan), None).is_ok());

    preview(&mut console, "Replace the old pods of kube-system/agent");
    let observer = cluster.observe();
    apply(&mut console, "daemonset-old-revision is gone");
    assert!(
        pods_of(&cluster, "agent")
            .iter()
            .all(|pod| is_ready(pod) && pod["spec"]["containers"][0]["image"] == "agent:2")
    );
    assert_eq!(observer.fewest_ready("agent"), 2);

    let tolerations = || cluster.api.get(&path_of(&controller))["spec"]["template"]["spec"]["tolerations"].clone();
    preview(&mut console, "keep off cordoned nodes");
    apply(&mut console, "pod-tolerates-cordon is gone");
    assert!(items(&tolerations()).len() > 1);
    preview(&mut console, "Undo: Have kube-system/dns-controller");
    apply(&mut console, "It is undone");
    assert_eq!(tolerations(), json!([{"operator": "Exists"}]));
}

#[test]
fn the_plan_the_legacy_crds_and_a_bad_rollout_are_repaired_and_no_field_is_pruned() {
    let cluster = Cluster::upgradable(1, 2);
    cluster.api.create(&objects::definition("upgrade.cattle.io/v1", "Plan", true));
    let plan = json!({"apiVersion": "upgrade.cattle.io/v1", "kind": "Plan", "metadata": {"namespace": "kube-system", "name": "all"},
        "spec": {"concurrency": 1, "version": "v1.34.3+k3s1", "nodeSelector": {}, "upgrade": {"image": "rancher/k3s-upgrade"}}});
    // Only an API version that is long gone could create these.
    let partial = json!({"openAPIV3Schema": {"type": "object", "properties": {"metadata": {"type": "object"},
        "spec": {"type": "object", "properties": {"rules": {"type": "array", "items": {"type": "object", "properties": {"a": {"type": "string"}}}}}}}}});
    let mut legacy = Vec::new();
    for (kind, schema) in [("Block", partial), ("Felix", Value::Null)] {
        let mut definition = objects::definition("crd.calico.test/v1", kind, false);
        definition["spec"]["preserveUnknownFields"] = json!(true);
        definition["spec"]["versions"][0]["schema"] = schema;
        definition["status"] = json!({"storedVersions": ["v1"]});
        cluster.store([definition]);
        let spec = json!({"unnamed": 1, "rules": [{"a": "x", "b": {"c": 2}}]});
        legacy
            .push(json!({"apiVersion": "crd.calico.test/v1", "kind": kind, "metadata": {"name": "one"}, "spec": spec}));
    }
    for object in legacy.iter().chain([&plan]) {
        let collection = path_of(object).rsplit_once('/').unwrap().0.to_owned();
        wait_until("its kind to be served", || cluster.api.request("POST", &collection, Some(object)).is_ok());
    }
    let agent = objects::daemon_set("kube-system", "agent");
    cluster.deploy(&agent);
    let template = || cluster.api.get(&path_of(&agent))["spec"]["template"].clone();
    let good = template();
    cluster.kubelets.fail("kube-system/agent", Fault::CrashLoop, On::Node("worker-1".into()));
    cluster.api.patch(
        &path_of(&agent),
        &with_pod(json!({}), json!({"spec": {"containers": [{"name": "agent", "image": "agent:2"}]}})),
    );

    let operator = cluster.operator().env("KUBECONFIG", with_roles(&cluster, &["upkeel:viewers", "upkeel:fixers"]));
    let mut console = operator.terminal(&[]);
    console.wait_for("worker-2");
    console.send("2");
    console.wait_for("agents before servers");
    preview(&mut console, "Pause Plan");
    console.wait_for("+   concurrency: 0");
    apply(&mut console, "is gone");
    assert_eq!(cluster.api.get(&path_of(&plan))["spec"]["concurrency"], 0);
    preview(&mut console, "Undo: Pause Plan");
    apply(&mut console, "It is undone");
    assert_eq!(cluster.api.get(&path_of(&plan))["spec"], plan["spec"]);

    preview(&mut console, "Turn preserveUnknownFields off");
    console.wait_for("cannot be undone");
    apply(&mut console, "crd-preserves-unknown-fields is gone");
    for object in &legacy {
        assert_eq!(
            cluster.api.patch(&path_of(object), &json!({"metadata": {"labels": {"written": "again"}}}))["spec"],
            object["spec"]
        );
    }

    preview(&mut console, "Roll kube-system/agent back");
    console.send("\r");
    console.wait_for("to confirm.");
    console.send(&format!("{}\r", Cluster::CONTEXT));
    wait_until("the earlier template", || template() == good);
    cluster.kubelets.heal();
    console.wait_for("system-pod-failing is gone");
}

#[test]
fn a_pdb_is_got_past_both_ways_and_after_a_kill_nothing_is_left_of_it() {
    let cluster = Cluster::at(NEW).controllers().start();
    cluster.add_nodes(1, 0, NEW);
    cluster.kubelets.join(objects::worker("worker-1", OLD));
    let gate = objects::slow_to_start(objects::deployment("shop", "gate", 1), 4.0);
    let batch = objects::deployment("shop", "batch", 2);
    let pdbs = [
        objects::pdb("shop", "gate", json!({"minAvailable": 1})),
        objects::pdb("shop", "batch", json!({"minAvailable": "100%"})),
    ];
    [&gate, &batch].into_iter().for_each(|workload| cluster.deploy(workload));
    pdbs.iter().for_each(|pdb| cluster.protect(pdb));
    cluster.kubelets.join(objects::worker("worker-2", NEW));
    let everything = || {
        let kinds = [
            "apps/v1/namespaces/shop/deployments",
            "apps/v1/namespaces/shop/replicasets",
            "policy/v1/namespaces/shop/poddisruptionbudgets",
        ];
        let all = kinds.into_iter().flat_map(|kind| cluster.api.list(&format!("/apis/{kind}")));
        Vec::from_iter(all.map(|it| json!([it["metadata"]["labels"], it["metadata"]["annotations"], it["spec"]])))
    };
    let (before, observer, step) = (everything(), cluster.observe(), cluster.kubelets.upgrade_command());

    let roles = with_roles(&cluster, &["upkeel:viewers", "upkeel:operators", "upkeel:fixers"]);
    let operator = cluster.operator().env("KUBECONFIG", roles);
    let mut running = operator.spawn(&["upgrade", "--to", NEW, "--command", &step, "--soak", "1s"]);
    // On the plan, the PDB that only loosening gets past; at the hold, the other.
    running.send("fix\n1\ntest\ntest\ny\nfix\n1\ntest\n");
    running.wait_for("scaled Deployment shop/gate from 1 to 2");
    running.signal(Signal::KILL);
    running.finish().says("Loosen PDB shop/batch for the drain").says("can never let shop/gate");
    assert_eq!(cluster.api.get(&path_of(&gate))["spec"]["replicas"], 2);

    operator.run(&["resume", "--yes"]).exits(0);
    wait_until("everything to be as it was", || everything() == before);
    assert_eq!([observer.fewest_ready("gate"), observer.fewest_ready("batch")], [1, 1]);
    let report = operator.run(&["report", "-o", "json"]).json();
    let kinds = Vec::from_iter(items(&report["timeline"]).iter().map(|entry| text(&entry["kind"])));
    let expected = "armed decision approved hold decision temporary temporary resumed temporary temporary done ended";
    assert_eq!(Vec::from_iter(kinds.into_iter().filter(|kind| *kind != "note")).join(" "), expected);
    operator.run(&["report"]).says("none is in force any more").says("put PDB shop/batch back to minAvailable 100%");

    cluster.kubelets.join(objects::worker("worker-3", OLD));
    let ticket = operator.run(&["plan", "--to", NEW, "--command", &step, "-o", "markdown"]);
    ticket.says(&format!("measured in run {}", text(&report["run"])));
}
