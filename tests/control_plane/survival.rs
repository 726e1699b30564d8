//! Runs that are killed, cut off from the API server, or met by a second operator.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::runs::{SlowStep, assert_each_upgraded_once, marks, upgrade};
use crate::support::{Cluster, NEW, Running, Signal, objects, poll, wait_for};

#[test]
fn a_run_killed_again_and_again_runs_each_step_once() {
    let seed = std::env::var("UPKEEL_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let cluster = Cluster::upgradable(3, 4);
    // No life here is long enough to see a real kubelet renew.
    cluster.kubelets.renew_leases_every(Duration::from_secs(1));
    cluster.api.set_cordon("worker-3", true);
    cluster.deploy(&objects::slow_to_start(objects::deployment("shop", "web", 2), 1.0));
    cluster.deploy(&objects::slow_to_start(objects::deployment("shop", "search", 3), 1.0));
    cluster.protect(&objects::pdb("shop", "search", json!({"maxUnavailable": 1})));
    let (before, observer, operator) = (marks(&cluster), cluster.observe(), cluster.operator());
    let step = format!("sleep 0.5; {}; sleep 0.5", cluster.kubelets.upgrade_command());

    // These tests may themselves run under nohup.
    let spawn = |arguments: &[&str]| {
        let line = ["-c", r#"exec env --default-signal "$UPKEEL" "$@""#, "sh"];
        Running::start(operator.other_command("sh", &[&line, arguments].concat()))
    };

    let mut running = spawn(&upgrade(&step, &[]));
    running.wait_for("armed");
    let mut kills = 0;
    // Lives grow longer, so that a loaded machine gets there too.
    while poll(Duration::from_millis(random.u64(300..4000 + 100 * kills)), || running.has_ended().then_some(()))
        .is_none()
    {
        running.signal(if random.bool() { Signal::KILL } else { Signal::HUP });
        println!("{}-- killed", running.finish().output());
        kills += 1;
        assert!(kills < 150, "seed {seed}: the run gets nowhere");
        running = spawn(&["resume", "--yes"]);
    }
    running.finish().exits(0);

    println!("seed {seed}: killed {kills} times");
    assert!(kills >= 5);
    assert_each_upgraded_once(&cluster);
    assert_eq!(observer.most_cordoned().len(), 2, "the operator's cordon, and one of ours");
    assert!(observer.fewest_ready("web") >= 1 && observer.fewest_ready("search") >= 2);
    assert_eq!(marks(&cluster), before);
}

#[test]
fn the_run_outlasts_the_api_server() {
    outages(Duration::from_secs(5), Duration::from_secs(25));
}

#[test]
#[ignore = "tests/run-more long"]
fn the_run_outlasts_long_outages_of_the_api_server() {
    outages(Duration::from_secs(30), Duration::from_secs(60));
}

fn outages(dead_in_a_step: Duration, frozen_in_a_drain: Duration) {
    let cluster = Cluster::upgradable(1, 2);
    cluster.deploy(&objects::slow_to_start(objects::deployment("shop", "web", 4), 2.0));
    cluster.protect(&objects::pdb("shop", "web", json!({"maxUnavailable": 1})));
    let (before, observer, operator) = (marks(&cluster), cluster.observe(), cluster.operator());
    let step = SlowStep::new(&cluster);

    // In the long variant the outage is longer than the drain's deadline, which must not count it.
    let mut running = operator.spawn(&upgrade(&step.line, &["--drain-timeout", "55s"]));
    running.wait_until("the first step", |_| !step.begun().is_empty());
    cluster.kill_api();
    step.release();
    sleep(dead_in_a_step);
    cluster.start_api(NEW);

    running.wait_for("evicted shop/web");
    cluster.freeze_api();
    sleep(frozen_in_a_drain);
    cluster.thaw_api();

    running.finish().exits(0).never_says("HELD");
    assert_each_upgraded_once(&cluster);
    assert_eq!((observer.most_cordoned().len(), observer.fewest_ready("web")), (1, 3));
    assert_eq!(marks(&cluster), before);
}

#[test]
fn of_two_operators_one_drives_and_a_holder_who_was_taken_over_writes_no_more() {
    let cluster = Cluster::upgradable(1, 2);
    let step = SlowStep::new(&cluster);
    let everything =
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, {"nonResourceURLs": ["*"], "verbs": ["*"]}]);
    let names = ["early-shift", "late-shift"];
    let operators = names
        .map(|name| cluster.operator().env("USER", name).env("KUBECONFIG", cluster.user(name, everything.clone())));

    let mut runs: Vec<_> = operators.iter().map(|operator| operator.spawn(&upgrade(&step.line, &[]))).collect();
    let loser = wait_for("one to be refused", || runs.iter_mut().position(|run| run.has_ended()));
    runs.remove(loser).finish().exits(1).says(names[1 - loser]);
    let (mut holder, holder_name, rival) = (runs.remove(0), names[1 - loser], &operators[loser]);
    holder.wait_until("its first step", |_| !step.begun().is_empty());
    assert_eq!(step.begun(), ["server-1"]);
    rival.run(&["resume", "--yes"]).exits(1).says(holder_name);

    // Frozen between two nodes, so that no step's fate is unknown to the one who takes over.
    step.release();
    holder.wait_for("server-1: soak");
    holder.signal(Signal::STOP);
    let mut new_holder = rival.take_over(&["resume", "--yes", "--soak", "1s", "--command", &step.line]);
    new_holder.wait_for("worker-1: cordon");

    let accepted = || -> Vec<_> {
        cluster.writes().into_iter().filter(|write| write.user == holder_name && write.status < 300).collect()
    };
    let writes_before = accepted().len();
    holder.signal(Signal::CONT);
    holder.finish().exits(1).says(names[loser]);
    new_holder.finish().exits(0);
    assert_eq!(accepted().len(), writes_before, "{:?}", accepted().last());
    assert_each_upgraded_once(&cluster);
}

/// A limit on file size stands in for the full disk: both cut a write short and fail the next.
#[cfg(target_os = "linux")]
#[test]
fn a_journal_that_cannot_be_written_holds_the_run_and_its_torn_end_is_read() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let cluster = Cluster::upgradable(1, 1);
    let (operator, step) = (cluster.operator(), SlowStep::new(&cluster));
    let arguments = [&["-c", r#"trap '' XFSZ; exec "$UPKEEL" "$@""#, "sh"], &upgrade(&step.line, &[])[..]].concat();
    let mut terminal = crate::support::Terminal::open(&operator.other_command("sh", &arguments), 200, 100);
    terminal.wait_until("the first step", |_| !step.begun().is_empty());

    let largest =
        crate::support::files_under(&operator.state_directory()).iter().map(|(_, it)| it.len()).max().unwrap();
    let limit = Rlimit { current: Some(largest as u64 + 20), maximum: None };
    prlimit(Pid::from_raw(terminal.id().try_into().unwrap()), Resource::Fsize, limit).unwrap();
    step.release();
    assert_eq!(terminal.exit_code(), 1);
    assert!(terminal.screen().contains("journal"), "{}", terminal.screen());
    assert_eq!(cluster.api.cordoned(), ["server-1"], "no act follows a failed write");

    operator.run(&["report"]).exits(0).says("server-1");
    operator.run(&["resume", "--yes"]).exits(0);
    assert_each_upgraded_once(&cluster);
}
