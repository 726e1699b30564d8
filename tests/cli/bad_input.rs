//! What cannot run says why in a few lines, and exits 2.

use crate::support::{Finished, Operator};
use crate::{dead_kubeconfig, with_snapshot};

#[track_caller]
fn cannot_run(finished: Finished, cause: &str) {
    let finished = finished.exits(2).says(cause).never_says("panicked").never_says("secret-token");
    assert!(finished.stdout.is_empty() && finished.stderr.lines().count() <= 6, "{}", finished.output());
}

#[test]
fn no_kubeconfig() {
    for command in [&[][..], &["check"], &["upgrade", "--to", "1.34"], &["resume"], &["snapshot", "out"]] {
        cannot_run(Operator::new().run(command), "kubeconfig");
    }
    cannot_run(Operator::new().run(&["check", "--kubeconfig", "missing"]), "missing");
}

#[test]
fn an_unknown_context_lists_the_known_ones() {
    let operator = Operator::new();
    operator.write(".kube/config", dead_kubeconfig());
    cannot_run(operator.run(&["--context", "prdo", "check"]), "staging");
    cannot_run(operator.run(&["check", "--context", "prdo", "--kubeconfig", ""]), "prdo");
}

#[test]
fn an_unreachable_server() {
    let operator = Operator::new();
    operator.write(".kube/config", dead_kubeconfig());
    cannot_run(operator.run(&["check"]), "127.0.0.1");
    cannot_run(operator.run(&["resume", "--yes"]), "127.0.0.1");
    let mut console = operator.terminal(&[]);
    assert_eq!(console.exit_code(), 2);
    assert!(console.screen().contains("127.0.0.1") && console.is_restored());
}

#[test]
fn values_that_do_not_parse() {
    let operator = with_snapshot(Vec::new());
    for (flag, value) in [("--to", "banana"), ("--to", "1"), ("--to", "")] {
        cannot_run(operator.run(&["plan", "--from", "cluster", flag, value]), flag);
    }
    for (flag, value) in [
        ("--soak", "30"),
        ("--drain-timeout", "0"),
        ("--until", "dawn"),
        ("--keep", "a b"),
        ("--drain", "some"),
        ("--waive", "kubelet-ahead"),
        ("--command", ""),
        ("--ssh-config", "missing"),
        ("--skip", "wroker-1"),
        ("--only", "wrokers"),
    ] {
        cannot_run(operator.run(&["upgrade", "--from", "cluster", "--to", "1.34", "--yes", flag, value]), flag);
    }
    cannot_run(operator.run(&["check", "--from", "missing"]), "missing");
    cannot_run(operator.run(&["report"]), "run");
}

#[test]
fn a_flag_before_the_command_is_never_dropped() {
    let operator = with_snapshot(Vec::new());
    cannot_run(operator.run(&["--from=cluster", "upgrade", "--to", "1.34"]), "--from");
    cannot_run(operator.run(&["--read-only", "roll", "--yes"]), "--read-only");
}

#[test]
fn the_console_in_a_pipe() {
    cannot_run(Operator::new().run(&["--demo"]), "terminal");
}
