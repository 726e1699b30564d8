//! The table of ids, held against the manual, the nodes' scripts and what is stored.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;

use crate::checks::{FaultKey, Finding, Id, Waiver};

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn scripts_in(directory: &Path) -> Vec<String> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { scripts_in(&path) } else { vec![read(path)] }).collect()
}

#[test]
fn the_manual_lists_every_id() {
    let manual = read("docs/findings.md");
    let rows = manual.lines().filter(|line| line.starts_with('|')).collect::<String>();
    let missing: Vec<_> = Id::ALL.iter().filter(|id| !rows.contains(&format!("`{id}`"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn every_id_that_a_script_reports_is_in_the_table() {
    let call =
        r#"(?:^|[;{(|&]|then|else|do)\s*(?:report (?:blocker|warning|unknown|info)|blocker|warning|unknown) +(\S+)"#;
    let call = regex::Regex::new(call).unwrap();
    let mut reported = BTreeSet::new();
    for script in scripts_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("assets/scripts")) {
        let code = script.lines().filter(|line| !line.trim_start().starts_with('#'));
        reported.extend(code.flat_map(|line| call.captures_iter(line)).map(|found| Id::named(&found[1])));
    }
    // The functions' own definitions pass their arguments on.
    reported.retain(|id| !id.as_str().starts_with(r#""$@""#));
    let unrecognized: Vec<_> = reported.iter().filter(|id| !Id::ALL.contains(id)).collect();
    assert!(unrecognized.is_empty(), "{unrecognized:?}");
    assert!(reported.len() >= 20 && reported.contains(&Id::CertificatesUnread), "{reported:?}");
}

#[test]
fn no_two_ids_share_a_name() {
    assert_eq!(BTreeSet::from_iter(Id::ALL).len(), Id::ALL.len());
}

#[test]
fn an_id_of_another_version_is_read_and_written_back_as_it_was() {
    let finding =
        json!({"id": "gone", "severity": "info", "title": "", "evidence": [], "fix": "# a\n# b", "objects": []});
    assert_eq!(json!(serde_json::from_value::<Finding>(finding.clone()).unwrap()), finding);
    let waiver = json!({"id": "gone", "reason": "known"});
    assert_eq!(json!(serde_json::from_value::<Waiver>(waiver.clone()).unwrap()), waiver);
}

#[test]
fn faults_sort_by_name_as_stored_baselines_do() {
    let key = |id| FaultKey { id: Id::named(id), subject: Default::default(), node: None };
    assert!(["budget-spent", "gone", "kubelet-ahead"].map(key).is_sorted());
}
