//! Consent is deliberate.

use super::views::{self, CONTEXT, HOLD};
use super::*;
use crate::run::Answer;

fn approval(question: u64) -> Command {
    Command::Answer { question, answer: Answer::Approve }
}

fn with_target(view: View) -> Desk {
    Desk::with(view, Options { target: "1.34.3".parse().ok(), ..Options::default() })
}

#[test]
fn a_burst_approves_no_node_however_fast_the_next_approvals_come() {
    let mut desk = Desk::new(views::approval(1, 0));
    desk.sees("[y] upgrade worker-1");
    for next in 2..6 {
        desk.types("y");
        desk.show(views::approval(next, 0));
    }
    assert_eq!(desk.sent(), []);
}

#[test]
fn a_held_key_approves_one_node_at_most() {
    for (first_repeat, approved) in [(250, None), (500, Some(1)), (660, Some(1))] {
        let mut desk = Desk::new(views::approval(1, 0));
        desk.types("y");
        desk.wait(first_repeat);
        desk.show(views::approval(2, 0));
        for _ in 0..100 {
            desk.types("y");
            desk.wait(33);
        }
        assert_eq!(desk.sent(), Vec::from_iter(approved.map(approval)), "{first_repeat}");
    }
}

#[test]
fn a_y_counts_after_half_a_second_without_a_key_and_not_before() {
    let mut desk = Desk::new(views::approval(1, 0));
    desk.types("j");
    desk.wait(499);
    desk.types("y");
    desk.sees("too soon");
    assert_eq!(desk.sent(), []);
    desk.wait(500);
    desk.types("y");
    assert_eq!(desk.sent(), [approval(1)]);
}

#[test]
fn a_y_is_sent_once_400_ms_have_passed_without_another_key() {
    for (gap, approved) in [(399, None), (400, Some(1))] {
        let mut desk = Desk::new(views::approval(1, 0));
        desk.types("y");
        desk.wait(gap);
        assert_eq!(desk.effects.contains(&Effect::Send(approval(1))), approved.is_some());
        desk.types("j");
        assert_eq!(desk.sent(), Vec::from_iter(approved.map(approval)));
    }
}

#[test]
fn a_shell_command_does_nothing_at_a_hold_in_a_step_or_on_an_approval() {
    for view in [views::held(2), views::working(1), views::approval(1, 0)] {
        for command in ["whoami\r", "cat x\r", "reboot\r", "sudo -i\r", "ls", "echo app\r", "query", "jq", "date\r"] {
            let mut desk = Desk::new(view.clone());
            desk.types(command);
            assert!(desk.sent().is_empty() && !desk.has_quit(), "{command}");
        }
    }
}

#[test]
fn losses_that_a_frozen_display_has_not_shown_are_not_agreed_to() {
    let mut desk = Desk::new(views::approval(1, 40));
    desk.give(Input::Receipt);
    for _ in 0..20 {
        desk.wait(1000);
        desk.types("y");
    }
    assert_eq!(desk.sent(), []);
    // One receipt is lost, and that which the refused key asked for makes up for it.
    desk.frame();
    desk.give(Input::Receipt);
    desk.wait(1000);
    desk.types("y");
    assert_eq!(desk.sent(), [approval(1)]);
}

#[test]
fn a_y_counts_only_for_an_approval_that_was_in_sight_when_it_was_pressed() {
    let mut desk = Desk::new(views::working(1));
    desk.receive(views::approval(2, 0));
    desk.types("y");

    // This one was read before the frame went out, and handled after.
    desk.wait(1000);
    let pressed = desk.clock;
    desk.wait(5);
    desk.show(views::approval(3, 0));
    desk.give(Input::Key(Key::plain(KeyCode::Char('y')), pressed));

    for elsewhere in ["1", "4?"] {
        desk.types(elsewhere);
        desk.wait(1000);
        desk.types("y");
    }
    desk.types("\x1b");
    desk.give(Input::Resize(Size::new(20, 5)));
    desk.frame();
    desk.wait(1000);
    desk.types("y");
    assert_eq!(desk.sent(), []);
}

#[test]
fn enter_a_paste_and_end_of_input_approve_nothing() {
    let mut desk = Desk::new(views::approval(1, 0));
    for key in [Key::ENTER, Key::END_OF_INPUT, Key::plain(KeyCode::Char(' ')), Key::control('y')] {
        desk.wait(1000);
        desk.press(key);
    }
    desk.wait(1000);
    desk.give(Input::Paste("y\ny\n".into(), desk.clock));
    desk.types("y");
    assert_eq!(desk.sent(), []);
    desk.sees("[y] upgrade worker-1");
}

