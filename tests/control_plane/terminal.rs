//! The console, in an 80x24 pseudo-terminal.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Cluster, Fault, NEW, OLD, On, Operator, Signal, Terminal};
use crate::support::{files_under, free_port, objects, wait_until};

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
    for attempt in [
        |it: &mut Terminal| it.send("\r"),
        |it: &mut Terminal| it.paste("y"),
        |it: &mut Terminal| it.send("\x04"),
        |it: &mut Terminal| it.send("yyyy"),
    ] {
        sleep(PAUSE);
        attempt(&mut console);
    }
    sleep(PAUSE);
    assert!(cluster.api.cordoned().is_empty() && cluster.kubelets.stepped().is_empty());

    // A key that is held down across the next approval prompt, and first repeats after X11's delay.
    console.send("y");
    sleep(Duration::from_millis(660));
    let start = Instant::now();
    while !console.screen().contains("[y] upgrade worker-") {
        assert!(start.elapsed() < crate::support::PATIENCE, "no second approval prompt:\n{}", console.screen());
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

fn script(operator: &Operator, name: &str, lines: &str) -> PathBuf {
    let path = operator.write(name, format!("#!/bin/sh\n{lines}\n"));
    std::fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
    path
}

fn read(operator: &Operator, name: &str) -> String {
    std::fs::read_to_string(operator.home().join(name)).unwrap_or_default()
}

#[test]
fn an_approval_a_hold_and_the_end_each_call_the_operator() {
    let cluster = Cluster::upgradable(1, 0);
    let operator = cluster.operator();
    operator.configure(
        r#"console.notify = 'echo "$UPKEEL_EVENT|$UPKEEL_CONTEXT|$UPKEEL_NODE|$UPKEEL_MESSAGE" >> calls; test ! -e down'"#,
    );
    let fixed = operator.home().join("fixed");
    let step = format!("test -e {} || exit 7; {}", fixed.display(), cluster.kubelets.upgrade_command());
    let mut console = operator.terminal(&["--to", NEW, "--soak", "0", "--command", &step]);
    let called = |console: &Terminal, times: usize, title: &str| {
        wait_until("the hook", || read(&operator, "calls").lines().count() == times);
        assert_eq!(console.bells(), times);
        assert!(console.title().starts_with(title), "{}", console.title());
        sleep(PAUSE);
    };
    console.wait_for("1/1 ready");
    console.send("utest\r");
    console.wait_for("[y] upgrade server-1");
    called(&console, 1, "NEEDS YOU: upkeel test: approve");
    operator.write("down", "");
    console.send("y");
    console.wait_for("The notify hook failed");
    called(&console, 2, "NEEDS YOU: upkeel test: held");
    operator.write("fixed", "");
    console.send("r");
    console.wait_for("Finished");
    called(&console, 3, "upkeel test: finished");

    let calls = read(&operator, "calls");
    let starts = ["approval|test|server-1|approve: upgrade server-1", "hold|test|server-1|held: ", "ended|test||fini"];
    assert!(calls.lines().zip(starts).all(|(call, start)| call.starts_with(start)), "{calls}");
}

#[test]
fn a_picked_context_opens_with_its_own_settings_and_a_dead_one_comes_back() {
    let cluster = Cluster::at(OLD).start();
    cluster.add_nodes(1, 1, OLD);
    let mut config: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig()).unwrap()).unwrap();
    let context = config["contexts"][0]["context"].clone();
    let dead = json!({"server": format!("https://127.0.0.1:{}", free_port()), "insecure-skip-tls-verify": true});
    config["clusters"].as_array_mut().unwrap().push(json!({"name": "dead", "cluster": dead}));
    config["contexts"].as_array_mut().unwrap().extend([
        json!({"name": "prod-eu", "context": context}),
        json!({"name": "gone", "context": objects::merged(context.clone(), json!({"cluster": "dead"}))}),
    ]);
    let operator = Operator::new();
    let kubeconfig = operator.write("kubeconfig", config.to_string());
    let operator = operator.env("KUBECONFIG", kubeconfig);
    operator.configure("[contexts.'prod-*']\nread-only = true\nconsole.production = true");

    let mut console = operator.terminal(&["--to", NEW, "--command", "true"]);
    console.wait_for("looking only");
    assert!(!console.screen().contains("PRODUCTION"));
    console.send("C/prod\r\r");
    console.wait_for("PRODUCTION");
    console.wait_for("read-only");
    console.send("u");
    console.wait_for("Driver");
    console.send("prod-eu\r");
    console.wait_for("Error");
    console.send("\tC/gone\r\r");
    console.wait_for("Could not open gone");
    assert!(console.screen().contains("prod-eu") && console.screen().contains("PRODUCTION"));
    console.send("q");
    assert_eq!(console.exit_code(), 0);
    assert!(console.is_restored() && cluster.writes().is_empty());
}

