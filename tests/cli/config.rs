//! The config file, as people save it.

use crate::support::Operator;
use crate::{dead_kubeconfig, with_snapshot};

fn line_of(operator: &Operator, arguments: &[&str], key: &str) -> String {
    let shown = operator.run(&[&["config"], arguments].concat()).exits(0).stdout;
    let line = shown.lines().find(|line| line.starts_with(key)).unwrap_or_else(|| panic!("no {key} in:\n{shown}"));
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn each_value_shows_where_it_came_from() {
    let operator = Operator::new();
    operator.write(".kube/config", dead_kubeconfig());
    assert_eq!(line_of(&operator, &[], "run.soak"), r#"run.soak = "30s" # default"#);
    operator.configure("[run]\nsoak = '1m'\n[contexts.prod]\nrun.soak = '5m'\n");
    assert_eq!(line_of(&operator, &[], "run.soak"), r#"run.soak = "5m" # line 4, for prod"#);
    assert_eq!(line_of(&operator, &["--context", "staging"], "run.soak"), r#"run.soak = "1m" # line 2"#);
}

#[test]
fn ordinary_encodings_read_alike() {
    let text = "# café\r\n[run]\r\nsoak = \"7m\"";
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let operator = Operator::new();
    for bytes in [text.into(), format!("\u{feff}{text}").into_bytes(), utf16] {
        operator.write("other.toml", bytes);
        assert_eq!(line_of(&operator, &["--config", "other.toml"], "run.soak"), r#"run.soak = "7m" # line 3"#);
    }
    operator.write("other.toml", b"[run]\n# caf\xe9\n");
    operator.run(&["config", "--config", "other.toml"]).exits(2).says("line 2").says("UTF-8");
    operator.run(&["config", "--config", "missing.toml"]).exits(2).says("missing.toml");
}

#[test]
fn a_typo_stops_every_command_that_reads_the_file() {
    let operator = with_snapshot(Vec::new());
    operator.configure("[checks]\nsystem-namespace = ['mesh']\n");
    operator.run(&["check", "--from", "cluster"]).exits(2).says("config.toml, line 2").says("`system-namespaces`");
    operator.run(&["config", "--example"]).exits(0);
}

#[test]
fn a_read_only_context_refuses_a_run_before_it_connects() {
    let operator = Operator::new();
    operator.write(".kube/config", dead_kubeconfig());
    operator.configure("[contexts.'pro*']\nread-only = true\n");
    for command in [&["upgrade", "--to", "1.34", "--yes"][..], &["roll"], &["resume"]] {
        operator.run(command).exits(1).says("read-only");
    }
}

#[test]
fn a_zero_timeout_is_named_and_passed_over() {
    let operator = Operator::new();
    operator.configure("[run]\ndrain-timeout = '1h'\nsoak = 0\n[contexts.a]\nrun.drain-timeout = 0\ndrivers.k3s.restart-timeout = '0s'");
    let shown = operator.run(&["config", "--context", "a"]).exits(0);
    shown.says("line 5: a `drain-timeout` of zero").says("line 6: a `restart-timeout` of zero");
    assert_eq!(line_of(&operator, &["--context", "a"], "run.drain-timeout"), r#"run.drain-timeout = "1h" # line 2"#);
    assert_eq!(line_of(&operator, &["--context", "a"], "run.soak"), r#"run.soak = "0s" # line 3"#);
}

#[test]
fn a_waiver_that_can_waive_nothing_is_named() {
    let operator = with_snapshot(Vec::new());
    let waiver = |id| format!("[[checks.waivers]]\nreason = 'known'\nid = '{id}'\n");
    operator.configure(&["ssh-sudo", "system-pod-faling", "etcd-quorum"].map(waiver).concat());
    let flags = ["--from", "cluster", "--to", "1.34", "--waive", "budget-spend:shop/web"];
    let planned = operator.run(&[&["plan", "-o", "json"], &flags[..]].concat()).exits(0);
    assert_eq!((&planned.json()["schema"], planned.stderr.lines().count()), (&1.into(), 3));
    planned
        .says(
            "line 6: no finding is named `system-pod-faling`, so nothing is waived. Did you mean `system-pod-failing`?",
        )
        .says("line 9: `etcd-quorum` guards the order")
        .says("--waive: no finding is named `budget-spend`, so nothing is waived. Did you mean `budget-spent`?");
    operator
        .terminal(&flags)
        .wait_until("the console", |screen| screen.contains("1 Nodes") && screen.contains("line 6"));
}

#[test]
fn config_warns_of_an_unknown_theme_and_of_a_waiver_with_no_reason() {
    let operator = Operator::new();
    operator.configure("console.theme = 'drak'\n[[checks.waivers]]\nid = 'node-not-ready'\nreason = ''");
    operator.run(&["config"]).exits(0).says("no theme `drak`").says("line 4: this waiver has no reason");
}

#[test]
fn the_first_releases_example_means_what_it_did() {
    let operator = Operator::new();
    operator.configure(include_str!("../stored/config-1.toml"));
    let shown = operator.run(&["config"]).exits(0).stdout.replace(operator.home().to_str().unwrap(), "~");
    let set = shown.lines().filter(|line| line.contains("# line"));
    let set = Vec::from_iter(set.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")));
    assert_eq!(set, Vec::from_iter(include_str!("../stored/config-1.txt").lines()));
}
