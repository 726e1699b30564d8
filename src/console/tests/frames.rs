//! What must be in sight, and what must not reach the terminal.

use super::super::theme::Tone;
use super::views::{self, CONTEXT};
use super::*;
use crate::checks::{Diagnosis, Fix};
use crate::cluster::Link;
use crate::run::{Asked, Ending, EventKind, Proposing};

#[test]
fn a_long_hold_shows_its_last_line_and_scrolls_to_the_rest() {
    let mut view = views::held(2);
    let Asked::Hold(hold) = &mut view.run.as_mut().unwrap().question.as_mut().unwrap().about else { panic!() };
    hold.details = (1..=40).map(|n| format!("output {n}.")).collect();
    let mut desk = Desk::new(view);
    desk.sees("output 40.");
    desk.sees("The step exited 100");
    desk.types("j");
    desk.sees("output 10.");
}

#[test]
fn a_long_journal_does_not_hide_the_steps_own_error() {
    let mut desk = Desk::new(views::held_with_journal());
    desk.sees("kubelet did not start");
    desk.sees("Failed with result 'exit-code'");
}

#[test]
fn a_drivers_caveats_are_seen_even_if_the_name_was_typed_ahead_of_the_plan() {
    const CAVEAT: &str = "This driver has been run only against a stand-in";
    let planned = views::planned(|proposal| proposal.driver.caveats.push(CAVEAT.into()));
    for (before, after) in [(format!("{CONTEXT}\r"), String::new()), (String::new(), format!("{CONTEXT}\r"))] {
        let mut desk = Desk::new(views::looking());
        desk.types(&format!("u\r{before}"));
        desk.show(planned.clone());
        desk.sees(CAVEAT);
        desk.types(&after);
        desk.show(views::approval(1, 0));
        assert_eq!(desk.screen().contains(CAVEAT), after.is_empty());
        desk.strikes('y');
        desk.show(views::approval(2, 0));
        assert!(!desk.screen().contains(CAVEAT));
    }
}

#[test]
fn the_ending_repeats_where_this_runs_snapshot_lies_however_much_came_after() {
    let mut desk = Desk::new(views::working(2));
    let mut happen = |what| desk.give(Input::Event(views::event(0, None, what)));
    let result = |line: &str| EventKind::Result { lines: vec![line.into()] };
    happen(result("an earlier run's snapshot"));
    happen(EventKind::Ended { left_cordoned: Vec::new(), ending: Ending::Finished, cluster: Default::default() });
    views::events().into_iter().for_each(|event| happen(event.what));
    (0..6000).for_each(|_| happen(EventKind::Note { text: String::new() }));
    desk.show(views::ended(Ending::Finished));
    desk.sees("/var/lib/upkeel/etcd.db");
    assert!(!desk.screen().contains("an earlier run's"));
}

#[test]
fn old_data_reads_stale_with_its_age_and_is_never_green() {
    let mut desk = Desk::new(views::looking());
    let green = desk.app.theme.style(Tone::Good).fg;
    let has_green = |desk: &mut Desk| desk.frame().content.iter().any(|cell| Some(cell.fg) == green);
    assert!(has_green(&mut desk) && !desk.screen().contains("stale"));
    let link = Link::Stale { age: Duration::from_secs(75), why: "connection refused".into() };
    desk.give(Input::Tick(link, desk.app.now));
    assert!(desk.screen().lines().next().unwrap().contains("stale 1m15s"));
    desk.sees("connection refused");
    assert!(!has_green(&mut desk));
}

#[test]
fn a_rehearsal_and_production_are_marked_in_words_on_every_screen() {
    let settings = toml::from_str("production = true").unwrap();
    let mut production = Desk::with(views::approval(2, 0), Options { settings, ..Options::default() });
    let mut rehearsal = Desk::new(View { rehearsal: true, ..views::approval(2, 0) });
    for key in ["1", "2", "3", "4", "?"] {
        for (desk, mark) in [(&mut production, "PRODUCTION"), (&mut rehearsal, "REHEARSAL")] {
            desk.types(key);
            desk.sees(mark);
            desk.sees(CONTEXT);
        }
    }
}

#[test]
fn text_from_outside_reaches_the_terminal_as_text() {
    let hostile = "a\x1b]0;title\x07\x1b[2J\u{9b}31m\u{202e}z".to_owned();
    let mut view = views::held(2);
    let mut diagnosis = Diagnosis::clone(&view.diagnosis);
    let finding = &mut diagnosis.findings[0];
    (finding.title, finding.fix, finding.evidence) = (hostile.clone(), Fix::advice(&hostile), vec![hostile.clone()]);
    let run = view.run.as_mut().unwrap();
    let Asked::Hold(hold) = &mut run.question.as_mut().unwrap().about else { panic!() };
    (hold.title, hold.details) = (hostile.clone(), vec![hostile.clone()]);
    let proposal = Some(Proposing::Failed(hostile.clone()));
    let mut desk = Desk::new(View { diagnosis: Arc::new(diagnosis), error: Some(hostile), proposal, ..view });

    let ours = regex::Regex::new(r"\x1b\[[0-9;]*[Hm]").unwrap();
    for keys in ["4", "3", "2", "c\r"] {
        desk.types(keys);
        desk.sees("]0;title");
        let bytes = Painter::new(Charset::Unicode).paint(desk.frame());
        let text = ours.replace_all(bytes.strip_prefix("\x1b[m\x1b[2J").unwrap(), "");
        assert!(!text.contains(|c: char| c.is_control() || c == '\u{202e}'), "{text:?}");
    }
    let others = Vec::from_iter(desk.effects.iter().filter_map(|effect| match effect {
        Effect::Title(text) | Effect::Copy(text) => Some(text),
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
        let mut desk = Desk::new(view);
        desk.give(Input::Resize(Size::new(120, 50)));
        desk.types(screen);
        desk.sees("shop/wiki may take 1h to stop");
        desk.sees("shop/wiki is evicted despite safe-to-evict: \"false\", as agreed");
    }
}
