//! `upkeel plan` says what a run with the same flags would do.

use serde_json::json;

use crate::support::{Case, NEW, OLD, Operator, items, objects, text};
use crate::with_snapshot;

#[test]
fn flags_that_the_driver_would_refuse_are_refused_on_the_ticket() {
    let case = Case::all().into_iter().find(|case| case.name == "kops-dns-controller-tolerates-everything").unwrap();
    let directory = case.directory();
    let plan = |more: &[&str]| {
        let arguments = ["plan", "--from", directory.to_str().unwrap(), "--to", "1.22"];
        Operator::new().run(&[&arguments, more].concat())
    };
    assert!(items(&plan(&["-o", "json"]).json()["obstacles"]).is_empty());
    let refused = plan(&["--drain", "none", "-o", "json"]).exits(1).json();
    assert!(text(&refused["obstacles"][0]).contains("no pod can stay"), "{refused}");
    for format in ["text", "markdown"] {
        plan(&["--drain", "none", "-o", format]).exits(1).says("Cannot be armed").says("no pod can stay");
    }
}

#[test]
fn a_replaced_machines_local_volume_is_listed_though_the_driver_follows_or_cannot_be_made() {
    let case = Case::all().into_iter().find(|case| case.name == "kops-dns-controller-tolerates-everything").unwrap();
    let (operator, directory) = (Operator::new(), case.directory());
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"},
        "spec": {"local": {"path": "/mnt/disk"}, "claimRef": {"namespace": "shop", "name": "ledger"}},
        "status": {"phase": "Bound"}});
    operator.write("volume.json", volume.to_string());
    for (driver, is_made) in [("kops", true), ("follow", true), ("k3s", false), ("command", false)] {
        let from = ["plan", "--from", directory.to_str().unwrap(), "volume.json"];
        let plan = operator.run(&[&from[..], &["--to", "1.22", "--driver", driver, "-o", "json"]].concat()).json();
        assert_eq!(plan["hops"][0]["nodes"][0]["erased"][0]["object"]["name"], "disk", "{driver}");
        assert_eq!(plan["limits"].to_string().contains("No driver was chosen"), !is_made, "{driver}");
    }
}

#[test]
fn a_keep_that_matches_no_pod_is_refused_by_the_ticket_as_by_the_run() {
    let operator = with_snapshot(Vec::new());
    operator.run(&["plan", "--from", "cluster", "--to", NEW]).exits(0);
    for command in ["plan", "upgrade"] {
        let finished = operator.run(&[command, "--from", "cluster", "--to", NEW, "--keep", "app=cahce"]);
        finished.exits(1).says("no pod has the labels of --keep app=cahce");
    }
}

#[test]
fn a_ticket_has_what_a_change_board_asks_for_with_its_summary_on_the_first_screen() {
    let ticket = Operator::new().run(&["plan", "--demo", "--to", NEW, "-o", "markdown"]).exits(0).stdout;
    let (summary, rest) = ticket.split_once("\n## ").unwrap();
    assert!(summary.lines().map(|line| line.len().div_ceil(80).max(1)).sum::<usize>() <= 24, "{summary}");
    for fact in ["Scope", "Duration", "Users will notice", "Backup", "Point of no return", "Findings", "--preflight"] {
        assert!(summary.contains(fact), "{fact}: {summary}");
    }
    let headings = Vec::from_iter(rest.split("\n## ").map(|section| section.split(['\n', '(']).next().unwrap().trim()));
    let expected = "Scope and order, Expected duration, What users will notice, Open findings, Waivers, Worth knowing, \
                    Add-ons, Backup, Commands, Success criteria, Back-out, Not checked";
    assert_eq!(headings.join(", "), expected);
    for words in
        ["kubeadm upgrade apply", "kubeadm upgrade node", "etcd snapshot", "soaks for 30s", "Roll back at the hold"]
    {
        assert!(rest.contains(words), "{words}: {rest}");
    }
}

