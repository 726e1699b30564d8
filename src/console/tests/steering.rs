//! Reading a plan, and reading and steering a run.

use super::super::theme::Tone;
use super::site::{LARGE, SMALL};
use super::*;
use crate::drivers::NodeService;
use crate::run::{Amendment, Answer, Asked, EventKind, Phase, Steering, StepStatus};

#[test]
fn the_armed_plan_can_be_read_and_searched_and_not_changed() {
    let mut console = Harness::new(LARGE.working());
    console.types("3");
    console.sees("as armed or resumed");
    console.sees("No datastore snapshot is taken");
    console.types("/shop/billing\r");
    console.sees("shop/billing at ip-10-120-130-103…: only replica");
    console.go_to("ip-10-120-130-103…  worker");
    "xKJwvc\t".chars().for_each(|letter| console.strikes(letter));
    assert!(console.sent().is_empty() && !console.app.has_prompt());
}

#[test]
fn like_nodes_fold_into_one_row_that_opens_and_can_be_left_out() {
    let mut console = Harness::new(LARGE.planned(|_| {}));
    console.give(UiInput::Resize(Size::new(80, 60)));
    console.types("3");
    assert!(
        console.screen().matches("worker ").count() < 20 && !console.screen().contains("more ┘"),
        "{}",
        console.screen()
    );
    console.go_to("6 workloads: only replica");
    console.types("\r");
    console.sees("shop/reports  ip-10-120-130-102…");
    console.go_to("DRAIN");
    console.go_to("▸ ");
    let screen = console.screen();
    let folded: usize = screen.split("leave out these ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    console.types("x");
    assert!(matches!(&console.sent()[..], [Command::Amend(Amendment::LeaveOut(out, true))] if out.len() == folded));
    console.types("\r");
    assert!(console.screen().matches("worker ").count() > screen.matches("worker ").count());
}

#[test]
fn a_pod_whose_workload_goes_down_is_never_a_green_move() {
    let mut console = Harness::new(views::approval(2, 0));
    console.sees("1 with downtime");
    console.types("c");
    let row = console.screen().lines().position(|row| row.contains("shop/wiki-x2k")).unwrap();
    let green = console.app.facts().themes.get("default").unwrap().style(Tone::Good).fg;
    assert!(console.frame().content.chunks(80).nth(row).unwrap().iter().all(|cell| Some(cell.fg) != green));
    assert!(console.screen().contains("✖ downtime") && !console.screen().contains("moves"));
}

#[test]
fn a_loss_beyond_the_scope_is_not_called_agreed() {
    let mut view = SMALL.planned(|proposal| proposal.consents.clear());
    view.scope.skip = SMALL.behind.iter().map(|node| node.name.clone()).collect();
    let mut console = Harness::new(view);
    console.types("3G");
    assert!(console.screen().contains("beyond the scope") && !console.screen().contains("as agreed"));
}

#[test]
fn approving_many_workers_waits_for_their_forecast_and_shows_it() {
    let mut console = Harness::new(LARGE.approval());
    console.forecasts = false;
    console.strikes('a');
    console.strikes('y');
    console.sees("still being forecast");
    assert_eq!(console.sent(), []);

    let mut console = Harness::new(LARGE.approval());
    console.strikes('a');
    let later = &LARGE.behind[5..];
    let down = Vec::from_iter(later.iter().flat_map(|node| &node.downtime).map(|down| down.workload.to_string()));
    assert!(
        !down.is_empty() && down.iter().all(|workload| console.screen().contains(workload)),
        "{}",
        console.screen()
    );
    console.types("1");
    assert!(down.iter().all(|workload| !console.screen().contains(workload)), "{}", console.screen());
    console.strikes('y');
    assert_eq!(console.sent(), [Command::Answer { question: 2, answer: Answer::ApproveNext(1) }]);
}

#[test]
fn every_cost_of_many_workers_has_been_in_sight_before_they_are_approved() {
    let mut console = Harness::new(LARGE.approval());
    console.strikes('a');
    console.give(UiInput::Resize(Size::new(40, 12)));
    let (mut seen, mut presses) = (String::new(), 0);
    while console.sent().is_empty() {
        seen += &console.screen();
        console.strikes('y');
        presses += 1;
        assert!(presses < 20, "{}", console.screen());
    }
    let later = LARGE.behind[4..].iter().flat_map(|node| &node.downtime);
    assert!(presses > 1 && later.into_iter().all(|down| seen.contains(&down.workload.to_string())), "{seen}");
}

#[test]
fn health_is_beside_an_approval_and_a_drain_says_where_its_pods_landed() {
    let mut console = Harness::new(SMALL.approval());
    for part in [
        "etcd 3/3 up, can lose 1",
        "API v1.34.3 ×3",
        "1 failing pod: kube-flannel",
        "PDB shop/web allows 1",
        "traffic probe ok",
    ] {
        console.sees(part);
    }
    console.show(SMALL.draining());
    let (screen, landing) = (console.screen(), &SMALL.behind[0].name);
    let row = |workload| screen.lines().find(|row| row.starts_with(&format!("│ {workload} "))).unwrap();
    assert!(row("shop/web").contains("2/2 ready") && row("shop/web").contains(&format!("→ {landing} ✔")), "{screen}");
    assert!(row("shop/search").contains("1/2 ready") && row("shop/search").contains("starting"), "{screen}");
    assert!(row("shop/cache").contains("1 still here"), "{screen}");
}

#[test]
fn the_end_is_a_time_of_day_and_a_timeout_is_no_estimate() {
    let mut console = Harness::new(SMALL.working());
    console.sees("Ends about 02:02 (--until 05:00)");
    console.sees("(times out in 29m)");
    console.show(LARGE.working());
    console.sees("Pauses about 04:58; would end 07:20");
    console.give(UiInput::Resize(Size::new(200, 50)));
    console.sees("+14m25s");
    console.show(LARGE.running(StepStatus::Active(Phase::Drain), |_, run| run.stopping = true));
    assert!(!console.screen().contains("about 0"), "{}", console.screen());
    console.show(LARGE.running(StepStatus::Asking, |_, run| {
        run.out_of_time_in = None;
        run.steps.last_mut().unwrap().status = StepStatus::OutOfScope;
    }));
    console.sees("Scope ends about");
    console.show(SMALL.held());
    console.sees("Ends 02:02 at the earliest");
}

#[test]
fn an_advance_approval_is_withdrawn_and_an_exemption_ended() {
    let mut console = Harness::new(SMALL.draining());
    console.types("W");
    assert_eq!(console.sent(), [Command::Steer(Steering::WithdrawAdvanceApproval)]);

    console.show(SMALL.with_exemptions());
    console.sees("[E] 2 exemptions");
    console.types("Exit\r");
    console.sees("app=cache  keeps 2 pods");
    assert_eq!(console.sent(), []);
    console.strikes('x');
    assert_eq!(console.sent(), [Command::Steer(Steering::StopKeeping("app=cache".parse().unwrap()))]);
}

#[test]
fn the_history_is_read_while_an_approval_waits_and_reaches_back_before_a_resume() {
    let mut console = Harness::new(SMALL.view.clone());
    console.give(UiInput::Event(views::event(900, None, EventKind::Resumed { by: "ops".into(), changes: Vec::new() })));
    for _ in 0..2 {
        console.show(View { earlier_events: views::events().into(), ..SMALL.approval() });
    }
    console.types("H");
    let screen = console.screen();
    assert!(
        screen.matches("armed q1-west").count() == 1 && screen.find("armed q1-west") < screen.find("resumed"),
        "{screen}"
    );
    console.strikes('y');
    console.types("\x1b");
    assert_eq!(console.sent(), []);
    console.sees("[y] upgrade");
}

#[test]
fn at_a_hold_one_key_leads_to_each_thing_to_look_at() {
    let (mut console, node) = (Harness::new(SMALL.held()), SMALL.current());
    for (key, service) in [("K", NodeService::Kubelet), ("\x1bO", NodeService::Runtime), ("\t", NodeService::Kubelet)] {
        console.types(key);
        assert_eq!(console.effects.last(), Some(&UiEffect::FollowJournal(node.clone(), service)));
    }
    console.types("\x1bP");
    console.sees("Deployment shop/search  1/2 ready");
    console.sees("mmap: cannot allocate");
    assert!(
        matches!(console.effects.last(), Some(UiEffect::LookUp(Lookup::Events(pod))) if pod.name.starts_with("search"))
    );
    let mut followed = |keys| {
        console.types(keys);
        let Some(UiEffect::FollowLog(Some(log))) = console.effects.last() else { panic!("{:?}", console.effects) };
        (log.pod.name.clone(), log.previous)
    };
    let [(crashing, true), (healthy, false)] = [followed("p"), followed("\x1bjl")] else { panic!() };
    assert!(crashing != healthy && healthy.starts_with("search"));
    assert_eq!(followed("\x1b\x1bl"), (crashing, false));
}

#[test]
fn a_shell_opens_only_on_a_key_that_stands_alone_and_only_while_the_run_waits() {
    let opens = |view: View, keys: &str| {
        let mut console = Harness::new(view);
        console.types(keys);
        console.let_a_key_count();
        console.effects.contains(&UiEffect::Shell(SMALL.current().clone()))
    };
    assert!(opens(SMALL.held(), "S") && opens(SMALL.approval(), "S"));
    assert!(!opens(SMALL.held(), "SUDO=1 reboot\r"));
    let mut console = Harness::new(SMALL.draining());
    console.strikes('S');
    let withdrawal = UiEffect::Send(Command::Steer(Steering::OpenShell(SMALL.current().clone())));
    let at = |effect| console.effects.iter().position(|it| *it == effect).unwrap();
    assert!(at(withdrawal) < at(UiEffect::Shell(SMALL.current().clone())));
}

#[test]
fn a_drain_that_a_pdb_holds_up_lists_that_pdbs_pods() {
    let mut view = SMALL.held_with_journal();
    let Asked::Hold(hold) = &mut view.run.as_mut().unwrap().question.as_mut().unwrap().about else { panic!() };
    hold.cause = Some(crate::run::HoldCause::Drain);
    let mut pdb = view.snapshot.pdbs.find("shop", "web").unwrap().clone();
    (pdb.status.desired_healthy, pdb.status.disruptions_allowed) = (2, 0);
    view.snapshot.apply(crate::model::Object::PodDisruptionBudget(pdb));
    let mut console = Harness::new(view);
    console.types("P");
    console.sees("Deployment shop/web  2/2 ready  ▲ PDB web needs 2, allows 0");
}

#[test]
fn a_failing_pod_is_named_beside_an_approval_and_its_cause_and_labels_are_in_reach() {
    let mut console = Harness::new(SMALL.approval());
    console.sees("1 failing pod: kube-flannel");
    console.give(UiInput::Resize(Size::new(200, 50)));
    console.sees("Failed to create SubnetManager");
    console.types("PG");
    console.sees("Failing elsewhere");
    console.sees("Failed to create SubnetManager");
    console.types("g");
    console.go_to("search-");
    console.sees("app=search");
}

#[test]
fn the_history_opens_after_the_end_too() {
    let mut console = Harness::new(SMALL.ended(crate::run::Ending::Finished));
    console.types("4H");
    console.sees("The run so far");
}
