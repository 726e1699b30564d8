//! Whole upgrades in line mode.

use serde_json::json;

use crate::runs::{assert_each_upgraded_once, marks, upgrade, versions};
use crate::support::{Cluster, Fault, NEW, OLD, On, Request, items, objects, text, wait_until};

/// Ends their faults. A pod that had crashed often would count as crashlooping for two minutes more.
fn replace_system_pods_on(cluster: &Cluster, node: &str) {
    let path = format!("/api/v1/namespaces/kube-system/pods?fieldSelector=spec.nodeName%3D{node}");
    cluster.kubelets.heal();
    cluster.api.delete(&format!("{path}&gracePeriodSeconds=0"));
    wait_until("a new pod", || cluster.api.list(&path).iter().any(crate::support::is_ready));
}

#[test]
fn seven_nodes_are_upgraded_one_at_a_time_and_the_application_stays_up() {
    let cluster = Cluster::upgradable(3, 4);
    // Both replicas start on one node: the case that a plain drain takes down.
    ["worker-2", "worker-3", "worker-4"].iter().for_each(|node| cluster.api.set_cordon(node, true));
    cluster.deploy(&objects::slow_to_start(objects::deployment("shop", "web", 2), 6.0));
    cluster.deploy(&objects::daemon_set("kube-system", "proxy"));
    ["worker-2", "worker-4"].iter().for_each(|node| cluster.api.set_cordon(node, false));
    let (before, observer, operator) = (marks(&cluster), cluster.observe(), cluster.operator());

    let facts = r#"echo "$UPKEEL_NODE $UPKEEL_ROLE $UPKEEL_FROM $UPKEEL_TO first=$UPKEEL_FIRST" >>"$HOME/facts""#;
    let step = format!("{facts}; {}", cluster.kubelets.upgrade_command());
    operator.run(&upgrade(&step, &[])).exits(0);

    assert_each_upgraded_once(&cluster);
    assert!(cluster.kubelets.stepped()[..3].iter().all(|node| node.starts_with("server-")));
    assert_eq!(observer.most_cordoned().len(), 2, "the operator's cordon, and one of ours");
    assert_eq!(observer.fewest_ready("web"), 1);
    assert_eq!(marks(&cluster), before);
    assert_eq!(cluster.api.cordoned(), ["worker-3"]);
    let writes = cluster.writes();
    assert!(writes.iter().any(|write| write.resource == "pods/eviction"));
    assert!(!writes.iter().any(Request::deletes_a_foreign_pod), "{writes:?}");

    let facts = std::fs::read_to_string(operator.home().join("facts")).unwrap();
    assert!(facts.lines().next().unwrap().ends_with(&format!(" control-plane {OLD} {NEW} first=1")), "{facts}");
    assert_eq!(facts.matches("first=1").count(), 1);

    let report = operator.run(&["report", "-o", "json"]).exits(0).json();
    assert_eq!((&report["schema"], &report["status"]), (&json!(1), &json!("finished")));
    let reported: Vec<&str> = items(&report["steps"]).iter().map(|step| text(&step["node"])).collect();
    assert_eq!(reported, cluster.kubelets.stepped());
    assert_eq!([&report["before"]["versions"]["worker-1"], &report["after"]["versions"]["worker-1"]], [OLD, NEW]);

    operator.run(&upgrade(&step, &[])).exits(0).says("Nothing to do");
    operator.run(&["resume"]).exits(0).says("Nothing to resume");
    assert_eq!(cluster.kubelets.stepped().len(), 7);
}

#[test]
fn the_run_holds_at_the_first_node_and_names_the_cause() {
    let cluster = Cluster::upgradable(1, 1);
    cluster.deploy(&objects::daemon_set("kube-system", "proxy"));
    let (before, operator, works) = (marks(&cluster), cluster.operator(), cluster.kubelets.upgrade_command());
    let holds = |step: &str, more: &[&str], causes: &[&str]| {
        let held = operator.run(&upgrade(step, more)).exits(1);
        let hold = held.stdout.split_once("HELD").unwrap_or_else(|| panic!("no hold:\n{}", held.output())).1;
        causes.iter().for_each(|cause| assert!(hold.contains(cause), "{cause:?} is not in the hold:\n{hold}"));
        assert_eq!(cluster.api.cordoned(), ["server-1"]);
        assert_eq!(operator.run(&["report", "-o", "json"]).json()["status"], "held");
        operator.run(&upgrade(&works, &[])).exits(1).says("upkeel resume");
        replace_system_pods_on(&cluster, "server-1");
        operator.run(&["resume", "--abandon", "--yes"]).exits(0);
        assert_eq!(marks(&cluster), before);
    };

    holds("echo 'E: no space' left >&2; exit 7", &[], &["7", "E: no space left"]);
    holds("true", &["--verify-timeout", "15s"], &[OLD, NEW]);

    cluster.kubelets.fail("kube-system/proxy", Fault::CrashLoop, On::Version(NEW.into()));
    cluster.kubelets.set_log("kube-system/proxy", "starting\nfatal: iptables is too old\n");
    holds(&works, &["--verify-timeout", "15s"], &["proxy", "crashlooping", "iptables is too old"]);
    assert_eq!(cluster.kubelets.stepped(), ["server-1"]);
}

