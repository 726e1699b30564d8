//! What must be in sight, and what must not reach the terminal.

use super::super::theme::Tone;
use super::views::{self, CONTEXT};
use super::*;
use crate::checks::{Diagnosis, Fix};
use crate::cluster::ConnectionState;
use crate::run::{Asked, Ending, EventKind, Proposing};

#[test]
fn a_long_hold_shows_its_last_line_and_scrolls_to_the_rest() {
    let mut view = views::held(2);
    let Asked::Hold(hold) = &mut view.run.as_mut().unwrap().question.as_mut().unwrap().about else { panic!() };
    hold.details = (1..=40).map(|n| format!("output {n}.")).collect();
    let mut console = Harness::new(view);
    console.sees("output 40.");
    console.sees("The step exited 100");
    console.types("j");
    console.sees("output 10.");
}

#[test]
fn a_long_journal_does_not_hide_the_steps_own_error() {
    let mut console = Harness::new(views::held_with_journal());
    console.sees("kubelet did not start");
    console.sees("Failed with result 'exit-code'");
}

#[test]
fn a_drivers_caveats_are_seen_even_if_the_name_was_typed_ahead_of_the_plan() {
    const CAVEAT: &str = "This driver has been run only against a stand-in";
    let planned = views::planned(|proposal| proposal.driver.caveats.push(CAVEAT.into()));
    for (before, after) in [(format!("{CONTEXT}\r"), String::new()), (String::new(), format!("{CONTEXT}\r"))] {
        let mut console = Harness::new(views::looking());
        console.types(&format!("u\r{before}"));
        console.show(planned.clone());
        console.sees(CAVEAT);
        console.types(&after);
        console.show(views::approval(1, 0));
        assert_eq!(console.screen().contains(CAVEAT), after.is_empty());
        console.strikes('y');
        console.show(views::approval(2, 0));
        assert!(!console.screen().contains(CAVEAT));
    }
}

#[test]
fn the_ending_repeats_where_this_runs_snapshot_lies_however_much_came_after() {
    let mut console = Harness::new(views::working(2));
    let mut happen = |what| console.give(UiInput::Event(views::event(0, None, what)));
    let result = |line: &str| EventKind::Result { lines: vec![line.into()] };
    happen(result("an earlier run's snapshot"));
    happen(EventKind::Ended { left_cordoned: Vec::new(), ending: Ending::Finished, cluster: Default::default() });
    views::events().into_iter().for_each(|event| happen(event.what));
    (0..6000).for_each(|_| happen(EventKind::Note { text: String::new() }));
    console.show(views::ended(Ending::Finished));
    console.sees("/var/lib/upkeel/etcd.db");
    assert!(!console.screen().contains("an earlier run's"));
}

#[test]
fn old_data_reads_stale_with_its_age_and_is_never_green() {
    let mut console = Harness::new(views::looking());
    let green = console.app.facts().themes.get("default").unwrap().style(Tone::Good).fg;
    let has_green = |console: &mut Harness| console.frame().content.iter().any(|cell| Some(cell.fg) == green);
    assert!(has_green(&mut console) && !console.screen().contains("stale"));
    let link = ConnectionState::Stale { age: Duration::from_secs(75), why: "connection refused".into() };
    console.give(UiInput::Tick(link, console.app.facts().now));
    assert!(console.screen().lines().next().unwrap().contains("stale 1m15s"));
    console.sees("connection refused");
    assert!(!has_green(&mut console));
}

#[test]
fn a_rehearsal_and_production_are_marked_in_words_on_every_screen() {
    let settings = toml::from_str("production = true").unwrap();
    let mut production = Harness::with(views::approval(2, 0), Options { settings, ..Options::default() });
    let mut rehearsal = Harness::new(View { rehearsal: true, ..views::approval(2, 0) });
    for key in ["1", "2", "3", "4", "?"] {
        for (console, mark) in [(&mut production, "PRODUCTION"), (&mut rehearsal, "REHEARSAL")] {
            console.types(key);
            console.sees(mark);
            console.sees(CONTEXT);
        }
    }
}

#[test]
fn text_from_outside_reaches_the_terminal_as_text() {
    let hostile = "a\x1b]0;title\x07\x1b[2J\u{9b}31m\u{202e}z".to_owned();
    let mut view = views::held(2);
    let mut diagnosis = Diagnosis::clone(&view.diagnosis);
    let finding = &mut diagnosis.findings[0];
    finding.title = hostile.clone();
    finding.fix = Fix::advice(&hostile);
    finding.evidence = vec![hostile.clone()];
    let run = view.run.as_mut().unwrap();
    let Asked::Hold(hold) = &mut run.question.as_mut().unwrap().about else { panic!() };
    hold.title = hostile.clone();
    hold.details = vec![hostile.clone()];
    let proposal = Some(Proposing::Failed(hostile.clone()));
    let mut console = Harness::new(View { diagnosis: Arc::new(diagnosis), error: Some(hostile), proposal, ..view });

    let ours = regex::Regex::new(r"\x1b\[[0-9;]*[Hm]").unwrap();
    for keys in ["4", "3", "2", "c\r"] {
        console.types(keys);
        console.sees("]0;title");
        let bytes = Painter::new(Charset::Unicode).paint(console.frame());
        let text = ours.replace_all(bytes.strip_prefix("\x1b[m\x1b[2J").unwrap(), "");
        assert!(!text.contains(|c: char| c.is_control() || c == '\u{202e}'), "{text:?}");
    }
    let others = Vec::from_iter(console.effects.iter().filter_map(|effect| match effect {
        UiEffect::Title(text) | UiEffect::Copy(text) => Some(text),
        _ => None,
    }));
    assert!(others.len() == 2 && others.iter().all(|text| !text.contains(char::is_control)), "{others:?}");
}

#[test]
fn a_slow_pod_and_an_agreed_loss_show_on_the_plan_and_the_approval() {
    let change = |node: &mut crate::plan::NodePlan| {
        node.pods[0].grace_period_seconds = Some(3600);
        node.pods[0].losses = vec![crate::plan::Loss::NotSafeToEvict];
    };
    let plan = views::planned(|proposal| change(&mut proposal.plan.hops[0].nodes[2]));
    let mut approval = views::approval(2, 0);
    if let Asked::Approval(approval) = &mut approval.run.as_mut().unwrap().question.as_mut().unwrap().about {
        change(approval.forecast.as_mut().unwrap());
    }
    for (view, screen) in [(plan, "3"), (approval, "4")] {
        let mut console = Harness::new(view);
        console.give(UiInput::Resize(Size::new(120, 50)));
        console.types(screen);
        console.sees("shop/wiki may take 1h to stop");
        console.sees("shop/wiki is evicted despite safe-to-evict: \"false\", as agreed");
    }
}
