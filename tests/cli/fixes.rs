//! `upkeel fix`, and fixes at a run's questions, in rehearsals.

use crate::support::{Case, Finished, Operator};

const FLANNEL: [&str; 4] = ["fix", "--demo", "kops-two-flannels", "duplicate-component"];

fn answered(operator: &Operator, arguments: &[&str], input: &str) -> Finished {
    let mut running = operator.spawn(arguments);
    running.send(input);
    running.finish()
}

#[test]
fn a_fix_takes_the_contexts_name_and_nothing_less() {
    let operator = Operator::new();
    operator.run(&FLANNEL[..3]).exits(0).says("upkeel fix duplicate-component").never_says("dry run");
    answered(&operator, &FLANNEL, "demo\n").exits(0).says("- kind: DaemonSet").says("duplicate-component is gone");
    answered(&operator, &FLANNEL, "y\n").exits(1).says("not the context's name").never_says("applied");
    operator.run(&FLANNEL).exits(1).says("ended with no answer");
    operator.run(&[&FLANNEL[..], &["--yes"]].concat()).exits(2);
    operator.run(&[&FLANNEL[..], &["--dry-run"]].concat()).exits(0).says("Nothing was changed");
    operator.run(&[&["--read-only"], &FLANNEL[..]].concat()).exits(2);
}

#[test]
fn a_finding_that_the_api_cannot_repair_gets_its_steps_and_a_typo_its_nearest() {
    let fix = |id| Operator::new().run(&["fix", "--demo", "k3s-two-members", id]).exits(1);
    fix("shared-external-address").says("These are its steps:\n# ");
    fix("shared-external-adress").says("Did you mean shared-external-address?");
}

#[test]
fn a_pdb_is_got_past_in_line_mode_and_never_by_yes() {
    let case = Case::all().into_iter().find(|case| case.name == "budget-never-allows-eviction").unwrap();
    let directory = case.directory();
    let roll = [
        "roll",
        "--from",
        directory.to_str().unwrap(),
        "--waive",
        "incomplete-input",
        "--only",
        "kubernetes.io/hostname=worker-2",
    ];
    let operator = Operator::new();
    operator.run(&[&roll[..], &["--yes"]].concat()).exits(1).says("can never let").never_says("scaled");
    let ended = answered(&operator, &roll, "rehearsal\ny\nfix\n1\nrehearsal\n").exits(0);
    ended.says("+   replicas: 2").says("scaled Deployment mesh/gateway back from 2 to 1");
}

#[test]
fn a_fixs_outcome_leads_straight_to_its_undo() {
    let operator = Operator::new();
    let mut console = operator.terminal(&["--demo", "k3os-agent-first"]);
    console.wait_for("1▲");
    for (keys, next) in [
        ("f", "Pause Plan"),
        ("\r", "+   concurrency: 0"),
        ("\r", "to confirm."),
        ("demo\r", "[b] undo it"),
        ("b", "+   concurrency: 1"),
    ] {
        console.send(keys);
        console.wait_for(next);
    }
}