#[test]
fn a_credential_plugin_is_lent_the_terminal_in_a_run_and_calls_the_operator() {
    let cluster = Cluster::upgradable(1, 0);
    let operator = cluster.operator();
    operator.configure(r#"console.notify = 'echo "$UPKEEL_EVENT: $UPKEEL_MESSAGE" >> calls'"#);
    // Each login lasts for as many seconds as the code that is typed.
    let status = format!(r#""token": "{}", "expirationTimestamp": "'$end'""#, Cluster::TOKEN);
    let plugin = format!(
        r#"printf 'Your code: ' >&2; read -r code; test "$code" != wrong || exit 1
           end=$(date -u -d "+$code seconds" +%Y-%m-%dT%H:%M:%SZ)
           echo '{{"kind": "ExecCredential", "status": {{{status}}}}}'"#
    );
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Always",
        "command": script(&operator, "plugin", &plugin)});
    let operator = operator.env("KUBECONFIG", cluster.kubeconfig_with("plugin", json!({"exec": exec})));

    let mut console = operator.terminal(&["--to", NEW, "--command", "true"]);
    console.wait_for("Your code:");
    console.send("30\r");
    console.wait_for("1/1 ready");
    console.send("utest\r");
    console.wait_for("[y] upgrade server-1");
    let answer = |console: &mut Terminal, code: &str| {
        console.wait_until("the plugin", |screen| screen.trim_end().ends_with("Your code:"));
        assert!(console.is_restored());
        console.send(code);
    };
    answer(&mut console, "wrong\r");
    console.wait_for("Could not log in");
    assert!(read(&operator, "calls").contains("action: waiting for you to log in again"));
    console.send("\x1b");
    answer(&mut console, "3600\r");
    console.wait_for("[y] upgrade server-1");
    console.send("?");
    console.wait_for("Help");
}

#[test]
fn a_sudo_password_is_asked_for_until_it_is_right_and_never_shown() {
    let cluster = Cluster::upgradable(1, 0);
    let operator = cluster.operator();
    // It answers as a node's login does, and connects to nothing.
    let ssh = r#"case " $* " in *" -G "*) exit;; esac
        echo upkeel:logged-in; read -r password
        case $password in
          "") echo "sudo: a password is required" >&2; exit 1;;
          "open sesame") echo upkeel:root; echo yes > "$HOME/became-root";;
          *) echo "Sorry, try again." >&2; exit 1;;
        esac"#;
    let directory = script(&operator, "bin/ssh", ssh).parent().unwrap().to_owned();
    let operator = operator.env("PATH", format!("{}:{}", directory.display(), std::env::var("PATH").unwrap()));
    let mut console = operator.terminal(&["--to", NEW, "--driver", "kubeadm"]);
    console.wait_for("1/1 ready");
    console.send("u");
    console.wait_for("need a password");
    console.send("\rbarley\r");
    console.wait_for("refused that password");
    console.send("\ropen sesame\r");
    wait_until("root", || !read(&operator, "became-root").is_empty());
    console.wait_until("the plan", |screen| screen.contains("Driver") && !screen.contains("password"));

    let preflight = ["plan", "--to", NEW, "--driver", "kubeadm", "--preflight"];
    operator.run(&preflight).exits(2).says("Run --preflight on a terminal");
    let mut plan = operator.terminal(&preflight);
    plan.wait_for("sudo password");
    plan.send("open sesame\r");
    plan.wait_for("preflight was run");

    let kept = files_under(operator.home()).into_iter().filter(|(name, _)| !name.ends_with("bin/ssh"));
    for (place, bytes) in kept.chain([("the screen".into(), console.bytes()), ("the plan".into(), plan.bytes())]) {
        assert!(!String::from_utf8_lossy(&bytes).contains("sesame"), "in {place}");
    }
}

