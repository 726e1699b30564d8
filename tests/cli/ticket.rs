//! `upkeel plan` says what a run with the same flags would do.

use serde_json::json;

use crate::support::{Case, NEW, Operator, items, text};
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
