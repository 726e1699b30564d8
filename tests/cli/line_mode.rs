//! Line mode, on rehearsals.

use crate::support::{NEW, Running, Signal};
use crate::{bare_pod, with_snapshot};

const UPGRADE: [&str; 7] = ["upgrade", "--from", "cluster", "--to", NEW, "--soak", "0"];

#[test]
fn a_rehearsal_runs_no_command_and_stores_nothing() {
    let operator = with_snapshot(Vec::new());
    operator
        .run(&[&UPGRADE[..], &["--yes", "--command", "touch ran"]].concat())
        .exits(0)
        .says("rehearsal")
        .says("finished");
    assert!(!operator.home().join("ran").exists() && !operator.state_directory().exists());
}

#[test]
fn yes_agrees_to_no_loss() {
    let operator = with_snapshot(vec![bare_pod("debug", "worker-1")]);
    let yes = [&UPGRADE[..], &["--yes"]].concat();
    operator.run(&yes).exits(1).says("shop/debug").says("--evict-unmanaged").never_says(" armed ");
    operator.run(&[&yes[..], &["--delete-emptydir-data"]].concat()).exits(1).never_says(" armed ");
    operator.run(&[&yes[..], &["--evict-unmanaged"]].concat()).exits(0).says("evicted shop/debug");
}

#[test]
fn a_protected_pod_needs_its_own_flag_and_a_slow_one_is_named() {
    let (mut etl, mut slow) = (bare_pod("etl-x2k", "worker-1"), bare_pod("queue-x2k", "worker-1"));
    let owner = |kind, name| serde_json::json!([{"kind": kind, "name": name, "controller": true}]);
    etl["metadata"]["ownerReferences"] = owner("Job", "etl");
    etl["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "false".into();
    slow["metadata"]["ownerReferences"] = owner("ReplicaSet", "queue");
    slow["spec"]["terminationGracePeriodSeconds"] = 3600.into();
    let job = serde_json::json!({"apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"namespace": "shop", "name": "etl"}, "spec": {"backoffLimit": 0}});
    let operator = with_snapshot(vec![etl, slow, job]);
    let refused = operator.run(&[&UPGRADE[..], &["--yes", "--evict-unmanaged"]].concat()).exits(1);
    refused.says("lost     shop/etl-x2k: is on its last try").says("--evict-protected").never_says(" armed ");
    let agreed = operator.run(&[&UPGRADE[..], &["--yes", "--evict-protected"]].concat()).exits(0);
    agreed.says("unsafe   shop/etl-x2k").says("shop/queue-x2k: may take 1h to stop").says("evicted shop/etl-x2k");
}

#[test]
fn piped_answers_are_taken_one_to_a_question() {
    let operator = with_snapshot(Vec::new());
    let approvals = |answers: &str, code| {
        let mut running = operator.spawn(&UPGRADE);
        running.wait_for("context's name (");
        let output = running.output();
        let name = output.split_once("context's name (").unwrap().1.split_once(')').unwrap().0;
        running.send(&format!("{name}\n{answers}"));
        running.finish().exits(code).stdout.matches(" approved").count()
    };
    assert_eq!(approvals("", 1), 0);
    assert_eq!(approvals("\ny\n", 1), 0);
    assert_eq!(approvals("yyyy\n", 1), 0);
    assert_eq!(approvals("y\r\nstop\r\n", 1), 1);
    assert_eq!(approvals("y\nahead 2\n", 0), 3);
}

#[test]
fn on_a_terminal_keys_typed_ahead_answer_nothing() {
    let operator = with_snapshot(Vec::new());
    let mut terminal = operator.terminal(&UPGRADE);
    terminal.wait_for("context's name (");
    let screen = terminal.screen();
    let name = screen.split_once("context's name (").unwrap().1.split_once(')').unwrap().0;
    terminal.send(&format!("{name}\ry\ry\r"));
    terminal.wait_for("That did not count");
    std::thread::sleep(crate::console::PAUSE);
    terminal.send(&format!("{name}\r"));
    terminal.wait_for("[q]uit?");
    terminal.send("q\r");
    assert_eq!(terminal.exit_code(), 1);
    assert!(!String::from_utf8_lossy(&terminal.bytes()).contains(" approved"));
}

#[test]
fn a_signal_ends_it_at_a_question() {
    for signal in [Signal::HUP, Signal::TERM, Signal::INT] {
        let operator = with_snapshot(Vec::new());
        // These tests may themselves run under nohup.
        let line = format!("exec env --default-signal \"$UPKEEL\" {}", UPGRADE.join(" "));
        let mut running = Running::start(operator.other_command("sh", &["-c", &line]));
        running.wait_for("context's name");
        running.signal(signal);
        running.wait_until("the end", |running| running.output().contains("Ended by"));
        running.finish().exits(1);
    }
}

#[test]
fn under_nohup_a_hang_up_does_not_end_the_run() {
    let operator = with_snapshot(Vec::new());
    let line = format!("exec nohup \"$UPKEEL\" {} --yes", UPGRADE.join(" "));
    let mut running = Running::start(operator.other_command("sh", &["-c", &line]));
    running.wait_for("server-1: cordon");
    running.signal(Signal::HUP);
    let ended = running.finish().exits(0).says("finished");
    assert!(ended.stderr.ends_with("This was a rehearsal: no real cluster was touched.\n"), "{}", ended.stderr);
}

#[test]
fn a_keep_that_matches_no_pod_stops_arming() {
    let mut pod = bare_pod("debug", "worker-1");
    pod["metadata"]["labels"] = serde_json::json!({"app": "debug"});
    let operator = with_snapshot(vec![pod]);
    let keeping = |labels| operator.run(&[&UPGRADE[..], &["--yes", "--evict-unmanaged", "--keep", labels]].concat());
    keeping("app=degub").exits(1).says("no pod has the labels of --keep app=degub").never_says(" armed ");
    keeping("app=debug").exits(0).never_says("evicted shop/debug");
}
