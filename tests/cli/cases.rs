//! Every incident is found in its files.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Case, Operator, files_under, items};

#[test]
fn every_case_holds_from_files() {
    let operator = Operator::new();
    for case in Case::all() {
        case.check(&operator, &["--from", case.directory().to_str().unwrap()]);
    }
}

#[test]
fn the_first_releases_snapshots_open_whole_and_give_the_findings_that_it_gave() {
    let read = |path: &Path| -> Value { serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap() };
    let gist = |finding: &Value| json!([finding["id"], finding["severity"], finding["objects"]]);
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/snapshots");
    let cases = Vec::from_iter(root.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    assert!(!cases.is_empty());
    for case in cases {
        let (saved, then) = (case.join("snapshot"), read(&case.join("check.json")));
        let now = Operator::new().run(&["check", "-o", "json", "--from", saved.to_str().unwrap()]).json();
        assert_eq!(now["nodes"], then["nodes"], "{case:?}");
        // That release saved fewer kinds, which is said and holds nothing up.
        let found = items(&now["findings"]).iter().filter(|it| it["id"] != "not-collected" || it["severity"] != "info");
        assert_eq!(Vec::from_iter(found.map(gist)), Vec::from_iter(items(&then["findings"]).iter().map(gist)));

        let input = &now["input"];
        for (kind, listed) in read(&saved.join("snapshot.json"))["kinds"].as_object().unwrap() {
            assert_eq!(input["objects"][kind].as_u64().unwrap_or(0), listed["count"], "{case:?}: {kind}");
        }
        let logs = files_under(&saved).iter().filter(|(path, _)| path.ends_with(".log")).count();
        assert_eq!(input["logs"], logs, "{case:?}");
        assert_eq!([&input["files_passed_over"], &input["objects_passed_over"]], [&json!({}); 2], "{case:?}");
    }
}
