//! The console, in an 80x24 pseudo-terminal.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::{Cluster, Fault, NEW, OLD, On, Signal, Terminal, objects};

/// Longer than the pause that makes a `y` count.
const PAUSE: Duration = Duration::from_millis(1500);

/// Prints how long a change took to show, for `--nocapture`. A loaded machine must not fail the test.
fn timed(what: &str, wait: impl FnOnce()) {
    let start = Instant::now();
    wait();
    println!("{what}: {:.2?}", start.elapsed());
}

#[test]
fn changes_show_as_they_happen_and_looking_writes_nothing() {
    let cluster = Cluster::at(OLD).controllers().start();
    cluster.add_nodes(1, 2, OLD);
    cluster.deploy(&objects::daemon_set("kube-system", "proxy"));
    let operator = cluster.operator();
    let mut console = operator.terminal(&["--to", NEW, "--command", "true"]);
    console.wait_for("2/2 ready");

    timed("a version change showed after", || {
        cluster.kubelets.upgrade("worker-2", NEW);
        let is_its_group = |line: &str| line.contains("worker") && line.contains(NEW) && line.contains("ahead");
        console.wait_until("the new group", |screen| screen.to_lowercase().lines().any(is_its_group));
    });
    cluster.kubelets.set_log("kube-system/proxy", b"fatal: bad port \x1b]0;owned\x07\x1b[2J \xff\n");
    timed("a crashloop showed after", || {
        cluster.kubelets.fail("kube-system/proxy", Fault::CrashLoop, On::Node("worker-2".into()));
        console.wait_for("kube-system/proxy-");
    });
    console.wait_for("fatal: bad port");
    assert!(!String::from_utf8_lossy(&console.bytes()).contains("\x1b]0;owned"));

    console.send("u");
    console.wait_for(Cluster::CONTEXT);
    sleep(PAUSE);
    let lists = |cluster: &Cluster| cluster.audit().iter().filter(|request| request.verb == "list").count();
    let lists_at_first = lists(&cluster);
    sleep(PAUSE * 2);
    assert_eq!(lists(&cluster), lists_at_first, "an idle console lists nothing");

    assert!(!console.screen().contains("stale"));
    timed("a frozen server showed as stale after", || {
        cluster.freeze_api();
        console.wait_for("stale");
    });
    cluster.thaw_api();
    timed("the thawed server showed as live after", || console.wait_until("live data", |it| !it.contains("stale")));
    timed("a dead server showed as stale after", || {
        cluster.kill_api();
        console.wait_for("stale");
    });
    cluster.start_api(OLD);
    timed("the restarted server showed as live after", || console.wait_until("live data", |it| !it.contains("stale")));

    assert!(cluster.writes().is_empty(), "{:?}", cluster.writes());
}

#[test]
fn only_a_deliberate_y_approves_and_only_one_node() {
    let cluster = Cluster::upgradable(1, 2);
    let (operator, step) = (cluster.operator(), cluster.kubelets.upgrade_command());
    let flags = ["--to", NEW, "--soak", "0", "--driver", "command", "--command", &step];
    let try_to_arm = |console: &mut Terminal| {
        console.wait_for("2/2 ready");
        console.send("u");
        console.wait_for("server-1");
        sleep(PAUSE);
        console.send("test\r");
    };

    let mut read_only = operator.terminal(&[&flags[..], &["--read-only"]].concat());
    try_to_arm(&mut read_only);
    sleep(PAUSE);
    assert!(cluster.writes().is_empty());
    drop(read_only);

    let mut console = operator.terminal(&flags);
    try_to_arm(&mut console);
    console.wait_for("[y] upgrade server-1");
    for attempt in
        [|it: &mut Terminal| it.send("\r"), |it: &mut Terminal| it.paste("y"), |it: &mut Terminal| it.send("\x04")]
    {
        sleep(PAUSE);
        attempt(&mut console);
    }
    sleep(PAUSE);
    assert!(cluster.api.cordoned().is_empty() && cluster.kubelets.stepped().is_empty());

    console.send("yyyy");
    // A key that is held down across the next card.
    let start = Instant::now();
    while !console.screen().contains("[y] upgrade worker-") {
        assert!(start.elapsed() < crate::support::PATIENCE, "no second card:\n{}", console.screen());
        console.send("y");
        sleep(Duration::from_millis(30));
    }
    console.send("yyyy");
    sleep(PAUSE * 2);
    assert_eq!(cluster.kubelets.stepped(), ["server-1"]);
    assert!(cluster.api.cordoned().is_empty());

    console.signal(Signal::TERM);
    console.exit_code();
    assert!(console.is_restored());
    operator.run(&["resume", "--yes"]).exits(0);
    crate::runs::assert_each_upgraded_once(&cluster);
}
