//! The console in a real terminal, on the rehearsal cluster.

use std::thread::sleep;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::{Operator, Terminal};

/// Longer than the pause that an approval needs.
pub const PAUSE: Duration = Duration::from_millis(900);

fn output(console: &Terminal) -> String {
    String::from_utf8_lossy(&console.bytes()).into_owned()
}

/// Text that is on the screen already would say nothing about the keys.
#[track_caller]
fn press(console: &mut Terminal, keys: &str, awaited: &str) {
    sleep(PAUSE);
    let before = console.screen();
    assert!(!before.contains(awaited), "{awaited:?} is shown before {keys:?}. The screen:\n{before}");
    console.send(keys);
    console.wait_for(awaited);
}

#[test]
fn the_demo_is_driven_to_its_end_and_runs_no_hook() {
    let operator = Operator::new();
    operator.configure("console.notify = 'touch notified'");
    let mut console = operator.terminal(&["--demo", "--soak", "0s"]);
    console.wait_for("CrashLoopBackOff");
    console.send("u\rdemo\r");
    loop {
        console.wait_until("an approval prompt or the end", |screen| {
            screen.contains("[y] upgrade") || screen.contains("Finished")
        });
        let screen = console.screen();
        let Some((_, rest)) = screen.split_once("[y] upgrade ") else { break };
        let approval = format!("[y] upgrade {}", rest.split_whitespace().next().unwrap());
        sleep(PAUSE);
        console.send("y");
        console.wait_until("the approval prompt to go", |screen| !screen.contains(&approval));
    }
    assert!(output(&console).contains("\x1b]2;NEEDS YOU"));
    assert!(!operator.home().join("notified").exists());
    console.send("q");
    assert_eq!(console.exit_code(), 0);
}

#[test]
fn the_hold_demo_holds_shows_why_and_goes_on_once_it_is_fixed() {
    let operator = Operator::new();
    let mut console = operator.terminal(&["--demo", "hold", "--soak", "0s"]);
    console.wait_for("behind by 1 minor");
    press(&mut console, "u\rdemo\r", "[y] upgrade worker-");
    press(&mut console, "y", "HELD");
    press(&mut console, "P", "DaemonSet kube-system/disk-agent  2/3 ready");
    // The pod's details quote this line too, but only the log wraps it here.
    press(&mut console, "p", "│   longer serves the v1alpha1 plugin API");
    press(&mut console, "4K", "error syncing pod kube-system/disk-agent");
    press(&mut console, "4", "HELD");
    press(&mut console, "S", "a rehearsal has no machines");
    console.send("\x1b");
    console.wait_until("the error to go", |screen| screen.contains("HELD") && !screen.contains("No shell"));
    press(&mut console, "f", "for this hold");
    press(&mut console, "\r", "accepted in a dry run");
    press(&mut console, "\ry\r", "That is not demo");
    press(&mut console, "\x7fdemo\r", "daemonset-old-revision is gone");
    press(&mut console, "\r", "no failing pod");
    press(&mut console, "c", "1/3 nodes");
}

#[test]
fn a_terminal_from_before_unicode_with_no_locale_gets_ascii() {
    let operator = Operator::new().env("LANG", "").env("TERM", "vt100");
    let console = operator.terminal(&["--demo"]);
    console.wait_for("x ahead of the API server");
    assert!(console.bytes().is_ascii());
}

#[test]
fn the_tail_of_a_long_burst_does_not_pass_for_a_fresh_key() {
    let operator = Operator::new();
    let mut console = operator.terminal(&["--demo"]);
    console.wait_for("Nodes");
    console.send("u\rdemo\r");
    console.wait_for("[y] upgrade cp-");
    console.send(&format!("j{}", "y".repeat(3000)));
    sleep(2 * PAUSE);
    console.send("?");
    // A frame arrives from the top down, so the footer is the last to change.
    console.wait_until("the whole help", |screen| screen.contains("Help") && !screen.contains("[y] upgrade"));
    console.send("?");
    console.wait_for("[y] upgrade cp-");
    assert!(console.screen().contains(" 0/"), "{}", console.screen());
}

#[test]
fn no_colour_and_no_utf8_lose_no_word() {
    let operator = Operator::new().env("NO_COLOR", "1").env("LC_ALL", "C");
    let console = operator.terminal(&["--demo", "--theme", "dark"]);
    console.wait_for("x ahead of the API server");
    let colour = regex::Regex::new(r"\x1b\[([0-9]*;)*(3[0-8]|4[0-8]|9[0-7]|10[0-7])(;[0-9]*)*m").unwrap();
    assert!(console.bytes().is_ascii() && !colour.is_match(&output(&console)));
}

#[test]
fn a_terminal_of_sixteen_colours_gets_no_others() {
    let operator = Operator::new().env("TERM", "linux");
    let console = operator.terminal(&["--demo", "--theme", "nord"]);
    console.wait_for("CrashLoopBackOff");
    let has =
        |codes: &str| regex::Regex::new(&format!(r"\x1b\[[0-9;]*;({codes})[;m]")).unwrap().is_match(&output(&console));
    assert!(has("31|91") && !has("38|48"));
}

#[test]
fn a_fix_reaches_the_clipboard_in_pieces_that_gnu_screen_passes_on() {
    for in_screen in [false, true] {
        let operator = if in_screen { Operator::new().env("STY", "1.pts-0") } else { Operator::new() };
        let mut console = operator.terminal(&["--demo"]);
        console.wait_for("CrashLoopBackOff");
        console.send("2c");
        console.wait_for("clipboard");
        let written = output(&console);
        assert_eq!(written.contains("\x1bP\x1b]52"), in_screen);
        let joined = written.replace("\x1b\\\x1bP", "");
        let encoded = joined.split_once("\x1b]52;c;").unwrap().1.split_once('\x07').unwrap().0;
        let copied = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
        assert_eq!(operator.run(&["check", "--demo", "-o", "json"]).json()["findings"][0]["fix"], copied);
    }
}

#[test]
fn a_new_size_is_drawn_for() {
    let operator = Operator::new();
    let mut console = operator.terminal(&["--demo"]);
    console.wait_for("Nodes");
    console.resize(200, 60);
    console
        .wait_until("two columns", |screen| screen.contains("Fleet") && screen.lines().last().unwrap().contains("[q]"));
}

#[test]
fn ctrl_z_gives_the_terminal_to_the_shell_and_fg_takes_it_back() {
    let operator = Operator::new().env("PS1", "shell> ");
    let mut shell = Terminal::open(&operator.other_command("sh", &["-i"]), 80, 24);
    shell.send("\"$UPKEEL\" --demo\r");
    shell.wait_for("Nodes");
    shell.send("\x1a");
    shell.wait_for("Stopped");
    assert!(shell.is_restored());
    shell.send("fg\r");
    shell.wait_for("Failing system pods");
    shell.send("q");
    shell.wait_until("the shell", |screen| screen.trim_end().ends_with("shell>"));
    assert!(shell.is_restored());
}

#[test]
fn a_broken_theme_is_named_with_its_line() {
    let operator = Operator::new();
    operator.write("config/upkeel/themes/mine.toml", "good = 'green'\ndnager = 'red'\n");
    operator.run(&["--demo", "--theme", "mine"]).exits(2).says("mine.toml: line 2: `dnager` is not a role");
    operator.run(&["--demo", "--theme", "drak"]).exits(2).says("choose one of default, dark");
}
