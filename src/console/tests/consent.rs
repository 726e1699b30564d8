//! Consent is deliberate.

use super::views::{self, CONTEXT, HOLD};
use super::*;
use crate::run::Answer;

fn approval(question: u64) -> Command {
    Command::Answer { question, answer: Answer::Approve }
}

fn with_target(view: View) -> Harness {
    Harness::with(view, Options { target: "1.34.3".parse().ok(), ..Options::default() })
}

#[test]
fn a_burst_approves_no_node_however_fast_the_next_approvals_come() {
    let mut console = Harness::new(views::approval(1, 0));
    console.sees("[y] upgrade worker-1");
    for next in 2..6 {
        console.types("y");
        console.show(views::approval(next, 0));
    }
    assert_eq!(console.sent(), []);
}

#[test]
fn a_held_key_approves_one_node_at_most() {
    for (first_repeat, approved) in [(250, None), (500, Some(1)), (660, Some(1))] {
        let mut console = Harness::new(views::approval(1, 0));
        console.types("y");
        console.wait(first_repeat);
        console.show(views::approval(2, 0));
        for _ in 0..100 {
            console.types("y");
            console.wait(33);
        }
        assert_eq!(console.sent(), Vec::from_iter(approved.map(approval)), "{first_repeat}");
    }
}

#[test]
fn a_y_counts_after_half_a_second_without_a_key_and_not_before() {
    let mut console = Harness::new(views::approval(1, 0));
    console.types("j");
    console.wait(499);
    console.types("y");
    console.sees("too soon");
    assert_eq!(console.sent(), []);
    console.wait(500);
    console.types("y");
    assert_eq!(console.sent(), [approval(1)]);
}

#[test]
fn a_y_is_sent_once_400_ms_have_passed_without_another_key() {
    for (gap, approved) in [(399, None), (400, Some(1))] {
        let mut console = Harness::new(views::approval(1, 0));
        console.types("y");
        console.wait(gap);
        assert_eq!(console.effects.contains(&UiEffect::Send(approval(1))), approved.is_some());
        console.types("j");
        assert_eq!(console.sent(), Vec::from_iter(approved.map(approval)));
    }
}

#[test]
fn a_shell_command_does_nothing_at_a_hold_in_a_step_or_on_an_approval() {
    for view in [views::held(2), views::working(1), views::approval(1, 0)] {
        for command in ["whoami\r", "cat x\r", "reboot\r", "sudo -i\r", "ls", "echo app\r", "query", "jq", "date\r"] {
            let mut console = Harness::new(view.clone());
            console.types(command);
            assert!(console.sent().is_empty() && !console.has_quit(), "{command}");
        }
    }
}

#[test]
fn losses_that_a_frozen_display_has_not_shown_are_not_agreed_to() {
    let mut console = Harness::new(views::approval(1, 40));
    console.give(UiInput::Receipt);
    for _ in 0..20 {
        console.wait(1000);
        console.types("y");
    }
    assert_eq!(console.sent(), []);
    // One receipt is lost, and that which the refused key asked for makes up for it.
    console.frame();
    console.give(UiInput::Receipt);
    console.wait(1000);
    console.types("y");
    assert_eq!(console.sent(), [approval(1)]);
}

#[test]
fn a_y_counts_only_for_an_approval_that_was_in_sight_when_it_was_pressed() {
    let mut console = Harness::new(views::working(1));
    console.receive(views::approval(2, 0));
    console.types("y");

    // This one was read before the frame went out, and handled after.
    console.wait(1000);
    let pressed = console.clock;
    console.wait(5);
    console.show(views::approval(3, 0));
    console.give(UiInput::Key(Key::plain(KeyCode::Char('y')), pressed));

    for elsewhere in ["1", "4?"] {
        console.types(elsewhere);
        console.wait(1000);
        console.types("y");
    }
    console.types("\x1b");
    console.give(UiInput::Resize(Size::new(20, 5)));
    console.frame();
    console.wait(1000);
    console.types("y");
    assert_eq!(console.sent(), []);
}

#[test]
fn enter_a_paste_and_end_of_input_approve_nothing() {
    let mut console = Harness::new(views::approval(1, 0));
    for key in [Key::ENTER, Key::END_OF_INPUT, Key::plain(KeyCode::Char(' ')), Key::control('y')] {
        console.wait(1000);
        console.press(key);
    }
    console.wait(1000);
    console.give(UiInput::Paste("y\ny\n".into(), console.clock));
    console.types("y");
    assert_eq!(console.sent(), []);
    console.sees("[y] upgrade worker-1");
}

#[test]
fn approving_ahead_takes_two_deliberate_keys_and_enter_is_not_one() {
    let mut console = Harness::new(views::approval(1, 0));
    console.types("ja");
    assert!(!console.app.has_prompt());
    console.wait(500);
    console.types("a");
    console.wait(400);
    console.types("3y");
    console.wait(1000);
    console.types("\r");
    assert_eq!(console.sent(), []);
    console.sees("[y] approve 3 workers");
    console.wait(500);
    console.types("y");
    assert_eq!(console.sent(), [Command::Answer { question: 1, answer: Answer::ApproveNext(3) }]);
}