#[test]
fn approving_ahead_takes_two_deliberate_keys_and_enter_is_not_one() {
    let mut desk = Desk::new(views::approval(1, 0));
    desk.types("ja");
    assert!(desk.app.prompt.is_none());
    desk.wait(500);
    desk.types("a");
    desk.wait(400);
    desk.types("3y");
    desk.wait(1000);
    desk.types("\r");
    assert_eq!(desk.sent(), []);
    desk.sees("[y] approve 3 workers");
    desk.wait(500);
    desk.types("y");
    assert_eq!(desk.sent(), [Command::Answer { question: 1, answer: Answer::ApproveNext(3) }]);
}

#[test]
fn every_loss_has_been_in_sight_before_a_y_agrees_to_it() {
    let mut desk = Desk::new(views::approval(1, 40));
    let mut seen = desk.screen();
    while desk.sent().is_empty() {
        assert!(seen.len() < 100_000, "{}", desk.screen());
        seen += &desk.screen();
        desk.wait(1000);
        desk.types("y");
    }
    assert!((0..40).all(|n| seen.contains(&format!("shop/cache{n} loses"))));
}

#[test]
fn a_burst_retries_a_step_once_and_parking_takes_the_nodes_name() {
    let mut desk = Desk::new(views::held(2));
    desk.types("r");
    desk.wait(400);
    desk.show(views::held(2));
    desk.types("rr");
    desk.wait(500);
    assert_eq!(desk.sent(), [Command::Answer { question: HOLD, answer: Answer::Retry { typed: String::new() } }]);
    desk.types("pworker-\r");
    assert_eq!(desk.sent(), []);
    desk.types("2\r");
    assert_eq!(desk.sent(), [Command::Answer { question: HOLD, answer: Answer::Park { typed: "worker-2".into() } }]);
}

#[test]
fn a_name_typed_while_the_plan_is_made_arms_it_when_it_is_ready() {
    let mut desk = with_target(views::looking());
    desk.types(&format!("u{CONTEXT}\r"));
    desk.show(views::planning());
    assert_eq!(desk.sent(), [Command::Propose("1.34.3".parse().ok())]);
    desk.show(views::planned(|_| {}));
    desk.show(views::planned(|_| {}));
    assert_eq!(desk.sent(), [Command::Arm { typed: CONTEXT.into() }]);
    desk.show(views::approval(1, 0));
    desk.sees("[y] upgrade worker-1");
}

#[test]
fn a_name_typed_for_one_plan_does_not_arm_the_plan_before_it() {
    let mut desk = with_target(views::planned(|_| {}));
    desk.types(&format!("u{CONTEXT}\r"));
    assert!(matches!(desk.sent()[..], [Command::Propose(_)]));
}

#[test]
fn no_letter_of_a_name_is_an_action_and_nothing_but_the_name_arms() {
    let mut desk = with_target(views::looking());
    desk.types("u");
    desk.show(views::planned(|_| {}));
    desk.sent();
    let letters = String::from_iter(('!'..='~').filter(|letter| *letter != '?'));
    desk.types(&format!("\r{letters}\r"));
    desk.sees("That was not the context's name");
    desk.give(Input::Paste(format!("{CONTEXT}\n"), desk.clock));
    assert!(desk.sent().is_empty() && !desk.has_quit());
    desk.types("\r");
    assert_eq!(desk.sent(), [Command::Arm { typed: CONTEXT.into() }]);
}

#[test]
fn esc_takes_back_a_name_that_waits_for_its_plan() {
    let mut desk = with_target(views::looking());
    for error in [None, Some("the same key dismisses this".to_owned())] {
        desk.types(&format!("u{CONTEXT}\r"));
        desk.app.error = error;
        desk.types("\x1b");
        desk.show(views::planned(|_| {}));
        assert!(matches!(desk.sent()[..], [Command::Propose(_)]));
    }
}

#[test]
fn habits_from_other_programs_change_nothing_on_an_approval() {
    let mut desk = Desk::new(views::approval(1, 0));
    desk.types(":");
    desk.sees("no command line");
    desk.types("pods\r");
    desk.wait(1000);
    desk.types("n\r");
    desk.sees("Type worker-1 to confirm");
    assert_eq!(desk.sent(), []);
    desk.types("worker-1\r");
    assert_eq!(desk.sent(), [Command::Answer { question: 1, answer: Answer::SkipDrain }]);
}

#[test]
fn a_shell_command_that_begins_with_w_waives_nothing() {
    let mut desk = Desk::new(views::held(1));
    desk.types("w");
    desk.wait(600);
    desk.types("hoami");
    desk.press(Key::ENTER);
    desk.sees("The reason: hoami");
    desk.wait(600);
    desk.types("yum list");
    desk.press(Key::ENTER);
    desk.wait(600);
    assert_eq!(desk.sent(), []);
    desk.types("y");
    desk.wait(600);
    assert_eq!(desk.sent(), [Command::Answer { question: HOLD, answer: Answer::Waive { reason: "hoami".into() } }]);
}
