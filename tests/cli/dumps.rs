//! A dump of a cluster with one blocker is read whole, or it is no pass.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::{NEW, OLD, Operator, Running, objects};
use crate::{bare_pod, system_pod};

const CAUSE: &str = "fatal: no route to the datastore";

fn crashing() -> Value {
    let container = json!({"name": "dns", "restartCount": 9, "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
    let status = json!({"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [container]});
    objects::merged(bare_pod("dns", "worker-1"), json!({"metadata": {"namespace": "kube-system"}, "status": status}))
}

fn nodes() -> Vec<Value> {
    vec![objects::server("server-1", OLD), objects::worker("worker-1", OLD)]
}

fn list(items: Vec<Value>) -> Vec<u8> {
    json!({"kind": "List", "items": items}).to_string().into()
}

/// With its keys in kubectl's order.
fn yaml(items: Vec<Value>) -> String {
    let items: String = items.iter().map(|item| format!("- {item}\n")).collect();
    format!("apiVersion: v1\nitems:\n{items}kind: List\nmetadata:\n  resourceVersion: \"\"\n")
}

fn packed(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn version(version: &str) -> Vec<u8> {
    json!({"gitVersion": version}).to_string().into()
}

/// A directory `dump` with the nodes, the version and these files.
fn dump(files: Vec<(&str, Vec<u8>)>) -> Operator {
    let operator = Operator::new();
    for (name, contents) in [("nodes.json", list(nodes())), ("version.json", version(OLD))].into_iter().chain(files) {
        operator.write(&format!("dump/{name}"), contents);
    }
    operator
}

fn page(items: Vec<Value>, remaining: usize) -> Vec<u8> {
    let metadata = json!({"continue": "next", "remainingItemCount": remaining});
    json!({"kind": "PodList", "metadata": metadata, "items": items}).to_string().into()
}

const CHECK: [&str; 3] = ["check", "--from", "dump"];

#[test]
fn the_blocker_is_found_wherever_it_was_saved() {
    let pods = || vec![system_pod(), crashing()];
    for files in [
        vec![("all.yaml", (yaml(pods()) + &yaml(nodes())).into())],
        vec![("a/b/c/d/e/f/pods.json", list(pods()))],
        vec![("pods.json.gz", packed(&list(pods())))],
        vec![("pods.json", [b"Warning: v1 is deprecated\n", &list(pods())[..]].concat())],
        vec![("pods-1.json", page(vec![system_pod()], 1)), ("pods-2.json", list(vec![crashing()]))],
    ] {
        dump(files).run(&CHECK).exits(1).says("kube-system/dns").never_says("incomplete-input");
    }
}

#[test]
fn what_is_missing_gives_3_and_names_its_file_and_the_command() {
    let whole = yaml(vec![system_pod(), crashing()]);
    let forbidden = r#"Error from server (Forbidden): pods is forbidden: User "me" cannot list resource "pods""#;
    let status = json!({"kind": "Status", "status": "Failure", "message": "the continue token has expired"});
    let running = objects::merged(objects::deployment("shop", "web", 1), json!({"status": {"readyReplicas": 1}}));
    for (name, contents, fault) in [
        ("pods.json", Vec::new(), "dump/pods.json is empty"),
        ("pods.yaml", forbidden.into(), "dump/pods.yaml holds an error in place of a list: Error from server"),
        ("pods.yaml", (yaml(Vec::new()) + forbidden).into(), "dump/pods.yaml holds an error"),
        ("pods.yaml", "NAME   READY\ndns    0/1\n".into(), "dump/pods.yaml holds no list"),
        ("pods.yaml", (yaml(vec![system_pod()]) + "apiVersion: v1\n").into(), "dump/pods.yaml is cut off"),
        ("pods.json", status.to_string().into(), "dump/pods.json holds an error in place of a list: the continue"),
        ("pods.json", page(vec![system_pod()], 41), "dump/pods.json is one page of a list, with 41 objects missing"),
        ("pods.yaml", whole[..whole.rfind("\n- ").unwrap()].into(), "dump/pods.yaml is cut off"),
        ("pods.json", list(vec![crashing()])[..99].into(), "dump/pods.json is cut off"),
        ("pods.json.gz", packed(&list(vec![crashing()]))[..99].into(), "dump/pods.json.gz is cut off"),
        ("pods.json", list(vec![bare_pod("web", "worker-1")]), "dump has no pods of kube-system"),
        ("pods.json", list(vec![system_pod(), running]), "dump has no pods of shop"),
        ("notes.txt", Vec::new(), "dump has no pods"),
    ] {
        let operator = dump(vec![(name, contents)]);
        operator.run(&CHECK).exits(3).says(fault).says("kubectl get pods -A -o json").never_says("no blockers");
        operator.run(&["plan", "--from", "dump", "--to", NEW]).exits(3).says(fault);
    }
}

#[test]
fn a_kind_that_is_merely_absent_is_named_and_changes_no_status() {
    let page = dump(vec![("pods.json", list(vec![system_pod()]))]).run(&CHECK).exits(0).stdout;
    let summary = page.rsplit("\n\n").next().unwrap();
    assert!(summary.contains("poddisruptionbudgets") && summary.contains("no blockers"), "{page}");
}

#[test]
fn a_gap_stops_arming_until_it_is_waived() {
    let (operator, upgrade) = (dump(Vec::new()), ["upgrade", "--from", "dump", "--to", NEW, "--soak", "0", "--yes"]);
    operator.run(&upgrade).exits(1).says("unknown incomplete-input: dump has no pods").never_says(" armed ");
    operator.run(&[&upgrade[..], &["--waive", "incomplete-input"]].concat()).exits(0).says("finished");
}

#[test]
fn the_console_says_that_pods_were_not_collected() {
    let operator = dump(Vec::new());
    let mut console = operator.terminal(&["--from", "dump", "--to", NEW]);
    console.wait_for("Unknown: pods were not collected");
    console.wait_for("worker-1");
    assert!(!console.screen().contains("0 pods"), "{}", console.screen());
    console.send("u");
    console.wait_until("the forecast", |screen| screen.contains("Forecast") && screen.contains("were not collected"));
    assert!(!console.screen().contains("No workload goes down"), "{}", console.screen());
}

/// In a shell, where `upkeel` is the binary.
fn shell(operator: &Operator, script: &str) -> std::process::Command {
    let script = format!("upkeel() {{ \"$0\" \"$@\"; }}; {script}");
    operator.other_command("bash", &["-c", &script, env!("CARGO_BIN_EXE_upkeel")])
}

#[test]
fn a_pipe_is_read_and_the_page_says_what_was_in_it() {
    let operator = dump(vec![("pods.json", list(vec![system_pod(), crashing()])), ("notes.md", Vec::new())]);
    let run = |script| Running::start(shell(&operator, script)).finish();
    run("cat dump/*.json | upkeel check --from -")
        .exits(1)
        .says("kube-system/dns")
        .says("Read 1 file: 2 nodes, 2 pods");
    let packed = run("tar -cz dump | upkeel check --from -").exits(1).says("kube-system/dns").says("Read 3 files");
    packed.says("Passed over 1 file of another format: standard input/dump/notes.md");
    let report = run("tar -czf a.tgz dump; upkeel plan --to 1.34 -o json --from - <a.tgz").json();
    assert_eq!(report["input"]["files_passed_over"]["other-format"]["count"], 1);
    run("upkeel plan --to 1.34 -o markdown --from a.tgz").says("Read 3 files").says("a.tgz/dump/notes.md");
    run("upkeel check --from - dump/nodes.json </dev/null").exits(3).says("standard input is empty");
    run("upkeel check --from - - <a.tgz").exits(2).says("twice");
}

#[test]
fn from_inside_a_dump_its_own_output_is_no_part_of_it_and_a_bundle_is_still_one() {
    let operator = dump(vec![("pods.json", list(vec![system_pod()]))]);
    let run = |script| Running::start(shell(&operator, script)).finish();
    run("cd dump && upkeel check --from . -o json >report.json").exits(0);
    operator.write("dump/pod-disruption-budgets-errors.json", r#"{"shop": "forbidden"}"#);
    run("mv dump cluster-resources; upkeel check --from cluster-resources").exits(3).says("list: forbidden");
    run("cd cluster-resources && upkeel check --from .").exits(3).says("list: forbidden");
}

#[test]
fn the_console_takes_its_keys_from_the_terminal_once_the_pipe_has_ended() {
    let operator = dump(vec![("pods.json", list(vec![system_pod(), crashing()]))]);
    let mut console = crate::support::Terminal::open(&shell(&operator, "cat dump/*.json | upkeel --from -"), 80, 24);
    console.wait_for("CrashLoopBackOff");
    console.send("?");
    console.wait_for("Read 1 file: 2 nodes, 2 pods");

    let mut unfed = operator.terminal(&["--from", "-"]);
    assert_eq!(unfed.exit_code(), 2);
    assert!(unfed.screen().contains("which is the terminal"), "{}", unfed.screen());
}

#[test]
fn two_clusters_in_one_directory_are_refused() {
    let namespace = |uid| list(vec![json!({"kind": "Namespace", "metadata": {"name": "kube-system", "uid": uid}})]);
    dump(vec![("staging/version.json", version(NEW))]).run(&CHECK).exits(2).says("dump/version.json").says("staging/");
    let same_version = dump(vec![("a/ns.json", namespace("1")), ("b/ns.json", namespace("2"))]);
    same_version.run(&CHECK).exits(2).says("a/ns.json").says("b/ns.json").says("two clusters");
}

#[test]
fn the_log_of_a_cluster_info_dump_is_quoted_from_the_container_that_fails() {
    let part = |container, text: &str| {
        let of = format!("logs for container {container} of pod kube-system/dns ====\n");
        format!("==== START {of}{text}==== END {of}")
    };
    let log = part("dns", &format!("{CAUSE}\n")) + &part("sidecar", &"error: retrying\n".repeat(600));
    let files = vec![("kube-system/pods.json", list(vec![crashing()])), ("kube-system/dns/logs.txt", log.into())];
    dump(files).run(&CHECK).exits(1).says(CAUSE);
}
