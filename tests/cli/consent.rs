//! Keys that were not meant as an answer, in a real terminal.

use std::thread::sleep;
use std::time::Duration;

use crate::console::PAUSE;
use crate::support::{NEW, Operator, Terminal};
use crate::with_snapshot;

const CONSOLE: [&str; 6] = ["--from", "cluster", "--to", NEW, "--soak", "0"];
const FIRST_APPROVAL: &str = "[y] upgrade server-1";
const SECOND_APPROVAL: &str = "[y] upgrade worker-1";

fn context_name(screen: &str, before: &str) -> String {
    screen.split_once(before).unwrap().1.split([' ', ')']).next().unwrap().to_owned()
}

fn at_the_first_approval(mut console: Terminal) -> Terminal {
    console.wait_for("Nodes");
    console.send("u");
    console.wait_for("context's name: ");
    console.send(&format!("{}\r", context_name(&console.screen(), "context's name: ")));
    console.wait_for(FIRST_APPROVAL);
    sleep(PAUSE);
    console
}

fn cluster() -> Operator {
    with_snapshot(Vec::new())
}

#[test]
fn text_that_was_meant_for_a_shell_answers_nothing() {
    let operator = cluster();
    let mut console = at_the_first_approval(operator.terminal(&CONSOLE));
    let pastes = ["yum list installed kubelet", "sudo -i\r", "helm\r", "y\r", "apt update\r", "echo app\r", "query"];
    for (text, gap) in pastes.map(|text| (text, 0)).into_iter().chain([("df -h", 120), ("yes", 250)]) {
        for letter in text.chars() {
            console.send(&letter.to_string());
            sleep(Duration::from_millis(gap));
        }
        sleep(PAUSE);
        let screen = console.screen();
        assert!(
            screen.contains(FIRST_APPROVAL) && !screen.contains("Keep pods") && !screen.contains("kept through"),
            "after {text:?}:\n{screen}"
        );
    }
    console.send("y");
    console.wait_for(SECOND_APPROVAL);
}

#[test]
fn an_approval_behind_a_frozen_display_is_not_approved() {
    let operator = cluster();
    let mut console = at_the_first_approval(operator.terminal(&CONSOLE));
    console.freeze();
    console.send("y");
    console.wait_behind_the_freeze_for(SECOND_APPROVAL);
    for _ in 0..2 {
        sleep(PAUSE);
        console.send("y");
    }
    sleep(PAUSE);
    console.thaw();
    assert!(console.screen().contains(SECOND_APPROVAL), "{}", console.screen());
    console.wait_for("before the question did");
    console.send("y");
    console.wait_for("[y] upgrade worker-2");
}

#[test]
fn a_terminal_that_gives_no_receipts_can_approve() {
    let operator = cluster();
    let mut console = at_the_first_approval(Terminal::mute(&operator.command(&CONSOLE)));
    console.send("y");
    console.wait_for(SECOND_APPROVAL);
}

fn at_the_first_prompt(mut terminal: Terminal) -> Terminal {
    terminal.wait_for("context's name (");
    terminal.send(&format!("{}\r", context_name(&terminal.screen(), "context's name (")));
    terminal.wait_for("[q]uit?");
    terminal
}

fn approvals_at_quitting(mut terminal: Terminal) -> usize {
    terminal.wait_until("a prompt", |screen| screen.contains("worker-1 (worker)") && screen.trim_end().ends_with('?'));
    terminal.send("q\r");
    assert_eq!(terminal.exit_code(), 1);
    assert!(terminal.is_restored());
    String::from_utf8_lossy(&terminal.bytes()).matches(" approved").count()
}

#[test]
fn line_mode_takes_no_answer_behind_a_frozen_display() {
    let operator = cluster();
    let mut terminal = at_the_first_prompt(operator.terminal(&[&["upgrade"], &CONSOLE[..]].concat()));
    terminal.freeze();
    terminal.send("y\r");
    terminal.wait_behind_the_freeze_for("worker-1 (worker)");
    sleep(4 * PAUSE);
    terminal.send("y\r");
    sleep(PAUSE);
    terminal.thaw();
    assert_eq!(approvals_at_quitting(terminal), 1);
}

#[test]
fn line_mode_takes_no_answer_from_a_paste_of_several_lines() {
    let operator = cluster();
    let mut terminal = at_the_first_prompt(operator.terminal(&[&["upgrade"], &CONSOLE[..]].concat()));
    for (earlier, paste) in ["y\rls\r", "y\rkubectl get nodes"].into_iter().enumerate() {
        terminal.send(paste);
        let is_refused = |screen: &str| screen.matches("did not count").count() > earlier;
        terminal.wait_until("a refusal", |screen| is_refused(screen) && screen.trim_end().ends_with('?'));
    }
    terminal.send("y\r");
    assert_eq!(approvals_at_quitting(terminal), 1);
}

#[test]
fn line_mode_is_not_armed_by_a_paste_that_begins_with_the_contexts_name() {
    let operator = cluster();
    let mut terminal = operator.terminal(&[&["upgrade"], &CONSOLE[..]].concat());
    terminal.wait_for("context's name (");
    terminal.send(&format!("{}\rkubectl get nodes\r", context_name(&terminal.screen(), "context's name (")));
    terminal.wait_until("a refusal", |screen| screen.contains("did not count") && screen.trim_end().ends_with(':'));
    assert!(!terminal.screen().contains(" armed "));
}

#[test]
fn line_mode_works_on_a_terminal_that_gives_no_receipts() {
    let operator = cluster();
    let mut terminal = at_the_first_prompt(Terminal::mute(&operator.command(&[&["upgrade"], &CONSOLE[..]].concat())));
    terminal.send("y\r");
    assert_eq!(approvals_at_quitting(terminal), 1);
}
