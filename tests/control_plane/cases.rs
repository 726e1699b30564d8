//! Every incident is found live on an API server of its own age, and again in a snapshot of it.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Case, Cluster, NEW, OLD, files_under, path_of, seed, wait_until};

fn serve(case: &Case) -> Cluster {
    let mut objects = seed::read_list(&case.directory().join("objects.json"));
    seed::shift_to_now(&mut objects);
    let custom: Vec<String> = objects.iter().filter(|object| seed::is_custom(object)).map(path_of).collect();
    let cluster = Cluster::at(&case.server_version()).seed(objects).start();
    let logs = case.directory().join("logs/");
    for (path, log) in if logs.exists() { files_under(&logs) } else { Vec::new() } {
        cluster.kubelets.set_log(path.strip_prefix(logs.to_str().unwrap()).unwrap().trim_end_matches(".log"), log);
    }
    // Custom resources are served a moment after the server is ready.
    for path in custom {
        wait_until(&format!("{path} to be served"), || cluster.api.request("GET", &path, None).is_ok());
    }
    cluster
}

fn check_live(case: &Case) {
    let cluster = serve(case);
    let operator = cluster.operator();
    let live = case.check(&operator, &[]);
    assert!(live.iter().all(|finding| finding["severity"] != "unknown"), "{}: {live:#?}", case.name);

    let directory = operator.home().join("snapshot");
    operator.run(&["snapshot", "plain"]).exits(0);
    assert!(!operator.home().join("plain/logs").exists(), "{}", case.name);
    operator.run(&["snapshot", "--logs", directory.to_str().unwrap()]).exits(0);
    let saved = case.check(&operator, &["--from", directory.to_str().unwrap()]);
    assert_eq!(without_ages(&saved), without_ages(&live), "{}", case.name);
}

/// The two checks run seconds apart, so the ages that they quote differ.
fn without_ages(findings: &[Value]) -> String {
    let age = regex::Regex::new(r"\b(\d+[dhms]){1,2}\b").unwrap();
    age.replace_all(&format!("{:#}", json!(findings)), "AGE").into_owned()
}

fn is_old(case: &Case) -> bool {
    ![OLD, NEW].contains(&case.server_version().as_str())
}

#[test]
#[ignore = "tests/run-more older"]
fn on_older_versions_the_founding_incidents_are_found_on_servers_of_their_own_age() {
    Case::live().filter(is_old).for_each(|case| check_live(&case));
}

#[test]
fn the_other_cases_are_found_on_a_real_server() {
    Case::live().filter(|case| !is_old(case)).for_each(|case| check_live(&case));
}

#[test]
#[ignore = "tests/run-more stored"]
fn a_snapshot_of_each_case_is_recorded() {
    for case in Case::live().filter(|case| !is_old(case)) {
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stored/snapshots").join(&case.name);
        let _ = std::fs::remove_dir_all(&directory);
        let (cluster, saved) = (serve(&case), directory.join("snapshot"));
        let (operator, saved) = (cluster.operator(), saved.to_str().unwrap());
        operator.run(&["snapshot", saved]).exits(0);
        let checked = operator.run(&["check", "--from", saved, "-o", "json"]).stdout;
        std::fs::write(directory.join("check.json"), checked).unwrap();
    }
}

#[test]
fn a_snapshot_in_an_open_directory_is_for_its_owner_alone() {
    let cluster = Cluster::at(NEW).start();
    let operator = cluster.operator();
    let directory = operator.home().join("open");
    std::fs::DirBuilder::new().mode(0o755).create(&directory).unwrap();
    operator.run(&["snapshot", "open"]).exits(0);
    assert_eq!(directory.join("version.json").metadata().unwrap().mode() & 0o077, 0);
}

#[test]
#[ignore = "tests/run-more older"]
fn on_older_versions_what_the_controller_manager_itself_calls_blocks_no_upgrade() {
    let cluster = Cluster::at("v1.21.2").controllers().start();
    cluster.add_nodes(1, 1, "v1.21.2");
    let (operator, mut severities) = (cluster.operator(), Vec::new());
    wait_until("the garbage collector's call to be counted", || {
        let checked: Value =
            serde_json::from_str(&operator.run(&["check", "--to", "1.22", "-o", "json"]).stdout).unwrap();
        let removed = checked["findings"].as_array().unwrap().iter().filter(|finding| finding["id"] == "removed-api");
        severities = removed.map(|finding| finding["severity"].clone()).collect();
        !severities.is_empty()
    });
    assert_eq!(severities, ["warning"]);
}
