//! What keys do, apart from consent.

use proptest::prelude::*;

use super::super::app::LogNews;
use super::views::{self, CONTEXT};
use super::*;
use crate::checks::Waiver;
use crate::model::{Kind, Object, Text};
use crate::run::{Amendment, Ownership, Password};

#[test]
fn the_cursor_follows_its_node_when_rows_move() {
    let mut desk = Desk::new(views::looking());
    desk.go_to("cp-2");
    let mut view = views::looking();
    let mut node = view.snapshot.node("cp-3").unwrap().clone();
    node.status.conditions = Default::default();
    view.snapshot.apply(Object::Node(node));
    desk.show(view);
    let screen = desk.screen();
    assert!(screen.find("cp-3") < screen.find("cp-1"), "{screen}");
    desk.sees("│›    cp-2");
}

#[test]
fn a_filter_reaches_into_folded_groups_and_esc_clears_it() {
    let mut desk = Desk::new(views::looking());
    assert!(!desk.screen().contains("worker-9"));
    desk.types("/WORKER-9\r");
    desk.sees("    worker-9");
    assert!(!desk.screen().contains("cp-1"));
    desk.types("\x1b");
    desk.sees("cp-1");
}

#[test]
fn a_version_that_does_not_parse_keeps_the_prompt() {
    let mut desk = Desk::new(views::looking());
    desk.types("ulatest\r");
    desk.sees("`latest` is not a Kubernetes version");
    assert_eq!(desk.sent(), []);
}

#[test]
fn the_plan_is_changed_from_its_list() {
    let mut desk = Desk::new(views::planned(|proposal| proposal.asks = Some("sudo password for ops".into())));
    desk.types("3");
    desk.go_to("allows no eviction");
    desk.strikes('w');
    desk.types("\r");
    desk.sees("needs a reason");
    desk.types("known\r");
    let waiver = Waiver { reason: "known".into(), .."budget-blocks:shop/ledger".parse().unwrap() };
    assert_eq!(desk.sent(), [Command::Amend(Amendment::WaiveEach(vec![waiver]))]);

    desk.go_to("2 worker-1");
    desk.types("KJx");
    let order = Amendment::Order(["cp-1", "worker-2", "worker-1"].map(Text::from).into());
    assert_eq!(desk.sent(), [order, Amendment::LeaveOut("worker-1".into(), true)].map(Command::Amend));

    desk.types("phunter2");
    assert!(!desk.screen().contains("hunter2"));
    desk.types("\r");
    assert_eq!(desk.sent(), [Command::Amend(Amendment::Password(Password("hunter2".into())))]);
}

#[test]
fn quitting_asks_first_only_with_a_node_in_progress() {
    let mut desk = Desk::new(views::working(2));
    desk.strikes('q');
    desk.types("q");
    desk.sees("worker-2 stays cordoned");
    desk.types("\r\x1b");
    desk.press(Key::INTERRUPT);
    assert!(!desk.has_quit());
    desk.types("y");
    assert!(desk.has_quit());

    let mut desk = Desk::new(views::approval(2, 0));
    desk.types("q");
    assert!(desk.has_quit());
}

#[test]
fn an_error_stays_until_it_is_dismissed() {
    let mut desk = Desk::new(View { error: Some("the Lease is taken".into()), ..views::looking() });
    for key in ["j", "2", "3", "4", "?", "q", "1"] {
        desk.types(key);
        desk.sees("the Lease is taken");
    }
    desk.types("\x1b");
    assert_eq!(desk.sent(), [Command::Dismiss]);
}

#[test]
fn an_unfinished_run_is_resumed_once_its_changes_were_shown_and_anothers_is_only_watched() {
    let mut desk = Desk::new(views::unfinished(Ownership::Ours));
    desk.sees("[R] resume");
    desk.types("R");
    desk.sees("worker-2 was uncordoned");
    assert_eq!(desk.sent(), []);
    desk.strikes('R');
    assert_eq!(desk.sent(), [Command::Resume { typed: String::new() }]);

    let mut desk = Desk::new(views::unfinished(Ownership::Lapsed));
    desk.strikes('R');
    desk.types(&format!("\r{CONTEXT}\r"));
    assert_eq!(desk.sent(), [Command::Resume { typed: CONTEXT.into() }]);

    let mut desk = Desk::new(views::unfinished(Ownership::Held));
    "4RAys".chars().for_each(|letter| desk.strikes(letter));
    desk.sees("ops@bastion");
    assert!(desk.sent().is_empty() && desk.app.prompt.is_none());
}

#[test]
fn a_resume_that_needs_a_password_asks_for_it_and_goes_on() {
    let mut view = views::unfinished(Ownership::Ours);
    let mut desk = Desk::new(view.clone());
    desk.types("4");
    desk.strikes('R');
    view.unfinished.as_mut().unwrap().asks = Some("sudo password for ops".into());
    desk.show(view);
    desk.types("hunter2\r");
    let (resume, password) = (Command::Resume { typed: String::new() }, Password("hunter2".into()));
    assert_eq!(desk.sent(), [resume.clone(), Command::Amend(Amendment::Password(password)), resume]);
}

