//! Runs that the first release left unfinished. `tests/stored/README.md` says what is kept of each.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::scene::{
    LEASE, deploy_across, deploy_on, node, on_the_server, pods_of, unattended, wait_for_ready, with_workers,
};
use crate::runs::versions;
use crate::support::{
    Cluster, Fault, NEW, On, Operator, Signal, files_under, items, key_of, objects, text, wait_until,
};

/// It names no path, so that it can be stored.
const STEP: &str = r#"test ! -e "$HOME/broken" && while [ -e "$HOME/slow" ]; do sleep 0.1; done && echo "$UPKEEL_NODE $UPKEEL_TO" >>"$STEPS""#;
/// In place of the API server's address, whose port differs each time.
const SERVER: &str = "https://127.0.0.1:6443";

#[derive(Clone, Copy, PartialEq)]
enum Left {
    HeldAtAFailedStep,
    HeldInTheSoak,
    HeldWithAWaiver,
    Paused,
    KilledInADrain,
    KilledInAStep,
    KilledInASoak,
}

macro_rules! runs {
    ($($name:ident: $left:ident,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn is_finished_by_its_operator() {
                resume(stringify!($name), Left::$left, Resumer::SameOperator);
            }

            #[test]
            fn is_taken_over_from_its_lease() {
                resume(stringify!($name), Left::$left, Resumer::Another);
            }

            #[test]
            #[ignore = "tests/run-more stored"]
            fn is_recorded() {
                record(stringify!($name), Left::$left);
            }
        }
    )*};
}

runs! {
    held_at_a_failed_step: HeldAtAFailedStep,
    held_in_the_soak: HeldInTheSoak,
    held_with_a_waiver: HeldWithAWaiver,
    paused: Paused,
    killed_in_a_drain: KilledInADrain,
    killed_in_a_step: KilledInAStep,
    killed_in_a_soak: KilledInASoak,
}

fn operator(cluster: &Cluster) -> Operator {
    cluster.operator().env("STEPS", cluster.kubelets.steps_file())
}

/// `web_on` has the node of each replica.
fn furnish(cluster: &Cluster, left: Left, web_on: &[&str]) {
    cluster.deploy(&objects::daemon_set("kube-system", "agent"));
    deploy_across(cluster, web_on, &objects::slow_to_start(objects::deployment("shop", "web", 2), 2.0));
    if left == Left::HeldWithAWaiver {
        cluster.deploy(&on_the_server(objects::deployment("kube-system", "metrics", 1)));
        deploy_on(cluster, "worker-2", &objects::deployment("shop", "crasher", 1));
        cluster.kubelets.fail("kube-system/metrics", Fault::CrashLoop, On::EveryNode);
        cluster.kubelets.fail("shop/crasher", Fault::CrashLoop, On::EveryNode);
        ["metrics", "crasher"].iter().for_each(|app| wait_for_ready(cluster, app, 0));
    }
}

#[derive(PartialEq)]
enum Resumer {
    SameOperator,
    Another,
}

fn resume(name: &str, left: Left, resumer: Resumer) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(name);
    let read = |file| std::fs::read_to_string(directory.join(file)).unwrap();
    let parse = |file| serde_json::from_str::<Value>(&read(file)).unwrap();
    let (stored, mut lease) = (parse("cluster.json"), parse("lease.json"));
    let nodes = items(&stored["nodes"]);

    // The marks go on last, so that the pods can be put where they were.
    let cluster = Cluster::at(NEW).controllers().start();
    for node in nodes {
        let taints = items(&node["spec"]["taints"]).iter().filter(|taint| taint["effect"] == "NoSchedule");
        let spec = json!({"spec": {"unschedulable": null, "taints": taints.collect::<Vec<_>>()}});
        cluster.restore_node(objects::merged(node.clone(), spec));
    }
    furnish(&cluster, left, &items(&stored["web"]).iter().map(text).collect::<Vec<_>>());
    for node in nodes {
        cluster.api.patch(&format!("/api/v1/nodes/{}", key_of(node)), &json!({"spec": node["spec"]}));
    }
    if lease["spec"]["renewTime"].is_string() {
        let a_while_ago = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(5);
        lease["spec"]["renewTime"] = json!(format!("{a_while_ago:.6}"));
    }
    cluster.api.create(&lease);

    let (observer, operator) = (cluster.observe(), operator(&cluster));
    let mut arguments = vec!["resume", "--yes"];
    arguments.extend(matches!(left, Left::HeldAtAFailedStep | Left::HeldWithAWaiver).then_some("--retry"));
    if resumer == Resumer::SameOperator {
        let run: Value = serde_json::from_str(text(&lease["metadata"]["annotations"]["upkeel.io/run"])).unwrap();
        let in_run = |file| format!("state/upkeel/runs/{}/{file}", text(&run["run"]));
        operator.write("state/upkeel/operator", text(&run["operator_id"]));
        operator.write(&in_run("journal.jsonl"), read("journal.jsonl").replace(SERVER, &cluster.url()));
        operator.write(&in_run("settings.json"), read("settings.json"));
        for (file, contents) in parse("tasks.json").as_object().unwrap() {
            let path = operator.write(&format!("state/upkeel/tasks/{file}"), text(contents));
            std::fs::create_dir_all(path.with_file_name("claim")).unwrap();
        }
    } else {
        arguments.extend(["--soak", "1s", "--command", STEP]);
    }
    let mut running = operator.spawn(&arguments);
    running.send(if resumer == Resumer::Another { "test\n" } else { "" });
    running.finish().exits(0).says("finished");

    let behind = nodes.iter().filter(|node| node["status"]["nodeInfo"]["kubeletVersion"] != NEW);
    assert_eq!(cluster.kubelets.stepped(), behind.map(key_of).collect::<Vec<_>>());
    assert_eq!(versions(&cluster), [NEW; 3]);
    assert!(cluster.api.cordoned().is_empty() && !crate::runs::marks(&cluster).to_string().contains("upkeel.io/"));
    assert_eq!((observer.most_cordoned().len(), observer.fewest_ready("web")), (1, 1));
}