#[test]
fn a_ticket_promises_no_more_than_its_driver_and_its_pdbs_allow() {
    let ticket = |more: &[&str]| Operator::new().run(&[&["plan", "-o", "markdown"], more].concat());
    ticket(&["--demo", "k3os-agent-first", "--to", "1.21"]).says("create a Plan in");
    let rke = ticket(&["--demo", "rke1-legacy-crds", "--to", "1.24"]).says("cannot stop the roll");
    rke.never_says("one node at a time").never_says("park a worker").never_says("Stop or defer");
    let case = Case::all().into_iter().find(|case| case.name == "budget-never-allows-eviction").unwrap();
    ticket(&["--from", case.directory().to_str().unwrap(), "--to", "1.35"])
        .says("**Will hold:** at")
        .never_says("**Ready");
}

#[test]
fn sixty_like_nodes_are_one_row_and_their_names_mention_nobody() {
    let mut more = Vec::from_iter((3..=60).map(|number| objects::worker(&format!("worker-{number}"), OLD)));
    more.push(crate::bare_pod("@admins-#1", "worker-1"));
    let plan = ["plan", "--from", "cluster", "--to", NEW, "-o", "markdown", "--command", "true"];
    let ticket = with_snapshot(more).run(&plan).stdout;
    assert!(ticket.contains("| 2 to 61 |") && ticket.lines().count() < 130, "{ticket}");
    assert!(
        ticket.contains("@admins") && !ticket.split('`').step_by(2).any(|outside| outside.contains("@admins")),
        "{ticket}"
    );
}

#[test]
fn without_the_flag_the_output_says_that_the_nodes_were_not_checked() {
    for command in [&["check"][..], &["plan", "--to", NEW]] {
        let run = |more: &[&str]| Operator::new().run(&[command, &["--demo"], more].concat());
        run(&[]).says("on the nodes themselves were not run: --preflight");
        assert_eq!(run(&["-o", "json"]).json()["preflight"], false);
        run(&["--preflight"]).exits(2);
    }
}

#[test]
fn a_run_says_what_has_changed_since_its_plan_was_approved_and_yes_accepts_nothing_new() {
    let operator = with_snapshot(Vec::new());
    let save = ["plan", "--from", "cluster", "--to", NEW, "--save", "plan.json", "-o", "json"];
    let id = text(&operator.run(&save).exits(0).json()["saved_as"]).to_owned();
    operator.run(&save).exits(2).says("is there already");
    let upgrade =
        |more: &[&str]| operator.run(&[&["upgrade", "--plan", "plan.json", "--from", "cluster"], more].concat());
    upgrade(&[]).says(&format!("Nothing has changed since the approved plan {id}"));
    upgrade(&["--to", "1.34.2"]).exits(1).says("is for v1.34.3");

    let more = [objects::worker("worker-3", OLD), crate::bare_pod("scratch", "worker-1")];
    operator.write("more.json", json!({"kind": "List", "items": more}).to_string());
    let refused =
        upgrade(&["more.json", "--yes", "--evict-unmanaged"]).exits(1).says("--yes does not accept what is new");
    refused
        .says("new: worker worker-3 goes to v1.34.3")
        .says("scratch has no controller")
        .never_says("armed rehearsal");

    let look = |more: &[&str]| operator.run(&[&["plan", "--plan", "plan.json", "--from", "cluster"], more].concat());
    look(&[]).exits(0).says("Nothing has changed since");
    for format in ["text", "json", "markdown"] {
        look(&["more.json", "-o", format]).exits(1).says("worker worker-3 goes to v1.34.3");
    }

    let saved = std::fs::read_to_string(operator.home().join("plan.json")).unwrap();
    operator.write("plan.json", format!("\u{feff}{}", saved.replace('\n', "\r\n")));
    upgrade(&[]).says("Nothing has changed");
    for (spoilt, said) in [
        (saved.replace("worker-2", "worker-9"), "has been edited"),
        (saved[..80].into(), "is damaged"),
        ("# Upgrade plan".into(), "--save FILE"),
    ] {
        operator.write("plan.json", spoilt);
        upgrade(&[]).exits(2).says(said);
    }
}