#[test]
fn a_run_calls_once_for_each_question_and_a_rehearsal_runs_no_hook() {
    for (rehearsal, hooks) in [(false, 2), (true, 0)] {
        let mut options = Options::default();
        options.settings.notify = Some("true".into());
        let mut desk = Desk::with(views::looking(), options);
        for view in [views::approval(1, 0), views::approval(1, 0), views::working(1), views::held(1), views::held(1)] {
            desk.show(View { rehearsal, ..view });
        }
        let count = |wanted: fn(&Effect) -> bool| desk.effects.iter().filter(|effect| wanted(effect)).count();
        assert_eq!((count(|e| *e == Effect::Bell), count(|e| matches!(e, Effect::Notify(_)))), (2, hooks));
        assert_eq!(count(|e| matches!(e, Effect::Title(title) if title.starts_with("NEEDS YOU"))), 2);
    }
}

#[test]
fn the_log_follows_until_a_search_holds_it() {
    let mut desk = Desk::new(views::looking());
    desk.types("l");
    assert!(matches!(desk.effects.last(), Some(Effect::FollowLog(Some(log))) if log.pod.name.contains("flannel")));
    let lines =
        |range: std::ops::Range<u32>| Input::Log(LogNews::Lines(range.map(|n| format!("entry {n}.").into()).collect()));
    desk.give(lines(0..100));
    desk.sees("entry 99.");
    desk.types("/ENTRY 12.\r");
    desk.give(lines(100..200));
    desk.sees("entry 12.");
    desk.types("f");
    desk.sees("entry 199.");
    desk.types("p");
    assert!(matches!(desk.effects.last(), Some(Effect::FollowLog(Some(log))) if log.previous));
    desk.types("\x1b");
    assert_eq!(desk.effects.last(), Some(&Effect::FollowLog(None)));
}

#[test]
fn the_configs_keys_drive_the_footer_the_help_and_dispatch() {
    let settings = toml::from_str("keys = { quit = 'Z' }").unwrap();
    let mut desk = Desk::with(views::looking(), Options { settings, ..Options::default() });
    desk.types("2");
    desk.sees("[Z] quit");
    desk.types("q?GgjjjjjjjjjjZ");
    assert!(!desk.has_quit());
    desk.types("Z");
    assert!(desk.has_quit());
}

#[test]
fn another_context_is_not_picked_during_a_run() {
    let options = Options { contexts: vec![CONTEXT.into(), "staging".into()], ..Options::default() };
    let mut desk = Desk::with(views::working(1), options.clone());
    desk.types("Cj\r");
    assert!(!desk.has_quit());
    let mut desk = Desk::with(views::looking(), options);
    desk.types("Cj\r");
    assert_eq!(desk.effects.last(), Some(&Effect::Quit { next_context: Some("staging".into()) }));
}

#[test]
fn a_long_list_of_contexts_is_filtered() {
    let contexts = (0..100).map(|n| Text::new(format!("team-{n}"))).chain(["Staging-EU".into()]).collect();
    let mut desk = Desk::with(views::looking(), Options { contexts, ..Options::default() });
    desk.types("C/eu stag\r\r");
    assert_eq!(desk.effects.last(), Some(&Effect::Quit { next_context: Some("Staging-EU".into()) }));
}

#[test]
fn a_search_finds_text_that_is_not_ascii() {
    let mut desk = Desk::new(views::looking());
    desk.types("l");
    desk.give(Input::Log(LogNews::Lines(vec!["Échec du réseau".into(), "other".into()])));
    desk.types("/Échec\r");
    desk.sees("in 1 line");
}

#[test]
fn on_a_nodes_page_the_cursor_stays_with_its_pod_as_others_leave() {
    let mut view = views::looking();
    let mut desk = Desk::new(view.clone());
    desk.go_to("cp-1");
    desk.types("\r");
    desk.go_to("kube-apiserver-cp-1");
    view.snapshot.remove(Kind::Pod, &crate::model::Key::new("kube-system", "etcd-cp-1"));
    desk.show(view);
    desk.sees("│›kube-system/kube-apiserver-cp-1");
}

#[test]
fn pods_that_could_not_be_read_are_not_called_healthy() {
    let mut view = View { diagnosis: Default::default(), ..views::looking() };
    view.snapshot.set_state(Kind::Pod, crate::model::ReadState::Forbidden);
    let mut desk = Desk::new(view);
    for screen in ["1", "2"] {
        desk.types(screen);
        desk.sees("? Unknown: this user may not list pods");
        assert!(!desk.screen().contains('✔'));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn no_keys_at_any_size_panic_or_approve_without_a_pause(
        keys in "[1-4jkgGhlcwxKJvpnefTRAUbsdu/?y\r\t\x1b]{0,30}",
        width in 0u16..210,
        height in 0u16..62,
        start in 0usize..5,
    ) {
        let views = [|| views::planned(|_| {}), || views::approval(2, 1), || views::working(2), || views::held(7), || views::unfinished(Ownership::Lapsed)];
        let mut desk = Desk::new(views[start]());
        desk.give(Input::Resize(Size::new(width, height)));
        desk.types(&format!("k{keys}"));
        use crate::run::Answer::{Approve, ApproveNext, SkipDrain};
        let approves = |command: &Command| matches!(command, Command::Answer { answer: Approve | ApproveNext(_) | SkipDrain, .. });
        prop_assert!(!desk.sent().iter().any(approves));
    }
}
