//! What `check` and `plan` print, and their exit statuses.

use std::process::Stdio;

use serde_json::json;

use crate::support::{NEW, OLD, Operator, Running, items, objects};
use crate::{bare_pod, dead_kubeconfig, kubeconfig_for, with_snapshot};

#[test]
fn check_gives_the_promised_json_and_exits_1_only_on_a_blocker() {
    let healthy = with_snapshot(Vec::new()).run(&["check", "--from", "cluster", "-o", "json"]).exits(0).json();
    assert_eq!(healthy["schema"], 1);
    let server = json!({"name": "server-1", "role": "control-plane", "version": OLD, "ready": true, "cordoned": false});
    assert_eq!(healthy["nodes"][0], server);

    let operator = with_snapshot(vec![objects::worker("worker-3", NEW)]);
    let finding = &operator.run(&["check", "--from", "cluster", "-o", "json"]).exits(1).json()["findings"][0];
    assert_eq!((&finding["id"], &finding["severity"]), (&json!("kubelet-ahead"), &json!("blocker")));
    assert!(items(&finding["objects"]).contains(&json!({"kind": "Node", "name": "worker-3"})));
    operator.run(&["check", "--from", "cluster"]).exits(1).says("blocker").says("worker-3").never_says("\x1b");
    operator.run(&["plan", "--from", "cluster", "--to", NEW]).exits(0).says("resolved by this upgrade");
}

#[test]
fn plan_gives_hops_nodes_and_pods_in_each_format() {
    let operator = with_snapshot(vec![bare_pod("debug|shell", "worker-1")]);
    let plan = |format| operator.run(&["plan", "--from", "cluster", "--to", "1.34.3", "-o", format]).exits(0);
    let json = plan("json").json();
    assert_eq!((&json["schema"], &json["hops"][0]["to"]), (&json!(1), &json!(NEW)));
    let nodes = items(&json["hops"][0]["nodes"]);
    assert_eq!(nodes[0]["name"], "server-1");
    assert_eq!(nodes.iter().find(|node| node["name"] == "worker-1").unwrap()["pods"][0]["outcome"], "lost");
    plan("text").says("lost").says("shop/debug|shell");
    plan("markdown").says(r"| It does not come back | shop/debug\|shell | worker-1 |");
}

#[test]
fn a_downgrade_is_refused_with_no_hops() {
    let operator = with_snapshot(Vec::new());
    let plan = operator.run(&["plan", "--from", "cluster", "--to", "1.32.3", "-o", "json"]).exits(1).json();
    assert_eq!((&plan["hops"], &plan["findings"][0]["severity"]), (&json!([]), &json!("blocker")));
    operator.run(&["plan", "--from", "cluster", "--to", "1.32.3"]).exits(1).never_says("Nothing to do");
    operator.run(&["check", "--from", "cluster", "--to", "1.32.3"]).exits(1);
    operator.run(&["upgrade", "--from", "cluster", "--to", "1.32.3", "--yes"]).exits(1);
}

#[test]
fn a_closed_pipe_is_no_error_and_a_full_disk_is() {
    let operator = with_snapshot(Vec::new());
    for command in [&["check", "--from", "cluster", "-o", "json"][..], &["completions", "bash"], &["man"], &["--help"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = operator.command(command).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()), "{command:?}");
    }
    if let Ok(full) = std::fs::File::options().write(true).open("/dev/full") {
        assert_eq!(operator.command(&["man"]).stdout(full).output().unwrap().status.code(), Some(2));
    }
}

#[test]
fn completions_load_and_the_man_page_has_every_command() {
    let operator = Operator::new();
    operator.write("completions", operator.run(&["completions", "bash"]).exits(0).stdout);
    Running::start(operator.other_command("bash", &["-c", ". ./completions; complete -p upkeel"])).finish().exits(0);
    operator.run(&["man"]).exits(0).says(".TH upkeel").says("UPKEEL RESUME").says(r"\-\-abandon");
}

#[test]
fn as_a_kubectl_plugin_it_goes_by_that_name() {
    let operator = Operator::new();
    let plugin = operator.home().join("kubectl-upkeel");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_upkeel"), &plugin).unwrap();
    Running::start(operator.other_command(plugin, &["check", "--help"])).finish().says("Usage: kubectl upkeel check");
}

#[test]
fn a_slow_read_shows_its_progress_on_a_terminal() {
    let (operator, silent) = (with_snapshot(Vec::new()), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    operator.write(".kube/config", kubeconfig_for(silent.local_addr().unwrap().port()));
    Running::start(operator.other_command("mkfifo", &["slow.json"])).finish().exits(0);
    let (live, mut files) = (operator.terminal(&["check"]), operator.terminal(&["check", "--from", "slow.json"]));
    live.wait_for("Reading the cluster: 0 nodes");
    files.wait_for("Reading the files");
    operator.write("slow.json", std::fs::read(operator.home().join("cluster/objects.json")).unwrap());
    assert_eq!(files.exit_code(), 0);
    assert!(!files.screen().contains("Reading the files"));
}

#[test]
fn the_debug_log_has_the_requests_the_events_and_the_last_error() {
    let operator = with_snapshot(Vec::new());
    operator.write(".kube/config", dead_kubeconfig());
    operator.run(&["check", "--debug-log", "log"]).exits(2).never_says("GET");
    operator
        .run(&["upgrade", "--from", "cluster", "--to", NEW, "--yes", "--until", "0", "--debug-log", "log"])
        .exits(0);
    let log = std::fs::read_to_string(operator.home().join("log")).unwrap();
    assert!(["GET /readyz", "ERROR", "armed rehearsal"].iter().all(|part| log.contains(part)), "{log}");
    assert!(!log.contains("secret-token"));
}