#[test]
fn answers_come_from_the_input_and_its_end_approves_nothing() {
    let cluster = Cluster::upgradable(1, 2);
    let scratch = json!({"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}});
    cluster.deploy(&objects::with_pod(objects::deployment("shop", "cache", 1), scratch));
    let operator = cluster.operator();
    let step = format!(r#"[ -e "$HOME/fixed" ] && {}"#, cluster.kubelets.upgrade_command());
    let answer = |arguments: &[&str], input: &str| {
        let mut running = operator.spawn(arguments);
        running.send(input);
        running.finish()
    };
    let asking = ["upgrade", "--to", NEW, "--soak", "1s", "--command", &step];

    for input in ["", "\n", "y\n", "tes\ny\n"] {
        answer(&asking, input).exits(1);
    }
    operator.run(&upgrade(&step, &[])).exits(1).says("shop/cache").says("--delete-emptydir-data");
    assert!(cluster.writes().is_empty(), "{:?}", cluster.writes());

    answer(&asking, "test\n").exits(1).says("[y]es");
    answer(&["resume"], "y\n\n").exits(1);
    assert!(cluster.api.cordoned().is_empty());

    // A failed step runs again only when that is asked for.
    answer(&["resume"], "y\ny\n").exits(1).says("HELD");
    operator.write("fixed", "");
    operator.run(&["resume", "--yes"]).exits(1).says("HELD");
    assert!(cluster.kubelets.stepped().is_empty());
    answer(&["resume"], "y\nretry\ny\ny\n").exits(0).says("emptyDir");
    assert_each_upgraded_once(&cluster);
}

#[test]
#[ignore = "tests/run-more older"]
fn on_older_versions_two_hops_take_the_server_first_in_each() {
    let cluster = Cluster::at("v1.32.3").controllers().start();
    cluster.add_nodes(1, 1, "v1.32.3+k3s1");
    cluster.deploy(&objects::daemon_set("kube-system", "proxy"));
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());

    let mut running = operator.spawn(&upgrade(&step, &[]));
    for (steps, binary) in [(1, OLD), (3, NEW)] {
        running.wait_until("the server's step", |_| cluster.kubelets.stepped().len() >= steps);
        cluster.start_api(binary);
    }
    running.finish().exits(0);

    let steps = std::fs::read_to_string(cluster.kubelets.steps_file()).unwrap();
    let minors: Vec<&str> = steps.lines().map(|line| line.rsplit_once('.').unwrap().0).collect();
    assert_eq!(minors, ["server-1 v1.33", "worker-1 v1.33", "server-1 v1.34", "worker-1 v1.34"]);
    assert_eq!(versions(&cluster), ["v1.34.3+k3s1"; 2]);
}

#[test]
fn an_agent_ahead_of_its_server_is_repaired_with_no_waiver() {
    let cluster = Cluster::at(OLD).controllers().start();
    cluster.add_nodes(1, 2, "v1.33.4+k3s1");
    cluster.deploy(&objects::daemon_set("kube-system", "proxy"));
    cluster.kubelets.upgrade("worker-2", "v1.34.3+k3s1");
    cluster.kubelets.fail("kube-system/proxy", Fault::CrashLoop, On::Node("worker-2".into()));
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());
    wait_until("the crashloop", || cluster.api.pods().iter().any(|pod| !crate::support::is_ready(pod)));
    operator.run(&["check"]).exits(1).says("worker-2");

    let mut running = operator.spawn(&upgrade(&step, &[]));
    running.wait_until("the server's step", |_| cluster.kubelets.stepped().len() >= 2);
    cluster.start_api(NEW);
    replace_system_pods_on(&cluster, "worker-2");
    running.finish().exits(0).says("resolved by this upgrade");

    assert_eq!(cluster.kubelets.stepped(), ["worker-2", "server-1", "worker-1"], "the first was by hand");
    operator.run(&["check"]).exits(0);
    assert_eq!(operator.run(&["report", "-o", "json"]).json()["waivers"], json!([]));
}

#[test]
fn an_unattended_run_calls_the_operator_at_a_hold_and_at_its_end() {
    let cluster = Cluster::upgradable(1, 0);
    let operator = cluster.operator();
    operator.configure(r#"console.notify = 'sleep 1; echo "$UPKEEL_EVENT|$UPKEEL_NODE" >> calls'"#);
    let calls = || std::fs::read_to_string(operator.home().join("calls")).unwrap();
    let fixed = operator.home().join("fixed");
    let step = format!("test -e {} || exit 7; {}", fixed.display(), cluster.kubelets.upgrade_command());

    operator.run(&upgrade(&step, &[])).exits(1);
    assert_eq!(calls(), "hold|server-1\n");
    operator.write("fixed", "");
    operator.run(&["resume", "--yes", "--retry"]).exits(0);
    assert_eq!(calls(), "hold|server-1\nended|\n");
}