#[test]
fn a_hold_leads_to_the_nodes_journal_its_shell_and_all_of_its_pods_events() {
    let cluster = Cluster::upgradable(1, 0);
    let operator = cluster.operator();
    // It runs here what it is to run on the node, and only the node's address is known to it.
    let ssh = r#"case " $* " in
          *" -G "*) exit;;
          *" -- server-1"*) echo "ssh: Could not resolve hostname server-1" >&2; exit 255;;
          *" -t "*) test ! -e "$HOME/away" || exit 255; echo "$*" > "$HOME/login"; echo "a shell"; exec cat;;
        esac
        echo upkeel:logged-in; read -r password; read -r length; script=$(dd bs=1 count="$length" 2>/dev/null)
        journalctl() { case $* in *kubelet) echo "journal $*"; echo "token=hunter2hunter2";; esac; }
        systemctl() { test "$3" = kubelet; }
        eval "$script""#;
    let directory = script(&operator, "bin/ssh", ssh).parent().unwrap().to_owned();
    let operator = operator.env("PATH", format!("{}:{}", directory.display(), std::env::var("PATH").unwrap()));
    operator.configure("drivers.ssh.user = 'ops'");
    let on_the_node = json!({"containers": [{"name": "main", "image": "agent"}], "nodeName": "server-1"});
    let mirror = json!({"namespace": "default", "name": "agent", "annotations": {"kubernetes.io/config.mirror": "1"}});
    cluster.api.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": mirror, "spec": on_the_node}));
    cluster.api.create(&json!({"apiVersion": "v1", "kind": "Event", "type": "Normal", "reason": "Pulling",
        "metadata": {"namespace": "default", "name": "agent.1"}, "message": "a slow registry",
        "involvedObject": {"kind": "Pod", "namespace": "default", "name": "agent"}}));
    let mut console = operator.terminal(&["--to", NEW, "--command", "exit 7"]);
    let press = |console: &mut Terminal, key: &str, awaited: &str| {
        sleep(PAUSE / 2);
        console.send(key);
        console.wait_for(awaited);
    };
    console.wait_for("1/1 ready");
    press(&mut console, "utest\r", "[y] upgrade server-1");
    press(&mut console, "y", "HELD");

    press(&mut console, "K", "token=");
    assert!(
        console.screen().contains("-f -u kubelet") && !console.screen().contains("hunter2"),
        "{}",
        console.screen()
    );
    press(&mut console, "q", "HELD");
    press(&mut console, "P", "Pulling: a slow registry");
    press(&mut console, "q", "HELD");

    // The journal has found the way that works.
    press(&mut console, "S", "a shell\n");
    // Ctrl-Z stops nobody: `cat` repeats what the terminal has echoed.
    press(&mut console, "\x1aawake\r", "awake\nawake");
    assert!(console.is_restored() && read(&operator, "login").starts_with("-l ops "));
    press(&mut console, "\x03", "HELD");
    operator.write("away", "");
    press(&mut console, "S", "y and Enter to try server-1");
    assert!(!console.screen().contains("Could not resolve hostname"), "the other way was tried unasked");
    press(&mut console, "y\r", "Press Enter to go back.");
    assert!(console.screen().contains("Could not resolve hostname"));
    press(&mut console, "\r", "HELD");
    press(&mut console, "s", "Stopped");
}
