//! What keys do, apart from consent.

use proptest::prelude::*;

use super::views::{self, CONTEXT};
use super::*;
use crate::checks::Waiver;
use crate::model::{Kind, Object, Text};
use crate::run::{Amendment, Ownership, Password};

#[test]
fn the_cursor_follows_its_node_when_rows_move() {
    let mut console = Harness::new(views::looking());
    console.go_to("cp-2");
    let mut view = views::looking();
    let mut node = view.snapshot.node("cp-3").unwrap().clone();
    node.status.conditions = Default::default();
    view.snapshot.apply(Object::Node(node));
    console.show(view);
    let screen = console.screen();
    assert!(screen.find("cp-3") < screen.find("cp-1"), "{screen}");
    console.sees("│›    cp-2");
}

#[test]
fn a_filter_reaches_into_folded_groups_and_esc_clears_it() {
    let mut console = Harness::new(views::looking());
    assert!(!console.screen().contains("worker-9"));
    console.types("/WORKER-9\r");
    console.sees("    worker-9");
    assert!(!console.screen().contains("cp-1"));
    console.types("\x1b");
    console.sees("cp-1");
}

#[test]
fn a_version_that_does_not_parse_keeps_the_prompt() {
    let mut console = Harness::new(views::looking());
    console.types("ulatest\r");
    console.sees("`latest` is not a Kubernetes version");
    assert_eq!(console.sent(), []);
}

#[test]
fn the_plan_is_changed_from_its_list() {
    let mut console = Harness::new(views::planned(|proposal| proposal.asks = Some("sudo password for ops".into())));
    console.types("3");
    console.go_to("allows no eviction");
    console.strikes('w');
    console.types("\r");
    console.sees("needs a reason");
    console.types("known\r");
    let waiver = Waiver { reason: "known".into(), .."budget-blocks:shop/ledger".parse().unwrap() };
    assert_eq!(console.sent(), [Command::Amend(Amendment::WaiveEach(vec![waiver]))]);

    console.go_to("worker-1 ");
    console.types("KJx");
    let order = Amendment::Order(["cp-1", "worker-2", "worker-1"].map(Text::from).into());
    assert_eq!(console.sent(), [order, Amendment::LeaveOut(vec!["worker-1".into()], true)].map(Command::Amend));

    console.types("phunter2");
    assert!(!console.screen().contains("hunter2"));
    console.types("\r");
    assert_eq!(console.sent(), [Command::Amend(Amendment::Password(Password("hunter2".into())))]);
}

#[test]
fn quitting_asks_first_only_with_a_node_in_progress() {
    let mut console = Harness::new(views::working(2));
    console.strikes('q');
    console.types("q");
    console.sees("worker-2 stays cordoned");
    console.types("\r\x1b");
    console.press(Key::INTERRUPT);
    assert!(!console.has_quit());
    console.types("y");
    assert!(console.has_quit());

    let mut console = Harness::new(views::approval(2, 0));
    console.types("q");
    assert!(console.has_quit());
}

#[test]
fn an_error_stays_until_it_is_dismissed() {
    let mut console = Harness::new(View { error: Some("the Lease is taken".into()), ..views::looking() });
    for key in ["j", "2", "3", "4", "?", "q", "1"] {
        console.types(key);
        console.sees("the Lease is taken");
    }
    console.types("\x1b");
    assert_eq!(console.sent(), [Command::Dismiss]);
}

#[test]
fn an_unfinished_run_is_resumed_once_its_changes_were_shown_and_anothers_is_only_watched() {
    let mut console = Harness::new(views::unfinished(Ownership::Ours));
    console.sees("[R] resume");
    console.types("R");
    console.sees("worker-2 has been uncordoned");
    assert_eq!(console.sent(), []);
    console.strikes('R');
    assert_eq!(console.sent(), [Command::Resume { typed: String::new() }]);

    let mut console = Harness::new(views::unfinished(Ownership::Lapsed));
    console.strikes('R');
    console.types(&format!("\r{CONTEXT}\r"));
    assert_eq!(console.sent(), [Command::Resume { typed: CONTEXT.into() }]);

    let mut console = Harness::new(views::unfinished(Ownership::Held));
    "4RAys".chars().for_each(|letter| console.strikes(letter));
    console.sees("ops@bastion");
    assert!(console.sent().is_empty() && !console.app.has_prompt());
}

#[test]
fn a_resume_that_needs_a_password_asks_for_it_and_goes_on() {
    let mut view = views::unfinished(Ownership::Ours);
    let mut console = Harness::new(view.clone());
    console.types("4");
    console.strikes('R');
    view.unfinished.as_mut().unwrap().asks = Some("sudo password for ops".into());
    console.show(view);
    console.types("hunter2\r");
    let (resume, password) = (Command::Resume { typed: String::new() }, Password("hunter2".into()));
    assert_eq!(console.sent(), [resume.clone(), Command::Amend(Amendment::Password(password)), resume]);
}