#[test]
fn every_loss_has_been_in_sight_before_a_y_agrees_to_it() {
    let mut console = Harness::new(views::approval(1, 40));
    let mut seen = console.screen();
    while console.sent().is_empty() {
        assert!(seen.len() < 100_000, "{}", console.screen());
        seen += &console.screen();
        console.wait(1000);
        console.types("y");
    }
    assert!((0..40).all(|n| seen.contains(&format!("shop/cache{n} loses"))));
}

#[test]
fn a_frame_drawn_while_an_answer_is_on_its_way_has_shown_no_loss() {
    let mut console = Harness::new(views::approval(1, 40));
    console.strikes('d');
    console.frame();
    assert_eq!(console.sent(), [Command::Answer { question: 1, answer: Answer::Defer }]);
    // The session has refused that answer, and asks the same question still.
    console.show(views::approval(1, 40));
    console.strikes('y');
    console.sees("lists more losses");
    assert_eq!(console.sent(), []);
}

#[test]
fn a_frame_that_was_drawn_and_never_written_has_shown_nothing() {
    let mut console = Harness::new(views::approval(1, 40));
    console.app.draw(&mut Buffer::empty(ratatui::layout::Rect::new(0, 0, 80, 200)));
    console.frame();
    console.strikes('y');
    assert_eq!(console.sent(), []);
}

#[test]
fn a_burst_retries_a_step_once_and_parking_takes_the_nodes_name() {
    let mut console = Harness::new(views::held(2));
    console.types("r");
    console.wait(400);
    console.show(views::held(2));
    console.types("rr");
    console.wait(500);
    assert_eq!(console.sent(), [Command::Answer { question: HOLD, answer: Answer::Retry { typed: String::new() } }]);
    console.types("pworker-\r");
    assert_eq!(console.sent(), []);
    console.types("2\r");
    assert_eq!(console.sent(), [Command::Answer { question: HOLD, answer: Answer::Park { typed: "worker-2".into() } }]);
}

#[test]
fn a_name_typed_while_the_plan_is_made_arms_it_when_it_is_ready() {
    let mut console = with_target(views::looking());
    console.types(&format!("u{CONTEXT}\r"));
    console.show(views::planning());
    assert_eq!(console.sent(), [Command::Propose("1.34.3".parse().ok())]);
    console.show(views::planned(|_| {}));
    console.show(views::planned(|_| {}));
    assert_eq!(console.sent(), [Command::Arm { typed: CONTEXT.into() }]);
    console.show(views::approval(1, 0));
    console.sees("[y] upgrade worker-1");
}

#[test]
fn a_name_typed_for_one_plan_does_not_arm_the_plan_before_it() {
    let mut console = with_target(views::planned(|_| {}));
    console.types(&format!("u{CONTEXT}\r"));
    assert!(matches!(console.sent()[..], [Command::Propose(_)]));
}

#[test]
fn no_letter_of_a_name_is_an_action_and_nothing_but_the_name_arms() {
    let mut console = with_target(views::looking());
    console.types("u");
    console.show(views::planned(|_| {}));
    console.sent();
    let letters = String::from_iter(('!'..='~').filter(|letter| *letter != '?'));
    console.types(&format!("\r{letters}\r"));
    console.sees("That was not the context's name");
    console.give(UiInput::Paste(format!("{CONTEXT}\n"), console.clock));
    assert!(console.sent().is_empty() && !console.has_quit());
    console.types("\r");
    assert_eq!(console.sent(), [Command::Arm { typed: CONTEXT.into() }]);
}

#[test]
fn esc_takes_back_a_name_that_waits_for_its_plan() {
    let mut console = with_target(views::looking());
    for error in [None, Some("the same key dismisses this".to_owned())] {
        console.types(&format!("u{CONTEXT}\r"));
        error.into_iter().for_each(|error| console.give(UiInput::Failed(error)));
        console.types("\x1b");
        console.show(views::planned(|_| {}));
        assert!(matches!(console.sent()[..], [Command::Propose(_)]));
    }
}

#[test]
fn habits_from_other_programs_change_nothing_on_an_approval() {
    let mut console = Harness::new(views::approval(1, 0));
    console.types(":");
    console.sees("no command line");
    console.types("pods\r");
    console.wait(1000);
    console.types("n\r");
    console.sees("Type worker-1 to confirm");
    assert_eq!(console.sent(), []);
    console.types("worker-1\r");
    assert_eq!(console.sent(), [Command::Answer { question: 1, answer: Answer::SkipDrain }]);
}

#[test]
fn a_shell_command_that_begins_with_w_waives_nothing() {
    let mut console = Harness::new(views::held(1));
    console.types("w");
    console.wait(600);
    console.types("hoami");
    console.press(Key::ENTER);
    console.sees("The reason: hoami");
    console.wait(600);
    console.types("yum list");
    console.press(Key::ENTER);
    console.wait(600);
    assert_eq!(console.sent(), []);
    console.types("y");
    console.wait(600);
    assert_eq!(console.sent(), [Command::Answer { question: HOLD, answer: Answer::Waive { reason: "hoami".into() } }]);
}