fn record(name: &str, left: Left) {
    let cluster = with_workers(2);
    furnish(&cluster, left, &["worker-1"; 2]);
    let operator = operator(&cluster);
    leave(&cluster, &operator, left);

    let directory = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("stored").join(name);
    std::fs::create_dir_all(&directory).unwrap();
    let host = format!("operator@{}", rustix::system::uname().nodename().to_string_lossy());
    let write = |file: &str, contents: &str| {
        let contents = contents.replace(&cluster.url(), SERVER).replace(&host, "operator@bastion");
        std::fs::write(directory.join(file), format!("{}\n", contents.trim_end())).unwrap();
    };
    let mut tasks = json!({});
    for (path, contents) in files_under(&operator.state_directory()) {
        let (file, contents) = (path.rsplit('/').next().unwrap(), String::from_utf8(contents).unwrap());
        match file {
            "journal.jsonl" | "settings.json" => write(file, &contents),
            "alive" | "exit" | "output" => tasks[path.split_once("/tasks/").unwrap().1] = json!(contents),
            _ => {}
        }
    }
    write("tasks.json", &format!("{tasks:#}"));
    let transient = json!({"apiVersion": "v1", "metadata": {"managedFields": null, "resourceVersion": null}});
    let lease = objects::merged(cluster.api.get(LEASE), transient.clone());
    let lease = objects::merged(lease, json!({"apiVersion": "coordination.k8s.io/v1", "metadata": {"uid": null}}));
    write("lease.json", &format!("{lease:#}"));
    let as_stored = |node| objects::merged(objects::merged(node, transient.clone()), json!({"kind": "Node"}));
    let nodes: Vec<Value> = cluster.api.nodes().into_iter().map(as_stored).collect();
    wait_for_ready(&cluster, "web", 2);
    let web: Vec<Value> = pods_of(&cluster, "web").iter().map(|pod| pod["spec"]["nodeName"].clone()).collect();
    write("cluster.json", &json!({"nodes": nodes, "web": web}).to_string());
}

fn leave(cluster: &Cluster, operator: &Operator, left: Left) {
    let kill_at = |soak, moment: &str| {
        let mut running = operator.spawn(&unattended(STEP, soak, &[]));
        running.wait_for(moment);
        running.signal(Signal::KILL);
        running.finish();
    };
    match left {
        Left::HeldAtAFailedStep | Left::HeldWithAWaiver => {
            operator.write("broken", "");
            let waiver: &[&str] = if left == Left::HeldWithAWaiver { &["--waive", "system-pod-failing"] } else { &[] };
            operator.run(&unattended(STEP, "1s", waiver)).exits(1).says("HELD");
        }
        Left::HeldInTheSoak => {
            let mut running = operator.spawn(&unattended(STEP, "5s", &[]));
            running.wait_for("worker-1: soak");
            cluster.kubelets.fail("kube-system/agent", Fault::CrashLoop, node("worker-1"));
            running.finish().exits(1).says("HELD");
            assert_eq!(cluster.api.cordoned(), ["worker-1"]);
        }
        Left::Paused => {
            let only = ["--only", "kubernetes.io/hostname=worker-1"];
            operator.run(&unattended(STEP, "1s", &only)).exits(0).says("paused");
        }
        Left::KilledInADrain => kill_at("1s", "evicted shop/web"),
        Left::KilledInAStep => {
            let slow = operator.write("slow", "");
            kill_at("1s", "waiting for the step");
            std::fs::remove_file(slow).unwrap();
            wait_until("the step to end with nobody watching", || {
                let has_status =
                    files_under(&operator.state_directory()).iter().any(|(path, _)| path.ends_with("/exit"));
                has_status && cluster.api.node("worker-1")["status"]["nodeInfo"]["kubeletVersion"] == NEW
            });
        }
        Left::KilledInASoak => kill_at("5s", "waiting for the soak"),
    }
}