#[test]
fn a_run_calls_once_for_each_question_and_a_rehearsal_runs_no_hook() {
    for (rehearsal, hooks) in [(false, 2), (true, 0)] {
        let mut options = Options::default();
        options.settings.notify = Some("true".into());
        let mut console = Harness::with(views::looking(), options);
        for view in [views::approval(1, 0), views::approval(1, 0), views::working(1), views::held(1), views::held(1)] {
            console.show(View { rehearsal, ..view });
        }
        let count = |wanted: fn(&UiEffect) -> bool| console.effects.iter().filter(|effect| wanted(effect)).count();
        assert_eq!((count(|e| *e == UiEffect::Bell), count(|e| matches!(e, UiEffect::Notify(_)))), (2, hooks));
        assert_eq!(count(|e| matches!(e, UiEffect::Title(title) if title.starts_with("NEEDS YOU"))), 2);
    }
}

#[test]
fn the_log_follows_until_a_search_holds_it() {
    let mut console = Harness::new(views::looking());
    console.types("l");
    assert!(matches!(console.effects.last(), Some(UiEffect::FollowLog(Some(log))) if log.pod.name.contains("flannel")));
    let lines = |range: std::ops::Range<u32>| {
        UiInput::Log(LogUpdate::Lines(range.map(|n| format!("entry {n}.").into()).collect()))
    };
    console.give(lines(0..100));
    console.sees("entry 99.");
    console.types("/ENTRY 12.\r");
    console.give(lines(100..200));
    console.sees("entry 12.");
    console.types("f");
    console.sees("entry 199.");
    console.types("p");
    assert!(matches!(console.effects.last(), Some(UiEffect::FollowLog(Some(log))) if log.previous));
    console.types("\x1b");
    assert_eq!(console.effects.last(), Some(&UiEffect::FollowLog(None)));
}

#[test]
fn the_configs_keys_drive_the_footer_the_help_and_dispatch() {
    let settings = toml::from_str("keys = { quit = 'Z' }").unwrap();
    let mut console = Harness::with(views::looking(), Options { settings, ..Options::default() });
    console.types("2");
    console.sees("[Z] quit");
    console.types("q?GgjjjjjjjjjjZ");
    assert!(!console.has_quit());
    console.types("Z");
    assert!(console.has_quit());
}

#[test]
fn another_context_is_not_picked_during_a_run() {
    let options = Options { contexts: vec![CONTEXT.into(), "staging".into()], ..Options::default() };
    let mut console = Harness::with(views::working(1), options.clone());
    console.types("Cj\r");
    assert!(!console.has_quit());
    let mut console = Harness::with(views::looking(), options);
    console.types("Cj\r");
    assert_eq!(console.effects.last(), Some(&UiEffect::Quit { next_context: Some("staging".into()) }));
}

#[test]
fn a_long_list_of_contexts_is_filtered() {
    let contexts = (0..100).map(|n| Text::new(format!("team-{n}"))).chain(["Staging-EU".into()]).collect();
    let mut console = Harness::with(views::looking(), Options { contexts, ..Options::default() });
    console.types("C/eu stag\r\r");
    assert_eq!(console.effects.last(), Some(&UiEffect::Quit { next_context: Some("Staging-EU".into()) }));
}

#[test]
fn a_search_finds_text_that_is_not_ascii() {
    let mut console = Harness::new(views::looking());
    console.types("l");
    console.give(UiInput::Log(LogUpdate::Lines(vec!["Échec du réseau".into(), "other".into()])));
    console.types("/Échec\r");
    console.sees("in 1 line");
}

#[test]
fn on_a_nodes_page_the_cursor_stays_with_its_pod_as_others_leave() {
    let mut view = views::looking();
    let mut console = Harness::new(view.clone());
    console.go_to("cp-1");
    console.types("\r");
    console.go_to("kube-apiserver-cp-1");
    view.snapshot.remove(Kind::Pod, &crate::model::Key::new("kube-system", "etcd-cp-1"));
    console.show(view);
    console.sees("│›kube-system/kube-apiserver-cp-1");
}

#[test]
fn pods_that_could_not_be_read_are_not_called_healthy() {
    let mut view = View { diagnosis: Default::default(), ..views::looking() };
    view.snapshot.set_state(Kind::Pod, crate::model::ReadState::Forbidden);
    let mut console = Harness::new(view);
    for screen in ["1", "2"] {
        console.types(screen);
        console.sees("? Unknown: this user may not list pods");
        assert!(!console.screen().contains('✔'));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn no_keys_at_any_size_panic_or_approve_without_a_pause(
        keys in "[1-4jkgGhlcwxKJvpnefTRAUbsdumHPOSWE/?y\r\t\x1b]{0,30}",
        width in 0u16..210,
        height in 0u16..62,
        start in 0usize..5,
    ) {
        let views = [|| views::planned(|_| {}), || views::approval(2, 1), || views::working(2), || views::held(7), || views::unfinished(Ownership::Lapsed)];
        let mut console = Harness::new(views[start]());
        console.give(UiInput::Resize(Size::new(width, height)));
        console.types(&format!("k{keys}"));
        use crate::run::Answer::{Approve, ApproveNext, SkipDrain};
        let approves = |command: &Command| matches!(command, Command::Answer { answer: Approve | ApproveNext(_) | SkipDrain, .. });
        prop_assert!(!console.sent().iter().any(approves));
    }
}
